"""What the lists of speech toolkits share: a key on each line, and paths to other files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfseq.errors import DataError, bad_line, printable, quoted
from tfseq.formats.files import File
from tfseq.formats.lines import read_lines


@dataclass(frozen=True, slots=True)
class Entry:
    """A line of a list."""

    file: File
    line: int
    key: str
    value: str

    def error(self, problem: str) -> DataError:
        """The error for this line."""
        return bad_line(self.file.path, self.line, problem)

    def listed_file(self, path: str, base_dir: str | None) -> File:
        """A file that the line names. Backslashes separate folders; a command is refused."""
        if path.endswith("|") or path.startswith("|") or path == "-":
            raise self.error(
                f"{quoted(path)} is a shell command or a pipe, which tfseq never runs; "
                "write its output to a file and list that"
            )
        return File(os.path.join(base_dir or "", path.replace("\\", "/")))


def read_entries(files: Iterable[File]) -> Iterator[Entry]:
    """Lines of a key, whitespace and a value, which may be empty. Blank lines are passed over."""
    for file in files:
        for number, line in read_lines(file):
            if fields := line.split(maxsplit=1):
                yield Entry(file, number, fields[0], "".join(fields[1:]).strip())


def without_repeats(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries, of which no two may have one key."""
    seen: dict[str, tuple[File, int]] = {}
    for entry in entries:
        if entry.key in seen:
            file, line = seen[entry.key]
            where = f"line {line}" + f" of {printable(file.path)}" * (file != entry.file)
            raise entry.error(f"the key {quoted(entry.key)} repeats {where}")
        seen[entry.key] = entry.file, entry.line
        yield entry


def key_array(keys: Iterable[str]) -> Any:
    """Keys as a column holds them."""
    return pa.array(keys, pa.large_string())
