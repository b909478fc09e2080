"""`build_splits`: train, val and test from one set of hparams."""

import json
import os
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import column, example, flat, text, write, write_records

import tfseq
from tfseq import DataError, HParamsError
from tfseq.builders.train_data import train_masks

FRACTIONS = {"train": 0.6, "val": 0.2, "test": 0.2}
LINES = [" ".join("abcdefgh"[int(digit)] for digit in f"{n:o}") for n in range(300)]


def mono(lines=LINES, dataset=None, **top):
    hparams = {"type": "MonoTextData", "dataset": text(lines, **dataset or {}), "shuffle": False}
    return hparams | {"splits": FRACTIONS} | top


def labelled(labels, label=None, **top):
    write("labels.txt", labels)
    labels_dataset = {"data_type": "label", "data_name": "label", "files": "labels.txt"}
    labels_dataset |= label or {"classes_file": "classes.json"}
    datasets = [text(LINES[: len(labels)]), labels_dataset]
    return {"type": "MultiAlignedData", "datasets": datasets, "splits": FRACTIONS} | top


def with_files(**top):
    for name, lines in {"train": ["a b", "c"], "val": ["d"], "test": ["e f g"]}.items():
        write(f"{name}.txt", lines)
    return mono([], {"files": "{split}.txt"}, splits=["train", "val", "test"]) | top


def sentences(data):
    return [line for batch in data.batches() for line in data.vocab.decode(batch["text_ids"])]


def by_split(hparams):
    return {name: sentences(data) for name, data in tfseq.build_splits(hparams).items()}


def members(hparams, key="example_id"):
    splits = tfseq.build_splits(hparams | {"outputs": [key], "shuffle": False})
    return {name: flat(data.batches(), key) for name, data in splits.items()}


def test_names_fill_the_paths():
    splits = tfseq.build_splits(with_files())
    assert {name: sentences(data) for name, data in splits.items()} == {
        "train": ["a b", "c"],
        "val": ["d"],
        "test": ["e f g"],
    }
    assert [data.name for data in splits.values()] == ["train", "val", "test"]
    assert [data.hparams.training for data in splits.values()] == [True, False, False]
    assert sentences(tfseq.build(with_files())) == ["a b", "c"]
    assert sentences(tfseq.build(with_files(split="val"))) == ["d"]


def test_fractions_give_each_example_to_one_split():
    found = by_split(mono())
    assert sorted(line for lines in found.values() for line in lines) == sorted(LINES)
    for name, lines in found.items():
        assert abs(len(lines) - 300 * FRACTIONS[name]) < 25
    for name, data in tfseq.build_splits(mono()).items():
        report = data.report()
        assert report.examples == report.kept == data.dataset_size() == len(found[name])


def test_membership_stays_as_it_was_released():
    """Other hashes would move users' test examples into train."""
    assert members(mono(LINES[:20]))["val"] == [2, 4, 6, 8, 16]
    keyed = mono([f"u{n} a" for n in range(20)], {"keyed": True})
    assert members(keyed)["val"] == [0, 1, 8, 9, 10, 12]
    arrays = {"data_type": "array", "arrays": [np.arange(n + 1) for n in range(20)]}
    hparams = {"type": "MultiAlignedData", "datasets": [arrays], "splits": FRACTIONS}
    assert members(hparams)["val"] == [5, 18]


def test_membership_survives_appending_reordering_and_other_line_ends():
    before = by_split(mono(LINES[:200]))
    after = by_split(mono("\ufeff" + "\r\n".join(LINES[::-1])))
    for name, lines in before.items():
        assert set(lines) == set(after[name]) & set(LINES[:200])


