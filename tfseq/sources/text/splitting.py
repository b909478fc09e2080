"""Splitting blocks of lines into tokens, without making a Python object for any token.

A token keeps the byte that separates it from the next one. The tokens then lie end to end in the
block's buffer, as Arrow wants them, which saves a copy. Single characters need no separator.
"""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.io.lines import NEWLINE, cut_after
from tfseq.sources.tables.cells import Cells, Examples, is_empty, string_bytes
from tfseq.sources.text.patterns import BETWEEN_BLANKS

# The characters at which `str.split` splits, apart from the line feed. The last is U+3000.
WHITESPACE = [char for char in map(chr, range(0x3001)) if char.isspace() and char != "\n"]

_ASCII_SPACES = "".join(char for char in WHITESPACE if char.isascii()).encode()
_TO_PLAIN_SPACE = bytes.maketrans(_ASCII_SPACES, b" " * len(_ASCII_SPACES))
_OTHER_SPACE = re.compile(b"|".join(char.encode() for char in WHITESPACE if not char.isascii()))

# Valid UTF-8 has neither byte, so they can stand in for delimiters of any length.
_TOKEN_END = b"\xff"
_UTTERANCE_END = b"\xfe"

# The pieces of a block, the piece at which each line stops, and whether each piece is a token.
_Pieces = tuple[pa.Array, Array, Array]


@dataclass(frozen=True)
class Splitting:
    """How a line becomes tokens.

    1. The `prefix` is put before it.
    2. The text and the delimiters are put into `unicode_form`, and then into lower case, if asked.
    3. If there is an `utterance_delimiter`, the line is split into utterances.
    4. These are split at `delimiter`. None means any whitespace, and "" one token a character.
    5. If there is a `pattern`, each token is cut before and after every match within it.

    Empty utterances and tokens are left out.
    """

    delimiter: str | None = " "
    utterance_delimiter: str | None = None
    unicode_form: Literal["NFC", "NFKC", "NFD", "NFKD"] | None = None
    lowercase: bool = False
    pattern: str | None = None  # In RE2's own terms. It needs a `delimiter` of None.
    prefix: str = ""

    @property
    def changes_text(self) -> bool:
        """True if `normalised` may change a text."""
        return self.lowercase or self.unicode_form is not None

    @property
    def recipe(self) -> list[object]:
        """All that the tokens depend on beside the text. It is part of their key in the store."""
        recipe: list[object] = [self.delimiter, self.utterance_delimiter]
        recipe += [self.unicode_form, self.lowercase]
        if self.changes_text:
            recipe.append(unicodedata.unidata_version)
        if self.pattern:  # Arrow brings RE2, and with it the Unicode tables.
            recipe.append(["pattern", self.pattern, pa.__version__])
        if self.prefix:
            recipe.append(["prefix", self.prefix])
        return recipe

    def prefixed(self, block: Examples) -> Examples:
        """Return the block with the prefix before each example."""
        if not self.prefix:
            return block
        cells = Cells.of(block)
        return replace(cells, values=pc.utf8_replace_slice(cells.values, 0, 0, self.prefix))

    def normalised(self, text: str) -> str:
        """Return the text in the Unicode form and letter case in which it is split."""
        text = unicodedata.normalize(self.unicode_form, text) if self.unicode_form else text
        return text.lower() if self.lowercase else text


@dataclass(frozen=True)
class TokenBlock:
    """The tokens of a block of lines."""

    tokens: pa.Array  # Bytes, still with their separators.
    lengths: Array  # The number of tokens in each line, or in each utterance.
    utterances: Array | None  # The number of utterances in each line.


def tokenise(block: Examples, splitting: Splitting) -> TokenBlock:
    """Split each example of a block into tokens."""
    block = splitting.prefixed(block)
    delimiter = splitting.normalised(splitting.delimiter) if splitting.delimiter else None
    if isinstance(block, Cells):
        data, line_ends = _cells_as_lines(block, delimiter)
    else:
        data, line_ends = block.data, block.ends
    if splitting.changes_text:
        data = splitting.normalised(data.decode()).encode()
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == NEWLINE)
    utterances = None
    if splitting.utterance_delimiter is not None:
        utterance_delimiter = splitting.normalised(splitting.utterance_delimiter)
        data, line_ends, utterances = _one_utterance_a_line(data, utterance_delimiter)
    if splitting.delimiter == "":
        pieces, line_stops, is_token = _split_into_characters(data)
    else:
        pieces, line_stops, is_token = _split_at_delimiter(data, line_ends, delimiter)
    if not is_token.all():
        pieces = pieces.filter(is_token)
        line_stops = offsets_of(is_token)[line_stops]
    if splitting.pattern:
        pieces, counts = _cut_at_matches(pieces, splitting)
        line_stops = offsets_of(counts)[line_stops]
    return TokenBlock(pieces, np.diff(line_stops, prepend=0).astype(np.int32), utterances)


