"""Taking passes of batches from a queue that another thread fills."""

import enum
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from queue import Empty, Queue
from typing import Any

from tfseq.pipeline.shutdown import exiting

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
