"""Encoding and checking records outside any pipeline. This module is a `corpus.records.Codec`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfseq.arrays import Array
from tfseq.corpus.features import Feature, Method
from tfseq.errors import printable, quoted
from tfseq.pipeline.graph import eagerly
from tfseq.pipeline.record_parsing import looks_like_image, parse_records

_LISTS = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}
_KINDS = {"b": "int64", "i": "int64", "u": "int64", "f": "float32"}


def encode(example: Mapping[str, Any], features: Sequence[Feature]) -> bytes:
    """A serialised `tf.train.Example`."""
    message = tf.train.Example()
    for feature in features:
        try:
            if feature.name not in example:
                raise ValueError("is missing")
            kind, values = _stored_values(example[feature.name], feature)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"Feature {quoted(feature.name)} {printable(error)}") from None
        if values:
            getattr(message.features.feature[feature.name], _LISTS[kind]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def typed(features: Sequence[Feature], records: Iterator[bytes]) -> tuple[Feature, ...]:
    """The features, each open dtype taken from the first record that has a value for it."""
    found = {feature.name: feature.dtype for feature in features}
    dtypes = {field: dtype for dtype, field in _LISTS.items()}
    for record in records:
        try:
            stored = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            continue  # `lengths` reports it
        for name in [name for name, dtype in found.items() if dtype is None and name in stored]:
            found[name] = dtypes.get(stored[name].WhichOneof("kind"))
        if all(found.values()):
            break
    return tuple(replace(feature, dtype=found[feature.name] or "int64") for feature in features)


def lengths(features: Sequence[Feature], measured: Sequence[str], records: Array) -> Array:
    """Each record's longest measured feature, or ValueError if any does not parse."""
    with eagerly():
        try:
            parsed = parse_records(tf.constant(records, tf.string), features)
        except tf.errors.InvalidArgumentError as error:
            problem = re.sub(r"\{\{.*?\}\} |Name: <unknown>, | ?\[Op:.*", "", error.message)
            raise ValueError(printable(problem[:300])) from None
        for feature in features:
            if feature.image and not tf.reduce_all(looks_like_image(parsed[feature.name])):
                raise ValueError(f"Feature {quoted(feature.name)} is no PNG or JPEG image")
        each = [parsed[name].row_lengths().numpy() for name in measured]
    return np.max([np.zeros(len(records), np.int64), *each], axis=0)


def _stored_values(value: Any, feature: Feature) -> tuple[str, list[Any]]:
    if feature.dtype is None:
        feature = replace(feature, dtype=_KINDS.get(np.asarray(value).dtype.kind, "string"))
    if feature.dtype == "string":
        # NumPy's own string types would drop trailing zero bytes.
        array = np.asarray(value, object)
        values = [_as_bytes(item) for item in array.flat]
    else:
        array = _as_numbers(value, str(feature.dtype))
        if feature.dtype == "float64":
            values = array.astype("<f8").reshape(-1).view("V8").tolist()
        else:
            values = array.astype(feature.stored).ravel().tolist()
    if feature.method is Method.STACKED:
        if array.shape != feature.shape:
            raise ValueError(f"has shape {array.shape}, but its type says {feature.shape}")
    elif array.ndim == 0 or (array.shape[1:] != feature.shape and len(array)):
        raise ValueError(f"has shape {array.shape}, but its type says {(None, *feature.shape)}")
    return feature.stored, values


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str | int | float | np.number):
        return str(item).encode()
    if not isinstance(item, bytes):
        raise ValueError(f"must hold strings, not a {type(item).__name__}")
    return item


def _as_numbers(value: Any, dtype: str) -> Array:
    given = np.asarray(value)
    if given.dtype.kind in "SU":
        given = given.astype(np.float64 if dtype.startswith("float") else np.int64)
    if given.dtype.kind not in _KINDS:
        raise ValueError(f"must hold numbers that fit {dtype}")
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
        if dtype.startswith("float"):
            fits = np.isfinite(array) == np.isfinite(given)
        else:
            fits = (array == np.trunc(given.astype(np.float64))) | (dtype == "bool")
    if not fits.all():
        raise ValueError(f"has a value that does not fit {dtype}")
    return array
