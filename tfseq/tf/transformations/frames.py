"""Ready transformations that join frames with their neighbours. Past an end, its frame repeats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.tf.transformations.lengths import LengthRule
from tfseq.tf.transformations.rows import Rows

if TYPE_CHECKING:
    import tensorflow as tf


def add_deltas(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    *,
    delta_order: int = 2,
    delta_window: int = 2,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Append the slopes of the features over time, as Kaldi's `add-deltas` does.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        delta_order: 1 appends the slopes, 2 also the slopes of those, and so on.
        delta_window: The frames on each side that a slope is fitted to.
        data_name: The dataset to change. In `batch_transformations` it defaults to the first one
            of audio, or else of features.

    Returns:
        The batch with `values` of [rows, frames, (`delta_order` + 1) * features], padded with 0.

    Raises:
        HParamsError: An option is out of range, the values are not [rows, frames, features], or
            rows are shared.

    Example:
        >>> batch = {"values": tf.constant([[[0.0], [2.0], [4.0]]]), "length": tf.constant([3])}
        >>> tfseq.add_deltas(batch, None, delta_order=1, delta_window=1)["values"].numpy().tolist()
        [[[0.0, 1.0], [2.0, 2.0], [4.0, 1.0]]]
    """
    import tensorflow as tf

    options = Section({"delta_order": delta_order, "delta_window": delta_window}, "add_deltas")
    weights_by_order = delta_weights(options)
    rows = _rows_of_frames(batch, data_name, "add_deltas")
    frames, reach = tf.shape(rows.values)[1], delta_order * delta_window
    extended = _frames_at(rows, tf.range(-reach, tf.where(frames > 0, frames + reach, -reach)))
    # TensorFlow adds many terms in no fixed order. In float64 that does not show.
    extended = tf.cast(extended, tf.float64)
    parts = [rows.values]
    for weights in weights_by_order:
        first = reach - len(weights) // 2
        terms = [
            weight * extended[:, start : start + frames]
            for start, weight in enumerate(weights.tolist(), first)
        ]
        slopes = tf.cast(tf.add_n(terms), rows.values.dtype)
        parts.append(tf.ensure_shape(slopes, rows.values.shape))
    return rows.with_new_steps(tf.concat(parts, axis=2), rows.length)


def stack_frames(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    *,
    left: int = 0,
    right: int = 0,
    stride: int = 1,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Join frames with their neighbours, oldest first, and keep every `stride`-th from the first.

    This is Kaldi's `splice-feats` followed by `subsample-feats`.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        left: The earlier frames to join each with.
        right: The later frames to join each with.
        stride: Of `n` frames, `ceil(n / stride)` are left.
        data_name: The dataset to change. In `batch_transformations` it defaults to the first one
            of audio, or else of features.

    Returns:
        The batch with `values` of [rows, frames, (`left` + 1 + `right`) * features], padded with
        0. Its `length`, `mask` and `positions` count the new frames.

    Raises:
        HParamsError: An option is out of range, the values are not [rows, frames, features], or
            rows are shared.

    Example:
        >>> batch = {"values": tf.constant([[[1.0], [2.0], [3.0]]]), "length": tf.constant([3])}
        >>> tfseq.stack_frames(batch, None, right=1, stride=2)["values"].numpy().tolist()
        [[[1.0, 2.0], [3.0, 3.0]]]
    """
    import tensorflow as tf

    rule = stacking_rule(Section({"left": left, "right": right, "stride": stride}, "stack_frames"))
    rows = _rows_of_frames(batch, data_name, "stack_frames")
    centres = tf.range(0, tf.shape(rows.values)[1], stride)
    around = _frames_at(rows, centres[:, None] + tf.range(-left, right + 1))
    count, frames, joined, features = tf.unstack(tf.shape(around))
    values = tf.reshape(around, [count, frames, joined * features])
    size = None if around.shape[3] is None else (left + 1 + right) * around.shape[3]
    values = tf.ensure_shape(values, [rows.values.shape[0], rule.width_after(rows.values), size])
    return rows.with_new_steps(values, rule.in_graph(rows.length))


def stacking_rule(options: Section) -> LengthRule:
    """Check the options of `stack_frames`, and say how many frames it leaves."""
    for side in ("left", "right"):
        options.integer(side, 0, maximum=options.limit("num_frames"))
    return LengthRule.rounding_up(options.integer("stride", 1))


def delta_weights(options: Section) -> list[Array]:
    """Check the options of `add_deltas`, and weight the frames around one, for each order."""
    window = options.integer("delta_window", 1)
    offsets = np.arange(-window, window + 1)
    slope = offsets / np.square(offsets).sum()
    weights = [slope]
    for _ in range(1, options.integer("delta_order", 1)):
        weights.append(np.convolve(weights[-1], slope))
    return weights


def _rows_of_frames(batch: Mapping[str, tf.Tensor], data_name: str, asker: str) -> Rows:
    rows = Rows(batch, data_name, asker)
    rows.require_utterances("features, as [rows, frames, features]", ranks=[3])
    return rows


def _frames_at(rows: Rows, times: tf.Tensor) -> tf.Tensor:
    """Each row's frames at `times`, which may lie past its ends, as [rows, *times, features]."""
    import tensorflow as tf

    last = tf.reshape(tf.cast(rows.length, tf.int32) - 1, [-1] + [1] * times.shape.rank)
    return tf.gather(rows.values, tf.maximum(tf.minimum(times, last), 0), batch_dims=1)
