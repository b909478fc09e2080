"""From lengths to batches: a pure function of lengths, options, seed and epoch.

Start with `planner.py`, which runs the steps, and `segments.py`, which defines what they produce.

Words used throughout:

- An *item* is what a batching takes: an example, or a chunk of one.
- A *sweep* is one pass over all examples. An *epoch* is a sweep, unless the schedule differs.
- A *window* is a part of an epoch's order that is planned on its own, to save memory.
- A *pass* is one iteration over a dataset, which may cover several epochs.
- A *rest* is a final batch that is not full.
- *Bounds* cut an array into runs: run `i` reaches from `bounds[i]` up to `bounds[i + 1]`.
"""
