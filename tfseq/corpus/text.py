"""Text datasets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Sequences


@dataclass(frozen=True, eq=False)
class Utterances:
    """Which sequences make up each example."""

    firsts: Array
    counts: Array
    filler: int  # the code that evens out one example's utterances
    filled_lengths: Array  # how far it fills them


@dataclass(frozen=True, kw_only=True, eq=False)
class TextColumn(Column):
    """The same sequences twice: as vocabulary ids, and as codes that `words` spells."""

    unknown_id: int | None
    codes: Sequences
    words: Any
    ids: Sequences
    utterances: Utterances | None

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        if (own := self.utterances) is None:
            return {"codes": self.codes.taken(places), "ids": self.ids.taken(places)}
        firsts, counts, filled = (a[places] for a in (own.firsts, own.counts, own.filled_lengths))
        return {"utterances": Utterances(firsts, counts, own.filler, filled)}
