"""The formats that `tfseq convert` writes.

Each has a function in `EXPORTS`, which writes the examples and returns the hparams of a dataset
that reads them back.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from math import prod
from typing import TypeAlias

import numpy as np

from tfseq.arrays import Array
from tfseq.cli.common import Json
from tfseq.engine.reading import SparseArray
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.writing import replacing
from tfseq.sources.array_sets.array_set import write_array_sets
from tfseq.sources.ctf.writer import COMMENTS, write_ctf
from tfseq.sources.records.features import DTYPES, read_features
from tfseq.sources.records.tfrecord import framed
from tfseq.tf import record_codec

EXAMPLE_KEY = "example_key"

_VALUES_PER_RECORD = 1 << 20  # about the most that one record of an array set holds


@dataclass(frozen=True)
class Field:
    """What one key of the examples holds."""

    dtype: str
    shape: tuple[int | None, ...]  # None is an axis that varies
    is_sparse: bool = False
    classes: int | None = None  # the size of the vocabulary, if the values are its ids

    @property
    def has_steps(self) -> bool:
        """True if the first axis varies, as that of a sequence does."""
        return self.shape[:1] == (None,)


Fields: TypeAlias = dict[str, Field]
Example: TypeAlias = dict[str, Array | SparseArray | bytes]


def to_tfrecord(file: File, fields: Fields, examples: Iterable[Example]) -> Json:
    """Write a record for each example, with a feature for each field."""
    fields, examples = _with_one_varying_axis(fields, examples, keeps_sparse=False)
    feature_types = {}
    for key, field in fields.items():
        dtype = field.dtype if field.dtype in DTYPES else "int64"
        if field.has_steps:
            feature_types[key] = [dtype, "padded_tensor", list(field.shape[1:])]
        else:
            feature_types[key] = [dtype, "stacked_tensor", list(field.shape)]
    features = read_features(Section({"feature_types": feature_types}))
    with replacing(file) as out:
        for example in examples:
            out.write(framed(record_codec().encode(example, features)))
    return {"data_type": "record", "feature_types": feature_types}


def to_ctf(file: File, fields: Fields, examples: Iterable[Example]) -> Json:
    """Write a stream for each field. Ids become one-hot, and an example's key a comment."""
    fields = _numeric_fields(fields, "CTF")
    fields, examples = _with_one_varying_axis(fields, examples, keeps_sparse=True)

    def sequence_of(example: Example) -> dict[str, object]:
        sequence: dict[str, object] = {
            key: example[key] if field.has_steps else [example[key]]
            for key, field in fields.items()
        }
        if isinstance(name := example.get(EXAMPLE_KEY), bytes):
            sequence[COMMENTS] = name.decode()
        return sequence

    one_hot = [key for key, field in fields.items() if field.classes]
    write_ctf(file.path, map(sequence_of, examples), one_hot)
    dataset = {"data_type": "ctf", "streams": {key: _ctf_stream(fields[key]) for key in fields}}
    if any(field.dtype == "float64" for field in fields.values()):
        dataset["dtype"] = "float64"
    return dataset


def to_array_set(file: File, fields: Fields, examples: Iterable[Example]) -> Json:
    """Write a record for each run of examples of one shape, so that nothing is padded."""
    fields = _numeric_fields(fields, "An array set")
    fields, examples = _with_one_varying_axis(fields, examples, keeps_sparse=False)

    def records() -> Iterator[dict[str, Array]]:
        rows = ({key: np.asarray(example[key]) for key in fields} for example in examples)
        for shapes, alike in groupby(rows, lambda row: [array.shape for array in row.values()]):
            most_rows = _VALUES_PER_RECORD // (1 + sum(map(prod, shapes))) + 1
            while group := list(islice(alike, most_rows)):
                yield {key: np.stack([row[key] for row in group]) for key in fields}

    write_array_sets(file, records())
    streams = {key: {"sequence": field.has_steps} for key, field in fields.items()}
    return {"data_type": "array_set", "streams": streams}


EXPORTS: dict[str, Callable[[File, Fields, Iterable[Example]], Json]] = {
    "tfrecord": to_tfrecord,
    "ctf": to_ctf,
    "array_set": to_array_set,
}


def _ctf_stream(field: Field) -> Json:
    """The hparams of the stream that holds a field."""
    stream = {"dim": field.classes or prod(size for size in field.shape if size)}
    if field.is_sparse or field.classes:
        stream["sparse"] = True
    if field.classes:
        stream["as_ids"] = True
    if not field.has_steps:
        stream["sequence"] = False
    return stream


def _numeric_fields(fields: Fields, format_name: str) -> Fields:
    """The fields without the examples' keys. Any other strings are an error."""
    fields = {key: field for key, field in fields.items() if key != EXAMPLE_KEY}
    for key, field in fields.items():
        if field.dtype == "string":
            raise DataError(f"{format_name} holds only numbers, but {quoted(key)} holds strings")
    return fields


def _with_one_varying_axis(
    fields: Fields, examples: Iterable[Example], keeps_sparse: bool
) -> tuple[Fields, Iterable[Example]]:
    """Flatten the fields that a format cannot hold as they are.

    No format lets any axis but the first vary, and only some keep sparse values. A flattened
    field gains the field `KEY_shape` and, if it was sparse, `KEY_indices`.
    """
    new_fields = dict(fields)
    flattened = set()
    for key, field in fields.items():
        rank = len(field.shape)
        if field.is_sparse and rank == 1:  # a record's VarLenFeature, which has no gaps
            new_fields[key] = Field(field.dtype, (None,))
        elif None in field.shape[1:] or (field.is_sparse and not keeps_sparse):
            flattened.add(key)
            new_fields[key] = Field(field.dtype, (None,), classes=field.classes)
            new_fields[f"{key}_shape"] = Field("int64", (rank,))
            if field.is_sparse:
                new_fields[f"{key}_indices"] = Field("int64", (None, rank))

    def flatten(example: Example) -> Example:
        for key, value in list(example.items()):
            if isinstance(value, SparseArray) and not new_fields[key].is_sparse:
                example[key] = value.values
                example |= {f"{key}_indices": value.indices, f"{key}_shape": value.dense_shape}
            elif isinstance(value, np.ndarray) and key in flattened:
                example |= {key: value.ravel(), f"{key}_shape": np.array(value.shape)}
        return example

    return new_fields, map(flatten, examples)