def strip_separators(tokens: pa.Array, splitting: Splitting) -> pa.Array:
    """Remove the separator that `tokenise` leaves on each token."""
    return tokens if splitting.delimiter == "" else pc.binary_slice(tokens, 0, -1)


def add_separators(tokens: pa.Array, splitting: Splitting) -> pa.Array:
    """End each token in the separator, so that it equals what `tokenise` gives."""
    if splitting.delimiter == "":
        return tokens
    delimiter = splitting.normalised(splitting.delimiter or " ").encode()
    separator = pa.scalar(delimiter if len(delimiter) == 1 else _TOKEN_END, tokens.type)
    return pc.binary_join_element_wise(tokens, separator, pa.scalar(b"", tokens.type))


def _cells_as_lines(cells: Cells, delimiter: str | None) -> tuple[bytes, Array]:
    """Return the cells as one line each, and the places of the line feeds.

    A line break within a cell becomes the delimiter, or a space if there is none.
    """
    data, sizes = string_bytes(cells.values)
    if (data == NEWLINE).any():
        replacement = (delimiter or " ").replace("\\", "\\\\")
        data, sizes = string_bytes(pc.replace_substring_regex(cells.values, r"\r?\n", replacement))
    stops = offsets_of(sizes)[1:]
    return np.insert(data, stops, NEWLINE).tobytes(), stops + np.arange(len(stops))


def _one_utterance_a_line(data: bytes, delimiter: str) -> tuple[bytes, Array, Array]:
    """Give each utterance that is not empty a line of its own.

    Returns the new lines, the places of their line feeds, and the count for each of the old lines.
    """
    marked = np.frombuffer(data.replace(delimiter.encode(), _UTTERANCE_END), np.uint8)
    is_end = (marked == NEWLINE) | (marked == _UTTERANCE_END[0])
    ends = np.flatnonzero(is_end)
    is_filled = np.diff(ends, prepend=-1) > 1
    counts = np.diff(np.cumsum(is_filled)[marked[ends] == NEWLINE], prepend=0)
    lines = np.delete(np.where(is_end, np.uint8(NEWLINE), marked), ends[~is_filled])
    return lines.tobytes(), np.flatnonzero(lines == NEWLINE), counts.astype(np.int32)


def _split_at_delimiter(data: bytes, line_ends: Array, delimiter: str | None) -> _Pieces:
    """Cut after each delimiter and line feed. A piece that holds nothing else is no token."""
    original_size = len(data)
    separator = b" " if delimiter is None else delimiter.encode()
    if delimiter is None:
        data = _OTHER_SPACE.sub(separator, data.translate(_TO_PLAIN_SPACE))
    elif len(separator) > 1:
        data = data.replace(separator, _TOKEN_END)
        separator = _TOKEN_END
    text = np.frombuffer(data, np.uint8).copy()
    if len(data) != original_size:
        line_ends = np.flatnonzero(text == NEWLINE)
    text[line_ends] = separator[0]  # A word must look the same at the end of a line as within it.
    ends = np.flatnonzero(text == separator[0])
    line_stops = np.searchsorted(ends, line_ends) + 1
    is_token = np.empty(len(ends), bool)
    is_token[:1] = ends[:1] > 0
    np.greater(np.diff(ends), 1, out=is_token[1:])
    return cut_after(text, ends), line_stops, is_token


def _cut_at_matches(words: pa.Array, splitting: Splitting) -> tuple[pa.Array, Array]:
    """Cut words before and after each match of the pattern. Also count the parts of each word."""
    # Matching is slow, so each distinct word is matched only once.
    encoded = words.dictionary_encode()
    distinct = strip_separators(encoded.dictionary, splitting).cast(pa.large_string())
    spaced = pc.replace_substring_regex(distinct, splitting.pattern, BETWEEN_BLANKS)
    parts = pc.split_pattern(spaced, " ")
    is_filled = ~is_empty(parts.flatten())
    tokens = add_separators(parts.flatten().filter(is_filled).cast(words.type), splitting)
    bounds = offsets_of(is_filled)[np.asarray(parts.offsets)]
    tokens_of_word = pa.LargeListArray.from_arrays(bounds, tokens)
    counts = np.diff(bounds)[np.asarray(encoded.indices)]
    return tokens_of_word.take(encoded.indices).flatten(), counts


def _split_into_characters(data: bytes) -> _Pieces:
    """Cut after each UTF-8 character. Line feeds are no tokens."""
    text = np.frombuffer(data, np.uint8)
    starts_character = (text & 0xC0) != 0x80  # The later bytes of a character are 10xxxxxx.
    ends = np.flatnonzero(np.roll(starts_character, -1))
    ends_line = text[ends] == NEWLINE
    return cut_after(text, ends), np.flatnonzero(ends_line) + 1, ~ends_line
