"""The interfaces of other programs, built on tfseq's builders.

These are Texar's iterators and pipeline helpers, input functions for estimators, ESPnet's batch
sampler, and a queue of batches that another thread fills.
"""
