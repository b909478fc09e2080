"""Cutting aligned datasets into slices of the same examples, and reading just one slice.

Files that are aligned have their lines at different offsets. So a slice is a range of examples:
each dataset begins to read at its own nearest stretch, and passes over what comes too early.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import Source
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError
from tfseq.io.files import File, FilePart, list_files
from tfseq.preparing.surveys import Stretch
from tfseq.sources.tables.cells import Examples
from tfseq.sources.tables.origins import Lines, Origin, StringSource, TableColumn, sharing_tables
from tfseq.sources.tokens.lists import IdSource


@dataclass(frozen=True)
class Cut:
    """One dataset's share of a slice: `count` examples of these files, after the first `skip`."""

    files: tuple[File, ...]
    skip: int
    count: int
    is_last: bool  # True if the dataset ends with it


@dataclass(frozen=True)
class Slice:
    """Consecutive examples of a corpus.

    Attributes:
        number: Its place among the slices, from 0.
        examples: Their places in the corpus.
        cuts: Where each dataset has them. None if the corpus has to be loaded whole to find them.
    """

    number: int
    examples: range
    cuts: tuple[Cut, ...] | None


class DatasetMap:
    """Where a dataset's examples lie, given the stretches of each of its files."""

    def __init__(
        self, files: Sequence[File], stretches: Sequence[Sequence[Stretch]], has_headers: bool
    ) -> None:
        self._files = files
        self._has_headers = has_headers
        table = np.array([each for of_file in stretches for each in of_file], np.int64)
        self._starts, numbers, examples, sizes = table.reshape(-1, len(Stretch._fields)).T
        # These three have an entry for the start of each stretch, and one for the end.
        self._numbers_before = offsets_of(numbers)
        self.examples_before = offsets_of(examples)
        self.bytes_before = offsets_of(sizes)
        self._first_stretches = offsets_of(np.array([len(each) for each in stretches], np.int64))
        self._file_bounds = self.examples_before[self._first_stretches]

    @property
    def size(self) -> int:
        """The number of examples."""
        return int(self.examples_before[-1])

    @property
    def bytes(self) -> int:
        """The size of all files, decompressed."""
        return int(self.bytes_before[-1])

    def longest_run(self) -> tuple[File, int]:
        """Return the file and the size of the longest part that must be read from its start."""
        sizes = []
        for file, (first, stop) in zip(self._files, pairwise(self._first_stretches), strict=True):
            stretches = np.diff(self.bytes_before[first : stop + 1])
            sizes.append(int(stretches.sum() if file.compression else stretches.max(initial=0)))
        return self._files[int(np.argmax(sizes))], max(sizes)

    @property
    def locations(self) -> Locations:
        """How many examples each file has."""
        return Locations.by_file(self._files, "example", np.diff(self._file_bounds))

    def cut(self, examples: range) -> Cut:
        """Return what to read for these examples."""
        starts, stops = self._file_bounds[:-1], self._file_bounds[1:]
        overlaps = (starts < examples.stop) & (stops > examples.start)
        # A file without examples is read too, since it may have faults.
        is_empty_within = (starts == stops) & (examples.start <= starts) & (starts <= examples.stop)
        indices = np.flatnonzero(overlaps | is_empty_within).tolist()
        files = [self._files[index] for index in indices]
        first_read = int(starts[indices[0]])
        if first_read < examples.start:
            stretch = int(np.searchsorted(self.examples_before, examples.start, "right")) - 1
            if self.examples_before[stretch] > first_read:
                files[0] = self._part(indices[0], stretch)
                first_read = int(self.examples_before[stretch])
        is_last = examples.stop == self.size
        return Cut(tuple(files), examples.start - first_read, len(examples), is_last)

    def _part(self, file_index: int, stretch: int) -> FilePart:
        file, first = self._files[file_index], self._first_stretches[file_index]
        return FilePart(
            file.path,
            file.compression,
            start=int(self._starts[stretch]),
            first_number=int(self._numbers_before[stretch] - self._numbers_before[first]) + 1,
            head_size=int(self._starts[first + 1]) if self._has_headers else 0,
        )


