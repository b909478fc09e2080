import os
from pathlib import Path

import numpy as np
import pytest
from helpers import batches, column, flat, write

import tfseq

PARTS = [np.arange(n * 2, dtype=np.float32).reshape(n, 2) + 10 * n for n in (2, 0, 1)]
PADDED = [[[20, 21], [22, 23]], [[0, 0], [0, 0]], [[10, 11], [0, 0]]]


def arrays(top=None, **dataset):
    return tfseq.MultiAlignedData(
        {"datasets": [{"data_type": "array", **dataset}], "shuffle": False, **(top or {})}
    )


def saved(name, array):
    np.save(name, array, allow_pickle=True)
    return name


def one_file_each():
    return [saved(f"{i}.npy", np.asfortranarray(part, ">f4")) for i, part in enumerate(PARTS)]


@pytest.mark.parametrize(
    "dataset",
    [
        lambda: {"arrays": PARTS},
        lambda: {"arrays": [part.tolist() for part in PARTS]},
        lambda: {"arrays": np.concatenate(PARTS), "lengths": np.array([2, 0, 1])},
        lambda: {"files": one_file_each()},
        lambda: {"files": one_file_each(), "lengths": [2, 0, 1]},
        lambda: {
            "files": saved("all.npy", np.concatenate(PARTS)),
            "lengths": write("n", [2, 0, 1]),
        },
    ],
)
def test_ways_to_give_sequences(dataset):
    assert batches(arrays(**dataset()).batches()) == [{"values": PADDED, "length": [2, 0, 1]}]


def test_one_array_with_an_axis_of_examples():
    block = np.array(PADDED, np.int16)
    for dataset in ({"arrays": block}, {"files": saved("a.npy", block), "stacked": True}):
        assert batches(arrays(**dataset).batches()) == [{"values": PADDED, "length": [2] * 3}]
        assert batches(arrays(**dataset, sequence=False).batches()) == [{"values": PADDED}]
    assert [batch["values"].dtype for batch in arrays(arrays=block).batches()] == [np.int16]


@pytest.mark.tensorflow
def test_the_dataset_has_the_arrays_and_their_dtype():
    dataset = arrays(arrays=np.array(PADDED, np.int16)).dataset
    assert dataset.element_spec["values"].dtype == "int16"
    assert batches(dataset) == [{"values": PADDED, "length": [2] * 3}]


def test_limits_and_the_pad_value():
    data = arrays(arrays=[[1, 2, 3], [4], []], max_seq_length=2, min_seq_length=1, pad_value=-1)
    assert flat(data.batches(), "values") == [[1, 2], [4, -1]]
    assert (data.report().cut, data.report().dropped) == (
        {"datasets[0].max_seq_length": 1},
        {"datasets[0].min_seq_length": 1},
    )


@pytest.mark.parametrize(("edge", "mode"), [("repeat", "edge"), ("zero", "constant")])
def test_stacked_frames_agree_with_numpy_from_files_in_chunks(edge, mode):
    rng = np.random.default_rng(0)
    parts = [rng.integers(1, 99, (n, 3)) for n in (1, 4, 700, 9)]
    files = [saved(f"{i}.npy", part) for i, part in enumerate(parts)]
    data = arrays({"chunking": 300, "batch_size": 1}, files=files, stack_frames=[3, 2], edge=edge)
    padded = [np.pad(part, [(3, 2), (0, 0)], mode) for part in parts]
    expected = [p[t : t + 6].ravel().tolist() for p in padded for t in range(len(p) - 5)]
    assert [frame for row in flat(data.batches(), "values") for frame in row] == expected


def test_with_a_shape_file_planning_opens_only_the_first_array():
    files, batching = one_file_each(), {"type": "espnet_numel", "batch_bins": 3}
    shapes, whole = write("shape", ["a 2,2", "b 0,2", "c 1,2"]), Path(files[2]).read_bytes()
    write(files[2], "not opened")
    data = arrays(
        {"batching": batching, "outputs": ["example_id", "values"]}, files=files, shape_file=shapes
    )
    assert data.report().batches == 2
    write(files[2], whole)
    assert column(data.batches()) == [[2, 1], [0]]
    saved(files[2], PARTS[0])
    with pytest.raises(Exception, match=r"2\.npy has 2 steps, not 1"):
        list(data.batches())


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (dict, r"'datasets\[0\].arrays' or 'datasets\[0\].files'"),
        (lambda: {"arrays": [1, 2]}, "set 'sequence' to false"),
        (lambda: {"arrays": [["a"]]}, r"arrays\[0\]' must hold numbers"),
        (lambda: {"arrays": [[[1]], [[1, 2]]]}, r"arrays\[1\]' holds int64\[2\], but the first"),
        (lambda: {"arrays": [[[1], [1, 2]]]}, "rows of different lengths"),
        (lambda: {"arrays": np.zeros(3), "lengths": [1, 1]}, "add up to 2, but"),
        (lambda: {"arrays": np.zeros(3), "lengths": [4, -1]}, "lengths' must be"),
        (lambda: {"arrays": [np.zeros(1, np.uint8)], "pad_value": -1}, "does not fit uint8"),
        (lambda: {"arrays": PARTS, "stack_frames": [1]}, r"\[left, right\]"),
        (lambda: {"arrays": [[1]], "repeat_over": "x"}, "repeat_over' must be one of"),
        (lambda: {"files": saved("o.npy", np.array([{}]))}, r"o\.npy: .*no \.npy file of numbers"),
        (
            lambda: {"files": write("c.npy", Path(saved("a.npy", PARTS[0])).read_bytes()[:-1])},
            r"c\.npy: cut short",
        ),
        (lambda: {"files": [*one_file_each(), saved("i.npy", [[1, 2]])]}, r"i\.npy holds int64"),
    ],
)
def test_bad_input(dataset, message):
    with pytest.raises(ValueError, match=message):
        arrays(**dataset())


