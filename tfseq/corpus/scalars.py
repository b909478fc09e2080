"""Datasets of one number a line."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, Source, ValueColumn
from tfseq.corpus.store import Store
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.numbers import parse_numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarSource(Source):
    """Numbers, whose batch key is the dataset's name."""

    dtype: str
    max_line_bytes: int
    name_is_prefix: bool  # for the keys that transformations add

    @property
    def kind(self) -> Kind:
        return Kind.VALUE

    def load(self, store: Store) -> ValueColumn:
        recipe = ["scalars", self.dtype, self.max_line_bytes]
        values = store.open(self.files).load(recipe, self._pieces)["values"]
        return ValueColumn(source=self, size=len(values), key=self.name, values=values)

    def _pieces(self) -> Iterator[tuple[str, Array]]:
        yield "values", np.zeros(0, self.dtype)
        for block in read_line_blocks(self.files, self.max_line_bytes):
            yield "values", parse_numbers(block, self.dtype)
