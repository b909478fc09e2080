"""Shuffled HTK archives of 80 dimensions with MLF labels, in frames a second.

"Ready windows" is the graph's share of the work: it gathers a batch at a time from one pool, on
every core. It reads no file, plans nothing, and never calls Python. "Filling" is the rest of the
work, on one thread: the order, the labels, and reading each frame once.
"""

import os
from functools import partial

import numpy as np
import tensorflow as tf

import tfseq
from benchmarks import speech_baselines as by_hand
from benchmarks.memory import peak_bytes
from benchmarks.text_baselines import tunings
from benchmarks.timing import drain, draining, measure, verdict
from tfseq.engine.reading import BlockFiller, CorpusReader
from tfseq.plan.sharding import WHOLE
from tfseq.tf.graph import without_lookahead
from tfseq.tf.python_loops import for_python_loops

CORES = os.cpu_count()
HOURS = 10
FRAMES_AN_HOUR, MEAN_FRAMES, ARCHIVES, CLASSES = 360_000, 700, 10, 3000
MODES = {
    "utterances": ({}, {"batch_size": by_hand.UTTERANCE_ROWS}),
    "frames": (
        {"stack_frames": [by_hand.SIDE] * 2},
        {"batch_size": by_hand.FRAME_ROWS, "batching": {"type": "frames"}},
    ),
}
POOLED_FRAMES = by_hand.POOLED_UTTERANCES * MEAN_FRAMES
COUNTED = ["x_length"]
MOST_BATCHES = 2500  # a whole epoch of utterances, and a sixth of one of frames


def run(folder, rounds):
    small, large = (_corpus(folder, hours) for hours in (HOURS / 10, HOURS))
    utterances = by_hand.Utterances(large)

    def rates(mode, make):
        datasets = {f"{mode}, tfseq": _data(large, mode).dataset}
        datasets |= tunings(f"{mode}, by hand", partial(make, utterances))
        cases = {name: draining(own.take(MOST_BATCHES), COUNTED) for name, own in datasets.items()}
        return measure(cases, rounds)

    rate = rates("utterances", by_hand.padded) | rates("frames", by_hand.pooled)
    # It is so slow that a tenth of an epoch has to do, once.
    usual = tunings("frames, unbatch", partial(by_hand.unbatched, by_hand.Utterances(small)))
    rate |= measure({name: partial(drain, own, COUNTED) for name, own in usual.items()}, 1)
    for name, mode, other in (
        ("Padded utterances, against padded_batch", "utterances", "by hand"),
        ("Frames with context, against unbatch and shuffle", "frames", "unbatch"),
        ("Frames with context, against pools gathered in the graph", "frames", "by hand"),
    ):
        verdict(name, rate[f"{mode}, tfseq"] / rate[f"{mode}, {other}"], 2)
    _compare_like_pools(large, utterances, rounds)
    for mode in MODES:
        peaks = [peak_bytes(_read_epoch, corpus, mode) / 1e6 for corpus in (small, large)]
        for hours, peak in zip((HOURS / 10, HOURS), peaks, strict=True):
            verdict(f"Peak anonymous memory, {mode}, {hours:g} h", peak, form="{:.0f} MB")
        verdict(
            "Growth with ten times the corpus", peaks[1] / peaks[0], at_most=1.2, form="{:.2f}x"
        )


def _data(corpus, mode, **more):
    own, top = MODES[mode]
    labels = {"files": corpus / "labels.mlf", "state_list_file": corpus / "states.list"}
    datasets = [
        {"data_type": "htk", "data_name": "x", "files": corpus / "*.scp", **own},
        {"data_type": "mlf", "data_name": "y", **labels},
    ]
    keys = {"outputs": ["x_values", "y_values", *COUNTED], "cache_dir": corpus / "prepared"}
    return tfseq.MultiAlignedData({"datasets": datasets, **keys, **top, **more})


