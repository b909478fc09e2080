"""Pickling a builder as its hparams, from which another process builds it again.

The corpus does not travel: the new builder finds it in the cache, or reads the files.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.hparams_files import anchor_paths
from tfseq.engine.base import Engine
from tfseq.engine.fingerprint import Fingerprint
from tfseq.engine.route import Route
from tfseq.errors import DataError
from tfseq.hparams.container import HParams
from tfseq.plan.sharding import Shard
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.source import TextSource


@dataclass(frozen=True)
class Recipe:
    """A builder's hparams, and what building from them again would not bring back."""

    hparams: dict[str, Any]
    folder: str  # where the hparams' relative paths start
    seed: int
    word_vectors: list[Array]  # they were partly drawn at random
    fingerprint: Fingerprint | None  # the streamed route has none
    next_epochs: dict[Shard, int]

    @classmethod
    def of(cls, route: Route, hparams: dict[str, Any], folder: str) -> Recipe:
        """The recipe of a builder that was made from `hparams` while working in `folder`."""
        return cls(
            hparams=_without_mapped_bytes(hparams),
            folder=folder,
            seed=route.seed,
            word_vectors=[embedding.word_vecs for embedding in _embeddings(route)],
            fingerprint=route.fingerprint if isinstance(route, Engine) else None,
            next_epochs=route.next_epochs if isinstance(route, Engine) else {},
        )

    def hparams_here(self) -> dict[str, Any]:
        """The hparams, with paths that hold in the present working folder."""
        hparams = HParams(self.hparams, None).todict()
        if os.getcwd() != self.folder:
            anchor_paths(hparams, self.folder)
        return hparams

    def restore(self, route: Route) -> None:
        """Make the route that `hparams_here` gave equal to the pickled one."""
        if isinstance(route, Engine) and self.fingerprint is not None:
            if changes := list(route.fingerprint.data_changes(self.fingerprint)):
                raise DataError(f"The pickled builder is for other data: {'; '.join(changes)}")
            route.next_epochs = dict(self.next_epochs)
        route.reseed(self.seed)
        for embedding, vectors in zip(_embeddings(route), self.word_vectors, strict=True):
            embedding.word_vecs = vectors


class _MappedArray:
    """Stands in for a view of an `np.memmap`, and becomes that view again when it is unpickled."""

    def __init__(self, view: Array, mapping: np.memmap[Any, Any]) -> None:
        offset = mapping.offset + view.ctypes.data - mapping.ctypes.data
        self._arguments = (mapping.filename, view.shape, view.dtype, offset, view.strides)

    def __reduce__(self) -> tuple[Callable[..., Array], tuple[object, ...]]:
        return _map_again, self._arguments


def _map_again(
    path: str, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, strides: tuple[int, ...]
) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)


def _without_mapped_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_mapped_bytes(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_mapped_bytes, value))
    if not (isinstance(value, np.ndarray) and value.size):
        return value
    owner = value
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if not (isinstance(owner, np.memmap) and owner.filename and os.path.exists(owner.filename)):
        return value
    # In mode "c" the file lacks what was written to the array.
    return value if owner.mode == "c" else _MappedArray(value, owner)


def _embeddings(route: Route) -> list[Embedding]:
    texts = [source for source in route.sources if isinstance(source, TextSource)]
    return [text.embedding for text in texts if text.embedding is not None]
