"""From the hparams of HTK features, MLF labels and lattices to their sources."""

from typing import Any

from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources.dataset_keys import (
    Defaults,
    array_fields,
    common_defaults,
    keyed_array_defaults,
    optional_file,
    source_fields,
)
from tfseq.sources.htk.features import HtkSource
from tfseq.sources.htk.labels import MlfSource
from tfseq.sources.htk.lattices import LatticeSource
from tfseq.sources.htk.lists import filled_lines, listed_file

_FLOATS = ("float32", "float64")

_TABLES = ("state_list_file", "targets_file", "tying_file", "transitions_file", "unigram_file")

_NEEDS = [
    ("targets_file", "state_list_file"),
    ("tying_file", "state_list_file"),
    ("tying_file", "transitions_file"),
    ("transitions_file", "tying_file"),
    ("base_dir", "list_file"),
]


def htk_defaults() -> Defaults:
    """A dataset of HTK features."""
    return keyed_array_defaults() | {"base_dir": None, "dtype": "float32", "dim": None}


def htk_source(dataset: Section) -> HtkSource:
    """Features, through SCP lists or from their own files."""
    return HtkSource(
        **array_fields(dataset),
        base_dir=dataset.optional_path("base_dir"),
        dtype=dataset.choice("dtype", _FLOATS),
        dim=dataset.optional_integer("dim", 1),
    )


def mlf_defaults() -> Defaults:
    """A dataset of frame labels."""
    return keyed_array_defaults() | {
        **dict.fromkeys(_TABLES),
        "allow_extra_keys": True,
        "list_file": None,
        "base_dir": None,
        "num_classes": None,
        "one_hot": False,
        "dtype": "float32",
        "time_unit": "auto",
        "frame_period": None,
    }


def mlf_source(dataset: Section) -> MlfSource:
    """Labels, from the MLFs in `files` or those that `list_file` names."""
    for key, needed in _NEEDS:
        if dataset[key] is not None and dataset[needed] is None:
            raise dataset.error(key, f"needs {dataset.name(needed)}")
    if dataset["one_hot"]:
        dataset.refuse_with("one_hot", ["targets_file"])
        if dataset["state_list_file"] is None and dataset["num_classes"] is None:
            wanted = f"{dataset.name('num_classes')} or {dataset.name('state_list_file')}"
            raise dataset.error("one_hot", f"needs {wanted}")
    fields: dict[str, Any] = array_fields(dataset, needs_files=dataset["list_file"] is None)
    if listing := optional_file(dataset, "list_file"):
        if fields["files"]:
            raise dataset.error("list_file", f"cannot be combined with {dataset.name('files')}")
        base_dir = dataset.optional_path("base_dir")
        listed = (listed_file(line, line.value, base_dir) for line in filled_lines(listing))
        fields["files"] = tuple(File.named(file.path) for file in listed)
    fields |= {key: optional_file(dataset, key) for key in _TABLES}
    return MlfSource(
        **fields,
        num_classes=dataset.optional_integer("num_classes", 1),
        one_hot=dataset["one_hot"],
        dtype=dataset.choice("dtype", _FLOATS),
        time_unit=dataset.choice("time_unit", ("auto", "100ns", "frames")),
        frame_period=dataset.optional_integer("frame_period", 1),
    )


def lattice_defaults() -> Defaults:
    """A dataset of lattices."""
    own = {"base_dir": None, "reference": None, "allow_extra_keys": True, "frame_aligned": True}
    return common_defaults() | own


def lattice_source(dataset: Section) -> LatticeSource:
    """Lattices, through TOC files."""
    return LatticeSource(
        **source_fields(dataset),
        base_dir=dataset.optional_path("base_dir"),
        reference=dataset.optional_text("reference"),
        is_frame_aligned=dataset["frame_aligned"],
    )
