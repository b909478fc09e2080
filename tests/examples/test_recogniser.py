import re

import pytest
from helpers import run_example


@pytest.mark.keras3
def test_the_recogniser_learns():
    output = run_example("recogniser.py", "--epochs", 8)
    assert float(re.search(r"Held-out accuracy: ([\d.]+)% of 24 ", output)[1]) > 80
