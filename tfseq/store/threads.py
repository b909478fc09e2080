"""Converting blocks with several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from tfseq.warning_log import thread_pool

In = TypeVar("In")
Out = TypeVar("Out")

_KEPT_BYTES = 24 << 20

_active_pools: set[ThreadPoolExecutor] = set()  # one for each dataset that is being prepared


def map_in_order(
    function: Callable[[In], Out], inputs: Iterable[In], threads: int
) -> Iterator[Out]:
    """Yield `function` of each input in order. Unlike `Executor.map`, read only a few ahead."""
    _keep_freed_memory()
    pending: deque[Future[Out]] = deque()

    def oldest_results(leave_pending: int) -> Iterator[Out]:
        while len(pending) > leave_pending:
            yield pending.popleft().result()

    with thread_pool(threads) as pool:
        _active_pools.add(pool)
        try:
            for item in inputs:
                if len(_active_pools) < threads:
                    pending.append(pool.submit(function, item))
                    yield from oldest_results(leave_pending=threads)
                else:
                    # The datasets' own threads fill the cores already, and handing the work to
                    # another thread would cost a quarter more.
                    yield from oldest_results(leave_pending=0)
                    yield function(item)
            yield from oldest_results(leave_pending=0)
        finally:
            _active_pools.remove(pool)


def _keep_freed_memory() -> None:
    """Let a block's temporary arrays reuse the pages of the block before, which saves a tenth.

    glibc returns free memory to the system once it exceeds twice the largest mapped allocation, of
    up to 32 MiB, that was ever freed (see mallopt(3)). Freeing one large array raises that limit.
    Its pages are never touched, and limits that the user has set still win.
    """
    np.empty(_KEPT_BYTES, np.uint8)
