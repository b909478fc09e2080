"""Token ids that stay in their binary files, and are read from there by range."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from tfseq.arrays import Array, copy_ranges, offsets_of
from tfseq.corpus.columns import ReadSequences, Sequences
from tfseq.corpus.text import TextColumn
from tfseq.errors import DataError
from tfseq.io.in_place import FileWatch, MappedFiles, RangeReader
from tfseq.sources.tables.cells import Examples
from tfseq.sources.tables.origins import Origin
from tfseq.sources.tokens.documents import first_outside, pieces_of, split_after
from tfseq.sources.tokens.formats import IdFormat, StoredIds
from tfseq.sources.tokens.lists import IdSource
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

# So many ids of each file are checked at the start. The others are checked as they are read.
_SAMPLED_IDS = 1 << 14


@dataclass(frozen=True, kw_only=True, eq=False)
class IdFiles(Origin):
    """Binary files of ids. They yield no blocks, since nothing of them is copied."""

    id_format: IdFormat

    @property
    def recipe(self) -> list[object]:
        return list(astuple(self.id_format))

    @property
    def unit(self) -> str:
        return "document"

    def blocks(self) -> Iterator[Examples]:
        return iter(())


@dataclass(frozen=True, kw_only=True, eq=False)
class MappedIdSource(IdSource):
    """A dataset of ids in binary files. Only the places of `split_at` are cached."""

    unit: ClassVar[str] = "documents"

    origin: IdFiles

    def load(self, store: Store) -> TextColumn:
        watch = FileWatch(self.files)
        stored = [self.origin.id_format.index(file) for file in self.files]
        reader = _IdReader(self, stored, watch)
        for number in range(len(stored)):
            reader.check(number, 0, reader.ids_of(number)[:_SAMPLED_IDS])
        lengths = np.concatenate([each.lengths for each in stored])
        counts = np.array([len(each.lengths) for each in stored])
        if self.split_at is not None:
            recipe = ["document ends", self.split_at, self.vocab.size, *self.origin.recipe]
            end_places = self.origin.open(store).load(recipe, partial(self._ends, reader))["ends"]
            self.warn_if_unsplit(end_places)
            lengths, parents = split_after(lengths, end_places)
            counts = np.diff(np.searchsorted(parents, offsets_of(counts)))
        if lengths.max(initial=0) < 2**30:  # A file that is one sequence may need int64.
            lengths = lengths.astype(np.int32)
        self._warn_of_doubled_markers({"ids": reader.ids_of(0), "lengths": lengths[: counts[0]]})

        no_ids = np.zeros(0, self.id_dtype)
        arrays = {
            **{"ids": no_ids, "codes": no_ids, "lengths": lengths, "is_null": np.zeros(0, bool)},
            **{"run_counts": counts, "run_files": np.arange(len(counts))},
            "run_numbers": np.ones_like(counts),
        }
        column = replace(self, split_at=None).column_of(arrays, self.vocab.words())
        ids, codes = (_read_by(reader, each) for each in (column.ids, column.codes))
        return replace(column, source=self, ids=ids, codes=codes, watch=watch)

    def _ends(self, reader: "_IdReader") -> Pieces:
        """Read all files once, and yield the places of `split_at`."""
        yield "ends", np.zeros(0, np.int64)
        for number in range(len(self.files)):
            for first, ids in pieces_of(reader.ids_of(number)):
                reader.check(number, first, ids)
                yield "ends", np.flatnonzero(ids == self.split_at) + (reader.bounds[number] + first)


def _read_by(reader: RangeReader, sequences: Sequences) -> ReadSequences:
    return ReadSequences(**vars(sequences), reader=reader)


class _IdReader(RangeReader):
    """Takes the ids of all files as one array. A sequence's number is the place of its first id."""

    def __init__(
        self, source: MappedIdSource, stored: Sequence[StoredIds], watch: FileWatch
    ) -> None:
        self._source, self._files = source, source.files
        self._dtype = stored[0].dtype
        for file, each in zip(self._files, stored, strict=True):
            if each.dtype != self._dtype:
                first = f"{self._files[0]} holds {self._dtype}"
                raise DataError(f"{file}: holds {each.dtype}, but {first}")
        self._offsets = [each.offset for each in stored]
        self._mappings = MappedFiles(watch)
        self.bounds = offsets_of(np.array([each.lengths.sum() for each in stored]))

    def ids_of(self, number: int) -> Array:
        """Return all ids of one file, mapped."""
        size = int(self.bounds[number + 1] - self.bounds[number]) * self._dtype.itemsize
        content = self._mappings.whole(self._files[number])
        return content[self._offsets[number] :][:size].view(self._dtype)

    def check(self, number: int, first: int, ids: Array) -> None:
        """Refuse what is no id among these, which start at the place `first` of a file."""
        source = self._source
        place = first_outside(ids, source.vocab.size)
        if place is None:
            return
        byte = self._offsets[number] + (first + place) * self._dtype.itemsize
        keys = "'dtype' and " if source.origin.id_format.name == "raw" else ""
        problem = f"{source.no_id(int(ids[place]))}; check {keys}the vocabulary"
        raise DataError(f"{self._files[number]}, byte {byte}: {problem}")

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        places = sequence + start
        numbers = np.searchsorted(self.bounds, places, "right") - 1
        in_file_order = np.argsort(places)
        places -= self.bounds[numbers]
        self._mappings.check_before_reading(self._files, numbers)

        # The ids are checked in their own dtype, since narrowing would hide a wrong one.
        offsets = offsets_of(length)
        ids = np.empty(offsets[-1], self._dtype)
        for own in np.split(in_file_order, np.flatnonzero(np.diff(numbers[in_file_order])) + 1):
            stored = self.ids_of(int(numbers[own[0]]))
            copy_ranges(stored, places[own], length[own], ids, offsets[own])
        if (wrong := first_outside(ids, self._source.vocab.size)) is not None:
            run = int(np.searchsorted(offsets, wrong, "right")) - 1
            self.check(int(numbers[run]), int(places[run]), ids[offsets[run] : offsets[run + 1]])

        # Ranges that touch in `out`, as in packed rows, move there as one.
        shifts = target - offsets[:-1]
        firsts = np.flatnonzero(np.diff(shifts, prepend=shifts[0] - 1))
        joined = np.diff(offsets[firsts], append=len(ids))
        copy_ranges(ids.astype(out.dtype, copy=False), offsets[firsts], joined, out, target[firsts])
