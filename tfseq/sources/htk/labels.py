"""Datasets of frame labels from master label files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import Column, ReadSequences, Sequences
from tfseq.errors import HParamsError, quoted
from tfseq.io.files import File
from tfseq.io.in_place import RangeReader
from tfseq.io.lists import Entry, key_array, without_repeats
from tfseq.sources.htk.feature_files import USUAL_PERIOD
from tfseq.sources.htk.lists import (
    key_of,
    read_hmm_set,
    read_states,
    read_targets,
    read_unigram_words,
)
from tfseq.sources.htk.mlf import LabelRuns, LabelVectors, Marks, MlfOptions, read_mlfs
from tfseq.store.cache import Store

_ANY_FOLDER = "*/"


@dataclass(frozen=True, kw_only=True, eq=False)
class MlfSource(ArraySource):
    """The other datasets tell it the frame period, and the keys that `*/` may stand in."""

    unit: ClassVar[str] = "utterances"
    needs_other_columns: ClassVar[bool] = True
    state_list_file: File | None
    targets_file: File | None
    tying_file: File | None
    transitions_file: File | None
    unigram_file: File | None
    num_classes: int | None
    one_hot: bool
    dtype: str
    time_unit: str
    frame_period: int | None
    wanted_keys: Sequence[Any] = ()

    def after_seeing(self, others: Sequence[Column]) -> MlfSource:
        timed = [c for c in others if c.lengths is not None and c.metadata.get("frame_period")]
        timed = [c for c in timed if c.frames is not None] or timed
        periods = sorted({column.metadata["frame_period"] for column in timed})
        if len(periods) > 1 and self.frame_period is None and self.time_unit != "frames":
            problem = f"must be given, since the features have the periods {periods}"
            raise HParamsError(f"Hparam '{self.hparam_path('frame_period')}' {problem}")
        return replace(
            self,
            frame_period=self.frame_period or min(periods, default=None),
            wanted_keys=[column.keys for column in others if column.keys is not None],
        )

    def read(self, store: Store) -> ArrayData:
        states = read_states(self.state_list_file) if self.state_list_file else None
        words = read_unigram_words(self.unigram_file) if self.unigram_file else None
        targets = read_targets(self.targets_file, states or {}) if self.targets_file else None
        hmm_set = None
        if self.tying_file and self.transitions_file:
            hmm_set = read_hmm_set(self.tying_file, self.transitions_file, states or {})
        period, units = self.frame_period or USUAL_PERIOD, hmm_set["units"] if hmm_set else None
        options = MlfOptions(period, self.time_unit, self.num_classes, states, units, words)
        arrays = self._parsed(options, store)
        keys, places = self._matched(self._entries(arrays))

        def sequences(reader: RangeReader, dtype: str = "int32", *step: int) -> Sequences:
            return ReadSequences.of(reader, arrays["frames"], dtype, step).taken(places)

        runs = LabelRuns(arrays["starts"], arrays["class_ids"])
        count = self.num_classes or len(states or ()) or int(runs.labels.max(initial=-1)) + 1
        values = sequences(runs)
        extras = {
            "class_ids": values,
            "phone_boundaries": sequences(Marks(arrays["phone_starts"], arrays["phones"])),
        }
        if words is not None:
            extras["word_boundaries"] = sequences(Marks(arrays["word_starts"], arrays["words"]))
        if self.one_hot or targets is not None:
            width = count if targets is None else targets.shape[1]
            values = sequences(LabelVectors(runs, targets), self.dtype, width)
        metadata = {
            "num_classes": count,
            "class_names": None if states is None else list(states),
            "frame_period": period,
            "hmm_set": hmm_set,
            "words": None if words is None else list(words),
        }
        skipped = {
            str(file): f"{number} segments that cover no frame"
            for file, number in zip(self.files, arrays["frameless"].tolist(), strict=True)
            if number
        }
        return ArrayData(values, keys, metadata, extras, is_frame_aligned=True, skipped=skipped)

    def _parsed(self, options: MlfOptions, store: Store) -> dict[str, Array]:
        tables = [self.state_list_file, self.tying_file, self.transitions_file, self.unigram_file]
        given = [table is not None for table in tables]
        recipe = ["mlf", options.period, options.time_unit, options.num_classes, given]
        kept = store.open([*self.files, *filter(None, tables)])
        return kept.load(recipe, lambda: read_mlfs(self.files, options))

    def _entries(self, arrays: Mapping[str, Array]) -> list[Entry]:
        """Each entry's key, with its name as the value."""
        names = arrays["names"].tobytes().decode().replace("\\", "/").split("\n")[:-1]
        file_of = np.searchsorted(arrays["entries"], np.arange(len(names)), "right").tolist()
        entries = [
            Entry(self.files[number], line, key_of(name).removeprefix(_ANY_FOLDER), name)
            for number, line, name in zip(file_of, arrays["line"].tolist(), names, strict=True)
        ]
        if self.unigram_file:
            counts = np.bincount(arrays["word_starts"] >> 32, minlength=len(entries))
            for entry in (entries[place] for place in np.flatnonzero(counts == 0)):
                raise entry.error(f"{quoted(entry.value)} has no word, which a unigram calls for")
        return list(without_repeats(entries))

    def _matched(self, entries: Sequence[Entry]) -> tuple[Any, Array]:
        """Keys and their entries. An entry with `*/` goes by the others' keys that it matches."""
        own = {entry.key: place for place, entry in enumerate(entries)}
        wild = {e.key: own[e.key] for e in entries if e.value.startswith(_ANY_FOLDER)}
        depths = sorted({key.count("/") + 1 for key in wild}, reverse=True)
        found: dict[str, int] = {}
        for key in (key for keys in self.wanted_keys for key in keys.to_pylist()):
            parts = key.split("/")
            tails = ("/".join(parts[-depth:]) for depth in depths if depth < len(parts))
            place = own[key] if key in own else next((wild[t] for t in tails if t in wild), None)
            if place is not None:
                found[key] = place
        used = set(found.values())
        found |= {key: place for key, place in own.items() if place not in used}
        keys = sorted(found, key=found.__getitem__)
        return key_array(keys), np.array([found[key] for key in keys], np.int64)
