"""Turning some examples of a corpus into the columns and the notes of a shard."""

from __future__ import annotations

import tempfile
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.aligned_steps import has_steps
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import Column, Sequences, ValueColumn
from tfseq.corpus.drift import seem_aligned
from tfseq.corpus.join import Corpus
from tfseq.corpus.locations import Locations
from tfseq.corpus.portable import layout
from tfseq.corpus.portable.layout import ColumnLayout, ValueLayout, column_name, field_name
from tfseq.corpus.text import TextColumn
from tfseq.errors import DataError, HParamsError, printable
from tfseq.store.manifest import Json
from tfseq.store.shard_file import list_column, number_column

_MOST_STEPS = 2**30
_NUMBERS_AT_ONCE = 1 << 23
_MOST_BYTES_IN_MEMORY = 256 << 20  # a larger column waits in a temporary file


def layout_of(column: Column, truncated_at: int | None, vocab_size: int = 0) -> ColumnLayout:
    """Describe a column, or refuse one that shards cannot hold."""
    common: dict[str, Any] = {"truncated_at": truncated_at}
    common["steps_per_second"] = column.steps_per_second
    if isinstance(column, TextColumn) and column.utterances is None:
        codes = (column.codes.pad, column.codes.first, column.codes.last)
        words = [b"" if code is None else column.words[int(code)].as_py() for code in codes]
        return ColumnLayout(
            **common,
            kind="text",
            window=column.source.window,
            unlabelled=column.source.drops_unlabelled,
            values=_value_layout(column.ids, _narrowest_for(vocab_size)),
            fields={suffix: values.field for suffix, values in column.fields.items()},
            unknown_id=column.unknown_id,
            spellings=[word.decode() for word in words],
        )
    if isinstance(column, ArrayColumn) and column.sparse is None:
        kind = "steps" if column.source.repeat_over is None else "repeated"
        extras = {suffix: _value_layout(extra) for suffix, extra in column.extras.items()}
        values = _value_layout(column.sequences)
        return ColumnLayout(**common, kind=kind, values=values, extras=extras)
    if isinstance(column, ValueColumn):
        shape = list(column.values.shape[1:])
        values = ValueLayout(column.values.dtype.name, shape, np.asarray(column.pad).item())
        return ColumnLayout(**common, kind="value", values=values, key=column.key)
    raise cannot_hold(column.source, "sparse data")


def cannot_hold(dataset: object, what: str) -> HParamsError:
    """Return the error for a kind of dataset that shards do not take."""
    return HParamsError(
        f"A portable corpus cannot hold {what}, as {dataset} has. It takes text, token ids, "
        "numbers, labels, audio and dense arrays."
    )


