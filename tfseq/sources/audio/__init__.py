"""The `audio` data type: waveforms that stay in their files and are read by range.

However a corpus is laid out, it comes down to clips: parts of recordings, each of which is a file
or a range of bytes. This module reads the hparams, and chooses the `Listing` that yields the clips.

    listings, manifests, packed   clips of files and Kaldi's lists, of tables, and of tar shards
    source, headers               clips -> a column, with lengths from headers or durations
    clips, recordings, stored     a clip's samples, its open recording, and that one's bytes
    containers                    finding files that are cut short
    speeds                        the hparam `speed_factors`, which the plan acts on
    values                        one recording that a caller holds, for the encoder
"""

from __future__ import annotations

import os
from dataclasses import replace

from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources.audio.listings import AudioFiles, Listing, WavScp
from tfseq.sources.audio.manifests import read_manifest
from tfseq.sources.audio.packed import TarShards
from tfseq.sources.audio.source import AudioSource as AudioSource
from tfseq.sources.audio.speeds import read_speed_factors
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults, optional_file
from tfseq.sources.seconds import seconds_defaults, seconds_fields, without_padding_to_seconds
from tfseq.sources.tables import table_defaults
from tfseq.sources.tables.readers import READERS, format_by_suffix

# The hparams that only a manifest takes. A tar takes `column` as well.
_MANIFEST_KEYS = (
    *("key_column", "offset_column", "duration_column"),
    *("column_delimiter", "column_names", "quoting", "skip_lines", "skip_blanks"),
)


def audio_defaults() -> Defaults:
    """Return the default hparams of an `audio` dataset."""
    table_keys = table_defaults()
    del table_keys["on_null"]  # a row without audio is a matter for `on_error`
    own = {
        "offset_column": None,
        "duration_column": None,
        "base_dir": None,
        "segments_file": None,
        "shape_file": None,
        "duration_file": None,
        "on_error": "error",
        "sample_rate": None,
        "channels": None,
        "convert": False,
        "dtype": "float32",
        "speed_factors": None,
    }
    return keyed_array_defaults() | table_keys | seconds_defaults() | own


def audio_source(dataset: Section) -> AudioSource:
    """Check the hparams of an `audio` dataset and make its source."""
    fields = array_fields(without_padding_to_seconds(dataset))
    listing = _listing(dataset, fields["files"])
    if not listing.is_keyed:
        for key in ("segments_file", "shape_file", "duration_file", "allow_extra_keys"):
            if dataset[key]:
                raise dataset.error(key, f"needs {dataset.name('key_column')}")
    if dataset["segments_file"] is not None:
        dataset.refuse_with("segments_file", ["offset_column", "duration_column"])
    if dataset["duration_file"] is not None:
        dataset.refuse_with("duration_file", ["shape_file", "duration_column"])
    source = AudioSource(
        **fields,
        listing=listing,
        segments_file=optional_file(dataset, "segments_file"),
        shape_file=optional_file(dataset, "shape_file"),
        duration_file=optional_file(dataset, "duration_file"),
        skips_faults=dataset.choice("on_error", ("error", "skip")) == "skip",
        rate=dataset.optional_integer("sample_rate", 1),
        channels=dataset.optional_integer("channels", 1),
        converts=dataset["convert"],
        speed_factors=read_speed_factors(dataset),
        dtype=dataset.choice("dtype", ("float32", "float64")),
    )
    return replace(source, **seconds_fields(dataset, lambda: source.rate or source.signal.rate))


def _listing(dataset: Section, files: tuple[File, ...]) -> Listing:
    if dataset["file_format"] is not None:
        formats = {dataset.choice("file_format", ("scp", *READERS))}
    else:
        formats = {_format_by_name(file) for file in files}
    kinds = {name if name in ("scp", "tar", "recordings") else "table" for name in formats}
    if len(kinds) > 1:
        named = {"scp": "scp files", "tar": "tar files", "table": "tables"}
        first, second, *_ = (named.get(kind, kind) for kind in sorted(kinds, reverse=True))
        raise dataset.error("files", f"mixes {first} and {second}")
    [kind] = kinds
    column = dataset.optional_text("column")
    if kind == "table" or (kind == "recordings" and column is not None):
        return read_manifest(dataset, files)

    for key in _MANIFEST_KEYS:
        if dataset[key] is not None:
            raise dataset.error(key, "is for a table, whose 'column' names or holds the recordings")
    if kind == "scp":
        if column is not None:
            raise dataset.error("column", "is for tables and tar files, not for scp files")
        return WavScp(files, dataset.optional_path("base_dir"))
    if dataset["base_dir"] is not None:
        raise dataset.error("base_dir", "is for scp files, whose names end in .scp, and for tables")
    return TarShards(files, column) if kind == "tar" else AudioFiles(files)


def _format_by_name(file: File) -> str:
    if "scp" in os.path.basename(file.path).lower().split(".")[1:]:  # wav.scp or wav.scp.gz
        return "scp"
    return format_by_suffix(file) or "recordings"
