"""Corpus, plan and gather together: batches as NumPy arrays, without TensorFlow."""
