"""The ops that the iterators run in graph mode.

They are all made together with the iterator, since a `MonitoredSession` closes its graph to new
ops.
"""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import tensorflow as tf

from tfseq.errors import printable

Session: TypeAlias = tf.compat.v1.Session
_Name = TypeVar("_Name")

_v1 = tf.compat.v1.data


class SwitchingGraph:
    """One iterator, on which any of the datasets can be started. `next` is its next batch."""

    def __init__(self, datasets: Mapping[str, tf.data.Dataset]) -> None:
        iterator = _v1.Iterator.from_structure(**_common_structure(datasets))
        self._starts = {name: iterator.make_initializer(datasets[name]) for name in datasets}
        self.next = iterator.get_next()

    def start(self, sess: Session | None, name: str) -> None:
        """Make the iterator read a dataset from its start."""
        _required(sess).run(self._starts[name])


class FeedableGraph:
    """An iterator for each dataset. `next` is the next batch of the one that `handle` picks."""

    def __init__(self, datasets: Mapping[str, tf.data.Dataset]) -> None:
        self.handle = tf.compat.v1.placeholder(tf.string, (), name="handle")
        picked = _v1.Iterator.from_string_handle(self.handle, **_common_structure(datasets))
        self.next = picked.get_next()
        self._iterators = {name: _v1.make_initializable_iterator(d) for name, d in datasets.items()}
        self._handles = {name: self._iterators[name].string_handle() for name in datasets}

    def handle_of(self, sess: Session | None, name: str) -> bytes:
        """Return the value to feed to `handle` for a dataset."""
        return _required(sess).run(self._handles[name])

    def start(self, sess: Session | None, name: str) -> None:
        """Make a dataset's iterator read from the start."""
        _required(sess).run(self._iterators[name].initializer)


def is_graph_mode() -> bool:
    """Return True if ops go into a graph that a session will run."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def session_and_name(sess: Session | _Name, name: _Name) -> tuple[Session | None, _Name]:
    """Sort out the arguments of a method that may be given names in place of its session."""
    is_name = isinstance(sess, str | list | tuple)
    return (None, sess) if is_name else (sess, name)


def _required(sess: Session | None) -> Session:
    if sess is None:
        raise ValueError("In graph mode, pass the session as the first argument")
    return sess


def _common_structure(datasets: Mapping[str, tf.data.Dataset]) -> dict[str, object]:
    """An iterator's arguments: the types that all datasets have, and shapes that fit them all."""
    (first_name, first), *others = datasets.items()
    types = _v1.get_output_types(first)
    shapes = _v1.get_output_shapes(first)
    for name, other in others:
        if _v1.get_output_types(other) != types:
            problem = f"{name!r} must have the keys and types of {first_name!r}"
            raise ValueError(f"In graph mode, {printable(problem)}")
        widen = tf.TensorShape.most_specific_compatible_shape
        shapes = tf.nest.map_structure(widen, shapes, _v1.get_output_shapes(other))
    classes = _v1.get_output_classes(first)
    return {"output_types": types, "output_shapes": shapes, "output_classes": classes}
