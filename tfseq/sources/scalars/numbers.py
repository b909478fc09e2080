"""Datasets of one number an example, and the strict parsing of numbers."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Kind, ValueColumn
from tfseq.errors import quoted
from tfseq.sources.tables.cells import Cells, Examples
from tfseq.sources.tables.origins import Arrays, StringSource, TableColumn
from tfseq.store.cache import Store
from tfseq.warning_log import warn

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
    on_non_finite: str | None = None  # "keep", "skip" or "error"; None keeps them and warns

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
        column = self._column(arrays, arrays["values"])
        if self.dtype == "int32" or self.on_non_finite == "keep":
            return column
        return self._with_non_finite_handled(column, arrays)

    def _with_non_finite_handled(self, column: ValueColumn, arrays: Arrays) -> ValueColumn:
        """Drop, refuse or warn of NaN and infinity, of which one is enough to ruin a loss."""
        is_non_finite = ~np.isfinite(arrays["values"])
        if not is_non_finite.any():
            return column
        hparam = self.hparam_path("on_non_finite")
        if self.on_non_finite == "skip":
            return replace(column, rejected={**column.rejected, hparam: is_non_finite})
        first = int(is_non_finite.argmax())
        problem = (
            f"the value is {arrays['values'][first]}; in all, {is_non_finite.sum()} of "
            f"{column.size} are NaN or infinite. Set '{hparam}' to 'skip' to leave them out, or to "
            "'keep' if they are meant."
        )
        error = self.origin.error(arrays, first, problem)
        if self.on_non_finite == "error":
            raise error
        warn(str(error))
        return column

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
