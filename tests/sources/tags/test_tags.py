import json
import pickle
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import batches, flat, result, write

import tfseq

CLASSES = ["O", "B-X", "I-X"]
KEYS = ["text_ids", "length", "tag_ids", "tag_weights", "word_ids", "example_id"]


def hparams(values, dataset=None, others=(), **top):
    own = {"data_type": "tags", "values": values, "tokenizer": "bytes", "classes": CLASSES}
    top = {"type": "MultiAlignedData", "shuffle": False, "outputs": KEYS, "seed": 0, **top}
    return {"datasets": [own | (dataset or {}), *others], **top}


def build(*arguments, **keys):
    return tfseq.build(hparams(*arguments, **keys))


def by_words(**keys):
    """The keys for a vocabulary in which a to h have the ids 4 to 11."""
    return {"tokenizer": None, "vocab_file": write("vocab", list("abcdefgh")), **keys}


def sentences(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        words = [
            "".join(rng.choices("abcdefgh", k=rng.randint(1, 3))) for _ in range(rng.randint(1, 9))
        ]
        yield words, rng.choices(CLASSES, k=len(words))


def conll(name, values):
    lines = ("".join(f"{w} {t}\n" for w, t in zip(*value, strict=True)) for value in values)
    return {"values": None, "files": write(name, list(lines))}


def tagged(all_batches):
    """The example, the word and the tag of each token with a weight, in order."""
    found = []
    for batch in all_batches:
        examples = batch["example_id"]
        for row, step in zip(*batch["tag_weights"].nonzero(), strict=True):
            example = examples[row]
            if examples.ndim > 1:
                example = example[batch["segment_ids"][row, step] - 1]
            found.append((example, batch["word_ids"][row, step], batch["tag_ids"][row, step]))
    return sorted(found)


def expected(values):
    return [
        (example, word, CLASSES.index(tag))
        for example, (_, tags) in enumerate(values)
        for word, tag in enumerate(tags)
    ]


@pytest.mark.parametrize(
    ("mode", "tags", "weights"),
    [
        ("first", [0, 1, 0, 0, 2, 0, 0, 0, 0], [0, 1, 0, 0, 1, 0, 1, 0, 0]),
        ("all", [0, 1, 2, 2, 2, 2, 0, 0, 0], [0, 1, 1, 1, 1, 1, 1, 1, 0]),
    ],
)
def test_tags_follow_subwords(mode, tags, weights):
    values = [(["ab", "c", "d"], ["B-X", "I-X", "O"]), (["e"], ["B-X"])]
    [batch] = batches(build(values, {"tag_subwords": mode}).batches())
    assert (batch["tag_ids"][0], batch["tag_weights"][0]) == (tags, weights)
    assert batch["word_ids"] == [[-1, 0, 0, 0, 1, 1, 2, 2, -1], [-1, 0, 0] + [-1] * 6]


def test_windows_have_their_own_markers():
    values = [(list("abcdefg"), ["B-X"] * 7), (["h"], ["O"])]
    label = {"data_type": "int", "data_name": "label", "values": [7, 8]}
    limits = by_words(max_seq_length=4, window_overlap=2)
    data = build(values, limits, [label], outputs=[*KEYS, "label"])
    [batch] = batches(data.batches())
    assert batch["text_ids"] == [
        [1, 4, 5, 6, 7, 2],
        [1, 6, 7, 8, 9, 2],
        [1, 8, 9, 10, 2, 0],
        [1, 11, 2, 0, 0, 0],
    ]
    assert batch["tag_weights"][:3] == [[0, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0]]
    assert (batch["example_id"], batch["label"]) == ([0, 0, 0, 1], [7, 7, 7, 8])
    assert (data.report().kept, data.report().cut) == (2, {})


@pytest.mark.parametrize(
    ("dataset", "top"),
    [
        ({"max_seq_length": 1}, {"shuffle_chunks": True}),
        ({"max_seq_length": 7, "window_overlap": 6}, {"shuffle_chunks": True}),
        ({"max_seq_length": 8, "pad_to_max_seq_length": True, "pad_side": "left"}, {}),
        (
            {"max_seq_length": 9, "bos_token": ""},
            {"batching": {"type": "tokens", "max_tokens": 40}},
        ),
        (
            {"max_seq_length": 9, "window_overlap": 3},
            {"batching": {"type": "packed", "length": 22}},
        ),
        ({"max_seq_length": 9}, {"training": False, "bucket_boundaries": [6]}),
        ({}, {"batching": {"type": "packed", "length": 16, "split": True}}),
    ],
)
def test_each_word_counts_once_with_resume_shards_and_the_cache(dataset, top):
    values = list(sentences(30))
    top = {"shuffle": True, "cache_dir": "cache", **top}
    if "max_tokens" not in top.get("batching", {}):
        top["batch_size"] = 8
    arguments = (None, conll("a.conll", values) | dataset)
    build(*arguments, **top)
    data = pickle.loads(pickle.dumps(build(*arguments, outputs=[*KEYS, "segment_ids"], **top)))
    assert tagged(data.batches(1)) == expected(values)
    shares = [batch for worker in range(2) for batch in data.batches(1, shard=(worker, 2))]
    assert tagged(shares) == expected(values)
    assert batches(data.batches(1, start=2)) == batches(data.batches(1))[2:]


def test_the_cache_follows_the_hparams():
    files = conll("a.conll", [(list("abc"), ["B-X", "I-X", "O"])])
    changes = [{}, {"classes": CLASSES[::-1]}, {"tag_subwords": "all"}, {"max_seq_length": 4}]
    changes += [{"max_seq_length": 4, "eos_token": ""}, {"max_seq_length": 4, "window_overlap": 2}]
    changes += [by_words(), {"tokenizer": None, "vocab_file": write("other", list("cba"))}]
    for change in changes:
        cached = build(None, files | change, cache_dir="cache").batches()
        assert batches(cached) == batches(build(None, files | change).batches())


def test_truncating_and_discarding_are_counted():
    values = [(list("abc"), CLASSES), (["d"], ["O"])]
    limit = "datasets[0].max_seq_length"
    keys = by_words(max_seq_length=2, length_filter_mode="truncate", truncate_side="left")
    data = build(values, keys)
    assert tagged(data.batches()) == [(0, 1, 1), (0, 2, 2), (1, 0, 0)]
    assert data.report().cut == {limit: 1}
    data = build(values, by_words(max_seq_length=2, length_filter_mode="discard"))
    assert data.report().dropped == {limit: 1}


def test_a_word_without_tokens_is_reported():
    with pytest.warns(UserWarning, match="index 1, the tokenizer makes no token of a word"):
        data = build([(["a"], ["O"]), (["a", "", "b"], CLASSES)])
    assert tagged(data.batches()) == [(0, 0, 0), (1, 0, 0), (1, 2, 2)]
    assert data.report().cut == {"datasets[0].tokenizer": 1}


def test_tables_with_names_or_numbers():
    values = list(sentences(5))
    rows = [{"tokens": w, "ner": [CLASSES.index(tag) for tag in t]} for w, t in values]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "a.parquet")
    write("a.jsonl", [json.dumps({"tokens": w, "ner": t}) for w, t in values])
    for name in ("a.parquet", "a.jsonl"):
        data = build(None, {"files": name, "column": ["tokens", "ner"]})
        assert tagged(data.batches()) == expected(values)