def test_membership_ignores_seed_vocabulary_limits_and_table_format():
    expected = members(mono())
    assert members(mono(dataset={"vocab": "hg", "max_seq_length": 1}, seed=5)) == expected
    assert members(mono(dataset={"vocab_file": None, "tokenizer": "bytes"})) == expected
    assert members(mono(dataset={"preprocess": str.swapcase, "lowercase": True})) == expected
    table = {"files": write("t.csv", ["line", *LINES]), "column": "line"}
    assert members(mono(dataset=table)) == expected
    assert members(mono(splits=dict(reversed(FRACTIONS.items())))) == expected


def test_duplicates_stay_together_and_val_grows_without_changing_test():
    found = by_split(mono(LINES[:100] * 3))
    assert all(set(Counter(lines).values()) == {3} for lines in found.values())
    larger = by_split(mono(LINES[:100] * 3, splits={"train": 0.5, "val": 0.3, "test": 0.2}))
    assert larger["test"] == found["test"]
    assert set(larger["val"]) > set(found["val"])


def test_arrays_keep_their_split_when_they_are_cut():
    rows = [np.random.default_rng(n).normal(size=(6, 2)) for n in range(60)]
    dataset = {"data_type": "array", "arrays": rows, "data_name": "x"}
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], "splits": FRACTIONS}
    cut = {"val": {"datasets": {"x": {"max_seq_length": 2}}}}
    assert members(hparams | {"split_overrides": cut}) == members(hparams)


def test_token_ids_keep_their_split_when_evaluation_cuts_them():
    rows = [json.dumps({"ids": list(range(5, 7 + n % 50))}) for n in range(100)]
    dataset = {"data_type": "token_ids", "files": write("ids.jsonl", rows), "column": "ids"}
    dataset["vocab_size"] = 99
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], "splits": FRACTIONS}
    whole = members(hparams)
    assert all((n + 50) % 100 in whole["val"] for n in whole["val"])
    dataset.update(max_seq_length=5, length_filter_mode="discard")
    assert members(hparams)["val"] == whole["val"]


def test_split_by_keeps_speakers_apart():
    speakers = [f"s{n % 30}" for n in range(300)]
    found = members(labelled(speakers, split_by="label"), "label")
    assert sum(len(set(ids)) for ids in found.values()) == 30
    keyed = mono([f"s{n % 30}-{n} a" for n in range(300)], {"keyed": True})
    found = members(keyed | {"split_by": {"key_pattern": "^(.+?)-"}}, "example_key")
    assert sum(len({key.split("-")[0] for key in keys}) for keys in found.values()) == 30


def test_stratify_by_keeps_class_shares_and_gives_train_every_class():
    labels = ["common"] * 250 + ["rare"] * 10 + [f"single{n}" for n in range(10)]
    found = members(labelled(labels, stratify_by="label"), "label")
    assert Counter(found["val"]) == Counter(found["test"]) == {0: 50, 1: 2}
    assert set(found["train"]) == set(range(12))


def test_the_corpus_is_read_once(monkeypatch):
    from tfseq.sources.tables.origins import Lines

    readings, blocks = [], Lines.blocks
    monkeypatch.setattr(Lines, "blocks", lambda self: readings.append(self) or blocks(self))
    tfseq.build(mono())
    for_one = len(readings)
    tfseq.build_splits(mono())
    assert len(readings) == 2 * for_one


def test_classes_come_from_train_whichever_split_is_built():
    write("train.txt", ["yes", "no"])
    write("val.txt", ["yes"])
    dataset = {"data_type": "label", "files": "{split}.txt", "classes_file": "classes.json"}
    hparams = {"type": "ScalarData", "dataset": dataset, "splits": ["val", "train"]}
    assert flat(tfseq.build(hparams | {"split": "val"}).batches(), "data") == [1]
    assert json.loads(Path("classes.json").read_text())["classes"] == ["no", "yes"]
    os.remove("classes.json")
    write("val.txt", ["maybe"])
    with pytest.raises(DataError, match=r"val.txt, line 1: the label 'maybe' is not among"):
        tfseq.build_splits(hparams)


