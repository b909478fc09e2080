import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import damaged_copies, flat, sequences, write

import tfseq

INPUTS = np.arange(10, dtype=np.float32).reshape(5, 2)
MEMBERS = {
    "inputs": INPUTS,
    "targets/data/classes": np.int32([2, 0, 1]),
    "targets/labels/classes": ["sil", "é"],
    "seqLengths": [[2, 1], [0, 0], [3, 2]],
    "seqTags": ["x", "y", "z"],
}


def hdf(name="a.hdf", changes=None, file_options=None, **storage):
    with h5py.File(name, "w", **file_options or {}) as file:
        for path, value in (MEMBERS | (changes or {})).items():
            if callable(value):
                value(file, path)
            elif isinstance(value, np.ndarray | list):
                file.create_dataset(path, data=value, **storage)
            elif value is not None:
                file[path] = value
        file.require_group("targets/size").attrs["classes"] = 3
    return name


def build(files, *others, top=None, **keys):
    dataset = {"data_type": "hdf", "files": files, **keys}
    return tfseq.MultiAlignedData({"datasets": [dataset, *others], "shuffle": False, **(top or {})})


def lists(data, name):
    return [own.tolist() for own in sequences(data, name)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": True},
        {"compression": "gzip", "shuffle": True},
        {"changes": {"inputs": INPUTS.astype(">f4")}},
        {"file_options": {"userblock_size": 512, "libver": "latest"}},
    ],
)
def test_files_follow_one_another_however_they_are_stored(options):
    files = [hdf("1.hdf", **options), hdf("2.hdf", {"inputs": -INPUTS})]
    data = build(files)
    expected = [own.tolist() for x in (INPUTS, -INPUTS) for own in (x[:2], x[:0], x[2:])]
    assert lists(data, "data") == expected
    assert lists(data, "classes") == [[2], [], [0, 1]] * 2
    metadata = {"dtype": "int32", "shape": (), "dim": 3, "labels": ["sil", "é"]}
    assert data.metadata("classes") == metadata
    streams = {"x": {"alias": "data", "stack_frames": [0, 1]}}
    frames = build(files[0], streams=streams, top={"batching": {"type": "frames"}})
    windows = [[0, 1, 2, 3], [2, 3, 2, 3], [4, 5, 6, 7], [6, 7, 8, 9], [8, 9, 8, 9]]
    assert flat(frames.batches(), "x_values") == windows


def test_values_stay_in_the_file():
    data = build(hdf())
    before = os.stat("a.hdf")
    with h5py.File("a.hdf", "r+") as file:
        file["inputs"][0] = 7
    os.utime("a.hdf", ns=(before.st_atime_ns, before.st_mtime_ns))  # so the change goes unnoticed
    assert lists(data, "data")[0] == [[7, 7], [2, 3]]


def test_one_column_of_lengths_serves_all_keys_and_tags_may_be_absent():
    changes = {"inputs": INPUTS[:3], "seqLengths": [1, 2], "seqTags": None}
    assert lists(build(hdf(changes=changes)), "classes") == [[2], [0, 1]]


def test_without_inputs_the_columns_are_the_targets_and_strings_come_as_bytes():
    changes = {"inputs": None, "targets/data/Orth": ["é", "a", "b"]}
    data = build(hdf(changes=changes | {"seqLengths": [[1, 3], [2, 0], [0, 0]]}), data_name="t")
    assert [own.tobytes().decode() for own in sequences(data, "t_Orth")] == ["é", "a b", ""]
    assert lists(data, "t_classes") == [[2, 0, 1], [], []]


def test_tags_are_keys_for_the_join():
    files = hdf("b.hdf", {"seqTags": np.array([b"z\0junk", b"y", b"x"])})
    data = build(hdf(), {"data_type": "hdf", "files": files, "data_name": "b"})
    assert lists(data, "b_classes") == [[0, 1], [], [2]]


def virtual(file, path):
    layout = h5py.VirtualLayout((5, 2), np.float32)
    layout[:] = h5py.VirtualSource("other.hdf", "inputs", (5, 2))
    file.create_virtual_dataset(path, layout)


