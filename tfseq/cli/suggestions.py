"""Batchings worth trying on a corpus, each planned to find what it would really pad."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tfseq.builders import defaults
from tfseq.builders.planned_report import planned_report
from tfseq.builders.steps import read_steps
from tfseq.corpus.aligned import Corpus
from tfseq.errors import DataError, HParamsError
from tfseq.hparams.section import Section
from tfseq.plan.planner import Planner
from tfseq.plan.shuffling import Shuffling

_BUCKETS, _SHAPES = 8, 16


def suggestions(corpus: Corpus, planner: Planner, by: list[str]) -> Iterator[dict[str, Any]]:
    """Hparams for batches of about the present size. `by` names the datasets that pick a bucket."""
    if not (by and len(planner.items) and len(planner.plan(0)) and planner.layout.has_time_axis):
        return
    sources = [column.source for column in corpus.columns.values()]
    for hparams in _candidates(planner, by):
        top = Section(defaults.top_level("") | defaults.buckets() | hparams)
        with suppress(HParamsError, DataError):  # such a batching does not take this corpus
            batching = read_steps(top, sources, by).batching
            steps = planner.steps.for_evaluation(Shuffling(True), batching)
            report = planned_report(corpus, Planner(corpus, replace(steps, seed=0)), [], "", 0)
            figures = {"batches": report.batches, "shapes": report.distinct_shapes}
            yield {"hparams": hparams, "padding": report.padding, **figures}


def _candidates(planner: Planner, by: list[str]) -> Iterator[dict[str, Any]]:
    items, batches = planner.items, len(planner.plan(0)) * planner.schedule.parts
    longest, rows = _power_of_two(items.longest().max()), -(-len(items) // batches)
    budget = max(_power_of_two(items.longest().sum() // batches), longest)
    shares = np.arange(1, _BUCKETS) / _BUCKETS
    boundaries = np.unique(np.quantile(items.longest(by), shares).astype(int) + 1)
    yield {"batch_size": rows, "bucket_boundaries": boundaries.tolist()}
    yield {"batching": {"type": "tokens", "max_tokens": budget}}
    yield {"batching": {"type": "tokens", "max_tokens": budget, "num_shapes": _SHAPES}}
    if not (planner.chunks or planner.steps.context):
        yield {"batch_size": budget // longest, "batching": {"type": "packed", "length": longest}}


def _power_of_two(least: Any) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()
