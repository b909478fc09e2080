import pytest
from helpers import flat, mono, write

import tfseq

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NO_MARKERS = {"bos_token": "", "eos_token": ""}
WITH_IDS = {"vocab_has_ids": True, "pad_token": "", "unk_token": "<unk>", **NO_MARKERS}
IDS = ["<unk> 1", "z\t5", "", "x 3"]


def test_ids_are_kept_with_their_gaps():
    data = mono(["x z y", "z"], {"vocab": IDS, **WITH_IDS})
    assert flat(data.batches(), "text_ids") == [[3, 5, 1], [5, 0, 0]]
    assert (data.vocab.size, data.vocab.word_ids().tolist()) == (6, [3, 5])
    assert len(data.vocab.token_to_id_map_py) == 6  # An embedding has so many rows.
    assert data.vocab.decode([3, 5, 0]) == "x z"


@pytest.mark.tensorflow
def test_ids_on_the_streamed_route():
    data = mono(["x z y", "z"], {"vocab": IDS, **WITH_IDS}, route="streamed")
    assert flat(data.dataset, "text_ids") == [[3, 5, 1], [5, 0, 0]]
    with pytest.raises(tfseq.HParamsError, match="unk_token' needs the planned route"):
        mono(["a"], {"unk_token": ""}, route="streamed")


@pytest.mark.parametrize(
    ("lines", "keys", "message"),
    [
        (IDS, {}, "line 1: .* Set 'vocab_has_ids'"),
        (["a 1", "b 2", "c 1"], WITH_IDS, "line 3: the id 1 repeats line 1"),
        (["a 1", "a 2"], WITH_IDS, "line 2: the entry 'a' repeats line 1"),
        (["a -1"], WITH_IDS, "line 1: 'a -1' is not a token and an id"),
        (["a 0", "b 99999999999"], WITH_IDS, "line 2: the id 99999999999 must be below"),
        (IDS, WITH_IDS | {"vocab_has_counts": True}, "cannot be combined"),
        (IDS, {"vocab_has_ids": True}, "'pad_token'.*'bos_token'.*'eos_token'.*'unk_token'"),
        (["a\u00a0", "a\u00a0"], {}, r"the entry 'a\\xa0' repeats"),
    ],
)
def test_bad_files(lines, keys, message):
    with pytest.raises(ValueError, match=message):
        mono(["a"], {"vocab": lines, **keys})


@pytest.mark.parametrize("numbers", [[1, 3, 5], [3, 0, 9, 1, 2, 8, 4, 7, 6, 5]])
def test_counts_that_look_like_ids(numbers):
    path = write("v.txt", [f"w{n} {n}" for n in numbers])
    with pytest.warns(UserWarning, match="v.txt look like ids"):
        tfseq.Vocab(path, vocab_has_counts=True)
    assert tfseq.Vocab(path, vocab_has_counts=True, vocab_has_ids=False).size == 4 + len(numbers)


@pytest.mark.parametrize("numbers", [range(12, 0, -1), [1, 1, 2], [0, -1, -2], [7, 90, 8] * 4])
def test_true_counts_draw_no_warning(numbers):
    path = write("v.txt", [f"w{i} {n}" for i, n in enumerate(numbers)])
    assert tfseq.Vocab(path, vocab_has_counts=True).size == 4 + len(numbers)


def test_build_vocab_writes_ids():
    dataset = {"values": ["b a b"], "vocab_file": "v.txt", **WITH_IDS}
    assert tfseq.build_vocab(dataset).token_to_id_map_py == {"<unk>": 0, "b": 1, "a": 2, "<PAD>": 3}
    assert tfseq.read_words("v.txt") == ["<unk>", "0", "b", "1", "a", "2"]


def test_a_sentencepiece_list_pads_with_its_closing_marker():
    keys = {"vocab_has_special_tokens": True, "vocab_has_counts": True, "pad_token": ""}
    keys |= {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    data = mono(["a x", "a"], {"vocab": ["<unk>\t0", "<s>\t0", "</s>\t0", "a\t-1.5"], **keys})
    assert flat(data.batches(), "text_ids") == [[1, 3, 0, 2], [1, 3, 2, 2]]


KALDI = {"vocab": ["<eps> 0", "a 1", "b 2"], **WITH_IDS, "pad_token": "<eps>", "unk_token": ""}


@pytest.mark.parametrize("keys", [KALDI, KALDI | {"variable_utterance": True}, {"unk_token": ""}])
def test_without_an_unknown_token_an_unknown_word_is_an_error(keys):
    assert mono(["a b", "b"], keys).report().unknown_rate == 0
    first = "a ||| b ||| a" if "variable_utterance" in keys else "a b"
    with pytest.raises(tfseq.DataError, match=r"text\.txt, line 3: 'b\\u200b' is not in text"):
        mono([first, "", "b\u200b a", "x"], keys)


def test_entries_keep_unicode_whitespace():
    words = ["dog\u00a0", "dog", "##\u2028", "##"]
    for keys in ({"vocab": words}, {"vocab": [f"{w} 1" for w in words], "vocab_has_counts": True}):
        assert flat(mono([" ".join(words)], keys).batches(), "text_ids") == [[1, 4, 5, 6, 7, 2]]


@pytest.mark.parametrize("listed", [["[PAD]", "[UNK]"], ["<unk>", "<s>", "</s>"]])
def test_a_models_own_list_draws_a_warning(listed):
    with pytest.warns(UserWarning, match="ids start at 4.*'vocab_has_special_tokens'"):
        mono(["a"], {"vocab": [*listed, "a"]})
    assert mono(["a"], {"vocab": [*listed, "a"], "vocab_has_ids": False}).report().warnings == []
    assert mono(["a"], {"vocab": ["<unk>", "a"]}).report().warnings == []


def test_the_report_names_file_and_line():
    report = mono(["a", "a b c", "b"], {"max_seq_length": 2}).report()
    assert report.cut_names == {"dataset.max_seq_length": ["text.txt, line 2"]}
