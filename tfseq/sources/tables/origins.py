"""Where a text, scalar or label dataset finds its examples."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, Stamp
from tfseq.io.lines import read_line_blocks
from tfseq.sources.tables.cells import (
    Cells,
    Examples,
    Places,
    Rows,
    TableFormat,
    is_empty,
    keyed_cells,
    string_bytes,
    strings_of,
)
from tfseq.sources.tables.readers import read_table
from tfseq.store.cache import Entries, Store
from tfseq.store.cache_file import Pieces

Arrays = dict[str, Array]

_NO_NOTES: Arrays = {
    "key_bytes": np.zeros(0, np.uint8),
    "key_sizes": np.zeros(0, np.int64),
    "is_null": np.zeros(0, bool),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin(ABC):
    """Examples in blocks, which come the same at every reading."""

    files: tuple[File, ...] = ()
    is_keyed: bool = False

    @property
    @abstractmethod
    def recipe(self) -> list[Any]:
        """What the blocks depend on beside the files."""

    @abstractmethod
    def blocks(self) -> Iterator[Examples]:
        """All examples in order."""

    def finish(self) -> None:  # noqa: B027
        """Called once the dataset is loaded, whether or not its blocks were asked for."""

    def open(self, store: Store) -> Entries:
        """What is kept of these examples."""
        return store.open(self.files)

    def load_blocks(
        self,
        entries: Entries,
        recipe: list[Any],
        convert: Callable[[Iterable[Examples]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> Arrays:
        """`Entries.load_blocks`, which keeps the keys and nulls as well."""

        def pieces(blocks: Iterable[Examples]) -> Pieces:
            notes = list(_NO_NOTES.items())

            def noted(block: Examples) -> Examples:
                notes.extend(_notes(block).items())
                return block

            yield from convert(map(noted, blocks))
            yield from notes

        arrays = entries.load_blocks([*recipe, *self.recipe], self.blocks, pieces, begin)
        self.finish()
        return arrays

    def load_each(
        self,
        entries: Entries,
        recipe: list[Any],
        convert: Callable[[Examples], Arrays],
        empty: Arrays,
    ) -> Arrays:
        """`Entries.load_each`, which keeps the keys and nulls as well."""
        arrays = entries.load_each(
            [*recipe, *self.recipe],
            self.blocks,
            lambda block: convert(block) | _notes(block),
            empty | _NO_NOTES,
        )
        self.finish()
        return arrays

    def keys(self, arrays: Mapping[str, Array]) -> Any:
        """The keys of loaded examples, or None. No two may be the same."""
        if not self.is_keyed:
            return None
        keys = strings_of(arrays["key_bytes"], arrays["key_sizes"])
        if len(pc.unique(keys)) == len(keys):
            return keys
        firsts = np.asarray(pc.index_in(keys, value_set=keys))
        again = int((firsts != np.arange(len(keys))).argmax())
        (own, index), (other, first) = self._find(again), self._find(firsts[again])
        where = other.name(first) + f" of {printable(other.path)}" * (other.path != own.path)
        raise own.error(index, f"the key {quoted(keys[again].as_py())} repeats {where}")

    def error(self, example: int, problem: str) -> DataError:
        """The error for an example that is loaded already."""
        places, index = self._find(example)
        return places.error(index, problem)

    def _find(self, example: int) -> tuple[Places, int]:
        """Only errors need to know where an example was, so they read up to it again."""
        for block in self.blocks():
            if example < len(block):
                return Cells.of(block).places, example
            example -= len(block)
        raise DataError(f"{self.files[-1]}: changed while it was being read")


@dataclass(frozen=True, kw_only=True, eq=False)
class Lines(Origin):
    """An example a line, after its key if `is_keyed`."""

    max_line_bytes: int

    @property
    def recipe(self) -> list[Any]:
        return ["lines", self.max_line_bytes, self.is_keyed]

    def blocks(self) -> Iterator[Examples]:
        blocks = read_line_blocks(self.files, self.max_line_bytes)
        return map(keyed_cells, blocks) if self.is_keyed else blocks


@dataclass(frozen=True, kw_only=True, eq=False)
class WrittenSource(Source):
    """A dataset whose examples are written as strings."""

    origin: Origin
    max_line_bytes: int

    def nulls(self, arrays: Mapping[str, Array]) -> Arrays:
        """What the column rejects for having no value."""
        return {self.hparam_path("on_null"): arrays["is_null"]} if len(arrays["is_null"]) else {}


def _notes(block: Examples) -> Arrays:
    notes: Arrays = {}
    if isinstance(block, Cells):
        if block.keys is not None:
            notes["key_bytes"], notes["key_sizes"] = string_bytes(block.keys)
        if block.is_null is not None:
            notes["is_null"] = block.is_null
    return notes


_BLOCK_BYTES = 2 << 20  # more than a block of lines, which so stays whole


@dataclass(frozen=True, kw_only=True, eq=False)
class _Values(Origin):
    """Values that may be null. For all but text, a blank value is null too."""

    is_text: bool
    on_null: str

    def _blocks_of(self, values: Any, keys: Any, places: Places, what: str) -> Iterator[Cells]:
        is_null = np.asarray(values.is_null()) if self.is_text else _is_blank(values)
        if is_null.any() and self.on_null == "error":
            or_empty = ", or to 'empty' for an empty text" * self.is_text
            problem = f"{what} has no value. Set 'on_null' to 'skip' to leave it out{or_empty}."
            raise places.error(int(is_null.argmax()), problem)
        values = values.fill_null("")
        block = np.cumsum(string_bytes(values)[1] + 1) // _BLOCK_BYTES
        starts = np.flatnonzero(np.diff(block, prepend=-1)).tolist()
        for part in (slice(*pair) for pair in pairwise([*starts, len(values)])):
            yield Cells(
                values[part],
                replace(places, numbers=places.numbers[part]),
                None if keys is None else keys[part],
                is_null[part] if self.on_null == "skip" else None,
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed(_Values):
    """The strings of an Arrow array, which the hparam `name` gave."""

    values: Any
    name: str

    @property
    def recipe(self) -> list[Any]:
        return []

    def open(self, store: Store) -> Entries:
        # No file would tell whether a kept entry is of these values.
        return replace(store, folder=False).open(())

    def blocks(self) -> Iterator[Cells]:
        places = Places(self.name, np.arange(len(self.values)), "index")
        return self._blocks_of(self.values, None, places, "the item")


@dataclass(frozen=True, kw_only=True, eq=False)
class TableColumn(_Values):
    """A column of some tables."""

    form: TableFormat
    column: str
    key_column: str | None
    shared: SharedReading | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it needs."""
        return (self.column,) if self.key_column is None else (self.column, self.key_column)

    @property
    def recipe(self) -> list[Any]:
        return ["table", *astuple(self.form), self.columns, self.on_null]

    def blocks(self) -> Iterator[Cells]:
        shared = self.shared and self.shared.claim(self)
        for rows in shared or read_table(self.files, self.form, self.columns):
            keys = None
            if self.key_column is not None:
                keys = pc.utf8_trim_whitespace(rows.columns[self.key_column])
                for index in np.flatnonzero(is_empty(keys))[:1].tolist():
                    raise rows.places.error(index, f"{quoted(self.key_column)} holds no key")
            values, what = rows.columns[self.column], f"the row's {quoted(self.column)}"
            yield from self._blocks_of(values, keys, rows.places, what)

    def finish(self) -> None:
        if self.shared:
            self.shared.release(self)


