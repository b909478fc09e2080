"""The pipelines that people write by hand for paired text."""

import numpy as np
import tensorflow as tf

from benchmarks.corpus import SIDES
from benchmarks.timing import without_autotuning

BATCH_SIZE = 64
BOUNDARIES = [10, 15, 20, 25, 30, 35, 40, 50, 60, 80]
IDS = ("source_text_ids", "target_text_ids")
LENGTHS = ("source_length", "target_length")
SHUFFLE_BUFFER = 10_000


def tunings(name, make):
    """`make(calls, buffer)` with the autotuner, and with fixed settings."""
    return {
        f"{name} / autotuned": make(tf.data.AUTOTUNE, tf.data.AUTOTUNE),
        f"{name} / fixed": without_autotuning(make(None, 64)),
    }


def encoded_lines(folder, pairs, calls):
    """Split and look up one pair at a time."""
    tables = []
    for side in SIDES:
        words = (folder / f"vocab.{side}").read_text("utf-8").split()
        ids = tf.range(4, len(words) + 4, dtype=tf.int64)
        tables.append(tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, ids), 3))

    def encode(*lines):
        # The plain op is several times faster than tf.strings.split, which builds a ragged tensor.
        source, target = (
            table.lookup(tf.raw_ops.StringSplitV2(input=[line], sep=" ").values)
            for table, line in zip(tables, lines, strict=True)
        )
        sides = tf.concat([source, [2]], 0), tf.concat([[1], target, [2]], 0)
        return dict(zip(IDS + LENGTHS, (*sides, *map(tf.size, sides)), strict=True))

    files = tuple(tf.data.TextLineDataset(str(folder / f"train.{side}")) for side in SIDES)
    return tf.data.Dataset.zip(files).take(pairs).map(encode, num_parallel_calls=calls)


def bucketed(examples, shuffle_buffer, prefetch):
    """Shuffle, bucket by the longer side, and prefetch."""
    return (
        examples.shuffle(shuffle_buffer)
        .bucket_by_sequence_length(
            lambda example: tf.maximum(*(example[key] for key in LENGTHS)),
            BOUNDARIES,
            [BATCH_SIZE] * (len(BOUNDARIES) + 1),
        )
        .prefetch(prefetch)
    )


def collated(ids, lengths):
    """Shuffle, bucket and pad flat ids in NumPy, with no loop over rows; then `from_generator`."""
    starts = [np.cumsum(side) - side for side in lengths]
    buckets = np.searchsorted(BOUNDARIES, np.maximum(*lengths), side="right")
    members = [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]
    rng = np.random.default_rng(0)

    def generate():
        shuffled = [rng.permutation(rows) for rows in members]
        batches = [r[i : i + BATCH_SIZE] for r in shuffled for i in range(0, len(r), BATCH_SIZE)]
        for number in rng.permutation(len(batches)):
            rows, batch = batches[number], {}
            for side in range(2):
                length = lengths[side][rows]
                steps = np.arange(length.max())
                padded = ids[side].take(starts[side][rows, None] + steps, mode="clip")
                batch[IDS[side]] = padded * (steps < length[:, None])
                batch[LENGTHS[side]] = length
            yield batch

    # Types and shapes, unlike `output_signature`, take the faster path through numpy_function.
    types = dict.fromkeys(IDS, tf.int64) | dict.fromkeys(LENGTHS, tf.int32)
    shapes = dict.fromkeys(IDS, (None, None)) | dict.fromkeys(LENGTHS, (None,))
    return tf.data.Dataset.from_generator(generate, types, shapes)
