"""`ResumeCallback`: exact resume for Keras's `fit`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import tensorflow as tf

from tfseq.engine.base import Position
from tfseq.engine.positions import State, resumable
from tfseq.errors import DataError, printable, quoted
from tfseq.hparams.section import is_integer
from tfseq.io.files import PathLike, is_url
from tfseq.tf import keras_state, private
from tfseq.tf.keras_backup import Backup
from tfseq.tf.keras_view import KerasView
from tfseq.warning_log import warn

_FILE_NAME = "resume.npz"
_Logs: TypeAlias = Mapping[str, float] | None


class ResumeCallback(tf.keras.callbacks.Callback):
    """Saves the model, its optimizer and the place in the data, and makes `fit` go on from there.

    Each epoch of `fit` gets the data's epoch of that number, so `initial_epoch` works too. The
    state of Keras's `EarlyStopping`, `ReduceLROnPlateau`, `ModelCheckpoint` and `SwapEMAWeights` is
    saved as well, in whatever order they are listed. That of other callbacks is not.

    Args:
        dataset: The dataset that `fit` reads. It must come from a builder's `for_keras`, with at
            most an ordered `map` and `prefetch` after it.
        backup_dir: A local folder for the backup, which stays after the run. With None, nothing is
            saved, and the callback only makes `initial_epoch` work.
        save_freq: The number of batches between saves. It also saves after each epoch.

    Raises:
        ValueError: An argument is not as described, or `fit` is given `steps_per_epoch` or another
            dataset.
        DataError: When `fit` begins, the backup is damaged or belongs to other data or another
            model.
        RuntimeError: This version of TensorFlow or Keras lacks what resuming needs.

    Example:
        >>> data = tfseq.build("hparams/language_model.yaml")
        >>> model = keras.Sequential([keras.layers.Embedding(data.vocab.size, data.vocab.size)])
        >>> model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> train = data.for_keras("input_ids", "label_ids", "label_weights")
        >>> resume = tfseq.ResumeCallback(train, "run")
        >>> model.fit(train, epochs=1, callbacks=[resume], verbose=0).epoch
        [0]
        >>> model.fit(train, epochs=3, callbacks=[resume], verbose=0).epoch
        [1, 2]
    """

    def __init__(
        self, dataset: tf.data.Dataset, backup_dir: PathLike | None = None, save_freq: int = 1000
    ) -> None:
        super().__init__()
        if not is_integer(save_freq, 1):
            raise ValueError(f"save_freq must be a number of batches, not {quoted(save_freq)}")
        if backup_dir is not None and is_url(os.fspath(backup_dir)):
            raise ValueError(f"backup_dir must be a local folder, not {quoted(backup_dir)}")
        origin = _origin_of(dataset)
        if origin is None:
            raise ValueError(
                "ResumeCallback takes the dataset that a builder's for_keras gave, and that fit "
                "reads, with at most an ordered map and prefetch after it. No other "
                "tf.data.Dataset can be resumed: shuffle, cache or filter would move its batches."
            )
        # A copy to a device hides the length. Keras would then cut epochs to the resumed one's.
        if dataset.cardinality() != origin.cardinality():
            private.declare_length(dataset, origin.cardinality)
        route, self._view = origin._tfseq_origin
        self._route = resumable(route, "The dataset")
        self._element_spec = dataset.element_spec
        self._length = int(origin.cardinality())
        self._save_freq = save_freq
        self._path = None if backup_dir is None else Path(backup_dir, _FILE_NAME).expanduser()
        self._resumed: Position | None = None  # where the backup says to go on
        self._backup: Backup | None = None  # kept only until the first step
        # Saving and restoring must follow what the other callbacks do, so this joins them last.
        self._after_others = tf.keras.callbacks.LambdaCallback(
            on_train_begin=self._after_train_begin,
            on_epoch_begin=self._after_epoch_begin,
            on_train_batch_end=self._after_batch_end,
            on_epoch_end=self._after_epoch_end,
        )

    def on_train_begin(self, logs: _Logs = None) -> None:
        """Restore the backup, if there is one, and tell Keras where to start.

        Args:
            logs: Not used.
        """
        if self.params["steps"] not in (self._length, None, 0, -1):
            raise ValueError(
                "ResumeCallback needs each epoch of fit to be one pass over its dataset. Leave "
                "steps_per_epoch out; the hparam 'partition_epoch' makes epochs shorter."
            )
        self._resumed = self._backup = None
        self._view.was_read = False
        self._fitted = self.model  # on JAX, each use of `self.model` copies the variables back
        if self._path is not None:
            self._check_keras_version()
            callbacks = private.callbacks_of_fit()
            if self._after_others not in callbacks:
                callbacks.append(self._after_others)
            self._others = keras_state.callbacks_with_state(callbacks)
            self._validation = _view_of(private.variable_of_fit("validation_data"))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self._restore(Backup.read(self._path))
        self._fit_start = private.FitStart(self.model, self._resumed, self._view.hold)

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        """Point the dataset at the epoch's first batch that has not been trained on.

        Args:
            epoch: The epoch, counted from 0.
            logs: Not used.
        """
        self._fit_start.release()
        resumed, self._resumed = self._resumed, None
        if resumed and resumed.epoch != epoch:
            raise ValueError(
                f"{printable(self._path)} goes on in epoch {resumed.epoch}, but fit begins with "
                f"epoch {epoch}. Leave initial_epoch and Keras's BackupAndRestore out."
            )
        start = resumed.step if resumed else 0
        if not start:
            self._backup = None
        self._view.hold(Position(epoch, epoch, start))
        self._epoch = epoch
        self._num_batches = self._route.num_batches(epoch)
        self._step = self._saved_step = start

    def on_train_batch_begin(self, batch: int, logs: _Logs = None) -> None:
        """End the epoch if it has no batch left.

        Args:
            batch: Keras's number for the batch.
            logs: Not used.
        """
        if self._backup:  # only now has Keras opened the dataset, which draws a number from torch
            keras_state.set_torch_generators(self._backup.values.get("torch", []))
            private.count_as_seen(self._step)
            self._backup = None
        if self._step >= self._num_batches and tf.keras.backend.backend() == "tensorflow":
            # Before 3.16, Keras would start a step without a batch. What needs no data would still
            # run: the optimizer counts the step, and dropout moves its seed on.
            raise StopIteration  # `fit` takes this for the end of the data

    def on_train_batch_end(self, batch: int, logs: _Logs = None) -> None:
        """Save if `save_freq` batches have passed.

        Args:
            batch: Keras's number for the batch.
            logs: Not used.
        """
        self._view.hold(None)
        if not self._view.was_read:
            raise ValueError("ResumeCallback was given another dataset than fit")
        if self._fit_start.counts_skipped_steps:
            self._step = batch + 1
        else:  # `batch` is the first of an execution's steps in some releases, in others the last
            self._step += self._fitted.steps_per_execution
        # The last batch waits for the end of the epoch, so that no run resumes in an empty one.
        if self._step < self._num_batches and self._step - self._saved_step >= self._save_freq:
            self._save(self._epoch, self._step)

    def on_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        """Point the dataset at the next epoch, unless training was stopped within this one.

        Args:
            epoch: The epoch, counted from 0.
            logs: Not used.
        """
        if not self._is_stopped_in_epoch():
            self._view.next_epoch = epoch + 1
            self._view.hold(None)

    def on_train_end(self, logs: _Logs = None) -> None:
        """Leave the model and the dataset free for a `fit` without this callback.

        Args:
            logs: Not used.
        """
        self._fit_start.release()
        self._view.hold(None)
        self._backup = None

    def _after_train_begin(self, logs: _Logs = None) -> None:
        """Restore the other callbacks, which have just reset themselves."""
        if self._backup is None:
            return
        for name, callback in self._others.items():
            if name in self._backup.callbacks:
                weights = self._backup.values.get(name, [])
                keras_state.restore_callback(callback, self._backup.callbacks[name], weights)
            else:
                warn(
                    f"{printable(self._path)} has no state of the callback {printable(name)}, "
                    "which starts afresh. For the result of an unbroken run, remove the file."
                )
        if any(map(keras_state.has_stopped_early, self._others.values())):
            # No epoch runs, but `on_train_end` does, and brings the best weights back.
            self._resumed = Position.start_of(self.params["epochs"])
            self._fit_start = private.FitStart(self.model, self._resumed, self._view.hold)

    def maybe_load_initial_counters_from_ckpt(
        self, steps: int | None, initial_epoch: int, mode: str
    ) -> tuple[int, int]:
        """Return the epoch and the step at which Keras 2 starts. Only Keras calls this.

        Args:
            steps: The steps of an epoch. Not used.
            initial_epoch: The epoch to start at if no backup was restored.
            mode: Keras's name for what it is doing. Not used.
        """
        position = self._resumed or Position.start_of(initial_epoch)
        return position.epoch, position.step

    def _after_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        """Undo the second start of a resumed epoch, which reset metrics and ran schedules again."""
        if self._backup:
            self._backup.assign_to(self.model)

    def _after_batch_end(self, batch: int, logs: _Logs = None) -> None:
        """Save a stop at once: Keras still validates and ends the epoch, which changes state."""
        if self._is_stopped_in_epoch():
            self._save(self._epoch, self._step)

    def _after_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        if not self._is_stopped_in_epoch():
            self._save(epoch + 1, 0)

    def _is_stopped_in_epoch(self) -> bool:
        return self._step < self._num_batches and self._fitted.stop_training

    def _check_keras_version(self) -> None:
        """Refuse at the first start, and not after the kill, a run that could not be resumed."""
        if private.is_keras_2():
            return
        subject = f"ResumeCallback cannot resume exactly on Keras {private.keras_version()}"
        if private.is_keras_before(3, 1):
            raise RuntimeError(f"{subject}, whose fit cannot start at a saved epoch. Install 3.1.")
        if private.is_keras_before(3, 7) and tf.keras.backend.backend() == "tensorflow":
            steps = self._fitted.steps_per_execution
            count = self._route.steady_count()
            if steps > 1 and (not count or count % steps):
                raise RuntimeError(
                    f"{subject} with steps_per_execution={steps}: where an epoch ends within an "
                    "execution, it is left to chance which steps count. Install Keras 3.7 or "
                    "later, or choose a number that divides the batches of every epoch."
                )

    def _restore(self, backup: Backup) -> None:
        path = printable(self._path)
        state = State.checked(backup.state, self._route, f"{path}: the saved position")
        state.apply(self._route)
        backup.make_variables(self.model, self._element_spec)
        if problem := backup.mismatch(self.model):
            raise DataError(f"{path} is for another model: {problem}")
        backup.assign_to(self.model)
        keras_state.set_torch_generators(backup.values.get("torch", []))
        if self._validation:
            self._validation.next_epoch = backup.validation_epoch
        for missing in keras_state.missing_state(self.model, backup.values):
            warn(f"{path} lacks {missing}. The weights will differ from those of an unbroken run.")
        self._backup = backup
        self._resumed = state.position
        self._view.hold(state.position)

    def _save(self, epoch: int, step: int) -> None:
        self._saved_step = step
        if self._path is None:
            return
        state = State.of(self._route, Position(epoch, epoch, step)).todict(self._route)
        values = keras_state.arrays_of(self.model, with_metrics=step > 0)
        numbers = {}
        for name, callback in self._others.items():
            numbers[name], values[name] = keras_state.state_of_callback(callback)
        validation_epoch = self._validation.next_epoch if self._validation else 0
        Backup(state, values, numbers, validation_epoch).write(self._path)


def _origin_of(dataset: tf.data.Dataset) -> tf.data.Dataset | None:
    """The dataset that `for_keras` made, from which `dataset` may have been mapped."""
    origin = dataset
    while origin is not None and not hasattr(origin, "_tfseq_origin"):
        origin = private.input_in_same_order(origin, dataset.options())
    return origin


def _view_of(data: object) -> KerasView | None:
    """The view behind `data`, if that came from `for_keras`."""
    origin = _origin_of(data) if isinstance(data, tf.data.Dataset) else None
    return None if origin is None else origin._tfseq_origin[1]
