import re

import pytest
from helpers import run_example


@pytest.mark.keras3
@pytest.mark.program
def test_the_chat_model_trains_and_answers():
    output = run_example("chat.py", "--epochs", 1, "--length", 64, "--ask", "And coal?")
    assert float(re.findall(r"accuracy: ([\d.]+)%", output)[-1]) > 10
    assert re.search(r"And coal\? -> '.*'", output)
