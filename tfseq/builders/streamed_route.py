"""The streamed route: TensorFlow sees each example, and nothing is known beforehand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.builders import options
from tfseq.builders.combinations import is_set
from tfseq.builders.report import Report
from tfseq.builders.route import WHOLE, Route, Shard, check_device_takes, check_keys
from tfseq.builders.streamed_report import count_batches, count_examples
from tfseq.corpus.columns import Source
from tfseq.corpus.records import RecordSource
from tfseq.corpus.text import TextSource
from tfseq.errors import DataError, HParamsError
from tfseq.hparams.functions import resolve_function
from tfseq.hparams.section import Section
from tfseq.pipeline.graph import eagerly, onto_device, plain, without_lookahead
from tfseq.pipeline.keras_view import KerasView, ending_early
from tfseq.pipeline.streamed.batches import batches_of, extra_keys
from tfseq.pipeline.streamed.examples import ID_KEY, Bucketing, examples_of
from tfseq.pipeline.streamed.file_systems import TensorFlowFile
from tfseq.pipeline.streamed.streams import STREAMS, Stream
from tfseq.plan.randomness import Draws, Purpose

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
        self._top, self._sources, self._reason = top, sources, reason
        _refuse_unsupported(top, sources, reason)
        self._tuning = options.read_tuning(top)
        self._epochs = options.read_limit(top, "num_epochs")
        self._seed = options.read_seed(top)
        selection = options.read_selection(top, [s.name for s in sources if s.has_lengths])
        self._limit, self._ratio = selection.limit, selection.ratio
        self._shuffling = options.read_shuffling(top)
        self.is_random = self._shuffling.is_random
        self._buckets = options.read_buckets(top, bucket_by)
        length_fn = top.values.get("bucket_length_fn")
        length_fn = length_fn and resolve_function(length_fn, top.name("bucket_length_fn"))
        by = bucket_by if self._buckets.boundaries and not length_fn else ()
        self._bucketing = Bucketing(self._buckets.boundaries, by, length_fn)

        streams = self._streams()
        self._specs = self._examples(streams, None).element_spec.tensors
        self._extras = extra_keys(streams, self._specs)
        self._keys = options.read_output_keys(top) or self._default_keys(streams)
        self._check(self._keys, "Hparam 'outputs'")

    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any:
        if in_file_order:
            return self._delivered(self._batches_in_file_order(self._keys, shard))
        return self._delivered(self._batches(self._keys_for(shard), None, self._epochs, shard))

    def epoch(self, n: int, start: int, shard: Shard) -> Any:
        return self._delivered(self._batches(self._keys_for(shard), n, 1, shard).skip(start))

    def num_batches(self, epoch: int) -> int:
        with eagerly():
            return int(self._batches(["example_id"], epoch).reduce(0, plain(lambda n, _: n + 1)))

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        self._check(view.keys, "for_keras")
        if in_file_order:
            batches = self._batches_in_file_order(view.keys, WHOLE)
        else:
            batches = self._batches(view.keys, None)
        return self._delivered(ending_early(batches.map(plain(view.arrange)), _MOST_BATCHES))

    def for_service(self, service: Any, parts: int, epoch: int, options: dict[str, Any]) -> Any:
        if self._limit is not None and parts > 1:
            raise self._top.error("max_dataset_size", "cannot be counted over several parts")
        for source in (s for s in self._sources if not isinstance(s, RecordSource)):
            for file in (file for file in source.files if file.compression):
                raise DataError(f"{file}: a tf.data service cannot unpack text; store it plain")
        batches = without_lookahead(self._batches(self._keys, epoch, parts=parts))
        served = tf.data.experimental.service.distribute("distributed_epoch", service, **options)
        return onto_device(batches.apply(served), self._tuning.device)

    def predict(self, model: Any, view: KerasView, steps_of: str | None) -> list[Any]:
        raise HParamsError(f"predict needs the planned route; but {self._reason}")

    def list_items(self) -> list[str]:
        return list(self._keys)

    def dataset_size(self) -> int:
        with eagerly():
            count = plain(lambda n, block: n + tf.size(tf.nest.flatten(block)[0], tf.int64))
            return int(self._streams()[0].blocks().reduce(np.int64(0), count))

    def report(self, epoch: int) -> Report:
        with eagerly():
            texts = [s for s in self._sources if isinstance(s, TextSource)]
            texts = [s for s in texts if s.key("mask") in self._extras]
            counted = [source.key(key) for source in texts for key in ("text_ids", "mask")]
            batches = self._batches([*self._keys, "example_id", *counted], epoch)
            fields, delivered = count_batches(batches, texts)
            examples = self._examples(self._streams(), {ID_KEY}, explains=True)
            fields |= count_examples(examples, delivered, self._limit)
        shapes = {key: tuple(batches.element_spec[key].shape) for key in self._keys}
        return Report("streamed", self._reason, epoch, shapes=shapes, **fields)

    def with_strategy(self, strategy: Any) -> Route:
        raise HParamsError(f"A batching_strategy needs the planned route; but {self._reason}")

    def _streams(self) -> list[Stream]:
        return [STREAMS[type(source)](source) for source in self._sources]

    def _default_keys(self, streams: Sequence[Stream]) -> list[str]:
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
        needs_weights = shard != WHOLE and self._top["outputs"] is None
        return [*self._keys, "example_weight"] if needs_weights else self._keys

    def _check(self, keys: Sequence[str], asker: str) -> None:
        check_keys(keys, [key for key in (*self._specs, *self._extras) if key != ID_KEY], asker)
        strings = [
            key for key in keys if key in self._specs and self._specs[key].dtype == tf.string
        ]
        check_device_takes(self._tuning.device, strings)

    def _examples(
        self, streams: list[Stream], keys: set[str] | None, explains: bool = False, parts: int = 1
    ) -> Any:
        threads = self._tuning.threads or 1
        return examples_of(
            streams,
            self._bucketing,
            self._ratio,
            threads,
            lambda k: not keys or k in keys,
            explains,
            parts,
        )

    def _kept(self, streams: list[Stream], keys: Sequence[str], parts: int = 1) -> Any:
        needed = {ID_KEY}.union(*(self._extras.get(key, {key}) for key in keys))
        # Functions that only pick components cost nothing: TensorFlow does not run them.
        examples = self._examples(streams, needed, parts=parts).filter(plain(lambda e: e.is_kept))
        examples = examples.map(plain(lambda example: (example.tensors, example.bucket)))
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
        if self._tuning.prefetch != 0:
            batches = batches.prefetch(self._tuning.prefetch or _PREFETCH)
        return onto_device(without_lookahead(batches), self._tuning.device)


def _refuse_unsupported(top: Section, sources: Sequence[Source], reason: str) -> None:
    def refuse(what: str, why: str) -> None:
        raise HParamsError(f"{what} needs the planned route, {why}; but {reason}")

    for key, why in _PLANNED_ONLY.items():
        if is_set(top, key):
            refuse(f"Hparam '{key}'", why)
    for source in sources:
        if source.planned_only:
            refuse(
                f"Hparam '{source.reason(source.planned_only)}'", "which prepares the files first"
            )
        if type(source) not in STREAMS:
            refuse(f"Hparam '{source.reason('data_type')}'", "since it is read by range")
        files = [TensorFlowFile(file.path, file.compression) for file in source.files]
        for file in files:
            file.size()  # for its errors
        if not isinstance(source, RecordSource):
            continue
        if source.skips_corrupt:
            hparam = f"Hparam '{source.reason('skip_corrupt_records')}'"
            refuse(hparam, "since TensorFlow cannot read on past damage")
        if any(feature.dtype is None for feature in source.features):
            refuse(f"A feature of {source} without a dtype", "which learns it from the data")
        for file in files:
            if file.compression not in ("", "GZIP", "ZLIB") or source.holds_pickles(file):
                refuse(str(file), "since TensorFlow reads only TFRecord files, plain, GZIP or ZLIB")
