"""Dense arrays of numbers, whatever format held them in training."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayColumn, ArrayData, ArraySource
from tfseq.corpus.columns import Column, Sequences, Source, ValueColumn
from tfseq.encoder.inputs import Description, Input
from tfseq.errors import quoted
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.hparams.section import Section
from tfseq.sources.arrays import numpy_defaults, numpy_source

_DTYPES = [np.dtype(code).name for code in "?bBhHiIqQefd"]
_MOST_AXES = 16


class ArrayInput(Input):
    """Takes arrays or nested lists, with steps of the shape that training had."""

    kind = "array"
    data_types = ("array",)
    source: ArraySource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        # Formats differ only in how they read files, so one source stands for all.
        self.source = numpy_source(Section(numpy_defaults() | description.hparams, source.hparam))
        facts = Section(description.facts, source.hparam)
        self._dtype = np.dtype(facts.choice("dtype", _DTYPES))
        self._step_shape = tuple(facts.integers("shape", 0))
        self.cuts_instead_of_dropping = description.facts.get("drops") is True
        stacking = self.source.stacking
        window = stacking.window if stacking else 1
        if len(self._step_shape) > _MOST_AXES or self.step_size * window > MOST_PLANNED:
            raise facts.must_be("shape", f"that of a step of at most {MOST_PLANNED:,} numbers")

    @property
    def step_size(self) -> int:
        """The numbers in one step."""
        return math.prod(self._step_shape)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        source = column.source
        if not isinstance(source, ArraySource):
            return None
        if isinstance(column, ArrayColumn) and column.sparse is None:
            values = column.sequences.values
        elif isinstance(column, ValueColumn):
            values = column.values
        else:
            return None
        hparams: dict[str, Any] = {"data_type": "array", "arrays": [], "data_name": source.name}
        hparams |= {"sequence": source.is_sequence, "repeat_over": source.repeat_over}
        hparams |= {"pad_value": source.pad, "aligned_with": source.aligned_with}
        limits = (source.truncate_at, source.discard_over, source.fixed_width)
        if any(limit is not None for limit in limits):
            hparams["max_seq_length"] = min(limit for limit in limits if limit is not None)
            hparams["pad_to_max_seq_length"] = source.fixed_width is not None
        if source.stacking:
            hparams["stack_frames"] = [source.stacking.left, source.stacking.right]
            hparams["edge"] = "repeat" if source.stacking.repeats_edge else "zero"
        facts: dict[str, Any] = {"dtype": values.dtype.name, "shape": list(values.shape[1:])}
        facts["drops"] = source.discard_over is not None or source.cuts_instead_of_dropping
        return Description(hparams, facts)

    def is_one_value(self, given: object) -> bool:
        axes = 0
        while isinstance(given, list | tuple) and given:  # examples may differ in length
            axes, given = axes + 1, given[0]
        if isinstance(given, np.ndarray) and given.dtype == object:
            return False
        return axes + np.asarray(given).ndim <= self.source.is_sequence + len(self._step_shape)

    def column(self, values: Sequence[Any]) -> Column:
        examples = [self._steps(value, index) for index, value in enumerate(values)]
        lengths = np.array([len(steps) for steps in examples], np.int64)
        data = ArrayData(Sequences(np.concatenate(examples), offsets_of(lengths), lengths))
        return self.source.column_of(data)

    def _steps(self, value: Any, index: int) -> Array:
        """Check one example, and return it with a time axis and in the dataset's dtype."""
        try:
            array = np.asarray(value)
        except ValueError:
            raise self.error(index, "has rows of different lengths") from None
        if array.dtype.kind not in "biuf":
            raise self.error(index, f"must hold numbers, not {quoted(value)}")
        steps = array if self.source.is_sequence else array[None]
        if steps.shape == (0,):  # an empty list says nothing of the shape of a step
            steps = steps.reshape(0, *self._step_shape)
        if steps.ndim == 0 or steps.shape[1:] != self._step_shape:
            axes = ["steps"] if self.source.is_sequence else []
            wanted = ", ".join([*axes, *map(str, self._step_shape)])
            raise self.error(index, f"has the shape {list(array.shape)}, not [{wanted}]")
        with np.errstate(all="ignore"):
            converted = steps.astype(self._dtype, order="C")
        if self._dtype.kind != "f" and (converted != steps).any():
            raise self.error(index, f"holds numbers that do not fit {self._dtype}")
        return converted
