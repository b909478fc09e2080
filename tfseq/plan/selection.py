"""Choosing the examples that take part, and counting why the others do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, identity
from tfseq.corpus.join import MISMATCH, Corpus
from tfseq.hparams.section import Section, read_limit
from tfseq.plan.segments import Items

# Keeps a ratio that is exactly at a bound such as 1.1, which a float can only come near.
_MARGIN = 1e-12


@dataclass(frozen=True)
class LengthRatio:
    """Bounds on the length of the column `of` over that of the column `to`."""

    of: str
    to: str
    low: float | None
    high: float | None

    def rejects(self, of: Array, to: Array) -> Array:
        """Return which examples are out of bounds. The float64 lengths may also be tensors."""
        too_low = of < to * ((self.low or 0) * (1 - _MARGIN))
        return too_low if self.high is None else too_low | (of > to * (self.high * (1 + _MARGIN)))


@dataclass(frozen=True)
class Selection:
    """Drops what any column or the ratio rejects, then keeps the first `limit` examples."""

    limit: int | None = None
    ratio: LengthRatio | None = None

    def apply(self, corpus: Corpus) -> Items:
        """Return the examples that are kept."""
        is_kept = corpus.is_member.copy()
        for is_rejected in self._rejected(corpus).values():
            is_kept &= ~is_rejected
        kept = np.flatnonzero(is_kept)[: self.limit]
        chosen = slice(None) if len(kept) == corpus.size else kept  # a slice copies nothing
        return all_examples(corpus).taken(chosen)

    def dropped(self, corpus: Corpus) -> Iterator[tuple[str, Array]]:
        """Yield each reason with a mask of the examples that it drops, and no earlier one does."""
        is_kept = corpus.is_member.copy()
        for reason, is_rejected in self._rejected(corpus).items():
            yield reason, is_kept & is_rejected
            is_kept &= ~is_rejected
        if self.limit is not None:
            yield "max_dataset_size", is_kept & (np.cumsum(is_kept) > self.limit)

    def _rejected(self, corpus: Corpus) -> dict[str, Array]:
        """Return a mask of examples for each reason, in the order in which the reasons count."""
        rejected = {}
        if corpus.join.is_mismatched is not None:
            rejected[MISMATCH] = corpus.join.is_mismatched
        for column in corpus.columns.values():
            rejected.update(column.rejected)
        if self.ratio:
            of = np.asarray(corpus.columns[self.ratio.of].lengths, np.float64)
            to = np.asarray(corpus.columns[self.ratio.to].lengths, np.float64)
            rejected["length_ratio"] = self.ratio.rejects(of, to)
        return rejected


def all_examples(corpus: Corpus) -> Items:
    """Return an item for every example. Nothing is read or copied until some are `taken`."""
    columns = corpus.columns.values()
    return Items(
        example=identity(corpus.size),
        lengths={c.name: c.lengths for c in columns if c.lengths is not None},
        fixed_widths={c.name: c.fixed_width for c in columns if c.fixed_width is not None},
        depths={c.name: c.depths for c in columns if c.depths is not None},
        step_sizes={c.name: c.step_size for c in columns},
        corpus_size=corpus.size,
        keys=corpus.join.keys,
    )


def read_selection(hparams: Section, measured: Sequence[str]) -> Selection:
    """Read `length_ratio` and `max_dataset_size`. The datasets in `measured` have lengths."""
    ratio = None if hparams["length_ratio"] is None else _read_ratio(hparams, measured)
    return Selection(read_limit(hparams, "max_dataset_size"), ratio)


def _read_ratio(hparams: Section, measured: Sequence[str]) -> LengthRatio:
    """Unless `of` and `to` say otherwise, the ratio is of the first dataset to the second."""
    if len(measured) < 2:
        raise hparams.error("length_ratio", "needs two datasets whose examples have lengths")
    ratio = hparams.child("length_ratio", dict.fromkeys(("of", "to", "min", "max")))
    low, high = ratio.optional_number("min"), ratio.optional_number("max")
    if (low is None and high is None) or (high is not None and (low or 0) > high):
        raise hparams.must_be("length_ratio", "a dict with a 'min', a 'max', or both in order")
    named = {key: name for key, name in ratio.values.items() if name is not None}
    sides = replace(ratio, values={"of": measured[0], "to": measured[1]} | named)
    of = sides.choice("of", measured)
    to = sides.choice("to", [name for name in measured if name != of])
    return LengthRatio(of, to, low, high)
