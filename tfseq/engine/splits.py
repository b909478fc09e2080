"""Dividing one corpus among splits.

Each example gets a position from 0 to 1, and each split owns a stretch of that line. The stretches
lie in the order of the splits' names, so test starts at 0 and val ends at 1. Either of these two
can then grow at the cost of train without changing the other.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import ReadSequences, Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import PortableCorpus
from tfseq.engine.example_hashes import (
    content_datasets,
    hash_content,
    hash_dataset,
    hash_strings,
)
from tfseq.errors import DataError, HParamsError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.plan.randomness import mixed
from tfseq.sources.scalars.labels import ClassSource, LabelSource
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.store.cache import Store
from tfseq.warning_log import warn

TRAIN = "train"

# Examples that differ from each other never leave a split's size so many standard deviations off.
_UNLIKELY_DEVIATIONS = 8


@dataclass(frozen=True)
class Division:
    """The hparams that divide a corpus.

    Attributes:
        fractions: Each split's share, by name.
        by_dataset: The dataset whose equal values stay in one split, if any.
        key_pattern: Or else a pattern, whose first group is the part of a key that does so.
        stratify_by: The dataset whose classes are each divided in these shares, if any.
    """

    fractions: Mapping[str, float]
    by_dataset: str | None
    key_pattern: str | None
    stratify_by: str | None

    @classmethod
    def read(
        cls, hparams: Section, fractions: Mapping[str, float], sources: Sequence[Source]
    ) -> "Division":
        """Check `split_by` and `stratify_by`."""
        by_dataset = key_pattern = stratify_by = None
        if isinstance(hparams["split_by"], Mapping):
            key_pattern = _read_pattern(hparams.child("split_by", {"key_pattern": None}))
        elif hparams["split_by"] is not None:
            by_dataset = hparams.choice("split_by", [source.name for source in sources])
        if hparams["stratify_by"] is not None:
            scalars = [source for source in sources if isinstance(source, ScalarSource)]
            classes = [source.name for source in scalars if source.dtype == "int32"]
            if not classes:
                raise hparams.error("stratify_by", "needs a dataset of type 'label' or 'int'")
            stratify_by = hparams.choice("stratify_by", classes)
            if stratify_by == by_dataset:
                raise hparams.error("stratify_by", "cannot divide what 'split_by' keeps together")
        return cls(dict(sorted(fractions.items())), by_dataset, key_pattern, stratify_by)

    def holding_back_classes(self, sources: Sequence[Source]) -> list[Source]:
        """The sources, with no `classes_file` written before `restrict` has seen the splits.

        The labels of `split_by` are the exception, since train cannot have them all. Their file
        also grows, so that a new speaker can be appended to the corpus.
        """
        changed: list[Source] = []
        for source in sources:
            if isinstance(source, LabelSource) and source.name == self.by_dataset:
                changed.append(replace(source, takes_new_classes=True))
            elif isinstance(source, ClassSource) and source.name != self.by_dataset:
                changed.append(replace(source, saves_classes=False))
            else:
                changed.append(source)
        return changed

    def restrict(self, corpus: Corpus, name: str, store: Store) -> None:
        """Leave the corpus only the examples of one split."""
        names = list(self.fractions)
        groups, classes = self.hashes(corpus, store)
        numbers = self.numbers(groups, classes)
        is_member = numbers == names.index(name)
        self._check_size(corpus, name, is_member, groups)
        for column in corpus.join.columns:
            if isinstance(column.source, ClassSource) and not column.source.saves_classes:
                column.source.save_classes(column, numbers == names.index(TRAIN), corpus.names)
        corpus.keep_only(is_member, keeps_strays=name == TRAIN)

    def hashes(self, corpus: Corpus, store: Store) -> tuple[Array, Array | None]:
        """Return what decides each example's split: the hashes of its group and of any class."""
        groups = self._hash_groups(corpus, store)
        if self.stratify_by is None:
            return groups, None
        return groups, hash_dataset(corpus, self.stratify_by, store)

    def numbers(self, groups: Array, classes: Array | None) -> Array:
        """Return each example's place in `fractions`. With `classes`, give it all examples."""
        if classes is None:
            return self._split_at(_position_of(groups))
        return self._stratified(groups, classes)

    def _hash_groups(self, corpus: Corpus, store: Store) -> Array:
        """A hash for each example, which is the same for those that must stay together."""
        keys = corpus.join.keys
        if self.by_dataset is not None:
            return hash_dataset(corpus, self.by_dataset, store)
        if self.key_pattern is not None:
            return hash_strings(_parts_of_keys(keys, self.key_pattern))
        return hash_content(corpus, store) if keys is None else hash_strings(keys)

    def _split_at(self, positions: Array) -> Array:
        """The number of the split that owns each position."""
        ends = np.cumsum(list(self.fractions.values()))[:-1]
        return np.searchsorted(ends, positions, "right")

    def _stratified(self, groups: Array, classes: Array) -> Array:
        """Spread each class evenly over the line, in the order of its groups' hashes."""
        if not len(groups):
            return np.zeros(0, np.int64)
        distinct, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        class_of = np.zeros(len(distinct), np.uint64)  # a group of several classes counts for one
        np.maximum.at(class_of, group_of, classes)
        order = np.argsort(class_of, kind="stable")
        class_of, sizes = class_of[order], sizes[order]
        _, firsts, counts = np.unique(class_of, return_index=True, return_counts=True)

        before = np.cumsum(sizes) - sizes
        before -= np.repeat(before[firsts], counts)
        totals = np.repeat(np.add.reduceat(sizes, firsts), counts)
        # Each class rounds in its own way, or many small ones would all favour the same split.
        rounding = _position_of(mixed(class_of))
        numbers = self._split_at((before + rounding * sizes) / totals)
        train = list(self.fractions).index(TRAIN)
        is_in_train = np.logical_or.reduceat(numbers == train, firsts)
        numbers[firsts[~is_in_train]] = train  # a model must have seen every class

        by_group = np.empty_like(numbers)
        by_group[order] = numbers
        return by_group[group_of]

    def _check_size(self, corpus: Corpus, name: str, is_member: Array, groups: Array) -> None:
        """Refuse an empty split, and warn of one that duplicates have made lopsided."""
        count, fraction = int(is_member.sum()), self.fractions[name]
        expected = corpus.size * fraction
        deviation = math.sqrt(expected * (1 - fraction))
        is_grouped = self.by_dataset is not None or self.key_pattern is not None
        is_far_off = abs(count - expected) > max(_UNLIKELY_DEVIATIONS * deviation, expected / 2)
        if count and (is_grouped or not is_far_off):
            return
        found = (
            f"gets {count:,} of {corpus.size:,} examples for its fraction of {fraction:g}; they "
            f"form {len(np.unique(groups)):,} groups that {self._grouping(corpus)} keeps together"
        )
        if not count:
            raise DataError(
                f"it is empty: it {found}. Raise the fraction, or group them otherwise."
            )
        warn(f"Split {quoted(name)} {found}. Set 'split_by' to a dataset that repeats less.")

    def _grouping(self, corpus: Corpus) -> str:
        if self.by_dataset is not None or self.key_pattern is not None:
            return "'split_by'"
        if corpus.join.keys is not None:
            return "their key"
        sources = [str(corpus.columns[name].source) for name in content_datasets(corpus)]
        return f"equal content in {' and '.join(sources)}"