def unwritten(**options):
    return lambda file, path: file.create_dataset(path, dtype="f4", **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": h5py.ExternalLink("other.hdf", "inputs")}, "external link"),
        ({"seqTags": h5py.ExternalLink("other.hdf", "seqTags")}, "external link"),
        (
            {"out": h5py.ExternalLink("other.hdf", "/"), "inputs": h5py.SoftLink("/out/inputs")},
            "link",
        ),
        (
            {
                "targets/data/classes": None,
                "targets/data": h5py.ExternalLink("other.hdf", "targets/data"),
            },
            "external link",
        ),
        ({"inputs": virtual}, "is a virtual dataset"),
        ({"inputs": unwritten(shape=(5, 2), external="other.hdf")}, "is in external storage"),
        ({"inputs": unwritten(shape=(5, 2**40), chunks=(1, 9))}, "too much for a file"),
        ({"inputs": INPUTS[:4]}, "'inputs' has 4 steps, but its 'seqLengths' add up to 5"),
        ({"inputs": INPUTS.astype(complex)}, "not numbers"),
        ({"inputs": None, "targets/data/classes": None}, "has neither"),
        ({"targets/data/data": [1]}, "a target has that name too"),
        ({"seqLengths": None}, "'seqLengths' is missing"),
        ({"seqLengths": [[2], [0], [3]]}, "has 1 columns for 2 keys"),
        ({"seqLengths": [[6, 1], [-1, 0], [0, 2]]}, "the length -1 in row 1"),
        ({"seqTags": ["x"]}, "has 1 names for 3 sequences"),
        ({"seqTags": np.array([b"\xff"] * 3)}, "not UTF-8"),
        ({"seqTags": None}, "lacks 'seqTags', unlike other.hdf"),
        ({"inputs": None, "seqLengths": [1, 0, 2]}, "lacks 'data', unlike other.hdf"),
        ({"inputs": INPUTS[:, :1]}, r"holds float32\[1\] of dim 1, but in other.hdf"),
    ],
)
def test_bad_files(changes, message):
    with pytest.raises(tfseq.DataError, match=f"^a.hdf: .*{message}"):
        build([hdf("other.hdf"), hdf(changes=changes)])


def test_an_unknown_stream_is_told_the_keys():
    with pytest.raises(tfseq.HParamsError, match="one of 'data', 'classes', not 'class'"):
        build(hdf(), streams=["class"])


@pytest.mark.parametrize("chunks", [None, True])
def test_damaged_strings_are_refused_before_the_library_reads_them(chunks):
    clean = Path(hdf(chunks=chunks)).read_bytes()
    heap = clean.index(b"GCOL")
    reference = b"\1\0\0\0" + heap.to_bytes(8, "little")
    for content, message in [
        (clean.replace(reference, b"\xff" * 4 + reference[4:]), "more than the file has"),
        (clean[: heap + 16] + bytes(16) + clean[heap + 32 :], f"damaged heap at byte {heap}"),
    ]:
        with pytest.raises(tfseq.DataError, match=message):
            build(write("b.hdf", content))


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_damage_gives_an_error_or_a_corpus(storage):
    outcomes = set()
    for content in damaged_copies(Path(hdf(**storage)).read_bytes(), seed=0):
        try:
            outcomes.add(build(write("b.hdf", content)).report().kept)
        except tfseq.DataError as error:
            outcomes.add(str(error)[:5])
    assert outcomes == {3, "b.hdf"}


@pytest.mark.parametrize("storage", [{}, {"chunks": True}])
def test_a_file_that_is_rewritten_between_epochs(storage):
    os.utime(hdf(**storage), (0, 0))
    data = build("a.hdf")
    assert lists(data, "classes") == [[2], [], [0, 1]]
    hdf(changes={"inputs": -INPUTS}, **storage)
    with pytest.raises(tfseq.DataError, match=r"a\.hdf: has changed"):
        list(data.batches(1))


def test_no_steps_of_a_huge_size():
    changes = {"inputs": np.zeros((0, 10**9), np.float32), "seqLengths": [[0, 1], [0, 0], [0, 2]]}
    with pytest.raises(tfseq.DataError, match=r"'inputs' has the shape .* no values"):
        build(hdf(changes=changes))


def test_without_tags_the_report_names_the_file_and_the_sequence():
    files = [hdf(name, {"seqTags": None}) for name in ("a.hdf", "b.hdf")]
    [names] = build(files, streams={"data": {"max_seq_length": 2}}).report().cut_names.values()
    assert list(names) == ["a.hdf, sequence 3", "b.hdf, sequence 3"]
