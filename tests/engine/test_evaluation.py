"""`training: false`: every example once, in a steady order."""

import pickle
import warnings

import numpy as np
import pytest
from helpers import batches, column, example, flat, mono, text, write_records

import tfseq

LINES = ["a b c d e", "a", "b c", "", "c d e f g h", "d e", "e"]
EVERY_ONE = list(range(len(LINES)))
EVAL = {"training": False}


def evaluated(dataset=None, **top):
    return mono(LINES, {"min_seq_length": 0, **(dataset or {})}, **top, **EVAL)


def arrays(name, lengths, dtype=np.float32, **keys):
    rows = [np.arange(1, length + 1, dtype=dtype) for length in lengths]
    return {"data_type": "array", "arrays": rows, "data_name": name, **keys}


@pytest.mark.parametrize(
    "top",
    [
        {"shuffle": True, "batch_size": 3, "allow_smaller_final_batch": False},
        {"shuffle": True, "shuffle_buffer_size": 2, "shard_and_shuffle": True},
        {"seq_ordering": "laplace:2"},
        {"seq_ordering": "random_sample"},
        {"partition_epoch": 3},
        {"repeat_epoch": 2},
        {"num_epochs": -1},
    ],
)
def test_every_example_comes_once_in_file_order(top):
    data = evaluated(outputs=["example_id"], **top)
    assert flat(data.batches(0)) == flat(data.batches(5)) == EVERY_ONE
    assert data.report().dropped == {}
    assert data.num_epochs == 1


@pytest.mark.parametrize(
    "top",
    [
        {"bucket_boundaries": [4], "batch_size": 4, "allow_smaller_final_batch": False},
        {"batching": {"type": "tokens", "max_tokens": 6, "oversized": "drop"}},
        {"batching": {"type": "packed", "length": 6, "oversized": "drop"}, "batch_size": 2},
        {"batching": {"type": "packed", "length": 4, "split": True}, "shuffle_chunks": True},
        {"batching": {"type": "frames", "epoch_size": 5, "randomization_window": 9}},
        {"batching": {"type": "slots", "slots_per_epoch": [1, 3], "epoch_size": 5}},
        {"batching": {"type": "bptt", "length": 3}, "allow_smaller_final_batch": False},
        {"batching": {"type": "espnet_sorted"}, "batch_size": 3},
        {"chunking": 3, "shuffle_chunks": True},
        {"seq_ordering": "sorted"},
    ],
)
def test_every_batching_is_whole_and_steady(top):
    keys = {"outputs": ["example_id", "text_ids"], "shuffle": True}
    first, second = evaluated(**keys, **top), evaluated(**keys, **top)
    assert batches(first.batches(0)) == batches(second.batches(3))
    seen = np.concatenate([batch["example_id"].ravel() for batch in first.batches()])
    assert sorted(set(seen.tolist()) - {-1}) == EVERY_ONE
    report = first.report()
    assert (report.kept, report.dropped, report.dropped_frames) == (len(LINES), {}, 0)


def test_what_a_limit_would_discard_is_cut_and_counted():
    limits = {"max_seq_length": 2, "min_seq_length": 2, "length_filter_mode": "discard"}
    data = evaluated(limits)
    [ids] = column(data.batches(), "text_ids")
    assert data.vocab.decode(ids) == ["a b", "a", "b c", "", "c d", "d e", "e"]
    assert ids[0] == [1, 4, 5, 2]
    report = data.report()
    assert (report.dropped, report.cut) == ({}, {"dataset.max_seq_length": 2})


def test_an_example_that_is_too_long_for_a_packed_row_is_cut_to_it():
    batching = {"type": "packed", "length": 6, "oversized": "drop"}
    report = evaluated(batching=batching).report()
    assert (report.dropped, report.cut) == ({}, {"dataset.max_seq_length": 2})
    assert report.datasets[""].tokens == 6 + 3 + 4 + 2 + 6 + 4 + 3