def even_ranges(examples_before: Array, bytes_before: Array, slice_bytes: int) -> list[range]:
    """Divide examples into ranges of about equal bytes, and at most about `slice_bytes`.

    The arrays say of some places, of which the last is the end, how much comes before them.
    """
    size, total_bytes = int(examples_before[-1]), int(bytes_before[-1])
    count = max(min(-(-total_bytes // slice_bytes), size), 1)
    inner = np.interp(np.arange(1, count) * (total_bytes / count), bytes_before, examples_before)
    bounds = sorted({0, size, *inner.round().astype(np.int64).tolist()})
    return [range(*pair) for pair in pairwise(bounds)] or [range(0)]


def can_be_cut(sources: Sequence[Source], skips_mismatches: bool) -> bool:
    """True if each example is a line or a row of the files, and a slice can be judged alone."""
    for source in sources:
        if skips_mismatches and source.aligned_with is not None and len(sources) > 1:
            return False  # at most half of the corpus may be skipped, but all of a slice
        if not (isinstance(source, StringSource) and type(source.origin) in (Lines, TableColumn)):
            return False
        if isinstance(source, IdSource) and source.split_at is not None and len(sources) > 1:
            return False  # a row then has several examples
    return True


def cut_sources(sources: Sequence[Source], cuts: Sequence[Cut]) -> list[Source]:
    """Return the sources, each of which now reads only its cut."""
    narrowed: list[Source] = []
    for source, cut in zip(sources, cuts, strict=True):
        assert isinstance(source, StringSource)
        origin = replace(source.origin, files=cut.files)
        narrowed.append(replace(source, files=cut.files, origin=origin))
    trimmed: list[Source] = []
    for source, cut in zip(sharing_tables(narrowed), cuts, strict=True):
        assert isinstance(source, StringSource)
        trimmed.append(replace(source, origin=_Trimmed.of(source.origin, cut)))
    return trimmed


def cut_origin(origin: Origin, cut: Cut) -> Origin:
    """Return an origin of only the cut's examples, for a dataset that is read alone."""
    origin = replace(origin, files=cut.files)
    if isinstance(origin, TableColumn):
        origin = replace(origin, shared=None)
    return _Trimmed.of(origin, cut)


@dataclass(frozen=True, kw_only=True, eq=False)
class _Trimmed(Origin):
    """The examples of another origin that a cut keeps. Reading stops soon after the last."""

    inner: Origin
    cut: Cut

    @classmethod
    def of(cls, inner: Origin, cut: Cut) -> _Trimmed:
        return cls(
            files=inner.files,
            is_keyed=inner.is_keyed,
            preprocess=inner.preprocess,
            inner=inner,
            cut=cut,
        )

    @property
    def raw(self) -> Origin:
        return replace(self, preprocess=None, inner=self.inner.raw)

    @property
    def recipe(self) -> list[object]:
        return [*self.inner.recipe, repr(self.cut)]

    @property
    def unit(self) -> str:
        return self.inner.unit

    @property
    def ends_in_plain_line(self) -> bool:
        return self.cut.is_last and self.inner.ends_in_plain_line

    def blocks(self) -> Iterator[Examples]:
        kept = range(self.cut.skip, self.cut.skip + self.cut.count)
        passed = 0
        for block in self.inner.blocks():
            start, stop = max(kept.start - passed, 0), min(kept.stop - passed, len(block))
            if start < stop:
                yield block if stop - start == len(block) else block.part(start, stop)
            passed += len(block)
            if passed > kept.stop:
                return
        if passed < kept.stop:
            raise DataError(f"{list_files(self.files)}: changed while it was being read")

    def finish(self) -> None:
        self.inner.finish()
