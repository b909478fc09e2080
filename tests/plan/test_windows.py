"""With `shuffle_buffer_size`, a corpus of several windows."""

import tracemalloc

import numpy as np
import pytest

import tfseq

COUNT = 200_000
LENGTHS = np.random.default_rng(0).integers(1, 40, COUNT)
BUCKETS = {"bucket_boundaries": [10, 38], "bucket_batch_sizes": [900, 700, 500]}


def build(lengths=LENGTHS, **top):
    dataset = {"data_type": "array", "arrays": np.zeros((lengths.sum(), 0)), "lengths": lengths}
    settings = {"shuffle_buffer_size": 1000, "seed": 0, "outputs": ["example_id"]}
    return tfseq.MultiAlignedData({"datasets": [dataset], **settings, **top})


def ids_of(dataset):
    found = (np.asarray(batch["example_id"]) for batch in dataset)
    return [ids[ids >= 0] for ids in found]


@pytest.mark.parametrize(
    "top",
    [
        BUCKETS,
        BUCKETS | {"shard_and_shuffle": True},
        {"batching": {"type": "tokens", "max_tokens": 20_000}},
        {"batching": {"type": "tokens", "max_tokens": 20_000, "num_shapes": 3}},
        {"batching": {"type": "packed", "length": 64}, "batch_size": 300},
    ],
)
def test_every_example_comes_once_and_any_start_gives_the_same_batches(top):
    data = build(**top)
    first, second = ids_of(data.batches(0)), ids_of(data.batches(1))
    assert len(first) == len(second) == data.num_batches()
    for epoch in (first, second):
        assert np.array_equal(np.sort(np.concatenate(epoch)), np.arange(COUNT))
    assert not np.array_equal(np.concatenate(first), np.concatenate(second))
    resumed = ids_of(build(**top).batches(1, start=len(second) - 40))
    assert np.array_equal(np.concatenate(resumed), np.concatenate(second[-40:]))
    assert data.report().kept == COUNT


def test_the_buffer_slides_across_windows():
    order = np.concatenate(ids_of(build(batch_size=999).batches(0)))
    early = order - np.arange(COUNT)
    assert early.max() == 999
    # An example stays in the buffer for a geometric time, wherever it lies.
    spreads = early[10_000:-10_000].reshape(-1, 10_000).std(axis=1)
    assert np.allclose(spreads, 1000, rtol=0.1)


@pytest.mark.tensorflow
def test_buckets_fill_across_windows_and_epochs():
    batches = ids_of(build(**BUCKETS, num_epochs=3).dataset)
    assert (np.bincount(np.concatenate(batches)) == 3).all()
    assert sum(len(ids) not in (900, 700, 500) for ids in batches) <= 3


def test_planning_takes_the_memory_of_a_window():
    def peak(buffer_size):
        data = build(np.tile(LENGTHS, 10), shuffle_buffer_size=buffer_size, **BUCKETS)
        tracemalloc.start()
        data.num_batches()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(1000) < peak(None) / 5


def test_offsets_hold_beyond_32_bits():
    lengths = np.array([2**30] * 4 + [3, 2])
    values = np.lib.format.open_memmap("huge.npy", "w+", np.uint8, (int(lengths.sum()),))
    values[-5:] = [1, 2, 3, 4, 5]  # the rest is a hole in the file
    values.flush()
    dataset = {"data_type": "array", "files": "huge.npy", "lengths": lengths, "max_seq_length": 3}
    [batch] = tfseq.MultiAlignedData({"datasets": [dataset], "shuffle": False}).batches()
    assert batch["values"][-3:].tolist() == [[0, 0, 0], [1, 2, 3], [4, 5, 0]]
