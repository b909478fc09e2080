"""Letting the process exit while TensorFlow's threads still prefetch.

A thread that enters Python while the interpreter shuts down never comes back, and TensorFlow then
waits for it for ever. So at exit the pipelines are told to end, and given time to fall quiet.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.2
_activity = threading.Condition()
_running = 0
exiting = threading.Event()


@contextmanager
def holding_exit() -> Iterator[None]:
    """Wraps each call that TensorFlow makes into tfseq."""
    global _running
    with _activity:
        _running += 1
    try:
        yield
    finally:
        with _activity:
            _running -= 1
            _activity.notify_all()


@atexit.register
def _wait_until_quiet() -> None:
    exiting.set()
    with _activity:
        while _activity.wait(_QUIET_SECONDS) or _running:
            pass
