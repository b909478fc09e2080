import json
import os
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, finish, flat, start_python, text, write

import tfseq
from tfseq.cli.main import main
from tfseq.io.files import File
from tfseq.store.cache import Store
from tfseq.warning_log import warn

IDS = [[1, 4, 5, 2], [1, 6, 2, 0]]
PREPARE = """
    import tfseq
    dataset = {"files": "text.txt", "vocab_file": "text.vocab"}
    data = tfseq.MonoTextData({"dataset": dataset, "cache_dir": "cache"})
    print(data.report().datasets[""].tokens)
"""


@pytest.fixture
def dataset():
    return text(["a b", "c"])


def ids(dataset, cache_dir="cache"):
    data = tfseq.MonoTextData({"dataset": dataset, "cache_dir": cache_dir, "shuffle": False})
    return flat(data.batches(), "text_ids")


def entries(folder="cache"):
    """Each entry with what tells it from a rewritten one."""
    return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in Path(folder).rglob("*.tfseq")}


def large_text():
    return text("a b c d e f g h unknown\n" * 1_500_000), 1_500_000 * 11


def test_a_second_start_reuses_the_entry_whatever_the_vocabulary(dataset):
    assert ids(dataset) == IDS
    before = entries()
    assert ids(dataset) == IDS
    assert entries() == before
    other = {"vocab_file": write("other.vocab", ["c", "a"]), "max_seq_length": 1, "bos_token": ""}
    assert ids(dataset | other) == [[5, 2], [4, 2]]
    assert len(before) == 2  # the text's codes, and their ids
    assert entries().items() > before.items()


def test_a_changed_vocabulary_replaces_the_ids(dataset):
    ids(dataset)
    write("text.vocab", ["c", "b", "a"])
    assert ids(dataset) == [[1, 6, 5, 2], [1, 4, 2, 0]]
    assert len(entries()) == 2


def test_a_change_that_keeps_size_and_time_is_noticed(dataset):
    ids(dataset)
    old = os.stat("text.txt")
    write("text.txt", ["c", "b a"])
    os.utime("text.txt", ns=(old.st_atime_ns, old.st_mtime_ns))
    assert ids(dataset) == [[1, 6, 2, 0], [1, 5, 4, 2]]
    assert len(entries()) == 2


def test_hosts_with_other_inodes_share_entries_of_the_same_content(dataset, monkeypatch, capsys):
    def mount(inode):
        times = {"modified_ns": 1, "changed_ns": 1}
        monkeypatch.setattr(File, "stamp", lambda file: replace(stamp(file), inode=inode, **times))

    stamp = File.stamp
    mount(inode=1)
    ids(dataset)
    before = entries()
    mount(inode=2)
    assert ids(dataset) == IDS
    assert entries() == before
    main(["cache", "list", "--cache-dir", "cache", "--json", "--stale"])
    assert json.loads(capsys.readouterr().out)["entries"] == []
    write("text.txt", ["c", "b a"])  # another file, of the same size and times
    assert ids(dataset) == [[1, 6, 2, 0], [1, 5, 4, 2]]


def test_a_warning_from_preparation_is_given_again_on_a_cache_hit():
    hparams = {"dataset": text(["a", "b \0"]), "cache_dir": "cache"}
    seen = []
    for _ in range(2):
        with pytest.warns(UserWarning, match="line 2: holds a NUL") as caught:
            data = tfseq.MonoTextData(hparams)
        assert list(data.report().warnings) == [str(warning.message) for warning in caught]
        seen.append(entries())
    assert seen[0] == seen[1]


def test_a_warning_outlasts_an_interruption(monkeypatch):
    monkeypatch.setattr("tfseq.store.cache._LEAST_RUN_SECONDS", 0)
    converted = []

    def convert(blocks):
        for block in blocks:
            converted.append(block)
            if block == 0:
                warn("the first block is odd")
                time.sleep(0.01)  # outlasts the run, so that a mark follows
            if converted == [0, 1]:
                raise KeyboardInterrupt
            yield "values", np.array([block])

    def load():
        kept = Store(Path("cache"), 1).open([File(name)])
        return kept.load_blocks("recipe", lambda: range(2), convert, lambda _: None)

    name = write("input", "x")
    with pytest.raises(KeyboardInterrupt):
        load()
    with pytest.warns(UserWarning, match="first block"):
        assert load()["values"].tolist() == [0, 1]
    assert converted == [0, 1, 1]


def test_another_tokenisation_is_prepared_anew(dataset):
    ids(dataset)
    assert ids(dataset | {"delimiter": ","}) == [[1, 3, 2], [1, 6, 2]]
    with pytest.raises(ValueError, match="max_line_bytes"):
        ids(dataset | {"max_line_bytes": 2})


@pytest.mark.parametrize("which", [0, 1])
def test_any_damage_is_repaired(dataset, which):
    ids(dataset)
    entry = sorted(entries())[which]
    whole = entry.read_bytes()
    flips = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(0, len(whole), 8)]
    for damaged in [b"", whole[:5], whole[:-1], whole + b"x", *flips]:
        entry.write_bytes(damaged)
        tfseq.MonoTextData({"dataset": dataset, "cache_dir": "cache"})
        assert entry.read_bytes() == whole


