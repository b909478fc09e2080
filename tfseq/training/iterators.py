"""Iterators that switch between datasets, starting the one that they switch to afresh."""

from collections.abc import Iterator
from typing import Any

from tfseq.builders.route import Shard
from tfseq.pipeline.batch import Batch
from tfseq.plan.strategy import BatchingStrategy
from tfseq.training.named_datasets import NamedDatasets, splits
from tfseq.training.sessions import SwitchingGraph, is_graph_mode, session_and_name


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
