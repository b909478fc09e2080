"""The file of a `ResumeCallback`: a position and a model's variables, in one .npz.

The entry `index` is JSON with the format's version, the position, and the number of variables of
each owner. The variables follow as `model_0`, `model_1`, `optimizer_0` and so on.
"""

from __future__ import annotations

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.positions import FORMAT_VERSION, check_format
from tfseq.errors import DataError, printable
from tfseq.io.writing import replacing_path
from tfseq.tf.keras_view import Arranged
from tfseq.tf.private import strategy_of


@dataclass(frozen=True)
class Backup:
    """A position in the data, and the values of a model's variables at that position."""

    state: dict[str, Any]  # the position, as JSON
    values: dict[str, list[Array]]  # by the variables' owner: "model", "optimizer" or "metrics"

    @classmethod
    def of(cls, model: tf.keras.Model, state: dict[str, Any], with_metrics: bool) -> Backup:
        """Copy the model's variables. Those of its metrics matter only within an epoch."""
        by_owner = _variables(model)
        if not with_metrics:
            del by_owner["metrics"]
        return cls(state, {owner: [v.numpy() for v in by_owner[owner]] for owner in by_owner})

    def write(self, path: Path) -> None:
        """Replace the file at once, so that a kill leaves the old one or the new."""
        counts = {owner: len(values) for owner, values in self.values.items()}
        index = json.dumps({"format": FORMAT_VERSION, "state": self.state, "counts": counts})
        arrays = {
            f"{owner}_{number}": value
            for owner, values in self.values.items()
            for number, value in enumerate(values)
        }
        with replacing_path(path, durable=True) as temporary, temporary.open("wb") as out:
            np.savez(out, index=index, **arrays)  # type: ignore[arg-type, unused-ignore]

    @classmethod
    def read(cls, path: Path) -> Backup:
        """Read what `write` wrote, or raise a `DataError`."""
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                index = json.loads(str(arrays["index"]))
                check_format(index)
                values = {
                    owner: [arrays[f"{owner}_{i}"] for i in range(count)]
                    for owner, count in index["counts"].items()
                }
                return cls(index["state"], values)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(f"{printable(path)} cannot be read: {printable(error)}") from error

    def make_variables(self, model: tf.keras.Model, element_spec: Arranged) -> None:
        """Create the variables that Keras would create in the first step, without taking one."""
        strategy = strategy_of(model)
        # Building the usual single optimizer is quicker than tracing, and serves eager models too.
        if model.built and len(_optimizers(model)) == 1 and self.mismatch(model):
            with strategy.scope():
                if not getattr(model.optimizer, "built", False):
                    model.optimizer.build(model.trainable_variables)
        # The other backends have built everything before they call a callback.
        if self.mismatch(model) and tf.keras.backend.backend() == "tensorflow":
            step = tf.function(lambda batch: strategy.run(model.train_step, (batch,)))
            step.get_concrete_function(element_spec)

    def mismatch(self, model: tf.keras.Model) -> str | None:
        """Say how the model's variables differ from the saved ones, if they do."""
        by_owner = _variables(model)
        for owner, values in self.values.items():
            variables = by_owner.get(owner, [])
            if len(values) != len(variables):
                return f"it has {len(values)} variables of the {owner}, not {len(variables)}"
            for value, variable in zip(values, variables, strict=True):
                if value.shape != tuple(variable.shape):
                    shapes = f"{list(value.shape)}, not {list(variable.shape)}"
                    return f"its '{variable.name}' of the {owner} has the shape {shapes}"
        return None

    def assign_to(self, model: tf.keras.Model) -> None:
        """Set the variables of a model that has no `mismatch`."""
        by_owner = _variables(model)
        for owner, values in self.values.items():
            for value, variable in zip(values, by_owner[owner], strict=True):
                if value.dtype.kind == "V":  # .npy has no name for bfloat16
                    value = value.view(tf.as_dtype(variable.dtype).as_numpy_dtype)
                variable.assign(value)


def _variables(model: tf.keras.Model) -> dict[str, list[tf.Variable]]:
    """The variables by their owner."""
    of_metrics = [variable for metric in model.metrics for variable in metric.variables]
    metric_ids = set(map(id, of_metrics))
    # Unlike `weights`, `variables` holds the state of dropout.
    of_model = [variable for variable in model.variables if id(variable) not in metric_ids]
    of_optimizers = []
    for optimizer in _optimizers(model):
        variables = optimizer.variables  # a method in Keras 2's legacy optimizers
        of_optimizers.extend(variables() if callable(variables) else variables)
    return {"model": of_model, "optimizer": of_optimizers, "metrics": of_metrics}


def _optimizers(model: tf.keras.Model) -> list[tf.keras.optimizers.Optimizer]:
    """Each optimizer once. A model with a `train_step` of its own may hold several."""
    candidates = [model.optimizer, *vars(model).values()]
    by_id = {id(value): value for value in candidates if hasattr(value, "apply_gradients")}
    return list(by_id.values())
