"""Every subcommand but `convert`."""

import itertools
import json
import shutil
from pathlib import Path

import matplotlib.image
import pytest
from helpers import ROOT, command, finish, result, run_python, start_python, text, write

import tfseq

COMMANDS = ["inspect", "peek", "vocab", "prepare", "convert", "cache"]
LINES = ["a b zebra", "c zebra yak", "a", "a b c d e f g h", "zebra"]


def hparams(content=LINES, dataset=None, **top):
    own = {"type": "MonoTextData", "dataset": text(content, **dataset or {}), "shuffle": False}
    return write("data.json", json.dumps(own | top))


def test_inspect(capsys):
    file = hparams(dataset={"max_seq_length": 3, "length_filter_mode": "discard"})
    found = result(capsys, "inspect", file)
    assert found["report"]["dropped"] == {"dataset.max_seq_length": 1}
    assert (found["lengths"][""]["min"], found["lengths"][""]["max"]) == (3, 5)
    assert list(found["unknown_words"][""].items()) == [("zebra", 3), ("yak", 1)]
    code, out, _ = command(capsys, "inspect", file)
    assert code == 0
    assert ["dropped", "by", "dataset.max_seq_length", "1"] in map(str.split, out.splitlines())


def test_a_suggestion_pads_as_it_says(capsys):
    lines = [" ".join("a" * (1 + 7 * i % 50)) for i in range(600)]
    found = result(capsys, "inspect", hparams(lines))
    assert len(found["suggestions"]) == 4
    for suggestion in found["suggestions"]:
        report = tfseq.build(hparams(lines, shuffle=True, seed=0, **suggestion["hparams"])).report()
        assert (suggestion["padding"], suggestion["batches"]) == (report.padding, report.batches)
        assert report.padding < found["report"]["padding"]


def test_inspect_names_a_few_examples_or_all(capsys):
    file = hparams(["a", *["a b c"] * 5], {"max_seq_length": 2})
    few, every = (command(capsys, "inspect", file, *flag)[1] for flag in ([], ["--all-names"]))
    assert "Cut (--all-names lists all 5)" in few
    [names] = tfseq.build(file).report(max_names=None).cut_names.values()
    assert [name in few for name in names] == [True, True, True, False, False]
    assert all(name in every for name in names)
    assert "--all-names" not in every


def test_inspect_shows_a_warning_once(capsys):
    file = hparams(["zebra"])
    _, out, err = command(capsys, "inspect", file)
    assert (out + err).count("No token") == 1
    assert "No token" in result(capsys, "inspect", file)["report"]["warnings"][0]


def test_inspect_suggests_nothing_that_a_transformation_refuses(capsys):
    found = result(capsys, "inspect", ROOT / "hparams/speech_recognition.yaml")["suggestions"]
    types = [each["hparams"].get("batching", {}).get("type", "examples") for each in found]
    assert types == ["examples", "tokens", "tokens"]


def test_plot(capsys):
    assert command(capsys, "inspect", hparams(dataset={"data_name": "$x^$"}), "--plot")[0] == 0
    assert matplotlib.image.imread("inspect.png").std() > 0.05


def test_peek_decodes(capsys):
    file = hparams(batch_size=2, outputs=["text_ids", "length"])
    first, second = result(capsys, "peek", file, "--batches", 2, "--rows", 1)["batches"]
    ids = {"dtype": "int64", "shape": [2, 5], "rows": [[1, 4, 5, 3, 2]], "decoded": ["a b <UNK>"]}
    assert first["text_ids"] == ids
    assert second["length"]["rows"] == [3]
    assert "a b <UNK>" in command(capsys, "peek", file)[1]


@pytest.mark.tensorflow
def test_peek_shows_the_same_on_both_routes(capsys):
    planned, streamed = (
        result(capsys, "peek", hparams(route=route)) for route in ("planned", "streamed")
    )
    assert planned == streamed
    assert planned["batches"][0]["text"]["dtype"] == "string"


@pytest.mark.tensorflow
@pytest.mark.parametrize("file", sorted(ROOT.glob("hparams/*.yaml")), ids=lambda path: path.stem)
def test_every_ready_file_can_be_shown(capsys, file):
    for name, heading in (("inspect", "kept"), ("peek", "Batch 0")):
        code, out, err = command(capsys, name, file)
        assert (code, heading in out) == (0, True), err


def test_users_text_stays_text(capsys):
    file = hparams(["[bold]a[/bold] \x1b[31m :smile:"], {"data_name": "[red]"})
    with pytest.warns(UserWarning, match="No token"):
        tfseq.build(file)
    for name in ("inspect", "peek"):
        _, out, err = command(capsys, name, file)
        assert all(part in out for part in ("[bold]a[/bold]", r"\x1b[31m", ":smile:", "[red]"))
        assert "\x1b" not in out + err
        assert err.startswith("tfseq: warning: No token")


def test_vocab_from_files(capsys):
    arguments = ["vocab", write("a.txt", ["B b c", "a b C"]), "--output", "v.txt", "--lowercase"]
    assert result(capsys, *arguments, "--min-count", 2) == {"sizes": {"v.txt": 6}}
    assert Path("v.txt").read_text() == "b\nc\n"
    assert command(capsys, *arguments) == (
        1,
        "",
        "tfseq: error: v.txt exists; --force replaces it\n",
    )
    assert command(capsys, *arguments, "--force", "--max-size", 6, "--reserve", "<MASK>")[0] == 0
    assert Path("v.txt").read_text() == "<MASK>\nb\n"


