"""Warnings that are given once, and kept for the report.

Code anywhere calls `warn`. While a builder is being made, it collects the messages, from every
thread that `thread_pool` starts. The cache collects them too, and repeats them when it is used.
"""

import inspect
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep

_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


def warn(message: str) -> None:
    """Warn of something that is allowed, but probably not meant. Name the cure in `message`."""
    collected = _collected.get()
    if collected is None:
        warnings.warn(message, stacklevel=_depth_of_users_code())
    elif message not in collected:
        collected.append(message)


@contextmanager
def collecting(passes_on: bool = True) -> Iterator[list[str]]:
    """Gather the messages of `warn`, without repeats. Unless an error ends it, each is then given.

    Where warnings are set to be errors, giving them after an error would hide that error.
    """
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)
    if passes_on:
        for message in messages:
            warn(message)


def thread_pool(threads: int) -> ThreadPoolExecutor:
    """A pool whose threads' warnings are collected with those of the present thread."""
    return ThreadPoolExecutor(threads, initializer=_collected.set, initargs=(_collected.get(),))


def _depth_of_users_code() -> int:
    """The `stacklevel` at which `warn` names the line that called into tfseq."""
    depth = outermost = 0
    frame = inspect.currentframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE_FOLDER):
            outermost = depth
        elif not path.endswith("contextlib.py"):
            break
        frame, depth = frame.f_back, depth + 1
    return outermost + 1
