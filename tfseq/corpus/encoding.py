"""Coding a whole text against one dictionary of its own words.

Such codes keep unknown words for the `text` output, and do not depend on any vocabulary.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.formats.lines import LineBlock
from tfseq.formats.text import Splitting, TokenBlock, tokenise

In = TypeVar("In")
Out = TypeVar("Out")


def encode_text(
    blocks: Iterable[LineBlock], splitting: Splitting, threads: int
) -> Iterator[tuple[str, Array]]:
    """Pieces of `codes`, `lengths` and `utterances`, and the words that `stored_words` reads."""
    for name in ("codes", "lengths", "utterances"):
        yield name, np.zeros(0, np.int32)
    words = pa.array([], pa.large_binary())
    waiting: list[TokenBlock] = []
    for block in _map_in_order(lambda lines: tokenise(lines, splitting), blocks, threads):
        yield "lengths", block.lengths
        if block.utterances is not None:
            yield "utterances", block.utterances
        waiting.append(block)
        # Merging hashes all known words again, so it waits until the new ones outweigh them.
        if sum(len(block.words) for block in waiting) >= 4 * len(words):
            words, codes = _merge(words, waiting)
            yield from codes
            waiting = []
    words, codes = _merge(words, waiting)
    yield from codes
    _, offsets, data = words.buffers()
    yield "word_offsets", np.frombuffer(offsets, np.int64, len(words) + 1)
    yield "word_bytes", np.frombuffer(data or b"", np.uint8)


def stored_words(arrays: dict[str, Array]) -> Any:
    """The dictionary as an Arrow array: a code is a place in it."""
    offsets = arrays["word_offsets"]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(arrays["word_bytes"])]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _merge(words: Any, blocks: list[TokenBlock]) -> tuple[Any, list[tuple[str, Array]]]:
    # Arrow numbers values by first appearance, so the known words keep their codes.
    merged = pa.concat_arrays([words, *(block.words for block in blocks)]).dictionary_encode()
    new_codes, start, pieces = merged.indices.to_numpy(), len(words), []
    for block in blocks:
        pieces.append(("codes", new_codes[start:].take(block.codes)))
        start += len(block.words)
    return merged.dictionary, pieces


def _map_in_order(
    function: Callable[[In], Out], inputs: Iterable[In], threads: int
) -> Iterator[Out]:
    """Unlike `Executor.map`, this reads only a few inputs ahead."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Out]] = deque()
        for item in inputs:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
