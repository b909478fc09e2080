import re

import pytest
from helpers import run_example


@pytest.mark.keras3
@pytest.mark.program
def test_the_tagger_trains_and_tags_words_across_windows():
    output = run_example("tagging.py", "--epochs", 1, "--length", 5)
    assert float(re.findall(r"accuracy: ([\d.]+)%", output)[-1]) > 90
    tagged = re.findall(r"\('(\w+)', '([\w-]+)'\)", output.splitlines()[-1])
    assert [word for word, _ in tagged] == ["Paris", "met", "Ada", "Lovelace", "in", "Paris"]
    assert tagged[1:4] == [("met", "O"), ("Ada", "B-PER"), ("Lovelace", "I-PER")]
