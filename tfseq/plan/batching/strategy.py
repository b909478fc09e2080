"""texar-pytorch's batching strategies: a batch takes examples in order until it refuses one.

A strategy is an object that is passed to an iterator, so it has no entry in `BATCHINGS`.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.hparams.section import is_integer
from tfseq.plan.interfaces import (
    Batching,
    BatchingOptions,
)
from tfseq.plan.randomness import EpochContext
from tfseq.plan.segments import Items, Layout, Plan, RowPlan

# A strategy has state, and may serve several datasets that plan on threads of their own.
_STRATEGY_LOCK = threading.Lock()


class BatchingStrategy(ABC):
    """Decides where batches end. Pass one to a `DataIterator` in place of `batch_size`.

    A subclass implements `reset_batch` and `add_example`. It is offered the examples in the
    epoch's order, and must accept any example as the first of a batch.

    Example:
        >>> class UpToTen(tfseq.BatchingStrategy):
        ...     def reset_batch(self):
        ...         self.total = 0
        ...     def add_example(self, example):
        ...         self.total += example
        ...         return self.total <= 10
        >>> data = tfseq.ScalarData({"dataset": {"values": [4, 5, 6, 3, 9]}, "shuffle": False})
        >>> iterator = tfseq.DataIterator(data, batching_strategy=UpToTen())
        >>> [batch["data"].numpy().tolist() for batch in iterator]
        [[4, 5], [6, 3], [9]]
    """

    @abstractmethod
    def reset_batch(self) -> None:
        """Begin a new, empty batch."""

    @abstractmethod
    def add_example(self, example: Any) -> bool:
        """Offer an example to the current batch.

        Args:
            example: A list of tokens, a number or a dict of features; or a tuple of those if
                there are several datasets.

        Returns:
            True if the example joins the batch. One that is refused begins the next batch.
        """


class TokenCountBatchingStrategy(BatchingStrategy):
    """Fills a batch while the sum of its lengths is at most `max_tokens`; padding does not count.

    Args:
        max_tokens: The most tokens in a batch.
        max_batch_size: The most examples in a batch, or None for no limit.
        length_fn: Gives an example's length. Without it, a `DataIterator` uses the length that
            buckets would go by, and `add_example` uses `len`.

    Raises:
        ValueError: `max_tokens` or `max_batch_size` is not positive.

    Example:
        >>> strategy = tfseq.TokenCountBatchingStrategy(max_tokens=4)
        >>> strategy.add_example(["a", "b", "c"]), strategy.add_example(["d", "e"])
        (True, False)
        >>> data = tfseq.ScalarData({"dataset": {"values": [4, 5, 6, 3]}, "shuffle": False})
        >>> strategy = tfseq.TokenCountBatchingStrategy(max_tokens=10, length_fn=int)
        >>> iterator = tfseq.DataIterator(data, batching_strategy=strategy)
        >>> [batch["data"].numpy().tolist() for batch in iterator]
        [[4, 5], [6, 3]]
    """

    def __init__(
        self,
        max_tokens: int,
        max_batch_size: int | None = None,
        length_fn: Callable[[Any], int] | None = None,
    ) -> None:
        if not (is_integer(max_tokens, 1) and (max_batch_size is None or max_batch_size >= 1)):
            values = f"{quoted(max_tokens)} and {quoted(max_batch_size)}"
            raise ValueError(f"max_tokens and max_batch_size must be positive, not {values}")
        self.max_tokens, self.max_batch_size, self.length_fn = max_tokens, max_batch_size, length_fn
        self.reset_batch()

    def reset_batch(self) -> None:
        self._tokens = self._rows = 0

    def add_example(self, example: Any) -> bool:
        length = (self.length_fn or len)(example)
        if self._rows == self.max_batch_size or self._tokens + length > self.max_tokens:
            return False
        self._tokens += length
        self._rows += 1
        return True


@dataclass(frozen=True)
class AskingStrategy(BatchingOptions):
    """Batching by a strategy. `examples` holds what the strategy is shown of each item."""

    strategy: BatchingStrategy
    examples: Sequence[object]

    def __call__(self, items: Items) -> Batching:
        return _StrategyBatching(self.strategy, self.examples, items)

    def in_file_order(self) -> BatchingOptions:
        return self


class _StrategyBatching(Batching):
    def __init__(
        self, strategy: BatchingStrategy, examples: Sequence[object], items: Items
    ) -> None:
        self._strategy, self._examples, self._items = strategy, examples, items
        self.layout = Layout(widths=items.fixed_widths)

    def plan(self, order: Array, epoch: EpochContext) -> Plan:
        firsts: list[int] = []
        with _STRATEGY_LOCK:
            for place, item in enumerate(order.tolist()):
                if firsts and self._strategy.add_example(self._examples[item]):
                    continue
                firsts.append(place)
                self._strategy.reset_batch()
                if not self._strategy.add_example(self._examples[item]):
                    example = self._items.example[item]
                    raise ValueError(f"The batching strategy refuses example {example} even alone")
        return RowPlan(self._items, order, np.array([*firsts, len(order)]), np.arange(len(firsts)))
