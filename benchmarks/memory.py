"""Measuring in a process that has done nothing else."""

import multiprocessing
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_SAMPLE_SECONDS = 0.005


def in_fresh_process(function, *arguments):
    """The function's result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(function, *arguments):
    """The most anonymous memory of a fresh process that calls it, TensorFlow's own included."""
    return peak_and_result(function, *arguments)[0]


def peak_and_result(function, *arguments):
    """The same, and what the function returns."""
    return in_fresh_process(_watched, function, arguments)


def _watched(function, arguments):
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(_SAMPLE_SECONDS):
            status = Path("/proc/self/status").read_text()
            seen.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]))

    threading.Thread(target=watch, daemon=True).start()
    result = function(*arguments)
    done.set()
    return max(seen) * 1024, result
