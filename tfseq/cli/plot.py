"""The picture of `tfseq inspect --plot`: the examples' lengths, and where they lie in a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array, expand_runs
from tfseq.errors import import_extra, printable
from tfseq.plan.segments import Plan, Segments

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BINS = 80
_MOST_CELLS = 2000  # along a row; a picture has no more pixels

_PADDING_COLOUR = "#e4e4e4"

# Indices into Matplotlib's "tab20", the dark ones first. Its two greys would pass for padding.
_COLOURS = np.array([*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19])


def plot(path: str, lengths_by_name: Mapping[str, Array], plan: Plan) -> None:
    """Save a picture with a histogram of lengths and the first batch, for each dataset."""
    figure = new_figure(11, 3.2 * len(lengths_by_name))
    grid = figure.subplots(len(lengths_by_name), 2, squeeze=False)
    for (name, lengths), (left, right) in zip(lengths_by_name.items(), grid, strict=True):
        longest = int(lengths.max(initial=0))
        bin_width = 1 + longest // _MOST_BINS
        left.hist(lengths, np.arange(-0.5, longest + bin_width, bin_width))
        left.set(xlabel="steps", ylabel="examples")
        left.set_title(f"{printable(name) or 'Dataset'}: lengths", parse_math=False)
        right.set(xlabel="step", ylabel="row", title="First batch; grey is padding")
        left.locator_params(integer=True)
        right.locator_params(integer=True)
        if len(plan):
            draw_batch(right, plan.segments(0, 1), name)
    figure.savefig(path)


def new_figure(width: float, height: float) -> Figure:
    """A figure of so many inches, which needs no screen."""
    return import_extra("matplotlib.figure", "plot").Figure((width, height), layout="constrained")


def draw_batch(axes: Axes, segments: Segments, name: str) -> None:
    """Draw the named dataset in the one batch of `segments`, with a colour for each example."""
    span = segments.spans[name]
    rows = int(segments.shapes.rows[0])
    # A row of span corruption is drawn intact, and so wider than its batch is.
    width = max(
        int(segments.shapes.widths[name][0]), int((span.offset + span.length).max(initial=1))
    )
    steps_per_cell = -(-width // _MOST_CELLS)  # these divisions round up
    first_cell = -(-span.offset // steps_per_cell)
    stop_cell = -(-(span.offset + span.length) // steps_per_cell)
    picture = np.full((rows, -(-width // steps_per_cell)), np.nan)
    segment, cell = expand_runs(stop_cell - first_cell)
    colours = _COLOURS[segments.example % len(_COLOURS)]
    picture[segments.row[segment], first_cell[segment] + cell] = colours[segment]
    colour_map = import_extra("matplotlib", "plot").colormaps["tab20"]
    style = {"cmap": colour_map.with_extremes(bad=_PADDING_COLOUR), "vmin": -0.5, "vmax": 19.5}
    axes.imshow(
        picture, extent=(0, width, rows, 0), aspect="auto", interpolation="nearest", **style
    )
