"""A program written against a release keeps working: its surface may only grow."""

import json

import pytest
import surface
from helpers import ROOT

from tfseq.plan.batching import BATCHINGS
from tfseq.sources import DATA_TYPES

RELEASES = sorted(ROOT.glob("tests/fixtures/surface-*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def still_takes(now, before):
    """Whether every call that suited the arguments `before` means the same `now`."""
    if before is None:
        return now is None
    positional = [row for row in before if row[1] != "KEYWORD_ONLY"]
    added = [row for row in now if row not in before]
    return (
        [row for row in now if row[1] != "KEYWORD_ONLY"][: len(positional)] == positional
        and all(row in now for row in before)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_there_is_a_release_to_compare_with():
    assert RELEASES


def test_names_and_arguments_stay(released):
    now = surface.names()
    assert [name for name in released["names"] if name not in now] == []
    assert [
        name for name, was in released["names"].items() if not still_takes(now[name], was)
    ] == []


def test_hparams_and_their_defaults_stay(released):
    now = surface.defaults(DATA_TYPES, BATCHINGS)
    assert {key: now.get(key) for key in released["defaults"]} == released["defaults"]


def test_flags_stay(released):
    now = surface.flags()
    for command, flags in released["flags"].items():
        assert set(flags) <= set(now[command]), command


@pytest.mark.parametrize(
    ("now", "is_fine"),
    [
        (lambda a, b=1, c=2: None, True),
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=2: None, False),
        (lambda a, c=2, b=1: None, False),
        (lambda x, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_the_comparison_tells_growth_from_a_break(now, is_fine):
    before = surface.arguments(lambda a, b=1: None)
    assert still_takes(surface.arguments(now), before) is is_fine
