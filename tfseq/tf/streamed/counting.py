"""Counting for the streamed route's report, which takes reading all the data."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.corpus.drift import first_unequal_pair, unequal_files_warning
from tfseq.corpus.locations import Locations
from tfseq.engine.report import StepCounts
from tfseq.io.files import File
from tfseq.io.lines import read_line_blocks
from tfseq.sources.tables.origins import StringSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import no_autograph
from tfseq.tf.streamed.examples import ID_KEY
from tfseq.tf.streamed.inputs import INPUTS, raw_block_size
from tfseq.tf.streamed.readers import TensorFlowFile
from tfseq.warning_log import collecting

_EXAMPLES_AT_ONCE = 4096


def count_batches(
    batches: tf.data.Dataset, texts: Sequence[TextSource]
) -> tuple[dict[str, Any], Array]:
    """The report's fields that describe the batches, and the sorted ids of their examples."""
    step_counts = {text.name: StepCounts() for text in texts}
    shapes = set()
    ids = []
    for batch in batches:
        ids.append(batch["example_id"].numpy())
        shapes.add(tuple(tuple(v.shape) for v in batch.values() if isinstance(v, tf.Tensor)))
        for text in texts:
            counts, mask = step_counts[text.name], batch[text.key("mask")].numpy()
            counts.tokens += int(mask.sum())
            counts.padded += mask.size
            counts.unknown += int(np.sum(batch[text.key("text_ids")] == text.vocab.unk_token_id))
            counts.words += int(mask.sum()) - text.markers * int(mask.any(axis=-1).sum())
    fields = {"batches": len(ids), "distinct_shapes": len(shapes), "datasets": step_counts}
    return fields, np.sort(np.concatenate(ids)) if ids else np.zeros(0, np.int64)


def count_examples(
    examples: tf.data.Dataset,
    sources: Sequence[Source],
    delivered: Array,
    limit: int | None,
    max_names: int | None,
) -> dict[str, Any]:
    """The report's fields that say what became of each example. `delivered` holds sorted ids."""
    total = survivors = 0
    dropped, cut = _Tally(max_names), _Tally(max_names)
    for block in examples.batch(_EXAMPLES_AT_ONCE).as_numpy_iterator():
        ids = block.tensors[ID_KEY]
        total += len(ids)
        is_delivered = np.searchsorted(delivered, ids, "right") > np.searchsorted(delivered, ids)
        for reason, is_cut in block.cut.items():
            cut.add(reason, ids[is_cut & is_delivered])
        is_left = np.ones(len(ids), bool)  # an example counts only under its first reason
        for reason, is_rejected in block.rejected.items():
            dropped.add(reason, ids[is_left & is_rejected])
            is_left &= ~is_rejected
        if limit is not None:
            is_over = is_left & (survivors + np.cumsum(is_left) > limit)
            survivors += int(is_left.sum())
            dropped.add("max_dataset_size", ids[is_over])
            is_left &= ~is_over
        dropped.add("allow_smaller_final_batch", ids[is_left & ~is_delivered])
    return {
        "examples": total,
        "kept": len(delivered),
        "dropped": dict(dropped.counts),
        "dropped_names": dropped.names(sources, total),
        "cut": dict(cut.counts),
        "cut_names": cut.names(sources, total),
    }


def count_raw(source: Source) -> int:
    """Read a source's files, and count their lines or records."""

    def add(count: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
        return count + raw_block_size(block)

    return int(INPUTS[type(source)](source).raw_blocks().reduce(np.int64(0), no_autograph(add)))


def doubt_about_pairing(sources: Sequence[Source]) -> str | None:
    """Count each file's examples, and return a warning if datasets are split at other places."""
    for first, second in combinations(sources, 2):
        if len(first.files) != len(second.files) or len(first.files) < 2:
            continue
        if difference := first_unequal_pair(_locations(first), _locations(second)):
            return unequal_files_warning(first, second, difference)
    return None


def _locations(source: Source, total: int | None = None) -> Locations:
    """Where the examples stand. This reads the files, unless there is one and `total` is known."""
    if total is not None and len(source.files) == 1:
        counts = [total]
    else:
        counts = [_count_in(file, source) for file in source.files]
    return Locations.by_file(source.files, source.unit.removesuffix("s"), np.array(counts))


def _count_in(listed: File, source: Source) -> int:
    """Count one file's lines or records. `count_raw` would trace a graph for each of thousands."""
    file = TensorFlowFile(listed.path, listed.compression)
    if isinstance(source, StringSource):
        with collecting(passes_on=False):  # the builder has already warned of NUL bytes
            return sum(map(len, read_line_blocks([file], source.max_line_bytes)))
    records = tf.data.TFRecordDataset(file.resolved_path, file.compression)
    return sum(map(len, records.batch(_EXAMPLES_AT_ONCE)))


class _Tally:
    """Counts examples by reason, and keeps the ids of the first few."""

    def __init__(self, max_names: int | None) -> None:
        self._max_names = max_names
        self._ids: dict[str, list[int]] = {}
        self.counts: Counter[str] = Counter()

    def add(self, reason: str, ids: Array) -> None:
        if len(ids):
            self.counts[reason] += len(ids)
            kept_ids = self._ids.setdefault(reason, [])
            room = None if self._max_names is None else self._max_names - len(kept_ids)
            kept_ids += ids[:room].tolist()

    def names(self, sources: Sequence[Source], total: int) -> dict[str, list[str]]:
        """Name the examples by the file and line of the dataset that each reason belongs to."""
        names = {}
        for reason, ids in self._ids.items():
            owners = [source for source in sources if reason.startswith(f"{source.hparam}.")]
            source = (owners or sources)[0]
            names[reason] = _locations(source, total).names(np.array(ids, np.int64)) if ids else []
        return names
