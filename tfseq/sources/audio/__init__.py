"""The `audio` data type: waveforms that stay in their files and are read by range.

`files` are the recordings themselves, or Kaldi `wav.scp` lists of them. A `segments` file may cut
them into utterances. `recordings` opens one file, and `clips` reads and converts its samples.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import ReadSequences
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch
from tfseq.io.lists import key_array, read_entries, read_shapes, without_repeats
from tfseq.sources.audio.clips import Clip, ClipReader, Signal
from tfseq.sources.audio.recordings import Header, open_recording
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults, optional_file
from tfseq.sources.kaldi.lists import local_file, read_segments
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces
from tfseq.warning_log import warn

_VERSION = "1"  # Of the table of headers in the cache.


def audio_defaults() -> Defaults:
    """Return the default hparams of an `audio` dataset."""
    return keyed_array_defaults() | {
        "base_dir": None,
        "segments_file": None,
        "shape_file": None,
        "sample_rate": None,
        "channels": None,
        "convert": False,
        "dtype": "float32",
    }


def audio_source(dataset: Section) -> AudioSource:
    """Check the hparams of an `audio` dataset and make its source."""
    fields = array_fields(dataset)
    are_scp = {_is_scp(file) for file in fields["files"]}
    if len(are_scp) > 1:
        raise dataset.error("files", "mixes scp files and recordings")
    if dataset["base_dir"] is not None and not all(are_scp):
        raise dataset.error("base_dir", "is for scp files, whose names end in .scp")
    return AudioSource(
        **fields,
        base_dir=dataset.optional_path("base_dir"),
        segments_file=optional_file(dataset, "segments_file"),
        shape_file=optional_file(dataset, "shape_file"),
        rate=dataset.optional_integer("sample_rate", 1),
        channels=dataset.optional_integer("channels", 1),
        converts=dataset["convert"],
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )


class _Listing(NamedTuple):
    """What the lists say, before any recording has been opened."""

    clips: dict[str, Clip]  # By utterance key.
    unused: list[str]  # The keys of recordings that have no segment.


@dataclass(frozen=True, kw_only=True, eq=False)
class AudioSource(ArraySource):
    """A dataset of audio. If `rate` or `channels` is None, the first recording decides it."""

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
        """The sample rate and the number of channels that the batches have."""
        rate, channels = self.rate, self.channels
        if rate is None or channels is None:
            first = next(iter(self._listing.clips.values()))
            with open_recording(first.file) as recording:
                header = recording.header
            rate = rate or header.rate
            channels = channels or len(first.channels(header))
        return Signal(rate, channels, self.converts)

    def read(self, store: Store) -> ArrayData:
        by_key, unused = self._listing
        keys = key_array(list(by_key))
        clips = list(by_key.values())
        signal = self.signal
        metadata: dict[str, object] = {"sample_rate": signal.rate, "channels": signal.channels}
        watch = FileWatch()
        if self.shape_file is None:
            watch.add_unopened(clip.file for clip in clips)
            headers = _cached_headers(store, clips)
            lengths = np.array(
                [clip.length(headers[clip.file], signal) for clip in clips], np.int64
            )
            if converted := self._conversions(clips, headers):
                metadata["converted"] = converted
        else:
            lengths = read_shapes(self.shape_file).lengths_of(keys)
        step = () if signal.channels == 1 else (signal.channels,)
        return ArrayData(
            ReadSequences.of(ClipReader(clips, lengths, signal, watch), lengths, self.dtype, step),
            keys,
            metadata=metadata,
            skipped=dict.fromkeys(unused, f"is a recording with no line in {self.segments_file}"),
            watch=watch,
        )

    def _conversions(self, clips: Sequence[Clip], headers: dict[File, Header]) -> dict[str, int]:
        """Count the clips by how they are converted. Warn if only the first file decided that."""
        if not self.converts:
            return {}
        rate, channels, _ = self.signal
        resampled = Counter(headers[clip.file].rate for clip in clips)
        mixed = Counter(len(clip.channels(headers[clip.file])) for clip in clips)
        del resampled[rate], mixed[channels]
        if resampled and self.rate is None:
            self._warn_of_guess("sample_rate", resampled, rate, "Hz", clips[0].file)
        if mixed and self.channels is None:
            self._warn_of_guess("channels", mixed, channels, "channel(s)", clips[0].file)
        counts = {f"from {own} to {rate} Hz": count for own, count in resampled.items()}
        for own, count in mixed.items():
            counts[f"from {own} to {channels} channel(s)"] = count
        return {f"{self.hparam} {reason}": count for reason, count in counts.items()}

    def _warn_of_guess(
        self, key: str, others: Counter[int], chosen: int, unit: str, first: File
    ) -> None:
        """Warn that the hparam `key` is not set. `others` counts the clips that differ in it."""
        found = ", ".join(map(str, sorted(others)))
        warn(
            f"{others.total()} utterance(s) of {found} {unit} are converted to {chosen} {unit}, "
            f"only because the first recording, {first}, has that; set '{self.hparam_path(key)}'"
        )

    @cached_property
    def _listing(self) -> _Listing:
        recordings = self._recordings()
        unused = {}
        if self.segments_file is None:
            clips = {key: Clip(file) for key, file in recordings.items()}
        else:
            clips = {}
            unused = dict(recordings)
            for segment in read_segments(self.segments_file):
                if segment.recording not in recordings:
                    raise segment.entry.error(f"{self} has no {quoted(segment.recording)}")
                clips[segment.entry.key] = Clip(recordings[segment.recording], segment)
                unused.pop(segment.recording, None)
        if not clips:
            raise DataError(f"{self.segments_file or self} holds no utterance")
        return _Listing(clips, list(unused))

    def _recordings(self) -> dict[str, File]:
        """Return the recordings by key. Outside a list, the key is the file name's stem."""
        if _is_scp(self.files[0]):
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


def _is_scp(file: File) -> bool:
    """Return True if the file's name is like `wav.scp` or `wav.scp.gz`."""
    return "scp" in os.path.basename(file.path).lower().split(".")[1:]


def _cached_headers(store: Store, clips: Sequence[Clip]) -> dict[File, Header]:
    """Return the header of each clip's file, from the cache if it has them."""
    files = list(dict.fromkeys(clip.file for clip in clips))
    arrays = store.open(files).load("audio", lambda: _checked_headers(files), _VERSION)
    rows = arrays["headers"].reshape(len(files), -1).tolist()
    return {file: Header(*row) for file, row in zip(files, rows, strict=True)}


def _checked_headers(files: Sequence[File]) -> Pieces:
    """Yield the table of headers for the cache, after checking that no file is cut short."""
    headers = []
    for file in files:
        with open_recording(file) as recording:
            recording.check_whole()
            headers.append(recording.header)
    yield "headers", np.array(headers, np.int64).ravel()
