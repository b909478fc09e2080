"""From a Kaldi dataset's hparams to its source."""

import os

from tfseq.builders.dataset_keys import optional_file, stream_fields
from tfseq.builders.defaults import Defaults, keyed_stream_dataset
from tfseq.corpus.kaldi import FORMATS, KaldiSource
from tfseq.formats.files import File
from tfseq.hparams.section import Section


def kaldi_dataset() -> Defaults:
    """A dataset of Kaldi's matrices or vectors, or one of ESPnet's lists."""
    own = {"file_format": None, "base_dir": None, "shape_file": None, "dtype": "float32"}
    return keyed_stream_dataset() | own


def kaldi_source(dataset: Section) -> KaldiSource:
    """The files' names tell their format, unless the hparams do."""
    fields = stream_fields(dataset, for_sequences=["shape_file"])
    if dataset["file_format"] is None:
        file_format, *others = sorted({_format_of(file) for file in fields["files"]})
        if others:
            raise dataset.error("files", f"mixes the formats '{file_format}' and '{others[0]}'")
    else:
        file_format = dataset.choice("file_format", FORMATS)
    for key in ("base_dir", "shape_file"):
        if dataset[key] is not None and file_format != "scp":
            raise dataset.error(key, f"is for scp files, but the format is '{file_format}'")
    return KaldiSource(
        **fields,
        file_format=file_format,
        base_dir=dataset.optional_path("base_dir"),
        shape_file=optional_file(dataset, "shape_file"),
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )


def _format_of(file: File) -> str:
    """The last part of the name that is a format, as in `feats.scp.gz` or `text_int`."""
    parts = os.path.basename(file.path).lower().split(".")
    return next((part for part in reversed(parts) if part in FORMATS), "ark")
