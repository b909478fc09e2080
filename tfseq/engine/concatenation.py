"""The corpora of a mixture's members as one corpus, so that one plan and one gather serve all.

No step is copied: a column of the whole reads each range from the member that has it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, concatenated, copy_ranges, identity, offsets_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import Column, Kind, ReadSequences, Sequences, ValueColumn
from tfseq.corpus.join import Corpus, Join
from tfseq.corpus.portable.readers import StoredKeys
from tfseq.corpus.text import LABEL_WEIGHTS, TextColumn
from tfseq.engine.corpus import CorpusEngine
from tfseq.errors import HParamsError, printable
from tfseq.gather.block import Runs
from tfseq.io.in_place import RangeReader


class Concatenation(Corpus):
    """The examples of the first member, then those of the second, and so on.

    What a member's filters drop, it rejects too, for the same reason. If some member is not
    loaded, the whole is not either, and leaves the filters to the members' histograms.
    """

    def __init__(self, members: Sequence[CorpusEngine]) -> None:
        self.engines = members
        self._parts = [member.corpus for member in members]
        _refuse_unlike(self._parts)
        self.firsts = offsets_of(np.array([part.size for part in self._parts]))
        self.size = int(self.firsts[-1])
        self.is_member = concatenated([part.is_member for part in self._parts])
        self.is_loaded = all(part.is_loaded for part in self._parts)
        self.groups = [group for part in self._parts for group in part.groups]

        first, *others = (
            _joined_column([part.columns[name] for part in self._parts])
            for name in self._parts[0].columns
        )
        if self.is_loaded:
            dropped = [
                dict(each.planner.options.selection.dropped(each.corpus)) for each in members
            ]
            first = replace(first, rejected=_joined_masks(dropped, np.diff(self.firsts)))
        self.columns = {column.name: column for column in (first, *others)}
        self.join = _joined_keys([part.join for part in self._parts])

    @property
    def member_count(self) -> int:
        return sum(part.member_count for part in self._parts)

    def loaded(self) -> "Concatenation":
        if self.is_loaded:
            return self
        other = Concatenation([member.loaded() for member in self.engines])
        for name, column in self.columns.items():  # fitting may have added to the metadata
            other.columns[name] = replace(other.columns[name], metadata=column.metadata)
        return other

    def owners(self, examples: Array) -> Array:
        """The index of the member that has each example."""
        return np.searchsorted(self.firsts, examples, "right") - 1

    def names(self, examples: Array, hparam_path: str = "") -> list[str]:
        """As for one corpus. The examples must be in rising order."""
        by_part = np.split(examples, np.searchsorted(examples, self.firsts[1:-1]))
        return [
            f"builders[{index}]: {name}"
            for index, (part, own) in enumerate(zip(self._parts, by_part, strict=True))
            for name in part.names(own - self.firsts[index], hparam_path)
        ]

    def check_files(self) -> None:
        for part in self._parts:
            part.check_files()


def _refuse_unlike(parts: Sequence[Corpus]) -> None:
    """Examples can share a row only if their datasets are laid out alike."""
    first, *others = (_layout_of(part, f"builders[{i}]") for i, part in enumerate(parts))
    for index, other in enumerate(others, 1):
        for aspect, expected in first.items():
            if other[aspect] != expected:
                raise HParamsError(
                    f"With 'mix' 'examples', the builders must agree in {printable(aspect)}: "
                    f"'builders[0]' has {printable(expected)} and 'builders[{index}]' has "
                    f"{printable(other[aspect])}"
                )


def _layout_of(corpus: Corpus, path: str) -> dict[str, object]:
    """All that two members must agree in. An aspect is listed only if those before it are."""
    layout: dict[str, object] = {"their datasets' 'data_name'": sorted(corpus.columns)}
    for name, column in corpus.columns.items():
        aspects: dict[str, object]
        if isinstance(column, TextColumn) and column.source.kind is Kind.SEQUENCE:
            aspects = {"type": "text", "padding id": int(column.ids.pad)}
        elif isinstance(column, ValueColumn):
            aspects = {"type": f"one {_described(column.values)}", "batch key": column.key}
        elif isinstance(column, ArrayColumn) and not column.sparse:
            aspects = {
                "type": f"steps of {_described(column.sequences.values)}",
                "'pad_value'": str(column.sequences.pad),  # as text, NaN equals itself
                "'stack_frames'": column.source.stacking,
                "'repeat_over'": column.source.repeat_over,
                "steps per second": column.steps_per_second,
            }
        else:
            raise HParamsError(
                f"With 'mix' 'examples', {column.source} of '{path}' cannot be mixed: only "
                "text, single values and dense arrays can. Mix its 'batches' instead."
            )
        aspects["fixed width"] = column.fixed_width
        aspects["'pad_side'"] = "left" if column.source.pads_left else "right"
        dataset = f"'{name}'" if name else "the dataset"
        layout |= {f"the {aspect} of {dataset}": value for aspect, value in aspects.items()}
    return layout


def _described(values: Array) -> str:
    return f"{values.dtype.name}{list(values.shape[1:])}"


def _joined_keys(joins: Sequence[Join]) -> Join:
    """What the members have skipped, and the keys of their examples if all have keys."""
    whole = Join([], skips_mismatches=False)
    if all(join.keys is not None for join in joins):
        keys = [join.keys for join in joins]
        is_stored = any(isinstance(each, StoredKeys) for each in keys)
        whole.keys = _JoinedKeys(keys) if is_stored else pa.concat_arrays(keys)
    for index, join in enumerate(joins):
        whole.strays += join.strays
        whole.skipped |= {f"builders[{index}]: {key}": why for key, why in join.skipped.items()}
        whole.unused |= {f"builders[{index}].{name}": n for name, n in join.unused.items()}
    return whole


class _JoinedKeys(StoredKeys):
    """The keys of all members, of whom some leave theirs in shards."""

    def __init__(self, parts: Sequence[pa.Array | StoredKeys]) -> None:
        self._parts = parts
        self._firsts = offsets_of(np.array([len(part) for part in parts]))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, examples: Array) -> pa.Array:
        owners = np.searchsorted(self._firsts, examples, "right") - 1
        keys = [
            part.take(examples[owners == owner] - self._firsts[owner])
            for owner, part in enumerate(self._parts)
        ]
        return pa.concat_arrays(keys).take(np.argsort(np.argsort(owners, kind="stable")))


def _joined_masks(masks: Sequence[Mapping[str, Array]], sizes: Iterable[int]) -> dict[str, Array]:
    """For each reason that any member has, a mask of the examples of all."""
    pairs = [(own, np.broadcast_to(False, size)) for own, size in zip(masks, sizes, strict=True)]
    reasons = dict.fromkeys(reason for own in masks for reason in own)
    return {
        reason: concatenated([own.get(reason, nothing) for own, nothing in pairs])
        for reason in reasons
    }


def _joined_column(columns: Sequence[Column]) -> Column:
    """One dataset of all members. `_refuse_unlike` has seen that they are of one type."""
    first, sizes = columns[0], [column.size for column in columns]
    lengths = [column.lengths for column in columns if column.lengths is not None]
    converted: dict[str, int] = {}
    for column in columns:
        for reason, count in column.metadata.get("converted", {}).items():
            converted[reason] = converted.get(reason, 0) + count
    whole = Column(
        source=first.source,
        size=sum(sizes),
        lengths=concatenated(lengths) if lengths else None,
        fixed_width=first.fixed_width,
        step_size=first.step_size,
        steps_per_second=first.steps_per_second,
        cut=_joined_masks([column.cut for column in columns], sizes),
        metadata={**first.metadata, "converted": converted} if converted else first.metadata,
        skipped={where: why for column in columns for where, why in column.skipped.items()},
    )
    common = {field.name: getattr(whole, field.name) for field in fields(whole)}
    if isinstance(first, TextColumn):
        return _joined_text(cast(Sequence[TextColumn], columns), common)
    if isinstance(first, ArrayColumn):
        return _joined_arrays(cast(Sequence[ArrayColumn], columns), common)
    assert isinstance(first, ValueColumn)
    values = concatenated([column.values for column in cast(Sequence[ValueColumn], columns)])
    return ValueColumn(**common, key=first.key, values=values, pad=first.pad)


def _joined_arrays(columns: Sequence[ArrayColumn], common: dict[str, Any]) -> ArrayColumn:
    first, lengths = columns[0], common["lengths"]
    if first.source.repeat_over is not None:  # the gather indexes its one step an example
        values = concatenated([column.sequences.values for column in columns])
        sequences = Sequences(values, identity(len(values)), lengths, first.sequences.pad)
        return ArrayColumn(**common, sequences=sequences)
    extras = {
        suffix: _joined([column.extras[suffix] for column in columns], lengths)
        for suffix in first.extras
        if all(suffix in column.extras for column in columns)
    }
    sequences = _joined([column.sequences for column in columns], lengths)
    return ArrayColumn(**common, sequences=sequences, extras=extras)


@dataclass(frozen=True, kw_only=True, eq=False)
class _JoinedText(TextColumn):
    """Its `fields` only describe the fields. Their values are read from the members."""

    joined_fields: dict[str, Sequences]

    @property
    def field_sequences(self) -> dict[str, Sequences]:
        return self.joined_fields


def _joined_text(columns: Sequence[TextColumn], common: dict[str, Any]) -> TextColumn:
    """It has the fields that all members have. A text without label weights has them all at 1."""
    lengths = common["lengths"]
    described = {suffix: values for column in columns for suffix, values in column.fields.items()}
    sequences_of = [{LABEL_WEIGHTS: _ones_along(c.ids), **c.field_sequences} for c in columns]
    joined_fields = {
        suffix: _joined([own[suffix] for own in sequences_of], lengths)
        for suffix in described
        if all(suffix in own for own in sequences_of)
    }
    # Each text has its own dictionary of words, so its codes go on from those before it.
    first_codes = offsets_of(np.array([len(column.words) for column in columns])).tolist()
    return _JoinedText(
        **common,
        ids=_joined([column.ids for column in columns], lengths),
        codes=_joined([column.codes for column in columns], lengths, first_codes[:-1]),
        words=pa.concat_arrays([column.words for column in columns]),
        unknown_id=columns[0].unknown_id,
        utterances=None,
        fields={suffix: described[suffix] for suffix in joined_fields},
        joined_fields=joined_fields,
    )


def _ones_along(ids: Sequences) -> Sequences:
    size = len(ids.lengths)
    return ReadSequences(np.zeros(0, np.uint8), identity(size), ids.lengths, reader=_Ones())


class _Ones(RangeReader):
    """Gives 1 for every step."""

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        Runs(np.zeros(0), sequence, start, length, target).paint(out, 1)


def _joined(parts: Sequence[Sequences], lengths: Array, added: Sequence[int] = ()) -> Sequences:
    """The sequences of all parts, each part's values raised by its number in `added`.

    A marker that all parts have stays a marker. Any other is read as if it were a stored step.
    """

    def common(marker_of: Callable[[Sequences], object]) -> object:
        first, *others = map(marker_of, parts)
        return first if not added and all(other == first for other in others) else None

    first, last = common(lambda part: part.first), common(lambda part: part.last)
    dtype = np.int32 if added else np.result_type(*(part.values.dtype for part in parts))
    reader = _MemberReader(parts, added or [0] * len(parts), skips_opening=first is not None)
    no_steps = np.zeros((0, *parts[0].values.shape[1:]), dtype)
    numbers = identity(len(lengths))
    return ReadSequences(no_steps, numbers, lengths, parts[0].pad, first, last, reader=reader)


class _MemberReader(RangeReader):
    """Hands each range to the part that has its sequence."""

    def __init__(self, parts: Sequence[Sequences], added: Sequence[int], skips_opening: bool):
        self._parts, self._added, self._skips_opening = parts, added, skips_opening
        self._firsts = offsets_of(np.array([len(part.lengths) for part in parts]))

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owners = np.searchsorted(self._firsts, sequence, "right") - 1
        for owner in np.unique(owners).tolist():
            part, added = self._parts[owner], self._added[owner]
            own = np.flatnonzero(owners == owner)
            numbers, lengths = sequence[own] - self._firsts[owner], length[own]
            starts = start[own] + 1 if self._skips_opening else start[own]
            # `read` is given its output here, so the runs need no batch shapes.
            runs = Runs(np.zeros(0), numbers, starts, lengths, target[own])
            if part.values.dtype == out.dtype and not added:
                runs.read(part, out)
                continue
            ends = offsets_of(lengths)
            steps = np.empty((ends[-1], *out.shape[1:]), part.values.dtype)
            replace(runs, target=ends[:-1]).read(part, steps)
            copy_ranges(steps.astype(out.dtype) + added, ends[:-1], lengths, out, runs.target)
