"""The streamed route's report, which takes reading everything."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.builders.report import StepCounts
from tfseq.corpus.text import TextSource
from tfseq.pipeline.streamed.examples import ID_KEY


def count_batches(batches: Any, texts: Sequence[TextSource]) -> tuple[dict[str, Any], Any]:
    """The report's fields that the batches tell, and the ids of their examples."""
    counts = {source.name: StepCounts() for source in texts}
    shapes, ids = set(), [np.zeros(0, np.int64)]
    for batch in batches:
        ids.append(batch["example_id"].numpy())
        shapes.add(tuple(tuple(v.shape) for v in batch.values() if isinstance(v, tf.Tensor)))
        for source in texts:
            own, mask = counts[source.name], batch[source.key("mask")].numpy()
            own.tokens += int(mask.sum())
            own.padded += mask.size
            own.unknown += int(np.sum(batch[source.key("text_ids")] == source.vocab.unk_token_id))
            own.words += int(mask.sum()) - source.markers * int(mask.any(axis=-1).sum())
    fields = {"batches": len(ids) - 1, "distinct_shapes": len(shapes), "datasets": counts}
    return fields, np.sort(np.concatenate(ids))


def count_examples(examples: Any, delivered: Any, limit: int | None) -> dict[str, Any]:
    """The report's fields that say what became of each example."""
    total = 0
    dropped: Counter[str] = Counter()
    cut: Counter[str] = Counter()
    for block in examples.batch(4096).as_numpy_iterator():
        ids = block.tensors[ID_KEY]
        total += len(ids)
        is_left = np.ones(len(ids), bool)
        for reason, is_rejected in block.rejected.items():
            dropped[reason] += int(np.sum(is_left & is_rejected))
            is_left &= ~is_rejected
        is_delivered = np.searchsorted(delivered, ids, "right") > np.searchsorted(delivered, ids)
        cut.update(
            {reason: int(np.sum(flags & is_delivered)) for reason, flags in block.cut.items()}
        )
    survivors = total - dropped.total()
    selected = survivors if limit is None else min(survivors, limit)
    dropped["max_dataset_size"] = survivors - selected
    dropped["allow_smaller_final_batch"] = selected - len(delivered)
    return {"examples": total, "kept": len(delivered), "dropped": dict(+dropped), "cut": dict(+cut)}
