"""Aligning columns into one corpus: by key where they have keys, and otherwise by position."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.aligned_steps import StepGroup, left_uncut, step_groups, steps_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import Column, Source
from tfseq.corpus.drift import (
    unequal_files,
    warn_of_cut_recordings,
    warn_of_doubtful_order,
    warn_of_packed_drift,
)
from tfseq.corpus.tolerance import TOLERANCE, trimmed_within_tolerance
from tfseq.errors import DataError, printable, quoted
from tfseq.store.cache import Store
from tfseq.store.length_index import LengthIndex
from tfseq.warning_log import thread_pool

MISMATCH = "on_mismatch"  # the hparam that the report names for utterances that do not match


class Corpus:
    """Reads sources into columns of one size, by name. Example `i` is entry `i` of each.

    A split that is a fraction of a corpus has all of its columns, but only `members` are its own.
    """

    # A portable corpus leaves its arrays in its shards, and has an index to be planned from.
    is_loaded = True
    index: LengthIndex | None = None

    def __init__(self, sources: Sequence[Source], store: Store, skips_mismatches: bool) -> None:
        self.groups = step_groups(sources)
        self._unaligned: dict[str, int] = {}  # the examples skipped for their steps, by name
        self.join = Join(_load_all(left_uncut(sources, self.groups), store), skips_mismatches)
        _refuse_unequal_sizes(self.join.columns)
        warn_of_doubtful_order(self.join.columns, self.join.lead)
        self.size = self.join.columns[0].size
        self.columns = {column.name: column for column in self.join.columns}
        for group in self.groups:
            self._compare_steps(group, skips_mismatches)
            self.columns |= group.aligned(self.columns)
        self.columns = {
            name: column.source.aligned(column, self.columns)
            for name, column in self.columns.items()
        }
        warn_of_cut_recordings(self.columns.values())
        self.is_member = np.ones(self.size, bool)

    @property
    def members(self) -> Array:
        """The builder's own examples, in file order: all, unless it is a fraction of them."""
        return np.flatnonzero(self.is_member)

    @property
    def member_count(self) -> int:
        """The number of `members`."""
        return int(np.count_nonzero(self.is_member))

    def loaded(self) -> "Corpus":
        """Return the corpus with its lengths, masks and keys in memory."""
        return self

    def keep_only(self, is_member: Array, keeps_strays: bool) -> None:
        """Leave all other examples to other splits, and with them their mismatches.

        Strays are no examples, and so in no split. Just one split should count them.
        """
        self.is_member = is_member
        join = self.join
        if not join.skipped:
            return
        example_of = self.examples_of_skipped()
        join.skipped = {
            name: why
            for name, why in join.skipped.items()
            if (keeps_strays if example_of[name] is None else is_member[example_of[name]])
        }
        join.strays = join.strays if keeps_strays else 0

    def examples_of_skipped(self) -> Mapping[str, int | None]:
        """For each name in `join.skipped`, its example, or None if it is a stray."""
        join = self.join
        if join.keys is None:
            return self._unaligned
        places = pc.index_in(pa.array(list(join.skipped), join.keys.type), value_set=join.keys)
        return dict(zip(join.skipped, places.to_pylist(), strict=True))

    def names(self, examples: Array, hparam_path: str = "") -> list[str]:
        """Name examples for people: by key, or else by file and line.

        The file is that of the dataset which `hparam_path` belongs to, or else the first one's.
        """
        if self.join.keys is not None:
            return self.join.keys.take(examples).to_pylist()
        columns = list(self.columns.values())
        owners = [c for c in columns if hparam_path.startswith(f"{c.source.hparam}.")]
        for column in (*owners, *columns):
            if column.locations is not None:
                return column.locations.names(examples)
        return [f"example {example} (counted from 0)" for example in examples.tolist()]

    def check_files(self) -> None:
        """Raise `DataError` if a file that is read in place has changed since it was indexed."""
        for column in self.columns.values():
            column.check_files()

    def check_chunks(self, sizes: Mapping[str, int], steps: Mapping[str, int]) -> None:
        """Refuse a `chunking`, given by dataset, that cuts aligned datasets differently."""
        for group in self.groups:
            group.check_chunks(sizes, steps)

    def check_shared_rows(self) -> None:
        """Warn of datasets whose steps drift apart once examples share rows."""
        warn_of_packed_drift(self.columns.values())

    def _compare_steps(self, group: StepGroup, skips_mismatches: bool) -> None:
        """Refuse the examples whose aligned datasets differ in steps, or skip them."""
        for column, lead, differs in group.mismatches(self.columns):
            if self.join.is_mismatched is not None:
                differs &= ~self.join.is_mismatched
            examples = np.flatnonzero(differs)
            if not len(examples):
                continue
            count = len(self.join.skipped) + len(examples)
            advice = _advice(count, self.size + self.join.strays, skips_mismatches)
            named = examples[:1] if advice else examples
            hparam = column.source.hparam_path("aligned_with")
            steps = zip(steps_of(column)[named], steps_of(lead)[named], strict=True)
            whys = [
                f"has {own} steps in {column.source} but {n} in {lead.source}" for own, n in steps
            ]
            names = self.names(named, hparam)
            if advice:
                raise DataError(
                    f"{len(examples)} of {self.size} examples do not fit '{hparam}': "
                    f"{printable(names[0])} {whys[0]}. {advice}"
                )
            self.join.skip(differs, dict(zip(names, whys, strict=True)))
            self._unaligned.update(zip(names, examples.tolist(), strict=True))


