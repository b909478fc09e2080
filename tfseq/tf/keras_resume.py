"""Exact resume for Keras's `fit`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.engine.base import Position
from tfseq.engine.positions import State, resumable
from tfseq.errors import DataError, printable, quoted
from tfseq.hparams.section import is_integer
from tfseq.io.files import PathLike, is_url
from tfseq.tf.keras_backup import Backup

_FILE_NAME = "resume.npz"

# TensorFlow's private names for the steps that hand on every batch once, and in order.
_HARMLESS_STEPS = {
    f"_{name}Dataset"
    for name in ("Map", "ParallelMap", "Prefetch", "Options", "CopyToDevice", "AssertCardinality")
}


class ResumeCallback(tf.keras.callbacks.Callback):
    """Saves the model, its optimizer and the place in the data, and goes on from there.

    >>> train = data.for_keras("input_ids", "label_ids", "label_weights")
    >>> model.fit(train, epochs=20, callbacks=[ResumeCallback(train, "run")])

    It saves every `save_freq` batches and after each epoch. Each epoch of `fit` gets the data's
    epoch of that number, so `initial_epoch` works; without `backup_dir` it does only that.
    """

    def __init__(
        self, dataset: Any, backup_dir: PathLike | None = None, save_freq: int = 1000
    ) -> None:
        super().__init__()
        if not is_integer(save_freq, 1):
            raise ValueError(f"save_freq must be a number of batches, not {quoted(save_freq)}")
        if backup_dir is not None and is_url(os.fspath(backup_dir)):
            raise ValueError(f"backup_dir must be a local folder, not {quoted(backup_dir)}")
        origin = _origin_of(dataset)
        route, self._view = origin._tfseq_origin
        self._route = resumable(route, "The dataset")
        self._dataset, self._length, self._save_freq = dataset, int(origin.cardinality()), save_freq
        self._path = None if backup_dir is None else Path(backup_dir, _FILE_NAME).expanduser()
        self._resumed: Position | None = None
        self._backup: Backup | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        if (self.params["steps"] or -1) not in (self._length, -1):
            raise ValueError(
                "ResumeCallback needs each epoch of fit to be one pass over its dataset. Leave "
                "steps_per_epoch out; the hparam 'partition_epoch' makes epochs shorter."
            )
        self._resumed, self._view.was_read = None, False
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self._restore(Backup.read(self._path))
        # Neither Keras has a public way to move the first epoch.
        self._is_keras_2 = not hasattr(self.model, "_initial_epoch")
        if self._is_keras_2:
            self.model._training_state = self
        else:
            self.model._initial_epoch = self._resumed and self._resumed.epoch

    def maybe_load_initial_counters_from_ckpt(
        self, steps: Any, initial_epoch: int, mode: Any
    ) -> tuple[int, int]:
        """Keras 2 asks this before it opens the dataset."""
        self._view.held = self._resumed or Position.start_of(initial_epoch)
        return self._view.held.epoch, self._view.held.step

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._release_model()
        start = self._resumed.step if self._resumed and self._resumed.epoch == epoch else 0
        if start and self._backup:  # Keras has reset the metrics, and a schedule may have run again
            self._backup.assign_to(self.model)
        self._view.held, self._backup = Position(epoch, epoch, start), None
        self._epoch, self._count = epoch, self._route.num_batches(epoch)
        self._step = self._saved_step = start
        self._uncounted = 0 if self._is_keras_2 else start  # Keras 3 counts from 0 in any case

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._view.held = None
        if not self._view.was_read:
            raise ValueError("ResumeCallback was given another dataset than fit")
        self._step = self._uncounted + batch + 1
        # The last batch waits for the end of the epoch, so that no run resumes in an empty one.
        if self._step < self._count and self._step - self._saved_step >= self._save_freq:
            self._save(self._epoch, self._step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._step < self._count and self.model.stop_training:
            self._save(epoch, self._step)
        else:
            self._view.epoch, self._view.held = epoch + 1, None
            self._save(epoch + 1, 0)

    def on_train_end(self, logs: Any = None) -> None:
        self._release_model()
        self._view.held = self._backup = None

    def _restore(self, backup: Backup) -> None:
        subject = f"{printable(self._path)}: the saved position"
        state = State.checked(backup.state, self._route, subject)
        state.apply(self._route)
        backup.make_variables(self.model, self._dataset.element_spec)
        if problem := backup.misfit(self.model):
            raise DataError(f"{printable(self._path)} is for another model: {problem}")
        backup.assign_to(self.model)
        self._backup, self._resumed, self._view.held = backup, state.position, state.position

    def _save(self, epoch: int, step: int) -> None:
        self._saved_step = step
        if self._path is not None:
            state = State.of(self._route, Position(epoch, epoch, step)).todict(self._route)
            Backup.of(self.model, state, has_metrics=step > 0).write(self._path)

    def _release_model(self) -> None:
        """A later `fit` without this callback starts where it is told to."""
        setattr(self.model, "_training_state" if self._is_keras_2 else "_initial_epoch", None)


def _origin_of(dataset: Any) -> Any:
    """The dataset that `for_keras` made, from which `dataset` may have been mapped."""
    given = dataset
    while not hasattr(dataset, "_tfseq_origin"):
        order = getattr(dataset, "_deterministic", None)  # of a parallel map
        if (
            type(dataset).__name__ not in _HARMLESS_STEPS
            or order == "false"
            or (order == "default" and given.options().deterministic is False)
        ):
            raise ValueError(
                "ResumeCallback takes the dataset that a builder's for_keras gave, and that fit "
                "reads, with at most an ordered map and prefetch after it. No other "
                "tf.data.Dataset can be resumed: shuffle, cache or filter would move its batches."
            )
        [dataset] = dataset._inputs()
    return dataset
