import math

import pytest
from helpers import flat, write

import tfseq


def numbers(content, data_type, **keys):
    dataset = {"files": write("n.txt", content), "data_type": data_type, **keys}
    return flat(tfseq.ScalarData({"dataset": dataset, "shuffle": False}).batches(), "data")


def test_spellings():
    ints = "\ufeff 7 \r\n+3\n-2147483648\n\t007"
    assert numbers(ints, "int") == [7, 3, -(2**31), 7]
    floats = numbers(["1", "+.5", "2.", "-25E-2", "-Inf"], "float", on_non_finite="keep")
    assert floats == [1, 0.5, 2, -0.25, -math.inf]


@pytest.mark.filterwarnings("error")
def test_nan_and_infinity_are_named_and_counted():
    def build(**keys):
        dataset = {"files": path, "data_type": "float", **keys}
        return tfseq.ScalarData({"dataset": dataset, "shuffle": False, "cache_dir": "cache"})

    path = write("n.txt", ["1", "NaN", "-inf", "4"])
    message = r"n\.txt, line 2: the value is nan; in all, 2 of 4 .* 'dataset\.on_non_finite'"
    for _ in range(2):
        with pytest.warns(UserWarning, match=message):
            assert str(flat(build().batches(), "data")) == "[1.0, nan, -inf, 4.0]"
    assert build(on_non_finite="keep").dataset_size() == 4
    data = build(on_non_finite="skip")
    assert flat(data.batches(), "data") == [1, 4]
    assert data.report().dropped == {"dataset.on_non_finite": 2}
    with pytest.raises(tfseq.DataError, match=message):
        build(on_non_finite="error")
    with pytest.raises(tfseq.HParamsError, match="needs the data_type 'float'"):
        build(on_non_finite="skip", data_type="int")


@pytest.mark.parametrize(
    ("value", "data_type", "problem"),
    [
        ("", "int", "is not a whole number"),
        ("1.0", "int", "is not a whole number"),
        ("0x10", "int", "is not a whole number"),
        ("2147483648", "int", "does not fit int32"),
        ("9" * 400, "int", "does not fit int32"),
        ("1,5", "float", "is not a number"),
        ("1 2", "float", "is not a number"),
        ("1e39", "float", "does not fit float32"),
        ("1e999", "float", "does not fit float32"),
    ],
)
def test_a_bad_value_is_refused_with_its_line(value, data_type, problem):
    with pytest.raises(ValueError, match=rf"n\.txt, line 2: '{value[:20]}.* {problem}"):
        numbers(["1", value, "3"], data_type)


def test_an_unknown_type_is_refused():
    with pytest.raises(ValueError, match=r"'dataset\.data_type'"):
        numbers(["1"], "text")
