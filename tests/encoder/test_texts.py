import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from encoders import (
    EVERY_KEY,
    GRAPH_CASES,
    LINES,
    aligned,
    assert_encodes_as_trained,
    assert_same,
    of_texts,
    reloaded,
)
from helpers import mono, plain, text, write
from hub import BERT, hub_tokenizer

import tfseq

CASES = GRAPH_CASES | {"normalised": {"unicode_normalization": "NFC", "lowercase": True}}


def pair(source=None, target=None, **top):
    return tfseq.PairedTextData(
        {
            "source_dataset": text(["a b c", "d"], name="source", **source or {}),
            "target_dataset": text(["h", "g f"], "hgf", name="target", **target or {}),
            "shuffle": False,
            **top,
        }
    )


def test_one_text_or_many_give_a_padded_batch():
    encoder = mono(["a"]).encoder()
    one = {key: plain(value) for key, value in encoder(text="b z").items()}
    tokens = ["<BOS>", "b", "z", "<EOS>"]
    assert one == {"text": [tokens], "text_ids": [[1, 5, 3, 2]], "length": [4]}
    for texts in (["h", "a b"], (b"h", b"a b"), np.array(["h", "a b"])):
        assert encoder(text=texts)["text_ids"].tolist() == [[1, 11, 2, 0], [1, 4, 5, 2]]


@pytest.mark.parametrize("case", CASES)
def test_every_key_is_that_of_training(case):
    texts = [*LINES, "the\ncat\r\nsat"]
    assert_encodes_as_trained(of_texts(texts, CASES[case], outputs=EVERY_KEY), text=texts)


@pytest.mark.parametrize(
    "pattern",
    [r"\d|\W", r"[^\w.]+", r"\p{Lu}\pL*", r"(?i)\p{Lu}{2}", r"\Q\pL\E|[]\p{Han}-]", r"\\pL|\P{L}"],
)
@pytest.mark.filterwarnings("ignore:No token of")
def test_patterns_split_each_text_as_in_training(pattern):
    texts = ["Übung-3½, ٣x", "the cat.", r"a\pLb]", "猫が好き", "?", "", "u\u0308b"]
    data = of_texts(texts, {"split_pattern": pattern}, batch_size=1)
    encoder = data.encoder()
    for line, batch in zip(texts, data.batches(), strict=True):
        assert_same(encoder(text=line), batch)


def test_lines_of_a_file_are_encoded_alike():
    assert_encodes_as_trained(mono(LINES, {"vocab": ["cat", "dog"]}), text=LINES)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"max_seq_length": 2, "max_utterance_cnt": 2},
        {"max_seq_length": 30, "length_filter_mode": "discard"},
        {"tokenizer": "bytes"},
    ],
)
def test_utterances(keys):
    data = of_texts(LINES, {"variable_utterance": True, **keys})
    assert_encodes_as_trained(data, text=LINES)


def test_a_pair_needs_no_target_and_keeps_the_markers_of_each_side():
    encoder = pair().encoder()
    batch = encoder(source=["a b", "h"])
    assert list(batch) == ["source_text", "source_text_ids", "source_length"]
    assert batch["source_text_ids"].tolist() == [[4, 5, 2], [11, 2, 0]]
    assert encoder(target="h")["target_text_ids"].tolist() == [[1, 4, 2]]
    assert encoder.decode([[1, 4, 5, 2, 6]], "target", stop_at_eos=True) == ["h g"]
    assert (encoder.vocab("source").size, encoder.vocab("target").size) == (12, 7)


@pytest.mark.parametrize("shared", [{}, {"vocab_share": True}, {"processing_share": True}])
def test_a_pair_that_shares(shared):
    data = pair({"max_seq_length": 1, "eos_token": "</s>"}, shared)
    assert_encodes_as_trained(data, source=["a b c", "d"], target=["h", "g f"])


def test_aligned_texts_are_cut_and_marked_together():
    words = text(["a b c", "d"], name="words", data_name="words", max_seq_length=2)
    unmarked = {"bos_token": "", "eos_token": "", "aligned_with": "words"}
    data = aligned(words, text(["x y x", "y"], "xy", name="tags", data_name="tags", **unmarked))
    assert_encodes_as_trained(data, words=["a b c", "d"], tags=["x y x", "y"])
    assert data.encoder()(tags="x y x")["tags_text_ids"].tolist() == [[0, 4, 5, 0]]
    with pytest.raises(tfseq.DataError, match="'words' has 1 steps and 'tags' has 2"):
        data.encoder()(words="a", tags="x y")


