"""Reading waveforms at the speeds that the plan has drawn."""

from dataclasses import replace
from functools import partial

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Sequences
from tfseq.corpus.resampling import resampled, speed_ratio
from tfseq.gather.block import Runs


def read_at_speeds(runs: Runs, speeds: Array, sequences: Sequences, out: Array) -> None:
    """Write the runs into `out`. Their starts and lengths count samples at each run's speed."""
    is_changed = speeds != 1
    replace(runs, length=np.where(is_changed, 0, runs.length)).read(sequences, out)
    by_channel = out[:, None] if out.ndim == 1 else out
    for run in np.flatnonzero(is_changed & (runs.length > 0)).tolist():
        start, length, target = (int(each[run]) for each in (runs.start, runs.length, runs.target))
        ratio = speed_ratio(float(speeds[run]))
        read = partial(_samples, sequences, int(runs.sequence[run]))
        samples = resampled(read, ratio.numerator, ratio.denominator, start, length)
        by_channel[target : target + length] = samples


def _samples(sequences: Sequences, number: int, low: int, high: int) -> Array:
    """A range of one sequence as [samples, channels]. It may end past the sequence."""
    count = max(min(high, int(sequences.lengths[number])) - low, 0)
    values, [first] = sequences.ranges(np.array([number]), np.array([low]), np.array([count]))
    samples = values[first : first + count]
    return samples[:, None] if samples.ndim == 1 else samples
