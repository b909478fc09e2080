"""Applying a user's function to many values on every core.

The workers are new Python processes (worker.py). A forked one could hang on a lock that a thread
of TensorFlow held, and one of `multiprocessing` would run the user's script again.
"""

from __future__ import annotations

import functools
import io
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from tfseq.errors import printable
from tfseq.hparams.section import Function
from tfseq.store import worker
from tfseq.store.function_digest import is_library
from tfseq.warning_log import thread_pool, warn

Label = TypeVar("Label")

_SECONDS_ALONE = 0.25  # work that is done by then is not worth starting processes for
_SECONDS_A_PIECE = 0.05
_LARGEST_PIECE = 4096

# Datasets load in threads, and a user's function need not be safe to call from two at once.
_one_at_a_time = threading.RLock()


@dataclass
class CallError(Exception):
    """The function failed on one of `values[start:stop]`. A cause is what it raised."""

    start: int
    stop: int
    problem: str


def call_each(function: Function, values: Sequence[object], start: int = 0) -> list[object]:
    """Return the results, made in this process. A `CallError` counts the values from `start`."""
    results: list[object] = []
    try:
        for value in values:
            results.append(function(value))
    except Exception as error:
        index = start + len(results)
        problem = f"raised {type(error).__name__} ({printable(str(error)[:500])})"
        raise CallError(index, index + 1, problem) from error
    return results


class FunctionPool:
    """Applies a function: at first in this process, and in workers once that proves slow.

    Args:
        function: Takes one value.
        name: What a warning calls the function.
        processes: The most workers to start.
    """

    def __init__(self, function: Function, name: str, processes: int) -> None:
        self._function = function
        self._name = name
        self._processes = processes
        self._threads = thread_pool(processes)  # each waits for a worker of its own
        self._workers: dict[int, _Worker] = {}  # by thread
        self._is_closed = False
        self._pickled = b""
        self._obstacle: str | None = None  # why workers cannot run the function
        self._calls = 0  # how many were made in this process,
        self._seconds = 0.0  # and how long they took

    def map(
        self, lists: Iterable[tuple[Label, Sequence[object]]]
    ) -> Iterator[tuple[Label, Callable[[], list[object]]]]:
        """Yield each list's label with a function that returns its results, or raises `CallError`.

        Later lists are begun ahead, so that no worker waits for the end of a list.
        """
        begun: deque[tuple[Label, list[Future[list[object]]]]] = deque()
        for label, values in lists:
            begun.append((label, list(self._begin(values))))
            while begun and self._is_due(begun):
                label, pieces = begun.popleft()
                yield label, functools.partial(_joined, pieces)
        for label, pieces in begun:
            yield label, functools.partial(_joined, pieces)

    def close(self) -> None:
        """End the workers, even in the middle of their work."""
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in list(self._workers.values()):
            each.kill()
        self._threads.shutdown()
        for each in self._workers.values():
            each.close()

    def _is_due(self, begun: deque[tuple[Any, list[Future[list[object]]]]]) -> bool:
        """True if the oldest list is done, or the others suffice to keep all workers busy."""
        oldest, *others = (pieces for _, pieces in begun)
        later_pieces = sum(max(len(pieces), 1) for pieces in others)
        return all(piece.done() for piece in oldest) or later_pieces >= 2 * self._processes

    def _begin(self, values: Sequence[object]) -> Iterator[Future[list[object]]]:
        """Yield the coming results of the values, a piece at a time."""
        if not self._calls and self._processes > 1:
            self._pickle()  # now, before a call can load something that cannot be pickled
        start = 0
        while start < len(values):
            piece = values[start : start + self._piece_size()]
            is_slow = self._seconds > _SECONDS_ALONE and self._processes > 1
            if is_slow and self._obstacle is None:
                yield self._threads.submit(self._call_in_worker, piece, start)
            else:
                if is_slow:
                    self._warn_of_one_core()
                done: Future[list[object]] = Future()
                try:
                    done.set_result(self._call_here(piece, start))
                except CallError as error:
                    done.set_exception(error)
                yield done
                if done.exception():
                    return
            start += len(piece)

    def _piece_size(self) -> int:
        """Pieces start small and double, until they take about `_SECONDS_A_PIECE`."""
        fitting = int(_SECONDS_A_PIECE * self._calls / (self._seconds or 1))
        return max(min(fitting, self._calls, _LARGEST_PIECE), 1)

    def _pickle(self) -> None:
        try:
            with _one_at_a_time:
                self._pickled = _pickle_by_value(self._function)
        except Exception as error:  # each class fails in its own way
            self._obstacle = f"{type(error).__name__}: {error}"

    def _call_here(self, values: Sequence[object], start: int) -> list[object]:
        with _one_at_a_time:
            began = time.perf_counter()
            results = call_each(self._function, values, start)
            if self._calls:  # the first call may have loaded a model, as every worker would
                self._seconds += time.perf_counter() - began
            self._calls += len(values)
        return results

    def _call_in_worker(self, values: Sequence[object], start: int) -> list[object]:
        if self._obstacle is not None:
            return self._call_here(values, start)
        thread = threading.get_ident()
        if thread not in self._workers:
            self._workers[thread] = _Worker(self._pickled)
        if self._is_closed:  # `close` may have missed a worker that was just starting
            return []
        answer = self._workers[thread].ask(values)
        if isinstance(answer, list):
            return answer
        if isinstance(answer, int):
            raise CallError(start, start + len(values), f"ended its process (status {answer})")
        # The same calls here either fail too, with a traceback that can be debugged, or show
        # that the function works only in this process.
        results = self._call_here(values, start)
        self._obstacle = self._obstacle or answer
        self._warn_of_one_core()
        return results

    def _warn_of_one_core(self) -> None:
        warn(
            f"{self._name} runs on one core, since it does not work in another process "
            f"({printable(self._obstacle)}). Let it use only objects that can be pickled."
        )


