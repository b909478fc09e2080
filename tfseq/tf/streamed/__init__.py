"""The streamed route: TensorFlow sees each example, and nothing is known beforehand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.corpus.columns import Source
from tfseq.engine.report import Report, StepCounts
from tfseq.engine.route import Route, check_keys
from tfseq.errors import DataError, HParamsError
from tfseq.hparams.section import Section, resolve_function
from tfseq.hparams.section import read_limit as read_limit
from tfseq.plan.batching.examples import read_buckets
from tfseq.plan.options import read_seed
from tfseq.plan.order.shuffling import read_shuffling
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.selection import read_selection
from tfseq.plan.sharding import WHOLE, Shard
from tfseq.sources.records import RecordSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import eagerly, no_autograph, onto_device, without_lookahead
from tfseq.tf.keras_view import KerasView, ending_early
from tfseq.tf.streamed.batches import batches_of, extra_keys
from tfseq.tf.streamed.examples import ID_KEY, Bucketing, examples_of
from tfseq.tf.streamed.inputs import INPUTS, StreamedInput
from tfseq.tf.streamed.readers import TensorFlowFile

SHUFFLE_BUFFER = 50_000  # a global shuffle would make the first batch wait for the last line

_PREFETCH = 32

_MOST_BATCHES = 10**9

_PLANNED_ONLY = {
    "shard_and_shuffle": "since it jumps between blocks",
    "on_mismatch": "which joins by key",
    "batch_transformations": "whose seeds follow from the plan",
    **dict.fromkeys(
        (
            "batching",
            "seq_ordering",
            "partition_epoch",
            "repeat_epoch",
            "chunking",
            "min_chunk_size",
            "chunk_context",
            "shuffle_frames_of_nseqs",
        ),
        "which knows all lengths beforehand",
    ),
}


class StreamedRoute(Route):
    """Builds its graph anew for each dataset, so that it serves any graph."""

    def __init__(
        self, top: Section, sources: Sequence[Source], bucket_by: Sequence[str], reason: str
    ) -> None:
        super().__init__(top, sources)
        self.reason = reason
        _refuse_unsupported(top, sources, reason)
        self._seed = read_seed(top)
        selection = read_selection(top, [s.name for s in sources if s.has_lengths])
        self._limit, self._ratio = selection.limit, selection.ratio
        self._shuffling = read_shuffling(top)
        self.is_random = self._shuffling.is_random
        self._buckets = read_buckets(top, bucket_by)
        length_fn = top.values.get("bucket_length_fn")
        length_fn = length_fn and resolve_function(length_fn, top.name("bucket_length_fn"))
        by = bucket_by if self._buckets.boundaries and not length_fn else ()
        self._bucketing = Bucketing(self._buckets.boundaries, by, length_fn)

        streams = self._streams()
        self._specs = self._examples(streams, None).element_spec.tensors
        self._extras = extra_keys(streams, self._specs)
        self._keys = self.delivery.keys or self._default_keys(streams)
        self._check(self._keys, "Hparam 'outputs'")

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        self._seed = seed

    def metadata(self, name: str) -> dict[str, Any]:
        return {}

    def in_file_order(self, shard: Shard) -> Any:
        return self._delivered(self._batches_in_file_order(self._keys, shard))

    def passes(self, shard: Shard = WHOLE) -> Any:
        return self._delivered(
            self._batches(self._keys_for(shard), None, self.delivery.num_epochs, shard)
        )

    def epoch(self, n: int, start: int, shard: Shard) -> Any:
        return self._delivered(self._batches(self._keys_for(shard), n, 1, shard).skip(start))

    def num_batches(self, epoch: int) -> int:
        with eagerly():
            return int(
                self._batches(["example_id"], epoch).reduce(0, no_autograph(lambda n, _: n + 1))
            )

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        self._check(view.keys, "for_keras")
        if in_file_order:
            batches = self._batches_in_file_order(view.keys, WHOLE)
        else:
            batches = self._batches(view.keys, None)
        return self._delivered(ending_early(batches.map(no_autograph(view.arrange)), _MOST_BATCHES))

    def for_service(self, service: Any, parts: int, epoch: int, options: Mapping[str, Any]) -> Any:
        if self._limit is not None and parts > 1:
            raise self.hparams.error("max_dataset_size", "cannot be counted over several parts")
        for source in (s for s in self.sources if not isinstance(s, RecordSource)):
            for file in (file for file in source.files if file.compression):
                raise DataError(f"{file}: a tf.data service cannot unpack text; store it plain")
        batches = without_lookahead(self._batches(self._keys, epoch, parts=parts))
        served = tf.data.experimental.service.distribute("distributed_epoch", service, **options)
        return onto_device(batches.apply(served), self.delivery.device)

    def known_keys(self) -> list[str]:
        return list(self._keys)

    def dataset_size(self) -> int:
        with eagerly():
            count = no_autograph(lambda n, block: n + tf.size(tf.nest.flatten(block)[0], tf.int64))
            return int(self._streams()[0].blocks().reduce(np.int64(0), count))

    def report(self, epoch: int) -> Report:
        with eagerly():
            texts = [s for s in self.sources if isinstance(s, TextSource)]
            texts = [s for s in texts if s.key("mask") in self._extras]
            counted = [source.key(key) for source in texts for key in ("text_ids", "mask")]
            batches = self._batches([*self._keys, "example_id", *counted], epoch)
            fields, delivered = count_batches(batches, texts)
            examples = self._examples(self._streams(), {ID_KEY}, explains=True)
            fields |= count_examples(examples, delivered, self._limit)
        shapes = {key: tuple(batches.element_spec[key].shape) for key in self._keys}
        return Report("streamed", self.reason, epoch, shapes=shapes, **fields)

    def _streams(self) -> list[StreamedInput]:
        return [INPUTS[type(source)](source) for source in self.sources]

    def _default_keys(self, streams: Sequence[StreamedInput]) -> list[str]:
        """In the planned route's order, then what transformations add."""
        suffixes = ("text", "text_ids", "length", "utterance_cnt")
        usual = [
            key
            for s in streams
            for key in (s.source.name, *map(s.source.key, (*suffixes, *s.decoder.list_items())))
        ]
        return [
            k for k in dict.fromkeys([*usual, *self._specs]) if k in self._specs and k != ID_KEY
        ]

    def _keys_for(self, shard: Shard) -> list[str]:
        needs_weights = shard != WHOLE and self.hparams["outputs"] is None
        return [*self._keys, "example_weight"] if needs_weights else self._keys

    def _check(self, keys: Sequence[str], asker: str) -> None:
        check_keys(keys, [key for key in (*self._specs, *self._extras) if key != ID_KEY], asker)
        strings = [
            key for key in keys if key in self._specs and self._specs[key].dtype == tf.string
        ]
        self.delivery.check_device_takes(strings)

    def _examples(
        self,
        streams: list[StreamedInput],
        keys: set[str] | None,
        explains: bool = False,
        parts: int = 1,
    ) -> Any:
        threads = self.delivery.threads or 1
        return examples_of(
            streams,
            self._bucketing,
            self._ratio,
            threads,
            lambda k: not keys or k in keys,
            explains,
            parts,
        )

    def _kept(self, streams: list[StreamedInput], keys: Sequence[str], parts: int = 1) -> Any:
        needed = {ID_KEY}.union(*(self._extras.get(key, {key}) for key in keys))
        # Functions that only pick components cost nothing: TensorFlow does not run them.
        examples = self._examples(streams, needed, parts=parts).filter(
            no_autograph(lambda e: e.is_kept)
        )
        examples = examples.map(no_autograph(lambda example: (example.tensors, example.bucket)))
        return examples if self._limit is None else examples.take(self._limit)

    def _batches(
        self,
        keys: Sequence[str],
        epoch: int | None,
        epochs: int | None = 1,
        shard: Shard = WHOLE,
        parts: int = 1,
    ) -> Any:
        """The order of `epoch`, or for None a new one at every pass."""
        streams = self._streams()
        examples = self._kept(streams, keys, parts)
        if self.is_random:
            [seed] = Draws(self._seed, epoch or 0, Purpose.ORDER).below(2**31 - 2, 1) + 1
            size = self._shuffling.buffer_size or SHUFFLE_BUFFER
            examples = examples.shuffle(size, int(seed), reshuffle_each_iteration=epoch is None)
        return batches_of(examples.repeat(epochs), streams, self._buckets, keys, shard)

    def _batches_in_file_order(self, keys: Sequence[str], shard: Shard) -> Any:
        streams = self._streams()
        return batches_of(
            self._kept(streams, keys), streams, self._buckets.in_file_order(), keys, shard
        )

    def _delivered(self, batches: Any) -> Any:
        if self.delivery.prefetch != 0:
            batches = batches.prefetch(self.delivery.prefetch or _PREFETCH)
        return onto_device(without_lookahead(batches), self.delivery.device)


