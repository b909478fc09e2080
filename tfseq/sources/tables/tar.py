"""Tar shards in WebDataset's layout, read as a table.

Members that follow each other and share a name up to its first dot are one sample, which is a row.
The rest of a member's name is its column: `a/17.txt` is the column `txt` of the sample `a/17`.
"""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File, is_url
from tfseq.sources.tables.cells import Places, RawCells, Rows, TableFormat, no_column
from tfseq.sources.tables.json_files import look_up
from tfseq.sources.tables.shapes import WrittenFloat

KEY_COLUMN = "__key__"  # WebDataset's name for a sample's key

_BLOCK_SAMPLES = 1024
_METADATA = re.compile(r"__[^/]*__($|/)")  # WebDataset passes over such members


class Member(NamedTuple):
    """A file in a tar. `content` is None unless it was asked for."""

    offset: int
    size: int
    content: bytes | None


@dataclass
class Sample:
    """The members of one key, by the rest of their names in lower case."""

    key: str
    members: dict[str, Member] = field(default_factory=dict)


def is_plain(file: File) -> bool:
    """Return True if the members of this tar can be read in place."""
    return not file.compression and not is_url(file.path)


def read_samples(file: File, wants_content: Callable[[str, int], bool]) -> Iterator[Sample]:
    """Yield a tar's samples. `wants_content` gets each member's column and size."""
    sample = None
    seen = set()
    for key, column, member in _members(file, wants_content):
        if sample is None or key != sample.key:
            if sample is not None:
                yield sample
            if key in seen:
                raise DataError(
                    f"{file}: the members of {quoted(key, 300)} do not follow each other; "
                    "pack them with tar --sort=name"
                )
            seen.add(key)
            sample = Sample(key)
        if column in sample.members:
            raise DataError(f"{file}: has the member {quoted(f'{key}.{column}', 300)} twice")
        sample.members[column] = member
    if sample is not None:
        yield sample


def read_tar(file: File, table_format: TableFormat, columns: Sequence[str]) -> Iterator[Rows]:
    """Read members as texts, or fields of JSON members such as "json.speaker".

    What a sample lacks is null. A column that no sample of the first block has is an error.
    """
    wanted = {_member_and_field(column)[0] for column in columns}

    def wants_content(column: str, size: int) -> bool:
        return column in wanted and size <= table_format.max_line_bytes

    samples = read_samples(file, wants_content)
    first = 1
    while block := list(islice(samples, _BLOCK_SAMPLES)):
        places = Places(file.path, first + np.arange(len(block)), "sample")
        rows = {}
        for column in columns:
            cells = [_cell(file, sample, column) for sample in block]
            if first == 1 and all(cell is None for cell in cells):
                advice = "A field of a JSON member is named like 'json.text'."
                raise no_column(file, [KEY_COLUMN, *block[0].members], column, advice)
            rows[column] = RawCells(cells, places, quoted(column))
        yield rows
        first += len(block)


class _CheckedHeader(tarfile.TarInfo):
    """Raises for a damaged or missing header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> _CheckedHeader:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]  # the true end
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None


def _members(
    file: File, wants_content: Callable[[str, int], bool]
) -> Iterator[tuple[str, str, Member]]:
    """Yield the key, the column and the member of each file that belongs to a sample."""
    offset = 0
    try:
        with (
            file.open_seekable() if is_plain(file) else file.open() as stream,
            tarfile.open(
                mode="r:" if is_plain(file) else "r|",
                fileobj=stream,
                tarinfo=_CheckedHeader,
                errors="backslashreplace",
            ) as archive,
        ):
            for info in archive:
                offset = info.offset
                folder, slash, name = info.name.removeprefix("./").rpartition("/")
                stem, dot, column = name.partition(".")
                if not (info.isreg() and stem and dot) or _METADATA.match(info.name):
                    continue
                if info.issparse():
                    raise DataError(f"{file}: {quoted(info.name, 300)} is stored as a sparse file")
                column = column.lower()
                opened = archive.extractfile(info) if wants_content(column, info.size) else None
                member = Member(info.offset_data, info.size, opened.read() if opened else None)
                yield folder + slash + stem, column, member
    except DataError:
        raise
    except (tarfile.TarError, OSError, pa.ArrowException, ValueError, OverflowError) as error:
        problem = f"cut short, damaged or no tar file ({printable(error)})"
        raise DataError(f"{file}, from offset {offset}: {problem}") from None


def _member_and_field(column: str) -> tuple[str, str]:
    """Split a column such as "json.words.0.text" into "json" and the path within the JSON."""
    match = re.fullmatch(r"((?:.*?\.)??json)\.(.+)", column, re.IGNORECASE)
    return (column.lower(), "") if match is None else (match[1].lower(), match[2])


def _cell(file: File, sample: Sample, column: str) -> object:
    if column == KEY_COLUMN:
        return sample.key
    name, path = _member_and_field(column)
    if name not in sample.members:
        return None
    where = f"{file}, member {quoted(f'{sample.key}.{name}', 300)}"
    content = sample.members[name].content
    if content is None:
        raise DataError(f"{where}: is larger than 'max_line_bytes'")
    try:
        text = content.decode("utf-8-sig").rstrip("\r\n")
        if not path:
            return text
        return look_up(json.loads(text, parse_float=WrittenFloat.parse), path, None)
    except UnicodeError:
        raise DataError(f"{where}: is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where}: invalid JSON ({printable(error)})") from None
