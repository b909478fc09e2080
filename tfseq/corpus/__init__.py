"""Datasets as random-access columns, aligned into one corpus."""
