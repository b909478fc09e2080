"""The folder of a saved encoder: `encoder.json`, and a subfolder of the files that it lists.

    encoder.json               format, version, content, files and checksum
    files-<checksum>/0/vocab.txt

The subfolder is named by what it holds, and `encoder.json` is replaced last. So a save that fails
or is killed leaves the earlier encoder whole.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.errors import DataError, MissingFileError, printable, quoted
from tfseq.io.files import File, PathLike, is_url
from tfseq.io.writing import naming_write_errors, write_whole

FORMAT = "tfseq encoder"
VERSION = 1
MANIFEST = "encoder.json"

_MOST_MANIFEST_BYTES = 64 << 20
_MOST_FILE_BYTES = 1 << 30


def is_path_key(key: str) -> bool:
    """Return True if an hparam or an argument of this name holds a path."""
    return key in ("files", "tokenizer") or key.endswith(("_file", "_files", "_dir"))


class FolderWriter:
    """Collects files in a hidden subfolder, until `finish` makes them the folder's encoder."""

    def __init__(self, folder: Path, staged: Path) -> None:
        self._folder = folder
        self.staged = staged
        self._count = 0

    @classmethod
    @contextmanager
    def open(cls, path: PathLike) -> Iterator[FolderWriter]:
        """Yield a writer, and remove what it leaves unfinished."""
        folder = _local(path)
        staged = folder / f".unfinished-{uuid.uuid4().hex}"
        try:
            with naming_write_errors(folder):
                staged.mkdir(parents=True)
                yield cls(folder, staged)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def new_folder(self) -> Path:
        """Return an empty folder to write files into."""
        folder = self.staged / str(self._count)
        self._count += 1
        folder.mkdir()
        return folder

    def reference(self, path: PathLike) -> dict[str, str]:
        """Return what stands in the manifest for a file or folder that was written."""
        return {"path": Path(path).relative_to(self.staged).as_posix()}

    def finish(self, content: Mapping[str, Any]) -> None:
        """Put the files in place, then the manifest, and remove the files of an earlier encoder."""
        files = {name: _file_entry(self.staged / name) for name in _names_in(self.staged)}
        subfolder = self._folder / _subfolder_name(files)
        earlier = None
        with suppress(DataError):
            earlier = self._folder / _subfolder_name(_read_manifest(self._folder)["files"])
        for name in files:  # one at a time, since the same files may already be there
            (subfolder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staged / name).replace(subfolder / name)
        manifest = as_json({"format": FORMAT, "version": VERSION, **content, "files": files})
        manifest["checksum"] = _checksum(manifest)
        text = json.dumps(manifest, indent=2) + "\n"
        write_whole(File(str(self._folder / MANIFEST)), text.encode())
        if earlier is not None and earlier != subfolder:
            shutil.rmtree(earlier, ignore_errors=True)


class FolderReader:
    """Gives the paths of an encoder's files, which lie under `root`."""

    def __init__(self, root: Path, names: list[str]) -> None:
        self._root = root
        self._names = names

    @classmethod
    def of_writer(cls, writer: FolderWriter) -> FolderReader:
        """Return a reader of the files that have been written so far."""
        return cls(writer.staged, _names_in(writer.staged))

    @classmethod
    def open(cls, path: PathLike) -> tuple[dict[str, Any], FolderReader]:
        """Check the manifest and every file, and return the manifest and a reader."""
        folder = _local(path)
        manifest = _read_manifest(folder)
        files = manifest["files"]
        root = folder / _subfolder_name(files)
        for name, entry in files.items():
            _check_file(folder, root, name, entry)
        for name in _names_in(root):  # a tokenizer would read its whole folder
            if name not in files and not os.path.basename(name).startswith("."):
                raise DataError(f"{printable(root / name)}: was not saved with the encoder")
        return manifest, cls(root, list(files))

    def with_paths(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return hparams with a path for each reference. They can name no other file."""
        resolved = dict(values)
        for key, value in values.items():
            if not is_path_key(key) or value is None or (key, value) == ("tokenizer", "bytes"):
                continue
            name = value.get("path") if isinstance(value, dict) else None
            if not any(each == name or each.startswith(f"{name}/") for each in self._names):
                raise DataError(f"{quoted(key)} is {quoted(value)}, which is no file of the folder")
            resolved[key] = str(self._root / str(name))
        return resolved


def as_json(value: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value as JSON would give it back. NumPy's arrays and numbers become Python's."""

    def plain(item: object) -> object:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise ValueError(f"The encoder cannot be saved, since {quoted(item)} is no JSON value")

    return dict(json.loads(json.dumps(value, default=plain)))


def _local(path: PathLike) -> Path:
    if is_url(os.fspath(path)):
        raise DataError(f"{printable(path)}: an encoder's folder must be local; copy it whole")
    return Path(os.path.abspath(os.path.expanduser(path)))


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    shown = printable(path)
    if not path.is_file():
        raise MissingFileError(f"{shown}: no such file; give the folder that encoder.save wrote")
    if path.stat().st_size > _MOST_MANIFEST_BYTES:
        raise DataError(f"{shown}: has over {_MOST_MANIFEST_BYTES:,} bytes, so it is no encoder's")
    content = b"".join(File(str(path)).chunks())
    try:
        manifest = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{shown}: is cut short or damaged ({printable(error)})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DataError(f"{shown}: its 'format' is not '{FORMAT}'")
    if manifest.get("version") != VERSION:
        found = quoted(manifest.get("version"))
        raise DataError(f"{shown}: has version {found}, and this tfseq reads version {VERSION}")
    stated = manifest.pop("checksum", None)
    if stated != _checksum(manifest) or not isinstance(manifest.get("files"), dict):
        raise DataError(f"{shown}: has changed since it was saved; save the encoder again")
    return manifest


def _check_file(folder: Path, root: Path, name: str, entry: object) -> None:
    path = root / name
    # Links are followed, since the hub's cache is made of them. Their targets must match the hash.
    if not name.isprintable() or os.path.isabs(name) or ".." in name.split("/"):
        raise DataError(f"{printable(folder / MANIFEST)}: {quoted(name)} leads out of the folder")
    if not os.path.isfile(path):
        raise MissingFileError(f"{printable(path)}: no such file; copy the encoder's folder whole")
    size = path.stat().st_size
    if size > _MOST_FILE_BYTES:
        raise DataError(f"{printable(path)}: has over {_MOST_FILE_BYTES:,} bytes")
    if not isinstance(entry, dict) or entry.get("bytes") != size or entry != _file_entry(path):
        raise DataError(f"{printable(path)}: has changed since the encoder was saved")


def _file_entry(path: Path) -> dict[str, object]:
    digest = hashlib.sha256()
    for chunk in File(str(path)).chunks():
        digest.update(chunk)
    return {"bytes": path.stat().st_size, "sha256": digest.hexdigest()}


def _names_in(root: Path) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def _subfolder_name(files: Mapping[str, object]) -> str:
    return f"files-{_checksum(files)[:16]}"


def _checksum(value: Mapping[str, object]) -> str:
    """Hash the values and not the text, so that other line ends or indents do no harm."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
