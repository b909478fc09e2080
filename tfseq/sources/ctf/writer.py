"""Writing the CNTK Text Format."""

import itertools
import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, quoted
from tfseq.io.files import File, PathLike
from tfseq.io.writing import replacing

COMMENTS = "#"

STREAM_NAME = re.compile(r"[^\s|#][^\s|]*")

_VALUES_AT_ONCE = 1 << 18

_VALUES_A_SEQUENCE = 32  # what holding a sequence costs, however short it is


def write_ctf(
    path: PathLike,
    sequences: Iterable[Mapping[str, Any]],
    one_hot: Collection[str] = (),
    ids: Iterable[int] | None = None,
) -> None:
    """Write sequences as they come. Numbers get the fewest digits that read back exactly.

    >>> write_ctf("train.ctf", [{"word": [3, 1], "pitch": [[0.5], [2]], "#": "hi"}], ["word"])

    A stream is an array with its steps along the first axis, or a sparse [steps, dim] with the
    fields of a `tf.SparseTensor`. Those in `one_hot` hold class ids. Under "#" are a comment, or
    one for each line. `ids` count from 0 unless they are given.
    """
    with replacing(File.named(path)) as out:
        for lines in ctf_lines(sequences, one_hot, ids):
            out.write("\n".join([*lines, ""]).encode())


def ctf_lines(
    sequences: Iterable[Mapping[str, Any]],
    one_hot: Collection[str] = (),
    ids: Iterable[int] | None = None,
) -> Iterator[list[str]]:
    """The lines of some sequences at a time."""
    one_hot = {one_hot} if isinstance(one_hot, str) else set(one_hot)
    given_ids, last_id = iter(itertools.count() if ids is None else ids), None
    streams: dict[str, _Stream] = {}
    held: list[tuple[int, dict[str, int], list[str]]] = []
    size = 0
    for number, sequence in enumerate(sequences):
        try:
            if not isinstance(sequence, Mapping):
                raise ValueError(f"must be a dict by stream name, not {quoted(sequence)}")
            last_id, lengths = _checked_id(next(given_ids, None), last_id), {}
            for name in (name for name in sequence if name != COMMENTS):
                if name not in streams:
                    streams[name] = _Stream(name, name in one_hot)
                lengths[name] = streams[name].add(sequence[name])
                size += streams[name].values[-1].size + lengths[name]
            held.append((last_id, lengths, _comments(sequence.get(COMMENTS, ()))))
        except ValueError as error:
            raise DataError(f"Sequence {number} cannot be written as CTF: {error}") from None
        size += _VALUES_A_SEQUENCE
        if size >= _VALUES_AT_ONCE:
            yield _lines(held, streams)
            held, size = [], 0
    if last_id is not None and (unknown := one_hot - set(streams)):
        raise DataError(f"one_hot names {quoted(min(unknown))}, which no sequence has")
    if held:
        yield _lines(held, streams)


@dataclass
class _Stream:
    """A stream's steps that wait to be turned into text together."""

    name: str
    is_one_hot: bool
    form: str | None = None
    counts: list[Array] = field(default_factory=list)  # values in each step
    indices: list[Array] = field(default_factory=list)
    values: list[Array] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and STREAM_NAME.fullmatch(self.name)):
            raise self._error("is no name: one has no blank or pipe, and does not start with #")

    def add(self, given: Any) -> int:
        """Take one sequence, and count its steps."""
        if hasattr(given, "dense_shape"):
            form, values = "sparse", self._sparse(given)
        elif self.is_one_hot:
            form, values = "sparse", self._one_hot(np.asarray(given))
        else:
            values = np.atleast_1d(given)
            dim = int(np.prod(values.shape[1:]))
            form = f"dense with {dim} values a step"
            self.counts.append(np.full(len(values), dim))
        if values.dtype.kind not in "biuf":
            raise self._error(f"must hold numbers, not {values.dtype}")
        if steps := len(self.counts[-1]):
            if self.form not in (None, form):
                raise self._error(f"is {form}, but was {self.form} before")
            self.form = form
        self.values.append(values.flatten())  # a copy, since the caller may fill its array anew
        return steps

    def _sparse(self, given: Any) -> Array:
        shape, values = np.asarray(given.dense_shape), np.asarray(given.values)
        if shape.shape != (2,):
            raise self._error(f"must have the shape [steps, dim], not {shape.tolist()}")
        cells = np.asarray(given.indices, np.int64).reshape(len(values), 2)
        if ((cells < 0) | (cells >= shape)).any():
            raise self._error(f"has an index outside its shape {shape.tolist()}")
        order = np.argsort(cells[:, 0], kind="stable")
        self.counts.append(np.bincount(cells[:, 0], minlength=shape[0]))
        self.indices.append(cells[order, 1])
        return values[order]

    def _one_hot(self, ids: Array) -> Array:
        if ids.ndim > 1 or (ids.size and (ids.dtype.kind not in "iu" or ids.min() < 0)):
            raise self._error("is in one_hot, so a step must be one whole number of at least 0")
        self.counts.append(np.ones(ids.size, np.int64))
        self.indices.append(ids.astype(np.int64).ravel())
        return np.ones(ids.size, np.int8)

    def fields(self) -> Iterator[str]:
        """Each waiting step as it stands in its line."""
        values = np.concatenate([own for own in self.values if own.size] or [np.zeros(0)])
        if values.dtype.kind in "bf":  # Arrow would spell bools as words, and halves not at all
            values = values.astype(np.float64 if values.itemsize > 4 else np.float32, copy=False)
        texts = pc.cast(values, pa.string())
        if self.form == "sparse" and len(texts):
            indices = pc.cast(np.concatenate(self.indices), pa.string())
            texts = pc.binary_join_element_wise(indices, texts, ":")
        steps = pa.LargeListArray.from_arrays(offsets_of(np.concatenate(self.counts)), texts)
        self.counts, self.indices, self.values = [], [], []
        return (f"|{self.name} {step}".rstrip() for step in pc.binary_join(steps, " ").to_pylist())

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"{quoted(self.name)} {problem}")


def _lines(
    held: list[tuple[int, dict[str, int], list[str]]], streams: Mapping[str, _Stream]
) -> list[str]:
    fields = {name: stream.fields() for name, stream in streams.items() if stream.counts}
    lines = []
    for own_id, lengths, comments in held:
        columns = [itertools.islice(fields[name], length) for name, length in lengths.items()]
        rows = ["\t".join(filter(None, row)) for row in itertools.zip_longest(*columns, comments)]
        lines += [f"{own_id}\t{row}" for row in rows or ["|#"]]  # even no step takes a line
    return lines


def _checked_id(given: Any, last: int | None) -> int:
    if not isinstance(given, numbers.Integral) or int(given) < 0:
        raise ValueError(f"its id must be a whole number of at least 0, not {quoted(given)}")
    if given == last:
        raise ValueError(f"it has the id {given} of the one before, so the two would merge")
    return int(given)


def _comments(given: Any) -> list[str]:
    comments = [given] if isinstance(given, str) else list(given)
    for comment in comments:
        if not isinstance(comment, str) or "\n" in comment or "\r" in comment:
            raise ValueError(f"a comment must be a string of one line, not {quoted(comment)}")
    return [f"|# {comment.replace('|', '|#')}".rstrip(" ") for comment in comments]
