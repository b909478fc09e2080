"""The encoder: raw values to the arrays that training saw, without a corpus.

An `Input` (inputs.py, and a module for each kind in kinds/) makes a column of one dataset's values.
The `Encoder` (encoder.py) gathers the columns into one batch with the engine's own outputs, and
runs the transformations that apply outside training (transformations.py). parts.py takes the
parts of an encoder from a builder's route, and saving.py from a folder (folder.py).
"""
