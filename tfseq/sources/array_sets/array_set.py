"""`ArraySet`: named arrays that hold the same samples, like the data sets of pscntk."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.io.files import File, PathLike, is_url
from tfseq.io.writing import replacing
from tfseq.sources.array_sets.message_pack import MAX_INFLATED_BYTES, read_records, record_bytes
from tfseq.sources.ctf.writer import COMMENTS, ctf_lines


class ArraySet(Mapping[str, Array]):
    """A read-only dict of float32 arrays that all have the same number of samples.

    Each array has the shape (samples, steps if there are any, features...). Indexing with a name
    gives that array. Indexing with a slice, sample numbers or a mask gives a set of those samples.

    Args:
        arrays: Arrays or nested lists of numbers, by name. They are converted to float32.

    Raises:
        DataError: There is no array, the numbers of samples differ, or a value is no number, is
            too large for float32, or is an integer that float32 would round.

    Example:
        >>> arrays = tfseq.ArraySet({"image": np.zeros((10, 8, 8)), "label": np.arange(10)})
        >>> arrays[:3]
        ArraySet('image': [3, 8, 8], 'label': [3])
        >>> arrays[arrays["label"] > 7]["label"].tolist()
        [8.0, 9.0]
    """

    def __init__(self, arrays: Mapping[str, npt.ArrayLike]) -> None:
        if not isinstance(arrays, Mapping) or not arrays:
            raise DataError(f"An array set needs a dict of arrays, not {quoted(arrays)}")
        self._arrays = {name: _as_float32(name, value) for name, value in arrays.items()}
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
        shapes = ", ".join(f"{name!r}: {list(array.shape)}" for name, array in self.items())
        return f"ArraySet({shapes})"

    @property
    def num_samples(self) -> int:
        """The length of every array. `len()` of the set counts its names instead."""
        return len(next(iter(self.values())))

    def split(self, *sizes: float) -> list[ArraySet]:
        """Cut the samples into consecutive parts, without shuffling them.

        Args:
            *sizes: The size of each part. An int counts samples, and a float is a share of all.

        Returns:
            A set for each size, and then one of the remaining samples, which may be empty. Shares
            that add up to 1 have no such last set.

        Raises:
            ValueError: There is no size, one is negative, or they add up to more than there is.

        Example:
            >>> arrays = tfseq.ArraySet({"label": np.arange(10)})
            >>> [part.num_samples for part in arrays.split(2, 0.3)]
            [2, 3, 5]
        """
        total = self.num_samples
        counts = [size if isinstance(size, numbers.Integral) else size * total for size in sizes]
        ends = [round(end) for end in itertools.accumulate(counts)]
        if not sizes or min(sizes) < 0 or ends[-1] > total:
            raise ValueError(f"{total} samples cannot be split into {quoted(list(sizes))}")
        are_shares = not any(isinstance(size, numbers.Integral) for size in sizes)
        if are_shares and sum(sizes) > 1 - 1e-9:
            ends.pop()  # the last share takes whatever remains
        return [self[start:stop] for start, stop in itertools.pairwise([0, *ends, total])]

    def inputs_for(
        self, model: object, allow_extra_names: bool = False
    ) -> Array | list[Array] | dict[str, Array]:
        """Pick the arrays that a Keras model takes, by the names of its inputs.

        Args:
            model: A `keras.Model` that was built from `keras.Input(name=...)`.
            allow_extra_names: If true, arrays that the model does not take are left out.

        Returns:
            A dict, a list or a single array, whichever the model takes.

        Raises:
            ValueError: The model has no named inputs, the set lacks one of them, or the set has
                a further array and `allow_extra_names` is false.

        Example:
            >>> image = keras.Input((4,), name="image")
            >>> model = keras.Model(image, keras.layers.Dense(1)(image))
            >>> arrays = tfseq.ArraySet({"image": np.zeros((10, 4)), "label": np.arange(10)})
            >>> arrays.inputs_for(model, allow_extra_names=True).shape
            (10, 4)
        """
        if not (inputs := getattr(model, "inputs", None)):
            raise ValueError("The model has no named inputs; build it from keras.Input(name=...)")
        structure = getattr(model, "input", None)  # the inputs, arranged as the model takes them
        names = list(structure) if isinstance(structure, Mapping) else [x.name for x in inputs]
        if absent := [name for name in names if name not in self]:
            raise ValueError(f"The model's input {quoted(absent[0])} is not in {quoted(self, 200)}")
        extra = [name for name in self if name not in names]
        if extra and not allow_extra_names:
            problem = f"The model has no input {quoted(extra[0])}, only {quoted(names, 200)}"
            raise ValueError(f"{problem}; allow_extra_names=True leaves it out")
        if isinstance(structure, Mapping):
            return {name: self[name] for name in names}
        return [self[name] for name in names] if len(names) > 1 else self[names[0]]

    def save(self, path: PathLike, deflate: bool = False, append: bool = False) -> None:
        """Write the set as one record of a MessagePack file, in pscntk's format.

        Args:
            path: The file. It is compressed if its suffix says so.
            deflate: If true, the record is a raw deflate stream, and must be read with `deflate`.
            append: If true, the record goes after those that the file has already.

        Raises:
            ValueError: `append` is true, and the file is remote or compressed.

        Example:
            >>> arrays = tfseq.ArraySet({"label": [1, 2]})
            >>> arrays.save("train.msgpack")
            >>> tfseq.ArraySet.load("train.msgpack") == arrays
            True
        """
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
        """Read the records of a MessagePack file one at a time.

        Args:
            path: The file.
            deflate: True if the records are raw deflate streams.
            max_inflated_bytes: The size to which a deflated or compressed file may grow.

        Returns:
            An iterator of a set for each record. The sets may differ in names and shapes.

        Raises:
            DataError: The file is missing, damaged or too large. This is raised while iterating.

        Example:
            >>> tfseq.ArraySet({"label": [1, 2]}).save("train.msgpack")
            >>> tfseq.ArraySet({"label": [3]}).save("train.msgpack", append=True)
            >>> list(tfseq.ArraySet.records("train.msgpack"))
            [ArraySet('label': [2]), ArraySet('label': [1])]
        """
        records = read_array_sets(File.named(path), deflate, max_inflated_bytes)
        return (record for _, record in records)

    @staticmethod
    def load(
        path: PathLike, deflate: bool = False, max_inflated_bytes: int = MAX_INFLATED_BYTES
    ) -> ArraySet:
        """Read all records of a MessagePack file into one set.

        Args:
            path: The file.
            deflate: True if the records are raw deflate streams.
            max_inflated_bytes: The size to which a deflated or compressed file may grow.

        Returns:
            The samples of all records, in the file's order.

        Raises:
            DataError: The file is missing, empty, damaged or too large, or its records differ in
                their names or in the shape of a sample.

        Example:
            >>> tfseq.ArraySet({"label": [1, 2]}).save("train.msgpack", deflate=True)
            >>> tfseq.ArraySet.load("train.msgpack", deflate=True)
            ArraySet('label': [2])
        """
        file = File.named(path)
        sets: list[ArraySet] = []
        for where, record in read_array_sets(file, deflate, max_inflated_bytes):
            # Sets of no samples are equal if their names and the shapes of a sample are.
            if sets and record[:0] != sets[0][:0]:
                problem = f"{quoted(record, 200)} cannot be joined to {quoted(sets[0], 200)}"
                raise DataError(f"{where}: {problem}; ArraySet.records reads them one by one")
            sets.append(record)
        if not sets:
            raise DataError(f"{file}: holds no record")
        return ArraySet({name: np.concatenate([part[name] for part in sets]) for name in sets[0]})

    def write_ctf(self, path: PathLike, sequence: bool = True) -> None:
        """Write the set as dense CTF, as pscntk does: CRLF between the lines and none at the end.

        Args:
            path: The file.
            sequence: If true, the second axis counts steps. If false, a sample is a single step.

        Raises:
            DataError: A name cannot be that of a CTF stream, or `sequence` is true and an array
                has fewer than three axes.

        Example:
            >>> tfseq.ArraySet({"x": [[1, 2], [3, 4]]}).write_ctf("train.ctf", sequence=False)
            >>> [each.streams["x"].tolist() for each in tfseq.read_ctf("train.ctf")]
            [[[1.0, 2.0]], [[3.0, 4.0]]]
        """
        if COMMENTS in self:
            raise DataError(f"'{COMMENTS}' cannot name a stream of a CTF file")
        for name, array in self.items():
            if sequence and array.ndim < 3:
                raise DataError(f"{quoted(name)} is not (samples, steps, features); see 'sequence'")
        arrays = {name: array if sequence else array[:, None] for name, array in self.items()}
        samples = ({name: arrays[name][i] for name in arrays} for i in range(self.num_samples))
        with replacing(File.named(path)) as out:
            for number, lines in enumerate(ctf_lines(samples)):
                separator = "\r\n" if number > 0 else ""
                out.write((separator + "\r\n".join(lines)).encode())


def write_array_sets(
    file: File, sets: Iterable[Mapping[str, npt.ArrayLike]], deflate: bool = False
) -> None:
    """Write a record for each set, holding only one set in memory at a time."""
    with replacing(file) as out:
        for arrays in sets:
            for piece in record_bytes(ArraySet(arrays), deflate):
                out.write(piece)


def read_array_sets(
    file: File, deflate: bool, max_inflated_bytes: int
) -> Iterator[tuple[str, ArraySet]]:
    """Yield each record's place in the file, for error messages, and its set."""
    for where, arrays in read_records(file, deflate, max_inflated_bytes):
        try:
            record = ArraySet(arrays)
        except DataError as error:
            raise DataError(f"{where}: {error}") from None
        yield where, record


def _as_float32(name: object, value: npt.ArrayLike) -> Array:
    """Check and convert one array. Floats may be rounded, but integers must stay exact."""
    if not isinstance(name, str) or not name:
        raise DataError(f"An array's name must be a string that is not empty, not {quoted(name)}")
    try:
        array = np.asarray(value)
    except ValueError:
        raise DataError(f"{quoted(name)} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise DataError(f"{quoted(name)} must be an array of numbers, not {quoted(value)}")
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32)
    is_lost = np.isinf(floats) != np.isinf(array) if array.dtype.kind == "f" else floats != array
    if is_lost.any():
        raise DataError(f"{quoted(name)} holds {array[is_lost][0]}, which float32 cannot")
    return floats
