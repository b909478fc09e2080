import queue
import threading
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import finish, start_python

import tfseq


def counting(*counts, **options):
    """Pass p has counts[p] batches of two rows. They hold 0, 1, 2 and so on, through all passes."""
    batches, numbers, sizes = queue.Queue(2), iter(range(1000)), iter(counts)

    def produce():
        for _ in range(next(sizes, 0)):
            batches.put((np.full((2, 1), next(numbers), np.float32), np.zeros((2, 1), np.float32)))

    return tfseq.dataset_from_queue(batches, produce, **options)


def numbers_in(dataset):
    return [int(x[0, 0]) for x, _ in dataset]


def fit(dataset, epochs):
    """The batches that each epoch trained on, and the total that the progress bar was given."""
    seen = []

    class Watching(keras.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            seen[-1].append(int(data[0][0, 0]))
            return {}

    model = Watching()
    model.compile(run_eagerly=True, loss="mse")
    start = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append([]))
    history = model.fit(dataset, epochs=epochs, callbacks=[start], verbose=0)
    return seen, history.params["steps"]


def test_the_producer_runs_once_a_pass():
    dataset = counting(3, 0, 1, 5)
    assert [numbers_in(dataset) for _ in range(4)] == [[0, 1, 2], [], [3], [4, 5, 6, 7, 8]]


def test_a_thread_of_ones_own_ends_a_pass_with_none():
    batches = queue.Queue(1)
    items = [
        {"ids": [[1, 2]], "x": np.ones((1, 2, 3), np.float32), "key": ["é"]},
        {"ids": [[3], [4]], "x": np.ones((2, 1, 3), np.float32), "key": ["b", "c"]},
    ]
    threading.Thread(target=lambda: [batches.put(item) for item in [*items, None]]).start()
    dataset = tfseq.dataset_from_queue(batches)
    assert dataset.element_spec["x"].shape.as_list() == [None, None, 3]
    found = list(dataset.as_numpy_iterator())
    assert [batch["ids"].tolist() for batch in found] == [[[1, 2]], [[3], [4]]]
    assert found[0]["key"].tolist() == ["é".encode()]


def test_array_sets_are_batches_and_a_slow_producer_is_waited_for():
    batches = queue.Queue()
    threading.Timer(
        0.3, lambda: [batches.put(i) for i in (tfseq.ArraySet({"a": [1]}), None)]
    ).start()
    dataset = tfseq.dataset_from_queue(batches, element_spec={"a": tf.TensorSpec([1], tf.float64)})
    assert [batch["a"].numpy().tolist() for batch in dataset] == [[1.0]]


def test_a_look_at_one_batch_uses_nothing_up_and_a_longer_read_goes_on():
    dataset = counting(5, 2, 1)
    assert numbers_in(dataset.take(1)) == numbers_in(dataset.take(1)) == [0]
    assert numbers_in(dataset.take(3)) == [0, 1, 2]
    assert numbers_in(dataset) == [3, 4]
    assert numbers_in(dataset.take(2)) == [5, 6]
    assert numbers_in(dataset) == [7]


@pytest.mark.parametrize("error", [KeyError("no luck"), StopIteration("no luck")])
def test_a_producers_exception_reaches_the_reader(error):
    batches = queue.Queue(1)

    def produce():
        batches.put([1])
        raise error

    iterator = iter(tfseq.dataset_from_queue(batches, produce))
    assert next(iterator).numpy() == [1]
    with pytest.raises(tf.errors.UnknownError, match=r"(?s)producer failed.*in produce.*no luck"):
        next(iterator)


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        ([], {}, ValueError, "ended before its first batch"),
        ([OSError("no disk")], {}, OSError, "no disk"),
        ([], {"estimated_num_seqs": 0}, ValueError, "at least 1"),
        ([], {"element_spec": "float32"}, ValueError, "tf.TensorSpec"),
        ([[1], [0.5]], {}, tf.errors.InvalidArgumentError, r"holds float64\[1\]"),
        ([[[0.5]], [[0.5, 1]]], {}, tf.errors.InvalidArgumentError, r"holds float64\[1, 2\]"),
        ([{"a": [1]}, {"b": [1]}], {}, tf.errors.InvalidArgumentError, "structure"),
    ],
)
def test_what_cannot_be_delivered_is_an_error(items, options, error, message):
    batches = queue.Queue()
    for item in [*items, None]:
        batches.put(item)
    with pytest.raises(error, match=message):
        list(tfseq.dataset_from_queue(batches, **options))


@pytest.mark.keras3
@pytest.mark.parametrize(("estimate", "total"), [(7, 4), (100, 50)])
def test_an_estimate_that_is_high_enough_only_gives_keras_a_total(estimate, total):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = fit(counting(2, 4, 3, estimated_num_seqs=estimate), epochs=3)
    assert found == ([[0, 1], [2, 3, 4, 5], [6, 7, 8]], total)
    assert not [w for w in caught if "ran out" in str(w) or "too low" in str(w)]


@pytest.mark.keras3
def test_a_low_estimate_warns_and_loses_nothing():
    with pytest.warns(UserWarning, match="too low"):
        assert numbers_in(counting(5, estimated_num_seqs=6)) == [0, 1, 2, 3, 4]
    with pytest.warns(UserWarning, match="too low"):
        assert fit(counting(5, estimated_num_seqs=6), epochs=2) == ([[0, 1, 2], [3, 4]], 3)


@pytest.mark.keras3
def test_epochs_of_one_announced_batch_move_on():
    assert fit(counting(1, 1, 1, estimated_num_seqs=2), epochs=3) == ([[0], [1], [2]], 1)


def test_keras_trains_on_it():
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)])
    model.compile("sgd", "mse")
    assert len(model.fit(counting(3, 3), epochs=2, verbose=0).history["loss"]) == 2
    assert model.get_weights()[0] < 0.9


@pytest.mark.program
def test_the_process_exits_while_readers_and_producers_wait():
    script = """
        import queue, threading, tfseq
        full, empty = queue.Queue(1), queue.Queue(1)
        def endless():
            while True:
                full.put([1])
        def stalling():
            empty.put([2])
            threading.Event().wait()
        kept = iter(tfseq.dataset_from_queue(full, endless).prefetch(2))
        stalled = tfseq.dataset_from_queue(empty, stalling).prefetch(2)
        print(int(next(kept)[0]), int(next(iter(stalled))[0]))
        waiting = iter(stalled)
        next(waiting)
        raise SystemExit(3)
    """
    assert finish(start_python(script), timeout=90)[:2] == (3, "1 2\n")
