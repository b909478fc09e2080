"""Lists of token ids, which are checked, marked and cut as those of a corpus are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.corpus.columns import Column, Source
from tfseq.encoder.batch import BatchForm
from tfseq.encoder.inputs import Description, Input
from tfseq.encoder.kinds.text import TextInput
from tfseq.errors import HParamsError
from tfseq.hparams.section import Section
from tfseq.sources.tables.cells import Cells, RawCells
from tfseq.sources.tables.shapes import Shape, shaped
from tfseq.sources.tokens import token_ids_defaults
from tfseq.sources.tokens.lists import IdSource

if TYPE_CHECKING:
    import tensorflow as tf


class TokenIdsInput(TextInput):
    """Takes lists of ids. Each is one row, and all its ids are labels."""

    kind = "token_ids"
    data_types = ("token_ids",)
    source: IdSource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        self.source = replace(self.source, split_at=None, weights_key=None, drops_unlabelled=None)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        if not isinstance(column.source, IdSource):
            return None
        source = column.source
        if source.preprocess is not None and source.weights_key is not None:
            raise HParamsError(
                f"An encoder takes only ids, but '{source.hparam_path('preprocess')}' is also "
                f"given the '{source.weights_key}'. Take the encoder of a builder without either."
            )
        description = cls.describe_text(source, dataset, token_ids_defaults())
        for key in ("labels_column", "mask_column", "dtype", "header_bytes"):
            description.hparams.pop(key, None)
        if dataset["vocab_size"] is not None:
            del description.hparams["vocab_file"]
        description.hparams["data_type"] = "token_ids"
        return description

    def is_one_value(self, given: Any) -> bool:
        return super().is_one_value(given) or (len(given) > 0 and np.ndim(given[0]) == 0)

    def preprocessed(self, values: Sequence[Any]) -> Sequence[Any]:
        if self.preprocess is None:
            return values
        results = [self.preprocess(ids) for ids in self._lists(values).values.to_pylist()]
        for index, result in enumerate(results):
            if result is None:
                raise self.error(index, f"'{self.source.hparam_path('preprocess')}' drops it")
        return results

    def column(self, values: Sequence[Any]) -> Column:
        return self.source.column_of_block(self._lists(values))

    def in_graph(self, values: tf.Tensor, form: BatchForm) -> dict[str, tf.Tensor]:
        return Input.in_graph(self, values, form)

    def _lists(self, values: Sequence[Any]) -> Cells:
        places = self.cells([""] * len(values)).places
        rows = [np.asarray(row) if hasattr(row, "__array__") else row for row in values]
        cells = shaped(RawCells(rows, places, "the value"), Shape.INTS)
        if cells.values.null_count:
            missing = int(np.asarray(cells.values.is_null()).argmax())
            raise self.error(missing, "must be a list of ids, not None")
        return cells
