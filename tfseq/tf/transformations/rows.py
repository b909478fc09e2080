"""What the ready transformations share: a dataset's rows in a batch, and random numbers by row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from tfseq.errors import HParamsError, quoted
from tfseq.plan.randomness import INCREMENT, MULTIPLIERS

if TYPE_CHECKING:
    import tensorflow as tf

# Batchings that put several examples into a row always give one of these keys.
_MARKS_OF_SHARING = ("segment_ids", "reset")
_FLOATS = ("float32", "float64")

_are_rows_unshared = ContextVar("are_rows_unshared", default=False)


@contextmanager
def knowing_rows(are_shared: bool) -> Iterator[None]:
    """Tell the transformations that are traced meanwhile whether examples share rows.

    Otherwise they go by the batch's keys, though `outputs` can ask for those under any batching.
    """
    token = _are_rows_unshared.set(not are_shared)
    try:
        yield
    finally:
        _are_rows_unshared.reset(token)


class Rows:
    """The float `values` and the `length` of the dataset `data_name` in a batch.

    Its errors name the transformation `asker`.
    """

    def __init__(self, batch: Mapping[str, tf.Tensor], data_name: str, asker: str) -> None:
        import tensorflow as tf

        self._batch = batch
        self._data_name = data_name
        self._asker = asker
        for key in (self._key("values"), self._key("length")):
            if key not in batch:
                raise HParamsError(f"{asker} needs the batch key {quoted(key)}; set its data_name")
        self.values = batch[self._key("values")]
        self.length = batch[self._key("length")]
        if isinstance(self.values, tf.SparseTensor) or self.values.dtype.name not in _FLOATS:
            raise self._refusal("dense float32 or float64")

    def require_utterances(self, wanted: str, ranks: Collection[int]) -> None:
        """Refuse shared rows, and values of other ranks. `wanted` puts the ranks into words."""
        for mark in _MARKS_OF_SHARING:
            key = self._key(mark)
            if key in self._batch and not _are_rows_unshared.get():
                raise HParamsError(
                    f"{self._asker} needs each utterance in a row of its own, but the batch key "
                    f"{quoted(key)} says that rows are shared, as in packed, slots and bptt batches"
                )
        if self.values.shape.rank not in ranks:
            raise self._refusal(wanted)

    def is_step(self) -> tf.Tensor:
        """Return a mask that is False at padding, and broadcasts against the values."""
        import tensorflow as tf

        mask = self._batch.get(self._key("mask"))
        if mask is None:
            mask = tf.range(tf.shape(self.values)[1]) < self.length[:, None]
        return _broadcastable(mask, self.values)

    def with_values(
        self, values: tf.Tensor, is_step: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        """Return the batch with new values at the dataset's steps. Its padding stays as it is."""
        import tensorflow as tf

        is_step = self.is_step() if is_step is None else is_step
        values = tf.ensure_shape(tf.where(is_step, values, self.values), self.values.shape)
        return {**self._batch, self._key("values"): values}

    def with_new_steps(self, values: tf.Tensor, length: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the batch with another time axis for the dataset, padded with 0."""
        import tensorflow as tf

        steps = tf.range(tf.shape(values)[1])
        mask = tf.ensure_shape(steps < length[:, None], values.shape[:2])
        padded = tf.where(_broadcastable(mask, values), values, tf.zeros_like(values))
        replacements = {
            self._key("values"): padded,
            self._key("length"): length,
            self._key("mask"): mask,
            self._key("positions"): tf.ensure_shape(tf.where(mask, steps, 0), mask.shape),
            self._key("segment_ids"): tf.cast(mask, tf.int32),
        }
        reset = self._batch.get(self._key("reset"))
        if reset is not None:  # a chunk from the middle of an utterance has none
            is_first = tf.reduce_any(reset, axis=1, keepdims=True) & tf.equal(steps, 0)
            replacements[self._key("reset")] = tf.ensure_shape(mask & is_first, mask.shape)
        return {key: replacements.get(key, tensor) for key, tensor in self._batch.items()}

    def _key(self, suffix: str) -> str:
        return batch_key(self._data_name, suffix)

    def _refusal(self, wanted: str) -> HParamsError:
        found = f"{quoted(self._key('values'))} is {self.values.dtype.name}{self.values.shape}"
        return HParamsError(f"{self._asker} needs {wanted}, but {found}")


def batch_key(data_name: str, suffix: str) -> str:
    """Return a dataset's key in the batch, such as `source_length`."""
    return f"{data_name}_{suffix}" if data_name else suffix


def row_uniform(seeds: tf.Tensor, template: tf.Tensor, stream: int) -> tf.Tensor:
    """Draw a float64 from 0 to below 1 for each element of `template`, with a row for each seed.

    Each number is a SplitMix64 hash of its row's seed, the `stream` and its place in the row, so it
    depends on no padding and no other row. TensorFlow's stateless ops take one seed a call, which
    would mean a loop over the rows.
    """
    import tensorflow as tf

    def constant(value: int) -> tf.Tensor:
        return tf.constant(np.uint64(value))

    def xor_shifted(state: tf.Tensor, shift: int) -> tf.Tensor:
        return tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, constant(shift)))

    state = tf.bitcast(seeds[:, 0] + stream, tf.uint64)
    for axis in range(1, template.shape.rank):
        places = tf.bitcast(tf.range(1, tf.shape(template, tf.int64)[axis] + 1), tf.uint64)
        state = state[..., None] + places * constant(INCREMENT)
        state = xor_shifted(state, 30) * constant(MULTIPLIERS[0])
        state = xor_shifted(state, 27) * constant(MULTIPLIERS[1])
        state = xor_shifted(state, 31)
    # A float64 holds the top 53 bits exactly.
    return tf.cast(tf.bitwise.right_shift(state, constant(11)), tf.float64) * 2.0**-53


def _broadcastable(mask: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The mask with axes of size 1 added, up to the rank of the values."""
    new_axes = [None] * (values.shape.rank - mask.shape.rank)
    return mask[(..., *new_axes)]
