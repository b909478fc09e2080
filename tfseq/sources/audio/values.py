"""Turning one recording that a caller holds into the samples that a dataset would give for it."""

import numbers
import os
from collections.abc import Mapping

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.resampling import resampled
from tfseq.errors import DataError, quoted
from tfseq.io.files import File
from tfseq.sources.audio.clips import Clip, Signal
from tfseq.sources.audio.recordings import open_recording
from tfseq.sources.audio.stored import StoredAudio

_FULL_SCALES = {"int16": 2**15, "int32": 2**31}


def samples_of(value: object, signal: Signal, dtype: str) -> Array:
    """Return [samples] or [samples, channels], with the rate and the channels of `signal`.

    `value` is a path, the bytes of an audio file, samples at the signal's rate, a pair of samples
    and their rate, or one of Hugging Face's dicts.
    """
    if isinstance(value, Mapping):
        if "array" in value:
            value = value["array"], value.get("sampling_rate", signal.rate)
        else:
            value = value.get("bytes") or value.get("path")
    if isinstance(value, str | os.PathLike):
        samples = _decoded(StoredAudio(File.named(value, "")), signal, dtype)
    elif isinstance(value, bytes | bytearray | memoryview):
        stored = StoredAudio(File("the given bytes"), copy=np.frombuffer(value, np.uint8))
        samples = _decoded(stored, signal, dtype)
    elif isinstance(value, tuple) and len(value) == 2 and not np.isscalar(value[0]):
        samples = _converted(value[0], value[1], signal, dtype)
    else:
        samples = _converted(value, signal.rate, signal, dtype)
    samples = np.broadcast_to(samples, (len(samples), signal.channels))
    return np.array(samples[:, 0] if signal.channels == 1 else samples, dtype)


def _decoded(stored: StoredAudio, signal: Signal, dtype: str) -> Array:
    clip = Clip(stored)
    with open_recording(stored) as recording:
        recording.check_whole()
        clip.check_signal(recording.header, signal)
        return clip.read(recording, signal, dtype, range(clip.length(recording.header, signal)))


def _converted(value: object, rate: object, signal: Signal, dtype: str) -> Array:
    if not isinstance(rate, numbers.Integral) or int(rate) < 1:
        raise DataError(f"A sample rate must be a whole number of at least 1, not {quoted(rate)}")
    own_rate = int(rate)
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        array = np.asarray(None)
    is_numbers = array.dtype.kind == "f" or array.dtype.name in _FULL_SCALES
    if not is_numbers or array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise DataError(
            "Audio must be a path, a file's bytes, or [samples] or [samples, channels] of floats, "
            f"int16 or int32, not {quoted(value)}"
        )
    samples = array.astype(dtype) / _FULL_SCALES.get(array.dtype.name, 1)
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.shape[1] > max(len(samples), signal.channels) and len(samples):
        raise DataError(f"Audio of the shape {list(array.shape)} is not [samples, channels]")
    signal.check_takes("The given audio", own_rate, samples.shape[1])
    mixed = signal.mixed(samples).astype(dtype)
    length = signal.converted_length(len(mixed), own_rate)
    if own_rate == signal.rate or not length:
        return mixed[:length]
    return resampled(lambda low, high: mixed[low:high], own_rate, signal.rate, 0, length)
