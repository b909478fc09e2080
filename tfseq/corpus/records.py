"""The column of a dataset of records, and the features that a batch takes from each record."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Column
from tfseq.io.in_place import FileWatch


class Method(str, enum.Enum):
    """How the values of a batch's examples are put together into one tensor."""

    STACKED = "stacked"
    PADDED = "padded"
    SPARSE = "sparse"
    RAGGED = "ragged"


@dataclass(frozen=True)
class Image:
    """An encoded image. `method` is a value of `tf.image.ResizeMethod`."""

    size: tuple[int, int] | None
    method: str


@dataclass(frozen=True)
class Feature:
    """One key of a record. `shape` leaves out the axis whose length varies."""

    name: str
    dtype: str | None  # None until the data has told it
    method: Method
    shape: tuple[int, ...] = ()
    converted: str | None = None
    image: Image | None = None
    may_be_list: bool = True  # False if no record has feature lists, which saves looking for them

    @property
    def stored(self) -> str:
        """The kind of list that holds it. A float64 is 8 bytes, since a float list would round."""
        if self.dtype in ("string", "float64"):
            return "string"
        return "float32" if np.dtype(self.dtype).kind == "f" else "int64"

    @property
    def result(self) -> str:
        """Its dtype in a batch."""
        return self.converted or ("uint8" if self.image else str(self.dtype))


@dataclass(frozen=True, eq=False)
class Records:
    """Random access to the serialised records of some files."""

    contents: list[memoryview]
    firsts: Array  # each file's first record
    starts: Array
    sizes: Array

    def file_of(self, examples: Array) -> Array:
        """The index of each example's file."""
        return np.searchsorted(self.firsts, examples, side="right") - 1

    def read(self, examples: Array) -> Array:
        """An object array of `bytes`."""
        starts, contents = self.starts[examples], self.contents
        ranges = (self.file_of(examples), starts, starts + self.sizes[examples])
        payloads = np.empty(len(examples), object)
        payloads[:] = [
            contents[file][start:stop].tobytes()
            for file, start, stop in zip(*(part.tolist() for part in ranges), strict=True)
        ]
        return payloads

    def intact(self) -> Iterator[bytes]:
        """The records that are not damaged, read one at a time."""
        for example in np.flatnonzero(self.sizes >= 0):
            yield self.read(np.array([example]))[0]


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordColumn(Column):
    """Records, which stay opaque bytes until TensorFlow parses them."""

    measured: tuple[str, ...]  # an example's length is that of the longest of these features
    records: Records
    features: tuple[Feature, ...]
    filler: int  # a sound record to parse for a filler row
    watch: FileWatch  # the files that are read in place

    def check_files(self) -> None:
        self.watch.check()
