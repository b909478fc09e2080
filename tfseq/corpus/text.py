"""The column of a text dataset."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Sequences


@dataclass(frozen=True, eq=False)
class Utterances:
    """Where a line holds several utterances: which of the sequences make up each example."""

    firsts: Array  # each example's first sequence
    counts: Array  # and how many it has
    filler: int  # the code that makes an example's utterances equally long, in the key `text`
    filled_lengths: Array  # how long it makes them, for each example


@dataclass(frozen=True, kw_only=True, eq=False)
class TextColumn(Column):
    """The same sequences twice: as the vocabulary's ids, and as codes.

    A code is a place in `words`, the text's own dictionary. Unlike ids, codes tell unknown words
    apart, which the batch key `text` needs.
    """

    ids: Sequences
    codes: Sequences
    words: pa.LargeBinaryArray
    unknown_id: int | None
    utterances: Utterances | None

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        old = self.utterances
        if old is None:
            return {"codes": self.codes.taken(places), "ids": self.ids.taken(places)}
        filled_lengths = old.filled_lengths[places]
        new = Utterances(old.firsts[places], old.counts[places], old.filler, filled_lengths)
        return {"utterances": new}
