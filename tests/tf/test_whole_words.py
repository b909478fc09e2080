"""`masked_lm` with `whole_words`, against the words that the tokenizers library finds."""

import re

import numpy as np
import pytest
from hub import BERT, ROBERTA, T5, hub_tokenizer, ntrex

import tfseq


def masked(dataset, kwargs=None, **more):
    step = {"type": "masked_lm", "kwargs": {"whole_words": True, **(kwargs or {})}}
    hparams = {"datasets": [dataset], "batch_transformations": [step], "seed": 1, "shuffle": False}
    return tfseq.MultiAlignedData(hparams | {"batch_size": 200} | more).batches()[0]


def words_of(name, text, encoding):
    """The number of each token's word, or None for a marker."""
    if name != ROBERTA:  # its library makes a word of each punctuation mark too
        return encoding.word_ids
    ends = [match.end() for match in re.finditer(r"\S+", text)]
    words = [int(np.searchsorted(ends, start, "right")) for start, _ in encoding.offsets]
    return [None, *words[1:-1], None]


@pytest.mark.parametrize(("name", "as_ids"), [(BERT, False), (ROBERTA, False), (T5, True)])
def test_words_are_picked_whole_and_each_on_its_own(name, as_ids):
    folder = hub_tokenizer(name)
    library = pytest.importorskip("tokenizers").Tokenizer.from_file(f"{folder}/tokenizer.json")
    texts = [" ".join(text.split()) for text in ntrex("deu", 200)]
    encodings = library.encode_batch(texts)
    dataset, kwargs = {"values": texts, "tokenizer": folder}, {"rate": 0.5}
    if as_ids:
        dataset |= {"data_type": "token_ids", "values": [each.ids for each in encodings]}
        kwargs["mask_token"] = "<extra_id_0>"
    batch = masked(dataset, kwargs)

    changes = []
    for text, encoding, weights in zip(texts, encodings, batch["mlm_weights"], strict=True):
        assert not weights[len(encoding.ids) :].any()
        by_word = {}
        words = words_of(name, text, encoding)
        for word, token, weight in zip(words, encoding.ids, weights, strict=False):
            if library.id_to_token(token) not in ("<unk>", "[UNK]"):
                by_word.setdefault(word, set()).add(weight)
        assert by_word.pop(None) == {0}
        assert all(len(found) == 1 for found in by_word.values())
        changes += list(np.diff([found.pop() for found in by_word.values()]) != 0)
    assert 0.46 < np.mean(changes) < 0.54  # less if neighbours were taken for one word


def test_a_word_ends_with_its_text():
    dataset = {"values": ["ab"] * 600, "tokenizer": "bytes", "bos_token": "", "eos_token": ""}
    batch = masked(dataset, {"rate": 0.5}, batching={"type": "packed", "length": 1200})
    firsts, seconds = batch["mlm_weights"][0].reshape(-1, 2).T
    assert (firsts == seconds).all()
    assert 0.4 < firsts.mean() < 0.6


def test_ids_without_spellings_are_refused():
    dataset = {"data_type": "token_ids", "values": [[4, 5]], "vocab_size": 9}
    with pytest.raises(tfseq.HParamsError, match="where words begin"):
        masked(dataset, {"mask_token": 8})


def test_a_pairs_separator_is_never_picked_though_it_is_not_listed_as_special():
    tokenizers = pytest.importorskip("tokenizers")
    pieces = ["[UNK]", "[MASK]", "[CLS]", "[END]", "[MID]", "a", "##b"]
    model = tokenizers.models.WordPiece({piece: i for i, piece in enumerate(pieces)})
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["[MASK]"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [END]", "[CLS] $A [MID] $B:1 [END]:1", [("[CLS]", 2), ("[END]", 3), ("[MID]", 4)]
    )
    pairs = {"values": [("ab", "a")] * 100, "column": ["first", "second"], "tokenizer": tokenizer}
    batch = masked(pairs, {"rate": 1})
    assert (batch["mlm_labels"] == [2, 5, 6, 4, 5, 3]).all()
    assert (batch["mlm_weights"] == [0, 1, 1, 0, 1, 0]).all()
    assert set(batch["text_ids"][:, [1, 2, 4]].flat) == {1, 5, 6}
