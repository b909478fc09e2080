"""`Output`, which describes one batch key, and the outputs that all types of column share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, ValueColumn
from tfseq.corpus.portable.readers import StoredKeys
from tfseq.gather.block import Block, Stacked, padded_steps
from tfseq.plan.segments import Layout, Shapes

Shape = tuple[int | None, ...]  # None is an axis that varies from batch to batch

SEEDS_KEY = "@seeds"

_BATCH_OVERHEAD_BYTES = 4096
_STRING_BYTES = 32


@dataclass(frozen=True, eq=False)
class Output:
    """One key of a batch, and the way to fill it.

    Attributes:
        key: The batch key.
        dtype: The name of the dtype that a batch has.
        shape: The leading axes, whose sizes `fill` gives for each batch.
        fill: Makes the values of all batches of a block.
        is_default: True if batches have this key when the `outputs` hparam is not set.
        trailing: The last axes, which are the same in every batch.
        steps_of: The column whose time axis this output has, if any.
        carried_as: The dtype that `fill` gives, if that is not `dtype`. A block so stays narrow,
            and each batch is widened on its own.
        words: For strings. `fill` then gives indices into this array.
    """

    key: str
    dtype: str
    shape: Shape
    fill: Callable[[Block], Stacked]
    is_default: bool = False
    trailing: tuple[int, ...] = ()
    steps_of: str | None = None
    carried_as: str | None = None
    words: pa.Array | None = None
    warning: str | None = None  # given when this key is asked for

    @property
    def full_shape(self) -> Shape:
        """The shape of this key in a batch."""
        return (*self.shape, *self.trailing)

    def batch_bytes(self, shapes: Shapes) -> Array:
        """Roughly the memory that this key takes in each batch."""
        item_bytes = _STRING_BYTES if self.dtype == "string" else np.dtype(self.dtype).itemsize
        return padded_steps(shapes, self.steps_of) * item_bytes * int(np.prod(self.trailing))

    def block_bytes(self, shapes: Shapes) -> Array:
        """Roughly the memory that each batch of this key takes while it is part of a block."""
        if self.words is None:
            return self.batch_bytes(shapes)
        return padded_steps(shapes, self.steps_of) * np.dtype(self.carried_as).itemsize


def batch_bytes(outputs: Iterable[Output], shapes: Shapes) -> Array:
    """Roughly the memory that each batch takes."""
    overhead = np.full(len(shapes), _BATCH_OVERHEAD_BYTES)
    return sum((output.batch_bytes(shapes) for output in outputs), overhead)


def block_bytes(outputs: Iterable[Output], shapes: Shapes) -> Array:
    """Roughly the memory that each batch takes while it is part of a block."""
    overhead = np.full(len(shapes), _BATCH_OVERHEAD_BYTES)
    return sum((output.block_bytes(shapes) for output in outputs), overhead)


def segment_shape(layout: Layout) -> Shape:
    """The shape of an output with one value for each segment."""
    return (layout.rows, None) if layout.shares_rows else (layout.rows,)


def example_outputs(layout: Layout, example_keys: pa.Array | None) -> Iterator[Output]:
    """The outputs that say which examples a batch holds. A corpus may have no `example_keys`."""

    def ids(block: Block) -> Stacked:
        return block.per_segment(block.segments.example, -1)

    def weights(block: Block) -> Stacked:
        return block.per_segment(np.ones(len(block.segments.example), np.float32))

    shape = segment_shape(layout)
    yield Output("example_id", "int64", shape, ids, "example_id" in layout.needs)
    yield Output("example_weight", "float32", shape, weights, "example_weight" in layout.needs)
    if isinstance(example_keys, StoredKeys):  # they are too many to hold

        def keys(block: Block) -> Stacked:
            own = example_keys.take(block.segments.example).view(pa.large_binary())
            return block.per_segment(own.to_numpy(zero_copy_only=False), b"")

        yield Output("example_key", "string", shape, keys)
    elif example_keys is not None:
        # Padding points at an empty string after the last key.
        words = pa.concat_arrays([example_keys, pa.array([""], example_keys.type)])

        def key_indices(block: Block) -> Stacked:
            return block.per_segment(block.segments.example, len(words) - 1)

        yield Output("example_key", "string", shape, key_indices, carried_as="int64", words=words)


def value_outputs(column: ValueColumn, layout: Layout) -> Iterator[Output]:
    """The one output of a column that has a single value for each example."""

    def values(block: Block) -> Stacked:
        column.check_files()  # the values may be mapped from a file
        return block.per_segment(column.values[block.segments.example], column.pad)

    dtype, trailing = column.values.dtype.name, column.values.shape[1:]
    yield Output(column.key, dtype, segment_shape(layout), values, True, trailing)


def step_outputs(column: Column, layout: Layout) -> Iterator[Output]:
    """The outputs that describe the time axis of a column of sequences."""
    name = column.name
    assert column.lengths is not None
    # A file of token ids may be one example, with more steps than int32 can count.
    may_be_huge = isinstance(column.lengths, np.ndarray) and column.lengths.dtype == np.int64
    is_huge = may_be_huge and column.lengths.max(initial=0) >= 2**31
    start_dtype = "int64" if is_huge else "int32"

    def length(block: Block) -> Stacked:
        return block.row_sums(block.segments.spans[name].length)

    def start(block: Block) -> Stacked:
        return block.per_segment(block.segments.spans[name].start.astype(start_dtype))

    def segment_ids(block: Block) -> Stacked:
        """Each step holds its segment's number in the row, from 1."""
        return block.runs(name).spread(block.segments.place.astype(np.int32) + 1)

    def positions(block: Block) -> Stacked:
        """Each step holds its number in its segment, from 0."""
        return block.runs(name).counted()

    def per_step(suffix: str, dtype: str, fill: Callable[[Block], Stacked]) -> Output:
        key, shape = column.source.key(suffix), (layout.rows, layout.widths.get(name))
        return Output(key, dtype, shape, fill, is_default=suffix in layout.needs, steps_of=name)

    yield Output(column.source.key("length"), "int32", (layout.rows,), length, is_default=True)
    yield Output(column.source.key("start"), start_dtype, segment_shape(layout), start)
    yield per_step("mask", "bool", lambda block: block.runs(name).mask())
    yield per_step("reset", "bool", lambda block: block.runs(name).within(0, 1).mask())
    yield per_step("segment_ids", "int32", segment_ids)
    yield per_step("positions", "int32", positions)


def without_time_axis(output: Output) -> Output:
    """The same output for batches of frames, whose rows are one step long and lose that axis."""
    if output.steps_of is None:
        return output

    def fill(block: Block) -> Stacked:
        stacked = output.fill(block)
        return replace(stacked, shapes=stacked.shapes[:, :1])

    return replace(output, shape=output.shape[:1], fill=fill)
