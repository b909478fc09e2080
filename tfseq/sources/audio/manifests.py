"""Tables with a row for each utterance: NeMo's, Common Voice's, Hugging Face's and Lhotse's."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any, NamedTuple

from tfseq.errors import DataError, printable, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, is_url
from tfseq.sources.audio.clips import Clip
from tfseq.sources.audio.listings import Listing
from tfseq.sources.audio.packed import column_of_bytes, holds_bytes
from tfseq.sources.audio.stored import StoredAudio
from tfseq.sources.tables import table_origin
from tfseq.sources.tables.origins import TableColumn
from tfseq.sources.tables.shapes import Shape, Wanted
from tfseq.store.cache import Store
from tfseq.warning_log import warn

# A column whose name starts like this shows that the rows are Lhotse's cuts.
_LHOTSE_COLUMN = "recording.sources"
_LHOTSE_FIELDS = ("id", "type", "channel", "recording", "supervisions")
_SAVE_AUDIO = "write its audio out with Lhotse's save_audios"


class _Row(NamedTuple):
    table: File
    part: str  # such as "line 2"
    key: str | None
    cells: dict[str, str | None]  # by column

    def __str__(self) -> str:
        return f"{self.table}, {self.part}"


def read_manifest(dataset: Section, files: tuple[File, ...]) -> Listing:
    """Read the hparams of a dataset whose `files` are tables."""
    column = dataset.optional_text("column") or ""
    offset_column = dataset.optional_text("offset_column")
    duration_column = dataset.optional_text("duration_column")
    wanted = [Wanted(column, is_optional=True)]
    manifest_class = _Manifest
    if column.startswith(_LHOTSE_COLUMN):
        dataset.refuse_with("column", ["segments_file"])
        offset_column, duration_column = offset_column or "start", duration_column or "duration"
        wanted = [Wanted(name, Shape.ANY, is_optional=True) for name in _LHOTSE_FIELDS]
        manifest_class = _LhotseCuts
    wanted += [Wanted(name, is_optional=True) for name in (offset_column, duration_column) if name]
    table_keys = replace(dataset, values={**dataset.values, "on_null": "error"})
    origin = table_origin(table_keys, files, wanted)
    return manifest_class(origin, offset_column, duration_column, dataset.optional_path("base_dir"))


@dataclass(frozen=True)
class _Manifest(Listing):
    """Tables whose first wanted column holds paths, or the bytes of audio files."""

    origin: TableColumn
    offset_column: str | None
    duration_column: str | None
    base_dir: str | None

    @property
    def is_keyed(self) -> bool:
        return self.origin.is_keyed

    def clips(self, store: Store | None) -> Iterator[Clip]:
        place_of: dict[str, str] = {}
        for clip in self._clips(store):
            if self.is_keyed:
                if clip.key in place_of:
                    problem = f"the key {quoted(clip.key)} repeats {place_of[clip.key]}"
                    raise DataError(f"{clip.place}: {problem}")
                place_of[clip.key] = clip.place
            yield clip

    def _clips(self, store: Store | None) -> Iterator[Clip]:
        files, file_format = self.origin.files, self.origin.table_format.name
        audio, *details = self.origin.wanted
        if not holds_bytes(files, file_format, audio.name):
            for row in self._rows(self.origin.wanted):
                path = (row.cells[audio.name] or "").strip()
                yield self._clip(self._listed(row, path), path or str(row), row)
            return

        if self.origin.key_column is not None:
            details.append(Wanted(self.origin.key_column))
        rows = self._rows(details) if details else repeat(None)
        recordings = column_of_bytes(files, file_format, audio.name, store)
        for packed, detailed in zip(recordings, rows, strict=False):
            row = detailed or _Row(packed.file, f"row {packed.offset}", None, {})
            if packed.size:
                stored = StoredAudio(row.table, 0, packed.size, row.part, packed.copy)
            else:  # of a file on the same machine, Hugging Face may keep only the path
                stored = self._listed(row, packed.name)
            yield self._clip(stored, packed.name or str(row), row)

    def _rows(self, wanted: Sequence[Wanted]) -> Iterator[_Row]:
        names = [column.name for column in wanted]
        for block in replace(self.origin, wanted=tuple(wanted)).blocks():
            table, unit = File(block.places.path), block.places.unit
            keys = [None] * len(block) if block.keys is None else block.keys.to_pylist()
            columns = [values.to_pylist() for values in block.columns]
            for number, key, *cells in zip(block.places.numbers, keys, *columns, strict=True):
                yield _Row(table, f"{unit} {number}", key, dict(zip(names, cells, strict=True)))

    def _listed(self, row: _Row, path: str, default_folder: str | None = None) -> StoredAudio:
        """Return the recording at a path that a row names. By default it starts at the table."""
        if not path:
            return StoredAudio(row.table, 0, 0, row.part)
        if default_folder is None:
            default_folder = os.path.dirname(row.table.path)
        if not is_url(path):
            path = os.path.expanduser(path.replace("\\", "/"))
            path = os.path.join(self.base_dir or default_folder, path)
        if is_url(path):
            raise DataError(f"{row}: {quoted(path, 300)} is remote, but a recording must be local")
        return StoredAudio(File(path), listed_at=str(row))

    def _clip(self, stored: StoredAudio, name: str, row: _Row) -> Clip:
        """Return a row's clip, which is known by `name` and its offset unless it has a key."""
        start = _seconds(row, self.offset_column) or 0.0
        duration = _seconds(row, self.duration_column) or None  # NeMo writes 0 for "all"
        key = row.key or (f"{name}@{start}" if start else name)
        is_excerpt = self.offset_column is not None and duration is not None
        return Clip(stored, key, str(row), start, duration=duration, is_excerpt=is_excerpt)


