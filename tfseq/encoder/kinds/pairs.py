"""Pairs of texts, and what they share with other texts that are rows of several columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.corpus.columns import Column
from tfseq.encoder.batch import BatchForm
from tfseq.encoder.inputs import Description
from tfseq.encoder.kinds.text import TextInput
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.sources.pairs.source import PairSource
from tfseq.sources.tables.cells import Cells, Places, RawCells
from tfseq.sources.tables.preprocess import Preprocess
from tfseq.sources.tables.shapes import Wanted, cells_of_row, row_form, shaped
from tfseq.sources.text.source import TextSource

if TYPE_CHECKING:
    import tensorflow as tf


class RowInput(TextInput):
    """A text whose values are rows, which `preprocess` gets as dicts."""

    def preprocessed(self, values: Sequence[Any]) -> Sequence[Any]:
        return values  # `column_of_rows` does it, once the rows have been checked

    def column_of_rows(
        self, source: TextSource, rows: Sequence[Sequence[object]], wanted: Sequence[Wanted]
    ) -> Column:
        """Check the cells of each row, and let `source` encode them."""
        places = Places(f"The encoder's {quoted(self.name)}", np.arange(len(rows)), "index")
        columns = []
        for number, column in enumerate(wanted):
            raw = RawCells([row[number] for row in rows], places, quoted(column.name))
            columns.append(shaped(raw, column.shape).values)
            if (is_missing := np.asarray(columns[-1].is_null())).any():
                raise raw.error(int(is_missing.argmax()), "has no value")
        cells = Cells(columns[0], places, others=tuple(columns[1:]))
        if self.preprocess is not None:
            hparam = source.hparam_path("preprocess")
            preprocess = Preprocess(function=self.preprocess, hparam=hparam, wanted=tuple(wanted))
            cells = preprocess.apply(cells)
            if cells.is_null is not None and cells.is_null.any():
                raise self.error(int(cells.is_null.argmax()), f"'{hparam}' drops it")
        if source.refuses_unknown and self.vocab.tokenizer:
            self._refuse_unknown(source.encode(cells), self.vocab.unk_token_id, None)
        return source.column_of_block(cells)

    def in_graph(self, values: tf.Tensor, form: BatchForm) -> dict[str, tf.Tensor]:
        raise HParamsError(
            f"in_graph takes only single texts, and {quoted(self.name)} has several columns. Call "
            "the encoder itself, and give the model its arrays."
        )


class PairInput(RowInput):
    """Takes two strings, as a tuple or as a dict by their columns."""

    kind = "pair"
    source_class = PairSource
    source: PairSource

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        description = super().describe(column, dataset)
        if description is not None:
            description.hparams["column"] = list(dataset["column"])
        return description

    def is_one_value(self, given: object) -> bool:
        if isinstance(given, Mapping) or super().is_one_value(given):
            return True
        return isinstance(next(iter(given), None), str)  # type: ignore[call-overload]

    def column(self, values: Sequence[Any]) -> Column:
        wanted = [Wanted(name) for name in self.source.columns]
        rows = []
        for index, value in enumerate(values):
            if (row := cells_of_row(value, wanted)) is None:
                raise self.error(index, f"{quoted(value)} is not {row_form(wanted)}")
            rows.append(row)
        return self.column_of_rows(self.source, rows, wanted)
