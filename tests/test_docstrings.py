"""Every public class and function says what it takes, gives and raises, with an example that runs.

An example runs in an empty folder that holds a copy of `hparams/`. It may use the names `tfseq`,
`np`, `tf` and `keras` without importing them.
"""

import doctest
import inspect
import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT

import tfseq


def public_methods():
    """Each documented method by its qualified name, once however many classes inherit it."""
    found = {}
    for name in tfseq.__all__:
        for _, member in inspect.getmembers(getattr(tfseq, name), inspect.isroutine):
            is_ours = (getattr(member, "__module__", None) or "").startswith("tfseq")
            if is_ours and not member.__name__.startswith("_"):
                found[member.__qualname__] = member
    return found


NAMES = {name: getattr(tfseq, name) for name in tfseq.__all__}
METHODS = public_methods()
EVERYTHING = NAMES | METHODS


@pytest.mark.parametrize("name", EVERYTHING)
def test_every_argument_is_described(name):
    thing = EVERYTHING[name]
    assert inspect.getdoc(thing)
    function = thing.__init__ if inspect.isclass(thing) else thing
    if inspect.isfunction(function) or inspect.ismethod(function):
        arguments = [key for key in inspect.signature(function).parameters if key != "self"]
        assert [key for key in arguments if f"{key}:" not in inspect.getdoc(thing)] == []


@pytest.mark.parametrize("name", NAMES)
def test_every_public_name_has_an_example(name):
    assert ">>>" in NAMES[name].__doc__
    if inspect.isfunction(NAMES[name]) and NAMES[name].__annotations__["return"] not in (
        None,
        "None",
    ):
        assert "Returns:" in NAMES[name].__doc__ or "Yields:" in NAMES[name].__doc__


@pytest.mark.parametrize("name", [n for n in EVERYTHING if ">>>" in (EVERYTHING[n].__doc__ or "")])
def test_the_example_runs(name):
    shutil.copytree(ROOT / "hparams", "hparams")
    names = {"tfseq": tfseq, "np": np, "tf": tf, "keras": tf.keras}
    example = doctest.DocTestParser().get_doctest(EVERYTHING[name].__doc__, names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
