"""Train a recogniser of single spoken words.

python examples/recogniser.py           on WAV files that it makes up
python examples/recogniser.py FOLDER    on recordings named word_speaker_take.wav

Each speaker's first take of each word is held out.
"""

import itertools
import tempfile
import wave
from pathlib import Path

import keras
import numpy as np
from absl import app, flags
from keras import layers, ops

import tfseq

EPOCHS = flags.DEFINE_integer("epochs", 40, "How many epochs to train for.", lower_bound=1)

RATE = 8000
BINS = 32
INPUTS = ("speech_values", "speech_mask")
FORMANTS = {"a": (750, 1200), "i": (300, 2300), "u": (320, 800)}  # in Hz


def made_up_word(word, pitch, rng):
    """A buzz whose resonances glide from vowel to vowel, with some noise."""
    time = np.arange(int(RATE * rng.uniform(0.3, 0.7))) / RATE
    harmonics = pitch * rng.uniform(0.9, 1.1) * np.arange(1, 18)[:, None]
    samples = np.zeros_like(time)
    for targets in zip(*(FORMANTS[vowel] for vowel in word), strict=True):
        formant = np.interp(time, np.linspace(0, time[-1], len(word)), targets)
        gains = 1 / (1 + ((harmonics - formant) / 100) ** 2)
        samples += (gains * np.sin(2 * np.pi * harmonics * time)).sum(axis=0)
    return 0.7 * samples / np.abs(samples).max() + rng.normal(0, 0.02, len(time))


def write_recordings(folder):
    rng = np.random.default_rng(0)
    words = map("".join, itertools.permutations(FORMANTS))
    for word, pitch, take in itertools.product(words, (110, 140, 170, 200), range(5)):
        with wave.open(str(folder / f"{word}_{pitch}_{take}.wav"), "wb") as out:
            out.setparams((1, 2, RATE, 0, "NONE", ""))
            out.writeframes((made_up_word(word, pitch, rng) * 2**15).astype(np.int16).tobytes())


def write_lists(recordings, folder):
    """Kaldi's `wav.scp` and `text` for two splits, and the vocabulary."""
    splits = {"train": {}, "test": {}}  # for each split, the word of each file
    held_out = set()
    for path in sorted(recordings.resolve().glob("*_*_*.wav")):
        word_and_speaker = path.stem.rpartition("_")[0]
        splits["train" if word_and_speaker in held_out else "test"][path] = path.stem.split("_")[0]
        held_out.add(word_and_speaker)
    if not splits["train"]:
        raise tfseq.DataError(f"{recordings} needs two or more takes, as word_speaker_take.wav")
    for split, words in splits.items():
        write_lines(folder / f"{split}.scp", [f"{path.stem} {path}" for path in words])
        write_lines(folder / f"{split}.text", [f"{path.stem} {words[path]}" for path in words])
    write_lines(folder / "words", sorted(set(splits["train"].values())))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def speech_data(folder, split):
    speech = {"data_type": "audio", "data_name": "speech", "sample_rate": RATE, "channels": 1}
    words = {"keyed": True, "vocab_file": folder / "words", "bos_token": "", "eos_token": ""}
    transformations = [{"type": "log_mel", "kwargs": {"num_bins": BINS}}, "normalize_features"]
    if split == "train":
        transformations.append({"type": "spec_augment", "kwargs": {"max_frequency_width": 5}})
    return tfseq.MultiAlignedData(
        {
            "datasets": [
                {"files": folder / f"{split}.scp", "convert": True, **speech},
                {"files": folder / f"{split}.text", **words},
            ],
            "batch_transformations": transformations,
            "batch_size": 16,
            "shuffle": split == "train",
            "seed": 0,
        }
    )


def make_model(vocab_size):
    features, mask = keras.Input((None, BINS)), keras.Input((None,), dtype="bool")
    is_frame = ops.expand_dims(ops.cast(mask, "float32"), -1)
    x = features
    for dilation in (1, 2, 4):
        x = layers.Conv1D(64, 5, padding="same", dilation_rate=dilation)(x)
        # Padding goes back to 0, so that a word's score does not depend on its batch.
        x = layers.ReLU()(layers.LayerNormalization()(x)) * is_frame
    logits = layers.Dense(vocab_size)(layers.Dropout(0.2)(layers.GlobalMaxPooling1D()(x)))
    return keras.Model((features, mask), logits)


def train_and_test(train, test, epochs):
    keras.utils.set_random_seed(0)
    model = make_model(train.vocab("").size)
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, epochs * train.num_batches())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(schedule), loss, metrics=["accuracy"])
    model.fit(train.for_keras(INPUTS, "text_ids"), epochs=epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(test.for_keras(INPUTS, "text_ids"), verbose=0)
    print(f"\nHeld-out accuracy: {accuracy:.1%} of {test.dataset_size()} recordings")


def main(argv):
    if len(argv) > 2:
        raise app.UsageError("Give one folder of recordings or none.", exitcode=2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if len(argv) == 1:
            write_recordings(folder)
        try:
            write_lists(Path(argv[1]) if len(argv) == 2 else folder, folder)
            train, test = (speech_data(folder, split) for split in ("train", "test"))
        except tfseq.DataError as error:
            raise app.UsageError(str(error), exitcode=2) from error
        print(train.report(), end="\n\n")
        train_and_test(train, test, EPOCHS.value)


if __name__ == "__main__":
    app.run(main)
