"""The base class of the iterators: datasets by name, a selected one, and their saved positions."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

from tfseq.builders.base import Builder
from tfseq.compat.readers import Data, Reader, ResumableReader, make_reader
from tfseq.compat.sessions import is_graph_mode
from tfseq.engine.positions import FORMAT_VERSION, check_format, field
from tfseq.errors import DataError, printable, quoted
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import Shard

DatasetsLike: TypeAlias = Data | Sequence[Builder] | Mapping[str, Data]
_Split = TypeVar("_Split")

_SPLIT_TITLES = {"train": "Training", "val": "Val", "test": "Test"}  # as errors call them


class NamedDatasets(tf.train.experimental.PythonState):
    """Builders or tf.data datasets by name, of which one may be selected.

    A `tf.train.Checkpoint` can hold it, and then saves and restores its `state_dict`.
    """

    def __init__(
        self, datasets: DatasetsLike, strategy: BatchingStrategy | None, shard: Shard
    ) -> None:
        named = _by_name(datasets)
        if strategy is not None and not all(isinstance(data, Builder) for data in named.values()):
            raise ValueError("A batching_strategy needs builders; a tf.data.Dataset is batched")
        self._selected: str | None = None
        self._readers = {name: make_reader(name, named[name], shard, strategy) for name in named}

    @property
    def num_datasets(self) -> int:
        """The number of datasets."""
        return len(self._readers)

    @property
    def dataset_names(self) -> list[str]:
        """The names of the datasets."""
        return list(self._readers)

    def __len__(self) -> int:
        """Count the batches in a whole pass over the selected dataset, or raise `TypeError`."""
        return len(self._reader().dataset)

    def __bool__(self) -> bool:
        return True  # Python would otherwise ask `__len__`, which may raise

    def state_dict(self) -> dict[str, Any]:
        """Say where each dataset stands, going by the batches that have been handed out.

        Returns:
            A small dict that JSON can hold.

        Raises:
            ValueError: This is graph mode, or a dataset is a `tf.data.Dataset`.
            HParamsError: A builder is on the streamed route.

        Example:
            >>> hparams = {"dataset": {"values": [1, 2, 3]}, "batch_size": 1, "shuffle": False}
            >>> iterator = tfseq.DataIterator(tfseq.ScalarData(hparams))
            >>> first = iterator.get_next()
            >>> resumed = tfseq.DataIterator(tfseq.ScalarData(hparams))
            >>> resumed.load_state_dict(iterator.state_dict())
            >>> [int(batch["data"][0]) for batch in resumed]
            [2, 3]
        """
        datasets = {name: reader.state() for name, reader in self._resumable_readers().items()}
        return {"format": FORMAT_VERSION, "selected": self._selected, "datasets": datasets}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next reading of each dataset go on from a saved position.

        A state that is refused changes nothing, and the error says what differs.

        Args:
            state: What `state_dict` gave.

        Raises:
            DataError: The state is damaged, or is for other data.
            HParamsError: The state is for other hparams, or a builder is on the streamed route.
            ValueError: This is graph mode, or a dataset is a `tf.data.Dataset`.
        """
        readers = self._resumable_readers()
        check_format(state)
        saved = field(state, "datasets", Mapping)
        if set(saved) != set(readers):
            was, now = quoted(list(saved), 200), printable(self.dataset_names)
            raise DataError(f"The saved position is of the datasets {was}, not of {now}")
        checked = {name: reader.check_state(saved[name]) for name, reader in readers.items()}
        selected = field(state, "selected", str | None)
        self._selected = None if selected is None else self._checked_name(selected)
        for name, reader in readers.items():
            reader.restore(checked[name])

    def serialize(self) -> str:
        """Return `state_dict` as JSON. `tf.train.Checkpoint` calls this to save."""
        return json.dumps(self.state_dict())

    def deserialize(self, string_value: str) -> None:
        """Load a state from JSON. `tf.train.Checkpoint` calls this to restore.

        Args:
            string_value: What `serialize` gave.
        """
        self.load_state_dict(json.loads(string_value))

    def _reader(self, name: str | None = None) -> Reader:
        """The reader of the named dataset, or else of the selected one."""
        return self._readers[self._checked_name(self._selected if name is None else name)]

    def _resumable_readers(self) -> dict[str, ResumableReader]:
        if is_graph_mode():
            raise ValueError("In graph mode there is no position: a session's reads go uncounted")
        return {name: reader.as_resumable() for name, reader in self._readers.items()}

    def _checked_name(self, name: str | None) -> str:
        """The name, if there is such a dataset. None stands for the only one."""
        names = printable(self.dataset_names)
        if name is None and self.num_datasets > 1:
            raise ValueError(f"Name a dataset, or switch to one; there are {names}")
        if name is not None and name not in self._readers:
            raise ValueError(f"Dataset {quoted(name)} not found; there are {names}")
        return self.dataset_names[0] if name is None else name

    def _checked_split(self, name: str) -> str:
        check_has_split(self._readers, name)
        return name

    def _all_datasets(self) -> dict[str, tf.data.Dataset]:
        return {name: reader.dataset for name, reader in self._readers.items()}


def given_splits(
    train: _Split | None, val: _Split | None, test: _Split | None
) -> dict[str, _Split]:
    """Return the splits that are not None, by name. There must be at least one."""
    splits = {"train": train, "val": val, "test": test}
    if all(split is None for split in splits.values()):
        raise ValueError("At least one of train, val and test must be given")
    return {name: split for name, split in splits.items() if split is not None}


def check_has_split(names: Collection[str], name: str) -> None:
    """Refuse a split that was not given."""
    if name not in names:
        raise ValueError(f"{_SPLIT_TITLES[name]} data not provided.")


def _by_name(datasets: DatasetsLike) -> dict[str, Data]:
    """Check an iterator's `datasets` argument, and bring each of its forms into that of a dict."""
    if isinstance(datasets, Sequence):
        if not all(isinstance(data, Builder) for data in datasets):
            raise ValueError("A list must hold builders, which have names; use a dict for others")
        for name, count in Counter(data.name for data in datasets).items():
            if count > 1:
                raise ValueError(f"Names of datasets must be unique, but {quoted(name)} repeats")
        datasets = {data.name: data for data in datasets}
    named = dict(datasets) if isinstance(datasets, Mapping) else {"data": datasets}
    if not named:
        raise ValueError("datasets must not be empty")
    for name, data in named.items():
        if not isinstance(data, Builder | tf.data.Dataset):
            problem = f"must be a builder or a tf.data.Dataset, not {quoted(data)}"
            raise ValueError(f"Dataset {quoted(name)} {problem}")
    return named
