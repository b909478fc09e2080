import importlib.util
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
def test_the_recogniser_learns():
    output = run_example("recogniser.py", "--epochs", 8)
    assert float(re.search(r"Held-out accuracy: ([\d.]+)% of 24 ", output)[1]) > 80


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


@pytest.mark.keras3
def test_the_chat_model_trains_and_answers():
    output = run_example("chat.py", "--epochs", 1, "--length", 64, "--ask", "And coal?")
    assert accuracy_of(output) > 10
    assert re.search(r"And coal\? -> '.*'", output)
