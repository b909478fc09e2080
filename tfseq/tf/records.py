"""Parsing many records at a time in the graph."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfseq.arrays import Array
from tfseq.corpus.records import Feature, Image, Method
from tfseq.errors import printable, quoted
from tfseq.tf.graph import eagerly

_IMAGE_SIGNATURES = (b"\x89PN", b"\xff\xd8\xff")


def parse_records(records: Any, features: Sequence[Feature], names: Any = None) -> dict[str, Any]:
    """A tensor for each stacked feature and a ragged one for the others. Images stay encoded.

    `names` label the records in TensorFlow's errors.
    """
    specs = {
        f.name: tf.io.FixedLenFeature(f.shape, f.stored)
        if f.method is Method.STACKED
        else tf.io.RaggedFeature(f.stored, row_splits_dtype=tf.int64)
        for f in features
    }
    parsed = tf.io.parse_example(records, specs, names)
    return {feature.name: _shaped(parsed[feature.name], feature) for feature in features}


def decode_image(encoded: Any, feature: Feature) -> Any:
    """One image as [height, width, channels]."""
    assert feature.image is not None
    pixels = tf.raw_ops.DecodeImage(contents=encoded, expand_animations=False)
    pixels.set_shape((None, None, None))
    return converted(_resized(pixels, feature.image), feature.result)


def decode_images(encoded: Any, feature: Feature) -> Any:
    """A batch of images."""
    assert feature.image is not None
    spec = tf.TensorSpec((*(feature.image.size or (None, None)), None), feature.result)
    return tf.map_fn(lambda one: decode_image(one, feature), encoded, fn_output_signature=spec)


def looks_like_image(encoded: Any) -> Any:
    """Whether each string starts as a PNG or JPEG file does."""
    return tf.reduce_any(
        tf.equal(tf.strings.substr(encoded, 0, 3)[:, None], _IMAGE_SIGNATURES), axis=1
    )


def converted(values: Any, dtype: Any) -> Any:
    """Cast numbers, parse strings, or format numbers as strings."""
    dtype = tf.as_dtype(dtype)
    if values.dtype == dtype:
        return values
    if dtype == tf.string:
        return tf.strings.as_string(values, precision=6 if values.dtype.is_floating else -1)
    if values.dtype == tf.string:
        values = tf.strings.to_number(values, tf.float64 if dtype.is_floating else tf.int64)
    return tf.cast(values, dtype)


def _shaped(parsed: Any, feature: Feature) -> Any:
    if feature.image:
        return parsed
    values = parsed if feature.method is Method.STACKED else parsed.values
    if feature.dtype == "float64":
        numbers = tf.io.decode_raw(values, tf.float64)
        values = tf.ensure_shape(tf.reshape(numbers, tf.shape(values)), values.shape)
    values = converted(tf.cast(values, feature.dtype), feature.result)
    if feature.method is Method.STACKED:
        return values
    splits, step = parsed.row_splits, math.prod(feature.shape)
    if feature.shape:
        problem = f"Feature {feature.name!r} does not divide into steps of shape {feature.shape}"
        divides = tf.reduce_all(tf.equal(splits % step, 0))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=divides, data=[problem])]):
            values, splits = tf.reshape(tf.identity(values), (-1, *feature.shape)), splits // step
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _resized(pixels: Any, image: Image) -> Any:
    if image.size is None:
        return pixels
    if image.method == tf.image.ResizeMethod.LANCZOS3:  # Pillow's, which TensorFlow 1 lacks
        resized = tf.round(tf.image.resize(pixels, image.size, image.method, antialias=True))
    else:
        resized = tf.compat.v1.image.resize(pixels, image.size, image.method)
    return tf.saturate_cast(resized, tf.uint8)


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
