"""The outputs of a text column, whose examples are lines of tokens or lists of utterances."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, cast

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.columns import Sequences
from tfseq.corpus.text import LABEL_WEIGHTS, TextColumn, Utterances
from tfseq.gather.block import Block, Runs, Stacked, scattered
from tfseq.gather.outputs import Output, Shape, step_outputs
from tfseq.plan.segments import Layout


class _MarkerWarnings(Protocol):
    """What a text's source, which lives in a higher layer, has to say of missing markers."""

    label_warning: str | None
    end_warning: str | None


class _PlacedUtterances(NamedTuple):
    """The utterances of a block. Each field has an entry for each of them."""

    runs: Runs  # in batches of shape [rows, utterances, steps]
    slots: Array  # the positions in batches of shape [rows, utterances]
    examples: Array


def text_outputs(column: TextColumn, layout: Layout) -> Iterator[Output]:
    """Texar's keys, those of the time axis, those for teacher forcing, and the column's fields."""
    key, width = column.source.key, layout.widths.get(column.name)
    shape: Shape = (layout.rows, None, width) if column.utterances else (layout.rows, width)
    per_step = partial(Output, shape=shape, steps_of=column.name)
    ids = partial(per_step, dtype="int64", carried_as=column.ids.values.dtype.name)
    tokens = partial(per_step, dtype="string", carried_as="int32", words=column.words)
    source = cast(_MarkerWarnings, column.source)
    # The end of a text needs a marker where another text follows it, or a model has to predict it.
    row_warning = source.end_warning if layout.shares_rows else None
    label_warning = source.label_warning or source.end_warning

    yield tokens(key("text"), fill=partial(_codes, column), is_default=True)
    yield ids(key("text_ids"), fill=partial(_ids, column), is_default=True, warning=row_warning)
    if column.utterances:
        lengths = partial(_utterance_lengths, column)
        counts = partial(_utterance_counts, column.utterances)
        yield Output(key("length"), "int32", shape[:2], lengths, is_default=True)
        yield Output(key("utterance_cnt"), "int32", shape[:1], counts, is_default=True)
        yield per_step(key("mask"), "bool", fill=lambda block: text_runs(column, block).mask())
    else:
        yield from step_outputs(column, layout)
    yield ids(key("input_ids"), fill=partial(_input_ids, column), warning=row_warning)
    yield ids(key("label_ids"), fill=partial(_label_ids, column), warning=label_warning)
    if LABEL_WEIGHTS not in column.fields:
        yield per_step(key(LABEL_WEIGHTS), "float32", fill=partial(_label_weights, column, layout))
    for suffix, sequences in column.field_sequences.items():
        field, fill = column.fields[suffix].field, partial(_field, column, sequences)
        if suffix == LABEL_WEIGHTS:
            fill = partial(_stored_weights, column, layout, sequences)
        yield per_step(
            key(suffix),
            field.dtype,
            fill=fill,
            is_default=field.is_default,
            carried_as=sequences.values.dtype.name,
        )


def text_runs(column: TextColumn, block: Block) -> Runs:
    """A run for each segment or, if the column has utterances, for each utterance."""
    if column.utterances is None:
        return block.runs(column.name)
    return _placed_utterances(column, block).runs


def _ids(column: TextColumn, block: Block) -> Stacked:
    return text_runs(column, block).read(column.ids)


def _codes(column: TextColumn, block: Block) -> Stacked:
    """The tokens, as indices into the column's `words`."""
    runs = text_runs(column, block)
    out = runs.blank(column.codes.pad, column.codes.values.dtype)
    if column.utterances:
        # An example's utterances are evened out by a filler, which differs from the padding.
        examples = _placed_utterances(column, block).examples
        evened_out = replace(runs, length=column.utterances.filled_lengths[examples])
        evened_out.paint(out, column.utterances.filler)
    runs.read(column.codes, out)
    return Stacked(out.astype(np.int32, copy=False), runs.shapes)


def _predicting_runs(column: TextColumn, block: Block) -> Runs:
    """The steps that have a next token in their own example."""
    runs = text_runs(column, block)
    return runs.within(0, column.codes.lengths[runs.sequence] - 1)


def _weighted_runs(column: TextColumn, layout: Layout, block: Block) -> Runs:
    """The steps whose label counts. Where rows overlap, a row leaves its last to the next row."""
    runs = _predicting_runs(column, block)
    if not layout.overlaps:
        return runs
    room = layout.widths[column.name] - 1 - block.segments.spans[column.name].offset
    return replace(runs, length=np.minimum(runs.length, room))


def _field(column: TextColumn, sequences: Sequences, block: Block) -> Stacked:
    return text_runs(column, block).read(sequences)


def _input_ids(column: TextColumn, block: Block) -> Stacked:
    return _predicting_runs(column, block).read(column.ids)


def _label_ids(column: TextColumn, block: Block) -> Stacked:
    runs = _predicting_runs(column, block)
    return replace(runs, start=runs.start + 1).read(column.ids)


def _label_weights(column: TextColumn, layout: Layout, block: Block) -> Stacked:
    return _weighted_runs(column, layout, block).mask(np.float32)


def _stored_weights(
    column: TextColumn, layout: Layout, weights: Sequences, block: Block
) -> Stacked:
    runs = _weighted_runs(column, layout, block)
    return replace(runs, start=runs.start + 1).read(weights)


def _utterance_counts(utterances: Utterances, block: Block) -> Stacked:
    return block.per_segment(utterances.counts[block.segments.example])


def _utterance_lengths(column: TextColumn, block: Block) -> Stacked:
    placed = _placed_utterances(column, block)
    return scattered(placed.runs.length, placed.runs.shapes[:, :2], placed.slots, 0)


def _placed_utterances(column: TextColumn, block: Block) -> _PlacedUtterances:
    def place() -> _PlacedUtterances:
        assert column.utterances is not None
        segments = block.segments
        depths, widths = segments.shapes.depths[column.name], segments.shapes.widths[column.name]
        slot_shapes, row_starts = block.grid(depths)
        shapes = np.column_stack([slot_shapes, widths])

        # These arrays have an entry for each utterance. `number` counts within its example.
        segment, number = expand_runs(column.utterances.counts[segments.example])
        example, batch = segments.example[segment], segments.batch[segment]
        slot_in_batch = segments.row[segment] * depths[batch] + number
        target = offsets_of(shapes.prod(axis=1))[batch] + slot_in_batch * widths[batch]
        sequence = column.utterances.firsts[example] + number
        runs = Runs(shapes, sequence, np.zeros_like(target), column.codes.lengths[sequence], target)
        return _PlacedUtterances(runs, row_starts[segment] + number, example)

    return block.shared(("utterances", column.name), place)
