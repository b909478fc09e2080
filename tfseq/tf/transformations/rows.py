"""Random numbers in the graph that depend on a row's seed alone, not on its batch."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfseq.errors import HParamsError, quoted
from tfseq.plan.randomness import INCREMENT, MULTIPLIERS


def row_uniform(seeds: Any, like: Any, stream: int) -> Any:
    """A float64 below 1 for each element of `like`, hashed from its row's seed and its place.

    TensorFlow's stateless ops take one seed a call, which would mean a loop over the rows.
    """
    import tensorflow as tf

    def constant(value: int) -> Any:
        return tf.constant(np.uint64(value))

    def xor_shifted(state: Any, shift: int) -> Any:
        return tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, constant(shift)))

    state = tf.bitcast(seeds[:, 0] + stream, tf.uint64)
    for axis in range(1, like.shape.rank):
        places = tf.bitcast(tf.range(1, tf.shape(like, tf.int64)[axis] + 1), tf.uint64)
        state = state[..., None] + places * constant(INCREMENT)
        for shift, multiplier in zip((30, 27), MULTIPLIERS, strict=True):
            state = xor_shifted(state, shift) * constant(multiplier)
        state = xor_shifted(state, 31)
    return tf.cast(tf.bitwise.right_shift(state, constant(11)), tf.float64) * 2.0**-53


# Batchings that put several examples into a row always give one of these keys.
_MARKS_OF_SHARING = ("segment_ids", "reset")

_FLOATS = ("float32", "float64")


class Rows:
    """The floats and lengths of the dataset `data_name`. Errors name the transformation `asker`."""

    def __init__(self, batch: Mapping[str, Any], data_name: str, asker: str) -> None:
        import tensorflow as tf

        self._batch, self._prefix, self._asker = batch, f"{data_name}_" * bool(data_name), asker
        for key in (f"{self._prefix}values", f"{self._prefix}length"):
            if key not in batch:
                raise HParamsError(f"{asker} needs the batch key {quoted(key)}; set its data_name")
        self.values, self.length = (batch[self._prefix + key] for key in ("values", "length"))
        if isinstance(self.values, tf.SparseTensor) or self.values.dtype.name not in _FLOATS:
            raise self._refusal("dense float32 or float64")

    def need(self, wanted: str, ranks: Collection[int]) -> None:
        """Each row must be a single utterance, and the values must have one of these ranks."""
        for key in (self._prefix + mark for mark in _MARKS_OF_SHARING):
            if key in self._batch:
                raise HParamsError(
                    f"{self._asker} needs each utterance in a row of its own, but the batch key "
                    f"{quoted(key)} says that rows are shared, as in packed, slots and bptt batches"
                )
        if self.values.shape.rank not in ranks:
            raise self._refusal(wanted)

    def is_step(self) -> Any:
        """False at padding, in a shape that broadcasts against the values."""
        import tensorflow as tf

        if f"{self._prefix}mask" in self._batch:
            return _broadcastable(self._batch[f"{self._prefix}mask"], self.values)
        mask = tf.range(tf.shape(self.values)[1]) < self.length[:, None]
        return _broadcastable(mask, self.values)

    def with_values(self, values: Any, is_step: Any = None) -> dict[str, Any]:
        """The batch with new values at the dataset's steps. Its padding stays as it is."""
        import tensorflow as tf

        is_step = self.is_step() if is_step is None else is_step
        values = tf.ensure_shape(tf.where(is_step, values, self.values), self.values.shape)
        return {**self._batch, f"{self._prefix}values": values}

    def with_new_steps(self, values: Any, length: Any) -> dict[str, Any]:
        """The batch with another time axis, padded with 0."""
        import tensorflow as tf

        steps = tf.range(tf.shape(values)[1])
        mask = tf.ensure_shape(steps < length[:, None], values.shape[:2])
        new = {
            "values": tf.where(_broadcastable(mask, values), values, tf.zeros_like(values)),
            "length": length,
            "mask": mask,
            "positions": tf.ensure_shape(tf.where(mask, steps, 0), mask.shape),
        }
        return dict(self._batch) | {
            self._prefix + key: value
            for key, value in new.items()
            if self._prefix + key in self._batch
        }

    def _refusal(self, wanted: str) -> HParamsError:
        key, found = quoted(f"{self._prefix}values"), f"{self.values.dtype.name}{self.values.shape}"
        return HParamsError(f"{self._asker} needs {wanted}, but {key} is {found}")


def _broadcastable(mask: Any, values: Any) -> Any:
    return mask[(..., *[None] * (values.shape.rank - mask.shape.rank))]
