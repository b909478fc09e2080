import re

import pytest
from helpers import of_lengths, run_example, write


@pytest.mark.keras3
def test_translation_learns():
    output = run_example("translate.py", "--epochs", 3)
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1]) > 90
    assert output.count("\n  -> ") == 4


@pytest.mark.keras3
def test_translation_takes_two_files():
    files = [write(name, "\r\n".join(of_lengths(range(1, 51)))) for name in ("a.txt", "b.txt")]
    output = run_example("translate.py", *files, "--epochs", 1)
    assert "45 read, 45 kept" in output
    assert "9 cut by source_dataset.max_seq_length" in output
