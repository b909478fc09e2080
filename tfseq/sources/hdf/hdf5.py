"""Opening HDF5 files that may be damaged or hostile.

The HDF5 library trusts a file: it follows links to other files, allocates whatever size a dataset
or a string claims, and walks a damaged heap of strings for ever. This module checks those first.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import DataError, import_extra, printable, quoted
from tfseq.io.files import File

if TYPE_CHECKING:
    import h5py

_MAX_INFLATION = 1032  # deflate cannot shrink data by more than this factor
_MAX_SPARE_CHUNK_BYTES = 64 << 20  # a chunk may be larger than its dataset
_CHUNK_CACHE_BYTES = 32 << 20

# A dataset of variable-length strings holds references to objects in the file's global heaps.
_REFERENCE = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])
_HEAP_HEADER = struct.Struct("<4s4xQ")  # the signature and the size
_OBJECT_HEADER = struct.Struct("<H6xQ")  # the index and the size


@contextmanager
def open_hdf(file: File) -> Iterator[HdfFile]:
    """Open a file. Whatever the library finds wrong while it is open becomes a `DataError`."""
    h5py = import_extra("h5py", "formats")
    file.mapped()  # this raises the usual errors for a file that cannot be read in place
    try:
        with h5py.File(file.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as root:
            yield HdfFile(file, root)
    except DataError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DataError(f"{file}: damaged, or no HDF5 file ({printable(error)})") from error


class HdfFile:
    """An open file, whose members are checked as they are fetched. Paths have no leading slash."""

    def __init__(self, file: File, root: h5py.File) -> None:
        self.file, self.root = file, root
        self.size = os.path.getsize(file.path)
        self._h5py = import_extra("h5py", "formats")

    def error(self, path: str, problem: str) -> DataError:
        """Return the error for a problem with one member."""
        return DataError(f"{self.file}: {quoted(path)} {problem}")

    def group(self, path: str) -> h5py.Group | None:
        """Return the group, or None if there is none."""
        return self._member(path, self._h5py.Group)

    def dataset(self, path: str) -> h5py.Dataset | None:
        """Return the dataset, or None if there is none. It lies in this file and fits in it."""
        dataset = self._member(path, self._h5py.Dataset)
        if dataset is None:
            return None
        # This comes first, as even asking a virtual dataset for its shape may open its sources.
        if dataset.is_virtual or dataset.external:
            kind = "a virtual dataset" if dataset.is_virtual else "in external storage"
            raise self.error(path, f"is {kind}; other files are never read")
        if not dataset.shape:
            raise self.error(path, "has no axis")
        is_filtered = dataset.id.get_create_plist().get_nfilters() > 0
        max_bytes = self.size * _MAX_INFLATION if is_filtered else self.size
        item_size = max(dataset.id.get_type().get_size(), 1)
        max_chunk_bytes = max_bytes + _MAX_SPARE_CHUNK_BYTES
        for shape, limit in ((dataset.shape, max_bytes), (dataset.chunks or (), max_chunk_bytes)):
            claimed_bytes = np.prod(np.maximum(shape, 1), dtype=float) * item_size
            if dataset.size and claimed_bytes > limit:
                problem = f"has the shape {list(shape)}, too much for a file of {self.size} bytes"
                raise self.error(path, problem)
        return dataset

    def is_text(self, dataset: h5py.Dataset) -> bool:
        """Return whether a dataset holds strings."""
        return self._h5py.check_string_dtype(dataset.dtype) is not None

    def strings(self, path: str) -> list[str] | None:
        """Return a dataset's strings, each cut at its first NUL, or None if there is no dataset."""
        dataset = self.dataset(path)
        if dataset is None:
            return None
        if dataset.size == 0:
            return []
        if not self.is_text(dataset) or dataset.ndim != 1:
            raise self.error(path, "is not a list of strings")
        if dataset.dtype == object and (problem := _heap_problem(dataset, self.file.mapped())):
            raise self.error(path, problem)
        try:
            return [bytes(text).partition(b"\0")[0].decode() for text in dataset[()].tolist()]
        except UnicodeDecodeError as error:
            raise self.error(path, f"holds {quoted(error.object)}, which is not UTF-8") from None

    def integers(self, group: h5py.Group | None, name: str) -> list[int]:
        """Return the whole numbers in a group's attribute, or none if either is missing."""
        if group is None or name not in group.attrs:
            return []
        if group.attrs.get_id(name).dtype.kind not in "iu":
            raise self.error(name, "is an attribute that should hold whole numbers")
        return np.ravel(group.attrs[name]).tolist()

    def plain_offset(self, dataset: h5py.Dataset) -> int | None:
        """Return the first byte of the values, if they lie in the file as in a NumPy array."""
        offset = dataset.id.get_offset()
        is_plain = dataset.id.get_type() == self._h5py.h5t.py_create(dataset.dtype)
        if offset is None or not is_plain or not dataset.id.get_storage_size():
            return None
        if offset + dataset.nbytes > self.size:
            raise self.error(dataset.name[1:], f"starts at byte {offset} and ends past the file")
        return offset

    def _member(self, path: str, kind: type) -> h5py.HLObject | None:
        """Walk down the path one link at a time, so that no link leads out of the file."""
        member = self.root
        for name in path.split("/"):
            link = member.get(name, getlink=True) if isinstance(member, self._h5py.Group) else None
            if link is None:
                return None
            if not isinstance(link, self._h5py.HardLink):  # a soft one may lead to an external one
                raise self.error(path, "is behind a soft or external link, which is never followed")
            member = member[name]
        if not isinstance(member, kind):
            raise self.error(path, f"is not a {kind.__name__.lower()}")
        return member


