"""Parsing and encoding `tf.train.Example` records.

The first functions parse many records at a time in the graph, for both routes. `encode`, `typed`
and `lengths` make this module the `Codec` that the layers without TensorFlow are handed.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfseq.arrays import Array
from tfseq.corpus.records import Feature, Image, Method
from tfseq.errors import printable, quoted
from tfseq.tf.graph import eagerly

_IMAGE_SIGNATURES = (b"\x89PN", b"\xff\xd8\xff")  # the first three bytes of PNG and JPEG
# The field of a `tf.train.Feature` that holds each stored dtype.
_LIST_FIELDS = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}
# The dtype in which each of NumPy's kinds of number is stored.
_DTYPE_OF_KIND = {"b": "int64", "i": "int64", "u": "int64", "f": "float32"}
# The parts of TensorFlow's parsing errors that say nothing about the record.
_ERROR_NOISE = re.compile(r"\{\{.*?\}\} |Name: <unknown>, | ?\[Op:.*")


def parse_records(
    records: tf.Tensor, features: Sequence[Feature], names: tf.Tensor | None = None
) -> dict[str, tf.Tensor | tf.RaggedTensor]:
    """Return a tensor for each stacked feature and a ragged one for the others.

    Images stay encoded. `names` label the records in TensorFlow's errors.
    """
    specs = {}
    for feature in features:
        if feature.method is Method.STACKED:
            specs[feature.name] = tf.io.FixedLenFeature(feature.shape, feature.stored)
        else:
            specs[feature.name] = tf.io.RaggedFeature(feature.stored, row_splits_dtype=tf.int64)
    parsed = tf.io.parse_example(records, specs, names)
    return {feature.name: _shaped(parsed[feature.name], feature) for feature in features}


def decode_image(encoded: tf.Tensor, feature: Feature) -> tf.Tensor:
    """Decode, resize and convert one image, as [height, width, channels]."""
    assert feature.image is not None
    pixels = tf.raw_ops.DecodeImage(contents=encoded, expand_animations=False)
    pixels.set_shape((None, None, None))
    return converted(_resized(pixels, feature.image), feature.result)


def decode_images(encoded: tf.Tensor, feature: Feature) -> tf.Tensor:
    """Decode a batch of images, which must come out at one size."""
    assert feature.image is not None
    spec = tf.TensorSpec((*(feature.image.size or (None, None)), None), feature.result)
    return tf.map_fn(lambda one: decode_image(one, feature), encoded, fn_output_signature=spec)


def converted(values: tf.Tensor, dtype: tf.DType | str) -> tf.Tensor:
    """Cast numbers, parse strings, or format numbers as strings."""
    dtype = tf.as_dtype(dtype)
    if values.dtype == dtype:
        return values
    if dtype == tf.string:
        return tf.strings.as_string(values, precision=6 if values.dtype.is_floating else -1)
    if values.dtype == tf.string:
        values = tf.strings.to_number(values, tf.float64 if dtype.is_floating else tf.int64)
    return tf.cast(values, dtype)


def encode(example: Mapping[str, object], features: Sequence[Feature]) -> bytes:
    """Serialise a `tf.train.Example`, or raise a ValueError that names the bad feature."""
    message = tf.train.Example()
    for feature in features:
        try:
            if feature.name not in example:
                raise ValueError("is missing")
            stored_dtype, values = _stored_values(example[feature.name], feature)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"Feature {quoted(feature.name)} {printable(error)}") from None
        if values:
            stored = message.features.feature[feature.name]
            getattr(stored, _LIST_FIELDS[stored_dtype]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def typed(features: Sequence[Feature], records: Iterator[bytes]) -> tuple[Feature, ...]:
    """Fill in each dtype that is None from the first record that has a value for the feature."""
    found = {feature.name: feature.dtype for feature in features}
    dtype_of_field = {field: dtype for dtype, field in _LIST_FIELDS.items()}
    for record in records:
        try:
            stored = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            continue  # `lengths` reports it
        for name in found:
            if found[name] is None and name in stored:
                found[name] = dtype_of_field.get(stored[name].WhichOneof("kind"))
        if all(found.values()):
            break
    return tuple(replace(feature, dtype=found[feature.name] or "int64") for feature in features)


def lengths(features: Sequence[Feature], measured: Sequence[str], records: Array) -> Array:
    """Return the length of each record's longest measured feature. A bad one is a ValueError."""
    with eagerly():
        try:
            parsed = parse_records(tf.constant(records, tf.string), features)
        except tf.errors.InvalidArgumentError as error:
            problem = _ERROR_NOISE.sub("", error.message)
            raise ValueError(printable(problem[:300])) from None
        for feature in features:
            if feature.image and not _all_look_like_images(parsed[feature.name]):
                raise ValueError(f"Feature {quoted(feature.name)} is no PNG or JPEG image")
        by_feature = [parsed[name].row_lengths().numpy() for name in measured]
    return np.max([np.zeros(len(records), np.int64), *by_feature], axis=0)


