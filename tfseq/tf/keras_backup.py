"""The file of a `ResumeCallback`: a position and a model's variables, in one .npz."""

from __future__ import annotations

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.positions import FORMAT_VERSION, check_format
from tfseq.errors import DataError, printable


@dataclass(frozen=True)
class Backup:
    """`values` are by the owner of the variables: the model, its optimizers or its metrics."""

    state: dict[str, Any]
    values: dict[str, list[Array]]

    @classmethod
    def of(cls, model: Any, state: dict[str, Any], has_metrics: bool) -> Backup:
        """The model as it is now. Metrics matter only within an epoch."""
        owned = _variables(model)
        owners = [owner for owner in owned if has_metrics or owner != "metrics"]
        return cls(state, {owner: [v.numpy() for v in owned[owner]] for owner in owners})

    def write(self, path: Path) -> None:
        """Replace the file at once, so that a kill leaves the old one or the new."""
        counts = {owner: len(values) for owner, values in self.values.items()}
        index = json.dumps({"format": FORMAT_VERSION, "state": self.state, "counts": counts})
        arrays: dict[str, Any] = {
            f"{owner}_{i}": value
            for owner, own in self.values.items()
            for i, value in enumerate(own)
        }
        unfinished = path.with_suffix(".unfinished")
        with unfinished.open("wb") as out:
            np.savez(out, index=index, **arrays)
            out.flush()
            os.fsync(out.fileno())
        unfinished.replace(path)

    @classmethod
    def read(cls, path: Path) -> Backup:
        """What `write` wrote."""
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

    def make_variables(self, model: Any, specs: Any) -> None:
        """Create what Keras would create only in the first step, without taking a step."""
        # Building the usual single optimizer is quicker than tracing, and serves eager models too.
        if model.built and len(_optimizers(model)) == 1 and self.misfit(model):
            with model.distribute_strategy.scope():
                if not getattr(model.optimizer, "built", False):
                    model.optimizer.build(model.trainable_variables)
        if self.misfit(model):
            run = model.distribute_strategy.run
            tf.function(lambda batch: run(model.train_step, (batch,))).get_concrete_function(specs)

    def misfit(self, model: Any) -> str | None:
        """How the model's variables differ from the saved ones, if they do."""
        owned = _variables(model)
        for owner, values in self.values.items():
            variables = owned.get(owner, [])
            if len(values) != len(variables):
                return f"it has {len(values)} variables of the {owner}, not {len(variables)}"
            for value, variable in zip(values, variables, strict=True):
                if value.shape != tuple(variable.shape):
                    shapes = f"{list(value.shape)}, not {list(variable.shape)}"
                    return f"its '{variable.name}' of the {owner} has the shape {shapes}"
        return None

    def assign_to(self, model: Any) -> None:
        """Set the variables of a model that fits."""
        owned = _variables(model)
        for owner, values in self.values.items():
            for value, variable in zip(values, owned[owner], strict=True):
                if value.dtype.kind == "V":  # .npy has no name for bfloat16
                    value = value.view(tf.as_dtype(variable.dtype).as_numpy_dtype)
                variable.assign(value)


def _variables(model: Any) -> dict[str, list[Any]]:
    metrics = [variable for metric in model.metrics for variable in metric.variables]
    counted = set(map(id, metrics))
    return {
        # Unlike `weights`, `variables` holds the state of dropout.
        "model": [variable for variable in model.variables if id(variable) not in counted],
        "optimizer": [
            variable
            for own in (optimizer.variables for optimizer in _optimizers(model))
            for variable in (own() if callable(own) else own)
        ],
        "metrics": metrics,
    }


def _optimizers(model: Any) -> list[Any]:
    """A model with a `train_step` of its own may hold several."""
    found = (value for value in vars(model).values() if hasattr(value, "apply_gradients"))
    return list({id(own): own for own in (model.optimizer, *found) if own is not None}.values())
