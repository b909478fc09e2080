"""Paired text in 11 buckets of 64 rows, in tokens a second.

The ceiling is one ready batch, repeated and prefetched. "Ready codes" is a bound on `text`: an
epoch's batches are cached in memory, and the graph only looks up their words.
A pass of one batch shows what it costs TensorFlow to start tfseq's graph, which every pass pays.
Datasets are drained in the graph; the last rows are timed as a Python loop receives the batches.
"""

import itertools
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

import tfseq
from benchmarks import text_baselines as by_hand
from benchmarks.text_baselines import IDS, LENGTHS, tunings
from benchmarks.timing import drain, draining, measure, verdict
from tfseq.tf.blocks import Reading, corpus_dataset
from tfseq.tf.graph import inline_map
from tfseq.tf.python_loops import for_python_loops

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
    with_text = paired(folder, outputs=None)
    ceilings = tunings("ceiling", lambda _, buffer: repeated.prefetch(buffer))
    datasets = {
        "tfseq, prepared": data.dataset,
        "tfseq, prepared, with text": with_text.dataset,
        "tfseq, streamed": paired(folder, **STREAMED).dataset,
        **ceilings,
        "ready codes": _ready_codes(with_text.route),
        **tunings("NumPy collate", lambda _, buffer: generated.prefetch(buffer)),
        **tunings("by hand, cached", lambda _, buffer: by_hand.bucketed(cached, pairs, buffer)),
        **tunings("by hand, per example", per_example),
    }
    cases = {name: draining(dataset, LENGTHS) for name, dataset in datasets.items()}
    one_batch = draining(paired(folder, max_dataset_size=1).dataset, LENGTHS)

    def start_alone():
        one_batch()
        return tokens

    cases["tfseq, if a pass took only its start"] = start_alone
    rate = measure({"tfseq, from raw text": from_raw_text} | cases, rounds)

    prepared, slowest = rate["tfseq, prepared"], rate["by hand, per example"]
    verdict("Prepared, against cached ids", prepared / rate["by hand, cached"], 12)
    verdict("Prepared, against a NumPy collate", prepared / rate["NumPy collate"], 3)
    verdict("Prepared, share of the ceiling", prepared / rate["ceiling"], 0.8, form="{:.0%}")
    start = rate["ceiling"] / rate["tfseq, if a pass took only its start"]
    verdict("The start of a pass, share of the ceiling's whole pass", start, form="{:.0%}")
    verdict("From raw text, against per example", rate["tfseq, from raw text"] / slowest, 10)
    verdict("Streamed, against per example", rate["tfseq, streamed"] / slowest, 1.2)
    _share("With text, share of the speed without", rate, "tfseq, prepared, with text", 0.6)
    _share("  ready codes alone", rate, "ready codes", None)

    loops = {"tfseq, prepared": data.dataset, "tfseq, with text": with_text.dataset, **ceilings}
    lent = tunings("ceiling, tfseq's iterator", lambda _, buffer: repeated.prefetch(buffer))
    loops |= {name: for_python_loops(each) for name, each in lent.items()}
    rate = measure({name: partial(_loop, own, tokens) for name, own in loops.items()}, rounds)
    share = rate["tfseq, prepared"] / rate["ceiling"]
    verdict("In a Python loop: prepared, share of the ceiling", share, 0.8, form="{:.0%}")
    share = rate["tfseq, prepared"] / rate["ceiling, tfseq's iterator"]
    verdict("  if the ceiling is given tfseq's iterator", share, form="{:.0%}")
    _share("In a Python loop: with text, share of the speed without", rate, "tfseq, with text", 0.6)


def _share(name, rate, case, target):
    verdict(name, rate[case] / rate["tfseq, prepared"], target, form="{:.0%}")


def _loop(dataset, tokens):
    for _ in dataset:
        pass
    return tokens


def _ready_codes(engine):
    outputs, words = [], {}
    for output in engine.outputs():
        if output.words is None:
            outputs.append(output)
        else:
            outputs.append(replace(output, words=None, dtype=output.carried_as))
            words[output.key] = tf.constant(output.words.to_numpy(zero_copy_only=False))

    def look_up(batch):
        return batch | {
            k: tf.gather_nd(own, tf.expand_dims(batch[k], -1)) for k, own in words.items()
        }

    codes = corpus_dataset(engine, Reading.of_epoch(0), outputs).cache()
    return inline_map(codes, look_up).prefetch(256)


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
