"""A mixture's dataset: each member has a pipeline of its own, and they take turns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.route import BUILDER_ID, Position
from tfseq.errors import HParamsError, printable
from tfseq.tf.batch import Batch
from tfseq.tf.blocks import epoch_positions
from tfseq.tf.graph import call_python, inline_map, no_autograph
from tfseq.tf.keras_view import NEXT_EPOCH

# The rest of an epoch: the member that gives each batch, and each member's first position.
Schedule = Callable[[Position], tuple[Array, Array]]


def mixed_dataset(
    begin: Callable[[], Position],
    epochs: int | None,
    schedule: Schedule,
    members: Sequence[Callable[[Any], Any]],
    keys: Sequence[str] | None,
) -> Any:
    """Dicts of `keys`, or of all. Each of `members` opens its batches at a position tensor."""

    def planned(position: Array) -> list[Array]:
        turns, starts = schedule(Position(*position.tolist()))
        next_epochs = np.zeros_like(turns)
        next_epochs[-1:] = position[1] + 1
        return [turns, next_epochs, starts]

    def finish(batch: dict[str, Any], member: Any, next_epoch: Any) -> dict[str, Any]:
        batch = batch | {BUILDER_ID: tf.fill([Batch(batch).batch_size], tf.cast(member, tf.int32))}
        return {key: (batch | {NEXT_EPOCH.key: next_epoch})[key] for key in keys or batch}

    def epoch_from(position: Any) -> Any:
        specs = [tf.TensorSpec(shape, tf.int64) for shape in ([None], [None], [len(members), 3])]
        turns, next_epochs, starts = call_python(planned, [position], specs, stateful=False)
        datasets = [member(starts[index]) for index, member in enumerate(members)]
        _check_alike([dataset.element_spec for dataset in datasets])
        each = tf.data.Dataset.from_tensor_slices
        chosen = tf.data.Dataset.choose_from_datasets(datasets, each(turns))
        return inline_map(tf.data.Dataset.zip((chosen, each(turns), each(next_epochs))), finish)

    return epoch_positions(begin, epochs).flat_map(no_autograph(epoch_from))


def _check_alike(specs: Sequence[dict[str, Any]]) -> None:
    """Transformations and records decide some types only in the graph."""
    first, *others = map(partial(tf.nest.map_structure, _kind), specs)
    for index, other in enumerate(others, 1):
        for key in sorted(key for key in first | other if first.get(key) != other.get(key)):
            raise HParamsError(
                f"The batch key '{printable(key)}' is {first.get(key, 'missing')} in "
                f"'builders[0]', but {other.get(key, 'missing')} in 'builders[{index}]'"
            )


def _kind(spec: Any) -> str:
    return f"a {spec.value_type.__name__} of {spec.dtype.name} with {spec.shape.rank} axes"
