"""WAV and FLAC files to shuffled 80-bin log-mel batches of 200 s, in frames a second.

The corpus is generated: 90 minutes at 16 kHz, in recordings of 2 to 16 seconds. A Python loop takes
each batch of an epoch, and every case must deliver the corpus's frames. tfseq has its default
threads. Its plain features stand against tf.data by hand, and its Kaldi preset against Lhotse,
whose filterbank is Kaldi's. Each peer runs in two ways, and the faster counts. Lhotse takes
most of the time, and so has one round. The bound only decodes each recording and runs as many FFTs
as it has frames, on every core.
"""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import soundfile
import tensorflow as tf

import tfseq
from benchmarks import audio_baselines as peers
from benchmarks.audio_baselines import BATCH_SECONDS, BINS, FFT_SIZE, RATE, STEP
from benchmarks.text_baselines import tunings
from benchmarks.timing import measure, verdict

RECORDINGS, LONGEST_SECONDS = 600, 16


def run(folder, rounds):
    for kind in ("wav", "flac"):
        paths = _corpus(folder, kind)
        ours = {"tfseq": _dataset(paths), "tfseq, Kaldi's": _dataset(paths, preset="kaldi")}
        by_hand = tunings("by hand", partial(peers.by_hand, paths))
        bound = {"decoding and FFTs alone": partial(_decode_and_transform, paths)}
        rate = measure(_epochs(paths, ours | by_hand) | bound, rounds)
        verdict(f"{kind.upper()}, against tf.data by hand", rate["tfseq"] / rate["by hand"], 1.5)
        verdict("  decoding and FFTs alone", rate["decoding and FFTs alone"] / rate["by hand"])
        if importlib.util.find_spec("lhotse") is None:
            print("  Lhotse is not installed")
            continue
        loaders = {
            f"Lhotse / {n} workers": peers.lhotse_loader(paths, n) for n in (0, os.cpu_count())
        }
        rate |= measure(_epochs(paths, loaders), rounds=1)
        verdict(f"{kind.upper()}, against Lhotse", rate["tfseq, Kaldi's"] / rate["Lhotse"], 3)


def _dataset(paths, **options):
    hparams = {
        "datasets": [{"data_type": "audio", "files": paths}],
        "batching": {"type": "tokens", "max_seconds": BATCH_SECONDS},
        "batch_transformations": [{"type": "log_mel", "kwargs": {"num_bins": BINS, **options}}],
        "outputs": ["values", "length"],
    }
    return tfseq.MultiAlignedData(hparams).dataset


def _epochs(paths, loaders):
    """Cases that read a whole epoch. One batch before traces the graph or starts the workers."""
    steps = sum(soundfile.info(path).frames for path in paths) / STEP

    def count_frames(loader):
        frames = 0
        for batch in loader:
            assert batch["values"].shape[2] == BINS
            frames += int(batch["length"].numpy().sum())
        # Windows that stay inside a recording are up to three fewer than its steps.
        assert abs(frames - steps) <= 3 * len(paths)
        return frames

    for loader in loaders.values():
        next(iter(loader))
    return {name: partial(count_frames, each) for name, each in loaders.items()}


def _decode_and_transform(paths):
    ready_windows = tf.ones((LONGEST_SECONDS * RATE // STEP, FFT_SIZE))

    def count_frames(path):
        frames = len(soundfile.read(path, dtype="int16")[0]) // STEP
        return len(tf.signal.rfft(ready_windows[:frames]))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(count_frames, paths))


def _corpus(parent, kind):
    """Bursts of harmonics in faint noise. FLAC shrinks them to about half, as it does speech."""
    folder, rng = parent / f"audio-{kind}", np.random.default_rng(0)
    paths = [folder / f"{number}.{kind}" for number in range(RECORDINGS)]
    if paths[-1].exists():
        return paths
    folder.mkdir(parents=True, exist_ok=True)
    time = np.arange(60 * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(150 + 50 * np.sin(2 * time)) / RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    sound = 0.1 * voice * np.sin(9 * time) ** 2 + rng.normal(0, 0.001, len(time))
    for path in paths:
        start, length = rng.integers(40 * RATE), rng.integers(2 * RATE, LONGEST_SECONDS * RATE)
        soundfile.write(path, sound[start : start + length], RATE, "PCM_16")
    return paths
