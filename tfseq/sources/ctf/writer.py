"""Writing the CNTK Text Format.

Sequences are held back until there are enough values for Arrow to turn into text at once.
"""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, PathLike
from tfseq.io.writing import replacing

COMMENTS = "#"  # the key under which a sequence has its comments
STREAM_NAME = re.compile(r"[^\s|#][^\s|]*")

_CONTROL_CODE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")  # all but the tab

_VALUES_AT_ONCE = 1 << 18
_VALUES_PER_SEQUENCE = 32  # what holding a sequence costs, however short it is


def write_ctf(
    path: PathLike,
    sequences: Iterable[Mapping[str, Any]],
    one_hot: Collection[str] = (),
    ids: Iterable[int] | None = None,
) -> None:
    """Write sequences in the CNTK Text Format, without holding them all in memory.

    Numbers get the fewest digits that read back exactly. If writing fails, a local file that was
    there before stays as it was.

    Args:
        path: The file. It is compressed if its suffix says so.
        sequences: A dict for each sequence, by stream name. A stream is an array with its steps
            along the first axis, or a sparse [steps, dim] with the fields of a `tf.SparseTensor`.
            The key "#" may hold a comment, or a list with a comment for each line.
        one_hot: The streams that hold class ids. They are written sparse, as `id:1`.
        ids: The id of each sequence. By default they count from 0.

    Raises:
        DataError: A name, value, comment or id cannot be written, or the steps of a stream change
            their form from one sequence to another.

    Example:
        >>> sequence = {"word": [3, 1], "pitch": [[0.5], [2]], "#": "hi"}
        >>> tfseq.write_ctf("train.ctf", [sequence], one_hot=["word"])
        >>> with open("train.ctf") as file:
        ...     print(file.read())
        0   |word 3:1   |pitch 0.5   |# hi
        0   |word 1:1   |pitch 2
    """
    with replacing(File.named(path)) as out:
        for lines in ctf_lines(sequences, one_hot, ids):
            out.write("\n".join([*lines, ""]).encode())


def ctf_lines(
    sequences: Iterable[Mapping[str, Any]],
    one_hot: Collection[str] = (),
    ids: Iterable[int] | None = None,
) -> Iterator[list[str]]:
    """Yield the lines that `write_ctf` writes, without their ends, some sequences at a time."""
    one_hot = {one_hot} if isinstance(one_hot, str) else set(one_hot)
    next_ids = itertools.count() if ids is None else iter(ids)
    last_id = None
    buffers: dict[str, _StreamBuffer] = {}
    held: list[_HeldSequence] = []
    held_values = 0
    for number, sequence in enumerate(sequences):
        try:
            if not isinstance(sequence, Mapping):
                raise ValueError(f"must be a dict by stream name, not {quoted(sequence)}")
            last_id = _checked_id(next(next_ids, None), last_id)
            lengths = {}
            for name in [name for name in sequence if name != COMMENTS]:
                if name not in buffers:
                    buffers[name] = _StreamBuffer(name, name in one_hot)
                lengths[name] = buffers[name].add(sequence[name])
                held_values += buffers[name].values[-1].size + lengths[name]
            held.append(_HeldSequence(last_id, lengths, _comments(sequence.get(COMMENTS, ()))))
        except ValueError as error:
            raise DataError(f"Sequence {number} cannot be written as CTF: {error}") from None
        held_values += _VALUES_PER_SEQUENCE
        if held_values >= _VALUES_AT_ONCE:
            yield _lines(held, buffers)
            held, held_values = [], 0
    if last_id is not None and (unknown := one_hot - set(buffers)):
        raise DataError(f"one_hot names {quoted(min(unknown))}, which no sequence has")
    if held:
        yield _lines(held, buffers)


class _HeldSequence(NamedTuple):
    """A sequence whose values wait in the buffers of its streams."""

    id: int
    lengths: dict[str, int]
    comments: list[str]


