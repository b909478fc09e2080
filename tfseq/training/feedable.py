"""Iterators in which each dataset keeps its place while others are read."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfseq.builders.route import Shard
from tfseq.pipeline.batch import Batch
from tfseq.training.named_datasets import NamedDatasets, splits
from tfseq.training.readers import Pass
from tfseq.training.sessions import FeedableGraph, is_graph_mode, session_and_name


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
