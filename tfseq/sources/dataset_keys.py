"""Reading the keys that several types of dataset have."""

import numbers
from collections.abc import Sequence
from typing import Any

from tfseq.corpus.arrays import Stacking
from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section, resolve_function
from tfseq.io.files import CODECS, File, find_files

_LONGEST = 2**30  # lengths are int32, and a limit has to compare with them


def source_fields(
    dataset: Section,
    default_name: str = "",
    processing: Section | None = None,
    needs_files: bool = True,
) -> dict[str, Any]:
    """The fields of `Source`. The transformations are those of `processing`, if it is given."""
    processing = processing or dataset
    transformations = tuple(
        resolve_function(entry, processing.name(f"other_transformations[{index}]"))
        for index, entry in enumerate(processing["other_transformations"])
    )
    compression = dataset.optional_text("compression_type")
    if compression and compression.upper() not in CODECS:
        raise dataset.must_be("compression_type", f"None, '' or one of {', '.join(CODECS)}")
    return {
        "name": dataset.optional_text("data_name") or default_name,
        "transformations": transformations,
        "hparam": dataset.path,
        "allows_extra_keys": bool(dataset.values.get("allow_extra_keys")),
        "files": find_files(
            dataset.paths("files") if needs_files or dataset["files"] else [],
            compression and compression.upper(),
        ),
    }


def array_fields(
    dataset: Section, needs_files: bool = True, for_sequences: Sequence[str] = ()
) -> dict[str, Any]:
    """The fields of `ArraySource`. `for_sequences` names the type's own keys that need those."""
    repeat_over = dataset.optional_text("repeat_over")
    is_sequence = dataset["sequence"] and repeat_over is None
    if not is_sequence:
        others = (*for_sequences, "stack_frames", "max_seq_length", "min_seq_length")
        dataset.refuse_with("repeat_over" if dataset["sequence"] else "sequence", others)
    if not isinstance(dataset["pad_value"], numbers.Real):
        raise dataset.must_be("pad_value", "a number")
    if not isinstance(dataset.values.get("frame_aligned"), bool | None):
        raise dataset.must_be("frame_aligned", "true, false or None")
    truncate_at = length_limit(dataset, "truncate")
    return {
        **source_fields(dataset, needs_files=needs_files),
        **length_fields(dataset, truncate_at),
        "is_sequence": is_sequence,
        "repeat_over": repeat_over,
        "is_frame_aligned": dataset.values.get("frame_aligned"),
        "pad": dataset["pad_value"],
        "stacking": _stacking(dataset),
        "truncate_at": truncate_at,
    }


def optional_file(dataset: Section, key: str) -> File | None:
    """None, or the file at a path."""
    return None if (path := dataset.optional_path(key)) is None else File.named(path)


def length_fields(dataset: Section, truncate_at: int | None, markers: int = 0) -> dict[str, Any]:
    """The length limits of `Source`. In the hparams they leave the markers out."""
    discard_over, fixed_width = length_limit(dataset, "discard"), None
    if dataset.values.get("pad_to_max_seq_length"):
        fixed_width = dataset.optional_integer("max_seq_length", 0)
        if fixed_width is None:
            raise dataset.error("pad_to_max_seq_length", f"needs {dataset.name('max_seq_length')}")
        if discard_over is None and (truncate_at is None or truncate_at > fixed_width):
            problem = (
                f"cannot hold: the shared processing does not truncate to {fixed_width} tokens"
            )
            raise dataset.error("pad_to_max_seq_length", problem)
    discard_under = dataset.optional_integer("min_seq_length", 0)
    if any(
        limit is not None and limit < (discard_under or 0) for limit in (truncate_at, discard_over)
    ):
        raise dataset.must_be("min_seq_length", f"at most {dataset.name('max_seq_length')}")
    limits = {
        "discard_under": discard_under,
        "discard_over": discard_over,
        "fixed_width": fixed_width,
    }
    return {key: None if limit is None else limit + markers for key, limit in limits.items()}


def length_limit(dataset: Section, mode: str) -> int | None:
    """`max_seq_length`, if the dataset's `length_filter_mode` is `mode`. Records only discard."""
    limit, own_mode = dataset.optional_integer("max_seq_length", 0), "discard"
    if "length_filter_mode" in dataset.values:
        own_mode = dataset.choice("length_filter_mode", ("truncate", "discard"))
    return min(limit, _LONGEST) if limit is not None and own_mode == mode else None


def _stacking(dataset: Section) -> Stacking | None:
    repeats_edge = dataset.choice("edge", ("repeat", "zero")) == "repeat"
    if dataset["stack_frames"] is None:
        return None
    if len(sides := dataset.integers("stack_frames", 0)) != 2:
        raise dataset.must_be("stack_frames", "[left, right]")
    return Stacking(sides[0], sides[1], repeats_edge)


Defaults = dict[str, Any]


def common_defaults() -> Defaults:
    """The keys of every dataset."""
    return {
        "files": [],
        "compression_type": None,
        "data_name": None,
        "other_transformations": [],
        UNCHECKED: ["files"],
    }


def array_defaults() -> Defaults:
    """The keys of every dataset of sequences of numbers."""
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
        UNCHECKED: ["files", "pad_value"],
    }


def keyed_array_defaults() -> Defaults:
    """The keys of such a dataset whose examples have names."""
    return array_defaults() | {"allow_extra_keys": False, "frame_aligned": None}
