"""Filling padded arrays from segments and columns, a block of batches at a time."""
