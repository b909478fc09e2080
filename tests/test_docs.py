"""The manual runs, and says what the code does.

A page's blocks run from top to bottom, in a folder that has a copy of `hparams/`:

- A block under a line such as "`train.en`:" is written to that file.
- Python blocks share their names. A text block right after one is what it prints.
- In a console block, each `$ tfseq` line is run, and the lines under it are what it prints.

In what is printed, "..." stands for anything, and blanks do not count. What `fit` prints is
unsteady, and is not compared.
"""

import csv
import doctest
import functools
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
import yaml
from helpers import ROOT, column, command, write
from hub import ntrex

import tfseq
from tfseq.hparams.limits import LIMITS
from tfseq.plan.batching import BATCHINGS
from tfseq.sources import DATA_TYPES, DataType
from tfseq.sources.ctf.declarations import ctf_stream_options

README, FIRST_STEPS, API = (
    ROOT / "README.md",
    ROOT / "docs/getting-started.md",
    ROOT / "docs/api.md",
)
PAGES = {path: path.read_text("utf-8") for path in [README, *sorted(ROOT.glob("docs/*.md"))]}
HPARAMS = "".join(text for path, text in PAGES.items() if path.name.startswith("hparams"))
SECTIONS = dict(re.findall(r"^#+ (.+)\n((?:(?!#).*\n)*)", HPARAMS, re.MULTILINE))
IN_WORDS = object()
BLOCK = re.compile(
    r"^(?:`(?P<file>[\w./]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<printed>(?:(?!```).*\n)*)```\n)?",
    re.MULTILINE,
)


class Block(NamedTuple):
    file: str
    language: str
    text: str
    printed: str


def blocks(page):
    return [Block(*groups) for groups in BLOCK.findall(PAGES[page])]


def pages_that_run():
    for page in PAGES:
        languages = {block.language for block in blocks(page)}
        if languages & {"python", "console"}:
            marks = [pytest.mark.keras3] if "python" in languages else []
            yield pytest.param(page, id=page.name, marks=marks)


def follow(page, page_blocks, capsys):
    """Do what the blocks say. Yield each output that they show, with the one that was printed."""
    shutil.copytree(ROOT / "hparams", "hparams")
    imports_its_own = re.search(r"^import tfseq$", PAGES[page], re.MULTILINE)
    names = {} if imports_its_own else {"tfseq": tfseq, "np": np, "tf": tf, "keras": tf.keras}
    for number, block in enumerate(page_blocks):
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text, "utf-8")
        elif block.language == "python":
            capsys.readouterr()
            exec(compile(block.text, f"{page.name}, block {number}", "exec"), names)
            if block.printed and ".fit(" not in block.text:
                yield block.printed, capsys.readouterr().out
        elif block.language == "console":
            for line, shown in re.findall(r"^\$ tfseq (.*)\n((?:(?!\$).*\n)*)", block.text, re.M):
                code, out, err = command(capsys, *shlex.split(line))
                assert code == 0, (line, err)
                if shown:
                    yield shown, out


def assert_alike(outputs):
    for shown, printed in outputs:
        # A table's rule is as wide as its cells, which may hold paths.
        shown, printed = (re.sub("─+", "─", text).strip() for text in (shown, printed))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def write_language_tables(sentences, val_lines):
    """The first pages' train.csv and val.csv, from the sentences of each language."""
    for name, lines in (("train", slice(-val_lines)), ("val", slice(-val_lines, None))):
        with open(f"{name}.csv", "w", encoding="utf-8", newline="") as table:
            writer = csv.writer(table)
            writer.writerow(["sentence", "language"])
            for language in sentences:
                writer.writerows((sentence, language) for sentence in sentences[language][lines])


def rows(section):
    lines = re.findall(r"^\| (`.*) \|$", SECTIONS[section], re.MULTILINE)
    return [line.split(" | ") for line in lines]


def documented(*sections):
    """The keys in these sections' tables, with their defaults. A later section wins."""
    found = {}
    for keys, default, *_ in (row for section in sections for row in rows(section)):
        text = default.removesuffix(" |").replace("\\|", "|")
        value = yaml.safe_load(text.strip("`")) if text.startswith("`") else IN_WORDS
        found |= dict.fromkeys(re.findall(r"`(\w+)`", keys), value)
    return found


def assert_documents(found, defaults, but=()):
    real = {key: value for key, value in defaults.items() if key[0] != "@" and key not in but}
    assert {k: real.get(k) if v is IN_WORDS else v for k, v in found.items()} == real