class ShardContent:
    """The `columns` and `notes` of a shard that has these `examples` of a corpus.

    What concerns no example, such as a key that only one dataset has, goes with the first ones.
    """

    def __init__(self, corpus: Corpus, examples: range) -> None:
        self._corpus = corpus
        self._part = slice(examples.start, examples.stop)
        self._examples = np.arange(examples.start, examples.stop)
        self._is_first = examples.start == 0 and (examples.stop > 0 or not corpus.size)
        self.columns: dict[str, pa.Array] = {}
        self.notes: Json = {"datasets": {}, "alike": self._alike(), **self._join_notes()}
        if corpus.join.keys is not None:
            keys = corpus.join.keys.take(self._examples)
            self.columns[layout.KEYS] = keys.cast(pa.large_string())
        if corpus.join.is_mismatched is not None:
            self._add_flag(layout.MISMATCHED, corpus.join.is_mismatched[self._part])

    def add(self, column: Column, form: ColumnLayout, spelt: pa.Array | None = None) -> None:
        """Add a dataset. `spelt` is the vocabulary of a text whose words may be missing from it."""
        name = column.name
        self.notes["datasets"][name] = notes = {
            "rejected": self._add_flags(column),
            "cut": list(column.cut),
            "skipped": dict(column.skipped) if self._is_first else {},
            "converted": column.metadata.get("converted", {}) if self._is_first else {},
            "locations": self._locations(column.locations),
            "unknown_words": [],
        }
        values_name = column_name(layout.VALUES, name)
        if isinstance(column, ValueColumn):
            self.columns[values_name] = _value_column(column.values[self._part])
            return
        if form.kind == "repeated":
            assert isinstance(column, ArrayColumn)
            self.columns[values_name] = _value_column(column.sequences.values[self._part])
            return

        steps = self._steps(column, form)
        bounds = offsets_of(steps)
        self.columns[column_name(layout.STEPS, name)] = number_column(steps.astype(np.int32))
        if isinstance(column, TextColumn):
            values = self._read(column.ids, steps, form.values.dtype)
            others = column.field_sequences
            if spelt is not None:
                notes["unknown_words"] = self._add_unknown_words(column, steps, values, spelt)
        else:
            assert isinstance(column, ArrayColumn)
            values, others = self._read(column.sequences, steps), dict(column.extras)
            if "sample_rate" in column.metadata and (narrow := _as_pcm16(values)) is not None:
                values, values_name = narrow, column_name(layout.PCM16, name)
        self.columns[values_name] = list_column(values, bounds)
        for suffix, sequences in others.items():
            own = self._read(sequences, steps)
            self.columns[field_name(suffix, name)] = list_column(own, bounds)

    def _steps(self, column: Column, form: ColumnLayout) -> Array:
        assert column.lengths is not None
        steps = column.lengths[self._part].astype(np.int64) - form.markers
        if steps.max(initial=0) > _MOST_STEPS:
            [name] = self._corpus.names(self._examples[[steps.argmax()]])
            raise DataError(
                f"{printable(name)}: has {steps.max():,} steps, and a portable corpus takes at "
                f"most {_MOST_STEPS:,} in an example. Part token ids with 'split_at_id'."
            )
        return steps

    def _read(self, sequences: Sequences, steps: Array, dtype: str | None = None) -> Array:
        """Return the examples' stored steps, end to end."""
        own_dtype, shape = sequences.values.dtype, sequences.values.shape[1:]
        bounds = offsets_of(steps)
        values = _allocated((int(bounds[-1]), *shape), dtype or own_dtype.name)
        parts = bounds[:-1] * int(np.prod(shape)) // _NUMBERS_AT_ONCE
        firsts = np.flatnonzero(np.diff(parts, prepend=-1)).tolist()
        for first, stop in pairwise([*firsts, len(steps)]):
            piece = np.empty((bounds[stop] - bounds[first], *shape), own_dtype)
            own_steps, targets = steps[first:stop], bounds[first:stop] - bounds[first]
            examples = self._examples[first:stop]
            sequences.copy(examples, np.zeros_like(own_steps), own_steps, piece, targets)
            values[bounds[first] : bounds[stop]] = piece
        return values

    def _add_flags(self, column: Column) -> list[str]:
        """Add what has rejected or cut examples, and return the reasons to reject, in order.

        The length limits are applied again when the corpus is opened, since they may then differ.
        """
        by_length = {}
        if column.lengths is not None:
            by_length = column.source.rejected_by_length(self._own_lengths(column))
        for reason, mask in column.rejected.items():
            is_rejected = mask[self._part] & ~by_length.get(reason, np.False_)
            self._add_flag(column_name(layout.REJECTED, reason), is_rejected)
        for reason, mask in column.cut.items():
            self._add_flag(column_name(layout.CUT, reason), mask[self._part])
        return list(column.rejected)

    def _own_lengths(self, column: Column) -> Array:
        """The lengths without the padding that stands opposite another dataset's markers."""
        assert column.lengths is not None
        source, lengths = column.source, column.lengths[self._part]
        for group in self._corpus.groups:
            if any(each.name == column.name for each in group.sources):
                own_markers = len(source.opening) + len(source.closing)
                return lengths - (group.opens + group.closes) + own_markers
        return lengths

    def _add_flag(self, name: str, mask: Array) -> None:
        if mask.any():
            self.columns[name] = number_column(np.ascontiguousarray(mask))

    def _add_unknown_words(
        self, column: TextColumn, steps: Array, ids: Array, spelt: pa.Array
    ) -> list[str]:
        """Note where a word is not what its id spells, and return these words."""
        codes = self._read(column.codes, steps)
        id_of_code = np.zeros(len(column.words), np.int64)
        id_of_code[codes] = ids
        differs = np.asarray(pc.not_equal(column.words, spelt.take(id_of_code)))
        places = np.flatnonzero(differs[codes])
        if not len(places):
            return []
        words = column.words.take(codes[places]).dictionary_encode()
        bounds = offsets_of(steps)
        rows = np.searchsorted(bounds, places, "right") - 1
        pairs = np.column_stack([places - bounds[rows], np.asarray(words.indices)])
        offsets = offsets_of(np.bincount(rows, minlength=len(steps)))
        name = column_name(layout.UNKNOWN, column.name)
        self.columns[name] = list_column(pairs.astype(np.int32), offsets)
        return [word.decode(errors="surrogateescape") for word in words.dictionary.to_pylist()]

    def _alike(self) -> list[list[str]]:
        """The pairs of datasets that have equally many steps, which evaluation cuts alike."""
        columns = [each for each in self._corpus.columns.values() if has_steps(each.source)]
        return [[a.name, b.name] for a, b in combinations(columns, 2) if seem_aligned(a, b)]

    def _join_notes(self) -> Json:
        """What did not match: its name, why, and its row or else None."""
        join = self._corpus.join
        mismatches: list[list[str | int | None]] = []
        if join.skipped:
            example_of = self._corpus.examples_of_skipped()
            for name, why in join.skipped.items():
                example = example_of[name]
                if example is None and self._is_first:
                    mismatches.append([name, why, None])
                elif example is not None and self._part.start <= example < self._part.stop:
                    mismatches.append([name, why, example - self._part.start])
        return {
            "mismatches": mismatches,
            "strays": join.strays if self._is_first else 0,
            "unused": join.unused if self._is_first else {},
        }

    def _locations(self, whole: Locations | None) -> Json | None:
        """The locations of the shard's examples, unless keys name them."""
        if whole is None or self._corpus.join.keys is not None:
            return None
        bounds = offsets_of(whole.counts)
        clipped = np.clip(bounds, self._part.start, self._part.stop)
        runs = np.flatnonzero(np.diff(clipped))
        files, file_of_run = np.unique(whole.file_of_run[runs], return_inverse=True)
        return {
            "files": [str(whole.files[number]) for number in files.tolist()],
            "unit": whole.unit,
            "counts": np.diff(clipped)[runs].tolist(),
            "file_of_run": file_of_run.tolist(),
            "first_numbers": (whole.first_numbers[runs] + (clipped - bounds)[runs]).tolist(),
        }


