"""The hparams that several data types have: their defaults, and checked reads of them."""

import numbers
from collections.abc import Sequence
from typing import Any

from tfseq.corpus.arrays import Stacking
from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section, optional_switch, resolve_function
from tfseq.io.files import CODECS, File, find_files

# Hparams with their default values.
Defaults = dict[str, Any]

# Keyword arguments for a source's constructor, read from its hparams.
Fields = dict[str, Any]

# Lengths are int32, so a larger limit is lowered to one that can be compared with them.
_LARGEST_LIMIT = 2**30


def common_defaults() -> Defaults:
    """Return the hparams of every dataset."""
    return {
        "files": [],
        "compression_type": None,
        "data_name": None,
        "other_transformations": [],
        "aligned_with": None,
        UNCHECKED: ["files"],
    }


def array_defaults() -> Defaults:
    """Return the hparams of every dataset that holds sequences of numbers."""
    return common_defaults() | {
        "sequence": True,
        "repeat_over": None,
        "pad_value": 0,
        "stack_frames": None,
        "edge": "repeat",
        "max_seq_length": None,
        "min_seq_length": None,
        "length_filter_mode": "truncate",
        "pad_to_max_seq_length": False,
        "crop_length": None,
        UNCHECKED: ["files", "pad_value"],
    }


def keyed_array_defaults() -> Defaults:
    """Return the hparams of an array dataset whose examples have keys, such as utterance ids."""
    keys = {"allow_extra_keys": False, "frame_aligned": None, "frame_tolerance": 0}
    return array_defaults() | keys


def source_fields(
    dataset: Section,
    default_name: str = "",
    processing: Section | None = None,
    needs_files: bool = True,
) -> Fields:
    """Read the fields that every `Source` has.

    Args:
        dataset: The dataset's hparams.
        default_name: The source's name if there is no `data_name`.
        processing: Another dataset, whose `other_transformations` apply in place of this one's.
        needs_files: If false, `files` may be empty.
    """
    processing = processing or dataset
    transformations = tuple(
        resolve_function(entry, processing.name(f"other_transformations[{index}]"))
        for index, entry in enumerate(processing["other_transformations"])
    )
    compression = dataset.optional_text("compression_type")
    if compression:  # None leaves it to the suffix, and "" means that there is none
        compression = compression.upper()
        if compression not in CODECS:
            raise dataset.must_be("compression_type", f"None, '' or one of {', '.join(CODECS)}")
    name = dataset.optional_text("data_name") or default_name
    patterns = dataset.paths("files") if needs_files or dataset["files"] else []
    files = find_files(patterns, compression)
    is_unaligned = dataset.values.get("aligned_with") is False
    aligned_with = None if is_unaligned else dataset.values.get("aligned_with")
    if not isinstance(aligned_with, str | None):
        raise dataset.must_be("aligned_with", "the name of another dataset, or false")
    return {
        "name": name,
        "aligned_with": aligned_with,
        "is_unaligned": is_unaligned,
        "transformations": transformations,
        "hparam": dataset.path,
        "allows_extra_keys": bool(dataset.values.get("allow_extra_keys")),
        "files": files,
        "is_globbed": len(files) > len(patterns),
    }


def array_fields(
    dataset: Section, needs_files: bool = True, for_sequences: Sequence[str] = ()
) -> Fields:
    """Read the fields of an `ArraySource`.

    Args:
        dataset: The dataset's hparams.
        needs_files: If false, `files` may be empty.
        for_sequences: Further hparams of this data type that only a dataset of sequences may set.
    """
    repeat_over = dataset.optional_text("repeat_over")
    is_sequence = dataset["sequence"] and repeat_over is None
    if not is_sequence:
        refused = (*for_sequences, "stack_frames", "max_seq_length", "min_seq_length")
        cause = "repeat_over" if dataset["sequence"] else "sequence"
        dataset.refuse_with(cause, (*refused, "crop_length"))
    if not isinstance(dataset["pad_value"], numbers.Real):
        raise dataset.must_be("pad_value", "a number")
    truncate_at = length_limit(dataset, "truncate")
    return {
        **source_fields(dataset, needs_files=needs_files),
        **length_fields(dataset, truncate_at),
        "is_sequence": is_sequence,
        "repeat_over": repeat_over,
        **_frame_fields(dataset, is_sequence),
        "pad": dataset["pad_value"],
        "stacking": _stacking(dataset),
        "crop_length": dataset.optional_integer("crop_length", 1),
        "truncate_at": truncate_at,
    }


