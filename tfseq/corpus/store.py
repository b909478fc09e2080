"""Keeping prepared datasets between runs."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import platformdirs

from tfseq.arrays import Array
from tfseq.corpus.store_file import Pieces, map_arrays, write_arrays
from tfseq.errors import DataError, HParamsError, printable
from tfseq.formats.files import File, Stamp

LARGE_BYTES = 8 << 20


@dataclass(frozen=True)
class Store:
    """Prepares datasets with `threads` threads, and keeps them in `folder`.

    If `folder` is None, large datasets go to the user's cache folder; if False, none is kept.
    """

    folder: Path | Literal[False] | None
    threads: int

    def open(self, files: Sequence[File]) -> "Entries":
        """What is kept for these files as they are now."""
        return Entries(self.folder, files)


class Entries:
    """Arrays made from one state of some files."""

    def __init__(self, folder: Path | Literal[False] | None, files: Sequence[File]) -> None:
        self._files, self._stamps = files, [file.stamp() for file in files]
        is_small = sum(stamp.size for stamp in self._stamps) < LARGE_BYTES
        self._folder: Path | Literal[False] | None = (
            False if folder is None and is_small else folder
        )

    def load(
        self, recipe: Any, prepare: Callable[[], Pieces], version: str = ""
    ) -> dict[str, Array]:
        """The arrays that `prepare` yields in pieces.

        Beside the files they may depend on `recipe`, which is JSON, and on `version`. Each recipe
        has an entry of its own, which a new version or a changed file replaces.
        """
        if self._folder is False:
            return _in_memory(prepare())
        folder = self._folder or platformdirs.user_cache_path("tfseq")
        inputs = [(s.path, f.compression) for s, f in zip(self._stamps, self._files, strict=True)]
        name = hashlib.sha256(json.dumps([recipe, inputs]).encode()).hexdigest()[:32]
        try:
            return self._kept(Path(folder, f"{name}.tfseq"), prepare, version)
        except DataError:
            raise
        except OSError as error:
            problem = f"prepared data cannot be written to {printable(folder)} ({printable(error)})"
            if self._folder is not None:
                raise HParamsError(f"Hparam 'cache_dir': {problem}") from error
            warnings.warn(f"{problem}; holding it in memory. Set 'cache_dir'.", stacklevel=2)
        self._folder = False
        return _in_memory(prepare())

    def load_blocks(
        self,
        recipe: Any,
        blocks: Callable[[], Iterable[Any]],
        convert: Callable[[Iterable[Any]], Pieces],
    ) -> dict[str, Array]:
        """Like `load`, for files that are read a block at a time."""
        return self.load(recipe, lambda: convert(blocks()))

    def load_each(
        self,
        recipe: Any,
        blocks: Callable[[], Iterable[Any]],
        convert: Callable[[Any], Mapping[str, Array]],
        empty: Mapping[str, Array],
    ) -> dict[str, Array]:
        """Like `load`, where each block converts on its own. `empty` is the result of no block."""

        def pieces(given: Iterable[Any]) -> Pieces:
            yield from empty.items()
            for block in given:
                yield from convert(block).items()

        return self.load_blocks(recipe, blocks, pieces)

    def _kept(self, path: Path, prepare: Callable[[], Pieces], version: str) -> dict[str, Array]:
        origin = [version, *(list(astuple(stamp)) for stamp in self._stamps)]
        # An entry only ever appears whole, so reading needs no lock and no right to write.
        if (arrays := map_arrays(path, origin)) is not None:
            return arrays
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            if (arrays := map_arrays(path, origin)) is not None:
                return arrays
            _outlast_clock_tick(self._stamps)
            # Under the lock one name is enough, and it overwrites what a killed process left.
            unfinished = path.with_suffix(".unfinished")
            try:
                with unfinished.open("wb") as out:
                    write_arrays(out, prepare(), origin)
                for file, stamp in zip(self._files, self._stamps, strict=True):
                    if file.stamp() != stamp:
                        raise DataError(f"{file}: changed while it was being read")
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)
            if (arrays := map_arrays(path, origin, verify=False)) is None:
                raise OSError("the written file cannot be mapped")
            return arrays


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
