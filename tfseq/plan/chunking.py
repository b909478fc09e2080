"""RETURNN's chunking: cutting examples into ranges, which may overlap or leave gaps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.errors import DataError, quoted
from tfseq.plan.segments import Items

Context = Mapping[str, tuple[int, int]]  # by column, the steps added on the left and the right


def reference_key(names: Mapping[str, object]) -> str:
    """The column that RETURNN's plain numbers refer to."""
    return "data" if "data" in names else min(names)


@dataclass(frozen=True, eq=False)
class Chunks:
    """The chunks in stored order; for each example, how many it has and whether they miss steps."""

    items: Items
    counts: Array
    is_cut: Array


@dataclass(frozen=True)
class Chunking:
    """By column. A chunk after the first is made only while more than `least` steps remain."""

    sizes: Mapping[str, int]
    steps: Mapping[str, int]
    least: Mapping[str, int] | int = 0

    def apply(self, examples: Items) -> Chunks:
        """Cut every example."""
        reference = reference_key(self.steps)
        if not self.steps[reference]:
            reference = min(name for name, step in self.steps.items() if step)
        sliced = {name: self._is_sliced(examples, name, reference) for name in self.steps}
        own = examples.lengths[reference].astype(np.int64)
        counts = -(-own // self.steps[reference])
        limits = self.least if isinstance(self.least, Mapping) else {reference: self.least}
        for name, least in limits.items():
            allowed = np.maximum(
                -(-(examples.lengths[name] - least) // max(self.steps[name], 1)), 1
            )
            counts = np.where(sliced[name], np.minimum(counts, allowed), counts)

        example, number = expand_runs(counts)
        starts, lengths, is_cut = {}, {}, np.zeros(len(examples), bool)
        for name, step in self.steps.items():
            whole, size = examples.lengths[name].astype(np.int64), self.sizes[name]
            starts[name] = number * step * sliced[name][example]
            lengths[name] = np.minimum(whole[example] - starts[name], size)
            covered = (counts - 1) * min(size, step) + np.minimum(whole - (counts - 1) * step, size)
            is_cut |= sliced[name] & (covered < whole)
        return Chunks(
            replace(examples, example=examples.example[example], lengths=lengths, starts=starts),
            counts,
            is_cut,
        )

    def _is_sliced(self, examples: Items, name: str, reference: str) -> Array:
        """Which examples' `name` is cut. The others' is one step or none, and joins every chunk."""
        lengths, step = examples.lengths[name], self.steps[name]
        own, own_step = examples.lengths[reference], self.steps[reference]
        is_alike = (lengths == own) & (step == own_step)
        is_sliced = is_alike | (lengths > 1)
        fits = is_alike
        if step not in (0, own_step):
            fits = -(-lengths // step) == -(-own // own_step)
        if (is_bad := is_sliced & ~fits).any():
            place = int(is_bad.argmax())
            raise DataError(
                f"Hparam 'chunking' cannot cut example {examples.example[place]}: {quoted(name)} "
                f"has length {lengths[place]} and step {step}, but {quoted(reference)} has length "
                f"{own[place]} and step {own_step}. Rates that differ need a size for each dataset."
            )
        return is_sliced
