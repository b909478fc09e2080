"""Random numbers in the graph that depend on a row's seed alone, not on its batch."""

from typing import Any

import numpy as np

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
