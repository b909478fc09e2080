"""Train a classifier on two columns of a CSV file.

python examples/classify_csv.py                                      on reviews that it makes up
python examples/classify_csv.py TRAIN VAL --text COLUMN --label COLUMN    on two tables of yours
"""

import argparse
import tempfile
from pathlib import Path

import keras
from keras import layers
from reviews import write_review_tables

import tfseq

VOCAB_SIZE = 20_000


def datasets(table, folder, arguments):
    """Both splits name one vocabulary and one classes file, and so get the same ids."""
    text = {
        "files": table,
        "column": arguments.text,
        "vocab_file": folder / "vocab.txt",
        "lowercase": True,
        "delimiter": None,  # any whitespace
        "max_seq_length": 500,
    }
    label = {
        "data_name": "label",
        "data_type": "label",
        "files": table,
        "column": arguments.label,
        "classes_file": folder / "classes.json",
    }
    return [text, label]


def read_splits(arguments):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = arguments.tables or write_review_tables(folder)
        splits = [datasets(table, folder, arguments) for table in tables]
        tfseq.build_vocab(splits[0][0], VOCAB_SIZE)
        top = {"batching": {"type": "tokens", "max_tokens": 2048, "max_rows": 32}, "seed": 0}
        return [tfseq.MultiAlignedData({"datasets": own, **top}) for own in splits]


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path, metavar="TRAIN VAL")
    parser.add_argument("--text", default="review", help="the column of texts")
    parser.add_argument("--label", default="sentiment", help="the column of class names")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    if len(arguments.tables) not in (0, 2):
        parser.error("give two tables or none")
    try:
        train, val = read_splits(arguments)
    except (tfseq.DataError, tfseq.HParamsError) as error:
        parser.error(str(error))
    classes = train.metadata("label")["class_names"]
    print(train.report(), f"Classes: {classes!r}", sep="\n", end="\n\n")

    keras.utils.set_random_seed(0)
    history = make_model(train.vocab(0).size, len(classes)).fit(
        train.for_keras("text_ids", "label"),
        validation_data=val.for_keras("text_ids", "label"),
        epochs=arguments.epochs,
        shuffle=False,  # Keras cannot shuffle a dataset, and tfseq has done it
    )
    print(f"\nHeld-out accuracy: {history.history['val_accuracy'][-1]:.1%}")


if __name__ == "__main__":
    main()