class _LhotseCuts(_Manifest):
    """Lhotse's mono cuts. A cut that is more than a clip is refused."""

    def _clips(self, store: Store | None) -> Iterator[Clip]:
        # Other kinds of cut lack some of the fields, which would hide the cause.
        for first in islice(self._rows([Wanted("type", is_optional=True)]), 1):
            _check_type(first.cells["type"], first)
        is_warned = False
        for row in self._rows(self.origin.wanted):
            cut = {name: json.loads(row.cells[name] or "null") for name in _LHOTSE_FIELDS}
            try:
                path, channel = _source_of_cut(cut, row)
                has_several = len(cut["supervisions"] or ()) > 1
            except (LookupError, TypeError, AttributeError) as error:
                cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise DataError(f"{row}: not one of Lhotse's cuts ({printable(cause)})") from None
            if has_several and not is_warned:
                is_warned = True
                warn(
                    f"{row}: the cut has several supervisions, so no single one describes all of "
                    "its audio. Lhotse's trim_to_supervisions gives each a cut of its own."
                )
            if None in (_seconds(row, self.offset_column), _seconds(row, self.duration_column)):
                raise DataError(f"{row}: the cut lacks its start or its duration")
            stored = self._listed(row, path, default_folder="")  # as in Lhotse
            clip = self._clip(stored, path, row)
            yield replace(clip, key=row.key or str(cut["id"]), channel=channel)


def _check_type(cut_type: object, row: _Row) -> None:
    if cut_type not in ("MonoCut", "Cut"):  # the second is its name in old manifests
        raise DataError(f"{row}: the cut is a {quoted(cut_type)}, not a MonoCut; {_SAVE_AUDIO}")


def _source_of_cut(cut: dict[str, Any], row: _Row) -> tuple[str, int]:
    """Return the path of the file that has the cut's channel, and which of its channels that is."""
    _check_type(cut["type"], row)
    recording, channel = cut["recording"], cut["channel"]
    if recording is None:
        raise DataError(f"{row}: the cut has no recording")
    if recording.get("transforms"):
        problem = "has 'transforms', such as another rate or speed, which tfseq does not apply"
        raise DataError(f"{row}: the cut {problem}; {_SAVE_AUDIO}")
    if isinstance(channel, list) and len(channel) == 1:
        [channel] = channel
    for source in recording["sources"]:
        if channel in source["channels"]:
            if source["type"] != "file":
                problem = f"has a source of the type {quoted(source['type'])}, which is no file"
                raise DataError(f"{row}: the cut {problem}; {_SAVE_AUDIO}")
            return os.fspath(source["source"]), source["channels"].index(channel)
    raise DataError(f"{row}: no source has the cut's channel {quoted(channel)}")


def _seconds(row: _Row, column: str | None) -> float | None:
    """Parse a cell of seconds. An empty one gives None."""
    text = None if column is None else row.cells[column]
    if text is None or text.strip().lower() == "nan":
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise DataError(f"{row}: {quoted(column)} is {quoted(text)}, not seconds such as 2.75")
    return seconds