class Join:
    """Puts the columns that have keys into one order, and finds utterances that do not match.

    The order is that of the leading column: the first that allows no extra keys. A mismatch is
    an error, unless the join `skips_mismatches` and they are at most half of all utterances.
    """

    def __init__(self, columns: Sequence[Column], skips_mismatches: bool) -> None:
        self.columns = list(columns)
        self.lead: Column | None = None
        self.keys: pa.LargeStringArray | None = None
        self.is_mismatched: Array | None = None  # such an example may hold another's values
        self.strays = 0  # the number of keys that the leading column should have, but lacks
        self.skipped: dict[str, str] = {}  # key -> why it does not match
        self.unused: dict[str, int] = {}  # the number of allowed extra keys, by dataset

        keyed = [column for column in columns if column.keys is not None]
        if not keyed:
            # Recordings in a table have names, such as their paths, which then stand for keys.
            names = [column.names for column in columns if isinstance(column, ArrayColumn)]
            self.keys = next((each for each in names if each is not None), None)
            return
        strict = [column for column in keyed if not column.source.allows_extra_keys]
        self.lead = lead = (strict or keyed)[0]
        self.keys = lead.keys
        self.is_mismatched = np.zeros(lead.size, bool)
        self.columns = [self._in_order_of(lead, column, self.is_mismatched) for column in columns]
        self.columns = trimmed_within_tolerance(self.columns, self.is_mismatched)
        self._compare_frames(self.is_mismatched)
        self.strays = max(len(self.skipped) - int(self.is_mismatched.sum()), 0)
        _refuse_mismatches(self.skipped, lead.size + self.strays, skips_mismatches)

    def skip(self, mask: Array, whys: Mapping[str, str]) -> None:
        """Leave out further examples as mismatches. `whys` is by their names."""
        self.is_mismatched = mask if self.is_mismatched is None else self.is_mismatched | mask
        self.skipped.update(whys)

    def _in_order_of(self, lead: Column, column: Column, is_mismatched: Array) -> Column:
        if column.keys is None or column.keys.equals(lead.keys):
            return column
        _refuse_repeated_keys(lead)
        _refuse_repeated_keys(column)
        places = np.asarray(pc.index_in(lead.keys, value_set=column.keys).fill_null(-1))
        is_missing = places < 0
        if lead.size and is_missing.all():
            raise DataError(
                f"{lead.source} and {column.source} have no key in common: their first keys are "
                f"{_first_key(lead)} and {_first_key(column)}. A plain list of HTK files keeps "
                "their folders in its keys, unless it has 'strip_folders'."
            )
        is_mismatched |= is_missing
        for key in pc.filter(lead.keys, is_missing).to_pylist():
            self.skipped.setdefault(key, f"is missing from {column.source}")
        extra_keys = column.keys.filter(pc.invert(pc.is_in(column.keys, value_set=lead.keys)))
        if not column.source.allows_extra_keys:
            why = f"is in {column.source} but missing from {lead.source}"
            for key in extra_keys.to_pylist():
                self.skipped.setdefault(key, why)
        elif len(extra_keys):
            self.unused[column.name] = len(extra_keys)
        return column.taken(np.maximum(places, 0))

    def _compare_frames(self, is_mismatched: Array) -> None:
        """Datasets that are frame-aligned must give each utterance as many frames."""
        framed = [(c.source, c.frames) for c in self.columns if c.frames is not None]
        if not framed:
            return
        (first, expected), *others = framed
        for source, frames in others:
            if not len(frames) == len(expected) == len(is_mismatched):
                continue  # the corpus has an error for columns of unequal size
            places = np.flatnonzero((frames != expected) & ~is_mismatched)
            is_mismatched[places] = True
            for place, key in zip(places, pc.take(self.keys, places).to_pylist(), strict=True):
                why = f"has {expected[place]} frames in {first} but {frames[place]} in {source}"
                self.skipped.setdefault(key, why)


