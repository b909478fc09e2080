"""Where a text, scalar or label dataset finds its examples: lines, a table's column or a list."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File
from tfseq.io.lines import LineBlock, read_line_blocks
from tfseq.sources.streams import SharedRead
from tfseq.sources.tables.cells import (
    Cells,
    Examples,
    Places,
    Rows,
    TableFormat,
    is_empty,
    string_bytes,
    strings_of,
)
from tfseq.sources.tables.readers import read_table
from tfseq.store.cache import Entries, Store
from tfseq.store.cache_file import Pieces

Arrays = dict[str, Array]

# Every cache entry has these arrays. They stay empty where there are no keys or skipped nulls.
_NO_KEYS_OR_NULLS: Arrays = {
    "key_bytes": np.zeros(0, np.uint8),
    "key_sizes": np.zeros(0, np.int64),
    "is_null": np.zeros(0, bool),
}

# Values are cut into blocks of about this size. It exceeds a block of lines, which so stays whole.
_BLOCK_BYTES = 2 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class StringSource(Source):
    """A dataset whose examples are written as strings: texts, numbers or labels."""

    origin: Origin
    max_line_bytes: int

    def nulls(self, arrays: Mapping[str, Array]) -> Arrays:
        """Return a mask of the examples that have no value, under the hparam that drops them."""
        return {self.hparam_path("on_null"): arrays["is_null"]} if len(arrays["is_null"]) else {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin(ABC):
    """Yields a dataset's examples in blocks.

    The blocks are the same at every reading, so that a killed preparation can go on by their count.
    """

    files: tuple[File, ...] = ()
    is_keyed: bool = False

    @property
    @abstractmethod
    def recipe(self) -> list[object]:
        """What the blocks depend on besides the files, as JSON. It names the cache entry."""

    @abstractmethod
    def blocks(self) -> Iterator[Examples]:
        """Yield all examples in order."""

    def finish(self) -> None:  # noqa: B027
        """Called once the dataset is loaded, even if it came from the cache without any block."""

    def open(self, store: Store) -> Entries:
        """Return the cache entries of these examples."""
        return store.open(self.files)

    def load_blocks(
        self,
        entries: Entries,
        recipe: Sequence[object],
        convert: Callable[[Iterable[Examples]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> Arrays:
        """Call `Entries.load_blocks` on the blocks, and store their keys and nulls as well."""

        def convert_run(blocks: Iterable[Examples]) -> Pieces:
            keys_and_nulls = list(_NO_KEYS_OR_NULLS.items())

            def collect(block: Examples) -> Examples:
                keys_and_nulls.extend(_keys_and_nulls(block).items())
                return block

            yield from convert(map(collect, blocks))
            yield from keys_and_nulls

        arrays = entries.load_blocks([*recipe, *self.recipe], self.blocks, convert_run, begin)
        self.finish()
        return arrays

    def load_each(
        self,
        entries: Entries,
        recipe: Sequence[object],
        convert: Callable[[Examples], Arrays],
        empty: Arrays,
    ) -> Arrays:
        """Call `Entries.load_each` on the blocks, and store their keys and nulls as well."""
        arrays = entries.load_each(
            [*recipe, *self.recipe],
            self.blocks,
            lambda block: convert(block) | _keys_and_nulls(block),
            empty | _NO_KEYS_OR_NULLS,
        )
        self.finish()
        return arrays

    def keys(self, arrays: Mapping[str, Array]) -> pa.Array | None:
        """Return the keys of the loaded examples, if they have any. A repeated key is an error."""
        if not self.is_keyed:
            return None
        keys = strings_of(arrays["key_bytes"], arrays["key_sizes"])
        if len(pc.unique(keys)) == len(keys):
            return keys
        first_with_key = np.asarray(pc.index_in(keys, value_set=keys))
        repeat = int((first_with_key != np.arange(len(keys))).argmax())
        places, index = self._locate(repeat)
        first_places, first_index = self._locate(first_with_key[repeat])
        where = first_places.name(first_index)
        if first_places.path != places.path:
            where += f" of {printable(first_places.path)}"
        raise places.error(index, f"the key {quoted(keys[repeat].as_py())} repeats {where}")

    def error(self, example: int, problem: str) -> DataError:
        """Return the error for an example that is already loaded."""
        places, index = self._locate(example)
        return places.error(index, problem)

    def _locate(self, example: int) -> tuple[Places, int]:
        """Return the places of an example's block, and its index in that block.

        Only errors need places, so they are not stored and the files are read again.
        """
        for block in self.blocks():
            if example < len(block):
                return Cells.of(block).places, example
            example -= len(block)
        raise DataError(f"{self.files[-1]}: changed while it was being read")


@dataclass(frozen=True, kw_only=True, eq=False)
class Lines(Origin):
    """Files with one example on each line, which starts with its key if `is_keyed`."""

    max_line_bytes: int

    @property
    def recipe(self) -> list[object]:
        return ["lines", self.max_line_bytes, self.is_keyed]

    def blocks(self) -> Iterator[Examples]:
        blocks = read_line_blocks(self.files, self.max_line_bytes)
        return map(_split_off_keys, blocks) if self.is_keyed else blocks


@dataclass(frozen=True, kw_only=True, eq=False)
class _NullableOrigin(Origin):
    """An origin whose values may be null. For numbers and labels, a blank value is null too."""

    is_text: bool
    on_null: str  # "error", "skip" or "empty"

    def _blocks_of(self, cells: Cells, what: str) -> Iterator[Cells]:
        """Apply `on_null`, and cut the cells into blocks. `what` names a value in an error."""
        if self.is_text:
            is_null = np.asarray(cells.values.is_null())
        else:
            is_null = is_empty(pc.utf8_trim_whitespace(cells.values))
        if is_null.any() and self.on_null == "error":
            or_empty = ", or to 'empty' for an empty text" if self.is_text else ""
            problem = f"{what} has no value. Set 'on_null' to 'skip' to leave it out{or_empty}."
            raise cells.error(int(is_null.argmax()), problem)
        values = cells.values.fill_null("")
        _, sizes = string_bytes(values)
        block_numbers = np.cumsum(sizes + 1) // _BLOCK_BYTES
        starts = np.flatnonzero(np.diff(block_numbers, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(values)]):
            yield Cells(
                values[start:stop],
                replace(cells.places, numbers=cells.places.numbers[start:stop]),
                None if cells.keys is None else cells.keys[start:stop],
                is_null[start:stop] if self.on_null == "skip" else None,
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed(_NullableOrigin):
    """The examples in the hparam `values`, which errors call `name`."""

    values: pa.Array
    name: str

    @property
    def recipe(self) -> list[object]:
        return []

    def open(self, store: Store) -> Entries:
        # They are never cached, since no file would show that an entry is out of date.
        return replace(store, folder=False).open(())

    def blocks(self) -> Iterator[Cells]:
        places = Places(self.name, np.arange(len(self.values)), "index")
        return self._blocks_of(Cells(self.values, places), "the item")


@dataclass(frozen=True, kw_only=True, eq=False)
class TableColumn(_NullableOrigin):
    """One column of some tables, with keys from `key_column` if that is set."""

    table_format: TableFormat
    column: str
    key_column: str | None
    shared: SharedRead[Cells] | None = None  # set by `sharing_tables`

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns to read."""
        return (self.column,) if self.key_column is None else (self.column, self.key_column)

    @property
    def recipe(self) -> list[object]:
        return ["table", *astuple(self.table_format), self.columns, self.on_null]

    def blocks(self) -> Iterator[Cells]:
        for rows in self._rows():
            cells = rows[self.column]
            if self.key_column is not None:
                keys = pc.utf8_trim_whitespace(rows[self.key_column].values)
                if (lacks_key := is_empty(keys)).any():
                    problem = f"{quoted(self.key_column)} holds no key"
                    raise cells.error(int(lacks_key.argmax()), problem)
                cells = replace(cells, keys=keys)
            yield from self._blocks_of(cells, f"the row's {quoted(self.column)}")

    def finish(self) -> None:
        if self.shared:
            self.shared.leave(self)

    def _rows(self) -> Iterator[Rows]:
        read = partial(read_table, self.files, self.table_format)
        if self.shared is None:
            return read(self.columns)
        # Rows of files that have since changed must not be cached as those of the new files.
        return self.shared.blocks(self, read, version=[file.stamp() for file in self.files])


