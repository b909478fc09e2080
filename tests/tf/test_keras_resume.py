"""`ResumeCallback`."""

import inspect
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, column, finish, numbered, of_lengths, start_python, text, write

import tfseq

keras = tf.keras


class Recorder(keras.Model):
    """Notes each step's example ids, and adds them up in a variable."""

    def __init__(self, **options):
        super().__init__()
        self.seen = []
        self.total = self.add_weight(name="total", shape=(), initializer="zeros", trainable=False)
        self.compile(loss="mse", jit_compile=False, **options)

    def call(self, x):
        return x

    def train_step(self, data):
        tf.numpy_function(lambda ids: self.seen.append(ids.tolist()), [data[0]], [])
        self.total.assign_add(tf.cast(tf.reduce_sum(data[0]), tf.float32))
        return {"loss": tf.constant(0.0)}


class Crash(keras.callbacks.Callback):
    def __init__(self, calls):
        super().__init__()
        self.left = calls

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise InterruptedError


def fit(data, *others, model=None, save_freq=1, backup_dir="run", **options):
    model, dataset = model or Recorder(), data.for_keras("example_id", "length")
    callbacks = [tfseq.ResumeCallback(dataset, backup_dir, save_freq), *others]
    model.fit(dataset, callbacks=callbacks, verbose=0, **{"epochs": 3} | options)
    return model


def epochs_of(data, *numbers):
    return [batch for n in numbers for batch in column(data.batches(n))]


def plain_data():
    return numbered(18, batch_size=4)


def varying():
    return numbered(18, batching={"type": "tokens", "max_tokens": 30}, seq_ordering="random")


def mixture():
    return tfseq.MixedData({"builders": [numbered(7, batch_size=4), numbered(9, batch_size=3)]})


@pytest.mark.parametrize(
    ("make", "steps_a_call", "calls", "resumed_at"),
    [
        (plain_data, 1, 7, 7),
        (plain_data, 1, 5, 4),  # an epoch's last batch is saved only with the epoch's end
        (plain_data, 2, 4, 7),
        (mixture, 1, 8, 8),
        pytest.param(varying, 1, 2, 2, marks=pytest.mark.keras3),
    ],
)
def test_fit_goes_on_with_the_next_batch(make, steps_a_call, calls, resumed_at):
    """The builders have no seed, so the backup has to bring it."""
    first = make()
    with pytest.raises(InterruptedError):
        fit(first, Crash(calls), model=Recorder(steps_per_execution=steps_a_call))
    model = fit(make(), model=Recorder(steps_per_execution=steps_a_call))
    expected = epochs_of(first, 0, 1, 2)
    assert model.seen == expected[resumed_at:]
    assert model.total.numpy() == sum(map(sum, expected))


def regression(size=18):
    """A model for every backend. Its weights and its optimizer's depend on the batches' order."""
    model = keras.Sequential([keras.layers.Embedding(size, 1, embeddings_initializer="ones")])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    return model


@pytest.mark.any_backend
@pytest.mark.parametrize("calls", [7, 6], ids=["in an epoch", "between epochs"])
def test_a_resumed_fit_ends_with_the_same_weights_and_losses(calls):
    data = numbered(18, batch_size=4, seed=0)
    with pytest.raises(InterruptedError):
        fit(data, Crash(calls), model=regression(), save_freq=2)
    resumed = fit(data, model=regression())
    unbroken = fit(data, model=regression(), backup_dir=None)
    assert np.array_equal(resumed.get_weights(), unbroken.get_weights())
    assert resumed.history.history["loss"] == unbroken.history.history["loss"][1:]


@pytest.mark.any_backend
def test_a_backup_of_other_shapes_is_refused():
    fit(plain_data(), model=regression(), epochs=1)
    with pytest.raises(tfseq.DataError, match=r"has the shape \[18, 1\], not \[19, 1\]"):
        fit(plain_data(), model=regression(size=19))


def test_a_finished_run_can_be_extended_and_leaves_the_model_free():
    data = plain_data()
    fit(data, epochs=1)
    assert fit(data, epochs=1).seen == []
    model = fit(data, epochs=2)
    model.fit(data.for_keras("example_id", "length"), verbose=0)
    assert model.seen == epochs_of(data, 1, 0)


def test_a_stop_in_mid_epoch_is_saved_as_such():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 1

    data = plain_data()
    assert fit(data, Stop(), save_freq=99).seen + fit(data).seen == epochs_of(data, 0, 1, 2)


