"""What the report says of single examples. It is read from the shards' notes when it is wanted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.locations import Locations
from tfseq.io.files import File
from tfseq.store.manifest import Json
from tfseq.store.shards import Shards


class Notes:
    """The notes of all shards."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        manifest = shards.manifest
        self.of_shard: Callable[[int], Json] = lru_cache(4)(
            lambda number: manifest.shards[number].notes(manifest.folder)
        )

    def places(self, examples: Array, datasets: list[str]) -> list[str]:
        """Name examples by file and line, in the first of the `datasets` that has files."""
        names = np.empty(len(examples), object)
        shard = self._shards.shard_of(examples)
        for number in np.unique(shard).tolist():
            own = np.flatnonzero(shard == number)
            by_dataset = self.of_shard(number)["datasets"]
            saved = next(filter(None, (by_dataset[name]["locations"] for name in datasets)), None)
            if saved is None:
                names[own] = [f"example {each} (counted from 0)" for each in examples[own].tolist()]
            else:
                names[own] = _locations(saved).names(examples[own] - self._shards.firsts[number])
        return list(names)

    def faults(self, dataset: str) -> dict[str, str]:
        """What was passed over in a dataset's files: where -> why."""
        faults = {}
        for number in self._shards.manifest.counts["shards_with_faults"]:
            faults.update(self.of_shard(number)["datasets"][dataset]["skipped"])
        return faults

    def mismatches(self) -> Iterator[tuple[str, str, int | None]]:
        """Yield what did not match: its name, why, and its example if it is one."""
        for number in self._shards.manifest.counts["shards_with_faults"]:
            first = int(self._shards.firsts[number])
            for name, why, row in self.of_shard(number)["mismatches"]:
                yield name, why, None if row is None else first + row


class Deferred(Mapping[str, str]):
    """A mapping that is made when it is first looked at."""

    def __init__(self, make: Callable[[], dict[str, str]]) -> None:
        self._make = make

    @cached_property
    def _entries(self) -> dict[str, str]:
        return self._make()

    def __getitem__(self, key: str) -> str:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __ror__(self, other: dict[str, str]) -> dict[str, str]:
        return other | self._entries


def _locations(saved: Json) -> Locations:
    runs = (np.array(saved[key], np.int64) for key in ("counts", "file_of_run", "first_numbers"))
    return Locations([File(path) for path in saved["files"]], saved["unit"], *runs)
