from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import flat, mono, write

import tfseq


def dataset(lines, name="t.txt", **keys):
    return {"files": write(name, lines), "vocab_file": "made/v.txt", **keys}


def saved():
    return Path("made/v.txt").read_text("utf-8").split("\n")[:-1]


@pytest.mark.parametrize(("max_size", "min_count"), [(None, 1), (30, 1), (None, 5), (4, 1)])
def test_it_agrees_with_counting_in_python(max_size, min_count):
    words = [f"é{n}" for n in np.random.default_rng(0).zipf(1.3, 3000)]
    lines = [" ".join(words[i : i + 7]) for i in range(0, len(words), 7)]
    ranked = sorted(Counter(words).items(), key=lambda pair: (-pair[1], pair[0]))
    expected = [word for word, n in ranked if n >= min_count][: max_size and max_size - 4]
    vocab = tfseq.build_vocab(dataset(lines), max_size, min_count)
    assert (saved(), vocab.size) == (expected, len(expected) + 4)


def test_it_splits_and_normalises_as_the_dataset_does():
    keys = {"lowercase": True, "unicode_normalization": "NFKC", "delimiter": ""}
    own = dataset(["u1 Ａa É", "u2 e\u0301A"], keyed=True, **keys)
    vocab = tfseq.build_vocab(own)
    assert saved() == ["a", "é", " "]
    data = tfseq.MonoTextData({"dataset": own, "shuffle": False})
    assert vocab.decode(flat(data.batches(), "text_ids")) == ["aa é", "éa"]


def test_several_datasets_reserved_tokens_and_file_options():
    first = dataset(["a b <UNK> b"], vocab_has_counts=True, vocab_has_special_tokens=True)
    second = dataset(["a,a,c"], "u.txt", delimiter=",", data_name="target", vocab_share=True)
    vocab = tfseq.build_vocab([first, second], max_size=7, reserved=["<MASK>"])
    specials = ["<PAD>\t0", "<BOS>\t0", "<EOS>\t0", "<UNK>\t0", "<MASK>\t0"]
    assert saved() == [*specials, "a\t3", "b\t2"]
    assert vocab.token_to_id_map_py["b"] == 6


def test_words_that_a_file_cannot_hold_draw_a_warning():
    with pytest.warns(UserWarning, match=r"1 words such as 'a\\t'"):
        tfseq.build_vocab(dataset(["a\t a b\tc"]))
    assert saved() == ["a", "b\tc"]


def test_a_builder_takes_over_the_prepared_text():
    own = dataset(["a b a"])
    tfseq.build_vocab(own, cache_dir="cache")
    [codes] = Path("cache").glob("*.tfseq")
    written = codes.stat().st_mtime_ns
    tfseq.MonoTextData({"dataset": own, "cache_dir": "cache"})
    assert (len(list(Path("cache").glob("*.tfseq"))), codes.stat().st_mtime_ns) == (2, written)


@pytest.mark.parametrize(
    ("keys", "arguments", "message"),
    [
        ({"vocab_file": ""}, {}, "vocab_file' is required"),
        ({"tokenizer": "bytes"}, {}, "brings its own"),
        ({"processing_share": True}, {}, "give the shared keys"),
        ({"lowercas": True}, {}, "nearest valid key is 'dataset.lowercase'"),
        ({}, {"max_size": 3}, "'max_size' must be a whole number of at least 4"),
        ({}, {"reserved": "<MASK>"}, "reserved must be a list"),
        ({"vocab_file": "t.txt/v"}, {}, "t.txt/v: cannot be written"),
        ({"vocab_file": "t.txt"}, {}, "is one of the dataset's 'files'"),
    ],
)
def test_refusals(keys, arguments, message):
    with pytest.raises(ValueError, match=message):
        tfseq.build_vocab(dataset(["a"], **keys), **arguments)


@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        ({"lowercase": True}, ["οδος", "e\u0301", "ﬁ"]),
        ({"unicode_normalization": "NFC"}, ["ΟΔΟΣ", "É", "ﬁ"]),
        ({"unicode_normalization": "NFKD", "lowercase": True}, ["οδος", "e\u0301", "fi"]),
    ],
)
def test_normalising(keys, tokens):
    given = ["ΟΔΟΣ<SEP>E\u0301<SEP>ﬁ"], {"vocab": tokens, "delimiter": "<SEP>", **keys}
    data = mono(*given)
    assert flat(data.batches(), "text") == [["<BOS>", *tokens, "<EOS>"]]
    assert flat(data.batches(), "text_ids") == [[1, 4, 5, 6, 2]]
    with pytest.raises(ValueError, match=r"(lowercase|normalization)' needs the planned route"):
        mono(*given, route="streamed")


@pytest.mark.parametrize(("own", "words"), [(None, ["A", "B"]), (str.strip, ["A", "b"])])
def test_a_shared_preprocess_is_applied_before_counting(own, words):
    source = dataset(["a"], preprocess=str.upper)
    target = {"files": write("target.txt", ["b"]), "vocab_share": True, "processing_share": True}
    hparams = {"source_dataset": source, "target_dataset": target | {"preprocess": own}}
    tfseq.build_vocab(hparams)
    assert saved() == words
    assert tfseq.PairedTextData(hparams).report().unknown_rate == 0
