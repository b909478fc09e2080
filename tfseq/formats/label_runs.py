"""Labels kept as runs of frames. A frame's address is its sequence's number, then its own."""

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.formats.in_place import RangeReader
from tfseq.ranges import copy_ranges

MOST_FRAMES = 2**31 - 1  # lengths in a batch are int32


def addresses(sequence: Array, frame: Array) -> Array:
    """Numbers that rise through each sequence, and from one to the next."""
    return sequence.astype(np.int64) << 32 | frame


@dataclass(frozen=True, eq=False)
class LabelRuns(RangeReader):
    """Each label holds from its address in `starts` up to the next. A run may be empty."""

    starts: Array
    labels: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        first = addresses(sequence, start)
        if length.max() == 1:
            order = np.argsort(first)  # neighbouring searches then share what is in the cache
            out[target[order]] = self.labels[
                np.searchsorted(self.starts, first[order], "right") - 1
            ]
            return
        low = np.searchsorted(self.starts, first, "right") - 1
        owner, place = expand_runs(np.searchsorted(self.starts, first + length) - low)
        run, offsets = low[owner] + place, offsets_of(length)
        begins = offsets[owner] + np.maximum(self.starts[run] - first[owner], 0)
        labels = self.labels[run].repeat(np.diff(begins, append=offsets[-1]))
        copy_ranges(labels, offsets[:-1], length, out, target)


@dataclass(frozen=True, eq=False)
class Marks(RangeReader):
    """Zero but at the addresses `starts`. Of several marks on a frame, the last counts."""

    starts: Array
    marks: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        wanted, places = addresses(sequence, start)[owner] + step, target[owner] + step
        stop = np.searchsorted(self.starts, wanted, "right")
        is_marked = stop > np.searchsorted(self.starts, wanted)
        out[places] = 0
        out[places[is_marked]] = self.marks[stop[is_marked] - 1]


@dataclass(frozen=True, eq=False)
class LabelVectors(RangeReader):
    """Each label of `ids` as its row of `targets`, or without those as a one-hot vector."""

    ids: RangeReader
    targets: Array | None

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        ids, places = np.empty(len(step), np.int32), target[owner] + step
        self.ids.read(sequence, start, length, ids, offsets_of(length)[:-1])
        if self.targets is None:
            out[places] = 0
            out[places, ids] = 1
        else:
            out[places] = self.targets[ids]
