"""What the iterators have in common: datasets by name, and reading them as batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.builders.base import Builder
from tfseq.errors import printable, quoted
from tfseq.pipeline.batch import Batch
from tfseq.plan.strategy import BatchingStrategy

_SPLITS = {"train": "Training", "val": "Val", "test": "Test"}


class NamedDatasets:
    """Builders or tf.data datasets by name, of which one may be selected."""

    def __init__(self, datasets: Any, batching_strategy: BatchingStrategy | None = None) -> None:
        self._datasets = _by_name(datasets)
        if batching_strategy is not None:
            if not all(isinstance(dataset, Builder) for dataset in self._datasets.values()):
                raise ValueError("A batching_strategy needs builders; a tf.data.Dataset is batched")
            builders = self._datasets.items()
            self._datasets = {
                name: data._with_strategy(batching_strategy) for name, data in builders
            }
        self._selected: str | None = None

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
        return len(self._dataset(self._name(self._selected)))

    def __bool__(self) -> bool:
        return True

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

    def _dataset(self, name: str) -> Any:
        dataset = self._datasets[name]
        return dataset.dataset if isinstance(dataset, Builder) else dataset

    def _all_datasets(self) -> dict[str, Any]:
        return {name: self._dataset(name) for name in self._datasets}

    def _new_pass(self, name: str) -> Pass:
        refuse_tracing()
        return Pass(self._dataset(name))


class Pass(Iterator[Any]):
    """One reading of a dataset, with its dicts as `Batch`."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._elements = dataset, iter(dataset)

    def __next__(self) -> Any:
        refuse_tracing()
        element = next(self._elements)
        return Batch(element, self._dataset.element_spec) if isinstance(element, dict) else element

    def get_next(self) -> Any:
        """The next batch, or OutOfRangeError at the end."""
        try:
            return next(self)
        except StopIteration:
            raise tf.errors.OutOfRangeError(None, None, "End of the dataset") from None


def refuse_tracing() -> None:
    """A traced function would keep the dataset that it first saw, whatever is selected later."""
    if tf.inside_function():
        raise RuntimeError("Take the batch outside the tf.function, and pass it in as an argument")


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
