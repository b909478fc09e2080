"""The lists of HTK and CNTK: SCP files of features, TOC files of lattices, and lists of paths."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.lines import read_lines
from tfseq.formats.lists import Entry

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*")
_OFFSET = re.compile(r"\s*([0-9]{1,18})\s*")


@dataclass(frozen=True, slots=True)
class Place:
    """Where an utterance lies: frames `first` up to `stop`, or a lattice from byte `first`."""

    entry: Entry
    file: File
    first: int = 0
    stop: int | None = None

    @contextmanager
    def naming_line(self) -> Iterator[None]:
        """Add to an error about the file which line asked for it."""
        try:
            yield
        except DataError as error:
            if self.entry.file == self.file:
                raise
            raise type(error)(str(self.entry.error(str(error)))) from None


def key_of(name: str) -> str:
    """A logical name less its extension. Its folders stay."""
    return posixpath.splitext(name.replace("\\", "/"))[0]


def filled_lines(file: File) -> Iterator[Entry]:
    """Each line that is not blank, as the value of an entry. There has to be one."""
    entry = None
    for number, line in read_lines(file):
        if text := line.strip():
            yield (entry := Entry(file, number, "", text))
    if entry is None:
        raise DataError(f"{file}: the file is empty")


def listed_file(entry: Entry, path: str, base_dir: str | None) -> File:
    """A leading `...` is the list's own folder. `base_dir` goes before any other path."""
    path = path.replace("\\", "/")
    if path.startswith(".../"):
        return entry.listed_file(path[3:].lstrip("/"), os.path.dirname(entry.file.path))
    if base_dir is None:
        return entry.listed_file(path, None)
    return entry.listed_file(path.lstrip("/"), base_dir.replace("\\", "/"))


def read_scp(file: File, base_dir: str | None) -> Iterator[Place]:
    """Lines of `path`, `name=path` or `name=path[first,last]`."""
    for line in filled_lines(file):
        name, path, bracketed = _parts(line)
        if not path or name == "":
            raise line.error(f"{quoted(line.value)} is not 'path' or 'name=path[first,last]'")
        place = Place(replace(line, key=key_of(name or path)), listed_file(line, path, base_dir))
        if bracketed is not None:
            bounds = _RANGE.fullmatch(bracketed)
            if not bounds or int(bounds[1]) > int(bounds[2]):
                raise line.error(f"the range {quoted(bracketed)} is not 'first,last' in order")
            place = Place(place.entry, place.file, int(bounds[1]), int(bounds[2]) + 1)
        yield place


def read_tocs(files: Iterable[File], base_dir: str | None) -> Iterator[Place]:
    """Lines of `key=archive[offset]`. Without an archive, that of the line before is meant."""
    for file in files:
        archive = None
        for line in filled_lines(file):
            name, path, bracketed = _parts(line)
            if not name or not (offset := _OFFSET.fullmatch(bracketed or "")):
                raise line.error(f"{quoted(line.value)} is not 'key=archive[offset]'")
            if (archive := listed_file(line, path, base_dir) if path else archive) is None:
                raise line.error("the first line has to name an archive")
            yield Place(replace(line, key=name.replace("\\", "/")), archive, int(offset[1]))


def _parts(line: Entry) -> tuple[str | None, str, str | None]:
    """The name, the path and what is in brackets. HTK quotes a path that has blanks."""
    name, equals, path = line.value.partition("=") if "=" in line.value else ("", "", line.value)
    bracketed = None
    if path.endswith("]") and "[" in path:
        path, _, bracketed = path[:-1].rpartition("[")
    return name.strip().strip('"') if equals else None, path.strip().strip('"'), bracketed
