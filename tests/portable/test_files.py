"""The files of a portable corpus: what is stored, and what happens when they come to harm."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from corpora import prepared
from helpers import ROOT, command, damaged_copies, flat, of_lengths, result, text, write

import tfseq
from tfseq.builders.portable.finishing import finish_corpus
from tfseq.builders.portable.writing import Preparation, read_record, write_shard
from tfseq.corpus.join import Corpus
from tfseq.store import shards
from tfseq.store.manifest import Manifest, digest_of

LINES = [f"{line} w{number}" for number, line in enumerate(of_lengths(range(1, 13)))]
SHARD = Path("corpus/shard-000001.arrow")


@pytest.fixture
def hparams():
    hparams = {"type": "MonoTextData", "dataset": text(LINES)}
    prepared(hparams, "corpus")
    return hparams


def read_all(**keys):
    data = tfseq.build({"corpus": "corpus", "seed": 1, "batch_size": 1, **keys})
    return sorted(b" ".join(batch["text"][0, 1:-1]).decode() for batch in data.batches())


def contents(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_version_1_opens(capsys):
    folder = ROOT / "tests/fixtures/corpus-1"
    assert result(capsys, "verify", folder)["examples"] == 6
    outputs = ["text", "text_ids", "label", "x_values", "example_key"]
    splits = tfseq.build_splits({"corpus": folder, "outputs": outputs, "batch_size": 1, "seed": 1})
    rows = {
        batch["example_key"][0]: [name, *(batch[key][0].tolist() for key in outputs[:-1])]
        for name, data in splits.items()
        for batch in data.batches()
    }
    assert sorted(rows) == [b"u0", b"u1", b"u2", b"u3", b"u4"]
    assert rows[b"u1"][1:] == [[b"<BOS>", b"b", b"yak", b"<EOS>"], [1, 5, 3, 2], 1, [[1, 1]] * 2]
    assert "".join(rows[key][0][0] for key in sorted(rows)) == "vvvtt"
    skipped = [key for data in splits.values() for key in data.report().skipped]
    assert skipped == ["u5"]


def test_the_same_examples_give_the_same_bytes(hparams):
    assert contents(prepared(hparams, "again")) == contents("corpus")


@pytest.mark.usefixtures("hparams")
def test_more_shards_than_can_be_mapped(monkeypatch):
    monkeypatch.setattr("tfseq.store.shards._MOST_MAPPED_SHARDS", 2)
    assert read_all() == sorted(LINES)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files in /proc")
def test_shards_hold_no_file_open(hparams):
    prepared(hparams, "corpus", shards=20)  # most of them are empty
    before = len(os.listdir("/proc/self/fd"))
    data = tfseq.build({"corpus": "corpus"})
    assert len(flat(data.batches(), "length")) == 12
    assert len(os.listdir("/proc/self/fd")) <= before + 2  # those of the index


@pytest.mark.usefixtures("hparams")
def test_a_missing_or_short_shard_is_named(capsys):
    content = SHARD.read_bytes()
    SHARD.write_bytes(content[:-9])
    with pytest.raises(tfseq.DataError, match=r"shard-000001\.arrow: is damaged \(it has"):
        read_all()
    SHARD.unlink()
    with pytest.raises(FileNotFoundError, match=r"shard-000001\.arrow: is missing"):
        tfseq.build({"corpus": "corpus"})
    Path("corpus/files/words-0.arrow").write_bytes(b"")
    code, _, err = command(capsys, "verify", "corpus")
    assert code == 1
    assert all(part in err for part in ("2 of 12 files", "000001.arrow: is missing", "words-0"))


@pytest.mark.usefixtures("hparams")
def test_a_shard_that_shrinks_in_use_is_an_error():
    data = tfseq.build({"corpus": "corpus"})
    list(data.batches())
    os.truncate(SHARD, 0)
    with pytest.raises(tfseq.DataError, match=r"shard-000001\.arrow: has become shorter"):
        list(data.batches())


@pytest.mark.usefixtures("hparams")
def test_verify_finds_any_damage_and_reading_survives_it(capsys):
    assert "all 12 files are intact" in command(capsys, "verify", "corpus")[1]
    content = SHARD.read_bytes()
    flipped = [content[:at] + b"\xf0" + content[at + 1 :] for at in range(3, len(content), 71)]
    for damaged in {*flipped, *damaged_copies(content, seed=1, count=6)} - {content}:
        SHARD.unlink()
        SHARD.write_bytes(damaged)
        with pytest.raises(tfseq.DataError, match="shard-000001"):
            Manifest.read("corpus").shards[1].listed("corpus").verify()
        try:
            read_all()
        except tfseq.DataError as error:
            assert "damaged" in str(error)  # noqa: PT017


@pytest.mark.usefixtures("hparams")
def test_a_changed_vocabulary_or_manifest_is_refused():
    manifest = Path("corpus/corpus.json")
    original = manifest.read_text()
    manifest.write_bytes(b"\xef\xbb\xbf" + original.replace("\n", "\r\n").encode())
    assert read_all() == sorted(LINES)
    for content, message in [
        (original[:100], "cut short"),
        (original.replace('"version": 1', '"version": 2'), "has version 2"),
        (original.replace('"examples": 4', '"examples": 5'), "has changed"),
        ("[]", "'format' is not"),
    ]:
        manifest.write_text(content)
        with pytest.raises(tfseq.DataError, match=message):
            read_all()
    manifest.write_text(original)
    write("corpus/files/datasets/0/vocab.txt", list("hgfedcba"))
    with pytest.raises(tfseq.DataError, match=r"vocab\.txt: is damaged"):
        read_all()


@pytest.mark.parametrize(
    "keys",
    [
        {"preprocess": "os.system"},
        {"other_transformations": ["os.system"]},
        {"vocab_file": "text.vocab"},
        {"vocab_file": {"path": "../../text.vocab"}},
        {"data_type": "record"},
    ],
)
@pytest.mark.usefixtures("hparams")
def test_a_manifest_names_no_code_and_no_other_file(keys):
    manifest = json.loads(Path("corpus/corpus.json").read_text())
    del manifest["checksum"]
    manifest["datasets"][0]["hparams"] |= keys
    write("corpus/corpus.json", json.dumps(manifest | {"checksum": digest_of(manifest)}))
    with pytest.raises(tfseq.DataError, match=r"never saved|no file of the folder"):
        read_all()


@pytest.mark.parametrize("name", ["../x", "/x", "..\\x", "%2e%2e/x", "x?region=other"])
@pytest.mark.usefixtures("hparams")
def test_a_manifest_lists_no_file_outside_its_folder(name):
    manifest = json.loads(Path("corpus/corpus.json").read_text())
    del manifest["checksum"]
    manifest["files"][name] = {"bytes": 0, "sha256": ""}
    write("corpus/corpus.json", json.dumps(manifest | {"checksum": digest_of(manifest)}))
    with pytest.raises(tfseq.DataError, match="leads out of the folder"):
        read_all()


@pytest.mark.parametrize(
    ("name", "blank_bytes", "is_large"), [("ids", 4, False), ("ids", 8, True), ("classes", 8, True)]
)
@pytest.mark.usefixtures("hparams")
def test_a_partly_blank_index_is_named(name, blank_bytes, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(shards, "_MOST_HASHED_BYTES", 0)
    path = Path(f"corpus/files/index/index-{name}.npy")
    path.write_bytes(path.read_bytes()[:-blank_bytes] + bytes(blank_bytes))
    with pytest.raises(tfseq.DataError, match=rf"index-{name}\.npy:? is damaged"):
        read_all()


def test_a_corpus_that_is_prepared_anew_in_use_is_an_error(hparams):
    first, second = (tfseq.build({"corpus": "corpus", "outputs": ["text_ids"]}) for _ in range(2))
    prepared(hparams, "corpus")
    assert len(list(first.batches())) == 1
    write("text.vocab", list("hgfedcba"))  # other ids, in shards of the same sizes
    prepared(hparams, "corpus")
    with pytest.raises(tfseq.DataError, match="has been prepared anew"):
        list(second.batches())


def test_a_corpus_opens_only_while_it_is_finished(hparams):
    preparation = Preparation(hparams)
    corpus = Corpus(preparation.sources, preparation.store, skips_mismatches=False)
    record = write_shard(preparation, corpus, "corpus", 1, range(4, 8), tag="mine")
    assert read_record("corpus", 1) == record
    with pytest.raises(FileNotFoundError, match="only once the preparation has finished"):
        read_all()
    with pytest.raises(tfseq.DataError, match=r"shard-000000\.arrow: has not been prepared"):
        finish_corpus(preparation, "corpus", [record])
    finish_corpus(preparation, "corpus", [read_record("corpus", n) for n in (2, 0, 1)])
    assert read_all() == sorted(LINES)
    SHARD.unlink()
    assert read_record("corpus", 1) is None


def test_shards_of_another_vocabulary_are_refused(hparams):
    write("text.vocab", list("hgfedcba"))
    prepared(hparams, "other")
    for name in ("shard-000001.arrow", "shard-000001.json"):
        shutil.copy(f"other/{name}", "corpus")
    with pytest.raises(tfseq.DataError, match=r"000001\.arrow: differs from the first shard"):
        finish_corpus(Preparation(hparams), "corpus", [read_record("corpus", n) for n in range(3)])


@pytest.mark.usefixtures("hparams")
def test_the_other_commands_take_a_corpus(capsys):
    write("h.yaml", "corpus: corpus\nbatch_size: 4")
    inspected = result(capsys, "inspect", "h.yaml")
    write("files.yaml", "type: MonoTextData\ndataset: {files: text.txt, vocab_file: text.vocab}")
    expected = result(capsys, "inspect", "files.yaml")
    for key in ("lengths", "unknown_words"):
        assert inspected[key] == expected[key]
    assert command(capsys, "peek", "h.yaml")[0] == 0
    for name in ("h", "files"):
        result(capsys, "convert", f"{name}.yaml", f"{name}.ctf")
    assert Path("h.ctf").read_text() == Path("files.ctf").read_text()


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="cannot empty the page cache")
def test_a_corpus_that_is_not_in_memory_gives_all_its_examples():
    examples = np.arange(6000 * 1500, dtype=np.int32).reshape(6000, 1500)  # each spans pages
    dataset = {"data_type": "array", "arrays": list(examples)}
    prepared({"type": "MultiAlignedData", "datasets": [dataset]}, "corpus", shards=1)
    for path in filter(Path.is_file, Path("corpus").rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    data = tfseq.build({"corpus": "corpus", "outputs": ["values", "example_id"]})
    batches = list(data.batches())
    assert sum(len(batch["values"]) for batch in batches) == len(examples)
    for batch in batches:
        np.testing.assert_array_equal(batch["values"], examples[batch["example_id"]])
