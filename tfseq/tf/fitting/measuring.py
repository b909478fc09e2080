"""One pass over a corpus, to sum the features as they reach a transformation. It is cached."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import ValueColumn
from tfseq.corpus.portable import PortableCorpus
from tfseq.engine.corpus import CorpusEngine, Transformation
from tfseq.engine.fingerprint import changed_hparams
from tfseq.engine.reading import BlockFiller, CorpusReader, NumpyBatch
from tfseq.errors import DataError, HParamsError, printable
from tfseq.io.files import File
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.planner import Planner
from tfseq.plan.sharding import WHOLE
from tfseq.store.cache import LARGE_BYTES, Store, default_folder
from tfseq.store.cache_file import Pieces
from tfseq.tf.fitting.moments import Moments
from tfseq.tf.transformations import READY

_VERSION = "1"  # Of the sums in the cache. Raise it if a ready transformation's values change.
_ROWS = 8  # So few that long recordings fit into memory.
# The top-level hparams that decide which steps are measured, or what their names begin with.
_CHOOSING_EXAMPLES = (
    *("training", "max_dataset_size", "length_ratio", "ctc_filter", "chunk", "min_chunk_size"),
)


class Speakers:
    """A dataset that says who speaks. Splits may number their speakers differently, so names count.

    Attributes:
        key: Its batch key.
        ids: All its speakers' ids, in rising order.
        names: Their names.
        of_examples: For each example, the place of its speaker in those two.
    """

    def __init__(self, engine: CorpusEngine, name: str) -> None:
        column = engine.corpus.columns[name]
        assert isinstance(column, ValueColumn)
        self.key = column.key
        classes = column.metadata.get("class_names")
        self.ids = np.unique(column.values) if classes is None else np.arange(len(classes))
        self.names: list[str] = classes or [str(number) for number in self.ids.tolist()]
        self.of_examples = np.searchsorted(self.ids, column.values)


class Features:
    """The values of the dataset `name` after the transformations `earlier`, without augmentation.

    Every kept example or chunk comes once, whatever the batching. Errors name the hparam `asker`.
    """

    def __init__(
        self, engine: CorpusEngine, name: str, earlier: Sequence[Transformation], asker: str
    ) -> None:
        self._training_engine = engine
        self._earlier = [each for each in earlier if not each.is_for_training]
        self._column = engine.corpus.columns[name]
        self._asker = asker

    def size(self) -> int | None:
        """The number of features, or None if there is no example to tell by."""
        if not self._engine.num_batches(0):
            return None
        return int(self._values(self._reader.batch(0, 0)).shape[-1])

    def moments(self, speakers: Speakers | None, store: Store) -> Moments:
        """Sum the features by speaker, or all as one. Speakers without a frame are left out."""
        names = speakers.names if speakers else [""]
        corpus, files = self._training_engine.corpus, self._column.source.files
        if isinstance(corpus, PortableCorpus):
            files = (corpus.shards.listed(0).file,)  # the source names a folder
        if isinstance(corpus, PortableCorpus) and self._are_ready:
            measure = partial(self._cached_sums, speakers, store, files)
            arrays = corpus.statistics(self._portable_recipe(speakers), measure)
        else:
            arrays = self._cached_sums(speakers, store, files)
        has_frames = arrays["counts"] > 0
        parts = [arrays[key].reshape(len(names), -1) for key in ("counts", "sums", "squares")]
        heard = [name for name, is_heard in zip(names, has_frames, strict=True) if is_heard]
        return Moments(heard, *(part[has_frames] for part in parts))

    def _cached_sums(
        self, speakers: Speakers | None, store: Store, files: Sequence[File]
    ) -> Mapping[str, Array]:
        count = len(speakers.names) if speakers else 1
        groups = speakers.of_examples if speakers else np.zeros(self._column.size, np.int64)
        entries = self._suitable(store).open(files)
        version = self._state_of_data(groups)
        return entries.load(self._recipe(count), lambda: self._sum(groups, count), version)

    @cached_property
    def _engine(self) -> CorpusEngine:
        """The engine that gives every example once. Stored statistics do without it."""
        engine = self._training_engine.with_batching(Buckets((_ROWS,)), {}).in_file_order()
        if (options := engine.planner.options).context:  # past an end, context is padding
            engine.planner = Planner(engine.corpus, replace(options, context={}))
        engine.transformations = self._earlier
        return engine

    @cached_property
    def _reader(self) -> CorpusReader:
        source = self._column.source
        keys = [source.key("values"), source.key("mask"), "example_id"]
        if not self._engine.transformations:
            filler = BlockFiller.with_numpy(self._engine.outputs(keys))
        else:
            from tfseq.tf.blocks import graph_filler

            filler = graph_filler(self._engine, keys, WHOLE)
        return CorpusReader(self._engine, WHOLE, filler)

    def _values(self, batch: NumpyBatch) -> Array:
        values = batch[self._column.source.key("values")]
        if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or values.ndim < 3:
            raise HParamsError(
                f"Hparam '{self._asker}' needs dense features of floats, which "
                f"{self._column.source} does not give. For audio, put 'log_mel' or 'mfcc' first."
            )
        return values

    def _sum(self, groups: Array, count: int) -> Pieces:
        """Yield the moments of `count` speakers. `groups` has each example's speaker."""
        size = self.size() or 0
        counts, sums, squares = np.zeros(count), np.zeros((count, size)), np.zeros((count, size))
        for block in self._reader.blocks(0, 0):
            for batch in block:
                masks, examples = batch[self._column.source.key("mask")], batch["example_id"]
                for row, mask, example in zip(self._values(batch), masks, examples, strict=True):
                    frames = row[mask].reshape(-1, size).astype(np.float64)
                    if not np.isfinite(frames).all():
                        [name] = self._engine.corpus.names(np.array([example]))
                        raise DataError(
                            f"{self._column.source}: {printable(name)} has a value that is not "
                            f"finite, so there are no statistics for '{self._asker}'"
                        )
                    counts[groups[example]] += len(frames)
                    sums[groups[example]] += frames.sum(axis=0)
                    squares[groups[example]] += np.square(frames).sum(axis=0)
        if not counts.any():
            raise DataError(f"{self._column.source} has no frame to compute '{self._asker}' from")
        yield from {"counts": counts, "sums": sums.ravel(), "squares": squares.ravel()}.items()

    @property
    def _are_ready(self) -> bool:
        """True if none of the earlier transformations is a user's function."""
        functions = [each.function for each in self._earlier]
        return all(isinstance(f, partial) and f.func in READY.values() for f in functions)

    def _suitable(self, store: Store) -> Store:
        """The store to use. It goes by the size of the files, which may be mere lists."""
        # Nothing would show that a user's function, or an array in memory, has changed.
        if not (self._are_ready and self._column.source.files):
            return Store(False, store.threads)
        float32_bytes = 4 * int(np.sum(np.asarray(self._column.lengths))) * self._column.step_size
        if store.folder is None and float32_bytes >= LARGE_BYTES:
            return replace(store, folder=default_folder())
        return store

    def _recipe(self, speakers: int) -> object:
        """All hparams that the sums depend on. The batching and the order are not among them."""
        engine = self._engine
        prefixes = (self._column.source.hparam + ".", "chunk", "min_chunk_size")
        hparams = {k: v for k, v in engine.fingerprint.hparams.items() if k.startswith(prefixes)}
        steps = changed_hparams({"steps": [each.function for each in engine.transformations]}, {})
        kept = hashlib.sha256(engine.planner.examples.example.tobytes()).hexdigest()
        return ["moments", self._column.name, sorted(hparams.items()), steps, kept, speakers]

    def _portable_recipe(self, speakers: Speakers | None) -> object:
        """The same for a portable corpus. It names what chooses the examples, and lists none."""
        engine = self._training_engine
        prefixes = (*(source.hparam + "." for source in engine.sources), *_CHOOSING_EXAMPLES)
        fingerprint = engine.fingerprint
        hparams = {k: v for k, v in fingerprint.hparams.items() if k.startswith(prefixes)}
        steps = changed_hparams({"steps": [each.function for each in self._earlier]}, {})
        least = [each.min_steps for each in engine.transformations]
        own = [self._column.name, speakers and speakers.key, fingerprint.data["corpus"]]
        return [_VERSION, *own, hparams, steps, least]

    def _state_of_data(self, groups: Array) -> str:
        """A hash that changes with the speakers, and with the files that a list points to."""
        assert isinstance(self._column, ArrayColumn)
        # These come first, since reading the fingerprint's samples may add to them.
        stamps = self._column.watch.stamps() if self._column.watch else {}
        state = json.dumps([_VERSION, list(stamps.values()), self._engine.fingerprint.data])
        return hashlib.sha256(state.encode() + groups.tobytes()).hexdigest()
