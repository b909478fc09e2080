import math

import pytest
from helpers import flat, write

import tfseq


def numbers(content, data_type):
    dataset = {"files": write("n.txt", content), "data_type": data_type}
    return flat(tfseq.ScalarData({"dataset": dataset, "shuffle": False}).batches(), "data")


def test_spellings():
    ints = "\ufeff 7 \r\n+3\n-2147483648\n\t007"
    assert numbers(ints, "int") == [7, 3, -(2**31), 7]
    assert numbers(["1", "+.5", "2.", "-25E-2", "-Inf"], "float") == [1, 0.5, 2, -0.25, -math.inf]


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
