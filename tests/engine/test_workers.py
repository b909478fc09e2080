"""What holds for the shards of every batching, on seeded random corpora."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, batches, column, flat, framed, numbered

import tfseq

EVERY = runpy.run_path(str(ROOT / "tests/plan/test_every_batching.py"))
BATCHINGS, corpus = EVERY["BATCHINGS"], EVERY["corpus"]
FILLER = {"example_id": -1}


def with_seeds(batch, seeds):
    return batch | {"seeds": seeds}


def joined(shards):
    """Each step's rows of all workers, whose shapes have to agree."""
    steps = []
    for parts in zip(*shards, strict=True):
        assert all(np.shape(p[key]) == np.shape(parts[0][key]) for p in parts for key in p)
        steps.append({key: [row for part in parts for row in part[key]] for key in parts[0]})
    return steps


def assert_same_but_for_filler(found, expected):
    for batch, whole in zip(found, expected, strict=True):
        for key, rows in whole.items():
            assert batch[key][: len(rows)] == rows
            assert key == "seeds" or np.all(np.array(batch[key][len(rows) :]) == FILLER.get(key, 0))


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", BATCHINGS)
def test_shards_are_the_global_batches_across_a_change_of_workers(name):
    """Three workers stop after two steps; then two, which have only the state, take over."""
    seed = list(BATCHINGS).index(name)
    outputs = ["x_values", "x_mask", "y_length", "example_id", "example_weight"]

    def make():
        return corpus(name, seed, count=17, outputs=outputs, num_epochs=2)[0]

    whole = batches(make().dataset)
    workers = [tfseq.DataIterator(make(), shard=(i, 3)) for i in range(3)]
    before = joined(batches([worker.get_next(), worker.get_next()]) for worker in workers)
    state = workers[0].state_dict()
    assert all(worker.state_dict() == state for worker in workers)
    workers = [tfseq.DataIterator(make(), shard=(i, 2)) for i in range(2)]
    for worker in workers:
        worker.load_state_dict(state)
    assert_same_but_for_filler(before + joined(batches(w.get_iterator()) for w in workers), whole)


@pytest.mark.tensorflow
def test_more_workers_than_rows_and_the_same_seeds():
    outputs = ["example_id", "example_weight", "length", "seeds"]
    data = numbered(7, batch_size=3, seed=0, outputs=outputs, batch_transformations=[with_seeds])
    shards = [data.epoch(2, start=1, shard=(i, 4)) for i in range(4)]
    assert [len(shard) for shard in shards] == [2] * 4
    assert_same_but_for_filler(joined(map(batches, shards)), batches(data.epoch(2))[1:])


def test_a_bptt_slot_stays_with_its_worker_and_row():
    lengths = [9, 4, 13, 7, 2, 11, 6, 8, 5]
    data = framed(lengths, batching={"type": "bptt", "length": 3}, batch_size=3)
    found = []
    for worker in range(2):
        for slot in np.concatenate(column(data.batches(0, shard=(worker, 2)), "values"), axis=1):
            steps = slot[slot > 0]
            found += [part.tolist() for part in np.split(steps, np.flatnonzero(steps % 1000 == 0))]
    expected = [list(range(1000 * (i + 1), 1000 * (i + 1) + n)) for i, n in enumerate(lengths)]
    assert sorted(filter(None, found)) == expected


def test_a_worker_reads_only_its_own_rows():
    for i in range(12):
        np.save(f"{i:02}.npy", np.full(3, i))
    dataset = {"data_type": "array", "files": "*.npy"}
    data = tfseq.MultiAlignedData({"datasets": [dataset], "batch_size": 4, "shuffle": False})
    for i in (i for i in range(12) if i % 4 < 2):
        Path(f"{i:02}.npy").unlink()
    assert flat(data.batches(0, shard=(1, 2)), "values") == [[i] * 3 for i in (2, 3, 6, 7, 10, 11)]


@pytest.mark.parametrize("name", BATCHINGS)
def test_shuffled_shards_need_a_seed(name):
    with pytest.raises(tfseq.HParamsError, match="'seed' must be set"):
        framed({"x": [3, 4], "y": [3, 4]}, seed=None, **BATCHINGS[name][0]).batches(0, shard=(0, 2))


@pytest.mark.tensorflow
def test_pooled_frames_need_a_seed_even_in_file_order():
    data = framed([3, 4], seed=None, shuffle=False, shuffle_frames_of_nseqs=2)
    with pytest.raises(tfseq.HParamsError, match="'seed' must be set"):
        tfseq.DataIterator(data, shard=(0, 2))
