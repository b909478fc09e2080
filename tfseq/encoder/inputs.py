"""What the encoder needs of each kind of dataset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfseq.corpus.columns import Column, Kind, Source
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import Function, Section
from tfseq.sources.tables.cells import Cells, Places
from tfseq.sources.tables.preprocess import Preprocess
from tfseq.tf.vocab import Vocab

if TYPE_CHECKING:
    import tensorflow as tf

    from tfseq.encoder.batch import BatchForm

# These have a length, but are no lists of examples.
_NO_LISTS = (str, bytes, bytearray, memoryview, Mapping, Set)


@dataclass(frozen=True)
class Description:
    """All that a saved encoder knows of a dataset, beside its files.

    Attributes:
        hparams: A dataset without examples, as an entry of `datasets`. The code that reads
            training's hparams reads these too, so a new key needs no work here.
        facts: What only the corpus could tell, such as a sample rate. It must suit JSON.
    """

    hparams: dict[str, Any]
    facts: dict[str, Any] = field(default_factory=dict)


class Input(ABC):
    """Turns raw values of one dataset into a column, as its source does with files.

    Args:
        source: The dataset's source, or the one that `description.hparams` make.
        description: What `describe` gave.
    """

    kind: ClassVar[str]  # its name in a saved folder
    data_types: ClassVar[tuple[str, ...]]  # those that its descriptions have
    can_decode: ClassVar[bool] = False  # True if it overrides `decode`

    def __init__(self, source: Source, description: Description) -> None:
        self.source = source
        self.description = description
        self.preprocess: Function | None = getattr(source, "preprocess", None)
        self.cuts_instead_of_dropping = False  # True if training dropped what its limit cuts

    @property
    def name(self) -> str:
        """The keyword by which the encoder takes its values."""
        return self.source.name or "text"

    @property
    def vocab(self) -> Vocab | None:
        """Its vocabulary, if it has one."""
        return None

    @classmethod
    @abstractmethod
    def describe(cls, column: Column, dataset: Section) -> Description | None:
        """Describe a dataset of the corpus, or return None if it is of another kind."""

    @abstractmethod
    def column(self, values: Sequence[Any]) -> Column:
        """Make a column of all these examples. A length limit cuts them, and drops none."""

    def is_one_value(self, given: object) -> bool:
        """Return True for one example, and False for a list of them."""
        if isinstance(given, np.ndarray):
            return given.ndim == 0
        return isinstance(given, _NO_LISTS) or not isinstance(given, Collection)

    def leave_uncut(self) -> None:
        """Make columns without truncating them, as datasets with `aligned_with` need."""
        self.source = replace(self.source, truncate_at=None)

    def write_files(self, folder: Path) -> dict[str, Path]:
        """Write the files that the hparams name into an empty folder. Return each key's path."""
        return {}

    def agrees_with(self, other: Input) -> bool:
        """Return True if both make the same column of any values."""
        is_alike = self.description == other.description and self.preprocess == other.preprocess
        return is_alike and self.has_files_of(other)

    def has_files_of(self, other: Input) -> bool:
        """Return True if the files that their hparams name, such as vocabularies, say the same."""
        return True

    def decode(self, ids: npt.ArrayLike, stop_at_eos: bool) -> Any:
        """Turn ids back into raw values."""
        raise NotImplementedError

    @property
    def other_decoders(self) -> Mapping[str, Callable[[npt.ArrayLike], Any]]:
        """For each batch key with ids of another kind than `decode` takes, what decodes them."""
        return {}

    def in_graph(self, values: tf.Tensor, form: BatchForm) -> dict[str, tf.Tensor]:
        """Return each of its batch keys that TensorFlow's ops can make of these values."""
        raise HParamsError(
            f"in_graph takes only texts with a word vocabulary or bytes, and {quoted(self.name)} "
            "is none. Call the encoder itself."
        )

    def error(self, index: int, problem: str) -> DataError:
        """Return the error for one of the given values."""
        return DataError(f"{self.place(index)}: {problem}")

    def place(self, index: int) -> str:
        """Return what messages call one of the given values."""
        return f"{self._title}, index {index}"

    def cells(self, strings: Sequence[object]) -> Cells:
        """Return texts as the block that the parsers of the sources take."""
        encoded = [self._utf8(string, index) for index, string in enumerate(strings)]
        places = Places(self._title, np.arange(len(strings)), "index")
        return Cells(pa.array(encoded, pa.large_binary()).view(pa.large_string()), places)

    def preprocessed(self, values: Sequence[Any]) -> Sequence[Any]:
        """Apply the dataset's `preprocess`, if it has one."""
        if self.preprocess is None:
            return values
        hparam, is_scalar = self.source.hparam_path("preprocess"), self.source.kind is Kind.VALUE
        preprocess = Preprocess(function=self.preprocess, hparam=hparam, is_scalar=is_scalar)
        results = preprocess.apply(self.cells(values))
        if results.is_null is not None and results.is_null.any():
            raise self.error(int(results.is_null.argmax()), f"'{hparam}' drops it")
        return results.values.to_pylist()

    @cached_property
    def _title(self) -> str:
        return f"The encoder's {quoted(self.name)}"

    def _utf8(self, string: object, index: int) -> bytes:
        if not isinstance(string, str | bytes):
            raise self.error(index, f"must be a string, not {quoted(string)}")
        try:
            return (string.decode() if isinstance(string, bytes) else string).encode()
        except UnicodeError:
            raise self.error(index, f"{quoted(string)} is not valid UTF-8") from None


def changed_keys(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that differ from their defaults. Keys without a default are left out."""
    return {key: values[key] for key in defaults if key in values and values[key] != defaults[key]}
