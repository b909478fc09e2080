import gzip
import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest
from helpers import ROOT, damaged_copies, flat, sequences, write

import tfseq
from tfseq import ArraySet

RECORD = bytes.fromhex("81 A161 92 92 CA3F800000 CA40000000 92 02 01")
BINARY_FORMATTER = bytes.fromhex("00 01000000 FFFFFFFF 01000000 00000000 0C")


def packed(record):
    return msgpack.packb(record, use_single_float=True)


def deflated(content):
    return zlib.compress(content)[2:-4]


def build(**keys):
    dataset = {"data_type": "array_set", **keys}
    return tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False})


def ten():
    return ArraySet({"x": np.arange(20).reshape(10, 2), "y": np.arange(10)})


def test_slices_and_splits():
    arrays = ten()
    assert (arrays.num_samples, list(arrays), arrays["x"].dtype) == (10, ["x", "y"], np.float32)
    assert arrays[8:] == arrays[[8, 9]] == arrays[arrays["y"] > 7] != arrays[:2]
    assert arrays[-1] == ArraySet({"x": [[18, 19]], "y": [9]})
    assert [part["y"].tolist() for part in arrays.split(2, 0.3)] == [
        [0, 1],
        [2, 3, 4],
        [5, 6, 7, 8, 9],
    ]
    assert [part.num_samples for part in arrays.split(0.7, 0.2, 0.1)] == [7, 2, 1]
    assert [part.num_samples for part in arrays.split(10)] == [10, 0]
    for sizes in [(), (11,), (-1,), (0.6, 0.6)]:
        with pytest.raises(ValueError, match="10 samples cannot be split"):
            arrays.split(*sizes)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "needs a dict of arrays"),
        ({"a": [1], "b": [1, 2]}, "differ in their number of samples"),
        ({"a": [[1], [1, 2]]}, "rows of different lengths"),
        ({"a": ["x"]}, "must be an array of numbers"),
        ({"": [1]}, "name must be a string"),
        ({"a": [2**24 + 1]}, "holds 16777217, which float32 cannot"),
        ({"a": [1e39]}, "which float32 cannot"),
    ],
)
def test_bad_arrays(arrays, message):
    with pytest.raises(tfseq.DataError, match=message):
        ArraySet(arrays)


def test_the_stored_bytes():
    arrays = ArraySet({"a": [[1, 2]]})
    arrays.save("a")
    arrays.save("b", deflate=True)
    assert Path("a").read_bytes() == zlib.decompress(Path("b").read_bytes(), -15) == RECORD
    assert ArraySet.load(write("a.gz", gzip.compress(RECORD))) == arrays
    assert ArraySet.load(write("doubles", msgpack.packb({"a": [[1.0, 2.0], [2, 1]]}))) == arrays


def test_a_file_written_earlier_opens():
    assert ArraySet.load(ROOT / "tests/fixtures/two-records.msgpack.deflate", deflate=True) == ten()


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_records_read_back_exactly(seed, deflate):
    rng, sets = np.random.default_rng(seed), []
    for samples, steps in [*rng.integers(5, size=(6, 2)), (2, 30_000)]:
        bits = np.frombuffer(rng.bytes(24 * samples * steps), np.float32)
        sets.append(ArraySet({"é": bits.reshape(samples, steps, 2, 3), "y": rng.random(samples)}))
        sets[-1].save("a", deflate, append=True)
    assert list(ArraySet.records("a", deflate)) == sets
    streams = {"x": {"alias": "é"}, "y": {"sequence": False}}
    data = build(files="a", deflate=deflate, streams=streams)
    assert flat(data.batches(), "y_values") == [y for own in sets for y in own["y"]]
    expected = [x.tobytes() for own in sets for x in own["é"]]
    assert [x.tobytes() for x in sequences(data, "x")] == expected
    with pytest.raises(tfseq.DataError, match="cannot be joined"):
        ArraySet.load("a", deflate)


def test_a_set_in_memory_is_a_dataset():
    data = build(arrays=ten()[:2], data_name="in", streams={"x": {}, "y": {"repeat_over": "in_x"}})
    assert flat(data.batches(), "in_x_values") == [[0, 1], [2, 3]]
    assert flat(data.batches(), "in_y_values") == [[0, 0], [1, 1]]


def test_ctf_is_laid_out_as_by_pscntk():
    ArraySet({"a": np.arange(8).reshape(2, 2, 2), "b": [[[0.1]], [[1 / 3]]]}).write_ctf("a.ctf")
    lines = [b"0\t|a 0 1\t|b 0.1", b"0\t|a 2 3", b"1\t|a 4 5\t|b 0.33333334", b"1\t|a 6 7"]
    assert Path("a.ctf").read_bytes() == b"\r\n".join(lines)
    ten()[:2].write_ctf("a.ctf", sequence=False)
    assert Path("a.ctf").read_bytes() == b"0\t|x 0 1\t|y 0\r\n1\t|x 2 3\t|y 1"
    with pytest.raises(tfseq.DataError, match=r"'x' is not \(samples, steps, features\)"):
        ten().write_ctf("a.ctf")


