"""CNTK's lattice archives, in both versions, and their symbol lists."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, Column, Kind, ReadSequences, Source
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.io.files import File
from tfseq.io.in_place import OneByOne
from tfseq.io.lists import Entry, key_array, without_repeats
from tfseq.sources.htk.labels import MlfSource
from tfseq.sources.htk.lists import Place, filled_lines, read_tocs
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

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


# For each part, the value that counts its steps, its dtype and a step's shape.
_PARTS = {
    "node_times": ("num_nodes", "int32", ()),
    "edges": ("num_edges", "int32", (2,)),
    "scores": ("num_edges", "float32", (2,)),
    "units": ("num_units", "int32", (3,)),
}

_COUNTS, _WEIGHTS = (
    ("num_nodes", "num_edges", "num_units", "num_frames"),
    ("lm_weight", "word_penalty"),
)

_KEPT_DECODED = 128  # the parts of a block are filled in turn, each from the same lattices


@dataclass(frozen=True, kw_only=True, eq=False)
class LatticeSource(Source):
    """`files` are TOC files. `reference` names the labels that go with the lattices."""

    unit: ClassVar[str] = "lattices"
    base_dir: str | None
    reference: str | None
    is_frame_aligned: bool

    @property
    def kind(self) -> Kind:
        return Kind.BUNDLE

    def load(self, store: Store) -> Column:
        places = list(read_tocs(self.files, self.base_dir))
        keys = key_array(entry.key for entry in without_repeats(p.entry for p in places))
        archives = _Archives(places)
        watched = [*self.files, *archives.symlists, *map(_symlist_of, archives.symlists)]
        values = store.open(watched).load(["lattices", len(self.files)], archives.measured)
        parts = {
            name: ReadSequences.of(_Part(archives, attrgetter(name)), values[count], dtype, step)
            for name, (count, dtype, step) in _PARTS.items()
        }
        return BundleColumn(
            source=self,
            size=len(places),
            keys=keys,
            frames=values["num_frames"] if self.is_frame_aligned else None,
            metadata={"unit_names": list(archives.ids)},
            parts=parts,
            values=values,
        )

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        assert isinstance(column, BundleColumn)
        for other in (c for c in others.values() if c.frames is not None):
            for reason in (reason for reason, is_cut in other.cut.items() if is_cut.any()):
                raise HParamsError(
                    f"Hparam '{reason}' cuts utterances, but their lattices cannot be cut; set "
                    "'length_filter_mode' to 'discard'"
                )
        if (labels := self._labels(others)) is None:
            return column
        parts = {
            **column.parts,
            "reference_ids": labels.extras["class_ids"],
            "phone_boundaries": labels.extras["phone_boundaries"],
        }
        if hmm_set := labels.metadata["hmm_set"]:
            units = column.parts["units"]
            assert isinstance(units, ReadSequences)
            assert isinstance(units.reader, _Part)
            hmms = units.reader.archives.hmms_of(hmm_set["units"])
            reader = replace(units.reader, of=lambda lattice: hmms[lattice.units[:, 1]])
            parts["unit_hmms"] = replace(units, values=hmms[:0], reader=reader)
        return replace(column, parts=parts, metadata={**column.metadata, "hmm_set": hmm_set})

    def _labels(self, others: Mapping[str, Column]) -> ArrayColumn | None:
        found = {
            name: column
            for name, column in others.items()
            if isinstance(column, ArrayColumn) and isinstance(column.source, MlfSource)
        }
        if self.reference is None and len(found) < 2:
            return next(iter(found.values()), None)
        if self.reference not in found:
            raise HParamsError(
                f"Hparam '{self.hparam_path('reference')}' must name one of the 'mlf' datasets "
                f"{quoted(list(found))}, not {quoted(self.reference)}"
            )
        return found[self.reference]


def _symlist_of(archive: File) -> File:
    return File(f"{archive.path}.symlist")


class _Archives:
    """The lattices by number. Unit ids are those of the first symlist, which the others extend."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places
        self.symlists: dict[File, Any] = {}
        self.ids: dict[str, int] = {}
        self._shared_ids: dict[File, Array] = {}
        for place in places:
            if place.file not in self.symlists:
                with place.naming_line():
                    place.file.mapped()  # a missing archive is named before its symlist
                    units, _ = self.symlists[place.file] = read_symlist(_symlist_of(place.file))
                ids = [self.ids.setdefault(u.key, len(self.ids)) for u in without_repeats(units)]
                self._shared_ids[place.file] = np.array(ids, np.int32)
        self._mapped = lru_cache(_KEPT_DECODED)(File.mapped)
        self.lattice = lru_cache(_KEPT_DECODED)(self._decoded)

    def _decoded(self, number: int) -> Lattice:
        place = self._places[number]
        ids = self._shared_ids[place.file]
        with place.naming_line():
            lattice = read_lattice(place.file, self._mapped(place.file), place.first, len(ids))
        lattice.units[:, 1] = ids[lattice.units[:, 1]]
        return lattice

    def measured(self) -> Pieces:
        """The counts and weights of each lattice. This pass also finds any damage."""
        table = np.empty((len(self._places), len(_COUNTS) + len(_WEIGHTS)))
        for number, row in enumerate(table):
            own = self._decoded(number)
            sizes = map(len, (own.node_times, own.edges, own.units))
            row[:] = *sizes, own.node_times[-1], own.lm_weight, own.word_penalty
        for name, values in zip((*_COUNTS, *_WEIGHTS), table.T, strict=True):
            yield name, values.astype(np.int32 if name in _COUNTS else np.float32)

    def hmms_of(self, hmms: Mapping[str, int]) -> Array:
        """The HMM index of each unit id."""
        for units, aliases in self.symlists.values():
            for entry in (*units, *aliases):
                for name in filter(None, (entry.key, entry.value)):
                    if name not in hmms:
                        raise entry.error(f"the unit {quoted(name)} is not in the tying file")
                if entry.value and hmms[entry.key] != hmms[entry.value]:
                    raise entry.error("the tying file gives these two units different HMMs")
        return np.array([hmms[name] for name in self.ids], np.int32)


@dataclass(frozen=True, eq=False)
class _Part(OneByOne):
    archives: _Archives
    of: Callable[[Lattice], Array]

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        return self.of(self.archives.lattice(sequence))[start:stop]