def length_fields(dataset: Section, truncate_at: int | None, markers: int = 0) -> Fields:
    """Read the length limits of a `Source`.

    The hparams do not count markers such as BOS and EOS, but a source's limits do, so `markers` is
    added to each. `truncate_at` is passed in because it may come from another dataset's processing.
    """
    discard_over = length_limit(dataset, "discard")
    fixed_width = None
    if dataset.values.get("pad_to_max_seq_length"):
        fixed_width = dataset.optional_integer("max_seq_length", 0)
        if fixed_width is None:
            raise dataset.error("pad_to_max_seq_length", f"needs {dataset.name('max_seq_length')}")
        if discard_over is None and (truncate_at is None or truncate_at > fixed_width):
            cause = f"the shared processing does not truncate to {fixed_width} tokens"
            raise dataset.error("pad_to_max_seq_length", f"cannot hold: {cause}")
    discard_under = dataset.optional_integer("min_seq_length", 0)
    for longest in (truncate_at, discard_over):
        if longest is not None and discard_under is not None and longest < discard_under:
            raise dataset.must_be("min_seq_length", f"at most {dataset.name('max_seq_length')}")
    limits = {
        "discard_under": discard_under,
        "discard_over": discard_over,
        "fixed_width": fixed_width,
    }
    return {key: None if limit is None else limit + markers for key, limit in limits.items()}


def length_limit(dataset: Section, mode: str) -> int | None:
    """Return `max_seq_length` if the dataset's `length_filter_mode` is `mode`, and else None.

    A dataset that can make windows gets their size as the limit at which it would truncate.
    """
    limit = dataset.optional_integer("max_seq_length", 0)
    dataset_mode = "discard"  # records cannot be truncated, and have no such hparam
    if "length_filter_mode" in dataset.values:
        modes = ("truncate", "discard", *(["window"] if "window_overlap" in dataset.values else []))
        dataset_mode = dataset.choice("length_filter_mode", modes)
    if dataset_mode == "window":
        dataset_mode = "truncate"
    if limit is None or dataset_mode != mode:
        return None
    return min(limit, _LARGEST_LIMIT)


def optional_file(dataset: Section, key: str) -> File | None:
    """Return the file that the hparam `key` names, or None if it is not set."""
    path = dataset.optional_path(key)
    return None if path is None else File.named(path)


def _frame_fields(dataset: Section, is_sequence: bool) -> Fields:
    """Read `frame_aligned`, and `frame_tolerance`, which implies it."""
    if "frame_aligned" not in dataset.values:
        return {"is_frame_aligned": None}
    is_frame_aligned = optional_switch(dataset, "frame_aligned")
    if not (tolerance := dataset.integer("frame_tolerance", 0)):
        return {"is_frame_aligned": is_frame_aligned}
    if is_frame_aligned is False or not is_sequence:
        raise dataset.error("frame_tolerance", "is only for sequences that are frame-aligned")
    return {"is_frame_aligned": True, "frame_tolerance": tolerance}


def _stacking(dataset: Section) -> Stacking | None:
    repeats_edge = dataset.choice("edge", ("repeat", "zero")) == "repeat"
    if dataset["stack_frames"] is None:
        return None
    sides = dataset.integers("stack_frames", 0)
    if len(sides) != 2:
        raise dataset.must_be("stack_frames", "[left, right]")
    return Stacking(sides[0], sides[1], repeats_edge)
