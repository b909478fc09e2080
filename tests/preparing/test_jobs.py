"""Shares, reruns, and what all slices have to agree on: classes, splits and vocabularies."""

import json
import os
import random
import signal
import time
from pathlib import Path

import pytest
from helpers import command, finish, start_python, write
from prepared import content, examples, prepare, refusal, run

import tfseq

ROWS = 80
SLICES = ("--shard-mb", 400 / 2**20)


def reviews(labels=None, **top):
    """A table of texts and labels, in which the label "rare" is only near the end."""
    draw = random.Random(0)
    labels = labels or [*draw.choices(["10", "9", "good"], k=ROWS - 6), *["rare"] * 6]
    rows = [f"{' '.join(draw.choices('abcde', k=3))} w{n},{labels[n]}\n" for n in range(ROWS)]
    write("rows.csv", "text,label\n" + "".join(rows))
    write("vocab.txt", "a\nb\nc\n")
    text = {"files": "rows.csv", "column": "text", "vocab_file": "vocab.txt"}
    label = {"files": "rows.csv", "column": "label", "data_type": "label", "data_name": "label"}
    datasets = [text, label | {"classes_file": "classes.json"}]
    return {"type": "MultiAlignedData", "datasets": datasets, **top}


def classes():
    return json.loads(Path("classes.json").read_text())["classes"]


def test_shares_in_any_order_and_done_twice_give_the_bytes_of_one_process():
    hparams = reviews()
    shards = prepare(hparams, *SLICES, output="whole")["made"]
    assert classes() == ["9", "10", "good", "rare"]
    Path("classes.json").unlink()
    made = [prepare(hparams, *SLICES, "--shard", share)["made"] for share in ("2/3", "0/3", "2/3")]
    assert made[2] == 0 < min(made[:2])
    missing = f"{shards - sum(made)} of {shards} shards are missing, first number 1"
    assert missing in refusal(hparams, *SLICES, "--finish")
    assert not Path("out/corpus.json").exists()
    prepare(hparams, *SLICES, "--shard", "1/3")
    assert prepare(hparams, *SLICES, "--finish")["corpora"][0]["examples"] == ROWS
    assert content("out") == content("whole")
    assert examples({"corpus": "out"}) == examples(hparams)


def test_a_rerun_makes_only_what_is_missing_and_clears_what_a_kill_has_left():
    hparams = reviews()
    prepare(hparams, *SLICES)
    whole = content("out")
    assert prepare(hparams | {"batch_size": 3}, *SLICES)["made"] == 0
    Path("out/shard-000000.json").unlink()
    os.truncate("out/shard-000002.arrow", 10)
    write("out/shard-000002.arrow.1f.unfinished", "half")
    write("out/README", "mine")
    assert prepare(hparams, *SLICES)["made"] == 2
    assert content("out") == whole | {"README": b"mine"}


