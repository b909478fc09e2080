"""Named arrays with the same samples, as pscntk has them."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.io.files import File, PathLike, is_url
from tfseq.io.writing import replacing
from tfseq.sources.array_sets.records import MAX_INFLATED_BYTES, read_records, record_bytes
from tfseq.sources.ctf.writer import COMMENTS, ctf_lines


class ArraySet(Mapping[str, Array]):
    """float32 arrays by name, each of shape (samples, steps if any, features...).

    >>> train, test = ArraySet({"image": images, "label": labels}).split(0.9)
    >>> train.save("train.msgpack")

    A name gives an array. A slice, sample numbers or a mask give the set of those samples.
    """

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        if not isinstance(arrays, Mapping) or not arrays:
            raise DataError(f"An array set needs a dict of arrays, not {quoted(arrays)}")
        self._arrays = {name: _as_float32(name, given) for name, given in arrays.items()}
        counts = {name: len(array) for name, array in self._arrays.items()}
        if len(set(counts.values())) > 1:
            raise DataError(f"The arrays differ in their number of samples: {quoted(counts, 200)}")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._arrays[key]
        samples: Any = [key] if isinstance(key, numbers.Integral) else key
        return ArraySet({name: array[samples] for name, array in self.items()})

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ArraySet) or self.keys() != other.keys():
            return False
        return all(np.array_equal(self[name], other[name], equal_nan=True) for name in self)

    def __repr__(self) -> str:
        return f"ArraySet({', '.join(f'{k!r}: {list(v.shape)}' for k, v in self.items())})"

    @property
    def num_samples(self) -> int:
        """The length of every array. `len` counts the names."""
        return len(next(iter(self.values())))

    def split(self, *sizes: float) -> list[ArraySet]:
        """A part for each size, in order, then the rest. An int counts samples, a float is a share.

        Shares that add up to 1 have no rest.
        """
        total = self.num_samples
        counts = [n if isinstance(n, numbers.Integral) else n * total for n in sizes]
        ends = [round(end) for end in itertools.accumulate(counts)]
        if not sizes or min(sizes) < 0 or ends[-1] > total:
            raise ValueError(f"{total} samples cannot be split into {quoted(list(sizes))}")
        is_whole = not any(isinstance(n, numbers.Integral) for n in sizes) and sum(sizes) > 1 - 1e-9
        ends[len(ends) - is_whole :] = [total]
        return [self[low:high] for low, high in itertools.pairwise([0, *ends])]

    def inputs_for(self, model: Any, allow_extra_names: bool = False) -> Any:
        """The arrays that a Keras model's inputs name, arranged as it takes them.

        >>> model.fit(train.inputs_for(model, allow_extra_names=True), train["label"])
        """
        if not getattr(model, "inputs", None):
            raise ValueError("The model has no named inputs; build it from keras.Input(name=...)")
        by_key = getattr(model, "input", None)
        names = list(by_key) if isinstance(by_key, Mapping) else [i.name for i in model.inputs]
        for name in (name for name in names if name not in self):
            raise ValueError(f"The model's input {quoted(name)} is not in {quoted(self, 200)}")
        for name in (name for name in self if name not in names and not allow_extra_names):
            raise ValueError(
                f"The model has no input {quoted(name)}, only {quoted(names, 200)}; "
                "allow_extra_names=True leaves it out"
            )
        if isinstance(by_key, Mapping):
            return {name: self[name] for name in names}
        return [self[name] for name in names] if len(names) > 1 else self[names[0]]

    def save(self, path: PathLike, deflate: bool = False, append: bool = False) -> None:
        """Write the set as one MessagePack record. With `append`, after the file's others."""
        file = File.named(path)
        if not append:
            write_array_sets(file, [self], deflate)
        elif file.compression or is_url(file.path):
            raise ValueError(f"{file}: only a local file that is not compressed can be appended to")
        else:
            with open(file.path, "ab") as out:
                out.writelines(record_bytes(self, deflate))

    @staticmethod
    def records(
        path: PathLike, deflate: bool = False, max_inflated_bytes: int = MAX_INFLATED_BYTES
    ) -> Iterator[ArraySet]:
        """Each record of a file, as it is read."""
        return (own for _, own in read_array_sets(File.named(path), deflate, max_inflated_bytes))

    @staticmethod
    def load(
        path: PathLike, deflate: bool = False, max_inflated_bytes: int = MAX_INFLATED_BYTES
    ) -> ArraySet:
        """All records of a file as one set."""
        file = File.named(path)
        sets: list[ArraySet] = []
        for where, own in read_array_sets(file, deflate, max_inflated_bytes):
            if sets and own[:0] != sets[0][:0]:
                raise DataError(
                    f"{where}: {quoted(own, 200)} cannot be joined to {quoted(sets[0], 200)}; "
                    "ArraySet.records reads them one by one"
                )
            sets.append(own)
        if not sets:
            raise DataError(f"{file}: holds no record")
        return ArraySet({name: np.concatenate([own[name] for own in sets]) for name in sets[0]})

    def write_ctf(self, path: PathLike, sequence: bool = True) -> None:
        """Write dense CTF as pscntk does: CRLF between the lines, and none at the end.

        With `sequence` the second axis counts steps; without, a sample is a single step.
        """
        if COMMENTS in self:
            raise DataError(f"'{COMMENTS}' cannot name a stream of a CTF file")
        for name in (name for name in self if sequence and self[name].ndim < 3):
            raise DataError(f"{quoted(name)} is not (samples, steps, features); see 'sequence'")
        arrays = {name: own if sequence else own[:, None] for name, own in self.items()}
        samples = ({name: own[i] for name, own in arrays.items()} for i in range(self.num_samples))
        with replacing(File.named(path)) as out:
            for number, lines in enumerate(ctf_lines(samples)):
                out.write("\r\n".join([""] * (number > 0) + lines).encode())


def write_array_sets(file: File, sets: Iterable[Mapping[str, Any]], deflate: bool = False) -> None:
    """Write a record for each set, as they come."""
    with replacing(file) as out:
        for own in sets:
            for piece in record_bytes(ArraySet(own), deflate):
                out.write(piece)


def read_array_sets(
    file: File, deflate: bool, max_inflated_bytes: int
) -> Iterator[tuple[str, ArraySet]]:
    """Each record's place, for messages, and its set."""
    for where, arrays in read_records(file, deflate, max_inflated_bytes):
        try:
            own = ArraySet(arrays)
        except DataError as error:
            raise DataError(f"{where}: {error}") from None
        yield where, own


def _as_float32(name: Any, given: Any) -> Array:
    if not isinstance(name, str) or not name:
        raise DataError(f"An array's name must be a string that is not empty, not {quoted(name)}")
    try:
        array = np.asarray(given)
    except ValueError:
        raise DataError(f"{quoted(name)} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise DataError(f"{quoted(name)} must be an array of numbers, not {quoted(given)}")
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, copy=False)
    if values is not array:
        is_lost = (
            np.isinf(values) != np.isinf(array) if array.dtype.kind == "f" else values != array
        )
        if is_lost.any():
            raise DataError(f"{quoted(name)} holds {array[is_lost][0]}, which float32 cannot")
    return values
