"""Classify frames of speech from HTK features and MLF labels, with a context window.

python examples/frame_classifier.py    on speech that it makes up
python examples/frame_classifier.py --train train.scp --test test.scp --mlf labels.mlf --states LIST

A made-up frame is too noisy to tell its phone, so the model has to use the neighbours.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import yaml
from absl import app, flags

import tfseq

TRAIN = flags.DEFINE_string("train", None, "The scp file that lists the features to train on.")
TEST = flags.DEFINE_string("test", None, "The scp file of those to test on.")
MLF = flags.DEFINE_string("mlf", None, "The labels of both, with their times.")
STATES = flags.DEFINE_string("states", None, "The names of the labels, one on each line.")
EPOCHS = flags.DEFINE_integer("epochs", 4, "How many epochs to train for.", lower_bound=1)

HPARAMS = Path(__file__).parents[1] / "hparams" / "htk_frames.yaml"
PHONES = ["sil", "aa", "iy", "uw", "m", "s", "t", "r"]
DIM = 13
NOISE = 2.2
FRAME_PERIOD = 100_000  # in HTK's units of 100 ns


def write_corpus(folder, sizes):
    """An archive and its list for each split, and one MLF. Returns the paths as the flags are."""
    rng = np.random.default_rng(0)
    mlf = ["#!MLF!#"]
    spectra = rng.normal(size=(len(PHONES), DIM))
    for split, size in sizes.items():
        features = {}
        for key in (f"{split}{number}" for number in range(size)):
            phones, frames = rng.integers(len(PHONES), size=8), rng.integers(8, 25, size=8)
            features[key] = rng.normal(spectra[phones.repeat(frames)], NOISE)
            ends = frames.cumsum() * FRAME_PERIOD
            mlf.append(f'"*/{key}.lab"')
            for start, end, phone in zip(ends - frames * FRAME_PERIOD, ends, phones, strict=True):
                mlf.append(f"{start} {end} {PHONES[phone]}")
            mlf.append(".")
        archive, listing = folder / f"{split}.htk", folder / f"{split}.scp"
        tfseq.write_htk(archive, features, scp_file=listing, kind="FBANK", compressed=True)
    (folder / "labels.mlf").write_text("\n".join(mlf) + "\n")
    (folder / "states.list").write_text("\n".join(PHONES) + "\n")
    return [folder / name for name in ("train.scp", "test.scp", "labels.mlf", "states.list")]


def build(listing, mlf, state_list):
    """The ready hparams, pointed at one split."""
    hparams = yaml.safe_load(HPARAMS.read_text())
    features, states = hparams["datasets"]
    features["files"] = listing
    states.update(files=mlf, state_list_file=state_list)
    return tfseq.build(hparams)


def main(argv):
    files = [flag.value for flag in (TRAIN, TEST, MLF, STATES) if flag.value]
    if len(argv) > 1 or len(files) not in (0, 4):
        raise app.UsageError(
            "Give all of --train, --test, --mlf and --states, or none.", exitcode=2
        )
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:  # the features are read from it while training
        *listings, mlf, state_list = files or write_corpus(Path(folder), {"train": 400, "test": 40})
        try:
            train, test = (build(listing, mlf, state_list) for listing in listings)
        except (tfseq.DataError, tfseq.HParamsError) as error:
            raise app.UsageError(str(error), exitcode=2) from error
        print(train.report())
        classes = train.metadata("states")["num_classes"]
        model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(classes)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"])
        keys = ("features_values", "states_values")
        model.fit(train.for_keras(*keys), epochs=EPOCHS.value, shuffle=False, verbose=2)
        _, accuracy = model.evaluate(test.for_keras(*keys), verbose=0)
    print(f"Held-out frame accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    app.run(main)
