"""From an array dataset's hparams to its source."""

import numbers

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.dataset_keys import length_fields, length_limit, source_fields
from tfseq.corpus.arrays import ArraySource, Stacking
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.numbers import parse_numbers
from tfseq.hparams.section import Section

_ONLY_FOR_SEQUENCES = ("lengths", "shape_file", "stack_frames", "max_seq_length", "min_seq_length")


def array_source(dataset: Section) -> ArraySource:
    """A dataset of arrays."""
    arrays, repeat_over = dataset["arrays"], dataset.optional_text("repeat_over")
    if (arrays is None) == (not dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    if not (arrays is None or isinstance(arrays, list | tuple) or np.ndim(arrays)):
        raise dataset.must_be("arrays", "an array or a list of arrays")
    is_sequence = dataset["sequence"] and repeat_over is None
    if not is_sequence:
        dataset.refuse_with(
            "repeat_over" if dataset["sequence"] else "sequence", _ONLY_FOR_SEQUENCES
        )
    if dataset["stacked"]:
        dataset.refuse_with("stacked", ["lengths"])
    if dataset["shape_file"] is not None:
        dataset.refuse_with("shape_file", ["lengths", "stacked", "arrays"])
    if not isinstance(dataset["pad_value"], numbers.Real):
        raise dataset.must_be("pad_value", "a number")
    truncate_at = length_limit(dataset, "truncate")
    is_one_array = not (arrays is None or isinstance(arrays, list | tuple))
    return ArraySource(
        **source_fields(dataset, needs_files=False),
        arrays=arrays,
        joined=_lengths(dataset),
        stacked=dataset["stacked"] or (is_one_array and np.asarray(arrays).dtype != object),
        is_sequence=is_sequence,
        repeat_over=repeat_over,
        shape_file=dataset["shape_file"] and File.named(dataset.paths("shape_file")[0]),
        pad=dataset["pad_value"],
        stacking=_stacking(dataset),
        truncate_at=truncate_at,
        **length_fields(dataset, truncate_at),
    )


def _lengths(dataset: Section) -> Array | None:
    given = dataset["lengths"]
    if given is None:
        return None
    if not isinstance(given, list | tuple | np.ndarray):
        blocks = read_line_blocks([File.named(dataset.paths("lengths")[0])])
        given = np.concatenate(
            [np.zeros(0, np.int32), *(parse_numbers(b, "int32") for b in blocks)]
        )
    lengths = np.asarray(given)
    if lengths.ndim != 1 or (
        len(lengths) and (lengths.dtype.kind not in "iu" or lengths.min() < 0)
    ):
        raise dataset.must_be("lengths", "whole numbers of at least 0, or a file of them")
    return lengths.astype(np.int64)


def _stacking(dataset: Section) -> Stacking | None:
    repeats_edge = dataset.choice("edge", ("repeat", "zero")) == "repeat"
    if dataset["stack_frames"] is None:
        return None
    if len(sides := dataset.integers("stack_frames", 0)) != 2:
        raise dataset.must_be("stack_frames", "[left, right]")
    return Stacking(sides[0], sides[1], repeats_edge)
