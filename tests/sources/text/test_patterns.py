"""The hparams `split_pattern` and `prefix`."""

import re

import pytest
from helpers import flat, mono, text
from hub import ntrex

import tfseq


def tokens(lines, top=None, **keys):
    data = mono(lines, {"bos_token": "", "eos_token": "", **keys}, **top or {})
    return [[token for token in row if token] for row in flat(data.batches(), "text")]


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        (r"\w+|\S", "a dog,  a\tdog...", "a dog , a dog . . ."),
        (r"\w+|\S", "a Übung „schön“ हिन्दी!", "a Übung „ schön “ हिन्दी !"),
        (r"[^\w\s]", "a don't_1", "a don ' t_1"),
        (r"[\w']+", "a (don't)", "a ( don't )"),
        (r"\d", "a x٣4y", "a x ٣ 4 y"),
        (r"(\\w)", r"a b\wc", r"a b \w c"),
    ],
)
def test_words_are_cut_before_and_after_each_match(pattern, line, expected):
    assert tokens(["", line, "a"], split_pattern=pattern) == [[], expected.split(), ["a"]]


@pytest.mark.parametrize("language", ["eng", "fra"])
def test_real_text_is_split_as_python_does(language):
    lines = ntrex(language, 300)
    expected = [re.findall(r"\w+|\S", line.lower()) for line in lines]
    assert tokens(lines, split_pattern=r"\w+|\S", lowercase=True) == expected


def test_the_cache_tells_patterns_and_prefixes_apart():
    dataset = text(["a,b"])

    def ids(**keys):
        data = tfseq.MonoTextData({"dataset": dataset | keys, "cache_dir": "cache"})
        return flat(data.batches(), "text_ids")[0][1:-1]

    assert ids(split_pattern=",") == [4, 3, 5]
    assert ids(split_pattern="a") == [4, 3]
    assert ids(split_pattern="a", prefix="c ") == [6, 4, 3]


def test_utterances_are_found_before_the_pattern_is_matched():
    data = mono(["a, ||| b"], {"variable_utterance": True, "split_pattern": r"\w+|\S"})
    assert flat(data.batches(), "text_ids") == [[[1, 4, 3, 2], [1, 5, 2, 0]]]


def test_a_vocabulary_is_built_by_the_pattern():
    vocab = tfseq.build_vocab(text(["dog dog. dog,"], split_pattern=r"\w+|\S"))
    assert list(vocab.token_to_id_map_py)[4:] == ["dog", ",", "."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"split_pattern": "("}, "is no regular expression"),
        ({"split_pattern": "(?<=a)b"}, "is no regular expression"),
        ({"split_pattern": r"\bx"}, "knows only ASCII"),
        ({"split_pattern": "a*"}, "needs at least one character"),
        ({"split_pattern": "a", "delimiter": ","}, "cannot be combined"),
        ({"split_pattern": "a", "vocab_file": "", "tokenizer": "bytes"}, "does not apply"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        mono(["a"], keys)


def test_a_prefix_is_normalised_split_and_cut_with_the_text():
    keys = {"prefix": "A b ", "lowercase": True, "max_seq_length": 3}
    assert tokens(["c d", "", "e"], **keys) == [["a", "b", "c"], ["a", "b"], ["a", "b", "e"]]
    assert tokens(["key c"], prefix="a ", keyed=True) == [["a", "c"]]


def test_a_target_does_not_share_the_prefix():
    source = text(["a"], prefix="b ")
    target = {"files": source["files"], "vocab_share": True, "processing_share": True}
    [batch] = tfseq.PairedTextData({"source_dataset": source, "target_dataset": target}).batches()
    assert batch["source_text_ids"].tolist() == [[5, 4, 2]]
    assert batch["target_text_ids"].tolist() == [[4, 2]]
