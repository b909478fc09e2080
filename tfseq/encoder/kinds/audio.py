"""Recordings, which are decoded and converted by the code that reads a corpus."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Source
from tfseq.encoder.inputs import Description
from tfseq.encoder.kinds.arrays import ArrayInput
from tfseq.errors import import_extra, quoted
from tfseq.hparams.section import Section, is_integer
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch
from tfseq.sources.audio import AudioSource
from tfseq.sources.audio.clips import Clip, ClipReader, Signal
from tfseq.sources.audio.recordings import open_recording

_MOST_CHANNELS = 1024  # that libsndfile writes


class AudioInput(ArrayInput):
    """Takes a path, the bytes of a file, or a tuple of samples and their rate."""

    kind = "audio"

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        facts = Section(description.facts, source.hparam)
        rate, channels = facts.integer("sample_rate", 1), facts.integer("channels", 1)
        self._signal = Signal(rate, channels, facts["convert"] is True)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        as_array = super().describe(column, dataset)
        if as_array is None or not isinstance(column.source, AudioSource):
            return None
        signal = column.source.signal
        facts = {"sample_rate": signal.rate, "channels": signal.channels}
        return Description(as_array.hparams, as_array.facts | facts | {"convert": signal.converts})

    def is_one_value(self, given: object) -> bool:
        if isinstance(given, np.ndarray):
            return given.dtype.kind not in "OUS"
        return not isinstance(given, list | tuple) or _is_samples_and_rate(given)

    def column(self, values: Sequence[Any]) -> Column:
        return super().column([self._samples(value, index) for index, value in enumerate(values)])

    def _samples(self, value: Any, index: int) -> Array:
        if _is_samples_and_rate(value):
            value = self._as_wave(*value, index)
        if isinstance(value, str | os.PathLike):
            return self._read(File(os.path.expanduser(value)))
        if isinstance(value, bytes | bytearray | memoryview):
            with tempfile.NamedTemporaryFile() as file:
                file.write(value)
                file.flush()
                return self._read(File(file.name))
        wanted = "a path, the bytes of a file, or a tuple (samples, sample_rate)"
        raise self.error(index, f"must be {wanted}, not {quoted(value)}")

    def _read(self, file: File) -> Array:
        clip = Clip(file)
        with open_recording(file) as recording:
            recording.check_whole()
            lengths = np.array([clip.length(recording.header, self._signal)])
        out = np.zeros((lengths[0], *self._step_shape), self._dtype)
        zero = np.zeros(1, np.int64)
        if len(out):
            ClipReader([clip], lengths, self._signal, FileWatch()).read(zero, zero, lengths, out, zero)
        return out

    def _as_wave(self, given: object, rate: int, index: int) -> bytes:
        """Return samples as a WAV file, without loss, so that they are converted as files are."""
        samples = np.asarray(given)
        subtypes = {"int16": "PCM_16", "int32": "PCM_32", "float32": "FLOAT", "float64": "DOUBLE"}
        channels = samples.shape[1] if samples.ndim == 2 else 1
        if samples.ndim not in (1, 2) or not 1 <= channels <= _MOST_CHANNELS:
            problem = f"has the shape {list(samples.shape)}, not [samples] or [samples, channels]"
            raise self.error(index, problem)
        if samples.dtype.name not in subtypes:
            raise self.error(index, f"holds {samples.dtype}, not one of {', '.join(subtypes)}")
        if not 0 < rate < 2**31:
            raise self.error(index, f"{rate} is no sample rate")
        wave = io.BytesIO()
        soundfile = import_extra("soundfile", "audio")
        soundfile.write(wave, samples, int(rate), subtypes[samples.dtype.name], format="WAV")
        return wave.getvalue()


def _is_samples_and_rate(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and is_integer(value[1], -(2**63))
