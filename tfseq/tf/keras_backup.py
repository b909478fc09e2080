"""The file of a `ResumeCallback`: a position and the state of a `fit`, in one .npz.

The entry `index` is JSON with the format's version, the position, the callbacks' numbers, the
validation data's epoch, and the number of arrays of each owner. The arrays follow as `model_0`,
`model_1`, `optimizer_0` and so on. The archive's comment is a CRC-32 of all the bytes before it.

Version 1 has only the position and the owners "model", "optimizer" and "metrics", and no comment.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.positions import field
from tfseq.errors import DataError, printable
from tfseq.io.writing import replacing_path
from tfseq.tf.keras_state import Numbers, as_type_of, optimizers_of, variables_of
from tfseq.tf.keras_view import Arranged
from tfseq.tf.private import strategy_of

_FORMAT_VERSION = 2
_CHECKSUM_BYTES = 8  # hexadecimal digits
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Backup:
    """A position in the data, and the state of a `fit` at that position."""

    state: dict[str, Any]  # the position, as JSON
    values: dict[str, list[Array]]  # by owner: a key of `variables_of`, "torch", or a callback
    callbacks: dict[str, Numbers]  # by the callback's name
    validation_epoch: int  # the epoch that the validation data gives next

    def write(self, path: Path) -> None:
        """Replace the file at once, so that a kill leaves the old one or the new."""
        index = {
            "format": _FORMAT_VERSION,
            "state": self.state,
            "counts": {owner: len(values) for owner, values in self.values.items()},
            "callbacks": self.callbacks,
            "validation_epoch": self.validation_epoch,
        }
        index_text = json.dumps(index)
        arrays = {
            f"{owner}_{number}": value
            for owner, values in self.values.items()
            for number, value in enumerate(values)
        }
        with replacing_path(path, durable=True) as temporary, temporary.open("w+b") as out:
            np.savez(out, index=index_text, **arrays)  # type: ignore[arg-type, unused-ignore]
            with zipfile.ZipFile(out, "a") as archive:
                archive.comment = bytes(_CHECKSUM_BYTES)
            out.write(_checksum(out))

    @classmethod
    def read(cls, path: Path) -> Backup:
        """Read what `write` wrote in this release or an earlier one, or raise a `DataError`."""
        with path.open("rb") as file:
            try:
                return cls._parse(file)
            except Exception as error:  # zipfile and NumPy meet damage with errors of any kind
                raise DataError(f"{printable(path)} cannot be read: {printable(error)}") from error

    @classmethod
    def _parse(cls, file: BinaryIO) -> Backup:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            archive = arrays.zip
            assert archive is not None
            # Version 1 has only each entry's own checksum, which NumPy may not read as far as.
            is_damaged = (
                archive.comment != _checksum(file) if archive.comment else archive.testzip()
            )
            if is_damaged:
                raise DataError("its checksum is wrong")
            index = json.loads(str(arrays["index"]))
            version = field(index, "format", int)
            if version not in (1, _FORMAT_VERSION):
                raise DataError(f"it has format {version}, but this tfseq reads {_FORMAT_VERSION}")
            if version > 1 and not archive.comment:
                raise DataError("its checksum is missing")
            values = {
                owner: [arrays[f"{owner}_{i}"] for i in range(count)]
                for owner, count in index["counts"].items()
            }
        callbacks, validation_epoch = index.get("callbacks", {}), index.get("validation_epoch", 0)
        return cls(index["state"], values, callbacks, validation_epoch)

    def make_variables(self, model: tf.keras.Model, element_spec: Arranged) -> None:
        """Create the variables that Keras would create in the first step, without taking one."""
        strategy = strategy_of(model)
        # Building the usual single optimizer is quicker than tracing, and serves eager models too.
        if model.built and len(optimizers_of(model)) == 1 and self.mismatch(model):
            with strategy.scope():
                if not getattr(model.optimizer, "built", False):
                    model.optimizer.build(model.trainable_variables)
        # The other backends have built everything before they call a callback.
        if self.mismatch(model) and tf.keras.backend.backend() == "tensorflow":
            step = tf.function(lambda batch: strategy.run(model.train_step, (batch,)))
            step.get_concrete_function(element_spec)

    def mismatch(self, model: tf.keras.Model) -> str | None:
        """Say how the model's variables differ from the saved ones, if they do."""
        for owner, variables in variables_of(model).items():
            values = self.values.get(owner)
            if values is None:
                continue
            if len(values) != len(variables):
                return f"it has {len(values)} variables of the {owner}, not {len(variables)}"
            for value, variable in zip(values, variables, strict=True):
                if value.shape != tuple(variable.shape):
                    shapes = f"{list(value.shape)}, not {list(variable.shape)}"
                    return f"its '{variable.name}' of the {owner} has the shape {shapes}"
        return None

    def assign_to(self, model: tf.keras.Model) -> None:
        """Set the variables of a model that has no `mismatch`."""
        for owner, variables in variables_of(model).items():
            if owner in self.values:
                for value, variable in zip(self.values[owner], variables, strict=True):
                    variable.assign(as_type_of(variable, value))


def _checksum(file: BinaryIO) -> bytes:
    """The CRC-32 of all that comes before the file's own, at which this leaves the file."""
    size = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    file.seek(0)
    checksum = 0
    for start in range(0, size, _CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, size - start)), checksum)
    return b"%08x" % checksum