def test_a_class_that_only_val_has_is_refused_and_not_saved():
    in_val = members(mono())["val"][0]
    labels = ["odd" if n == in_val else "usual" for n in range(300)]
    with pytest.raises(DataError, match=f"line {in_val + 1}: no example of train .* 'stratify_by'"):
        tfseq.build_splits(labelled(labels))
    assert not os.path.exists("classes.json")


def test_train_is_known_before_there_is_a_vocabulary():
    first = text([f"u{n} {line}" for n, line in enumerate(LINES)], keyed=True)
    second = text([f"u{n} a" for n in reversed(range(300))], name="b", keyed=True)
    hparams = {"type": "PairedTextData", "source_dataset": first, "target_dataset": second}
    hparams["splits"] = FRACTIONS
    expected = members(hparams)["train"]
    os.remove("text.vocab")
    masks = train_masks(hparams)
    assert np.flatnonzero(masks["source_dataset"]).tolist() == expected
    assert np.flatnonzero(masks["target_dataset"][::-1]).tolist() == expected


def test_a_vocabulary_has_only_the_words_of_train():
    words = [f"w{n}" for n in range(40)]
    hparams = mono(words, {"vocab": words})
    expected = {f"w{n}" for n in members(hparams)["train"]}
    os.remove("text.vocab")
    tfseq.build_vocab(hparams)
    assert set(Path("text.vocab").read_text().split()) == expected


def test_overrides():
    overrides = {
        "val": {"batch_size": 7, "dataset": {"max_seq_length": 1}},
        "test": {"training": True, "batching": {"type": "packed", "length": 9}},
    }
    hparams = mono(split_overrides=overrides)
    train, val, test = tfseq.build_splits(hparams).values()
    assert (train.batch_size, val.batch_size) == (64, 7)
    assert set(flat(val.batches(), "length")) == {3}
    assert (test.hparams.training, test.batches()[0]["text_ids"].shape[1]) == (True, 9)
    assert tfseq.MonoTextData(test.hparams).hparams.training
    assert "name" not in hparams  # the caller's dict is left alone


def test_a_test_set_of_its_own_and_without_labels_in_a_file():
    own = {"test": {"datasets": {0: {"files": "other.txt"}, "label": None}}}
    hparams = labelled(["x"] * 300, splits={"train": 0.5, "val": 0.5, "test": None})
    write("other.txt", ["a"])
    write("task.yaml", yaml.safe_dump(hparams | {"split_overrides": own}))
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    train, val, test = map(tfseq.build_splits("../task.yaml").get, ("train", "val", "test"))
    assert train.dataset_size() + val.dataset_size() == 300
    assert (test.dataset_size(), test.list_items()) == (1, ["text", "text_ids", "length"])


@pytest.mark.parametrize(
    "override",
    [
        {"batch_transformations": ["os.getcwd"]},
        {"dataset": {"other_transformations": ["os.getcwd"]}},
        {"datasets": {"x": {"preprocess": "os.getcwd"}}},
        {"builders": {0: {"dataset": {"preprocess": "os.getcwd"}}}},
    ],
)
def test_overrides_in_a_file_run_no_code(override):
    write("task.yaml", yaml.safe_dump(mono(split_overrides={"val": override})))
    with pytest.raises(HParamsError, match=r"'split_overrides\.val\..*allow_code"):
        tfseq.build_splits("task.yaml")


@pytest.mark.parametrize("make", [mono, with_files])
def test_a_split_can_be_pickled_and_rebuilt_from_its_hparams(make):
    for data in tfseq.build_splits(make(split_overrides={"val": {"batch_size": 3}})).values():
        expected = column(data.batches(), "text_ids")
        assert column(pickle.loads(pickle.dumps(data)).batches(), "text_ids") == expected
        assert column(tfseq.MonoTextData(data.hparams).batches(), "text_ids") == expected


