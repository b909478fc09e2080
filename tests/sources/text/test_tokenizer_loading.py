"""Tokenizers as folders, hub names and objects."""

import io
import json
import pickle
import sys
from types import SimpleNamespace

import pytest
from helpers import write
from hub import BERT, GPT2, ROBERTA, SMOLLM, T5, hub_tokenizer, ntrex, reference_tokenizer

import tfseq

tokenizers = pytest.importorskip("tokenizers")

PIECES = ["the", "cat", "<unk>", "<start>", "<end>", "<fill>"]
UNK, START, END, FILL = range(2, 6)
SPEC = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordLevel",
        "unk_token": "<unk>",
        "vocab": {piece: i for i, piece in enumerate(PIECES)},
    },
}


def build(tokenizer, texts=("the cat", "the"), **keys):
    dataset = {"values": list(texts), "tokenizer": tokenizer, **keys}
    return tfseq.MonoTextData({"dataset": dataset, "shuffle": False})


def rows(data):
    return [
        row[:length].tolist()
        for batch in data.batches()
        for row, length in zip(batch["text_ids"], batch["length"], strict=True)
    ]


def folder(config=None, name="model"):
    write(f"{name}/tokenizer.json", json.dumps(SPEC))
    if config is not None:
        write(f"{name}/tokenizer_config.json", json.dumps(config))
    return name


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", [BERT, ROBERTA, T5, GPT2])
def test_ids_equal_those_of_transformers(name):
    texts = [line for language in ("eng", "deu", "jpn", "arb") for line in ntrex(language, 100)]
    reference = reference_tokenizer(name)
    expected = reference(texts).input_ids
    data = build(name, texts)
    assert rows(data) == expected
    assert data.vocab.size == len(reference)
    assert data.vocab.pad_token == (reference.pad_token or reference.eos_token)
    # Only the object knows GPT-2's end token, which then closes each text.
    end = [reference.eos_token_id] if name == GPT2 else []
    assert rows(build(reference, texts[:20])) == [row + end for row in expected[:20]]


@pytest.mark.tensorflow
def test_the_prefix_of_t5():
    texts, prefix = ntrex("eng", 100), "translate English to German: "
    expected = reference_tokenizer(T5)([prefix + text for text in texts]).input_ids
    assert rows(build(hub_tokenizer(T5), texts, prefix=prefix)) == expected


@pytest.mark.tensorflow
def test_a_hub_name_in_an_hparams_file():
    hub_tokenizer(SMOLLM)
    dataset = {"values": ["Hello"], "tokenizer": f"{SMOLLM}@main"}
    data = tfseq.build(
        write("sub/h.json", json.dumps({"type": "MonoTextData", "dataset": dataset}))
    )
    assert data.vocab.map_ids_to_tokens_py(rows(data)).tolist() == [["Hello", "<|im_end|>"]]


def test_the_config_names_the_markers():
    config = {"bos_token": "<start>", "eos_token": {"content": "<end>"}, "pad_token": "<fill>"}
    data = build(folder(config))
    assert data.batches()[0]["text_ids"].tolist() == [[0, 1, END], [0, END, FILL]]
    assert rows(pickle.loads(pickle.dumps(data))) == rows(data)
    assert rows(build(folder(config | {"add_bos_token": True})))[1] == [START, 0, END]
    assert rows(build(folder(config), eos_token="<fill>"))[1] == [0, FILL]
    assert rows(build(folder(config), eos_token=""))[1] == [0]
    assert rows(build("model/tokenizer.json"))[1] == [0]


def test_the_older_file_of_special_tokens_as_windows_saves_it():
    write("model/special_tokens_map.json", '\ufeff{\r\n"eos_token": "<end>"\r\n}')
    assert rows(build(folder({"eos_token": "<fill>"})))[1] == [0, END]


def test_tokens_that_only_the_config_has_get_ids():
    config = {"additional_special_tokens": ["<new>"]}
    assert rows(build(folder(config), ["the<new>cat"])) == [[0, len(PIECES), 1]]


def test_a_folder_with_a_sentencepiece_model():
    library, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat"]), model_writer=model, model_type="char", minloglevel=2
    )
    reference = library.SentencePieceProcessor(model_file=write("m/a.model", model.getvalue()))
    write("m/._a.model", "macOS")
    write("m/tokenizer_config.json", '{"add_bos_token": false}')
    assert rows(build("m")) == reference.encode(["the cat", "the"], add_eos=True)
    write("m/b.model", model.getvalue())
    with pytest.raises(tfseq.DataError, match="several SentencePiece models"):
        build("m")


def test_an_object_is_copied():
    given = tokenizers.Tokenizer.from_str(json.dumps(SPEC))
    data = build(given, eos_token="<end>")
    assert rows(data) == rows(pickle.loads(pickle.dumps(data))) == [[0, 1, END], [0, END]]
    with pytest.raises(tfseq.HParamsError, match=r"'dataset\.tokenizer' must be a path, a hub"):
        build(len)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"eos_token": ', r"tokenizer_config\.json, line 1"),
        ("[]", "must hold a JSON object"),
        ('{"eos_token": 3}', "malformed special token"),
        ('{"chat_template": [1]}', "malformed special token or chat template"),
        ('{"added_tokens_decoder": {"0": {"content": "cat"}}}', "of different tokenizers"),
        (b"\xff", "invalid UTF-8"),
    ],
)
def test_bad_configs(config, message):
    write("model/tokenizer_config.json", config)
    with pytest.raises(tfseq.DataError, match=message):
        build(folder())


def test_a_folder_without_a_tokenizer():
    write("model/vocab.txt", ["a"])
    with pytest.raises(tfseq.MissingFileError, match=r"has neither a tokenizer\.json"):
        build("model")


@pytest.fixture
def hub_files(monkeypatch):
    """Stands in for the hub: a path or an error by model, revision and file. Others give 404."""
    files, hub = {}, pytest.importorskip("huggingface_hub")

    def download(model, name, revision):
        found = files.get((model, revision, name))
        if isinstance(found, str):
            return found
        missing = OSError("404")
        missing.response = SimpleNamespace(status_code=404)
        raise found or missing

    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    return files


def test_a_failed_download_is_not_taken_for_a_lacking_file(hub_files):
    folder({"eos_token": "<end>"})
    hub_files["a/b", "v2", "tokenizer.json"] = "model/tokenizer.json"
    assert rows(build("a/b@v2"))[1] == [0]
    hub_files["a/b", "v2", "tokenizer_config.json"] = "model/tokenizer_config.json"
    assert rows(build("a/b@v2"))[1] == [0, END]
    hub_files["a/b", "v2", "tokenizer_config.json"] = ConnectionError("reset by peer")
    with pytest.raises(tfseq.MissingFileError, match="did not give it: 'reset by peer'"):
        build("a/b@v2")


def test_only_a_name_that_is_no_file_goes_to_the_hub(hub_files, monkeypatch):
    assert rows(build(folder(name="owner/local")))[1] == [0]
    for path in ("missing.json", "sub/missing.model", "./missing", "a/b/c"):
        with pytest.raises(tfseq.MissingFileError, match=f"{path}: no such file"):
            build(path)
    with pytest.raises(tfseq.MissingFileError, match="is no file or folder, and the Hugging Face"):
        build("owner/remote")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tfseq.MissingFileError, match="install tfseq's 'subwords' extra"):
        build("owner/remote")