def _compare_like_pools(corpus, utterances, rounds):
    """Whole epochs, in which tfseq mixes no more frames than the pooling baseline does."""
    batching = {"type": "frames", "randomization_window": POOLED_FRAMES}
    data = _data(corpus, "frames", batching=batching)
    datasets = {"tfseq": data.dataset} | tunings("by hand", partial(by_hand.pooled, utterances))
    drained = datasets | {"ready windows": _ready_windows().take(data.num_batches())}
    cases = {f"like pools, {name}": draining(each, COUNTED) for name, each in drained.items()}
    cases["like pools, filling"] = partial(_fill_blocks, data.route)
    lent = tunings("by hand, tfseq's iterator", partial(by_hand.pooled, utterances))
    looped = datasets | {name: for_python_loops(each) for name, each in lent.items()}
    looped["data.batches"] = data.batches(0)
    cases |= {f"in a loop, {name}": partial(_loop, each) for name, each in looped.items()}
    rate = measure(cases, rounds)
    filling_seconds = 1 / (CORES * rate["like pools, filling"])
    rate["like pools, both"] = 1 / (1 / rate["like pools, ready windows"] + filling_seconds)
    for name, place, case, target in (
        ("The same, mixing no more than they do", "like pools", "tfseq", 1.5),
        ("  ready windows alone", "like pools", "ready windows", None),
        ("  with the filling of blocks, spread over all cores", "like pools", "both", None),
        ("In a Python loop", "in a loop", "tfseq", 1.5),
        ("  the baseline, given tfseq's iterator", "in a loop", "by hand, tfseq's iterator", None),
        ("In a Python loop, through data.batches", "in a loop", "data.batches", 1.5),
    ):
        verdict(name, rate[f"{place}, {case}"] / rate[f"{place}, by hand"], target)


def _loop(batches):
    return sum(batch["x_values"].shape[0] for batch in batches)


def _fill_blocks(engine):
    """No batch is taken from the blocks, so no window is copied."""
    for _ in CorpusReader(engine, WHOLE, BlockFiller.with_numpy(engine.outputs())).blocks(0, 0):
        pass
    return engine.plan(0, WHOLE).shapes.rows.sum()


def _ready_windows():
    """Endless batches, gathered in the graph from one pool at places that are known."""
    rng, rows = np.random.default_rng(0), by_hand.FRAME_ROWS
    pool = tf.constant(rng.random((POOLED_FRAMES + by_hand.WINDOW, by_hand.DIM), np.float32))
    firsts = rng.permutation(POOLED_FRAMES // rows * rows).reshape(-1, rows)
    places = firsts[..., None] + np.arange(by_hand.WINDOW)

    def batch(own, ids):
        return by_hand.frame_batch(tf.reshape(tf.gather(pool, own), (rows, -1)), ids)

    ready = tf.data.Dataset.from_tensor_slices((places, firsts)).repeat()
    return without_lookahead(ready.map(batch, CORES).prefetch(32))


def _read_epoch(corpus, mode):
    drain(_data(corpus, mode).dataset, COUNTED)


def _corpus(parent, hours):
    """Utterances of 2 to 12 seconds, with a new state about every four frames."""
    folder, rng = parent / f"speech-{hours:g}h", np.random.default_rng(0)
    if (folder / "labels.mlf").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "states.list").write_text("".join(f"s{i}\n" for i in range(CLASSES)))
    lines, count = ["#!MLF!#\n"], round(hours * FRAMES_AN_HOUR / ARCHIVES / MEAN_FRAMES)
    for number in range(ARCHIVES):
        lengths = MEAN_FRAMES + rng.integers(-500, 501, count)
        features = {
            f"{number}-{i}": rng.random((length, by_hand.DIM), np.float32)
            for i, length in enumerate(lengths)
        }
        tfseq.write_htk(folder / f"{number}.htk", features, scp_file=folder / f"{number}.scp")
        for key, frames in features.items():
            ends = np.unique([*rng.integers(1, len(frames), len(frames) // 4), len(frames)])
            times, ids = (ends * 100_000).tolist(), rng.integers(CLASSES, size=len(ends)).tolist()
            rows = zip([0, *times], times, ids, strict=False)
            lines += [f'"*/{key}.lab"\n', *(f"{a} {b} s{i}\n" for a, b, i in rows), ".\n"]
    (folder / "labels.mlf").write_text("".join(lines))
    return folder
