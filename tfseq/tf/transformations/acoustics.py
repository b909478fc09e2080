"""Ready transformations that put speech into other surroundings: noise and reverberation.

The recordings are read by range and may be larger than memory, so the graph calls NumPy for them.
A row's result depends on its seed, not on its batch.
"""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.io.files import PathLike
from tfseq.sources.audio.recording_set import RecordingSet
from tfseq.store.cache import Store
from tfseq.tf.transformations.rows import Rows, row_uniform

if TYPE_CHECKING:
    import tensorflow as tf

_MOST_DECIBELS = 200


def add_noise(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    files: PathLike | Sequence[PathLike],
    sample_rate: int,
    *,
    snr_db: float | Sequence[float] = (10, 20),
    probability: float = 1.0,
    base_dir: PathLike | None = None,
    column: str | None = None,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Add to each waveform a random part of a random recording, at a random signal-to-noise ratio.

    Named in `batch_transformations`, it is given an audio dataset's `data_name` and `sample_rate`.

    Args:
        batch: The tensors by key.
        seeds: The int64 seeds of the rows, as [rows, 2].
        files: The noises, as for an audio dataset. One that is shorter than a row is looped.
        sample_rate: The samples a second, to which the noises are converted.
        snr_db: [lowest, highest] or one number: the decibels by which the row's power exceeds
            that of the noise that is added.
        probability: The chance that a row gets noise.
        base_dir: Where the relative paths in a list or table of `files` start.
        column: If `files` are tables, the column of the recordings.
        data_name: The dataset to change. Its `values` must be waveforms.

    Returns:
        The batch with new `values`, which are not clipped. Padding stays as it is.

    Raises:
        HParamsError: An option is out of range, or a row is not the waveform of one utterance.
        DataError: A recording is missing, empty or damaged.

    Example:
        >>> import soundfile
        >>> soundfile.write("hum.wav", np.sin(np.arange(800) / 8), 8000)
        >>> batch = {"values": tf.ones((1, 4000)), "length": tf.constant([4000])}
        >>> seeds = tf.constant([[5, 6]], tf.int64)
        >>> noisy = tfseq.add_noise(batch, seeds, "hum.wav", 8000, snr_db=20)
        >>> round(float(np.mean(np.square(noisy["values"] - 1))), 4)
        0.01
    """
    options = {
        "files": files,
        "sample_rate": sample_rate,
        "snr_db": snr_db,
        "probability": probability,
        "base_dir": base_dir,
        "column": column,
        "data_name": data_name,
    }
    return Noise(Section(options, "add_noise"), Store(None, 1))(batch, seeds)


def add_reverb(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    files: PathLike | Sequence[PathLike],
    sample_rate: int,
    *,
    probability: float = 1.0,
    base_dir: PathLike | None = None,
    column: str | None = None,
    data_name: str = "",
) -> dict[str, tf.Tensor]:
    """Convolve each waveform with a random impulse response. Its length, timing and power stay.

    Named in `batch_transformations`, it is given an audio dataset's `data_name` and `sample_rate`.

    Args:
        batch: The tensors by key.
        seeds: The int64 seeds of the rows, as [rows, 2].
        files: The impulse responses, as for an audio dataset. The strongest sample of each is
            taken to be the direct sound, and so causes no delay.
        sample_rate: The samples a second, to which the responses are converted.
        probability: The chance that a row is changed.
        base_dir: Where the relative paths in a list or table of `files` start.
        column: If `files` are tables, the column of the recordings.
        data_name: The dataset to change. Its `values` must be waveforms.

    Returns:
        The batch with new `values`, which are not clipped. Padding stays as it is.

    Raises:
        HParamsError: An option is out of range, or a row is not the waveform of one utterance.
        DataError: A recording is missing, empty or damaged.
        tf.errors.OpError: A response that is drawn is silent. A builder raises `DataError`.

    Example:
        >>> import soundfile
        >>> soundfile.write("echo.wav", [0, 0.5, 0, 0.375], 8000)
        >>> batch = {"values": tf.constant([[1.0, 0, 0, 0]]), "length": tf.constant([4])}
        >>> echoed = tfseq.add_reverb(batch, tf.constant([[5, 6]], tf.int64), "echo.wav", 8000)
        >>> [round(abs(value), 3) for value in echoed["values"][0].numpy().tolist()]
        [0.8, 0.0, 0.6, 0.0]
    """
    options = {
        "files": files,
        "sample_rate": sample_rate,
        "probability": probability,
        "base_dir": base_dir,
        "column": column,
        "data_name": data_name,
    }
    return Reverb(Section(options, "add_reverb"), Store(None, 1))(batch, seeds)


class Effect(ABC):
    """A transformation that changes each row's waveform with one of a set of recordings.

    Args:
        options: All arguments of the ready function.
        store: Keeps the recordings' headers.
        stream: Keeps its random numbers apart from those of other effects on the same rows.
    """

    first_stream: int

    def __init__(self, options: Section, store: Store, stream: int = 0) -> None:
        probability = options.optional_number("probability")
        if probability is None or probability > 1:
            raise options.must_be("probability", "from 0 to 1")
        self._probability, self._asker = probability, options.path
        self.data_name: str = options["data_name"]
        self._stream = self.first_stream + stream
        self.recordings = RecordingSet(options, store)

    def __call__(self, batch: Mapping[str, tf.Tensor], seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        from tfseq.tf.graph import call_python

        rows = Rows(batch, self.data_name, self._asker)
        rows.require_utterances("waveforms, as [rows, samples] or with channels", ranks=[2, 3])
        draws = row_uniform(seeds, tf.zeros((1, 4)), self._stream)
        spec = tf.TensorSpec(rows.values.shape, rows.values.dtype)
        arguments = [rows.values, rows.length, draws]
        [values] = call_python(self._changed_rows, arguments, [spec], stateful=False)
        return rows.with_values(values)

    def _changed_rows(self, values: Array, lengths: Array, draws: Array) -> list[Array]:
        values = values.copy()
        by_channel = values[..., None] if values.ndim == 2 else values
        for row, length, (chance, choice, *others) in zip(by_channel, lengths, draws, strict=True):
            if length and chance < self._probability:
                recording = int(choice * len(self.recordings.lengths))
                row[:length] = self._changed(row[:length].astype(np.float64), recording, others)
        return [values]

    @abstractmethod
    def _changed(self, wave: Array, recording: int, draws: Sequence[float]) -> Array:
        """Return new [samples, channels]. The two `draws` are uniform from 0 to below 1."""


class Noise(Effect):
    """What `add_noise` does."""

    first_stream = 7

    def __init__(self, options: Section, store: Store, stream: int = 0) -> None:
        self._lowest, self._highest = _snr_range(options)
        super().__init__(options, store, stream)

    def _changed(self, wave: Array, recording: int, draws: Sequence[float]) -> Array:
        place, level = draws
        available = int(self.recordings.lengths[recording])
        if available >= len(wave):
            start = int(place * (available - len(wave) + 1))
            noise = self.recordings.read(recording, start, len(wave))
        else:
            loop = np.roll(self.recordings.read(recording, 0, available), -int(place * available))
            noise = np.resize(loop, len(wave))
        snr_db = self._lowest + level * (self._highest - self._lowest)
        return wave + _with_power(noise, _power(wave) / 10 ** (snr_db / 10))[:, None]


class Reverb(Effect):
    """What `add_reverb` does."""

    first_stream = 8

    def _changed(self, wave: Array, recording: int, draws: Sequence[float]) -> Array:
        response = self.recordings.read(recording, 0, int(self.recordings.lengths[recording]))
        if not response.any():
            raise self.recordings.error(recording, "is silent, and so no impulse response")
        direct = int(np.abs(response).argmax())
        response = response[: direct + len(wave)]  # later echoes would come after the row's end
        size = 1 << (len(wave) + len(response) - 2).bit_length()
        spectrum = np.fft.rfft(wave, size, axis=0) * np.fft.rfft(response, size)[:, None]
        echoed = np.fft.irfft(spectrum, size, axis=0) if size > 1 else spectrum.real
        return _with_power(echoed[direct : direct + len(wave)], _power(wave))


def _snr_range(options: Section) -> tuple[float, float]:
    given = options["snr_db"]
    bounds = given if isinstance(given, list | tuple) else [given, given]
    are_numbers = all(isinstance(b, numbers.Real) and not isinstance(b, bool) for b in bounds)
    if not (
        len(bounds) == 2
        and are_numbers
        and -_MOST_DECIBELS <= bounds[0] <= bounds[1] <= _MOST_DECIBELS
    ):
        wanted = f"a number or [lowest, highest], from -{_MOST_DECIBELS} to {_MOST_DECIBELS}"
        raise options.must_be("snr_db", wanted)
    return float(bounds[0]), float(bounds[1])


def _power(samples: Array) -> float:
    return float(np.mean(np.square(samples)))


def _with_power(samples: Array, power: float) -> Array:
    """The samples, scaled to that mean square. Silence stays silent."""
    own = _power(samples)
    return samples * np.sqrt(power / own) if own else samples
