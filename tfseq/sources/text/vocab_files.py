"""Reading and writing vocabulary files, and counting the words and lines of plain text files."""

import re
import string
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from tfseq.errors import bad_line, quoted
from tfseq.io.files import File, PathLike, find_files
from tfseq.io.lines import read_line_blocks, read_lines
from tfseq.io.writing import write_whole
from tfseq.warning_log import warn

# A number follows exactly one blank, since the token may be a space itself. A count may be any
# number, since SentencePiece's .vocab files have scores in place of counts.
_NUMBER = re.compile(r"[ \t][-+]?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$")
_MAX_NUMBER_CHARACTERS = 40

# Fewer numbers than this may well be counts that happen to have no gaps or repeats.
_FEWEST_UNSORTED_IDS = 10


def read_vocabulary(
    file: File, has_counts: bool | None, has_ids: bool | None, special_tokens: Collection[str]
) -> list[str | None]:
    """Return the tokens of a vocabulary file, which has one on each line.

    With `has_counts` or `has_ids`, each line ends in a number, and blank lines are passed over. An
    id is the token's place in the result, which has None at unused ids. An option that is None
    has not been decided, so a file that seems to need it is refused or draws a warning. A file
    that lists any of `special_tokens` is refused.
    """
    lines = list(read_lines(file))
    filled = [(number, line) for number, line in lines if line.strip(string.whitespace)]
    if has_counts or has_ids:
        what, key = ("an id", "vocab_has_ids") if has_ids else ("a count", "vocab_has_counts")
        entries, numbers = [], []
        for number, line in filled:
            token, ending = _split_off_number(line)
            if not token or (has_ids and not ending.isdigit()):
                problem = f"{quoted(line)} is not a token and {what}, as '{key}' says"
                raise bad_line(file.path, number, problem)
            entries.append((number, token))
            numbers.append(ending)
        line_of_token = _distinct_tokens(file, entries, special_tokens)
        if has_ids:
            return _placed_at_ids(file, line_of_token, [int(ending) for ending in numbers])
        if has_ids is None and _look_like_ids(numbers):
            warn(
                f"The numbers in {file} look like ids, which 'vocab_has_counts' ignores. Set "
                "'vocab_has_ids' in its place to keep them, or to false if they are counts."
            )
        return list(line_of_token)
    if has_counts is None and filled and all(_split_off_number(line)[0] for _, line in filled):
        number, line = filled[0]
        problem = (
            f"{quoted(line)} and all other lines end in a number. Set 'vocab_has_ids' to true if "
            "these are ids. Set 'vocab_has_counts' to true if they are counts or scores, or to "
            "false if they are part of the tokens."
        )
        raise bad_line(file.path, number, problem)
    return list(_distinct_tokens(file, lines, special_tokens))


def write_vocabulary(file: File, numbers: Mapping[str, int], with_numbers: bool) -> None:
    """Write the keys of `numbers`, one a line. Each must be a token that `can_be_listed`."""
    lines = (f"{token}\t{numbers[token]}\n" if with_numbers else f"{token}\n" for token in numbers)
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


def _distinct_tokens(
    file: File, entries: Iterable[tuple[int, str]], special_tokens: Collection[str]
) -> dict[str, int]:
    """Return the line of each entry's token. A repeated or special token is an error."""
    line_of_token: dict[str, int] = {}
    for number, entry in entries:
        token = _stripped(entry)
        if token in special_tokens:
            problem = (
                f"{quoted(token)} is a special token, which has its id already. Remove it, or set "
                "'vocab_has_special_tokens' to number the lines from 0."
            )
            raise bad_line(file.path, number, problem)
        if token in line_of_token:
            what = f"the entry {quoted(token)}" if token else "a blank entry"
            raise bad_line(file.path, number, f"{what} repeats line {line_of_token[token]}")
        line_of_token[token] = number
    return line_of_token


def _placed_at_ids(
    file: File, line_of_token: Mapping[str, int], ids: Sequence[int]
) -> list[str | None]:
    """Return the token of each id from 0 to the greatest, or None where no line has that id."""
    id_limit = 2 * len(ids) + (1 << 16)  # A huge id would make the result fill the memory.
    token_of_id: dict[int, str] = {}
    for (token, line), token_id in zip(line_of_token.items(), ids, strict=True):
        if token_id in token_of_id:
            first_line = line_of_token[token_of_id[token_id]]
            problem = (
                f"the id {token_id} repeats line {first_line}. Keep one token for each id; if "
                "the numbers are counts, set 'vocab_has_counts' in place of 'vocab_has_ids'."
            )
            raise bad_line(file.path, line, problem)
        if token_id >= id_limit:
            problem = f"the id {token_id} must be below {id_limit} in a file of {len(ids)} tokens"
            raise bad_line(file.path, line, problem)
        token_of_id[token_id] = token
    return [token_of_id.get(token_id) for token_id in range(max(ids, default=-1) + 1)]


def _look_like_ids(endings: Sequence[str]) -> bool:
    """Return True if the numbers rise, or number the lines in another order. Counts fall."""
    if len(endings) < 2 or not all(ending.isdigit() for ending in endings):
        return False
    numbers = [int(ending) for ending in endings]
    rises = [first < second for first, second in pairwise(numbers)]
    if all(rises):
        return True
    is_dense = len(set(numbers)) == len(numbers) > max(numbers) // 2
    return is_dense and any(rises) and len(numbers) >= _FEWEST_UNSORTED_IDS


def _stripped(entry: str) -> str:
    """Remove outer ASCII whitespace. A single blank stays, since characters can be tokens."""
    return entry if len(entry) == 1 else entry.strip(string.whitespace)


def _split_off_number(line: str) -> tuple[str, str]:
    """Return a line's token and the number that ends it, or two empty strings if none does."""
    line = line.rstrip(string.whitespace)
    number = _NUMBER.search(line, max(len(line) - _MAX_NUMBER_CHARACTERS, 0))
    return (line[: number.start()], number[0][1:]) if number else ("", "")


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
