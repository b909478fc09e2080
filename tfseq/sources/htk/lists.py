"""The lists of HTK and CNTK: SCP files of features, TOC files of lattices, and lists of paths."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.io.files import File
from tfseq.io.lines import read_lines
from tfseq.io.lists import Entry, read_entries, without_repeats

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


_LEAST_PROBABILITY, _LOG_ZERO = 1e-10, -1e30

_WORD_COUNT = re.compile(r"ngram\s+1\s*=\s*([0-9]{1,18})")


def read_states(file: File) -> dict[str, int]:
    """Each name's class id."""
    states: dict[str, int] = {}
    for entry in _named_lines(file):
        if entry.value:
            raise entry.error(
                f"a state list has one name a line, but {quoted(entry.value)} follows"
            )
        states[entry.key] = len(states)
    return states


def read_targets(file: File, states: Mapping[str, int]) -> Array:
    """A row of zeros and ones for each class, from lines such as `aa 01101`."""
    rows: list[str] = []
    for entry in _named_lines(file):
        if states.get(entry.key) != len(rows):
            raise entry.error(f"{quoted(entry.key)} is not name {len(rows) + 1} of the state list")
        if not entry.value or entry.value.strip("01"):
            raise entry.error(f"the target {quoted(entry.value)} is not a run of 0 and 1")
        if rows and len(entry.value) != len(rows[0]):
            raise entry.error(f"the target has {len(entry.value)} digits, the first {len(rows[0])}")
        rows.append(entry.value)
    if len(rows) != len(states):
        raise DataError(f"{file} has {len(rows)} targets for {len(states)} states")
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1) == ord("1")


def read_hmm_set(tying: File, transitions: File, states: Mapping[str, int]) -> dict[str, Any]:
    """`units` gives each name's place in `hmms`, whose entries name one of the `transitions`."""
    matrices = {entry.key: _log_matrix(entry) for entry in _named_lines(transitions)}
    units: dict[str, int] = {}
    hmms: dict[tuple[str, tuple[int, ...]], int] = {}
    for entry in _named_lines(tying):
        matrix, *names = entry.value.split() or [""]
        if matrix not in matrices:
            raise entry.error(f"the matrix {quoted(matrix)} is not in {transitions}")
        if len(names) != (count := len(matrices[matrix]) - 1):
            raise entry.error(f"{quoted(matrix)} has {count} states, but {len(names)} are named")
        for name in names:
            if name not in states:
                raise entry.error(f"the state {quoted(name)} is not in the state list")
        units[entry.key] = hmms.setdefault((matrix, tuple(states[n] for n in names)), len(hmms))
    listed = [{"transitions": matrix, "states": list(ids)} for matrix, ids in hmms]
    return {"units": units, "hmms": listed, "transitions": matrices}


def read_unigram_words(file: File) -> dict[str, int]:
    """Each word's place among the 1-grams of an ARPA model. The rest is not read."""
    lines, count = filled_lines(file), None
    for line in lines:
        if line.value == "\\1-grams:":
            break
        if stated := _WORD_COUNT.fullmatch(line.value):
            count = int(stated[1])
    else:
        raise DataError(f"{file}: no line '\\1-grams:', so it is cut short or no ARPA model")
    words: dict[str, int] = {}
    for line in lines:
        if line.value.startswith("\\"):
            if count not in (None, len(words)):
                raise line.error(f"{len(words)} words end here, but the header says {count}")
            return words
        if len(fields := line.value.split()) not in (2, 3) or fields[1] in words:
            raise line.error(f"{quoted(line.value)} is not a log probability and a new word")
        words[fields[1]] = len(words)
    raise line.error("the file ends inside the 1-grams")


def _named_lines(file: File) -> list[Entry]:
    if not (entries := list(without_repeats(read_entries([file])))):
        raise DataError(f"{file}: the file is empty")
    return entries


def _log_matrix(entry: Entry) -> Array:
    """Rows are the entry and then the states; columns are the states and then the exit."""
    try:
        count, *numbers = entry.value.split()
        side = int(count) + 1
        matrix = np.array(numbers, np.float64).reshape(side, side)
    except ValueError:
        raise entry.error("wanted a name, a number of states n and (n + 1)**2 numbers") from None
    if side < 2 or not ((matrix >= 0) & (matrix <= 1)).all():
        raise entry.error("a matrix needs a state, and probabilities from 0 to 1")
    logs = np.log(np.maximum(matrix, _LEAST_PROBABILITY))
    return np.where(matrix > _LEAST_PROBABILITY, logs, _LOG_ZERO).astype(np.float32)
