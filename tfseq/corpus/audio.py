"""Datasets of audio: the files themselves or those of a wav.scp, perhaps cut by `segments`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import ReadSequences
from tfseq.corpus.store import Store
from tfseq.corpus.store_file import Pieces
from tfseq.corpus.streams import Stream, StreamSource
from tfseq.errors import DataError, quoted
from tfseq.formats.audio import Header, open_recording
from tfseq.formats.audio_clips import Clip, ClipReader, Signal
from tfseq.formats.files import File
from tfseq.formats.kaldi_lists import local_file, read_segments
from tfseq.formats.lists import key_array, read_entries, without_repeats
from tfseq.formats.shapes import read_shapes

_VERSION = "1"


class _Listing(NamedTuple):
    clips: dict[str, Clip]
    unused: list[str]  # recordings without a segment


@dataclass(frozen=True, kw_only=True, eq=False)
class AudioSource(StreamSource):
    """Where `rate` or `channels` is None, the first recording decides."""

    unit: ClassVar[str] = "utterances"
    base_dir: str | None
    segments_file: File | None
    shape_file: File | None
    rate: int | None
    channels: int | None
    converts: bool
    dtype: str

    @cached_property
    def signal(self) -> Signal:
        """What the batches hold."""
        rate, channels = self.rate, self.channels
        if rate is None or channels is None:
            first = next(iter(self._listing.clips.values()))
            with open_recording(first.file) as recording:
                header = recording.header
            rate, channels = rate or header.rate, channels or len(first.channels(header))
        return Signal(rate, channels, self.converts)

    def read(self, store: Store) -> Stream:
        by_key, unused = self._listing
        keys, clips, signal = key_array(list(by_key)), list(by_key.values()), self.signal
        lengths = self._lengths(store, keys, clips)
        step = () if signal.channels == 1 else (signal.channels,)
        return Stream(
            ReadSequences.of(ClipReader(clips, lengths, signal), lengths, self.dtype, step),
            keys,
            metadata={"sample_rate": signal.rate, "channels": signal.channels},
            skipped=dict.fromkeys(unused, f"is a recording with no line in {self.segments_file}"),
        )

    def _lengths(self, store: Store, keys: Any, clips: Sequence[Clip]) -> Array:
        if self.shape_file is not None:
            shapes = read_shapes(self.shape_file)
            return shapes.lengths[shapes.places_of(keys)]
        files = list(dict.fromkeys(clip.file for clip in clips))
        table = store.open(files).load("audio", lambda: _headers(files), _VERSION)["headers"]
        rows = table.reshape(len(files), -1).tolist()
        headers = {file: Header(*row) for file, row in zip(files, rows, strict=True)}
        return np.array([clip.length(headers[clip.file], self.signal) for clip in clips], np.int64)

    @cached_property
    def _listing(self) -> _Listing:
        recordings = self._recordings()
        if self.segments_file is None:
            listing = _Listing({key: Clip(file) for key, file in recordings.items()}, [])
        else:
            clips, used = {}, set()
            for segment in read_segments(self.segments_file):
                if segment.recording not in recordings:
                    raise segment.entry.error(f"{self} has no {quoted(segment.recording)}")
                clips[segment.entry.key] = Clip(recordings[segment.recording], segment)
                used.add(segment.recording)
            listing = _Listing(clips, [key for key in recordings if key not in used])
        if not listing.clips:
            raise DataError(f"{self.segments_file or self} holds no utterance")
        return listing

    def _recordings(self) -> dict[str, File]:
        if is_list(self.files[0]):
            entries = without_repeats(read_entries(self.files))
            return {entry.key: local_file(entry, entry.value, self.base_dir) for entry in entries}
        recordings: dict[str, File] = {}
        for file in self.files:
            key = os.path.splitext(os.path.basename(file.path))[0]
            if key in recordings:
                raise DataError(
                    f"{recordings[key]} and {file} would both have the key {quoted(key)}; "
                    "list them in a wav.scp"
                )
            recordings[key] = file
        return recordings


def is_list(file: File) -> bool:
    """Whether its name is like `wav.scp` or `wav.scp.gz`."""
    return "scp" in os.path.basename(file.path).lower().split(".")[1:]


def _headers(files: Sequence[File]) -> Pieces:
    headers = []
    for file in files:
        with open_recording(file) as recording:
            recording.check_whole()
            headers.append(recording.header)
    yield "headers", np.array(headers, np.int64).ravel()
