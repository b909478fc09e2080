"""The `mlf` data type: a label for each frame, from master label files.

The labels stay in the form that `mlf` parses them into, as segments with addresses. The readers
here expand them into frames when a batch needs them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, copy_ranges, expand_runs, offsets_of
from tfseq.corpus.arrays import ArrayData, ArraySource
from tfseq.corpus.columns import Column, ReadSequences, Sequences
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File
from tfseq.io.in_place import RangeReader
from tfseq.io.lists import Entry, key_array, without_repeats
from tfseq.sources.dataset_keys import Defaults, array_fields, keyed_array_defaults, optional_file
from tfseq.sources.htk.feature_files import USUAL_PERIOD
from tfseq.sources.htk.lists import (
    filled_lines,
    key_of,
    listed_file,
    read_hmm_set,
    read_states,
    read_targets,
    read_unigram_words,
)
from tfseq.sources.htk.mlf import MlfOptions, addresses, read_mlfs
from tfseq.store.cache import Store

_ANY_FOLDER = "*/"  # An entry's name that begins with this matches keys in any folder.

_TABLES = ("state_list_file", "targets_file", "tying_file", "transitions_file", "unigram_file")

# The first hparam of each pair can only be used together with the second.
_NEEDS = [
    ("targets_file", "state_list_file"),
    ("tying_file", "state_list_file"),
    ("tying_file", "transitions_file"),
    ("transitions_file", "tying_file"),
    ("base_dir", "list_file"),
]


def mlf_defaults() -> Defaults:
    """Return the default hparams of an `mlf` dataset."""
    return keyed_array_defaults() | {
        **dict.fromkeys(_TABLES),
        "allow_extra_keys": True,
        "list_file": None,
        "base_dir": None,
        "num_classes": None,
        "one_hot": False,
        "dtype": "float32",
        "time_unit": "auto",
        "frame_period": None,
    }


def mlf_source(dataset: Section) -> MlfSource:
    """Make the source of an `mlf` dataset, whose MLFs are in `files` or listed in `list_file`."""
    for key, needed in _NEEDS:
        if dataset[key] is not None and dataset[needed] is None:
            raise dataset.error(key, f"needs {dataset.name(needed)}")
    if dataset["one_hot"]:
        dataset.refuse_with("one_hot", ["targets_file"])
        if dataset["state_list_file"] is None and dataset["num_classes"] is None:
            wanted = f"{dataset.name('num_classes')} or {dataset.name('state_list_file')}"
            raise dataset.error("one_hot", f"needs {wanted}")
    fields = array_fields(dataset, needs_files=dataset["list_file"] is None)
    if listing := optional_file(dataset, "list_file"):
        if fields["files"]:
            raise dataset.error("list_file", f"cannot be combined with {dataset.name('files')}")
        base_dir = dataset.optional_path("base_dir")
        listed = (listed_file(line, line.value, base_dir) for line in filled_lines(listing))
        fields["files"] = tuple(File.named(file.path) for file in listed)
    fields |= {key: optional_file(dataset, key) for key in _TABLES}
    return MlfSource(
        **fields,
        num_classes=dataset.optional_integer("num_classes", 1),
        one_hot=dataset["one_hot"],
        dtype=dataset.choice("dtype", ("float32", "float64")),
        time_unit=dataset.choice("time_unit", ("auto", "100ns", "frames")),
        frame_period=dataset.optional_integer("frame_period", 1),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class MlfSource(ArraySource):
    """A dataset of frame labels.

    It must see the other datasets before it reads. Their frame period turns its times into frames,
    and their keys say which utterances the names that begin with `*/` stand for.
    """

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
    wanted_keys: Sequence[pa.Array] = ()  # The keys of each other dataset that has some.

    def after_seeing(self, others: Sequence[Column]) -> MlfSource:
        sequences = [column for column in others if column.lengths is not None]
        timed = [column for column in sequences if column.metadata.get("frame_period")]
        # If some of them are aligned frame by frame, only those have a say.
        timed = [column for column in timed if column.frames is not None] or timed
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
        units = hmm_set["units"] if hmm_set else None
        period = self.frame_period or USUAL_PERIOD
        options = MlfOptions(period, self.time_unit, self.num_classes, states, units, words)
        arrays = self._parsed(options, store)
        keys, places = self._matched(self._entries(arrays))

        def sequences(reader: RangeReader, dtype: str = "int32", *step: int) -> Sequences:
            return ReadSequences.of(reader, arrays["frames"], dtype, step).taken(places)

        runs = _LabelRuns(arrays["starts"], arrays["class_ids"])
        # Without `num_classes` or a state list, the largest id tells the number of classes.
        count = self.num_classes or len(states or ()) or int(runs.labels.max(initial=-1)) + 1
        values = sequences(runs)
        extras = {
            "class_ids": values,
            "phone_boundaries": sequences(_Marks(arrays["phone_starts"], arrays["phones"])),
        }
        if words is not None:
            extras["word_boundaries"] = sequences(_Marks(arrays["word_starts"], arrays["words"]))
        if self.one_hot or targets is not None:
            width = count if targets is None else targets.shape[1]
            values = sequences(_LabelVectors(runs, targets), self.dtype, width)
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
        """Return the arrays of `read_mlfs`, from the cache if the files have not changed."""
        tables = [self.state_list_file, self.tying_file, self.transitions_file, self.unigram_file]
        has_table = [table is not None for table in tables]
        recipe = ["mlf", options.period, options.time_unit, options.num_classes, has_table]
        kept = store.open([*self.files, *filter(None, tables)])
        return kept.load(recipe, lambda: read_mlfs(self.files, options))

    def _entries(self, arrays: Mapping[str, Array]) -> list[Entry]:
        """Return an `Entry` for each entry of the MLFs, with its name as the value."""
        names = arrays["names"].tobytes().decode().replace("\\", "/").split("\n")[:-1]
        file_of = np.searchsorted(arrays["entries"], np.arange(len(names)), "right").tolist()
        entries = [
            Entry(self.files[number], line, key_of(name).removeprefix(_ANY_FOLDER), name)
            for number, line, name in zip(file_of, arrays["line"].tolist(), names, strict=True)
        ]
        if self.unigram_file:
            # The high bits of an address are the entry's number.
            word_counts = np.bincount(arrays["word_starts"] >> 32, minlength=len(entries))
            if not word_counts.all():
                entry = entries[int(word_counts.argmin())]
                raise entry.error(f"{quoted(entry.value)} has no word, which a unigram calls for")
        return list(without_repeats(entries))

    def _matched(self, entries: Sequence[Entry]) -> tuple[pa.Array, Array]:
        """Return the column's keys, and for each the place of its entry.

        An entry whose name begins with `*/` appears under every key of the other datasets that it
        matches. An entry that matches none keeps its own key.
        """
        exact = {entry.key: place for place, entry in enumerate(entries)}
        wild_keys = [entry.key for entry in entries if entry.value.startswith(_ANY_FOLDER)]
        wild = {key: exact[key] for key in wild_keys}
        depths = sorted({key.count("/") + 1 for key in wild}, reverse=True)

        def place_of(key: str) -> int | None:
            """An exact match wins, and after it the longest end of the key's path."""
            if key in exact:
                return exact[key]
            parts = key.split("/")
            for depth in depths:
                tail = "/".join(parts[-depth:])
                if tail in wild:
                    return wild[tail]
            return None

        found: dict[str, int] = {}
        for wanted in self.wanted_keys:
            for key in wanted.to_pylist():
                if (place := place_of(key)) is not None:
                    found[key] = place
        used = set(found.values())
        found |= {key: place for key, place in exact.items() if place not in used}
        keys = sorted(found, key=lambda key: found[key])
        return key_array(keys), np.array([found[key] for key in keys], np.int64)