def test_unequal_counts_name_the_line_and_leave_no_classes():
    rows = [{"tokens": ["a"], "tags": ["O"]}, {"tokens": ["a", "b"], "tags": ["O"]}]
    keys = {"files": write("a.jsonl", map(json.dumps, rows)), "classes": None, "classes_file": "c"}
    with pytest.raises(tfseq.DataError, match=r"a\.jsonl, line 2: has 2 words but 1 tags"):
        build(None, keys)
    assert not Path("c").exists()


def test_classes_and_words_come_from_train_alone():
    conll("train.conll", [(["a", "b"], ["O", "B-X"])])
    conll("val.conll", [(["b", "z"], ["B-X", "B-X"])])
    conll("test.conll", [(["a"], ["I-X"])])
    keys = {"files": "{split}.conll", "tokenizer": None, "vocab_file": "vocab"}
    keys |= {"classes": None, "classes_file": "classes.json"}
    given = hparams(None, keys, splits=["train", "val", "test"])
    tfseq.build_vocab(given)
    val = tfseq.build(given | {"split": "val"})
    assert val.metadata("")["class_names"] == ["B-X", "O"]
    assert flat(val.batches(), "text_ids") == [[1, 5, 3, 2]]
    with pytest.raises(tfseq.DataError, match=r"test\.conll, line 1: the tag 'I-X' of 'a'"):
        tfseq.build(given | {"split": "test"})


