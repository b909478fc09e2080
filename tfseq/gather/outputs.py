"""What a batch key is, and the keys that do not depend on a dataset's type."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, expand_runs
from tfseq.corpus.columns import Column, ValueColumn
from tfseq.gather.block import Block, Stacked, padded_steps
from tfseq.plan.randomness import mixed
from tfseq.plan.segments import Layout, Shapes

Shape = tuple[int | None, ...]

_BATCH_OVERHEAD_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Output:
    """One key of a batch. Its axes are `shape`, which may vary by batch, then `trailing`."""

    key: str
    dtype: str
    shape: Shape
    fill: Callable[[Block], Stacked]
    is_default: bool = False
    trailing: tuple[int, ...] = ()
    steps_of: str | None = None  # the column whose time axis it has
    carried_as: str | None = None  # a narrower dtype that `fill` gives, and each batch widens
    words: Any = None  # if set, `fill` gives places in this Arrow array of strings

    @property
    def full_shape(self) -> Shape:
        """All its axes."""
        return (*self.shape, *self.trailing)

    def batch_bytes(self, shapes: Shapes) -> Array:
        """Roughly the memory that it takes in each batch."""
        item = 32 if self.dtype == "string" else np.dtype(self.dtype).itemsize
        return padded_steps(shapes, self.steps_of) * item * int(np.prod(self.trailing))


def batch_bytes(outputs: Iterable[Output], shapes: Shapes) -> Array:
    """Roughly the memory that each batch takes."""
    overhead = np.full(len(shapes), _BATCH_OVERHEAD_BYTES)
    return sum((output.batch_bytes(shapes) for output in outputs), overhead)


def segment_shape(layout: Layout) -> Shape:
    """The shape of an output with one value for each segment."""
    return (layout.rows, None) if layout.shares_rows else (layout.rows,)


def example_outputs(layout: Layout, names: Any) -> Iterator[Output]:
    """The keys that say which examples a batch holds. `names` are the utterance keys, if any."""

    def ids(block: Block) -> Stacked:
        return block.per_segment(block.segments.example, -1)

    def weights(block: Block) -> Stacked:
        return block.per_segment(np.ones(len(block.segments.example), np.float32))

    for key, dtype, fill in (("example_id", "int64", ids), ("example_weight", "float32", weights)):
        yield Output(key, dtype, segment_shape(layout), fill, key in layout.needs)
    if names is not None:
        yield Output(
            "example_key",
            "string",
            segment_shape(layout),
            lambda block: block.per_segment(block.segments.example, len(names)),
            carried_as="int64",
            words=pa.concat_arrays([names, pa.array([""], names.type)]),
        )


def value_outputs(column: ValueColumn, layout: Layout) -> Iterator[Output]:
    """The key of a column with one value an example."""
    yield Output(
        column.key,
        column.values.dtype.name,
        segment_shape(layout),
        lambda block: block.per_segment(column.values[block.segments.example], column.pad),
        is_default=True,
        trailing=column.values.shape[1:],
    )


def step_outputs(column: Column, layout: Layout) -> Iterator[Output]:
    """The keys that describe the time axis of a column of sequences."""
    name, key = column.name, column.source.key

    def length(block: Block) -> Stacked:
        return block.row_sums(block.segments.spans[name].length)

    def mask(block: Block) -> Stacked:
        runs = block.runs(name)
        return runs.paint(runs.blank(False, bool), True)

    def reset(block: Block) -> Stacked:
        runs = block.runs(name).within(0, 1)
        return runs.paint(runs.blank(False, bool), True)

    def numbered(block: Block, by_segment: bool) -> Stacked:
        runs = block.runs(name)
        out, (run, step) = runs.blank(0, np.int32), expand_runs(runs.length)
        out[runs.target[run] + step] = block.segments.place[run] + 1 if by_segment else step
        return Stacked(out, runs.shapes)

    def start(block: Block) -> Stacked:
        return block.per_segment(block.segments.spans[name].start.astype(np.int32))

    yield Output(key("length"), "int32", (layout.rows,), length, is_default=True)
    yield Output(key("start"), "int32", segment_shape(layout), start)
    per_step: dict[str, tuple[str, Callable[[Block], Stacked]]] = {
        "mask": ("bool", mask),
        "reset": ("bool", reset),
        "segment_ids": ("int32", partial(numbered, by_segment=True)),
        "positions": ("int32", partial(numbered, by_segment=False)),
    }
    shape = (layout.rows, layout.widths.get(name))
    for suffix, (dtype, fill) in per_step.items():
        yield Output(key(suffix), dtype, shape, fill, suffix in layout.needs, steps_of=name)


def without_time_axis(output: Output) -> Output:
    """The output for batches whose rows are one step long."""

    def fill(block: Block) -> Stacked:
        stacked = output.fill(block)
        return Stacked(stacked.values, stacked.shapes[:, :1])

    return output if output.steps_of is None else replace(output, shape=output.shape[:1], fill=fill)


SEEDS_KEY = "@seeds"


def seeds_output(seed: Callable[[], int]) -> Output:
    """Pairs of int64 that depend on the seed, epoch, step and row of the global batch alone."""

    def fill(block: Block) -> Stacked:
        rows = block.segments.shapes.rows
        batch, row = expand_runs(rows)
        state: Array = np.full(len(row), seed(), np.uint64)
        for part in (block.epoch, block.steps[batch], row + block.plan.worker * rows[batch]):
            state = mixed(state) ^ np.asarray(part, np.uint64)
        first = mixed(state)
        return Stacked(np.column_stack([first, mixed(first)]).view(np.int64), rows[:, None])

    return Output(SEEDS_KEY, "int64", (None,), fill, trailing=(2,))
