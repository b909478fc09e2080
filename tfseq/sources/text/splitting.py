"""Splitting lines into tokens."""

import re
import unicodedata
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.io.lines import NEWLINE, cut_after
from tfseq.sources.tables.cells import Cells, Examples, string_bytes

# Valid UTF-8 has neither byte, so they can stand in for delimiters of any length.
_TOKEN_END, _UTTERANCE_END = b"\xff", b"\xfe"

# What `str.split` splits at, apart from the line feed. The last is U+3000.
WHITESPACE = [c for c in map(chr, range(0x3001)) if c.isspace() and c != "\n"]

_NARROW_SPACES = "".join(c for c in WHITESPACE if c.isascii()).encode()

_TO_SPACE = bytes.maketrans(_NARROW_SPACES, b" " * len(_NARROW_SPACES))

_WIDE_SPACE = re.compile(b"|".join(c.encode() for c in WHITESPACE if not c.isascii()))


@dataclass(frozen=True)
class Splitting:
    """How lines become tokens.

    A `delimiter` of None means any whitespace, and "" one token a character. With an
    `utterance_delimiter`, a line is first split into utterances. Empty pieces vanish.
    Before that, the text and the delimiters are put into `unicode_form`, and then in lower case.
    """

    delimiter: str | None = " "
    utterance_delimiter: str | None = None
    unicode_form: Any = None
    lowercase: bool = False

    @property
    def changes_text(self) -> bool:
        """Whether `normalised` does anything."""
        return self.lowercase or self.unicode_form is not None

    @property
    def recipe(self) -> list[Any]:
        """What the tokens depend on."""
        return [*astuple(self), *[unicodedata.unidata_version] * self.changes_text]

    def normalised(self, text: str) -> str:
        """The text as it is split."""
        text = unicodedata.normalize(self.unicode_form, text) if self.unicode_form else text
        return text.lower() if self.lowercase else text


@dataclass(frozen=True)
class TokenBlock:
    """The tokens of some lines."""

    tokens: Any  # an Arrow array of bytes, which `bare` makes into the tokens proper
    lengths: Array  # tokens in each line, or in each utterance
    utterances: Array | None  # utterances in each line


def tokenise(block: Examples, splitting: Splitting) -> TokenBlock:
    """Split a block's lines without making a Python object for any token."""
    delimiter, utterances = splitting.delimiter and splitting.normalised(splitting.delimiter), None
    data, ends = (
        _as_lines(block, delimiter) if isinstance(block, Cells) else (block.data, block.ends)
    )
    if splitting.changes_text:
        data = splitting.normalised(data.decode()).encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE)
    if splitting.utterance_delimiter is not None:
        between = splitting.normalised(splitting.utterance_delimiter)
        data, ends, utterances = _one_utterance_a_line(data, between)
    if splitting.delimiter == "":
        pieces, stops, is_token = _characters(data)
    else:
        pieces, stops, is_token = _delimited(data, ends, delimiter)
    if not is_token.all():
        pieces, stops = pieces.filter(is_token), offsets_of(is_token)[stops]
    return TokenBlock(pieces, np.diff(stops, prepend=0).astype(np.int32), utterances)


def bare(tokens: Any, splitting: Splitting) -> Any:
    """Tokens without the separator that `tokenise` leaves on them to save a copy."""
    return tokens if splitting.delimiter == "" else pc.binary_slice(tokens, 0, -1)


def unbared(tokens: Any, splitting: Splitting) -> Any:
    """The reverse of `bare`."""
    if splitting.delimiter == "":
        return tokens
    given = splitting.normalised(splitting.delimiter or " ").encode()
    ending, nothing = pa.array([given if len(given) == 1 else _TOKEN_END, b""], tokens.type)
    return pc.binary_join_element_wise(tokens, ending, nothing)


def _as_lines(cells: Cells, delimiter: str | None) -> tuple[bytes, Array]:
    """A line break within a cell separates words, and among characters it is a space."""
    data, sizes = string_bytes(cells.values)
    if (data == NEWLINE).any():
        between = (delimiter or " ").replace("\\", "\\\\")
        data, sizes = string_bytes(pc.replace_substring_regex(cells.values, r"\r?\n", between))
    stops = offsets_of(sizes)[1:]
    return np.insert(data, stops, NEWLINE).tobytes(), stops + np.arange(len(stops))


def _one_utterance_a_line(data: bytes, delimiter: str) -> tuple[bytes, Array, Array]:
    marked = np.frombuffer(data.replace(delimiter.encode(), _UTTERANCE_END), np.uint8)
    is_end = (marked == NEWLINE) | (marked == _UTTERANCE_END[0])
    ends = np.flatnonzero(is_end)
    is_filled = np.diff(ends, prepend=-1) > 1
    counts = np.diff(np.cumsum(is_filled)[marked[ends] == NEWLINE], prepend=0)
    lines = np.delete(np.where(is_end, np.uint8(NEWLINE), marked), ends[~is_filled])
    return lines.tobytes(), np.flatnonzero(lines == NEWLINE), counts.astype(np.int32)


def _delimited(data: bytes, line_ends: Array, delimiter: str | None) -> tuple[Any, Array, Array]:
    """The pieces, where each line's pieces stop, and which pieces are not empty."""
    size = len(data)
    if delimiter is None:
        data, separator = _WIDE_SPACE.sub(b" ", data.translate(_TO_SPACE)), b" "
    elif len(separator := delimiter.encode()) > 1:
        data, separator = data.replace(separator, _TOKEN_END), _TOKEN_END
    text = np.frombuffer(data, np.uint8).copy()
    if len(data) != size:
        line_ends = np.flatnonzero(text == NEWLINE)
    # Every piece then ends in the separator, so the pieces tile the buffer as Arrow wants.
    text[line_ends] = separator[0]
    ends = np.flatnonzero(text == separator[0])
    stops = np.searchsorted(ends, line_ends) + 1
    is_token = np.empty(len(ends), bool)
    is_token[:1] = ends[:1] > 0
    np.greater(np.diff(ends), 1, out=is_token[1:])
    return cut_after(text, ends), stops, is_token


def _characters(data: bytes) -> tuple[Any, Array, Array]:
    text = np.frombuffer(data, np.uint8)
    starts_character = (text & 0xC0) != 0x80
    ends = np.flatnonzero(np.roll(starts_character, -1))
    ends_line = text[ends] == NEWLINE
    return cut_after(text, ends), np.flatnonzero(ends_line) + 1, ~ends_line