@dataclass(frozen=True, eq=False)
class _LabelRuns(RangeReader):
    """Reads class ids. Each holds from its address in `starts` up to the next, or for no frame."""

    starts: Array
    labels: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        first = addresses(sequence, start)
        if length.max() == 1:
            order = np.argsort(first)  # Neighbouring searches share what the processor has cached.
            run = np.searchsorted(self.starts, first[order], "right") - 1
            out[target[order]] = self.labels[run]
            return
        # List the runs that each range touches. `owner` says which range a listed run is for.
        first_run = np.searchsorted(self.starts, first, "right") - 1
        owner, place = expand_runs(np.searchsorted(self.starts, first + length) - first_run)
        run = first_run[owner] + place
        # With the ranges laid end to end, each label repeats until the next run begins.
        offsets = offsets_of(length)
        begins = offsets[owner] + np.maximum(self.starts[run] - first[owner], 0)
        labels = self.labels[run].repeat(np.diff(begins, append=offsets[-1]))
        copy_ranges(labels, offsets[:-1], length, out, target)


@dataclass(frozen=True, eq=False)
class _Marks(RangeReader):
    """Reads `marks` at the addresses `starts`, and 0 elsewhere. On one frame, the last wins."""

    starts: Array
    marks: Array

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        wanted = addresses(sequence, start)[owner] + step
        places = target[owner] + step
        stop = np.searchsorted(self.starts, wanted, "right")
        is_marked = stop > np.searchsorted(self.starts, wanted)
        out[places] = 0
        out[places[is_marked]] = self.marks[stop[is_marked] - 1]


@dataclass(frozen=True, eq=False)
class _LabelVectors(RangeReader):
    """Reads each class id as its row of `targets` or, without those, as a one-hot vector."""

    ids: RangeReader
    targets: Array | None

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        owner, step = expand_runs(length)
        places = target[owner] + step
        ids = np.empty(len(step), np.int32)
        self.ids.read(sequence, start, length, ids, offsets_of(length)[:-1])
        if self.targets is None:
            out[places] = 0
            out[places, ids] = 1
        else:
            out[places] = self.targets[ids]
