"""What all builders do."""

from __future__ import annotations

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from tfseq.builders.batches import Batches
from tfseq.builders.defaults import top_level_section
from tfseq.builders.hparams_files import anchor_paths
from tfseq.builders.pickling import Recipe
from tfseq.builders.routes import make_route
from tfseq.builders.splits import Split, naming_split, read_split, with_changes
from tfseq.builders.stored_corpus import StoredCorpus, manifest_of, with_prepared_splits
from tfseq.corpus.columns import Source
from tfseq.engine.report import NAMES_BY_DEFAULT, Report
from tfseq.engine.route import Route
from tfseq.engine.splits import TRAIN
from tfseq.errors import printable, quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section, is_integer
from tfseq.store.manifest import Manifest
from tfseq.warning_log import collecting

if TYPE_CHECKING:
    import tensorflow as tf

    from tfseq.encoder.encoder import Encoder
    from tfseq.tf.datasets import Datasets
    from tfseq.tf.keras_view import Keys
    from tfseq.tf.prediction import LengthRule

# The attributes that `_set_up` makes. A pickle holds a recipe for them instead.
_DERIVED = ("_hparams", "_built_from", "_folder", "_split", "_stored", "_route", "_eager_dataset")


class Builder(ABC):
    """The base class of all builders: some aligned datasets, and the way to batch them.

    Making a builder reads and checks its files, so bad input fails at once. A builder can be
    pickled; the pickle holds its hparams and seed, and none of the data that is in files.

    Args:
        hparams: The keys that differ from `default_hparams()`.

    Raises:
        HParamsError: A key is unknown, has a bad value or contradicts another.
        DataError: A file is missing, or cannot be read as what it is said to be.

    Example:
        >>> data = tfseq.build("hparams/translation.yaml")
        >>> isinstance(data, tfseq.Builder)
        True
    """

    _stored: StoredCorpus | None  # if the hparam `corpus` stands for the datasets
    _eager_dataset: tf.data.Dataset | None

    def __init__(self, hparams: HParamsLike | None) -> None:
        self._set_up(hparams)

    @staticmethod
    @abstractmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""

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
        """The `num_epochs` hparam, or 1 with `training: false`."""
        return int(self._hparams.num_epochs) if self._hparams.training else 1

    @property
    def route(self) -> Route:
        """What makes the batches. It is for tfseq's own tools; its members may change."""
        return self._route

    @property
    def dataset(self) -> tf.data.Dataset:
        """Dict batches over `num_epochs` epochs. Each new pass goes on to the next epochs."""
        from tfseq.tf.graph import is_eager

        if not is_eager():
            return self._datasets().passes()  # a graph cannot use another graph's dataset
        if self._eager_dataset is None:
            self._eager_dataset = self._datasets().passes()
        return self._eager_dataset

    def epoch(self, n: int, start: int = 0, shard: tuple[int, int] = (0, 1)) -> tf.data.Dataset:
        """Return one epoch as a `tf.data.Dataset`, which is the same at every reading.

        Args:
            n: The epoch, counted from 0.
            start: The first batch to give. The earlier ones are not read.
            shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

        Returns:
            A dataset of dicts, with the keys of `list_items()`.

        Raises:
            ValueError: An argument is out of range.
            HParamsError: Shuffled data is sharded without a `seed`.

        Example:
            >>> data = tfseq.build("hparams/translation.yaml")
            >>> len(list(data.epoch(0))) == data.num_batches(0)
            True
        """
        n, start = _count(n, "n"), _count(start, "start")
        return self._datasets().epoch(n, start, self._route.checked_shard(shard))

    def batches(self, epoch: int = 0, start: int = 0, shard: tuple[int, int] = (0, 1)) -> Batches:
        """Return the batches of `self.epoch(...)` as dicts of NumPy arrays.

        Only records and `batch_transformations` load TensorFlow. While you iterate, a thread
        prepares the next batches; it stops when the loop is left. Strings are `bytes` objects, a
        sparse value is a named tuple of `indices`, `values` and `dense_shape`, and a ragged one
        is an object array of rows.

        Args:
            epoch: The epoch, counted from 0.
            start: The first batch to give. The earlier ones are not read.
            shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

        Returns:
            An object that has a `len`, and can be iterated again, indexed and pickled. So it is
            also a dataset for PyTorch's `DataLoader`, with `batch_size=None`.

        Raises:
            ValueError: An argument is out of range.
            HParamsError: The route is streamed, or shuffled data is sharded without a `seed`.

        Example:
            >>> data = tfseq.build("hparams/translation.yaml")
            >>> for batch in data.batches(epoch=0):
            ...     ids = batch["source_text_ids"]
            >>> ids.dtype
            dtype('int64')
        """
        epoch, start = _count(epoch, "epoch"), _count(start, "start")
        return Batches(self, epoch, start, self._route.checked_shard(shard))

    def num_batches(self, epoch: int = 0) -> int:
        """Count the batches of an epoch. Only the streamed route reads the data for this.

        Args:
            epoch: The epoch, counted from 0.

        Returns:
            The length of `self.epoch(epoch)`.

        Raises:
            ValueError: `epoch` is no whole number of at least 0.

        Example:
            >>> tfseq.ScalarData({"dataset": {"values": [1, 2, 3]}, "batch_size": 2}).num_batches()
            2
        """
        return self._route.num_batches(_count(epoch, "epoch"))

    def for_keras(
        self,
        x: Keys,
        y: Keys | None = None,
        sample_weight: Keys | None = None,
        *,
        in_file_order: bool | None = None,
    ) -> tf.data.Dataset:
        """Return a dataset for `fit`, `evaluate` or `predict`. Each whole pass is the next epoch.

        Filler rows repeat examples of their batch, so that they cannot make a model compute NaN.
        Their weights are 0: ask for one, such as `example_weight`, and use `weighted_metrics`.

        Args:
            x: The model's inputs: a batch key, or a tuple or dict of them.
            y: The targets, in the same form.
            sample_weight: The weights, in the same form.
            in_file_order: Whether the kept examples come in file order, each in a row of its own.
                By default they do if there is no `y`. Pass False to train a model that computes
                its own loss. In file order and without `y`, nothing is augmented. Passing True
                also silences the warning about examples that a filter leaves out.

        Returns:
            A dataset of `x`, `(x, y)` or `(x, y, sample_weight)`. No other key is computed.

        Raises:
            HParamsError: A key does not exist.
            ValueError: There is a `sample_weight` without `y`, or there is no batch to give.

        Example:
            >>> data = tfseq.build("hparams/language_model.yaml")
            >>> train = data.for_keras("input_ids", "label_ids", "label_weights")
            >>> [spec.dtype.name for spec in train.element_spec]
            ['int64', 'int64', 'float32']
        """
        from tfseq.tf.datasets import warn_of_missing_rows
        from tfseq.tf.keras_view import KerasView

        view = KerasView(x, y, sample_weight)
        if in_file_order is None:
            in_file_order = y is None
            if in_file_order:
                warn_of_missing_rows(self._route, view)
        dataset = self._datasets().for_keras(view, in_file_order)
        view.mark(dataset, self._route)
        return dataset

    def for_service(
        self, service: str | tuple[str, str], parts: int, epoch: int = 0, **options: Any
    ) -> tf.data.Dataset:
        """Return an epoch of the streamed route, made by the workers of a tf.data service.

        Args:
            service: The dispatcher's address, as `tf.data.experimental.service` takes it.
            parts: How many shares of the examples the dispatcher deals out: one for each worker.
            epoch: The epoch, counted from 0.
            **options: Further arguments of `tf.data.experimental.service.distribute`.

        Returns:
            A dataset of dict batches, in the order in which the workers finish them.

        Raises:
            HParamsError: The builder is on the planned route, or sets `max_dataset_size`.
            DataError: A text file is compressed.
            ValueError: `parts` or `epoch` is out of range.

        Example:
            >>> dataset = {"files": "hparams/sample/labels.txt"}
            >>> data = tfseq.ScalarData({"dataset": dataset, "route": "streamed"})
            >>> def served(dispatcher):
            ...     return data.for_service(dispatcher.target, parts=4)
        """
        if not is_integer(parts, 1):
            raise ValueError(f"parts must be a whole number of at least 1, not {quoted(parts)}")
        return self._datasets().for_service(service, int(parts), _count(epoch, "epoch"), options)

    @overload
    def predict(
        self,
        model: Callable[[Any], Any],
        x: Keys,
        steps_of: str | None = None,
        *,
        output_length: LengthRule | str | None = None,
        by_key: Literal[False] = False,
    ) -> list[Any]: ...

    @overload
    def predict(
        self,
        model: Callable[[Any], Any],
        x: Keys,
        steps_of: str | None = None,
        *,
        output_length: LengthRule | str | None = None,
        by_key: Literal[True],
    ) -> dict[str, Any]: ...

    def predict(
        self,
        model: Callable[[Any], Any],
        x: Keys,
        steps_of: str | None = None,
        *,
        output_length: LengthRule | str | None = None,
        by_key: bool = False,
    ) -> list[Any] | dict[str, Any]:
        """Run a model over batches of examples of like length, and give each example its output.

        Transformations for training only, such as `spec_augment`, are not applied.

        Args:
            model: Takes one batch of inputs. It returns an array, a ragged tensor, a list with a
                string or a list of ids for each row, or a dict or tuple of these.
            x: The model's inputs: a batch key, or a tuple or dict of them.
            steps_of: The `data_name` of the dataset whose time axis the outputs have, if they
                have one. They then come without that dataset's padding.
            output_length: For outputs of their own length. A function from an array of that
                dataset's lengths to those of the outputs, as for strides; `steps_of` may then be
                left out if there is only one dataset of sequences. Or, for a model that returns a
                dict, the key under which it gives the length of each row's outputs.
            by_key: Whether to return a dict by utterance key in place of a list.

        Returns:
            An entry for each example, in file order. That of a filtered example is None.

        Raises:
            ValueError: The outputs' shapes do not fit the batch, or vary without `steps_of`; or
                there is an `output_length`, but a row is not one whole example.
            HParamsError: A key does not exist, the builder is on the streamed route, or `by_key`
                is asked of examples without keys.
            DataError: `by_key` is asked of examples that share a key.

        Example:
            >>> dataset = {"data_type": "array", "arrays": [[1, 2, 3], [4]], "data_name": "x"}
            >>> data = tfseq.MultiAlignedData({"datasets": [dataset]})
            >>> data.predict(lambda values: values * 2, "x_values", steps_of="x")
            [array([2, 4, 6]), array([8])]
            >>> data.predict(lambda x: x[:, ::2], "x_values", output_length=lambda n: (n + 1) // 2)
            [array([1, 3]), array([4])]
        """
        from tfseq.tf.keras_view import KerasView
        from tfseq.tf.prediction import example_keys, predict

        keys = example_keys(self._route) if by_key else None  # an error need not wait for the model
        results = predict(self._route, model, KerasView(x, None, None), steps_of, output_length)
        return results if keys is None else dict(zip(keys, results, strict=True))

    def encoder(self, outputs: Sequence[str] | None = None) -> Encoder:
        """Return what turns new raw values into this builder's arrays. It can be saved.

        Args:
            outputs: The batch keys that it gives. By default, those of this builder's batches.

        Returns:
            An `Encoder`, which holds nothing of the corpus.

        Raises:
            HParamsError: The route is streamed, a row is no whole example, a key does not exist,
                or the builders of a mixture encode differently.

        Example:
            >>> encoder = tfseq.build("hparams/translation.yaml").encoder()
            >>> encoder(source="the soup")["source_text_ids"].tolist()
            [[14, 13, 2]]
        """
        from tfseq.encoder.encoder import Encoder
        from tfseq.encoder.parts import parts_of

        return Encoder(parts_of(self._route, outputs))

    def report(self, epoch: int = 0, max_names: int | None = NAMES_BY_DEFAULT) -> Report:
        """Count what an epoch keeps, cuts and drops, its unknown tokens, padding and shapes.

        Args:
            epoch: The epoch, counted from 0.
            max_names: How many of the dropped or cut examples of each reason it names, by key or
                by file and line. None names all.

        Returns:
            A `Report`, to print or to read the fields of.

        Raises:
            ValueError: An argument is no whole number of at least 0.

        Example:
            >>> hparams = {"dataset": {"values": [1, 2, 3]}, "max_dataset_size": 2}
            >>> tfseq.ScalarData(hparams).report().dropped
            {'max_dataset_size': 1}
        """
        if max_names is not None:
            max_names = _count(max_names, "max_names")
        return self._route.report(_count(epoch, "epoch"), max_names)

    def metadata(self, data_name: str = "") -> dict[str, Any]:
        """Return what a dataset's files say of themselves.

        Args:
            data_name: The dataset. In a mixture, it is that of the first builder.

        Returns:
            A new dict, with such things as shapes, class names, headers or the HMM set.

        Raises:
            ValueError: No dataset has this name.

        Example:
            >>> dataset = {"data_type": "array", "arrays": [np.ones((5, 80))], "data_name": "x"}
            >>> tfseq.MultiAlignedData({"datasets": [dataset]}).metadata("x")["shape"]
            (80,)
        """
        names = [source.name for source in self._route.sources]
        if data_name not in names:
            raise ValueError(f"Dataset {quoted(data_name)} not found; there are {printable(names)}")
        return self._route.metadata(data_name)

    def list_items(self) -> list[str]:
        """Return the keys of a batch.

        Example:
            >>> tfseq.ScalarData({"dataset": {"values": [1], "data_name": "label"}}).list_items()
            ['label']
        """
        return list(self._route.known_keys() or self.epoch(0).element_spec)

    def dataset_size(self) -> int:
        """Return the number of examples in the files, before any filter or limit.

        Example:
            >>> tfseq.ScalarData({"dataset": {"values": [1, 2, 3]}}).dataset_size()
            3
        """
        return self._route.dataset_size()

    def __getstate__(self) -> tuple[Recipe, dict[str, Any]]:
        recipe = Recipe.of(self._route, self._hparams_to_rebuild(), self._folder)
        return recipe, {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def __setstate__(self, state: tuple[Recipe, dict[str, Any]]) -> None:
        recipe, other_attributes = state
        vars(self).update(other_attributes)
        self._set_up(recipe.hparams_here(), gives_warnings=False)  # the original has given them
        recipe.restore(self._route)

    def __copy__(self) -> Builder:
        # Without this, `copy.copy` would go through the two methods above, and read the files.
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _set_up(
        self,
        given: HParamsLike | None,
        gives_warnings: bool = True,
        manifest: Manifest | None = None,
    ) -> None:
        self._folder = os.getcwd()
        manifest = manifest or manifest_of(given)
        if given is not None and manifest is not None:
            given = with_prepared_splits(given, manifest)
        self._split = read_split(given)
        if self._split is not None:
            self._split.check_files()
            given = self._split.hparams
        with naming_split(self._split), collecting(passes_on=gives_warnings) as warnings:
            if self._split is not None:
                self._split.warn_of_overrides()
            merged = merge(given, self.default_hparams())
            self._stored = None
            if given is None or merged.get("corpus") is None:
                self._check_given(given, Section(merged))
            else:
                types = [each.__name__ for each in type(self).__mro__]
                self._stored = StoredCorpus(top_level_section(merged), given, types, manifest)
                merged |= self._stored.dataset_hparams
            self._hparams = HParams(merged, None)
            self._built_from = merged  # the user may change `hparams`, but not this
            self._route = self._make_route(top_level_section(merged))
        self._route.warnings[:0] = [text for text in warnings if text not in self._route.warnings]
        self._eager_dataset = None

    def _check_given(self, given: HParamsLike | None, hparams: Section) -> None:  # noqa: B027
        """Refuse what only shows in the hparams without their defaults, which are `given`."""

    def _make_route(self, hparams: Section) -> Route:
        hparams.choice("lazy_strategy", ("none", "process", "all"))
        hparams.choice("cache_strategy", ("none", "loaded", "processed"))
        sources = self._stored.sources if self._stored else self._make_sources(hparams)
        bucket_by = self._bucket_by(sources)
        if hparams.is_set("length_by"):
            hparams.refuse_set(["bucket_length_fn"], "'length_by'")
            measured = [source.name for source in sources if source.has_lengths]
            bucket_by = [hparams.choice("length_by", measured)]
        split, make_train = self._split, None
        if split is not None and split.name != TRAIN:
            make_train = partial(_train_route, type(self), split)
        defaults = self.default_hparams()
        return make_route(hparams, defaults, sources, bucket_by, split, make_train, self._stored)

    def _make_sources(self, hparams: Section) -> Sequence[Source]:
        """A source for each dataset. Every builder of one corpus overrides this."""
        raise NotImplementedError

    def _bucket_by(self, sources: Sequence[Source]) -> list[str]:
        """The datasets of which the longest decides an example's bucket, without `length_by`."""
        return [source.name for source in sources if source.has_lengths]

    def _hparams_to_rebuild(self) -> dict[str, Any]:
        if self._split is not None and "builders" not in self._split.given:
            return dict(self._split.given)  # unlike its own, these say where train is
        return dict(self._built_from)

    def _datasets(self) -> Datasets:
        from tfseq.tf.datasets import datasets_of

        return datasets_of(self._route)


def rebuilt(data: Builder, changes: Mapping[str, Any]) -> Builder:
    """Make a builder again, with other values for some top-level hparams."""
    hparams = HParams(with_changes(data._hparams_to_rebuild(), changes), None).todict()
    if os.getcwd() != data._folder:
        anchor_paths(hparams, data._folder)
    other = copy.copy(data)
    other._set_up(hparams, gives_warnings=False)
    return other


def sources_of(builder_class: type[Builder], hparams: HParamsLike) -> Sequence[Source]:
    """Return the sources that such a builder would read. Its data files are not read."""
    data = object.__new__(builder_class)
    merged = merge(hparams, data.default_hparams())
    data._check_given(hparams, Section(merged))
    data._hparams = HParams(merged, None)
    return data._make_sources(top_level_section(merged))


def builder_of_manifest(
    builder_class: type[Builder], hparams: HParamsLike, manifest: Manifest
) -> Builder:
    """Make a builder of a portable corpus whose manifest has yet to be written."""
    data = object.__new__(builder_class)
    data._set_up(hparams, gives_warnings=False, manifest=manifest)
    return data


def _train_route(builder_class: type[Builder], split: Split) -> Route:
    """Build the train that belongs to another split."""
    train = object.__new__(builder_class)  # a subclass may have a constructor of its own
    train._set_up(split.hparams_of_train(), gives_warnings=False)
    return train.route


def _count(value: int, argument: str) -> int:
    if not is_integer(value, 0):
        raise ValueError(f"{argument} must be a whole number of at least 0, not {quoted(value)}")
    return int(value)
