"""One padded batch of some columns, filled by the outputs that fill training's batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import expand_runs
from tfseq.corpus.aligned_steps import StepGroup, steps_of
from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Column
from tfseq.engine.reading import BlockFiller, NumpyBatch
from tfseq.errors import DataError, quoted
from tfseq.gather import _outputs_of
from tfseq.gather.block import Block
from tfseq.gather.outputs import Output, example_outputs
from tfseq.plan.padding import LeftPaddedPlan
from tfseq.plan.segments import Layout, Plan, Segments, Shapes, Span


@dataclass(frozen=True)
class BatchForm:
    """What the builder's hparams say of a batch, beside the datasets."""

    keys: tuple[str, ...] | None  # None stands for the default keys
    needs: tuple[str, ...] = ()  # the default keys that the batching adds, without their prefix
    shares_rows: bool = False  # if so, what an example has one of is [rows, 1] and not [rows]
    left_padded: tuple[str, ...] = ()  # the datasets whose padding comes before their steps

    def to_gather(self, columns: Sequence[Column], is_transformed: bool) -> list[Output]:
        """The outputs of `keys` that these columns can give, and those for transformations."""
        available = self._available(columns)
        defaults = [key for key, output in available.items() if output.is_default]
        keys = list(self.keys or defaults)
        if is_transformed:  # as in training, they may read keys that are not delivered
            keys += [key for key in defaults if available[key].dtype != "string"]
        return [available[key] for key in dict.fromkeys(keys) if key in available]

    def _available(self, columns: Sequence[Column]) -> dict[str, Output]:
        """Every output that these columns can give, by key, with the default ones first."""
        needs = self.needs
        if any(column.source.window for column in columns):  # a row is then not one value
            needs += ("example_id",)
        layout = Layout(shares_rows=self.shares_rows, needs=needs)
        outputs = [out for column in columns for out in _outputs_of(column, layout)]
        outputs += example_outputs(layout, None)
        by_key: dict[str, Output] = {}
        for output in sorted(outputs, key=lambda output: not output.is_default):
            by_key.setdefault(output.key, output)
        return by_key

    def gather(self, columns: Sequence[Column], outputs: Sequence[Output]) -> NumpyBatch:
        """Fill the outputs, with a row for each example of the columns, or each window."""
        plan: Plan = _OneBatch(columns, self.shares_rows)
        if names := [column.name for column in columns if column.name in self.left_padded]:
            plan = LeftPaddedPlan(plan, names)
        [batch] = BlockFiller.with_numpy(outputs).fill(Block(plan, 0, 0, 1))
        return batch


def aligned(columns: Mapping[str, Column], groups: Sequence[StepGroup]) -> list[Column]:
    """Apply `aligned_with` and `repeat_over` to the columns that are given, as a corpus does."""
    columns = dict(columns)
    for group in groups:
        given = [columns[source.name] for source in group.sources if source.name in columns]
        if not given:
            continue
        for other in given[1:]:
            _refuse_unequal_steps(given[0], other)
        # A dataset that is not given still has its say in the markers and the length limit.
        members = {source.name: columns.get(source.name, given[0]) for source in group.sources}
        results = group.aligned(members)
        columns |= {column.name: results[column.name] for column in given}
    for column in columns.values():
        source = column.source
        if isinstance(source, ArraySource) and source.repeat_over not in (None, *columns):
            raise ValueError(
                f"{quoted(column.name)} is repeated over {quoted(source.repeat_over)}; give both"
            )
    return [column.source.aligned(column, columns) for column in columns.values()]


def _refuse_unequal_steps(first: Column, other: Column) -> None:
    differs = steps_of(first) != steps_of(other)
    if differs.any():
        index = int(differs.argmax())
        raise DataError(
            f"At index {index}, {quoted(first.name)} has {steps_of(first)[index]} steps and "
            f"{quoted(other.name)} has {steps_of(other)[index]}, but they are aligned"
        )


class _OneBatch(Plan):
    """A plan of one batch, with a row for each example, or else for each of its windows."""

    def __init__(self, columns: Sequence[Column], shares_rows: bool) -> None:
        self._columns = columns
        self._shares_rows = shares_rows
        self._examples = np.arange(columns[0].size)  # that of each row
        self._starts = np.zeros_like(self._examples)
        self._lengths = {c.name: c.lengths for c in columns if c.lengths is not None}
        if windowed := next((column for column in columns if column.source.window), None):
            self._part_windows(windowed)

    def _part_windows(self, windowed: Column) -> None:
        size, whole = windowed.source.window, self._lengths[windowed.name]
        assert size is not None
        for name, lengths in self._lengths.items():
            if not np.array_equal(lengths, whole):
                raise DataError(
                    f"{quoted(name)} and {quoted(windowed.name)} share their windows, so they "
                    "need equally many tokens"
                )
        self._examples, numbers = expand_runs(np.maximum(-(-whole // size), 1))
        self._starts = numbers * size
        lengths = np.minimum(whole[self._examples] - self._starts, size)
        self._lengths = dict.fromkeys(self._lengths, lengths)

    def _shapes(self) -> Shapes:
        widths, depths = {}, {}
        for column in self._columns:
            if column.fixed_width is not None:
                widths[column.name] = np.array([column.fixed_width], np.int64)
            elif column.lengths is not None:
                widths[column.name] = np.array([self._lengths[column.name].max()], np.int64)
            if column.depths is not None:
                depths[column.name] = np.array([column.depths.max()], np.int64)
        places = np.ones(1, np.int64) if self._shares_rows else None
        return Shapes(np.array([len(self._examples)]), widths, places, depths)

    def segments(self, first: int, stop: int) -> Segments:
        rows = np.arange(len(self._examples))
        zeros = np.zeros_like(rows)
        spans = {name: Span(self._starts, own, zeros) for name, own in self._lengths.items()}
        return Segments(self.shapes, self._examples, zeros, rows, zeros, spans)