CHANGES = {
    "file": lambda _: write("rows.csv", "text,label\na,9\n"),
    "vocabulary": lambda _: write("vocab.txt", "c\nb\na\n"),
    "hparam": lambda hparams: hparams["datasets"][0].update(eos_token=""),
    "splits": lambda hparams: hparams.update(splits={"train": 0.5, "val": 0.5}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_of_other_input_is_kept_and_a_finished_corpus_needs_force(change):
    hparams = reviews()
    prepare(hparams, *SLICES)
    before = content("out")
    CHANGES[change](hparams)
    assert "--force replaces it" in refusal(hparams, *SLICES)
    assert "were made from other files" in refusal(hparams, *SLICES, "--force", "--finish")
    assert content("out") == before
    prepare(hparams, *SLICES, "--force")
    prepare(hparams, *SLICES, output="fresh")
    assert content("out") == content("fresh") != before


@pytest.mark.parametrize("top", [{}, {"stratify_by": "label"}])
def test_fractions_and_classes_are_those_of_one_process(top):
    hparams = reviews(splits={"train": 0.7, "val": 0.3}, **top)
    prepare(hparams, *SLICES)
    assert classes() == ["9", "10", "good", "rare"]
    for split in ("train", "val"):
        assert examples({"corpus": "out", "split": split}) == examples(hparams | {"split": split})


def test_labels_that_differ_in_case_are_refused_across_slices():
    message = refusal(reviews(["good"] * (ROWS - 1) + ["Good"]), *SLICES)
    assert f"rows.csv, line {ROWS + 1}: the labels 'Good' and 'good' differ only in case" in message


def test_a_label_that_train_lacks_is_refused():
    hparams = reviews([f"class{n}" for n in range(ROWS)], splits={"train": 0.7, "val": 0.3})
    assert "no example of train has the label" in refusal(hparams, *SLICES)
    assert not Path("classes.json").exists()


def test_splits_with_files_of_their_own_get_a_folder_each_and_the_classes_of_train():
    write("train.txt", "b\na\n")
    write("val.txt", "b\n")
    dataset = {"files": "{split}.txt", "data_type": "label", "classes_file": "classes.json"}
    hparams = {"type": "ScalarData", "dataset": dataset, "splits": ["val", "train"]}
    assert "Prepare train first" in refusal(hparams, "--split", "val")
    prepare(hparams)
    assert examples({"corpus": "out/val"}) == [{"data": 1}]
    assert examples({"corpus": "out/train"}) == [{"data": 1}, {"data": 0}]


@pytest.mark.parametrize(
    "top",
    [
        {},
        {"splits": {"train": 0.7, "val": 0.3}},
        {"splits": {"train": 0.7, "val": 0.3}, "stratify_by": "label"},
    ],
)
def test_a_vocabulary_that_is_counted_in_shares_is_that_of_one_process(top):
    hparams = reviews(**top)
    hparams["datasets"][0]["vocab_has_counts"] = True
    tfseq.build_vocab(hparams)
    expected = Path("vocab.txt").read_text()
    assert (expected.count("w") == ROWS) == (not top)
    Path("vocab.txt").unlink()
    flags = (*SLICES, "--work-dir", "counts")
    assert run("vocab", hparams, *flags, "--shard", "1/2")[0] == 0
    assert "word counts are missing" in run("vocab", hparams, *flags, "--finish")[2]
    assert run("vocab", hparams, *flags, "--shard", "0/2")[0] == 0
    assert run("vocab", hparams, *flags, "--finish")[0] == 0
    assert Path("vocab.txt").read_text() == expected


def test_the_words_of_plain_files_are_added_up_over_slices(capsys):
    write("a.txt", "x y\n" * 5 + "z\n" * 9)
    write("b.txt", "y y y y y once\n")
    flags = ("--output", "v.txt", "--min-count", 2, "--processes", 1, "--shard-mb", 10 / 2**20)
    assert command(capsys, "vocab", "a.txt", "b.txt", *flags)[0] == 0
    assert Path("v.txt").read_text() == "y\nz\nx\n"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (("prepare", "--shard", "0/2"), "--shard needs --output"),
        (("prepare", "--output", "out", "--shard", "2/2"), "from 0 to N - 1"),
        (("prepare", "--output", "out", "--shard", "0/2", "--finish"), "not allowed with"),
        (("prepare", "--output", "out", "--processes", "0"), "invalid positive_count"),
        (("prepare", "--output", "out", "--shard-mb", "nan"), "invalid megabytes"),
        (("prepare", "--output", "task.json"), "is a file, but a folder is needed"),
        (("prepare", "--output", "out/{split}"), "which needs 'splits'"),
        (("vocab", "--force", "--shard", "0/2"), "need a --work-dir"),
    ],
)
def test_flags_that_do_not_fit_are_refused(capsys, flags, problem):
    write("task.json", json.dumps(reviews()))
    code, _, errors = command(capsys, flags[0], "task.json", *flags[1:])
    assert code
    assert problem in errors


@pytest.mark.keras3  # it is slow, and once is enough
def test_processes_go_on_after_a_kill_and_give_the_bytes_of_one(monkeypatch):
    write(
        "gate.py",
        "import os, time\n"
        "def waits(text):\n"
        "    while text.endswith('w70') and os.path.exists('closed'):\n"
        "        time.sleep(0.01)\n"
        "    return text\n",
    )
    monkeypatch.syspath_prepend(os.getcwd())
    hparams = reviews()
    hparams["datasets"][0]["preprocess"] = "gate.waits"
    flags = (*SLICES, "--allow-code")
    shards = prepare(hparams, *flags, output="whole")["made"]

    write("closed", "")
    script = "import sys; from tfseq.cli.main import main; sys.exit(main())"
    arguments = ("prepare", "task.json", "--output", "out", "--processes", 2, *flags)
    process = start_python(script, *arguments)
    deadline = time.monotonic() + 120
    while len(list(Path().glob("out/shard-*.json"))) < shards - 1 and time.monotonic() < deadline:
        assert process.poll() is None, finish(process)
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    finish(process)  # this would hang if a worker lived on, since they share its output
    Path("closed").unlink()
    assert prepare(hparams, *flags)["made"] == 1
    assert content("out") == content("whole")
