"""The binary files of token ids: where in each the ids are, and how they form sequences."""

import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.errors import DataError, MissingFileError, printable
from tfseq.io.files import File

RAW_DTYPES = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")

# Megatron's index: a magic string, a version, a code of the dtype, the number of sequences, and
# that of the documents' bounds. The sequences' lengths and byte offsets follow, then those bounds.
_INDEX_HEADER = struct.Struct("<9sQBQQ")
_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_DTYPES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


@dataclass(frozen=True, eq=False)
class StoredIds:
    """The sequences of one file. They lie end to end from its byte `offset` on."""

    dtype: np.dtype[Any]
    offset: int
    lengths: Array


@dataclass(frozen=True)
class IdFormat:
    """How files of ids are written. The fields after the name are only for raw files."""

    name: str  # "megatron", "raw" or "npy"
    dtype: str = ""
    header_bytes: int = 0

    def index(self, file: File) -> StoredIds:
        """Find the file's sequences, and check that they fit it. No id is read."""
        content = file.mapped()
        if self.name == "megatron":
            return _index_megatron(file, len(content))
        return _index_npy(file) if self.name == "npy" else self._index_raw(file, content)

    def _index_raw(self, file: File, content: Array) -> StoredIds:
        magic = np.lib.format.MAGIC_PREFIX
        if not self.header_bytes and content[: len(magic)].tobytes() == magic:
            raise DataError(f"{file}: has NumPy's header; set 'file_format' to 'npy'")
        dtype = np.dtype(self.dtype).newbyteorder("<")
        count, rest = divmod(len(content) - self.header_bytes, dtype.itemsize)
        if rest or count < 0:
            raise DataError(
                f"{file}: its {len(content)} bytes are not a header of {self.header_bytes} and "
                f"whole ids of {self.dtype}; it is cut short, or 'dtype' is wrong"
            )
        return StoredIds(dtype, self.header_bytes, np.array([count] if count else [], np.int64))


def megatron_pair(file: File) -> tuple[File, File]:
    """Return the file of the ids and that of their index, given either."""
    stem, suffix = os.path.splitext(file.path)
    if suffix == ".idx":
        return File(f"{stem}.bin", file.compression), file
    return file, File(f"{stem}.idx")


def _index_megatron(file: File, size: int) -> StoredIds:
    """A sequence here is one of Megatron's documents, which may consist of several sentences."""
    _, index_file = megatron_pair(file)
    try:
        index = index_file.mapped()
    except MissingFileError:
        raise MissingFileError(
            f"{file}: has no {index_file} beside it, as Megatron's files do. If it holds nothing "
            "but ids, as nanoGPT's files do, set 'dtype', such as to 'uint16'."
        ) from None
    header = index[: _INDEX_HEADER.size].tobytes()
    if len(header) < _INDEX_HEADER.size or not header.startswith(_INDEX_MAGIC):
        raise DataError(f"{index_file}: is no index of Megatron's, which starts with 'MMIDIDX'")
    _, version, dtype_code, count, bound_count = _INDEX_HEADER.unpack(header)
    if version != 1:
        raise DataError(f"{index_file}: has the version {version}, and only 1 is known")
    if dtype_code not in _INDEX_DTYPES:
        raise DataError(f"{index_file}: its dtype code {dtype_code} is not one of whole numbers")
    dtype = np.dtype(_INDEX_DTYPES[dtype_code])
    if len(header) + 12 * count + 8 * bound_count > len(index):
        raise DataError(f"{index_file}: is cut short, or is not Megatron's kind of index")

    lengths = np.frombuffer(index, "<i4", count, len(header))
    pointers = np.frombuffer(index, "<i8", count, len(header) + 4 * count)
    bounds = np.frombuffer(index, "<i8", bound_count, len(header) + 12 * count)
    offsets = offsets_of(lengths)
    if lengths.min(initial=0) < 0 or (pointers != offsets[:-1] * dtype.itemsize).any():
        raise DataError(f"{index_file}: is damaged; its sequences do not follow one another")
    if bound_count == 0 or bounds[0] != 0 or bounds[-1] > count or (np.diff(bounds) < 0).any():
        raise DataError(f"{index_file}: is damaged; its documents do not follow one another")
    if (expected := offsets[-1] * dtype.itemsize) != size:
        raise DataError(f"{file}: has {size} bytes, but {index_file} describes {expected}")
    # The sequences that a writer has not closed into a document are one each.
    bounds = np.append(bounds, np.arange(bounds[-1] + 1, count + 1))
    return StoredIds(dtype, 0, np.diff(offsets[bounds]))


def _index_npy(file: File) -> StoredIds:
    """A vector is one sequence, and a matrix has one in each row."""
    try:
        array = np.lib.format.open_memmap(file.path, "r")
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        raise DataError(
            f"{file}: is cut short, or no .npy file of numbers ({printable(error)}). If it has "
            "no header, set 'file_format' to 'raw', and 'dtype'."
        ) from error
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2):
        found = f"{array.dtype}{list(array.shape)}"
        raise DataError(f"{file}: holds {found}, but ids are a vector or a matrix of integers")
    if not array.flags.c_contiguous:
        raise DataError(f"{file}: is in Fortran's order; save np.ascontiguousarray of it")
    rows = array.size // array.shape[-1] if array.size else 0
    return StoredIds(array.dtype, array.offset, np.full(rows, array.shape[-1], np.int64))
