"""The kinds of column that datasets are read into, and aligning columns into one corpus."""
