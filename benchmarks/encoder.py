"""A loaded encoder on one sentence a call, with the default batch keys, in milliseconds."""

import itertools
import statistics
import tempfile
import time

import sentencepiece
import tokenizers

import tfseq
from benchmarks.corpus import VOCAB_SIZE
from benchmarks.timing import verdict

SENTENCES = 1000
TRAINING_SENTENCES = 50_000  # for the subword models


def run(folder, rounds):
    with (folder / "train.src").open(encoding="utf-8") as file:
        lines = [line.rstrip("\n") for line in itertools.islice(file, TRAINING_SENTENCES)]
    words = {"vocab_file": folder / "vocab.src"}
    cases = {
        "Words": words,
        "Words, lower case and split_pattern": words | {"lowercase": True, "split_pattern": r"\w+"},
        "Bytes": {"tokenizer": "bytes"},
        "SentencePiece": {"tokenizer": _sentencepiece_model(folder, lines)},
        "tokenizer.json (WordPiece)": {"tokenizer": _word_pieces(folder)},
    }
    sentences = lines[:SENTENCES]
    for name, dataset in cases.items():
        data = tfseq.MonoTextData({"dataset": {"values": sentences, **dataset}})
        with tempfile.TemporaryDirectory(dir=folder) as saved:
            data.encoder().save(saved)
            encoder = tfseq.load_encoder(saved)
        times = [_milliseconds(encoder, text) for _ in range(rounds) for text in sentences]
        verdict(f"{name}, median", statistics.median(times), at_most=1, form="{:.2f} ms")
        slow = statistics.quantiles(times, n=100)[-1]
        verdict(f"{name}, 99th percentile", slow, form="{:.2f} ms")


def _milliseconds(encoder, text):
    began = time.perf_counter()
    encoder(text=text)
    return (time.perf_counter() - began) * 1000


def _sentencepiece_model(folder, lines):
    path = folder / "pieces.model"
    if not path.exists():
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_prefix=str(path.with_suffix("")),
            vocab_size=VOCAB_SIZE,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    return path


def _word_pieces(folder):
    """A tokenizer of the vocabulary's words, which spells the other words letter by letter."""
    words = (folder / "vocab.src").read_text("utf-8").split()
    letters = sorted(set("".join(words)))
    pieces = ["[PAD]", "[UNK]", *words, *letters, *(f"##{letter}" for letter in letters)]
    ids = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return tokenizer
