"""How long a corpus's examples last, for the report."""

import numpy as np
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.corpus.join import Corpus

SECONDS_PER_HOUR = 3600


def hours_of(corpus: Corpus, mask: Array) -> float | None:
    """Return the hours of a mask's examples, in the first dataset whose steps have a duration.

    The result is None if there is no such dataset.
    """
    column = next((each for each in corpus.columns.values() if each.steps_per_second), None)
    if column is None:
        return None
    assert column.lengths is not None
    assert column.steps_per_second is not None
    if column.keys is not None and corpus.join.skipped:
        # Where the dataset lacks an utterance, the join has put another one in its place.
        mask = mask & np.asarray(pc.equal(column.keys, corpus.join.keys))
    steps = int(column.lengths.sum(dtype=np.int64, where=mask))
    return steps / column.steps_per_second / SECONDS_PER_HOUR
