"""The manifest of a portable corpus, and the files that it lists.

    corpus.json           the manifest: datasets, counts, and the size and hash of every other file
    shard-000000.arrow    the examples of a shard, in Arrow's IPC file format
    shard-000000.json     its notes: where its examples came from, and what was skipped
    files/                vocabularies, tokenizers, statistics and the index

The manifest is written last, so a folder that has one is complete.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import Any

from tfseq.errors import DataError, HParamsError, MissingFileError, printable, quoted
from tfseq.io.files import File, absolute_path, is_url
from tfseq.io.urls import split_query
from tfseq.io.writing import write_whole

FORMAT = "tfseq corpus"
VERSION = 1
MANIFEST = "corpus.json"
SIDE_FOLDER = "files"

_CURE = "copy it again, or delete it and prepare the corpus again"

_MOST_MANIFEST_BYTES = 256 << 20
# In a URL or a Windows path, these could make a file's name stand for another folder or server.
_SPECIAL_CHARACTERS = frozenset("?#%&\\:")
# All that a wrong type or a missing key in a manifest can lead to.
_MISFITS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

Json = dict[str, Any]


def full_path(folder: str) -> str:
    """Return a path that holds in any working folder. A URL stays as it is."""
    return folder if is_url(folder) else absolute_path(os.path.expanduser(folder))


def file_in(folder: str, name: str) -> File:
    """Return a file of a local or remote folder. A URL keeps its query."""
    address, query = split_query(folder) if is_url(folder) else (folder, "")
    return File(f"{address.rstrip('/')}/{name}{query}")


def shard_name(number: int, suffix: str = "arrow") -> str:
    """Return the name of a shard's file or, with the suffix "json", of its notes."""
    return f"shard-{number:06d}.{suffix}"


@dataclass(frozen=True)
class Listed:
    """A file of a corpus, with the size and the hash that it must have."""

    file: File
    size: int
    sha256: str

    def chunks(self) -> Iterator[bytes]:
        """Yield the file's bytes, and raise `DataError` at the end if they are the wrong ones."""
        digest, size = hashlib.sha256(), 0
        with self.naming_absence():
            for chunk in self.file.chunks(4 << 20):
                size += len(chunk)
                if size > self.size:
                    raise self.damaged(f"it has more than {self.size:,} bytes")
                digest.update(chunk)
                yield chunk
        self.check_size(size)
        if digest.hexdigest() != self.sha256:
            raise self.damaged("its SHA-256 is not that in the manifest")

    def verify(self) -> None:
        """Read the whole file, and raise `DataError` if it is missing or damaged."""
        for _ in self.chunks():
            pass

    def check_size(self, size: int) -> None:
        """Raise `DataError` unless this is the file's size."""
        if size != self.size:
            raise self.damaged(f"it has {size:,} bytes instead of {self.size:,}")

    def damaged(self, why: str) -> DataError:
        """Return the error for a file that is not what it was."""
        return DataError(f"{self.file}: is damaged ({why}); {_CURE}")

    def missing(self) -> MissingFileError:
        """Return the error for a file that is not there."""
        return MissingFileError(f"{self.file}: is missing; copy the corpus's folder whole")

    @contextmanager
    def naming_absence(self) -> Iterator[None]:
        """Say of a file that is not found that the corpus needs it."""
        try:
            yield
        except (MissingFileError, FileNotFoundError):
            raise self.missing() from None