@pytest.mark.parametrize(
    "top",
    [
        {"batching": {"type": "tokens", "max_tokens": 40}},
        {"batching": {"type": "packed", "length": 8, "split": True}},
        {"batching": {"type": "bptt", "length": 3}, "batch_size": 2},
        {"batching": {"type": "espnet_sorted"}},
        {"batching": {"type": "frames"}},
        {"batching": {"type": "slots"}},
        {"seq_ordering": "laplace:3"},
        {"seq_ordering": "random"},
        {"shuffle_buffer_size": 16, "shard_and_shuffle": True},
        {"chunking": 2},
    ],
)
def test_every_batching_and_shard_keeps_to_its_split(top):
    train = tfseq.build(mono(outputs=["example_id"], shuffle=True, seed=1, **top))
    batches = [batch for i in (0, 1) for batch in train.batches(shard=(i, 2))]
    seen = set(np.concatenate([batch["example_id"].ravel() for batch in batches]).tolist())
    assert sorted(seen - {-1}) == members(mono())["train"]


def test_each_mismatch_is_counted_in_one_split():
    first = text([f"u{n} a" for n in range(90)], keyed=True)
    second = text([f"u{n} b" for n in range(10, 95)], name="b", keyed=True)
    hparams = {"type": "PairedTextData", "source_dataset": first, "target_dataset": second}
    splits = tfseq.build_splits(hparams | {"splits": FRACTIONS, "on_mismatch": "skip"})
    reports = [data.report() for data in splits.values()]
    assert sum(report.dropped.get("on_mismatch", 0) for report in reports) == 15
    assert sum(len(report.skipped) for report in reports) == 15


def test_a_mixture_passes_its_splits_down():
    own_files = with_files()
    divided = mono()
    mixture = {"type": "MixedData", "splits": divided.pop("splits"), "weights": [1, 1]}
    mixture["builders"] = [divided, own_files]
    mixture["split_overrides"] = {"test": {"builders": {0: None}}}
    with pytest.warns(UserWarning, match=r"leaves out 'builders\[0\]', so .* another 'builder_id'"):
        splits = tfseq.build_splits(mixture)
    assert sentences(splits["val"]) == [*by_split(mono())["val"], "d"]
    assert sentences(pickle.loads(pickle.dumps(splits["test"]))) == ["e f g"]
    assert set(sentences(splits["train"])) <= {*by_split(mono())["train"], "a b", "c"}
    with pytest.raises(HParamsError, match=r"'builders\[0\]' is already built"):
        tfseq.build_splits(mixture | {"builders": [tfseq.build(divided)]})


@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_a_mixtures_overrides_reach_its_builders(mix):
    first, second = with_files(), mono(["h"])
    del first["splits"], second["splits"]
    own = {"second": {"dataset": {"files": write("dev.txt", ["g g"])}}}
    mixture = {"type": "MixedData", "splits": ["train", "val"], "mix": mix}
    mixture["builders"] = [first, second | {"name": "second"}]
    val = tfseq.build_splits(mixture | {"split_overrides": {"val": {"builders": own}}})["val"]
    assert sentences(val) == sentences(pickle.loads(pickle.dumps(val))) == ["d", "g g"]
    train = val.builders[1].route.train_split()
    assert (train.sources[0].files[0].path, train.hparams["training"]) == ("text.txt", True)


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({"splits": None}, "'splits' must be a list of names, or a dict of fractions"),
        ({"splits": {"train": 0.8, "val": 0.1}}, "add up to 0.9, not to 1"),
        ({"splits": {"train": 80, "val": 20}}, "'splits.train' must be a fraction"),
        ({"splits": {"train": 1, "val": 0}}, "'splits.val' must be a fraction"),
        ({"splits": {"train": None, "val": 1}}, "'splits.train' needs a fraction"),
        ({"splits": {"training": 1}}, "one is 'train'"),
        ({"splits": ["train", "train"]}, "different names"),
        ({"splits": ["train", "../x"]}, "needs names of letters"),
        ({"splits": ["train", "val"]}, "'val' would have the same data as train"),
        ({"splits": ["train"], "split_by": "x"}, "'split_by' needs 'splits' to be fractions"),
        ({"split_by": "speaker"}, "'split_by' must be one of"),
        ({"split_by": {"key_pattern": "("}}, "no valid regular expression"),
        ({"split_by": {"key_pattern": "."}}, "needs a dataset that has keys"),
        ({"stratify_by": "label"}, "needs a dataset of type 'label' or 'int'"),
        ({"split_overrides": {"vall": {}}}, "nearest valid key is 'split_overrides.val'"),
        ({"split_overrides": {"val": 3}}, "'split_overrides.val' must be a dict"),
        ({"split_overrides": {"val": {"split_by": "x"}}}, "is the same for all splits"),
        ({"split_overrides": {"val": {"batch_sise": 1}}}, "Split 'val': Unknown hparam"),
        ({"split_overrides": {"val": {"dataset": {"files": "x"}}}}, "changes the corpus"),
        ({"dataset": {"files": "{split}.txt"}}, "since fractions divide one corpus"),
        ({"splits": ["train"], "dataset": {"vocab_file": "{split}"}}, "all need the same ids"),
        ({"route": "streamed"}, "'splits' cannot be fractions, since 'route' is 'streamed'"),
    ],
)
def test_bad_hparams(top, message):
    with pytest.raises(HParamsError, match=message):
        tfseq.build_splits(mono() | top)


