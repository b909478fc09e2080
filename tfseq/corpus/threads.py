"""Working on blocks with several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

_pools: set[ThreadPoolExecutor] = set()  # one for each dataset that is being prepared


def map_in_order(
    function: Callable[[In], Out], inputs: Iterable[In], threads: int
) -> Iterator[Out]:
    """Unlike `Executor.map`, this reads only a few inputs ahead."""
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
