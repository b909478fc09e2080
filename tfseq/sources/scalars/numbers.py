"""Datasets of one number an example, and the strict parsing of numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, ValueColumn
from tfseq.errors import quoted
from tfseq.sources.tables.cells import Cells, Examples
from tfseq.sources.tables.origins import Arrays, StringSource, TableColumn
from tfseq.store.cache import Store

# How a number of each dtype may be written, and how an error describes that.
PATTERNS = {
    "int32": r"^[+-]?[0-9]+$",
    "float32": r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$",
}
WANTED = {"int32": "a whole number such as 12", "float32": "a number such as 1.5"}


@dataclass(frozen=True, kw_only=True, eq=False)
class ScalarSource(StringSource):
    """A dataset of one number an example. Its batch key is the dataset's name."""

    dtype: str  # a key of `PATTERNS`
    name_is_prefix: bool  # True if the keys that transformations add start with the dataset's name

    @property
    def kind(self) -> Kind:
        return Kind.VALUE

    @property
    def needs_other_columns(self) -> bool:  # type: ignore[override]
        """True for a table's column, so that it is loaded after the table's texts.

        Columns that load later wait in memory during the shared read, and numbers are small.
        """
        return isinstance(self.origin, TableColumn)

    def load(self, store: Store) -> ValueColumn:
        entries = self.origin.open(store)
        empty = {"values": np.zeros(0, self.dtype)}
        arrays = self.origin.load_each(entries, ["scalars", self.dtype], self._parse, empty)
        return self._column(arrays, arrays["values"])

    def _parse(self, block: Examples) -> Arrays:
        return {"values": parse_numbers(block, self.dtype)}

    def _column(self, arrays: Arrays, values: Array) -> ValueColumn:
        return ValueColumn(
            source=self,
            size=len(values),
            key=self.name,
            values=values,
            keys=self.origin.keys(arrays),
            locations=self.origin.locations(arrays),
            rejected=self.nulls(arrays),
        )


def parse_numbers(block: Examples, dtype: str) -> Array:
    """Parse each example as a number of `dtype`, a key of `PATTERNS`. A skipped null becomes 0."""
    texts = pc.ascii_trim_whitespace(block.strings())
    if isinstance(block, Cells) and block.is_null is not None:
        texts = pc.if_else(block.is_null, "0", texts)

    def refuse(is_bad: Array, problem: str) -> None:
        if is_bad.any():
            index = int(is_bad.argmax())
            raise block.error(index, f"{quoted(texts[index].as_py())} {problem}")

    refuse(~np.asarray(pc.match_substring_regex(texts, PATTERNS[dtype])), f"is not {WANTED[dtype]}")
    # A float64 holds every int32 exactly, so a value that changes in the cast has overflowed.
    exact = np.asarray(pc.cast(pc.ascii_ltrim(texts, "+"), pa.float64()))
    with np.errstate(over="ignore", invalid="ignore"):
        values = exact.astype(dtype)
    if dtype == "int32":
        overflows = values != exact
    else:
        overflows = np.isinf(values) & ~np.asarray(pc.match_substring_regex(texts, "(?i)inf"))
    refuse(overflows, f"does not fit {dtype}")
    return values
