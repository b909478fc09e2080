import configparser

from helpers import ROOT
from packaging.requirements import Requirement


def requirements(text):
    lines = [line.strip() for line in text.splitlines()]
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def versions(requirements, operator):
    return {r.name: s.version for r in requirements for s in r.specifier if s.operator == operator}


def test_the_legacy_environment_pins_every_floor():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [text for name, text in setup["options.extras_require"].items() if name != "dev"]
    allowed = requirements("\n".join([setup["options"]["install_requires"], *extras]))
    pinned = requirements((ROOT / ".ci/lowest-versions.txt").read_text())
    floors = versions(allowed, ">=")
    assert versions(pinned, "==") == floors
    assert {r.name for r in allowed} - set(floors) <= {"kaldi-native-io"}  # only tests use it
