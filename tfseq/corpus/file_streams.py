"""Datasets that are the streams of the same files."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tfseq.corpus.store import Store
from tfseq.corpus.streams import Stream, StreamSource


class SharedRead:
    """Reads all streams when the first is asked for."""

    def __init__(self, read: Callable[[Store], Mapping[str, Stream]]) -> None:
        self._read, self._lock = read, threading.Lock()
        self._result: Mapping[str, Stream] | Exception | None = None

    def stream(self, name: str, store: Store) -> Stream:
        """One of them. Files that fail are not read again for the next."""
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._read(store)
                except Exception as error:
                    self._result = error
        if isinstance(self._result, Exception):
            raise self._result
        return self._result[name]


@dataclass(frozen=True, kw_only=True, eq=False)
class FileStreamSource(StreamSource):
    """One stream of files that hold several."""

    shared: SharedRead
    stream: str

    def read(self, store: Store) -> Stream:
        return self.shared.stream(self.stream, store)
