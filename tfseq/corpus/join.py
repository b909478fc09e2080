"""Columns aligned into one corpus: by key where they have keys, and otherwise by position."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Source
from tfseq.errors import DataError, quoted
from tfseq.store.cache import Store


class Corpus:
    """Columns of one size, by name. Example `i` is the `i`-th entry of each."""

    def __init__(self, sources: Sequence[Source], store: Store, skips_mismatches: bool) -> None:
        self.join = join_by_key(_loaded(sources, store), skips_mismatches)
        first, *others = self.join.columns
        for other in others:
            if other.size != first.size:
                raise DataError(
                    f"Aligned datasets differ in length: {first.source} has {first.size} "
                    f"{first.source.unit} and {other.source} has {other.size} {other.source.unit}, "
                    f"so {other.source.unit[:-1]} {min(first.size, other.size) + 1} has no partner"
                )
        joined = {column.name: column for column in self.join.columns}
        self.columns = {name: c.source.aligned(c, joined) for name, c in joined.items()}
        self.size = first.size


def _loaded(sources: Sequence[Source], store: Store) -> list[Column]:
    for source in sources:
        for file in source.files:
            file.stamp()  # a missing file should not wait for the others to be read
    with ThreadPoolExecutor(store.threads) as pool:
        early = list(
            pool.map(lambda s: s.load(store), (s for s in sources if not s.needs_other_columns))
        )
        late = pool.map(
            lambda s: s.after_seeing(early).load(store),
            (s for s in sources if s.needs_other_columns),
        )
        by_name = {column.name: column for column in (*early, *late)}
    return [by_name[source.name] for source in sources]


MISMATCH = "on_mismatch"


@dataclass(eq=False)
class Join:
    """Columns in the order of the leading one, which is the first that allows no extra keys."""

    columns: list[Column]
    keys: Any = None
    is_mismatched: Array | None = None  # such an example holds another's values
    strays: int = 0  # keys that the leading column lacks, though it should not
    skipped: dict[str, str] = field(default_factory=dict)  # key -> why
    unused: dict[str, int] = field(default_factory=dict)  # allowed extra keys, by dataset


def join_by_key(columns: Sequence[Column], skips: bool) -> Join:
    """A mismatch is an error, unless the join `skips` them and they are at most half."""
    keyed = [column for column in columns if column.keys is not None]
    if not keyed:
        return Join(list(columns))
    lead = min(keyed, key=lambda column: column.source.allows_extra_keys)
    join, is_mismatched = Join([], lead.keys), np.zeros(lead.size, bool)

    def note(places: Array, keys: Any, whys: Iterable[str]) -> None:
        for key, why in zip(keys.take(places).to_pylist(), whys, strict=False):
            join.skipped.setdefault(key, why)

    for column in columns:
        if column.keys is None or column.keys.equals(lead.keys):
            join.columns.append(column)
            continue
        _refuse_repeats(lead, column)
        places = np.asarray(pc.index_in(lead.keys, value_set=column.keys).fill_null(-1))
        is_mismatched |= places < 0
        note(np.flatnonzero(places < 0), lead.keys, repeat(f"is missing from {column.source}"))
        extra = np.flatnonzero(~np.asarray(pc.is_in(column.keys, value_set=lead.keys)))
        if not column.source.allows_extra_keys:
            why = f"is in {column.source} but missing from {lead.source}"
            note(extra, column.keys, repeat(why))
        elif len(extra):
            join.unused[column.name] = len(extra)
        if lead.size and not (places >= 0).any():
            raise _no_common_key(lead, column)
        join.columns.append(column.taken(np.maximum(places, 0)))

    framed = [(c.source, c.frames) for c in join.columns if c.frames is not None]
    for source, frames in framed[1:]:
        if len(frames) == len(framed[0][1]) == lead.size:  # other sizes are the corpus's error
            differ = np.flatnonzero((frames != framed[0][1]) & ~is_mismatched)
            is_mismatched[differ] = True
            whys = (
                f"has {framed[0][1][i]} frames in {framed[0][0]} but {frames[i]} in {source}"
                for i in differ
            )
            note(differ, lead.keys, whys)
    join.is_mismatched = is_mismatched
    join.strays = max(len(join.skipped) - int(is_mismatched.sum()), 0)
    _refuse_mismatches(join.skipped, lead.size + join.strays, skips)
    return join


def _refuse_repeats(*columns: Column) -> None:
    for column in columns:
        firsts = np.asarray(pc.index_in(column.keys, value_set=column.keys))
        for place in np.flatnonzero(firsts != np.arange(column.size))[:1].tolist():
            raise DataError(
                f"{column.source} cannot be joined by key: its examples {firsts[place] + 1} and "
                f"{place + 1} both have the key {quoted(column.keys[place].as_py())}"
            )


def _no_common_key(lead: Column, other: Column) -> DataError:
    own, others = (quoted(c.keys[0].as_py()) if c.size else "none" for c in (lead, other))
    return DataError(
        f"{lead.source} and {other.source} have no key in common: their first keys are {own} "
        f"and {others}"
    )


def _refuse_mismatches(skipped: dict[str, str], total: int, skips: bool) -> None:
    is_most = 2 * len(skipped) > total
    if skipped and (is_most or not skips):
        key, why = next(iter(skipped.items()))
        advice = (
            "Over half cannot be skipped; check that the files belong together."
            if is_most
            else f"Set '{MISMATCH}' to 'skip' to leave them out."
        )
        raise DataError(
            f"{len(skipped)} of {total} utterances do not match: {quoted(key)} {why}. {advice} "
            "A dataset's 'allow_extra_keys' and 'frame_aligned' say what has to match."
        )
