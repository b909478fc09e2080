"""Shuffled HTK archives of 80 dimensions with MLF labels, in frames a second.

The bound on frames has NumPy copy windows from one pool of an archive into blocks, on every core.
It plans nothing, reads no labels, and hands nothing to TensorFlow.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import tfseq
from benchmarks import speech_baselines as by_hand
from benchmarks.memory import peak_bytes
from benchmarks.text_baselines import tunings
from benchmarks.timing import drain, draining, measure, verdict
from tfseq.gather.block import BLOCK_BYTES

HOURS = 10
FRAMES_AN_HOUR, MEAN_FRAMES, ARCHIVES, CLASSES = 360_000, 700, 10, 3000
MODES = {
    "utterances": ({}, {"batch_size": by_hand.UTTERANCE_ROWS}),
    "frames": (
        {"stack_frames": [by_hand.SIDE] * 2},
        {"batch_size": by_hand.FRAME_ROWS, "batching": {"type": "frames"}},
    ),
}
COUNTED = ["x_length"]
MOST_BATCHES = 2500  # a whole epoch of utterances, and a sixth of one of frames


def run(folder, rounds):
    small, large = (_corpus(folder, hours) for hours in (HOURS / 10, HOURS))
    utterances = by_hand.Utterances(large)

    def rates(mode, make, bounds=(), **variants):
        datasets = {
            f"{mode}, {n}": _data(large, mode, **top).dataset for n, top in variants.items()
        }
        datasets |= tunings(f"{mode}, by hand", partial(make, utterances))
        cases = {name: draining(own.take(MOST_BATCHES), COUNTED) for name, own in datasets.items()}
        return measure(cases | dict(bounds), rounds)

    pool = {"type": "frames", "randomization_window": by_hand.POOLED_UTTERANCES * MEAN_FRAMES}
    alike = {"batching": pool, "num_parallel_calls": 2}
    rate = rates("utterances", by_hand.padded, tfseq={})
    bounds = {"frames, copying alone": partial(_copy_windows, large / "0.htk")}
    variants = {"tfseq": {}, "tfseq, same pools, 2 threads": alike}
    rate |= rates("frames", by_hand.pooled, bounds, **variants)
    # It is so slow that a tenth of an epoch has to do, once.
    usual = tunings("frames, unbatch", partial(by_hand.unbatched, by_hand.Utterances(small)))
    rate |= measure({name: partial(drain, own, COUNTED) for name, own in usual.items()}, 1)
    for name, mode, other in (
        ("Padded utterances, against padded_batch", "utterances", "by hand"),
        ("Frames with context, against unbatch and shuffle", "frames", "unbatch"),
        ("Frames with context, against pools gathered in the graph", "frames", "by hand"),
    ):
        verdict(name, rate[f"{mode}, tfseq"] / rate[f"{mode}, {other}"], 2)
    tuned = rate["frames, tfseq, same pools, 2 threads"] / rate["frames, by hand"]
    verdict("The same, mixing no more than they do, on 2 threads", tuned, 1.5)
    verdict("  copying alone", rate["frames, copying alone"] / rate["frames, by hand"])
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


def _copy_windows(archive):
    frames = np.asarray(np.memmap(archive, ">f4", "r", 12)).reshape(-1, by_hand.DIM)
    pool = frames[: by_hand.POOLED_UTTERANCES * MEAN_FRAMES]
    windows = np.lib.stride_tricks.sliding_window_view(pool, (by_hand.WINDOW, by_hand.DIM))[:, 0]
    rows, threads = 64, os.cpu_count()  # so many windows stay in the processor's cache

    def copy_share(seed):
        block = np.empty((BLOCK_BYTES // windows[:rows].nbytes, *windows[:rows].shape), np.float32)
        pieces = MOST_BATCHES * by_hand.FRAME_ROWS // (rows * threads)
        starts = np.random.default_rng(seed).integers(len(windows), size=(pieces, rows))
        for number, own in enumerate(starts):
            block[number % len(block)] = windows[own]
        return starts.size

    with ThreadPoolExecutor(threads) as executor:
        return sum(executor.map(copy_share, range(threads)))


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
