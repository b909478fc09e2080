"""Writing the shards of a portable corpus. Each depends on its own examples alone."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.builders.base import sources_of
from tfseq.builders.defaults import top_level_section
from tfseq.builders.mixed import CORPUS_BUILDERS
from tfseq.builders.splits import read_split
from tfseq.builders.stored_datasets import describe_datasets
from tfseq.corpus.columns import Column, Kind, Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import layout
from tfseq.corpus.portable.layout import ColumnLayout
from tfseq.corpus.portable.storing import ShardContent, cannot_hold, layout_of
from tfseq.encoder.folder import as_json
from tfseq.encoder.parts import datasets_of
from tfseq.engine.route import Delivery
from tfseq.engine.splits import Division
from tfseq.errors import DataError, HParamsError
from tfseq.hparams.container import HParams, merge
from tfseq.hparams.section import Section
from tfseq.io.files import File, is_url
from tfseq.io.urls import locate_url
from tfseq.io.writing import naming_write_errors, write_whole
from tfseq.sources.tables.cells import string_bytes
from tfseq.sources.text.source import TextSource
from tfseq.store.cache import read_store
from tfseq.store.manifest import MANIFEST, Json, ShardRecord, file_in, shard_name
from tfseq.store.shard_file import number_column, type_name, write_columns


class Preparation:
    """The checked hparams of a corpus that is to be made portable. No data file is read yet.

    Args:
        hparams: A builder's, with its `type`. For a split with files of its own, `split` names it.

    Attributes:
        sources: The datasets, as training reads them.
        division: What divides the examples, if the `splits` are fractions.
    """

    def __init__(self, hparams: Mapping[str, Any]) -> None:
        self._given = HParams(hparams, None).todict()
        given = HParams(hparams, None).todict()
        if given.get("corpus") is not None:
            raise HParamsError("Hparam 'corpus' names a corpus that is prepared already")
        if given.get("type") == "MixedData":
            raise HParamsError(
                "A mixture is no one corpus. Prepare each of its 'builders', and give each its "
                "'corpus' in the mixture."
            )
        self.type = Section({"type": given.pop("type", None)}).choice("type", CORPUS_BUILDERS)
        split = read_split(given)
        if split is not None and split.fractions:
            split = read_split(given | {"split": None})  # all fractions are stored as train is
        if split is not None:
            split.check_files()
            given = split.hparams
        builder_class = CORPUS_BUILDERS[self.type]
        self.hparams = top_level_section(merge(given, builder_class.default_hparams()))
        self.sources = sources_of(builder_class, given)
        for source in self.sources:
            _refuse_unfit(source)
        self.store = read_store(self.hparams, Delivery.read(self.hparams).threads)
        self.skips_mismatches = self.hparams.choice("on_mismatch", ("error", "skip")) == "skip"
        self.division = None
        if split is not None and split.fractions:
            self.division = Division.read(self.hparams, split.fractions, self.sources)
        self._hashed: tuple[Corpus, tuple[Array, Array | None]] | None = None

    def __reduce__(self) -> tuple[type[Preparation], tuple[Json]]:
        return Preparation, (self._given,)

    def hashes_of(self, corpus: Corpus) -> tuple[Array, Array | None]:
        """What `Division.hashes` gives. Several shards may be made of one corpus."""
        assert self.division is not None
        if self._hashed is None or self._hashed[0] is not corpus:
            self._hashed = corpus, self.division.hashes(corpus, self.store)
        return self._hashed[1]


def write_shard(
    preparation: Preparation,
    corpus: Corpus,
    folder: str,
    number: int,
    examples: range | None = None,
    tag: str = "",
    warnings: Sequence[str] = (),
) -> ShardRecord:
    """Write a shard, and then its notes. The same examples always give the same bytes.

    Args:
        preparation: The hparams.
        corpus: Its sources or parts of them, read but not divided into splits.
        folder: A path or a URL.
        number: The shard's place in the corpus, from 0.
        examples: Those of `corpus` that the shard holds, by default all.
        tag: What `read_record` gives back, to tell whether the shard is of the same input.
        warnings: Those of reading `corpus`, which the report will repeat.
    """
    examples = range(corpus.size) if examples is None else examples
    content = ShardContent(corpus, examples)
    # Aligned datasets were read uncut, and their columns' sources say so.
    grouped = {source.name: source for group in corpus.groups for source in group.sources}
    columns = [
        replace(column, source=grouped.get(name, column.source))
        for name, column in corpus.columns.items()
    ]
    forms = [_layout(column, corpus) for column in columns]
    entries = describe_datasets(columns, datasets_of(preparation.hparams, preparation.sources))
    for column, form, entry in zip(columns, forms, entries, strict=True):
        source, spelt = column.source, None
        if isinstance(source, TextSource):
            entry["vocabulary"] = describe_vocabulary(source)
            if source.vocab.tokenizer is None and not source.holds_ids:
                spelt = source.vocab.words()
        entry["layout"] = asdict(form)
        content.add(column, form, spelt)
        content.notes["datasets"][column.name]["metadata"] = _plain_metadata(column)
    arrays = content.columns | _split_columns(preparation, corpus, examples)

    _clear_way(folder, number, tag)
    size, sha256 = write_columns(file_in(folder, shard_name(number)), arrays)
    notes = {
        "shard": {"examples": len(examples), "bytes": size, "sha256": sha256, "tag": tag},
        "columns": {name: type_name(array) for name, array in arrays.items()},
        "entries": entries,
        "warnings": list(warnings),
        **content.notes,
    }
    text = f"{json.dumps(notes)}\n".encode()
    write_whole(file_in(folder, shard_name(number, "json")), text)
    return _record(number, text)


def read_record(folder: str, number: int) -> ShardRecord | None:
    """Return the record of a written shard, or None if it is missing or unfinished."""
    try:
        record = _record(number, b"".join(file_in(folder, shard_name(number, "json")).chunks()))
        is_whole = record.listed(folder).file.stamp().size == record.bytes
    except (DataError, ValueError, TypeError, LookupError, RecursionError):
        return None
    return record if is_whole else None


def describe_vocabulary(source: TextSource) -> Json:
    """Return its size, and a hash by which to see that all shards have the same ids."""
    digest = hashlib.sha256()
    for array in string_bytes(source.vocab.words()):
        digest.update(array.data)
    return {"size": source.vocab.size, "sha256": digest.hexdigest()}


def _refuse_unfit(source: Source) -> None:
    if source.kind not in (Kind.SEQUENCE, Kind.VALUE):
        raise cannot_hold(source, source.kind.value)
    if source.transformations:
        raise HParamsError(
            f"A portable corpus cannot have '{source.hparam_path('other_transformations')}', which "
            "takes the streamed route. Use 'preprocess' or 'batch_transformations'."
        )


def _layout(column: Column, corpus: Corpus) -> ColumnLayout:
    source = column.source
    group = next((each.sources for each in corpus.groups if source in each.sources), [source])
    limits = [each.truncate_at for each in group if each.truncate_at is not None]
    vocab_size = source.vocab.size if isinstance(source, TextSource) else 0
    return layout_of(column, min(limits, default=None), vocab_size)


def _plain_metadata(column: Column) -> Json:
    """The metadata that JSON can hold. An HMM set, which only lattices need, is left out."""
    plain: Json = {}
    for key, value in column.metadata.items():
        with suppress(ValueError, TypeError):
            plain |= as_json({key: value})
    plain.pop("converted", None)  # these are counts, which the notes have
    return plain


def _split_columns(
    preparation: Preparation, corpus: Corpus, examples: range
) -> dict[str, pa.Array]:
    division, part = preparation.division, slice(examples.start, examples.stop)
    if division is None:
        return {}
    groups, classes = preparation.hashes_of(corpus)
    if classes is None:
        numbers = division.numbers(groups[part], None)
        return {layout.SPLIT: number_column(numbers.astype(np.uint16))}
    hashes = {layout.GROUP_HASHES: groups, layout.CLASS_HASHES: classes}
    return {name: number_column(np.array(values[part])) for name, values in hashes.items()}


def _record(number: int, notes: bytes) -> ShardRecord:
    own: Json = {"notes_bytes": len(notes), "notes_sha256": hashlib.sha256(notes).hexdigest()}
    return ShardRecord(number, **json.loads(notes)["shard"], **own)


def _clear_way(folder: str, number: int, tag: str) -> None:
    """Make the folder, and remove what would vouch for a shard that is about to change."""
    with naming_write_errors(folder):
        if not is_url(folder):
            Path(folder).mkdir(parents=True, exist_ok=True)
        earlier = read_record(folder, number)
        if not (tag and earlier and earlier.tag == tag):
            _remove(file_in(folder, MANIFEST))
            _remove(file_in(folder, shard_name(number, "json")))


def _remove(file: File) -> None:
    with suppress(FileNotFoundError):
        if is_url(file.path):
            file_system, path = locate_url(file.path)
            file_system.delete_file(path)
        else:
            os.remove(file.path)
