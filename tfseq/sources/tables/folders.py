"""Corpora with a folder for each class: the keys of their files, and their paths as labels."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import pyarrow as pa

from tfseq.errors import DataError, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import File, absolute_path
from tfseq.io.lists import key_array
from tfseq.sources.tables.cells import Cells, Places, RawCells
from tfseq.sources.tables.origins import Listed

# The columns of `file_format: paths`, and their places in outer_folder/folder/name.wav.
_PLACES = {"name": -1, "folder": -2, "outer_folder": -3}


def keys_of_files(files: Sequence[File]) -> list[str]:
    """Return the files' names less the extension, such as "take1".

    If those repeat, all keys start with as many folders as tell them apart, as in "yes/take1".
    """
    paths = [_parts(file) for file in files]
    file_of: dict[tuple[str, ...], File] = {}
    for file, path in zip(files, paths, strict=True):
        if path in file_of:
            raise DataError(
                f"{file_of[path]} and {file} would both have the key {quoted(path[-1])}; "
                "list them in a wav.scp"
            )
        file_of[path] = file
    depth = 1
    while len({path[-depth:] for path in paths}) < len(paths):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]


@dataclass(frozen=True, kw_only=True, eq=False)
class PathParts(Listed):
    """An example for each file, which is a part of its path. No file is read."""

    file_keys: pa.Array

    def blocks(self) -> Iterator[Cells]:
        places = Places(self.name, np.arange(len(self.values)), "index")
        return self._blocks_of([RawCells(self.values, places, "the name")], self.file_keys)


def path_parts(dataset: Section, files: Sequence[File]) -> PathParts:
    """Return the origin of a dataset with `file_format: paths`. Its keys are those of audio."""
    place = _PLACES[dataset.choice("column", _PLACES) if dataset["column"] else "folder"]
    paths = [_parts(file) for file in files]
    names = [path[place] if len(path) > -place else None for path in paths]
    return PathParts(
        values=pa.array(names, pa.large_string()),
        file_keys=key_array(keys_of_files(files)),
        is_keyed=True,
        name=f"Hparam {dataset.name('files')}",
        data_type=dataset.values.get("data_type", "text"),
        on_null="error",
    )


def _parts(file: File) -> tuple[str, ...]:
    """Return the names in a file's absolute path, the last without its extension."""
    path = os.path.splitext(absolute_path(file.path))[0]
    return PurePath(os.fsencode(path).decode(errors="backslashreplace")).parts
