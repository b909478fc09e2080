"""Train a classifier on two columns of a CSV file.

python examples/classify_csv.py    on reviews that it makes up
python examples/classify_csv.py --train TABLE --val TABLE --text COLUMN --label COLUMN

The two tables may also be given without their flags.
"""

import sys
import tempfile
from pathlib import Path

import keras
from absl import app, flags
from keras import layers
from reviews import write_review_tables

import tfseq

TRAIN = flags.DEFINE_string("train", None, "The table to train on.")
VAL = flags.DEFINE_string("val", None, "The table to validate on.")
TEXT = flags.DEFINE_string("text", "review", "The column of texts.")
LABEL = flags.DEFINE_string("label", "sentiment", "The column of class names.")
EPOCHS = flags.DEFINE_integer("epochs", 3, "How many epochs to train for.", lower_bound=1)

VOCAB_SIZE = 20_000


def datasets(table, folder):
    """Both splits name one vocabulary and one classes file, and so get the same ids."""
    text = {
        "files": table,
        "column": TEXT.value,
        "vocab_file": folder / "vocab.txt",
        "lowercase": True,
        "delimiter": None,  # any whitespace
        "max_seq_length": 500,
    }
    label = {
        "data_name": "label",
        "data_type": "label",
        "files": table,
        "column": LABEL.value,
        "classes_file": folder / "classes.json",
    }
    return [text, label]


def read_splits(tables):
    """A builder for each table. The vocabulary is made of the first one's words."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not tables:
            made_up = write_review_tables(folder)
            tables = [made_up["train"], made_up["val"]]
        splits = [datasets(table, folder) for table in tables]
        tfseq.build_vocab(splits[0][0], VOCAB_SIZE)
        hparams = {"batching": {"type": "tokens", "max_tokens": 2048, "max_rows": 32}, "seed": 0}
        return [tfseq.MultiAlignedData({"datasets": split, **hparams}) for split in splits]


def make_model(vocab_size, classes):
    model = keras.Sequential(
        [
            layers.Embedding(vocab_size, 32, mask_zero=True),
            layers.GlobalAveragePooling1D(),
            layers.Dense(classes),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["accuracy"])
    return model


def main(argv):
    flagged = [name for name in (TRAIN.value, VAL.value) if name]
    tables = flagged or argv[1:]
    if len(tables) not in (0, 2) or (flagged and argv[1:]):
        raise app.UsageError("Give both --train and --val, or neither.", exitcode=2)
    try:
        train, val = read_splits(tables)
    except (tfseq.DataError, tfseq.HParamsError) as error:
        raise app.UsageError(str(error), exitcode=2) from error
    classes = train.metadata("label")["class_names"]
    print(train.report(), f"Classes: {classes!r}", sep="\n", end="\n\n")

    keras.utils.set_random_seed(0)
    history = make_model(train.vocab(0).size, len(classes)).fit(
        train.for_keras("text_ids", "label"),
        validation_data=val.for_keras("text_ids", "label"),
        epochs=EPOCHS.value,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
        verbose=1 if sys.stdout.isatty() else 2,  # a progress bar, or a line for each epoch
    )
    print(f"\nHeld-out accuracy: {history.history['val_accuracy'][-1]:.1%}")


if __name__ == "__main__":
    app.run(main)
