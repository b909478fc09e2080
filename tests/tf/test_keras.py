import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import column, flat, mono, numbered, plain

import tfseq

keras = tf.keras
HAS_XLA = keras.backend.backend() != "torch"  # there, jit_compile would need a C++ compiler


class Recorder(keras.Model):
    """Notes the example ids that each training and validation step is given."""

    def __init__(self):
        super().__init__()
        self.seen = {"train": [], "val": []}

    def call(self, x):
        return x

    def note(self, split, data):
        tf.numpy_function(lambda ids: self.seen[split].append(ids.tolist()), [data[0]], [])
        return {"loss": tf.constant(0.0)}

    def train_step(self, data):
        return self.note("train", data)

    def test_step(self, data):
        return self.note("val", data)


class Echo(keras.Model):
    def call(self, x):
        return x


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_fit_sees_each_epoch_once_and_in_turn(steps_per_execution, capsys):
    train, val = numbered(50, batch_size=4, bucket_boundaries=[6]), numbered(9, batch_size=4)
    model = Recorder()
    model.compile(loss="mse", jit_compile=False, steps_per_execution=steps_per_execution)
    training = train.for_keras("example_id", "length")
    next(iter(training))  # a look at one batch must not use an epoch up
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(training, validation_data=val.for_keras("example_id", "length"), epochs=3)
    assert not [w for w in caught if "ran out of data" in str(w.message)]
    for split, data in {"train": train, "val": val}.items():
        expected = [batch["example_id"] for n in range(3) for batch in data.batches(n)]
        assert model.seen[split] == plain(expected)
    first_epoch = capsys.readouterr().out.partition("Epoch 2/3")[0]
    assert f"/{train.num_batches()}" in first_epoch
    assert "Unknown" not in first_epoch


@pytest.mark.any_backend
def test_fit_reports_the_loss_of_each_epochs_own_batches():
    data = numbered(50, batch_size=4, seed=0, allow_smaller_final_batch=False)
    # With no learning the output stays 1, but torch needs a weight to differentiate.
    layer = keras.layers.Embedding(50, 1, embeddings_initializer="ones")
    model = keras.Sequential([layer])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    train = data.for_keras("length", "example_id")
    losses = model.fit(train, epochs=3, verbose=0).history["loss"]
    expected = [np.abs(np.array(flat(data.batches(n))) - 1).mean() for n in range(3)]
    assert len(set(expected)) == 3  # each epoch drops other examples
    assert losses == pytest.approx(expected)


@pytest.mark.any_backend
def test_teacher_forcing_learns_under_xla():
    data = mono(["a b c d", "e f g"] * 32, batch_size=16, shuffle=True, seed=0)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Embedding(data.vocab.size, data.vocab.size)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.3), loss, jit_compile=HAS_XLA)
    model.fit(data.for_keras("input_ids", "label_ids", "label_weights"), epochs=5, verbose=0)
    logits = model.predict_on_batch(np.array([[4, 5, 6, 7, 8, 9, 10]]))
    assert np.argmax(logits[0], -1).tolist() == [5, 6, 7, 2, 9, 10, 2]


@pytest.mark.any_backend
def test_epochs_that_repeat_their_first_batches_are_warned_of():
    model = keras.Sequential([keras.layers.Embedding(50, 1)])
    model.compile("sgd", "mse")
    data = numbered(50, batch_size=4)
    whole = data.for_keras("example_id", "length")
    next(iter(whole))
    model.fit(whole, epochs=4, verbose=0)
    model.fit(data.for_keras("example_id", "length").take(3).cache(), epochs=4, verbose=0)
    assert data.report().warnings == []
    with pytest.warns(UserWarning, match="same first batches.*'partition_epoch'"):
        model.fit(data.for_keras("example_id", "length").take(3), epochs=4, verbose=0)
    assert len(data.report().warnings) == 1


def test_keras_2_is_told_by_keras_and_not_by_tensorflows_version(monkeypatch):
    monkeypatch.setattr(tf, "keras", SimpleNamespace())  # as tf_keras, it exports no version
    with pytest.warns(UserWarning, match="tf_keras.*fit once for each epoch"):
        dataset = numbered(3, route="streamed").for_keras("example_id", "length")
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY


@pytest.mark.filterwarnings("ignore:The number of batches is not known")
@pytest.mark.parametrize("resumes", [False, True])
def test_a_fit_for_each_epoch_gives_epochs_of_any_length_whole(resumes):
    """It is the advice for Keras 2, whose fit cannot do that in one call."""
    batching = {"type": "bptt", "length": 2}
    data = numbered(12, batch_size=3, seed=4, batching=batching, outputs=["text_ids"])
    counts = [data.num_batches(epoch) for epoch in range(4)]
    assert min(counts[1:3]) < counts[0] < max(counts)
    model = Recorder()
    model.compile(loss="mse", jit_compile=False)
    train = data.for_keras("text_ids", "mask")
    callbacks = [tfseq.ResumeCallback(train, "run")] if resumes else []
    for epoch in range(4):
        start = {} if resumes else {"initial_epoch": epoch}
        model.fit(train, epochs=epoch + 1, callbacks=callbacks, verbose=0, **start)
    expected = [ids for epoch in range(4) for ids in column(data.batches(epoch), "text_ids")]
    assert model.seen["train"] == expected


def test_arguments_take_keys_tuples_and_dicts():
    data = mono(["a"], outputs=["length"])
    dataset = data.for_keras(
        {"ids": "text_ids", "n": "length"}, ("mask", "length"), "example_weight"
    )
    [batch] = dataset
    expected = ({"ids": [[1, 4, 2]], "n": [3]}, ([[True] * 3], [3]), [1])
    assert tf.nest.map_structure(plain, batch) == expected


@pytest.mark.any_backend
def test_predict_gets_every_example_in_file_order():
    data = numbered(30, batch_size=4, bucket_boundaries=[5], allow_smaller_final_batch=False)
    ids, lengths = Echo().predict(data.for_keras(("example_id", "length")), verbose=0)
    assert ids.tolist() == list(range(30))
    assert lengths.tolist() == [i % 9 + 2 for i in range(30)]
    assert flat(data.for_keras({"id": "example_id"}), "id") == list(range(30))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["text_id"], "'text_id', which is no batch key. The nearest is 'text_ids'"),
        ([3], "x must be a batch key"),
        (["length", None, "length"], "needs y"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        mono(["a"]).for_keras(*arguments)


def test_no_batches_is_an_error_that_says_why():
    with pytest.raises(ValueError, match="1 dropped by allow_smaller_final_batch"):
        mono(["a"], allow_smaller_final_batch=False).for_keras("text_ids", "length")


def test_x_alone_can_follow_the_batching_for_training():
    data = numbered(20, batch_size=8, seed=1)
    train = data.for_keras("example_id", in_file_order=False)
    for epoch in range(2):
        assert [ids.numpy().tolist() for ids in train] == column(data.batches(epoch))
    ordered = data.for_keras("example_id", "length", in_file_order=True)
    assert [i for ids, _ in ordered for i in ids.numpy()] == list(range(20))
