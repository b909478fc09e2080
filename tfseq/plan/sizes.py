"""Refusing hparams that are each allowed, but together would pad a batch beyond any memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Source
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.plan.interfaces import PlanRequest
from tfseq.plan.segments import Items

# The hparams that can make a batch larger than its examples are.
_TOP_KEYS = ("batch_size", "bucket_batch_sizes", "chunk_context")
_BATCHING_KEYS = (
    *("length", "slots_per_epoch", "max_tokens", "max_seconds"),
    *("rows_multiple", "length_multiple"),
)


@dataclass(frozen=True)
class SizeLimit:
    """A batch holds at most `MOST_PLANNED` steps of a column, or as many as the corpus has.

    The second keeps the very large batches that many workers share.

    Attributes:
        keys: The quoted paths of the hparams that the error advises to lower.
        stacked: For the columns with `stack_frames`, how many steps each step is made of.
    """

    keys: Sequence[str] = ()
    stacked: Mapping[str, int] = field(default_factory=dict)

    def check(self, rows: int, widths: Mapping[str, int], items: Items, examples: Items) -> None:
        """Refuse a batch of `rows` items, which is padded to `widths` in the columns named."""
        if rows > MOST_PLANNED and rows > items.total():
            raise self._error(f"{rows:,} rows")
        for name, lengths in items.lengths.items():
            mean_length = items.total(lengths) // max(items.total(), 1)
            width = max(widths.get(name, mean_length), 1) * self.stacked.get(name, 1)
            steps = rows * width
            stored = examples.lengths.get(name, lengths)  # span corruption makes up its target
            if steps > MOST_PLANNED and steps > examples.total(stored):
                column = f" of {quoted(name)}" if name else ""
                raise self._error(f"{rows:,} x {width:,} steps{column}")

    def _error(self, size: str) -> HParamsError:
        keys = " or ".join(self.keys) or "'batch_size'"
        return HParamsError(
            f"Hparam {keys} is too large: a batch would hold {size}, and the limit is "
            f"{MOST_PLANNED:,}"
        )


def read_size_limit(request: PlanRequest, sources: Sequence[Source]) -> SizeLimit:
    """Find the hparams that are set and add to the size of a batch."""
    hparams, batching = request.hparams, request.batching
    keys = [hparams.name(key) for key in _TOP_KEYS if hparams.is_set(key)]
    for key in _BATCHING_KEYS:
        if batching.values.get(key) != request.batching_type.defaults.get(key):
            keys.append(batching.name(key))
    stacked = {}
    for source in sources:
        if source.fixed_width is not None:
            keys.append(f"'{source.hparam_path('max_seq_length')}'")
        if isinstance(source, ArraySource) and source.stacking:
            keys.append(f"'{source.hparam_path('stack_frames')}'")
            stacked[source.name] = source.stacking.window
    return SizeLimit(keys, stacked)
