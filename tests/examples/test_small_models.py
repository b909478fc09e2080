import importlib.util
import re

import pytest
from helpers import ROOT, run_example, write

import tfseq


def accuracy_of(output):
    return float(re.findall(r"accuracy: ([\d.]+)%", output)[-1])


@pytest.mark.program
def test_the_custom_loop_learns():
    assert accuracy_of(run_example("custom_loop.py")) > 90


@pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_estimator"), reason="needs TensorFlow 2.15"
)
@pytest.mark.program
def test_the_estimator_learns():
    output = run_example("estimator.py")
    assert accuracy_of(output) > 90
    assert "Predicted 200 test lines" in output


@pytest.mark.keras3
@pytest.mark.program
def test_the_csv_classifier_learns():
    output = run_example("classify_csv.py", "--epochs", 2)
    assert "Classes: ['negative', 'positive']" in output
    assert accuracy_of(output) > 90


@pytest.mark.keras3
@pytest.mark.program
def test_the_packed_language_model_learns():
    output = run_example("packed_language_model.py", "--epochs", 2)
    assert float(re.search(r"([\d.]+)% padding", output)[1]) < 3
    perplexity, subwords = re.search(r"perplexity: ([\d.]+) over (\d+)", output).groups()
    assert float(perplexity) < int(subwords) / 10


@pytest.mark.program
def test_the_classifiers_read_the_users_tables(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    shared = importlib.import_module("labelled_texts")
    rows = ["words,kind", *(f"word{number},{'abc'[number % 3]}" for number in range(90))]
    tables = {"train": write("train.csv", rows), "test": write("test.csv", rows[:8])}
    splits = tfseq.build_splits(shared.hparams_of(tables, "words", "kind", "."))
    sizes = {name: data.dataset_size() for name, data in splits.items()}
    assert (sizes["train"] + sizes["val"], sizes["test"]) == (90, 7)
    assert shared.sizes_of(splits["train"]) == (sizes["train"] + 4, 3)
