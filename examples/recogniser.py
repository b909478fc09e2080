"""Train a speech recogniser with CTC, and print its word error rate.

python examples/recogniser.py                   on WAV files that it makes up
python examples/recogniser.py FOLDER            on recordings named word_speaker_take.wav
python examples/recogniser.py --data_dir DIR    on Kaldi's data folders DIR/train and DIR/test
python examples/recogniser.py --hparams FILE    on any corpus, given a copy of ctc_recognition.yaml

Of a FOLDER, each speaker's first take of each word is held out, or all of --test_speaker.
"""

import itertools
import tempfile
import wave
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import yaml
from absl import app, flags
from keras import layers, ops

import tfseq

EPOCHS = flags.DEFINE_integer("epochs", 40, "How many epochs to train for.", lower_bound=1)
DATA_DIR = flags.DEFINE_string("data_dir", None, "Holds wav.scp and text, in train/ and in test/.")
HPARAMS = flags.DEFINE_string("hparams", None, "An hparams file to use in place of the ready one.")
TEST_SPEAKER = flags.DEFINE_string("test_speaker", None, "The speaker of FOLDER to hold out.")
TEST_BATCH_SIZES = flags.DEFINE_multi_integer(
    "test_batch_size", 32, "Utterances in a batch of the test. Repeat it to compare.", lower_bound=1
)
OUTPUT = flags.DEFINE_string("output", None, "A file for the test's transcripts, by utterance key.")

READY_HPARAMS = Path(__file__).parents[1] / "hparams" / "ctc_recognition.yaml"
SPEECH, TRANSCRIPT = ("speech_values", "speech_mask"), ("text_ids", "length")
BLANK = 0
RATE = 8000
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


def write_data_folders(recordings, folder, test_speaker):
    """Kaldi's `wav.scp` and `text`, in `folder`/train and `folder`/test."""
    splits = {"train": {}, "test": {}}  # for each split, the word of each file
    seen = set()
    for path in sorted(recordings.resolve().glob("*_*_*.wav")):
        word, _, speaker = path.stem.rpartition("_")[0].partition("_")
        is_held_out = speaker == test_speaker if test_speaker else (word, speaker) not in seen
        splits["test" if is_held_out else "train"][path] = word
        seen.add((word, speaker))
    if not all(splits.values()):
        wanted = f"{test_speaker} and another speaker" if test_speaker else "two or more takes"
        raise tfseq.DataError(f"{recordings} needs {wanted}, as word_speaker_take.wav")
    for split, words in splits.items():
        (folder / split).mkdir()
        write_table(folder / split / "wav.scp", {path.stem: path for path in words})
        write_table(folder / split / "text", {path.stem: words[path] for path in words})


def write_table(path, by_key):
    path.write_text("".join(f"{key} {value}\n" for key, value in by_key.items()), "utf-8")


def hparams_for(data_dir):
    """The ready hparams, pointed at other data folders."""
    hparams = yaml.safe_load(READY_HPARAMS.read_text())
    speech, text = hparams["datasets"]
    speech.update(files=data_dir / "{split}" / "wav.scp", base_dir=None)
    text.update(files=data_dir / "{split}" / "text")
    return hparams


class Recogniser(keras.Model):
    """From features and their mask to logits, and the number of those in each row.

    Padding is 0 before every convolution, so an utterance's logits do not depend on its batch.
    """

    def __init__(self, vocab_size, subsampling):
        super().__init__()
        self.subsampling = subsampling
        # With strides, padding="same" would shift the frames by the batch's width.
        self.subsample = layers.Conv1D(96, 2 * subsampling + 1, subsampling, padding="causal")
        self.convolutions = [layers.Conv1D(96, 5, 1, "same", dilation_rate=n) for n in (1, 2, 4)]
        self.norms = [layers.LayerNormalization() for _ in self.convolutions]
        self.dropout = layers.Dropout(0.2)
        self.classify = layers.Dense(vocab_size)

    def call(self, speech):
        features, mask = speech
        mask = mask[:, :: self.subsampling]
        x = self.subsample(features)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x += self.dropout(ops.relu(convolution(ops.where(mask[:, :, None], norm(x), 0))))
        return self.classify(x), ops.count_nonzero(mask, axis=1)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return ops.mean(ctc_losses(y, y_pred))


