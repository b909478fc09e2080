import random

import pytest
from helpers import batches, flat, mono, of_lengths

EXTRA = ["text_ids", "length", "mask", "input_ids", "label_ids", "label_weights"]


def padded(rows, pad=0):
    width = max(map(len, rows))
    return [row + [pad] * (width - len(row)) for row in rows]


@pytest.mark.parametrize("seed", range(12))
def test_every_output_agrees_with_plain_python(seed):
    rng = random.Random(seed)
    lines = of_lengths(int(2 ** rng.uniform(-1, 11)) for _ in range(40))
    bos, eos, limit = (
        rng.choice(["", "<s>"]),
        rng.choice(["", "</s>"]),
        rng.choice([None, 0, 5, 64]),
    )
    dataset = {"bos_token": bos, "eos_token": eos, "max_seq_length": limit, "vocab": "abcdefg"}
    data = mono(lines, dataset, batch_size=7, shuffle=True, outputs=[*EXTRA, "text", "example_id"])
    id_of = {"<s>": 1, "</s>": 2, "h": 3} | {word: i for i, word in enumerate("abcdefg", 4)}
    for batch in batches(data.batches()):
        tokens = [
            [t for t in [bos, *lines[i].split()[:limit], eos] if t] for i in batch["example_id"]
        ]
        ids = [[id_of[token] for token in row] for row in tokens]
        assert batch["text"] == padded(tokens, "")
        assert batch["text_ids"] == padded(ids)
        assert batch["length"] == list(map(len, ids))
        assert batch["mask"] == padded([[True] * len(row) for row in ids])
        assert batch["input_ids"] == padded([row and [*row[:-1], 0] for row in ids])
        assert batch["label_ids"] == padded([row and [*row[1:], 0] for row in ids])
        assert batch["label_weights"] == padded([row and [1] * (len(row) - 1) + [0] for row in ids])


def test_masks_come_from_lengths_not_ids():
    [batch] = batches(mono(["a <PAD>", ""], outputs=EXTRA).batches())
    assert batch["text_ids"] == [[1, 4, 0, 2], [1, 2, 0, 0]]
    assert batch["mask"] == [[True] * 4, [True, True, False, False]]
    assert batch["label_weights"] == [[1, 1, 1, 0], [1, 0, 0, 0]]


@pytest.mark.parametrize("size", [251, 252, 253, 70_000])
def test_the_highest_id_is_not_wrapped(size):
    data = mono([f"w{size - 1}"], {"vocab": [f"w{i}" for i in range(size)]})
    assert flat(data.batches(), "text_ids") == [[1, size + 3, 2]]


def test_utterances_with_empty_lines_and_pieces():
    lines = ["a|||||| |||b | c|||", "", "|||"]
    dataset = {"variable_utterance": True, "bos_token": "", "max_utterance_cnt": 0}
    keys = ["text", "utterance_cnt", *EXTRA]
    first, last = batches(mono(lines, dataset, batch_size=2, outputs=keys).batches())
    assert first["utterance_cnt"] == [3, 0]
    assert first["length"] == [[2, 1, 4], [0, 0, 0]]
    assert first["text"] == [
        [["a", "<EOS>", "<PAD>", "<PAD>"], ["<EOS>", *["<PAD>"] * 3], ["b", "|", "c", "<EOS>"]],
        [[""] * 4] * 3,
    ]
    assert first["label_ids"][0] == [[2, 0, 0, 0], [0, 0, 0, 0], [3, 6, 2, 0]]
    assert first["mask"][0][0] == [True, True, False, False]
    assert (last["utterance_cnt"], last["text_ids"]) == ([0], [[]])


def test_utterances_are_discarded_and_bucketed_by_the_longest_one_kept():
    lines = ["a|||a b c", "a|||a|||a b c d", "a b|||a", "a"]
    dataset = {
        "variable_utterance": True,
        "max_utterance_cnt": 2,
        "max_seq_length": 2,
        "length_filter_mode": "discard",
    }
    data = mono(lines, dataset, bucket_boundaries=[4], outputs=["example_id"])
    assert batches(data.batches()) == [{"example_id": [1, 3]}, {"example_id": [2]}]
