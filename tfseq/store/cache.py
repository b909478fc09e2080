"""Keeping prepared datasets between runs."""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import astuple, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import platformdirs

from tfseq.arrays import Array
from tfseq.errors import DataError, HParamsError, printable
from tfseq.hparams.section import Section
from tfseq.io.files import File, Stamp, list_files
from tfseq.store.cache_file import Draft, Pieces, map_arrays, read_origin
from tfseq.store.progress import LOG, showing_progress
from tfseq.store.threads import map_in_order

LARGE_BYTES = 8 << 20

_LEAST_RUN_SECONDS = 1.0


@dataclass(frozen=True)
class Store:
    """Prepares datasets with `threads` threads, and keeps them in `folder`.

    If `folder` is None, large datasets go to the user's cache folder; if False, none is kept.
    """

    folder: Path | Literal[False] | None
    threads: int

    def open(self, files: Sequence[File]) -> "Entries":
        """What is kept for these files as they are now."""
        return Entries(self, files)


def default_folder() -> Path:
    """Where large datasets are kept without a `cache_dir`."""
    return platformdirs.user_cache_path("tfseq")


def stamps_of_entry(path: Path) -> list[Stamp] | None:
    """The files that an entry was made from, as they were; None if it cannot be read."""
    try:
        return [Stamp(*fields) for fields in read_origin(path)[1:]]
    except (TypeError, KeyError):
        return None


class Entries:
    """Arrays made from one state of some files."""

    def __init__(self, store: Store, files: Sequence[File]) -> None:
        self._files, self._stamps = files, [file.stamp() for file in files]
        self._size, self._threads = sum(stamp.size for stamp in self._stamps), store.threads
        is_small = store.folder is None and self._size < LARGE_BYTES
        self._folder: Path | Literal[False] | None = False if is_small else store.folder

    def load(
        self, recipe: Any, prepare: Callable[[], Pieces], version: str = ""
    ) -> dict[str, Array]:
        """The arrays that `prepare` yields in pieces.

        Beside the files they may depend on `recipe`, which is JSON, and on `version`. Each recipe
        has an entry of its own, which a new version or a changed file replaces.
        """
        return self._load(recipe, version, prepare, lambda draft: draft.extend(prepare()))

    def load_blocks(
        self,
        recipe: Any,
        blocks: Callable[[], Iterable[Any]],
        convert: Callable[[Iterable[Any]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> dict[str, Array]:
        """Like `load`, for files that are read a block at a time.

        The work goes on after a kill: `begin` is shown the arrays made so far, and `convert` is
        then called for one run of blocks after another.
        """

        def at_once() -> Pieces:
            begin({})
            return convert(blocks())

        def in_runs(draft: Draft) -> None:
            begin(draft.arrays())
            if draft.blocks_done:
                LOG.info("Preparing %s: going on where it stopped", list_files(self._files))
            remaining = islice(enumerate(blocks(), 1), draft.blocks_done, None)
            for run in _runs(remaining, draft.mark):
                draft.extend(convert(run))

        return self._load(recipe, "", at_once, in_runs)

    def load_each(
        self,
        recipe: Any,
        blocks: Callable[[], Iterable[Any]],
        convert: Callable[[Any], Mapping[str, Array]],
        empty: Mapping[str, Array],
    ) -> dict[str, Array]:
        """Like `load`, where each block converts on its own. `empty` is the result of no block."""

        def pieces(given: Iterable[Any]) -> Pieces:
            for arrays in chain([empty], map_in_order(convert, given, self._threads)):
                yield from arrays.items()

        return self.load_blocks(recipe, blocks, pieces, begin=lambda _: None)

    def _load(
        self,
        recipe: Any,
        version: str,
        prepare: Callable[[], Pieces],
        write: Callable[[Draft], None],
    ) -> dict[str, Array]:
        if self._folder is not False:
            folder = self._folder or default_folder()
            inputs = [
                (s.path, f.compression) for s, f in zip(self._stamps, self._files, strict=True)
            ]
            name = hashlib.sha256(json.dumps([recipe, inputs]).encode()).hexdigest()[:32]
            try:
                return self._kept(Path(folder, f"{name}.tfseq"), write, version)
            except DataError:
                raise
            except OSError as error:
                problem = (
                    f"prepared data cannot be written to {printable(folder)} ({printable(error)})"
                )
                if self._folder is not None:
                    raise HParamsError(f"Hparam 'cache_dir': {problem}") from error
                warnings.warn(f"{problem}; holding it in memory. Set 'cache_dir'.", stacklevel=2)
            self._folder = False
        with self._progress():
            return _in_memory(prepare())

    def _kept(self, path: Path, write: Callable[[Draft], None], version: str) -> dict[str, Array]:
        origin = [version, *(list(astuple(stamp)) for stamp in self._stamps)]
        # An entry only ever appears whole, so reading needs no lock and no right to write.
        if (arrays := map_arrays(path, origin)) is not None:
            return arrays
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if (arrays := map_arrays(path, origin)) is not None:
                return arrays
            _outlast_clock_tick(self._stamps)
            with closing(Draft(path, origin)) as draft, self._progress():
                try:
                    write(draft)
                    for file, stamp in zip(self._files, self._stamps, strict=True):
                        if file.stamp() != stamp:
                            raise DataError(f"{file}: changed while it was being read")
                    draft.finish()
                except Exception:  # but not Ctrl-C, after which the work is worth keeping
                    draft.discard()
                    raise
            if (arrays := map_arrays(path, origin, verify=False)) is None:
                raise OSError("the written file cannot be mapped")
            return arrays

    def _progress(self) -> AbstractContextManager[None]:
        is_compressed = any(file.compression for file in self._files)
        return showing_progress(list_files(self._files), None if is_compressed else self._size)


def _runs(
    blocks: Iterator[tuple[int, Any]], mark: Callable[[int], None]
) -> Iterator[Iterator[Any]]:
    """The numbered blocks in runs, of which there is at least one. Each is marked once it is read.

    A run ends in idle threads, so runs grow longer; a kill loses a second or an eighth of the work.
    """
    began, stopped_at = time.monotonic(), 0

    def run() -> Iterator[Any]:
        nonlocal stopped_at
        now, stopped_at = time.monotonic(), 0
        end = now + max(_LEAST_RUN_SECONDS, (now - began) / 8)
        for number, block in blocks:
            yield block
            if time.monotonic() >= end:
                stopped_at = number
                return

    yield run()
    while stopped_at:
        mark(stopped_at)
        yield run()


def _in_memory(pieces: Pieces) -> dict[str, Array]:
    grouped: dict[str, list[Array]] = {}
    for name, piece in pieces:
        grouped.setdefault(name, []).append(piece)
    return {name: np.concatenate(group) for name, group in grouped.items()}


def _outlast_clock_tick(stamps: list[Stamp]) -> None:
    """Wait until a further write must get a new time, even on a clock of whole seconds."""
    for stamp in stamps:
        tick = 0.02 if stamp.changed_ns % 10**9 else 2.0
        age = time.time() - stamp.changed_ns / 1e9
        if abs(age) < tick:
            time.sleep(tick - age)


def read_store(top: Section, threads: int | None = None) -> Store:
    """Where prepared columns are kept."""
    folder = top["cache_dir"]
    if isinstance(folder, str | os.PathLike) and folder:
        folder = Path(folder).expanduser()
    elif folder is not None and folder is not False:
        raise top.must_be("cache_dir", "a path, None or False")
    return Store(folder, threads or os.cpu_count() or 1)
