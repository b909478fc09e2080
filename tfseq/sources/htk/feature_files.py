"""The format of HTK feature files: reading a header, checking a checksum, and writing a file.

A file has a header of 12 bytes and then one row for each frame, in either byte order. The header's
`kind` is a code in its low six bits and a flag in each higher bit. With the flag C, values are
int16 and two rows of scales come first. With the flag K, a checksum of two bytes comes last.
CNTK also reads IDX files of images (`*-ubyte`) as features, with one image a frame.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.corpus.arrays import refuse_huge_empty
from tfseq.errors import DataError, quoted
from tfseq.hparams.section import is_integer
from tfseq.io.files import File, PathLike
from tfseq.io.writing import replacing

HEADER_BYTES = 12
USUAL_PERIOD = 100_000  # This is 10 ms, in HTK's units of 100 ns.

_KINDS = (
    "WAVEFORM LPC LPREFC LPCEPSTRA LPDELCEP IREFC MFCC FBANK MELSPEC USER DISCRETE PLP FESTREAM"
)
_KIND_CODES = {name: code for code, name in enumerate(_KINDS.split())}
_KIND_FLAGS = {letter: 64 << place for place, letter in enumerate("ENDACZK0VT")}
_CODE_MASK = 63
_INT16_KINDS = ("WAVEFORM", "IREFC", "DISCRETE")
_INT16_CODES = [_KIND_CODES[name] for name in _INT16_KINDS]
_GUID_BYTES = 16  # In FESTREAM files, a GUID follows the header.
_BYTE_ORDERS = {"big": ">", "little": "<"}

_SCALE_ROWS = 4  # The two rows of float32 scales take the room of four rows of int16.
_LARGEST_CODE = 32767

_IDX_MAGIC = 2051
_IDX_HEADER_BYTES = 16

_MODULUS = 36897  # Of the checksum.
_DIGIT_WEIGHTS = np.array([pow(65536, power, _MODULUS) for power in range(4096)][::-1], np.int64)


@dataclass(frozen=True, slots=True)
class Header:
    """A header's four fields as they are stored, and the layout that follows from them."""

    order: str  # The byte order: ">" or "<".
    count: int  # The number of rows, with those that hold scales.
    period: int  # The time from one frame to the next, in units of 100 ns.
    sample_size: int  # The bytes in a row.
    kind: int
    is_idx: bool = False

    def has(self, flag: str) -> bool:
        """Return True if the kind has a flag, such as "C" for compressed."""
        return bool(self.kind & _KIND_FLAGS[flag])

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The dtype of the stored values."""
        if self.is_idx:
            return np.dtype("u1")
        is_int16 = self.has("C") or (self.kind & _CODE_MASK) in _INT16_CODES
        return np.dtype(self.order + ("i2" if is_int16 else "f4"))

    @property
    def dim(self) -> int:
        """The number of values in a frame."""
        return self.sample_size // self.dtype.itemsize

    @property
    def frames(self) -> int:
        """The number of frames, which leaves out the scales of a compressed file."""
        return self.count - _SCALE_ROWS if self.has("C") else self.count

    @property
    def start(self) -> int:
        """The byte at which the rows begin."""
        if (self.kind & _CODE_MASK) == _KIND_CODES["FESTREAM"]:
            return HEADER_BYTES + _GUID_BYTES
        return _IDX_HEADER_BYTES if self.is_idx else HEADER_BYTES

    @property
    def frames_start(self) -> int:
        """The byte at which the frames begin."""
        return self.start + (self.count - self.frames) * self.sample_size

    @property
    def file_size(self) -> int:
        """The size in bytes that the file should have."""
        return self.start + self.count * self.sample_size + (2 if self.has("K") else 0)

    @property
    def kind_name(self) -> str:
        """The kind as in "MFCC_E_D", without the flags that only say how it is stored."""
        flags = [flag for flag in _KIND_FLAGS if flag not in "CK" and self.has(flag)]
        return "_".join([list(_KIND_CODES)[self.kind & _CODE_MASK], *flags])

    @property
    def description(self) -> str:
        """What all the files of a dataset must have in common, in words."""
        return f"{self.kind_name} of dim {self.dim} and period {self.period}"


def read_header(file: File) -> Header:
    """Read a feature file's header, and check it against the file."""
    content = file.mapped()

    def refuse_if(is_bad: bool, offset: int, problem: str) -> None:
        if is_bad:
            raise DataError(f"{file}, offset {offset}: {problem}")

    is_idx = file.path.endswith("-ubyte")
    is_cut = len(content) < (_IDX_HEADER_BYTES if is_idx else HEADER_BYTES)
    refuse_if(is_cut, len(content), "the file ends inside its header")
    if is_idx:
        magic, count, rows, columns = struct.unpack_from(">4I", content.data)
        refuse_if(magic != _IDX_MAGIC, 0, "not an IDX file of images")
        refuse_huge_empty((count, rows, columns), str(file))
        header = Header(">", count, 0, rows * columns, _KIND_CODES["USER"], is_idx=True)
    else:
        # The file does not state its byte order. Take the reading that fits the file's size, and
        # if both or neither do, the one with the smaller period.
        both = [Header(order, *struct.unpack_from(f"{order}IIHH", content.data)) for order in "><"]
        header = min(both, key=lambda reading: (reading.file_size != len(content), reading.period))
    refuse_if(
        header.file_size != len(content),
        min(header.file_size, len(content)),
        f"cut short, damaged, or neither HTK features nor a list in UTF-8: {header.count} rows of "
        f"{header.sample_size} bytes make a file of {header.file_size} bytes, not {len(content)}",
    )
    code = header.kind & _CODE_MASK
    refuse_if(code >= len(_KIND_CODES), 10, f"{code} is no kind of HTK features")
    refuse_if(header.has("V"), 10, "features with VQ indices (_V) are not supported")
    is_uneven = header.dim == 0 or header.sample_size % header.dtype.itemsize != 0
    refuse_if(is_uneven, 8, f"a frame of {header.dtype.name} cannot be {header.sample_size} bytes")
    refuse_if(header.frames < 0, 0, "a compressed file needs 4 rows for its scales")
    if header.has("C"):
        scales = content[header.start : header.frames_start].view(f"{header.order}f4")
        is_usable = np.isfinite(scales).all() and scales[: header.dim].all()
        refuse_if(not is_usable, header.start, "the scales of the compression are damaged")
    return header


