"""tf.data over plans that are listed a stretch at a time."""

from collections import Counter
from itertools import islice

import pytest
from corpora import prepared
from helpers import column, flat, of_lengths, text

import tfseq
from tfseq.gather import block
from tfseq.plan import mixing
from tfseq.tf import blocks


@pytest.fixture
def corpus(monkeypatch):
    for module in (block, blocks):
        monkeypatch.setattr(module, "LISTED_BATCHES", 4)
    monkeypatch.setattr(mixing, "_ROUND_TURNS", 4)
    lines = of_lengths([20] + [1 + number % 5 for number in range(40)])
    return prepared({"type": "MonoTextData", "dataset": text(lines)}, "corpus")


def test_rests_wait_for_the_next_epoch_and_a_position_restores_them(corpus):
    hparams = {"corpus": corpus, "batch_size": 3, "bucket_boundaries": [5, 15], "num_epochs": 4}
    hparams |= {"outputs": ["example_id"]}
    first, second = (tfseq.DataIterator(tfseq.build(hparams)) for _ in range(2))
    reading = iter(first)
    batches = list(islice(reading, 30))
    second.load_state_dict(first.state_dict())
    rest = list(reading)
    assert column(second) == column(rest)
    assert Counter(flat(batches + rest)) == dict.fromkeys(range(41), 4)
    assert Counter(map(len, column(batches + rest))) == {3: 54, 1: 2}


def test_a_mixture_goes_from_round_to_round(corpus):
    members = [{"corpus": corpus, "batch_size": size} for size in (3, 7)]
    data = tfseq.MixedData({"builders": members, "outputs": ["example_id"], "seed": 0})
    assert column(data.epoch(1, start=5)) == column(data.batches(1))[5:]