@dataclass
class _StreamBuffer:
    """The steps of one stream that wait to be turned into text together."""

    name: str
    is_one_hot: bool
    form: str | None = None  # sparse, or dense of some size; all steps must agree in it
    # These have an array for each sequence that waits.
    counts: list[Array] = field(default_factory=list)  # the number of values in each step
    indices: list[Array] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and STREAM_NAME.fullmatch(self.name)):
            raise self._error("is no name: one has no blank or pipe, and does not start with #")

    def add(self, steps: Any) -> int:
        """Take the steps of one sequence, as the user gave them, and return their number."""
        form = "sparse"
        if hasattr(steps, "dense_shape"):
            values = self._add_sparse(steps.indices, steps.values, steps.dense_shape)
        elif self.is_one_hot:
            values = self._add_one_hot(np.asarray(steps))
        else:
            values = np.atleast_1d(steps)
            dim = int(np.prod(values.shape[1:]))
            form = f"dense with {dim} values a step"
            self.counts.append(np.full(len(values), dim))
        if values.dtype.kind not in "biuf":
            raise self._error(f"must hold numbers, not {values.dtype}")
        if length := len(self.counts[-1]):
            if self.form not in (None, form):
                raise self._error(f"is {form}, but was {self.form} before")
            self.form = form
        self.values.append(values.flatten())  # a copy, since the caller may fill its array anew
        return length

    def take_fields(self) -> Iterator[str]:
        """Empty the buffer, and return each step as a field such as `|name 1 2`."""
        # Empty arrays are left out, since their dtype could change that of the others.
        values = np.concatenate([part for part in self.values if part.size] or [np.zeros(0)])
        if values.dtype.kind in "bf":  # Arrow would spell bools as words, and float16 not at all
            values = values.astype(np.float64 if values.itemsize > 4 else np.float32, copy=False)
        texts = pc.cast(values, pa.string())
        if self.form == "sparse" and len(texts):
            indices = pc.cast(np.concatenate(self.indices), pa.string())
            texts = pc.binary_join_element_wise(indices, texts, ":")
        steps = pa.LargeListArray.from_arrays(offsets_of(np.concatenate(self.counts)), texts)
        self.counts, self.indices, self.values = [], [], []
        return (f"|{self.name} {step}".rstrip() for step in pc.binary_join(steps, " ").to_pylist())

    def _add_sparse(self, cells: ArrayLike, values: ArrayLike, shape: ArrayLike) -> Array:
        """Take the counts and indices of a sparse array, and return its values in step order."""
        shape, values = np.asarray(shape), np.asarray(values)
        if shape.shape != (2,):
            raise self._error(f"must have the shape [steps, dim], not {shape.tolist()}")
        cells = np.asarray(cells, np.int64).reshape(len(values), 2)
        if ((cells < 0) | (cells >= shape)).any():
            raise self._error(f"has an index outside its shape {shape.tolist()}")
        order = np.argsort(cells[:, 0], kind="stable")
        self.counts.append(np.bincount(cells[:, 0], minlength=shape[0]))
        self.indices.append(cells[order, 1])
        return values[order]

    def _add_one_hot(self, ids: Array) -> Array:
        """Take class ids as the indices of sparse steps, and return a value of 1 for each."""
        if ids.ndim > 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0)):
            raise self._error("is in one_hot, so a step must be one whole number of at least 0")
        self.counts.append(np.ones(ids.size, np.int64))
        self.indices.append(ids.astype(np.int64).ravel())
        return np.ones(ids.size, np.int8)

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"{quoted(self.name)} {problem}")


def _lines(held: list[_HeldSequence], buffers: Mapping[str, _StreamBuffer]) -> list[str]:
    """Lay out the sequences. Line i of one has step i of each stream that is long enough."""
    fields = {name: buffer.take_fields() for name, buffer in buffers.items() if buffer.counts}
    lines = []
    for sequence_id, lengths, comments in held:
        columns = [itertools.islice(fields[name], length) for name, length in lengths.items()]
        rows = ["\t".join(filter(None, row)) for row in itertools.zip_longest(*columns, comments)]
        # A sequence without steps still needs a line, which gets an empty comment.
        lines += [f"{sequence_id}\t{row}" for row in rows or ["|#"]]
    return lines


def _checked_id(value: object, last_id: int | None) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise ValueError(f"its id must be a whole number of at least 0, not {quoted(value)}")
    if int(value) == last_id:
        raise ValueError(f"it has the id {value} of the one before, so the two would merge")
    return int(value)


def _comments(value: str | Iterable[str]) -> list[str]:
    """Return the comments as fields. A pipe is written as `|#`, and control codes are spelt out."""
    comments = [value] if isinstance(value, str) else list(value)
    for comment in comments:
        if not isinstance(comment, str) or "\n" in comment or "\r" in comment:
            raise ValueError(f"a comment must be a string of one line, not {quoted(comment)}")
    comments = [_CONTROL_CODE.sub(lambda code: printable(code[0]), text) for text in comments]
    return [f"|# {comment.replace('|', '|#')}".rstrip(" ") for comment in comments]
