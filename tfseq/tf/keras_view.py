"""A dataset that gives Keras one epoch a pass.

Keras makes iterators that it never reads, or reads one batch from, so counting them says nothing.
An epoch counts as done when its last batch is handed over.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfseq.engine.base import Position
from tfseq.engine.route import Route
from tfseq.errors import quoted
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output
from tfseq.tf.graph import call_python, no_autograph, onto_device

# A batch key, or a structure of them.
Keys: TypeAlias = str | Sequence["Keys"] | Mapping[str, "Keys"]


def _next_epochs(block: Block) -> Stacked:
    is_last = block.steps == len(block.plan) - 1
    return Stacked(np.where(is_last, block.epoch + 1, 0), np.zeros((len(is_last), 0), np.int64))


# On an epoch's last batch the next epoch's number, and otherwise 0.
NEXT_EPOCH = Output("@next_epoch", "int64", (), _next_epochs)


class KerasView:
    """Arranges batch keys as Keras takes them, and knows which epoch comes next."""

    def __init__(self, x: Any, y: Any, sample_weight: Any) -> None:
        if y is None and sample_weight is not None:
            raise ValueError("for_keras needs y when it is given sample_weight")
        given = {"x": x, "y": y, "sample_weight": sample_weight}
        parts = tuple(
            _checked(v, name) for name, v in given.items() if v is not None or name == "x"
        )
        # Keras would take a bare tuple of inputs for (x, y).
        self._keys = parts if y is not None or isinstance(parts[0], tuple) else parts[0]
        self.epoch = 0
        self.held: Position | None = None  # where passes begin while a callback decides it
        self.was_read = False

    @property
    def keys(self) -> list[str]:
        """The batch keys in use."""
        return list(dict.fromkeys(tf.nest.flatten(self._keys)))

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        """A dict batch as `x`, `(x, y)` or `(x, y, sample_weight)`."""
        return tf.nest.map_structure(batch.__getitem__, self._keys)

    def inputs_of(self, arranged: Any) -> Any:
        """`x` from an element that has no `y`."""
        return arranged[0] if isinstance(arranged, tuple) else arranged

    def mark(self, dataset: Any, route: Route) -> None:
        """Note on the dataset that Keras gets where it came from, for `ResumeCallback`."""
        dataset._tfseq_origin = (route, self)

    def begin(self, next_with_batches: Callable[[int], int]) -> Position:
        """Where the pass that is being opened begins."""
        self.was_read = True
        return self.held or Position.start_of(next_with_batches(self.epoch))

    def dataset(self, batches: Any, length: int, is_steady: bool, device: str | None) -> Any:
        """What Keras gets of prefetched batches that hold `NEXT_EPOCH`."""
        return onto_device(ending_early(self._advancing(batches), length, is_steady), device)

    def _advancing(self, batches: Any) -> Any:
        def advance(epoch: Any) -> list[Any]:
            self.epoch = int(epoch)
            return [epoch]

        def hand_over(batch: Mapping[str, Any]) -> Any:
            epoch = batch[NEXT_EPOCH.key]
            specs = [tf.TensorSpec((), tf.int64)]
            tf.cond(epoch > 0, lambda: call_python(advance, [epoch], specs, True)[0], lambda: epoch)
            return self.arrange(batch)

        return batches.map(no_autograph(hand_over))


def ending_early(dataset: Any, most_batches: int, is_steady: bool = False) -> Any:
    """Declare a length that a pass need not reach.

    Without one, Keras cuts later epochs to the length of the first; an early end it takes well.
    A steady length is missed only by the epoch in which a run resumes.
    """
    if tf.__version__.startswith("2.15.") and not is_steady:  # Keras 2 stops at an early end
        warnings.warn(
            "The number of batches is not known to be the same in every epoch. On TensorFlow 2.15, "
            "pass steps_per_epoch=-1 to fit, or Keras cuts epochs to the length of the first.",
            stacklevel=2,
        )
        return dataset
    seemingly_endless = dataset.take(0).filter(no_autograph(lambda *_: True)).repeat()
    return dataset.concatenate(seemingly_endless).take(most_batches)


def _checked(keys: Any, argument: str) -> Any:
    if isinstance(keys, str):
        return keys
    if isinstance(keys, Mapping) and keys:
        return {name: _checked(key, argument) for name, key in keys.items()}
    if isinstance(keys, tuple | list) and keys:
        return tuple(_checked(key, argument) for key in keys)
    raise ValueError(
        f"for_keras: {argument} must be a batch key, or a tuple or dict of them, not {quoted(keys)}"
    )
