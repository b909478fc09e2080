"""Parsing and encoding `tf.train.Example` records, and parsing `tf.train.SequenceExample`.

The first functions parse many records at a time in the graph, for both routes. `encode`, `typed`,
`names` and `lengths` make this module the `Codec` that the layers without TensorFlow are handed.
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
    records: tf.Tensor, features: Sequence[Feature], labels: tf.Tensor | None = None
) -> dict[str, tf.Tensor | tf.RaggedTensor]:
    """Return a tensor for each stacked feature and a ragged one for the others.

    Images stay encoded. `labels` name the records in TensorFlow's errors.
    """
    specs = {}
    for feature in features:
        if feature.method is Method.STACKED:
            specs[feature.name] = tf.io.FixedLenFeature(feature.shape, feature.stored)
        else:
            specs[feature.name] = tf.io.RaggedFeature(feature.stored, row_splits_dtype=tf.int64)
    parsed = tf.io.parse_example(records, specs, labels)
    for feature in features:
        if feature.may_be_list and feature.method is not Method.STACKED:
            parsed[feature.name] = _with_lists(parsed[feature.name], records, feature, labels)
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
        fields = _fields_by_name(record)
        for name in found:
            if found[name] is None:
                found[name] = dtype_of_field.get(fields.get(name, ""))
        if all(found.values()):
            break
    return tuple(replace(feature, dtype=found[feature.name] or "int64") for feature in features)


def names(record: bytes) -> set[str]:
    """Return the names of a record's features and feature lists."""
    return set(_fields_by_name(record))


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


def _fields_by_name(record: bytes) -> dict[str, str]:
    """For each feature and feature list, the field that holds its values, or "" if none does."""
    try:
        message = tf.train.SequenceExample.FromString(record)  # an Example reads as its context
    except DecodeError:
        return {}  # `lengths` reports it
    fields = {
        name: next(filter(None, (step.WhichOneof("kind") for step in steps.feature)), "")
        for name, steps in message.feature_lists.feature_list.items()
    }
    for name, stored in message.context.feature.items():
        fields[name] = stored.WhichOneof("kind") or fields.get(name, "")
    return fields


def _with_lists(
    parsed: tf.RaggedTensor, records: tf.Tensor, feature: Feature, labels: tf.Tensor | None
) -> tf.RaggedTensor:
    """Fill each empty row from the record's feature list, which a `SequenceExample` may have.

    `parse_example` sees only the context of such a record. Other rows are not parsed again.
    """
    splits = parsed.row_splits
    is_empty = tf.equal(splits[:-1], splits[1:])
    spec = {feature.name: tf.io.RaggedFeature(feature.stored, row_splits_dtype=tf.int64)}
    _, lists, _ = tf.io.parse_sequence_example(tf.where(is_empty, records, ""), None, spec, labels)
    steps = lists[feature.name]  # [records, steps, values]
    size = math.prod(feature.shape)
    problem = (
        f"Feature list {printable(feature.name)} has a step that does not hold {size} value(s); "
        "give the shape of a step, with FixedLenSequenceFeature"
    )
    fits = tf.reduce_all(tf.equal(steps.values.row_lengths(), size))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[problem])]):
        values = tf.concat([parsed.values, steps.flat_values], 0)
    # A row takes its range of `values` from the first part, or if it was empty from the second.
    list_splits = steps.row_splits * size + splits[-1]
    starts = tf.where(is_empty, list_splits[:-1], splits[:-1])
    stops = tf.where(is_empty, list_splits[1:], splits[1:])
    places = tf.ragged.range(starts, stops)
    return places.with_values(tf.gather(values, places.values))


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
