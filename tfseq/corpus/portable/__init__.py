"""A corpus that lies in shards, and holds nothing in memory for each example.

    layout           the names of a shard's columns, and the examples' facts
    storing          a corpus -> a shard
    facts, limits    reading the facts; the lengths, rejections and cuts that follow from them
    columns          a stored dataset -> an ordinary column, through `readers`
    notes            what the report says of single examples

The files themselves are the business of `tfseq.store`.
"""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import permutations
from typing import cast

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array, LazyArray
from tfseq.corpus.aligned_steps import step_groups
from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus, Join
from tfseq.corpus.portable import layout
from tfseq.corpus.portable.columns import Apply, StoredDataset, with_numbers_loaded
from tfseq.corpus.portable.facts import StoredFacts
from tfseq.corpus.portable.layout import ColumnLayout
from tfseq.corpus.portable.limits import Facts, Limits, Rule
from tfseq.corpus.portable.notes import Deferred, Notes
from tfseq.corpus.portable.readers import StoredKeys
from tfseq.hparams.section import Section
from tfseq.store.length_index import CLASSES_FILE, IDS_FILE, LengthIndex
from tfseq.store.manifest import blaming_manifest, digest_of
from tfseq.store.shards import Shards

INDEX_FOLDER = "index"

_SAMPLED_EXAMPLES = 2000  # so many show whether datasets drift apart


