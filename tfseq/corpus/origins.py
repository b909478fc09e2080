"""Where a text, scalar or label dataset finds its examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.corpus.store import Entries, Store
from tfseq.corpus.store_file import Pieces
from tfseq.errors import DataError, printable, quoted
from tfseq.formats.cells import Cells, Examples, Places, keyed_cells, string_bytes, strings_of
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks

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
        return {self.reason("on_null"): arrays["is_null"]} if len(arrays["is_null"]) else {}


def _notes(block: Examples) -> Arrays:
    notes: Arrays = {}
    if isinstance(block, Cells):
        if block.keys is not None:
            notes["key_bytes"], notes["key_sizes"] = string_bytes(block.keys)
        if block.is_null is not None:
            notes["is_null"] = block.is_null
    return notes
