"""The iterators' ops in graph mode. All are made at once, since a session may close its graph."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfseq.errors import printable

_v1 = tf.compat.v1.data


def is_graph_mode() -> bool:
    """Whether ops go into a graph that a session will run."""
    return not tf.compat.v1.executing_eagerly_outside_functions()


def session_and_name(sess: Any, name: Any) -> tuple[Any, Any]:
    """Sort out the arguments of a method whose first one, the session, may be left out."""
    return (None, sess) if isinstance(sess, str | list | tuple) else (sess, name)


class SwitchingGraph:
    """One iterator, which each dataset can be started on."""

    def __init__(self, datasets: Mapping[str, Any]) -> None:
        iterator = _v1.Iterator.from_structure(**_common_structure(datasets))
        self._starts = {name: iterator.make_initializer(d) for name, d in datasets.items()}
        self.next = iterator.get_next()

    def start(self, sess: Any, name: str) -> None:
        """Read from the start of a dataset."""
        _run(sess, self._starts[name])


class FeedableGraph:
    """An iterator for each dataset, and a placeholder that picks one."""

    def __init__(self, datasets: Mapping[str, Any]) -> None:
        self.handle = tf.compat.v1.placeholder(tf.string, (), name="handle")
        picked = _v1.Iterator.from_string_handle(self.handle, **_common_structure(datasets))
        self.next = picked.get_next()
        self._iterators = {name: _v1.make_initializable_iterator(d) for name, d in datasets.items()}
        self._handles = {name: each.string_handle() for name, each in self._iterators.items()}

    def handle_of(self, sess: Any, name: str) -> Any:
        """The value to feed for a dataset."""
        return _run(sess, self._handles[name])

    def start(self, sess: Any, name: str) -> None:
        """Rewind a dataset."""
        _run(sess, self._iterators[name].initializer)


def _run(sess: Any, fetch: Any) -> Any:
    if sess is None:
        raise ValueError("In graph mode, pass the session as the first argument")
    return sess.run(fetch)


def _common_structure(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """The types that all datasets have, with the shapes that fit them all."""
    (first_name, first), *others = datasets.items()
    types, shapes = _v1.get_output_types(first), _v1.get_output_shapes(first)
    for name, other in others:
        if _v1.get_output_types(other) != types:
            raise ValueError(
                printable(f"In graph mode, {name!r} must have the keys and types of {first_name!r}")
            )
        shapes = tf.nest.map_structure(
            lambda a, b: a.most_specific_compatible_shape(b), shapes, _v1.get_output_shapes(other)
        )
    classes = _v1.get_output_classes(first)
    return {"output_types": types, "output_shapes": shapes, "output_classes": classes}
