"""Letting several builders share what one of them has prepared, whether or not it is cached."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from tfseq.arrays import Array
from tfseq.io.files import File, Stamp
from tfseq.store.cache import Entries, Store
from tfseq.store.cache_file import Draft, Pieces

# The arrays of each entry, by its name, its version and the state of its files.
_Loaded: TypeAlias = dict[tuple[str, str, tuple[Stamp, ...]], dict[str, Array]]

_loaded: ContextVar[_Loaded | None] = ContextVar("loaded_entries", default=None)


@contextmanager
def sharing_entries() -> Iterator[None]:
    """Within this block, the stores that `shared` returns load each entry only once."""
    outer = _loaded.get()
    token = _loaded.set({} if outer is None else outer)
    try:
        yield
    finally:
        _loaded.reset(token)


def shared(store: Store) -> Store:
    """Return the store to use: inside `sharing_entries`, one that remembers its entries."""
    loaded = _loaded.get()
    return store if loaded is None else _SharingStore(store.folder, store.threads, loaded)


@dataclass(frozen=True)
class _SharingStore(Store):
    loaded: _Loaded

    def open(self, files: Sequence[File]) -> Entries:
        # Without files, nothing tells the entries of two datasets apart.
        return _SharedEntries(self, files) if files else super().open(files)


class _SharedEntries(Entries):
    def __init__(self, store: _SharingStore, files: Sequence[File]) -> None:
        super().__init__(store, files)
        self._loaded = store.loaded

    def _load(
        self,
        recipe: object,
        version: str,
        prepare: Callable[[], Pieces],
        write: Callable[[Draft], None],
    ) -> dict[str, Array]:
        key = (self._entry_name(recipe), version, tuple(self._stamps))
        if key not in self._loaded:
            self._loaded[key] = super()._load(recipe, version, prepare, write)
        return dict(self._loaded[key])
