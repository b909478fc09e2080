import bisect
import itertools
import random
from collections import Counter

import pytest
from helpers import batches, column, flat, numbered


def test_each_epoch_is_a_new_global_shuffle():
    data = numbered(3000, batch_size=100)
    first, second = flat(data.batches(0)), flat(data.batches(1))
    assert sorted(first) == sorted(second) == list(range(3000))
    assert first != second
    assert flat(data.batches(0)) == first
    assert 1200 < sum(first[:100]) / 100 < 1800


def test_a_seed_repeats_and_no_seed_does_not():
    orders = [flat(numbered(50, seed=seed).batches(0)) for seed in (1, 1, 2, None, None)]
    assert orders[0] == orders[1]
    assert len(set(map(tuple, orders))) == 4
    assert flat(numbered(50, seed=1).batches(1)) != orders[2]


@pytest.mark.parametrize(
    ("hparams", "order"),
    [
        ({}, [8, 2, 10, 1, 4, 6, 7, 5, 9, 11, 0, 3]),
        ({"shuffle_buffer_size": 4}, [3, 2, 4, 5, 1, 0, 7, 10, 9, 11, 8, 6]),
        ({"bucket_boundaries": [6], "batch_size": 2}, [6, 7, 2, 10, 5, 3, 11, 0, 8, 4, 1, 9]),
    ],
)
def test_shuffled_orders_are_pinned(hparams, order):
    """Users' runs must repeat on later releases and other NumPy versions."""
    assert flat(numbered(12, seed=7, **hparams).batches(3)) == order


@pytest.mark.tensorflow
def test_each_pass_over_dataset_takes_the_next_epochs():
    data = numbered(20, num_epochs=2)
    epochs = [flat(data.batches(n)) for n in range(4)]
    assert flat(data.dataset) == epochs[0] + epochs[1]
    assert flat(data.dataset) == epochs[2] + epochs[3]


def test_a_buffer_bounds_how_early_an_example_comes():
    order = flat(numbered(500, shuffle_buffer_size=10, seed=0).batches(0))
    assert sorted(order) == list(range(500))
    assert max(example - place for place, example in enumerate(order)) == 9


def test_shard_and_shuffle_visits_blocks_in_random_order():
    hparams = {"shard_and_shuffle": True, "shuffle": False, "seed": 0}
    order = flat(numbered(1030, shuffle_buffer_size=100, **hparams).batches(0))
    assert sorted(order) == list(range(1030))
    blocks = {example // 100 for example in order[:50]}
    assert len(blocks) <= 3
    assert blocks != {0, 1}
    for size in (None, 10):
        with pytest.raises(ValueError, match="shuffle_buffer_size"):
            numbered(10, shuffle_buffer_size=size, **hparams)


def test_max_dataset_size_keeps_the_first_survivors():
    data = numbered(40, {"max_seq_length": 2, "length_filter_mode": "discard"}, max_dataset_size=5)
    assert sorted(flat(data.batches(0))) == sorted(flat(data.batches(1))) == [0, 1, 2, 9, 10]
    assert flat(numbered(4, max_dataset_size=0).batches()) == []


def test_bucketed_batches_are_shuffled_and_get_new_members():
    data = numbered(900, bucket_boundaries=[5, 8], bucket_batch_sizes=[7, 11, 13], seed=0)
    epochs = [column(data.batches(n)) for n in range(2)]
    assert not {frozenset(b) for b in epochs[0]} & {frozenset(b) for b in epochs[1]}
    buckets = [{bisect.bisect([5, 8], i % 9 + 2) for i in batch} for batch in epochs[0]]
    assert all(len(bucket) == 1 for bucket in buckets)
    assert sum(a != b for a, b in itertools.pairwise(buckets)) > len(buckets) / 2
    assert sorted(map(len, epochs[0][-3:])) != [1, 3, 6], "the rests should not come last"


def texar_batches(stream, boundaries, sizes, keeps_rests):
    """Bucketing as Texar does it, one example at a time."""
    waiting, done = [[] for _ in sizes], []
    for example in stream:
        bucket = bisect.bisect(boundaries, example % 9 + 2)
        waiting[bucket].append(example)
        if len(waiting[bucket]) == sizes[bucket]:
            done.append(waiting[bucket])
            waiting[bucket] = []
    return done + [rest for rest in waiting if rest and keeps_rests]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.tensorflow
def test_batches_span_epochs_as_in_texar(seed):
    rng = random.Random(seed)
    count, epochs, keeps_rests = rng.randrange(1, 30), rng.randrange(6), rng.random() < 0.5
    boundaries = sorted(rng.sample(range(2, 12), rng.randrange(4)))
    sizes = [rng.randrange(1, 12) for _ in range(len(boundaries) + 1)]
    order = {"shuffle": rng.random() < 0.5, "seed": seed, "num_epochs": epochs}
    stream = flat(numbered(count, **order).dataset)
    assert Counter(stream) == Counter(list(range(count)) * epochs)
    data = numbered(
        count,
        bucket_boundaries=boundaries,
        bucket_batch_sizes=sizes,
        allow_smaller_final_batch=keeps_rests,
        **order,
    )
    arrange = sorted if order["shuffle"] else list
    expected = texar_batches(stream, boundaries, sizes, keeps_rests)
    assert arrange(column(data.dataset)) == arrange(expected)
    assert len(data.dataset) == len(expected)
    one_epoch = texar_batches(range(count), boundaries, sizes, keeps_rests)
    assert data.num_batches() == len(list(data.batches(2))) == len(one_epoch)


@pytest.mark.tensorflow
def test_endless_epochs():
    import tensorflow as tf

    dataset = numbered(3, shuffle=False, num_epochs=-1, batch_size=7).dataset
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert flat(dataset.take(30)) == [0, 1, 2] * 70


def test_an_epoch_can_start_anywhere():
    data = numbered(50, batch_size=4, bucket_boundaries=[6], outputs=None)
    whole = batches(data.batches(2))
    for start in (1, len(whole) - 1, len(whole)):
        assert batches(data.batches(2, start)) == whole[start:]
        assert len(data.batches(2, start)) == len(whole) - start
    for arguments in [(-1,), (0.5,), (0, -1), (0, len(whole) + 1), (0, 0, (2, 2)), (0, 0, 1)]:
        with pytest.raises(ValueError, match=r"must be|has only"):
            data.batches(*arguments)


def test_shards_split_the_rows_of_each_batch():
    data = numbered(23, batch_size=7, seed=0, outputs=["example_id", "example_weight", "text_ids"])
    shards = [batches(data.batches(1, shard=(worker, 3))) for worker in range(3)]
    for whole, *parts in zip(batches(data.batches(1)), *shards, strict=True):
        assert len({len(part["example_id"]) for part in parts}) == 1
        width = len(whole["text_ids"][0])
        for key, filler in [("example_id", -1), ("example_weight", 0), ("text_ids", [0] * width)]:
            joined = [row for part in parts for row in part[key]]
            assert joined == whole[key] + [filler] * (-len(whole[key]) % 3)


@pytest.mark.tensorflow
def test_shards_need_a_seed_and_bring_weights():
    with pytest.raises(ValueError, match="'seed'"):
        numbered(5).batches(0, shard=(0, 2))
    assert "example_weight" in numbered(5, seed=0, outputs=None).epoch(0, shard=(0, 2)).element_spec