@pytest.mark.parametrize(("rows", "change"), [(1, "become shorter"), (5000, "changed")])
@pytest.mark.parametrize(
    "keys", [{}, {"stacked": True}, {"lengths": [4000]}, {"stacked": True, "sequence": False}]
)
def test_a_file_that_is_rewritten_between_epochs(keys, rows, change):
    data = arrays({"batch_size": 4000}, files=saved("a.npy", np.ones((4000, 2))), **keys)
    assert data.batches()[0]["values"].sum() == 8000
    saved("a.npy", np.zeros((rows, 2)))
    with pytest.raises(tfseq.DataError, match=rf"a\.npy: has {change} since"):
        list(data.batches(1))


@pytest.mark.parametrize("sequence", [True, False])
def test_a_file_that_is_cut_during_an_epoch(sequence):
    file = saved("a.npy", np.ones((4000, 2)))
    epoch = arrays(files=file, stacked=True, sequence=sequence).batches()
    assert epoch[0]["values"].all()
    os.truncate("a.npy", 0)
    with pytest.raises(tfseq.DataError, match=r"a\.npy: has become shorter"):
        epoch[-1]


def test_a_mapped_file_may_be_removed():
    data = arrays(files=saved("a.npy", [[1, 2]]), stacked=True)
    os.remove("a.npy")
    assert flat(data.batches(), "values") == [[1, 2]]


def test_later_files_are_checked_only_when_they_are_opened(monkeypatch):
    monkeypatch.setattr("tfseq.io.in_place._MOST_EARLY_CHECKS", 1)
    files = one_file_each()
    os.utime(files[2], (0, 0))
    epoch = arrays({"batch_size": 1}, files=files).batches()
    saved(files[2], -PARTS[2])
    assert epoch[0]["values"].tolist() == PADDED[:1]
    with pytest.raises(tfseq.DataError, match=r"2\.npy: has changed"):
        epoch[2]


@pytest.mark.parametrize("shape", [(10**9, 0, 2), (10**9, 2, 0), (10**9, 0), (1, 0, 10**9)])
@pytest.mark.parametrize(
    "keys", [{}, {"stacked": True}, {"stacked": True, "sequence": False}, {"lengths": [10**9]}]
)
def test_a_tiny_file_with_a_huge_shape(shape, keys):
    with open("a.npy", "wb") as out:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(out, header)
    with pytest.raises(tfseq.DataError, match=r"a\.npy has the shape .* no values"):
        arrays(files="a.npy", **keys)


@pytest.mark.parametrize("lengths", [[2**62] * 4 + [3], np.array([2**64 - 1, 4], np.uint64)])
def test_lengths_whose_sum_wraps_around(lengths):
    with pytest.raises(tfseq.HParamsError, match="lengths' adds up to more than"):
        arrays(arrays=np.zeros(3), lengths=lengths)


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, ["b.npy"]),
        ({"lengths": [1, 1, 0, 3]}, ["b.npy, example 2"]),
        ({"stacked": True}, ["a.npy, example 1", "a.npy, example 2", "b.npy, example 1"]),
    ],
)
def test_the_report_names_the_file_of_a_cut_example(keys, names):
    files = [saved("a.npy", np.ones((2, 3))), saved("b.npy", np.ones((3, 3)))]
    report = arrays(files=files, max_seq_length=2, **keys).report()
    assert list(report.cut_names["datasets[0].max_seq_length"]) == names


def test_a_repeated_value_outlasts_its_file():
    speakers = {"files": saved("a.npy", [7, 8]), "stacked": True, "repeat_over": "x"}
    datasets = [{"data_name": "x", "arrays": [[1, 1], [1]]}, speakers]
    datasets = [{"data_type": "array", **dataset} for dataset in datasets]
    data = tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False})
    os.truncate("a.npy", 0)
    assert flat(data.batches(), "values") == [[7, 7], [8, 0]]
