"""Making a column of a listing's clips: their lengths, their faults and their conversions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import ReadSequences
from tfseq.errors import DataError, quoted
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch
from tfseq.io.lists import key_array, read_shapes
from tfseq.sources.audio.clips import Clip, ClipReader, DurationWarning, Signal
from tfseq.sources.audio.headers import read_headers
from tfseq.sources.audio.listings import Listing, segment_clips
from tfseq.sources.audio.recordings import Header, open_recording
from tfseq.sources.audio.stored import StoredAudio
from tfseq.sources.kaldi.lists import read_durations
from tfseq.store.cache import Store
from tfseq.warning_log import warn


@dataclass(frozen=True, kw_only=True, eq=False)
class AudioSource(ArraySource):
    """A dataset of audio. If `rate` or `channels` is None, the first recording decides it."""

    unit: ClassVar[str] = "utterances"
    listing: Listing
    segments_file: File | None
    shape_file: File | None
    duration_file: File | None
    skips_faults: bool
    rate: int | None
    channels: int | None
    converts: bool
    dtype: str

    @cached_property
    def signal(self) -> Signal:
        """The sample rate and the number of channels that the batches have."""
        if self.rate is not None and self.channels is not None:
            return Signal(self.rate, self.channels, self.converts)
        first, header = self._first_readable()
        channels = self.channels or len(first.channels(header))
        return Signal(self.rate or header.rate, channels, self.converts)

    def read(self, store: Store) -> ArrayData:
        recordings = list(self.listing.clips(store))
        clips = list(self._utterances(recordings))
        if not clips:
            raise self._no_utterance()
        if self.duration_file is not None:
            clips = self._with_durations(clips, self.duration_file)
        keys = key_array([clip.key for clip in clips])
        signal = self.signal

        # Only opening every recording shows which to skip.
        if self.skips_faults:
            opened = clips
        else:
            for recording in recordings:
                recording.stored.check_exists()
            opened = [] if self.shape_file else [clip for clip in clips if clip.duration is None]
            if clips[0].duration is not None:
                opened.append(clips[0])  # durations in another unit should not wait for a batch
        watch = FileWatch()
        watch.add_unopened(clip.stored.file for clip in opened if clip.stored.copy is None)
        headers = read_headers(store, (clip.stored for clip in opened), self.skips_faults)
        faults: dict[int, str] = {}
        duration_warning = DurationWarning()
        if self.shape_file is not None and not self.skips_faults:
            lengths = read_shapes(self.shape_file).lengths_of(keys)
        else:
            lengths, faults = self._lengths_and_faults(clips, headers, duration_warning)

        metadata: dict[str, object] = {"sample_rate": signal.rate, "channels": signal.channels}
        if converted := self._conversions(clips, headers):
            metadata["converted"] = converted
        is_faulty = np.zeros(len(clips), bool)
        is_faulty[list(faults)] = True
        skipped = {clips[number].key: why for number, why in faults.items()}
        step = () if signal.channels == 1 else (signal.channels,)
        reader = ClipReader(clips, lengths, signal, watch, duration_warning)
        return ArrayData(
            ReadSequences.of(reader, lengths, self.dtype, step),
            keys if self.listing.is_keyed else None,
            names=None if self.listing.is_keyed else keys,
            metadata=metadata,
            skipped=self._unused(recordings, clips) | skipped,
            rejected={self.hparam_path("on_error"): is_faulty} if faults else {},
            steps_per_second=signal.rate,
            watch=watch,
        )

    def _utterances(self, recordings: Iterable[Clip]) -> Iterator[Clip]:
        if self.segments_file is None:
            return iter(recordings)
        return segment_clips(self.segments_file, {clip.key: clip for clip in recordings}, self)

    def _unused(self, recordings: Sequence[Clip], clips: Sequence[Clip]) -> dict[str, str]:
        """Say of each recording that has no segment why it is passed over."""
        if self.segments_file is None:
            return {}
        used = {id(clip.stored) for clip in clips}  # two keys may stand for one file
        why = f"is a recording with no line in {self.segments_file}"
        return {clip.key: why for clip in recordings if id(clip.stored) not in used}

    @staticmethod
    def _with_durations(clips: Sequence[Clip], file: File) -> list[Clip]:
        durations = read_durations(file)
        timed = []
        for clip in clips:
            if clip.key not in durations:
                raise DataError(f"{file} lacks the key {quoted(clip.key)}")
            line, seconds = durations[clip.key]
            timed.append(replace(clip, duration=seconds, timed_at=f"{file}, line {line}"))
        return timed

    def _first_readable(self) -> tuple[Clip, Header]:
        """Return the first clip that can be opened, and its header. No more is listed than that."""
        faults = []
        for clip in self._utterances(self.listing.clips(store=None)):
            try:
                with open_recording(clip.stored) as recording:
                    return clip, recording.header
            except DataError as error:
                if not self.skips_faults:
                    raise
                faults.append(str(error))
        raise self._all_faulty(faults[0]) if faults else self._no_utterance()

    def _lengths_and_faults(
        self,
        clips: Sequence[Clip],
        headers: Mapping[StoredAudio, Header | str],
        duration_warning: DurationWarning,
    ) -> tuple[Array, dict[int, str]]:
        """Return each clip's samples, and by their numbers what is wrong with those to skip."""
        lengths = np.zeros(len(clips), np.int64)
        faults = {}
        for number, clip in enumerate(clips):
            header = headers.get(clip.stored)
            if header is None:
                lengths[number] = clip.given_length(self.signal)
            elif isinstance(header, str):
                faults[number] = header
            else:
                clip.check_signal(header, self.signal)  # this is a fault of the hparams
                try:
                    lengths[number] = clip.length(header, self.signal)
                except DataError as error:
                    if not self.skips_faults:
                        raise
                    faults[number] = str(error)
                else:
                    duration_warning.check(clip, header, self.signal)
                    if self.skips_faults and not lengths[number]:
                        faults[number] = f"{clip.place or clip.stored}: has no samples"
        if len(faults) == len(clips):
            raise self._all_faulty(faults[0])
        return lengths, faults

    def _conversions(
        self, clips: Sequence[Clip], headers: Mapping[StoredAudio, Header | str]
    ) -> dict[str, int]:
        """Count the opened clips by how they are converted. Warn if one file decided that."""
        if not self.converts:
            return {}
        rate, channels, _ = self.signal
        resampled: Counter[int] = Counter()
        mixed: Counter[int] = Counter()
        for clip in clips:
            header = headers.get(clip.stored)
            if header is None:  # a count of some would mislead
                if self.rate is None:
                    warn(
                        f"Recordings of other rates are converted to {rate} Hz, only because the "
                        f"first one has that; set '{self.hparam_path('sample_rate')}'"
                    )
                return {}
            if isinstance(header, Header):
                resampled[header.rate] += 1
                mixed[len(clip.channels(header))] += 1
        del resampled[rate], mixed[channels]
        if resampled and self.rate is None:
            self._warn_of_guess("sample_rate", resampled, rate, "Hz")
        if mixed and self.channels is None:
            self._warn_of_guess("channels", mixed, channels, "channel(s)")
        counts = {f"from {own} to {rate} Hz": count for own, count in resampled.items()}
        for own, count in mixed.items():
            counts[f"from {own} to {channels} channel(s)"] = count
        return {f"{self.hparam} {reason}": count for reason, count in counts.items()}

    def _warn_of_guess(self, key: str, others: Counter[int], chosen: int, unit: str) -> None:
        """Warn that the hparam `key` is not set. `others` counts the clips that differ in it."""
        found = ", ".join(map(str, sorted(others)))
        first, _ = self._first_readable()
        warn(
            f"{others.total()} utterance(s) of {found} {unit} are converted to {chosen} {unit}, "
            f"only because the first recording, {first.stored}, has that; "
            f"set '{self.hparam_path(key)}'"
        )

    def _no_utterance(self) -> DataError:
        return DataError(f"{self.segments_file or self} holds no utterance")

    def _all_faulty(self, first_fault: str) -> DataError:
        return DataError(f"No recording of {self} can be read. The first: {first_fault}")
