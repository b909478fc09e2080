"""The `batch_transformations` that an encoder applies, and the form in which they are saved."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfseq.encoder.folder import FolderReader, FolderWriter, is_path_key
from tfseq.engine.corpus import CorpusEngine, Transformation
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.section import Function, Section
from tfseq.io.files import File
from tfseq.sources.text.source import TextSource
from tfseq.tf.transformations import READY
from tfseq.tf.transformations.acoustics import Effect


@dataclass(frozen=True, eq=False)
class Step:
    """One transformation: a ready one or the user's own, and the arguments that it is given."""

    function: Function
    kwargs: Mapping[str, Any]
    hparam: str

    @classmethod
    def of(cls, transformation: Transformation) -> Step:
        """Take apart the function that the builder has bound its arguments to."""
        function = transformation.function
        if isinstance(function, partial) and not function.args:
            return cls(function.func, function.keywords, transformation.hparam)
        return cls(function, {}, transformation.hparam)

    @property
    def is_ready(self) -> bool:
        """True if it is one of tfseq's own, which can be saved by name."""
        return self.function in READY.values()

    @property
    def data_name(self) -> str | None:
        """The dataset that it works on, or None if that is not known."""
        return self.kwargs.get("data_name", "") if self.is_ready else None

    @property
    def bound(self) -> Transformation:
        """The function of a batch and its seeds."""
        return Transformation(partial(self.function, **self.kwargs), self.hparam)

    def agrees_with(self, other: Step) -> bool:
        """Return True if both do the same."""
        if self.function != other.function or self.kwargs.keys() != other.kwargs.keys():
            return False
        pairs = ((value, other.kwargs[key]) for key, value in self.kwargs.items())
        return all(own is others or np.array_equal(own, others) for own, others in pairs)

    def saved(self, writer: FolderWriter) -> dict[str, Any]:
        """Return it as JSON. Of the user's own function, that holds only the name."""
        kwargs, unsaved = {}, []
        for key, value in self.kwargs.items():
            if self.is_ready and is_path_key(key) and value is not None:
                file = File.named(value)
                path = writer.new_folder() / os.path.basename(file.path)
                path.write_bytes(b"".join(File(file.path).chunks()))
                kwargs[key] = writer.reference(path)
            elif _is_plain(value):
                kwargs[key] = value
            elif self.is_ready:
                problem = f"cannot be saved, since it is no JSON value: {quoted(value)}"
                raise HParamsError(f"Hparam '{self.hparam}.kwargs.{key}' {problem}")
            else:
                unsaved.append(key)
        arrays = {key: each.dtype.name for key, each in kwargs.items() if hasattr(each, "dtype")}
        return {
            "name": function_name(self.function),
            "is_ready": self.is_ready,
            "hparam": self.hparam,
            "kwargs": kwargs,
            "dtypes": arrays,
            "unsaved": unsaved,
        }

    @classmethod
    def restored(cls, saved: Section, reader: FolderReader, own: Iterator[Function]) -> Step:
        """Undo `saved`. A function of the user's own is the next of `own`."""
        kwargs = dict(saved["kwargs"])
        for key in saved["dtypes"]:
            dtype = saved.child("dtypes").choice(key, _DTYPES)
            kwargs[key] = np.array(kwargs[key], dtype)[()]
        hparam = printable(saved["hparam"])
        if saved["is_ready"]:
            return cls(READY[saved.choice("name", READY)], reader.with_paths(kwargs), hparam)
        function = next(own)
        bound = function.keywords if isinstance(function, partial) else {}
        for key in saved["unsaved"]:
            if key not in bound:
                raise MissingFunctionError(
                    f"The argument {quoted(key)} of '{hparam}' could not be saved. Bind it to the "
                    "function with functools.partial."
                )
        return cls(function, kwargs, hparam)


class MissingFunctionError(HParamsError):
    """The functions given to `load_encoder` are not those that the encoder was saved with."""


_DTYPES = [np.dtype(code).name for code in "?bBhHiIqQefd"]


def steps_of_engine(engine: CorpusEngine) -> list[Step]:
    """Return the transformations that apply to new examples."""
    texts = [source.name for source in engine.sources if isinstance(source, TextSource)]
    # Noise that a test set is given is no part of the model's input either.
    kept = [each for each in engine.transformations if not isinstance(each.function, Effect)]
    steps = [Step.of(each) for each in kept if not each.is_for_training]
    # The ready ones for text are objectives, such as `masked_lm`, which hide parts of it.
    return [step for step in steps if step.data_name not in texts]


def function_name(function: object) -> str:
    """Return a name by which the user can recognise a function."""
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _is_plain(value: object) -> bool:
    """Return True for what JSON can hold, and for arrays of numbers."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name in _DTYPES
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
