import json
import warnings
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import batches, column, flat, framed, mono, numbered, of_lengths, plain, text, write

import tfseq

VARYING = {"batching": {"type": "tokens", "max_tokens": 25}, "seq_ordering": "random"}


def mixed(*builders, **top):
    return tfseq.MixedData({"builders": builders, **top})


def pair(seeds=(None, None), **top):
    small, large = numbered(7, batch_size=2, seed=seeds[0]), numbered(30, seed=seeds[1], **VARYING)
    return mixed(small, large, **top)


def of_member(found, index):
    return [batch["example_id"] for batch in found if batch["builder_id"][0] == index]


@pytest.mark.tensorflow
def test_each_builder_goes_through_its_own_epochs_at_its_share():
    data = pair((1, 2), weights=[2, 1], batches_per_epoch=12, num_epochs=5)
    assert (data.num_batches(3), len(data.epoch(3, start=2)), len(data.dataset)) == (12, 10, 60)
    found = batches(data.dataset)
    assert all(len(set(batch["builder_id"])) == 1 for batch in found)
    turns = np.reshape([batch["builder_id"][0] for batch in found], (5, 12))
    assert turns.sum(axis=1).tolist() == [4] * 5
    assert len(np.unique(turns, axis=0)) > 1
    for index, (builder, epochs) in enumerate(zip(data.builders, (10, 3), strict=True)):
        own = [batch for n in range(epochs) for batch in column(builder.epoch(n))]
        assert of_member(found, index) == own[: (40, 20)[index]]
    assert batches(data.epoch(3, start=2)) == found[38:48]


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({}, [4, 36, 100]),
        ({"temperature": 2, "batches_per_epoch": 90}, [10, 30, 50]),
        ({"temperature": 1e9, "batches_per_epoch": 9}, [3, 3, 3]),
        ({"weights": [1e-9, 0, 1], "batches_per_epoch": 5}, [1, 0, 4]),
        ({"temperature": 1e-3, "batches_per_epoch": 9}, [1, 1, 7]),
        ({"weights": [0.3, 0.3, 0.4], "batches_per_epoch": 11}, [3, 3, 5]),
    ],
)
def test_shares(top, expected):
    data = mixed(*(numbered(count, batch_size=1) for count in (4, 36, 100)), **top)
    counts = Counter(flat(data.batches(), "builder_id"))
    assert [counts[i] for i in range(3)] == expected
    assert [own["batches"] for own in data.report().builders] == expected


def test_unshuffled_turns_are_evenly_spread():
    data = mixed(mono("a\n" * 4, batch_size=1), mono("b\n" * 2, batch_size=1), shuffle=False)
    assert flat(data.batches(), "builder_id") == [0, 1, 0, 0, 1, 0]
    assert data.list_items() == ["text", "text_ids", "length", "builder_id"]


def test_one_seed_serves_all_builders_and_shards_are_disjoint():
    whole = batches(pair(seed=5).batches(1))
    assert whole != batches(pair(seed=6).batches(1))
    shards = [batches(pair(seed=5).batches(1, shard=(i, 2))) for i in range(2)]
    for batch, first, second in zip(whole, *shards, strict=True):
        assert len(first["example_id"]) == len(second["example_id"])
        ids = [i for i in first["example_id"] + second["example_id"] if i >= 0]
        assert (ids, first["builder_id"][0]) == (batch["example_id"], batch["builder_id"][0])
    with pytest.raises(tfseq.HParamsError, match="'seed' must be set"):
        pair(shuffle=False).batches(0, shard=(0, 2))


