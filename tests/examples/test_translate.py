import re
from pathlib import Path

import pytest
from helpers import run_example, write

pytestmark = pytest.mark.keras3


def lines_of(path):
    return Path(path).read_text("utf-8").splitlines()


@pytest.mark.program
def test_translation_learns_and_its_export_translates():
    sentence = "the small cow hears the old bear"
    output = run_example("translate.py", "--epochs", 3, "--sentence", sentence, "--output", "out")
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) > 90
    assert float(re.search(r"Test: ([\d.]+)%", output)[1]) > 90
    assert output.endswith("-> 'la vaca pequeña oye el oso viejo'\n")

    pairs = zip(lines_of("out/source.txt"), lines_of("out/target.txt"), strict=True)
    tested = list(zip(lines_of("out/test.source"), lines_of("out/test.reference"), strict=True))
    assert len(tested) == len(lines_of("out/test.translation")) > 500
    assert tested == [pair for pair in pairs if pair in tested]  # in file order


@pytest.mark.program
def test_translation_takes_two_files():
    # Line 60 is too long to train on, whichever split it is in.
    sources = [f"number {number}" for number in range(59)] + ["long " * 200]
    files = [write("a.txt", "\r\n".join(sources)), write("b.txt", ["Zahl"] * 60)]
    output = run_example("translate.py", *files, "--epochs", 5, "--output", "out")
    assert "1 dropped by source_dataset.max_seq_length" in output
    assert set(lines_of("out/test.source")) < set(sources)
    assert set(lines_of("out/test.reference")) == {"Zahl"}