class _Worker:
    """A process that runs worker.py."""

    def __init__(self, pickled_function: bytes) -> None:
        command = [sys.executable, worker.__file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._unsent: list[object] = [(sys.path, pickled_function)]

    def ask(self, values: Sequence[object]) -> list[object] | str | int:
        """Return the results, or what failed, or the exit status if the process has ended."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        try:
            for message in (*self._unsent, values):
                pickle.dump(message, requests)
            self._unsent = []
            requests.flush()
            answer = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = self._process.wait()
            if status == -signal.SIGINT:  # this is not the main thread, which alone gets Ctrl-C
                raise KeyboardInterrupt from None
            return status
        try:
            return pickle.loads(answer)
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def kill(self) -> None:
        """End the process at once."""
        self._process.kill()

    def close(self) -> None:
        """End the process, wait for it, and close its pipes."""
        with suppress(OSError), self._process:  # a request may be left unsent
            self.kill()
        self._process.wait()


def _joined(pieces: Iterable[Future[list[object]]]) -> list[object]:
    return [result for piece in pieces for result in piece.result()]


def _pickle_by_value(function: Function) -> bytes:
    """Pickle a function with what it uses of the user's own modules, as they are now.

    A worker that imported them would miss what the program has set in them, and would run files
    that were edited since the function's digest was taken.
    """
    import cloudpickle

    cached_function_type = type(functools.cache(abs))

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> object:
            # Such a function would be pickled as its name, which a worker cannot look up.
            if type(value) is cached_function_type and not is_library(value.__module__):
                return functools.lru_cache(**value.cache_parameters()), (value.__wrapped__,)
            return super().reducer_override(value)

    registered = cloudpickle.list_registry_pickle_by_value()
    own_modules = [
        module
        for name, module in sys.modules.copy().items()
        if not is_library(name) and name not in registered and _is_source_file(name, module)
    ]
    for module in own_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with io.BytesIO() as file:
            Pickler(file).dump(function)
            return file.getvalue()
    finally:
        for module in own_modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_source_file(name: str, module: object) -> bool:
    """True for a module that is written in Python, and is listed under its own name."""
    names = getattr(module, "__dict__", {})
    return names.get("__name__") == name and str(names.get("__file__")).endswith(".py")
