"""`speed_factors` and crops: the augmentations that change lengths, and so belong to the plan.

This module says which datasets they change and what they cannot be combined with.
`plan/varied.py` draws them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Column, Kind, Source
from tfseq.corpus.join import Corpus
from tfseq.corpus.resampling import length_at_speed
from tfseq.corpus.text import TextColumn
from tfseq.errors import HParamsError
from tfseq.plan.chunking import asks_for_chunks
from tfseq.plan.interfaces import POOL_KEY, PlanRequest

_BATCHINGS = ("examples", "tokens")


@dataclass(frozen=True)
class Variation:
    """The speeds and the crop of some datasets, which those aligned with them share.

    Attributes:
        names: The datasets whose hparams ask for them.
        hparam: The path of one of those hparams, for errors.
        speeds: The factors to draw from. It is empty if the speed never changes.
        crop_length: The most steps that an example keeps, or None.
    """

    names: tuple[str, ...]
    hparam: str
    speeds: tuple[float, ...]
    crop_length: int | None

    def columns(self, corpus: Corpus) -> list[Column]:
        """Return the columns that vary, and refuse any other that would then no longer fit them."""
        lead = corpus.columns[self.names[0]]
        varied = [lead]
        for column in corpus.columns.values():
            source = column.source
            if column is lead or not (source.has_lengths or source.kind is Kind.BUNDLE):
                continue
            if column.name in self.names or _goes_step_by_step(column, lead, corpus):
                is_same_audio = column.metadata.get("sample_rate") == lead.steps_per_second
                if self.speeds and not (is_same_audio and _holds_plain_steps(source)):
                    raise self._refusal(source, "its steps are aligned, and cannot be resampled")
                varied.append(column)
            elif not source.is_unaligned:
                self._check_undeclared(column)
        return varied

    def _check_undeclared(self, column: Column) -> None:
        """A transcript suits any speed but no crop. Of arrays, nothing says what they are."""
        if self.crop_length is None and isinstance(column, TextColumn):
            return
        key = column.source.hparam_path("aligned_with")
        raise self._refusal(
            column.source,
            f"the two would no longer fit each other. If they go step by step, set '{key}' to "
            f"{self.names[0]!r}. If it holds for any part at any speed, set that to false",
        )

    def _refusal(self, source: Source, why: str) -> HParamsError:
        return HParamsError(f"Hparam '{self.hparam}' cannot be combined with {source}: {why}")


def fewest_steps(corpus: Corpus, name: str, variation: Variation | None) -> Array:
    """Return a length for each example of a column that it does not fall below in any epoch."""
    lengths = corpus.columns[name].lengths
    assert lengths is not None
    if variation is None or name not in [column.name for column in variation.columns(corpus)]:
        return lengths
    lengths = length_at_speed(lengths, max((1.0, *variation.speeds)))
    return lengths if variation.crop_length is None else np.minimum(lengths, variation.crop_length)


def read_variation(request: PlanRequest, sources: Sequence[Source]) -> Variation | None:
    """Return what the datasets ask for, or None if that is nothing or `training` is false."""
    askers = [source for source in sources if source.varied_by is not None]
    if not askers or not request.hparams["training"]:
        return None
    source, *others = askers
    hparam = source.hparam_path(source.varied_by or "")
    for other in others:  # the streams of a file all have their dataset's hparams
        if (other.speed_factors, other.crop_length) != (source.speed_factors, source.crop_length):
            raise HParamsError(
                f"An example has one speed and one crop, but '{source.hparam}' and "
                f"'{other.hparam}' ask for different ones. Set them on one dataset; those that are "
                "'aligned_with' it follow."
            )
    if source.crop_length is not None and source.crop_length >= (source.truncate_at or math.inf):
        raise HParamsError(
            f"Hparam '{source.hparam_path('crop_length')}' must be shorter than "
            f"'{source.hparam_path('max_seq_length')}', which truncates first"
        )
    conflicts = [f"'{key}'" for key in ("chunk_context", POOL_KEY) if request.hparams.is_set(key)]
    if asks_for_chunks(request.hparams):
        conflicts.append("'chunking'")
    if request.batching["type"] not in _BATCHINGS:
        conflicts.append(request.batching_name)
    if conflicts:
        raise HParamsError(
            f"Hparam '{hparam}' cannot be combined with {conflicts[0]}: it needs whole examples, "
            "batched by 'examples' or 'tokens'"
        )
    names = tuple(asker.name for asker in askers)
    return Variation(names, hparam, source.speed_factors, source.crop_length)


def _goes_step_by_step(column: Column, lead: Column, corpus: Corpus) -> bool:
    """True if `aligned_with`, `repeat_over` or `frame_aligned` ties the columns together."""
    first, second = (_followed(each, corpus) for each in (column, lead))
    are_frames = first.frames is not None and second.frames is not None
    return column.lengths is not None and (first is second or are_frames)


def _followed(column: Column, corpus: Corpus) -> Column:
    """The column whose steps this one follows, or else itself."""
    source = column.source
    if isinstance(source, ArraySource) and source.repeat_over is not None:
        return _followed(corpus.columns[source.repeat_over], corpus)
    return column if source.aligned_with is None else corpus.columns[source.aligned_with]


def _holds_plain_steps(source: Source) -> bool:
    return isinstance(source, ArraySource) and source.is_sequence and source.stacking is None
