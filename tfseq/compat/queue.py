"""A dataset of the batches that another thread puts into a queue.

The queue holds batches, None to end a pass, and exceptions to fail one.
"""

from __future__ import annotations

import enum
import math
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from queue import Empty, Queue
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.hparams.section import is_integer
from tfseq.tf.graph import call_python, exiting, inline_map, no_autograph, without_lookahead
from tfseq.tf.private import declare_length, is_keras_2
from tfseq.warning_log import warn

_WAIT_SECONDS = 0.05  # the longest that one look into an empty queue blocks

_Arrays: TypeAlias = Array | tuple["_Arrays", ...] | dict[str, "_Arrays"]
_Specs: TypeAlias = tf.TensorSpec | tuple["_Specs", ...] | Mapping[str, "_Specs"]


def dataset_from_queue(
    queue: Queue[Any],
    producer: Callable[[], object] | None = None,
    element_spec: _Specs | None = None,
    estimated_num_seqs: int | None = None,
) -> tf.data.Dataset:
    """Make a dataset of the batches that come through a queue. It cannot be resumed.

    A batch is an array, a tuple or dict of arrays, or an `ArraySet`. Without `element_spec`, or
    with `estimated_num_seqs`, this call waits for the first batch.

    Args:
        queue: The queue. If you fill it from a thread of your own, put None to end a pass, or an
            exception to fail it.
        producer: A function that puts the batches of one pass into the queue. It is run once for
            each pass, in a daemon thread, and the pass ends when it returns.
        element_spec: A `tf.TensorSpec` for each array of a batch. By default they follow from the
            first batch: every axis may vary, except the last of floats that have several.
        estimated_num_seqs: About how many sequences a pass has, which gives Keras's progress bar a
            total. Guess high, since Keras ends its epoch there. It is not used on TensorFlow 2.15.

    Returns:
        A dataset that gives the next pass at every reading. A pass that is left early is taken up
        by the next reading.

    Raises:
        ValueError: An argument is bad, or the queue ends before a first batch that is waited for.

    Example:
        >>> from queue import Queue
        >>> queue = Queue(maxsize=2)
        >>> def produce():
        ...     for steps in (5, 7):
        ...         queue.put(np.zeros((4, steps, 80), np.float32))
        >>> [tuple(batch.shape) for batch in tfseq.dataset_from_queue(queue, produce)]
        [(4, 5, 80), (4, 7, 80)]
    """
    if not (estimated_num_seqs is None or is_integer(estimated_num_seqs, 1)):
        raise ValueError(f"estimated_num_seqs must be at least 1, not {quoted(estimated_num_seqs)}")
    reader = _QueueReader(queue, producer)
    if element_spec is None:
        element_spec = tf.nest.map_structure(_spec_of, _as_arrays(reader.peek()))
    dataset = _passes(reader, element_spec)
    if estimated_num_seqs is None:
        return dataset
    if is_keras_2():
        warn(
            "With Keras 2, as on TensorFlow 2.15, estimated_num_seqs is not used: it stops where "
            "an epoch is shorter than announced."
        )
        return dataset
    rows = len(np.atleast_1d(tf.nest.flatten(_as_arrays(reader.peek()))[0]))
    reader.announced = length = math.ceil(estimated_num_seqs / max(rows, 1))
    return declare_length(dataset, lambda: length)


class _Status(enum.IntEnum):
    """What came of asking for a batch."""

    END = 0
    NOT_YET = 1
    BATCH = 2


class _QueueReader:
    """Takes the items out of the queue, and runs the producer when a pass needs it."""

    def __init__(self, queue: Queue[Any], producer: Callable[[], object] | None) -> None:
        self._queue = queue
        self._producer = producer
        self._lock = threading.Lock()
        self._ahead: deque[object] = deque()  # out of the queue, but not yet handed over
        self._only_batch: object = None  # kept while this reading has taken exactly one
        self._taken = 0  # the number of batches that this reading has taken
        self._is_mid_pass = False  # True if a batch has come since the last None
        self._is_producing = False
        self.announced: int | None = None  # the number of batches after which Keras stops reading

    def peek(self) -> object:
        """Wait for the next batch, and return it without taking it."""
        while not self._fetch(1):
            pass
        if self._ahead[0] is None:
            raise ValueError("The queue ended before its first batch, which has to show its form")
        if isinstance(self._ahead[0], BaseException):
            raise self._ahead[0]
        return self._ahead[0]

    def begin_reading(self) -> None:
        """Start to count anew. If the last reading was left after one batch, put that one back.

        Keras may read one batch only to look at it, and that must not use the batch up.
        """
        with self._lock:
            if self._taken == 1 and self._is_mid_pass and self.announced != 1:
                self._ahead.appendleft(self._only_batch)
            self._taken = 0

    def take(self) -> tuple[_Status, object]:
        """Return a status, and the next batch if there is one.

        It waits only briefly, so that the caller can be cancelled and the process can exit.
        """
        with self._lock:
            if exiting.is_set():
                return _Status.END, None
            if not self._fetch(1):
                return _Status.NOT_YET, None
            if _is_batch(self._ahead[0]):
                return self._take_batch()
            # If the last reading stopped just before its end, this end is not ours: skip it.
            is_stale = self._is_mid_pass and not self._taken
            self._is_mid_pass = self._is_producing = False
            _raise_if_failure(self._ahead.popleft())
            return _Status.NOT_YET if is_stale else _Status.END, None

    def _take_batch(self) -> tuple[_Status, object]:
        if self._taken + 1 == self.announced:
            # Keras will not ask again, so this is the last chance to tell what follows.
            if not self._fetch(2):
                return _Status.NOT_YET, None
            _raise_if_failure(self._ahead[1])
            if self._ahead[1] is not None:
                warn(
                    f"estimated_num_seqs is too low: more than {self.announced} batches come. "
                    "Keras ends its epoch there, and only a next epoch would get the rest."
                )
        batch = self._ahead.popleft()
        self._only_batch = None if self._taken else batch
        self._taken += 1
        self._is_mid_pass = True
        return _Status.BATCH, batch

    def _fetch(self, count: int) -> bool:
        """Try to get `count` items ahead, and return False if they do not come in time."""
        if self._producer is not None and not self._is_producing:
            self._is_producing = True
            threading.Thread(target=self._produce, args=[self._producer], daemon=True).start()
        try:
            while len(self._ahead) < count:
                self._ahead.append(self._queue.get(timeout=_WAIT_SECONDS))
        except Empty:
            return False
        return True

    def _produce(self, producer: Callable[[], object]) -> None:
        try:
            producer()
        except BaseException as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


