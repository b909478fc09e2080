"""RETURNN's chunking: cutting examples into ranges, which may overlap or leave gaps."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import Section, is_integer, read_by_dataset
from tfseq.plan.segments import Items

Context = Mapping[str, tuple[int, int]]  # by column, the steps added on the left and the right

_MOST_CHUNKS = 2**32


@dataclass(frozen=True, eq=False)
class Chunks:
    """The result of cutting all examples."""

    items: Items  # the chunks, in stored order
    counts: Array  # how many chunks each example has
    is_cut: Array  # which examples have steps that are in no chunk


@dataclass(frozen=True)
class Chunking:
    """Each column is cut into chunks of its size, and a new one starts after each of its steps.

    A chunk after the first is made only while more than `least` steps remain. A plain number
    there refers to the reference column, whose length also decides the number of chunks.
    """

    sizes: Mapping[str, int]
    steps: Mapping[str, int]
    least: Mapping[str, int] | int = 0

    @property
    def is_uniform(self) -> bool:
        """True if all columns have the same size and the same step."""
        return len({(self.sizes[name], self.steps[name]) for name in self.sizes}) == 1

    def apply(self, examples: Items) -> Chunks:
        """Cut every example."""
        # Sizes and steps need not fit the lengths' int32.
        wide = {name: lengths.astype(np.int64) for name, lengths in examples.lengths.items()}
        examples = replace(examples, lengths=wide)
        reference = _reference_column(self.steps)
        if not self.steps[reference]:
            reference = min(name for name, step in self.steps.items() if step)
        sliced = {name: self._is_sliced(examples, name, reference) for name in self.steps}
        counts = -(-examples.lengths[reference] // self.steps[reference])
        limits = self.least if isinstance(self.least, Mapping) else {reference: self.least}
        for name, least in limits.items():
            usable = examples.lengths[name] - least
            allowed = np.maximum(-(-usable // max(self.steps[name], 1)), 1)
            counts = np.where(sliced[name], np.minimum(counts, allowed), counts)
        if (total := int(counts.sum())) > _MOST_CHUNKS:
            raise HParamsError(
                f"Hparam 'chunking' makes {total:,} chunks, and the limit is {_MOST_CHUNKS:,}; "
                "raise its step"
            )

        example, number = expand_runs(counts)
        starts, lengths = {}, {}
        is_cut = np.zeros(len(examples), bool)
        for name, step in self.steps.items():
            whole, size = examples.lengths[name], self.sizes[name]
            starts[name] = np.where(sliced[name][example], number * step, 0)
            lengths[name] = np.minimum(whole[example] - starts[name], size)
            covered = (counts - 1) * min(size, step) + np.minimum(whole - (counts - 1) * step, size)
            is_cut |= sliced[name] & (covered < whole)
        items = replace(examples, example=examples.example[example], lengths=lengths, starts=starts)
        return Chunks(items, counts, is_cut)

    def _is_sliced(self, examples: Items, name: str, reference: str) -> Array:
        """Return in which examples the column `name` is cut.

        In the others it has one step or none, like a label for the whole example, and every chunk
        gets all of it. A column that is cut must give as many chunks as the reference column.
        """
        lengths, step = examples.lengths[name], self.steps[name]
        base, base_step = examples.lengths[reference], self.steps[reference]
        is_alike = (lengths == base) & (step == base_step)
        is_sliced = is_alike | (lengths > 1)
        fits = is_alike
        if step not in (0, base_step):
            fits = -(-lengths // step) == -(-base // base_step)
        if (is_bad := is_sliced & ~fits).any():
            place = int(is_bad.argmax())
            raise DataError(
                f"Hparam 'chunking' cannot cut example {examples.example[place]}: {quoted(name)} "
                f"has length {lengths[place]} and step {step}, but {quoted(reference)} has length "
                f"{base[place]} and step {base_step}. Rates that differ need a size for each "
                "dataset."
            )
        return is_sliced


def asks_for_chunks(hparams: Section) -> bool:
    """Return False if `chunking` is unset or has a size of 0, which is RETURNN's way to say so."""
    value = hparams["chunking"]
    return value not in (None, 0, {}) and not re.fullmatch(r"0(:\d+)?", str(value))


def read_chunking(hparams: Section, names: Sequence[str]) -> Chunking | None:
    """Read `chunking` and `min_chunk_size` for the datasets `names`."""
    if not asks_for_chunks(hparams):
        return None
    size, step = _size_and_step(hparams)
    sizes = read_by_dataset(Section({"chunking": size}), "chunking", names, 1, ignores_others=True)
    steps = read_by_dataset(Section({"chunking": step}), "chunking", names, 0, ignores_others=True)
    if not any(steps.values()):
        raise hparams.error("chunking", "needs a step above 0")
    if isinstance(hparams["min_chunk_size"], Mapping):
        least = read_by_dataset(hparams, "min_chunk_size", names, 0, ignores_others=True)
        return Chunking(sizes, steps, least)
    return Chunking(sizes, steps, hparams.optional_integer("min_chunk_size", 0) or 0)


def _size_and_step(hparams: Section) -> tuple[object, object]:
    """Split `chunking` in two. A step that is missing or 0 is the size."""
    value = hparams["chunking"]
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,99}(:[0-9]{1,99})?", value):
        value = [int(part) for part in value.split(":")]
    parts = value if isinstance(value, list | tuple) and value else [value]
    size = parts[0]
    step = parts[1] if len(parts) > 1 else None
    if step is None or (is_integer(step, 0) and step == 0):
        step = size
    is_by_dataset = isinstance(size, Mapping)
    if len(parts) > 2 or isinstance(size, str) or is_by_dataset != isinstance(step, Mapping):
        raise hparams.must_be(
            "chunking", 'like 10, "10:5", [10, 5], or one or two dicts by dataset'
        )
    if is_by_dataset and set(size) != set(step):
        raise hparams.error("chunking", "must name the same datasets in its sizes and its steps")
    return size, step


def read_context(hparams: Section, names: Sequence[str]) -> Context:
    """Read `chunk_context`, which is [left, right] or the width of a window around each step."""

    def by_dataset(value: object) -> dict[str, int]:
        section = Section({"chunk_context": value})
        if not isinstance(value, Mapping):
            return {_reference_column(names): section.integer("chunk_context", 0)}
        return read_by_dataset(section, "chunk_context", names, 0, complete=False) if value else {}

    value = hparams["chunk_context"]
    if value is None:
        return {}
    if isinstance(value, list | tuple) and len(value) == 2:
        left, right = map(by_dataset, value)
        return {name: (left.get(name, 0), right.get(name, 0)) for name in left | right}
    return {name: (max(width - 1, 0) // 2, width // 2) for name, width in by_dataset(value).items()}


def _reference_column(names: Collection[str]) -> str:
    """Return the column that a plain number refers to in RETURNN."""
    return "data" if "data" in names else min(names)
