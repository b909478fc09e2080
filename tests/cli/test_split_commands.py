"""The commands, given hparams with splits."""

import sys

import pytest
import yaml
from helpers import command, flat, result, text, write

import tfseq


@pytest.fixture
def task():
    write("train.txt", ["a b", "c", "d"])
    write("val.txt", ["c ", "a b", "a z", "c"])
    write("test.txt", ["e"])
    hparams = {"type": "MonoTextData", "dataset": text([]) | {"files": "{split}.txt"}}
    return write("task.yaml", yaml.safe_dump(hparams | {"splits": ["train", "val", "test"]}))


@pytest.fixture
def divided():
    hparams = {"type": "MonoTextData", "dataset": text([f"a w{n}" for n in range(20)])}
    return write("task.yaml", yaml.safe_dump(hparams | {"splits": {"train": 0.7, "val": 0.3}}))


def test_inspect_sets_splits_side_by_side_and_counts_their_overlap(capsys, task):
    found = result(capsys, "inspect", task)
    assert [each["also_in_train"] for each in found["splits"].values()] == [None, 3, 0]
    assert found["report"]["examples"] == 3
    rows = [line.split() for line in command(capsys, "inspect", task)[1].splitlines()]
    assert ["train", "val", "test"] in rows
    assert ["examples", "3", "4", "1"] in rows
    assert ["also", "in", "train", "3", "0"] in rows


def test_split_chooses_one(capsys, task):
    found = result(capsys, "inspect", task, "--split", "val")
    assert (found["report"]["examples"], found["splits"]) == (4, {})
    [batch] = result(capsys, "peek", task, "--split", "test")["batches"]
    assert batch["text_ids"]["decoded"] == ["e"]
    assert result(capsys, "prepare", task)["examples"] == 8
    assert result(capsys, "prepare", task, "--split", "val")["examples"] == 4
    assert result(capsys, "convert", task, "val.ctf", "--split", "val")["examples"] == 4


def test_commands_see_only_a_fractions_own_examples(capsys, divided):
    val = tfseq.build_splits(divided)["val"]
    words = {row[2] for row in flat(val.batches(), "text")}
    assert set(result(capsys, "inspect", divided, "--split", "val")["unknown_words"][""]) == words
    assert result(capsys, "convert", divided, "v.ctf", "--split", "val")["examples"] == len(words)
    assert result(capsys, "inspect", divided)["splits"]["val"]["also_in_train"] == 0


def test_a_wrong_split_is_one_line(capsys, task):
    code, _, err = command(capsys, "peek", task, "--split", "dev")
    assert code == 1
    assert "task.yaml: Hparam 'split' must be one of 'train', 'val', 'test', not 'dev'" in err
    write("plain.yaml", "type: ScalarData")
    assert "needs the hparam 'splits'" in command(capsys, "peek", "plain.yaml", "--split", "a")[2]


@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_inspect_shows_the_shares_of_a_mixture(capsys, task, mix):
    member = {"type": "MonoTextData", "dataset": text([]) | {"files": "{split}.txt"}}
    hparams = {"type": "MixedData", "mix": mix, "builders": [member, member], "weights": [1, 2]}
    write(task, yaml.safe_dump(hparams | {"splits": ["train", "val"], "batch_size": 1}))
    rows = [line.split() for line in command(capsys, "inspect", task)[1].splitlines()]
    assert ["examples", "6", "8"] in rows
    assert ["builder", mix, "share", "asked", "passes"] in rows
    assert ["builders[1]", "4", "66.7%", "66.7%", "1.33"] in rows


def test_inspect_lists_no_unknown_words_of_a_tokenizer(capsys, task):
    pytest.importorskip("sentencepiece")
    dataset = {"files": "{split}.txt", "tokenizer": "subwords.model"}
    hparams = {"type": "MonoTextData", "dataset": dataset, "splits": ["train", "val"]}
    result(capsys, "vocab", write(task, yaml.safe_dump(hparams)))
    found = result(capsys, "inspect", task, "--split", "val")
    assert found["report"]["unknown_rate"] > 0  # only val has a z
    assert found["unknown_words"] == {}


def test_allow_code_finds_a_module_in_the_working_folder(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    write("cleaning_of_lines.py", "def clean(line):\n    return None if line == 'b' else line\n")
    dataset = text(["a", "b"], preprocess="cleaning_of_lines.clean")
    task = write("task.yaml", yaml.safe_dump({"type": "MonoTextData", "dataset": dataset}))
    assert "--allow-code" in command(capsys, "inspect", task)[2]
    assert result(capsys, "inspect", task, "--allow-code")["report"]["kept"] == 1
