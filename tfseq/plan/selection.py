"""Choosing the examples that take part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfseq.corpus.join import MISMATCH, Corpus
from tfseq.hparams.section import Section, read_limit
from tfseq.plan.segments import Items


@dataclass(frozen=True)
class LengthRatio:
    """Bounds on the length of the column `of` over that of the column `to`."""

    of: str
    to: str
    low: float | None
    high: float | None

    def rejects(self, own: Any, other: Any) -> Any:
        """Takes float64 lengths, as arrays or as tensors."""
        # The margin keeps a ratio that is exactly at a bound such as 1.1, which floats only near.
        too_low = own < other * ((self.low or 0) * (1 - 1e-12))
        return too_low if self.high is None else too_low | (own > other * (self.high * (1 + 1e-12)))


@dataclass(frozen=True)
class Selection:
    """Drops what any column or the ratio rejects, then keeps the first `limit` examples."""

    limit: int | None = None
    ratio: LengthRatio | None = None

    def apply(self, corpus: Corpus) -> tuple[Items, dict[str, int]]:
        """The kept examples, and how many went for each reason. Each counts under its first."""
        columns = corpus.columns.values()
        is_kept = np.ones(corpus.size, bool)
        dropped = {}
        rejected = {reason: mask for c in columns for reason, mask in c.rejected.items()}
        if corpus.join.is_mismatched is not None:
            rejected = {MISMATCH: corpus.join.is_mismatched} | rejected
        if self.ratio:
            sides = (corpus.columns[name].lengths for name in (self.ratio.of, self.ratio.to))
            rejected["length_ratio"] = self.ratio.rejects(
                *(np.asarray(s, np.float64) for s in sides)
            )
        for reason, is_rejected in rejected.items():
            dropped[reason] = int(np.count_nonzero(is_kept & is_rejected))
            is_kept &= ~is_rejected
        kept = np.flatnonzero(is_kept)
        dropped["max_dataset_size"] = len(kept) - len(kept[: self.limit])
        kept = kept[: self.limit]
        chosen = slice(None) if len(kept) == corpus.size else kept  # a slice copies nothing
        items = Items(
            example=kept,
            lengths={c.name: c.lengths[chosen] for c in columns if c.lengths is not None},
            fixed_widths={c.name: c.fixed_width for c in columns if c.fixed_width is not None},
            depths={c.name: c.depths[chosen] for c in columns if c.depths is not None},
            step_sizes={c.name: c.step_size for c in columns},
            corpus_size=corpus.size,
            keys=corpus.join.keys,
        )
        return items, dropped


def read_selection(hparams: Section, measured: Sequence[str]) -> Selection:
    """Which examples take part. `measured` names the datasets that have lengths."""
    ratio = None
    if hparams["length_ratio"] is not None:
        if len(measured) < 2:
            raise hparams.error("length_ratio", "needs two datasets whose examples have lengths")
        own = hparams.child("length_ratio", dict.fromkeys(("of", "to", "min", "max")))
        own = replace(
            own,
            values={
                **own.values,
                **{k: n for k, n in zip(("of", "to"), measured, strict=False) if own[k] is None},
            },
        )
        low, high = (own.optional_number(key) for key in ("min", "max"))
        if (low is None and high is None) or (high is not None and (low or 0) > high):
            raise hparams.must_be("length_ratio", "a dict with a 'min', a 'max', or both in order")
        of = own.choice("of", measured)
        ratio = LengthRatio(of, own.choice("to", [n for n in measured if n != of]), low, high)
    return Selection(read_limit(hparams, "max_dataset_size"), ratio)