def ctc_losses(transcript, outputs):
    """Each utterance's loss. `keras.losses.CTC` takes no lengths, so it would score padding."""
    (labels, label_lengths), (logits, lengths) = transcript, outputs
    # Sparse labels take TensorFlow's quick kernel.
    labels = tf.RaggedTensor.from_tensor(tf.cast(labels, tf.int32), label_lengths).to_sparse()
    return tf.nn.ctc_loss(labels, logits, None, lengths, False, blank_index=BLANK)


def train(data, epochs):
    keras.utils.set_random_seed(0)
    model = Recogniser(data.vocab("").size, data.hparams.ctc_filter["subsampling"])
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, epochs * data.num_batches())
    model.compile(keras.optimizers.Adam(schedule, global_clipnorm=5.0), jit_compile=False)
    model.fit(data.for_keras(SPEECH, TRANSCRIPT), epochs=epochs, shuffle=False, verbose=2)
    return model


def word_errors(reference, hypothesis):
    """The fewest words to replace, add or remove to get from one list to the other."""
    costs = list(range(len(hypothesis) + 1))  # to each start of the hypothesis
    for count, wanted in enumerate(reference, 1):
        before, costs = costs, [count]
        for place, word in enumerate(hypothesis):
            costs.append(
                min(before[place] + (word != wanted), before[place + 1] + 1, costs[-1] + 1)
            )
    return costs[-1]


def test(model, data, batch_size):
    """Print the word error rate, and return what was recognised, by utterance key."""
    in_batches = {"batching": {"type": "examples"}, "batch_size": batch_size}
    data = tfseq.MultiAlignedData(data.hparams.todict() | in_batches)
    vocab = data.vocab("")

    def recognise(batch):
        speech, transcript = batch
        logits, lengths = model.predict_on_batch(speech)
        [best], _ = ops.ctc_decode(logits, lengths, mask_index=BLANK)
        return {
            "reference": vocab.decode(transcript[0]),
            "hypothesis": vocab.decode(best),
            "loss": ops.ctc_loss(transcript[0], logits, transcript[1], lengths, BLANK),
        }

    results = data.predict(recognise, (SPEECH, TRANSCRIPT), by_key=True)
    # Only a clip without a single frame has no result, and the report names those.
    results = {key: result for key, result in results.items() if result is not None}
    pairs = [(each["reference"].split(), each["hypothesis"].split()) for each in results.values()]
    errors = sum(word_errors(reference, hypothesis) for reference, hypothesis in pairs)
    words = sum(len(reference) for reference, _ in pairs)
    # A single transcript that does not fit its recording would swamp a mean.
    loss = np.median([each["loss"] for each in results.values()])
    print(
        f"Word error rate: {errors / max(words, 1):.1%} of {words} words, median loss {loss:.4f}, "
        f"in {len(results)} of {data.dataset_size()} utterances at batch size {batch_size}"
    )
    return {key: each["hypothesis"] for key, each in results.items()}


def build_splits(recordings, scratch):
    if HPARAMS.value:
        return tfseq.build_splits(HPARAMS.value)
    if DATA_DIR.value:
        return tfseq.build_splits(hparams_for(Path(DATA_DIR.value)))
    if recordings is None:
        write_recordings(scratch)
    write_data_folders(Path(recordings or scratch), scratch, TEST_SPEAKER.value)
    return tfseq.build_splits(hparams_for(scratch))


def main(argv):
    if len(argv[1:]) + bool(DATA_DIR.value) + bool(HPARAMS.value) > 1:
        raise app.UsageError("Give one folder, --data_dir or --hparams, or none.", exitcode=2)
    if TEST_SPEAKER.value and (DATA_DIR.value or HPARAMS.value):
        raise app.UsageError("--test_speaker is for a folder of recordings.", exitcode=2)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            splits = build_splits(argv[1] if len(argv) == 2 else None, Path(scratch))
        except (tfseq.DataError, tfseq.HParamsError) as error:
            raise app.UsageError(str(error), exitcode=2) from error
        for name, data in splits.items():
            print(f"== {name}\n{data.report()}\n")
        model = train(splits["train"], EPOCHS.value)
        for batch_size in TEST_BATCH_SIZES.value:
            transcripts = test(model, splits["test"], batch_size)
    if OUTPUT.value:
        write_table(Path(OUTPUT.value), transcripts)


if __name__ == "__main__":
    app.run(main)
