import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tfseq import HParams

DEFAULTS = {
    "size": 1,
    "rate": 0.5,
    "flag": True,
    "label": "x",
    "sizes": [1],
    "free": None,
    "cell": {"units": 8, "act": len},
}


def test_values_merge_over_defaults():
    h = HParams({"cell": {"units": 3}, "free": {"a": 1}, "sizes": [{"b": 2}]}, DEFAULTS)
    assert (h.size, h["cell"].units, h.cell.act, h.free.a, h.sizes) == (1, 3, len, 1, [{"b": 2}])
    assert (h.get("nothing", 7), "size" in h, len(h)) == (7, True, 7)
    assert dict(h) == dict(h.items()) == dict(iter(h))
    assert list(h.keys()) == list(DEFAULTS)


def test_nothing_is_shared_with_the_defaults_or_todict():
    h = HParams(None, DEFAULTS)
    h.sizes.append(2)
    h.todict()["sizes"].append(3)
    assert (h.sizes, DEFAULTS["sizes"]) == ([1, 2], [1])


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("size", "3", 3),
        ("size", 3.0, 3),
        ("size", np.int64(3), 3),
        ("rate", 2, 2.0),
        ("rate", "1e-3", 0.001),
        ("flag", 0, False),
        ("label", 5, "5"),
        ("label", None, None),
        ("label", Path("a"), "a"),
        ("sizes", (2, 3), [2, 3]),
    ],
)
def test_lossless_conversions(key, given, expected):
    value = HParams({key: given}, DEFAULTS)[key]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "given"),
    [
        ("size", 2.7),
        ("size", "many"),
        ("size", None),
        ("size", float("inf")),
        ("flag", "False"),
        ("flag", 2),
        ("label", False),
        ("label", ["a"]),
        ("sizes", "abc"),
        ("sizes", 3),
        ("cell", 3),
    ],
)
def test_lossy_conversions_are_refused(key, given):
    with pytest.raises(ValueError, match=f"'{key}'"):
        HParams({key: given}, DEFAULTS)


def test_an_unknown_key_is_named_with_the_nearest():
    with pytest.raises(ValueError, match=r"'cell\.unit'.*'cell\.units'"):
        HParams({"cell": {"unit": 3}}, DEFAULTS)
    assert HParams({"cell": {"unit": 3}}, DEFAULTS, allow_new_hparam=True).cell.unit == 3


def test_unchecked_keys_take_anything_whole():
    h = HParams({"a": {"y": 2}, "b": "s"}, {"a": {"x": 1}, "b": 1, "@no_typecheck": ["a", "b"]})
    assert h.todict() == {"a": {"y": 2}, "b": "s", "@no_typecheck": ["a", "b"]}


@pytest.mark.parametrize(
    ("given", "kwargs"),
    [
        ({"kwargs": {"b": 2}}, {"a": 1, "b": 2}),
        ({"type": "lstm", "kwargs": {"a": 5}}, {"a": 5}),
        ({"type": int, "kwargs": {"b": 2}}, {"b": 2}),
        ({"type": "gru"}, {}),
    ],
)
def test_kwargs_follow_their_type(given, kwargs):
    assert HParams(given, {"type": "lstm", "kwargs": {"a": 1}}).kwargs.todict() == kwargs


def test_default_kwargs_need_a_type():
    with pytest.raises(ValueError, match="type"):
        HParams({}, {"kwargs": {}})


def test_reading_and_writing():
    h = HParams({"a": 1}, None)
    h.a = "text"
    h.add_hparam("b", {"c": 2})
    assert json.loads(str(h)) == {"a": "text", "b": {"c": 2}}
    assert pickle.loads(pickle.dumps(h)).b.c == copy.deepcopy(h).b.c == 2
    with pytest.raises(AttributeError):
        h["z"]
    with pytest.raises(ValueError, match="'z'"):
        h.z = 1
    with pytest.raises(ValueError, match="exists"):
        h.add_hparam("a", 1)
