"""The batch that iterators yield."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import tensorflow as tf

from tfseq.errors import quoted


class Batch(tf.__internal__.CompositeTensor):
    """Tensors by key: `batch.text_ids` or `batch["text_ids"]`. `len(batch)` counts its rows.

    A `tf.function` that takes batches is traced once for a dataset, not once for each shape.
    """

    def __init__(self, tensors: Mapping[str, Any], specs: Mapping[str, Any] | None = None) -> None:
        self._tensors = dict(tensors)
        self._specs = specs

    def __getattr__(self, key: str) -> Any:
        tensors = self.__dict__.get("_tensors", {})
        if key not in tensors:
            raise AttributeError(f"The batch has no key {quoted(key)}; it has {list(tensors)}")
        return tensors[key]

    def __getitem__(self, key: str) -> Any:
        return self._tensors[key]

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        if not isinstance(size := self.batch_size, int):
            raise TypeError("This batch's size is not known until the graph runs; use batch_size")
        return size

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{k!r}: {v.dtype.name}{v.shape}' for k, v in self.items())})"

    @property
    def batch_size(self) -> Any:
        """The number of rows: an int, or a tensor in a graph where it varies."""
        first = next(v for v in tf.nest.flatten(self._tensors) if v.shape.rank != 0)
        return tf.shape(first)[0] if first.shape[0] is None else int(first.shape[0])

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._tensors.keys()

    def values(self) -> ValuesView[Any]:
        """The tensors."""
        return self._tensors.values()

    def items(self) -> ItemsView[str, Any]:
        """The (key, tensor) pairs."""
        return self._tensors.items()

    def as_str(self, key: str = "text") -> Any:
        """A string tensor as nested lists of `str`, without the empty strings that pad its rows."""

        def decoded(rows: Any, depth: int) -> Any:
            if isinstance(rows, bytes):
                return rows.decode()
            while depth > 0 and rows and rows[-1] == b"":
                rows.pop()
            return [decoded(row, depth + 1) for row in rows]

        if self[key].dtype != tf.string:
            raise ValueError(f"{quoted(key)} holds no strings; map_ids_to_strs spells out ids")
        return decoded(self[key].numpy().tolist(), 0)

    @property
    def _type_spec(self) -> _BatchSpec:
        specs = self._specs or tf.nest.map_structure(tf.type_spec_from_value, self._tensors)
        return _BatchSpec(specs)


class _BatchSpec(tf.TypeSpec):
    value_type = Batch

    def __init__(self, specs: Mapping[str, Any]) -> None:
        self._specs = dict(specs)

    @property
    def _component_specs(self) -> dict[str, Any]:
        return self._specs

    def _serialize(self) -> tuple[dict[str, Any]]:
        return (self._specs,)

    def _to_components(self, value: Batch) -> dict[str, Any]:
        return dict(value.items())

    def _from_components(self, components: Mapping[str, Any]) -> Batch:
        return Batch(components, self._specs)
