"""Showing how far preparation has read: a bar on a terminal, and lines in the log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from tfseq.io.files import bytes_read

LOG = logging.getLogger("tfseq")

_QUIET_SECONDS, _SECONDS_A_LINE = 1, 10

_lock = threading.Lock()


@contextmanager
def showing_progress(label: str, total: int | None) -> Iterator[None]:
    """Follow what this thread reads from files. `total` is the bytes to expect, if known."""
    done, next_line, task = 0, time.monotonic() + _QUIET_SECONDS, None

    def advance(size: int) -> None:
        nonlocal done, next_line, task
        done += size
        with _lock:
            if time.monotonic() >= next_line:
                next_line = time.monotonic() + _SECONDS_A_LINE
                of = "" if total is None else f" of {total >> 20:,}"
                LOG.info("Preparing %s: %s MB read", label, f"{done >> 20:,}{of}")
                if task is None and not _bars().disable:
                    task = _bars().add_task(label, total=total)
                    _bars().start()
            if task is not None:
                _bars().update(task, completed=done)

    token = bytes_read.set(advance)
    try:
        yield
    finally:
        bytes_read.reset(token)
        with _lock:
            if task is not None:
                _bars().remove_task(task)
                if not _bars().tasks:
                    _bars().stop()


@cache
def _bars() -> Any:
    """One display for all datasets, since a terminal can show but one."""
    from rich import console, progress

    output = console.Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("Preparing {task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(),
        console=output,
        transient=True,
        redirect_stdout=False,
        disable=not (output.is_terminal or output.is_jupyter),
    )
