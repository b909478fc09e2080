"""What all builders do."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tfseq.builders.defaults import top_level_section
from tfseq.corpus.columns import Source
from tfseq.engine.planned import PlannedRoute
from tfseq.engine.report import Report
from tfseq.engine.route import Route
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section, is_integer, resolve_function
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import Shard

if TYPE_CHECKING:
    import tensorflow as tf


class Builder(ABC):
    """Aligned datasets and the way to batch them. Bad input is refused when it is made."""

    def __init__(self, hparams: HParamsLike | None) -> None:
        top = top_level_section(merge(hparams, self.default_hparams()))
        top.choice("lazy_strategy", ("none", "process", "all"))
        top.choice("cache_strategy", ("none", "loaded", "processed"))
        self._hparams = HParams(top.values, None)
        self._sources = self._make_sources(top)
        self._route = _make_route(top, self.default_hparams(), self._sources, self._bucket_by())
        self._eager_dataset: tf.data.Dataset | None = None

    @staticmethod
    @abstractmethod
    def default_hparams() -> dict[str, Any]:
        """Every key with its default."""

    @abstractmethod
    def _make_sources(self, top: Section) -> Sequence[Source]: ...

    def _bucket_by(self) -> list[str]:
        """The datasets of which the longest decides an example's bucket."""
        return [source.name for source in self._sources if source.has_lengths]

    @property
    def hparams(self) -> HParams:
        """The hparams, with defaults filled in."""
        return self._hparams

    @property
    def name(self) -> str:
        """The `name` hparam."""
        return str(self._hparams.name)

    @property
    def batch_size(self) -> int:
        """The `batch_size` hparam."""
        return int(self._hparams.batch_size)

    @property
    def num_epochs(self) -> int:
        """The `num_epochs` hparam."""
        return int(self._hparams.num_epochs)

    @property
    def dataset(self) -> tf.data.Dataset:
        """Dict batches over `num_epochs` epochs. Each new pass goes on to the next epochs."""
        import tensorflow as tf

        if not tf.executing_eagerly():
            return self._route.dataset()  # a graph cannot use another's dataset
        if self._eager_dataset is None:
            self._eager_dataset = self._route.dataset()
        return self._eager_dataset

    def epoch(self, n: int, start: int = 0, shard: tuple[int, int] = (0, 1)) -> tf.data.Dataset:
        """Epoch `n`, counted from 0, from batch `start` on. It is the same at every reading.

        `shard=(i, k)` gives worker `i` of `k` its slice of the rows of every batch.
        """
        return self._route.epoch(_count(n, "n"), _count(start, "start"), self._checked(shard))

    def num_batches(self, epoch: int = 0) -> int:
        """The length of `self.epoch(epoch)`."""
        return self._route.num_batches(_count(epoch, "epoch"))

    def for_keras(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, in_file_order: bool | None = None
    ) -> tf.data.Dataset:
        """A dataset for `fit`, `evaluate` or `predict`. Each whole pass is the next epoch.

        Each argument is a batch key, or a tuple or dict of them; only those are computed. With
        `x` alone the kept examples come `in_file_order`, each in a row of its own, for `predict`.
        Set that to False to train a model that computes its own loss.

        >>> model.fit(data.for_keras("input_ids", "label_ids", "label_weights"), epochs=5)
        """
        from tfseq.tf.keras_view import KerasView

        view = KerasView(x, y, sample_weight)
        dataset = self._route.for_keras(view, y is None if in_file_order is None else in_file_order)
        dataset._tfseq_origin = (self._route, view)  # for ResumeCallback
        return dataset

    def for_service(
        self, service: Any, parts: int, epoch: int = 0, **options: Any
    ) -> tf.data.Dataset:
        """An epoch of the streamed route, made by the workers of a tf.data service.

        The dispatcher deals out `parts` shares of the examples; give it one for each worker.
        `options` go to `tf.data.experimental.service.distribute`.

        >>> batches = data.for_service("grpc://localhost:5050", parts=4)
        """
        if not is_integer(parts, 1):
            raise ValueError(f"parts must be a whole number of at least 1, not {quoted(parts)}")
        return self._route.for_service(service, int(parts), _count(epoch, "epoch"), options)

    def predict(
        self, model: Callable[[Any], Any], x: Any, steps_of: str | None = None
    ) -> list[Any]:
        """Each example's output in file order, from `model` called on batches grouped by length.

        With `steps_of`, a `data_name`, the outputs have that dataset's time axis and come without
        its padding. A filtered example's entry is None.

        >>> tags = data.predict(model, "text_ids", steps_of="")
        """
        from tfseq.tf.keras_view import KerasView

        return self._route.predict(model, KerasView(x, None, None), steps_of)

    def report(self, epoch: int = 0) -> Report:
        """Kept, cut and dropped examples, unknown tokens, padding and shapes of an epoch."""
        return self._route.report(_count(epoch, "epoch"))

    def metadata(self, data_name: str = "") -> dict[str, Any]:
        """What a dataset's files say of themselves: shapes, class names, headers, the HMM set."""
        names = [source.name for source in self._sources]
        if data_name not in names:
            raise ValueError(f"Dataset {quoted(data_name)} not found; there are {printable(names)}")
        return self._route.metadata(data_name)

    def list_items(self) -> list[str]:
        """The keys of a batch."""
        return self._route.list_items()

    def dataset_size(self) -> int:
        """The examples in the files, before any filter or limit."""
        return self._route.dataset_size()

    def _share(self, shard: Shard, in_file_order: bool) -> tf.data.Dataset:
        """One worker's part of `dataset`, or of one pass in file order."""
        return self._route.dataset(shard if in_file_order else self._checked(shard), in_file_order)

    def _with_strategy(self, strategy: BatchingStrategy) -> Builder:
        other = copy.copy(self)
        other._route, other._eager_dataset = self._route.with_strategy(strategy), None
        return other

    def _checked(self, shard: Any) -> Shard:
        is_pair = isinstance(shard, tuple | list) and len(shard) == 2
        if not (is_pair and is_integer(shard[0], 0) and is_integer(shard[1], shard[0] + 1)):
            raise ValueError(f"shard must be (i, k) with 0 <= i < k, not {quoted(shard)}")
        if shard[1] > 1 and self._route.is_random and self._hparams.seed is None:
            raise HParamsError("Hparam 'seed' must be set for shuffled shards, or they overlap")
        return int(shard[0]), int(shard[1])


def _make_route(
    top: Section, defaults: dict[str, Any], sources: Sequence[Source], bucket_by: Sequence[str]
) -> Route:
    route = top.choice("route", ("auto", "planned", "streamed"))
    per_example = [s.hparam_path("other_transformations") for s in sources if s.transformations]
    if top.values.get("bucket_length_fn") is not None:
        resolve_function(top["bucket_length_fn"], top.name("bucket_length_fn"))
        per_example += ["bucket_length_fn"] if top["bucket_boundaries"] else []
    if per_example:
        reason = f"'{per_example[0]}' sees single examples, which takes the streamed route"
        if route == "planned":
            raise top.error("route", f"is 'planned', but {reason}")
    else:
        reason = "no hparam sees single examples" if route == "auto" else f"'route' is '{route}'"
    if not per_example and route != "streamed":
        return PlannedRoute(top, defaults, sources, bucket_by, reason)
    from tfseq.tf.streamed import StreamedRoute

    return StreamedRoute(top, sources, bucket_by, reason)


def _count(value: Any, argument: str) -> int:
    if not is_integer(value, 0):
        raise ValueError(f"{argument} must be a whole number of at least 0, not {quoted(value)}")
    return int(value)
