import json
from pathlib import Path

import pytest
from helpers import ROOT, flat, write

import tfseq
from tfseq.io import lines


def labels(given, top=None, **keys):
    own = {"data_type": "label", **({"files": write("y.txt", given)} if given else {}), **keys}
    return tfseq.ScalarData({"dataset": own, "shuffle": False, **(top or {})})


def ids(data):
    return flat(data.batches(), "data")


@pytest.mark.parametrize("cache_dir", [None, "cache"])
def test_the_first_split_saves_the_mapping_for_the_others(cache_dir, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 8)
    given, top = ["pos", " neg\r", "10", "9", "pos", "né"], {"cache_dir": cache_dir}
    train = labels(given, top, classes_file="made/c.json")
    assert ids(train) == [4, 2, 1, 0, 4, 3]
    assert train.metadata("data") == {"class_names": ["9", "10", "neg", "né", "pos"]}
    assert ids(labels(["pos"], top, classes_file="made/c.json")) == [4]
    with pytest.raises(tfseq.DataError, match=r"y\.txt, line 4: the label 'meh' is not among"):
        labels(["pos", "pos", "neg", "meh"], top, classes_file="made/c.json")


def test_the_saved_format():
    fixture = ROOT / "tests/fixtures/classes-1.json"
    assert ids(labels(["arts", "économie"], classes_file=fixture)) == [2, 1]
    labels(["b", "a"], classes_file="c.json")
    expected = json.loads(fixture.read_bytes()) | {"classes": ["a", "b"]}
    assert json.loads(Path("c.json").read_bytes()) == expected


def test_listed_classes_and_case():
    assert ids(labels(["a", "A", "1"], classes=["A", 1, "a"])) == [2, 0, 1]
    assert ids(labels(["yes", "NO"], classes=["No", "Yes"], lowercase=True)) == [1, 0]
    assert ids(labels(["b", "B", "a"], classes_file="c.json", lowercase=True)) == [1, 1, 0]


def test_nulls_are_no_class():
    data = labels(None, values=[True, None, False], on_null="skip", classes_file="c.json")
    assert (ids(data), data.metadata("data")["class_names"]) == ([1, 0], ["false", "true"])


def test_no_examples_save_no_mapping():
    assert labels(None, values=[], classes_file="c.json").dataset_size() == 0
    assert not Path("c.json").exists()


def test_speakers_are_joined_by_key():
    speakers = {"data_type": "label", "files": write("utt2spk", ["v bo", "u al"]), "keyed": True}
    numbers = {"data_type": "int", "files": write("n", ["u 1", "v 2"]), "keyed": True}
    datasets = [numbers, speakers | {"data_name": "who", "classes": ["bo", "al"]}]
    data = tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False})
    assert flat(data.batches(), data.data_name("who")) == [1, 0]


@pytest.mark.parametrize(
    ("given", "keys", "message"),
    [
        (["a"], {}, "classes_file' is required, or else 'classes'"),
        (["a"], {"classes": ["a"], "classes_file": "c"}, "cannot be combined"),
        (["a"], {"classes": ["a", "a"]}, "a list of different names"),
        (["a"], {"classes": [True, False]}, "in YAML, quote"),
        (["1"], {"classes": ["1"], "data_type": "int"}, "needs the data_type 'label'"),
        (["a", "", "a"], {"classes": ["a"]}, "line 2: the label is missing"),
        (["a", "b", "A"], {"classes_file": "c"}, "line 3: .* differ only in case. Set 'lowercase'"),
        pytest.param(
            ["a"],
            {"classes": ["a"], "top": {"route": "streamed"}},
            "needs the planned route",
            marks=pytest.mark.tensorflow,
        ),
    ],
)
def test_refusals(given, keys, message):
    with pytest.raises(ValueError, match=message):
        labels(given, **keys)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb", "is no 'classes_file'"),
        ('["a"]', "its 'format' is not"),
        ('{"format": "tfseq classes", "version": 2}', "has version 2"),
        ('{"format": "tfseq classes", "version": 1, "classes": ["a", "a"]}', "different names"),
    ],
)
def test_bad_files_are_refused_and_left_alone(content, message):
    with pytest.raises(tfseq.DataError, match=f"^c.json: .*{message}"):
        labels(["a"], classes_file=write("c.json", content))
    assert Path("c.json").read_text() == content
