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
from tfseq.tf.keras_backup import Backup
from tfseq.tf.private import FitStart, input_in_same_order

_FILE_NAME = "resume.npz"
_Logs: TypeAlias = Mapping[str, float] | None


class ResumeCallback(tf.keras.callbacks.Callback):
    """Saves the model, its optimizer and the place in the data, and makes `fit` go on from there.

    Each epoch of `fit` gets the data's epoch of that number, so `initial_epoch` works too.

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
        route, self._view = origin._tfseq_origin
        self._route = resumable(route, "The dataset")
        self._element_spec = dataset.element_spec
        self._length = int(origin.cardinality())
        self._save_freq = save_freq
        self._path = None if backup_dir is None else Path(backup_dir, _FILE_NAME).expanduser()
        self._resumed: Position | None = None  # where the backup says to go on
        self._backup: Backup | None = None  # kept only until the first epoch begins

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
        self._resumed = None
        self._view.was_read = False
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self._restore(Backup.read(self._path))
        self._fit_start = FitStart(self.model, self._resumed, self._view.hold)

    def on_epoch_begin(self, epoch: int, logs: _Logs = None) -> None:
        """Point the dataset at the epoch's first batch that has not been trained on.

        Args:
            epoch: The epoch, counted from 0.
            logs: Not used.
        """
        self._fit_start.release()
        start = self._resumed.step if self._resumed and self._resumed.epoch == epoch else 0
        if start and self._backup:  # Keras has reset the metrics, and a schedule may have run again
            self._backup.assign_to(self.model)
        self._backup = None
        self._view.hold(Position(epoch, epoch, start))
        self._epoch = epoch
        self._num_batches = self._route.num_batches(epoch)
        self._step = self._saved_step = start
        self._uncounted_steps = 0 if self._fit_start.counts_skipped_steps else start

    def on_train_batch_end(self, batch: int, logs: _Logs = None) -> None:
        """Save if `save_freq` batches have passed.

        Args:
            batch: Keras's number for the batch.
            logs: Not used.
        """
        self._view.hold(None)
        if not self._view.was_read:
            raise ValueError("ResumeCallback was given another dataset than fit")
        self._step = self._uncounted_steps + batch + 1
        # The last batch waits for the end of the epoch, so that no run resumes in an empty one.
        if self._step < self._num_batches and self._step - self._saved_step >= self._save_freq:
            self._save(self._epoch, self._step)

    def on_epoch_end(self, epoch: int, logs: _Logs = None) -> None:
        """Save the start of the next epoch, or the place in this one where training was stopped.

        Args:
            epoch: The epoch, counted from 0.
            logs: Not used.
        """
        if self._step < self._num_batches and self.model.stop_training:
            self._save(epoch, self._step)
        else:
            self._view.next_epoch = epoch + 1
            self._view.hold(None)
            self._save(epoch + 1, 0)

    def on_train_end(self, logs: _Logs = None) -> None:
        """Leave the model and the dataset free for a `fit` without this callback.

        Args:
            logs: Not used.
        """
        self._fit_start.release()
        self._view.hold(None)
        self._backup = None

    def _restore(self, backup: Backup) -> None:
        subject = f"{printable(self._path)}: the saved position"
        state = State.checked(backup.state, self._route, subject)
        state.apply(self._route)
        backup.make_variables(self.model, self._element_spec)
        if problem := backup.mismatch(self.model):
            raise DataError(f"{printable(self._path)} is for another model: {problem}")
        backup.assign_to(self.model)
        self._backup = backup
        self._resumed = state.position
        self._view.hold(state.position)

    def _save(self, epoch: int, step: int) -> None:
        self._saved_step = step
        if self._path is not None:
            state = State.of(self._route, Position(epoch, epoch, step)).todict(self._route)
            Backup.of(self.model, state, with_metrics=step > 0).write(self._path)


def _origin_of(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The dataset that `for_keras` made, from which `dataset` may have been mapped."""
    origin = dataset
    while not hasattr(origin, "_tfseq_origin"):
        origin = input_in_same_order(origin, dataset.options())
        if origin is None:
            raise ValueError(
                "ResumeCallback takes the dataset that a builder's for_keras gave, and that fit "
                "reads, with at most an ordered map and prefetch after it. No other "
                "tf.data.Dataset can be resumed: shuffle, cache or filter would move its batches."
            )
    return origin
