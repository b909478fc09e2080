"""Aligning columns into one corpus: by key where they have keys, and otherwise by position."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Source
from tfseq.errors import DataError, quoted
from tfseq.store.cache import Store
from tfseq.warning_log import thread_pool

MISMATCH = "on_mismatch"  # the hparam that the report names for utterances that do not match


class Corpus:
    """Reads sources into columns of one size, by name. Example `i` is entry `i` of each."""

    def __init__(self, sources: Sequence[Source], store: Store, skips_mismatches: bool) -> None:
        self.join = Join(_load_all(sources, store), skips_mismatches)
        _refuse_unequal_sizes(self.join.columns)
        joined = {column.name: column for column in self.join.columns}
        self.columns = {
            name: column.source.aligned(column, joined) for name, column in joined.items()
        }
        self.size = self.join.columns[0].size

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


class Join:
    """Puts the columns that have keys into one order, and finds utterances that do not match.

    The order is that of the leading column: the first that allows no extra keys. A mismatch is
    an error, unless the join `skips_mismatches` and they are at most half of all utterances.
    """

    def __init__(self, columns: Sequence[Column], skips_mismatches: bool) -> None:
        self.columns = list(columns)
        self.keys: pa.LargeStringArray | None = None
        self.is_mismatched: Array | None = None  # such an example holds another one's values
        self.strays = 0  # the number of keys that the leading column should have, but lacks
        self.skipped: dict[str, str] = {}  # key -> why it does not match
        self.unused: dict[str, int] = {}  # the number of allowed extra keys, by dataset

        keyed = [column for column in columns if column.keys is not None]
        if not keyed:
            return
        strict = [column for column in keyed if not column.source.allows_extra_keys]
        self._lead = (strict or keyed)[0]
        self.keys = self._lead.keys
        self.is_mismatched = np.zeros(self._lead.size, bool)
        self.columns = [self._in_lead_order(column, self.is_mismatched) for column in columns]
        self._compare_frames(self.is_mismatched)
        self.strays = max(len(self.skipped) - int(self.is_mismatched.sum()), 0)
        _refuse_mismatches(self.skipped, self._lead.size + self.strays, skips_mismatches)

    def _in_lead_order(self, column: Column, is_mismatched: Array) -> Column:
        lead = self._lead
        if column.keys is None or column.keys.equals(lead.keys):
            return column
        _refuse_repeated_keys(lead)
        _refuse_repeated_keys(column)
        places = np.asarray(pc.index_in(lead.keys, value_set=column.keys).fill_null(-1))
        is_missing = places < 0
        if lead.size and is_missing.all():
            raise DataError(
                f"{lead.source} and {column.source} have no key in common: their first keys are "
                f"{_first_key(lead)} and {_first_key(column)}"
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
            if not len(frames) == len(expected) == self._lead.size:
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
            unit = other.source.unit
            raise DataError(
                f"Aligned datasets differ in length: {first.source} has {first.size} "
                f"{first.source.unit} and {other.source} has {other.size} {unit}, so "
                f"{unit.removesuffix('s')} {min(first.size, other.size) + 1} has no partner"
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


def _refuse_mismatches(skipped: dict[str, str], total: int, skips_mismatches: bool) -> None:
    if 2 * len(skipped) > total:
        advice = "Over half cannot be skipped; check that the files belong together."
    elif skipped and not skips_mismatches:
        advice = f"Set '{MISMATCH}' to 'skip' to leave them out."
    else:
        return
    key, why = next(iter(skipped.items()))
    raise DataError(
        f"{len(skipped)} of {total} utterances do not match: {quoted(key)} {why}. {advice} "
        "A dataset's 'allow_extra_keys' and 'frame_aligned' say what has to match."
    )
