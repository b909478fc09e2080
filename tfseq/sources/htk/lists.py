"""The small text files of HTK and CNTK.

SCP files say where each utterance's features lie, and TOC files where its lattice does. The other
files give numbers to the names in labels: states, their targets, HMMs and words.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.io.files import File
from tfseq.io.lines import read_lines
from tfseq.io.lists import Entry, key_array, read_entries, split_brackets, without_repeats

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*")
_OFFSET = re.compile(r"\s*([0-9]{1,18})\s*")
_WORD_COUNT = re.compile(r"ngram\s+1\s*=\s*([0-9]{1,18})")

# A transition that is no likelier than this counts as impossible, and gets `_LOG_ZERO` as its log.
_LEAST_PROBABILITY = 1e-10
_LOG_ZERO = -1e30


@dataclass(frozen=True, slots=True)
class Place:
    """Where an utterance lies, and the line of the list that says so.

    Features are the frames from `first` up to `stop`, which is None for the end of the file.
    A lattice begins at the byte `first`.
    """

    entry: Entry
    file: File
    first: int = 0
    stop: int | None = None

    @contextmanager
    def naming_line(self) -> Iterator[None]:
        """Put the list's name and line in front of any error about the file."""
        try:
            yield
        except DataError as error:
            if self.entry.file == self.file:  # The hparams name this file, and no list does.
                raise
            raise type(error)(str(self.entry.error(str(error)))) from None


class HmmSet(TypedDict):
    """The HMMs of a tying file, as the metadata of labels and lattices shows them."""

    units: dict[str, int]  # Each unit's place in `hmms`. Tied units share one.
    hmms: list[dict[str, object]]  # Each has the name of its "transitions" and its "states".
    transitions: dict[str, Array]  # The matrices of log probabilities, by name.


def read_scp(file: File, base_dir: str | None) -> Iterator[Place]:
    """Yield the lines of an SCP file: `path`, `name=path` or `name=path[first,last]`."""
    for line in filled_lines(file):
        name, path, bracketed = _split_line(line.value)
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
    """Yield the lines `key=archive[offset]`. Without an archive, the line before names it."""
    for file in files:
        archive = None
        for line in filled_lines(file):
            name, path, bracketed = _split_line(line.value)
            offset = _OFFSET.fullmatch(bracketed or "")
            if not name or not offset:
                raise line.error(f"{quoted(line.value)} is not 'key=archive[offset]'")
            if path:
                archive = listed_file(line, path, base_dir)
            if archive is None:
                raise line.error("the first line has to name an archive")
            yield Place(replace(line, key=name.replace("\\", "/")), archive, int(offset[1]))


def read_states(file: File) -> dict[str, int]:
    """Read a state list, and return each name's class id."""
    states: dict[str, int] = {}
    for entry in _named_lines(file):
        if entry.value:
            raise entry.error(
                f"a state list has one name a line, but {quoted(entry.value)} follows"
            )
        states[entry.key] = len(states)
    return states


def read_targets(file: File, states: Mapping[str, int]) -> Array:
    """Return a row of zeros and ones for each class, from lines such as `aa 01101`."""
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


def read_hmm_set(tying: File, transitions: File, states: Mapping[str, int]) -> HmmSet:
    """Read the tying file, whose lines are `unit matrix state...`, and the matrices it names."""
    matrices = {entry.key: _log_matrix(entry) for entry in _named_lines(transitions)}
    units: dict[str, int] = {}
    hmms: dict[tuple[str, tuple[int, ...]], int] = {}
    for entry in _named_lines(tying):
        matrix, *names = entry.value.split() or [""]
        if matrix not in matrices:
            raise entry.error(f"the matrix {quoted(matrix)} is not in {transitions}")
        count = len(matrices[matrix]) - 1
        if len(names) != count:
            raise entry.error(f"{quoted(matrix)} has {count} states, but {len(names)} are named")
        for name in names:
            if name not in states:
                raise entry.error(f"the state {quoted(name)} is not in the state list")
        state_ids = tuple(states[name] for name in names)
        units[entry.key] = hmms.setdefault((matrix, state_ids), len(hmms))
    return HmmSet(
        units=units,
        hmms=[{"transitions": matrix, "states": list(ids)} for matrix, ids in hmms],
        transitions=matrices,
    )


def read_unigram_words(file: File) -> dict[str, int]:
    """Return each word's place among the 1-grams of an ARPA model. The rest is not read."""
    lines = filled_lines(file)
    count = None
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
        fields = line.value.split()  # A back-off weight may follow the word.
        if len(fields) not in (2, 3) or fields[1] in words:
            raise line.error(f"{quoted(line.value)} is not a log probability and a new word")
        words[fields[1]] = len(words)
    raise line.error("the file ends inside the 1-grams")


def key_of(name: str) -> str:
    """Return the key for an utterance's name, which loses its extension but keeps its folders."""
    return posixpath.splitext(name.replace("\\", "/"))[0]


def filled_lines(file: File) -> Iterator[Entry]:
    """Yield each line that is not blank as the value of an entry. There has to be one."""
    entry = None
    for number, line in read_lines(file):
        if text := line.strip():
            entry = Entry(file, number, "", text)
            yield entry
    if entry is None:
        raise DataError(f"{file}: the file is empty")


def listed_file(entry: Entry, path: str, base_dir: str | None) -> File:
    """Return the file at a path in a list.

    A leading `...` stands for the list's own folder. `base_dir` is put before any other path, even
    an absolute one.
    """
    path = path.replace("\\", "/")
    if path.startswith(".../"):
        return entry.listed_file(path[3:].lstrip("/"), os.path.dirname(entry.file.path))
    if base_dir is None:
        return entry.listed_file(path, None)
    return entry.listed_file(path.lstrip("/"), base_dir.replace("\\", "/"))


def keys_of(places: Iterable[Place]) -> pa.Array:
    """Return the utterances' keys, after checking that none repeats."""
    return key_array(entry.key for entry in without_repeats(place.entry for place in places))


def _split_line(text: str) -> tuple[str | None, str, str | None]:
    """Split `name=path[range]`, with None for a missing part. HTK quotes names that have blanks."""
    name = None
    if "=" in text:
        name, text = text.split("=", 1)
        name = name.strip().strip('"')
    path, bracketed = split_brackets(text)
    return name, path.strip().strip('"'), bracketed


def _named_lines(file: File) -> list[Entry]:
    """Read a table in which each line begins with another name. It may not be empty."""
    if not (entries := list(without_repeats(read_entries([file])))):
        raise DataError(f"{file}: the file is empty")
    return entries


def _log_matrix(entry: Entry) -> Array:
    """Parse a matrix of transition probabilities, and return their logs.

    The rows are the HMM's entry and then its states. The columns are its states and then its exit.
    """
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
