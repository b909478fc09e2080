import pickle
from pathlib import Path

import numpy as np
import pytest
from encoders import aligned, assert_encodes_as_trained, assert_same, reloaded
from helpers import mono, text, write

import tfseq

LABELS = {"data_type": "label", "data_name": "mood", "values": ["sad", "Glad", "sad"]}


def recordings(**keys):
    """The hparams of two recordings of noise, and their samples."""
    soundfile = pytest.importorskip("soundfile")
    rng = np.random.default_rng(0)
    samples = [rng.integers(-9000, 9000, size, np.int16) for size in (900, 1500)]
    for name, each in zip(("a.wav", "b.flac"), samples, strict=True):
        soundfile.write(name, each, 8000)
    return {"data_type": "audio", "data_name": "x", "files": ["a.wav", "b.flac"], **keys}, samples


def test_labels_keep_their_ids_without_the_classes_file():
    data = aligned(text(["a", "b", "c"]), LABELS | {"classes_file": "c.json", "lowercase": True})
    assert_encodes_as_trained(data, text=["a", "b", "c"], mood=LABELS["values"])
    Path("c.json").unlink()
    encoder = tfseq.load_encoder("saved")
    assert encoder(mood=[" SAD", "glad"])["mood"].tolist() == [1, 0]
    assert (encoder.decode(1, "mood"), encoder.decode([[0]], "mood")) == ("sad", [["glad"]])
    with pytest.raises(tfseq.DataError, match="index 0: the label 'mad' is not among"):
        encoder(mood="mad")
    with pytest.raises(ValueError, match="2 is no id of the 2 classes"):
        encoder.decode([0, 2], "mood")
    with pytest.raises(ValueError, match="argmax"):
        encoder.decode([0.1, 0.9], "mood")


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ({}, [3, -1]),
        ({"data_type": "float"}, [0.1, 1e30, 2.0]),
        ({"data_type": "label", "classes": [7, 3]}, [3, 7]),
    ],
)
def test_numbers(keys, values):
    data = tfseq.ScalarData({"dataset": {"values": values, **keys}, "shuffle": False})
    assert_encodes_as_trained(data, data=values)
    assert_encodes_as_trained(data, data=np.array(values))
    with pytest.raises(tfseq.DataError, match="index 1"):
        data.encoder()(data=[3, "three"])


def test_arrays_are_cut_stacked_and_repeated():
    frames = [np.arange(2 * n, dtype=np.float32).reshape(n, 2) for n in (5, 2)]
    speakers = [np.array([1, 2], np.int16), np.array([3, 4], np.int16)]
    keys = {"max_seq_length": 4, "stack_frames": [1, 0], "pad_value": -1}
    data = aligned(
        {"data_type": "array", "data_name": "x", "arrays": frames, **keys},
        {"data_type": "array", "data_name": "who", "arrays": speakers, "repeat_over": "x"},
    )
    assert_encodes_as_trained(data, x=frames, who=speakers)
    encoder = data.encoder()
    assert encoder(x=[[1, 2], [3, 4]])["x_values"].tolist() == [[[1, 2, 1, 2], [1, 2, 3, 4]]]
    with pytest.raises(tfseq.DataError, match=r"has the shape \[1, 3\], not \[steps, 2\]"):
        encoder(x=[[1, 2, 3]])
    with pytest.raises(tfseq.DataError, match="do not fit int16"):
        encoder(x=frames[0], who=[0.5, 1])
    with pytest.raises(ValueError, match="give both"):
        encoder(who=[1, 2])


@pytest.mark.parametrize("keys", [{}, {"sample_rate": 16000, "convert": True}])
def test_audio_as_paths_bytes_or_samples(keys):
    dataset, samples = recordings(max_seq_length=2000, **keys)
    data = aligned(dataset)
    assert_encodes_as_trained(data, x=["a.wav", Path("b.flac")])
    [batch], encoder = data.batches(), tfseq.load_encoder("saved")
    assert_same(encoder(x=[Path("a.wav").read_bytes(), (samples[1], 8000)]), batch)
    assert_same(encoder(x=(samples[0], 8000)), encoder(x="a.wav"))


