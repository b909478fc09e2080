"""Files of one number a line."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, ValueColumn
from tfseq.errors import quoted
from tfseq.sources.tables.cells import Cells, Examples
from tfseq.sources.tables.origins import Arrays, TableColumn, WrittenSource
from tfseq.store.cache import Store

PATTERNS = {
    "int32": r"^[+-]?[0-9]+$",
    "float32": r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$",
}

WANTED = {"int32": "a whole number such as 12", "float32": "a number such as 1.5"}


def parse_numbers(block: Examples, dtype: str) -> Array:
    """The block's numbers as `dtype`, a key of `PATTERNS`."""
    texts = pc.ascii_trim_whitespace(block.strings())
    if isinstance(block, Cells) and block.is_null is not None:
        texts = pc.if_else(block.is_null, "0", texts)

    def refuse(is_bad: Array, problem: str) -> None:
        if is_bad.any():
            index = int(is_bad.argmax())
            raise block.error(index, f"{quoted(texts[index].as_py())} {problem}")

    refuse(~np.asarray(pc.match_substring_regex(texts, PATTERNS[dtype])), f"is not {WANTED[dtype]}")
    # A float64 holds every int32 exactly, and still shows by how much others overflow.
    exact = np.asarray(pc.cast(pc.ascii_ltrim(texts, "+"), pa.float64()))
    with np.errstate(over="ignore", invalid="ignore"):
        values = exact.astype(dtype)
    if dtype == "int32":
        overflows = values != exact
    else:
        overflows = np.isinf(values) & ~np.asarray(pc.match_substring_regex(texts, "(?i)inf"))
    refuse(overflows, f"does not fit {dtype}")
    return values


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarSource(WrittenSource):
    """Numbers, whose batch key is the dataset's name."""

    dtype: str
    name_is_prefix: bool  # for the keys that transformations add

    @property
    def kind(self) -> Kind:
        return Kind.VALUE

    @property
    def needs_other_columns(self) -> bool:  # type: ignore[override]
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