def verify_checksum(file: File, header: Header) -> None:
    """Check a file whose kind has the flag K. This reads all of it."""
    words = file.mapped()[HEADER_BYTES:].view(f"{header.order}u2")
    if (found := _checksum_of(words[:-1])) != words[-1]:
        raise DataError(
            f"{file}, offset {header.file_size - 2}: the checksum is {words[-1]}, but the data "
            f"give {found}, so the file is damaged"
        )


def write_htk(
    path: PathLike,
    features: npt.ArrayLike | Mapping[str, npt.ArrayLike],
    *,
    scp_file: PathLike | None = None,
    kind: str = "USER",
    frame_period: int = USUAL_PERIOD,
    byte_order: str = "big",
    compressed: bool = False,
    checksum: bool = False,
) -> None:
    """Write an HTK feature file of one utterance, or an archive of many with its SCP list.

    Args:
        path: The feature file to write. A file that is there already is replaced.
        features: An array of shape [frames, dim], or a dict of such arrays by utterance key.
            The values are converted to float32.
        scp_file: Where to write the list of keys and frame ranges. Give it if, and only if,
            `features` is a dict. The list names the archive relative to its own folder.
        kind: HTK's name for features of floats, such as "FBANK" or "MFCC_E_D", without the
            flags `_C` and `_K`.
        frame_period: The time from one frame to the next in units of 100 ns. The default is 10 ms.
        byte_order: "big", which is HTK's own, or "little".
        compressed: If true, store each value in 16 bits that span its column's range.
        checksum: If true, add a checksum, which readers verify.

    Raises:
        ValueError: An argument is invalid, the arrays differ in `dim` or are too large for the
            format, values to compress are not finite, or an SCP line cannot hold an utterance
            because it has no frames or an unsuitable key. Nothing is written then.

    Example:
        >>> utterances = {"u1": np.zeros((5, 40)), "u2": np.ones((3, 40))}
        >>> tfseq.write_htk("train.htk", utterances, scp_file="train.scp", kind="FBANK")
        >>> print(open("train.scp").read())
        u1.htk=.../train.htk[0,4]
        u2.htk=.../train.htk[5,7]
        >>> dataset = {"data_type": "htk", "files": "train.scp"}
        >>> data = tfseq.MultiAlignedData({"datasets": [dataset]})
        >>> data.batches()[0]["values"].shape
        (2, 5, 40)
    """
    if isinstance(features, Mapping) != (scp_file is not None):
        raise ValueError("A dict of utterances and scp_file go together: only it has the bounds")
    if byte_order not in _BYTE_ORDERS:
        raise ValueError(f"byte_order must be 'big' or 'little', not {quoted(byte_order)}")
    if not is_integer(frame_period, 1) or frame_period >= 2**31:
        raise ValueError(f"frame_period must be a count of 100 ns, not {quoted(frame_period)}")
    utterances = features if isinstance(features, Mapping) else {"": features}
    parts = _matrices(utterances.values())
    count = sum(map(len, parts)) + (_SCALE_ROWS if compressed else 0)
    row_bytes = parts[0].shape[1] * (2 if compressed else 4)
    if count >= 2**31 or not 0 < row_bytes < 2**16:
        raise ValueError(f"An HTK file cannot hold {count} rows of {row_bytes} bytes")
    code = _kind_code(kind, compressed, checksum)
    blocks = _compressed(parts, _scales(parts)) if compressed else parts
    # The list is made first, so that a bad key is refused before anything is written.
    listing = "" if scp_file is None else "".join(_scp_lines(path, scp_file, utterances, parts))

    order = _BYTE_ORDERS[byte_order]
    with replacing(File.named(path, "")) as out:
        out.write(struct.pack(f"{order}IIHH", count, frame_period, row_bytes, code))
        total = 0
        for rows in blocks:
            stored = rows.astype(order + rows.dtype.char).tobytes()
            out.write(stored)
            if checksum:
                total = _checksum_of(np.frombuffer(stored, f"{order}u2"), total)
        if checksum:
            out.write(struct.pack(f"{order}H", total))
    if scp_file is not None:
        with replacing(File.named(scp_file)) as out:
            out.write(listing.encode())


