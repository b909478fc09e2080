import re

import pytest
from helpers import run_example


@pytest.mark.keras3
@pytest.mark.program
def test_the_state_is_carried_and_reset():
    output = run_example("stateful_rnn.py", "--epochs", 2)
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 98
