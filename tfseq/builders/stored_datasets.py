"""A dataset's hparams without its data files, as a manifest keeps them, and its source again.

They are those that a saved encoder has, and the keys that a builder may still change.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Column, Source
from tfseq.corpus.portable.storing import cannot_hold
from tfseq.encoder.folder import FolderReader, as_json
from tfseq.encoder.inputs import Description, Input
from tfseq.encoder.kinds import INPUTS
from tfseq.encoder.parts import inputs_of
from tfseq.errors import printable
from tfseq.hparams.container import merge
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.sources import DATA_TYPES, read_sources
from tfseq.sources.audio import AudioSource
from tfseq.sources.scalars.numbers import ScalarSource
from tfseq.sources.tables.origins import StringSource
from tfseq.sources.tags.source import TagSource
from tfseq.store.manifest import MANIFEST, Json
from tfseq.store.shards import Shards
from tfseq.tf import record_codec
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import collecting

DATASETS_FOLDER = "datasets"

# These keys say how stored examples are used, so a builder may set them beside `corpus`.
USAGE_KEYS = (
    *("max_seq_length", "min_seq_length", "length_filter_mode", "max_seconds", "min_seconds"),
    *(
        "pad_to_max_seq_length",
        "pad_side",
        "stack_frames",
        "edge",
    ),
    *("speed_factors", "crop_length", "crop_seconds"),
)
# So may these. They name code or files of the user's, which a manifest never does.
UNSAVED_KEYS = ("preprocess", "embedding_init", "embedding_init_share_with")

_BARRED_KEYS = (*UNSAVED_KEYS, "other_transformations", "lengths")
_AUDIO_KEYS = ("data_name", "sequence", "repeat_over", "pad_value", "aligned_with", "convert")


def describe_datasets(columns: Sequence[Column], datasets: Sequence[Section]) -> list[Json]:
    """Return the manifest's entry of each dataset, as far as its hparams decide it."""
    raw = [replace(column, source=_without_preprocess(column.source)) for column in columns]
    inputs = {each.source.name: each for each in inputs_of(raw, datasets)}
    by_path = {dataset.path: dataset for dataset in datasets}
    entries = []
    for column in columns:
        source = column.source
        if source.name not in inputs:
            raise cannot_hold(source, "such data")
        dataset = by_path.get(source.hparam, Section({}, source.hparam))
        found = inputs[source.name]
        entry = {
            "name": source.name,
            "hparam": source.hparam,
            "kind": found.kind,
            "hparams": _hparams(column, dataset, found.description),
            "facts": found.description.facts,
            "has_preprocess": getattr(source, "preprocess", None) is not None,
        }
        if isinstance(source, ArraySource):
            entry["renamed_hparams"] = dict(source.renamed_hparams)
        entries.append(as_json(entry))
    return entries


def write_dataset_files(entries: list[Json], sources: Sequence[Source], folder: Path) -> None:
    """Copy the vocabularies and tokenizers into the side folder, and let the entries name them."""
    kinds: Mapping[str, type[Input]] = {kind.kind: kind for kind in INPUTS}
    for index, (entry, source) in enumerate(zip(entries, sources, strict=True)):
        facts = entry.pop("facts")
        if isinstance(source, ArraySource):
            continue
        own_folder = folder / DATASETS_FOLDER / str(index)
        own_folder.mkdir(parents=True)
        described = kinds[entry["kind"]](source, Description(entry["hparams"], facts))
        for key, path in described.write_files(own_folder).items():
            entry["hparams"][key] = {"path": path.relative_to(folder).as_posix()}


def stored_datasets(shards: Shards) -> list[Section]:
    """Return the hparams of the manifest's datasets. They name no code, and no file outside it."""
    manifest = shards.manifest
    names = [name for name in manifest.files if name.startswith(f"{DATASETS_FOLDER}/")]
    for name in names:  # they are small, and a changed one would give other ids without a sign
        shards.side_file(name, is_read_whole=True)
    reader = FolderReader(shards.side_folder, names)
    datasets = []
    for entry in manifest.datasets:
        given = {"data_type": "text"} | reader.with_paths(entry["hparams"])
        path, data_type = printable(entry["hparam"]), given["data_type"]
        known = data_type == "audio" or any(data_type in kind.data_types for kind in INPUTS)
        if not known or any(key in given for key in _BARRED_KEYS):
            raise ValueError(f"'{path}' has hparams that are never saved")
        if data_type == "audio":  # it needs files, but opens none while its rate is given
            given |= {"files": MANIFEST, "file_format": "scp"}
        defaults = DATA_TYPES[data_type].defaults() | {"data_type": data_type}
        datasets.append(Section(merge(given, defaults, path), path))
    return datasets


def restored_sources(datasets: Sequence[Section], shards: Shards, is_prefix: bool) -> list[Source]:
    """Make a source for each stored dataset. See `ScalarSource.name_is_prefix` for `is_prefix`."""
    with collecting(passes_on=False):  # the preparation has given these warnings
        sources = read_sources(datasets, Vocab, record_codec)
    restored = []
    for source, entry in zip(sources, shards.manifest.datasets, strict=True):
        changes: dict[str, Any] = {"files": (File(shards.manifest.folder),)}
        changes["drops_unlabelled"] = entry["layout"]["unlabelled"]
        if isinstance(source, ScalarSource):
            changes["name_is_prefix"] = is_prefix
        elif isinstance(source, TagSource):
            changes["class_names"] = tuple(entry["metadata"]["class_names"])
        elif isinstance(source, ArraySource) and not isinstance(source, AudioSource):
            changes["renamed_hparams"] = entry["renamed_hparams"]
        restored.append(replace(source, **changes))
    return restored


def _without_preprocess(source: Source) -> Source:
    return replace(source, origin=source.origin.raw) if isinstance(source, StringSource) else source


def _hparams(column: Column, dataset: Section, description: Description) -> Json:
    source = column.source
    if isinstance(source, AudioSource):
        signal = {key: column.metadata[key] for key in ("sample_rate", "channels", "dtype")}
        own = {key: dataset[key] for key in (*_AUDIO_KEYS, *USAGE_KEYS) if key in dataset.values}
        return {"data_type": "audio", **signal, **own}
    hparams = dict(description.hparams)
    if not isinstance(source, ArraySource):
        return hparams | {key: dataset[key] for key in USAGE_KEYS if key in dataset.values}
    # The formats of arrays differ in their keys, so the limits are taken from the source.
    drops = source.discard_over is not None
    hparams["max_seq_length"] = source.discard_over if drops else source.truncate_at
    hparams["length_filter_mode"] = "discard" if drops else "truncate"
    hparams["min_seq_length"] = source.discard_under
    if source.crop_length is not None:
        hparams["crop_length"] = source.crop_length
    if source.is_unaligned:
        hparams["aligned_with"] = False
    return hparams
