"""Where a text, scalar or label dataset finds its examples: lines, a table's column or a list."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.corpus.locations import Locations
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Function
from tfseq.io.files import File, list_files
from tfseq.io.lines import LineBlock, read_line_blocks
from tfseq.sources.streams import SharedRead
from tfseq.sources.tables.cells import (
    Cells,
    Examples,
    Places,
    RawCells,
    Rows,
    TableFormat,
    is_empty,
    list_items,
    string_bytes,
    strings_of,
)
from tfseq.sources.tables.json_files import holds_array
from tfseq.sources.tables.preprocess import IS_DROPPED, NotedBlock, Preprocess, Step
from tfseq.sources.tables.readers import read_table
from tfseq.sources.tables.shapes import Shape, Wanted, shaped
from tfseq.store.cache import Entries, Store
from tfseq.store.cache_file import Pieces
from tfseq.store.threads import map_in_order
from tfseq.warning_log import warn

Arrays = dict[str, Array]

# Every cache entry has these arrays, beside those that are made of the values.
_NO_NOTES: Arrays = {
    "key_bytes": np.zeros(0, np.uint8),  # empty where there are no keys
    "key_sizes": np.zeros(0, np.int64),
    "is_null": np.zeros(0, bool),  # empty unless nulls are skipped
    "run_counts": np.zeros(0, np.int64),  # these three are the runs of `Locations`
    "run_files": np.zeros(0, np.int64),
    "run_numbers": np.zeros(0, np.int64),
}

# Values are cut into blocks of about this size. It exceeds a block of lines, which so stays whole.
_BLOCK_BYTES = 2 << 20
_ITEM_BYTES = 8  # what an item of a list counts for


@dataclass(frozen=True, kw_only=True, eq=False)
class StringSource(Source):
    """A dataset whose examples are written as strings: texts, numbers or labels."""

    origin: Origin
    max_line_bytes: int

    @property
    def preprocess(self) -> Function | None:
        """The user's function, if the dataset has one."""
        return self.origin.preprocess.function if self.origin.preprocess else None

    def nulls(self, arrays: Mapping[str, Array]) -> Arrays:
        """Return masks of the examples that have no value, under the hparams that drop them."""
        masks = {"on_null": arrays["is_null"], "preprocess": arrays.get(IS_DROPPED, ())}
        return {self.hparam_path(key): np.asarray(mask) for key, mask in masks.items() if len(mask)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin(ABC):
    """Yields a dataset's examples in blocks.

    The blocks are the same at every reading, so that a killed preparation can go on by their count.
    """

    files: tuple[File, ...] = ()
    is_keyed: bool = False
    preprocess: Preprocess | None = None  # applied to the blocks as they are loaded

    @property
    def raw(self) -> Origin:
        """The same origin without `preprocess`."""
        return replace(self, preprocess=None) if self.preprocess else self

    @property
    @abstractmethod
    def recipe(self) -> list[object]:
        """What the blocks depend on besides the files, as JSON. It names the cache entry."""

    @property
    def unit(self) -> str:
        """What the examples are numbered by in their files."""
        return "line"

    @property
    def ends_in_plain_line(self) -> bool:
        """True if the last example is the files' last line, even where that is blank."""
        return False

    @abstractmethod
    def blocks(self) -> Iterator[Examples]:
        """Yield all examples in order, as they are before `preprocess`."""

    def preprocessed_blocks(self, processes: int) -> Iterator[Examples]:
        """Yield the blocks as a dataset's parser gets them, for callers that need no cache."""
        with self._preprocessing(processes) as preprocessed:
            for block, _ in preprocessed((block, {}) for block in self.blocks()):
                yield block

    def finish(self) -> None:  # noqa: B027
        """Called once the dataset is loaded, even if it came from the cache without any block."""

    def open(self, store: Store) -> Entries:
        """Return the cache entries of these examples."""
        entries = store.open(self.files)
        return self.preprocess.entries(entries) if self.preprocess else entries

    def load_blocks(
        self,
        entries: Entries,
        recipe: Sequence[object],
        convert: Callable[[Iterable[Examples]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> Arrays:
        """Call `Entries.load_blocks` on the blocks, and store their keys, nulls and locations."""

        def convert_run(noted_blocks: Iterable[NotedBlock]) -> Pieces:
            all_notes = list(_NO_NOTES.items())

            def blocks() -> Iterator[Examples]:
                for block, notes in noted_blocks:
                    all_notes.extend(notes.items())
                    yield block

            yield from convert(blocks())
            yield from all_notes

        return self._load(entries, recipe, convert_run, begin)

    def load_each(
        self,
        entries: Entries,
        recipe: Sequence[object],
        convert: Callable[[Examples], Arrays],
        empty: Arrays,
    ) -> Arrays:
        """Like `load_blocks`, where each block is converted on its own, in parallel.

        `empty` is the result for no blocks, and fixes the arrays' order and dtypes.
        """

        def convert_noted(noted_block: NotedBlock) -> Arrays:
            block, notes = noted_block
            return convert(block) | notes

        def convert_run(noted_blocks: Iterable[NotedBlock]) -> Pieces:
            yield from (empty | _NO_NOTES).items()
            for arrays in map_in_order(convert_noted, noted_blocks, entries.threads):
                yield from arrays.items()

        return self._load(entries, recipe, convert_run, begin=lambda _: None)

    def _load(
        self,
        entries: Entries,
        recipe: Sequence[object],
        convert_run: Callable[[Iterable[NotedBlock]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> Arrays:
        """Preprocessing is part of converting, so the blocks that a killed process did skip it."""
        with self._preprocessing(entries.threads) as preprocessed:
            arrays = entries.load_blocks(
                [*recipe, *self.recipe],
                self._noted_blocks,
                lambda run: convert_run(preprocessed(run)),
                begin,
            )
        self.finish()
        return arrays

    def _preprocessing(self, processes: int) -> AbstractContextManager[Step]:
        return self.preprocess.on_every_core(processes) if self.preprocess else nullcontext(iter)

    def locations(self, arrays: Mapping[str, Array]) -> Locations | None:
        """Return the file and line or row of every loaded example. A list has none."""
        if not self.files:
            return None
        runs = arrays["run_counts"], arrays["run_files"], arrays["run_numbers"]
        return Locations(self.files, self.unit, *runs)

    def keys(self, arrays: Mapping[str, Array]) -> pa.Array | None:
        """Return the keys of the loaded examples, if they have any. A repeated key is an error."""
        if not self.is_keyed:
            return None
        keys = strings_of(arrays["key_bytes"], arrays["key_sizes"])
        if len(pc.unique(keys)) == len(keys):
            return keys
        first_with_key = np.asarray(pc.index_in(keys, value_set=keys))
        repeat = int((first_with_key != np.arange(len(keys))).argmax())
        path, _ = self._place(arrays, repeat).rsplit(", ", 1)
        first_path, where = self._place(arrays, first_with_key[repeat]).rsplit(", ", 1)
        if first_path != path:
            where += f" of {first_path}"
        raise self.error(arrays, repeat, f"the key {quoted(keys[repeat].as_py())} repeats {where}")

    def error(self, arrays: Mapping[str, Array], example: int, problem: str) -> DataError:
        """Return the error for one of the loaded examples."""
        return DataError(f"{self._place(arrays, example)}: {problem}")

    def _place(self, arrays: Mapping[str, Array], example: int) -> str:
        """Return a name such as "train.csv, line 3"."""
        locations = self.locations(arrays)
        assert locations is not None
        return locations.names(np.array([example]))[0]

    def _noted_blocks(self) -> Iterator[NotedBlock]:
        """Yield each block with its part of the arrays in `_NO_NOTES`."""
        file_index = 0
        last_number = 0
        for block in self.blocks():
            notes = _keys_and_nulls(block)
            if self.files and len(block):
                path, numbers, counts = _runs(block)
                if numbers[0] <= last_number:  # a new file, even if it is the same one again
                    file_index += 1
                while self.files[file_index].path != path:
                    file_index += 1
                last_number = numbers[-1] + counts[-1] - 1
                notes["run_counts"] = counts
                notes["run_files"] = np.full(len(counts), file_index, np.int64)
                notes["run_numbers"] = numbers
            yield block, notes


@dataclass(frozen=True, kw_only=True, eq=False)
class Lines(Origin):
    """Files with one example on each line, which starts with its key if `is_keyed`."""

    max_line_bytes: int

    @property
    def recipe(self) -> list[object]:
        return ["lines", self.max_line_bytes, self.is_keyed]

    @property
    def ends_in_plain_line(self) -> bool:
        return not self.is_keyed

    def blocks(self) -> Iterator[Examples]:
        blocks = read_line_blocks(self.files, self.max_line_bytes)
        return map(_split_off_keys, blocks) if self.is_keyed else blocks


@dataclass(frozen=True, kw_only=True, eq=False)
class _NullableOrigin(Origin):
    """An origin whose values may be null."""

    data_type: str  # "text", "label", "int" or "float"
    on_null: str  # "error", "skip" or "empty"
    wanted: tuple[Wanted, ...] = (Wanted(""),)

    def _find_nulls(self, cells: Cells, wanted: Wanted) -> Array:
        """Return a mask of the cells without a value. Only a text may be blank."""
        if wanted.shape is not Shape.TEXT:
            return np.asarray(cells.values.is_null())
        if self.data_type == "text":
            is_null = np.asarray(cells.values.is_null())
        else:
            is_null = is_empty(pc.utf8_trim_whitespace(cells.values))
        if self.data_type in ("text", "label"):
            # pandas writes NaN for whatever is missing.
            return is_null if cells.is_nan is None else is_null | cells.is_nan
        if self.on_null == "skip":  # otherwise a float may be NaN, and `on_non_finite` decides
            is_nan = pc.match_substring_regex(cells.values, r"(?i)^\s*[+-]?nan\s*$")
            return is_null | np.asarray(is_nan.fill_null(False))
        return is_null

    def _blocks_of(
        self, columns: Sequence[RawCells], keys: pa.Array | None = None
    ) -> Iterator[Cells]:
        """Shape the wanted columns, apply `on_null`, and cut the rows into blocks."""
        places = columns[0].places
        arrays = []
        lacks_value = np.zeros(len(places.numbers), bool)
        for raw, wanted in zip(columns, self.wanted, strict=True):
            cells = shaped(raw, wanted.shape)
            is_null = self._find_nulls(cells, wanted)
            if not is_null.any():
                arrays.append(cells.values)
            elif wanted.is_optional:
                arrays.append(pc.if_else(is_null, None, cells.values))
            elif self.on_null == "error":
                raise cells.error(int(is_null.argmax()), self._no_value(raw.name))
            else:
                arrays.append(pc.if_else(is_null, wanted.shape.empty, cells.values))
                lacks_value |= is_null
        left_out = lacks_value if self.on_null == "skip" else None
        return _cut_into_blocks(Cells(arrays[0], places, keys, left_out, others=tuple(arrays[1:])))

    def _no_value(self, name: str) -> str:
        or_empty = ", or to 'empty' for an empty text" if self.data_type == "text" else ""
        what = f"the row's {name}" if self.files else name
        return f"{what} has no value. Set 'on_null' to 'skip' to leave it out{or_empty}."


@dataclass(frozen=True, kw_only=True, eq=False)
class Listed(_NullableOrigin):
    """The examples in the hparam `values`, which errors call `name`."""

    values: pa.Array | Sequence[object]
    others: tuple[Sequence[object], ...] = ()  # those of the further wanted columns
    name: str

    @property
    def recipe(self) -> list[object]:
        return []

    def open(self, store: Store) -> Entries:
        # They are never cached, since no file would show that an entry is out of date.
        return replace(store, folder=False).open(())

    def blocks(self) -> Iterator[Cells]:
        places = Places(self.name, np.arange(len(self.values)), "index")
        columns = []
        for values, wanted in zip((self.values, *self.others), self.wanted, strict=True):
            name = f"the item's {quoted(wanted.name)}" if len(self.wanted) > 1 else "the item"
            columns.append(RawCells(values, places, name))
        return self._blocks_of(columns)

    def _place(self, arrays: Mapping[str, Array], example: int) -> str:
        return f"{self.name}, index {example}"


@dataclass(frozen=True, kw_only=True, eq=False)
class TableColumn(_NullableOrigin):
    """The wanted columns of some tables, with keys from `key_column` if that is set."""

    table_format: TableFormat
    key_column: str | None
    shared: SharedRead[RawCells] | None = None  # set by `sharing_tables`

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns to read."""
        names = tuple(wanted.name for wanted in self.wanted)
        return names if self.key_column is None else (*names, self.key_column)

    @property
    def recipe(self) -> list[object]:
        recipe = ["table", *astuple(self.table_format), self.columns, self.on_null]
        if self._is_one_text:
            return recipe
        return [*recipe, [(wanted.shape.name, wanted.is_optional) for wanted in self.wanted]]

    @property
    def raw(self) -> Origin:
        return replace(self, preprocess=None, shared=None) if self.preprocess else self

    @property
    def _is_one_text(self) -> bool:
        return [wanted.shape for wanted in self.wanted] == [Shape.TEXT]

    @property
    def unit(self) -> str:
        if self.table_format.name == "json":
            units = {"element" if holds_array(file) else "line" for file in self.files}
            return " or ".join(sorted(units))
        if self.table_format.name == "tar":
            return "sample"
        return "row" if self.table_format.name in ("parquet", "arrow") else "line"

    def blocks(self) -> Iterator[Cells]:
        blocks = self._read_blocks()
        is_text = self.data_type == "text" and self._is_one_text
        return self._warning_of_blanks(blocks) if is_text else blocks

    def finish(self) -> None:
        if self.shared:
            self.shared.leave(self)

    def _read_blocks(self) -> Iterator[Cells]:
        for rows in self._rows():
            keys = None
            if self.key_column is not None:
                key_cells = rows[self.key_column]
                keys = pc.utf8_trim_whitespace(shaped(key_cells, Shape.TEXT).values)
                if (lacks_key := is_empty(keys)).any():
                    raise key_cells.error(int(lacks_key.argmax()), "holds no key")
            yield from self._blocks_of([rows[wanted.name] for wanted in self.wanted], keys)

    def _warning_of_blanks(self, blocks: Iterator[Cells]) -> Iterator[Cells]:
        """Pass the blocks on. Then warn if all texts were empty, or all started with a blank."""
        rows = 0
        are_all_empty = self.on_null != "empty"
        is_delimited = self.table_format.name in ("csv", "tsv")
        are_all_indented = is_delimited and self.table_format.skip_blanks is None
        for block in blocks:
            rows += len(block)
            if are_all_empty:
                are_all_empty = bool(is_empty(pc.utf8_trim_whitespace(block.values)).all())
            if are_all_indented:
                are_all_indented = pc.all(pc.starts_with(block.values, " ")).as_py()
            yield block
        column = f"{list_files(self.files)}: the column {quoted(self.columns[0])}"
        if rows and are_all_empty:
            warn(
                f"{column} is empty in all {rows} rows. Check 'column', or set 'on_null' to "
                "'empty' if that is meant."
            )
        elif rows > 1 and are_all_indented:
            warn(
                f"{column} starts with a blank in all {rows} rows. Set 'skip_blanks' to true to "
                "drop the blanks after delimiters, or to false to keep them."
            )

    def _rows(self) -> Iterator[Rows]:
        read = partial(read_table, self.files, self.table_format)
        if self.shared is None:
            return read(self.columns)
        # Rows of files that have since changed must not be cached as those of the new files.
        return self.shared.blocks(self, read, version=[file.stamp() for file in self.files])


def sharing_tables(sources: Sequence[Source]) -> list[Source]:
    """Return the sources, of which those with columns of the same tables now share one read."""
    reads: dict[tuple[tuple[File, ...], TableFormat], SharedRead[RawCells]]
    reads = defaultdict(SharedRead)

    def sharing(source: Source) -> Source:
        origin = getattr(source, "origin", None)
        if not isinstance(origin, TableColumn):
            return source
        shared = reads[origin.files, origin.table_format]
        origin = replace(origin, shared=shared)
        shared.join(origin, origin.columns)
        return replace(source, origin=origin)  # type: ignore[call-arg]

    return [sharing(source) for source in sources]


def _cut_into_blocks(cells: Cells) -> Iterator[Cells]:
    sizes = np.ones(len(cells), np.int64)
    for values in cells.columns:
        if isinstance(values, pa.LargeListArray):
            sizes += _ITEM_BYTES * list_items(values)[1]
        else:
            sizes += string_bytes(values)[1]
    block_numbers = np.cumsum(sizes) // _BLOCK_BYTES
    starts = np.flatnonzero(np.diff(block_numbers, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(cells)]):
        yield cells.part(start, stop)


def _split_off_keys(block: LineBlock) -> Cells:
    """Parse lines of a key, whitespace and a value, which may be empty. Skip blank lines."""
    lines = pc.utf8_trim_whitespace(block.strings())
    filled = np.flatnonzero(~is_empty(lines))
    fields = pc.utf8_split_whitespace(lines.take(filled), max_splits=1)
    values = pc.binary_join(pc.list_slice(fields, 1), pa.scalar("", pa.large_string()))
    return Cells(values, Places(block.path, block.first_line + filled), pc.list_element(fields, 0))


def _runs(block: Examples) -> tuple[str, Array, Array]:
    """Return a block's file, and the first number and the size of each run of adjacent examples."""
    if isinstance(block, LineBlock):
        return block.path, np.array([block.first_line], np.int64), np.array([len(block)], np.int64)
    numbers = block.places.numbers
    starts = np.append(0, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return block.places.path, numbers[starts], np.diff(starts, append=len(numbers))


def _keys_and_nulls(block: Examples) -> Arrays:
    arrays: Arrays = {}
    if isinstance(block, Cells):
        if block.keys is not None:
            arrays["key_bytes"], arrays["key_sizes"] = string_bytes(block.keys)
        if block.is_null is not None:
            arrays["is_null"] = block.is_null
    return arrays
