"""How long a corpus's examples last, for the report."""

from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.columns import Column
from tfseq.corpus.join import Corpus

SECONDS_PER_HOUR = 3600


def hours_of(corpus: Corpus, examples: Array) -> float | None:
    """Return the hours of some examples, in the first dataset whose steps have a duration.

    They are given by id or by a mask. The result is None if there is no such dataset.
    """
    column = _timed_column(corpus)
    if column is None:
        return None
    assert column.lengths is not None
    lengths = column.lengths[examples]
    if column.keys is not None and corpus.join.skipped:
        # Where the dataset lacks an utterance, the join has put another one in its place.
        lengths = lengths[np.asarray(pc.equal(column.keys, corpus.join.keys))[examples]]
    return hours_in(corpus, {column.name: int(lengths.sum(dtype=np.int64))})


def hours_in(corpus: Corpus, steps: Mapping[str, int]) -> float | None:
    """Return the same for examples that have so many steps in each dataset."""
    column = _timed_column(corpus)
    if column is None:
        return None
    assert column.steps_per_second is not None
    return steps[column.name] / column.steps_per_second / SECONDS_PER_HOUR


def _timed_column(corpus: Corpus) -> Column | None:
    return next((each for each in corpus.columns.values() if each.steps_per_second), None)
