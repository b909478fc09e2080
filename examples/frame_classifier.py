"""Classify frames of made-up speech from HTK features and MLF labels, with a context window.

One frame is too noisy to tell its phone, so the model has to use the neighbours.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import yaml

import tfseq

HPARAMS = Path(__file__).parents[1] / "hparams" / "htk_frames.yaml"
PHONES, DIM, NOISE = ["sil", "aa", "iy", "uw", "m", "s", "t", "r"], 13, 2.2
FRAME_PERIOD = 100_000


def write_corpus(folder, sizes):
    """An archive and its list for each split, and one MLF for them all."""
    rng, mlf = np.random.default_rng(0), ["#!MLF!#"]
    spectra = rng.normal(size=(len(PHONES), DIM))
    for split, size in sizes.items():
        features = {}
        for key in (f"{split}{number}" for number in range(size)):
            phones, frames = rng.integers(len(PHONES), size=8), rng.integers(8, 25, size=8)
            features[key] = rng.normal(spectra[phones.repeat(frames)], NOISE)
            ends = frames.cumsum() * FRAME_PERIOD
            segments = zip(ends - frames * FRAME_PERIOD, ends, phones, strict=True)
            mlf += [f'"*/{key}.lab"', *(f"{a} {b} {PHONES[p]}" for a, b, p in segments), "."]
        archive, listing = folder / f"{split}.htk", folder / f"{split}.scp"
        tfseq.write_htk(archive, features, scp_file=listing, kind="FBANK", compressed=True)
    (folder / "labels.mlf").write_text("\n".join(mlf) + "\n")
    (folder / "states.list").write_text("\n".join(PHONES) + "\n")


def build(folder, split):
    """The ready hparams, pointed at one split."""
    hparams = yaml.safe_load(HPARAMS.read_text())
    features, states = hparams["datasets"]
    features["files"] = folder / f"{split}.scp"
    states.update(files=folder / "labels.mlf", state_list_file=folder / "states.list")
    return tfseq.build(hparams)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    epochs = parser.parse_args().epochs
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:  # the features are read from it while training
        write_corpus(Path(folder), {"train": 400, "test": 40})
        train, test = (build(Path(folder), split) for split in ("train", "test"))
        print(train.report())
        classes = train.metadata("states")["num_classes"]
        model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(classes)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"])
        keys = ("features_values", "states_values")
        model.fit(train.for_keras(*keys), epochs=epochs, shuffle=False, verbose=2)
        _, accuracy = model.evaluate(test.for_keras(*keys), verbose=0)
    print(f"Held-out frame accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