def _shaped(parsed: tf.Tensor | tf.RaggedTensor, feature: Feature) -> tf.Tensor | tf.RaggedTensor:
    """Give the stored values of a feature its dtype, and the shape of its steps."""
    if feature.image:
        return parsed
    values = parsed if feature.method is Method.STACKED else parsed.values
    if feature.dtype == "float64":  # stored as 8 bytes each
        numbers = tf.io.decode_raw(values, tf.float64)
        values = tf.ensure_shape(tf.reshape(numbers, tf.shape(values)), values.shape)
    values = converted(tf.cast(values, feature.dtype), feature.result)
    if feature.method is Method.STACKED:
        return values
    splits = parsed.row_splits
    if feature.shape:
        step_size = math.prod(feature.shape)
        problem = f"Feature {feature.name!r} does not divide into steps of shape {feature.shape}"
        divides = tf.reduce_all(tf.equal(splits % step_size, 0))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=divides, data=[problem])]):
            values = tf.reshape(tf.identity(values), (-1, *feature.shape))
            splits = splits // step_size
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def _resized(pixels: tf.Tensor, image: Image) -> tf.Tensor:
    if image.size is None:
        return pixels
    if image.method == tf.image.ResizeMethod.LANCZOS3:  # Pillow's, which TensorFlow 1 lacks
        resized = tf.round(tf.image.resize(pixels, image.size, image.method, antialias=True))
    else:
        resized = tf.compat.v1.image.resize(pixels, image.size, image.method)
    return tf.saturate_cast(resized, tf.uint8)


def _all_look_like_images(encoded: tf.Tensor) -> bool:
    """True if every string starts as a PNG or JPEG file does."""
    starts = tf.strings.substr(encoded, 0, 3)[:, None]
    return bool(tf.reduce_all(tf.reduce_any(tf.equal(starts, _IMAGE_SIGNATURES), axis=1)))


def _stored_values(value: object, feature: Feature) -> tuple[str, Sequence[bytes | float]]:
    """Check the shape of a feature's value, and return its stored dtype and its flat values."""
    if feature.dtype is None:
        feature = replace(feature, dtype=_DTYPE_OF_KIND.get(np.asarray(value).dtype.kind, "string"))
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


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str | int | float | np.number):
        return str(item).encode()
    if not isinstance(item, bytes):
        raise ValueError(f"must hold strings, not a {type(item).__name__}")
    return item


def _as_numbers(value: object, dtype: str) -> Array:
    """Convert to `dtype`, refusing numbers that would overflow it."""
    numbers = np.asarray(value)
    if numbers.dtype.kind in "SU":
        numbers = numbers.astype(np.float64 if dtype.startswith("float") else np.int64)
    if numbers.dtype.kind not in _DTYPE_OF_KIND:
        raise ValueError(f"must hold numbers that fit {dtype}")
    with np.errstate(all="ignore"):
        array = numbers.astype(dtype)
        if dtype.startswith("float"):
            fits = np.isfinite(array) == np.isfinite(numbers)
        else:
            fits = (array == np.trunc(numbers.astype(np.float64))) | (dtype == "bool")
    if not fits.all():
        raise ValueError(f"has a value that does not fit {dtype}")
    return array
