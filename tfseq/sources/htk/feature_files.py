"""The header and the checksum of an HTK feature file."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import is_integer
from tfseq.io.files import File, PathLike
from tfseq.io.writing import replacing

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


_ORDERS = {"big": ">", "little": "<"}

_LARGEST = 32767


def write_htk(
    path: PathLike,
    features: Any,
    *,
    scp_file: PathLike | None = None,
    kind: str = "USER",
    frame_period: int = USUAL_PERIOD,
    byte_order: str = "big",
    compressed: bool = False,
    checksum: bool = False,
) -> None:
    """Write an array of [frames, dim], or a dict of them as an archive that `scp_file` lists.

    `frame_period` is in units of 100 ns. Compression keeps 16 bits of each column's range.

    >>> write_htk("train.htk", {"u1": first, "u2": second}, scp_file="train.scp", kind="FBANK")
    """
    if isinstance(features, Mapping) != (scp_file is not None):
        raise ValueError("A dict of utterances and scp_file go together: only it has the bounds")
    if byte_order not in _ORDERS:
        raise ValueError(f"byte_order must be 'big' or 'little', not {quoted(byte_order)}")
    if not is_integer(frame_period, 1) or frame_period >= 2**31:
        raise ValueError(f"frame_period must be a count of 100 ns, not {quoted(frame_period)}")
    parts = _matrices([features] if scp_file is None else list(features.values()))
    count = sum(map(len, parts)) + SCALE_ROWS * compressed
    size, order = parts[0].shape[1] * (2 if compressed else 4), _ORDERS[byte_order]
    if count >= 2**31 or not 0 < size < 2**16:
        raise ValueError(f"An HTK file cannot hold {count} rows of {size} bytes")
    code = _kind_code(kind) | KIND_FLAGS["C"] * compressed | KIND_FLAGS["K"] * checksum
    scales = _scales(parts) if compressed else None
    listing = "" if scp_file is None else "".join(_scp_lines(path, scp_file, list(features), parts))
    with replacing(File.named(path, "")) as out:
        out.write(struct.pack(f"{order}IIHH", count, frame_period, size, code))
        total = 0
        for rows in _rows(parts, scales):
            stored = rows.astype(order + rows.dtype.char).tobytes()
            total = checksum_of(np.frombuffer(stored, f"{order}u2"), total) if checksum else 0
            out.write(stored)
        out.write(struct.pack(f"{order}H", total) * checksum)
    if scp_file is not None:
        with replacing(File.named(scp_file)) as out:
            out.write(listing.encode())


def _matrices(given: Sequence[Any]) -> list[Array]:
    parts = [np.asarray(part, np.float32) for part in given]
    if not parts or any(p.ndim != 2 or p.shape[1] != parts[0].shape[1] for p in parts):
        shapes = quoted([part.shape for part in parts])
        raise ValueError(f"features must have the shape [frames, dim] with one dim, not {shapes}")
    return parts


def _kind_code(kind: str) -> int:
    base, *flags = kind.upper().split("_")
    if base in KIND_CODES and set(flags) <= set(KIND_FLAGS) - set("CKV"):
        code = KIND_CODES[base] + sum(KIND_FLAGS[flag] for flag in set(flags))
        if Header(">", 0, 0, 0, code).dtype.kind == "f" and base != "FESTREAM":
            return code
    raise ValueError(
        f"kind must name features of floats, such as 'MFCC_E_D', not {quoted(kind)}; "
        "_C and _K come from compressed and checksum"
    )


def _scales(parts: Sequence[Array]) -> Array:
    """The rows A and B with which `value * A - B` fills the range of int16 in each column."""
    ends = [end(part, axis=0) for part in parts if len(part) for end in (np.min, np.max)]
    table = np.array(ends or [np.zeros(parts[0].shape[1])], np.float64)
    if not np.isfinite(table).all():
        raise ValueError("Features that hold nan or inf cannot be compressed")
    low, high = table.min(axis=0), table.max(axis=0)
    is_flat = high - low < 1e-30  # A would not fit float32
    factor = (2 * _LARGEST / np.where(is_flat, 2 * _LARGEST, high - low)).astype(np.float32)
    return np.array([factor, factor * (high + low) / 2], np.float32)


def _rows(parts: Sequence[Array], scales: Array | None) -> Iterator[Array]:
    if scales is None:
        yield from parts
        return
    yield scales
    factor, shift = scales.astype(np.float64)
    for part in parts:
        yield np.rint(part * factor - shift).clip(-_LARGEST, _LARGEST).astype(np.int16)


def _scp_lines(
    path: PathLike, scp_file: PathLike, keys: Sequence[Any], parts: Sequence[Array]
) -> Iterator[str]:
    archive, listing = os.path.expanduser(path), os.path.abspath(os.path.expanduser(scp_file))
    archive, first = os.path.relpath(archive, os.path.dirname(listing)), 0
    for key, part in zip(keys, parts, strict=True):
        is_plain = isinstance(key, str) and key.isprintable() and not set(key) & set("=\\")
        if not is_plain or key != key.strip() or not key.rpartition("/")[2].strip("."):
            raise ValueError(f"{quoted(key)} cannot be a key in an SCP file")
        if not len(part):
            raise ValueError(f"{quoted(key)} has no frames, which an SCP range cannot say")
        # Readers take an extension off the name, so a key with a dot needs one to lose.
        yield f"{key}.htk=.../{archive}[{first},{first + len(part) - 1}]\n"
        first += len(part)
