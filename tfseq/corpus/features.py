"""The features of a record: how each is stored, and what a batch makes of it."""

import enum
from dataclasses import dataclass

import numpy as np


class Method(str, enum.Enum):
    """How the examples' values are put together."""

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
    """One key of a `tf.train.Example`. `shape` leaves out the axis whose length varies."""

    name: str
    dtype: str | None  # None until the data has told it
    method: Method
    shape: tuple[int, ...] = ()
    converted: str | None = None
    image: Image | None = None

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
