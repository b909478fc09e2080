"""Reading ranges of sequences straight from their files, without loading a whole corpus."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array, windows
from tfseq.errors import DataError, printable
from tfseq.io.files import File

_MOST_MAPPED_FILES = 8192  # Linux lets a process have 65,530 mappings.
_MOST_EARLY_CHECKS = 1024  # Of files that are checked at each opening, an epoch asks this many.
_MOST_CHECKS_A_READ = 256  # Any further mapped files are checked only when an epoch starts.
_MANY_RANGES = 16  # From this many alike ranges on, one NumPy copy beats a loop.
_PIECE_BYTES = 256 << 10  # A piece this small is converted while it is in the processor's cache.


class FileWatch:
    """Remembers the size and time of local files, to notice one that is rewritten while in use.

    Add a file before indexing it. A file that has been removed passes: its mapping stays good,
    and opening it gives an error of its own.
    """

    def __init__(self, files: Iterable[File] = ()) -> None:
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._always_checked: dict[str, File] = {}
        for file in files:
            self.add(file)

    def add(self, file: File) -> None:
        """Remember the file as it is now, unless it is known already. `check` will ask it."""
        self.add_unopened([file])
        self._always_checked[file.path] = file

    def add_unopened(self, files: Iterable[File]) -> None:
        """Remember files for which the reader calls `check_file` whenever it opens one.

        There may be millions, so `check` asks only the first few, to fail early where it can.
        """
        for file in files:
            if file.path not in self._stamps:
                self._stamps[file.path] = _size_and_time(file.path)
            if len(self._always_checked) < _MOST_EARLY_CHECKS:
                self._always_checked[file.path] = file

    def stamps(self) -> dict[str, tuple[int, int] | None]:
        """Return the size and time that are remembered of each file, by path."""
        return dict(self._stamps)

    def check_file(self, file: File) -> None:
        """Raise `DataError` if this file has changed. One that is new is remembered from now on."""
        now = _size_and_time(file.path)
        if now is None:
            return
        before = self._stamps.setdefault(file.path, now)
        if now != before:
            change = "become shorter" if before and now[0] < before[0] else "changed"
            raise DataError(
                f"{file}: has {change} since it was indexed; it is read in place, so make the "
                "builder again"
            )

    def check(self) -> None:
        """Raise `DataError` if a file has changed. This is for the start of an epoch."""
        for file in self._always_checked.copy().values():  # Another thread may be adding one.
            self.check_file(file)


class RangeReader(ABC):
    """Reads ranges of steps from numbered sequences. Several threads may read at once."""

    @abstractmethod
    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        """Copy ranges into `out`, converted to `out.dtype`.

        Range `i` is `length[i]` steps of `sequence[i]` from step `start[i]` on, and it goes to
        `out[target[i]:]`. No range is empty.
        """


class OneByOne(RangeReader):
    """A reader of sequences that have to be opened or decoded one at a time."""

    @abstractmethod
    def steps(self, sequence: int, start: int, stop: int) -> Array:
        """Return one range of one sequence."""

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        table = np.column_stack([sequence, start, length, target])[np.argsort(sequence)].tolist()
        for number, group in groupby(table, itemgetter(0)):
            # One read covers all the ranges that are wanted of this sequence.
            ranges = list(group)
            low = min(first for _, first, _, _ in ranges)
            high = max(first + count for _, first, count, _ in ranges)
            steps = self.steps(number, low, high)
            for _, first, count, place in ranges:
                out[place : place + count] = steps[first - low : first - low + count]


class MappedFiles:
    """Keeps the first `_MOST_MAPPED_FILES` files that are asked for mapped into memory.

    A file is checked whenever it is opened, and one that stays mapped is added to the `watch`:
    touching a mapping past the new end of its file would kill the process.
    """

    def __init__(self, watch: FileWatch) -> None:
        self.watch = watch
        self._kept: dict[str, Array] = {}
        self._latest: tuple[str, Array] | None = None

    def is_kept(self, file: File) -> bool:
        """Return True if the file is mapped already and will stay so."""
        return file.path in self._kept

    def whole(self, file: File) -> Array:
        """Return all of a file. Past the limit, its mapping lasts until another is needed."""
        if (content := self._kept.get(file.path)) is not None:
            return content
        self.watch.check_file(file)
        latest = self._latest  # Read it once, since another thread may replace it.
        if latest is not None and latest[0] == file.path:
            return latest[1]
        content = file.mapped()
        if len(self._kept) < _MOST_MAPPED_FILES:
            self.watch.add(file)
            self._kept[file.path] = content
        else:
            self._latest = (file.path, content)
        return content

    def part(self, file: File, low: int, high: int) -> Array:
        """Return the bytes from `low` up to `high`, which the file had when it was indexed."""
        content = self._kept.get(file.path)
        if content is None and len(self._kept) < _MOST_MAPPED_FILES:
            content = self.whole(file)
        if content is None:
            self.watch.check_file(file)
            piece = _plain_read(file, low, high)
        else:
            piece = content[low:high]
        if len(piece) < high - low:
            raise shrunk_error(file)
        return piece

    def check_before_reading(self, files: Sequence[File], numbers: Array) -> None:
        """Check the mapped files with these numbers, which may have changed during the epoch."""
        for number in np.unique(numbers)[:_MOST_CHECKS_A_READ].tolist():
            if self.is_kept(files[number]):
                self.watch.check_file(files[number])


class MappedRows(RangeReader):
    """Reads sequences whose steps are stored one after another, all with the same size.

    Sequence `i` begins at byte `offsets[i]` of `files[file_of[i]]`. Each file has its own entry
    in `dtypes`. The caller has added the files to `watch`, and checked that the sequences fit them.
    """

    def __init__(
        self,
        files: Sequence[File],
        dtypes: Sequence[npt.DTypeLike],
        file_of: Array,
        offsets: Array,
        watch: FileWatch,
    ) -> None:
        self.files = files
        self.mappings = MappedFiles(watch)
        self._dtypes = [np.dtype(dtype) for dtype in dtypes]
        self._item_sizes = np.array([dtype.itemsize for dtype in self._dtypes], np.int64)
        self._file_of = file_of
        self._offsets = offsets

    def decoded(self, number: int, steps: Array) -> Array:
        """Turn steps as file `number` stores them into values. The last axis is a whole step."""
        return steps

    def read(self, sequence: Array, start: Array, length: Array, out: Array, target: Array) -> None:
        if not out.size:
            return
        out = out.reshape(len(out), -1)
        width = out.shape[1]
        file = self._file_of[sequence]
        step_bytes = self._item_sizes[file] * width
        first = self._offsets[sequence] + start * step_bytes
        # The table has a row for each range: its file, steps, first byte, end byte and target.
        table = np.column_stack([file, length, first, first + length * step_bytes, target])
        table = table[np.lexsort((length, file))]

        # Ranges with one file and one length form a group. Large groups are copied at once.
        starts_group = np.diff(table[:, :2], axis=0, prepend=-1).any(axis=1)
        bounds = np.append(np.flatnonzero(starts_group), len(table))
        self.mappings.check_before_reading(self.files, table[bounds[:-1], 0])
        is_single = np.ones(len(table), bool)
        for group in np.flatnonzero(np.diff(bounds) >= _MANY_RANGES).tolist():
            low, high = bounds[group : group + 2]
            if self.mappings.is_kept(self.files[table[low, 0]]):
                self._read_alike(table[low:high], out)
                is_single[low:high] = False

        for number, count, low, high, place in table[is_single].tolist():
            stored = self.mappings.part(self.files[number], low, high)
            steps: Array = np.ndarray((count, width), self._dtypes[number], stored)
            out[place : place + count] = self.decoded(number, steps)

    def _read_alike(self, table: Array, out: Array) -> None:
        """Copy ranges that have one length and lie in one mapped file."""
        number, count, low, high, _ = table[0].tolist()
        content = self.mappings.part(self.files[number], 0, int(table[:, 3].max()))
        # Seen as rows of numbers, the windows are copied without holding the GIL.
        sources = windows(content, high - low)[:, None].view(np.uint8)
        targets = windows(out, count)[:, None].view(out.dtype).reshape(-1, count, out.shape[1])
        at_once = _PIECE_BYTES // (high - low) + 1
        for first in range(0, len(table), at_once):
            piece = table[first : first + at_once]
            steps = sources[piece[:, 2]].view(self._dtypes[number])
            targets[piece[:, 4]] = self.decoded(number, steps.reshape(len(piece), count, -1))


def shrunk_error(file: File) -> DataError:
    """Return the error for a file that lacks bytes which its index points to."""
    return DataError(f"{file}: has become shorter since it was indexed")


def _size_and_time(path: str) -> tuple[int, int] | None:
    """Unlike `File.stamp`, this stays the same after a chmod, a new link or a new mount."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _plain_read(file: File, low: int, high: int) -> Array:
    """Read without a mapping, which costs a fraction of making one and dropping it."""
    try:
        with open(file.path, "rb") as stream:
            stream.seek(low)
            return np.frombuffer(stream.read(high - low), np.uint8)
    except OSError as error:
        raise DataError(f"{file}: cannot be read: {printable(error)}") from error