@pytest.mark.parametrize("page", list(pages_that_run()))
def test_the_page_runs_and_prints_what_it_shows(page, capsys, monkeypatch):
    if page != README:  # on a few rows, tracing a graph takes longer than training
        eager = functools.partialmethod(tf.keras.Model.compile, run_eagerly=True)
        monkeypatch.setattr(tf.keras.Model, "compile", eager)
    if page in (README, FIRST_STEPS):  # they show a real corpus, which the next test has
        samples = {name: ROOT / f"hparams/sample/sentences.{name}" for name in ("en", "de")}
        sentences = {name: path.read_text("utf-8").splitlines() for name, path in samples.items()}
        write_language_tables(sentences, 2)
        list(follow(page, blocks(page), capsys))
    else:
        assert_alike(follow(page, blocks(page), capsys))


@pytest.mark.keras3
@pytest.mark.parametrize("page", [README, FIRST_STEPS], ids=lambda page: page.name)
def test_the_first_pages_show_what_ntrex_gives(page, capsys):
    names = {"English": "eng", "French": "fra", "German": "deu"}
    write_language_tables({name: ntrex(code) for name, code in names.items()}, 200)
    without_model = [block for block in blocks(page) if not re.search(r"model[.(]", block.text)]
    assert_alike(follow(page, without_model, capsys))


def test_the_format_and_the_batching_of_the_architecture_page_work(monkeypatch):
    names = {}
    for block in blocks(ROOT / "docs/architecture.md"):
        if block.language == "python":
            exec(block.text, names)
    digits = DataType(names["digits_defaults"], names["digits_source"])
    monkeypatch.setitem(DATA_TYPES, "digits", digits)
    monkeypatch.setitem(LIMITS, "base", 36)
    monkeypatch.setitem(BATCHINGS, "at_least", names["AT_LEAST"])
    dataset = {"data_type": "digits", "files": write("a", ["u 1 f", "v 2", "w 3"]), "base": 16}
    hparams = {"batching": {"type": "at_least", "least": 3}, "shuffle": False, "cache_dir": "cache"}
    data = tfseq.MultiAlignedData({"datasets": [dataset], **hparams})
    assert column(data.batches(), "values") == [[[1, 15], [2, 0]], [[3]]]
    with pytest.raises(tfseq.HParamsError, match="must be at most 36"):
        tfseq.MultiAlignedData({"datasets": [dataset | {"base": 37}]})


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_public_name_is_mentioned():
    manual = "".join(text for page, text in PAGES.items() if page != API)
    assert [name for name in tfseq.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []


def test_the_api_reference_has_every_public_name():
    assert sorted(re.findall(r"^::: tfseq\.(\w+)$", PAGES[API], re.M)) == sorted(tfseq.__all__)


def test_the_readme_lists_every_page():
    listed = {ROOT / path for path in re.findall(r"\]\((docs/[\w-]+\.md)", PAGES[README])}
    assert {page for page in PAGES if not page.name.startswith("hparams-")} - listed == {README}


TEXT = ("Every dataset", "Lines and tables", "Text")


@pytest.mark.parametrize(
    ("builder", "datasets"),
    [
        (tfseq.MultiAlignedData, {"datasets": None}),
        (tfseq.MonoTextData, {"dataset": TEXT}),
        (
            tfseq.PairedTextData,
            {f"{s}_dataset": (*TEXT, f"The {s} of a pair") for s in ("source", "target")},
        ),
        (tfseq.ScalarData, {"dataset": (*TEXT[:2], "Scalars and labels")}),
        (tfseq.TFRecordData, {"dataset": ("Every dataset", "Records")}),
        (tfseq.RecordData, {"dataset": ("Every dataset", "Records", "Records of texar-pytorch")}),
    ],
)
def test_each_builders_keys_and_defaults(builder, datasets):
    defaults, buckets = builder.default_hparams(), ["Buckets"] * (builder is not tfseq.ScalarData)
    assert_documents(documented("Top level", *buckets), defaults, but=datasets)
    for key, sections in datasets.items():
        if sections:
            assert_documents(documented(*sections), defaults[key], but=["data_type"])


@pytest.mark.parametrize("name", DATA_TYPES)
def test_each_data_types_keys_and_defaults(name):
    [links] = [links for names, links in rows("Data types") if f"`{name}`" in names]
    found = documented("Every dataset", *re.findall(r"\[(.*?)\]", links))
    assert_documents(found, DATA_TYPES[name].defaults(), but=["data_type"])


@pytest.mark.parametrize("name", BATCHINGS)
def test_each_batchings_keys_and_defaults(name):
    found = documented(*(title for title in SECTIONS if f"`{name}`" in title))
    assert_documents(found, BATCHINGS[name].defaults)


def test_the_other_keys_and_defaults():
    assert_documents(documented("Mixtures"), tfseq.MixedData.default_hparams())
    assert_documents(documented("Embeddings"), tfseq.Embedding.default_hparams())
    assert_documents(documented("Streams"), ctf_stream_options())
