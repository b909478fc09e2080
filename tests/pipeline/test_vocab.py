import pickle

import pytest
import tensorflow as tf
from helpers import mono, plain, write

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
        (["a", "", " "], {}, "line 3: a blank entry repeats line 2"),
        (["a", "<EOS>"], {}, "line 2: '<EOS>' is a special token"),
        (["a"], {"bos_token": "#", "eos_token": "#"}, "'#' is given twice"),
    ],
)
def test_bad_vocabularies(lines, tokens, message):
    with pytest.raises(ValueError, match=message):
        tfseq.Vocab(write("v.txt", lines), **tokens)


def test_a_vocabulary_that_knows_no_word_draws_a_warning():
    with pytest.warns(UserWarning, match="one token a line"):
        mono(["a b"], {"vocab": ["a\t10", "b\t7"]})
