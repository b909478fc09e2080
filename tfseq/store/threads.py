"""Working on blocks with several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

In = TypeVar("In")

Out = TypeVar("Out")


_KEPT_BYTES = 24 << 20

_pools: set[ThreadPoolExecutor] = set()  # one for each dataset that is being prepared


def map_in_order(
    function: Callable[[In], Out], inputs: Iterable[In], threads: int
) -> Iterator[Out]:
    """Unlike `Executor.map`, this reads only a few inputs ahead."""
    _keep_freed_memory()
    running: deque[Future[Out]] = deque()

    def finished(leaving: int) -> Iterator[Out]:
        while len(running) > leaving:
            yield running.popleft().result()

    with ThreadPoolExecutor(threads) as pool:
        _pools.add(pool)
        try:
            for item in inputs:
                if len(_pools) < threads:
                    running.append(pool.submit(function, item))
                    yield from finished(leaving=threads)
                else:  # the callers alone fill the cores, and handing over costs a quarter more
                    yield from finished(leaving=0)
                    yield function(item)
            yield from finished(leaving=0)
        finally:
            _pools.remove(pool)


def _keep_freed_memory() -> None:
    """Let a block's temporary arrays reuse the pages of the block before, which saves a tenth.

    glibc gives back free memory beyond twice the largest mapped allocation, of up to 32 MiB, that
    was ever freed (see mallopt(3)). This one is never touched, and the user's own limits still win.
    """
    np.empty(_KEPT_BYTES, np.uint8)
