"""Writing a missing `classes_file` before any shard, since all shards need the same ids."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.builders.portable.writing import Preparation
from tfseq.corpus.columns import Column, Source, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.engine.splits import TRAIN
from tfseq.io.files import File
from tfseq.preparing.identity import digest
from tfseq.preparing.slices import Slice
from tfseq.preparing.slicing import SLICE_STORE, Slicer
from tfseq.preparing.work import Folder, Round
from tfseq.sources.scalars.labels import ClassSource, LabelSource, numbers_first, write_classes

_FOUND = pa.schema({"dataset": pa.string(), "name": pa.string(), "is_in_train": pa.bool_()})


class ClassFinder:
    """Collects each slice's labels, and writes the classes that one process would have written.

    Where slices cannot tell, or their labels show a fault, one task loads the whole corpus as a
    builder does. That then writes the classes, or names the faulty line.
    """

    def __init__(
        self, get_preparation: Callable[[], Preparation], slicer: Slicer, folder: Folder, tag: str
    ) -> None:
        self._get_preparation = get_preparation
        self._slicer = slicer
        self._folder = folder
        self._tag = tag

    def rounds(self) -> list[Round[Any]]:
        """Return the rounds, which follow those of the slicer."""
        return [
            Round("lists of labels", self._slices, self._has_labels, self._list_labels),
            Round("classes files", lambda: [None], lambda _: not self._lacking(), self._write),
        ]

    def _lacking(self) -> list[ClassSource]:
        sources = self._get_preparation().sources
        return [each for each in sources if isinstance(each, ClassSource) and each.lacks_classes]

    def _slices(self) -> list[Slice]:
        lacking, division = self._lacking(), self._get_preparation().division
        if division is not None:
            are_labels = all(isinstance(source, LabelSource) for source in lacking)
            if division.stratify_by is not None or not are_labels:
                return []
        return (self._slicer.slices or []) if lacking else []

    def _name(self, part: Slice) -> str:
        return f"labels-{digest(self._tag, repr(part.examples))}.arrow"

    def _has_labels(self, part: Slice) -> bool:
        return not self._lacking() or self._folder.has(self._name(part))

    def _list_labels(self, part: Slice) -> None:
        preparation = self._get_preparation()
        division = preparation.division
        sources = not_saving_classes(self._slicer.sources_of(part))
        is_train = None
        if division is None:
            columns = [each.load(SLICE_STORE) for each in sources if isinstance(each, ClassSource)]
        else:
            corpus = Corpus(sources, SLICE_STORE, preparation.skips_mismatches)
            columns = [each for each in corpus.join.columns if isinstance(each.source, ClassSource)]
            numbers = division.numbers(*division.hashes(corpus, SLICE_STORE))
            is_train = numbers == list(division.fractions).index(TRAIN)
        rows = []
        for column in columns:
            names = column.metadata["class_names"]
            in_train = np.arange(len(names))
            # Train cannot have all the labels by which the corpus is split.
            if division and is_train is not None and column.name != division.by_dataset:
                in_train = _classes_among(column, is_train)
            are_in_train = np.isin(np.arange(len(names)), in_train).tolist()
            rows += [
                {"dataset": column.name, "name": name, "is_in_train": is_in_train}
                for name, is_in_train in zip(names, are_in_train, strict=True)
            ]
        self._slicer.refuse_changes(part)
        self._folder.write_table(self._name(part), pa.Table.from_pylist(rows, _FOUND))

    def _write(self, _: None) -> None:
        names = [self._name(part) for part in self._slices()]
        rows = [row for table in self._folder.read_tables(names) for row in table.to_pylist()]
        for source in self._lacking():
            own = [row for row in rows if row["dataset"] == source.name]
            classes = {row["name"] for row in own}
            is_all_in_train = classes == {row["name"] for row in own if row["is_in_train"]}
            differ_in_case = len({name.lower() for name in classes}) < len(classes)
            if not classes or not is_all_in_train or differ_in_case:
                self._write_from_whole_corpus()
                return
            if source.lacks_classes:  # an earlier dataset may have the same file
                assert isinstance(source.classes, File)
                write_classes(source.classes, sorted(classes, key=numbers_first))

    def _write_from_whole_corpus(self) -> None:
        preparation = self._get_preparation()
        sources, division = preparation.sources, preparation.division
        if division is not None:
            sources = division.holding_back_classes(sources)
        corpus = Corpus(sources, preparation.store, preparation.skips_mismatches)
        if division is not None:
            division.restrict(corpus, TRAIN, preparation.store)


def not_saving_classes(sources: Sequence[Source]) -> list[Source]:
    """Return the sources of a slice, which must not write a `classes_file` of their own labels."""
    return [
        replace(source, saves_classes=False) if isinstance(source, ClassSource) else source
        for source in sources
    ]


def _classes_among(column: Column, is_chosen: Array) -> Array:
    """Return the ids of the chosen examples' labels. A skipped null has none."""
    if not isinstance(column, ValueColumn):  # tags, whose classes are known already
        return np.zeros(0, np.int64)
    for is_rejected in column.rejected.values():
        is_chosen = is_chosen & ~is_rejected
    return np.unique(column.values[is_chosen])
