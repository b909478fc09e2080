"""What the benchmark of portable corpora measures in fresh processes, without TensorFlow."""

import time
from dataclasses import replace
from itertools import islice

import numpy as np

import tfseq
from tfseq.arrays import LazyArray, identity, offsets_of
from tfseq.plan.histogram import Histogram
from tfseq.plan.histogram_planner import HistogramPlanner
from tfseq.plan.selection import all_examples
from tfseq.store.length_index import LengthIndex

_PLANNED_BATCHES = 200
_COLD_SECONDS = 3


def places_in(count):
    """The first step of an epoch, one in the middle, and the last."""
    return 0, count // 2, count - 1


def read_epochs(hparams, batches):
    """Read so many batches from the start, middle and end of as many epochs as a planner holds."""
    data = tfseq.build(hparams)
    for epoch in range(3):
        start = epoch * max(data.num_batches(epoch) - batches, 0) // 2
        for _ in islice(data.batches(epoch, start), batches):
            pass


def read_cold(hparams):
    """The seconds to the first batch, and the tokens a second during the next few seconds."""
    began = time.perf_counter()
    batches = iter(tfseq.build(hparams).batches())
    next(batches)
    first, tokens = time.perf_counter(), 0
    for batch in batches:
        tokens += sum(int(batch[key].sum()) for key in batch if key.endswith("length"))
        if time.perf_counter() > first + _COLD_SECONDS:
            break
    return first - began, tokens / (time.perf_counter() - first)


def plan_without_disk(hparams, classes_file, rounds):
    """Plan an index's classes by the options of `hparams`, at each of the three places in an epoch.

    Returns the slowest place's seconds from the histogram to a batch, and its segments a second.
    """
    model = tfseq.build(hparams).route.planner
    corpus, options = model.corpus, model.options
    index, examples = _imagined(corpus, np.load(classes_file, mmap_mode="r"))

    def measure(place):
        began = time.perf_counter()
        histogram = Histogram.of(corpus, index, options.selection, options.batching.distinctions)
        plan = HistogramPlanner(corpus, options, replace(histogram, examples=examples)).plan(1)
        step = places_in(len(plan))[place]
        plan.segments(step, step + 1)
        ready, first = time.perf_counter(), max(min(step, len(plan) - _PLANNED_BATCHES), 0)
        segments = plan.segments(first, min(first + _PLANNED_BATCHES, len(plan)))
        return ready - began, len(segments.example) / (time.perf_counter() - ready)

    figures = np.median([[measure(place) for place in range(3)] for _ in range(rounds)], axis=0)
    return figures[:, 0].max(), figures[:, 1].min()


def _imagined(model, records):
    """The index and the examples of a corpus like `model`, but with these classes.

    They are sorted by class, so that their ids and lengths need no disk.
    """
    bounds = offsets_of(records["@count"])
    size = int(bounds[-1])

    def by_id(of_class):
        return LazyArray(size, int, lambda ids: of_class[np.searchsorted(bounds, ids, "right") - 1])

    lengths = {name: by_id(records[f"steps:{name}"]) for name in model.columns}
    examples = replace(all_examples(model), example=identity(size), lengths=lengths)
    return LengthIndex(np.asarray(records), identity(size)), examples
