"""Taking passes of batches from a queue that another thread fills."""

import enum
import math
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from queue import Empty, Queue
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.hparams.section import is_integer
from tfseq.tf.graph import call_python, exiting, inline_map, no_autograph, without_lookahead

_WAIT_SECONDS = 0.05


class Status(enum.IntEnum):
    """What came of asking for a batch."""

    END = 0
    NOT_YET = 1
    BATCH = 2


class QueueReader:
    """None in the queue ends a pass. A pass that is left early is taken up by the next."""

    def __init__(self, queue: "Queue[Any]", producer: Callable[[], Any] | None) -> None:
        self._queue, self._producer = queue, producer
        self._lock = threading.Lock()
        self._ahead: deque[Any] = deque()  # out of the queue, but not handed over
        self._first: Any = None
        self._taken = 0  # batches of this pass
        self._is_open = False  # whether a batch has come since the last None
        self._is_producing = False
        self.announced: int | None = None  # the batches after which Keras leaves a pass

    def first(self) -> Any:
        """The next batch, which stays the next."""
        while not self._has_next():
            pass
        if self._ahead[0] is None:
            raise ValueError("The queue ended before its first batch, which has to show its form")
        if isinstance(self._ahead[0], BaseException):
            raise self._ahead[0]
        return self._ahead[0]

    def begin_pass(self) -> None:
        """A pass left after one batch was only a look, as Keras may take. It uses nothing up."""
        with self._lock:
            if self._taken == 1 and self._is_open and self.announced != 1:
                self._ahead.appendleft(self._first)
            self._taken = 0

    def take(self) -> tuple[Status, Any]:
        """Waits only briefly, so that the caller can be cancelled and the process can exit."""
        with self._lock:
            if exiting.is_set():
                return Status.END, None
            is_last = self._taken + 1 == self.announced
            if not self._has_next() or (is_last and self._is_batch(0) and not self._has_next(2)):
                return Status.NOT_YET, None
            if self._is_batch(0):
                return Status.BATCH, self._take_batch(is_last)
            was_left_at_end = self._is_open and not self._taken
            item, self._is_open, self._is_producing = self._ahead.popleft(), False, False
            if item is not None:
                raise _failure(item) from item
            return Status.NOT_YET if was_left_at_end else Status.END, None

    def _take_batch(self, is_last: bool) -> Any:
        if is_last and isinstance(self._ahead[1], BaseException):  # Keras would not ask again
            raise _failure(self._ahead[1])
        if is_last and self._is_batch(1):
            warnings.warn(
                f"estimated_num_seqs is too low: more than {self.announced} batches come. Keras "
                "ends its epoch there, and only a next epoch would get the rest.",
                stacklevel=2,
            )
        batch = self._ahead.popleft()
        self._first = None if self._taken else batch
        self._taken, self._is_open = self._taken + 1, True
        return batch

    def _is_batch(self, place: int) -> bool:
        return not isinstance(self._ahead[place], BaseException | None)

    def _has_next(self, count: int = 1) -> bool:
        if self._producer is not None and not self._is_producing:
            self._is_producing = True
            threading.Thread(target=self._produce, args=[self._producer], daemon=True).start()
        try:
            while len(self._ahead) < count:
                self._ahead.append(self._queue.get(timeout=_WAIT_SECONDS))
        except Empty:
            return False
        return True

    def _produce(self, producer: Callable[[], Any]) -> None:
        try:
            producer()
        except BaseException as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


def _failure(error: BaseException) -> RuntimeError:
    # TensorFlow passes on only the text, and would take a StopIteration for the end of the data.
    text = "".join(traceback.format_exception(error))
    return RuntimeError(f"The queue's producer failed:\n{text}")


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

    answers = inline_map(tf.data.Dataset.range(1).flat_map(no_autograph(requests)), answer)
    answers = answers.take_while(no_autograph(lambda status, *_: status != Status.END.value))
    answers = answers.filter(no_autograph(lambda status, *_: status == Status.BATCH.value))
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
