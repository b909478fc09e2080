"""Feeding training loops."""
