"""Paired text in 11 buckets of 64 rows, in tokens a second."""

import itertools
import tempfile

import numpy as np
import tensorflow as tf

import tfseq
from benchmarks import text_baselines as by_hand
from benchmarks.text_baselines import IDS, LENGTHS, tunings
from benchmarks.timing import drain, draining, measure, verdict

# The pipelines that go example by example read only this many pairs; their rate is steady.
SLOW_PAIRS = 100_000
STREAMED = {
    "route": "streamed",
    "max_dataset_size": SLOW_PAIRS,
    "shuffle_buffer_size": by_hand.SHUFFLE_BUFFER,
}


def paired(folder, **hparams):
    """The benchmark's builder."""
    sides = {
        f"{name}_dataset": {
            "files": folder / f"train.{side}",
            "vocab_file": folder / f"vocab.{side}",
        }
        for name, side in (("source", "src"), ("target", "tgt"))
    }
    settings = {
        "batch_size": by_hand.BATCH_SIZE,
        "bucket_boundaries": by_hand.BOUNDARIES,
        "outputs": IDS + LENGTHS,
        "cache_dir": folder / "prepared",
        "seed": 0,
    }
    return tfseq.PairedTextData(sides | settings | hparams)


def run(folder, rounds):
    data = paired(folder)
    pairs = data.dataset_size()

    def from_raw_text():
        with tempfile.TemporaryDirectory(dir=folder) as empty:
            return drain(paired(folder, cache_dir=empty).dataset, LENGTHS)

    def per_example(calls, buffer):
        examples = by_hand.encoded_lines(folder, SLOW_PAIRS, calls)
        return by_hand.bucketed(examples, by_hand.SHUFFLE_BUFFER, buffer)

    cached = by_hand.encoded_lines(folder, SLOW_PAIRS, None).cache()
    generated = by_hand.collated(*_flat_ids(data))
    typical, tokens = _typical_batch(data), int(drain(data.dataset, LENGTHS))
    repeated = tf.data.Dataset.from_tensors(typical).repeat(tokens // _tokens_in(typical))
    datasets = {
        "tfseq, prepared": data.dataset,
        "tfseq, prepared, with text": paired(folder, outputs=None).dataset,
        "tfseq, streamed": paired(folder, **STREAMED).dataset,
        **tunings("ceiling", lambda _, buffer: repeated.prefetch(buffer)),
        **tunings("NumPy collate", lambda _, buffer: generated.prefetch(buffer)),
        **tunings("by hand, cached", lambda _, buffer: by_hand.bucketed(cached, pairs, buffer)),
        **tunings("by hand, per example", per_example),
    }
    cases = {name: draining(dataset, LENGTHS) for name, dataset in datasets.items()}
    rate = measure({"tfseq, from raw text": from_raw_text} | cases, rounds)

    prepared, slowest = rate["tfseq, prepared"], rate["by hand, per example"]
    verdict("Prepared, against cached ids", prepared / rate["by hand, cached"], 12)
    verdict("Prepared, against a NumPy collate", prepared / rate["NumPy collate"], 3)
    verdict("Prepared, share of the ceiling", prepared / rate["ceiling"], 0.3, form="{:.0%}")
    verdict("From raw text, against per example", rate["tfseq, from raw text"] / slowest, 10)
    verdict("Streamed, against per example", rate["tfseq, streamed"] / slowest, 1.2)
    with_text = rate["tfseq, prepared, with text"] / prepared
    verdict("With text, share of the speed without", with_text, form="{:.0%}")


def _flat_ids(data):
    batches = list(data.epoch(0).as_numpy_iterator())
    ids = [np.concatenate([batch[key][batch[key] != 0] for batch in batches]) for key in IDS]
    return ids, [np.concatenate([batch[key] for batch in batches]) for key in LENGTHS]


def _tokens_in(batch):
    return sum(int(tf.reduce_sum(batch[key])) for key in LENGTHS)


def _typical_batch(data):
    sample = list(itertools.islice(data.epoch(0), 2000))
    mean = np.mean([_tokens_in(batch) for batch in sample])
    return min(sample, key=lambda batch: abs(_tokens_in(batch) - mean))