def _heap_problem(dataset: h5py.Dataset, content: Array) -> str | None:
    """Say what is wrong with a dataset of variable-length strings, given the file's bytes."""
    references = _references(dataset, content)
    if (total := references["length"].sum(dtype=np.int64)) > len(content):
        return f"claims {total} bytes of strings, more than the file has"
    previous_end = 0
    for address in np.unique(references["heap"][references["heap"] > 0]).tolist():
        start = dataset.file.userblock_size + address
        if start < previous_end or not (size := _heap_size(content.data[start:])):
            return f"has its strings in a damaged heap at byte {start}"
        previous_end = start + size
    return None


def _references(dataset: h5py.Dataset, content: Array) -> Array:
    """Return the dataset's references to heaps, without letting the library follow them.

    None are found behind a filter, or in a file whose addresses do not have the usual eight bytes.
    """
    has_usual_sizes = dataset.file.id.get_create_plist().get_sizes() == (8, 8)
    if not has_usual_sizes or dataset.id.get_create_plist().get_nfilters():
        stored = b""
    elif dataset.chunks:
        firsts = range(0, len(dataset), dataset.chunks[0])
        stored = b"".join(dataset.id.read_direct_chunk((first,))[1] for first in firsts)
    else:
        start = dataset.id.get_offset() or len(content)
        stored = content[start : start + len(dataset) * _REFERENCE.itemsize].tobytes()
    return np.frombuffer(stored, _REFERENCE)[: len(dataset)]


def _heap_size(content: memoryview) -> int:
    """Return the size of the heap that `content` starts with, or 0 if it is damaged."""
    if len(content) < _HEAP_HEADER.size:
        return 0
    signature, size = _HEAP_HEADER.unpack_from(content)
    if signature != b"GCOL" or size > len(content):
        return 0
    position = _HEAP_HEADER.size
    while position + _OBJECT_HEADER.size <= size:
        index, length = _OBJECT_HEADER.unpack_from(content, position)
        # Object 0 is the free space, and its length includes its header.
        step = length if index == 0 else _OBJECT_HEADER.size + round_up(length, 8)
        if step < _OBJECT_HEADER.size:
            return 0
        position += step
    return size if position <= size else 0