def _checksum_of(words: Array, so_far: int = 0) -> int:
    """Read `so_far` and then `words` as digits in base 65536, and return that modulo 36897."""
    for first in range(0, len(words), len(_DIGIT_WEIGHTS)):
        piece = words[first : first + len(_DIGIT_WEIGHTS)].astype(np.int64)
        shifted = so_far * pow(65536, len(piece), _MODULUS)
        so_far = (shifted + int(piece @ _DIGIT_WEIGHTS[-len(piece) :])) % _MODULUS
    return so_far


def _matrices(arrays: Iterable[npt.ArrayLike]) -> list[Array]:
    """Convert the utterances to float32, and check that they are matrices of one width."""
    parts = [np.asarray(array, np.float32) for array in arrays]
    if not parts or any(part.ndim != 2 or part.shape[1] != parts[0].shape[1] for part in parts):
        shapes = quoted([part.shape for part in parts])
        raise ValueError(f"features must have the shape [frames, dim] with one dim, not {shapes}")
    return parts


def _kind_code(kind: str, compressed: bool, checksum: bool) -> int:
    """Return the header's `kind` field for a name such as "MFCC_E_D"."""
    base, *flags = kind.upper().split("_")
    holds_floats = base in _KIND_CODES and base not in (*_INT16_KINDS, "FESTREAM")
    if not holds_floats or not set(flags) <= set(_KIND_FLAGS) - set("CKV"):
        raise ValueError(
            f"kind must name features of floats, such as 'MFCC_E_D', not {quoted(kind)}; "
            "_C and _K come from compressed and checksum"
        )
    if compressed:
        flags.append("C")
    if checksum:
        flags.append("K")
    return _KIND_CODES[base] + sum(_KIND_FLAGS[flag] for flag in set(flags))


def _scales(parts: Sequence[Array]) -> Array:
    """Return the rows A and B with which `value * A - B` fills int16's range in each column."""
    ends = [end(part, axis=0) for part in parts if len(part) for end in (np.min, np.max)]
    table = np.array(ends or [np.zeros(parts[0].shape[1])], np.float64)
    if not np.isfinite(table).all():
        raise ValueError("Features that hold nan or inf cannot be compressed")
    low, high = table.min(axis=0), table.max(axis=0)
    is_flat = high - low < 1e-30  # Here A would not fit float32, so it is set to 1.
    factor = (2 * _LARGEST_CODE / np.where(is_flat, 2 * _LARGEST_CODE, high - low)).astype(
        np.float32
    )
    return np.array([factor, factor * (high + low) / 2], np.float32)


def _compressed(parts: Sequence[Array], scales: Array) -> Iterator[Array]:
    """Yield the rows of a compressed file: the scales, and then each utterance as int16."""
    yield scales
    factor, shift = scales.astype(np.float64)
    for part in parts:
        yield np.rint(part * factor - shift).clip(-_LARGEST_CODE, _LARGEST_CODE).astype(np.int16)


def _scp_lines(
    path: PathLike, scp_file: PathLike, keys: Iterable[object], parts: Sequence[Array]
) -> Iterator[str]:
    """Yield each utterance's line, in which `...` stands for the list's own folder."""
    folder = os.path.dirname(os.path.expanduser(scp_file)) or os.curdir
    archive = _path_from(folder, os.path.expanduser(path))
    first = 0
    for key, part in zip(keys, parts, strict=True):
        if not _can_be_listed(key):
            raise ValueError(f"{quoted(key)} cannot be a key in an SCP file")
        if not len(part):
            raise ValueError(f"{quoted(key)} has no frames, which an SCP range cannot say")
        # Readers take an extension off the name, so a key with a dot needs one to lose.
        yield f"{key}.htk=.../{archive}[{first},{first + len(part) - 1}]\n"
        first += len(part)


def _path_from(folder: str, path: str) -> str:
    """Return a relative path that leads from `folder` to `path`."""
    as_spelt = os.path.relpath(path, folder)
    if os.path.realpath(os.path.join(folder, as_spelt)) == os.path.realpath(path):
        return as_spelt
    # Behind a symbolic link, `..` is the parent of the link's target.
    return os.path.relpath(os.path.realpath(path), os.path.realpath(folder))


def _can_be_listed(key: object) -> bool:
    """Return True if reading an SCP line would give this key back unchanged."""
    if not isinstance(key, str) or not key.isprintable() or "=" in key or "\\" in key:
        return False
    file_name = key.rpartition("/")[2]
    return key == key.strip() and file_name.strip(".") != ""
