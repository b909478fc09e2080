"""The manual runs, and says what the code does."""

import re
import shlex
import shutil

import numpy as np
import pytest
import tensorflow as tf
import yaml
from helpers import ROOT, column, command, write

import tfseq
from tfseq.hparams.limits import LIMITS
from tfseq.plan.batching import BATCHINGS
from tfseq.sources import DATA_TYPES, DataType
from tfseq.sources.ctf.declarations import ctf_stream_options

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
HPARAMS = "".join(text for path, text in PAGES.items() if path.name.startswith("hparams"))
SECTIONS = dict(re.findall(r"^#+ (.+)\n((?:(?!#).*\n)*)", HPARAMS, re.MULTILINE))
IN_WORDS = object()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in sorted(PAGES) if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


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


@pytest.mark.keras3
@pages_with("python")
def test_the_code_runs(page):
    shutil.copytree(ROOT / "hparams", "hparams")
    names = {} if page.name == "README.md" else dict(tfseq=tfseq, np=np, tf=tf, keras=tf.keras)  # noqa: C408
    for number, block in enumerate(blocks(page, "python")):
        exec(compile(block, f"{page.name}, block {number}", "exec"), names)


def test_the_format_and_the_batching_of_the_architecture_page_work(monkeypatch):
    names = {}
    for block in blocks(ROOT / "docs/architecture.md", "python"):
        exec(block, names)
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


@pages_with("console")
def test_the_commands_run(page, capsys):
    shutil.copytree(ROOT / "hparams", "hparams")
    for line in re.findall(r"^\$ tfseq (.*)", "".join(blocks(page, "console")), re.MULTILINE):
        code, _, err = command(capsys, *shlex.split(line))
        assert code == 0, (line, err)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_every_public_name_is_mentioned():
    manual = "".join(PAGES.values())
    assert [name for name in tfseq.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []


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
