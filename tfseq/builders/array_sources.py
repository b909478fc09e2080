"""From an array dataset's hparams to its source."""

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.dataset_keys import optional_file, stream_fields
from tfseq.corpus.arrays import ArraySource
from tfseq.formats.files import File
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.numbers import parse_numbers
from tfseq.hparams.section import Section


def array_source(dataset: Section) -> ArraySource:
    """A dataset of arrays."""
    arrays = dataset["arrays"]
    if (arrays is None) == (not dataset["files"]):
        raise dataset.error("arrays", f"or {dataset.name('files')} must be given, and not both")
    if not (arrays is None or isinstance(arrays, list | tuple) or np.ndim(arrays)):
        raise dataset.must_be("arrays", "an array or a list of arrays")
    if dataset["stacked"]:
        dataset.refuse_with("stacked", ["lengths"])
    if dataset["shape_file"] is not None:
        dataset.refuse_with("shape_file", ["lengths", "stacked", "arrays"])
    is_one_array = not (arrays is None or isinstance(arrays, list | tuple))
    return ArraySource(
        **stream_fields(dataset, needs_files=False, for_sequences=("lengths", "shape_file")),
        arrays=arrays,
        joined=_lengths(dataset),
        stacked=dataset["stacked"] or (is_one_array and np.asarray(arrays).dtype != object),
        shape_file=optional_file(dataset, "shape_file"),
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
