"""A dataset in shards as an ordinary column, which the one gather reads like any other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfseq.arrays import Array, LazyArray, offsets_of
from tfseq.corpus.arrays import ArrayColumn, ArraySource
from tfseq.corpus.columns import Column, ReadSequences, Sequences, ValueColumn
from tfseq.corpus.portable import layout
from tfseq.corpus.portable.facts import StoredFacts
from tfseq.corpus.portable.layout import ValueLayout, column_name, field_name
from tfseq.corpus.portable.limits import Limits, Rule
from tfseq.corpus.portable.notes import Deferred, Notes
from tfseq.corpus.portable.readers import (
    CodeReader,
    GapReader,
    SampleReader,
    StepReader,
    StoredValues,
)
from tfseq.corpus.text import FieldValues, TextColumn
from tfseq.io.in_place import RangeReader
from tfseq.store.manifest import Json
from tfseq.store.shard_file import buffers_of, map_columns
from tfseq.store.shards import Shards

# Gives the array, real or lazy, that a rule makes of all examples.
Apply = Callable[[Rule, npt.DTypeLike], Array]


@dataclass(frozen=True, eq=False)
class StoredDataset:
    """One dataset of a portable corpus. `entry` is number `index` of the manifest's `datasets`."""

    shards: Shards
    facts: StoredFacts
    notes: Notes
    index: int
    entry: Json
    limits: Limits
    lead: Limits  # those of the dataset whose lengths it has: its own, unless it is repeated

    def column(self, size: int, apply: Apply) -> Column:
        """Return a column of `size` examples."""
        source, form = self.limits.source, self.limits.layout
        common: dict[str, Any] = {
            "source": source,
            "size": size,
            "rejected": {why: apply(rule, bool) for why, rule in self.limits.rejected().items()},
            "cut": {why: apply(rule, bool) for why, rule in self.limits.cut().items()},
            "metadata": self._metadata,
            "skipped": Deferred(partial(self.notes.faults, source.name)),
        }
        name = column_name(layout.VALUES, source.name)
        if form.kind == "value":
            values = cast(Array, StoredValues.of(self.shards, name, form.values))
            return ValueColumn(**common, key=form.key, values=values, pad=_pad(form.values))

        lengths = apply(self.lead.lengths, self.lead.layout.length_dtype)
        common |= {"lengths": lengths, "fixed_width": self.lead.fixed_width}
        if form.kind == "text":
            return self._text(lengths, common)
        assert isinstance(source, ArraySource)
        common["step_size"] = int(np.prod(form.values.shape))
        if form.kind == "repeated":
            values = cast(Array, StoredValues.of(self.shards, name, form.values))
            repeated = Sequences(values, self._ids, lengths, _pad(form.values))
            return ArrayColumn(**common, sequences=repeated)
        reader: RangeReader = StepReader(self.shards, name)
        if column_name(layout.PCM16, source.name) in self.shards.manifest.columns:
            reader = SampleReader(self.shards, source.name)
        return ArrayColumn(
            **common,
            steps_per_second=form.steps_per_second,
            sequences=self._sequences(reader, form.values, lengths),
            extras={
                suffix: self._sequences(self._field_reader(suffix), values, lengths)
                for suffix, values in form.extras.items()
            },
        )

    def _text(self, lengths: Array, common: dict[str, Any]) -> TextColumn:
        name, form = self.limits.source.name, self.limits.layout
        reader = StepReader(self.shards, column_name(layout.VALUES, name))
        # The words are the vocabulary's, then the `spellings`, and then the unknown ones.
        pad = self.entry["vocabulary"]["size"]
        first = None if form.values.first is None else pad + 1
        last = None if form.values.last is None else pad + 2
        fields = {
            suffix: FieldValues(
                field, np.zeros(0, field.stored_as), self._cut(self._field_reader(suffix))
            )
            for suffix, field in form.fields.items()
        }
        codes = ValueLayout("int32", [], pad, first, last)
        return TextColumn(
            **common,
            ids=self._sequences(reader, form.values, lengths),
            codes=self._sequences(self._code_reader, codes, lengths),
            words=self._words,
            unknown_id=form.unknown_id,
            utterances=None,
            fields=fields,
        )

    def _sequences(self, reader: RangeReader, values: ValueLayout, lengths: Array) -> Sequences:
        no_steps = np.zeros((0, *values.shape), values.dtype)
        pad = values.pad if self.limits.layout.kind == "text" else _pad(values)
        markers = (values.first, values.last)
        return ReadSequences(no_steps, self._ids, lengths, pad, *markers, reader=self._cut(reader))

    def _field_reader(self, suffix: str) -> RangeReader:
        return StepReader(self.shards, field_name(suffix, self.limits.source.name))

    def _cut(self, reader: RangeReader) -> RangeReader:
        if not self.limits.has_gaps:
            return reader
        return GapReader(reader, lambda ids: self.limits.gaps(partial(self.facts.at, ids)))

    @property
    def _ids(self) -> Array:
        """Each example's number for a reader, which is its id."""
        return cast(Array, LazyArray(self.shards.size, np.dtype(np.int64), np.asarray))

    @cached_property
    def _metadata(self) -> Json:
        metadata = dict(self.entry["metadata"])
        return metadata | ({"shape": tuple(metadata["shape"])} if "shape" in metadata else {})

    @cached_property
    def _words(self) -> pa.Array:
        return self._side_column(layout.words_file(self.index)).view(pa.large_binary())

    @cached_property
    def _code_reader(self) -> CodeReader:
        counts = self.entry["vocabulary"]["unknown_words"]  # in each shard, or none at all
        codes = np.zeros(0, np.int32)
        if counts:
            codes = buffers_of(self._side_column(layout.codes_file(self.index))).values
        name, dtype = self.limits.source.name, self.limits.layout.values.dtype
        return CodeReader(self.shards, name, dtype, codes, offsets_of(np.array(counts, np.int64)))

    def _side_column(self, name: str) -> pa.Array:
        listed = self.shards.manifest.side_file(name)
        [column] = map_columns(listed, str(self.shards.side_file(name))).values()
        return column


def with_numbers_loaded(column: Column, shards: Shards) -> Column:
    """Return the column with its one number an example in memory, if that is what it has."""
    if isinstance(column, ValueColumn) and len(column.values.shape) == 1:
        numbers = shards.all_of(column_name(layout.VALUES, column.name))
        return replace(column, values=np.asarray(numbers).view(column.values.dtype))
    return column


def _pad(values: ValueLayout) -> Array:
    return np.array(values.pad, values.dtype)
