"""The hparam `aligned_with`: datasets that have one step for each step of another.

Such datasets are read uncut, so that their steps can be compared. `aligned` then gives them all
the same lengths. The planner sees nothing but lengths, so it chunks and packs them alike.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayColumn, ArraySource
from tfseq.corpus.columns import Column, Kind, Sequences, Source
from tfseq.corpus.text import TextColumn
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Section

_KEY = "aligned_with"


@dataclass(frozen=True)
class StepGroup:
    """A dataset, which comes first in `sources`, and all that are aligned with it."""

    sources: tuple[Source, ...]

    @property
    def opens(self) -> bool:
        """True if any of the datasets has a marker before its steps."""
        return any(source.opening for source in self.sources)

    @property
    def closes(self) -> bool:
        """True if any of the datasets has a marker after its steps."""
        return any(source.closing for source in self.sources)

    def mismatches(self, columns: Mapping[str, Column]) -> Iterator[tuple[Column, Column, Array]]:
        """Yield each aligned column, the one that it names, and a mask of where they differ."""
        lead, *others = (columns[source.name] for source in self.sources)
        for other in others:
            differs = steps_of(other) != steps_of(lead)
            for column in (lead, other):
                for key in ("on_null", "preprocess"):  # what these drop has no steps to compare
                    differs &= ~column.rejected.get(column.source.hparam_path(key), np.False_)
            yield other, lead, differs

    def aligned(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """The group's columns, cut at the lowest limit, and with markers in the same places."""
        members = {source.name: columns[source.name] for source in self.sources}
        # Only a mismatch, which is dropped, has more steps in one column than in another.
        whole = steps = np.minimum.reduce([steps_of(column) for column in members.values()])
        cut = {}
        for source in self.sources:
            if source.truncate_at is not None:
                steps = np.minimum(steps, source.truncate_at)
                cut[source.hparam_path("max_seq_length")] = whole > source.truncate_at
        markers = self.opens + self.closes
        lengths = steps + markers
        width = next((fixed + markers for fixed in self._fixed_steps().values()), None)
        skipped = whole - steps if any(source.truncates_left for source in self.sources) else None
        for column in members.values():
            cut = {**column.cut, **cut}
        return {
            name: self._fitted(replace(column, cut=cut, fixed_width=width), lengths, skipped)
            for name, column in members.items()
        }

    def check(self) -> None:
        """Refuse hparams under which the steps cannot stay opposite each other."""
        for source in self.sources:
            if len(source.opening) > 1 or len(source.closing) > 1:
                why = "it adds several markers on one side; set 'bos_token' and 'eos_token' to ''"
                raise self._refusal(source.hparam_path("tokenizer"), why)
            is_stacked = isinstance(source, ArraySource) and source.stacking is not None
            if is_stacked and (self.opens or self.closes):
                why = "a marker has no neighbours; set 'bos_token' and 'eos_token' to ''"
                raise self._refusal(source.hparam_path("stack_frames"), why)
        fixed_steps = self._fixed_steps()
        if len(set(fixed_steps.values())) > 1:
            why = "the datasets are padded to different lengths"
            raise self._refusal(max(fixed_steps), why)

    def check_chunks(self, sizes: Mapping[str, int], steps: Mapping[str, int]) -> None:
        """Refuse a `chunking` whose sizes or steps, given by dataset, differ within the group."""
        if len({(sizes[source.name], steps[source.name]) for source in self.sources}) > 1:
            raise self._refusal("chunking", "it gives the datasets different sizes or steps")

    def _fixed_steps(self) -> dict[str, int]:
        """The steps, without markers, to which each `pad_to_max_seq_length` pads."""
        return {
            source.hparam_path("pad_to_max_seq_length"): source.fixed_width - _markers_of(source)
            for source in self.sources
            if source.fixed_width is not None
        }

    def _fitted(self, column: Column, lengths: Array, skipped: Array | None) -> Column:
        """The column with these lengths, and its pad value for each marker that it lacks.

        `skipped` are the steps that each example loses at its start.
        """

        def fit(sequences: Sequences) -> Sequences:
            if skipped is not None:
                sequences = sequences.starting_later(skipped)
            first, last = sequences.first, sequences.last
            if self.opens and first is None:
                first = sequences.pad
            if self.closes and last is None:
                last = sequences.pad
            return replace(sequences, lengths=lengths, first=first, last=last)

        column = replace(column, lengths=lengths)
        if isinstance(column, TextColumn):
            return replace(column, ids=fit(column.ids), codes=fit(column.codes))
        assert isinstance(column, ArrayColumn)
        extras = {suffix: fit(extra) for suffix, extra in column.extras.items()}
        return replace(column, sequences=fit(column.sequences), extras=extras)

    def _refusal(self, hparam_path: str, why: str) -> HParamsError:
        aligned_with = self.sources[1].hparam_path(_KEY)
        return HParamsError(
            f"Hparam '{hparam_path}' cannot be combined with '{aligned_with}': {why}"
        )


def step_groups(sources: Sequence[Source]) -> list[StepGroup]:
    """Check every `aligned_with`, and return a group for each dataset that one of them names."""
    by_name = {source.name: source for source in sources}
    members: dict[str, list[Source]] = {}
    for source in sources:
        if source.aligned_with is None:
            continue
        dataset = Section({_KEY: source.aligned_with}, source.hparam)
        if not has_steps(source):
            raise dataset.error(_KEY, "is only for text without utterances, and array sequences")
        names = [other.name for other in sources if has_steps(other) and other is not source]
        if not names:
            raise dataset.error(_KEY, "needs another dataset of text or of array sequences")
        lead = by_name[dataset.choice(_KEY, names)]
        if lead.aligned_with is not None:
            problem = f"names {quoted(lead.name)}, which is aligned with another dataset itself"
            raise dataset.error(_KEY, f"{problem}; let all of them name the same one")
        members.setdefault(lead.name, [lead]).append(source)
    groups = [StepGroup(tuple(group)) for group in members.values()]
    for group in groups:
        group.check()
    return groups


def left_uncut(sources: Sequence[Source], groups: Sequence[StepGroup]) -> list[Source]:
    """The sources to read. Those of a group do not truncate, since the group does it later."""
    names = {source.name for group in groups for source in group.sources}
    return [replace(s, truncate_at=None) if s.name in names else s for s in sources]


def has_steps(source: Source) -> bool:
    """True if its files hold one sequence of steps for each example."""
    if isinstance(source, ArraySource):
        return source.is_sequence
    return source.kind is Kind.SEQUENCE


def steps_of(column: Column) -> Array:
    """The length of each example without its markers."""
    assert column.lengths is not None
    assert isinstance(column, TextColumn | ArrayColumn)
    sequences = column.ids if isinstance(column, TextColumn) else column.sequences
    # A pad value opposite another dataset's marker counts as a marker too.
    before = len(column.source.opening) or sequences.first is not None
    after = len(column.source.closing) or sequences.last is not None
    return column.lengths - (before + after)


def _markers_of(source: Source) -> int:
    return len(source.opening) + len(source.closing)
