"""Evaluation mode: what `training: false` makes of the other hparams."""

from collections.abc import Sequence
from dataclasses import replace

from tfseq.corpus.columns import Source
from tfseq.hparams.section import Section


def for_evaluation(hparams: Section, sources: Sequence[Source]) -> tuple[Section, Sequence[Source]]:
    """Return hparams and sources that give every example once, and in a steady order."""
    steady = {"shuffle": False, "allow_smaller_final_batch": True}
    return replace(hparams, values={**hparams.values, **steady}), sources
