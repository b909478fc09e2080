"""Draw the pictures of batching.md from real plans: python docs/draw_layouts.py"""

from pathlib import Path

import numpy as np

import tfseq
from tfseq.cli.plot import draw_batch, new_figure

LENGTHS = [6, 2, 3, 9, 4, 7, 2, 5, 8, 3, 11, 4, 2, 6]
LAYOUTS = {
    "examples": {"bucket_boundaries": [5]},
    "tokens": {"batching": {"type": "tokens", "max_tokens": 24}, "batch_size": 64},
    "packed": {"batching": {"type": "packed", "length": 12}, "batch_size": 2},
    "split": {"batching": {"type": "packed", "length": 12, "split": True}, "batch_size": 2},
    "frames": {"batching": {"type": "frames"}, "batch_size": 6, "shuffle": True},
    "slots": {"batching": {"type": "slots"}, "batch_size": 2},
    "bptt": {"batching": {"type": "bptt", "length": 4}},
    "espnet": {"batching": {"type": "espnet_sorted"}, "batch_size": 4},
    "chunks": {"chunking": "4:3", "batch_size": 4},
}
BATCHES = 4
MOST_STEPS = 12  # every picture is this wide, so that all have one scale

for name, hparams in LAYOUTS.items():
    dataset = {"data_type": "array", "arrays": [np.zeros(length) for length in LENGTHS]}
    settings = {"datasets": [dataset], "batch_size": 3, "shuffle": False, "seed": 0}
    plan = tfseq.MultiAlignedData(settings | hparams).route.planner.plan(0)
    shapes = plan.shapes[:BATCHES]
    figure = new_figure(7.5, 0.5 + 0.17 * shapes.rows.max())
    for step, axes in enumerate(figure.subplots(1, BATCHES)):
        axes.set_axis_off()
        if step < len(plan):
            draw_batch(axes, plan.segments(step, step + 1), "")
            rows, width = shapes.rows[step], shapes.widths[""][step]
            axes.hlines(range(rows + 1), 0, width, "white", linewidth=1.5)
            axes.vlines(range(width + 1), 0, rows, "white", linewidth=0.5)
            axes.set(xlim=(0, MOST_STEPS), ylim=(shapes.rows.max(), 0))
            axes.set_title(f"batch {step}", loc="left", fontsize=9)
    figure.savefig(Path(__file__).parent / "layouts" / f"{name}.png", metadata={"Software": None})
