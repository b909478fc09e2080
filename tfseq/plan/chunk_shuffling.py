"""`shuffle_chunks`: where it has a meaning, and where a shuffle is of little use without it.

Long examples are cut into pieces: chunks, or the rows of split packing. A shuffle moves whole
examples, so the pieces of each stay together and in order unless they are shuffled themselves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfseq.plan.chunking import Chunks, asks_for_chunks
from tfseq.plan.interfaces import BUFFER_KEYS, POOL_KEY, SHUFFLE_CHUNKS_KEY, Ordering, PlanRequest
from tfseq.plan.segments import Items
from tfseq.warning_log import warn

# So few pieces in a row do no harm, however small the batches are.
_FEW_PIECES = 4


def read_shuffle_chunks(request: PlanRequest, ordering: Ordering) -> bool:
    """Return True if the ordering takes chunks. Split packing shuffles its rows by itself."""
    hparams, key = request.hparams, SHUFFLE_CHUNKS_KEY
    if not hparams[key]:
        return False
    if not (asks_for_chunks(hparams) or _is_split(request)):
        raise hparams.error(key, "needs 'chunking', or 'packed' batching with 'batching.split'")
    if not ordering.is_random:
        raise hparams.error(key, "needs 'shuffle', or a 'seq_ordering' that is random")
    hparams.refuse_set([POOL_KEY], f"'{key}'")
    if _is_split(request):
        hparams.refuse_set(BUFFER_KEYS, f"'{key}' and 'batching.split', which mix all rows")
    return asks_for_chunks(hparams)


@dataclass(frozen=True)
class LongExampleCheck:
    """Warns if most pieces belong to examples that fill more than a batch by themselves."""

    rows: int  # in a batch
    row_length: int | None  # of split packing

    def __call__(self, examples: Items, chunks: Chunks | None) -> None:
        if chunks is not None:
            cause, pieces, counts = "chunking", "chunks", chunks.counts
        else:
            assert self.row_length is not None
            cause, pieces = "batching.split", "rows"
            counts = -(-examples.longest().astype(np.int64) // self.row_length)
        is_long = counts > max(self.rows, _FEW_PIECES)
        if 2 * examples.total(counts * is_long) > examples.total(counts):
            warn(
                f"'shuffle' moves only whole examples, but '{cause}' cuts one into as many as "
                f"{int(counts.max()):,} {pieces}, which stay together in every epoch. Set "
                f"'{SHUFFLE_CHUNKS_KEY}' to shuffle them too, or 'seq_ordering' to 'random' if "
                "they are meant to stay together."
            )


def read_long_example_check(request: PlanRequest, ordering: Ordering) -> LongExampleCheck | None:
    """Return the check if `shuffle` is on, and `shuffle_chunks` is off but could be set."""
    hparams = request.hparams
    is_chosen = any(map(hparams.is_set, (SHUFFLE_CHUNKS_KEY, "seq_ordering", POOL_KEY)))
    if is_chosen or not ordering.is_random or SHUFFLE_CHUNKS_KEY in request.batching_type.refuses:
        return None
    if _is_split(request):
        return LongExampleCheck(request.batch_size, request.batching.integer("length", 1))
    return LongExampleCheck(request.batch_size, None) if asks_for_chunks(hparams) else None


def _is_split(request: PlanRequest) -> bool:
    return bool(request.batching.values.get("split"))
