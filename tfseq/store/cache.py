"""Keeping prepared datasets between runs.

An entry is one file of arrays (see cache_file.py). Its name is a hash of the input files' paths and
of a recipe, which says how the arrays are made. It records the state of those files, and is made
again when they change.
"""

from __future__ import annotations

import copy
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

import filelock
import numpy as np
import platformdirs

from tfseq.arrays import Array
from tfseq.errors import DataError, HParamsError, printable
from tfseq.hparams.section import Section
from tfseq.io.files import File, Stamp, is_url, list_files
from tfseq.store.cache_file import Draft, Pieces, map_arrays, read_provenance
from tfseq.store.input_files import InputFile, are_unchanged, describe
from tfseq.store.progress import LOG, showing_progress
from tfseq.warning_log import collecting, warn

Block = TypeVar("Block")

# Without a `cache_dir`, files that are together smaller than this are prepared at every start.
LARGE_BYTES = 8 << 20

_LEAST_RUN_SECONDS = 1.0
_WARNINGS = "@warnings"  # an entry keeps the warnings of its making, and gives them at every use


@dataclass(frozen=True)
class Store:
    """Where prepared datasets are kept, and how many threads prepare them.

    If `folder` is None, large datasets go to the user's cache folder. If False, none is kept.
    """

    folder: Path | Literal[False] | None
    threads: int

    def open(self, files: Sequence[File]) -> Entries:
        """Return the entries for these files as they are now."""
        return Entries(self, files)


class Entries:
    """The arrays that are made from one state of some files, with an entry for each recipe."""

    def __init__(self, store: Store, files: Sequence[File]) -> None:
        self._files = files
        self._stamps = [file.stamp() for file in files]
        for file, stamp in zip(files, self._stamps, strict=True):
            if is_url(file.path):  # local files were checked when they were found
                file.warn_if_empty(stamp.size)
        self._size = sum(stamp.size for stamp in self._stamps)
        self._store = store
        is_small = store.folder is None and self._size < LARGE_BYTES
        self._is_cached = store.folder is not False and not is_small
        self._makers: list[str] = []  # see `made_by`
        self._verifies = True

    @property
    def is_cached(self) -> bool:
        """True if the entries are kept on disk."""
        return self._is_cached

    @property
    def threads(self) -> int:
        """The number of cores on which to prepare them."""
        return self._store.threads

    def made_by(self, maker: str, is_lasting: bool = True) -> Entries:
        """Return other entries of the same files, all of which also depend on `maker`.

        They are cached only if it `is_lasting`, which is to say that it holds in other processes.
        """
        entries = copy.copy(self)
        entries._makers = [*self._makers, maker]
        entries._is_cached = self._is_cached and is_lasting
        return entries

    def unverified(self) -> Entries:
        """Return the same entries with no check of their checksums, which reads all of each."""
        entries = copy.copy(self)
        entries._verifies = False
        return entries

    def load(
        self, recipe: object, prepare: Callable[[], Pieces], version: str = ""
    ) -> dict[str, Array]:
        """Return the cached arrays, after making them if need be.

        Args:
            recipe: What the arrays depend on besides the files, as JSON. Each has its own entry.
            prepare: Yields the arrays in pieces.
            version: Something more that they depend on. A new version replaces the entry, as a
                changed file does, where a new recipe would add one.
        """
        return self._load(recipe, version, prepare, lambda draft: draft.extend(prepare()))

    def load_blocks(
        self,
        recipe: object,
        blocks: Callable[[], Iterable[Block]],
        convert: Callable[[Iterable[Block]], Pieces],
        begin: Callable[[Mapping[str, Array]], None],
    ) -> dict[str, Array]:
        """Like `load`, for files that are read in blocks. This work goes on after a kill.

        Args:
            recipe: As for `load`.
            blocks: Reads the files, and yields the same blocks every time.
            convert: Turns a run of blocks into pieces. It is called for one run after another.
            begin: Called first, with the arrays that a killed process had made, if any.
        """

        def prepare() -> Pieces:
            begin({})
            return convert(blocks())

        def write(draft: Draft) -> None:
            begin(draft.arrays())
            if draft.blocks_done:
                LOG.info("Preparing %s: going on where it stopped", list_files(self._files))
            remaining = islice(enumerate(blocks(), 1), draft.blocks_done, None)
            for run in _marked_runs(remaining, draft.mark):
                draft.extend(convert(run))

        return self._load(recipe, "", prepare, write)

    def _load(
        self,
        recipe: object,
        version: str,
        prepare: Callable[[], Pieces],
        write: Callable[[Draft], None],
    ) -> dict[str, Array]:
        """Load from the cache, which `write` fills. Without one, hold what `prepare` yields."""
        if self._is_cached:
            folder = self._store.folder or default_folder()
            try:
                arrays = self._load_entry(folder / self._entry_name(recipe), version, write)
                if _WARNINGS in arrays:
                    for message in json.loads(arrays.pop(_WARNINGS).tobytes()):
                        warn(message)
                return arrays
            except DataError:  # a missing input file is an OSError too, but no fault of the cache
                raise
            except OSError as error:
                cause = printable(error)
                problem = f"prepared data cannot be written to {printable(folder)} ({cause})"
                if self._store.folder is not None:
                    raise HParamsError(f"Hparam 'cache_dir': {problem}") from error
                warn(f"{problem}; holding it in memory. Set 'cache_dir'.")
            self._is_cached = False
        with self._showing_progress():
            return _join_pieces(prepare())

    def _entry_name(self, recipe: object) -> str:
        # A URL's stamp lacks the user info, which on Azure names the container.
        inputs = [
            (file.path if is_url(file.path) else stamp.path, file.compression)
            for stamp, file in zip(self._stamps, self._files, strict=True)
        ]
        name = json.dumps([recipe, inputs, *self._makers])
        return hashlib.sha256(name.encode()).hexdigest()[:32] + ".tfseq"

    def _load_entry(
        self, path: Path, version: str, write: Callable[[Draft], None]
    ) -> dict[str, Array]:
        # An entry only ever appears whole, so reading needs no lock and no right to write.
        if (arrays := self._map_if_fresh(path, version)) is not None:
            return arrays
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            # Another process may have made it while this one waited for the lock.
            if (arrays := self._map_if_fresh(path, version)) is not None:
                return arrays
            _outlast_clock_tick(self._stamps)
            inputs = describe(self._stamps)
            provenance = _provenance(version, inputs)
            with closing(Draft(path, provenance)) as draft, self._showing_progress():
                try:
                    with collecting(passes_on=False) as messages:
                        messages += draft.warnings
                        draft.warnings = messages  # the same list, so that marks see it grow
                        write(draft)
                    if messages:
                        text = json.dumps(messages).encode()
                        draft.extend([(_WARNINGS, np.frombuffer(text, np.uint8))])
                    self._refuse_changes_since(inputs)
                    draft.finish()
                except Exception:  # but not Ctrl-C, after which the work is worth keeping
                    draft.discard()
                    raise
            if (arrays := map_arrays(path, provenance, verify=False)) is None:
                raise OSError("the written file cannot be mapped")
            return arrays

    def _map_if_fresh(self, path: Path, version: str) -> dict[str, Array] | None:
        inputs = inputs_of_entry(path)
        if inputs is None or not are_unchanged(inputs, self._stamps):
            return None
        return map_arrays(path, _provenance(version, inputs), verify=self._verifies)

    def _refuse_changes_since(self, inputs: Sequence[InputFile]) -> None:
        stamps = [file.stamp() for file in self._files]
        if not are_unchanged(inputs, stamps):
            pairs = zip(self._files, inputs, stamps, strict=True)
            changed = next(file for file, old, stamp in pairs if old.stamp != stamp)
            raise DataError(f"{changed}: changed while it was being read")

    def _showing_progress(self) -> AbstractContextManager[None]:
        is_compressed = any(file.compression for file in self._files)
        return showing_progress(list_files(self._files), None if is_compressed else self._size)


