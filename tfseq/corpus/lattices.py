"""Datasets of lattices, which stay in their archives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import BundleColumn, Column, Kind, ReadSequences, Source
from tfseq.corpus.mlf import MlfSource
from tfseq.corpus.store import Store
from tfseq.corpus.store_file import Pieces
from tfseq.corpus.streams import StreamColumn
from tfseq.errors import HParamsError, quoted
from tfseq.formats.files import File
from tfseq.formats.htk_lists import Place, read_tocs
from tfseq.formats.in_place import OneByOne
from tfseq.formats.lattices import Lattice, read_lattice, read_symlist
from tfseq.formats.lists import key_array, without_repeats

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

    def _labels(self, others: Mapping[str, Column]) -> StreamColumn | None:
        found = {
            name: column
            for name, column in others.items()
            if isinstance(column, StreamColumn) and isinstance(column.source, MlfSource)
        }
        if self.reference is None and len(found) < 2:
            return next(iter(found.values()), None)
        if self.reference not in found:
            raise HParamsError(
                f"Hparam '{self.reason('reference')}' must name one of the 'mlf' datasets "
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
