"""Writing HTK feature files and archives."""

import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import quoted
from tfseq.formats.files import File, PathLike
from tfseq.formats.htk_header import (
    KIND_CODES,
    KIND_FLAGS,
    SCALE_ROWS,
    USUAL_PERIOD,
    Header,
    checksum_of,
)
from tfseq.formats.replacing import replacing
from tfseq.hparams.section import is_integer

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
