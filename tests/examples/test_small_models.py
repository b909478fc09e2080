import importlib.util
import re

import pytest
from helpers import run_example


def accuracy_of(output):
    return float(re.findall(r"accuracy: ([\d.]+)%", output)[-1])


def test_the_custom_loop_learns():
    assert accuracy_of(run_example("custom_loop.py")) > 90


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_estimator"), reason="needs TensorFlow 2.15"
)
def test_the_estimator_learns():
    output = run_example("estimator.py")
    assert accuracy_of(output) > 90
    assert "Predicted 200 test lines" in output


@pytest.mark.keras3
def test_the_csv_classifier_learns():
    output = run_example("classify_csv.py", "--epochs", 2)
    assert "Classes: ['negative', 'positive']" in output
    assert accuracy_of(output) > 90


@pytest.mark.keras3
def test_the_packed_language_model_learns():
    output = run_example("packed_language_model.py", "--epochs", 2)
    assert float(re.search(r"([\d.]+)% padding", output)[1]) < 3
    perplexity, subwords = re.search(r"perplexity: ([\d.]+) over (\d+)", output).groups()
    assert float(perplexity) < int(subwords) / 10
