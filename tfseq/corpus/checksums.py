"""Telling columns apart quickly, wherever their files lie. It guards against mishaps, not fraud."""

from collections.abc import Iterable, Iterator
from typing import Any

import google_crc32c
import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.columns import BundleColumn, Column, ReadSequences, Sequences, ValueColumn
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.streams import StreamColumn
from tfseq.corpus.text import TextColumn
from tfseq.formats.cells import string_bytes

_PIECE_BYTES = 256 << 10
_MOST_BYTES = 1 << 30
_MOST_NUMBER_BYTES = 64 << 20  # they may be a mapped file that nothing has read yet
_SAMPLED_EXAMPLES, _SAMPLED_STEPS = 16, 256


def column_checksums(column: Column) -> dict[str, int]:
    """A checksum for each aspect that the column has. What is read in place has no "values"."""
    sequences, values = _contents(column)
    held = [own for own in sequences if not isinstance(own, ReadSequences)]
    aspects = {
        "lengths": [_whole_numbers(own) for own in _lengths(column, sequences)],
        "keys": [] if column.keys is None else _strings(column.keys),
        "sampled values": list(_samples(column, sequences)),
    }
    sums = {aspect: checksum(arrays) for aspect, arrays in aspects.items() if arrays}
    if len(held) == len(sequences) and (held or values):
        most = _MOST_BYTES if isinstance(column, TextColumn) else _MOST_NUMBER_BYTES
        sums["values"] = checksum([*(own.values for own in held), *values], most)
    return sums


def checksum(arrays: Iterable[Array], most_bytes: int = _MOST_BYTES) -> int:
    """The CRC-32C of the arrays. Of a larger one it takes `most_bytes`, in evenly spaced pieces."""
    crc = 0
    for array in arrays:
        rows = max(_PIECE_BYTES // max(array[:1].nbytes, 1), 1)
        stride = rows * max(-(-array.nbytes // most_bytes), 1)
        for first in range(0, len(array), stride):
            crc = google_crc32c.extend(crc, array[first : first + rows].tobytes())
    return crc


def _contents(column: Column) -> tuple[list[Sequences], list[Array]]:
    if isinstance(column, TextColumn):
        return [column.ids], []
    if isinstance(column, StreamColumn):
        sparse = column.sparse
        entries = [sparse.bounds, sparse.indices, sparse.values] if sparse else []
        if column.source.repeat_over is not None:  # one step is stored, whatever the length
            return [], [column.sequences.values]
        return [column.sequences, *column.extras.values()], entries
    if isinstance(column, BundleColumn):
        return list(column.parts.values()), list(column.values.values())
    return [], [column.values] if isinstance(column, ValueColumn) else []


def _lengths(column: Column, sequences: list[Sequences]) -> list[Array]:
    if isinstance(column, RecordColumn):
        return [column.records.sizes]
    return [own.lengths for own in sequences] + ([] if column.depths is None else [column.depths])


def _samples(column: Column, sequences: list[Sequences]) -> Iterator[Array]:
    if isinstance(column, RecordColumn):
        places = _spread(column.size)
        sound = places[column.records.sizes[places] >= 0]
        yield np.frombuffer(b"".join(column.records.read(sound)), np.uint8)
    elif isinstance(column, TextColumn):  # ids do not tell unknown words apart
        yield from _strings(column.words.take(_middles(column.codes)))
    else:
        yield from map(_middles, sequences)


def _middles(sequences: Sequences) -> Array:
    """Some steps of some sequences, from the middle, since recordings begin with silence."""
    places = _spread(len(sequences.lengths))
    markers = (sequences.first is not None) + (sequences.last is not None)
    stored = sequences.lengths[places].astype(np.int64) - markers
    lengths = np.minimum(stored, _SAMPLED_STEPS)
    targets = offsets_of(lengths)
    out = np.zeros((targets[-1], *sequences.values.shape[1:]), sequences.values.dtype)
    sequences.copy(places, (stored - lengths) // 2, lengths, out, targets[:-1])
    return out


def _spread(size: int) -> Array:
    count = min(size, _SAMPLED_EXAMPLES)
    return np.arange(count) * (size - 1) // max(count - 1, 1)


def _whole_numbers(values: Array) -> Array:
    """In one dtype, whichever a reader chose."""
    return values.astype(np.int32, copy=False)


def _strings(array: Any) -> list[Array]:
    """The lengths and the bytes of an Arrow array of large strings."""
    return list(reversed(string_bytes(array))) if len(array) else []
