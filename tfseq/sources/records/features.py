"""From the hparams that describe records to their features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfseq.corpus.records import Feature, Image, Method
from tfseq.errors import quoted
from tfseq.hparams.container import join, merge
from tfseq.hparams.section import Section, is_integer

DTYPES = {
    name: name
    for name in "float16 float32 float64 int8 int16 int32 int64 uint8 bool string".split()  # noqa: SIM905
} | {"float": "float32", "int": "int32", "str": "string", "bytes": "string"}

_METHODS = {
    "FixedLenFeature": Method.STACKED,
    "stacked_tensor": Method.STACKED,
    "FixedLenSequenceFeature": Method.PADDED,
    "padded_tensor": Method.PADDED,
    "VarLenFeature": Method.SPARSE,
    "list": Method.RAGGED,
}

_RESIZE_METHODS = {name: name for name in ("bilinear", "area", "bicubic", "nearest")} | {
    "nearest_neighbor": "nearest",
    "lanczos": "lanczos3",
}

_IMAGE_DEFAULTS = dict.fromkeys(
    ("image_feature_name", "resize_height", "resize_width", "resize_method")
)


def read_features(dataset: Section) -> tuple[Feature, ...]:
    """The features, sorted by name."""
    key = "feature_types" if dataset.values.get("feature_types") else "feature_original_types"
    types = _mapping(dataset, key)
    if not types.values:
        raise dataset.error(key, "must name at least one feature")
    features = {name: _feature(types, name) for name in sorted(types.values)}
    conversions = _mapping(dataset, "feature_convert_types")
    for name in conversions.values:
        if name not in features:
            raise conversions.error(name, f"converts a feature that {dataset.name(key)} lacks")
        features[name] = replace(features[name], converted=_dtype(conversions, name))
    for options in _image_options(dataset):
        name = options.choice("image_feature_name", features)
        if (features[name].dtype, features[name].method) != ("string", Method.STACKED) or (
            features[name].shape
        ):
            raise options.must_be("image_feature_name", "a feature that is a single string")
        features[name] = replace(features[name], image=_image(options))
    return tuple(features.values())


def _mapping(dataset: Section, key: str) -> Section:
    value = dataset.values.get(key) or {}
    if not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
        raise dataset.must_be(key, "a dict by feature name")
    return Section(value, join(dataset.path, key))


def _feature(types: Section, name: str) -> Feature:
    given = types[name] if isinstance(types[name], list | tuple) else [types[name]]
    if not 1 <= len(given) <= 3:
        raise types.must_be(name, "[dtype], [dtype, method] or [dtype, method, shape]")
    parts = {"dtype": None, "method": "FixedLenFeature", "shape": None}
    entry = Section(parts | dict(zip(parts, given, strict=False)), join(types.path, name))
    method = _METHODS[entry.choice("method", _METHODS)]
    shape: Any = () if entry["shape"] is None else entry["shape"]
    shape = shape if isinstance(shape, list | tuple) else [shape]
    if not all(is_integer(size, 1) for size in shape):
        raise entry.must_be("shape", "a positive whole number or a list of them")
    if shape and method in (Method.SPARSE, Method.RAGGED):
        raise entry.error("shape", f"does not go with {quoted(entry['method'])}")
    dtype = None if entry["dtype"] is None and method is Method.RAGGED else _dtype(entry, "dtype")
    return Feature(name, dtype, method, tuple(map(int, shape)))


def _dtype(section: Section, key: str) -> str:
    """Takes names, and Python's, NumPy's and TensorFlow's type objects."""
    given = section[key]
    name = given.__name__ if isinstance(given, type) else getattr(given, "name", given)
    name = str(name).rpartition(".")[2].rstrip("_")
    if name not in DTYPES:
        raise section.must_be(key, f"one of {', '.join(DTYPES)}")
    return DTYPES[name]


def _image_options(dataset: Section) -> list[Section]:
    given, path = dataset.values.get("image_options") or [], join(dataset.path, "image_options")
    if not isinstance(given, list | tuple):
        return [Section(merge(given, _IMAGE_DEFAULTS, path), path)]
    paths = [f"{path}[{index}]" for index in range(len(given))]
    return [Section(merge(g, _IMAGE_DEFAULTS, p), p) for g, p in zip(given, paths, strict=True)]


def _image(options: Section) -> Image:
    height, width = (options.optional_integer(key, 1) for key in ("resize_height", "resize_width"))
    method = str(options["resize_method"] or "bilinear").rpartition("ResizeMethod.")[2].lower()
    if method not in _RESIZE_METHODS:
        raise options.must_be("resize_method", f"one of {', '.join(_RESIZE_METHODS)}")
    return Image((height, width) if height and width else None, _RESIZE_METHODS[method])