def test_vocab_from_hparams_follows_what_is_shared(capsys):
    source = {"files": "s.txt", "vocab_file": "v.txt", "delimiter": ","}
    target = {"files": "t.txt", "vocab_share": True, "processing_share": True}
    own = {"type": "PairedTextData", "source_dataset": source, "target_dataset": target}
    write("data/s.txt", ["a,b"]), write("data/t.txt", ["c,b"])
    assert command(capsys, "vocab", write("data/pair.json", json.dumps(own)))[0] == 0
    assert Path("data/v.txt").read_text() == "b\na\nc\n"


def test_prepare_then_list_and_clear(capsys):
    def states(*arguments):
        entries = result(capsys, "cache", *arguments, "--cache-dir", "cache")["entries"]
        return [entry["state"] for entry in entries]

    assert result(capsys, "prepare", hparams(cache_dir="cache", batch_size=2))["batches"] == 3
    write("cache/notes.tfseq", "not an entry")
    assert states("list") == ["ready"] * 2
    assert states("clear", "--stale") == []
    assert "text.txt" in command(capsys, "cache", "list", "--cache-dir", "cache")[1]
    write("text.txt", ["a"])
    assert states("list") == ["stale"] * 2
    assert states("clear") == ["cleared"] * 2
    assert [path.name for path in Path("cache").glob("*.tfseq")] == ["notes.tfseq"]
    assert result(capsys, "cache", "list")["entries"] == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "COMMAND"),
        (["inspect"], 2, "HPARAMS"),
        (["peek", "data.json", "--rows", "-1"], 2, "--rows"),
        (["inspect", "absent.yaml"], 1, "absent.yaml: no such file"),
        (["prepare", "data.json"], 1, "nearest valid key is 'batch_size'"),
        (["vocab", "text.txt"], 1, "--output"),
        (["convert", "data.json", "out.bin"], 1, "--to"),
        (["cache", "list", "--cache-dir", "absent"], 1, "absent"),
        (["cache", "list", "--verbosity=loud"], 2, "--verbosity=loud"),
        (["cache", "list", "--flagfile"], 2, "--flagfile with no argument"),
        (["cache", "list", "--flagfile=absent.flags"], 2, "absent.flags"),
        (["--flagfile=binary.flags", "cache", "list"], 2, "--flagfile needs a text file"),
        (["cache", "list", "--flagfile=unknown.flags"], 2, "unrecognized arguments: --fresh"),
    ],
)
def test_an_error_is_one_line(capsys, arguments, code, message):
    hparams(batchsize=3)
    write("binary.flags", b"\xff\xfe\x00")
    write("unknown.flags", ["--fresh"])
    found, out, err = command(capsys, *arguments)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert message in err


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(capsys, name):
    code, out, _ = command(capsys, name, "--help")
    assert code == 0
    assert f"examples:\n  tfseq {name}" in out
    assert "--flagfile FILE" in out
    assert "--verbosity VERBOSITY" in out


@pytest.mark.parametrize(
    ("line", "rows"),
    [
        ("peek data.json --flagfile=peek.flags", 1),
        ("--flagfile peek.flags peek data.json", 1),
        ("--flagfile=peek.flags --verbosity 0 peek data.json --rows 3", 3),
        ("peek data.json --rows 3 --flagfile=peek.flags", 1),
    ],
)
def test_a_flagfile_gives_flags_and_the_last_value_wins(capsys, line, rows):
    hparams(batch_size=3)
    write("peek.flags", ["# A comment", "--rows=1", "", "--flagfile=more.flags"])
    write("more.flags", ["--batches=2"])
    first, _ = result(capsys, *line.split())["batches"]
    assert len(first["length"]["rows"]) == rows


def test_verbosity_governs_the_log_of_each_call(capsys, caplog, monkeypatch):
    def logs_progress(line):
        caplog.clear()
        assert command(capsys, *line.split())[0] == 0
        return any(message.startswith("Preparing") for message in caplog.messages)

    hparams()
    clock = itertools.count(step=100)  # progress is logged only when reading takes long
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    assert not logs_progress("prepare data.json --verbosity=-1")
    assert logs_progress("prepare data.json")
    assert not logs_progress("--verbosity -1 prepare data.json")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert not logs_progress("prepare data.json")
    assert logs_progress("prepare data.json -v 0")


def test_the_verbosity_of_errors_hides_warnings(capsys):
    file = hparams(["zebra yak"])
    assert command(capsys, "prepare", file, "--verbosity=-1")[2].startswith("tfseq: warning: ")
    assert command(capsys, "prepare", file, "--verbosity=-2")[2] == ""


def test_text_arrays_and_audio_load_no_tensorflow():
    script = """
        import sys
        from tfseq.cli.main import main
        for line in ("inspect data.json --plot", "prepare data.json", "cache list",
                     "vocab text.txt --output v.txt", "inspect hparams/speech_recognition.yaml",
                     "peek data.json", "convert data.json a.ctf", "peek hparams/htk_frames.yaml",
                     "convert hparams/speech_recognition.yaml a.msgpack"):
            assert main(line.split()) == 0
        assert "tensorflow" not in sys.modules
    """
    hparams()
    shutil.copytree(ROOT / "hparams", "hparams")
    assert "Suggested batchings" in run_python(script)


def test_the_module_runs_and_sets_the_exit_code():
    script = "import runpy; runpy.run_module('tfseq', run_name='__main__')"
    code, out, err = finish(start_python(script, "peek", "absent.yaml"))
    assert (code, out, err) == (1, "", "tfseq: error: absent.yaml: no such file\n")
