"""SentencePiece models from `build_vocab` and `tfseq vocab`, and vocabularies of train alone."""

import json
from pathlib import Path

import pytest
from helpers import command, flat, result, write

import tfseq

LINES = ["the cat sat on the mat", "a cat and a rat", "the rat sat"] * 3


def load(path):
    return pytest.importorskip("sentencepiece").SentencePieceProcessor(model_file=path)


def pieces(path):
    model = load(path)
    return model.id_to_piece(list(range(len(model))))


@pytest.fixture
def _sentencepiece():
    pytest.importorskip("sentencepiece")


@pytest.mark.usefixtures("_sentencepiece")
class TestSentencePiece:
    def test_a_dataset_trains_its_model_and_then_reads_it(self):
        lines = [line.upper() for line in LINES]
        dataset = {"files": write("t.txt", lines), "tokenizer": "m/s.model", "lowercase": True}
        with pytest.raises(tfseq.MissingFileError, match="`tfseq vocab` can train"):
            tfseq.MonoTextData({"dataset": dataset})
        vocab = tfseq.build_vocab(dataset, max_size=20, reserved=["<MASK>"])
        assert vocab.size == 20
        assert pieces("m/s.model")[:5] == ["<PAD>", "<BOS>", "<EOS>", "<UNK>", "<MASK>"]
        data = tfseq.MonoTextData({"dataset": dataset, "shuffle": False})
        rows = [[i for i in row if i] for row in flat(data.batches(), "text_ids")]
        assert rows == load("m/s.model").encode(LINES, add_bos=True, add_eos=True)
        assert vocab.decode(rows) == LINES
        with pytest.raises(tfseq.HParamsError, match="that does not exist yet"):
            tfseq.build_vocab(dataset)

    def test_it_learns_the_preprocessed_text(self):
        tfseq.build_vocab({"values": ["ab"], "tokenizer": "s.model", "preprocess": str.upper})
        assert set(pieces("s.model")) & set("abAB") == {"A", "B"}

    def test_long_texts_count(self):
        tfseq.build_vocab({"values": ["ab", "xy " * 3000, "猫" * 3000], "tokenizer": "s.model"})
        assert 3 not in load("s.model").encode("xy 猫")

    def test_the_command_with_files(self, capsys):
        arguments = ["vocab", write("t.txt", LINES), "--output", "s.model"]
        sizes = result(capsys, *arguments, "--trainer-option", "model_type=word")["sizes"]
        assert set(pieces("s.model")[4:]) == {f"▁{word}" for word in " ".join(LINES).split()}
        assert sizes == {"s.model": 12}
        assert "--force replaces it" in command(capsys, *arguments)[2]
        assert result(capsys, *arguments, "--force", "--max-size", 20)["sizes"] == {"s.model": 20}

    def test_the_command_shares_a_model_and_never_replaces_one(self, capsys):
        source = {"files": write("s.txt", ["ab"]), "tokenizer": "s.model"}
        target = {"files": write("t.txt", ["cd"]), "vocab_share": True}
        path = write("h.json", json.dumps({"source_dataset": source, "target_dataset": target}))
        result(capsys, "vocab", path)
        assert set("abcd") <= set(pieces("s.model"))
        assert "is never replaced" in command(capsys, "vocab", path, "--force")[2]

    @pytest.mark.parametrize(
        ("content", "arguments", "message"),
        [
            (b"a\n\xff\n", {}, r"t\.txt, line 2"),
            (b"a b\n" * 300_000 + b"\xff\n", {}, r"t\.txt, line 300001"),
            ([" "], {}, "no text to train"),
            (LINES, {"max_size": 6}, "cannot be trained: 'Vocabulary size is smaller"),
            (LINES, {"trainer_options": {"colour": 1}}, "cannot be trained.*colour"),
            (LINES, {"trainer_options": {"model_prefix": "x"}}, "is set by the dataset's hparams"),
        ],
        ids=["bad file", "bad later block", "empty", "too small", "unknown option", "own option"],
    )
    def test_refusals(self, content, arguments, message):
        dataset = {"files": write("t.txt", content), "tokenizer": "s.model"}
        with pytest.raises(ValueError, match=message):
            tfseq.build_vocab(dataset, **arguments)
        assert not Path("s.model").exists()


LETTERS = [chr(0x4E00 + i) for i in range(60)]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("vocab", [{"vocab_file": "v.txt"}, {"tokenizer": "s.model"}], ids=str)
def test_fractions_count_train_alone(vocab, is_nested):
    pytest.importorskip("sentencepiece")
    lines = [" ||| ".join([letter] * (1 + i % 3 * is_nested)) for i, letter in enumerate(LETTERS)]
    dataset = {"files": write("t.txt", lines), "variable_utterance": is_nested, **vocab}
    hparams = {"type": "MonoTextData", "dataset": dataset, "splits": {"train": 0.7, "val": 0.3}}
    hparams["outputs"] = ["example_id"]
    tokens = "".join(tfseq.build_vocab(write("h.json", json.dumps(hparams))).token_to_id_map_py)
    train = flat(tfseq.build_splits(hparams)["train"].batches())
    assert [i for i, letter in enumerate(LETTERS) if letter in tokens] == sorted(train)
    assert 30 < len(train) < 55


def test_named_splits_count_train_alone_in_each_builder_of_a_mixture(capsys):
    for name in ("a.train", "a.val", "b.train", "b.val"):
        write(name, [name])
    members = [
        {"type": "MonoTextData", "dataset": {"files": f"{name}.{{split}}", "vocab_file": "v.txt"}}
        for name in "ab"
    ]
    hparams = {"type": "MixedData", "builders": members, "splits": ["train", "val"]}
    result(capsys, "vocab", write("h.json", json.dumps(hparams)))
    assert Path("v.txt").read_text() == "a.train\nb.train\n"


def test_a_files_function_is_called_only_if_it_is_trusted(capsys):
    dataset = {"files": write("t.txt", ["a"]), "vocab_file": "v.txt"}
    path = write("h.json", json.dumps({"dataset": dataset | {"preprocess": "string.capwords"}}))
    assert "names the function 'string.capwords'" in command(capsys, "vocab", path)[2]
    result(capsys, "vocab", path, "--allow-code")
    assert Path("v.txt").read_text() == "A\n"


def test_no_vocabulary_is_made_of_conversations():
    dataset = {"files": "a.jsonl", "tokenizer": "s.model", "train_on": "all"}
    for given in (dataset, {"dataset": dataset}):
        with pytest.raises(tfseq.HParamsError, match="'dataset' holds conversations"):
            tfseq.build_vocab(given)