def test_a_length_ratio_drops_nothing():
    datasets = [arrays("x", [9, 1]), arrays("y", [1, 1])]
    data = tfseq.MultiAlignedData({"datasets": datasets, "length_ratio": {"max": 2}} | EVAL)
    assert column(data.batches(), "x_length") == [[9, 1]]


def test_frame_labels_are_cut_with_their_features_but_a_transcript_is_not():
    features = arrays("x", [5, 2], max_seq_length=3, length_filter_mode="discard")
    datasets = [features, arrays("y", [5, 2], np.int32), text(["a b c d", "a"], data_name="t")]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        data = tfseq.MultiAlignedData({"datasets": datasets} | EVAL)
    [batch] = data.batches()
    assert batch["x_values"].tolist() == batch["y_values"].tolist() == [[1, 2, 3], [1, 2, 0]]
    assert batch["t_length"].tolist() == [6, 3]


def test_a_pickle_keeps_the_hparams_as_they_were_given():
    data = pickle.loads(pickle.dumps(evaluated(repeat_epoch=2, outputs=["example_id"])))
    assert data.hparams.repeat_epoch == 2
    assert flat(data.batches()) == EVERY_ONE


def test_a_mixture_gives_each_example_once_whatever_the_weights():
    members = [
        {"type": "ScalarData", "dataset": {"values": values}, "batch_size": 2}
        for values in ([1, 2, 3], [4])
    ]
    data = tfseq.MixedData({"builders": members, "weights": [1, 9], "num_epochs": 3} | EVAL)
    assert column(data.batches(0), "data") == column(data.batches(2), "data") == [[1, 2], [3], [4]]
    assert column(pickle.loads(pickle.dumps(data)).batches(), "data") == [[1, 2], [3], [4]]
    with pytest.raises(tfseq.HParamsError, match=r"must be false in 'builders\[0\]' too"):
        tfseq.MixedData({"builders": [tfseq.build(members[0])]} | EVAL)


@pytest.mark.tensorflow
def test_augmentation_is_off_and_masks_are_the_same_each_time():
    def zeroed(batch, seeds):
        return {**batch, "text_ids": batch["text_ids"] * 0}

    def masks(epoch, batch_size):
        transformations = [
            {"type": "word_dropout", "kwargs": {"rate": 1}},
            {"type": zeroed, "training_only": True},
            {"type": "masked_lm", "kwargs": {"rate": 0.5, "mask_token": "h"}},
        ]
        top = {"batch_transformations": transformations, "batch_size": batch_size}
        masked = mono(["a b c d e f g"] * 6, **top, **EVAL).batches(epoch)
        assert flat(masked, "mlm_labels") == [[1, 4, 5, 6, 7, 8, 9, 10, 2]] * 6
        return flat(masked, "mlm_weights")

    first = masks(0, 4)
    assert first == masks(3, 5)
    assert len(set(map(tuple, first))) > 1


@pytest.mark.tensorflow
def test_the_streamed_route_follows_too():
    limits = {"max_seq_length": 2, "length_filter_mode": "discard"}
    top = {"shuffle": True, "batch_size": 4, "allow_smaller_final_batch": False, "num_epochs": 2}
    data = evaluated(limits, route="streamed", **top)
    assert flat(data.dataset, "length") == [4, 3, 4, 2, 4, 4, 3]


@pytest.mark.tensorflow
def test_records_cannot_be_cut_and_so_stay_whole():
    files = write_records("a.tfrecord", [example(x=[1, 2, 3]), example(x=[4])])
    types = {"x": ["int64", "FixedLenSequenceFeature", []]}
    dataset = {"files": files, "feature_original_types": types, "max_seq_length": 2}
    data = tfseq.TFRecordData({"dataset": dataset} | EVAL)
    assert column(data.batches(), "x") == [[[1, 2, 3], [4, 0, 0]]]
