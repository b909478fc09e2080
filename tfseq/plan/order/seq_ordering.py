"""RETURNN's `seq_ordering`: stored, sorted or random orders, and sorted bins of examples."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, stable_order
from tfseq.plan.interfaces import (
    BUFFER_KEYS,
    Ordering,
    PlanRequest,
)
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.segments import Items

_NUMBER = "[1-9][0-9]{0,11}"

_PATTERNS = (
    "(?P<kind>default|reverse|sorted|sorted_reverse)",
    f"(?P<kind>default_every_n):(?P<argument>{_NUMBER})",
    f"(?P<kind>random|random_sample)(:(?P<sweeps>{_NUMBER}))?",
    "(?P<kind>laplace|sort_bin_shuffle|sort_bin_shuffle_x2)"
    rf"(:(?P<argument>\.?{_NUMBER})(:(?P<sweeps>{_NUMBER}))?)?",
)

RANDOM_KINDS = ("random", "laplace", "sort_bin")  # how those that depend on the seed begin

_FORMS = (
    "default, reverse, sorted, sorted_reverse, default_every_n:m, random[:k], random_sample[:k], "
    "laplace[:bins[:k]], sort_bin_shuffle[:bins[:k]] or sort_bin_shuffle_x2[:bins[:k]]"
)


def read_seq_ordering(request: PlanRequest) -> Ordering | None:
    """Return the ordering that `seq_ordering` spells, if that is set."""
    hparams = request.hparams
    if (text := hparams.optional_text("seq_ordering")) is None:
        return None
    hparams.refuse_set(BUFFER_KEYS, "'seq_ordering'")
    for pattern in _PATTERNS:
        if match := re.fullmatch(pattern, text):
            break
    else:
        raise hparams.must_be("seq_ordering", _FORMS)
    # RETURNN sorts by the dataset that is named "data".
    by = tuple(request.bucket_by)
    if "data" in request.measured and not hparams.is_set("length_by"):
        by = ("data",)
    if not by and match["kind"].startswith(("sort", "laplace")):
        raise hparams.error("seq_ordering", "needs a dataset whose examples have lengths")
    parts = match.groupdict()
    return SeqOrdering(
        match["kind"], by, parts.get("argument") or "2", int(parts.get("sweeps") or 1)
    )


@dataclass(frozen=True)
class SeqOrdering(Ordering):
    """One of RETURNN's orders.

    Attributes:
        kind: The part of `seq_ordering` before the first colon.
        by: The columns whose longest gives an example's length.
        argument: The `m` of `default_every_n`, or the number of bins. ".n" asks for bins of about
            `n` examples.
        sweeps: How many sweeps in a row have the same random order.
    """

    kind: str
    by: tuple[str, ...] = ()
    argument: str = "2"
    sweeps: int = 1

    @property
    def is_random(self) -> bool:
        return self.kind.startswith(RANDOM_KINDS)

    @property
    def shuffles_batches(self) -> bool:
        return False

    @property
    def is_permutation(self) -> bool:
        return self.kind != "random_sample"

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        count = len(examples)
        draws = Draws(seed, sweep // self.sweeps, Purpose.ORDER)
        stored = np.arange(count)
        match self.kind:
            case "default" | "reverse":
                return stored if self.kind == "default" else stored[::-1]
            case "default_every_n":
                every = min(int(self.argument), max(count, 1))
                even = count - count % every
                return np.append(stored[:even].reshape(every, -1).T, stored[even:])
            case "random":
                return draws.permutation(count)
            case "random_sample":
                return draws.below(max(count, 1), count)
        lengths = examples.longest(self.by)
        backwards = lengths.max(initial=0) - lengths  # sorts the longest first
        if self.kind.startswith("sorted"):
            return stable_order(lengths if self.kind == "sorted" else backwards)
        shuffled, bins = draws.permutation(count), self._bins(count)
        if self.kind == "laplace":
            # Bins of random examples are sorted, upwards and downwards in turn.
            keys = np.where(bins % 2, backwards[shuffled], lengths[shuffled])
            return shuffled[np.lexsort((keys, bins))]
        # The sorted examples are cut into bins, which come in random order. The kind that ends
        # in "x2" also shuffles within each bin.
        rising = shuffled[stable_order(lengths[shuffled])]
        inner = draws.permutation(count) if self.kind.endswith("x2") else stored
        bin_ranks = draws.permutation(int(bins.max(initial=0)) + 1)[bins]
        return rising[inner[stable_order(bin_ranks[inner])]]

    def _bins(self, count: int) -> Array:
        """Return the bin of each of `count` positions. Bins are runs of nearly equal size."""
        number = int(self.argument.lstrip("."))
        bins = max(count // number, 2) if self.argument.startswith(".") else number
        bins = min(bins, max(count, 1))  # more would only be empty
        return np.repeat(np.arange(bins), np.diff(np.arange(bins + 1) * count // bins))
