"""Ready batch transformations for speech. A row's result depends on no padding and no other row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.tf.transformations.rows import Rows, batch_key, row_uniform

if TYPE_CHECKING:
    import tensorflow as tf

_MOST_WINDOW_SAMPLES = 1 << 16
_ENERGY_FLOOR = 1e-10
_VARIANCE_FLOOR = 1e-10
# Each use of random numbers has a stream of its own. Those for text are 0 to 3.
_FREQUENCY_STREAM, _TIME_STREAM, _WARP_STREAM = 4, 5, 6


def log_mel(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    sample_rate: int,
    num_bins: int = 80,
    window_ms: float = 25,
    step_ms: float = 10,
    low_hz: float = 20,
    high_hz: float | None = None,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Turn waveforms into log mel energies. As in Kaldi, only whole windows make frames.

    Named in `batch_transformations`, it is given an audio dataset's `data_name` and `sample_rate`,
    and clips that are shorter than a window are dropped.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        sample_rate: The samples a second.
        num_bins: The number of mel filters.
        window_ms: The length of the Hann window, in milliseconds.
        step_ms: The time from one frame to the next, in milliseconds.
        low_hz: Where the lowest filter begins.
        high_hz: Where the highest filter ends. The default is half the sample rate.
        data_name: The dataset to change. Its `values` must be [rows, samples].

    Returns:
        The batch with `values` of [rows, frames, `num_bins`], padded with 0. Its `length`, `mask`
        and `positions` count frames.

    Raises:
        HParamsError: An option is out of range, a filter would be empty, or a row is not one
            channel of one utterance.

    Example:
        >>> batch = {"values": tf.zeros((2, 16000)), "length": tf.constant([16000, 8000])}
        >>> features = tfseq.log_mel(batch, None, sample_rate=16000)
        >>> features["values"].shape.as_list(), features["length"].numpy().tolist()
        ([2, 98, 80], [98, 48])
    """
    import tensorflow as tf

    window = window_samples(sample_rate, window_ms)
    step = _samples("step_ms", step_ms, sample_rate)
    fft_size, filters = _mel_filters(sample_rate, window, num_bins, low_hz, high_hz)
    rows = Rows(batch, data_name, "log_mel")
    rows.require_utterances("one channel of samples, as [rows, samples]", ranks=[2])
    # TensorFlow's own Hann window is periodic only at even lengths.
    hann = tf.constant(np.hanning(window + 1)[:-1], rows.values.dtype)
    spectra = tf.signal.rfft(tf.signal.frame(rows.values, window, step) * hann, [fft_size])
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    energies = tf.tensordot(power, tf.constant(filters, power.dtype), 1)
    length = tf.maximum((rows.length - window) // step + 1, 0)
    return rows.with_new_steps(tf.math.log(tf.maximum(energies, _ENERGY_FLOOR)), length)


def window_samples(sample_rate: int, window_ms: float) -> int:
    """Check these options of `log_mel`, and count the samples that make its first frame."""
    rate = Section({"sample_rate": sample_rate}, "log_mel").integer("sample_rate", 1)
    return _samples("window_ms", window_ms, rate)


def normalize_features(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    variance: bool = True,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Give each feature mean 0 and variance 1, over each row's own steps or by given statistics.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        variance: If false, only the mean is removed.
        mean: A corpus's mean for each feature, to use in place of each row's. With it, rows may be
            shared or be single frames.
        std: The corpus's standard deviation for each feature. It needs `mean` and `variance`.
        data_name: The dataset to change. In `batch_transformations` it defaults to the first one
            of audio, or else of features.

    Returns:
        The batch with new `values`. Padding stays as it is.

    Raises:
        HParamsError: An option is bad, the values are no dense floats, or rows are shared and
            there is no `mean`.

    Example:
        >>> batch = {"values": tf.constant([[2.0, 6.0, 0.0]]), "length": tf.constant([2])}
        >>> tfseq.normalize_features(batch, None)["values"].numpy().tolist()
        [[-1.0, 1.0, 0.0]]
    """
    import tensorflow as tf

    options = Section({"variance": variance, "mean": mean, "std": std}, "normalize_features")
    if not isinstance(variance, bool):
        raise options.must_be("variance", "true or false")
    if std is not None and (mean is None or not variance):
        raise options.error("std", "needs 'mean' and 'variance'")
    rows = Rows(batch, data_name, "normalize_features")
    if mean is not None:
        values = rows.values - _statistic(options, "mean", rows.values, positive=False)
        if std is not None:
            values /= _statistic(options, "std", rows.values, positive=True)
        # Features without a time axis are single frames.
        is_frame = rows.length[:, None] > 0 if values.shape.rank == 2 else None
        return rows.with_values(values, is_frame)
    rows.require_utterances("a time axis", ranks=range(2, 9))
    # In float64, the order of summing, which varies with the padding, does not show.
    values = tf.cast(rows.values, tf.float64)
    is_step = rows.is_step()
    count = tf.reduce_sum(tf.cast(is_step, tf.float64), 1, keepdims=True)

    def average(terms: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(tf.where(is_step, terms, tf.zeros_like(terms)), 1, keepdims=True)
        return total / tf.maximum(count, 1)

    values -= average(values)
    if variance:
        values /= tf.sqrt(tf.maximum(average(tf.square(values)), _VARIANCE_FLOOR))
    return rows.with_values(tf.cast(values, rows.values.dtype))


def normalize_frames(
    batch: Mapping[str, tf.Tensor], seeds: tf.Tensor, data_name: str, **options: Any
) -> dict[str, tf.Tensor]:
    """`normalize_features` where rows are frames, whose shape alone does not always say so."""
    is_frame = batch[batch_key(data_name, "length")] > 0
    masked = {**batch, batch_key(data_name, "mask"): is_frame}
    result = normalize_features(masked, seeds, data_name=data_name, **options)
    return {key: result[key] for key in batch}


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


def _samples(key: str, milliseconds: float, rate: int) -> int:
    """Check the duration that the option `key` gives, and count its whole samples."""
    options = Section({key: milliseconds}, "log_mel")
    samples = (options.optional_number(key) or 0) * rate / 1000
    if not 1 <= samples <= _MOST_WINDOW_SAMPLES:
        raise options.must_be(
            key, f"the duration of 1 to {_MOST_WINDOW_SAMPLES} samples at {rate} Hz"
        )
    return int(samples)


def _statistic(options: Section, key: str, features: tf.Tensor, positive: bool) -> Array:
    """Check that the option `key` has a number for each feature, and return it in their dtype."""
    count = features.shape[-1]
    wanted = f"{count} finite numbers{' above 0' if positive else ''}, one for each feature"
    try:
        values = np.array(options[key], features.dtype.as_numpy_dtype)
    except (TypeError, ValueError):
        raise options.must_be(key, wanted) from None
    lower_bound = 0 if positive else -np.inf
    if values.shape != (count,) or not (np.isfinite(values) & (values > lower_bound)).all():
        raise options.must_be(key, wanted)
    return values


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


def _mel_filters(
    rate: int, window: int, num_bins: int, low_hz: float, high_hz: float | None
) -> tuple[int, Array]:
    """The size of the FFT, and the filters as [frequencies, bins].

    They are triangles of height 1, evenly spaced and linear on HTK's mel scale.
    """
    options = Section({"num_bins": num_bins, "low_hz": low_hz, "high_hz": high_hz}, "log_mel")
    bins = options.integer("num_bins", 1)
    low = options.optional_number("low_hz") or 0
    high = rate / 2 if high_hz is None else options.optional_number("high_hz") or 0
    if not low < high <= rate / 2:
        key = "low_hz" if high_hz is None else "high_hz"
        raise options.must_be(key, f"such that low_hz < high_hz <= {rate / 2:g}")
    least_size = 1 << (window - 1).bit_length()  # the least power of 2 that holds a window
    # A narrow filter can fall between two frequencies. Twice the size puts a new one there.
    for fft_size in (least_size, 2 * least_size):
        if bins > fft_size:  # these are sure to leave one empty, and might not fit into memory
            continue
        mels = np.log1p(np.fft.rfftfreq(fft_size, 1 / rate) / 700)
        edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins + 2)
        filters = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
        if filters.any(axis=0).all():
            return fft_size, filters
    raise options.error("num_bins", "is so high that a bin is empty; lower it or raise 'window_ms'")
