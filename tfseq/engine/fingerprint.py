"""What a saved position is a position in: the data, and the hparams that shape its batches."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import google_crc32c
import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, Column, ReadSequences, Sequences, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.text import TextColumn
from tfseq.errors import printable, quoted
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.files import is_path_key
from tfseq.hparams.section import Section
from tfseq.plan.batching import BATCHINGS, batching_section
from tfseq.plan.batching.espnet import Sampler
from tfseq.plan.planner import Planner
from tfseq.sources import DATA_TYPES
from tfseq.sources.tables.cells import string_bytes

_LEFT_OUT = {
    # The state holds the seed, and the data's checksums stand for the arrays.
    *("seed", "arrays", "values", "builders", UNCHECKED),
    # These change no example and no order.
    *("name", "outputs", "route", "compression_type", "max_line_bytes"),
    *("embedding_init", "embedding_init_share", "embedding_init_share_with"),
    *("device", "num_parallel_calls", "prefetch_buffer_size", "parallelize_processing"),
    *("lazy_strategy", "cache_strategy", "max_batch_size", "local_bsz_bounds"),
    "gradient_accumulation",
}

_LONGEST_VALUE = 100

_NO_DEFAULT = object()


@dataclass(frozen=True)
class Fingerprint:
    """Plain data, by the full path of an hparam or of a dataset.

    Only hparams that differ from their defaults are held, so that a release may add keys.
    """

    hparams: dict[str, Any]
    data: dict[str, dict[str, int]]

    def under(self, path: str) -> Fingerprint:
        """The same for a builder that sits at `path` in another."""
        hparams, data = (
            {join(path, k): v for k, v in m.items()} for m in (self.hparams, self.data)
        )
        return Fingerprint(hparams, data)

    def __or__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint(self.hparams | other.hparams, self.data | other.data)

    def hparam_changes(self, saved: Fingerprint) -> Iterator[str]:
        """A phrase for each hparam that was different."""
        for key in sorted(self.hparams.keys() | saved.hparams.keys()):
            was, now = (
                quoted(own.hparams[key]) if key in own.hparams else "at its default"
                for own in (saved, self)
            )
            if saved.hparams.get(key, _NO_DEFAULT) != self.hparams.get(key, _NO_DEFAULT):
                yield f"hparam '{printable(key)}' was {was} and is now {now}"

    def data_changes(self, saved: Fingerprint) -> Iterator[str]:
        """A phrase for each dataset that was different, in an aspect that is known of both."""
        for name in sorted(self.data.keys() ^ saved.data.keys()):
            yield f"'{printable(name)}' is {'new' if name in self.data else 'gone'}"
        for name in (name for name in self.data if name in saved.data):
            was, now = saved.data[name], self.data[name]
            changed = [aspect for aspect in now if was.get(aspect, now[aspect]) != now[aspect]]
            if "examples" in changed:
                yield f"'{name}' had {quoted(was['examples'])} examples and has {now['examples']}"
            elif changed:
                yield f"'{name}' has other {changed[0]}"


def corpus_fingerprint(
    top: Section, defaults: Mapping[str, Any], corpus: Corpus, planner: Planner
) -> Fingerprint:
    """That of one corpus. `top` holds `datasets` as they were given."""
    batching = batching_section(top)
    usual = {"type": "examples", **BATCHINGS[batching["type"]].defaults}
    values = {**top.values, "batching": batching.values}
    hparams = changed_hparams(values, {**defaults, "batching": usual})
    data: dict[str, dict[str, int]] = {}
    for column in corpus.columns.values():
        path = column.source.hparam  # which the streams of one file share
        name = join(path, column.name) if path in data else path
        data[name] = {"examples": column.size, **column_checksums(column)}
    next(iter(data.values()))["examples left out"] = checksum(
        [planner.examples.example.astype(np.int64, copy=False)]
    )
    if isinstance(sampler := planner.options.batching, Sampler) and sampler.shapes:
        arrays = (own for table in sampler.shapes for own in (table.lengths, table.step_sizes))
        data["batching.shape_files"] = {"shapes": checksum(arrays)}
    return Fingerprint(hparams, data)


def changed_hparams(
    values: Mapping[str, Any], defaults: Mapping[str, Any], path: str = ""
) -> dict[str, Any]:
    """The values that differ from their defaults, paths and tuning aside."""
    changed: dict[str, Any] = {}
    for key, value in values.items():
        default, name = defaults.get(key, _NO_DEFAULT), join(path, key)
        if key in _LEFT_OUT or is_path_key(key):
            continue
        if name == "datasets":
            for index, given in enumerate(value):
                own = DATA_TYPES[given.get("data_type", "text")].defaults() | {"data_type": "text"}
                changed |= changed_hparams(given, own, f"datasets[{index}]")
        elif isinstance(default, Mapping) and default and isinstance(value, Mapping):
            changed |= changed_hparams(value, default, name)
        elif default is _NO_DEFAULT or _plain(value) != _plain(default):
            text = json.dumps(_plain(value), sort_keys=True)
            is_long = len(text) > _LONGEST_VALUE
            changed[name] = f"CRC {zlib.crc32(text.encode()):08x}" if is_long else json.loads(text)
    return changed


def _plain(value: Any) -> Any:
    """As JSON holds it, and the same in every process. Code is known by its name alone."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, partial):
        return _plain([value.func, value.args, value.keywords])
    return str(getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__))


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
    if isinstance(column, ArrayColumn):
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
