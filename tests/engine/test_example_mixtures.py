"""`mix: examples`: builders that share batches and packed rows."""

import json
import pickle
import re
from collections import Counter

import numpy as np
import pytest
from helpers import batches, column, flat, of_lengths, text

import tfseq

PACKED = {"type": "packed", "length": 16}


def numbers(values, **top):
    return {"type": "ScalarData", "dataset": {"values": list(values)}, **top}


def texts(name, lines, **keys):
    return {"type": "MonoTextData", "dataset": text(lines, name=name, **keys)}


def mixed(*members, **top):
    return tfseq.MixedData({"builders": list(members), "mix": "examples", "seed": 1, **top})


def two_texts(**top):
    return mixed(texts("a", of_lengths([1, 2, 3] * 8)), texts("b", ["h x h h h h"] * 5), **top)


def test_by_default_an_epoch_has_each_example_once_and_batches_are_shared():
    data = mixed(numbers(range(30)), numbers(range(100, 110)), batch_size=8)
    for epoch in (0, 3):
        values = flat(data.batches(epoch), "data")
        assert sorted(values) == [*range(30), *range(100, 110)]
        assert flat(data.batches(epoch), "builder_id") == [value // 100 for value in values]
    assert any(set(owners) == {0, 1} for owners in column(data.batches(), "builder_id"))
    assert flat(data.batches(0), "data") != flat(data.batches(1), "data")
    assert (data.num_batches(), data.dataset_size(), data.batch_size) == (5, 40, 8)


def test_a_share_far_below_one_example_an_epoch_holds_over_the_run():
    data = mixed(numbers(range(10)), numbers([100, 101]), weights=[0.99, 0.01], epoch_size=10)
    seen = [value for epoch in range(100) for value in flat(data.batches(epoch), "data")]
    assert Counter(seen) == dict.fromkeys(range(10), 99) | {100: 5, 101: 5}
    common = [value for value in seen if value < 100]
    sweeps = [tuple(common[first : first + 10]) for first in range(0, 990, 10)]
    assert all(sorted(sweep) == list(range(10)) for sweep in sweeps)
    assert len(set(sweeps)) > 90


def test_weights_in_tokens_leave_dropped_examples_out_of_the_shares():
    short, long = texts("a", ["a"] * 50), texts("b", [*["b " * 10] * 3, "b " * 40])
    batching = PACKED | {"oversized": "drop"}
    data = mixed(short, long, weights=[1, 3], weigh_by="tokens", epoch_size=480, batching=batching)
    ids = np.concatenate([batch["text_ids"].ravel() for batch in data.batches()])
    # With its markers, an "a" is 3 tokens, and ten "b"s are 12.
    assert (np.sum(ids == 4), np.sum(ids == 5)) == (120 // 3, 360 // 12 * 10)
    report = data.report()
    assert report.builders == [
        {"tokens": 120, "share": 0.25, "asked": 0.25, "passes": 0.8},
        {"tokens": 360, "share": 0.75, "asked": 0.75, "passes": 10},
    ]
    assert (report.kept, report.in_other_epochs, sum(report.dropped.values())) == (43, 10, 1)
    assert "builders[1]: 360 tokens, 75.0% of the epoch, 10.00 passes" in str(report)


def test_a_packed_row_holds_both_with_their_own_markers_and_words():
    members = texts("a", ["a y"], bos_token=""), texts("b", ["x b c"])
    [batch] = batches(mixed(*members, batching=PACKED | {"length": 9}, batch_size=1).batches())
    pieces = [([4, 3, 2], ["a", "y", "<EOS>"]), ([1, 3, 5, 6, 2], ["<BOS>", *"xbc", "<EOS>"])]
    first, second = (pieces[owner] for owner in batch["builder_id"][0])
    assert batch["text_ids"] == [[*first[0], *second[0], 0]]
    assert batch["text"] == [[*first[1], *second[1], ""]]


def test_arrays_and_values_come_from_their_own_builder():
    def member(base):
        frames = [np.full((n, 2), base + n, np.float32) for n in (1, 2, 3)]
        datasets = [
            {"data_type": "array", "arrays": frames, "data_name": "x"},
            {"data_type": "int", "values": [base + 1, base + 2, base + 3], "data_name": "y"},
        ]
        return {"type": "MultiAlignedData", "datasets": datasets}

    [batch] = mixed(member(10), member(20)).batches()
    assert sorted(batch["y"].tolist()) == [11, 12, 13, 21, 22, 23]
    for frames, value in zip(batch["x_values"], batch["y"].tolist(), strict=True):
        assert frames[:, 0].tolist() == ([value] * (value % 10) + [0, 0])[:3]


def test_the_report_counts_and_names_what_each_builder_drops():
    limits = {"max_seq_length": 1, "length_filter_mode": "discard"}
    report = mixed(texts("a", ["a", "a b"]), texts("b", ["c", "c d", "x"], **limits)).report()
    assert (report.examples, report.kept) == (5, 4)
    [name] = report.dropped_names["dataset.max_seq_length"]
    assert re.fullmatch(r"builders\[1\]: .*b\.txt\D+2", name)
    assert report.unknown_rate == 1 / 5


@pytest.mark.parametrize(
    "top",
    [
        {"batch_size": 4},
        {"batch_size": 4, "bucket_boundaries": [5], "shuffle": False},
        {"batching": {"type": "tokens", "max_tokens": 32}},
        {"batching": PACKED, "batch_size": 2},
        {"batching": PACKED | {"split": True}, "batch_size": 2},
        {"batching": {"type": "bptt", "length": 4}, "batch_size": 2},
        {"chunking": 3, "batch_size": 4},
    ],
)
def test_length_resume_and_shards(top):
    data = two_texts(weights=[1, 2], outputs=["text_ids"], **top)

    def ids(epoch, **arguments):
        return column(data.batches(epoch, **arguments), "text_ids")

    whole = ids(2)
    assert len(whole) == data.num_batches(2)
    # The second builder has 2/3 of 29 examples an epoch: 58 // 3 = 19, 38, and then 58 in all.
    assert sum(row.count(3) for batch in whole for row in batch) == 20
    assert ids(2, start=2) == whole[2:]
    assert column(pickle.loads(pickle.dumps(data)).batches(2), "text_ids") == whole
    for batch, first, second in zip(whole, ids(2, shard=(0, 2)), ids(2, shard=(1, 2)), strict=True):
        assert [row for row in first + second if any(row)] == [row for row in batch if any(row)]


def test_evaluation_gives_each_example_once_in_file_order():
    members = numbers([1, 2, 3]), numbers([4])
    data = mixed(*members, weights=[1, 9], epoch_size=2, batch_size=3, training=False)
    assert column(data.batches(4), "data") == [[1, 2, 3], [4]]


def test_a_mixture_of_batches_hands_its_batching_down_too():
    members = [numbers(range(4)), numbers(range(3), batch_size=3)]
    data = tfseq.MixedData({"builders": members, "batch_size": 2})
    assert sorted(map(len, column(data.batches(), "data"))) == [2, 2, 3]
    assert len(pickle.loads(pickle.dumps(data)).batches()) == 3
    with pytest.raises(tfseq.HParamsError, match=r"'batch_size' cannot reach 'builders\[0\]'"):
        tfseq.MixedData({"builders": [tfseq.build(members[0])], "batch_size": 2})


@pytest.mark.parametrize(
    ("second", "top", "message"),
    [
        ({"batch_size": 2}, {}, r"'batch_size' is 64 in 'builders\[0\]' and 2 in 'builders\[1\]'"),
        ({"repeat_epoch": 2}, {}, r"builders\[1\]: Hparam 'repeat_epoch' cannot be combined"),
        (
            {"dataset": {"values": [1], "data_name": "y"}},
            {},
            "agree in .* 'data_name'",
        ),
        ({"dataset": {"values": [0.5], "data_type": "float"}}, {}, "agree in the type of"),
        ({}, {"weigh_by": "tokens"}, "'weigh_by' needs a dataset whose examples have lengths"),
        ({}, {"epoch_size": 10**12}, "'epoch_size'"),
        ({}, {"batches_per_epoch": 3}, "cannot be combined with 'mix' 'examples'"),
        ({}, {"mix": "batches", "epoch_size": 3}, "cannot be combined with 'mix' 'batches'"),
        ({}, {"batching": {"type": "espnet_unsorted"}}, "'batching.type' must be one of"),
    ],
)
def test_what_cannot_work_is_refused(second, top, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        mixed(numbers([1]), numbers([2]) | second, **top)


@pytest.mark.tensorflow
def test_a_saved_position_and_prediction():
    options = {"batch_size": 4, "weights": [1, 2], "seed": None}
    iterator = tfseq.DataIterator(two_texts(**options))
    reading = iter(iterator)
    next(reading)
    state = json.loads(json.dumps(iterator.state_dict()))
    later = tfseq.DataIterator(two_texts(**options))
    later.load_state_dict(state)
    assert batches(later) == batches(reading)
    with pytest.raises(tfseq.HParamsError, match="'weights'"):
        tfseq.DataIterator(two_texts(batch_size=4)).load_state_dict(state)
    assert two_texts(**options).predict(lambda n: n, "length") == [3, 4, 5] * 8 + [8] * 5