def _load_all(sources: Sequence[Source], store: Store) -> list[Column]:
    for source in sources:
        for file in source.files:
            file.stamp()  # a missing file should not wait for the others to be read
    early = [source for source in sources if not source.needs_other_columns]
    late = [source for source in sources if source.needs_other_columns]
    with thread_pool(store.threads) as pool:
        first = list(pool.map(lambda source: source.load(store), early))
        second = list(pool.map(lambda source: source.after_seeing(first).load(store), late))
    by_name = {column.name: column for column in (*first, *second)}
    return [by_name[source.name] for source in sources]


def _refuse_unequal_sizes(columns: Sequence[Column]) -> None:
    first, *others = columns
    for other in others:
        if other.size != first.size:
            difference = unequal_files(first, other)
            raise unequal_sizes_error(
                first.source, first.size, other.source, other.size, difference
            )


def unequal_sizes_error(
    first: Source, size: int, other: Source, other_size: int, difference: str | None
) -> DataError:
    """The error for datasets that are paired by position. `difference` names an unequal file."""
    return DataError(
        f"Aligned datasets differ in length: {first} has {size} {first.unit} and {other} has "
        f"{other_size} {other.unit}, so {other.unit.removesuffix('s')} {min(size, other_size) + 1} "
        "has no partner" + (f"; {difference}" if difference else "")
    )


def _refuse_repeated_keys(column: Column) -> None:
    assert column.keys is not None
    first_places = np.asarray(pc.index_in(column.keys, value_set=column.keys))
    is_repeat = first_places != np.arange(column.size)
    if is_repeat.any():
        place = int(is_repeat.argmax())
        raise DataError(
            f"{column.source} cannot be joined by key: its examples {first_places[place] + 1} and "
            f"{place + 1} both have the key {quoted(column.keys[place].as_py())}"
        )


def _first_key(column: Column) -> str:
    return quoted(column.keys[0].as_py()) if column.keys else "none"


def _advice(mismatches: int, total: int, skips_mismatches: bool) -> str | None:
    """What to do about so many mismatches, or None if they can be skipped."""
    if 2 * mismatches > total:
        return "Over half cannot be skipped; check that the files belong together."
    if mismatches and not skips_mismatches:
        return f"Set '{MISMATCH}' to 'skip' to leave them out."
    return None


def _refuse_mismatches(skipped: dict[str, str], total: int, skips_mismatches: bool) -> None:
    advice = _advice(len(skipped), total, skips_mismatches)
    if advice is None:
        return
    key, why = next(iter(skipped.items()))
    raise DataError(
        f"{len(skipped)} of {total} utterances do not match: {quoted(key)} {why}. {advice} "
        f"A dataset's 'allow_extra_keys', 'frame_aligned' and '{TOLERANCE}' say what has to match."
    )
