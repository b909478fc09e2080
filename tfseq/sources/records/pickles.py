"""texar-pytorch's record files: pickles back to back, each an example or a list of them.

Nothing that a pickle names is imported. NumPy's own constructors trust their arguments, so
stand-ins rebuild arrays from their bytes.
"""

import io
import pickle
import pickletools
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np

from tfseq.errors import printable, quoted
from tfseq.sources.records.tfrecord import bad_record, starts_record

MAX_DEPTH = 32

MAX_VALUES = 1 << 24  # of an example, with shared lists and arrays counted each time


def is_pickle(head: bytes) -> bool:
    """Whether a record file that starts with these 12 bytes holds pickles."""
    return head[:1] == pickle.PROTO and not starts_record(head)


def read_examples(path: str, content: bytes) -> Iterator[dict[str, Any]]:
    """Each example as a dict of plain values and arrays."""
    stream, number = io.BytesIO(content), 1
    while stream.tell() < len(content):
        try:
            loaded = _Unpickler(io.BytesIO(content[stream.tell() : _end_of(stream)])).load()
            for example in loaded if isinstance(loaded, list) else [loaded]:
                if not isinstance(example, dict):
                    raise ValueError(f"an example must be a dict, not a {type(example).__name__}")
                yield dict(zip(example, _plain(list(example.values()), 0, {})[0], strict=True))
                number += 1
        except Exception as error:  # a damaged pickle can raise nearly any
            raise bad_record(path, number, f"unreadable pickle: {printable(error)}") from error


def _end_of(stream: BinaryIO) -> int:
    """Pass over one pickle, checking the sizes that the unpickler would allocate unseen."""
    first = stream.tell()
    for opcode, argument, position in pickletools.genops(stream):
        if opcode.name.endswith("PUT") and (argument or 0) > (position or 0) - first + 1:
            raise ValueError("a memo index is out of range")
    return stream.tell()


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise ValueError(f"arrays of type {quoted(code)} are not supported")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    value: Any = None

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        if isinstance(data, list) and len(shape) == 1:  # an array of objects
            self.value = data
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any = "C") -> Any:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins: dict[str, Callable[..., Any]] = {
            "numpy.ndarray": _Array,
            "numpy.dtype": _Dtype,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, ()),
            "numpy.core.numeric._frombuffer": _from_buffer,
            "collections.OrderedDict": lambda: {},
            # Protocol 2 spells bytes with these two.
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
            "__builtin__.bytes": lambda: b"",
        }
        full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if full_name not in stand_ins:
            raise ValueError(
                f"only plain containers and arrays are allowed, not {quoted(full_name)}"
            )
        # A pickle can set attributes on what it is given, so it gets nothing that outlives it.
        return lambda *arguments: stand_ins[full_name](*arguments)


def _plain(value: Any, depth: int, done: dict[int, tuple[Any, int]]) -> tuple[Any, int]:
    """The value without stand-ins, and how many values it unfolds to."""
    if isinstance(value, _Array):
        value = value.value
    if not isinstance(value, list | tuple):
        size = value.size if isinstance(value, np.ndarray) else 1
        return bytes(value) if isinstance(value, bytearray) else value, size
    if id(value) not in done:
        if depth > MAX_DEPTH:
            raise ValueError(f"an example is nested more than {MAX_DEPTH} deep")
        items = [_plain(item, depth + 1, done) for item in value]
        done[id(value)] = [item for item, _ in items], sum(size or 1 for _, size in items)
        if done[id(value)][1] > MAX_VALUES:
            raise ValueError(f"an example has more than {MAX_VALUES} values")
    return done[id(value)]