def sharing_tables(sources: Sequence[Source]) -> list[Source]:
    """Return the sources, of which those with columns of the same tables now share one read."""
    reads: dict[tuple[tuple[File, ...], TableFormat], SharedRead[Cells]] = defaultdict(SharedRead)

    def sharing(source: Source) -> Source:
        if not (isinstance(source, StringSource) and isinstance(source.origin, TableColumn)):
            return source
        shared = reads[source.files, source.origin.table_format]
        origin = replace(source.origin, shared=shared)
        shared.join(origin, origin.columns)
        return replace(source, origin=origin)

    return [sharing(source) for source in sources]


def _split_off_keys(block: LineBlock) -> Cells:
    """Parse lines of a key, whitespace and a value, which may be empty. Skip blank lines."""
    lines = pc.utf8_trim_whitespace(block.strings())
    filled = np.flatnonzero(~is_empty(lines))
    fields = pc.utf8_split_whitespace(lines.take(filled), max_splits=1)
    values = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return Cells(values, Places(block.path, block.first_line + filled), pc.list_element(fields, 0))


def _keys_and_nulls(block: Examples) -> Arrays:
    arrays: Arrays = {}
    if isinstance(block, Cells):
        if block.keys is not None:
            arrays["key_bytes"], arrays["key_sizes"] = string_bytes(block.keys)
        if block.is_null is not None:
            arrays["is_null"] = block.is_null
    return arrays
