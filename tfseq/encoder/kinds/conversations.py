"""Conversations. One that awaits an answer ends in the template's generation prompt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.corpus.columns import Column, Source
from tfseq.encoder.batch import BatchForm
from tfseq.encoder.inputs import Description
from tfseq.encoder.kinds.text import TextInput
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.sources.conversations.messages import is_message
from tfseq.sources.conversations.source import ConversationSource
from tfseq.sources.tables.cells import Cells, Places, RawCells
from tfseq.sources.tables.shapes import Shape, shaped

if TYPE_CHECKING:
    import tensorflow as tf


class ConversationInput(TextInput):
    """Takes a list of messages, a string that the user says, or a row as a dict by its columns."""

    kind = "conversation"
    source_class = ConversationSource
    source: ConversationSource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        self.source = replace(self.source, prompts_answers=True, drops_unlabelled=None)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        description, source = super().describe(column, dataset), column.source
        if description is None or not isinstance(source, ConversationSource):
            return None
        hparams = description.hparams
        hparams["column"] = list(source.columns)
        hparams["train_on"] = source.train_on
        hparams["chat_template_variables"] = source.template.variables
        hparams.pop("chat_template_file", None)
        if dataset["chat_template"] is not False:
            hparams["chat_template"] = source.template.text
        return description

    def is_one_value(self, given: object) -> bool:
        if isinstance(given, list | tuple) and given and is_message(given[0]):
            return True
        return isinstance(given, Mapping) or super().is_one_value(given)

    def preprocessed(self, values: Sequence[Any]) -> Sequence[Any]:
        """Return each value as a row: a dict of all columns."""
        rows = [self._row(value, index) for index, value in enumerate(values)]
        if self.preprocess is None:
            return rows
        results = []
        for index, row in enumerate(rows):
            result = self.preprocess(row if len(row) > 1 else next(iter(row.values())))
            if result is None:
                raise self.error(index, f"'{self.source.hparam_path('preprocess')}' drops it")
            results.append(self._row(result, index, is_result=True))
        return results

    def column(self, values: Sequence[Any]) -> Column:
        places = Places(f"The encoder's {quoted(self.name)}", np.arange(len(values)), "index")
        first, *others = (
            shaped(RawCells([row[name] for row in values], places, quoted(name)), Shape.ANY).values
            for name in self._names
        )
        return self.source.column_of_block(Cells(first, places, others=tuple(others)))

    def in_graph(self, values: tf.Tensor, form: BatchForm) -> dict[str, tf.Tensor]:
        raise HParamsError(
            f"in_graph cannot follow the 'chat_template' of {quoted(self.name)} with TensorFlow's "
            "ops. Call the encoder itself, and give the model its arrays."
        )

    @property
    def _names(self) -> list[str]:
        tools = self.source.tools_column
        return [*self.source.columns, *([] if tools is None else [tools])]

    def _row(self, value: object, index: int, is_result: bool = False) -> dict[str, object]:
        """Return a value by column. What `preprocess` returns may be a tuple of cells."""
        names = self._names
        row: dict[str, object] = dict.fromkeys(names)
        if is_result and isinstance(value, list | tuple) and len(value) == len(names) > 1:
            return dict(zip(names, value, strict=True))
        if isinstance(value, Mapping) and not is_message(value):
            if value.get(names[0]) is None:
                raise self.error(index, f"{quoted(value)} has no value for {quoted(names[0])}")
            return {name: value.get(name) for name in names}
        if is_message(value):
            value = [value]
        if not isinstance(value, str | list | tuple) or value in ([], ()):
            raise self.error(index, f"must be a string or a list of messages, not {quoted(value)}")
        if isinstance(value, str) and len(self.source.columns) == 1:
            value = [{"role": "user", "content": value}]
        return row | {names[0]: value}
