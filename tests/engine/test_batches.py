"""`data.batches`: the engine's batches as NumPy arrays."""

import shutil
import threading

import numpy as np
import pytest
from helpers import ROOT, batches, column, framed, mono, numbered, run_python, write

import tfseq

READY = sorted(path.name for path in ROOT.glob("hparams/*.yaml"))


def mixture(**top):
    """The second member's number of batches varies by epoch, and it runs through several."""
    budget = {"batching": {"type": "tokens", "max_tokens": 20}, "seq_ordering": "random"}
    members = [numbered(40, batch_size=3), numbered(9, **budget)]
    return tfseq.MixedData({"builders": members, "weights": [1, 2], "seed": 2, **top})


def prefetching_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("tfseq-prefetch")]


def assert_same(found, expected):
    if hasattr(expected, "dense_shape"):
        for part in ("indices", "values", "dense_shape"):
            assert_same(getattr(found, part), getattr(expected, part))
    elif hasattr(expected, "row_splits"):
        assert [row.tolist() for row in found] == expected.to_list()
    else:
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)


def assert_equals_the_dataset(data, *arguments):
    found, expected = list(data.batches(*arguments)), list(data.epoch(*arguments))
    assert expected
    for ours, theirs in zip(found, expected, strict=True):
        assert set(ours) == set(theirs)
        for key in theirs:
            assert_same(ours[key], theirs[key])


def test_a_batch_is_a_dict_of_arrays():
    [batch] = mono(["a b", "z"]).batches()
    assert batch["text_ids"].tolist() == [[1, 4, 5, 2], [1, 3, 2, 0]]
    assert batch["text"].tolist() == [
        [b"<BOS>", b"a", b"b", b"<EOS>"],
        [b"<BOS>", b"z", b"<EOS>", b""],
    ]
    assert {key: value.dtype.name for key, value in batch.items()} == {
        "text": "object",
        "text_ids": "int64",
        "length": "int32",
    }


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", READY)
def test_the_ready_hparams_give_the_batches_of_their_dataset(name):
    shutil.copytree(ROOT / "hparams", "hparams")
    assert_equals_the_dataset(tfseq.build(f"hparams/{name}"), 1, 0, (0, 1))


@pytest.mark.tensorflow
def test_a_mixtures_shard_gives_the_batches_of_its_dataset():
    assert_equals_the_dataset(mixture(), 2, 5, (1, 2))


@pytest.mark.tensorflow
def test_sparse_values_and_keys_are_those_of_the_dataset():
    file = write("a.ctf", ["0 |x 1:2 4:3", "0 |x 2:5", "7 |x 0:1"])
    dataset = {"data_type": "ctf", "files": file, "streams": {"x": {"dim": 5, "sparse": True}}}
    hparams = {"datasets": [dataset], "outputs": ["x_values", "example_key"], "seed": 0}
    assert_equals_the_dataset(tfseq.MultiAlignedData(hparams), 0)


@pytest.mark.tensorflow
def test_ragged_records_are_rows_even_if_they_are_equally_long():
    types = {"ragged": ["int64", "list"], "sparse": ["int64", "VarLenFeature"]}
    with tfseq.RecordData.writer("a.tfrecord", types) as writer:
        writer.write({"ragged": [1, 2], "sparse": [5]})
        writer.write({"ragged": [3, 4], "sparse": [6, 7]})
    data = tfseq.RecordData({"dataset": {"files": "a.tfrecord", "feature_types": types}})
    assert data.batches()[0]["ragged"].shape == (2,)
    assert_equals_the_dataset(data, 0)


@pytest.mark.parametrize("make", [lambda: numbered(50, batch_size=4, seed=1), mixture])
def test_the_length_the_index_and_a_second_reading_agree(make):
    data = make()
    whole, rest = batches(data.batches(3)), data.batches(3, start=5)
    assert len(whole) == len(data.batches(3)) == data.num_batches(3)
    assert len(rest) == len(whole) - 5
    assert batches(rest) == batches(rest) == whole[5:]
    assert batches(rest[index] for index in reversed(range(len(rest)))) == whole[:4:-1]
    assert batches([rest[-1]]) == whole[-1:]
    with pytest.raises(IndexError):
        rest[len(rest)]


def test_an_epoch_of_many_blocks_loses_nothing():
    data = framed([3000] * 2000, batch_size=7, outputs=["values"], shuffle=False)
    firsts = np.concatenate([batch["values"][:, 0] for batch in data.batches(0, start=1)])
    assert firsts.tolist() == list(range(8000, 2_000_001, 1000))


def test_the_thread_stops_when_the_loop_is_left():
    data = framed([3000] * 2000, batch_size=7)
    for _ in data.batches():
        assert len(prefetching_threads()) == 1
        break
    assert prefetching_threads() == []
    list(data.batches())
    assert prefetching_threads() == []


def test_there_is_no_thread_without_prefetching():
    found = [prefetching_threads() for _ in numbered(3, prefetch_buffer_size=0).batches()]
    assert found == [[]]


def test_an_error_in_the_thread_reaches_the_loop():
    for name in ("a", "b"):
        np.save(f"{name}.npy", np.ones((3, 2)))
    shapes = write("shapes", ["a 3,2", "b 4,2"])
    dataset = {"data_type": "array", "files": "*.npy", "shape_file": shapes}
    data = tfseq.MultiAlignedData({"datasets": [dataset]})
    with pytest.raises(tfseq.DataError, match=r"b\.npy has 3 steps"):
        list(data.batches())
    assert prefetching_threads() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": -1}, "epoch must be a whole number"),
        ({"start": 2}, "start is 2, but epoch 0 has only 1 batches"),
        ({"shard": (2, 2)}, "shard must be"),
        ({"shard": (0, 2)}, "'seed' must be set"),
    ],
)
def test_bad_arguments_fail_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        numbered(3).batches(**arguments)


@pytest.mark.tensorflow
def test_the_streamed_route_names_what_to_use():
    with pytest.raises(tfseq.HParamsError, match="as_numpy_iterator"):
        mono(["a"], route="streamed").batches()


@pytest.mark.tensorflow
def test_a_restored_seed_does_not_change_batches_that_were_asked_for_before():
    data = numbered(30, batch_size=30)
    before, order = data.batches(), column(data.batches())
    tfseq.DataIterator(data).load_state_dict(
        tfseq.DataIterator(numbered(30, batch_size=30)).state_dict()
    )
    assert column(data.batches()) != order
    assert column(before) == order


def test_text_arrays_features_and_audio_never_load_tensorflow():
    shutil.copytree(ROOT / "hparams", "hparams")
    script = """
        import sys, tfseq
        audio = {"data_type": "audio", "files": "hparams/sample/speech/*.wav"}
        names = ("translation", "frame_classifier", "htk_frames", "mixture")
        given = [f"hparams/{name}.yaml" for name in names]
        for hparams in [*given, {"type": "MultiAlignedData", "datasets": [audio]}]:
            assert list(tfseq.build(hparams).batches())
        print("tensorflow" in sys.modules)
    """
    assert run_python(script) == "False\n"
