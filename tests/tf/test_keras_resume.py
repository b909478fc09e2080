"""`ResumeCallback`."""

import inspect
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, column, finish, numbered, of_lengths, start_python, text, write

import tfseq
from tfseq.tf.private import is_keras_2, is_keras_before, keras_version

keras = tf.keras
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
# There an epoch must not end within an execution.
NEEDS_WHOLE_EXECUTIONS = ON_TENSORFLOW and not is_keras_2() and is_keras_before(3, 7)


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
        pytest.param(
            plain_data, 2, 4, 7, marks=pytest.mark.skipif(NEEDS_WHOLE_EXECUTIONS, reason="refused")
        ),
        (lambda: numbered(16, batch_size=2), 4, 3, 12),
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
@pytest.mark.parametrize("version", [1, 2])
def test_a_backup_of_each_format_resumes(version):
    Path("run").mkdir()
    shutil.copy(ROOT / f"tests/fixtures/resume-{version}.npz", "run/resume.npz")
    data = numbered(18, batch_size=4, seed=7)
    assert fit(data).seen == epochs_of(data, 0, 1, 2)[7:]


@pytest.mark.keras3
def test_only_format_2_holds_the_callbacks_state():
    Path("run").mkdir()
    data, stopping = numbered(18, batch_size=4, seed=7), keras.callbacks.EarlyStopping("loss", 0, 9)
    shutil.copy(ROOT / "tests/fixtures/resume-1.npz", "run/resume.npz")
    with pytest.warns(UserWarning, match="no state of the callback EarlyStopping on loss"):
        fit(data, stopping)
    assert (stopping.best_epoch, stopping.wait) == (1, 1)
    shutil.copy(ROOT / "tests/fixtures/resume-2.npz", "run/resume.npz")
    fit(data, stopping)
    assert (stopping.best_epoch, stopping.wait) == (0, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_flipped_bit_is_an_error_that_names_the_file(version):
    """Version 1 has no checksum of the archive's own fields. A flip there may be harmless."""
    from tfseq.tf.keras_backup import Backup  # `fit` would take too long for each byte

    path, original = Path("resume.npz"), ROOT / f"tests/fixtures/resume-{version}.npz"
    content, expected = original.read_bytes(), repr(Backup.read(original))
    edges = [*range(200), *range(len(content) - 400, len(content))]
    flips = [(place, place % 8) for place in (*edges, *range(200, len(content), 29))]
    flips += [(len(content) - 10, bit) for bit in range(8)]  # the length of the checksum
    flips += [(content.index(b"PK\1\2") + 8, 0)]  # "encrypted"
    for place, bit in flips:
        damaged = bytearray(content)
        damaged[place] ^= 1 << bit
        path.write_bytes(damaged)
        try:
            outcome = repr(Backup.read(path))
        except tfseq.DataError as error:
            outcome = str(error)
        assert outcome.startswith("resume.npz cannot be read") or (version, outcome) == (
            1,
            expected,
        )


def train(make_model, make_callbacks, data, crash_after=None, validation=None, seed=1, epochs=3):
    """One run of a script. `make_callbacks` takes the `ResumeCallback`, and returns the list."""
    keras.utils.set_random_seed(seed)
    model, dataset = make_model(), data.for_keras("input_ids", "label_ids", "label_weights")
    callbacks = make_callbacks(tfseq.ResumeCallback(dataset, "run", save_freq=1))
    if crash_after:
        callbacks.insert(0, Crash(crash_after))  # so that step is not saved
    if validation:
        validation = validation.for_keras("input_ids", "label_ids", "label_weights")
    model.fit(dataset, validation_data=validation, epochs=epochs, callbacks=callbacks, verbose=0)
    return model


def check_resumes(make_model, make_callbacks, data, *crashes, **options):
    """Break a run after so many steps each time, and compare it with one that is never saved."""
    unbroken = train(
        make_model, lambda _: make_callbacks(keras.callbacks.Callback()), data, **options
    )
    for seed, steps in enumerate(crashes, 1):
        with pytest.raises(InterruptedError):
            train(make_model, make_callbacks, data, steps, seed=seed, **options)
    resumed = train(make_model, make_callbacks, data, seed=9, **options)
    assert_same_weights(resumed, unbroken)
    assert int(resumed.optimizer.iterations.numpy()) == int(unbroken.optimizer.iterations.numpy())
    return resumed, unbroken


def assert_same_weights(model, other):
    for found, expected in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


def tiny(*layers, optimizer=None, rows=None, **options):
    inputs = keras.Input((None,), batch_size=rows, dtype="int64")
    model = keras.Sequential([inputs, keras.layers.Embedding(12, 12), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # Eager steps are quicker than tracing, for so few.
    options = {"jit_compile": False, "run_eagerly": True} | options
    model.compile(optimizer or keras.optimizers.SGD(0.5), loss, **options)
    return model


def three_batches():
    return numbered(12, batch_size=4, seed=0)


@pytest.mark.keras3
@pytest.mark.any_backend
def test_dropout_and_validation_go_on_as_they_would_have():
    def make_model():
        return tiny(keras.layers.Dropout(0.5))

    validation = numbered(7, batch_size=4, seed=0, allow_smaller_final_batch=False)
    crashes = (4, 2)  # the first leaves a backup between epochs, the second one within an epoch
    runs = check_resumes(
        make_model, lambda resume: [resume], three_batches(), *crashes, validation=validation
    )
    resumed, unbroken = (model.history.history["val_loss"] for model in runs)
    assert resumed == unbroken[1:]


@pytest.mark.keras3
def test_an_epoch_that_ends_early_takes_no_step_without_a_batch():
    def make_model():
        return tiny(optimizer=keras.optimizers.Adam(0.1), run_eagerly=False)

    data = numbered(
        18, batching={"type": "tokens", "max_tokens": 30}, seq_ordering="random", seed=0
    )
    counts = [data.num_batches(epoch) for epoch in range(3)]
    assert min(counts) < len(data.for_keras("input_ids", "label_ids"))
    with pytest.raises(InterruptedError):
        train(make_model, lambda resume: [resume], data, crash_after=3)
    resumed = train(make_model, lambda resume: [resume], data)
    assert resumed.optimizer.iterations.numpy() == sum(counts)
    shutil.rmtree("run")
    assert_same_weights(resumed, train(make_model, lambda resume: [resume], data))


def test_a_stateful_rnn_keeps_its_state():
    def make_model():
        return tiny(keras.layers.SimpleRNN(12, stateful=True, return_sequences=True), rows=2)

    data = numbered(4, batching={"type": "bptt", "length": 2}, batch_size=2, shuffle=False)
    check_resumes(make_model, lambda resume: [resume], data, 2, epochs=1)


@pytest.mark.any_backend
@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
def test_a_schedule_is_applied_once_an_epoch(order):
    def make_callbacks(resume):
        return [resume, keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)][::order]

    check_resumes(tiny, make_callbacks, three_batches(), 2, epochs=1)


class Scores(keras.callbacks.Callback):
    """Logs a metric that is best in epoch 1."""

    def on_epoch_end(self, epoch, logs=None):
        logs["val_loss"] = [5.0, 1.0, 3.0, 2.0, 4.0, 6.0][epoch]


@pytest.mark.any_backend
def test_callbacks_remember_the_best_epoch(monkeypatch):
    monkeypatch.setattr(np, "Inf", np.inf, raising=False)  # early Keras 3 uses NumPy 1's name

    def make_callbacks(resume):
        best = keras.callbacks.ModelCheckpoint(
            "{epoch}.weights.h5", save_best_only=True, save_weights_only=True
        )
        return [Scores(), resume, keras.callbacks.ReduceLROnPlateau(patience=2), best]

    resumed, _ = check_resumes(tiny, make_callbacks, three_batches(), 10, epochs=5)
    assert float(resumed.optimizer.learning_rate.numpy()) == pytest.approx(0.05)
    assert sorted(path.name for path in Path().glob("*.h5")) == ["1.weights.h5", "2.weights.h5"]


@pytest.mark.any_backend
def test_a_run_that_stopped_early_stays_stopped_with_its_best_weights():
    def patient(patience):
        options = {"patience": patience, "restore_best_weights": True}
        return lambda resume: [Scores(), resume, keras.callbacks.EarlyStopping(**options)]

    data = three_batches()
    resumed, unbroken = check_resumes(tiny, patient(2), data, 10, epochs=6)
    assert resumed.history.epoch == [3]
    again = train(tiny, patient(2), data, epochs=6)
    assert again.history.epoch == []
    assert_same_weights(again, unbroken)
    assert train(tiny, patient(3), data, epochs=6).history.epoch == [4]


@pytest.mark.keras3
@pytest.mark.any_backend
def test_a_finished_run_keeps_its_best_weights():
    def make_callbacks(resume):
        stopping = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
        return [Scores(), stopping, resume]

    data = three_batches()
    assert_same_weights(train(tiny, make_callbacks, data), train(tiny, make_callbacks, data))


@pytest.mark.keras3
def test_averaged_weights_are_swapped_out_again():
    def make_model():
        return tiny(optimizer=keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.5))

    def make_callbacks(resume):
        return [keras.callbacks.SwapEMAWeights(swap_on_epoch=True), resume]

    check_resumes(make_model, make_callbacks, three_batches(), 4, epochs=2)


def test_the_end_of_an_epoch_that_was_stopped_is_not_saved():
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = True

    class Halve(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            rate = self.model.optimizer.learning_rate
            rate.assign(rate / 2)

    train(tiny, lambda resume: [Halve(), resume, Stop()], three_batches())
    model = train(tiny, lambda resume: [resume, Halve()], three_batches(), epochs=1)
    assert model.optimizer.learning_rate.numpy() == 0.25
    assert (
        train(tiny, lambda resume: [resume], three_batches()).optimizer.learning_rate.numpy()
        == 0.25
    )


@pytest.mark.keras3
def test_a_copy_to_a_device_does_not_cut_the_epochs_after_a_resumed_one():
    data, model = numbered(18, batch_size=4, seed=0), Recorder()
    with pytest.raises(InterruptedError):
        fit(data, Crash(3))
    moved = data.for_keras("example_id", "length").apply(
        tf.data.experimental.prefetch_to_device("/cpu:0")
    )
    model.fit(moved, epochs=2, callbacks=[tfseq.ResumeCallback(moved, "run")], verbose=0)
    assert model.seen == epochs_of(data, 0, 1)[3:]


@pytest.mark.skipif(not is_keras_2(), reason="Keras 3 saves it")
def test_dropout_on_keras_2_is_warned_of():
    train(lambda: tiny(keras.layers.Dropout(0.5)), lambda resume: [resume], three_batches())
    with pytest.warns(UserWarning, match="random state of dropout.*Keras 2"):
        train(lambda: tiny(keras.layers.Dropout(0.5)), lambda resume: [resume], three_batches())


@pytest.mark.keras3
@pytest.mark.parametrize(("version", "cause"), [("3.0.5", "saved epoch"), ("3.6.0", "execution=2")])
def test_a_keras_that_cannot_resume_is_refused_at_the_first_start(version, cause, monkeypatch):
    monkeypatch.setattr(keras, "version", lambda: version)
    with pytest.raises(RuntimeError, match=f"on Keras {version}.*{cause}"):
        fit(plain_data(), model=Recorder(steps_per_execution=2))


@pytest.mark.skipif("TFSEQ_EXPECTED_KERAS" not in os.environ, reason="for .ci/test-older-keras")
def test_the_older_keras_is_the_one_in_use():
    assert keras_version() == os.environ["TFSEQ_EXPECTED_KERAS"]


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
@pytest.mark.program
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
