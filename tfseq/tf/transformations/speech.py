"""Ready batch transformations for speech. A row's result depends on no padding and no other row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.tf.transformations.rows import Rows, row_uniform

_MOST_WINDOW_SAMPLES = 1 << 16

_ENERGY_FLOOR = 1e-10

_VARIANCE_FLOOR = 1e-10

_FREQUENCY_STREAM, _TIME_STREAM, _WARP_STREAM = 4, 5, 6  # text's transformations have 0 to 3


def log_mel(
    batch: Mapping[str, Any],
    seeds: Any,
    sample_rate: int,
    num_bins: int = 80,
    window_ms: float = 25,
    step_ms: float = 10,
    low_hz: float = 20,
    high_hz: float | None = None,
    data_name: str = "",
) -> dict[str, Any]:
    """EpochContext waveforms into log mel energies of [rows, frames, `num_bins`], padded with 0.

    As in Kaldi, only whole windows make frames. `length`, `mask` and `positions` then count frames.
    """
    import tensorflow as tf

    rate = Section({"sample_rate": sample_rate}, "log_mel").integer("sample_rate", 1)
    window, step = _samples("window_ms", window_ms, rate), _samples("step_ms", step_ms, rate)
    fft_size = 1 << (window - 1).bit_length()
    filters = mel_filters(rate, fft_size, num_bins, low_hz, high_hz)
    rows = Rows(batch, data_name, "log_mel")
    rows.need("one channel of samples, as [rows, samples]", ranks=[2])
    # TensorFlow's own Hann window is periodic only at even lengths.
    hann = tf.constant(np.hanning(window + 1)[:-1], rows.values.dtype)
    spectra = tf.signal.rfft(tf.signal.frame(rows.values, window, step) * hann, [fft_size])
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    energies = tf.tensordot(power, tf.constant(filters, power.dtype), 1)
    length = tf.maximum((rows.length - window) // step + 1, 0)
    return rows.with_new_steps(tf.math.log(tf.maximum(energies, _ENERGY_FLOOR)), length)


def normalize_features(
    batch: Mapping[str, Any],
    seeds: Any,
    variance: bool = True,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    data_name: str = "",
) -> dict[str, Any]:
    """Give each feature mean 0, and with `variance` variance 1, over each row's own steps.

    Given a corpus's `mean`, and perhaps its `std`, it uses those instead, and rows may be shared.
    """
    import tensorflow as tf

    given = Section({"variance": variance, "mean": mean, "std": std}, "normalize_features")
    if not isinstance(variance, bool):
        raise given.must_be("variance", "true or false")
    if std is not None and (mean is None or not variance):
        raise given.error("std", "needs 'mean' and 'variance'")
    rows = Rows(batch, data_name, "normalize_features")
    if mean is not None:
        values = rows.values - _statistic(given, "mean", rows.values, above=-np.inf)
        if std is not None:
            values /= _statistic(given, "std", rows.values, above=0)
        # Features without a time axis are single frames.
        is_frame = rows.length[:, None] > 0 if values.shape.rank == 2 else None
        return rows.with_values(values, is_frame)
    rows.need("a time axis", ranks=range(2, 9))
    # In float64, the order of summing, which varies with the padding, does not show.
    values, is_step = tf.cast(rows.values, tf.float64), rows.is_step()
    count = tf.reduce_sum(tf.cast(is_step, tf.float64), 1, keepdims=True)

    def average(of: Any) -> Any:
        total = tf.reduce_sum(tf.where(is_step, of, tf.zeros_like(of)), 1, keepdims=True)
        return total / tf.maximum(count, 1)

    values -= average(values)
    if variance:
        values /= tf.sqrt(tf.maximum(average(tf.square(values)), _VARIANCE_FLOOR))
    return rows.with_values(tf.cast(values, rows.values.dtype))


def normalize_frames(
    batch: Mapping[str, Any], seeds: Any, data_name: str, **options: Any
) -> dict[str, Any]:
    """`normalize_features` where rows are frames, whose shape alone does not always say so."""
    prefix = f"{data_name}_" * bool(data_name)
    masked = {**batch, f"{prefix}mask": batch[f"{prefix}length"] > 0}
    result = normalize_features(masked, seeds, data_name=data_name, **options)
    return {key: result[key] for key in batch}


def spec_augment(
    batch: Mapping[str, Any],
    seeds: Any,
    frequency_masks: int = 2,
    max_frequency_width: int = 27,
    time_masks: int = 2,
    max_time_width: int = 100,
    max_time_fraction: float = 0.2,
    max_time_warp: int = 0,
    data_name: str = "",
) -> dict[str, Any]:
    """SpecAugment: warp each row's time axis, then set bands of features and runs of frames to 0.

    A run is at most `max_time_width` frames, and at most `max_time_fraction` of the row's length.
    """
    import tensorflow as tf

    counts = {
        "frequency_masks": frequency_masks,
        "max_frequency_width": max_frequency_width,
        "time_masks": time_masks,
        "max_time_width": max_time_width,
        "max_time_warp": max_time_warp,
    }
    given = Section({**counts, "max_time_fraction": max_time_fraction}, "spec_augment")
    for key in counts:
        given.integer(key, 0)
    fraction = given.optional_number("max_time_fraction")
    if fraction is None or fraction > 1:
        raise given.must_be("max_time_fraction", "from 0 to 1")
    rows = Rows(batch, data_name, "spec_augment")
    rows.need("features, as [rows, frames, features]", ranks=[3])
    values, length = rows.values, tf.cast(rows.length, tf.float64)[:, None]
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
    given = Section({key: milliseconds}, "log_mel")
    samples = (given.optional_number(key) or 0) * rate / 1000
    if not 1 <= samples <= _MOST_WINDOW_SAMPLES:
        raise given.must_be(
            key, f"the duration of 1 to {_MOST_WINDOW_SAMPLES} samples at {rate} Hz"
        )
    return int(samples)


def _statistic(given: Section, key: str, like: Any, above: float) -> Any:
    wanted = f"{like.shape[-1]} finite numbers{' above 0' * (above == 0)}, one for each feature"
    try:
        values = np.array(given[key], like.dtype.as_numpy_dtype)
    except (TypeError, ValueError):
        raise given.must_be(key, wanted) from None
    if values.shape != (like.shape[-1],) or not (np.isfinite(values) & (values > above)).all():
        raise given.must_be(key, wanted)
    return values


def _masks(seeds: Any, stream: int, count: int, widest: Any, size: Any, padded_size: Any) -> Any:
    """[rows, `padded_size`]: `count` spans within `size`, each of a width from 0 to `widest`."""
    import tensorflow as tf

    draws = row_uniform(seeds, tf.zeros((1, count, 2)), stream)
    width = tf.floor(draws[..., 0] * (widest + 1))
    start = tf.floor(draws[..., 1] * (size - width + 1))
    past_start = tf.range(padded_size, dtype=tf.float64) - start[..., None]
    return tf.reduce_any((past_start >= 0) & (past_start < width[..., None]), axis=1)


def _warped(values: Any, length: Any, most: int, seeds: Any) -> Any:
    """Move one frame by up to `most`, and stretch both sides to fit. Short rows are left alone."""
    import tensorflow as tf

    draws, last = row_uniform(seeds, tf.zeros((1, 2)), _WARP_STREAM), tf.maximum(length - 1, 0)
    room = last - 2 * most - 1
    origin = most + 1 + tf.floor(draws[:, :1] * room)
    goal = origin - most + tf.floor(draws[:, 1:] * (2 * most + 1))
    time = tf.minimum(tf.cast(tf.range(tf.shape(values)[1]), tf.float64), last)
    before, after = time * origin / goal, last - (last - time) * (last - origin) / (last - goal)
    source = tf.where(room > 0, tf.where(time < goal, before, after), time)
    low, high = (
        tf.gather(values, tf.cast(nearest(source), tf.int32), batch_dims=1)
        for nearest in (tf.floor, tf.math.ceil)
    )
    return low + (high - low) * tf.cast(source % 1, values.dtype)[..., None]


def mel_filters(
    rate: int, fft_size: int, num_bins: int, low_hz: float, high_hz: float | None
) -> Array:
    """[frequencies, bins]: triangles of height 1, evenly spaced and linear on HTK's mel scale."""
    given = Section({"num_bins": num_bins, "low_hz": low_hz, "high_hz": high_hz}, "log_mel")
    bins, low = given.integer("num_bins", 1), given.optional_number("low_hz") or 0
    high = rate / 2 if high_hz is None else given.optional_number("high_hz") or 0
    if not low < high <= rate / 2:
        key = "low_hz" if high_hz is None else "high_hz"
        raise given.must_be(key, f"such that low_hz < high_hz <= {rate / 2:g}")
    if bins <= fft_size:
        mels = np.log1p(np.fft.rfftfreq(fft_size, 1 / rate) / 700)
        edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins + 2)
        filters = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
        if filters.any(axis=0).all():
            return filters
    raise given.error("num_bins", "is so high that a bin is empty; lower it or raise 'window_ms'")
