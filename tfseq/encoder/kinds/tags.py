"""Lists of words, with or without their tags."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy.typing as npt

from tfseq.corpus.columns import Column, Source
from tfseq.encoder.inputs import Description
from tfseq.encoder.kinds.pairs import RowInput
from tfseq.encoder.kinds.scalars import class_names_of
from tfseq.errors import quoted
from tfseq.hparams.section import Section
from tfseq.sources.tables.shapes import Shape, Wanted
from tfseq.sources.tags import tags_defaults
from tfseq.sources.tags.source import TAG_IDS, TagSource


class TagsInput(RowInput):
    """Takes a list of words, or a dict of the words and their tags by column."""

    kind = "tags"
    data_types = ("tags",)
    source_class = TagSource
    source: TagSource

    def __init__(self, source: Source, description: Description) -> None:
        super().__init__(source, description)
        classes = [str(name) for name in description.hparams["classes"]]
        self.source = replace(self.source, classes=classes, class_names=tuple(classes))
        self._untagged = replace(self.source, has_tags=False)

    @classmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        source = column.source
        if not isinstance(source, TagSource):
            return None
        description = cls.describe_text(source, dataset, tags_defaults())
        description.hparams.pop("classes_file", None)
        own = {"column": list(source.columns), "classes": list(source.class_names)}
        description.hparams.update(own, data_type="tags")
        return description

    @property
    def other_decoders(self) -> Mapping[str, Callable[[npt.ArrayLike], Any]]:
        return {self.source.key(TAG_IDS): partial(class_names_of, classes=self.source.class_names)}

    def is_one_value(self, given: object) -> bool:
        if super().is_one_value(given):
            return True
        return isinstance(next(iter(given), None), str)  # type: ignore[call-overload]

    def column(self, values: Sequence[Any]) -> Column:
        wanted = [Wanted(name, Shape.TEXTS) for name in self.source.columns]
        rows = [
            [value.get(column.name) for column in wanted]
            if isinstance(value, Mapping)
            else [value, None]
            for value in values
        ]
        for index, (words, _) in enumerate(rows):
            if isinstance(words, str):
                raise self.error(index, f"must be a list of words, not the string {quoted(words)}")
        if any(tags is not None for _, tags in rows):
            return self.column_of_rows(self.source, rows, wanted)
        # A `preprocess` expects tags, so each word gets the first class, which is then left out.
        stand_in = self.source.class_names[:1]
        for row in rows:
            words = row[0]
            row[1] = stand_in * len(words) if isinstance(words, Sized) else ()
        return self.column_of_rows(self._untagged, rows, wanted)
