import pytest
from helpers import column, flat, mono, numbered, of_lengths

import tfseq


def lengths_under(strategy, lengths):
    data = mono(of_lengths(lengths), batch_size=1)
    return column(tfseq.DataIterator(data, batching_strategy=strategy), "length")


def test_token_count_sums_lengths_without_padding():
    strategy = tfseq.TokenCountBatchingStrategy(10, max_batch_size=3)
    assert lengths_under(strategy, [6, 0, 0, 0, 0, 0, 7]) == [[8, 2], [2, 2, 2], [2], [9]]


def test_length_fn_sees_tokens_with_markers():
    strategy = tfseq.TokenCountBatchingStrategy(2, length_fn=lambda tokens: tokens.count("<EOS>"))
    assert lengths_under(strategy, [1, 2, 3]) == [[3, 4], [5]]


def test_a_strategy_of_ones_own():
    class SameLength(tfseq.BatchingStrategy):
        def reset_batch(self):
            self.length = None

        def add_example(self, example):
            self.length = self.length or len(example)
            return len(example) == self.length

    assert lengths_under(SameLength(), [1, 1, 2, 1]) == [[3, 3], [4], [3]]


def test_shuffled_passes_lose_nothing():
    iterator = tfseq.DataIterator(numbered(60), tfseq.TokenCountBatchingStrategy(20))
    first, second = flat(iterator), flat(iterator)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(60))


def test_an_example_that_fits_no_batch():
    with pytest.raises(ValueError, match="refuses example 1 even alone"):
        lengths_under(tfseq.TokenCountBatchingStrategy(3), [1, 2])
