"""What holds for all batchings, on seeded random corpora."""

import random
from collections import Counter

import numpy as np
import pytest
from helpers import batches, flat, framed, mono, of_lengths

# For each batching: its hparams, and whether it needs datasets of equal lengths.
BATCHINGS = {
    "examples": ({"batch_size": 5, "bucket_boundaries": [8]}, False),
    "padded buckets": (
        {"batching": {"pad_buckets": True}, "batch_size": 5, "bucket_boundaries": [8]},
        False,
    ),
    "chunks": ({"chunking": 4, "batch_size": 7}, True),
    "pools": ({"shuffle_frames_of_nseqs": 4, "chunking": 6, "batch_size": 5}, True),
    "tokens": ({"batching": {"type": "tokens", "max_tokens": 60}}, False),
    "tokens in order": (
        {"batching": {"type": "tokens", "max_tokens": 60}, "seq_ordering": "laplace:3"},
        False,
    ),
    "few shapes": ({"batching": {"type": "tokens", "max_tokens": 60, "num_shapes": 3}}, False),
    "packed": ({"batching": {"type": "packed", "length": 30}, "batch_size": 3}, False),
    "split": ({"batching": {"type": "packed", "length": 9, "split": True}, "batch_size": 3}, True),
    "frames": ({"batching": {"type": "frames"}, "batch_size": 17}, True),
    "frames in a window": ({"batching": {"type": "frames", "randomization_window": 50}}, True),
    "slots": ({"batching": {"type": "slots"}, "batch_size": 3}, True),
    "bptt": ({"batching": {"type": "bptt", "length": 7}, "batch_size": 3}, True),
    "unsorted": ({"batching": {"type": "espnet_unsorted"}, "batch_size": 4}, False),
    "sorted": ({"batching": {"type": "espnet_sorted"}, "batch_size": 4}, False),
    "folded": (
        {"batching": {"type": "espnet_folded", "fold_lengths": [8, 8]}, "batch_size": 8},
        False,
    ),
    "length": (
        {"batching": {"type": "espnet_length", "batch_bins": 90, "min_batch_size": 2}},
        False,
    ),
    "numel": ({"batching": {"type": "espnet_numel", "batch_bins": 90, "padding": False}}, False),
}
EVERY_BATCHING = pytest.mark.parametrize("name", BATCHINGS)
OUTPUTS = ["x_values", "x_mask", "y_values", "y_mask", "example_id", "example_weight"]


def corpus(name, seed=0, count=40, **top):
    rng, (hparams, needs_equal) = random.Random(seed), BATCHINGS[name]
    lengths = {key: [rng.randrange(26) for _ in range(count)] for key in "xy"}
    lengths["y"] = lengths["x"] if needs_equal else lengths["y"]
    return framed(lengths, **hparams | {"outputs": OUTPUTS} | top), lengths


def steps_of(lengths):
    return Counter(1000 * (i + 1) + t for i, n in enumerate(lengths) for t in range(n))


def delivered(found, key):
    counter = Counter()
    for batch in found:
        values, mask = np.array(batch[f"{key}_values"]), np.array(batch[f"{key}_mask"], bool)
        assert not values[~mask].any()
        counter.update(values[mask].tolist())
    return counter


@EVERY_BATCHING
@pytest.mark.parametrize("seed", range(3))
def test_each_step_comes_once_an_epoch(name, seed):
    data, lengths = corpus(name, seed, count=[40, 1, 13][seed])
    found = batches(data.batches(seed))
    for key in "xy":
        assert delivered(found, key) == steps_of(lengths[key])
    for batch in found:
        assert np.array_equal(batch["example_weight"], np.array(batch["example_id"]) >= 0)
        assert batch["x_values"] == batch["y_values"] or not BATCHINGS[name][1]
    report = data.report(seed)
    assert report.batches == data.num_batches(seed) == len(found)
    assert report.kept + sum(report.dropped.values()) == report.examples
    assert (report.cut, report.in_other_epochs) == ({}, 0)
    assert report.datasets["x"].tokens == sum(lengths["x"])
    assert report.datasets["x"].padded == sum(np.size(batch["x_values"]) for batch in found)


@EVERY_BATCHING
def test_epochs_differ_and_can_be_resumed_and_shared(name):
    data, _ = corpus(name)
    whole = batches(data.batches(1))
    assert batches(data.batches(0)) != whole
    halves = [batches(data.batches(1, start=2, shard=(worker, 2))) for worker in range(2)]
    for batch, first, second in zip(whole[2:], *halves, strict=True):
        for key, rows in batch.items():
            assert np.shape(first[key]) == np.shape(second[key])
            assert (first[key] + second[key])[: len(rows)] == rows


