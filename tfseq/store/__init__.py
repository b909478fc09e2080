"""Keeping prepared data between runs."""
