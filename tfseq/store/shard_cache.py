"""The local copies of a remote corpus's files. Processes on one machine share them."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import pyarrow as pa

from tfseq.errors import DataError
from tfseq.io.writing import naming_write_errors, replacing_path
from tfseq.store.manifest import SIDE_FOLDER, Listed, Manifest, shard_name
from tfseq.store.shard_file import map_columns

REMOTE_FOLDER = "remote"  # within the cache folder; it has a subfolder for each corpus
NAME_DIGITS = 24  # of such a subfolder

_LOCKS = 64  # shards share lock files, so that these do not pile up


class ShardCache:
    """Keeps at most `most_bytes` of shards. The one that was wanted longest ago goes first.

    A file gets its name only once its hash has been checked. The other files of the corpus, such
    as vocabularies, are fetched once and stay.
    """

    def __init__(self, manifest: Manifest, cache_folder: Path, most_bytes: int) -> None:
        self._manifest = manifest
        # The name is of the content, so a corpus that is prepared anew gets another folder.
        name = manifest.digest
        self._folder = folder = cache_folder.absolute() / REMOTE_FOLDER / name[:NAME_DIGITS]
        self._most_bytes = most_bytes
        self._upcoming: Sequence[int] = ()
        self._is_news = False
        self._fetcher: threading.Thread | None = None
        with naming_write_errors(folder):
            (folder / "locks").mkdir(parents=True, exist_ok=True)

    @property
    def side_folder(self) -> Path:
        """Where `side_file` puts its files."""
        return self._folder / SIDE_FOLDER

    def side_file(self, name: str) -> Path:
        """Return the copy of one of the manifest's `files`."""
        path = self.side_folder / name
        with self._lock("files"):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing_path(path, durable=True) as temporary:
                    temporary.write_bytes(b"")  # a killed process may have left it
                    _download(self._manifest.side_file(name), temporary)
        return path

    def path(self, number: int) -> Path:
        """Return where a shard's copy lies, if there is one."""
        return self._folder / shard_name(number)

    def fetch(self, number: int) -> Path:
        """Return a shard's copy, after fetching it or waiting for whoever does."""
        path = self.path(number)
        if self._mark_as_wanted(number):
            return path
        listed = self._manifest.shards[number].listed(self._manifest.folder)
        with self._lock(number % _LOCKS):
            if not path.exists():
                with replacing_path(path, durable=True) as temporary:
                    self._make_room(temporary, listed.size)
                    _download(listed, temporary)
        return path

    def mapped(self, number: int) -> dict[str, pa.Array]:
        """Return the columns of a shard's copy. They stay good even if the copy is removed."""
        record = self._manifest.shards[number]
        listed = record.listed(self._manifest.folder)
        path = self.fetch(number)
        try:
            return map_columns(listed, str(path), record.examples)
        except DataError:  # another process has just removed the copy, or it has come to harm
            path.unlink(missing_ok=True)
            return map_columns(listed, str(self.fetch(number)), record.examples)

    def expect(self, numbers: Sequence[int]) -> None:
        """Note the shards that a plan is about to need, in their order. This fetches nothing."""
        self._upcoming, self._is_news = numbers, True

    def fetch_ahead(self) -> None:
        """Keep the expected shards, and fetch the missing ones in the background."""
        if not self._is_news:
            return
        self._is_news = False
        are_here = [self._mark_as_wanted(number) for number in self._upcoming]
        if not all(are_here) and not (self._fetcher and self._fetcher.is_alive()):
            self._fetcher = threading.Thread(target=self._fetch_upcoming, name="tfseq-fetch")
            self._fetcher.start()

    def _fetch_upcoming(self) -> None:
        tried: set[int] = set()
        # At exit the shard in hand is finished, since a thread cannot be left inside Arrow.
        while threading.main_thread().is_alive():
            number = next((each for each in self._upcoming if each not in tried), None)
            if number is None:
                return
            tried.add(number)
            with suppress(DataError, OSError):  # whoever needs it tries again, and gets the error
                self.fetch(number)

    def _mark_as_wanted(self, number: int) -> bool:
        """Return True if the shard is here. Its time then says that it is the last to go."""
        try:
            os.utime(self.path(number))
        except FileNotFoundError:
            return False
        return True

    def _make_room(self, temporary: Path, size: int) -> None:
        """Remove old shards, and then claim the room by giving `temporary` its full size."""
        with self._lock("room"):
            temporary.unlink(missing_ok=True)
            copies = []
            for path in self._folder.glob("shard-*"):
                with suppress(FileNotFoundError):  # it has just been given its final name
                    status = path.stat()
                    copies.append((status.st_mtime_ns, status.st_size, path))
            used = sum(own_size for _, own_size, _ in copies)
            for _, own_size, path in sorted(copies):
                if used + size <= self._most_bytes:
                    break
                path.unlink(missing_ok=True)
                used -= own_size
            with temporary.open("wb") as out:
                out.truncate(size)

    def _lock(self, name: str | int) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / "locks" / f"{name}.lock")


def _download(listed: Listed, path: Path) -> None:
    with path.open("r+b") as out:
        for chunk in listed.chunks():
            out.write(chunk)
