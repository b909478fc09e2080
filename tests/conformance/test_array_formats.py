"""CTF, MessagePack and HDF files against what other readers found in them."""

import json

import pytest
from helpers import CONFORMANCE, dense, flat, sequences
from summaries import assert_summary, cases

import tfseq

# CNTK refuses these files for no reason, so they are read on purpose, with these lengths.
ACCEPTED = {"bad_blank_line": {"features": [1, 1]}, "bad_stream_absent": {"a": [1, 1], "b": [1, 0]}}
HDF = CONFORMANCE / "returnn_espnet" / "hdf.json"


def build(**dataset):
    return tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False, "batch_size": 512})


@cases("ctf")
def test_ctf(folder, case):
    options = dict(case["inputs"])
    path = folder / options.pop("file")
    if case.get("error") and case["name"] not in ACCEPTED:
        with pytest.raises(tfseq.DataError, match=r", line \d+: "):
            build(data_type="ctf", files=path, **options)
        with pytest.raises(tfseq.DataError, match=r", line \d+: "):
            list(tfseq.read_ctf(path, **options))
        return
    data = build(data_type="ctf", files=path, **options)
    read = list(tfseq.read_ctf(path, **options))
    for name in options["streams"]:
        for found in (sequences(data, name), [dense(own.streams[name]) for own in read]):
            if case["name"] in ACCEPTED:
                assert list(map(len, found)) == ACCEPTED[case["name"]][name]
            else:
                assert len(found) == case["num_sequences"]
                assert_summary(found, case["streams"][name])


@cases("msgpack")
def test_msgpack(folder, case):
    path, deflate = folder / case["inputs"]["file"], case["inputs"]["deflate"]
    has_steps = case["inputs"]["sequence_axis"]
    if case.get("error"):
        with pytest.raises(tfseq.DataError):
            build(data_type="array_set", files=path, deflate=deflate, sequence=has_steps)
        return
    records = tfseq.ArraySet.records(path, deflate)
    shapes = [{name: list(array.shape[::-1]) for name, array in own.items()} for own in records]
    assert shapes == case.get("shapes", shapes)
    data = build(data_type="array_set", files=path, deflate=deflate, sequence=has_steps)
    assert data.dataset_size() == case["num_sequences"]
    for name, summary in case["streams"].items():
        if has_steps:
            assert_summary(sequences(data, name), summary)
        else:
            assert_summary([[row] for row in flat(data.batches(), f"{name}_values")], summary)


@pytest.mark.parametrize(
    "case", json.loads(HDF.read_bytes()) if HDF.exists() else [], ids=lambda case: case["id"]
)
def test_hdf(case):
    dataset = {"data_type": "hdf", "files": HDF.parent / case["file"]}
    data = build(**dataset)
    assert set(data.list_items()) == {
        f"{k}_{s}" for k in case["keys"] for s in ("values", "length")
    }
    for key, expected in case["keys"].items():
        found, metadata = sequences(data, key), data.metadata(key)
        assert [own.tolist() for own in found] == [own[key] for own in case["expected"]]
        assert {"dtype": found[0].dtype, "dim": metadata["dim"], "ndim": found[0].ndim} == expected
        assert metadata["labels"] == case["labels"].get(key, [])
    keys = {"datasets": [dataset], "shuffle": False, "outputs": ["example_key"]}
    assert flat(tfseq.MultiAlignedData(keys).batches(), "example_key") == case["tags"]
