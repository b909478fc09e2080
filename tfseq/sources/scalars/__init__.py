"""From a scalar or label dataset's hparams to its source."""

from typing import Any

from tfseq.hparams.section import Section, is_integer
from tfseq.sources.dataset_keys import Defaults, optional_file
from tfseq.sources.scalars.labels import LabelSource, are_class_names
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.tables import origin_fields, written_defaults

_DTYPES = {"int": "int32", "float": "float32", "label": "int32"}


def scalar_source(dataset: Section, name_is_prefix: bool = True) -> ScalarSource:
    """A dataset of one number or class name an example."""
    data_type = dataset.choice("data_type", _DTYPES)
    fields = origin_fields(dataset, default_name="data")
    fields |= {"dtype": _DTYPES[data_type], "name_is_prefix": name_is_prefix}
    if data_type != "label":
        for key in filter(dataset.values.get, ("classes", "classes_file", "lowercase")):
            raise dataset.error(key, "needs the data_type 'label'")
        return ScalarSource(**fields)
    fields["planned_only"] = "data_type"
    return LabelSource(**fields, classes=_classes(dataset), lowercase=dataset["lowercase"])


def label_defaults() -> Defaults:
    """A dataset of one class name an example."""
    return scalar_defaults() | {"data_type": "label"}


def _classes(dataset: Section) -> Any:
    if (given := dataset["classes"]) is None:
        if file := optional_file(dataset, "classes_file"):
            return file
        problem = "is required, or else 'classes', so that every split gets the same ids"
        raise dataset.error("classes_file", problem)
    dataset.refuse_with("classes", ["classes_file"])
    if isinstance(given, list | tuple):
        names = [str(name) if is_integer(name, -(2**63)) else name for name in given]
        if are_class_names(names) and are_class_names(
            [name.lower() if dataset["lowercase"] else name for name in names]
        ):
            return names
    raise dataset.must_be("classes", "a list of different names (in YAML, quote such as 'no')")


def scalar_defaults() -> Defaults:
    """A dataset of one number or class name an example."""
    own = {"data_type": "int", "classes": None, "classes_file": None, "lowercase": False}
    return written_defaults() | own
