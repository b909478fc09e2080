"""How a transformation changes the number of steps, for the plan and for the graph alike."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array

if TYPE_CHECKING:
    import tensorflow as tf


@dataclass(frozen=True)
class LengthRule:
    """Of `n` steps come `(n + extra) // stride`, or none if that is below 0.

    `longest` is the most steps that the transformation takes, if it has a limit.
    """

    stride: int
    extra: int
    longest: int | None = None

    @classmethod
    def rounding_up(cls, stride: int, longest: int | None = None) -> LengthRule:
        """The rule that gives a step for each stride that has begun."""
        return cls(stride, stride - 1, longest)

    def __call__(self, lengths: Array) -> Array:
        return np.maximum((np.asarray(lengths, np.int64) + self.extra) // self.stride, 0)

    def in_graph(self, lengths: tf.Tensor) -> tf.Tensor:
        """The same for a tensor."""
        import tensorflow as tf

        return tf.maximum((lengths + self.extra) // self.stride, 0)

    def width_after(self, values: tf.Tensor) -> int | None:
        """The new size of the time axis of `values`, if it is the same in every batch."""
        width = values.shape[1]
        return None if width is None else int(self(width))

    def least_for(self, steps: int) -> int:
        """The least length that gives so many `steps`, which are 1 or more."""
        return steps * self.stride - self.extra
