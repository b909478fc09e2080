"""The lists of a Kaldi or ESPnet data folder: scp files, `segments`, and lines of numbers."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tfseq.arrays import Array
from tfseq.errors import MissingFileError, quoted
from tfseq.io.files import File
from tfseq.io.lists import Entry, read_entries, split_brackets, without_repeats
from tfseq.sources.kaldi.archives import Tensor, parse_words, warn_if_rounded

_SPAN = re.compile(r"\s*(?:([0-9]{1,10})\s*:\s*([0-9]{1,10})|:)\s*")

_OFFSET = re.compile(r"[0-9]{1,18}")

# Kaldi lets a range end this far past the last row, since times in `segments` are rounded.
_SPARE_ROWS = 3


@dataclass(frozen=True, slots=True)
class Pointer:
    """A line of an scp file: `key file:offset[first:last,first:last]`."""

    entry: Entry
    file: File
    offset: int
    spans: tuple[range | None, ...]  # The rows, then the columns. None stands for all.

    def part_of(self, tensor: Tensor) -> Tensor:
        """Return the part of the object that the line's ranges select."""
        if not self.spans:
            return tensor
        fits = len(self.spans) <= len(tensor.shape)
        spans = []
        for wanted, size, spare in zip(self.spans, tensor.shape, (_SPARE_ROWS, 0), strict=False):
            span = range(size) if wanted is None else wanted
            if wanted is not None and (span.start >= size or span.stop > size + spare):
                fits = False
            spans.append(range(span.start, min(span.stop, size)))
        if not fits:
            raise self.entry.error(f"the range does not fit the shape {list(tensor.shape)}")
        return tensor.part(spans)


class Segment(NamedTuple):
    """A line of `segments`: `key recording start end [channel]`, with times in seconds."""

    entry: Entry
    recording: str
    start: float
    end: float | None  # None stands for the end of the recording, which the file writes as -1.
    channel: int | None


def read_pointers(files: Iterable[File], base_dir: str | None) -> Iterator[Pointer]:
    """Yield the lines of scp files. A path without an offset points to its file's start."""
    known: dict[str, File] = {}  # Many lines name one archive, which is looked for only once.
    for entry in without_repeats(read_entries(files)):
        path, ranges = split_brackets(entry.value)
        name, offset = split_offset(path)
        if name not in known:
            known[name] = local_file(entry, name, base_dir)
        spans = () if ranges is None else tuple(_span(entry, text) for text in ranges.split(","))
        yield Pointer(entry, known[name], offset or 0, spans)


def split_offset(path: str) -> tuple[str, int | None]:
    """Split `file:offset`. The offset is None if the path has none."""
    name, colon, offset = path.rpartition(":")
    return (name, int(offset)) if colon and _OFFSET.fullmatch(offset) else (path, None)


def local_file(entry: Entry, path: str, base_dir: str | None) -> File:
    """Return the file that a line names, which has to exist."""
    if not path:
        raise entry.error(f"no path follows the key {quoted(entry.key)}")
    file = entry.listed_file(path, base_dir)
    if not os.path.isfile(file.path):
        problem = f"no such file: {quoted(file.path, 300)} ('base_dir' is where paths start)"
        raise MissingFileError(str(entry.error(problem)))
    return file


def read_number_lines(
    files: Iterable[File], separator: bytes | None, dtype: str
) -> Iterator[tuple[str, Array]]:
    """Yield ESPnet's lines of a key and numbers. Without a `separator`, blanks part them."""
    for entry in without_repeats(read_entries(files)):
        if not entry.value:
            raise entry.error(f"no numbers follow the key {quoted(entry.key)}")
        text = entry.value.encode()
        try:
            numbers = parse_words(text.split(separator), dtype)
        except ValueError as error:
            raise entry.error(str(error)) from None
        warn_if_rounded(entry.file, text, numbers, separator)
        yield entry.key, numbers


def read_segments(file: File) -> Iterator[Segment]:
    """Yield the lines of a `segments` file."""
    for entry in without_repeats(read_entries([file])):
        try:
            recording, *words = entry.value.encode().split()
            start, end = parse_words(words[:2], "float64").tolist()
            [channel] = parse_words(words[2:], "int32").tolist() or [None]
        except ValueError:
            raise entry.error(f"{quoted(entry.value)} is not like 'recording 1.5 2.75'") from None
        if not (0 <= start < math.inf and (start < end < math.inf or end == -1)):
            raise entry.error(f"a segment cannot run from {start} s to {end} s")
        yield Segment(entry, recording.decode(), start, None if end == -1 else end, channel)


def read_durations(file: File) -> dict[str, tuple[int, float]]:
    """Read `utt2dur`, and return the line and the seconds of each key."""
    durations = {}
    for entry in without_repeats(read_entries([file])):
        try:
            [seconds] = parse_words(entry.value.encode().split(), "float64").tolist()
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < math.inf:
            raise entry.error(f"{quoted(entry.value)} is not seconds such as 2.75")
        durations[entry.key] = entry.line, seconds
    return durations


def _span(entry: Entry, text: str) -> range | None:
    """Parse `first:last`, which includes its last number, or `:`, which gives None."""
    match = _SPAN.fullmatch(text)
    if not match or (match[1] and int(match[1]) > int(match[2])):
        raise entry.error(f"the range {quoted(text)} is not like '0:99' or ':'")
    return range(int(match[1]), int(match[2]) + 1) if match[1] else None
