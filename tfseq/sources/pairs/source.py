"""The source of pairs: a text source whose tokens have a type, which tells the two texts apart."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.corpus.text import TokenField
from tfseq.sources.tables.cells import Cells, Examples
from tfseq.sources.tables.origins import Arrays
from tfseq.sources.text.composed import ComposedText
from tfseq.sources.text.splitting import Splitting, strip_separators, tokenise
from tfseq.sources.text.tokenizers import PairTemplate, encode_subwords

TOKEN_TYPES = "token_type_ids"


@dataclass(frozen=True, kw_only=True, eq=False)
class PairSource(ComposedText):
    """A dataset whose examples are two texts. `truncate_at` counts all but the outer markers."""

    columns: tuple[str, ...]
    template: PairTemplate

    @property
    def token_fields(self) -> Mapping[str, TokenField]:
        types = self.template.types
        return {TOKEN_TYPES: TokenField("uint8", "int32", opening=types[0], closing=types[-1])}

    @property
    def recipe(self) -> list[object]:
        own = [astuple(self.template), self.truncate_at, self.truncates_left]
        return ["pairs", *own, *super().recipe]

    def encode(self, block: Examples) -> Arrays:
        cells = Cells.of(block)
        first, second = (replace(cells, values=values, others=()) for values in cells.columns)
        first_ids, first_whole = self._ids_and_lengths(first, self.splitting)
        second_splitting = replace(self.splitting, prefix="")
        second_ids, second_whole = self._ids_and_lengths(second, second_splitting)

        template = self.template
        before, after = template.opening[1:], template.closing[:-1]
        markers = len(before + template.middle + after)
        first_kept, second_kept = first_whole, second_whole
        if self.truncate_at is not None:
            room = max(self.truncate_at - markers, 0)
            first_kept, second_kept = _longest_first(first_whole, second_whole, room)

        # A row is made of pieces, one for each of the template's types: a marker or a text.
        def marker(token_id: int) -> tuple[Array, Array, Array]:
            return np.array([token_id]), np.zeros(len(cells), int), np.ones(len(cells), int)

        def text(ids: Array, whole: Array, kept: Array) -> tuple[Array, Array, Array]:
            bounds = offsets_of(whole)
            return ids, bounds[1:] - kept if self.truncates_left else bounds[:-1], kept

        pieces = [
            *map(marker, before),
            text(first_ids, first_whole, first_kept),
            *map(marker, template.middle),
            text(second_ids, second_whole, second_kept),
            *map(marker, after),
        ]
        sizes = np.column_stack([lengths for _, _, lengths in pieces]).ravel()
        bounds = offsets_of(sizes)
        ids = np.empty(bounds[-1], self.id_dtype)
        for number, (values, starts, lengths) in enumerate(pieces):
            targets = bounds[number : -1 : len(pieces)]
            copy_ranges(values.astype(ids.dtype), starts, lengths, ids, targets)
        types = np.array(template.types[len(self.opening) :][: len(pieces)], np.uint8)
        return {
            "ids": ids,
            "lengths": first_kept + second_kept + markers,
            "uncut_lengths": first_whole + second_whole + markers,
            TOKEN_TYPES: np.repeat(np.tile(types, len(cells)), sizes),
        }

    def _warn_of_doubled_markers(self, arrays: Arrays) -> None:
        """An empty text leaves the middle marker at an end, where it would look like a slip."""

    def _ids_and_lengths(self, cells: Cells, splitting: Splitting) -> tuple[Array, Array]:
        if self.vocab.tokenizer:
            arrays = encode_subwords(self.vocab.tokenizer, splitting, self.id_dtype, cells)
            return arrays["ids"], arrays["lengths"]
        block = tokenise(cells, splitting)
        words = strip_separators(block.tokens, splitting).cast(pa.large_string())
        return self.ids_of_words(words, block.lengths, cells), block.lengths


def joined_pairs(cells: Cells, separator: pa.Scalar) -> pa.Array:
    """Return each pair as one string."""
    return pc.binary_join_element_wise(*cells.columns, separator)


def _longest_first(first: Array, second: Array, room: int) -> tuple[Array, Array]:
    """Shorten the longer text until both fit, and then both alike.

    As in the tokenizers library, an odd token goes to the longer text, or else to the second.
    """
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    is_first_longer = first > second
    return np.where(is_first_longer, longer, shorter), np.where(is_first_longer, shorter, longer)
