"""Recordings that lie inside other files: members of tar shards, and a table's column of bytes.

One pass finds them, and the cache keeps where they are. Those that cannot be read in place, as in
Parquet or a compressed tar, are copied to the cache in that pass, one by one and still encoded.
"""

from __future__ import annotations

import hashlib
import json
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File
from tfseq.sources.audio.clips import Clip
from tfseq.sources.audio.listings import Listing
from tfseq.sources.audio.stored import StoredAudio
from tfseq.sources.tables.tar import is_plain, read_samples
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

_VERSION = "1"  # Of the index in the cache.
AUDIO_SUFFIXES = ("wav", "flac", "mp3", "ogg", "oga", "opus", "sph", "aif", "aiff", "au")
_DIGEST_CHARACTERS = 12
_PARQUET_BATCH_ROWS = 32
_PARQUET_BUFFER_BYTES = 1 << 20  # Without a buffer, a whole row group is read at once.
_ARROW_FILE_MAGIC = b"ARROW1"
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


class Packed(NamedTuple):
    """One recording in a file. If the sample or the row has none, `size` is 0."""

    file: File
    name: str  # a member's key, or the path that stands beside the bytes
    offset: int  # in a table, the number of the row
    size: int
    copy: Array | None  # the bytes, if they cannot be read in place


@dataclass(frozen=True)
class TarShards(Listing):
    """Tar files in WebDataset's layout. `column` is the end of the recordings' names."""

    files: Sequence[File]
    column: str | None

    def clips(self, store: Store | None) -> Iterator[Clip]:
        samples = _cached(store, self.files, ["tar", self.column], self._scan)
        for file, key, offset, size, copy in samples:
            yield Clip(StoredAudio(file, offset, size, f"sample {quoted(key, 300)}", copy), key)

    def _is_audio(self, name: str) -> bool:
        if self.column is None:
            return name.rpartition(".")[2] in AUDIO_SUFFIXES
        return name == self.column.lower().removeprefix(".")

    def _scan(self, file: File) -> Iterator[Packed]:
        copies = not is_plain(file)
        for sample in read_samples(file, lambda name, _: copies and self._is_audio(name)):
            names = list(filter(self._is_audio, sample.members))
            if len(names) > 1:
                raise DataError(
                    f"{file}: the sample {quoted(sample.key)} has several recordings; set 'column' "
                    f"to one of {', '.join(map(quoted, names))}"
                )
            offset, size, content = sample.members[names[0]] if names else (0, 0, None)
            copy = None if content is None else np.frombuffer(content, np.uint8)
            yield Packed(file, sample.key, offset, size, copy)


def holds_bytes(files: Sequence[File], file_format: str, column: str) -> bool:
    """Return True if the column holds audio files, alone or in Hugging Face's struct."""
    if file_format not in ("parquet", "arrow"):
        return False
    outer = column.removesuffix(".bytes")
    for file in files:
        for batch in _batches(file, file_format, outer):
            return _is_audio_column(batch, outer)
    return False


def column_of_bytes(
    files: Sequence[File], file_format: str, column: str, store: Store | None
) -> Iterator[Packed]:
    """Yield the recording of each row. Without a store, nothing is read ahead."""
    scan = partial(_scan_column, file_format, column.removesuffix(".bytes"))
    return _cached(store, files, [file_format, column], scan)


def _is_audio_column(batch: pa.RecordBatch, column: str) -> bool:
    if batch.schema.names.count(column) != 1:
        return False
    kind = batch[column].type
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
    return kind in _BINARY_TYPES


def _scan_column(file_format: str, column: str, file: File) -> Iterator[Packed]:
    row = 0
    for batch in _batches(file, file_format, column):
        if not _is_audio_column(batch, column):
            raise DataError(f"{file}: unlike the first file, it has no bytes in {quoted(column)}")
        for cell in batch[column]:
            row += 1
            content, name = cell.as_py(), ""
            if isinstance(content, dict):
                content, name = content["bytes"], str(content.get("path") or "")
            if content:  # paths may be missing, or the same in all rows
                digest = hashlib.sha256(content).hexdigest()[:_DIGEST_CHARACTERS]
                name = f"{name}#{digest}" if name else digest
            copy = np.frombuffer(content or b"", np.uint8)
            yield Packed(file, name, row, len(copy), copy)


def _batches(file: File, file_format: str, column: str) -> Iterator[pa.RecordBatch]:
    """Yield a few rows at a time, with at least this column if the file has it."""
    import pyarrow.parquet

    with file.open_seekable() as content:
        try:
            if file_format == "parquet":
                parquet = pyarrow.parquet.ParquetFile(
                    content,
                    buffer_size=_PARQUET_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
                yield from parquet.iter_batches(_PARQUET_BATCH_ROWS, None, [column], False)
            elif content.read_at(len(_ARROW_FILE_MAGIC), 0) == _ARROW_FILE_MAGIC:
                reader = pa.ipc.open_file(content)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                content.seek(0)
                yield from pa.ipc.open_stream(content)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            problem = f"damaged, or no {file_format.title()} file ({printable(error)})"
            raise DataError(f"{file}: {problem}; check 'file_format'") from error


def _cached(
    store: Store | None,
    files: Sequence[File],
    recipe: list[str | None],
    scan: Callable[[File], Iterator[Packed]],
) -> Iterator[Packed]:
    """Yield what `scan` yields for each file, from the cache. Copies are then mapped from there."""
    if store is None:
        for file in files:
            yield from scan(file)
        return
    index = partial(_index, files, scan)
    # The copies are as large as the corpus, and a checksum would read them all at every start.
    arrays = store.open(files).unverified().load(["packed audio", *recipe], index, _VERSION)
    names = json.loads(arrays["names"].tobytes())
    rows = arrays["table"].reshape(-1, 4).tolist()
    for name, (number, offset, size, start) in zip(names, rows, strict=True):
        copy = None if start < 0 else arrays["copies"][start : start + size]
        yield Packed(files[number], name, offset, size, copy)


def _index(files: Sequence[File], scan: Callable[[File], Iterator[Packed]]) -> Pieces:
    """Yield the copies, and a table of each recording's file, offset, size and start among them."""
    yield "copies", np.zeros(0, np.uint8)
    names, table, copied = [], array("q"), 0
    for number, file in enumerate(files):
        for _, name, offset, size, copy in scan(file):
            names.append(name)
            table.extend((number, offset, size, -1 if copy is None else copied))
            if copy is not None:
                yield "copies", copy
                copied += size
    yield "table", np.array(table, np.int64)
    yield "names", np.frombuffer(json.dumps(names).encode(), np.uint8)
