"""Ready transformations that augment speech. A row's result depends on its seed, not its batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfseq.hparams.section import Section
from tfseq.tf.transformations.rows import Rows, row_uniform

if TYPE_CHECKING:
    import tensorflow as tf

# Each use of random numbers has a stream of its own. Those for text are 0 to 3.
_FREQUENCY_STREAM, _TIME_STREAM, _WARP_STREAM = 4, 5, 6


def spec_augment(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    frequency_masks: int = 2,
    max_frequency_width: int = 27,
    time_masks: int = 2,
    max_time_width: int = 100,
    max_time_fraction: float = 0.2,
    max_time_warp: int = 0,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """SpecAugment: warp each row's time axis, then set bands of features and runs of frames to 0.

    Args:
        batch: The tensors by key.
        seeds: The int64 seeds of the rows, as [rows, 2].
        frequency_masks: The number of bands in each row.
        max_frequency_width: The most features in a band.
        time_masks: The number of runs in each row.
        max_time_width: The most frames in a run.
        max_time_fraction: The largest share of its row's length that a run may have.
        max_time_warp: The most frames by which the warp moves a frame. 0 turns it off.
        data_name: The dataset to change. In `batch_transformations` it defaults to the first one
            of audio, or else of features.

    Returns:
        The batch with new `values`. Padding stays as it is.

    Raises:
        HParamsError: An option is out of range, the values are not [rows, frames, features], or
            rows are shared.

    Example:
        >>> batch = {"values": tf.ones((1, 100, 80)), "length": tf.constant([100])}
        >>> masked = tfseq.spec_augment(batch, tf.constant([[5, 6]], tf.int64))
        >>> np.unique(masked["values"]).tolist()
        [0.0, 1.0]
    """
    import tensorflow as tf

    counts = {
        "frequency_masks": frequency_masks,
        "max_frequency_width": max_frequency_width,
        "time_masks": time_masks,
        "max_time_width": max_time_width,
        "max_time_warp": max_time_warp,
    }
    options = Section({**counts, "max_time_fraction": max_time_fraction}, "spec_augment")
    for key in counts:
        options.integer(key, 0)
    fraction = options.optional_number("max_time_fraction")
    if fraction is None or fraction > 1:
        raise options.must_be("max_time_fraction", "from 0 to 1")
    rows = Rows(batch, data_name, "spec_augment")
    rows.require_utterances("features, as [rows, frames, features]", ranks=[3])
    values = rows.values
    length = tf.cast(rows.length, tf.float64)[:, None]
    if max_time_warp:
        values = _warped(values, length, max_time_warp, seeds)
    _, frames, features = tf.unstack(tf.cast(tf.shape(values), tf.float64))
    widest = tf.minimum(features, max_frequency_width)
    in_band = _masks(seeds, _FREQUENCY_STREAM, frequency_masks, widest, features, features)
    longest = tf.minimum(tf.floor(length * fraction), max_time_width)
    in_run = _masks(seeds, _TIME_STREAM, time_masks, longest, length, frames)
    is_masked = in_band[:, None, :] | in_run[:, :, None]
    return rows.with_values(tf.where(is_masked, tf.zeros_like(values), values))


def _masks(
    seeds: tf.Tensor, stream: int, count: int, widest: tf.Tensor, size: tf.Tensor, padded: tf.Tensor
) -> tf.Tensor:
    """A mask of [rows, `padded`] that is True in `count` random spans of each row.

    The spans lie within the first `size` places, and each has a width from 0 to `widest`.
    """
    import tensorflow as tf

    draws = row_uniform(seeds, tf.zeros((1, count, 2)), stream)
    width = tf.floor(draws[..., 0] * (widest + 1))
    start = tf.floor(draws[..., 1] * (size - width + 1))
    past_start = tf.range(padded, dtype=tf.float64) - start[..., None]
    return tf.reduce_any((past_start >= 0) & (past_start < width[..., None]), axis=1)


def _warped(values: tf.Tensor, length: tf.Tensor, most: int, seeds: tf.Tensor) -> tf.Tensor:
    """Move one frame by up to `most`, and stretch both sides to fit. Short rows are left alone."""
    import tensorflow as tf

    draws = row_uniform(seeds, tf.zeros((1, 2)), _WARP_STREAM)
    last = tf.maximum(length - 1, 0)
    # The frame at `origin` moves to `goal`. `room` counts the origins far enough from both ends.
    room = last - 2 * most - 1
    origin = most + 1 + tf.floor(draws[:, :1] * room)
    goal = origin - most + tf.floor(draws[:, 1:] * (2 * most + 1))
    # Each new frame comes from the time `source`, which may lie between two old frames.
    time = tf.minimum(tf.cast(tf.range(tf.shape(values)[1]), tf.float64), last)
    before_goal = time * origin / goal
    after_goal = last - (last - time) * (last - origin) / (last - goal)
    source = tf.where(room > 0, tf.where(time < goal, before_goal, after_goal), time)
    earlier = tf.gather(values, tf.cast(tf.floor(source), tf.int32), batch_dims=1)
    later = tf.gather(values, tf.cast(tf.math.ceil(source), tf.int32), batch_dims=1)
    return earlier + (later - earlier) * tf.cast(source % 1, values.dtype)[..., None]