@pytest.mark.parametrize("training", [True, False])
def test_what_training_would_discard_is_cut_or_kept(training):
    limits = {"max_seq_length": 2, "min_seq_length": 1, "length_filter_mode": "discard"}
    encoder = mono(["a"], limits, training=training).encoder()
    for each in (encoder, reloaded(encoder)):
        with pytest.warns(UserWarning, match="has cut a value of 'text'"):
            assert each(text=["a b c", ""])["text_ids"].tolist() == [[1, 4, 5, 2], [1, 2, 0, 0]]


def test_a_packed_model_gets_its_keys_with_a_row_for_each_text():
    data = mono(["a b", "c"], batching={"type": "packed", "length": 8})
    batch = reloaded(data.encoder())(text=["a b", "c"])
    assert list(batch) == data.list_items()
    assert batch["segment_ids"].tolist() == [[1, 1, 1, 1], [1, 1, 1, 0]]
    assert batch["positions"].tolist() == [[0, 1, 2, 3], [0, 1, 2, 0]]


def test_outputs_choose_the_keys():
    data = pair(outputs=["source_text_ids", "target_label_ids"])
    assert list(data.encoder()(source="a")) == ["source_text_ids"]
    assert list(data.encoder(["source_mask"])(source="a")) == ["source_mask"]
    with pytest.raises(ValueError, match="None of the outputs"):
        data.encoder(["source_mask"])(target="h")
    with pytest.raises(tfseq.HParamsError, match="source_msk"):
        data.encoder(["source_msk"])
    with pytest.raises(ValueError, match="list of batch keys"):
        data.encoder("source_mask")


def test_objectives_and_noise_are_left_out():
    data = mono(["a b"], batch_transformations=[{"type": "word_dropout", "kwargs": {"rate": 1}}])
    assert reloaded(data.encoder())(text="a b")["text_ids"].tolist() == [[1, 4, 5, 2]]
    masked = of_texts(["ab"], {"tokenizer": "bytes"}, batch_transformations=["masked_lm"])
    assert reloaded(masked.encoder())(text="ab")["text_ids"].tolist() == [[1, 101, 102, 2]]


@pytest.mark.filterwarnings("ignore:.*Give them one vocabulary")
@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_a_mixture_has_an_encoder_if_its_builders_agree(mix):
    def mixture(**keys):
        datasets = [text(["a"], name="one"), text(["b c"], name="two", **keys)]
        builders = [{"type": "MonoTextData", "dataset": dataset} for dataset in datasets]
        return tfseq.MixedData({"builders": builders, "mix": mix})

    assert mixture().encoder()(text="c")["text_ids"].tolist() == [[1, 6, 2]]
    with pytest.raises(tfseq.HParamsError, match="differ in how they encode 'text'"):
        mixture(lowercase=True).encoder()
    if mix == "batches":
        with pytest.raises(tfseq.HParamsError, match="differ in how they encode 'text'"):
            mixture(vocab="hgfedcba").encoder()


