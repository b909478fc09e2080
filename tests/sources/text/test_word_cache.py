import json
import random

import pytest

import tfseq

tokenizers = pytest.importorskip("tokenizers")
pytestmark = pytest.mark.skipif(
    hasattr(tokenizers.Tokenizer, "compile"), reason="later versions get whole texts"
)

SPACES = [" "] * 8 + ["  ", "\t", "\n", "\u00a0", "\u3000", "\u0085", "\x1c"]
PARTS = [*SPACES, "the", "Cat", "'s", "'", "à", "u\u0308", "猫", "12", "?!", "<end>", "long" * 9]


def texts():
    rng = random.Random(0)
    return ["".join(rng.choices(PARTS, k=rng.randrange(30))) for _ in range(800)]


def trained(splitter, normalizer=None, added="<end>", **flags):
    """A BPE model that has merged nearly all that its splitter lets it."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    if normalizer:
        tokenizer.normalizer = normalizer
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, show_progress=False)
    tokenizer.train_from_iterator(texts()[:200], trainer)
    tokenizer.add_tokens([tokenizers.AddedToken(added, **flags)])
    return tokenizer


def byte_level(add_prefix_space=False, **keys):
    return tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, **keys)


KINDS = {
    "GPT-2": lambda: trained(byte_level()),
    "a prefixed space": lambda: trained(byte_level(True), lstrip=True, single_word=True),
    "BERT": lambda: trained(
        tokenizers.pre_tokenizers.BertPreTokenizer(), tokenizers.normalizers.BertNormalizer()
    ),
    "tokens that span words": lambda: trained(byte_level(use_regex=False)),
    "a token that swallows spaces": lambda: trained(byte_level(), rstrip=True),
    "a token of two words": lambda: trained(byte_level(), added="the Cat"),
    "a normalizer that strips": lambda: trained(byte_level(), tokenizers.normalizers.Strip()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_gets_the_ids_that_the_library_gives_each_line(kind):
    tokenizer = KINDS[kind]()
    tokenizer.save("tokenizer.json")
    files = ["first.jsonl", "second.jsonl"]  # The second finds the words of the first in the cache.
    for name in files:
        with open(name, "w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts())
    dataset = {"files": files, "column": "text", "tokenizer": "tokenizer.json"}
    data = tfseq.MonoTextData({"dataset": dataset, "shuffle": False, "batch_size": 800})
    expected = [encoding.ids for encoding in tokenizer.encode_batch(texts())]
    found = [
        row[:length].tolist()
        for batch in data.batches()
        for row, length in zip(batch["text_ids"], batch["length"], strict=True)
    ]
    assert found == expected * 2
