"""The dataset of `for_keras`: it arranges batches as Keras takes them, and gives one epoch a pass.

Keras makes iterators that it never reads, or reads one batch from, so counting them says nothing
about the epoch. Instead, an epoch counts as done when its last batch is handed over.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.base import Position
from tfseq.engine.route import Route
from tfseq.errors import quoted
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output
from tfseq.tf.graph import call_python, no_autograph, onto_device
from tfseq.tf.private import is_keras_2
from tfseq.warning_log import warn

# A batch key, or a structure of them.
Keys: TypeAlias = str | Sequence["Keys"] | Mapping[str, "Keys"]
# The same structure, with tensors in place of the keys.
Arranged: TypeAlias = "tf.Tensor | tuple[Arranged, ...] | dict[str, Arranged]"

# A pass or two may be left unfinished by Keras or the user, just to look at a batch.
_MOST_STARTS_OF_AN_EPOCH = 3


class KerasView:
    """Arranges batch keys as Keras takes them, and knows where the next pass begins."""

    def __init__(self, x: Keys, y: Keys | None, sample_weight: Keys | None) -> None:
        if y is None and sample_weight is not None:
            raise ValueError("for_keras needs y when it is given sample_weight")
        parts = [_checked(x, "x")]
        if y is not None:
            parts.append(_checked(y, "y"))
        if sample_weight is not None:
            parts.append(_checked(sample_weight, "sample_weight"))
        # A tuple of inputs stays wrapped even without `y`, or Keras would take it for (x, y).
        self._keys = tuple(parts) if y is not None or isinstance(parts[0], tuple) else parts[0]
        self._held: Position | None = None
        self._starts = 0  # passes begun since one was last read to its end
        self._warn: Callable[[str], None] = warn
        self.next_epoch = 0
        self.was_read = False  # lets a callback check that `fit` reads this view

    @property
    def keys(self) -> list[str]:
        """The batch keys in use, each once."""
        return list(dict.fromkeys(tf.nest.flatten(self._keys)))

    def arrange(self, batch: Mapping[str, tf.Tensor]) -> Arranged:
        """Turn a dict batch into `x`, `(x, y)` or `(x, y, sample_weight)`."""
        return tf.nest.map_structure(batch.__getitem__, self._keys)

    def inputs_of(self, batch: Mapping[str, tf.Tensor]) -> Arranged:
        """Take `x` alone from a dict batch, as a model is called with it."""
        arranged = self.arrange(batch)
        return arranged[0] if isinstance(arranged, tuple) else arranged

    def mark(self, dataset: tf.data.Dataset, route: Route) -> None:
        """Note on the dataset that Keras gets where it came from, for `ResumeCallback`."""
        dataset._tfseq_origin = (route, self)
        self._warn = route.warn

    def hold(self, position: Position | None) -> None:
        """Make every new pass begin at `position`. None goes back to following `next_epoch`."""
        self._held = position

    def begin(self, next_with_batches: Callable[[int], int]) -> Position:
        """Return where the pass that is being opened begins. Empty epochs are skipped."""
        self.was_read = True
        if self._held:
            return self._held
        self._starts += 1
        if self._starts > _MOST_STARTS_OF_AN_EPOCH:
            self._warn(
                "The dataset of for_keras keeps giving the same first batches: it moves on to the "
                "next epoch only when it is read to its end, which take(n) prevents. For short "
                "epochs of new examples, set the hparam 'partition_epoch'. If the same batches are "
                "meant, as for validation, use take(n).cache()."
            )
        return Position.start_of(next_with_batches(self.next_epoch))

    def dataset(
        self, batches: tf.data.Dataset, length: int, is_steady: bool, device: str | None
    ) -> tf.data.Dataset:
        """Make Keras's dataset from prefetched dict batches that hold the key `NEXT_EPOCH`."""

        def advance(epoch: Array) -> list[Array]:
            self.next_epoch = int(epoch)
            self._starts = 0
            return [epoch]

        def hand_over(batch: Mapping[str, tf.Tensor]) -> Arranged:
            epoch = batch[NEXT_EPOCH.key]
            specs = [tf.TensorSpec((), tf.int64)]
            # The call is stateful, so it runs although nothing uses its result.
            tf.cond(
                epoch > 0,
                lambda: call_python(advance, [epoch], specs, stateful=True)[0],
                lambda: epoch,
            )
            return self.arrange(batch)

        arranged = batches.map(no_autograph(hand_over))
        return onto_device(ending_early(arranged, length, is_steady), device)


def ending_early(
    dataset: tf.data.Dataset, most_batches: int, is_steady: bool = False
) -> tf.data.Dataset:
    """Declare a length of `most_batches`, which a pass need not reach.

    Without a length, Keras cuts later epochs to that of the first; an early end it takes well.
    `is_steady` says that every epoch has that length, except the one in which a run resumes.
    """
    if not is_steady and is_keras_2():  # Keras 2 stops at an early end
        # steps_per_epoch=-1 is no cure: Keras 2 then keeps one iterator, and trains one epoch.
        warn(
            "The number of batches is not known to be the same in every epoch. Keras 2, on "
            "TensorFlow 2.15 or as tf_keras, cuts epochs to the length of the first, and stops "
            "training after a shorter one. Call fit once for each epoch, without steps_per_epoch."
        )
        return dataset
    # This is empty, but the filter hides that from tf.data, which takes the repeat for endless.
    seemingly_endless = dataset.take(0).filter(no_autograph(lambda *_: True)).repeat()
    return dataset.concatenate(seemingly_endless).take(most_batches)


def _checked(keys: object, argument: str) -> Keys:
    """The keys as plain tuples and dicts, since tf.data would turn a list into one tensor."""
    if isinstance(keys, str):
        return keys
    if isinstance(keys, Mapping) and keys:
        return {name: _checked(key, argument) for name, key in keys.items()}
    if isinstance(keys, tuple | list) and keys:
        return tuple(_checked(key, argument) for key in keys)
    raise ValueError(
        f"for_keras: {argument} must be a batch key, or a tuple or dict of them, not {quoted(keys)}"
    )


def _next_epochs(block: Block) -> Stacked:
    is_last = block.steps == len(block.plan) - 1
    return Stacked(np.where(is_last, block.epoch + 1, 0), np.zeros((len(is_last), 0), np.int64))


# A hidden batch key. On an epoch's last batch it holds the next epoch's number, and otherwise 0.
NEXT_EPOCH = Output("@next_epoch", "int64", (), _next_epochs)