def test_every_split_has_the_encoder_of_train():
    lines = [" ".join("abcdefgh"[i % 8 :][: i // 8 + 1]) for i in range(30)]
    splits = tfseq.build_splits(
        {
            "type": "MonoTextData",
            "dataset": text(lines, max_seq_length=2),
            "splits": {"train": 0.5, "val": 0.5},
        }
    )
    for data in splits.values():
        assert reloaded(data.encoder())(text="c b a")["text_ids"].tolist() == [[1, 6, 5, 2]]


def test_a_sentencepiece_model():
    library = pytest.importorskip("sentencepiece")
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES[:4]),
        model_prefix="pieces",
        vocab_size=30,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    data = of_texts(LINES, {"tokenizer": "pieces.model", "max_seq_length": 9})
    assert_encodes_as_trained(data, text=LINES)
    expected = library.SentencePieceProcessor("pieces.model").encode("the cat")
    encoder = tfseq.load_encoder("saved")
    assert encoder(text="the cat")["text_ids"].tolist() == [[1, *expected, 2]]
    assert encoder.decode(expected) == "the cat"


def test_a_tokenizer_from_the_hub_is_saved_whole():
    shutil.copytree(hub_tokenizer(BERT), "bert")
    of_texts(["a"], {"tokenizer": "bert"}).encoder().save("saved")
    shutil.rmtree("bert")
    texts = ["Hello, wörld!", "tokenization"]
    expected = [[101, 7592, 1010, 2088, 999, 102], [101, 19204, 3989, 102, 0, 0]]  # BERT's own
    assert tfseq.load_encoder("saved")(text=texts)["text_ids"].tolist() == expected


def test_a_tokenizer_object_with_several_markers_on_a_side():
    tokenizers = pytest.importorskip("tokenizers")
    ids = {token: i for i, token in enumerate(["[UNK]", "[PAD]", "[A]", "[B]", "[C]", "cat"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="[A] [B] $A [C]", special_tokens=[("[A]", 2), ("[B]", 3), ("[C]", 4)]
    )
    data = of_texts(LINES, {"tokenizer": tokenizer, "max_seq_length": 2, "truncate_side": "left"})
    assert_encodes_as_trained(data, text=LINES)
    assert data.encoder()(text="cat dog cat")["text_ids"].tolist() == [[2, 3, 0, 5, 4]]


def test_preprocess_is_applied_and_must_be_given_again():
    def clean(line):
        return None if line.startswith("#") else line.lower()

    def mood(stars):
        return int(stars) > 3

    labels = {"data_type": "label", "data_name": "y", "values": [5, 1], "classes": [0, 1]}
    data = aligned(text(["A B", "C"], preprocess=clean), labels | {"preprocess": mood})
    [batch] = data.batches()
    assert_same(data.encoder()(text=["A B", "C"], y=[5, 1]), batch)
    for given in (None, clean, {"text": clean}):
        with pytest.raises(tfseq.HParamsError, match=r"preprocess=\{'text': clean, 'y': mood"):
            reloaded(data.encoder(), preprocess=given)
    encoder = tfseq.load_encoder("saved", preprocess={"text": clean, "y": mood})
    assert_same(encoder(text=["A B", "C"], y=[5, 1]), batch)
    with pytest.raises(tfseq.DataError, match=r"index 1: 'datasets\[0\].preprocess' drops it"):
        encoder(text=["a", "# b"])
    with pytest.raises(tfseq.DataError, match=r"index 0: .*ValueError.* for 'five'"):
        encoder(y="five")


def test_one_preprocess_serves_all_datasets_that_had_it():
    data = pair({"preprocess": str.lower}, {"processing_share": True})
    batch = reloaded(data.encoder(), preprocess=str.lower)(source="A", target="H")
    assert [batch[f"{side}_text"][0, 0] for side in ("source", "target")] == [b"a", b"h"]
    data = pair({"preprocess": lambda line: line}, {"preprocess": lambda line: line[:1]})
    with pytest.raises(tfseq.HParamsError, match="needs the 'preprocess' of training"):
        reloaded(data.encoder(), preprocess=str.lower)


def test_threads_and_pickles():
    encoder = of_texts().encoder()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda line: encoder(text=line), LINES * 5))
    copy = pickle.loads(pickle.dumps(encoder))
    for line, batch in zip(LINES * 5, found, strict=True):
        assert_same(batch, copy(text=line))


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({}, ValueError, "'source', 'target'"),
        ({"text": "a"}, ValueError, "not for 'text'"),
        ({"source": []}, ValueError, "is an empty list"),
        ({"source": ["a", "b"], "target": "h"}, ValueError, "as many values"),
        ({"source": ["a", None]}, tfseq.DataError, "'source', index 1: must be a string"),
        ({"source": {"text": "a"}}, tfseq.DataError, "must be a string"),
        ({"source": b"\xff"}, tfseq.DataError, "not valid UTF-8"),
        ({"source": "\ud800"}, tfseq.DataError, "not valid UTF-8"),
    ],
)
def test_bad_calls(values, error, message):
    with pytest.raises(error, match=message):
        pair().encoder()(**values)


def test_an_unknown_word_is_an_error_where_training_made_it_one():
    with pytest.raises(tfseq.DataError, match="index 1: 'z' is not in the vocabulary"):
        reloaded(mono(["a"], {"unk_token": ""}).encoder())(text=["a b", "c z"])


def test_decoding_needs_a_name_where_there_is_a_choice():
    with pytest.raises(ValueError, match=r"one of \['source', 'target'\], not None"):
        pair().encoder().decode([4])


def test_rows_that_are_no_examples_are_refused():
    dataset = {"data_type": "array", "arrays": [[1, 2, 3]]}
    with pytest.raises(tfseq.HParamsError, match="'frames'"):
        aligned(dataset, batching={"type": "frames"}).encoder()


@pytest.mark.tensorflow
def test_the_streamed_route_is_refused():
    dataset = {"files": write("numbers.txt", [1])}
    with pytest.raises(tfseq.HParamsError, match="needs the planned route"):
        tfseq.ScalarData({"dataset": dataset, "route": "streamed"}).encoder()
