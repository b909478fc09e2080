"""The hparam `preprocess`: a user's function between the raw values and their parser."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.hparams.container import join
from tfseq.hparams.section import Function, Section, resolve_function
from tfseq.sources.tables.cells import Cells, Examples, RawCells, is_empty
from tfseq.sources.tables.shapes import Shape, Wanted, cells_of_row, row_form, shaped
from tfseq.store.cache import Entries
from tfseq.store.function_digest import UndecidableError, function_digest
from tfseq.store.processes import CallError, FunctionPool, call_each
from tfseq.warning_log import warn

# A block, with the arrays that its cache entry keeps beside those that are made of its values.
NotedBlock: TypeAlias = tuple[Examples, dict[str, Array]]
Step: TypeAlias = Callable[[Iterable[NotedBlock]], Iterable[NotedBlock]]

IS_DROPPED = "is_dropped"  # the stored mask of the examples for which the function gave None


@dataclass(frozen=True, kw_only=True, eq=False)
class Preprocess:
    """Gives a function each example as a Python value, and checks what it returns.

    A row of several columns is a dict by their names. A dropped example keeps its place, so that
    datasets stay aligned: it becomes empty and `is_null`, like one that `on_null` skips.
    """

    function: Function
    hparam: str  # its full path
    wanted: tuple[Wanted, ...] = (Wanted(""),)
    is_scalar: bool = False  # True for numbers and labels, where the function may return a number
    digest: str | None = None  # see function_digest.py
    why_undecidable: str = ""  # if there is no digest

    def apply(self, cells: Cells) -> Cells:
        """Return the preprocessed cells, made in this process."""
        values = self._values(cells)
        return self._cells(cells, partial(call_each, self.function, values))

    def entries(self, entries: Entries) -> Entries:
        """Return the cache entries of this function's results, given those of the raw values."""
        if self.digest is not None:
            return entries.made_by(self.digest)
        if entries.is_cached:
            warn(
                f"The results of '{self.hparam}' are not cached, since a change to them could go "
                f"unnoticed: {self.why_undecidable}. Let the function use only values in memory, "
                "or set 'cache_dir' to False."
            )
        return entries.made_by(f"the object {id(self.function)}", is_lasting=False)

    @contextmanager
    def on_every_core(self, processes: int) -> Iterator[Step]:
        """Provide the step that preprocesses blocks. Its workers last until the block ends."""
        pool = FunctionPool(self.function, f"'{self.hparam}'", processes)

        def step(noted_blocks: Iterable[NotedBlock]) -> Iterator[NotedBlock]:
            noted_cells = ((Cells.of(block), notes) for block, notes in noted_blocks)
            lists = (((cells, notes), self._values(cells)) for cells, notes in noted_cells)
            for (raw, notes), results in pool.map(lists):
                cells = self._cells(raw, results)
                yield cells, notes | {IS_DROPPED: _is_given(raw) & ~_is_given(cells)}

        try:
            yield step
        finally:
            pool.close()

    def _values(self, cells: Cells) -> list[object]:
        """Return the function's arguments: one for each example that `on_null` has not skipped."""
        is_given = _is_given(cells)
        columns = [
            wanted.shape.to_python(values.filter(is_given))
            for wanted, values in zip(self.wanted, cells.columns, strict=True)
        ]
        if len(columns) == 1:
            return columns[0]
        names = [wanted.name for wanted in self.wanted]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def _cells(self, raw: Cells, get_results: Callable[[], list[object]]) -> Cells:
        """Return the cells that hold the results for `raw`."""
        given = np.flatnonzero(_is_given(raw))
        try:
            results = get_results()
        except CallError as error:
            raise self._call_error(raw, given, error) from error.__cause__
        kept = given[np.array([result is not None for result in results], bool)]
        results = [result for result in results if result is not None]
        places = replace(raw.places, numbers=raw.places.numbers[kept])
        returned = RawCells(results, places, f"the result of '{self.hparam}'")
        is_null = np.ones(len(raw), bool)
        is_null[kept] = False
        place_of_result = pa.array(np.cumsum(~is_null) - 1, mask=is_null)
        columns = []
        for cells, wanted in zip(self._columns(returned), self.wanted, strict=True):
            values = self._checked(cells, wanted).take(place_of_result)
            columns.append(values if wanted.is_optional else values.fill_null(wanted.shape.empty))
        return Cells(columns[0], raw.places, raw.keys, is_null, others=tuple(columns[1:]))

    def _columns(self, returned: RawCells) -> list[RawCells]:
        """Take rows of several columns apart."""
        if len(self.wanted) == 1:
            return [returned]
        rows = []
        for index, result in enumerate(returned.values):
            row = cells_of_row(result, self.wanted)
            if row is None:
                raise returned.error(index, f"is {quoted(result)}, not {row_form(self.wanted)}")
            rows.append(row)
        names = [f"{quoted(wanted.name)} in {returned.name}" for wanted in self.wanted]
        return [
            RawCells([row[place] for row in rows], returned.places, name)
            for place, name in enumerate(names)
        ]

    def _checked(self, returned: RawCells, wanted: Wanted) -> pa.Array:
        """Return one column of results as the Arrow array that its parser takes."""
        if wanted.shape is Shape.TEXT:
            values = self._strings(returned)
        else:
            values = shaped(returned, wanted.shape).values
        is_missing = np.asarray(values.is_null())
        if self.is_scalar:
            is_missing = is_empty(pc.utf8_trim_whitespace(values))
        if is_missing.any() and not wanted.is_optional:
            advice = "To drop the example, return None in place of the whole result."
            raise returned.error(int(is_missing.argmax()), f"has no value. {advice}")
        return values

    def _strings(self, returned: RawCells) -> pa.Array:
        results: Sequence[object] = returned.values
        if not set(map(type, results)) <= {str}:
            results = [self._string(returned, index) for index in range(len(results))]
        try:
            return pa.array(results, pa.large_string())
        except UnicodeEncodeError:  # `shaped` is slower, but names the place
            return shaped(replace(returned, values=results), Shape.TEXT).values

    def _string(self, returned: RawCells, index: int) -> str | None:
        """Spell out a number, if the dataset takes one. False and True are 0 and 1."""
        result = returned.values[index]
        if result is None or isinstance(result, str):
            return result
        if self.is_scalar and isinstance(result, numbers.Integral | np.bool_):
            return str(int(result))
        if self.is_scalar and isinstance(result, numbers.Real):
            return repr(float(result)).removesuffix(".0")  # as a table's 3.0 is read
        wanted = "a string, a number" if self.is_scalar else "a string"
        raise returned.error(index, f"is {quoted(result)}, not {wanted} or None")

    def _call_error(self, raw: Cells, given: Array, error: CallError) -> DataError:
        first, last = int(given[error.start]), int(given[error.stop - 1])
        if first == last:
            where = f"for {quoted(self._values(raw.part(first, first + 1))[0])}"
        else:
            where = f"between here and {raw.places.unit} {raw.places.numbers[last]}"
        return raw.error(first, f"'{self.hparam}' {error.problem} {where}")


def read_preprocess(
    dataset: Section, processing: Section | None, wanted: Sequence[Wanted] | None
) -> Preprocess | None:
    """Read the dataset's `preprocess`, or else that of the dataset whose processing it shares."""
    owner = processing if processing and dataset["preprocess"] is None else dataset
    if owner["preprocess"] is None:
        return None
    function = resolve_function(owner["preprocess"], owner.name("preprocess"))
    try:
        digest, why_undecidable = function_digest(function), ""
    except UndecidableError as error:
        digest, why_undecidable = None, str(error)
    return Preprocess(
        function=function,
        hparam=join(dataset.path, "preprocess"),
        wanted=tuple(wanted or [Wanted("")]),
        is_scalar=dataset.values.get("data_type") in ("int", "float", "label"),
        digest=digest,
        why_undecidable=why_undecidable,
    )


def _is_given(cells: Cells) -> Array:
    return np.ones(len(cells), bool) if cells.is_null is None else ~cells.is_null
