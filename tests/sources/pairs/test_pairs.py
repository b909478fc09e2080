import pickle

import pytest
from helpers import batches, flat, write
from hub import BERT, GPT2, ROBERTA, T5, hub_tokenizer, ntrex, reference_tokenizer

import tfseq

KEYS = ["text_ids", "token_type_ids", "length"]


def hparams(values, dataset=None, **top):
    """Without a tokenizer, a to h have the ids 4 to 11."""
    own = {"values": values, "column": ["x", "y"], **(dataset or {})}
    if "tokenizer" not in own:
        own.setdefault("vocab_file", write("vocab", list("abcdefgh")))
    return {"type": "MonoTextData", "dataset": own, "shuffle": False, "outputs": KEYS, **top}


def build(*arguments, **keys):
    return tfseq.build(hparams(*arguments, **keys))


def rows(data):
    """The ids and the types of each row, without padding."""
    columns = (flat(data.batches(), key) for key in KEYS)
    return [(ids[:n], types[:n]) for ids, types, n in zip(*columns, strict=True)]


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", [BERT, ROBERTA, T5, GPT2])
def test_ids_and_types_equal_those_of_transformers(name):
    firsts = [*ntrex("eng", 100), *ntrex("jpn", 30), "", "a"]
    seconds = [*ntrex("deu", 100), *ntrex("arb", 30), "a", ""]
    reference = reference_tokenizer(name)
    limit = 61 + reference.num_special_tokens_to_add(pair=True)
    expected = reference(
        firsts, seconds, truncation="longest_first", max_length=limit, return_token_type_ids=True
    )
    dataset = {"tokenizer": hub_tokenizer(name), "max_seq_length": 61}
    data = build(list(zip(firsts, seconds, strict=True)), dataset)
    assert rows(data) == list(zip(expected.input_ids, expected.token_type_ids, strict=True))


def test_a_template_whose_markers_differ_in_type():
    library = pytest.importorskip("tokenizers")
    pieces = {"?": 0, "a": 1, "b": 2, "sep": 3, "cls": 4, "<pad>": 5}
    tokenizer = library.Tokenizer(library.models.WordLevel(pieces, unk_token="?"))
    tokenizer.pre_tokenizer = library.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = library.processors.TemplateProcessing(  # as XLNet has it
        "$A sep cls:2", "$A sep $B:1 sep:1 cls:2", special_tokens=[("sep", 3), ("cls", 4)]
    )
    data = build([("a a a", "b")], {"tokenizer": tokenizer, "max_seq_length": 3})
    assert rows(data) == [([1, 1, 3, 2, 3, 4], [0, 0, 0, 1, 1, 2])]


@pytest.mark.parametrize(
    ("dataset", "ids", "second"),
    [
        ({}, [1, 4, 5, 6, 7, 2, 8, 9, 2], 3),
        ({"max_seq_length": 5}, [1, 4, 5, 6, 2, 8, 9, 2], 3),
        ({"max_seq_length": 3}, [1, 4, 5, 2, 8, 2], 2),
        ({"max_seq_length": 3, "truncate_side": "left"}, [1, 6, 7, 2, 9, 2], 2),
        ({"max_seq_length": 0}, [1, 2, 2], 1),
        ({"prefix": "h ", "bos_token": "", "eos_token": ""}, [11, 4, 5, 6, 7, 8, 9], 2),
    ],
)
def test_words_are_cut_longest_first(dataset, ids, second):
    write("a.csv", ["x,y", "a b c d,e f"])
    build(None, {"files": "a.csv", "max_seq_length": 1}, cache_dir="cache")
    data = build(None, {"files": "a.csv", **dataset}, cache_dir="cache")
    assert rows(data) == [(ids, [0] * (len(ids) - second) + [1] * second)]
    assert data.report().cut == (
        {"dataset.max_seq_length": 1} if "max_seq_length" in dataset else {}
    )
    data.encoder().save("saved")
    for encoder in (data.encoder(), tfseq.load_encoder("saved")):
        for value in (("a b c d", "e f"), [{"x": "a b c d", "y": "e f"}]):
            assert batches([encoder(text=value)]) == batches(data.batches())


def test_limits_leave_out_all_markers_and_evaluation_cuts():
    values = [("a", ""), ("a", "b"), ("a b", "c"), ("a b c d", "e")]
    dataset = {"min_seq_length": 2, "max_seq_length": 3, "length_filter_mode": "discard"}
    dataset["pad_to_max_seq_length"] = True
    data = build(values, dataset)
    assert flat(data.batches(), "text_ids") == [[1, 4, 2, 5, 2, 0], [1, 4, 5, 2, 6, 2]]
    cut = [1, 4, 5, 2, 8, 2]
    assert flat(build(values, dataset, training=False).batches(), "text_ids")[3] == cut
    with pytest.warns(UserWarning, match="has cut a value"):
        assert data.encoder()(text=values[3])["text_ids"].tolist() == [cut]


def test_packing_resume_shards_and_splits():
    values = [("a " * i, "b " * j) for i in range(1, 7) for j in range(1, 7)]
    top = {"batching": {"type": "packed", "length": 16}, "batch_size": 2, "seed": 0}
    splits = tfseq.build_splits(hparams(values, splits={"train": 0.7, "val": 0.3}, **top))
    seconds = 0
    for data in pickle.loads(pickle.dumps(list(splits.values()))):
        assert batches(data.batches(start=1)) == batches(data.batches())[1:]
        for batch in (b for worker in range(2) for b in data.batches(shard=(worker, 2))):
            assert not batch["token_type_ids"][batch["text_ids"] == 4].any()
            seconds += batch["token_type_ids"][batch["text_ids"] == 5].sum()
    assert seconds == 6 * 21


def test_a_vocabulary_of_both_columns():
    dataset = {"values": [("x y", "y z")], "column": ["x", "y"], "vocab_file": "made"}
    assert list(tfseq.build_vocab(dataset).token_to_id_map_py)[4:] == ["y", "x", "z"]


def test_faults():
    with pytest.raises(tfseq.HParamsError, match="a list of two different names"):
        build([("a", "b", "c")], {"column": ["x", "y", "z"]})
    with pytest.raises(tfseq.DataError, match="index 1: 'z' is not in vocab"):
        build([("a", "b"), ("a", "b z")], {"unk_token": ""})
    with pytest.raises(tfseq.DataError, match="index 0: 'a b' is not a tuple or a dict of 2"):
        build([("a", "b")]).encoder()(text="a b")
