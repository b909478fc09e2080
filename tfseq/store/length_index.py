"""The index of a portable corpus: a histogram of its examples, and their ids by class.

An example's *facts* are the few integers that planning needs of it, such as its length in each
dataset. Examples with the same facts form a *class*. Both files are in NumPy's `.npy` format:

- `index-classes.npy` has a record for each class: its facts, its size and its first example.
- `index-ids.npy` has the ids of the first class in rising order, then those of the second, and so
  on.

Classes are sorted by their facts rounded to few bits, then to more, and then by the exact ones. So
a reader can take a run of neighbours as one class, as coarsely as it sees fit.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfseq.arrays import Array, coarsened, distinct_rows, offsets_of, stable_order, sums_by
from tfseq.errors import DataError, printable

CLASSES_FILE, IDS_FILE = "index-classes.npy", "index-ids.npy"

Facts = Mapping[str, Array]  # by name, an integer or a flag for each example; none is negative

NEIGHBOUR_BITS = (6, 4, 2)  # the roundings under which equal classes are neighbours

_COUNT, _FIRST = "@count", "@first"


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
        records, ids = _mapped(Path(folder, CLASSES_FILE)), _mapped(Path(folder, IDS_FILE))
        has_counts = {_COUNT, _FIRST} <= set(records.dtype.names or ())
        if not has_counts or records[_COUNT].sum() != size or records[_COUNT].min(initial=1) < 1:
            raise _damaged(Path(folder, CLASSES_FILE), f"it does not count {size:,} examples")
        if ids.shape != (size,) or ids.dtype.kind not in "iu":
            raise _damaged(Path(folder, IDS_FILE), f"it does not list {size:,} examples")
        if hasattr(mmap, "MADV_RANDOM") and isinstance(ids.base, mmap.mmap):
            ids.base.madvise(mmap.MADV_RANDOM)  # reading ahead would fetch pages that nobody needs
        return cls(np.asarray(records), np.asarray(ids))

    @classmethod
    def of(cls, facts: Facts) -> LengthIndex:
        """Index examples that are in memory."""
        records = _count_classes([facts])
        ids = np.empty(records[_COUNT].sum(), np.int64)
        _list_ids([facts], records, ids)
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


def write_index(folder: str | Path, facts_by_shard: Callable[[], Iterable[Facts]]) -> list[str]:
    """Write the index into a local folder, and return the names of its files.

    `facts_by_shard` gives the facts of all examples in their order, and is called twice. There
    must be a shard and a fact at least. Memory holds one shard's facts and the classes.
    """
    records = _count_classes(facts_by_shard())
    size = int(records[_COUNT].sum())
    dtype = "<u4" if size <= 2**32 else "<i8"
    ids = np.lib.format.open_memmap(Path(folder, IDS_FILE), "w+", dtype, (size,))
    _list_ids(facts_by_shard(), records, ids)
    ids.flush()
    np.save(Path(folder, CLASSES_FILE), records)
    return [CLASSES_FILE, IDS_FILE]


def _count_classes(shards: Iterable[Facts]) -> Array:
    """Return a record for each class, which still lacks its first example."""
    dtypes: dict[str, str] = {}
    parts: list[tuple[Array, Array]] = []  # of each, the distinct facts and how often they occur
    for facts in shards:
        dtypes = {name: "?" if values.dtype == bool else "<i8" for name, values in facts.items()}
        table, numbers = _classes_of(facts, list(dtypes))
        parts.append((table, np.bincount(numbers, minlength=len(table))))
        # Adding up only once the parts have doubled keeps the time in line with the shards.
        if sum(len(counts) for _, counts in parts) > 2 * len(parts[0][1]):
            parts = [_added_up(parts)]
    return records_of(dtypes, *_added_up(parts))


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


def _list_ids(shards: Iterable[Facts], records: Array, ids: Array) -> None:
    """Fill `ids`, and note each class's first example in its record."""
    names = _fact_names(records)
    if not len(records):
        return
    keys = _as_keys(np.column_stack([records[name] for name in names]))
    by_key = np.argsort(keys)
    keys = keys[by_key]
    starts = offsets_of(records[_COUNT])[:-1]
    next_places, first_id = starts.copy(), 0
    for facts in shards:
        table, numbers = _classes_of(facts, names)
        classes = by_key[np.searchsorted(keys, _as_keys(table))]
        counts = np.bincount(numbers, minlength=len(table))
        shifts = next_places[classes] - offsets_of(counts)[:-1]
        ids[np.arange(len(numbers)) + shifts.repeat(counts)] = first_id + stable_order(numbers)
        next_places[classes] += counts
        first_id += len(numbers)
    records[_FIRST] = ids[starts]


def _as_keys(table: Array) -> Array:
    """Each row as one string of bytes, which NumPy can search for."""
    return np.ascontiguousarray(table, ">u8").view(f"S{8 * table.shape[1]}")[:, 0]


def _fact_names(records: Array) -> list[str]:
    return [name for name in records.dtype.names or () if name not in (_COUNT, _FIRST)]


def _mapped(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, "r")
    except FileNotFoundError:
        raise DataError(f"{printable(path)}: this file of the corpus is missing") from None
    except ValueError as error:
        raise _damaged(path, printable(error)) from None


def _damaged(path: Path, why: str) -> DataError:
    return DataError(f"{printable(path)} is damaged: {why}. Copy or prepare the corpus again.")
