import re
from pathlib import Path

import pytest
from helpers import run_example

RESULT = r"Word error rate: ([\d.]+)% of 24 words, median loss (\S+), in 24 of 24 "


@pytest.mark.keras3
@pytest.mark.program
def test_the_recogniser_learns_and_scores_alike_at_any_batch_size():
    sizes = ("--test_batch_size", 1, "--test_batch_size", 60)
    output = run_example("recogniser.py", "--epochs", 3, "--output", "found.txt", *sizes)
    (rate, loss), (other_rate, other_loss) = re.findall(RESULT, output)
    assert float(rate) == float(other_rate) < 20
    assert float(loss) == pytest.approx(float(other_loss), abs=2e-4)
    lines = [line.split() for line in Path("found.txt").read_text().splitlines()]
    wrong = sum(words != [key.split("_")[0]] for key, *words in lines)
    assert 100 * wrong / len(lines) == pytest.approx(float(rate), abs=0.1)