def test_initial_epoch_gives_that_epochs_data():
    data = plain_data()
    assert fit(data, backup_dir=None, initial_epoch=5, epochs=7).seen == epochs_of(data, 5, 6)


def test_a_failed_save_leaves_the_last_one(monkeypatch):
    data = plain_data()
    fit(data, epochs=1)
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # noqa: PT012
        patch.setattr("os.fsync", None)
        fit(data)
    assert fit(data).seen == epochs_of(data, 1, 2)


def test_misuse_is_refused():
    data = plain_data()
    for dataset, message in [
        (data.dataset, "No other tf.data.Dataset can be resumed"),
        (numbered(3, route="streamed").for_keras("example_id", "length"), "streamed route"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfseq.ResumeCallback(dataset, "run")
    with pytest.raises(ValueError, match="Leave steps_per_epoch out"):
        fit(data, steps_per_epoch=2)
    with pytest.raises(ValueError, match="another dataset than fit"):
        fit(data, tfseq.ResumeCallback(data.for_keras("example_id", "length")), backup_dir=None)


def test_only_steps_that_keep_the_order_may_follow_for_keras():
    train, unordered = plain_data().for_keras("example_id", "length"), tf.data.Options()
    unordered.deterministic = False
    tfseq.ResumeCallback(train.map(lambda *p: p).map(lambda *p: p, 2).prefetch(1))
    for dataset in (
        train.shuffle(5).prefetch(1),
        train.cache(),
        train.skip(1),
        train.map(lambda *p: p, 2, deterministic=False),
        train.map(lambda *p: p, 2).with_options(unordered),
    ):
        with pytest.raises(ValueError, match="would move its batches"):
            tfseq.ResumeCallback(dataset)


def test_a_backup_of_something_else_is_refused():
    fit(plain_data(), epochs=1)
    with pytest.raises(tfseq.DataError, match=r"resume\.npz.*had 18 examples and has 19"):
        fit(numbered(19, batch_size=4))
    model = Recorder()
    model.other = model.add_weight(name="other", shape=())
    with pytest.raises(tfseq.DataError, match="another model: it has 1 variables of the model"):
        fit(plain_data(), model=model)
    write("run/resume.npz", Path("run/resume.npz").read_bytes()[:200])
    with pytest.raises(tfseq.DataError, match=r"resume\.npz cannot be read"):
        fit(plain_data())


@pytest.mark.keras3
def test_a_backup_of_format_1_resumes():
    Path("run").mkdir()
    shutil.copy(ROOT / "tests/fixtures/resume-1.npz", "run/resume.npz")
    data = numbered(18, batch_size=4, seed=7)
    assert fit(data).seen == epochs_of(data, 0, 1, 2)[7:]


def language_model(kill_at=None):
    """Trains from the files in the working folder. The model is not built beforehand."""
    import os
    import signal

    import keras

    import tfseq

    class Kill(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.optimizer.iterations.numpy() == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    dataset = {"files": "text.txt", "vocab_file": "text.vocab"}
    budget = {"type": "tokens", "max_tokens": 60, "num_shapes": 1}
    data = tfseq.MonoTextData({"dataset": dataset, "batching": budget, "seed": 0})
    layers = keras.layers
    model = keras.Sequential([layers.Embedding(12, 8), layers.Dropout(0.5), layers.Dense(12)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, weighted_metrics=["accuracy"], jit_compile=False)
    train = data.for_keras("input_ids", "label_ids", "label_weights")
    slower = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    callbacks = [slower, tfseq.ResumeCallback(train, "run", save_freq=2), Kill()]
    history = model.fit(train, epochs=3, callbacks=callbacks, verbose=0).history
    return model.get_weights(), history


@pytest.mark.keras3
def test_after_sigkill_fit_ends_with_the_same_weights():
    text(of_lengths(i % 9 for i in range(48)))  # 8 batches an epoch
    seeded = "import keras; keras.utils.set_random_seed(1)"
    killed = start_python(f"{inspect.getsource(language_model)}\n{seeded}\nlanguage_model(13)")
    code, _, errors = finish(killed)
    assert code == -signal.SIGKILL, errors
    keras.utils.set_random_seed(2)  # nothing of this start may remain
    weights, history = language_model()
    shutil.rmtree("run")
    keras.utils.set_random_seed(1)
    expected_weights, expected_history = language_model()
    for found, expected in zip(weights, expected_weights, strict=True):
        assert np.array_equal(found, expected)
    assert history == {key: values[1:] for key, values in expected_history.items()}