@pytest.mark.parametrize(
    "fixture", sorted(ROOT.glob("tests/fixtures/store-*.tfseq")), ids=lambda p: p.name
)
def test_an_entry_of_other_files_or_an_earlier_version_is_rebuilt(dataset, fixture):
    ids(dataset)
    fresh = {entry: entry.read_bytes() for entry in entries()}
    for entry in fresh:
        shutil.copyfile(fixture, entry)
    assert ids(dataset) == IDS
    assert {entry: entry.read_bytes() for entry in entries()} == fresh


def test_the_command_calls_an_entry_of_an_earlier_version_stale(capsys):
    # The second was made from a URL, which a listing takes to be unchanged.
    os.mkdir("cache")
    for version in "12":
        fixture = ROOT / f"tests/fixtures/store-{version}.tfseq"
        shutil.copyfile(fixture, f"cache/{version * 32}.tfseq")
    main(["cache", "list", "--cache-dir", "cache", "--json"])
    listed = json.loads(capsys.readouterr().out)["entries"]
    states = [(entry["state"], entry["files"]) for entry in listed]
    assert states == [("stale", []), ("ready", ["file:///corpus/text.txt"])]


def test_by_default_only_a_large_corpus_is_kept_and_never_beside_the_data(dataset):
    assert ids(dataset, None) == IDS
    assert not entries(".")
    large, _ = large_text()
    tfseq.MonoTextData({"dataset": large, "cache_dir": False})
    assert not entries(".")
    tfseq.MonoTextData({"dataset": large})
    assert len(entries("user-cache")) == 2
    assert sorted(os.listdir()) == ["text.txt", "text.vocab", "user-cache"]


def test_a_folder_that_cannot_be_written(dataset):
    write("user-cache", "a file is in the way")
    with pytest.raises(ValueError, match="'cache_dir'"):
        ids(dataset, "user-cache/inner")
    with pytest.warns(UserWarning, match="holding it in memory"):
        assert tfseq.MonoTextData({"dataset": large_text()[0]}).dataset_size() == 1_500_000


def test_read_only_data_and_a_read_only_cache(dataset, tmp_path):
    for name in ("text.txt", "text.vocab"):
        os.chmod(name, 0o444)
    ids(dataset)
    for path in [tmp_path, tmp_path / "cache", *entries()]:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert ids(dataset) == ids(dataset, None) == IDS
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_bad_input_leaves_no_entry():
    with pytest.raises(ValueError, match="UTF-8"):
        ids(text(b"\xff"))
    assert {path.suffix for path in Path("cache").iterdir()} <= {".lock"}


@pytest.mark.program
def test_two_processes_prepare_at_once():
    _, tokens = large_text()
    for process in [start_python(PREPARE), start_python(PREPARE)]:
        assert finish(process) == (0, f"{tokens}\n", "")
    assert len(entries()) == 2


@pytest.mark.program
def test_a_kill_half_way_does_no_harm():
    _, tokens = large_text()
    process = start_python(PREPARE)
    while not list(Path("cache").glob("*.unfinished")) and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    finish(process)
    assert not entries()
    assert finish(start_python(PREPARE)) == (0, f"{tokens}\n", "")
    assert not list(Path("cache").glob("*.unfinished"))


@pytest.mark.parametrize("delimiter", [" ", None, "", "::"])
@pytest.mark.program
def test_preparation_goes_on_after_a_kill_and_gives_the_same_entries(delimiter, caplog):
    between = delimiter or " "
    lines = (between.join(["a", f"é{i // 9}", f"w{i % 997}", "b" * 20]) for i in range(250_000))
    dataset = text(lines, delimiter=delimiter)
    dies_after_a_mark = f"""
        import numpy, os, signal, tfseq
        from tfseq.store import cache as store, cache_file as draft
        store._LEAST_RUN_SECONDS, mark = 0, draft.Draft.mark
        def last_mark(self, blocks):
            mark(self, blocks)
            if blocks >= 2:
                self.extend([("codes", numpy.arange(5000))])
                os.kill(os.getpid(), signal.SIGKILL)
        draft.Draft.mark = last_mark
        tfseq.MonoTextData({{"dataset": {dataset!r}, "cache_dir": "cache"}})
    """
    assert finish(start_python(dies_after_a_mark))[0] == -9
    with caplog.at_level("INFO", "tfseq"):
        for folder in ("cache", "unbroken"):
            tfseq.MonoTextData({"dataset": dataset, "cache_dir": folder})
    assert caplog.text.count("text.txt: going on where it stopped") == 1
    resumed, unbroken = (
        {p.name: p.read_bytes() for p in entries(f)} for f in ("cache", "unbroken")
    )
    assert len(resumed) == 2
    assert resumed == unbroken


def test_a_long_preparation_logs_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("tfseq.store.progress._QUIET_SECONDS", 0)
    with caplog.at_level("INFO", "tfseq"):
        tfseq.MonoTextData({"dataset": large_text()[0]})
    assert re.search(r"Preparing text.txt: \d+ of 34 MB read", caplog.text)
