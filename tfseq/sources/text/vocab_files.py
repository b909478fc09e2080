"""Vocabulary files, and the functions that count a text's words and lines."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tfseq.errors import bad_line, quoted
from tfseq.io.files import File, PathLike, find_files
from tfseq.io.lines import read_line_blocks, read_lines
from tfseq.io.writing import write_whole

# The token may be a space itself. SentencePiece's .vocab files have scores in place of counts.
_COUNT = re.compile(r"[ \t][-+]?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$")

_LONGEST_COUNT = 40


def read_vocabulary(file: File, has_counts: bool | None, refused: Collection[str]) -> list[str]:
    """A vocabulary file's entries, one a line. If `has_counts` is None, counts are an error."""
    first_lines: dict[str, int] = {}
    lines = list(read_lines(file))
    filled = [(number, line) for number, line in lines if line.strip()]
    if has_counts is None and filled and all(_before_count(line) for _, line in filled):
        raise bad_line(
            file.path,
            filled[0][0],
            f"{quoted(filled[0][1])} and all other lines end in a number. Set 'vocab_has_counts' "
            "to true if these are counts, or to false if they are part of the tokens.",
        )
    for number, line in filled if has_counts else lines:
        if has_counts and not _before_count(line):
            problem = f"{quoted(line)} is not a token and a count, as 'vocab_has_counts' says"
            raise bad_line(file.path, number, problem)
        token = _stripped(_before_count(line) if has_counts else line)
        if token in refused:
            problem = (
                f"{quoted(token)} is a special token, which has its id already. Remove it, or set "
                "'vocab_has_special_tokens' to number the lines from 0."
            )
            raise bad_line(file.path, number, problem)
        if first_lines.setdefault(token, number) != number:
            entry = f"the entry {quoted(token)}" if token else "a blank entry"
            raise bad_line(file.path, number, f"{entry} repeats line {first_lines[token]}")
    return list(first_lines)


def write_vocabulary(file: File, counts: Mapping[str, int], with_counts: bool) -> None:
    """Write tokens that `can_be_listed`."""
    lines = (f"{token}\t{n}\n" if with_counts else f"{token}\n" for token, n in counts.items())
    write_whole(file, "".join(lines).encode())


def can_be_listed(token: str) -> bool:
    """Whether a line of a vocabulary file can hold the token."""
    is_lost = token.startswith("\ufeff") or token.endswith("\r") or "\n" in token
    return _stripped(token) == token and not is_lost


def _stripped(entry: str) -> str:
    """Characters are tokens too, so an entry of one blank stays as it is."""
    return entry if len(entry) == 1 else entry.strip()


def _before_count(line: str) -> str:
    """The line without its count, or "" if it has none."""
    line = line.rstrip()
    found = _COUNT.search(line, max(len(line) - _LONGEST_COUNT, 0))
    return line[: found.start()] if found else ""


def read_words(filename: PathLike, newline_token: str | None = None) -> list[str]:
    """A file's words, split at any whitespace.

    Each line end is first replaced by `newline_token` as it is, so put spaces around the token
    to keep it apart from its neighbours.
    """
    return [word for words in _word_blocks(File.named(filename), newline_token) for word in words]


def make_vocab(
    filenames: PathLike | Iterable[PathLike],
    max_vocab_size: int = -1,
    newline_token: str | None = None,
    return_type: str = "list",
    return_count: bool = False,
) -> Any:
    """The words of some files by falling count, ties in string order.

    `return_type` "list" gives a tuple and "dict" each word's index. With `return_count` the
    result is a pair, whose second part holds the counts in the same form.
    """
    if return_type not in ("list", "dict"):
        raise ValueError(f"return_type must be 'list' or 'dict', not {quoted(return_type)}")
    counter: Counter[str] = Counter()
    for file in find_files(filenames):
        for block in _word_blocks(file, newline_token):
            counter.update(block)
    ranked = sorted(counter, key=lambda word: (-counter[word], word))
    counts = {w: counter[w] for w in (ranked if max_vocab_size < 0 else ranked[:max_vocab_size])}
    if return_type == "list":
        return (tuple(counts), tuple(counts.values())) if return_count else tuple(counts)
    indices = {word: index for index, word in enumerate(counts)}
    return (indices, counts) if return_count else indices


def count_file_lines(filenames: PathLike | Iterable[PathLike]) -> int:
    """The lines in some files, with blank ones and a last one that has no line end."""
    return sum(map(len, read_line_blocks(find_files(filenames))))


def _word_blocks(file: File, newline_token: str | None) -> Iterator[list[str]]:
    # A word can run on across blocks, since the token joins lines.
    unfinished = ""
    for block in read_line_blocks([file]):
        text = block.data.decode()
        if newline_token is not None:
            text = (text if block.is_terminated else text[:-1]).replace("\n", newline_token)
        words = (unfinished + text).split()
        unfinished = words.pop() if words and not text[-1:].isspace() else ""
        yield words
    yield unfinished.split()
