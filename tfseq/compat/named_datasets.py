"""What the iterators have in common: datasets by name, and reading them as batches."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.builders.base import Builder
from tfseq.compat.readers import reader_of
from tfseq.compat.sessions import is_graph_mode
from tfseq.engine.positions import FORMAT_VERSION, check_format, field
from tfseq.errors import DataError, printable, quoted
from tfseq.plan.batching.strategy import BatchingStrategy
from tfseq.plan.sharding import Shard

_SPLITS = {"train": "Training", "val": "Val", "test": "Test"}


class NamedDatasets(tf.train.experimental.PythonState):
    """Builders or tf.data datasets by name, of which one may be selected."""

    def __init__(
        self, datasets: Any, batching_strategy: BatchingStrategy | None, shard: Shard
    ) -> None:
        self._datasets = _by_name(datasets)
        are_builders = all(isinstance(dataset, Builder) for dataset in self._datasets.values())
        if batching_strategy is not None and not are_builders:
            raise ValueError("A batching_strategy needs builders; a tf.data.Dataset is batched")
        self._selected: str | None = None
        self._readers = {
            name: reader_of(name, own, shard, batching_strategy)
            for name, own in self._datasets.items()
        }

    @property
    def num_datasets(self) -> int:
        """How many datasets there are."""
        return len(self._datasets)

    @property
    def dataset_names(self) -> list[str]:
        """Their names."""
        return list(self._datasets)

    def __len__(self) -> int:
        """The batches in a whole pass over the selected dataset; TypeError if that is unknown."""
        return len(self._readers[self._name(self._selected)].dataset)

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """Where each dataset stands, by the batches handed out. It is small, and fit for JSON."""
        readers = self._resumable_readers()
        datasets = {name: reader.state() for name, reader in readers.items()}
        return {"format": FORMAT_VERSION, "selected": self._selected, "datasets": datasets}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next reading of each dataset go on from where `state_dict` found it.

        A state from other data or hparams is refused with what differs, and changes nothing.
        """
        readers = self._resumable_readers()
        check_format(state)
        given = field(state, "datasets", Mapping)
        if set(given) != set(readers):
            was, now = quoted(list(given), 200), printable(self.dataset_names)
            raise DataError(f"The saved position is of the datasets {was}, not of {now}")
        saved = {name: reader.checked(given[name]) for name, reader in readers.items()}
        selected = field(state, "selected", str | None)
        self._selected = None if selected is None else self._name(selected)
        for name, reader in readers.items():
            reader.restore(saved[name])

    def serialize(self) -> str:
        """`state_dict` for `tf.train.Checkpoint`."""
        return json.dumps(self.state_dict())

    def deserialize(self, string_value: str) -> None:
        """`load_state_dict` for `tf.train.Checkpoint`."""
        self.load_state_dict(json.loads(string_value))

    def _resumable_readers(self) -> dict[str, Any]:
        if is_graph_mode():
            raise ValueError("In graph mode there is no position: a session's reads go uncounted")
        for reader in self._readers.values():
            reader.check_resumable()
        return self._readers

    def _name(self, name: str | None) -> str:
        names = printable(self.dataset_names)
        if name is None and self.num_datasets > 1:
            raise ValueError(f"Name a dataset, or switch to one; there are {names}")
        if name is not None and name not in self._datasets:
            raise ValueError(f"Dataset {quoted(name)} not found; there are {names}")
        return self.dataset_names[0] if name is None else name

    def _split(self, name: str) -> str:
        if name not in self._datasets:
            raise missing_split(name)
        return name

    def _all_datasets(self) -> dict[str, Any]:
        return {name: reader.dataset for name, reader in self._readers.items()}


def missing_split(name: str) -> ValueError:
    """The error for a split that was not given."""
    return ValueError(f"{_SPLITS[name]} data not provided.")


def splits(train: Any, val: Any, test: Any) -> dict[str, Any]:
    """The splits that are given, by name."""
    given = dict(zip(_SPLITS, (train, val, test), strict=True))
    if all(dataset is None for dataset in given.values()):
        raise ValueError("At least one of train, val and test must be given")
    return {name: dataset for name, dataset in given.items() if dataset is not None}


def _by_name(datasets: Any) -> dict[str, Any]:
    if isinstance(datasets, Sequence):
        if not all(isinstance(dataset, Builder) for dataset in datasets):
            raise ValueError("A list must hold builders, which have names; use a dict for others")
        for name, count in Counter(dataset.name for dataset in datasets).items():
            if count > 1:
                raise ValueError(f"Names of datasets must be unique, but {quoted(name)} repeats")
        datasets = {dataset.name: dataset for dataset in datasets}
    named = dict(datasets) if isinstance(datasets, Mapping) else {"data": datasets}
    if not named:
        raise ValueError("datasets must not be empty")
    for name, dataset in named.items():
        if not isinstance(dataset, Builder | tf.data.Dataset):
            problem = f"must be a builder or a tf.data.Dataset, not {quoted(dataset)}"
            raise ValueError(f"Dataset {quoted(name)} {problem}")
    return named