def lack_classes(sources: Sequence[Source]) -> bool:
    """Return True if one of the sources would write its `classes_file`."""
    return any(isinstance(source, ClassSource) and source.lacks_classes for source in sources)


def hash_for_comparison(corpus: Corpus, store: Store) -> Array:
    """Hash a split's own examples, to find those that another split has too.

    Keys may be mere row numbers, so they serve only where the content stays in its files.
    """
    if isinstance(corpus, PortableCorpus):
        raise HParamsError("A portable corpus lacks the texts by which examples are compared")
    column = corpus.columns[content_datasets(corpus)[0]]
    is_costly = isinstance(column, ArrayColumn) and isinstance(column.sequences, ReadSequences)
    if corpus.join.keys is not None and (is_costly or column.lengths is None):
        return hash_strings(corpus.join.keys)[corpus.is_member]
    return hash_content(corpus, store)[corpus.is_member]


def _position_of(hashes: Array) -> Array:
    """Turn hashes into numbers from 0 up to 1. A float64 holds 53 bits exactly."""
    return (hashes >> np.uint64(11)) / 2.0**53


def _read_pattern(split_by: Section) -> str:
    """Read `key_pattern`. One without a group becomes a group as a whole."""
    pattern = split_by.optional_text("key_pattern")
    if not pattern:
        raise split_by.must_be("key_pattern", "a regular expression such as '^(.+?)-'")
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
        return pattern if re.compile(pattern).groups else f"({pattern})"
    except (pa.ArrowInvalid, re.error) as error:
        problem = f"is no valid regular expression: {printable(error)}"
        raise split_by.error("key_pattern", problem) from None


def _parts_of_keys(keys: pa.Array | None, pattern: str) -> pa.Array:
    """What the pattern's first group finds in each key."""
    if keys is None:
        raise HParamsError("Hparam 'split_by.key_pattern' needs a dataset that has keys")
    is_found = np.asarray(pc.match_substring_regex(keys, pattern))
    if not is_found.all():
        raise DataError(
            f"'split_by.key_pattern' finds nothing in {np.count_nonzero(~is_found):,} keys, such "
            f"as {quoted(keys[int(is_found.argmin())].as_py())}"
        )
    return pc.replace_substring_regex(keys, f"(?s)^.*?(?:{pattern}).*$", r"\1")
