"""Datasets of one number a line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, Source, ValueColumn
from tfseq.corpus.origins import Origin
from tfseq.corpus.store import Store
from tfseq.formats.cells import Examples
from tfseq.formats.numbers import parse_numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarSource(Source):
    """Numbers, whose batch key is the dataset's name."""

    dtype: str
    origin: Origin
    max_line_bytes: int
    name_is_prefix: bool  # for the keys that transformations add

    @property
    def kind(self) -> Kind:
        return Kind.VALUE

    def load(self, store: Store) -> ValueColumn:
        recipe = ["scalars", self.dtype]
        arrays, keys = self.origin.load(store.open(self.files), recipe, self._pieces)
        values = arrays["values"]
        return ValueColumn(source=self, size=len(values), key=self.name, values=values, keys=keys)

    def _pieces(self, blocks: Iterable[Examples]) -> Iterator[tuple[str, Array]]:
        yield "values", np.zeros(0, self.dtype)
        for block in blocks:
            yield "values", parse_numbers(block, self.dtype)