def test_fractions_go_by_the_words_and_keep_windows_together():
    values = list(sentences(40))

    def splits(values, name):
        keys = conll("a.conll", values) | {"classes": None, "classes_file": name}
        given = hparams(None, keys | {"max_seq_length": 5}, splits={"train": 0.7, "val": 0.3})
        return {name: set(flat(data.batches())) for name, data in tfseq.build_splits(given).items()}

    found = splits(values, "first")
    assert sorted([*found["train"], *found["val"]]) == list(range(40))
    assert splits([(words, ["O"] * len(words)) for words, _ in values], "second") == found
    values[min(found["val"])][1][0] = "B-RARE"
    with pytest.raises(
        tfseq.DataError, match=r"line \d+: no example of train has the tag 'B-RARE'"
    ):
        splits(values, "third")
    assert not Path("third").exists()


def test_a_vocabulary_of_trains_fraction():
    values = [([f"w{i}", "New York"], ["O", "O"]) for i in range(20)]
    keys = {"tokenizer": None, "vocab_file": "vocab", "lowercase": True}
    given = hparams(values, keys, splits={"train": 0.5, "val": 0.5})
    words = tfseq.build_vocab(given).token_to_id_map_py
    assert set(list(words)[4:]) == {
        "new york",
        *(f"w{i}" for i in flat(tfseq.build(given).batches())),
    }


def test_mixing_examples():
    members = [hparams(list(sentences(6, seed)), {"max_seq_length": 5}) for seed in range(2)]
    mixture = tfseq.build({"type": "MixedData", "builders": members, "mix": "examples"})
    words = sum(len(words) for seed in range(2) for words, _ in sentences(6, seed))
    assert sum(batch["tag_weights"].sum() for batch in mixture.batches()) == words
    assert {batch["text_ids"].shape[1] for batch in mixture.batches()} == {7}


def test_a_mixture_warns_of_unlike_classes():
    members = [hparams([(["a"], ["O"])], {"classes": each}) for each in (CLASSES, CLASSES[::-1])]
    with pytest.warns(UserWarning, match="id 0 is 'I-X' for .* but 'O'"):
        tfseq.build({"type": "MixedData", "builders": members})


def shout(row):
    return [word.upper() for word in row["tokens"]], row["tags"]


@pytest.mark.parametrize("preprocess", [None, shout])
def test_the_encoder_gives_trainings_rows(preprocess):
    values = list(sentences(4))
    data = build(values, {"max_seq_length": 6, "preprocess": preprocess})
    [wanted] = batches(data.batches())
    data.encoder().save("saved")
    for encoder in (data.encoder(), tfseq.load_encoder("saved", preprocess)):
        rows = [{"tokens": words, "tags": tags} for words, tags in values]
        assert batches([encoder(text=rows)]) == [wanted]
        [untagged] = batches([encoder(text=[words for words, _ in values])])
        assert untagged == {key: wanted[key] for key in KEYS if key != "tag_ids"}
        assert encoder(text=np.array(["a", "b"]))["word_ids"].tolist() == [[-1, 0, 0, 1, 1, -1]]
        assert encoder.decode([[2, 0]], "tag_ids") == [["I-X", "O"]]
        with pytest.raises(tfseq.DataError, match="must be a list of words, not the string 'a b'"):
            encoder(text="a b")


@pytest.mark.parametrize(
    ("dataset", "top", "message"),
    [
        ({"window_overlap": 1}, {}, "window_overlap' needs"),
        ({"max_seq_length": 4, "window_overlap": 4}, {}, "window_overlap' must be below"),
        ({"max_seq_length": 4}, {"chunking": 2}, "'chunking' cannot be combined with the windows"),
        ({"max_seq_length": 4}, {"batching": {"type": "frames"}}, "type' cannot be combined"),
        ({"column": "tokens"}, {}, "a list of two names"),
        ({"classes": None}, {}, "classes_file' is required"),
        (
            {"max_seq_length": 4},
            {"others": [{"data_name": "other", "values": ["a"], "tokenizer": "bytes"}]},
            r"'datasets\[1\]' cannot be combined with the windows",
        ),
    ],
)
def test_refusals(dataset, top, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build([(["a"], ["O"])], dataset, **top)


def test_peek_shows_the_tagged_tokens(capsys):
    given = hparams([(["abc", "d"], ["B-X", "O"])], {"data_name": "ner"}, outputs=None)
    [batch] = result(capsys, "peek", write("a.json", json.dumps(given)))["batches"]
    assert batch["ner_tag_weights"]["learnt"] == [["a[bc]/B-X", "d/O"]]
