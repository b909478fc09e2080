"""What lists a corpus's clips, and the two plainest such lists: files, and Kaldi's `wav.scp`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfseq.errors import quoted
from tfseq.io.files import File
from tfseq.io.lists import Entry, read_entries, without_repeats
from tfseq.sources.audio.clips import Clip
from tfseq.sources.audio.stored import StoredAudio
from tfseq.sources.kaldi.lists import read_segments, split_offset
from tfseq.sources.tables.folders import keys_of_files
from tfseq.store.cache import Store


class Listing(ABC):
    """One way to lay out a corpus of recordings."""

    @abstractmethod
    def clips(self, store: Store | None) -> Iterator[Clip]:
        """Yield the clips in order. Without a store, nothing is read ahead."""

    @property
    def is_keyed(self) -> bool:
        """True if other datasets are joined by the clips' keys. Otherwise those only name them."""
        return True


@dataclass(frozen=True)
class AudioFiles(Listing):
    """Files that are one utterance each."""

    files: Sequence[File]

    def clips(self, store: Store | None) -> Iterator[Clip]:
        for key, file in zip(keys_of_files(self.files), self.files, strict=True):
            yield Clip(StoredAudio(file), key)


@dataclass(frozen=True)
class WavScp(Listing):
    """Lines such as `utt1 a.wav` or `utt1 wav.ark:5`."""

    files: Sequence[File]
    base_dir: str | None

    def clips(self, store: Store | None) -> Iterator[Clip]:
        for entry in without_repeats(read_entries(self.files)):
            if not entry.value:
                raise entry.error(f"no path follows the key {quoted(entry.key)}")
            path, offset = split_offset(entry.value)
            part = "" if offset is None else f"the recording at {offset}"
            file = entry.listed_file(path, self.base_dir)
            yield Clip(StoredAudio(file, offset, part=part, listed_at=_place(entry)), entry.key)


def segment_clips(
    segments_file: File, recordings: Mapping[str, Clip], dataset: object
) -> Iterator[Clip]:
    """Yield a clip for each line of `segments`. `dataset` is named if it lacks a recording."""
    for entry, recording, start, end, channel in read_segments(segments_file):
        if recording not in recordings:
            raise entry.error(f"{dataset} has no {quoted(recording)}")
        yield Clip(recordings[recording].stored, entry.key, _place(entry), start, end, channel)


def _place(entry: Entry) -> str:
    return f"{entry.file}, line {entry.line}"
