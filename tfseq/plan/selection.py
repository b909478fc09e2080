"""Choosing the examples that take part."""

from dataclasses import dataclass

import numpy as np

from tfseq.corpus.aligned import Corpus
from tfseq.plan.tables import Items


@dataclass(frozen=True)
class Selection:
    """Drops what any column rejects, then keeps the first `limit` examples."""

    limit: int | None = None

    def apply(self, corpus: Corpus) -> tuple[Items, dict[str, int]]:
        """The kept examples, and how many went for each reason. Each counts under its first."""
        columns = corpus.columns.values()
        is_kept = np.ones(corpus.size, bool)
        dropped = {}
        for reason, is_rejected in (pair for c in columns for pair in c.rejected.items()):
            dropped[reason] = int(np.count_nonzero(is_kept & is_rejected))
            is_kept &= ~is_rejected
        kept = np.flatnonzero(is_kept)
        dropped["max_dataset_size"] = len(kept) - len(kept[: self.limit])
        kept = kept[: self.limit]
        chosen = slice(None) if len(kept) == corpus.size else kept  # a slice copies nothing
        items = Items(
            example=kept,
            lengths={c.name: c.lengths[chosen] for c in columns if c.lengths is not None},
            fixed_widths={c.name: c.fixed_width for c in columns if c.fixed_width is not None},
            depths={c.name: c.depths[chosen] for c in columns if c.depths is not None},
        )
        return items, dropped
