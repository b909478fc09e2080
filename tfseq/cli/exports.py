"""Writing examples in each format. A writer returns the dataset hparams that read its file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.writing import replacing
from tfseq.sources.array_sets.array_set import write_array_sets
from tfseq.sources.ctf.writer import COMMENTS, write_ctf
from tfseq.sources.records.features import DTYPES, read_features
from tfseq.sources.records.tfrecord import framed
from tfseq.tf import record_codec

KEY = "example_key"

_VALUES_A_RECORD = 1 << 20

Examples = Iterable[dict[str, Any]]


class Field(NamedTuple):
    """One key of the examples. None stands for an axis that varies."""

    dtype: str
    shape: tuple[int | None, ...]
    is_sparse: bool = False
    classes: int | None = None  # if it holds a vocabulary's ids

    @property
    def has_steps(self) -> bool:
        """Whether its first axis varies."""
        return self.shape[:1] == (None,)


class Sparse(NamedTuple):
    """A sparse array, with the fields of a `tf.SparseTensor`."""

    indices: Array
    values: Array
    dense_shape: Array


def to_tfrecord(file: File, fields: Mapping[str, Field], examples: Examples) -> dict[str, Any]:
    """A feature for each field."""
    fields, examples = _with_one_varying_axis(fields, examples, keeps_sparse=False)
    types = {
        key: [
            field.dtype if field.dtype in DTYPES else "int64",
            "padded_tensor" if field.has_steps else "stacked_tensor",
            list(field.shape[field.has_steps :]),
        ]
        for key, field in fields.items()
    }
    features = read_features(Section({"feature_types": types}))
    with replacing(file) as out:
        for example in examples:
            out.write(framed(record_codec().encode(example, features)))
    return {"data_type": "record", "feature_types": types}


def to_ctf(file: File, fields: Mapping[str, Field], examples: Examples) -> dict[str, Any]:
    """A stream for each field; ids are one-hot, and an utterance's key is a comment."""
    fields, examples = _with_one_varying_axis(_numeric(fields, "CTF"), examples, keeps_sparse=True)
    streams: dict[str, Any] = {}
    for key, field in fields.items():
        streams[key] = {"dim": field.classes or prod(filter(None, field.shape))}
        streams[key] |= {"sparse": True} if field.is_sparse or field.classes else {}
        streams[key] |= {"as_ids": True} if field.classes else {}
        streams[key] |= {} if field.has_steps else {"sequence": False}

    def sequence(example: dict[str, Any]) -> dict[str, Any]:
        steps = {k: example[k] if f.has_steps else [example[k]] for k, f in fields.items()}
        return steps | ({COMMENTS: example[KEY].decode()} if KEY in example else {})

    one_hot = [key for key, field in fields.items() if field.classes]
    write_ctf(file.path, map(sequence, examples), one_hot)
    is_wide = any(field.dtype == "float64" for field in fields.values())
    return {"data_type": "ctf", "streams": streams} | ({"dtype": "float64"} if is_wide else {})


def to_array_set(file: File, fields: Mapping[str, Field], examples: Examples) -> dict[str, Any]:
    """A record for each run of examples of one shape, so that nothing is padded."""
    fields = _numeric(fields, "An array set")
    fields, examples = _with_one_varying_axis(fields, examples, keeps_sparse=False)

    def records() -> Iterator[dict[str, Any]]:
        for shapes, run in groupby(examples, lambda own: [np.shape(own[key]) for key in fields]):
            while held := list(islice(run, _VALUES_A_RECORD // (1 + sum(map(prod, shapes))) + 1)):
                yield {key: np.stack([own[key] for own in held]) for key in fields}

    write_array_sets(file, records())
    streams = {key: {"sequence": field.has_steps} for key, field in fields.items()}
    return {"data_type": "array_set", "streams": streams}


EXPORTS: dict[str, Callable[[File, Mapping[str, Field], Examples], dict[str, Any]]] = {
    "tfrecord": to_tfrecord,
    "ctf": to_ctf,
    "array_set": to_array_set,
}


def _numeric(fields: Mapping[str, Field], form: str) -> dict[str, Field]:
    for key in (key for key, field in fields.items() if field.dtype == "string" and key != KEY):
        raise DataError(f"{form} holds only numbers, but {quoted(key)} holds strings")
    return {key: field for key, field in fields.items() if key != KEY}


def _with_one_varying_axis(
    fields: Mapping[str, Field], examples: Examples, keeps_sparse: bool
) -> tuple[dict[str, Field], Examples]:
    """What a format cannot hold as it is becomes flat, beside a `_shape` and any `_indices`."""
    simple, flat = dict(fields), []
    for key, field in fields.items():
        rank = len(field.shape)
        if field.is_sparse and rank == 1:  # a record's VarLenFeature has no gaps
            simple[key] = Field(field.dtype, (None,))
        elif None in field.shape[1:] or (field.is_sparse and not keeps_sparse):
            flat.append(key)
            simple[key] = Field(field.dtype, (None,), classes=field.classes)
            simple[f"{key}_shape"] = Field("int64", (rank,))
            simple |= {f"{key}_indices": Field("int64", (None, rank))} if field.is_sparse else {}

    def simplified(example: dict[str, Any]) -> dict[str, Any]:
        for key, own in list(example.items()):
            if isinstance(own, Sparse) and not simple[key].is_sparse:
                example[key] = own.values
                example |= {f"{key}_indices": own.indices, f"{key}_shape": own.dense_shape}
            elif key in flat:
                example |= {key: own.ravel(), f"{key}_shape": np.array(own.shape)}
        return example

    return simple, map(simplified, examples)
