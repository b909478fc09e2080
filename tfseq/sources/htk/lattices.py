"""The `lattice` data type: CNTK's lattice archives, in both versions, and their symbol lists.

A record in an archive has a header and three tagged arrays: the time of each node, the edges, and
*tokens*, which give the units (phones) of each edge and their frames. In version 1 an edge holds
its scores, and its tokens end where the next edge's begin. In version 2 edges may share tokens,
the scores lie among the tokens, and a flag stands for a pause at the edge's end.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array, expand_runs
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, Column, Kind, ReadSequences, Source
from tfseq.corpus.tolerance import cuts_by_limits
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch, MappedFiles, OneByOne
from tfseq.io.lists import Entry, without_repeats
from tfseq.sources.dataset_keys import Defaults, common_defaults, source_fields
from tfseq.sources.htk.labels import MlfSource
from tfseq.sources.htk.lists import Place, filled_lines, keys_of, read_tocs
from tfseq.store.cache import Store
from tfseq.store.cache_file import Pieces

_MOST_UNITS = 1 << 24  # Edges may share their tokens, so a small record could ask for any number.
_KEPT_DECODED = 128  # The parts of a block are filled in turn, each from the same lattices.

_HEADER = struct.Struct("<IIffdII")
# By version, the tags of the nodes, the edges and the tokens, and the dtype of an edge.
_TAGS = {1: (b"NODE", b"EDGE", b"ALIG"), 2: (b"NODS", b"EDGS", b"ALNS")}
_EDGES = {1: np.dtype([("bits", "<u8"), ("scores", "<f4", 2)]), 2: np.dtype([("bits", "<u8")])}

# A batch has these single values for each lattice.
_COUNTS = ("num_nodes", "num_edges", "num_units", "num_frames")
_WEIGHTS = ("lm_weight", "word_penalty")

# It also has these arrays. For each: the value that counts its steps, its dtype and a step's shape.
_PARTS = {
    "node_times": ("num_nodes", "int32", ()),
    "edges": ("num_edges", "int32", (2,)),
    "scores": ("num_edges", "float32", (2,)),
    "units": ("num_units", "int32", (3,)),
}


def lattice_defaults() -> Defaults:
    """Return the default hparams of a `lattice` dataset."""
    keys = {"base_dir": None, "reference": None, "allow_extra_keys": True, "frame_aligned": True}
    return common_defaults() | keys


def lattice_source(dataset: Section) -> LatticeSource:
    """Check the hparams of a `lattice` dataset and make its source."""
    return LatticeSource(
        **source_fields(dataset),
        base_dir=dataset.optional_path("base_dir"),
        reference=dataset.optional_text("reference"),
        is_frame_aligned=dataset["frame_aligned"],
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class LatticeSource(Source):
    """A dataset of lattices. `files` are TOC files, and `reference` names their labels."""

    unit: ClassVar[str] = "lattices"
    base_dir: str | None
    reference: str | None
    is_frame_aligned: bool

    @property
    def kind(self) -> Kind:
        return Kind.BUNDLE

    def load(self, store: Store) -> Column:
        places = list(read_tocs(self.files, self.base_dir))
        keys = keys_of(places)
        archives = _Archives(places)
        watched = [*self.files, *archives.symlists, *map(_symlist_of, archives.symlists)]
        values = store.open(watched).load(["lattices", len(self.files)], archives.measured)
        parts = {
            name: ReadSequences.of(_Part(archives, attrgetter(name)), values[count], dtype, step)
            for name, (count, dtype, step) in _PARTS.items()
        }
        return LatticeColumn(
            source=self,
            size=len(places),
            keys=keys,
            frames=values["num_frames"] if self.is_frame_aligned else None,
            metadata={"unit_names": list(archives.ids)},
            parts=parts,
            values=values,
            watch=archives.watch,
        )

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        """Add the reference labels to the bundle and, if they have HMMs, each unit's HMM."""
        assert isinstance(column, BundleColumn)
        for other in others.values():
            reasons = [reason for reason, is_cut in cuts_by_limits(other).items() if is_cut.any()]
            if reasons and other.frames is not None:
                raise HParamsError(
                    f"Hparam '{reasons[0]}' cuts utterances, but their lattices cannot be cut; "
                    "set 'length_filter_mode' to 'discard'"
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
            reader = replace(units.reader, select=lambda lattice: hmms[lattice.units[:, 1]])
            parts["unit_hmms"] = replace(units, values=hmms[:0], reader=reader)
        return replace(column, parts=parts, metadata={**column.metadata, "hmm_set": hmm_set})

    def _labels(self, others: Mapping[str, Column]) -> ArrayColumn | None:
        """Return the labels that `reference` names. Without it, the only ones there are."""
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


@dataclass(frozen=True, kw_only=True, eq=False)
class LatticeColumn(BundleColumn):
    """Lattices, which stay in the archives that `watch` is over."""

    watch: FileWatch

    def check_files(self) -> None:
        self.watch.check()


class _Archives:
    """A dataset's lattices by number.

    Each archive numbers units by its own symbol list. Here all get the ids of the first list, and
    units that only later lists have get the ids after those.
    """

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places
        self.watch = FileWatch()
        self.watch.add_unopened(place.file for place in places)
        self._mappings = MappedFiles(self.watch)
        self._shared_ids: dict[File, Array] = {}  # By archive: the shared id for each of its own.
        self.symlists: dict[File, tuple[list[Entry], list[Entry]]] = {}  # By archive.
        self.ids: dict[str, int] = {}  # The shared id of each unit's name.
        self.lattice = lru_cache(_KEPT_DECODED)(self._decoded)
        for place in places:
            if place.file not in self.symlists:
                with place.naming_line():
                    place.file.mapped()  # A missing archive is reported before its symbol list.
                    units, aliases = _read_symlist(_symlist_of(place.file))
                self.symlists[place.file] = units, aliases
                names = [unit.key for unit in without_repeats(units)]
                ids = [self.ids.setdefault(name, len(self.ids)) for name in names]
                self._shared_ids[place.file] = np.array(ids, np.int32)

    def _decoded(self, number: int) -> Lattice:
        """Read a lattice, and give its units their shared ids."""
        place = self._places[number]
        ids = self._shared_ids[place.file]
        self.watch.check_file(place.file)
        with place.naming_line():
            record = _Record(place.file, self._mappings.whole(place.file), place.first)
            lattice = _read_lattice(record, len(ids))
        lattice.units[:, 1] = ids[lattice.units[:, 1]]
        return lattice

    def measured(self) -> Pieces:
        """Yield the counts and weights of all lattices. This pass also finds any damage."""
        table = np.empty((len(self._places), len(_COUNTS) + len(_WEIGHTS)))
        for number, row in enumerate(table):
            lattice = self._decoded(number)
            sizes = (len(lattice.node_times), len(lattice.edges), len(lattice.units))
            row[:] = (*sizes, lattice.node_times[-1], lattice.lm_weight, lattice.word_penalty)
        for name, values in zip((*_COUNTS, *_WEIGHTS), table.T, strict=True):
            yield name, values.astype(np.int32 if name in _COUNTS else np.float32)

    def hmms_of(self, hmms: Mapping[str, int]) -> Array:
        """Return the HMM of each unit id, after checking the symbol lists against `hmms`."""
        for units, aliases in self.symlists.values():
            for entry in (*units, *aliases):
                for name in (entry.key, entry.value):  # Only an alias has a value.
                    if name and name not in hmms:
                        raise entry.error(f"the unit {quoted(name)} is not in the tying file")
                if entry.value and hmms[entry.key] != hmms[entry.value]:
                    raise entry.error("the tying file gives these two units different HMMs")
        return np.array([hmms[name] for name in self.ids], np.int32)


@dataclass(frozen=True, eq=False)
class _Part(OneByOne):
    """Reads the array that `select` takes from each lattice."""

    archives: _Archives
    select: Callable[[Lattice], Array]

    def steps(self, sequence: int, start: int, stop: int) -> Array:
        return self.select(self.archives.lattice(sequence))[start:stop]


@dataclass(frozen=True, eq=False)
class Lattice:
    """A graph of word hypotheses for one utterance."""

    node_times: Array  # The frame of each node.
    edges: Array  # A row for each edge: its start node and its end node.
    scores: Array  # A row for each edge: its acoustic score and its language model score.
    units: Array  # A row for each unit: its edge, its id and its number of frames.
    lm_weight: float
    word_penalty: float


class _Record:
    """Takes the bytes of one record in order, and makes errors that name its offset."""

    def __init__(self, file: File, content: Array, offset: int) -> None:
        self._file = file
        self._content = content
        self._offset = self._next = offset

    def require(self, holds: bool | np.bool_, problem: str) -> None:
        if not holds:
            raise DataError(f"{self._file}, offset {self._offset}: the lattice {problem}")

    def take(self, size: int) -> Array:
        """Return the next `size` bytes."""
        self._next += size
        is_there = self._next <= len(self._content)
        self.require(is_there, f"runs past the end of the file, at {len(self._content)}")
        return self._content[self._next - size : self._next]

    def expect(self, tag: bytes) -> None:
        found = self.take(len(tag)).tobytes()
        if found != tag:
            offset = self._next - len(tag)
            self.require(False, f"has {quoted(found)} for {tag!r} at offset {offset}")

    def number_after(self, tag: bytes) -> int:
        self.expect(tag)
        return int.from_bytes(self.take(4).tobytes(), "little")

    def array(self, tag: bytes, dtype: npt.DTypeLike) -> Array:
        """Read a tag, a count and that many items."""
        return self.take(self.number_after(tag) * np.dtype(dtype).itemsize).view(dtype)


def _read_lattice(record: _Record, symbols: int) -> Lattice:
    """Decode and check a record of an archive whose symbol list has so many `symbols`."""
    version = record.number_after(b"LAT ")
    record.require(version in _TAGS, f"has the unknown version {version}")
    header = _HEADER.unpack(record.take(_HEADER.size).tobytes())
    # The last word holds the pause's unit id, and in its top bit a flag for acoustic scores.
    node_count, edge_count, lm_weight, word_penalty, _, frames, last_word = header
    node_tag, edge_tag, token_tag = _TAGS[version]
    times = record.array(node_tag, "<u2").astype(np.int32)
    stored = record.array(edge_tag, _EDGES[version])
    tokens = record.array(token_tag, "<u4")
    record.expect(b"END ")
    is_as_stated = (len(times), len(stored)) == (node_count, edge_count)
    record.require(is_as_stated, "has other counts of nodes or edges than its header says")
    is_in_order = len(times) > 0 and times[0] == 0 and (np.diff(times) >= 0).all()
    record.require(is_in_order, "has nodes that are not in time order from 0")
    record.require(times[-1] == frames, f"has {frames} frames, but its last node is at {times[-1]}")

    bits = stored["bits"]
    start, end = _bit_field(bits, 0, 19), _bit_field(bits, 20, 19)
    first = _bit_field(bits, 40, 24)  # The place of each edge's first token.
    record.require(((start < end) & (end < len(times))).all(), "has an edge between wrong nodes")
    # Edges are sorted by their end node, and then by their start node.
    record.require((np.diff((end << 19) | start) >= 0).all(), "has edges that are out of order")
    record.require((first <= len(tokens)).all(), "has an edge that begins past its tokens")
    if version == 1:
        stop = np.append(first, len(tokens))[1:]
        scores = stored["scores"].copy()  # A lattice that is kept must not need its file.
        is_paused = np.zeros(len(first), bool)
    else:
        stop = _token_stops(record, first, tokens)
        scores = _scores(record, first, tokens, has_acoustic=bool(last_word >> 31))
        is_paused = _bit_field(bits, 39, 1) == 1
    counts = stop - first
    record.require((counts[:-1] > 0).all(), "has an edge without units before its last")
    total = counts.sum() + is_paused.sum()
    record.require(total <= _MOST_UNITS, f"has more than the limit of {_MOST_UNITS} units")

    # An edge has a unit for each token. Its pause, if any, follows and takes the spare frames.
    edge, place = expand_runs(counts + is_paused)
    is_token = place < counts[edge]
    used = tokens[(first[edge] + place)[is_token]]
    units = np.zeros((len(edge), 3), np.int32)
    units[:, 0] = edge
    units[:, 1] = last_word & 0x7FFFFFFF
    units[is_token, 1] = _bit_field(used, 0, 19)
    units[is_token, 2] = _bit_field(used, 19, 11)
    spare = times[end] - times[start] - np.bincount(edge, units[:, 2], len(first))
    fits = np.where(is_paused, spare >= 0, spare == 0).all()
    record.require(fits, "has an edge whose units do not add up to its frames")
    units[~is_token, 2] = spare[is_paused]
    record.require((units[:, 1] < symbols).all(), f"has a unit beyond the {symbols} in its symlist")
    return Lattice(times, np.column_stack([start, end]), scores, units, lm_weight, word_penalty)


def _bit_field(words: Array, low: int, width: int) -> Array:
    """Return the `width` bits of each word from bit `low` up."""
    return (words.astype(np.int64) >> low) & ((1 << width) - 1)


def _token_stops(record: _Record, first: Array, tokens: Array) -> Array:
    """Return where each edge's tokens stop in version 2.

    The last token of an edge has its top bit set. An edge without tokens points past them all.
    """
    flagged = np.append(np.flatnonzero(tokens >> 31), len(tokens))
    last = flagged[np.searchsorted(flagged, first)]
    record.require(((last < len(tokens)) | (first == last)).all(), "has units that never end")
    return np.minimum(last + 1, len(tokens))


def _scores(record: _Record, first: Array, tokens: Array, has_acoustic: bool) -> Array:
    """Return each edge's scores in version 2, where they lie just before its first token."""
    count = 2 if has_acoustic else 1
    record.require((first >= count).all(), "has an edge with no room for its scores")
    floats = tokens.view("<f4")
    scores = np.zeros((len(first), 2), np.float32)
    scores[:, 1] = floats[first - 1]
    if has_acoustic:
        scores[:, 0] = floats[first - 2]
    return scores


def _symlist_of(archive: File) -> File:
    return File(f"{archive.path}.symlist")


def _read_symlist(file: File) -> tuple[list[Entry], list[Entry]]:
    """Return the lines that name units, in order of id, and the aliases `logical physical`."""
    units: list[Entry] = []
    aliases: list[Entry] = []
    for line in filled_lines(file):
        name, *physical = line.value.split()
        if len(physical) > 1 or (aliases and not physical):
            raise line.error("wanted a unit a line, and after those only 'logical physical'")
        if not physical and line.line != len(units) + 1:
            raise line.error("a unit follows a blank line, which leaves its id in doubt")
        if physical:
            aliases.append(replace(line, key=name, value=physical[0]))
        else:
            units.append(replace(line, key=name, value=""))
    return units, aliases
