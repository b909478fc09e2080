"""What the tests of the encoder share."""

import numpy as np
from helpers import write

import tfseq

WORDS = ["the", "cat", "sat", "dog", ".", ",", "übung", "say", ":", "t", "a", "猫"]
LINES = [
    "the cat sat",
    "",
    " The  DOG, the dog. ",
    "Übung\tcat\u3000sat 猫 " * 3,
    "cat||sat|||dog |||| the",
    "U\u0308bung ΟΔΟΣ \ufeff",
]
EVERY_KEY = [
    *("text", "text_ids", "length", "mask", "input_ids", "label_ids", "label_weights"),
    *("positions", "segment_ids", "reset", "start", "example_id", "example_weight"),
]

# Hparams of a text dataset that the graph function can follow too.
GRAPH_CASES = {
    "plain": {},
    "no markers": {"bos_token": "", "eos_token": "", "delimiter": None},
    "cut and filled": {"max_seq_length": 4, "pad_to_max_seq_length": True, "bos_token": "<s>"},
    "left": {"max_seq_length": 4, "pad_side": "left", "truncate_side": "left"},
    "characters": {"delimiter": "", "max_seq_length": 9},
    "long delimiter": {"delimiter": "||"},
    "pattern": {"split_pattern": r"\w+", "lowercase": True, "prefix": "Say: "},
    "bytes": {"tokenizer": "bytes", "max_seq_length": 20, "lowercase": True, "prefix": "É"},
}


def of_texts(texts=LINES, dataset=None, **top):
    """A builder whose one batch holds the texts, in order."""
    keys = {"values": texts, **(dataset or {})}
    if "tokenizer" not in keys:
        keys.setdefault("vocab_file", write("words.txt", WORDS))
    return tfseq.MonoTextData({"dataset": keys, "shuffle": False, **top})


def aligned(*datasets, **top):
    return tfseq.MultiAlignedData({"datasets": list(datasets), "shuffle": False, **top})


def reloaded(encoder, **functions):
    encoder.save("saved")
    return tfseq.load_encoder("saved", **functions)


def assert_same(found, expected):
    """Two batches have the same keys, dtypes, shapes and values."""
    assert list(found) == list(expected)
    for key, value in expected.items():
        array = np.asarray(found[key])
        assert (key, array.dtype, array.shape) == (key, value.dtype, value.shape)
        np.testing.assert_array_equal(array, value, key)


def assert_encodes_as_trained(data, /, **values):
    """The encoder gives the builder's one batch, and so does a saved copy, and a copy of that."""
    [batch] = data.batches()
    encoder = data.encoder()
    loaded = reloaded(encoder)
    for each in (encoder, loaded, reloaded(loaded)):
        assert_same(each(**values), batch)
