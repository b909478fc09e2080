"""Shuffled TFRecords of 32 ids, 16 floats and a label, 64 a batch, in records a second."""

import tempfile

import numpy as np
import tensorflow as tf

import tfseq
from benchmarks.text_baselines import BATCH_SIZE, SHUFFLE_BUFFER, tunings
from benchmarks.timing import drain, draining, measure, verdict

RECORDS = 200_000
SHAPES = {"ids": ("int64", (32,)), "features": ("float32", (16,)), "label": ("int64", ())}
TYPES = {name: (dtype, "FixedLenFeature", shape) for name, (dtype, shape) in SHAPES.items()}


def run(folder, rounds):
    path = folder / "train.tfrecord"
    if not path.exists():
        _write(path)

    def indexed(cache_dir):
        dataset = {"files": path, "feature_original_types": TYPES}
        return tfseq.TFRecordData({"dataset": dataset, "cache_dir": cache_dir}).dataset

    def from_scratch():
        with tempfile.TemporaryDirectory(dir=folder) as empty:
            return drain(indexed(empty), ["label"])

    def by_hand(calls, buffer):
        specs = {name: tf.io.FixedLenFeature(s, dtype) for name, (dtype, s) in SHAPES.items()}
        batches = tf.data.TFRecordDataset(str(path)).shuffle(SHUFFLE_BUFFER).batch(BATCH_SIZE)
        return batches.map(lambda b: tf.io.parse_example(b, specs), calls).prefetch(buffer)

    datasets = {"tfseq, indexed": indexed(folder / "prepared"), **tunings("by hand", by_hand)}
    cases = {name: draining(dataset, ["label"]) for name, dataset in datasets.items()}
    rate = measure(cases | {"tfseq, indexing included": from_scratch}, rounds)
    verdict("Indexed, against tf.data by hand", rate["tfseq, indexed"] / rate["by hand"], 1.2)
    first_time = rate["tfseq, indexing included"] / rate["by hand"]
    verdict("First epoch with indexing, against tf.data by hand", first_time, 1.2)


def _write(path):
    """Every label is 1, so that their sum counts the records."""
    rng = np.random.default_rng(0)
    with tfseq.RecordData.writer(path, TYPES) as writer:
        for _ in range(RECORDS):
            writer.write(
                {"ids": rng.integers(32_000, size=32), "features": rng.random(16), "label": 1}
            )