def _refuse_unsupported(top: Section, sources: Sequence[Source], reason: str) -> None:
    def refuse(what: str, why: str) -> None:
        raise HParamsError(f"{what} needs the planned route, {why}; but {reason}")

    for key, why in _PLANNED_ONLY.items():
        if top.is_set(key):
            refuse(f"Hparam '{key}'", why)
    for source in sources:
        if source.planned_only:
            refuse(
                f"Hparam '{source.hparam_path(source.planned_only)}'",
                "which prepares the files first",
            )
        if type(source) not in INPUTS:
            refuse(f"Hparam '{source.hparam_path('data_type')}'", "since it is read by range")
        files = [TensorFlowFile(file.path, file.compression) for file in source.files]
        for file in files:
            file.size()  # for its errors
        if not isinstance(source, RecordSource):
            continue
        if source.skips_corrupt:
            hparam = f"Hparam '{source.hparam_path('skip_corrupt_records')}'"
            refuse(hparam, "since TensorFlow cannot read on past damage")
        if any(feature.dtype is None for feature in source.features):
            refuse(f"A feature of {source} without a dtype", "which learns it from the data")
        for file in files:
            if file.compression not in ("", "GZIP", "ZLIB") or source.holds_pickles(file):
                refuse(str(file), "since TensorFlow reads only TFRecord files, plain, GZIP or ZLIB")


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
