"""Texar's four iterators, which switch between datasets.

A `DataIterator` starts a dataset afresh whenever it switches to it. In a `FeedableDataIterator`
each dataset keeps its place. Each has a subclass for datasets named "train", "val" and "test".

Outside graph mode they read through `readers`, and in graph mode through the ops of `sessions`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tfseq.compat.named_datasets import DatasetsLike, NamedDatasets, given_splits
from tfseq.compat.readers import Data
from tfseq.compat.sessions import (
    FeedableGraph,
    Session,
    SwitchingGraph,
    is_graph_mode,
    session_and_name,
)
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import Shard
from tfseq.tf.batch import Batch


class DataIterator(NamedDatasets):
    """Reads one dataset or several, and starts a dataset afresh when it switches to it.

    In graph mode the methods take a session first, and `get_next` gives tensors to run.

    Args:
        datasets: A builder or `tf.data.Dataset`, which is then named "data"; a list of builders,
            which go by their `name` hparams; or a dict of builders or datasets by name.
        batching_strategy: Decides which examples share a batch, in place of the hparams.
        pin_memory: It does nothing, and is there for texar-pytorch. See the hparam `device`.
        shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

    Raises:
        ValueError: There is no dataset, a name repeats, or a `tf.data.Dataset` is given a
            `batching_strategy` or a `shard`.
        HParamsError: A builder cannot take the `batching_strategy`, or shuffled data is sharded
            without a `seed`.

    Example:
        >>> text = tfseq.build("hparams/language_model.yaml")
        >>> iterator = tfseq.DataIterator({"text": text, "n": tfseq.build("hparams/scalars.yaml")})
        >>> iterator.switch_to_dataset("n")
        >>> [batch.score.numpy().tolist() for batch in iterator]
        [[0.0, 1.0, 0.0, 1.0]]
    """

    def __init__(
        self,
        datasets: DatasetsLike,
        batching_strategy: BatchingStrategy | None = None,
        pin_memory: bool | None = None,
        *,
        shard: Shard = (0, 1),
    ) -> None:
        super().__init__(datasets, batching_strategy, shard)
        self._graph = SwitchingGraph(self._all_datasets()) if is_graph_mode() else None

    def switch_to_dataset(
        self, sess: Session | str | None = None, dataset_name: str | None = None
    ) -> None:
        """Select a dataset, and start it afresh. One that was just restored keeps its position.

        Args:
            sess: The session, in graph mode. Otherwise leave it out, and pass just the name.
            dataset_name: The dataset. It may be left out if there is only one.

        Raises:
            ValueError: There is no such dataset, or graph mode lacks a session.
        """
        sess, name = session_and_name(sess, dataset_name)
        self._selected = self._checked_name(name)
        self._reader().restart(keeps_restored=True)
        if self._graph:
            self._graph.start(sess, self._selected)

    def get_iterator(self, dataset_name: str | None = None) -> Iterator[Batch]:
        """Begin a new pass over a dataset. The selection stays as it is.

        Args:
            dataset_name: The dataset. By default it is the selected one.

        Returns:
            An iterator of batches.

        Raises:
            ValueError: There is no such dataset, or there are several and none is selected.
        """
        return self._reader(dataset_name).new_pass()

    def __iter__(self) -> Iterator[Batch]:
        return self.get_iterator()

    def get_next(self) -> Batch:
        """Take the next batch of the selected dataset.

        Returns:
            A `Batch`. In graph mode it is a dict of tensors, which give a batch at every run.

        Raises:
            tf.errors.OutOfRangeError: The dataset has ended. Switch to it to start it again.
            RuntimeError: It is called inside a `tf.function`.

        Example:
            >>> tfseq.DataIterator(tfseq.build("hparams/scalars.yaml")).get_next().batch_size
            4
        """
        return self._graph.next if self._graph else self._reader().kept_pass().get_next()


class TrainTestDataIterator(DataIterator):
    """A `DataIterator` over datasets named "train", "val" and "test".

    A method for a dataset that was not given raises `ValueError`.

    Args:
        train: The training data: a builder or a `tf.data.Dataset`.
        val: The validation data.
        test: The test data.
        batching_strategy: Decides which examples share a batch, in place of the hparams.
        pin_memory: It does nothing, and is there for texar-pytorch.
        shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

    Raises:
        ValueError: None of `train`, `val` and `test` is given.

    Example:
        >>> iterator = tfseq.TrainTestDataIterator(val=tfseq.build("hparams/scalars.yaml"))
        >>> [batch.batch_size for batch in iterator.get_val_iterator()]
        [4]
    """

    def __init__(
        self,
        train: Data | None = None,
        val: Data | None = None,
        test: Data | None = None,
        batching_strategy: BatchingStrategy | None = None,
        pin_memory: bool | None = None,
        *,
        shard: Shard = (0, 1),
    ) -> None:
        super().__init__(given_splits(train, val, test), batching_strategy, pin_memory, shard=shard)

    def switch_to_train_data(self, sess: Session | None = None) -> None:
        """Select the training data, and start it afresh.

        Args:
            sess: The session, in graph mode.
        """
        self.switch_to_dataset(sess, self._checked_split("train"))

    def switch_to_val_data(self, sess: Session | None = None) -> None:
        """Select the validation data, and start it afresh.

        Args:
            sess: The session, in graph mode.
        """
        self.switch_to_dataset(sess, self._checked_split("val"))

    def switch_to_test_data(self, sess: Session | None = None) -> None:
        """Select the test data, and start it afresh.

        Args:
            sess: The session, in graph mode.
        """
        self.switch_to_dataset(sess, self._checked_split("test"))

    def get_train_iterator(self) -> Iterator[Batch]:
        """Return a new pass over the training data."""
        return self.get_iterator(self._checked_split("train"))

    def get_val_iterator(self) -> Iterator[Batch]:
        """Return a new pass over the validation data."""
        return self.get_iterator(self._checked_split("val"))

    def get_test_iterator(self) -> Iterator[Batch]:
        """Return a new pass over the test data."""
        return self.get_iterator(self._checked_split("test"))


class FeedableDataIterator(NamedDatasets):
    """Reads several datasets, each of which keeps its place until it is restarted.

    In graph mode the methods take a session first. Restart each dataset before its first use
    there, and feed a dataset's handle to the placeholder `handle`.

    Args:
        datasets: What `DataIterator` takes: a builder or dataset, a list of builders, or a dict.
        shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

    Raises:
        ValueError: There is no dataset, a name repeats, or a `tf.data.Dataset` is given a `shard`.
        HParamsError: Shuffled data is sharded without a `seed`.

    Example:
        >>> datasets = {"a": tf.data.Dataset.range(3), "b": tf.data.Dataset.range(10, 13)}
        >>> iterator = tfseq.FeedableDataIterator(datasets)
        >>> [int(iterator.get_next(iterator.get_handle(name))) for name in ("a", "b", "a")]
        [0, 10, 1]
        >>> iterator.restart_dataset("a")
        >>> [int(number) for number in iterator.get_iterator("a")]
        [0, 1, 2]
    """

    def __init__(self, datasets: DatasetsLike, *, shard: Shard = (0, 1)) -> None:
        super().__init__(datasets, None, shard)
        self._graph = FeedableGraph(self._all_datasets()) if is_graph_mode() else None

    @property
    def handle(self) -> tf.Tensor | None:
        """The placeholder to feed a dataset's handle to. It is None outside graph mode."""
        return self._graph.handle if self._graph else None

    def get_handle(
        self, sess: Session | str | None = None, dataset_name: str | None = None
    ) -> str | bytes:
        """Return the value that picks a dataset.

        Args:
            sess: The session, in graph mode. Otherwise leave it out, and pass just the name.
            dataset_name: The dataset. It may be left out if there is only one.

        Returns:
            A value to pass to `get_next`, or in graph mode to feed to `handle`.

        Raises:
            ValueError: There is no such dataset, or graph mode lacks a session.
        """
        sess, name = session_and_name(sess, dataset_name)
        name = self._checked_name(name)
        return self._graph.handle_of(sess, name) if self._graph else name

    def get_next(self, handle: str | None = None) -> Batch:
        """Take the next batch of a dataset.

        Args:
            handle: What `get_handle` gave. By default the selected dataset is read. It is not
                used in graph mode.

        Returns:
            A `Batch`. In graph mode it is a dict of tensors, which give a batch at every run.

        Raises:
            tf.errors.OutOfRangeError: The dataset has ended, and has not been restarted since.
            RuntimeError: It is called inside a `tf.function`.
        """
        return self._graph.next if self._graph else self._reader(handle).kept_pass().get_next()

    def switch_to_dataset(self, dataset_name: str | None = None) -> None:
        """Select the dataset that is read when none is named. It goes on from where it was.

        Args:
            dataset_name: The dataset. It may be left out if there is only one.

        Raises:
            ValueError: There is no such dataset.
        """
        self._selected = self._checked_name(dataset_name)

    def get_iterator(self, dataset_name: str | None = None) -> Iterator[Batch]:
        """Go on reading a dataset.

        Args:
            dataset_name: The dataset. By default it is the selected one.

        Returns:
            An iterator of the batches that the dataset has left.

        Raises:
            ValueError: There is no such dataset, or there are several and none is selected.
        """
        return self._reader(dataset_name).kept_pass()

    def __iter__(self) -> Iterator[Batch]:
        return self.get_iterator()

    def restart_dataset(
        self,
        sess: Session | str | Sequence[str] | None = None,
        dataset_name: str | Sequence[str] | None = None,
    ) -> None:
        """Make datasets begin a new pass. `initialize_dataset` is another name for this.

        Args:
            sess: The session, in graph mode. Otherwise leave it out, and pass just the names.
            dataset_name: A dataset or a list of them. By default all are restarted.

        Raises:
            ValueError: There is no such dataset, or graph mode lacks a session.
        """
        sess, names = session_and_name(sess, dataset_name)
        if names is None:
            names = self.dataset_names
        elif isinstance(names, str):
            names = [names]
        for name in [self._checked_name(name) for name in names]:  # check all before restarting
            self._reader(name).restart(keeps_restored=False)
            if self._graph:
                self._graph.start(sess, name)

    initialize_dataset = restart_dataset


