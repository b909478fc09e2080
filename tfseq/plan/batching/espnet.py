"""The batchings `espnet_*`, which give the batches of ESPnet's samplers.

A batch has the same members in every epoch. A shuffle only reorders the batches.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfseq.arrays import Array, offsets_of, stable_order
from tfseq.errors import DataError, bad_line
from tfseq.io.files import find_files
from tfseq.io.lists import ShapeTable, read_shapes
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    SHUFFLE_CHUNKS_KEY,
    Batching,
    BatchingOptions,
    BatchingType,
    PlanRequest,
)
from tfseq.plan.randomness import EpochContext, Purpose
from tfseq.plan.segments import Items, Layout, Plan, RowPlan

DIRECTIONS = ("ascending", "descending")


_SORT_DEFAULTS = {"sort_in_batch": "descending", "sort_batch": "ascending"}
_BIN_DEFAULTS = _SORT_DEFAULTS | {"batch_bins": None, "min_batch_size": 1, "padding": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "unsorted": _SORT_DEFAULTS,  # ESPnet's configs carry these keys, and this sampler ignores them
    "sorted": _SORT_DEFAULTS,
    "folded": _SORT_DEFAULTS | {"fold_lengths": None, "min_batch_size": 1},
    "length": _BIN_DEFAULTS,
    "numel": _BIN_DEFAULTS,
}

_EVEN_KINDS = ("unsorted", "sorted")  # their batches have about `batch_size` rows
_BINNED_KINDS = ("length", "numel")  # their batches fill `batch_bins`


def sampler_type(kind: str) -> BatchingType:
    """Return the registry entry for the sampler that ESPnet calls `kind`."""
    refuses = [*BUCKET_KEYS, "seq_ordering", SHUFFLE_CHUNKS_KEY]
    if kind in _BINNED_KINDS:
        refuses.append("batch_size")
    defaults = _DEFAULTS[kind] | {"shape_files": None}
    return BatchingType(partial(_read, kind), defaults, refuses, needs_lengths=False)


def _read(kind: str, request: PlanRequest) -> Sampler:
    batching = request.batching
    options: dict[str, Any] = {"padding": batching.values.get("padding", True)}
    options |= {key: batching.choice(key, DIRECTIONS) for key in _SORT_DEFAULTS}
    if kind not in _EVEN_KINDS:
        options["min_batch_size"] = batching.integer("min_batch_size", 1)
    shapes = _read_shape_files(kind, request)
    inputs = len(shapes or request.measured)
    if not inputs and kind != "unsorted":
        raise batching.error("type", "needs 'batching.shape_files' or a dataset that has lengths")
    if kind == "folded":
        options["fold_lengths"] = batching.integers("fold_lengths", 1)
        if len(options["fold_lengths"]) != inputs:
            wanted = f"{inputs} numbers, one for each shape file or dataset"
            raise batching.must_be("fold_lengths", wanted)
    size = batching.integer("batch_bins", 1) if kind in _BINNED_KINDS else request.batch_size
    return Sampler(kind, size, not request.keeps_rests, shapes=shapes, **options)


def _read_shape_files(kind: str, request: PlanRequest) -> list[ShapeTable]:
    """Return the tables that the sampler uses, all in the order of the first."""
    batching = request.batching
    if batching["shape_files"] is None:
        return []
    request.hparams.refuse_set(CHUNK_KEYS, batching.name("shape_files"))
    files = find_files(batching.paths("shape_files"))
    first, *others = map(read_shapes, files[:1] if kind in _EVEN_KINDS else files)
    for table in (first, *others):
        if kind == "numel" and batching["padding"] and table.first_odd_line:
            problem = "with 'batching.padding', all axes but the first must be as on line 1"
            raise bad_line(table.file.path, table.first_odd_line, problem)
    return [first, *(table.in_order_of(first) for table in others)]


@dataclass(frozen=True)
class Sampler(BatchingOptions):
    """The options of a sampler. Those not described here are ESPnet's of the same name.

    Attributes:
        size: `batch_size`, or `batch_bins` for the kinds that fill bins.
        shapes: The shape files' tables. Without any, the columns' own lengths count.
    """

    kind: str
    size: int
    drop_last: bool
    sort_in_batch: str = "descending"
    sort_batch: str = "ascending"
    min_batch_size: int = 1
    fold_lengths: Sequence[int] = ()
    padding: bool = True
    shapes: Sequence[ShapeTable] = ()

    def __call__(self, items: Items) -> Batching:
        return SamplerBatching(self, items)

    def in_file_order(self) -> BatchingOptions:
        return Buckets((1 if self.kind in _BINNED_KINDS else self.size,))

    def keeping_all(self) -> Sampler:
        return replace(self, drop_last=False)

    def batches(self, lengths: Array, step_sizes: Array) -> tuple[Array, Array, Array]:
        """Return the `members`, `bounds` and `played` of a `RowPlan`.

        Both arguments are arrays of [examples, inputs], where an input is a shape file or a column.
        """
        if self.kind in _EVEN_KINDS:
            members, bounds = self._even_runs(lengths)
            is_reversed = self.kind == "sorted" and self.sort_batch != self.sort_in_batch
        else:
            members, bounds = self._sized_runs(lengths, step_sizes)
            is_reversed = self.sort_batch == "descending"
        played = np.arange(len(bounds) - 1)
        return members, bounds, played[::-1] if is_reversed else played

    def _even_runs(self, lengths: Array) -> tuple[Array, Array]:
        """Cut runs of `size`. What is left over is dropped, or spread over all of them."""
        count = len(lengths)
        members = np.arange(count)
        if self.kind == "sorted":
            first = lengths[:, 0]
            descends = self.sort_in_batch == "descending"
            members = stable_order(first.max(initial=0) - first if descends else first)
        runs = max(count // self.size, min(count, 1))
        if self.drop_last:
            return members, np.minimum(np.arange(runs + 1) * self.size, count)
        return members, np.arange(runs + 1) * count // max(runs, 1)

    def _sized_runs(self, lengths: Array, step_sizes: Array) -> tuple[Array, Array]:
        """Sort by the first input, and cut runs whose sizes depend on their members' lengths."""
        members = stable_order(lengths[:, 0])
        costs = (lengths * step_sizes if self.kind == "numel" else lengths)[members]
        sizes = self._folded_sizes(costs) if self.kind == "folded" else self._binned_sizes(costs)
        bounds = offsets_of(self._without_short_end(sizes))
        if self.sort_in_batch == "descending":  # reverse each run
            mirrors = np.repeat(bounds[:-1] + bounds[1:] - 1, np.diff(bounds))
            members = members[mirrors - np.arange(bounds[-1])]
        return members, bounds

    def _folded_sizes(self, lengths: Array) -> list[int]:
        """Divide `size` by one more than the times that a batch's first member holds its fold."""
        folds = (lengths // np.array(self.fold_lengths)).max(axis=1)
        wanted = np.maximum(self.size // (1 + folds), self.min_batch_size)
        sizes, done = [], 0
        while done < len(wanted) and done + wanted[done] <= len(wanted):
            sizes.append(int(wanted[done]))
            done += sizes[-1]
        return self._with_rest(sizes, len(wanted) - done)

    def _binned_sizes(self, costs: Array) -> list[int]:
        """End each batch with the member that takes it over `size`, as ESPnet does."""
        sizes = []
        rows = total = 0
        for cost in costs.sum(axis=1).tolist():
            rows += 1
            total += cost
            bins = rows * cost if self.padding else total
            if bins > self.size and rows >= self.min_batch_size:
                sizes.append(rows)
                rows = total = 0
        return self._with_rest(sizes, rows)

    def _with_rest(self, sizes: list[int], rest: int) -> list[int]:
        """Add a batch for the `rest`. Even `drop_last` keeps it if there is no other."""
        return [*sizes, rest] if rest and not (self.drop_last and sizes) else sizes

    def _without_short_end(self, sizes: list[int]) -> Array:
        """Deal the rows of a last batch below `min_batch_size` out to the others, from the end."""
        if len(sizes) > 1 and sizes[-1] < self.min_batch_size:
            start = -2 if self.kind == "folded" else -1  # ESPnet's samplers differ in this
            for number in range(sizes.pop()):
                sizes[(start - number) % len(sizes)] += 1
        return np.array(sizes, np.int64)


class SamplerBatching(Batching):
    """Gives a sampler the lengths of the epoch's items, in the first shape file's order if any."""

    ignores_order = True

    def __init__(self, sampler: Sampler, items: Items) -> None:
        self._sampler, self._items = sampler, items
        self.layout = Layout(widths=items.fixed_widths)
        self._least_rows = sampler.size if sampler.kind in _EVEN_KINDS else sampler.min_batch_size
        lengths = list(items.lengths.values())
        step_sizes = [np.full(len(items), items.step_sizes.get(name, 1)) for name in items.lengths]
        self._ranks = np.arange(len(items))
        if sampler.shapes:
            self._ranks = _places_in(sampler.shapes[0], items)
            lengths = [table.lengths[self._ranks] for table in sampler.shapes]
            step_sizes = [table.step_sizes[self._ranks] for table in sampler.shapes]
        empty = np.zeros((len(items), 0), np.int64)  # `unsorted` may have no inputs at all
        self._lengths = np.column_stack([empty, *lengths])
        self._step_sizes = np.column_stack([empty, *step_sizes])

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        stored = order[stable_order(self._ranks[order])]
        lengths, step_sizes = self._lengths[stored], self._step_sizes[stored]
        members, bounds, played = self._sampler.batches(lengths, step_sizes)
        if epoch.is_shuffled:
            played = played[epoch.draws(Purpose.BATCHES).permutation(len(played))]
        return RowPlan(self._items, stored[members], bounds, played)

    def large_batch(self) -> tuple[int, Mapping[str, int]]:
        return min(self._least_rows, len(self._items)), self.layout.widths

    def most_batches(self, items: int, copies: int) -> int:
        return items // self._least_rows + 1


def _places_in(table: ShapeTable, items: Items) -> Array:
    """Find each item's entry in a shape file: by key if examples have keys, or else by line."""
    if items.keys is not None:
        return table.places_of(items.keys.take(items.example))
    if len(table.ids) != items.corpus_size:
        raise DataError(f"{table.file} has {len(table.ids)} lines for {items.corpus_size} examples")
    return items.example
