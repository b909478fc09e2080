"""Recordings that are no examples, but are mixed into them: noises and impulse responses."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayData
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.sources.audio import audio_defaults, audio_source
from tfseq.sources.audio.clips import Clip
from tfseq.sources.audio.listings import Listing
from tfseq.store.cache import Store


class RecordingSet:
    """The first channel of some recordings, at one sample rate. They stay in their files.

    Args:
        options: Has `files`, `base_dir` and `column`, as an audio dataset does, and `sample_rate`.
        store: Keeps the recordings' headers.

    Attributes:
        lengths: The samples of each recording, of which there is at least one.
    """

    def __init__(self, options: Section, store: Store) -> None:
        given = {key: options[key] for key in ("files", "base_dir", "column")}
        signal = {"sample_rate": options.integer("sample_rate", 1), "channels": 1, "convert": True}
        source = audio_source(Section(audio_defaults() | given | signal, options.path))
        self._path = options.name("files")
        self._data: ArrayData = replace(source, listing=_FirstChannels(source.listing)).read(store)
        self.lengths = self._data.sequences.lengths
        if not self.lengths.all():
            raise self.error(int(self.lengths.argmin()), "has no samples")

    @property
    def checksum(self) -> int:
        """A checksum of the lengths in their order, which is the same wherever the files lie."""
        return zlib.crc32(self.lengths.astype("<i8").tobytes())

    def read(self, number: int, start: int, count: int) -> Array:
        """Return a range of one recording, as float64."""
        ranges = (np.array([each]) for each in (number, start, count))
        samples, _ = self._data.sequences.ranges(*ranges)
        if not np.isfinite(samples).all():
            raise self.error(number, "has a sample that is not finite")
        return samples.astype(np.float64)

    def error(self, number: int, problem: str) -> DataError:
        """Return an error that names one recording."""
        names = self._data.names if self._data.keys is None else self._data.keys
        assert names is not None
        return DataError(f"The recording {quoted(names[number].as_py())} of {self._path} {problem}")


@dataclass(frozen=True)
class _FirstChannels(Listing):
    """The mean of several microphones would be a sound that none of them has heard."""

    listing: Listing

    def clips(self, store: Store | None) -> Iterator[Clip]:
        return (replace(clip, channel=clip.channel or 0) for clip in self.listing.clips(store))
