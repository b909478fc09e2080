"""Texar's orders: stored, shuffled, shuffled through a buffer, or block by block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfseq.arrays import Array, offsets_of, stable_order
from tfseq.hparams.section import Section
from tfseq.plan.interfaces import (
    BUFFER_KEYS,
    POOL_KEY,
    SCHEDULE_KEYS,
    BufferUse,
    Ordering,
    PlanRequest,
    Windows,
)
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.segments import Items

# With `shard_and_shuffle`, the buffer holds this many examples more than a block does.
_BLOCK_BUFFER_EXTRA = 16

# Smaller windows would cost more to plan than they save.
_LEAST_WINDOW = 1 << 16

# The buffer's contents are kept for each window, so a window has to be much larger than the buffer.
_BUFFERS_A_WINDOW = 16


def read_default_ordering(request: PlanRequest) -> Shuffling:
    """Return Texar's order, with the kind of shuffle buffer that the batching can use."""
    hparams, name = request.hparams, request.batching_name
    if request.batching_type.buffer_use is BufferUse.SLIDING:
        return read_shuffling(hparams)
    if request.batching_type.buffer_use is BufferUse.REFUSED:
        hparams.refuse_set(BUFFER_KEYS, f"{name}, which mixes globally")
    hparams.refuse_set(["shard_and_shuffle"], f"{name}, whose windows come in random order anyway")
    if hparams.is_set("shuffle_buffer_size"):
        hparams.refuse_set((*SCHEDULE_KEYS, POOL_KEY), f"'shuffle_buffer_size' and {name}")
    return replace(read_shuffling(hparams), closed_windows=True)


def read_shuffling(hparams: Section) -> Shuffling:
    """Read `shuffle`, `shuffle_buffer_size` and `shard_and_shuffle`."""
    buffer_size = hparams.optional_integer("shuffle_buffer_size", 1)
    by_blocks = hparams["shard_and_shuffle"]
    if by_blocks and buffer_size is None:
        raise hparams.error("shard_and_shuffle", "needs 'shuffle_buffer_size'")
    return Shuffling(hparams["shuffle"] or by_blocks, buffer_size, by_blocks)


@dataclass(frozen=True)
class Shuffling(Ordering):
    """The stored order, or with `shuffles` a random one.

    Attributes:
        buffer_size: The size of the shuffle buffer, or None for a global shuffle.
        by_blocks: `shard_and_shuffle`: blocks of `buffer_size` examples come in random order, and
            then pass through the buffer.
        closed_windows: There is no buffer. Runs of at least `buffer_size` examples come in random
            order, each shuffled within itself, so every epoch has windows of the same members.
    """

    shuffles: bool
    buffer_size: int | None = None
    by_blocks: bool = False
    closed_windows: bool = False

    @property
    def is_random(self) -> bool:
        return self.shuffles

    def order(self, examples: Items, seed: int, sweep: int) -> Array:
        windows = self.windows(examples, seed, sweep)
        parts = [windows.at(number) for number in range(windows.count)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def windows(self, examples: Items, seed: int, sweep: int) -> Windows:
        count = len(examples)
        draws = partial(Draws, seed, sweep)
        if not self.is_random:
            return Windows(1, lambda _: np.arange(count))
        if self.buffer_size is None or self.buffer_size >= count:
            return Windows(1, lambda _: draws(Purpose.ORDER).permutation(count))
        if self.closed_windows:
            return _closed(count, max(self.buffer_size, _LEAST_WINDOW), draws)
        if not self.by_blocks:
            return _through_buffer(count, self.buffer_size, draws)
        mixed = _through_buffer(count, min(self.buffer_size + _BLOCK_BUFFER_EXTRA, count), draws)
        return _by_blocks(mixed, count, self.buffer_size, draws(Purpose.WINDOWS))


def _closed(count: int, size: int, draws: Callable[..., Draws]) -> Windows:
    """Cut `count` examples into equal runs of at least `size`, and make each a window."""
    runs = draws(Purpose.WINDOWS).permutation(max(count // size, 1)).tolist()

    def window(number: int) -> Array:
        first = runs[number] * count // len(runs)
        stop = (runs[number] + 1) * count // len(runs)
        return first + draws(Purpose.ORDER, number).permutation(stop - first)

    return Windows(len(runs), window)


def _by_blocks(mixed: Windows, count: int, size: int, draws: Draws) -> Windows:
    """Lay blocks of `size` examples on a line in random order, and read it in the order `mixed`."""
    firsts = draws.permutation(-(-count // size)) * size
    starts = offsets_of(np.minimum(count - firsts, size))

    def window(number: int) -> Array:
        places = mixed.at(number)
        block = np.searchsorted(starts, places, "right") - 1
        return firsts[block] + places - starts[block]

    return Windows(mixed.count, window)


def _through_buffer(count: int, size: int, draws: Callable[..., Draws]) -> Windows:
    """Imitate tf.data's shuffle buffer, where each arrival pushes out a random slot's example."""
    firsts = range(size, max(count, size + 1), max(_BUFFERS_A_WINDOW * size, _LEAST_WINDOW))
    held = {0: np.arange(size)}  # the buffer's contents before each window

    def run(number: int) -> Array:
        arrivals = np.arange(firsts[number], min(firsts[number] + firsts.step, count))
        window_draws = draws(Purpose.ORDER, number)
        # Each example arrives in a slot, and leaves when the next one arrives in the same slot.
        slots = np.concatenate([np.arange(size), window_draws.below(size, len(arrivals))])
        by_slot = stable_order(slots)
        examples = np.concatenate([held[number], arrivals])[by_slot]
        is_replaced = np.append(slots[by_slot[1:]] == slots[by_slot[:-1]], False)
        order = np.empty(len(arrivals), np.int64)
        order[by_slot[1:][is_replaced[:-1]] - size] = examples[is_replaced]
        held[number + 1] = rest = examples[~is_replaced]
        if number + 1 < len(firsts):
            return order
        return np.append(order, rest[window_draws.permutation(size)])  # the buffer drains

    def window(number: int) -> Array:
        for earlier in range(len(held) - 1, number):  # only to learn what the buffer holds
            run(earlier)
        return run(number)

    return Windows(len(firsts), window)
