"""The batch keys of a text column."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.text import TextColumn, Utterances
from tfseq.gather.block import Block, Runs, Stacked, scattered
from tfseq.gather.outputs import Output, Shape, step_outputs
from tfseq.plan.segments import Layout


def text_outputs(column: TextColumn, layout: Layout) -> Iterator[Output]:
    """Texar's keys, those for teacher forcing, and those of the time axis."""
    key, width = column.source.key, layout.widths.get(column.name)
    shape: Shape = (layout.rows, None, width) if column.utterances else (layout.rows, width)
    per_step = partial(Output, shape=shape, steps_of=column.name)
    ids = partial(per_step, dtype="int64", carried_as=column.ids.values.dtype.name)
    tokens = partial(per_step, dtype="string", carried_as="int32", words=column.words)
    yield tokens(key("text"), fill=partial(_codes, column), is_default=True)
    yield ids(key("text_ids"), fill=partial(_ids, column), is_default=True)
    if column.utterances:
        lengths, counts = partial(_utterance_lengths, column), column.utterances.counts
        yield Output(key("length"), "int32", shape[:2], lengths, is_default=True)
        yield Output(
            key("utterance_cnt"),
            "int32",
            shape[:1],
            lambda block: block.per_segment(counts[block.segments.example]),
            is_default=True,
        )
        yield per_step(key("mask"), "bool", fill=partial(_utterance_mask, column))
    else:
        yield from step_outputs(column, layout)
    yield ids(key("input_ids"), fill=partial(_teacher_ids, column, 0))
    yield ids(key("label_ids"), fill=partial(_teacher_ids, column, 1))
    yield per_step(key("label_weights"), "float32", fill=partial(_label_weights, column))


def text_runs(column: TextColumn, block: Block) -> Runs:
    """A run for each segment, or for each utterance of each."""
    if column.utterances is None:
        return block.runs(column.name)
    return _nested(column, block)[0]


def _ids(column: TextColumn, block: Block) -> Stacked:
    return text_runs(column, block).read(column.ids)


def _codes(column: TextColumn, block: Block) -> Stacked:
    runs = text_runs(column, block)
    out = runs.blank(column.codes.pad, column.codes.values.dtype)
    if column.utterances:
        example = _nested(column, block)[2]
        filled = replace(runs, length=column.utterances.filled_lengths[example])
        filled.paint(out, column.utterances.filler)
    return Stacked(runs.read(column.codes, out).values.astype(np.int32, copy=False), runs.shapes)


def _predicting_runs(column: TextColumn, block: Block) -> Runs:
    """The steps that have a next token in their own example."""
    runs = text_runs(column, block)
    return runs.within(0, column.codes.lengths[runs.sequence] - 1)


def _teacher_ids(column: TextColumn, ahead: int, block: Block) -> Stacked:
    runs = _predicting_runs(column, block)
    return replace(runs, start=runs.start + ahead).read(column.ids)


def _label_weights(column: TextColumn, block: Block) -> Stacked:
    runs = _predicting_runs(column, block)
    return runs.paint(runs.blank(0, np.float32), 1)


def _utterance_mask(column: TextColumn, block: Block) -> Stacked:
    runs = text_runs(column, block)
    return runs.paint(runs.blank(False, bool), True)


def _utterance_lengths(column: TextColumn, block: Block) -> Stacked:
    runs, slots, _ = _nested(column, block)
    return scattered(runs.length, runs.shapes[:, :2], slots, 0)


def _nested(column: TextColumn, block: Block) -> tuple[Runs, Array, Array]:
    """For each utterance: its run, its place in [rows, utterances], and its example."""

    def make(utterances: Utterances) -> tuple[Runs, Array, Array]:
        segments = block.segments
        counts, widths = utterances.counts[segments.example], segments.shapes.widths[column.name]
        depths = segments.shapes.depths[column.name]
        segment, number = expand_runs(counts)
        example, batch = segments.example[segment], segments.batch[segment]
        slot_shapes, row_starts = block.grid(depths)
        slots = row_starts[segment] + number
        shapes = np.column_stack([slot_shapes, widths])
        slot_in_batch = segments.row[segment] * depths[batch] + number
        target = offsets_of(shapes.prod(axis=1))[batch] + slot_in_batch * widths[batch]
        sequence = utterances.firsts[example] + number
        lengths = column.codes.lengths[sequence]
        return Runs(shapes, sequence, np.zeros_like(target), lengths, target), slots, example

    assert column.utterances is not None
    return block.shared(("nested", column.name), partial(make, column.utterances))