@dataclass(frozen=True)
class ShardRecord:
    """What writing a shard has made. `tag` is the writer's own word for the shard's input."""

    number: int
    examples: int
    bytes: int
    sha256: str
    notes_bytes: int
    notes_sha256: str
    tag: str = ""

    def listed(self, folder: str) -> Listed:
        """The shard's file."""
        return Listed(file_in(folder, shard_name(self.number)), self.bytes, self.sha256)

    def listed_notes(self, folder: str) -> Listed:
        """The file of its notes."""
        file = file_in(folder, shard_name(self.number, "json"))
        return Listed(file, self.notes_bytes, self.notes_sha256)

    def notes(self, folder: str) -> Json:
        """Read the shard's notes, and check their hash."""
        listed = self.listed_notes(folder)
        try:
            return dict(json.loads(b"".join(listed.chunks())))
        except (json.JSONDecodeError, UnicodeError, TypeError, RecursionError) as error:
            raise listed.damaged(printable(error)) from None


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of `corpus.json`, and the `folder` that holds it.

    Attributes:
        type: The builder that was prepared, such as "MonoTextData".
        splits: The hparams that divided the examples, if any did.
        datasets: For each, its hparams, the layout of its column, and its counts.
        counts: Of the whole corpus, such as the examples of each split.
        columns: The dtype of each column that any shard has. That of a list ends in "[]".
        warnings: The first that the preparation gave.
        files: The size and hash of each file in `SIDE_FOLDER`.
    """

    folder: str
    type: str
    splits: Json
    datasets: list[Json]
    counts: Json
    columns: dict[str, str]
    warnings: list[str]
    files: dict[str, Json]
    shards: list[ShardRecord]

    @classmethod
    def read(cls, folder: str) -> Manifest:
        """Read and check a corpus's manifest. No other file is opened."""
        folder = full_path(folder)
        file = file_in(folder, MANIFEST)
        content = _parsed(file)
        with blaming_manifest(folder):
            own = {each.name: content[each.name] for each in fields(cls) if each.name != "folder"}
            own["shards"] = [ShardRecord(**entry) for entry in content["shards"]]
            manifest = cls(folder=folder, **own)
            manifest._check()
        return manifest

    def write(self) -> None:
        """Write the manifest, which makes its folder a corpus."""
        content = {"format": FORMAT, "version": VERSION, **asdict(self)}
        del content["folder"]
        content["checksum"] = digest_of(content)
        write_whole(file_in(self.folder, MANIFEST), f"{json.dumps(content, indent=1)}\n".encode())

    @property
    def examples(self) -> int:
        """The number of examples in all shards."""
        return sum(shard.examples for shard in self.shards)

    @property
    def digest(self) -> str:
        """A hash of the content. It leaves out the notes, which vary with the sources' times."""
        return digest_of([self.files, [shard.sha256 for shard in self.shards]])

    def side_file(self, name: str) -> Listed:
        """One of `files`."""
        file = file_in(self.folder, f"{SIDE_FOLDER}/{name}")
        with blaming_manifest(self.folder):
            return Listed(file, self.files[name]["bytes"], self.files[name]["sha256"])

    def all_files(self) -> list[Listed]:
        """Every file of the corpus but the manifest."""
        listed = [self.side_file(name) for name in self.files]
        for shard in self.shards:
            listed += [shard.listed(self.folder), shard.listed_notes(self.folder)]
        return listed

    def _check(self) -> None:
        """Refuse what would lead to other files, or to examples that are not there."""
        for name in self.files:
            is_plain = name.isprintable() and _SPECIAL_CHARACTERS.isdisjoint(name)
            if not is_plain or os.path.isabs(name) or ".." in name.split("/"):
                raise ValueError(f"{quoted(name)} leads out of the folder")
        if not self.shards:
            raise ValueError("it lists no shard")
        for number, shard in enumerate(self.shards):
            are_counts = type(shard.examples) is type(shard.bytes) is int
            # An example takes a byte at least.
            if shard.number != number or not (are_counts and 0 <= shard.examples <= shard.bytes):
                raise ValueError(f"its entry of shard {number} is wrong")


class ManifestWatch:
    """Notices that a local corpus has been prepared anew since its manifest was read.

    A file that is first opened after that may be of the new corpus, and yet have the right size.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._stamp = self._stamp_now()

    def check(self) -> None:
        """Raise `DataError` if the folder now holds other files. The same ones again are fine."""
        stamp = self._stamp_now()
        if stamp == self._stamp:
            return
        folder = self._manifest.folder
        if Manifest.read(folder).digest != self._manifest.digest:
            raise DataError(
                f"{printable(folder)}: has been prepared anew since it was opened; it is read in "
                "place, so make the builder again"
            )
        self._stamp = stamp

    def _stamp_now(self) -> tuple[int, int] | None:
        if is_url(self._manifest.folder):  # what is fetched is checked against its hash
            return None
        try:
            status = os.stat(os.path.join(self._manifest.folder, MANIFEST))
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


@contextmanager
def blaming_manifest(folder: str) -> Iterator[None]:
    """Turn what goes wrong in using the manifest's values into an error that names it."""
    try:
        yield
    except (DataError, HParamsError):
        raise
    except _MISFITS as error:
        cause = printable(error if isinstance(error, ValueError) else repr(error))
        file = file_in(folder, MANIFEST)
        raise DataError(f"{file}: is damaged, or needs a newer tfseq: {cause}") from error


def digest_of(value: object) -> str:
    """Hash the values and not the text, so that other line ends or indents do no harm."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _parsed(file: File) -> Mapping[str, Any]:
    text = bytearray()
    try:
        for chunk in file.chunks():
            text += chunk
            if len(text) > _MOST_MANIFEST_BYTES:
                raise DataError(f"{file}: has over {_MOST_MANIFEST_BYTES:,} bytes")
    except MissingFileError:
        raise MissingFileError(
            f"{file}: no such file. Give the folder that 'tfseq prepare --output' wrote; it has "
            "this file only once the preparation has finished."
        ) from None
    try:
        content = json.loads(text)
        is_corpus = isinstance(content, dict) and content.get("format") == FORMAT
        is_unchanged = is_corpus and content.pop("checksum", None) == digest_of(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file}: is cut short or damaged ({printable(error)})") from None
    if not is_corpus:
        raise DataError(f"{file}: its 'format' is not '{FORMAT}'")
    if content.get("version") != VERSION:
        found = quoted(content.get("version"))
        raise DataError(f"{file}: has version {found}, and this tfseq reads version {VERSION}")
    if not is_unchanged:
        raise DataError(f"{file}: has changed since it was written; {_CURE}")
    return content
