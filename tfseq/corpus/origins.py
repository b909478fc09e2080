"""Where a text, scalar or label dataset finds its examples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.store import Entries
from tfseq.corpus.store_file import Pieces
from tfseq.formats.cells import Cells, Examples, keyed_cells, string_bytes, strings_of
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.lists import read_entries, without_repeats

Convert = Callable[[Iterable[Examples]], Pieces]


class Origin(ABC):
    """Examples in blocks, which come the same at every reading."""

    is_keyed: bool

    @property
    @abstractmethod
    def recipe(self) -> list[Any]:
        """What the blocks depend on beside the files."""

    @abstractmethod
    def blocks(self) -> Iterator[Examples]:
        """All examples in order."""

    def load(
        self, entries: Entries, recipe: list[Any], convert: Convert
    ) -> tuple[dict[str, Array], Any]:
        """What `convert` makes of the blocks, and the examples' keys if they have any."""
        recipe = [*recipe, *self.recipe]
        if not self.is_keyed:
            return entries.load_blocks(recipe, self.blocks, convert), None
        arrays = entries.load_blocks(recipe, self.blocks, partial(_with_keys, convert))
        keys = strings_of(arrays["key_bytes"], arrays["key_sizes"])
        if len(pc.unique(keys)) < len(keys):
            self._refuse_repeated_key()
        return arrays, keys

    @abstractmethod
    def _refuse_repeated_key(self) -> None: ...


@dataclass(frozen=True)
class Lines(Origin):
    """An example a line, after its key if `is_keyed`."""

    files: tuple[File, ...]
    max_line_bytes: int
    is_keyed: bool

    @property
    def recipe(self) -> list[Any]:
        return [self.max_line_bytes, *["keyed"] * self.is_keyed]

    def blocks(self) -> Iterator[Examples]:
        blocks = read_line_blocks(self.files, self.max_line_bytes)
        return map(keyed_cells, blocks) if self.is_keyed else blocks

    def _refuse_repeated_key(self) -> None:
        for _ in without_repeats(read_entries(self.files)):
            pass


def _with_keys(convert: Convert, blocks: Iterable[Any]) -> Pieces:
    keys = [(np.zeros(0, np.uint8), np.zeros(0, np.int64))]

    def noted(block: Cells) -> Cells:
        keys.append(string_bytes(block.keys))
        return block

    yield from convert(map(noted, blocks))
    for data, sizes in keys:
        yield from (("key_bytes", data), ("key_sizes", sizes))
