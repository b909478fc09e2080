"""Train a tagger, score it word by word, and let it tag a sentence.

python examples/tagging.py                                        on sentences that it makes up
python examples/tagging.py --train train.conll --val dev.conll    on files of yours

The files may be CoNLL or CoNLL-U, or tables with lists: --column tokens,ner_tags names those.
With --tokenizer google-bert/bert-base-cased it uses that model's subwords, and not whole words.
"""

import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import keras
from absl import app, flags
from keras import layers, ops

import tfseq

TRAIN = flags.DEFINE_string("train", None, "The tagged words to train on.")
VAL = flags.DEFINE_string("val", None, "Those to score on. By default a tenth of --train.")
COLUMN = flags.DEFINE_list("column", ["tokens", "tags"], "The columns of the words and the tags.")
TOKENIZER = flags.DEFINE_string("tokenizer", None, "A file, a folder, a hub name or 'bytes'.")
LENGTH = flags.DEFINE_integer("length", 64, "The most tokens in a window.", lower_bound=1)
EPOCHS = flags.DEFINE_integer("epochs", 3, "How many epochs to train for.", lower_bound=1)
SENTENCE = flags.DEFINE_string("tag", "Paris met Ada Lovelace in Paris", "Words to tag at the end.")

VOCAB_SIZE = 20_000
INPUTS = ("text_ids", "mask")
# Some names are of both kinds, so the model must learn from the words around them.
NAMES = {
    "PER": ["Ada Lovelace", "Euler", "Marie Curie", "Paris", "Florence", "Darwin", "Emmy Noether"],
    "LOC": ["Paris", "Florence", "Darwin", "New York", "Oslo", "Cape Town", "Lima"],
}
PATTERNS = ["PER met PER in LOC", "PER flew from LOC to LOC", "in LOC we saw PER with PER"]


def write_made_up_sentences(path, count=1000):
    rng = random.Random(0)
    with open(path, "w", encoding="utf-8") as file:
        for _ in range(count):
            for part in rng.choice(PATTERNS).split():
                if part not in NAMES:
                    print(part, "O", file=file)
                    continue
                for place, word in enumerate(rng.choice(NAMES[part]).split()):
                    print(word, f"I-{part}" if place else f"B-{part}", file=file)
            print(file=file)
    return path


def read_splits(folder):
    """The vocabulary and the classes are made of train, and written into `folder`."""
    dataset = {
        "data_type": "tags",
        "files": TRAIN.value or write_made_up_sentences(folder / "sentences.conll"),
        "column": COLUMN.value,
        "classes_file": folder / "classes.json",
        "max_seq_length": LENGTH.value,
    }
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], "batch_size": 32, "seed": 0}
    hparams["outputs"] = [*INPUTS, "tag_ids", "tag_weights", "word_ids", "example_id"]
    if VAL.value:
        hparams["splits"] = ["train", "val"]
        hparams["split_overrides"] = {"val": {"datasets": {0: {"files": VAL.value}}}}
    else:
        hparams["splits"] = {"train": 0.9, "val": 0.1}
    if TOKENIZER.value:
        dataset["tokenizer"] = TOKENIZER.value
    else:
        dataset["vocab_file"] = folder / "vocab.txt"
        tfseq.build_vocab(hparams, VOCAB_SIZE, min_count=2)  # so it learns of unknown words too
    return tfseq.build_splits(hparams)


def make_model(vocab_size, classes):
    ids, mask = keras.Input([None], dtype="int64"), keras.Input([None], dtype="bool")
    # With zeros for padding, a token's tag does not depend on the other rows of its batch.
    embedded = layers.Embedding(vocab_size, 32)(ids) * ops.cast(mask[..., None], "float32")
    states = layers.Conv1D(64, 7, padding="same", activation="relu")(embedded)
    model = keras.Model((ids, mask), layers.Dense(classes)(states))
    loss = keras.losses.SparseCategoricalCrossentropy(True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(0.01), loss)
    return model


def predict(model, batch):
    return model.predict_on_batch(tuple(batch[key] for key in INPUTS)).argmax(-1)


def by_word(batch, tag_ids):
    """Yield the example, the word's number and the tag. A word has its weight in just one row."""
    for row, step in zip(*batch["tag_weights"].nonzero(), strict=True):
        yield batch["example_id"][row], batch["word_ids"][row, step], tag_ids[row, step]


def score(model, data):
    """The share of words that get their tag, and of sentences in which all do."""
    results = defaultdict(list)
    for batch in data.batches():
        for example, _, is_right in by_word(batch, predict(model, batch) == batch["tag_ids"]):
            results[example].append(is_right)
    words = [is_right for sentence in results.values() for is_right in sentence]
    return sum(words) / len(words), sum(map(all, results.values())) / len(results)


def main(argv):
    if argv[1:] or (VAL.value and not TRAIN.value) or not SENTENCE.value.split():
        raise app.UsageError("Name files with --train and --val, and words with --tag.", exitcode=2)
    with tempfile.TemporaryDirectory() as folder:
        try:
            splits = read_splits(Path(folder))
        except (tfseq.DataError, tfseq.HParamsError) as error:
            raise app.UsageError(str(error), exitcode=2) from error
        train, encoder = splits["train"], splits["train"].encoder()
        classes = train.metadata("")["class_names"]
        print(train.report(), f"Classes: {classes!r}", sep="\n", end="\n\n")

        keras.utils.set_random_seed(0)
        model = make_model(train.vocab(0).size, len(classes))
        batches = train.for_keras(INPUTS, "tag_ids", "tag_weights")
        verbose = 1 if sys.stdout.isatty() else 2  # no progress bars in a log
        model.fit(batches, epochs=EPOCHS.value, shuffle=False, verbose=verbose)
        words, sentences = score(model, splits["val"])
        print(f"\nHeld-out accuracy: {words:.1%} of words, {sentences:.1%} of sentences")

    words = SENTENCE.value.split()
    batch = encoder(text=words)
    print([(words[word], classes[tag]) for _, word, tag in by_word(batch, predict(model, batch))])


if __name__ == "__main__":
    app.run(main)
