"""Hyperparameters: merging them with defaults, checking them and loading them from files."""