def test_an_unknown_split_or_one_without_splits():
    with pytest.raises(HParamsError, match="'split' must be one of 'train', 'val', 'test'"):
        tfseq.build(mono(split="dev"))
    with pytest.raises(HParamsError, match="'split' needs 'splits'"):
        tfseq.build(mono(splits=None, split="val"))
    with pytest.raises(HParamsError, match=r"'dataset.files' has \{split\}, which needs 'splits'"):
        tfseq.build(with_files(splits=None))


def test_a_missing_or_empty_split():
    hparams = with_files()
    write("train.txt", b"\xff")  # it is not even read
    os.remove("test.txt")
    with pytest.raises(tfseq.MissingFileError, match=r"Split 'test': test\.txt: no such file"):
        tfseq.build_splits(hparams)
    hparams = with_files()
    write("val.txt", "")
    with pytest.raises(DataError, match=r"Split 'val': it is empty: .*val\.txt"):
        tfseq.build_splits(hparams)
    with pytest.raises(DataError, match=r"it is empty: it gets 0 of 5 examples .* 1 groups"):
        tfseq.build_splits(mono(["a"] * 5))


def test_duplicates_that_make_a_split_lopsided_are_warned_of():
    with pytest.warns(UserWarning, match="Set 'split_by' to a dataset that repeats less"):
        tfseq.build_splits(mono(LINES[:50] + ["a"] * 2000))


@pytest.mark.tensorflow
def test_iterators_and_input_functions_take_the_builders():
    hparams = with_files(batch_size=1, split_overrides={"val": {"batch_size": 5}})
    write("val.txt", ["d", "d d", "d"])
    splits = tfseq.build_splits(hparams)
    assert column(tfseq.DataIterator(splits).get_iterator("test"), "length") == [[5]]
    assert column(tfseq.TrainTestDataIterator(**splits).get_val_iterator(), "length") == [[3, 4, 3]]
    for given in (splits, dict.fromkeys(splits, hparams)):
        input_fn = tfseq.make_train_test_input_fn(**given, x={"n": "length"})
        assert column(input_fn("train"), "n") == [[4], [3]]
        assert column(input_fn("eval", {"batch_size": 2}), "n") == [[3, 4], [3]]
        assert column(input_fn("infer"), "n") == [[5]]


