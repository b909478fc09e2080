"""CoNLL and CoNLL-U files: a word and its annotations on each line, and blank lines in between."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfseq.errors import bad_line, quoted
from tfseq.io.files import File
from tfseq.io.lines import read_line_blocks
from tfseq.sources.tables.cells import Cells, Places, find_column
from tfseq.sources.tables.origins import Origin
from tfseq.sources.tables.shapes import Shape

# What the words and the tags are called, unless the hparam `column` says otherwise.
DEFAULT_COLUMNS = ("tokens", "tags")

_CONLLU_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_CONLLU_DEFAULTS = dict(zip(DEFAULT_COLUMNS, ("form", "upos"), strict=True))
_FIRST_ID = re.compile(r"1|1-\d+|0\.1")
# A range such as 1-2 spells the words that follow it as one. 5.1 is a word that the text omits.
_NO_WORD_ID = re.compile(r"\d+[-.]\d+")
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
_METADATA = re.compile(r"# (newdoc|newpar|id |[^=\t]+ =( |$))|#(begin|end) document")
# The names of the columns above the first word, as a spreadsheet or pandas writes them.
_HEADER = re.compile(r"(?i)(words?|tokens?|form)[ \t](.*[ \t_])?(tags?|labels?|ner|u?pos)[ \t]*")
_DOCUMENT_START = "-DOCSTART-"

_CHARACTERS_IN_A_BLOCK = 2 << 20


@dataclass(frozen=True)
class _Columns:
    """How the lines of one file are read."""

    count: int
    counted_in: str  # what says that there are so many, for errors
    header: int  # the number of the line that names them, or 0
    has_tabs: bool
    has_ids: bool  # True if the first column numbers the words, as in CoNLL-U
    word: int
    tag: int

    def is_comment(self, line: str, cell_count: int) -> bool:
        """Judge a line that starts with "#" before a sentence. It may be a word, or a hashtag."""
        lacks_tabs = self.has_tabs and "\t" not in line
        return self.has_ids or lacks_tabs or cell_count != self.count or bool(_METADATA.match(line))


@dataclass(frozen=True, kw_only=True, eq=False)
class Conll(Origin):
    """The sentences of some files. A block has a list of words, and a list of tags, for each."""

    columns: tuple[str, str]
    column_names: tuple[str, ...] | None
    max_line_bytes: int  # it bounds a sentence too

    @property
    def recipe(self) -> list[object]:
        return ["conll", self.columns, self.column_names, self.max_line_bytes]

    def blocks(self) -> Iterator[Cells]:
        for file in self.files:
            waiting, characters = [], 0
            for sentence in self._sentences(file):
                waiting.append(sentence)
                characters += sentence.characters
                if characters > _CHARACTERS_IN_A_BLOCK:
                    yield _block(file, waiting)
                    waiting, characters = [], 0
            if waiting:
                yield _block(file, waiting)

    def _lines(self, file: File) -> Iterator[tuple[int, str]]:
        for block in read_line_blocks([file], self.max_line_bytes):
            yield from enumerate(block.lines(), block.first_line)

    def _sentences(self, file: File) -> Iterator["_Sentence"]:
        columns = self._columns_of(file)
        if columns is None:
            return
        sentence = None
        for number, line in self._lines(file):
            cells = _cells(line)
            if not cells or number == columns.header or cells[0] == _DOCUMENT_START:
                if sentence:
                    yield sentence
                sentence = None
                continue
            may_be_comment = line[0] == "#" and (sentence is None or columns.has_ids)
            if may_be_comment and columns.is_comment(line, len(cells)):
                continue
            if columns.has_ids and _NO_WORD_ID.fullmatch(cells[0]):
                continue
            if len(cells) != columns.count:
                problem = (
                    f"{quoted(line)} has {len(cells)} columns, but {columns.counted_in} has "
                    f"{columns.count}. Each word needs its tag, and one with a blank needs tabs."
                )
                raise bad_line(file.path, number, problem)
            if not cells[columns.tag]:
                raise bad_line(file.path, number, f"{quoted(cells[columns.word])} has no tag")
            sentence = sentence or _Sentence(number, [], [])
            sentence.words.append(cells[columns.word])
            sentence.tags.append(cells[columns.tag])
            sentence.characters += len(line)
            if sentence.characters > self.max_line_bytes:
                problem = (
                    f"the sentence is longer than {self.max_line_bytes} characters (a dataset's "
                    "max_line_bytes sets this). A blank line ends a sentence."
                )
                raise bad_line(file.path, sentence.line, problem)
        if sentence:
            yield sentence

    def _columns_of(self, file: File) -> _Columns | None:
        """Take the columns from the first line that must be a word's. None if there is none."""
        names, counted_in = self.column_names, "'column_names'"
        header = 0
        doubtful = None  # such a line serves only in a file of nothing but hashtags
        lines = self._lines(file)
        for number, line in lines:
            cells = _cells(line)
            if names is None and (stated := _GLOBAL_COLUMNS.match(line)):
                names, counted_in = tuple(stated[1].lower().split()), f"line {number}"
            elif line.startswith("#"):
                doubtful = doubtful or (None if _METADATA.match(line) else (number, line))
            elif not header and _HEADER.fullmatch(line):
                header = number
            elif cells and cells[0] != _DOCUMENT_START:
                _, following = next(lines, (0, ""))
                break
        else:
            if doubtful is None:
                return None
            (number, line), following = doubtful, ""

        advice = ""
        if names is None:
            names, counted_in = _usual_names(file, number, line, following), f"line {number}"
            advice = "'column_names' can name them otherwise."
        folded = [name.lower() for name in names]
        wanted = [
            _CONLLU_DEFAULTS.get(name, name) if "form" in folded and name not in folded else name
            for name in self.columns
        ]
        word, tag = (find_column(file, names, name, advice) for name in wanted)
        return _Columns(len(names), counted_in, header, "\t" in line, folded[0] == "id", word, tag)


def _usual_names(file: File, number: int, line: str, following: str) -> tuple[str, ...]:
    """Name the columns of a file, given the line of its first word and the next line."""
    cells = _cells(line)
    if len(cells) < 2:
        problem = f"{quoted(line)} is not a word and its tag, with a tab or a blank between"
        raise bad_line(file.path, number, problem)
    if len(cells) == len(_CONLLU_NAMES) and _FIRST_ID.fullmatch(cells[0]):
        return _CONLLU_NAMES
    if len(cells) > 2 and [cells[0], *_cells(following)[:1]] in (["0", "1"], ["1", "2"]):
        problem = (
            "the first column seems to number the words. Name all columns in 'column_names', such "
            "as [id, tokens, tags]."
        )
        raise bad_line(file.path, number, problem)
    inner = map(str, range(2, len(cells)))  # these are known by their numbers
    return (DEFAULT_COLUMNS[0], *inner, DEFAULT_COLUMNS[1])


@dataclass
class _Sentence:
    line: int  # that of its first word
    words: list[str]
    tags: list[str]
    characters: int = 0


def _cells(line: str) -> list[str]:
    """Split at tabs, or else at blanks. Other whitespace, such as U+3000, may be a word."""
    line = line.rstrip(" \t")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    return [cell for cell in line.split(" ") if cell]


def _block(file: File, sentences: list[_Sentence]) -> Cells:
    words = pa.array([sentence.words for sentence in sentences], Shape.TEXTS.arrow_type)
    tags = pa.array([sentence.tags for sentence in sentences], Shape.TEXTS.arrow_type)
    lines = np.array([sentence.line for sentence in sentences], np.int64)
    return Cells(words, Places(file.path, lines), others=(tags,))
