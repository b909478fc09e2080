"""Filler rows in the batches of `for_keras`.

A row of nothing but padding makes masked pooling divide 0 by 0, and a weight of 0 does not remove
a NaN. So Keras gets filler rows that repeat the batch's examples, with their weights still 0.
"""

from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from tfseq.arrays import expand_runs
from tfseq.engine.corpus import CorpusEngine
from tfseq.gather import available_outputs
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output
from tfseq.plan.segments import Layout

_WEIGHT_SUFFIXES = ("example_weight", "_weights")  # such as `label_weights` and `mlm_weights`
_IDENTITY_KEYS = ("example_id", "example_key")


def has_filler_rows(layout: Layout) -> bool:
    """True if each example has a row of its own, and batches may have further rows."""
    return "example_weight" in layout.needs and not layout.shares_rows


def keys_to_repeat(
    engine: CorpusEngine, inputs: Sequence[str], targets: Sequence[str], weights: Sequence[str]
) -> list[str]:
    """The keys whose filler rows are to repeat examples. The others keep their padding."""
    if not has_filler_rows(engine.planner.layout):
        return []
    # A loss over steps that has no weights can tell filler only by its padding.
    is_weighted = bool(weights) or _has_weight(targets or inputs)
    if not (is_weighted or _has_target_per_example(engine, targets)):
        return []
    keys, unchanged = [*inputs, *targets], (*weights, *_IDENTITY_KEYS)
    return [key for key in keys if key not in unchanged and not key.endswith(_WEIGHT_SUFFIXES)]


def counts_filler(
    engine: CorpusEngine, inputs: Sequence[str], targets: Sequence[str], weights: Sequence[str]
) -> bool:
    """True if batches may hold filler, and a model of these keys gets no weight to leave it out."""
    if weights or _has_weight([*inputs, *targets]):
        return False
    layout = engine.planner.layout
    if layout.shares_rows:  # rows hold unequal numbers of examples, which filler evens out
        return _has_target_per_example(engine, targets)
    return has_filler_rows(layout)


def with_repeated_rows(batch: dict[str, tf.Tensor], keys: Collection[str]) -> dict[str, tf.Tensor]:
    """Take `SOURCE_ROWS` out of a batch, and fill the filler rows of the dense `keys` by it."""
    batch = dict(batch)
    source_rows = batch.pop(SOURCE_ROWS.key)
    row_count = tf.size(source_rows)
    for key, tensor in batch.items():
        if key in keys and isinstance(tensor, tf.Tensor) and tensor.shape.rank:
            # A transformation may have given the key another first axis, which is then left alone.
            size = tf.shape(tensor)[0]
            resized = tf.pad(source_rows, [[0, tf.maximum(size - row_count, 0)]])[:size]
            rows = tf.where(tf.equal(size, row_count), resized, tf.range(size))
            batch[key] = tf.ensure_shape(tf.gather(tensor, rows), tensor.shape)
    return batch


def _has_weight(keys: Sequence[str]) -> bool:
    return any(key.endswith(_WEIGHT_SUFFIXES) for key in keys)


def _has_target_per_example(engine: CorpusEngine, targets: Sequence[str]) -> bool:
    outputs = available_outputs(engine.corpus, engine.planner.layout)
    labels = [outputs[key] for key in targets if key in outputs and key not in _IDENTITY_KEYS]
    return any(label.steps_of is None for label in labels)


def _source_rows(block: Block) -> Stacked:
    rows = block.segments.shapes.rows
    examples = np.bincount(block.segments.batch, minlength=len(rows))
    batch, row = expand_runs(rows)
    return Stacked((row % np.maximum(examples, 1)[batch]).astype(np.int32), rows[:, None])


# A hidden batch key. An example's row holds its own number, and filler rows those of the examples.
SOURCE_ROWS = Output("@source_rows", "int32", (None,), _source_rows)