@pytest.mark.tensorflow
def test_a_position_holds_only_in_its_own_split():
    hparams = mono(shuffle=True, batch_size=50, outputs=["example_id"])
    iterator = tfseq.DataIterator(tfseq.build_splits(hparams))
    iterator.switch_to_dataset("train")
    first = iterator.get_next()["example_id"].numpy().tolist()
    resumed = tfseq.DataIterator(tfseq.build_splits(hparams))
    resumed.load_state_dict(iterator.state_dict())
    assert sorted(first + flat(resumed)) == members(mono())["train"]
    other = tfseq.build_splits(hparams | {"splits": {"train": 0.8, "val": 0.1, "test": 0.1}})
    with pytest.raises(DataError, match="other examples left out"):
        tfseq.DataIterator(other).load_state_dict(iterator.state_dict())


@pytest.mark.tensorflow
def test_predict_gives_an_entry_for_each_example_of_the_split():
    val = tfseq.build(mono(split="val"))
    assert val.predict(val.vocab.decode, "text_ids") == sentences(val)


@pytest.mark.tensorflow
def test_the_streamed_route_takes_names_and_records_take_fractions():
    splits = tfseq.build_splits(with_files(route="streamed"))
    assert [flat(data.dataset, "length") for data in splits.values()] == [[4, 3], [3], [5]]
    files = write_records("a.tfrecord", [example(x=n) for n in range(50)] * 2)
    dataset = {"files": files, "feature_original_types": {"x": ["int64"]}}
    found = members({"type": "TFRecordData", "dataset": dataset, "splits": FRACTIONS}, "x")
    assert sorted(n for numbers in found.values() for n in set(numbers)) == list(range(50))


def test_new_speakers_can_be_appended():
    speakers = [f"s{number % 20}" for number in range(100)]
    before = members(labelled(speakers, split_by="label"))
    saved = json.loads(Path("classes.json").read_text())["classes"]
    grown = labelled([*speakers, "new", "another"], split_by="label")
    after = members(grown)
    assert {name: [i for i in ids if i < 100] for name, ids in after.items()} == before
    assert sum(map(len, after.values())) == 102
    assert json.loads(Path("classes.json").read_text())["classes"] == [*saved, "another", "new"]
    with pytest.raises(DataError, match="'third' is not among"):  # other labels stay closed
        members(labelled([*speakers, "third"]))


@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_a_builder_that_is_left_out_takes_its_weight_along(mix):
    member = with_files()
    mixture = {"type": "MixedData", "mix": mix, "splits": member.pop("splits")}
    mixture |= {"builders": [member] * 3, "weights": [1, 2, 3], "batch_size": 1}
    splits = tfseq.build_splits(mixture | {"split_overrides": {"val": {"builders": {2: None}}}})
    assert [data.hparams.weights for data in splits.values()] == [[1, 2, 3], [1, 2], [1, 2, 3]]
    assert flat(splits["val"].batches(), "builder_id") == [0, 1]
    with pytest.raises(HParamsError, match="'split_by' belongs on each of the 'builders'"):
        tfseq.build_splits(mixture | {"split_by": "speaker"})


@pytest.mark.parametrize(
    "override", [{"shuffle": True}, {"num_epochs": 2}, {"allow_smaller_final_batch": False}]
)
def test_an_override_that_evaluation_undoes_gets_a_warning(override):
    [key] = override
    with pytest.warns(UserWarning, match=f"'split_overrides.val.{key}' has no effect"):
        tfseq.build_splits(mono(split_overrides={"val": override}))
    in_training = {"train": override, "val": override | {"training": True}}
    splits = tfseq.build_splits(mono(split_overrides=in_training, batch_size=2))
    assert not any(data.report().warnings for data in splits.values())


def test_a_split_cannot_lack_a_side_of_a_pair():
    hparams = {"type": "PairedTextData", "source_dataset": text(LINES), "splits": FRACTIONS}
    hparams |= {
        "target_dataset": text(LINES),
        "split_overrides": {"test": {"target_dataset": None}},
    }
    with pytest.raises(HParamsError, match=r"test\.target_dataset' cannot be null.*encoder"):
        tfseq.build_splits(hparams)