class SharedReading:
    """One pass over a table. Whoever needs a block first reads it for the others too."""

    def __init__(self) -> None:
        self._queues: dict[TableColumn, deque[Rows]] = {}
        self._claimed: set[TableColumn] = set()
        self._lock = threading.Lock()
        self._rows: Iterator[Rows] | None = None
        self._stamps: list[Stamp] = []
        self._failure: BaseException | None = None

    def join(self, column: TableColumn) -> TableColumn:
        """The column as one that takes part."""
        joined = replace(column, shared=self)
        self._queues[joined] = deque()
        return joined

    def claim(self, column: TableColumn) -> Iterator[Rows] | None:
        """The column's rows; or None if it has had them, or if the files have changed since."""
        stamps = [file.stamp() for file in column.files]
        with self._lock:
            if column in self._claimed or column not in self._queues:
                return None
            self._claimed.add(column)
            if self._rows is None:
                names = dict.fromkeys(name for each in self._queues for name in each.columns)
                self._rows, self._stamps = read_table(column.files, column.form, [*names]), stamps
            return (
                self._taking(self._queues[column], self._rows) if stamps == self._stamps else None
            )

    def release(self, column: TableColumn) -> None:
        """Hold no more rows for the column."""
        with self._lock:
            self._queues.pop(column, None)

    def _taking(self, queue: deque[Rows], source: Iterator[Rows]) -> Iterator[Rows]:
        while queue or self._read_on(queue, source):
            yield queue.popleft()

    def _read_on(self, queue: deque[Rows], source: Iterator[Rows]) -> bool:
        with self._lock:
            if queue:
                return True
            if self._failure:  # the source then seems to have ended, which it has not
                raise self._failure
            try:
                rows = next(source, None)
            except BaseException as error:
                self._failure = error
                raise
            if rows is not None:
                for column, own in self._queues.items():
                    own.append(Rows({n: rows.columns[n] for n in column.columns}, rows.places))
            return rows is not None


def sharing_tables(sources: Sequence[Source]) -> list[Source]:
    """The sources, of which those with columns of the same tables read them together."""
    readings: dict[Any, SharedReading] = {}

    def sharing(source: Source) -> Source:
        if not (isinstance(source, WrittenSource) and isinstance(source.origin, TableColumn)):
            return source
        reading = readings.setdefault((source.files, source.origin.form), SharedReading())
        return replace(source, origin=reading.join(source.origin))

    return list(map(sharing, sources))


def _is_blank(values: Any) -> Any:
    return is_empty(pc.utf8_trim_whitespace(values))
