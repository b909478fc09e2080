import pickle

import pytest
import tensorflow as tf
from helpers import flat, mono, plain, write

import tfseq


@pytest.fixture
def vocab():
    return tfseq.Vocab(write("v.txt", "\ufeff word \r\n\r\n词"), bos_token="<s>")


def test_ids_and_special_tokens(vocab):
    assert vocab.size == 7
    assert vocab.special_tokens == ["<PAD>", "<s>", "<EOS>", "<UNK>"]
    assert vocab.id_to_token_map_py == dict(enumerate([*vocab.special_tokens, "word", "", "词"]))
    assert (vocab.bos_token, vocab.bos_token_id, vocab.unk_token_id) == ("<s>", 1, 3)


def test_lookups_agree_in_python_eager_and_traced(vocab):
    tokens, ids = [["word", "<BOS>"], ["词", "<s>"]], [[4, 3], [6, 1]]
    assert plain(tf.function(vocab.map_tokens_to_ids)(tf.constant(tokens))) == ids
    assert plain(vocab.map_tokens_to_ids(tokens)) == ids
    assert plain(vocab.map_tokens_to_ids_py(tokens)) == ids
    assert plain(vocab.map_tokens_to_ids_py(tf.constant(tokens).numpy())) == ids
    spelt = ["词", "<UNK>", "<UNK>"]
    assert plain(vocab.map_ids_to_tokens(tf.constant([6, 99, -1], tf.int16))) == spelt
    assert plain(vocab.map_ids_to_tokens_py([6, 99, -1])) == spelt
    assert pickle.loads(pickle.dumps(vocab)).token_to_id_map_py["new"] == 3


def test_looking_up_an_unknown_word_changes_nothing(vocab):
    assert vocab.token_to_id_map_py["new"] == 3
    assert len(vocab.token_to_id_map_py) == vocab.size == 7


def test_map_ids_to_strs(vocab):
    ids = [[1, 4, 6, 2, 4], [4, 0, 0, 0, 0]]
    assert tfseq.map_ids_to_strs(tf.constant(ids), vocab) == ["word 词", "word"]
    assert tfseq.map_ids_to_strs([ids], vocab, join=False) == [[["word", "词"], ["word"]]]
    assert tfseq.map_ids_to_strs(ids[0], vocab, strip_eos=None) == "word 词 <EOS> word"


@pytest.mark.parametrize(
    ("lines", "tokens", "message"),
    [
        (["a", "b", "c", "b "], {}, r"v\.txt, line 4: the entry 'b' repeats line 2"),
        (["a", "", "  "], {}, "line 3: a blank entry repeats line 2"),
        (["a", "<EOS>"], {}, "line 2: '<EOS>' is a special token"),
        (["a", "<EOS>"], {}, "set 'vocab_has_special_tokens'"),
        (["a\t10", "", "b 7"], {}, "line 1: .* Set 'vocab_has_counts'"),
        (["a 1", "b"], {"vocab_has_counts": True}, "line 2: 'b' is not a token and a count"),
        (["[PAD]"], {"vocab_has_special_tokens": True}, "no token '<PAD>'. Set 'pad_token'"),
        (["a"], {"bos_token": "#", "eos_token": "#"}, "'#' is given twice"),
    ],
)
def test_bad_vocabularies(lines, tokens, message):
    with pytest.raises(ValueError, match=message):
        tfseq.Vocab(write("v.txt", lines), **tokens)


def test_a_vocabulary_that_knows_no_word_draws_a_warning():
    with pytest.warns(UserWarning, match="one token a line"):
        mono(["a b"], {"vocab": ["a,10", "b,7"]})


def test_decode(vocab):
    assert vocab.decode([1, 4, 3, 6, 2, 0]) == "word <UNK> 词"
    assert vocab.decode(tf.constant([[4, 2], [0, 0]])) == ["word", ""]
    assert (vocab.decode([]), vocab.decode([[4], []])) == ("", ["word", ""])
    assert vocab.decode([[4, 6, -1], [-1, -1, -1]]) == ["word 词", ""]
    assert vocab.decode([[1, 4, 2, 6, 99], [2, 4]], stop_at_eos=True) == ["word", ""]
    with pytest.raises(ValueError, match="-2 is no id"):
        vocab.decode([-2])


def test_characters_may_be_spaces():
    data = mono(["a b"], {"vocab": "ab ", "delimiter": ""})
    assert flat(data.batches(), "text_ids") == [[1, 4, 6, 5, 2]]
    assert data.vocab.decode([1, 4, 6, 5, 2]) == "a b"


@pytest.mark.parametrize(
    ("lines", "has_counts", "tokens"),
    [
        (["a\t10", "", "New York  7 ", "3 -2.5e-3", " \t1"], True, ["a", "New York", "3", " "]),
        (["room 1", "room 2"], False, ["room 1", "room 2"]),
        (["room 1", "2"], None, ["room 1", "2"]),
    ],
)
def test_counts(lines, has_counts, tokens):
    vocab = mono("", {"vocab": lines, "vocab_has_counts": has_counts}).vocab
    assert list(vocab.token_to_id_map_py)[4:] == tokens


LISTED = {
    "vocab": ["a", "[UNK]", "b", "[SEP]", "[PAD]"],
    "vocab_has_special_tokens": True,
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "bos_token": "",
    "eos_token": "[SEP]",
}


def test_a_file_that_lists_the_special_tokens_gives_its_line_numbers():
    data = mono(["a b x", "a"], LISTED)
    assert flat(data.batches(), "text_ids") == [[0, 2, 1, 3], [0, 3, 4, 4]]
    assert (data.vocab.size, data.vocab.bos_token_id, data.vocab.pad_token_id) == (5, None, 4)
    assert data.report().unknown_rate == 1 / 4
    assert data.vocab.decode([0, 3, 4, 4]) == tfseq.map_ids_to_strs([0, 3, 4], data.vocab) == "a"


def test_the_streamed_route_pads_only_with_id_0():
    with pytest.raises(ValueError, match="vocab_has_special_tokens' needs the planned route"):
        mono(["a"], LISTED, route="streamed")
    first = LISTED | {"vocab": LISTED["vocab"][::-1]}
    data = mono(["a x", ""], first, route="streamed")
    assert flat(data.dataset, "text_ids") == [[4, 3, 1], [1, 0, 0]]
