"""Reading texar-pytorch's record files without running any code that they name.

A file holds pickles back to back, and each is an example or a list of examples. Nothing that a
pickle names is imported. Even NumPy's own constructors trust their arguments, so stand-ins rebuild
the arrays from their bytes.
"""

import io
import pickle
import pickletools
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, Literal

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import printable, quoted
from tfseq.sources.records.tfrecord import bad_record, starts_record

MAX_DEPTH = 32
MAX_VALUES = 1 << 24  # in one example; a list or an array counts each time that it is referred to


def is_pickle(head: bytes) -> bool:
    """Return whether a record file that starts with these 12 bytes holds pickles."""
    return head[:1] == pickle.PROTO and not starts_record(head)


def read_examples(path: str, content: bytes) -> Iterator[dict[str, object]]:
    """Yield each example as a dict of plain values and arrays. `path` is for error messages."""
    stream = io.BytesIO(content)
    number = 1
    while stream.tell() < len(content):
        try:
            start = stream.tell()
            _check_and_skip_pickle(stream)
            loaded = _Unpickler(io.BytesIO(content[start : stream.tell()])).load()
            for example in loaded if isinstance(loaded, list) else [loaded]:
                if not isinstance(example, dict):
                    raise ValueError(f"an example must be a dict, not a {type(example).__name__}")
                values, _ = _plain_list(list(example.values()), depth=0, seen={})
                yield dict(zip(example, values, strict=True))
                number += 1
        except Exception as error:  # a damaged pickle can raise nearly any exception
            raise bad_record(path, number, f"unreadable pickle: {printable(error)}") from error


def _check_and_skip_pickle(stream: BinaryIO) -> None:
    """Move past one pickle, checking the sizes that the unpickler would allocate unchecked."""
    start = stream.tell()
    for opcode, argument, position in pickletools.genops(stream):
        # The unpickler grows its memo to any index, but a true one is below the bytes so far.
        if opcode.name.endswith("PUT") and (argument or 0) > (position or 0) - start + 1:
            raise ValueError("a memo index is out of range")


class _Unpickler(pickle.Unpickler):
    """Gives a pickle stand-ins for the few names that are allowed, and refuses all others."""

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        stand_ins: dict[str, Callable[..., object]] = {
            "numpy.ndarray": _ArrayStandIn,
            "numpy.dtype": _DtypeStandIn,
            "numpy.core.multiarray._reconstruct": _ArrayStandIn,
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, ()),
            "numpy.core.numeric._frombuffer": _from_buffer,
            "collections.OrderedDict": lambda: {},
            # Protocol 2 spells bytes with these two.
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
            "__builtin__.bytes": lambda: b"",
        }
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if full_name not in stand_ins:
            allowed = "only plain containers and arrays are allowed"
            raise ValueError(f"{allowed}, not {quoted(full_name)}")
        # A pickle can set attributes on what it is given, so it gets nothing that outlives it.
        return lambda *arguments: stand_ins[full_name](*arguments)


class _DtypeStandIn:
    """Takes from a pickled `np.dtype` only its type code and its byte order."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"arrays of type {quoted(code)} are not supported")

    def __setstate__(self, state: tuple[int, Literal["<", ">", "|"]]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayStandIn:
    """A pickled `np.ndarray`, which is made empty and then given its content as its state."""

    def __init__(self, *_: object) -> None:
        self.value: object = None

    def __setstate__(self, state: tuple[int, Sequence[int], _DtypeStandIn, bool, bytes]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        if isinstance(data, list) and len(shape) == 1:  # an array of objects
            self.value = data
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(
    data: bytes, dtype: _DtypeStandIn, shape: Sequence[int], order: Literal["C", "F"] = "C"
) -> Array:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _plain_list(
    items: Sequence[object], depth: int, seen: dict[int, tuple[list[object], int]]
) -> tuple[list[object], int]:
    """Return the items with each stand-in replaced, and the number of values that they hold.

    `seen` has the results so far by `id`, since a small pickle can refer to one list many times.
    """
    if id(items) in seen:
        return seen[id(items)]
    if depth > MAX_DEPTH:
        raise ValueError(f"an example is nested more than {MAX_DEPTH} deep")
    values = []
    total = 0
    for item in items:
        value = item.value if isinstance(item, _ArrayStandIn) else item
        size = value.size if isinstance(value, np.ndarray) else 1
        if isinstance(value, list | tuple):
            value, size = _plain_list(value, depth + 1, seen)
        values.append(bytes(value) if isinstance(value, bytearray) else value)
        total += max(size, 1)
    if total > MAX_VALUES:
        raise ValueError(f"an example has more than {MAX_VALUES} values")
    seen[id(items)] = values, total
    return values, total
