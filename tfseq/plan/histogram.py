"""A corpus as classes of examples that are alike, so that planning holds nothing for each example.

A batching sees a class as one item that stands for many. Which examples those are is looked up in
the corpus's index, and only for the batches that are read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from tfseq.arrays import Array, LazyArray, coarsened, concatenated, expand_runs, offsets_of
from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import PortableCorpus
from tfseq.plan.segments import Items
from tfseq.plan.selection import Selection, all_examples
from tfseq.store.length_index import NEIGHBOUR_BITS, Classes, LengthIndex

# Up to so many classes are planned exactly. With more, rare neighbours are merged, so that time and
# memory follow the distribution of the lengths, and not how much of its tail the corpus has hit.
MOST_EXACT_CLASSES = 2048

# A merged class is planned with its greatest lengths. All merging may add a step in so many.
STEPS_FOR_ONE_ADDED = 700

# Classes after so many are rounded to the finest of `NEIGHBOUR_BITS` as they are read.
MOST_READ_CLASSES = 50_000
_CLASSES_AT_ONCE = 8192

# From each column's lengths to some arrays. Examples that differ in one are never merged.
Distinctions = Callable[[Mapping[str, Array]], Sequence[Array]]


@dataclass(frozen=True, eq=False)
class ClassTable:
    """What is known of some classes. Each array has an element for each class."""

    counts: Array
    starts: Array  # where the class's ids start in the index
    first_examples: Array
    longest: Mapping[str, Array]  # by column
    steps: Mapping[str, Array]  # the sum of the lengths, by column
    dropped: Mapping[str, Array]  # masks, by the first reason that drops the class
    cut: Mapping[str, Array]  # masks, by reason

    @classmethod
    def joined(cls, parts: Sequence[ClassTable]) -> ClassTable:
        """Return the classes of one table after another. They may have different reasons."""

        def by_key(mappings: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
            keys = dict.fromkeys(key for mapping in mappings for key in mapping)
            pairs = list(zip(mappings, (np.zeros(len(part), bool) for part in parts), strict=True))
            return {k: np.concatenate([own.get(k, unset) for own, unset in pairs]) for k in keys}

        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.first_examples for part in parts]),
            by_key([part.longest for part in parts]),
            by_key([part.steps for part in parts]),
            by_key([part.dropped for part in parts]),
            by_key([part.cut for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, chosen: Array) -> ClassTable:
        arrays = (self.counts, self.starts, self.first_examples)
        counts, starts, first_examples = (array[chosen] for array in arrays)
        longest, steps, dropped, cut = (
            {key: array[chosen] for key, array in mapping.items()}
            for mapping in (self.longest, self.steps, self.dropped, self.cut)
        )
        return ClassTable(counts, starts, first_examples, longest, steps, dropped, cut)

    @property
    def is_kept(self) -> Array:
        """A mask of the classes that no filter drops."""
        return ~np.logical_or.reduce([np.zeros(len(self), bool), *self.dropped.values()])

    def run_starts(self, traits: Iterable[Array]) -> Array:
        """Mark the first class of each run of neighbours that agree in `traits` and fate."""
        is_first = np.ones(len(self), bool)
        is_first[1:] = self.starts[1:] != (self.starts + self.counts)[:-1]
        for values in (*traits, *self.dropped.values(), *self.cut.values()):
            is_first[1:] |= values[1:] != values[:-1]
        return is_first

    def added_steps(self, firsts: Array) -> Array:
        """For each run that starts at one of `firsts`, the steps that merging it would add."""
        counts, added = self.counts * self.is_kept, np.zeros(len(firsts), np.int64)
        for longest in self.longest.values():
            added += np.maximum.reduceat(longest, firsts) * np.add.reduceat(counts, firsts)
            added -= np.add.reduceat(longest * counts, firsts)
        return added

    def merged(self, firsts: Array) -> ClassTable:
        """Make one class of each run. The runs start at `firsts`."""
        return replace(
            self[firsts],
            counts=np.add.reduceat(self.counts, firsts),
            first_examples=np.minimum.reduceat(self.first_examples, firsts),
            longest={name: np.maximum.reduceat(own, firsts) for name, own in self.longest.items()},
            steps={name: np.add.reduceat(own, firsts) for name, own in self.steps.items()},
        )


@dataclass(frozen=True, eq=False)
class Histogram:
    """A builder's own examples by class, including those that its filters drop.

    Attributes:
        classes: All classes.
        ids: The examples of one class after another.
        examples: All examples of the corpus, with lengths that may be read only on demand.
    """

    classes: ClassTable
    ids: Array
    examples: Items

    @classmethod
    def of(
        cls,
        corpus: PortableCorpus,
        index: LengthIndex,
        selection: Selection,
        distinctions: Distinctions,
    ) -> Histogram:
        """Apply the filters to the classes of the corpus's index. They must have no `limit`."""
        tables: list[ClassTable] = []
        facts: list[Array] = []
        read = steps = 0
        parts = -(-len(index.records) // _CLASSES_AT_ONCE)
        for classes in index.classes(_CLASSES_AT_ONCE):
            described = corpus.described(classes.facts)
            table = _table_of(classes, _Traits.of(described, selection))[described.is_member]
            own_facts = np.column_stack(list(classes.facts.values()))[described.is_member]
            read += len(table)
            steps += sum(int(own @ table.is_kept) for own in table.steps.values())
            if read > MOST_READ_CLASSES:
                is_first = _run_starts(table, own_facts, NEIGHBOUR_BITS[0], distinctions)
                table, own_facts = table.merged(np.flatnonzero(is_first)), own_facts[is_first]
            if tables:  # a third of the budget keeps the tail from piling up in memory
                budget = steps // STEPS_FOR_ONE_ADDED // (3 * parts)
                table, own_facts = _with_rare_merged(table, own_facts, distinctions, budget)
            tables.append(table)
            facts.append(own_facts)
        table, budget = ClassTable.joined(tables), steps // STEPS_FOR_ONE_ADDED * 2 // 3
        table, _ = _with_rare_merged(table, np.concatenate(facts), distinctions, budget)
        return cls(table, index.ids, all_examples(corpus))

    @classmethod
    def of_loaded(cls, corpus: Corpus, selection: Selection) -> Histogram:
        """Count a corpus that has no index, so that it can be mixed with one that has."""
        traits = _Traits.of(corpus, selection)
        arrays = [*traits.lengths.values(), *traits.dropped.values(), *traits.cut.values()]
        index = LengthIndex.of({str(n): own for n, own in enumerate([corpus.is_member, *arrays])})
        [classes] = index.classes(at_once=corpus.size + 1)
        firsts = classes.first_examples
        table = _table_of(classes, traits[firsts])[corpus.is_member[firsts]]
        return cls(table, index.ids, all_examples(corpus))

    @cached_property
    def kept(self) -> ClassTable:
        """The classes that no filter drops."""
        return self.classes[self.classes.is_kept]

    @cached_property
    def items(self) -> Items:
        """An item for each kept class, which has its greatest lengths and its first example."""
        kept = self.kept
        return replace(
            self.examples, example=kept.first_examples, lengths=kept.longest, counts=kept.counts
        )

    def without_disk(self) -> Histogram:
        """Return a histogram whose examples are the kept classes, each standing for its members."""
        ends = self.kept.starts + self.kept.counts
        ids = LazyArray(len(self.ids), np.int64, lambda at: np.searchsorted(ends, at, "right"))
        return Histogram(self.kept, cast(Array, ids), self.items)

    def listed(self, classes: ClassTable, most: int | None = None) -> Array:
        """Return the examples of some classes in rising order, or `most` of the early ones."""
        counts = classes.counts
        if most is not None:
            classes = classes[np.argsort(classes.first_examples)[:most]]
            counts = np.minimum(classes.counts, most)
        number, place = expand_runs(counts)
        return np.sort(self.ids[classes.starts[number] + place])[:most].astype(np.int64)


@dataclass(frozen=True, eq=False)
class _Traits:
    """All that planning needs to know of some examples."""

    lengths: Mapping[str, Array]
    dropped: Mapping[str, Array]
    cut: Mapping[str, Array]

    @classmethod
    def of(cls, corpus: Corpus, selection: Selection) -> _Traits:
        columns = corpus.columns.values()
        return cls(
            {c.name: c.lengths for c in columns if c.lengths is not None},
            dict(selection.dropped(corpus)),
            {reason: is_cut for c in columns for reason, is_cut in c.cut.items()},
        )

    def __getitem__(self, chosen: Array) -> _Traits:
        mappings = (self.lengths, self.dropped, self.cut)
        return _Traits(*({key: own[chosen] for key, own in each.items()} for each in mappings))


def _table_of(classes: Classes, traits: _Traits) -> ClassTable:
    longest = {name: lengths.astype(np.int64) for name, lengths in traits.lengths.items()}
    steps = {name: lengths * classes.counts for name, lengths in longest.items()}
    counts, starts, firsts = classes.counts, classes.starts, classes.first_examples
    return ClassTable(counts, starts, firsts, longest, steps, traits.dropped, traits.cut)


def _run_starts(table: ClassTable, facts: Array, bits: int, distinctions: Distinctions) -> Array:
    rounded = coarsened(facts.astype(np.int64, copy=False), bits)
    return table.run_starts([*rounded.T, *distinctions(table.longest)])


def _with_rare_merged(
    table: ClassTable, facts: Array, distinctions: Distinctions, budget: int
) -> tuple[ClassTable, Array]:
    """Merge the runs of neighbours that add the fewest steps, and no more than `budget` in all."""
    for bits in NEIGHBOUR_BITS:
        if len(table) <= MOST_EXACT_CLASSES:
            break
        is_first = _run_starts(table, facts, bits, distinctions)
        added = table.added_steps(np.flatnonzero(is_first))
        cheapest = np.argsort(added, kind="stable")
        is_too_costly = np.empty(len(added), bool)
        is_too_costly[cheapest] = np.cumsum(added[cheapest]) > budget // len(NEIGHBOUR_BITS)
        is_first |= is_too_costly[np.cumsum(is_first) - 1]
        table, facts = table.merged(np.flatnonzero(is_first)), facts[is_first]
    return table, facts


def joined_histogram(parts: Sequence[Histogram], examples: Items) -> Histogram:
    """Return the histogram of `examples`, which are those of one corpus after another."""
    firsts = offsets_of(np.array([len(part.ids) for part in parts]))

    def ids_of(part: Histogram, first: int) -> Array:
        shifted = LazyArray(
            len(part.ids), np.int64, lambda at: part.ids[at].astype(np.int64) + first
        )
        return cast(Array, shifted)

    tables = [
        replace(table, starts=table.starts + first, first_examples=table.first_examples + first)
        for table, first in zip((part.classes for part in parts), firsts[:-1], strict=True)
    ]
    ids = concatenated(list(map(ids_of, parts, firsts)))
    return Histogram(ClassTable.joined(tables), ids, examples)
