"""CNTK's lattice archives, in both versions, and their symbol lists."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.errors import DataError, quoted
from tfseq.formats.files import File
from tfseq.formats.htk_lists import filled_lines
from tfseq.formats.lists import Entry

MOST_UNITS = 1 << 24  # edges may share their tokens, so a small record could ask for any number
_HEADER = struct.Struct("<IIffdII")
_TAGS = {1: (b"NODE", b"EDGE", b"ALIG"), 2: (b"NODS", b"EDGS", b"ALNS")}
_EDGES = {1: np.dtype([("bits", "<u8"), ("scores", "<f4", 2)]), 2: np.dtype([("bits", "<u8")])}


@dataclass(frozen=True, eq=False)
class Lattice:
    """A graph of word hypotheses for one utterance."""

    node_times: Array
    edges: Array  # start node, end node
    scores: Array  # of each edge: acoustic, language model
    units: Array  # edge, id in the symbol list, frames
    lm_weight: float
    word_penalty: float


def read_symlist(file: File) -> tuple[list[Entry], list[Entry]]:
    """The lines that name a unit, in the order of their ids, and the lines `logical physical`."""
    units: list[Entry] = []
    aliases: list[Entry] = []
    for line in filled_lines(file):
        name, *physical = line.value.split()
        if len(physical) > 1 or (aliases and not physical):
            raise line.error("wanted a unit a line, and after those only 'logical physical'")
        if not physical and line.line != len(units) + 1:
            raise line.error("a unit follows a blank line, which leaves its id in doubt")
        (aliases if physical else units).append(Entry(file, line.line, name, "".join(physical)))
    return units, aliases


def read_lattice(file: File, content: Array, offset: int, symbols: int) -> Lattice:
    """The record at `offset` in the archive's `content`, whose list has so many `symbols`."""
    record = _Record(file, content, offset)
    version = record.number_after(b"LAT ")
    record.require(version in _TAGS, f"has the unknown version {version}")
    header = _HEADER.unpack(record.take(_HEADER.size).tobytes())
    node_count, edge_count, lm_weight, word_penalty, _, frames, last_word = header
    node_tag, edge_tag, token_tag = _TAGS[version]
    times = record.array(node_tag, np.dtype("<u2")).astype(np.int32)
    stored = record.array(edge_tag, _EDGES[version])
    tokens = record.array(token_tag, np.dtype("<u4"))
    record.expect(b"END ")
    is_as_stated = (len(times), len(stored)) == (node_count, edge_count)
    record.require(is_as_stated, "has other counts of nodes or edges than its header says")
    is_in_order = len(times) and times[0] == 0 and (np.diff(times) >= 0).all()
    record.require(is_in_order, "has nodes that are not in time order from 0")
    record.require(times[-1] == frames, f"has {frames} frames, but its last node is at {times[-1]}")

    bits = stored["bits"]
    start, end, first = _field(bits, 0, 19), _field(bits, 20, 19), _field(bits, 40, 24)
    record.require(((start < end) & (end < len(times))).all(), "has an edge between wrong nodes")
    record.require((np.diff(end << 19 | start) >= 0).all(), "has edges that are out of order")
    record.require((first <= len(tokens)).all(), "has an edge that begins past its tokens")
    if version == 1:
        stop, scores = np.append(first, len(tokens))[1:], stored["scores"]
        is_paused = np.zeros(len(first), bool)
    else:
        stop, scores = (
            _stops(record, first, tokens),
            _scores(record, first, tokens, last_word >> 31),
        )
        is_paused = _field(bits, 39, 1) == 1
    counts = stop - first
    record.require((counts[:-1] > 0).all(), "has an edge without units before its last")
    total = counts.sum() + is_paused.sum()
    record.require(total <= MOST_UNITS, f"has more than the limit of {MOST_UNITS} units")

    edge, place = expand_runs(counts + is_paused)
    units, is_stored = np.zeros((len(edge), 3), np.int32), place < counts[edge]
    own = tokens[(first[edge] + place)[is_stored]]
    units[:, 0], units[:, 1] = edge, last_word & 0x7FFFFFFF
    units[is_stored, 1], units[is_stored, 2] = _field(own, 0, 19), _field(own, 19, 11)
    spare = times[end] - times[start] - np.bincount(edge, units[:, 2], len(first))
    fits = np.where(is_paused, spare >= 0, spare == 0).all()
    record.require(fits, "has an edge whose units do not add up to its frames")
    units[~is_stored, 2] = spare[is_paused]
    record.require((units[:, 1] < symbols).all(), f"has a unit beyond the {symbols} in its symlist")
    return Lattice(times, np.column_stack([start, end]), scores, units, lm_weight, word_penalty)


class _Record:
    def __init__(self, file: File, content: Array, offset: int) -> None:
        self._file, self._content, self._offset, self._next = file, content, offset, offset

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            raise DataError(f"{self._file}, offset {self._offset}: the lattice {problem}")

    def take(self, size: int) -> Array:
        self._next += size
        is_there = self._next <= len(self._content)
        self.require(is_there, f"runs past the end of the file, at {len(self._content)}")
        return self._content[self._next - size : self._next]

    def expect(self, tag: bytes) -> None:
        if (found := self.take(len(tag)).tobytes()) != tag:
            self.require(
                False, f"has {quoted(found)} for {tag!r} at offset {self._next - len(tag)}"
            )

    def number_after(self, tag: bytes) -> int:
        self.expect(tag)
        return int.from_bytes(self.take(4).tobytes(), "little")

    def array(self, tag: bytes, dtype: Any) -> Array:
        return self.take(self.number_after(tag) * dtype.itemsize).view(dtype)


def _field(words: Array, low: int, width: int) -> Array:
    return words.astype(np.int64) >> low & (1 << width) - 1


def _stops(record: _Record, first: Array, tokens: Array) -> Array:
    """An edge's tokens end with one that is flagged. An empty edge points past them all."""
    flagged = np.append(np.flatnonzero(tokens >> 31), len(tokens))
    last = flagged[np.searchsorted(flagged, first)]
    record.require(((last < len(tokens)) | (first == last)).all(), "has units that never end")
    return np.minimum(last + 1, len(tokens))


def _scores(record: _Record, first: Array, tokens: Array, has_acoustic: int) -> Array:
    """They lie among the tokens, just before the edge's own."""
    record.require((first > has_acoustic).all(), "has an edge with no room for its scores")
    floats, scores = tokens.view("<f4"), np.zeros((len(first), 2), np.float32)
    scores[:, 1] = floats[first - 1]
    if has_acoustic:
        scores[:, 0] = floats[first - 2]
    return scores
