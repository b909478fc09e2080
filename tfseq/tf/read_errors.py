"""Turns damage that TensorFlow meets while it reads a batch back into a `DataError`.

TensorFlow wraps every error in one of its own, whose message begins with the names of iterators.
Only Python code that iterates can undo that, so errors inside a `tf.function` stay as they are.
"""

import re

import tensorflow as tf

from tfseq.errors import DataError, printable

_PREAMBLE = re.compile(r"(\{\{.*?\}\} |Error in user-defined function .*? Iterator::\S+ +)*")
# How the cause begins if tfseq's Python code found the damage, or one of its checks in the graph.
_FOUND_IN_PYTHON = re.compile(r"DataError: (.*)")
_FOUND_IN_GRAPH = re.compile(r"assertion failed: \[(.*)\]")
_PARSING_OP = re.compile(r"\[\[.*(Parse\w*Example|Decode(Image|Png|Jpeg))")


class InvalidDataError(tf.errors.InvalidArgumentError, DataError):
    """A `DataError` that programs can also catch as the error that TensorFlow raised."""


class LostDataError(tf.errors.DataLossError, DataError):
    """The same for a file that one of TensorFlow's own readers found damaged."""


def raise_if_damage(error: tf.errors.OpError) -> None:
    """Raise a `DataError` of the cause alone, unless the error is not about the data."""
    first_line = _PREAMBLE.sub("", error.message, count=1).partition("\n")[0]
    cause = printable(first_line.partition(" [Op:")[0])
    if isinstance(error, tf.errors.DataLossError):
        raise LostDataError(error.node_def, error.op, cause) from None
    if not isinstance(error, tf.errors.InvalidArgumentError):
        return
    if found := _FOUND_IN_PYTHON.match(cause) or _FOUND_IN_GRAPH.match(cause):
        raise InvalidDataError(error.node_def, error.op, found[1]) from None
    if _PARSING_OP.search(error.message):
        cause = cause.removeprefix("Name: <unknown>, ")
        raise InvalidDataError(error.node_def, error.op, cause) from None
