"""Checking the hparams that describe the features of records, to make a `Feature` of each."""

from collections.abc import Mapping
from dataclasses import replace

from tfseq.corpus.records import Feature, Image, Method
from tfseq.errors import quoted
from tfseq.hparams.container import join, merge
from tfseq.hparams.section import Section, is_integer

_NUMBER_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")
_PYTHON_TYPES = {"float": "float32", "int": "int32", "str": "string", "bytes": "string"}
# The dtype that each accepted name stands for.
DTYPES = {name: name for name in (*_NUMBER_TYPES, "bool", "string")} | _PYTHON_TYPES

# Texar's names are TensorFlow's classes; the others are texar-pytorch's.
_METHODS = {
    "FixedLenFeature": Method.STACKED,
    "stacked_tensor": Method.STACKED,
    "FixedLenSequenceFeature": Method.PADDED,
    "padded_tensor": Method.PADDED,
    "VarLenFeature": Method.SPARSE,
    "list": Method.RAGGED,
}

_RESIZE_METHODS = ("bilinear", "area", "bicubic", "nearest", "nearest_neighbor", "lanczos")
_RESIZE_METHODS_IN_TENSORFLOW = {"nearest_neighbor": "nearest", "lanczos": "lanczos3"}
_IMAGE_KEYS = ("image_feature_name", "resize_height", "resize_width", "resize_method")


def read_features(dataset: Section) -> tuple[Feature, ...]:
    """Return the dataset's features, sorted by name, with their conversions and image options."""
    key = "feature_types" if dataset.values.get("feature_types") else "feature_original_types"
    types = _by_feature_name(dataset, key)
    if not types.values:
        raise dataset.error(key, "must name at least one feature")
    features = {name: _feature(types, name) for name in sorted(types.values)}

    conversions = _by_feature_name(dataset, "feature_convert_types")
    for name in conversions.values:
        if name not in features:
            raise conversions.error(name, f"converts a feature that {dataset.name(key)} lacks")
        features[name] = replace(features[name], converted=_dtype(conversions, name))

    for options in _image_options(dataset):
        feature = features[options.choice("image_feature_name", features)]
        if feature.dtype != "string" or feature.method is not Method.STACKED or feature.shape:
            raise options.must_be("image_feature_name", "a feature that is a single string")
        features[feature.name] = replace(feature, image=_image(options))
    return tuple(features.values())


def _by_feature_name(dataset: Section, key: str) -> Section:
    value = dataset.values.get(key) or {}
    if not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
        raise dataset.must_be(key, "a dict by feature name")
    return Section(value, join(dataset.path, key))


def _feature(types: Section, name: str) -> Feature:
    """Read one entry of the types, which is `[dtype, method, shape]` or the start of that."""
    parts = types[name] if isinstance(types[name], list | tuple) else [types[name]]
    if not 1 <= len(parts) <= 3:
        raise types.must_be(name, "[dtype], [dtype, method] or [dtype, method, shape]")
    defaults = {"dtype": None, "method": "FixedLenFeature", "shape": None}
    entry = Section(defaults | dict(zip(defaults, parts, strict=False)), join(types.path, name))
    method = _METHODS[entry.choice("method", _METHODS)]
    shape = entry["shape"]
    if not isinstance(shape, list | tuple):
        shape = [] if shape is None else [shape]
    if not all(is_integer(size, 1) for size in shape):
        raise entry.must_be("shape", "a positive whole number or a list of them")
    if shape and method in (Method.SPARSE, Method.RAGGED):
        raise entry.error("shape", f"does not go with {quoted(entry['method'])}")
    # Only a "list" may leave its dtype to be found in the records.
    dtype = None if entry["dtype"] is None and method is Method.RAGGED else _dtype(entry, "dtype")
    return Feature(name, dtype, method, tuple(map(int, shape)))


def _dtype(section: Section, key: str) -> str:
    """Read a dtype that is given by name, or as a type of Python, NumPy or TensorFlow."""
    value = section[key]
    name = value.__name__ if isinstance(value, type) else getattr(value, "name", value)
    name = str(name).rpartition(".")[2].rstrip("_")  # as in "tf.int64" and "np.bool_"
    if name not in DTYPES:
        raise section.must_be(key, f"one of {', '.join(DTYPES)}")
    return DTYPES[name]


def _image_options(dataset: Section) -> list[Section]:
    """Return a section for each image. The hparam is one dict, or a list of them."""
    value = dataset.values.get("image_options") or []
    path = join(dataset.path, "image_options")
    defaults = dict.fromkeys(_IMAGE_KEYS)
    if not isinstance(value, list | tuple):
        return [Section(merge(value, defaults, path), path)]
    by_path = {f"{path}[{index}]": options for index, options in enumerate(value)}
    return [Section(merge(options, defaults, where), where) for where, options in by_path.items()]


def _image(options: Section) -> Image:
    height, width = (options.optional_integer(key, 1) for key in ("resize_height", "resize_width"))
    # Texar also takes names such as "tf.image.ResizeMethod.AREA".
    method = str(options["resize_method"] or "bilinear").rpartition("ResizeMethod.")[2].lower()
    if method not in _RESIZE_METHODS:
        raise options.must_be("resize_method", f"one of {', '.join(_RESIZE_METHODS)}")
    size = (height, width) if height and width else None
    return Image(size, _RESIZE_METHODS_IN_TENSORFLOW.get(method, method))
