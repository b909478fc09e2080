import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, command, example, flat, result, sequences, text, write, write_records

import tfseq

TFRECORD = pytest.param("a.tfrecord", marks=pytest.mark.tensorflow)
FRAMES = [np.random.default_rng(n).normal(size=(n, 2)).astype(np.float32) for n in (3, 3, 1, 2)]


def converted(capsys, output, datasets, **top):
    """The result, and a builder on the dataset that it names."""
    file = write("data.json", json.dumps({"type": "MultiAlignedData", "datasets": datasets, **top}))
    found = result(capsys, "convert", file, output)
    own = {"datasets": [found["dataset"]], "shuffle": False, "batch_size": 1}
    return found, tfseq.MultiAlignedData(own)


def read_back(data, key):
    if key in data.list_items():
        return flat(data.batches(), key)
    return flat(data.batches(), f"{key}_values")


@pytest.mark.parametrize("output", [TFRECORD, "a.ctf", "a.ctf.gz", "a.msgpack"])
def test_kept_examples_come_back_whole_and_in_order(capsys, output):
    limits = {"max_seq_length": 3, "length_filter_mode": "discard", "pad_to_max_seq_length": True}
    for number, frames in enumerate(FRAMES):
        np.save(f"{number}.npy", frames)
    datasets = [
        text(["a b", "c x", "a b c d", ""], data_name="words", **limits),
        {"data_type": "array", "data_name": "x", "files": "*.npy"},
        {"data_type": "int", "data_name": "y", "files": write("y.txt", [7, 8, 9, -1])},
    ]
    found, data = converted(capsys, output, datasets, batching={"type": "tokens", "max_tokens": 9})
    assert (found["examples"], found["dropped"]) == (3, {"datasets[0].max_seq_length": 1})
    assert read_back(data, "words_text_ids") == [[1, 4, 5, 2], [1, 6, 3, 2], [1, 2]]
    assert read_back(data, "x_values") == [FRAMES[i].tolist() for i in (0, 1, 3)]
    assert np.ravel(read_back(data, "y")).tolist() == [7, 8, -1]


@pytest.mark.tensorflow
def test_tensorflow_reads_the_records_with_their_keys(capsys):
    import tensorflow as tf

    converted(capsys, "a.tfrecord", [text(["u2 a b", "u1 c"], keyed=True, bos_token="")])
    records = [
        tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset("a.tfrecord")
    ]
    features = [record.features.feature for record in records]
    assert [own["example_key"].bytes_list.value for own in features] == [[b"u2"], [b"u1"]]
    assert [own["text_ids"].int64_list.value for own in features] == [[4, 5, 2], [6, 2]]


@pytest.mark.tensorflow
def test_sparse_steps_stay_sparse(capsys):
    file = write("in.ctf", ["0 |s 4:2 1:3", "0 |s", "1 |s 0:1"])
    dataset = {"data_type": "ctf", "files": file, "streams": {"s": {"dim": 5, "sparse": True}}}
    _, data = converted(capsys, "out.ctf", [dataset])
    expected = [[[0, 3, 0, 0, 2], [0] * 5], [[1, 0, 0, 0, 0]]]
    assert [own.tolist() for own in sequences(data, "s_values")] == expected
    _, data = converted(capsys, "out.tfrecord", [dataset])
    assert read_back(data, "s_values_indices") == [[[0, 1], [0, 4]], [[0, 0]]]
    assert read_back(data, "s_values_shape") == [[2, 5], [1, 5]]


@pytest.mark.tensorflow
def test_utterances_come_flat_with_their_shape(capsys):
    _, data = converted(capsys, "a.tfrecord", [text(["a|||b c"], variable_utterance=True)])
    assert read_back(data, "text_ids") == [[1, 4, 2, 0, 1, 5, 6, 2]]
    assert read_back(data, "text_ids_shape") == [[2, 4]]


@pytest.mark.tensorflow
def test_strings_are_refused_where_only_numbers_fit(capsys):
    write_records("in.tfrecord", [example(name=b"x", ids=[0, 2])])
    types = {"name": ["string"], "ids": ["int64", "VarLenFeature"]}
    dataset = {"data_type": "tf_record", "files": "in.tfrecord", "feature_original_types": types}
    _, data = converted(capsys, "a.tfrecord", [dataset])
    assert (read_back(data, "name"), read_back(data, "ids")) == (["x"], [[0, 2]])
    code, _, err = command(capsys, "convert", "data.json", "a.ctf")
    assert (code, "'name' holds strings" in err, Path("a.ctf").exists()) == (1, True, False)
    assert "--force" in command(capsys, "convert", "data.json", "in.tfrecord")[2]


@pytest.mark.parametrize("name", ["speech_recognition", "htk_frames", "dialogue"])
@pytest.mark.parametrize("output", [TFRECORD, "a.ctf", "a.msgpack"])
def test_ready_files_convert(capsys, name, output):
    file = ROOT / "hparams" / f"{name}.yaml"
    dataset = result(capsys, "convert", file, output)["dataset"]
    size = tfseq.MultiAlignedData({"datasets": [dataset]}).dataset_size()
    assert size == tfseq.build(file).dataset_size()


@pytest.mark.tensorflow
def test_the_streamed_route_writes_the_same_file(capsys):
    for route in ("planned", "streamed"):
        converted(capsys, f"{route}.ctf", [text(["a b", "c"])], route=route)
    assert Path("streamed.ctf").read_text() == Path("planned.ctf").read_text() != ""


@pytest.mark.parametrize("output", ["a.ctf", "a.msgpack"])
def test_a_failed_write_names_the_file(capsys, monkeypatch, output):
    def fail(*_):
        raise OSError(28, "No space left on device")

    file = write("data.json", json.dumps({"type": "MonoTextData", "dataset": text(["a"])}))
    monkeypatch.setattr(Path, "replace", fail)
    code, _, err = command(capsys, "convert", file, output)
    assert code == 1
    assert f"{output}: cannot be written" in err
    assert "No space left on device" in err
