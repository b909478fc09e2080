import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pytest
from encoders import aligned
from helpers import ROOT, damaged_copies, mono, run_python, write

import tfseq

FIXTURE = ROOT / "tests/fixtures/encoder-1"
MANIFEST = Path("saved/encoder.json")


@pytest.fixture
def vocab_file():
    """Save an encoder, and return the path of its copy of the vocabulary."""
    mono(["a"]).encoder().save("saved")
    [path] = Path("saved").glob("*/*/vocab.txt")
    return path


def ids(folder="saved"):
    return tfseq.load_encoder(folder)(text="a b")["text_ids"].tolist()


def rewrite(change):
    """Change the manifest and mend its checksum, as another program that writes it would."""
    manifest = json.loads(MANIFEST.read_text())
    del manifest["checksum"]
    change(manifest)
    checksum = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    MANIFEST.write_text(json.dumps(manifest | {"checksum": checksum}))


def test_version_1_loads_without_tensorflow():
    script = """
        import sys
        sys.modules["tensorflow"] = sys.modules["keras"] = None
        import tfseq
        encoder = tfseq.load_encoder(sys.argv[1])
        batch = encoder(review=["The soup, cold soup", "x"], name=["é", ""], mood=["bad", "good"])
        print([batch[key].tolist() for key in ("review_text_ids", "name_text_ids", "mood")])
    """
    expected = [[[1, 4, 5, 3, 2], [1, 3, 2, 0, 0]], [[199, 173, 2], [2, 0, 0]], [1, 0]]
    assert json.loads(run_python(script, FIXTURE)) == expected


def test_the_folder_can_be_moved_and_holds_nothing_of_the_corpus(tmp_path):
    vocab = write("corpus/vocab.gz", gzip.compress(b"b 9\r\na 5\r\n"))
    dataset = {"files": write("corpus/a.txt", ["a private"]), "vocab_file": vocab}
    aligned(dataset | {"vocab_has_counts": True}).encoder().save("saved")
    shutil.rmtree("corpus")
    assert ids(shutil.move("saved", "moved")) == [[1, 5, 4, 2]]
    content = "".join(path.read_text() for path in Path("moved").rglob("*.*"))
    assert not any(word in content for word in ("private", "corpus", str(tmp_path)))


def test_saving_again_replaces_the_encoder_and_keeps_other_files(vocab_file):
    write("saved/model.keras", "weights")
    mono(["a"], {"vocab": "ba"}).encoder().save("saved")
    assert ids() == [[1, 5, 4, 2]]
    assert not vocab_file.exists()
    assert len(list(Path("saved").iterdir())) == 3


def test_a_failed_save_leaves_the_earlier_encoder(vocab_file):
    before = sorted(Path("saved").rglob("*"))
    encoder = mono(["a"], {"vocab": "ba"}).encoder()
    write("text.vocab", ["c", "b", "a"])
    with pytest.raises(tfseq.DataError, match=r"text\.vocab: has changed since it was read"):
        encoder.save("saved")
    assert sorted(Path("saved").rglob("*")) == before
    assert ids() == [[1, 4, 5, 2]]


def test_a_missing_folder_or_file(vocab_file):
    with pytest.raises(tfseq.MissingFileError, match=r"elsewhere/encoder\.json: no such file"):
        ids("elsewhere")
    vocab_file.unlink()
    with pytest.raises(tfseq.MissingFileError, match=r"vocab\.txt: no such file"):
        ids()


@pytest.mark.parametrize("content", ["a\nb\n", "b\na\nc\nd\ne\nf\ng\nh\n"])
def test_a_changed_file(vocab_file, content):
    vocab_file.write_text(content)
    with pytest.raises(tfseq.DataError, match=r"vocab\.txt: has changed"):
        ids()


def test_an_added_file(vocab_file):
    write(vocab_file.with_name(".DS_Store"), "")
    assert ids() == [[1, 4, 5, 2]]
    write(vocab_file.with_name("tokenizer.json"), "{}")
    with pytest.raises(tfseq.DataError, match=r"tokenizer\.json: was not saved with"):
        ids()


def test_a_folder_of_links_as_the_hub_cache_makes(vocab_file):
    for index, path in enumerate((vocab_file, MANIFEST)):
        path.symlink_to(path.rename(f"blob-{index}").resolve())
    assert ids() == [[1, 4, 5, 2]]


@pytest.mark.usefixtures("vocab_file")
class TestManifest:
    def test_other_line_ends_and_a_byte_order_mark_do_no_harm(self):
        MANIFEST.write_text(MANIFEST.read_text(), "utf-8-sig", newline="\r\n")
        assert ids() == [[1, 4, 5, 2]]

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ('"version": 1', '"version": 2', "has version 2, and this tfseq reads version 1"),
            ("tfseq encoder", "other", "its 'format' is not"),
            ('"shares_rows": false', '"shares_rows": true', "has changed since it was saved"),
            ("}", "", "is cut short or damaged"),
        ],
    )
    def test_edits(self, old, new, message):
        MANIFEST.write_text(MANIFEST.read_text().replace(old, new))
        with pytest.raises(tfseq.DataError, match=rf"encoder\.json: {message}"):
            ids()

    def test_damage_is_an_error_or_harmless(self):
        for copy in damaged_copies(MANIFEST.read_bytes(), seed=0, count=60):
            MANIFEST.write_bytes(copy)
            try:
                found = ids()
            except tfseq.DataError:
                continue
            assert found == [[1, 4, 5, 2]]

    @pytest.mark.parametrize(
        ("hparams", "message"),
        [
            ({"other_transformations": ["math.sqrt"]}, "is never saved"),
            ({"preprocess": "math.sqrt"}, "is never saved"),
            ({"vocab_file": "text.vocab"}, "no file of the folder"),
            ({"vocab_file": {"path": "../../text.vocab"}}, "no file of the folder"),
            ({"a_newer_key": 1}, "needs a newer tfseq.*a_newer_key"),
        ],
    )
    def test_it_can_name_no_code_and_no_other_file(self, hparams, message):
        rewrite(lambda manifest: manifest["datasets"][0]["hparams"].update(hparams))
        with pytest.raises(tfseq.DataError, match=message):
            ids()

    def test_functions_that_training_did_not_have_are_refused(self):
        with pytest.raises(tfseq.HParamsError, match="saved without 'preprocess'"):
            tfseq.load_encoder("saved", preprocess=str.lower)
