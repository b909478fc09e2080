"""The index of a portable corpus: a histogram of its examples, and their ids by class.

An example's *facts* are the few integers that planning needs of it, such as its length in each
dataset. Examples with the same facts form a *class*. The files are in NumPy's `.npy` format:

- `index-classes.npy` has a record for each class: its facts, its size and its first example.
- `index-ids.npy` has the ids of the first class in rising order, then those of the second, and so
  on.
- `index-shards.npy` has a record for each class in each shard, for reading by windows of shards:
  the shard, where the class starts among the ids, and how many of its examples the shard has.

Classes are sorted by their facts rounded to few bits, then to more, and then by the exact ones. So
a reader can take a run of neighbours as one class, as coarsely as it sees fit.
"""

from __future__ import annotations

import mmap
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from tfseq.arrays import (
    Array,
    LazyArray,
    coarsened,
    distinct_rows,
    offsets_of,
    stable_order,
    sums_by,
)
from tfseq.errors import DataError, printable
from tfseq.store.paging import request_pages

CLASSES_FILE, IDS_FILE, SHARDS_FILE = "index-classes.npy", "index-ids.npy", "index-shards.npy"

Facts = Mapping[str, Array]  # by name, an integer or a flag for each example; none is negative

NEIGHBOUR_BITS = (6, 4, 2)  # the roundings under which equal classes are neighbours

_COUNT, _FIRST = "@count", "@first"
_BY_SHARD = np.dtype([("shard", "<u4"), ("count", "<u4"), ("start", "<i8")])


class Classes(NamedTuple):
    """Some neighbouring classes. Each array has an element for each of them."""

    facts: Facts
    counts: Array
    first_examples: Array
    starts: Array  # where their ids start in the index


@dataclass(frozen=True, eq=False)
class LengthIndex:
    """The two arrays of an index. Those of an opened one are mapped, and not read."""

    records: Array
    ids: Array

    @classmethod
    def open(cls, folder: str | Path, size: int) -> LengthIndex:
        """Map the index of a corpus of `size` examples."""
        records = _open_records(Path(folder, CLASSES_FILE), size)
        return cls(records, _open_ids(Path(folder, IDS_FILE), size))

    @classmethod
    def on_demand(cls, path_of: Callable[[str], Path], size: int) -> LengthIndex:
        """The same, but `path_of` is asked for the large file of ids only once one is wanted."""
        ids = cache(lambda: _open_ids(path_of(IDS_FILE), size))
        lazy_ids = LazyArray(size, np.int64, lambda at: ids()[at] if len(at) else at)
        return cls(_open_records(path_of(CLASSES_FILE), size), cast(Array, lazy_ids))

    @classmethod
    def of(cls, facts: Facts) -> LengthIndex:
        """Index examples that are in memory."""
        records, rows = _count_classes([facts])
        ids = np.empty(records[_COUNT].sum(), np.int64)
        _list_ids([facts], records, ids, np.empty(rows, _BY_SHARD))
        return cls(records, ids)

    def classes(self, at_once: int) -> Iterator[Classes]:
        """All classes in their stored order, in one part or more."""
        start = 0
        for first in range(0, max(len(self.records), 1), at_once):
            records = self.records[first : first + at_once]
            facts = {name: records[name].copy() for name in _fact_names(records)}
            starts = start + offsets_of(records[_COUNT])
            yield Classes(facts, records[_COUNT].copy(), records[_FIRST].copy(), starts[:-1])
            start = int(starts[-1])


@dataclass(frozen=True, eq=False)
class ShardHistograms:
    """Each shard's own histogram. A class is known by where it starts among the index's ids."""

    path: Path
    records: Array

    @classmethod
    def open(cls, path: Path) -> ShardHistograms:
        """Map the file."""
        records = _mapped(path)
        if records.dtype != _BY_SHARD or records.ndim != 1:
            raise _damaged(path, "it has other fields")
        return cls(path, np.asarray(records))

    def classes_of(self, shard: int) -> tuple[Array, Array]:
        """Return the classes that a shard has, and its examples of each."""
        first, stop = (bisect_left(self.records["shard"], each) for each in (shard, shard + 1))
        own = self.records[first:stop]
        return own["start"], own["count"].astype(np.int64)

    def classify(self, shard: int, facts: Facts) -> tuple[Array, Array]:
        """Return the classes that a shard has, and for each of its examples which of them it is."""
        starts, counts = self.classes_of(shard)
        _, numbers = _classes_of(facts, list(facts))
        if not np.array_equal(np.bincount(numbers), counts):
            raise _damaged(self.path, f"it does not fit shard {shard}")
        return starts, numbers


def write_index(folder: str | Path, facts_by_shard: Callable[[], Iterable[Facts]]) -> list[str]:
    """Write the index into a local folder, and return the names of its files.

    `facts_by_shard` gives the facts of all examples in their order, and is called twice. There
    must be a shard and a fact at least. Memory holds one shard's facts and the classes.
    """
    records, rows = _count_classes(facts_by_shard())
    size = int(records[_COUNT].sum())
    dtype = "<u4" if size <= 2**32 else "<i8"
    ids = np.lib.format.open_memmap(Path(folder, IDS_FILE), "w+", dtype, (size,))
    by_shard = np.lib.format.open_memmap(Path(folder, SHARDS_FILE), "w+", _BY_SHARD, (rows,))
    _list_ids(facts_by_shard(), records, ids, by_shard)
    ids.flush()
    by_shard.flush()
    np.save(Path(folder, CLASSES_FILE), records)
    return [CLASSES_FILE, IDS_FILE, SHARDS_FILE]


