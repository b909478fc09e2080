"""The flags and the hparams that custom_loop.py, multi_worker.py and estimator.py share."""

from pathlib import Path

from absl import app, flags
from reviews import write_review_tables

import tfseq

TRAIN = flags.DEFINE_string("train", None, "A table of texts and their classes, such as a CSV.")
VAL = flags.DEFINE_string("val", None, "One to validate on. By default a tenth of --train.")
TEST = flags.DEFINE_string("test", None, "One to test on. By default a tenth of --train.")
TEXT = flags.DEFINE_string("text", "review", "The column of texts.")
LABEL = flags.DEFINE_string("label", "sentiment", "The column of class names.")

VOCAB_SIZE = 20_000


def hparams_from_flags(folder):
    """The hparams of the user's tables, or else of made-up reviews."""
    tables = {flag.name: flag.value for flag in (TRAIN, VAL, TEST) if flag.value}
    if not tables:
        return made_up_hparams(folder)
    if "train" not in tables:
        raise app.UsageError("--val and --test need --train.", exitcode=2)
    try:
        return hparams_of(tables, TEXT.value, LABEL.value, folder)
    except (tfseq.DataError, tfseq.HParamsError) as error:
        raise app.UsageError(str(error), exitcode=2) from error


def made_up_hparams(folder):
    return hparams_of(write_review_tables(Path(folder)), "review", "sentiment", folder)


def hparams_of(tables, text_column, label_column, folder):
    """Hparams for train, val and test. The vocabulary and the classes go into the folder."""
    text = {
        "files": tables["train"],
        "column": text_column,
        "vocab_file": Path(folder, "vocab.txt"),
        "lowercase": True,
        "delimiter": None,  # any whitespace
        "max_seq_length": 300,
    }
    label = {
        "data_name": "label",
        "data_type": "label",
        "files": tables["train"],
        "column": label_column,
        "classes_file": Path(folder, "classes.json"),
    }
    fractions, overrides = {"train": 1.0}, {}
    for split in ("val", "test"):
        if split in tables:
            files = {"files": tables[split]}
            fractions[split], overrides[split] = None, {"datasets": {0: files, "label": files}}
        else:
            fractions[split] = 0.1
            fractions["train"] -= 0.1
    hparams = {
        "type": "MultiAlignedData",
        "datasets": [text, label],
        "splits": fractions,
        "split_overrides": overrides,
        "outputs": ["text_ids", "mask", "label"],
        "seed": 0,
    }
    tfseq.build_vocab(hparams, VOCAB_SIZE)
    return hparams


def sizes_of(data):
    """The number of words and the number of classes."""
    return data.vocab(0).size, len(data.metadata("label")["class_names"])