class TrainTestFeedableDataIterator(FeedableDataIterator):
    """A `FeedableDataIterator` over datasets named "train", "val" and "test".

    A method for a dataset that was not given raises `ValueError`.

    Args:
        train: The training data: a builder or a `tf.data.Dataset`.
        val: The validation data.
        test: The test data.
        shard: `(i, k)` gives worker `i` of `k` its slice of the rows of every batch.

    Raises:
        ValueError: None of `train`, `val` and `test` is given.

    Example:
        >>> iterator = tfseq.TrainTestFeedableDataIterator(tfseq.build("hparams/scalars.yaml"))
        >>> iterator.get_next(iterator.get_train_handle()).batch_size
        4
    """

    def __init__(
        self,
        train: Data | None = None,
        val: Data | None = None,
        test: Data | None = None,
        *,
        shard: Shard = (0, 1),
    ) -> None:
        super().__init__(given_splits(train, val, test), shard=shard)

    def get_train_handle(self, sess: Session | None = None) -> str | bytes:
        """Return the handle of the training data.

        Args:
            sess: The session, in graph mode.
        """
        return self.get_handle(sess, self._checked_split("train"))

    def get_val_handle(self, sess: Session | None = None) -> str | bytes:
        """Return the handle of the validation data.

        Args:
            sess: The session, in graph mode.
        """
        return self.get_handle(sess, self._checked_split("val"))

    def get_test_handle(self, sess: Session | None = None) -> str | bytes:
        """Return the handle of the test data.

        Args:
            sess: The session, in graph mode.
        """
        return self.get_handle(sess, self._checked_split("test"))

    def restart_train_dataset(self, sess: Session | None = None) -> None:
        """Make the training data begin a new pass.

        Args:
            sess: The session, in graph mode.
        """
        self.restart_dataset(sess, self._checked_split("train"))

    def restart_val_dataset(self, sess: Session | None = None) -> None:
        """Make the validation data begin a new pass.

        Args:
            sess: The session, in graph mode.
        """
        self.restart_dataset(sess, self._checked_split("val"))

    def restart_test_dataset(self, sess: Session | None = None) -> None:
        """Make the test data begin a new pass.

        Args:
            sess: The session, in graph mode.
        """
        self.restart_dataset(sess, self._checked_split("test"))
