import struct

import numpy as np
import pytest
from helpers import write

from tfseq import Embedding

IDS = {"<PAD>": 0, "é": 1, "b": 2, ".": 3}
ZEROS = {"dim": 2, "init_fn": {"type": "zeros"}}
WORD2VEC = b"3 2\n" + b"".join(
    word.encode() + b" " + struct.pack("<2f", value, -value) + end
    for word, value, end in [("é", 1, b"\n"), ("other", 2, b""), ("<PAD>", 3, b"\n")]
)
EXPECTED = [[3, -3], [1, -1], [0, 0], [0, 0]]


def glove(content, **keys):
    return Embedding(IDS, ZEROS | {"file": write("e.txt", content), "read_fn": "load_glove"} | keys)


def test_defaults():
    embedding = Embedding(IDS)
    vectors = embedding.word_vecs
    assert (vectors.shape, vectors.dtype, embedding.vector_size) == ((4, 50), np.float64, 50)
    assert 0.05 < np.abs(vectors).max() <= 0.1


def test_word2vec():
    assert Embedding(IDS, ZEROS | {"file": write("e.bin", WORD2VEC)}).word_vecs.tolist() == EXPECTED


@pytest.mark.parametrize("header", ["", "\ufeff", "4 2\r\n"])
def test_glove(header):
    content = header + "é 1 -1\r\n\n. . . 9 9\nother 2 -2\n<PAD>\t3 -3 "
    assert glove(content).word_vecs.tolist() == EXPECTED


def test_a_word_that_is_not_utf8_is_passed_over():
    content = b"caf\xc3 7 7\n" + "é 1 -1\n<PAD> 3 -3\n".encode() + b"b\xff 9 9\n"
    assert glove(content).word_vecs.tolist() == EXPECTED


def test_callables():
    hparams = {
        "file": "unread",
        "dim": 1,
        "read_fn": lambda filename, ids, vectors: vectors + len(filename),
        "init_fn": {"type": np.full, "kwargs": {"fill_value": 2}},
    }
    assert Embedding(IDS, hparams).word_vecs.tolist() == [[8]] * 4


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("x 1 2 3\n", {}, r"e\.txt, line 1: the vectors have 3 numbers, but dim is 2"),
        ("x 1 2\nb 1\n", {}, "line 2: the vectors have 1"),
        ("x 1 2\nb 1 2,5\n", {}, "line 2: '2,5' is not a number"),
        (WORD2VEC, {"read_fn": "load_word2vec", "dim": 3}, "have 2 numbers, but dim is 3"),
        (WORD2VEC[:-4], {"read_fn": "load_word2vec"}, "word 3 of 3: cut short"),
        ("b 1 2\n", {"read_fn": "load_word2vec"}, "load_glove"),
        ("1 2\nb 0.123456 0.654321\n", {"read_fn": "load_word2vec"}, "load_glove"),
        ("", {"read_fn": "load_nothing"}, "'read_fn' names no function"),
        ("", {"init_fn": {"type": "uniform", "kwargs": {"size": 3}}}, "'init_fn.kwargs'"),
        ("", {"init_fn": {"type": "uniform", "kwargs": {"lo": 3}}}, "'init_fn' cannot be called"),
    ],
)
def test_bad_input(content, keys, message):
    with pytest.raises(ValueError, match=message):
        glove(content, **keys)