def _value_layout(sequences: Sequences, dtype: str | None = None) -> ValueLayout:
    numbers = (sequences.pad, sequences.first, sequences.last)
    pad, first, last = (np.asarray(number).item() for number in numbers)
    shape = list(sequences.values.shape[1:])
    return ValueLayout(dtype or sequences.values.dtype.name, shape, pad, first, last)


def _narrowest_for(vocab_size: int) -> str:
    return "uint8" if vocab_size <= 1 << 8 else "uint16" if vocab_size <= 1 << 16 else "int32"


def _value_column(values: Array) -> pa.Array:
    values = np.ascontiguousarray(values, values.dtype.name)  # in this machine's byte order
    if values.ndim == 1:
        return number_column(values)
    return list_column(values, np.arange(len(values) + 1))


def _allocated(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    if np.prod(shape) * np.dtype(dtype).itemsize <= _MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _as_pcm16(samples: Array) -> Array | None:
    """Return the samples as 16-bit integers, unless that would change any of them."""
    narrow = _allocated(samples.shape, np.int16)
    for first in range(0, len(samples), _NUMBERS_AT_ONCE):
        part = slice(first, first + _NUMBERS_AT_ONCE)
        scaled = samples[part] * layout.PCM16_SCALE
        with np.errstate(invalid="ignore"):
            narrow[part] = scaled
        if not np.array_equal(narrow[part], scaled):
            return None
    return narrow