@EVERY_BATCHING
@pytest.mark.tensorflow
def test_no_examples_give_no_batches(name):
    data, _ = corpus(name, max_dataset_size=0, num_epochs=-1)
    assert (data.num_batches(), data.report().kept, list(data.dataset)) == (0, 0, [])


@pytest.mark.keras3
@EVERY_BATCHING
@pytest.mark.tensorflow
def test_keras_gets_whole_epochs_of_any_length(name):
    data, lengths = corpus(name, partition_epoch=3)
    view = data.for_keras({key: key for key in OUTPUTS}, "example_id")
    passes = [batches(x for x, _ in view) for _ in range(3)]
    assert [len(each) for each in passes] == [data.num_batches(n) for n in range(3)]
    assert delivered([batch for each in passes for batch in each], "x") == steps_of(lengths["x"])


@pytest.mark.keras3
@pytest.mark.tensorflow
def test_fit_loses_nothing_where_the_count_varies():
    import tensorflow as tf

    data, lengths = corpus("tokens in order", count=60, seq_ordering="random")
    counts, seen = [data.num_batches(n) for n in range(8)], []
    assert max(counts) > counts[0] + 1 or min(counts) < counts[0]

    class Model(tf.keras.Model):
        def call(self, x):
            return x

        def train_step(self, batch):
            tf.numpy_function(lambda ids: seen.extend(ids), [batch[0]], [])
            return {"loss": tf.constant(0.0)}

    model = Model()
    model.compile(loss="mse", jit_compile=False)
    model.fit(data.for_keras("example_id", "x_length"), epochs=8, verbose=0)
    assert seen == [i for n in range(8) for i in flat(data.batches(n))]
    assert len(seen) == 8 * len(lengths["x"])


@EVERY_BATCHING
@pytest.mark.tensorflow
def test_predict_gives_each_example_its_own_steps(name):
    data, lengths = corpus(name, max_dataset_size=30)
    found = data.predict(lambda x: {"twice": 2 * x}, "x_values", steps_of="x")
    assert found[30:] == [None] * 10
    for i, (outputs, length) in enumerate(zip(found[:30], lengths["x"], strict=False)):
        steps = [] if outputs is None else outputs["twice"].tolist()
        assert steps == [2 * (1000 * (i + 1) + t) for t in range(length)]


@EVERY_BATCHING
@pytest.mark.tensorflow
def test_x_alone_comes_in_file_order(name):
    data, lengths = corpus(name)
    rows = flat(data.for_keras({"values": "x_values"}), "values")
    assert [step for row in rows for step in np.ravel(row) if step] == list(steps_of(lengths["x"]))


@pytest.mark.tensorflow
def test_predict_groups_by_length_and_takes_an_output_a_row():
    data, widths = (
        mono(of_lengths([9, 1, 9, 1, 5]), batch_size=2, allow_smaller_final_batch=False),
        [],
    )

    def model(inputs):
        widths.append(inputs[0].shape[1])
        return inputs[1]

    assert data.predict(model, ("text_ids", "length")) == [11, 3, 11, 3, 7]
    assert widths == [3, 11, 11]
    with pytest.raises(ValueError, match="steps_of names"):
        data.predict(lambda ids: ids, "text_ids")


@pytest.mark.tensorflow
def test_predict_leaves_context_out():
    data = framed([5], chunking=2, chunk_context=3)
    assert data.predict(lambda x: x, "values", steps_of="")[0].tolist() == list(range(1000, 1005))


@pytest.mark.parametrize("name", ["tokens", "packed", "split", "frames", "slots", "bptt", "chunks"])
def test_labels_are_the_next_token_of_the_same_example(name):
    lines = of_lengths([3, 0, 20, 7, 1, 12])
    data = mono(
        lines,
        shuffle=True,
        outputs=["input_ids", "label_ids", "label_weights"],
        **BATCHINGS[name][0],
    )
    ids = [[1, *(ord(word) - ord("a") + 4 for word in line.split()), 2] for line in lines]
    found = Counter()
    for batch in data.batches(0):
        columns = (
            np.ravel(batch[key]).tolist() for key in ("input_ids", "label_ids", "label_weights")
        )
        found.update(zip(*columns, strict=True))
    del found[0, 0, 0]
    assert found == Counter((row[t], row[t + 1], 1) for row in ids for t in range(len(row) - 1))
