"""Showing how far preparation has read: a bar on a terminal, and lines in the log."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from tfseq.io.files import bytes_read

if TYPE_CHECKING:
    from rich.progress import Progress

LOG = logging.getLogger("tfseq")

_QUIET_SECONDS = 1  # work that is quicker than this shows nothing
_SECONDS_BETWEEN_LINES = 10

_display_lock = threading.Lock()


@contextmanager
def showing_progress(label: str, total: int | None) -> Iterator[None]:
    """Show how much this thread reads from files. `total` is the bytes to expect, if known."""
    done = 0
    next_line_at = time.monotonic() + _QUIET_SECONDS
    bar = None

    def advance(size: int) -> None:
        nonlocal done, next_line_at, bar
        done += size
        with _display_lock:
            if time.monotonic() >= next_line_at:
                next_line_at = time.monotonic() + _SECONDS_BETWEEN_LINES
                of_total = "" if total is None else f" of {total >> 20:,}"
                LOG.info("Preparing %s: %s MB read", label, f"{done >> 20:,}{of_total}")
                if bar is None and not _display().disable:
                    bar = _display().add_task(label, total=total)
                    _display().start()
            if bar is not None:
                _display().update(bar, completed=done)

    token = bytes_read.set(advance)
    try:
        yield
    finally:
        bytes_read.reset(token)
        with _display_lock:
            if bar is not None:
                _display().remove_task(bar)
                if not _display().tasks:
                    _display().stop()


@cache
def _display() -> Progress:
    """Return the display that holds the bars of all datasets, since a terminal can show one."""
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
