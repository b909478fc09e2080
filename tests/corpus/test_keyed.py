import pytest
from helpers import flat, text, write

import tfseq


def joined(lines, numbers, dataset=None, **top):
    words = text(lines, keyed=True, **dataset or {})
    speakers = {"files": write("utt2spk", numbers), "data_type": "int", "keyed": True}
    hparams = {"shuffle": False, "batch_size": 1, "datasets": [words, speakers], **top}
    return tfseq.MultiAlignedData({"outputs": ["example_key", "text_ids", "data"], **hparams})


@pytest.mark.parametrize("cache_dir", [None, "cache"])
def test_lines_are_joined_by_key(cache_dir):
    for _ in range(2):
        lines = "\ufeffu1 a  b \r\n\n  u2\nü3\t\tc"
        data = joined(lines, ["ü3 3", "u1\t1", " ", "u2  2"], cache_dir=cache_dir)
        assert flat(data.batches(), "example_key") == ["u1", "u2", "ü3"]
        assert flat(data.batches(), "text_ids") == [[1, 4, 5, 2], [1, 2], [1, 6, 2]]
        assert flat(data.batches(), "data") == [1, 2, 3]


def test_extra_keys_need_allowing():
    given = ["u1 a", "u2 b", "u3 c"], ["u3 3", "u1 1"]
    with pytest.raises(tfseq.DataError, match="'u2' is missing from"):
        joined(*given)
    data = joined(*given, {"allow_extra_keys": True})
    assert flat(data.batches(), "text_ids") == [[1, 6, 2], [1, 4, 2]]
    assert data.report().unused_keys == {"": 1}


@pytest.mark.parametrize(
    ("lines", "numbers", "message"),
    [
        (["u a", "", "v b", "u c"], ["u 1"], "text.txt, line 4: the key 'u' repeats line 1"),
        (["u a", "v b"], ["u 1", "", "v"], "utt2spk, line 3: '' is not a whole number"),
    ],
)
def test_errors_name_lines(lines, numbers, message):
    with pytest.raises(tfseq.DataError, match=message):
        joined(lines, numbers)


def test_blank_files_hold_nothing():
    assert joined("\n", "").dataset_size() == 0


@pytest.mark.tensorflow
def test_the_streamed_route_refuses_keys():
    with pytest.raises(tfseq.HParamsError, match=r"keyed' needs the planned route"):
        joined(["u a"], ["u 1"], route="streamed")
