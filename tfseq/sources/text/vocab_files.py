"""Reading and writing vocabulary files, and counting the words and lines of plain text files."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from tfseq.errors import bad_line, quoted
from tfseq.io.files import File, PathLike, find_files
from tfseq.io.lines import read_line_blocks, read_lines
from tfseq.io.writing import write_whole

# A count follows exactly one blank, since the token may be a space itself. It may be any number,
# since SentencePiece's .vocab files have scores in place of counts.
_COUNT = re.compile(r"[ \t][-+]?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$")
_MAX_COUNT_CHARACTERS = 40


def read_vocabulary(
    file: File, has_counts: bool | None, special_tokens: Collection[str]
) -> list[str]:
    """Return the tokens of a vocabulary file, which has one on each line.

    With `has_counts`, each line ends in a count, and blank lines are passed over. If it is None,
    a file that seems to have counts is refused. So is a file that lists any of `special_tokens`.
    """
    lines = list(read_lines(file))
    filled = [(number, line) for number, line in lines if line.strip()]
    if has_counts is None and filled and all(_before_count(line) for _, line in filled):
        number, line = filled[0]
        problem = (
            f"{quoted(line)} and all other lines end in a number. Set 'vocab_has_counts' "
            "to true if these are counts, or to false if they are part of the tokens."
        )
        raise bad_line(file.path, number, problem)
    line_of_token: dict[str, int] = {}
    for number, line in filled if has_counts else lines:
        if has_counts and not _before_count(line):
            problem = f"{quoted(line)} is not a token and a count, as 'vocab_has_counts' says"
            raise bad_line(file.path, number, problem)
        token = _stripped(_before_count(line) if has_counts else line)
        if token in special_tokens:
            problem = (
                f"{quoted(token)} is a special token, which has its id already. Remove it, or set "
                "'vocab_has_special_tokens' to number the lines from 0."
            )
            raise bad_line(file.path, number, problem)
        if token in line_of_token:
            entry = f"the entry {quoted(token)}" if token else "a blank entry"
            raise bad_line(file.path, number, f"{entry} repeats line {line_of_token[token]}")
        line_of_token[token] = number
    return list(line_of_token)


def write_vocabulary(file: File, counts: Mapping[str, int], with_counts: bool) -> None:
    """Write the keys of `counts`, one a line. Each must be a token that `can_be_listed`."""
    lines = (f"{token}\t{counts[token]}\n" if with_counts else f"{token}\n" for token in counts)
    write_whole(file, "".join(lines).encode())


def can_be_listed(token: str) -> bool:
    """Return True if the token would be read back unchanged from a line of a vocabulary file."""
    is_changed_by_reading = token.startswith("\ufeff") or token.endswith("\r") or "\n" in token
    return _stripped(token) == token and not is_changed_by_reading


def read_words(filename: PathLike, newline_token: str | None = None) -> list[str]:
    """Read the words of a text file, split at any whitespace.

    Args:
        filename: The file.
        newline_token: If given, it replaces each line end before the text is split. Put spaces
            around it to keep it apart from its neighbours.

    Returns:
        All words in order.

    Raises:
        DataError: The file is missing, or is not UTF-8.

    Example:
        >>> tfseq.read_words("hparams/sample/sentences.en", newline_token=" <EOS> ")[:6]
        ['the', 'train', 'is', 'late', '<EOS>', 'the']
    """
    return [word for words in _word_blocks(File.named(filename), newline_token) for word in words]


def make_vocab(
    filenames: PathLike | Iterable[PathLike],
    max_vocab_size: int = -1,
    newline_token: str | None = None,
    return_type: str = "list",
    return_count: bool = False,
) -> Any:
    """List the distinct words of text files by falling count, with ties in string order.

    Words are split as by `read_words`. `build_vocab` splits as a dataset does, and writes a file.

    Args:
        filenames: A path or pattern, or several.
        max_vocab_size: The most words to keep. If it is negative, all are kept.
        newline_token: As in `read_words`.
        return_type: "list" gives a tuple of the words, and "dict" gives each word's index.
        return_count: If true, the counts are returned too.

    Returns:
        The words, or with `return_count` a pair of the words and their counts. The counts are
        a tuple or a dict by word, as the words are.

    Raises:
        ValueError: `return_type` is neither "list" nor "dict".
        DataError: A file is missing, or is not UTF-8.

    Example:
        >>> tfseq.make_vocab("hparams/sample/sentences.en", max_vocab_size=3, return_count=True)
        (('is', 'the', 'cold'), (4, 4, 1))
    """
    if return_type not in ("list", "dict"):
        raise ValueError(f"return_type must be 'list' or 'dict', not {quoted(return_type)}")
    counter: Counter[str] = Counter()
    for file in find_files(filenames):
        for block in _word_blocks(file, newline_token):
            counter.update(block)
    words = sorted(counter, key=lambda word: (-counter[word], word))
    if max_vocab_size >= 0:
        words = words[:max_vocab_size]
    counts = {word: counter[word] for word in words}
    if return_type == "list":
        return (tuple(words), tuple(counts.values())) if return_count else tuple(words)
    indices = {word: index for index, word in enumerate(words)}
    return (indices, counts) if return_count else indices


def count_file_lines(filenames: PathLike | Iterable[PathLike]) -> int:
    """Count the lines of text files.

    Args:
        filenames: A path or pattern, or several.

    Returns:
        The total. Blank lines count, and so does a last line that has no line end.

    Raises:
        DataError: A file is missing, or is not UTF-8.

    Example:
        >>> tfseq.count_file_lines("hparams/sample/sentences.*")
        8
    """
    return sum(len(block) for block in read_line_blocks(find_files(filenames)))


def _stripped(entry: str) -> str:
    """Remove outer whitespace. A single blank stays, since characters can be tokens."""
    return entry if len(entry) == 1 else entry.strip()


def _before_count(line: str) -> str:
    """Return the line without its count, or "" if it has no count."""
    line = line.rstrip()
    count = _COUNT.search(line, max(len(line) - _MAX_COUNT_CHARACTERS, 0))
    return line[: count.start()] if count else ""


def _word_blocks(file: File, newline_token: str | None) -> Iterator[list[str]]:
    """Yield the file's words, a block at a time."""
    # A word can run on into the next block, since a `newline_token` without spaces joins lines.
    unfinished = ""
    for block in read_line_blocks([file]):
        text = block.data.decode()
        if newline_token is not None:
            # The reader adds a line feed to a last line that has none. That one is no line end.
            text = (text if block.is_terminated else text[:-1]).replace("\n", newline_token)
        words = (unfinished + text).split()
        unfinished = words.pop() if words and not text[-1:].isspace() else ""
        yield words
    yield unfinished.split()
