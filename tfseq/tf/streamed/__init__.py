"""The streamed route, on which TensorFlow sees each example and nothing is known beforehand.

It serves functions that take single examples, and the tf.data service. `readers` gives blocks of
lines or records, `decoders` makes tensors of them, and `inputs` pairs the two for each type of
source. `examples` aligns, transforms and measures the examples, and `batches` pads them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tfseq.arrays import Array as Array
from tfseq.corpus.columns import Source
from tfseq.engine.report import Report
from tfseq.engine.report import StepCounts as StepCounts
from tfseq.engine.route import OUTPUTS_HPARAM, Route, check_keys
from tfseq.errors import DataError, HParamsError
from tfseq.hparams.section import Section, resolve_function
from tfseq.plan.batching.examples import read_buckets
from tfseq.plan.options import read_seed
from tfseq.plan.order.shuffling import read_shuffling
from tfseq.plan.randomness import Draws, Purpose
from tfseq.plan.selection import read_selection
from tfseq.plan.sharding import WHOLE, Shard
from tfseq.sources.records import RecordSource
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import no_autograph, onto_device, without_lookahead
from tfseq.tf.keras_view import KerasView, ending_early
from tfseq.tf.private import eagerly
from tfseq.tf.streamed.batches import derivable_keys, make_batches
from tfseq.tf.streamed.counting import count_batches, count_examples, count_raw, doubt_about_pairing
from tfseq.tf.streamed.examples import ID_KEY, ExampleOptions, ExampleReader
from tfseq.tf.streamed.inputs import INPUTS, StreamedInput, warn_of_doubled_markers
from tfseq.tf.streamed.inputs import raw_block_size as raw_block_size
from tfseq.tf.streamed.readers import TensorFlowFile, first_records

_SHUFFLE_BUFFER = 50_000  # a global shuffle would make the first batch wait for the last line
_PREFETCH_BATCHES = 32
_SAMPLED_RECORDS = 256  # are searched for the names of the features
_MOST_BATCHES = 10**9  # the length that Keras is told; an epoch ends when its batches do
_TEXT_KEYS = ("text", "text_ids", "length", "utterance_cnt")

# The hparams that need the planned route, each with the reason that its error gives.
_NEEDS_LENGTHS = "which knows all lengths beforehand"
_PLANNED_ONLY = {
    "shard_and_shuffle": "since it jumps between blocks",
    "shuffle_chunks": _NEEDS_LENGTHS,
    "ctc_filter": _NEEDS_LENGTHS,
    "on_mismatch": "which joins by key",
    "batch_transformations": "whose seeds follow from the plan",
    "batching": _NEEDS_LENGTHS,
    "seq_ordering": _NEEDS_LENGTHS,
    "partition_epoch": _NEEDS_LENGTHS,
    "repeat_epoch": _NEEDS_LENGTHS,
    "chunking": _NEEDS_LENGTHS,
    "min_chunk_size": _NEEDS_LENGTHS,
    "chunk_context": _NEEDS_LENGTHS,
    "span_corruption": _NEEDS_LENGTHS,
    "shuffle_frames_of_nseqs": _NEEDS_LENGTHS,
}


class StreamedRoute(Route):
    """The streamed route of one builder. It also has the methods of `EngineDatasets`.

    Every dataset is built anew from the sources, so one route can serve several graphs.

    Args:
        hparams: The builder's hparams.
        sources: Its aligned datasets.
        bucket_by: The datasets whose lengths decide an example's bucket.
        reason: Why this route was taken, for errors and the report.
    """

    def __init__(
        self, hparams: Section, sources: Sequence[Source], bucket_by: Sequence[str], reason: str
    ) -> None:
        super().__init__(hparams, sources)
        self.reason = reason
        self._refuse_unsupported()
        for source in sources:
            if isinstance(source, TextSource):
                warn_of_doubled_markers(source)
            elif isinstance(source, RecordSource) and source.measured:
                sample = first_records(source.files, _SAMPLED_RECORDS)
                source.check_names(sample, are_all=len(sample) < _SAMPLED_RECORDS)
        self._seed = read_seed(hparams)
        selection = read_selection(hparams, [s.name for s in sources if s.has_lengths])
        self._limit = selection.limit
        self._shuffling = read_shuffling(hparams)
        self.is_random = self._shuffling.is_random
        self._buckets = read_buckets(hparams, bucket_by)
        length_fn = hparams.values.get("bucket_length_fn")
        if length_fn:
            length_fn = resolve_function(length_fn, hparams.name("bucket_length_fn"))
        if length_fn or not self._buckets.boundaries:
            bucket_by = ()
        threads = self.delivery.threads or 1
        self._options = ExampleOptions(
            self._buckets.boundaries, length_fn, bucket_by, selection.ratio, threads
        )

        # Transformations may add and remove keys, so only tracing them tells which there are.
        inputs = self._inputs()
        self._specs = ExampleReader(inputs, self._options).dataset().element_spec.tensors
        self._derivable = derivable_keys(sources, self._specs)
        self._keys = self.delivery.keys or self._default_keys(inputs)
        self._check_keys(self._keys, OUTPUTS_HPARAM)

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        self._seed = seed

    def metadata(self, name: str) -> dict[str, Any]:
        return {}

    def known_keys(self) -> list[str]:
        return list(self._keys)

    def passes(self, shard: Shard = WHOLE) -> tf.data.Dataset:
        """Return `num_epochs` epochs, which have a new order at every reading."""
        batches = self._batches(self._keys_for(shard), None, self.delivery.num_epochs, shard)
        return self._deliver(batches)

    def epoch(self, n: int, start: int, shard: Shard) -> tf.data.Dataset:
        """Return one epoch from batch `start` on. The earlier batches are made and skipped."""
        return self._deliver(self._batches(self._keys_for(shard), n, shard=shard).skip(start))

    def in_file_order(self, shard: Shard) -> tf.data.Dataset:
        """Return every kept example once, in file order."""
        return self._deliver(self._batches_in_file_order(self._keys, shard))

    def for_keras(self, view: KerasView, in_file_order: bool) -> tf.data.Dataset:
        """Return the keys of `view`, with another epoch at every reading."""
        self._check_keys(view.keys, "for_keras")
        if in_file_order:
            batches = self._batches_in_file_order(view.keys, WHOLE)
        else:
            batches = self._batches(view.keys, None)
        return self._deliver(ending_early(batches.map(no_autograph(view.arrange)), _MOST_BATCHES))

    def for_service(
        self, service: str | tuple[str, str], parts: int, epoch: int, options: Mapping[str, Any]
    ) -> tf.data.Dataset:
        """Return an epoch whose parts the dispatcher of a tf.data service deals out."""
        if self._limit is not None and parts > 1:
            raise self.hparams.error("max_dataset_size", "cannot be counted over several parts")
        for source in self.sources:
            for file in source.files:
                if file.compression and not isinstance(source, RecordSource):
                    raise DataError(f"{file}: a tf.data service cannot unpack text; store it plain")
        batches = without_lookahead(self._batches(self._keys, epoch, parts=parts))
        served = tf.data.experimental.service.distribute("distributed_epoch", service, **options)
        return onto_device(batches.apply(served), self.delivery.device)

    def num_batches(self, epoch: int) -> int:
        with eagerly():
            batches = self._batches(["example_id"], epoch)
            return int(batches.reduce(0, no_autograph(lambda count, _: count + 1)))

    def dataset_size(self) -> int:
        with eagerly():
            return count_raw(self.sources[0])

    def count(self, epoch: int, max_names: int | None) -> Report:
        """Read the data twice: once as batches, and once as examples with their flags."""
        texts = [s for s in self.sources if isinstance(s, TextSource)]
        texts = [text for text in texts if text.key("mask") in self._derivable]
        counted_keys = [text.key(key) for text in texts for key in ("text_ids", "mask")]
        with eagerly():
            batches = self._batches([*self._keys, "example_id", *counted_keys], epoch)
            fields, delivered_ids = count_batches(batches, texts)
            reader = ExampleReader(self._inputs(), self._options, {ID_KEY}, explains=True)
            fields |= count_examples(
                reader.dataset(), self.sources, delivered_ids, self._limit, max_names
            )
            if doubt := doubt_about_pairing(self.sources):
                self.warn(doubt)
        shapes = {key: tuple(batches.element_spec[key].shape) for key in self._keys}
        return Report("streamed", self.reason, epoch, shapes=shapes, **fields)

    def _batches(
        self,
        keys: Sequence[str],
        epoch: int | None,
        repeats: int | None = 1,
        shard: Shard = WHOLE,
        parts: int = 1,
    ) -> tf.data.Dataset:
        """Batches in the order of `epoch`. If that is None, every reading has a new order."""
        inputs = self._inputs()
        examples = self._kept_examples(inputs, keys, parts)
        if self.is_random:
            [seed] = Draws(self._seed, epoch or 0, Purpose.ORDER).below(2**31 - 2, 1) + 1
            size = self._shuffling.buffer_size or _SHUFFLE_BUFFER
            examples = examples.shuffle(size, int(seed), reshuffle_each_iteration=epoch is None)
        return make_batches(examples.repeat(repeats), inputs, self._buckets, keys, shard)

    def _batches_in_file_order(self, keys: Sequence[str], shard: Shard) -> tf.data.Dataset:
        inputs = self._inputs()
        examples = self._kept_examples(inputs, keys)
        return make_batches(examples, inputs, self._buckets.in_file_order(), keys, shard)

    def _kept_examples(
        self, inputs: Sequence[StreamedInput], batch_keys: Sequence[str], parts: int = 1
    ) -> tf.data.Dataset:
        """A dataset of (example, bucket), with only the tensors that these batch keys need."""
        needed = {ID_KEY}.union(*(self._derivable.get(key, {key}) for key in batch_keys))
        examples = ExampleReader(inputs, self._options, needed).dataset(parts)
        # Functions that only pick components cost nothing: TensorFlow does not run them.
        examples = examples.filter(no_autograph(lambda example: example.is_kept))
        examples = examples.map(no_autograph(lambda example: (example.tensors, example.bucket)))
        return examples if self._limit is None else examples.take(self._limit)

    def _deliver(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        if self.delivery.prefetch != 0:
            batches = batches.prefetch(self.delivery.prefetch or _PREFETCH_BATCHES)
        return onto_device(without_lookahead(batches), self.delivery.device)

    def _inputs(self) -> list[StreamedInput]:
        inputs = [INPUTS[type(source)](source) for source in self.sources]
        for input_ in inputs:
            input_.warn = self.warn
        return inputs

    def _default_keys(self, inputs: Sequence[StreamedInput]) -> list[str]:
        """All keys of an example: in the planned route's order, then what transformations add."""
        usual = []
        for input_ in inputs:
            usual.append(input_.source.name)
            usual += [input_.source.key(key) for key in (*_TEXT_KEYS, *input_.decoder.list_items())]
        in_order = dict.fromkeys([*usual, *self._specs])
        return [key for key in in_order if key in self._specs and key != ID_KEY]

    def _keys_for(self, shard: Shard) -> list[str]:
        """A worker's share may hold filler rows, so by default it has weights that mark them."""
        needs_weights = shard != WHOLE and self.delivery.keys is None
        return [*self._keys, "example_weight"] if needs_weights else self._keys

    def _check_keys(self, keys: Sequence[str], asker: str) -> None:
        check_keys(keys, [key for key in (*self._specs, *self._derivable) if key != ID_KEY], asker)
        strings = {key for key, spec in self._specs.items() if spec.dtype == tf.string}
        self.delivery.check_device_takes([key for key in keys if key in strings])
        for source in self.sources:
            if not (isinstance(source, TextSource) and source.key("label_ids") in keys):
                continue
            if source.label_warning:
                self.warn(source.label_warning)

    def _refuse_unsupported(self) -> None:
        """Refuse what only the planned route can do, and files that cannot be opened."""
        for key, why in _PLANNED_ONLY.items():
            if self.hparams.is_set(key):
                self._refuse(f"Hparam '{key}'", why)
        for source in self.sources:
            if source.planned_only:
                hparam = source.hparam_path(source.planned_only)
                self._refuse(f"Hparam '{hparam}'", "which prepares the files first")
            if type(source) not in INPUTS:
                hparam = source.hparam_path("data_type")
                self._refuse(f"Hparam '{hparam}'", "since it is read by range")
            files = [TensorFlowFile(file.path, file.compression) for file in source.files]
            for file in files:
                file.size()  # raises if the file cannot be opened
            if isinstance(source, RecordSource):
                self._refuse_unsupported_records(source, files)

    def _refuse_unsupported_records(
        self, source: RecordSource, files: list[TensorFlowFile]
    ) -> None:
        if source.skips_corrupt:
            hparam = source.hparam_path("skip_corrupt_records")
            self._refuse(f"Hparam '{hparam}'", "since TensorFlow cannot read on past damage")
        if any(feature.dtype is None for feature in source.features):
            self._refuse(f"A feature of {source} without a dtype", "which learns it from the data")
        for file in files:
            if file.compression not in ("", "GZIP", "ZLIB") or source.holds_pickles(file):
                why = "since TensorFlow reads only TFRecord files, plain, GZIP or ZLIB"
                self._refuse(str(file), why)

    def _refuse(self, what: str, why: str) -> NoReturn:
        raise HParamsError(f"{what} needs the planned route, {why}; but {self.reason}")
