"""Making portable corpora in tests, and comparing their builders with those of the source files."""

import dataclasses

import numpy as np

from tfseq.builders.hparams_files import load_hparams
from tfseq.builders.portable.finishing import finish_corpus
from tfseq.builders.portable.writing import Preparation, write_shard
from tfseq.corpus.join import Corpus


def prepared(hparams, folder, shards=3):
    """Write a corpus of so many shards, of about equal size, and return its folder."""
    preparation, folder = Preparation(load_hparams(hparams, allow_code=False)), str(folder)
    corpus = Corpus(preparation.sources, preparation.store, preparation.skips_mismatches)
    bounds = [number * corpus.size // shards for number in range(shards + 1)]
    records = [
        write_shard(preparation, corpus, folder, number, range(*bounds[number : number + 2]))
        for number in range(shards)
    ]
    finish_corpus(preparation, folder, records)
    return folder


def assert_same_batches(data, expected):
    batches, expected_batches = list(data.batches()), list(expected.batches())
    assert len(batches) == len(expected_batches) > 0
    for batch, expected_batch in zip(batches, expected_batches, strict=True):
        assert list(batch) == list(expected_batch)
        for key, values in batch.items():
            np.testing.assert_array_equal(values, expected_batch[key], key, strict=True)


def counts_of(data):
    """The report without the warnings, which name the source files or the corpus."""
    return dataclasses.replace(data.report(), warnings=[])
