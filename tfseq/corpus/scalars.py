"""Datasets of one number an example."""

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, ValueColumn
from tfseq.corpus.origins import Arrays, WrittenSource
from tfseq.corpus.store import Store
from tfseq.corpus.tables import TableColumn
from tfseq.formats.cells import Examples
from tfseq.formats.numbers import parse_numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarSource(WrittenSource):
    """Numbers, whose batch key is the dataset's name."""

    dtype: str
    name_is_prefix: bool  # for the keys that transformations add

    @property
    def kind(self) -> Kind:
        return Kind.VALUE

    @property
    def loads_late(self) -> bool:  # type: ignore[override]
        """Texts go first through a table, so that only these small values wait in memory."""
        return isinstance(self.origin, TableColumn)

    def load(self, store: Store) -> ValueColumn:
        entries, empty = self.origin.open(store), {"values": np.zeros(0, self.dtype)}
        arrays = self.origin.load_each(entries, ["scalars", self.dtype], self._parsed, empty)
        return self._column(arrays, arrays["values"])

    def _parsed(self, block: Examples) -> Arrays:
        return {"values": parse_numbers(block, self.dtype)}

    def _column(self, arrays: Arrays, values: Array) -> ValueColumn:
        return ValueColumn(
            source=self,
            size=len(values),
            key=self.name,
            values=values,
            keys=self.origin.keys(arrays),
            rejected=self.nulls(arrays),
        )