def _count_classes(shards: Iterable[Facts]) -> tuple[Array, int]:
    """Return the records without their first examples, and the rows of the shards' histograms."""
    rows = 0
    dtypes: dict[str, str] = {}
    parts: list[tuple[Array, Array]] = []  # of each, the distinct facts and how often they occur
    for facts in shards:
        dtypes = {name: "?" if values.dtype == bool else "<i8" for name, values in facts.items()}
        table, numbers = _classes_of(facts, list(dtypes))
        parts.append((table, np.bincount(numbers, minlength=len(table))))
        rows += len(table)
        # Adding up only once the parts have doubled keeps the time in line with the shards.
        if sum(len(counts) for _, counts in parts) > 2 * len(parts[0][1]):
            parts = [_added_up(parts)]
    return records_of(dtypes, *_added_up(parts)), rows


def records_of(dtypes: Mapping[str, str], table: Array, counts: Array) -> Array:
    """Return the sorted records of classes whose facts are the rows of `table`."""
    # Among near neighbours, the fact with the most values varies fastest. A limit on any fact then
    # cuts them into few runs.
    by_variety = sorted(table.T, key=lambda values: len(np.unique(values)), reverse=True)
    rounded = [values for bits in NEIGHBOUR_BITS for values in coarsened(table, bits).T[::-1]]
    order = np.lexsort([*by_variety, *rounded])
    records = np.zeros(len(table), [*dtypes.items(), (_COUNT, "<i8"), (_FIRST, "<i8")])
    for name, values in zip(dtypes, table.T, strict=True):
        records[name] = values[order]
    records[_COUNT] = counts[order]
    return records


def _classes_of(facts: Facts, names: Sequence[str]) -> tuple[Array, Array]:
    """The distinct facts of a shard, and each example's row in that table."""
    return distinct_rows([facts[name].astype(np.int64) for name in names])


def _added_up(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    tables, counts = zip(*parts, strict=True)
    table, numbers = distinct_rows(list(np.concatenate(tables).T))
    return table, sums_by(numbers, np.concatenate(counts), len(table))


def _list_ids(shards: Iterable[Facts], records: Array, ids: Array, by_shard: Array) -> None:
    """Fill `ids` and `by_shard`, and note each class's first example in its record."""
    names = _fact_names(records)
    if not len(records):
        return
    keys = _as_keys(np.column_stack([records[name] for name in names]))
    by_key = np.argsort(keys)
    keys = keys[by_key]
    starts = offsets_of(records[_COUNT])[:-1]
    next_places, first_id, first_row = starts.copy(), 0, 0
    for shard, facts in enumerate(shards):
        table, numbers = _classes_of(facts, names)
        classes = by_key[np.searchsorted(keys, _as_keys(table))]
        counts = np.bincount(numbers, minlength=len(table))
        shifts = next_places[classes] - offsets_of(counts)[:-1]
        ids[np.arange(len(numbers)) + shifts.repeat(counts)] = first_id + stable_order(numbers)
        next_places[classes] += counts
        rows = by_shard[first_row : first_row + len(table)]
        rows["shard"], rows["count"], rows["start"] = shard, counts, starts[classes]
        first_id += len(numbers)
        first_row += len(table)
    records[_FIRST] = ids[starts]


def _as_keys(table: Array) -> Array:
    """Each row as one string of bytes, which NumPy can search for."""
    return np.ascontiguousarray(table, ">u8").view(f"S{8 * table.shape[1]}")[:, 0]


def _fact_names(records: Array) -> list[str]:
    return [name for name in records.dtype.names or () if name not in (_COUNT, _FIRST)]


def _open_records(path: Path, size: int) -> Array:
    records = _mapped(path)
    has_counts = {_COUNT, _FIRST} <= set(records.dtype.names or ())
    if not has_counts or records[_COUNT].sum() != size or records[_COUNT].min(initial=1) < 1:
        raise _damaged(path, f"it does not count {size:,} examples")
    return np.asarray(records)


def _open_ids(path: Path, size: int) -> Array:
    ids = _mapped(path)
    if ids.shape != (size,) or ids.dtype.kind not in "iu":
        raise _damaged(path, f"it does not list {size:,} examples")
    if hasattr(mmap, "MADV_RANDOM") and isinstance(ids.base, mmap.mmap):
        ids.base.madvise(mmap.MADV_RANDOM)  # reading ahead would fetch pages that nobody needs
    listed = np.asarray(ids)

    def checked(places: Array) -> Array:
        request_pages(listed, places)
        # The file is too large to hash at a start. But a copy that was broken off may have zeros
        # in it, which would give example 0 in place of all those that they hide.
        found = listed[places]
        zeros = places[found == 0]
        if size > 1 and ((listed[zeros - 1] == 0) | (listed[(zeros + 1) % size] == 0)).any():
            raise _damaged(path, "a part of it is blank")
        return found

    return cast(Array, LazyArray(size, listed.dtype, checked))


def _mapped(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise DataError(f"{printable(path)}: this file of the corpus is missing") from None
    except ValueError as error:
        raise _damaged(path, printable(error)) from None


def _damaged(path: Path, why: str) -> DataError:
    return DataError(f"{printable(path)} is damaged: {why}. Copy or prepare the corpus again.")
