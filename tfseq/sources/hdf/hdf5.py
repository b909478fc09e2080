"""Checking variable-length strings before the HDF5 library reads them.

It allocates whatever length a string claims, and walks a damaged heap for ever.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfseq.arrays import Array, round_up
from tfseq.errors import DataError, import_extra, printable, quoted
from tfseq.io.files import File

_REFERENCE = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])

_HEAP = struct.Struct("<4s4xQ")  # signature and size

_OBJECT = struct.Struct("<H6xQ")  # index and size. Object 0 is the free space, with its header


def heap_problem(dataset: Any, content: Array) -> str | None:
    """What is wrong with a vector of such strings in a file of this content, if anything."""
    references = _references(dataset, content)
    if (total := references["length"].sum(dtype=np.int64)) > len(content):
        return f"claims {total} bytes of strings, more than the file has"
    end = 0
    for address in np.unique(references["heap"][references["heap"] > 0]).tolist():
        start = dataset.file.userblock_size + address
        if start < end or not (size := _heap_size(content.data[start:])):
            return f"has its strings in a damaged heap at byte {start}"
        end = start + size
    return None


def _references(dataset: Any, content: Array) -> Array:
    """None are found behind a filter, or where addresses do not have the usual eight bytes."""
    is_usual = dataset.file.id.get_create_plist().get_sizes() == (8, 8)
    if not is_usual or dataset.id.get_create_plist().get_nfilters():
        stored = b""
    elif dataset.chunks:
        firsts = range(0, len(dataset), dataset.chunks[0])
        stored = b"".join(dataset.id.read_direct_chunk((first,))[1] for first in firsts)
    else:
        start = dataset.id.get_offset() or len(content)
        stored = content[start : start + len(dataset) * _REFERENCE.itemsize].tobytes()
    return np.frombuffer(stored, _REFERENCE)[: len(dataset)]


def _heap_size(content: memoryview) -> int:
    """That of the heap at the start of `content`, or 0 if its objects do not fill it."""
    signature, size = _HEAP.unpack_from(content) if len(content) >= _HEAP.size else (b"", 0)
    if signature != b"GCOL" or size > len(content):
        return 0
    place = _HEAP.size
    while place + _OBJECT.size <= size:
        index, length = _OBJECT.unpack_from(content, place)
        step = _OBJECT.size + round_up(length, 8) if index else length
        if step < _OBJECT.size:
            return 0
        place += step
    return size if place <= size else 0


_MOST_INFLATION = 1032  # deflate's limit

_MOST_SPARE_CHUNK_BYTES = 64 << 20  # a chunk may be larger than its dataset

_CHUNK_CACHE_BYTES = 32 << 20


class HdfFile:
    """An open file. Paths in it have no leading slash."""

    def __init__(self, file: File, root: Any) -> None:
        self.file, self.root, self.size = file, root, os.path.getsize(file.path)
        self._h5py = import_extra("h5py", "formats")

    def error(self, path: str, problem: str) -> DataError:
        """The error for a problem of one member."""
        return DataError(f"{self.file}: {quoted(path)} {problem}")

    def group(self, path: str) -> Any:
        """The group, or None if there is none."""
        return self._member(path, self._h5py.Group)

    def dataset(self, path: str) -> Any:
        """The dataset, or None if there is none. Its size is one that the file can hold."""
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
        most = self.size * (_MOST_INFLATION if is_filtered else 1)
        item_size = max(dataset.id.get_type().get_size(), 1)
        for shape, spare in ((dataset.shape, 0), (dataset.chunks or (), _MOST_SPARE_CHUNK_BYTES)):
            if (
                np.prod(np.maximum(shape, 1), dtype=float) * item_size > most + spare
                and dataset.size
            ):
                problem = f"has the shape {list(shape)}, too much for a file of {self.size} bytes"
                raise self.error(path, problem)
        return dataset

    def is_text(self, dataset: Any) -> bool:
        """Whether a dataset holds strings."""
        return self._h5py.check_string_dtype(dataset.dtype) is not None

    def strings(self, path: str) -> list[str] | None:
        """A dataset of strings, each cut at its first NUL. None if there is none."""
        dataset = self.dataset(path)
        if dataset is None or not dataset.size:
            return None if dataset is None else []
        if not self.is_text(dataset) or dataset.ndim != 1:
            raise self.error(path, "is not a list of strings")
        if dataset.dtype == object and (problem := heap_problem(dataset, self.file.mapped())):
            raise self.error(path, problem)
        try:
            return [bytes(own).partition(b"\0")[0].decode() for own in dataset[()].tolist()]
        except UnicodeDecodeError as error:
            raise self.error(path, f"holds {quoted(error.object)}, which is not UTF-8") from None

    def integers(self, holder: Any, name: str) -> Array | None:
        """An attribute of whole numbers as a vector, or None if there is none."""
        if holder is None or name not in holder.attrs:
            return None
        if holder.attrs.get_id(name).dtype.kind not in "iu":
            raise self.error(name, "is an attribute that should hold whole numbers")
        return np.ravel(holder.attrs[name])

    def plain_offset(self, dataset: Any) -> int | None:
        """Where the values start in the file, if they lie there as they would in a NumPy array."""
        offset = dataset.id.get_offset()
        is_plain = dataset.id.get_type() == self._h5py.h5t.py_create(dataset.dtype)
        if offset is None or not is_plain or not dataset.id.get_storage_size():
            return None
        if offset + dataset.nbytes > self.size:
            raise self.error(dataset.name[1:], f"starts at byte {offset} and ends past the file")
        return offset

    def _member(self, path: str, kind: type) -> Any:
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


@contextmanager
def open_hdf(file: File) -> Iterator[HdfFile]:
    """Whatever the library finds wrong while the file is open becomes a `DataError`."""
    h5py = import_extra("h5py", "formats")
    file.mapped()  # for its errors
    try:
        with h5py.File(file.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES) as root:
            yield HdfFile(file, root)
    except DataError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DataError(f"{file}: damaged, or no HDF5 file ({printable(error)})") from error
