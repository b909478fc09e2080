"""Iterators that switch between datasets, starting the one that they switch to afresh."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfseq.compat.named_datasets import NamedDatasets, splits
from tfseq.compat.readers import Pass
from tfseq.compat.sessions import FeedableGraph, SwitchingGraph, is_graph_mode, session_and_name
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import Shard
from tfseq.tf.batch import Batch


class DataIterator(NamedDatasets):
    """Reads one builder (named "data"), a list of builders, or a dict of builders or datasets.

    >>> iterator = DataIterator({"news": news, "talks": talks})
    >>> iterator.switch_to_dataset("talks")
    >>> for batch in iterator:
    ...     step(batch.text_ids)

    With `shard=(i, k)` it gives worker `i` of `k` its rows of every batch.
    In graph mode the methods take a session first, and `get_next` gives tensors to run.
    `pin_memory` is texar-pytorch's and does nothing; see the hparam `device`.
    """

    def __init__(
        self,
        datasets: Any,
        batching_strategy: BatchingStrategy | None = None,
        pin_memory: bool | None = None,
        *,
        shard: Shard = (0, 1),
    ) -> None:
        super().__init__(datasets, batching_strategy, shard)
        self._graph = SwitchingGraph(self._all_datasets()) if is_graph_mode() else None

    def switch_to_dataset(self, sess: Any = None, dataset_name: str | None = None) -> None:
        """Select a dataset and start it afresh, or else from its restored position.

        Outside graph mode, pass just the name.
        """
        sess, name = session_and_name(sess, dataset_name)
        self._selected = self._name(name)
        self._readers[self._selected].restart(keeps_restored=True)
        if self._graph:
            self._graph.start(sess, self._selected)

    def get_iterator(self, dataset_name: str | None = None) -> Iterator[Batch]:
        """A fresh pass over the named or the selected dataset. The selection stays as it is."""
        name = self._name(self._selected if dataset_name is None else dataset_name)
        return self._readers[name].new_pass()

    def __iter__(self) -> Iterator[Batch]:
        return self.get_iterator()

    def get_next(self) -> Any:
        """The selected dataset's next batch; `tf.errors.OutOfRangeError` at its end."""
        if self._graph:
            return self._graph.next
        return self._readers[self._name(self._selected)].kept_pass().get_next()


class TrainTestDataIterator(DataIterator):
    """A `DataIterator` over datasets named "train", "val" and "test".

    >>> iterator = TrainTestDataIterator(train=train, val=val)
    >>> for batch in iterator.get_val_iterator():
    ...     evaluate(batch)
    """

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        batching_strategy: BatchingStrategy | None = None,
        pin_memory: bool | None = None,
        *,
        shard: Shard = (0, 1),
    ) -> None:
        super().__init__(splits(train, val, test), batching_strategy, pin_memory, shard=shard)

    def switch_to_train_data(self, sess: Any = None) -> None:
        """Select the training data and start it afresh."""
        self.switch_to_dataset(sess, self._split("train"))

    def switch_to_val_data(self, sess: Any = None) -> None:
        """Select the validation data and start it afresh."""
        self.switch_to_dataset(sess, self._split("val"))

    def switch_to_test_data(self, sess: Any = None) -> None:
        """Select the test data and start it afresh."""
        self.switch_to_dataset(sess, self._split("test"))

    def get_train_iterator(self) -> Iterator[Batch]:
        """A fresh pass over the training data."""
        return self.get_iterator(self._split("train"))

    def get_val_iterator(self) -> Iterator[Batch]:
        """A fresh pass over the validation data."""
        return self.get_iterator(self._split("val"))

    def get_test_iterator(self) -> Iterator[Batch]:
        """A fresh pass over the test data."""
        return self.get_iterator(self._split("test"))


class FeedableDataIterator(NamedDatasets):
    """Takes what `DataIterator` takes. A dataset goes back to its start only when it is restarted.

    >>> iterator = FeedableDataIterator({"train": train, "val": val})
    >>> batch = iterator.get_next(iterator.get_handle("train"))
    >>> iterator.restart_dataset("val")
    >>> for batch in iterator.get_iterator("val"):
    ...     evaluate(batch)

    In graph mode the methods take a session first, and a handle is fed to `handle`.
    """

    def __init__(self, datasets: Any, *, shard: Shard = (0, 1)) -> None:
        super().__init__(datasets, None, shard)
        self._graph = FeedableGraph(self._all_datasets()) if is_graph_mode() else None

    @property
    def handle(self) -> Any:
        """The placeholder for a dataset's handle; None outside graph mode."""
        return self._graph.handle if self._graph else None

    def get_handle(self, sess: Any = None, dataset_name: str | None = None) -> Any:
        """What picks a dataset: pass it to `get_next`, or in graph mode feed it to `handle`."""
        sess, name = session_and_name(sess, dataset_name)
        return self._graph.handle_of(sess, self._name(name)) if self._graph else self._name(name)

    def get_next(self, handle: str | None = None) -> Any:
        """A dataset's next batch; `tf.errors.OutOfRangeError` from its end until a restart."""
        return self._graph.next if self._graph else self._pass(handle).get_next()

    def switch_to_dataset(self, dataset_name: str | None = None) -> None:
        """Select the dataset that is read when none is named. It goes on from where it was."""
        self._selected = self._name(dataset_name)

    def get_iterator(self, dataset_name: str | None = None) -> Iterator[Batch]:
        """The batches that the named or the selected dataset has left."""
        return self._pass(dataset_name)

    def __iter__(self) -> Iterator[Batch]:
        return self.get_iterator()

    def restart_dataset(
        self, sess: Any = None, dataset_name: str | Sequence[str] | None = None
    ) -> None:
        """Rewind one dataset, a list of them, or for None all."""
        sess, given = session_and_name(sess, dataset_name)
        given = self.dataset_names if given is None else given
        for name in [self._name(name) for name in ([given] if isinstance(given, str) else given)]:
            self._readers[name].restart(keeps_restored=False)
            if self._graph:
                self._graph.start(sess, name)

    initialize_dataset = restart_dataset

    def _pass(self, name: str | None) -> Pass:
        return self._readers[self._name(self._selected if name is None else name)].kept_pass()


class TrainTestFeedableDataIterator(FeedableDataIterator):
    """A `FeedableDataIterator` over datasets named "train", "val" and "test"."""

    def __init__(
        self, train: Any = None, val: Any = None, test: Any = None, *, shard: Shard = (0, 1)
    ) -> None:
        super().__init__(splits(train, val, test), shard=shard)

    def get_train_handle(self, sess: Any = None) -> Any:
        """The training data's handle."""
        return self.get_handle(sess, self._split("train"))

    def get_val_handle(self, sess: Any = None) -> Any:
        """The validation data's handle."""
        return self.get_handle(sess, self._split("val"))

    def get_test_handle(self, sess: Any = None) -> Any:
        """The test data's handle."""
        return self.get_handle(sess, self._split("test"))

    def restart_train_dataset(self, sess: Any = None) -> None:
        """Rewind the training data."""
        self.restart_dataset(sess, self._split("train"))

    def restart_val_dataset(self, sess: Any = None) -> None:
        """Rewind the validation data."""
        self.restart_dataset(sess, self._split("val"))

    def restart_test_dataset(self, sess: Any = None) -> None:
        """Rewind the test data."""
        self.restart_dataset(sess, self._split("test"))
