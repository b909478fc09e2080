"""Drawing lengths, and where a batch's examples lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.errors import import_extra, printable
from tfseq.plan.segments import Plan, Segments

_PADDING_COLOUR = "#e4e4e4"

_MOST_CELLS = 2000  # along an axis; a picture has no more pixels

# Matplotlib's "tab20" has two greys, which would pass for padding.
_COLOURS = np.array([*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19])


def plot(path: str, lengths: Mapping[str, Array], plan: Plan) -> None:
    """For each dataset, a histogram and the first batch."""
    figure = new_figure(11, 3.2 * len(lengths))
    grid = figure.subplots(len(lengths), 2, squeeze=False)
    for (name, own), (left, right) in zip(lengths.items(), grid, strict=True):
        longest = int(own.max(initial=0))
        left.hist(own, np.arange(-0.5, longest + 1 + longest // 80, 1 + longest // 80))
        left.set(xlabel="steps", ylabel="examples")
        left.set_title(f"{printable(name) or 'Dataset'}: lengths", parse_math=False)
        right.set(xlabel="step", ylabel="row", title="First batch; grey is padding")
        left.locator_params(integer=True)
        right.locator_params(integer=True)
        if len(plan):
            draw_batch(right, plan.segments(0, 1), name)
    figure.savefig(path)


def new_figure(width: float, height: float) -> Any:
    """A figure of so many inches, which needs no screen."""
    return import_extra("matplotlib.figure", "plot").Figure((width, height), layout="constrained")


def draw_batch(axes: Any, segments: Segments, name: str) -> None:
    """One batch of one dataset, with a colour for each example."""
    span = segments.spans[name]
    rows, width = int(segments.shapes.rows[0]), max(int(segments.shapes.widths[name][0]), 1)
    stride = -(-width // _MOST_CELLS)
    first, stop = (-(-steps // stride) for steps in (span.offset, span.offset + span.length))
    segment, cell = expand_runs(stop - first)
    picture = np.full((rows, -(-width // stride)), np.nan)
    colours = _COLOURS[segments.example % len(_COLOURS)]
    picture[segments.row[segment], first[segment] + cell] = colours[segment]
    colour_map = import_extra("matplotlib", "plot").colormaps["tab20"]
    style = {"cmap": colour_map.with_extremes(bad=_PADDING_COLOUR), "vmin": -0.5, "vmax": 19.5}
    axes.imshow(
        picture, extent=(0, width, rows, 0), aspect="auto", interpolation="nearest", **style
    )