def test_a_recording_that_training_would_drop_is_cut():
    dataset, samples = recordings(max_seconds=0.125)
    encoder = reloaded(aligned(dataset).encoder())
    with pytest.warns(UserWarning, match="has cut a value of 'x'"):
        batch = encoder(x=samples[1])
    np.testing.assert_array_equal(batch["x_values"], [samples[1][:1000] / 2**15])


def test_bad_audio():
    dataset, samples = recordings()
    encoder = aligned(dataset).encoder()
    with pytest.raises(tfseq.DataError, match="44100 Hz"):
        encoder(x=(samples[0], 44100))
    with pytest.raises(tfseq.DataError, match="no valid header"):
        encoder(x=b"no audio")
    with pytest.raises(tfseq.MissingFileError, match=r"c\.wav"):
        encoder(x="c.wav")


@pytest.mark.tensorflow
def test_features_are_saved_by_name_and_augmentation_is_left_out():
    dataset, _ = recordings()
    statistics = {"mean": np.arange(8, dtype=np.float32), "std": np.full(8, 2.0)}
    steps = [
        {"type": "log_mel", "kwargs": {"num_bins": 8}},
        "spec_augment",
        {"type": "normalize_features", "kwargs": statistics},
    ]
    [expected] = aligned(dataset, batch_transformations=steps, training=False).batches()
    encoder = reloaded(aligned(dataset, batch_transformations=steps).encoder())
    assert expected["x_values"].shape[::2] == (2, 8)
    assert_same(encoder(x=["a.wav", "b.flac"]), expected)


@pytest.mark.tensorflow
def test_transformations_of_ones_own_must_be_given_again():
    def shifted(batch, seeds, by):
        return batch | {"shifted": batch["text_ids"] + by}

    def noise(batch, seeds):
        raise AssertionError

    steps = [{"type": shifted, "kwargs": {"by": 10}}, {"type": noise, "training_only": True}]
    encoder = mono(["a"], batch_transformations=steps, outputs=["shifted"]).encoder()
    with pytest.raises(tfseq.HParamsError, match=r"batch_transformations=\[shifted\]"):
        reloaded(encoder)
    loaded = tfseq.load_encoder("saved", batch_transformations=[shifted])
    for batch in (encoder(text="b"), loaded(text="b"), loaded.in_graph(text="b")):
        assert_same(batch, {"shifted": np.array([[11, 15, 12]])})


def test_an_encoder_of_a_table_can_be_pickled_without_its_rows():
    table = {"files": write("t.csv", ["line,mood,stars", "a,sad,1", "b,glad,2"])}
    datasets = [
        table | {"column": "line", "tokenizer": "bytes"},
        table | {"column": "mood", "data_name": "mood", "data_type": "label"},
        table | {"column": "stars", "data_name": "stars", "data_type": "int"},
        {"values": [123456789, 2], "data_name": "number", "data_type": "int"},
        {"values": ["a secret", "b"], "data_name": "note", "tokenizer": "bytes"},
    ]
    datasets[1]["classes"] = ["glad", "sad"]
    pickled = pickle.dumps(aligned(*datasets).encoder())
    assert b"a secret" not in pickled
    assert b"123456789" not in pickled
    batch = pickle.loads(pickled)(text="a", mood="sad", stars=5)
    assert [batch[key].tolist() for key in ("text_ids", "mood", "stars")] == [
        [[1, 101, 2]],
        [1],
        [5],
    ]


@pytest.mark.tensorflow
def test_an_encoder_can_be_pickled_after_it_has_run_transformations():
    audio, _ = recordings(sample_rate=8000)
    encoder = aligned(audio, batch_transformations=["log_mel"]).encoder()
    expected = encoder(x="a.wav")
    assert_same(pickle.loads(pickle.dumps(encoder))(x="a.wav"), expected)


def test_one_id_decodes_to_its_token():
    assert mono(["a"]).encoder().decode(np.int64(5)) == "b"
