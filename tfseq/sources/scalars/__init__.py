"""The data types `int`, `float` and `label`, which hold one number or class name an example."""

from tfseq.hparams.section import Section, is_integer
from tfseq.io.files import File
from tfseq.sources.dataset_keys import Defaults, optional_file
from tfseq.sources.scalars.labels import LabelSource, are_class_names
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.tables import origin_defaults, origin_fields

_DTYPES = {"int": "int32", "float": "float32", "label": "int32"}

_LABEL_DEFAULTS = {"classes": None, "classes_file": None, "lowercase": False}


def scalar_defaults() -> Defaults:
    """Return the hparams of a scalar dataset. `data_type` may make it one of labels."""
    return origin_defaults() | {"data_type": "int", "on_non_finite": None, **_LABEL_DEFAULTS}


def label_defaults() -> Defaults:
    """Return the hparams of a dataset of class names."""
    return scalar_defaults() | {"data_type": "label"}


def scalar_source(dataset: Section, name_is_prefix: bool = True) -> ScalarSource:
    """Make the source of a dataset of numbers or labels. See `ScalarSource.name_is_prefix`."""
    data_type = dataset.choice("data_type", _DTYPES)
    fields = origin_fields(dataset, default_name="data")
    fields |= {"dtype": _DTYPES[data_type], "name_is_prefix": name_is_prefix}
    if dataset["on_non_finite"] is not None:
        if data_type != "float":
            raise dataset.error("on_non_finite", "needs the data_type 'float'")
        fields["on_non_finite"] = dataset.choice("on_non_finite", ("keep", "skip", "error"))
        if fields["on_non_finite"] != "keep":
            fields["planned_only"] = "on_non_finite"
    if data_type == "label":
        fields["planned_only"] = "data_type"
        classes = given_classes(dataset, dataset["lowercase"])
        return LabelSource(**fields, classes=classes, lowercase=dataset["lowercase"])
    for key in _LABEL_DEFAULTS:
        if dataset.values.get(key):
            raise dataset.error(key, "needs the data_type 'label'")
    return ScalarSource(**fields)


def given_classes(dataset: Section, lowercase: bool = False) -> list[str] | File:
    """Return the names in `classes`, or else the `classes_file`."""
    classes = dataset["classes"]
    if classes is None:
        if file := optional_file(dataset, "classes_file"):
            return file
        problem = "is required, or else 'classes', so that every split gets the same ids"
        raise dataset.error("classes_file", problem)
    dataset.refuse_with("classes", ["classes_file"])
    if isinstance(classes, list | tuple):
        names = [str(name) if is_integer(name, -(2**63)) else name for name in classes]
        if are_class_names(names):
            folded = [name.lower() for name in names] if lowercase else names
            if are_class_names(folded):
                return names
    raise dataset.must_be("classes", "a list of different names (in YAML, quote such as 'no')")
