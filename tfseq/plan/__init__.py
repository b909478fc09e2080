"""From lengths to batches: a pure function of lengths, options, seed and epoch."""
