"""WAV and FLAC files to shuffled 80-bin log-mel batches of 200 s, in frames a second.

The corpus is generated: 90 minutes at 16 kHz, in recordings of 2 to 16 seconds. A Python loop takes
each batch of an epoch, and every case must deliver the corpus's frames. tfseq has its default
threads. Its plain features stand against tf.data by hand, and its Kaldi preset against Lhotse,
whose filterbank is Kaldi's. Each peer runs in two ways, and the faster counts. Lhotse takes
most of the time, and so has one round.
"""

import importlib.util
import os
from functools import partial

import numpy as np
import soundfile

import tfseq
from benchmarks import audio_baselines as peers
from benchmarks.audio_baselines import BATCH_SECONDS, BINS, RATE, STEP
from benchmarks.text_baselines import tunings
from benchmarks.timing import measure, verdict

RECORDINGS = 600


def run(folder, rounds):
    for kind in ("wav", "flac"):
        paths = _corpus(folder, kind)
        ours = {"tfseq": _dataset(paths), "tfseq, Kaldi's": _dataset(paths, preset="kaldi")}
        by_hand = tunings("by hand", partial(peers.by_hand, paths))
        rate = _rates(paths, ours | by_hand, rounds)
        verdict(f"{kind.upper()}, against tf.data by hand", rate["tfseq"] / rate["by hand"], 1.5)
        if importlib.util.find_spec("lhotse") is None:
            print("  Lhotse is not installed")
            continue
        loaders = {
            f"Lhotse / {n} workers": peers.lhotse_loader(paths, n) for n in (0, os.cpu_count())
        }
        rate |= _rates(paths, loaders, rounds=1)
        verdict(f"{kind.upper()}, against Lhotse", rate["tfseq, Kaldi's"] / rate["Lhotse"], 3)


def _dataset(paths, **options):
    hparams = {
        "datasets": [{"data_type": "audio", "files": paths}],
        "batching": {"type": "tokens", "max_seconds": BATCH_SECONDS},
        "batch_transformations": [{"type": "log_mel", "kwargs": {"num_bins": BINS, **options}}],
        "outputs": ["values", "length"],
    }
    return tfseq.MultiAlignedData(hparams).dataset


def _rates(paths, loaders, rounds):
    """Time whole epochs, after one batch that traces the graph or starts the workers."""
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
    return measure({name: partial(count_frames, each) for name, each in loaders.items()}, rounds)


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
        start, length = rng.integers(40 * RATE), rng.integers(2 * RATE, 16 * RATE)
        soundfile.write(path, sound[start : start + length], RATE, "PCM_16")
    return paths
