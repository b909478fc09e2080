"""Telling the task of files that are no tables: lines of text, CoNLL, or binary token ids."""

import os
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tfseq.cli.init import samples, tasks
from tfseq.cli.init.draft import Draft, Hint, Noted, Request, listed
from tfseq.errors import DataError, printable
from tfseq.hparams.section import Section
from tfseq.io.files import File, find_files
from tfseq.io.lines import MAX_LINE_BYTES, read_line_blocks
from tfseq.sources.tags.conll import DEFAULT_COLUMNS, Conll
from tfseq.sources.tokens.formats import IdFormat

_CONLL_SUFFIXES = {"conll", "conllu", "conllup", "bio", "iob", "iob2"}
_SAMPLE_BYTES = 2 << 20


@dataclass(frozen=True)
class Start:
    """The first lines of a file."""

    lines: list[str]
    is_whole: bool

    @classmethod
    def of(cls, file: File, request: Request) -> "Start":
        """Read about two megabytes."""
        limits = Section({"max_line_bytes": MAX_LINE_BYTES, **request.given("max_line_bytes")})
        max_line_bytes = limits.integer("max_line_bytes", 1)
        lines: list[str] = []
        for block in read_line_blocks([file], max_line_bytes):
            if lines and block.stop > _SAMPLE_BYTES:
                return cls(lines, is_whole=False)
            lines += block.lines()
        if not samples.filled(lines):
            raise DataError(f"{file}: is empty")
        return cls(lines, is_whole=True)

    @property
    def count(self) -> int | None:
        """The number of lines without blank ones at the end, if all were read."""
        return len("\n".join(self.lines).rstrip().split("\n")) if self.is_whole else None

    @property
    def are_labels(self) -> bool:
        """True for a class or a number on each line."""
        values = samples.filled(self.lines)
        return samples.are_classes(values) or all(map(samples.is_number, values))

    @property
    def are_objects(self) -> bool:
        """True for JSON Lines."""
        return all(str(line).lstrip().startswith('{"') for line in samples.filled(self.lines))


def draft_of_ids(files: str | list[str], request: Request) -> Draft:
    """Draft the hparams for binary files of token ids."""
    file = find_files(files)[0]
    stem, suffix = os.path.splitext(file.path)
    dataset = {"files": files, **request.given("dtype")}
    if suffix.lower() == ".npy":
        IdFormat("npy").index(file)  # this refuses an array of anything but ids
    if suffix.lower() == ".bin" and "dtype" not in dataset and not os.path.exists(f"{stem}.idx"):
        raise DataError(
            f"{file}: does not tell the type of its ids. Pass one, as --set dtype=uint16"
        )
    dataset["split_at_id"] = Hint(2, "the id that ends a document")
    return tasks.token_ids(dataset, request)


def draft_of_lines(
    paths: Sequence[str], files: str | list[str], start: Start, request: Request
) -> Draft:
    """Draft the hparams for text files. `files` names all `paths`, and `start` is the first's."""
    if request.task is None and all("\t" in str(line) for line in samples.filled(start.lines)):
        raise DataError(
            f"{printable(paths[0])}: has a tab in each line. For a table, pass --set "
            "file_format=tsv, and --set 'column_names=[...]' if it has no header. Otherwise pass a "
            "--task"
        )
    are_parts = len({re.sub(r"\d+", "", path) for path in paths}) == 1
    if len(paths) == 2 and request.task != "language_model":
        second = Start.of(find_files(paths[1])[0], request)
        if draft := _two_files(paths, (start, second), are_parts, request):
            return draft
    if request.task is None and not are_parts:
        raise DataError(
            f"It is unclear how {listed(paths)} belong together. Pass a source and its target, a "
            "text and its labels, or --task language_model to read them all as one text"
        )
    return tasks.language_model({"files": files, **request.given("max_line_bytes")}, request)


def _two_files(
    paths: Sequence[str], starts: Sequence[Start], are_parts: bool, request: Request
) -> Draft | None:
    """Draft for two files that are aligned by line. None if they are parts of one text."""
    counts = [start.count for start in starts]
    is_numbered = are_parts and request.task is None
    if None not in counts and counts[0] != counts[1]:
        if is_numbered:
            return None
        raise DataError(
            f"{listed(paths)} have {counts[0]:,} and {counts[1]:,} lines, so they are not aligned. "
            "Pass --task language_model to read them as one text"
        )
    if is_numbered:
        raise DataError(
            f"It is unclear if {listed(paths)} are aligned by line or are parts of one text. "
            "Pass --task translation or --task language_model"
        )
    are_labels = [start.are_labels for start in starts]
    if request.task == "classification" or (request.task is None and sum(are_labels) == 1):
        text, label = (1, 0) if are_labels == [True, False] else (0, 1)
        scores = samples.are_scores(starts[label].lines)
        return tasks.classification(
            {"files": paths[text]}, {"files": paths[label]}, scores, request
        )
    draft = tasks.translation({"files": paths[0]}, {"files": paths[1]}, request)
    draft.found += f", from {listed(paths[:1])} to {listed(paths[1:])}"
    return draft


def is_conll(file: File, start: Start) -> bool:
    """Know it by its name, or by short runs of lines whose last fields are few."""
    suffixes = set(os.path.basename(file.path).lower().split(".")[1:])
    if suffixes & _CONLL_SUFFIXES:
        return True
    rows = [line.split() for line in start.lines if line.strip() and not line.startswith("#")]
    has_sentences = "\n\n" in "\n".join(line.strip() for line in start.lines).strip()
    # Some words hold a blank, and some lines lack their tag, which the reader will then name.
    width = statistics.mode(map(len, rows)) if rows else 0
    regular = [row for row in rows if len(row) == width > 1]
    is_regular = len(regular) >= 0.9 * len(rows)
    return has_sentences and is_regular and samples.are_classes([row[-1] for row in regular])


def draft_of_conll(files: str | list[str], request: Request) -> Draft:
    """Draft the hparams for files with a word and its tag on each line."""
    file = find_files(files)[0]
    dataset = {"files": files, "file_format": "conll", **request.given("column_names")}
    if len(request.columns) not in (0, 2):
        raise ValueError("For CoNLL, pass --column WORDS --column TAGS")
    words, tags = request.columns or DEFAULT_COLUMNS
    names = dataset.get("column_names")
    if names is not None and not samples.is_words(names):
        raise ValueError("Set 'column_names' to a list of names")
    reader = Conll(
        files=(file,),
        columns=(words, tags),
        column_names=tuple(names) if names else None,
        max_line_bytes=MAX_LINE_BYTES,
    )
    if next(reader.blocks(), None) is None:
        raise DataError(f"{file}: has no words")
    dataset["column"] = [words, tags]
    if not request.columns:
        meaning = "the first and the last column; in CoNLL-U, form and upos"
        dataset["column"] = Noted([words, tags], meaning)
    return tasks.tagging(dataset, request)
