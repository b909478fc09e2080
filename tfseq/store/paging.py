"""Asking the disk for many scattered pages of mapped files at once.

Left alone, the system fetches a page when it is touched, and so waits for each in turn. A disk
answers several times as many requests a second if it has many at a time.
"""

import ctypes
import mmap
from collections.abc import Callable
from functools import cache

import numpy as np

from tfseq.arrays import Array

_SAMPLED_RANGES = 32


def request_pages(memory: Array, starts: Array, counts: Array | int = 1) -> None:
    """Start fetching these ranges of a flat, mapped array, unless a sample was in memory."""
    if len(starts) <= _SAMPLED_RANGES or not hasattr(mmap, "MADV_WILLNEED"):
        return
    waits = _waits_for_disk()
    memory.take(starts[:: len(starts) // _SAMPLED_RANGES])
    if _waits_for_disk() == waits:
        return
    firsts = memory.ctypes.data + starts.astype(np.int64) * memory.itemsize
    pages = firsts - firsts % mmap.PAGESIZE
    sizes = firsts + counts * memory.itemsize - pages
    advise = _madvise()
    for page, size in zip(pages.tolist(), sizes.tolist(), strict=True):
        advise(page, size, mmap.MADV_WILLNEED)


def _waits_for_disk() -> int:
    import resource  # Windows has neither this module nor `madvise`

    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


@cache
def _madvise() -> Callable[[int, int, int], int]:
    """The C library's, since `mmap`'s own takes no mapping that Arrow has made."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return signature(("madvise", ctypes.CDLL(None)))
