"""The tf.data adapter of a mixture: each member has a pipeline of its own, and they take turns."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.engine.base import Position
from tfseq.engine.mixture import BUILDER_ID, Mixture, member_keys
from tfseq.errors import HParamsError, printable
from tfseq.tf.batch import Batch
from tfseq.tf.blocks import Reading, Tensors, corpus_dataset, epoch_positions, prefetched
from tfseq.tf.graph import call_python, inline_map, no_autograph
from tfseq.tf.keras_view import NEXT_EPOCH

_PREFETCHED_BATCHES = 8  # the members prefetch too


def mixed_dataset(mixture: Mixture, reading: Reading) -> tf.data.Dataset:
    """Prefetched dict batches on the host."""
    keys = reading.keys or mixture.delivery.keys
    mixture.common_keys(keys, reading.asker)
    typical_positions = mixture.member_positions(reading.typical)

    def begin_epoch(vector: Array) -> list[Array]:
        """The range of the rounds that are left of an epoch, and each member's start."""
        position = Position(*vector.tolist())
        turns = mixture.turns(position.epoch)
        rounds = [turns.locate(position.step)[0], turns.rounds]
        return [np.array(rounds, np.int64), np.array(mixture.member_positions(position), np.int64)]

    def schedule(vector: Array, number: Array) -> list[Array]:
        """For what is left of a round: each batch's member and `NEXT_EPOCH`."""
        position = Position(*vector.tolist())
        turns = mixture.turns(position.epoch)
        first, place = turns.locate(position.step)
        members = turns.of_round(int(number))[place if number == first else 0 :]
        next_epochs = np.zeros_like(members)
        if number == turns.rounds - 1:
            next_epochs[-1:] = position.epoch + 1
        return [members, next_epochs]

    def member_dataset(index: int, start: tf.Tensor) -> tf.data.Dataset:
        endless = Reading(
            start,
            typical_positions[index],
            epochs=None,
            shard=reading.shard,
            keys=member_keys(keys),
            repeated_keys=reading.repeated_keys,
        )
        return corpus_dataset(mixture.members[index], endless)

    def labelled(batch: Tensors, turn: tuple[tf.Tensor, tf.Tensor]) -> Tensors:
        index, next_epoch = turn
        batch = batch | {BUILDER_ID: tf.fill([Batch(batch).batch_size], tf.cast(index, tf.int32))}
        batch = {key: batch[key] for key in keys or batch}
        return batch | {NEXT_EPOCH.key: next_epoch} if reading.marks_epoch_ends else batch

    def epoch_from(position: tf.Tensor) -> tf.data.Dataset:
        def turns_in(number: tf.Tensor) -> tf.data.Dataset:
            specs = [tf.TensorSpec([None], tf.int64)] * 2
            arrays = call_python(schedule, [position, number], specs, stateful=False)
            return tf.data.Dataset.from_tensor_slices(tuple(arrays))

        count = len(mixture.members)
        specs = [tf.TensorSpec(shape, tf.int64) for shape in ([2], [count, 3])]
        rounds, starts = call_python(begin_epoch, [position], specs, stateful=False)
        members = [member_dataset(index, starts[index]) for index in range(count)]
        _check_alike([member.element_spec for member in members])
        turns = tf.data.Dataset.range(rounds[0], rounds[1]).flat_map(no_autograph(turns_in))
        indices = inline_map(turns, lambda index, _: index)
        chosen = tf.data.Dataset.choose_from_datasets(members, indices)
        return inline_map(tf.data.Dataset.zip((chosen, turns)), labelled)

    batches = epoch_positions(reading.begin, reading.epochs).flat_map(no_autograph(epoch_from))
    size = mixture.delivery.prefetch
    return prefetched(batches, reading.length, _PREFETCHED_BATCHES if size is None else size)


def _check_alike(specs: Sequence[Mapping[str, tf.TypeSpec]]) -> None:
    """Refuse members whose batches differ in ways that show only in the graph."""
    first, *others = specs
    for index, other in enumerate(others, 1):
        for key in sorted({*first, *other}):
            expected, found = _describe(first.get(key)), _describe(other.get(key))
            if found != expected:
                raise HParamsError(
                    f"The batch key '{printable(key)}' is {expected} in 'builders[0]', but "
                    f"{found} in 'builders[{index}]'"
                )


def _describe(spec: tf.TypeSpec | None) -> str:
    if spec is None:
        return "missing"
    return f"a {spec.value_type.__name__} of {spec.dtype.name} with {spec.shape.rank} axes"
