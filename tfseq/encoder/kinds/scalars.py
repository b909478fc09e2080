"""Numbers and class names: one value for each example."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, Source, ValueColumn
from tfseq.encoder.inputs import Description, Input
from tfseq.errors import quoted
from tfseq.hparams.section import Section
from tfseq.sources.scalars.labels import LabelSource
from tfseq.sources.scalars.numbers import ScalarSource, parse_numbers
from tfseq.sources.tables.origins import Listed


class NumberInput(Input):
    """Takes numbers, or strings that spell them."""

    kind = "number"
    data_types: ClassVar[tuple[str, ...]] = ("int", "float")
    source: ScalarSource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        no_values = pa.array([], pa.large_string())
        data_type = description.hparams["data_type"]
        origin = Listed(values=no_values, name=self.name, data_type=data_type, on_null="error")
        self.source = replace(self.source, origin=origin, files=())  # and so none of the corpus

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        if type(column.source) is not ScalarSource:
            return None
        hparams = {"data_type": dataset["data_type"], "data_name": column.name, "values": []}
        if column.source.on_non_finite in ("skip", "error"):
            hparams["on_non_finite"] = "error"
        return Description(hparams)

    def preprocessed(self, values: Sequence[Any]) -> Sequence[Any]:
        return super().preprocessed([_spelt(value) for value in values])

    def column(self, values: Sequence[Any]) -> Column:
        parsed = self._parse([_spelt(value) for value in values])
        return ValueColumn(source=self.source, size=len(values), key=self.name, values=parsed)

    def _parse(self, strings: Sequence[object]) -> Array:
        parsed = parse_numbers(self.cells(strings), self.source.dtype)
        if "on_non_finite" in self.description.hparams and not np.isfinite(parsed).all():
            problem = f"is NaN or infinite, which '{self.source.hparam_path('on_non_finite')}' bars"
            raise self.error(int(np.isfinite(parsed).argmin()), problem)
        return parsed


class LabelInput(NumberInput):
    """Takes class names."""

    kind = "label"
    data_types = ("label",)
    can_decode = True
    source: LabelSource

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        if not isinstance(column.source, LabelSource):
            return None
        hparams = {"data_type": "label", "data_name": column.name, "values": []}
        classes = list(column.metadata["class_names"])
        return Description(hparams | {"classes": classes, "lowercase": column.source.lowercase})

    @property
    def classes(self) -> list[str]:
        """The name of each id."""
        return [str(name) for name in self.description.hparams["classes"]]

    def decode(self, ids: npt.ArrayLike, stop_at_eos: bool) -> Any:
        return class_names_of(ids, self.classes)

    @cached_property
    def _id_of_name(self) -> dict[str, int]:
        return {self._folded(name): index for index, name in enumerate(self.classes)}

    def _folded(self, name: str) -> str:
        return name.lower() if self.source.lowercase else name

    def _parse(self, strings: Sequence[object]) -> Array:
        names = [self._folded(name.strip()) for name in self.cells(strings).values.to_pylist()]
        for index, name in enumerate(names):
            if name not in self._id_of_name:
                problem = f"the label {quoted(name)} is not among {quoted(self.classes, 200)}"
                raise self.error(index, problem)
        return np.array([self._id_of_name[name] for name in names], np.int32)


def class_names_of(ids: npt.ArrayLike, classes: Sequence[str]) -> Any:
    """Return the name of one id, or names in lists that are nested as the ids are."""
    array = np.asarray(ids)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"ids must be whole numbers, not {array.dtype}; take the argmax first")
    if (is_outside := (array < 0) | (array >= len(classes))).any():
        raise ValueError(f"{array[is_outside][0]} is no id of the {len(classes)} classes")
    return np.asarray(np.array(classes, object)[array.astype(np.int64)], object).tolist()


def _spelt(value: object) -> object:
    """Return a number as a table's cell spells it, and anything else as it is."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value) if isinstance(value, numbers.Real) else value