def _is_batch(item: object) -> bool:
    return item is not None and not isinstance(item, BaseException)


def _raise_if_failure(item: object) -> None:
    if isinstance(item, BaseException):
        # TensorFlow passes on only an error's text, and would take a StopIteration for the end.
        text = "".join(traceback.format_exception(item))
        raise RuntimeError(f"The queue's producer failed:\n{text}") from item


def _passes(reader: _QueueReader, element_spec: _Specs) -> tf.data.Dataset:
    """A dataset that asks the reader again and again, and keeps the answers that are batches."""
    specs = tf.nest.flatten(element_spec)
    if not specs or not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        raise ValueError(f"element_spec must be made of tf.TensorSpec, not {quoted(element_spec)}")
    int_spec = tf.TensorSpec((), tf.int64)
    # An answer that holds no batch must still have arrays that fit the specs.
    blanks = [np.zeros([n or 0 for n in s.shape or ()], s.dtype.as_numpy_dtype) for s in specs]

    def begin(trigger: Array) -> list[Array]:
        reader.begin_reading()
        return [trigger]

    def take(_: Array) -> list[Array | np.int64]:
        status, batch = reader.take()
        return [np.int64(status), *(blanks if batch is None else _to_spec(batch, element_spec))]

    def endless_requests(trigger: tf.Tensor) -> tf.data.Dataset:
        [begun] = call_python(begin, [trigger], [int_spec], stateful=True)
        return tf.data.Dataset.from_tensors(begun).repeat()

    def answer(request: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(call_python(take, [request], [int_spec, *specs], stateful=True))

    answers = inline_map(tf.data.Dataset.range(1).flat_map(no_autograph(endless_requests)), answer)
    answers = answers.take_while(no_autograph(lambda status, *_: status != _Status.END.value))
    answers = answers.filter(no_autograph(lambda status, *_: status == _Status.BATCH.value))
    batches = inline_map(answers, lambda _, *parts: tf.nest.pack_sequence_as(element_spec, parts))
    return without_lookahead(batches)


def _as_arrays(batch: object) -> _Arrays:
    """Dicts and tuples are a batch's structure. Anything else in it, lists too, is an array."""
    if isinstance(batch, Mapping):
        return {key: _as_arrays(part) for key, part in batch.items()}
    return tuple(map(_as_arrays, batch)) if isinstance(batch, tuple) else np.asarray(batch)


def _spec_of(array: Array) -> tf.TensorSpec:
    """Rows and steps may vary. The last axis of floats is taken for features, which do not."""
    shape: list[int | None] = [None] * array.ndim
    if array.dtype.kind == "f" and array.ndim > 1:
        shape[-1] = array.shape[-1]
    return tf.TensorSpec(shape, tf.string if array.dtype.kind in "OSU" else array.dtype)


def _to_spec(batch: object, element_spec: _Specs) -> list[Array]:
    """Check a batch against the specs, and return its arrays in their order and types."""
    arrays = _as_arrays(batch)
    tf.nest.assert_same_structure(element_spec, arrays)
    converted = []
    for spec, array in zip(tf.nest.flatten(element_spec), tf.nest.flatten(arrays), strict=True):
        dtype = spec.dtype.as_numpy_dtype
        has_shape = spec.shape.is_compatible_with(array.shape)
        if not (has_shape and np.can_cast(array.dtype, dtype, "same_kind")):
            found = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"A batch in the queue holds {found}, but its element_spec is {spec}")
        converted.append(array.astype(dtype))
    return converted
