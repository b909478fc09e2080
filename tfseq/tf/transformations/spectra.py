"""The recipes that turn one waveform into log mel energies: the plain one, Kaldi's and Whisper's.

Making a recipe checks its options, and needs no TensorFlow.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.tf.transformations.lengths import LengthRule

if TYPE_CHECKING:
    import tensorflow as tf

_MOST_WINDOW_SAMPLES = 1 << 16
_ENERGY_FLOOR = 1e-10

_KALDI_SCALE = 32768  # Kaldi takes samples as 16-bit integers
_KALDI_PREEMPHASIS = 0.97
_KALDI_FLOOR = float(np.finfo(np.float32).eps)

_WHISPER_RATE, _WHISPER_WINDOW, _WHISPER_STEP = 16_000, 400, 160
_WHISPER_SAMPLES = 30 * _WHISPER_RATE
_WHISPER_DECADES = 8  # how far below an utterance's loudest bin its energies may lie
WHISPER_FRAMES = _WHISPER_SAMPLES // _WHISPER_STEP


class Recipe(ABC):
    """A way to make frames of `size` features. `rule` counts them."""

    rule: LengthRule
    size: int

    @abstractmethod
    def features(self, wave: tf.Tensor) -> tf.Tensor:
        """Turn the samples of one utterance, without padding, into [frames, `size`]."""


class PlainRecipe(Recipe):
    """Whole Hann windows, and HTK's mel scale."""

    def __init__(self, options: Section) -> None:
        self._window, self._step = _samples(options, "window_ms"), _samples(options, "step_ms")
        self.rule = LengthRule(self._step, self._step - self._window)
        self.size = options.integer("num_bins", 1)
        # A narrow filter can fall between two frequencies. Twice the size puts a new one there.
        least_size = _power_of_two(self._window)
        sizes = (least_size, 2 * least_size)
        self._fft_size, self._filters = _htk_filters(options, options["high_hz"], sizes)

    def features(self, wave: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        frames = _frames(wave, self._window, self._step, self._fft_size)
        windowed = frames * _widened(_periodic_hann(self._window), self._fft_size)
        energies = _energies(windowed, self._filters, wave.dtype)
        return tf.math.log(tf.maximum(energies, _ENERGY_FLOOR))


class KaldiRecipe(Recipe):
    """`compute-fbank-feats --dither=0`. With `use_energy`, a frame begins with its log energy."""

    def __init__(self, options: Section) -> None:
        self._window, self._step = _samples(options, "window_ms"), _samples(options, "step_ms")
        self._snips_edges = switch(options, "snip_edges")
        self._has_energy = switch(options, "use_energy")
        extra = self._step - self._window if self._snips_edges else self._step // 2
        self.rule = LengthRule(self._step, extra)
        self.size = options.integer("num_bins", 1) + self._has_energy
        high_hz = options["high_hz"]
        if isinstance(high_hz, int | float) and high_hz <= 0:  # Kaldi counts these from the top
            high_hz += options["sample_rate"] / 2
        sizes = (_power_of_two(self._window),)
        self._fft_size, self._filters = _htk_filters(options, high_hz, sizes)

    def features(self, wave: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        covered = wave if self._snips_edges else self._mirrored(wave)
        samples = covered * _KALDI_SCALE
        frames = _frames(samples, self._window, self._step, self._fft_size) - self._means(samples)
        # What comes before a frame's first sample does not matter, since the window is 0 there.
        previous = tf.roll(frames, 1, axis=1)
        povey_window = _widened(np.hanning(self._window) ** 0.85, self._fft_size)
        windowed = (frames - _KALDI_PREEMPHASIS * previous) * povey_window
        # So far float32 has rounded as in Kaldi. An FFT in it would add errors to Kaldi's own.
        energies = _energies(tf.cast(windowed, tf.float64), self._filters, wave.dtype)
        if self._has_energy:
            whole = tf.reduce_sum(tf.square(frames[:, : self._window]), axis=1, keepdims=True)
            energies = tf.concat([whole, energies], axis=1)
        return tf.math.log(tf.maximum(energies, _KALDI_FLOOR))

    def _means(self, samples: tf.Tensor) -> tf.Tensor:
        """The mean of each window, as [frames, 1]. Windows share the sums of their pieces."""
        import tensorflow as tf

        piece = math.gcd(self._window, self._step)
        # In float32, a graph optimiser's way of dividing would show in the features.
        sums = tf.reduce_sum(tf.cast(_pieces(samples, piece), tf.float64), axis=1)
        count = self._window // piece
        totals = tf.reduce_sum(_frames(sums, count, self._step // piece, count), 1, keepdims=True)
        return tf.cast(totals / self._window, samples.dtype)

    def _mirrored(self, wave: tf.Tensor) -> tf.Tensor:
        """The samples that windows cover if each is centred on its step. Both ends are mirrors."""
        import tensorflow as tf

        length = tf.size(wave)
        frames = self.rule.in_graph(length)
        count = tf.where(frames > 0, (frames - 1) * self._step + self._window, 0)
        first = self._step // 2 - self._window // 2
        places = (first + tf.range(count)) % tf.maximum(2 * length, 1)
        return tf.gather(wave, tf.minimum(places, 2 * length - 1 - places))


class KaldiCepstra(KaldiRecipe):
    """`compute-mfcc-feats --dither=0`. With `use_energy`, the log energy replaces cepstrum 0."""

    def __init__(self, options: Section) -> None:
        super().__init__(options)
        bins = options.integer("num_bins", 1)
        self.size = options.integer("num_ceps", 1, maximum=bins)
        numbers = np.arange(self.size)
        transform = np.sqrt(2 / bins) * np.cos(
            np.outer(np.arange(bins) + 0.5, numbers) * np.pi / bins
        )
        transform[:, 0] = np.sqrt(1 / bins)
        lifter = options.optional_number("lifter")
        if lifter:
            transform *= 1 + lifter / 2 * np.sin(np.pi * numbers / lifter)
        if self._has_energy:
            transform = np.pad(transform, [(1, 0), (0, 0)])
            transform[:, 0] = np.arange(1 + bins) == 0
        self._transform = transform

    def features(self, wave: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        energies = tf.cast(super().features(wave), tf.float64)
        return tf.cast(tf.matmul(energies, self._transform), wave.dtype)


class WhisperRecipe(Recipe):
    """Whisper's input. There are always `WHISPER_FRAMES`; `rule` counts those of the recording."""

    def __init__(self, options: Section) -> None:
        if options["sample_rate"] != _WHISPER_RATE:
            raise options.error(
                "preset",
                f"is 'whisper', which needs {_WHISPER_RATE} Hz; give the dataset "
                f"'sample_rate: {_WHISPER_RATE}' and 'convert: true'",
            )
        self.rule = LengthRule.rounding_up(_WHISPER_STEP, longest=_WHISPER_SAMPLES)
        self.size = options.integer("num_bins", 1)
        if self.size not in (80, 128):
            raise options.must_be("num_bins", "80 or 128 with the preset 'whisper'")
        self._filters = _slaney_filters(_WHISPER_RATE, _WHISPER_WINDOW, self.size)

    def features(self, wave: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        problem = f"log_mel's preset 'whisper' takes at most {_WHISPER_SAMPLES} samples (30 s)"
        check = tf.debugging.assert_less_equal(tf.size(wave), _WHISPER_SAMPLES, problem)
        with tf.control_dependencies([check]):
            # Zeros fill the 30 seconds. Windows that would hold nothing else need no FFT.
            zeros = tf.minimum(_WHISPER_SAMPLES - tf.size(wave), 2 * _WHISPER_WINDOW)
        padded = tf.pad(tf.cast(wave, tf.float64), [[0, zeros]])
        centred = tf.pad(padded, [[_WHISPER_WINDOW // 2] * 2], "REFLECT")
        frames = _frames(centred, _WHISPER_WINDOW, _WHISPER_STEP, _WHISPER_WINDOW)[:-1]
        windowed = frames * _periodic_hann(_WHISPER_WINDOW)
        energies = _energies(windowed, self._filters, wave.dtype)
        energies = tf.pad(energies, [[0, WHISPER_FRAMES - tf.shape(energies)[0]], [0, 0]])
        decades = tf.math.log(tf.maximum(energies, _ENERGY_FLOOR)) / np.log(10)
        return (tf.maximum(decades, tf.reduce_max(decades) - _WHISPER_DECADES) + 4) / 4


def switch(options: Section, key: str) -> bool:
    """Read an option that is true or false."""
    if not isinstance(options[key], bool):
        raise options.must_be(key, "true or false")
    return bool(options[key])


def _samples(options: Section, key: str) -> int:
    """Check the duration that the option `key` gives, and count its whole samples."""
    rate = options.integer("sample_rate", 1)
    samples = (options.optional_number(key) or 0) * rate / 1000
    if not 1 <= samples <= _MOST_WINDOW_SAMPLES:
        raise options.must_be(
            key, f"the duration of 1 to {_MOST_WINDOW_SAMPLES} samples at {rate} Hz"
        )
    return int(samples)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _periodic_hann(size: int) -> Array:
    """TensorFlow's own Hann window is periodic only at even sizes."""
    return np.hanning(size + 1)[:-1]


def _widened(window: Array, width: int) -> Array:
    return np.pad(window, (0, width - len(window)))


def _pieces(wave: tf.Tensor, size: int) -> tf.Tensor:
    """The wave as [pieces, `size`], without the samples that are left over."""
    import tensorflow as tf

    return tf.reshape(wave[: tf.size(wave) // size * size], [-1, size])


def _frames(wave: tf.Tensor, window: int, step: int, width: int) -> tf.Tensor:
    """The `width` samples from the start of each window that fits the wave, as [frames, `width`].

    A `_widened` window then gives the FFT its padding, which saves a copy of every frame.
    """
    import tensorflow as tf

    count = tf.maximum((tf.size(wave) - window) // step + 1, 0)
    piece = math.gcd(step, width)  # so many samples can be copied at a time
    pieces = _pieces(tf.concat([wave, tf.zeros(width - window, wave.dtype)], 0), piece)
    places = tf.range(count)[:, None] * (step // piece) + tf.range(width // piece)
    return tf.reshape(tf.gather(pieces, places), [count, width])


def _energies(windowed: tf.Tensor, filters: Array, dtype: tf.DType) -> tf.Tensor:
    """The power that each filter lets through, as [frames, bins] of `dtype`."""
    import tensorflow as tf

    spectra = tf.signal.rfft(windowed)
    if dtype == tf.float32:  # only the FFT gains from more digits, since nothing cancels after it
        spectra = tf.cast(spectra, tf.complex64)
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    return tf.matmul(power, tf.constant(filters, power.dtype))


def _htk_filters(
    options: Section, high_hz: float | None, fft_sizes: tuple[int, ...]
) -> tuple[int, Array]:
    """The first of `fft_sizes` that leaves no filter empty, and the filters as [frequencies, bins].

    They are triangles of height 1, evenly spaced and linear on HTK's mel scale.
    """
    rate, bins = options["sample_rate"], options["num_bins"]
    low = options.optional_number("low_hz") or 0
    high = rate / 2
    if high_hz is not None:
        high = Section({"high_hz": high_hz}, options.path).optional_number("high_hz") or 0
    if not low < high <= rate / 2:
        key = "low_hz" if high_hz is None else "high_hz"
        raise options.must_be(key, f"such that low_hz < high_hz <= {rate / 2:g}")
    for fft_size in fft_sizes:
        if bins > fft_size:  # these are sure to leave one empty, and might not fit into memory
            continue
        mels = np.log1p(np.fft.rfftfreq(fft_size, 1 / rate) / 700)
        edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins + 2)
        filters = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
        if filters.any(axis=0).all():
            return fft_size, filters
    raise options.error("num_bins", "is so high that a bin is empty; lower it or raise 'window_ms'")


def _slaney_filters(rate: int, fft_size: int, bins: int) -> Array:
    """Triangles of area 1 from 0 Hz to the top, as [frequencies, bins].

    They are evenly spaced on Slaney's mel scale: linear up to 1 kHz or 15 mels, then logarithmic.
    """
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2 / 1000) / log_step, bins + 2)
    edges = 1000 * np.where(mels < 15, mels / 15, np.exp((mels - 15) * log_step))
    hertz = np.fft.rfftfreq(fft_size, 1 / rate)
    triangles = [np.interp(hertz, edges[bin : bin + 3], [0, 1, 0]) for bin in range(bins)]
    return np.transpose(triangles) * 2 / (edges[2:] - edges[:-2])
