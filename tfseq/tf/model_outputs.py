"""Turning what a model returns for a batch into NumPy arrays whose first axis is the row."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array


def as_arrays(outputs: object) -> Any:
    """Return the same dicts, tuples and lists, with a NumPy array in place of each output.

    A ragged tensor, and a list that holds no array, become an object array with an entry for each
    row. Such a list is what generation gives: strings, lists of ids, or dicts of them.
    """
    if isinstance(outputs, tf.RaggedTensor):
        return _object_array(outputs.numpy())
    if isinstance(outputs, list) and not any(map(_is_array, tf.nest.flatten(outputs))):
        return _object_array(outputs)
    if isinstance(outputs, Mapping):
        by_key = {key: as_arrays(value) for key, value in outputs.items()}
        # Subclasses such as Hugging Face's outputs also offer their entries as attributes.
        return type(outputs)(by_key.items()) if isinstance(outputs, OrderedDict) else by_key
    if isinstance(outputs, list | tuple):
        parts = [as_arrays(part) for part in outputs]
        return outputs._make(parts) if hasattr(outputs, "_make") else type(outputs)(parts)
    return as_array(outputs)


def as_array(output: Any) -> Array:
    """Return a tensor of any framework as a NumPy array."""
    if hasattr(output, "detach"):  # PyTorch's may hold gradients, or be on a GPU
        output = output.detach().cpu()
    return np.asarray(output)


def _is_array(leaf: object) -> bool:
    return len(getattr(leaf, "shape", ())) > 0


def _object_array(entries: Iterable[object]) -> Array:
    return np.fromiter(entries, object)
