"""Reading the examples' facts: a shard at a time, all at once, or by example."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.portable.layout import SPLIT, SPLITS_FILE, is_fact, is_flag
from tfseq.store.shard_file import buffers_of, map_columns
from tfseq.store.shards import Shards


class StoredFacts:
    """The facts of a corpus. `splits` stands for its file of splits while that is being made."""

    def __init__(self, shards: Shards, splits: Array | None = None) -> None:
        self._shards, self._given_splits = shards, splits
        self.names = sorted({SPLIT, *filter(is_fact, shards.manifest.columns)})
        self._latest: dict[str, tuple[Array, Array]] = {}  # by fact: some examples, and its values

    def of_shard(self, number: int) -> dict[str, Array]:
        """Return every fact of a shard's examples. Nothing else of a remote shard is fetched."""
        first, stop = self._shards.firsts[number : number + 2]
        columns = self._shards.whole_columns(number, self.names)
        facts = {}
        for name in self.names:
            if name == SPLIT and self._splits is not None:
                values = self._splits[first:stop]
            elif name in columns:
                values = buffers_of(columns[name]).values
            else:
                values = np.zeros(stop - first, np.uint8)
            facts[name] = self._checked(name, values, number)
        return facts

    def of_all(self) -> dict[str, Array]:
        """Return every fact of all examples."""
        parts = self._shards.each(self.of_shard)
        return {name: np.concatenate([part[name] for part in parts]) for name in self.names}

    def at(self, examples: Array, name: str) -> Array:
        """Return one of the facts in `names`, for these examples."""
        if name == SPLIT and self._splits is not None:
            return self._splits[examples]
        if name not in self._shards.manifest.columns:  # the splits of a corpus that has none
            return np.zeros(len(examples), np.uint8)
        values = self._numbers(name, examples)
        if len(values) and values.min() < 0:
            self._checked(name, values, int(self._shards.shard_of(examples)[values.argmin()]))
        return values != 0 if is_flag(name) else values

    def of_few(self, examples: Array, name: str) -> Array:
        """Like `at`, but it fetches no whole shard."""
        values = np.zeros(len(examples), np.int64)
        shard = self._shards.shard_of(examples)
        for number in np.unique(shard).tolist():
            rows = examples[shard == number] - self._shards.firsts[number]
            values[shard == number] = self.of_shard(number)[name][rows]
        return values

    def _numbers(self, name: str, examples: Array) -> Array:
        """A block's plan and then its gather ask for the same lengths, which are read once."""
        latest = self._latest.get(name)
        if latest is None or not np.array_equal(latest[0], examples):
            latest = self._latest[name] = (examples.copy(), self._shards.numbers(name, examples))
        return latest[1].copy()

    def _checked(self, name: str, values: Array, number: int) -> Array:
        if values.min(initial=0) < 0:
            raise self._shards.listed(number).damaged("it has a negative length")
        return values != 0 if is_flag(name) else np.array(values)  # a copy lets the mapping go

    @cached_property
    def _splits(self) -> Array | None:
        manifest = self._shards.manifest
        if SPLITS_FILE not in manifest.files:
            return self._given_splits
        path = str(self._shards.side_file(SPLITS_FILE))
        columns = map_columns(manifest.side_file(SPLITS_FILE), path, self._shards.size)
        return buffers_of(columns[SPLIT]).values