@pytest.mark.tensorflow
@pytest.mark.parametrize("by_key", [False, True])
def test_a_model_is_fed_by_input_name(by_key):
    import keras

    a, b = (keras.Input((1,), name=name) for name in "ab")
    model = keras.Model({"b": b, "a": a} if by_key else [b, a], keras.layers.Subtract()([a, b]))
    arrays = ArraySet({"a": [[5]], "b": [[2]], "label": [0]})
    assert model.predict(arrays.inputs_for(model, allow_extra_names=True), verbose=0) == [[3]]
    with pytest.raises(ValueError, match="has no input 'label'"):
        arrays.inputs_for(model)
    with pytest.raises(ValueError, match="input 'b' is not in"):
        ArraySet({"a": [[5]]}).inputs_for(model)


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (BINARY_FORMATTER, {}, "is a .NET BinaryFormatter file"),
        (deflated(BINARY_FORMATTER), {}, "is a .NET BinaryFormatter file"),
        (b"", {}, "holds no record"),
        (RECORD + RECORD[:-1], {}, "record at byte 18: the file is cut short"),
        (deflated(RECORD)[:-1], {"deflate": True}, "cut short"),
        (deflated(RECORD), {}, "Is it deflated"),
        (RECORD, {"deflate": True}, "Is it not deflated"),
        (RECORD[:4] + b"\xdd\xff\xff\xff\xff", {}, "4294967295 values .* past the end of the file"),
        (deflated(RECORD) * 9, {"deflate": True, "max_inflated_bytes": 99}, "past max_inflated"),
        (packed({"a": [[1.0], [2, 1]]}), {}, r"has 1 values but the shape \[2, 1\]"),
        (packed({"a": [[1.0, 2**20], [2, 1]]}), {}, "not all values of 'a' are floats"),
        (packed({"a": [[1.0], [1]], "b": [[], [0]]}), {}, "differ in their number of samples"),
        (packed({"a": [[], [1, 0, 2**40]]}), {}, "samples have no value at all"),
        (packed({"a": [[], [0, 2**40, 1]]}), {}, "its steps hold nothing"),
        (packed({"a": [[1.0], [1]]}), {}, "set its 'sequence' to false"),
        (RECORD + packed({"b": [[1.0], [1, 1]]}), {}, "byte 18: lacks 'a'"),
        (RECORD + packed({"a": [[1.0], [1, 1, 1]]}), {}, "but the first record's steps are"),
    ],
)
def test_bad_files(content, keys, message):
    with pytest.raises(tfseq.DataError, match=f"^a.bin.*{message}"):
        build(files=write("a.bin", content), **keys)


@pytest.mark.parametrize("deflate", [False, True])
def test_damage_gives_an_error_or_a_set(deflate):
    for part in ten().split(0.5):
        part.save("clean", deflate, append=True)
    outcomes = set()
    for content in damaged_copies(Path("clean").read_bytes(), seed=0, count=300):
        try:
            data = build(files=write("a.bin", content), deflate=deflate, sequence=False)
            assert data.report().kept == ArraySet.load("a.bin", deflate).num_samples
            outcomes.add("read")
        except tfseq.DataError as error:
            outcomes.add(str(error)[:5])
    assert outcomes == {"read", "a.bin"}


@pytest.mark.parametrize("deflate", [False, True])
def test_msgpack_without_its_c_extension(monkeypatch, deflate):
    fallback = pytest.importorskip("msgpack.fallback")
    monkeypatch.setattr("msgpack.Unpacker", fallback.Unpacker)
    arrays = tfseq.ArraySet({"x": np.arange(70000).reshape(20, -1), "y": np.arange(20)})
    arrays.save("a.msgpack", deflate)
    arrays[:2].save("a.msgpack", deflate, append=True)
    assert list(tfseq.ArraySet.records("a.msgpack", deflate)) == [arrays, arrays[:2]]


def test_dropped_samples_are_named_by_file():
    tfseq.ArraySet({"x": np.ones((2, 3))}).save("a.msgpack")
    tfseq.ArraySet({"x": np.ones((1, 3))}).save("b.msgpack")
    tfseq.ArraySet({"x": np.ones((1, 1))}).save("b.msgpack", append=True)
    dataset = {"data_type": "array_set", "files": "?.msgpack", "min_seq_length": 2}
    [names] = tfseq.MultiAlignedData({"datasets": [dataset]}).report().dropped_names.values()
    assert names == ["b.msgpack, sample 2"]
