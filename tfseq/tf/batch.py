"""The batch that iterators yield."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import TypeAlias

import tensorflow as tf

from tfseq.errors import quoted
from tfseq.tf.private import Composite, DictSpec

_NestedBytes: TypeAlias = "bytes | list[_NestedBytes]"
NestedStrings: TypeAlias = "str | list[NestedStrings]"


class Batch(Composite):
    """Tensors by key: `batch.text_ids` or `batch["text_ids"]`. `len(batch)` counts its rows.

    A `tf.function` that takes batches is traced once for a dataset, not once for each shape.

    Args:
        tensors: The tensors by key.
        specs: The `element_spec` of their dataset, which says which sizes vary. By default the
            tensors' own shapes are taken as fixed.

    Raises:
        AttributeError: An attribute is read that is no key of the batch.
        TypeError: `len` is asked in a graph where the number of rows varies.

    Example:
        >>> batch = tfseq.Batch({"text": tf.constant([["a", "b"], ["c", ""]])})
        >>> len(batch), batch.text.shape.as_list(), batch.as_str()
        (2, [2, 2], [['a', 'b'], ['c']])
    """

    def __init__(
        self, tensors: Mapping[str, tf.Tensor], specs: Mapping[str, tf.TypeSpec] | None = None
    ) -> None:
        self._tensors = dict(tensors)
        self._specs = specs

    def __getattr__(self, key: str) -> tf.Tensor:
        tensors = self.__dict__.get("_tensors", {})  # not yet set while a batch is unpickled
        if key not in tensors:
            raise AttributeError(f"The batch has no key {quoted(key)}; it has {list(tensors)}")
        return tensors[key]

    def __getitem__(self, key: str) -> tf.Tensor:
        return self._tensors[key]

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        size = self.batch_size
        if not isinstance(size, int):
            raise TypeError("This batch's size is not known until the graph runs; use batch_size")
        return size

    def __repr__(self) -> str:
        entries = [f"{key!r}: {tensor.dtype.name}{tensor.shape}" for key, tensor in self.items()]
        return f"Batch({', '.join(entries)})"

    @property
    def batch_size(self) -> int | tf.Tensor:
        """The number of rows: an int, or a tensor in a graph where it varies."""
        first = next(tensor for tensor in tf.nest.flatten(self._tensors) if tensor.shape.rank != 0)
        return tf.shape(first)[0] if first.shape[0] is None else int(first.shape[0])

    def keys(self) -> KeysView[str]:
        """Return the keys."""
        return self._tensors.keys()

    def values(self) -> ValuesView[tf.Tensor]:
        """Return the tensors."""
        return self._tensors.values()

    def items(self) -> ItemsView[str, tf.Tensor]:
        """Return the (key, tensor) pairs."""
        return self._tensors.items()

    def as_str(self, key: str = "text") -> list[NestedStrings]:
        """Return a string tensor as Python strings.

        Args:
            key: The tensor's key.

        Returns:
            Nested lists of `str`, without the empty strings that pad the rows.

        Raises:
            ValueError: The tensor holds no strings.
        """
        if self[key].dtype != tf.string:
            raise ValueError(f"{quoted(key)} holds no strings; map_ids_to_strs spells out ids")
        return [_without_padding(row) for row in self[key].numpy().tolist()]

    def _spec(self) -> _BatchSpec:
        specs = self._specs or tf.nest.map_structure(tf.type_spec_from_value, self._tensors)
        return _BatchSpec(specs)


class _BatchSpec(DictSpec):
    value_type = Batch


def _without_padding(row: _NestedBytes) -> NestedStrings:
    if isinstance(row, bytes):
        return row.decode()
    while row and row[-1] == b"":
        row.pop()
    return [_without_padding(part) for part in row]