def read_store(hparams: Section, threads: int | None = None) -> Store:
    """Return the store that the hparam `cache_dir` asks for, by default with a thread a core."""
    folder = hparams["cache_dir"]
    if isinstance(folder, str | os.PathLike) and folder:
        folder = Path(folder).expanduser()
    elif folder is not None and folder is not False:
        raise hparams.must_be("cache_dir", "a path, None or False")
    return Store(folder, threads or os.cpu_count() or 1)


def default_folder() -> Path:
    """Return the folder in which large datasets are kept if there is no `cache_dir`."""
    return platformdirs.user_cache_path("tfseq")


def inputs_of_entry(path: Path) -> list[InputFile] | None:
    """Return the files that an entry was made from, as they were then. None if it is unreadable."""
    try:
        _, *recorded = read_provenance(path)
        return [InputFile(Stamp(*fields), checksum) for *fields, checksum in recorded]
    except (TypeError, ValueError):
        return None


def _provenance(version: str, inputs: Sequence[InputFile]) -> list[object]:
    return [version, *(file.to_json() for file in inputs)]


def _marked_runs(
    numbered_blocks: Iterator[tuple[int, Block]], mark: Callable[[int], None]
) -> Iterator[Iterator[Block]]:
    """Yield the blocks in runs, at least one. Between runs, `mark` gets the last block's number.

    Threads stand idle at the end of a run, so the runs grow longer: a kill loses a second or an
    eighth of the work so far, whichever is more.
    """
    began = time.monotonic()
    stopped_after = 0  # the block after which a run's time was up, or 0 if the blocks ran out

    def run() -> Iterator[Block]:
        nonlocal stopped_after
        stopped_after = 0
        now = time.monotonic()
        deadline = now + max(_LEAST_RUN_SECONDS, (now - began) / 8)
        for number, block in numbered_blocks:
            yield block
            if time.monotonic() >= deadline:
                stopped_after = number
                return

    yield run()
    while stopped_after:
        mark(stopped_after)
        yield run()


def _join_pieces(pieces: Pieces) -> dict[str, Array]:
    by_name: dict[str, list[Array]] = {}
    for name, piece in pieces:
        by_name.setdefault(name, []).append(piece.ravel())
    return {name: np.concatenate(group) for name, group in by_name.items()}


def _outlast_clock_tick(stamps: list[Stamp]) -> None:
    """Wait until a further write to any of the files must change its stamp.

    A time without a fraction suggests a file system whose clock ticks in whole seconds.
    """
    for stamp in stamps:
        tick_seconds = 0.02 if stamp.changed_ns % 10**9 else 2.0
        age = time.time() - stamp.changed_ns / 1e9
        if abs(age) < tick_seconds:
            time.sleep(tick_seconds - age)
