"""Parsing many records at a time in the graph."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.corpus.features import Feature, Image, Method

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