@pytest.mark.tensorflow
def test_a_mixture_resumes_and_refuses_another():
    top = {"weights": [1, 2], "batches_per_epoch": 9, "num_epochs": -1}
    unbroken, other = (tfseq.DataIterator(pair(**top)) for _ in range(2))
    reading = iter(unbroken)
    for taken in (0, 13, 31):
        list(islice(reading, taken))
        state = json.loads(json.dumps(unbroken.state_dict()))
        other.load_state_dict(state)
        assert batches(islice(other, 14)) == batches(islice(reading, 14))
    for data, message in [
        (pair(**top | {"weights": [2, 1]}), r"'weights' was \[1, 2\] and is now \[2, 1\]"),
        (pair((1, None), **top), r"'builders\[0\]\.seed' was at its default"),
        (
            mixed(numbered(8, batch_size=2), numbered(30, **VARYING), **top),
            r"'builders\[0\]\.dataset' had 7 examples and has 8",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            tfseq.DataIterator(data).load_state_dict(state)


@pytest.mark.tensorflow
def test_keras_gets_an_epoch_a_pass_and_predictions_come_in_file_order():
    data = pair(seed=0)
    view = data.for_keras("example_id", "builder_id")
    assert len(view) == data.num_batches()
    for n in range(2):
        assert [plain(x) for x, _ in view] == column(data.epoch(n))
    assert flat(data.for_keras({"id": "example_id"}), "id") == [*range(7), *range(30)]
    assert data.predict(lambda x: x, "example_id") == [*range(7), *range(30)]


def test_the_report_names_each_builder():
    limited = {"max_seq_length": 2, "length_filter_mode": "discard"}
    parts = mono(["a", "z"], batch_size=1), mono(of_lengths([1, 5, 2]), limited)
    report = mixed(*parts, weights=[1, 1], batches_per_epoch=8).report()
    assert (report.examples, report.kept, report.batches) == (5, 4, 8)
    assert report.dropped == {"builders[1].dataset.max_seq_length": 1}
    assert report.datasets["builders[0]"].unknown == 1
    assert "builders[1]: 4 batches, 50.0% of the epoch, 4.00 passes" in str(report)
    assert json.loads(json.dumps(report.todict()))["builders"][0]["passes"] == 2


def test_outputs_pick_the_keys_that_builders_share():
    plain_rows = mono(["a b"])
    packed = mono(["a", "b"], batching={"type": "packed", "length": 6}, batch_size=1)
    with pytest.raises(tfseq.HParamsError, match=r"is missing in 'builders\[0\]', but int32"):
        mixed(plain_rows, packed)
    data = mixed(plain_rows, packed, outputs=["segment_ids"], shuffle=False)
    assert batches(data.batches()) == [
        {"segment_ids": [[1] * 4]},
        {"segment_ids": [[1] * 3 + [2] * 3]},
    ]


@pytest.mark.tensorflow
def test_keys_that_transformations_make_must_match_too():
    adding = mono(["a"], batch_transformations=[lambda batch, seeds: batch | {"noise": seeds}])
    assert "noise" in mixed(adding, adding).list_items()
    with pytest.raises(tfseq.HParamsError, match=r"'noise' is .* but missing in 'builders\[1\]'"):
        mixed(adding, mono(["a"])).epoch(0)


def test_bad_hparams():
    one = mono(["a"])
    wide = framed([], dataset={"arrays": [np.zeros((1, 2), np.int64)]})
    for builders, top, message in [
        ([], {}, "at least one builder"),
        (["a.yaml"], {}, r"'builders\[0\]' must be a builder or a dict"),
        ([one, {"type": "MonoTextData", "bach_size": 1}], {}, r"builders\[1\]: Unknown hparam"),
        ([mixed(one)], {}, "is a mixture"),
        ([mono(["a"], num_epochs=2)], {}, "set it on the mixture"),
        ([one, mono(["a"], max_dataset_size=0)], {}, r"'builders\[1\]' has no batch"),
        ([one, mono(["a"], allow_smaller_final_batch=False)], {}, "has no batch"),
        ([framed([1]), wide], {}, r"'values' is int64\[\?, \?\] in .* int64\[\?, \?, 2\]"),
        ([one], {"weights": [1, 2]}, "a list of 1 numbers"),
        ([one], {"weights": [0]}, "not all 0"),
        ([one], {"weights": [1], "temperature": 2}, "cannot be combined"),
        ([one], {"temperature": 0}, "above 0"),
        ([one, one], {"batches_per_epoch": 1}, "at least 2"),
        ([one], {"outputs": ["text_id"]}, "no batch key"),
        ([one], {"device": "CPU:1"}, "string outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            mixed(*builders, **top).num_batches()


@pytest.mark.tensorflow
def test_a_streamed_builder_cannot_be_mixed():
    with pytest.raises(tfseq.HParamsError, match="streamed route"):
        mixed(mono(["a"]), mono(["a"], route="streamed"))


YAML = """
type: MixedData
shuffle: false
builders:
  - {type: MonoTextData, dataset: &text {files: text.txt, vocab_file: text.vocab}}
  - {type: MultiAlignedData, cache_dir: cache, datasets: [{<<: *text, %s}], %s}
"""


def test_a_file_anchors_nested_paths_and_refuses_nested_code():
    text(["a"], name="sub/text")
    data = tfseq.build(write("sub/h.yaml", YAML % ("eos_token: null", "seed: 1")))
    assert flat(data.batches(), "text_ids") == [[1, 4, 2], [1, 4]]
    assert data.builders[1].hparams.cache_dir.endswith("sub/cache")
    for parts, where in [
        (("other_transformations: [a.b]", "seed: 1"), r"datasets\[0\]\.other_transformations"),
        (("eos_token: null", "batch_transformations: [a.b]"), "batch_transformations"),
    ]:
        with pytest.raises(tfseq.HParamsError, match=rf"'builders\[1\]\.{where}'.*allow_code"):
            tfseq.build(write("sub/h.yaml", YAML % parts))


def test_ids_that_mean_different_things_are_warned_of():
    def words(name, vocab):
        return {"type": "MonoTextData", "dataset": text("a b\n", vocab, name)}

    def labels(*classes):
        dataset = {"data_type": "label", "values": ["pos"], "classes": classes}
        return {"type": "ScalarData", "dataset": dataset}

    with pytest.warns(UserWarning, match=r"id 4 is 'b' for 'builders\[1\]' but 'a' for"):
        mixed(words("first", "ab"), words("second", "ba"))
    with pytest.warns(UserWarning, match=r"id 1 is 'so-so' for 'builders\[1\]' but 'pos' for"):
        mixed(labels("neg", "pos"), labels("neg", "so-so", "pos"))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        mixed(words("first", "ab"), words("second", "abc"))


def test_a_share_that_is_rounded_up_is_warned_of_and_reported():
    members = mono(["a"]), mono(["b"])
    with pytest.warns(
        UserWarning, match=r"0.40% of the batches, but gives 1.00%.*batches_per_epoch"
    ):
        report = mixed(*members, weights=[0.996, 0.004], batches_per_epoch=100).report()
    assert "builders[1]: 1 batches, 1.0% of the epoch (0.4% was asked for)" in str(report)
    assert report.builders[1]["asked"] == pytest.approx(0.004)
    assert mixed(*members, weights=[0.996, 0.004], batches_per_epoch=250).report().warnings == []


def test_a_builder_without_a_batch_is_refused_when_the_mixture_is_made():
    with pytest.raises(tfseq.DataError, match=r"'builders\[1\]' has no batch"):
        mixed(mono(["a"]), mono(["a"], allow_smaller_final_batch=False))


def test_a_mixture_has_the_batch_size_and_the_vocabulary_that_its_builders_agree_on():
    data = mixed(mono(["a"], batch_size=5), mono(["b"], batch_size=5))
    assert (data.batch_size, data.vocab.decode([4, 5])) == (5, "a b")
    longer = tfseq.MonoTextData({"dataset": text(["a"], "abcdefghi", "longer")})
    data = mixed(mono(["a"], batch_size=5), longer)
    with pytest.raises(AttributeError, match=r"batch sizes \[5, 64\]"):
        _ = data.batch_size
    with pytest.raises(AttributeError, match=r"'builders\[1\]' differ"):
        _ = data.vocab
