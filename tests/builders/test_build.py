import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, flat, text, write

import tfseq

YAML = "type: MonoTextData\ndataset:\n  files: [te*.txt]\n  vocab_file: text.vocab\n"
JSON = json.dumps(
    {"type": "MonoTextData", "dataset": {"files": "text.txt", "vocab_file": "text.vocab"}}
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("h.yaml", YAML),
        ("h.yml", "\ufeff" + YAML.replace("\n", "\r\n")),
        ("h.JSON", "\ufeff" + JSON),
    ],
)
def test_paths_are_relative_to_the_file(name, content):
    text(["a"], name="run [1]/text")
    data = tfseq.build(Path(write(f"run [1]/{name}", content)))
    assert flat(data.dataset, "text_ids") == [[1, 4, 2]]


def test_aliases_and_merges_work():
    text(["a"], name="sub/text")
    content = """
        type: PairedTextData
        cache_dir: cache
        source_dataset: &side {files: text.txt, vocab_file: text.vocab}
        target_dataset: {<<: *side, bos_token: null}
    """
    assert flat(tfseq.build(write("sub/h.yaml", content)).dataset, "target_length") == [2]
    assert list(Path("sub/cache").glob("*.tfseq"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("hparams/*.yaml")), ids=lambda path: path.name)
def test_every_ready_file_builds(path):
    shutil.copytree(path.parent, "copy")
    data = tfseq.build(Path("copy", path.name))
    assert data.report().kept > 0
    assert sorted(next(iter(data.dataset))) == sorted(data.list_items())


@pytest.mark.parametrize(
    "embedding",
    ["{file: e, read_fn: os.mkdir}", "{file: e, init_fn: {type: memmap, kwargs: {filename: x}}}"],
)
def test_a_file_cannot_name_code(embedding):
    with pytest.raises(ValueError, match=r"'dataset\.embedding_init\..*allow_code"):
        tfseq.build(write("h.yaml", f"{YAML}  embedding_init: {embedding}"))


def test_allow_code_imports_dotted_names(monkeypatch):
    text(["a"])
    write("my_reader.py", "def read(name, ids, vectors): return vectors * 0 + 5")
    monkeypatch.syspath_prepend(".")
    path = write("h.yaml", YAML + "  embedding_init: {file: e, dim: 1, read_fn: my_reader.read}")
    assert tfseq.build(path, allow_code=True).embedding_init_value.tolist() == [[5]] * 12


def laughs(merging):
    form = "{{<<: [{}]}}" if merging else "[{}]"
    rows = [f"k{i}: &k{i} " + form.format(", ".join([f"*k{i - 1}"] * 9)) for i in range(1, 12)]
    return "\n".join(["k0: &k0 {a: 1}", *rows])


BAD_FILES = {
    "syntax.yaml": ("a: 1\nb: [\nc: }", r"line 3"),
    "syntax.json": ('{\n"a": 1,\n}', r"line [23]"),
    "twice.yaml": ("a: 1\na: 2", "line 2: the key 'a' is given twice"),
    "twice.json": ('{"a": 1, "a": 2}', "the key 'a' is given twice"),
    "list.yaml": ("- a", "must hold a mapping"),
    "empty.yaml": ("", "must hold a mapping"),
    "latin.yaml": (b"name: caf\xe9", "line 1: invalid UTF-8"),
    "tag.yaml": ("a: !!python/object/apply:os.mkdir [made]", "line 1: could not determine"),
    "untyped.yaml": ("name: x", "'type' must be one of 'MonoTextData'"),
    "misspelt.yaml": (YAML + "shufle: no", "'shufle'.*'shuffle'"),
    "deep.yaml": ("a: " + "[" * 100_000, "nested more than 32"),
    "deep.json": ('{"a": ' + "[" * 100_000, "nested more than 32"),
    "deepish.json": ('{"a": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32"),
    "loop.yaml": ("a: &a [*a]", "nested more than 32"),
    "laughs.yaml": (laughs(merging=False), "more than 200000 values"),
    "merges.yaml": (laughs(merging=True), "more than 200000 values"),
    "large.yaml": ("#" * (5 << 20), "larger than the limit"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_named(name):
    content, message = BAD_FILES[name]
    with pytest.raises(ValueError, match=rf"^{name}\b.*({message})"):
        tfseq.build(write(name, content))
