"""The tables that go with labels: state lists, targets, the HMM set and the unigram's words."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.htk_lists import filled_lines
from tfseq.formats.lists import Entry, read_entries, without_repeats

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
