"""The header and the checksum of an HTK feature file."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError
from tfseq.formats.files import File

HEADER_BYTES = 12
USUAL_PERIOD = 100_000  # 10 ms, in HTK's units of 100 ns
_BASES = (
    "WAVEFORM LPC LPREFC LPCEPSTRA LPDELCEP IREFC MFCC FBANK MELSPEC USER DISCRETE PLP FESTREAM"
)
KIND_CODES = {name: code for code, name in enumerate(_BASES.split())}
KIND_FLAGS = {letter: 64 << place for place, letter in enumerate("ENDACZK0VT")}
_BASE_MASK, _GUID_BYTES = 63, 16
_INT16_CODES = [KIND_CODES[name] for name in ("WAVEFORM", "IREFC", "DISCRETE")]
SCALE_ROWS = 4  # two rows of float32 take the room of four of int16
_IDX_MAGIC, _IDX_HEADER_BYTES = 2051, 16
_MODULUS = 36897
_WEIGHTS = np.array([pow(65536, power, _MODULUS) for power in range(4096)][::-1], np.int64)


@dataclass(frozen=True, slots=True)
class Header:
    """The four fields as they are stored, and the layout that follows from them."""

    order: str  # ">" or "<"
    count: int
    period: int
    sample_size: int
    kind: int
    is_idx: bool = False

    def has(self, flag: str) -> bool:
        """Whether the kind has a qualifier, such as "C" for compressed."""
        return bool(self.kind & KIND_FLAGS[flag])

    @property
    def dtype(self) -> Any:
        """Of the stored values."""
        is_short = self.has("C") or self.kind & _BASE_MASK in _INT16_CODES
        return np.dtype("u1" if self.is_idx else self.order + ("i2" if is_short else "f4"))

    @property
    def dim(self) -> int:
        """The values in a frame."""
        return self.sample_size // self.dtype.itemsize

    @property
    def frames(self) -> int:
        """The rows, less those that hold the scales of a compressed file."""
        return self.count - SCALE_ROWS * self.has("C")

    @property
    def start(self) -> int:
        """The byte at which the rows begin."""
        has_guid = self.kind & _BASE_MASK == KIND_CODES["FESTREAM"]
        return _IDX_HEADER_BYTES if self.is_idx else HEADER_BYTES + _GUID_BYTES * has_guid

    @property
    def frames_start(self) -> int:
        """The byte at which the frames begin."""
        return self.start + (self.count - self.frames) * self.sample_size

    @property
    def file_size(self) -> int:
        """The bytes that the file should have."""
        return self.start + self.count * self.sample_size + 2 * self.has("K")

    @property
    def kind_name(self) -> str:
        """Such as "MFCC_E_D", without the qualifiers that only say how it is stored."""
        flags = [flag for flag in KIND_FLAGS if flag not in "CK" and self.has(flag)]
        return "_".join([list(KIND_CODES)[self.kind & _BASE_MASK], *flags])


def read_header(file: File) -> Header:
    """The header, checked against the file. The byte order is the one that fits the size."""
    content = file.mapped()

    def refuse_if(is_bad: Any, offset: int, problem: str) -> None:
        if is_bad:
            raise DataError(f"{file}, offset {offset}: {problem}")

    is_idx = file.path.endswith("-ubyte")
    is_cut = len(content) < (_IDX_HEADER_BYTES if is_idx else HEADER_BYTES)
    refuse_if(is_cut, len(content), "the file ends inside its header")
    if is_idx:
        magic, count, rows, columns = struct.unpack_from(">4I", content.data)
        refuse_if(magic != _IDX_MAGIC, 0, "not an IDX file of images")
        header = Header(">", count, 0, rows * columns, KIND_CODES["USER"], is_idx=True)
    else:
        readings = (Header(o, *struct.unpack_from(f"{o}IIHH", content.data)) for o in "><")
        header = min(readings, key=lambda h: (h.file_size != len(content), h.period))
    refuse_if(
        header.file_size != len(content),
        min(header.file_size, len(content)),
        f"cut short, damaged, or neither HTK features nor a list in UTF-8: {header.count} rows of "
        f"{header.sample_size} bytes make a file of {header.file_size} bytes, not {len(content)}",
    )
    code = header.kind & _BASE_MASK
    refuse_if(code >= len(KIND_CODES), 10, f"{code} is no kind of HTK features")
    refuse_if(header.has("V"), 10, "features with VQ indices (_V) are not supported")
    is_uneven = not header.dim or header.sample_size % header.dtype.itemsize
    refuse_if(is_uneven, 8, f"a frame of {header.dtype.name} cannot be {header.sample_size} bytes")
    refuse_if(header.frames < 0, 0, "a compressed file needs 4 rows for its scales")
    if header.has("C"):
        scales = content[header.start : header.frames_start].view(f"{header.order}f4")
        is_usable = np.isfinite(scales).all() and scales[: header.dim].all()
        refuse_if(not is_usable, header.start, "the scales of the compression are damaged")
    return header


def verify_checksum(file: File, header: Header) -> None:
    """Read the whole of a file whose kind has _K."""
    words = file.mapped()[HEADER_BYTES:].view(f"{header.order}u2")
    if (found := checksum_of(words[:-1])) != words[-1]:
        raise DataError(
            f"{file}, offset {header.file_size - 2}: the checksum is {words[-1]}, but the data "
            f"give {found}, so the file is damaged"
        )


def checksum_of(words: Array, so_far: int = 0) -> int:
    """The remainder of the number whose digits in base 65536 are `so_far` and then `words`."""
    for first in range(0, len(words), len(_WEIGHTS)):
        piece = words[first : first + len(_WEIGHTS)].astype(np.int64)
        shifted = so_far * pow(65536, len(piece), _MODULUS)
        so_far = (shifted + int(piece @ _WEIGHTS[-len(piece) :])) % _MODULUS
    return so_far
