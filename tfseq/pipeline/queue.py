"""A dataset of the batches that a thread puts into a queue."""

import math
import warnings
from collections.abc import Callable, Mapping
from queue import Queue
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.hparams.section import is_integer
from tfseq.pipeline.graph import call_python, inline_map, plain, without_lookahead
from tfseq.pipeline.queue_reader import QueueReader, Status


def dataset_from_queue(
    queue: "Queue[Any]",
    producer: Callable[[], Any] | None = None,
    element_spec: Any = None,
    estimated_num_seqs: int | None = None,
) -> tf.data.Dataset:
    """The queue's batches: arrays, or tuples and dicts of them, or array sets. It cannot resume.

    >>> def produce():
    ...     for x, y in simulate():
    ...         queue.put((x, y))
    >>> model.fit(dataset_from_queue(queue, produce, estimated_num_seqs=5000), epochs=3)

    `producer` runs once a pass, in a daemon thread. A thread of your own ends a pass by putting
    None, or fails it by putting an exception. Without `element_spec`, or with
    `estimated_num_seqs`, this call waits for the first batch.
    """
    if not (estimated_num_seqs is None or is_integer(estimated_num_seqs, 1)):
        raise ValueError(f"estimated_num_seqs must be at least 1, not {quoted(estimated_num_seqs)}")
    reader = QueueReader(queue, producer)
    if element_spec is None:
        element_spec = tf.nest.map_structure(_spec_of, _as_arrays(reader.first()))
    dataset = _passes(reader, element_spec)
    if estimated_num_seqs is None:
        return dataset
    if tf.__version__.startswith("2.15."):
        warnings.warn(
            "On TensorFlow 2.15 estimated_num_seqs is not used, as Keras 2 stops training where "
            "an epoch is shorter than announced.",
            stacklevel=2,
        )
        return dataset
    rows = len(np.atleast_1d(tf.nest.flatten(_as_arrays(reader.first()))[0]))
    reader.announced = math.ceil(estimated_num_seqs / max(rows, 1))
    # Only stated: an op that declared the length would cut a longer pass, or fail on a shorter.
    dataset.cardinality = lambda: tf.constant(reader.announced, tf.int64)
    return dataset


def _passes(reader: QueueReader, element_spec: Any) -> Any:
    specs, status_spec = tf.nest.flatten(element_spec), tf.TensorSpec((), tf.int64)
    if not specs or not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise ValueError(f"element_spec must be made of tf.TensorSpec, not {quoted(element_spec)}")
    blanks = [np.zeros([n or 0 for n in s.shape or ()], s.dtype.as_numpy_dtype) for s in specs]

    def begin(trigger: Any) -> list[Any]:
        reader.begin_pass()
        return [trigger]

    def take(_: Any) -> list[Any]:
        status, batch = reader.take()
        return [np.int64(status), *(blanks if batch is None else _fitted(batch, element_spec))]

    def requests(trigger: Any) -> Any:
        [begun] = call_python(begin, [trigger], [status_spec], stateful=True)
        return tf.data.Dataset.from_tensors(begun).repeat()

    def answer(request: Any) -> tuple[Any, ...]:
        return tuple(call_python(take, [request], [status_spec, *specs], stateful=True))

    answers = inline_map(tf.data.Dataset.range(1).flat_map(plain(requests)), answer)
    answers = answers.take_while(plain(lambda status, *_: status != Status.END.value))
    answers = answers.filter(plain(lambda status, *_: status == Status.BATCH.value))
    batches = inline_map(answers, lambda _, *parts: tf.nest.pack_sequence_as(element_spec, parts))
    return without_lookahead(batches)


def _as_arrays(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _as_arrays(part) for key, part in batch.items()}
    return tuple(map(_as_arrays, batch)) if isinstance(batch, tuple) else np.asarray(batch)


def _spec_of(array: Array) -> Any:
    """Rows and steps may vary. The last axis of floats is taken for features, which do not."""
    is_fixed = array.dtype.kind == "f" and array.ndim > 1
    shape = [None] * (array.ndim - is_fixed) + list(array.shape[-1:]) * is_fixed
    return tf.TensorSpec(shape, tf.string if array.dtype.kind in "OSU" else array.dtype)


def _fitted(batch: Any, element_spec: Any) -> list[Array]:
    arrays = _as_arrays(batch)
    tf.nest.assert_same_structure(element_spec, arrays)
    fitted = []
    for spec, array in zip(tf.nest.flatten(element_spec), tf.nest.flatten(arrays), strict=True):
        dtype = spec.dtype.as_numpy_dtype
        if not (
            spec.shape.is_compatible_with(array.shape)
            and np.can_cast(array.dtype, dtype, "same_kind")
        ):
            found = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"A batch in the queue holds {found}, but its element_spec is {spec}")
        fitted.append(array.astype(dtype))
    return fitted
