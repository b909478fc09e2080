"""Times tfseq and its baselines in one run: `python -m benchmarks`."""