class PortableCorpus(Corpus):
    """Its columns' lengths, masks and values are lazy arrays, which read the shards by example id.

    Args:
        shards: The opened files.
        sources: A source for each of the manifest's datasets, with the limits that hold now.
        split: The split whose examples are its members, if the corpus is divided.
        window: The number of shards that are shuffled together, or None for all.
        datasets: The hparams that the sources were made from.
    """

    def __init__(
        self,
        shards: Shards,
        sources: Sequence[Source],
        split: str | None,
        window: int | None,
        datasets: Sequence[Section],
    ) -> None:
        self.shards, self.split, self.window = shards, split, window
        self.datasets = datasets
        self.facts = StoredFacts(shards)
        self.is_loaded = False
        # The statistics that builders have had to measure, by the name of their file in a corpus.
        self.measured: dict[str, Mapping[str, Array]] = {}
        self._notes = Notes(shards)
        sources = _cut_alike(sources, shards.manifest.counts["alike"])
        self.groups = step_groups(sources)
        self._datasets = self._stored_datasets(sources)
        self._make_columns(shards.size, self._lazily)

    @cached_property
    def index(self) -> LengthIndex | None:  # type: ignore[override]
        """The histogram and the ids by class. A shuffle by windows does not use them."""
        if self.window is not None or self.is_loaded:
            return None
        self.shards.side_file(f"{INDEX_FOLDER}/{CLASSES_FILE}", is_read_whole=True)
        path = self.shards.side_file(f"{INDEX_FOLDER}/{IDS_FILE}")
        return LengthIndex.open(path.parent, self.size)

    @property
    def member_count(self) -> int:
        counts = self.shards.manifest.counts
        return int(counts["examples"] if self.split is None else counts["splits"][self.split])

    @cached_property
    def checksums(self) -> dict[str, dict[str, int]]:
        """For a fingerprint: by dataset, numbers that hold wherever the corpus is copied."""
        manifest = self.shards.manifest
        examples = [shard.sha256 for shard in manifest.shards]
        prepared = [[each["hparams"], each["layout"]] for each in manifest.datasets]
        division = [self.split, manifest.files.get(layout.SPLITS_FILE)]
        aspects = {"shards": examples, "hparams": prepared, "examples left out": division}
        numbers = {aspect: int(digest_of(value)[:12], 16) for aspect, value in aspects.items()}
        return {"corpus": {"examples": self.shards.size, **numbers}}

    def described(self, facts: Mapping[str, Array]) -> PortableCorpus:
        """Return a corpus of imaginary examples with these facts: real arrays, and no values."""
        other = copy.copy(self)
        other._make_columns(len(facts[layout.SPLIT]), lambda rule, _: rule(facts.__getitem__))
        other.join.keys = None
        return other

    def loaded(self) -> PortableCorpus:
        """Return the same corpus with all in memory but the sequences, as any other has them."""
        if self.is_loaded:
            return self
        other = self.described(self.facts.of_all())
        other.is_loaded, other.index = True, None
        for name, column in other.columns.items():
            column = replace(column, metadata=self.columns[name].metadata)
            other.columns[name] = with_numbers_loaded(column, self.shards)
        other.join.columns = list(other.columns.values())
        if self.join.keys is not None:
            other.join.keys = self.shards.all_of(layout.KEYS)
        return other

    def discard_under(self, name: str, least: int) -> None:
        """Reject what is shorter than `least` in a dataset, as its `min_seq_length` does."""
        sources = [column.source for column in self.columns.values()]
        self._datasets = self._stored_datasets(
            [replace(each, discard_under=least) if each.name == name else each for each in sources]
        )
        self._make_columns(self.size, self._lazily)

    def statistics(
        self, recipe: object, measure: Callable[[], Mapping[str, Array]]
    ) -> Mapping[str, Array]:
        """Return what the preparation measured with this recipe, or else what `measure` gives."""
        name, manifest = f"statistics-{digest_of(recipe)[:16]}.json", self.shards.manifest
        if name not in manifest.files:
            self.measured[name] = measure()
            return self.measured[name]
        with blaming_manifest(manifest.folder):
            saved = json.loads(b"".join(manifest.side_file(name).chunks()))
            return {key: np.array(values, np.float64) for key, values in saved.items()}

    def names(self, examples: Array, hparam_path: str = "") -> list[str]:
        if self.join.keys is not None:
            return super().names(examples, hparam_path)
        columns = self.columns.values()
        owners = [c.name for c in columns if hparam_path.startswith(f"{c.source.hparam}.")]
        return self._notes.places(examples, [*owners, *self.columns])

    def check_files(self) -> None:
        self.shards.check_files()

    def check_shared_rows(self) -> None:
        if self.is_loaded:
            super().check_shared_rows()
        elif self.shards.manifest.counts["alike"]:
            sample = np.arange(min(self.size, _SAMPLED_EXAMPLES))
            facts = {name: self.facts.at(sample, name) for name in self.facts.names}
            Corpus.check_shared_rows(self.described(facts))

    def _stored_datasets(self, sources: Sequence[Source]) -> list[StoredDataset]:
        entries = self.shards.manifest.datasets
        group_of = {each.name: group.sources for group in self.groups for each in group.sources}
        limits = {
            source.name: Limits(
                source,
                ColumnLayout.from_json(entry["layout"]),
                group_of.get(source.name, [source]),
                entry["rejected"],
                entry["cut"],
                self.facts.names,
            )
            for source, entry in zip(sources, entries, strict=True)
        }
        datasets = []
        for index, source in enumerate(sources):
            repeat_over = source.repeat_over if isinstance(source, ArraySource) else None
            own, lead = (
                limits[source.name],
                limits[source.name if repeat_over is None else repeat_over],
            )
            stored = (self.shards, self.facts, self._notes)
            datasets.append(StoredDataset(*stored, index, entries[index], own, lead))
        return datasets

    def _lazily(self, rule: Rule, dtype: npt.DTypeLike) -> Array:
        def at(examples: Array) -> Array:
            return rule(partial(self.facts.at, examples))

        return cast(Array, LazyArray(self.shards.size, np.dtype(dtype), at))

    def _make_columns(self, size: int, apply: Apply) -> None:
        counts = self.shards.manifest.counts
        columns = [dataset.column(size, apply) for dataset in self._datasets]
        self.size = size
        self.columns = {column.name: column for column in columns}
        self.is_member = apply(self._is_member, bool)
        self.join = join = Join([], skips_mismatches=False)
        join.columns, join.unused = columns, counts["unused_keys"]
        join.strays = counts["strays"] if self._keeps_strays else 0
        join.skipped = cast(dict[str, str], Deferred(self._mismatches))
        if layout.KEYS in self.shards.manifest.columns:
            join.keys = StoredKeys(self.shards)
        if layout.MISMATCHED in self.facts.names:
            join.is_mismatched = apply(lambda facts: facts(layout.MISMATCHED), bool)

    def _is_member(self, facts: Facts) -> Array:
        names = sorted(self.shards.manifest.counts["splits"])
        return facts(layout.SPLIT) == (0 if self.split is None else names.index(self.split))

    @property
    def _keeps_strays(self) -> bool:
        """Strays are no examples, and so in no split. Just one split should count them."""
        return self.split in (None, "train")

    def _mismatches(self) -> dict[str, str]:
        found = sorted(self._notes.mismatches(), key=lambda each: each[2] is None)  # strays last
        examples = np.array([example for *_, example in found if example is not None], np.int64)
        is_member = self._is_member(partial(self.facts.of_few, examples))
        own = {*examples[is_member].tolist(), *([None] if self._keeps_strays else [])}
        return {name: why for name, why, example in found if example in own}


def _cut_alike(sources: Sequence[Source], alike: Sequence[Sequence[str]]) -> list[Source]:
    """Where evaluation cuts what training drops, cut the datasets that go step by step too."""
    by_name = {source.name: source for source in sources}
    groups = [{each.name for each in group.sources} for group in step_groups(sources)]
    for pair in alike:
        if any(group.issuperset(pair) for group in groups):  # these are cut together anyway
            continue
        for name, other_name in permutations(pair):
            cut, other = by_name[name], by_name[other_name]
            if not cut.cuts_instead_of_dropping or cut.truncate_at is None or other.is_unaligned:
                continue
            if other.truncate_at is None or other.truncate_at > cut.truncate_at:
                limit = cut.truncate_at
                by_name[other_name] = replace(
                    other, truncate_at=limit, cuts_instead_of_dropping=True
                )
    return list(by_name.values())
