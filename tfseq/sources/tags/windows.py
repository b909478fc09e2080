"""Laying a long text out as overlapping windows.

The windows are stored end to end, with the markers between them:

    a b c d e f   becomes   [CLS] a b c d [SEP] [CLS] c d e f [SEP]

All but the last are equally long, so the planner's chunking parts them again. The text stays one
example, for splits, other datasets and the report.
"""

from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, expand_runs, offsets_of


@dataclass(frozen=True, eq=False)
class Laid:
    """Where the tokens of some texts go. The outermost markers of a text get no place."""

    lengths: Array  # of each text, with the markers between its windows
    tokens: Array  # for each copy of a token, that token's place among those of all texts
    targets: Array  # and the copy's own place
    is_chosen: Array  # True for one copy of each token
    joints: Array  # where the markers between two windows start

    def spread(self, values: Array, between: list[int]) -> Array:
        """Return the new layout of a value for each copy, with `between` at each joint."""
        out = np.empty(int(self.lengths.sum()), values.dtype)
        out[self.targets] = values
        out[self.joints[:, None] + np.arange(len(between))] = between
        return out


@dataclass(frozen=True)
class Windows:
    """Windows of `size` tokens, each of which repeats the last `overlap` of the one before it."""

    size: int
    overlap: int

    def lay_out(self, lengths: Array, markers: int) -> Laid:
        """Place the tokens of texts of these lengths, leaving room for so many markers."""
        step = self.size - self.overlap
        counts = np.maximum(-(-(lengths.astype(np.int64) - self.overlap) // step), 1)
        text, number = expand_runs(counts)  # these and the next have an entry for each window
        sizes = np.minimum(lengths[text] - number * step, self.size)
        is_last = number + 1 == counts[text]
        bounds = offsets_of(sizes + np.where(is_last, 0, markers))

        window, place = expand_runs(sizes)
        # An overlap is halved, so that a token is chosen where it is further from the edge.
        half = self.overlap // 2
        is_early = (place < half) & (number > 0)[window]
        is_late = (place >= step + half) & ~is_last[window]
        return Laid(
            lengths=np.diff(bounds[offsets_of(counts)]),
            tokens=(offsets_of(lengths)[text] + number * step)[window] + place,
            targets=bounds[window] + place,
            is_chosen=~(is_early | is_late),
            joints=(bounds[:-1] + sizes)[~is_last],
        )
