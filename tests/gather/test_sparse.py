"""A sparse stream against the same numbers as a dense one, in every batching."""

import numpy as np
import pytest
from helpers import dense, write

import tfseq

BATCHINGS = {
    "examples": {"bucket_boundaries": [8]},
    "padded buckets": {"batching": {"pad_buckets": True}, "bucket_boundaries": [8]},
    "chunks": {"chunking": 4, "chunk_context": {"s": 3, "d": 3}},
    "pools": {"shuffle_frames_of_nseqs": 4, "chunking": 6},
    "tokens": {"batching": {"type": "tokens", "max_tokens": 60}},
    "few shapes": {"batching": {"type": "tokens", "max_tokens": 60, "num_shapes": 3}},
    "packed": {"batching": {"type": "packed", "length": 20}},
    "split": {"batching": {"type": "packed", "length": 9, "split": True}},
    "frames": {"batching": {"type": "frames"}},
    "slots": {"batching": {"type": "slots"}},
    "bptt": {"batching": {"type": "bptt", "length": 7}},
    "sorted": {"batching": {"type": "espnet_sorted"}},
    "numel": {"batching": {"type": "espnet_numel", "batch_bins": 400}},
}


def corpus(keys=None, **top):
    rng, lines = np.random.default_rng(0), []
    for number in range(30):
        steps = rng.integers(1, 9, (rng.integers(15), 6))
        lines.append(f"{number} |#")
        for row in steps * (rng.random(steps.shape) < 0.3):
            pairs = " ".join(f"{i}:{row[i]}" for i in rng.permutation(6) if row[i])
            lines.append(f"|s {pairs} |d {' '.join(map(str, row))}")
    streams = {"s": {"dim": 6, "sparse": True}, "d": {"dim": 6}}
    dataset = {
        "data_type": "ctf",
        "files": write("a.ctf", lines),
        "streams": streams,
        **(keys or {}),
    }
    return tfseq.MultiAlignedData({"datasets": [dataset], "seed": 0, **top})


def assert_alike(pairs):
    total = 0
    for sparse, expected in pairs:
        np.testing.assert_array_equal(dense(sparse), expected, strict=True)
        # TensorFlow's sparse operations need indices in range, in order and without repeats.
        cells = np.ravel_multi_index(np.asarray(sparse.indices).T, np.asarray(sparse.dense_shape))
        assert (np.diff(cells) > 0).all()
        total += len(sparse.values)
    assert total


def pairs_of(batches):
    return ((batch["s_values"], batch["d_values"]) for batch in batches)


def assert_datasets_alike(dataset):
    assert dataset.element_spec["s_values"].shape == dataset.element_spec["d_values"].shape
    assert_alike(pairs_of(dataset))


def batched(name):
    sized = {} if name in ("tokens", "few shapes", "numel") else {"batch_size": 7}
    return corpus(**BATCHINGS[name], **sized)


@pytest.mark.parametrize("name", BATCHINGS)
def test_every_batching_and_its_shards(name):
    data = batched(name)
    assert_alike(pairs_of(data.batches()))
    assert_alike(pairs_of(data.batches(1, start=1, shard=(1, 3))))


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["examples", "packed", "frames"])
def test_sparse_tensors_have_the_static_shapes_of_dense_ones(name):
    data = batched(name)
    assert_datasets_alike(data.epoch(0))
    assert_datasets_alike(data.epoch(1, start=1, shard=(1, 3)))


@pytest.mark.tensorflow
def test_cut_and_padded_sequences_over_epochs():
    keys = {"max_seq_length": 5, "pad_to_max_seq_length": True}
    data = corpus(keys, batch_size=8, num_epochs=2, batch_transformations=[lambda batch, _: batch])
    assert_datasets_alike(data.dataset)
    assert data.report().shapes["s_values"] == (None, 5, 6)


@pytest.mark.tensorflow
def test_iterators_give_sparse_tensors():
    iterator = tfseq.DataIterator(corpus(batch_size=8))
    assert_alike((batch.s_values, batch.d_values) for batch in iterator)


def test_a_huge_dim_takes_no_memory():
    streams = {"s": {"dim": 2**31 - 1, "sparse": True}}
    dataset = {"data_type": "ctf", "files": write("a.ctf", "|s 2147483646:3\n"), "streams": streams}
    [batch] = tfseq.MultiAlignedData({"datasets": [dataset]}).batches()
    assert batch["s_values"].indices.tolist() == [[0, 0, 2**31 - 2]]


@pytest.mark.tensorflow
def test_keras_trains_on_sparse_frames():
    import keras

    data = corpus(batching={"type": "frames"}, batch_size=32)
    assert_alike(data.for_keras("s_values", "d_values"))
    inputs = keras.Input((6,), sparse=True)
    model = keras.Model(inputs, keras.layers.Dense(6, kernel_initializer="zeros")(inputs))
    model.compile(keras.optimizers.SGD(0.2), "mse")
    losses = model.fit(data.for_keras("s_values", "d_values"), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
