"""Vocabulary files, and the functions that count a text's words and lines."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfseq.errors import bad_line, quoted
from tfseq.formats.files import File, PathLike, find_files
from tfseq.formats.lines import read_line_blocks, read_lines


def read_vocabulary(file: File, special_tokens: Sequence[str]) -> list[str]:
    """A vocabulary file's entries, one a line, stripped of surrounding whitespace."""
    first_lines: dict[str, int] = {}
    for number, line in read_lines(file):
        token = line.strip()
        if token in special_tokens:
            problem = f"{quoted(token)} is a special token, which has its id already; remove it"
            raise bad_line(file.path, number, problem)
        if first_lines.setdefault(token, number) != number:
            entry = f"the entry {quoted(token)}" if token else "a blank entry"
            raise bad_line(file.path, number, f"{entry} repeats line {first_lines[token]}")
    return list(first_lines)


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
