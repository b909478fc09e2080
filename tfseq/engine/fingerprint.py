"""What a saved position is a position in: the data, and the hparams that shape its batches.

Users keep fingerprints in their saved positions, so every value here must stay the same from
release to release. The checksums guard against mishaps, not against fraud.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import BundleColumn, Column, ReadSequences, Sequences, Source, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.corpus.portable import PortableCorpus
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.text import TextColumn
from tfseq.errors import printable, quoted
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.files import is_path_key
from tfseq.hparams.section import Section
from tfseq.plan.batching import BATCHINGS, batching_section
from tfseq.plan.batching.espnet import Sampler
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.order.seq_ordering import SeqOrdering
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.sources import DATA_TYPES
from tfseq.sources.tables.cells import string_bytes
from tfseq.sources.text.source import TextSource

_IGNORED_HPARAMS = {
    # The state holds the seed, and the data's checksums stand for the arrays.
    *("seed", "arrays", "values", "builders", UNCHECKED),
    "length_by",  # see `length_by_fingerprint`
    "shard_window",  # the window in use stands for it, since a remote corpus has one by default
    # The checksum of the kept examples stands for these, so a further split harms no position.
    *("splits", "split", "split_by", "stratify_by", "split_overrides"),
    # These change no example and no order.
    *("name", "outputs", "route", "compression_type", "max_line_bytes"),
    *("embedding_init", "embedding_init_share", "embedding_init_share_with"),
    *("device", "num_parallel_calls", "prefetch_buffer_size", "parallelize_processing"),
    *("lazy_strategy", "cache_strategy", "max_batch_size", "local_bsz_bounds"),
    *("gradient_accumulation", "shard_cache_bytes"),
}
# These bring back batches that the first release gave by default, so that its positions open.
# Where they make a difference, the data's checksums show it.
_HARMLESS_VALUES = {"min_seq_length": 0, "bos_token": ""}
_READING_FILES = ("normalize_features", "add_noise", "add_reverb")  # these take paths
_LONGEST_VALUE = 100  # a checksum stands for an hparam whose JSON is longer
_NO_DEFAULT = object()

# A checksum reads at most so many bytes of an array, in evenly spaced pieces.
_MOST_BYTES = 1 << 30
_MOST_NUMBER_BYTES = 64 << 20  # unlike text, numbers may be a mapped file that nothing has read
_PIECE_BYTES = 256 << 10
_SAMPLED_EXAMPLES = 16
_SAMPLED_STEPS = 256


@dataclass(frozen=True)
class Fingerprint:
    """Plain data that differs whenever the batches would."""

    # By full path. Only values that differ from their defaults, so that a release may add keys.
    hparams: dict[str, Any]
    # By the path of a dataset: a number for each aspect of it, such as "lengths".
    data: dict[str, dict[str, int]]

    def under(self, path: str) -> Fingerprint:
        """The same for a builder that sits at `path` in another."""
        return Fingerprint(
            {join(path, key): value for key, value in self.hparams.items()},
            {join(path, name): aspects for name, aspects in self.data.items()},
        )

    def __or__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint(self.hparams | other.hparams, self.data | other.data)

    def hparam_changes(self, saved: Fingerprint) -> Iterator[str]:
        """A phrase for each hparam that has changed since `saved`."""
        for key in sorted(self.hparams.keys() | saved.hparams.keys()):
            absent = _HARMLESS_VALUES.get(key.rpartition(".")[2], _NO_DEFAULT)
            if saved.hparams.get(key, absent) == self.hparams.get(key, absent):
                continue
            was, now = _shown(saved.hparams, key), _shown(self.hparams, key)
            change = f"hparam '{printable(key)}' was {was} and is now {now}"
            if key.endswith("length_by") and key not in saved.hparams:
                change += " (to go on in the saved order, set it to the first text dataset)"
            yield change

    def data_changes(self, saved: Fingerprint) -> Iterator[str]:
        """A phrase for each dataset that has changed, in an aspect that both fingerprints have."""
        for name in sorted(self.data.keys() ^ saved.data.keys()):
            yield f"'{printable(name)}' is {'new' if name in self.data else 'gone'}"
        for name, now in self.data.items():
            was = saved.data.get(name, {})
            changed = [aspect for aspect in now if aspect in was and was[aspect] != now[aspect]]
            if "examples" in changed:
                yield f"'{name}' had {quoted(was['examples'])} examples and has {now['examples']}"
            elif changed:
                yield f"'{name}' has other {changed[0]}"


def corpus_fingerprint(
    hparams: Section, defaults: Mapping[str, Any], corpus: Corpus, planner: Planner
) -> Fingerprint:
    """The fingerprint of a builder of one corpus."""
    batching = batching_section(hparams)
    batching_defaults = {"type": "examples", **BATCHINGS[batching["type"]].defaults}
    changed = changed_hparams(
        {**hparams.values, "batching": batching.values}, {**defaults, "batching": batching_defaults}
    )
    data = corpus.checksums if isinstance(corpus, PortableCorpus) else _data_of(corpus, planner)
    if isinstance(corpus, PortableCorpus) and corpus.window is not None:
        changed["shard_window"] = corpus.window
    sampler = planner.options.batching
    if isinstance(sampler, Sampler) and sampler.shapes:
        arrays = [array for table in sampler.shapes for array in (table.lengths, table.step_sizes)]
        data = data | {"batching.shape_files": {"shapes": _checksum(arrays)}}
    return Fingerprint(changed, data)


def _data_of(corpus: Corpus, planner: Planner) -> dict[str, dict[str, int]]:
    data: dict[str, dict[str, int]] = {}
    for column in corpus.columns.values():
        path = column.source.hparam
        if path in data:  # the streams of one file share their path
            path = join(path, column.name)
        data[path] = {"examples": column.size, **_column_checksums(column)}
    first_dataset = next(iter(data.values()))
    kept_examples = planner.examples.example.astype(np.int64, copy=False)
    first_dataset["examples left out"] = _checksum([kept_examples])
    return data


def length_by_fingerprint(
    sources: Sequence[Source], options: PlanOptions, hparams: Section
) -> Fingerprint:
    """The datasets whose lengths the plan follows, unless they are those of the first release.

    There the first text decided among `datasets`, even beside speech. A position from then must
    not go on in another order, and must still open once `length_by` names that text.
    """
    measured = [source.name for source in sources if source.has_lengths]
    formerly = measured
    if "datasets" in hparams.values:
        texts = [source.name for source in sources if isinstance(source, TextSource)]
        formerly = (texts or measured)[:1]
    changes = []
    batching, ordering = options.batching, options.ordering
    if isinstance(batching, Buckets) and batching.boundaries:
        changes.append((list(batching.by), formerly))
    if isinstance(ordering, SeqOrdering) and ordering.kind.startswith(("sort", "laplace")):
        changes.append((list(ordering.by), ["data"] if "data" in measured else formerly))
    for now, then in changes:
        if now != then:
            return Fingerprint({"length_by": now[0]}, {})
    return Fingerprint({}, {})


def changed_hparams(
    values: Mapping[str, Any], defaults: Mapping[str, Any], path: str = ""
) -> dict[str, Any]:
    """The values that differ from their defaults, by full path. Paths to files are left out."""
    changed: dict[str, Any] = {}
    for key, value in values.items():
        if key in _IGNORED_HPARAMS or is_path_key(key):
            continue
        if key == "batch_transformations" and value:
            value = [_without_paths(entry) for entry in value]
        default, name = defaults.get(key, _NO_DEFAULT), join(path, key)
        if name == "datasets":
            for index, dataset in enumerate(value):
                data_type = DATA_TYPES[dataset.get("data_type", "text")]
                dataset_defaults = data_type.defaults() | {"data_type": "text"}
                changed |= changed_hparams(dataset, dataset_defaults, f"datasets[{index}]")
        elif isinstance(default, Mapping) and default and isinstance(value, Mapping):
            changed |= changed_hparams(value, default, name)
        elif default is _NO_DEFAULT or _as_json(value) != _as_json(default):
            text = json.dumps(_as_json(value), sort_keys=True)
            is_long = len(text) > _LONGEST_VALUE
            changed[name] = f"CRC {zlib.crc32(text.encode()):08x}" if is_long else json.loads(text)
    return changed


def _without_paths(transformation: object) -> object:
    """An entry of `batch_transformations`, without the files that a ready one reads."""
    if not (isinstance(transformation, Mapping) and transformation.get("kwargs")):
        return transformation
    if str(_as_json(transformation.get("type"))).removeprefix("tfseq.") not in _READING_FILES:
        return transformation
    kwargs = {key: item for key, item in transformation["kwargs"].items() if not is_path_key(key)}
    return {**transformation, "kwargs": kwargs}


def _shown(hparams: Mapping[str, Any], key: str) -> str:
    return quoted(hparams[key]) if key in hparams else "at its default"


def _as_json(value: object) -> object:
    """A value as JSON can hold it, and the same in every process. Code is known by its name."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_json(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=str)
    if isinstance(value, partial):
        return _as_json([value.func, value.args, value.keywords])
    return str(getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__))


def _column_checksums(column: Column) -> dict[str, int]:
    """A checksum for each aspect that the column has, the same wherever its files lie."""
    sequences, other_values = _contents(column)
    aspects = {
        # One dtype, whichever a reader chose.
        "lengths": [array.astype(np.int32, copy=False) for array in _lengths(column, sequences)],
        "keys": [] if column.keys is None else _string_arrays(column.keys),
        "sampled values": _samples(column, sequences),
    }
    checksums = {aspect: _checksum(arrays) for aspect, arrays in aspects.items() if arrays}
    # Values that stay in their files are only sampled, since reading them all would take long.
    stays_in_files = any(isinstance(each, ReadSequences) for each in sequences)
    values = [*(each.values for each in sequences), *other_values]
    if values and not stays_in_files:
        most_bytes = _MOST_BYTES if isinstance(column, TextColumn) else _MOST_NUMBER_BYTES
        checksums["values"] = _checksum(values, most_bytes)
    return checksums


def _checksum(arrays: Iterable[Array], most_bytes: int = _MOST_BYTES) -> int:
    """The CRC-32C of the arrays, of each of which it reads at most about `most_bytes`."""
    crc = 0
    for array in arrays:
        rows = max(_PIECE_BYTES // max(array[:1].nbytes, 1), 1)
        stride = rows * max(-(-array.nbytes // most_bytes), 1)
        for first in range(0, len(array), stride):
            crc = google_crc32c.extend(crc, array[first : first + rows].tobytes())
    return crc


def _contents(column: Column) -> tuple[list[Sequences], list[Array]]:
    """A column's sequences, and its other arrays of values."""
    if isinstance(column, TextColumn):
        return [column.ids, *column.field_sequences.values()], []
    if isinstance(column, ArrayColumn):
        if column.source.repeat_over is not None:  # one step is stored, whatever the length
            return [], [column.sequences.values]
        sparse = column.sparse
        entries = [sparse.bounds, sparse.indices, sparse.values] if sparse else []
        return [column.sequences, *column.extras.values()], entries
    if isinstance(column, BundleColumn):
        return list(column.parts.values()), list(column.values.values())
    if isinstance(column, ValueColumn):
        return [], [column.values]
    return [], []


def _lengths(column: Column, sequences: list[Sequences]) -> list[Array]:
    if isinstance(column, RecordColumn):
        return [column.records.sizes]
    lengths = [each.lengths for each in sequences]
    return lengths if column.depths is None else [*lengths, column.depths]


def _samples(column: Column, sequences: list[Sequences]) -> list[Array]:
    if isinstance(column, RecordColumn):
        places = _spread_over(column.size)
        undamaged = places[column.records.sizes[places] >= 0]
        return [np.frombuffer(b"".join(column.records.read(undamaged)), np.uint8)]
    if isinstance(column, TextColumn):  # ids do not tell unknown words apart
        return _string_arrays(column.words.take(_middles(column.codes)))
    return [_middles(each) for each in sequences]


def _middles(sequences: Sequences) -> Array:
    """Some steps of some sequences. They are from the middle, since recordings begin silent."""
    places = _spread_over(len(sequences.lengths))
    markers = (sequences.first is not None) + (sequences.last is not None)
    stored = sequences.lengths[places].astype(np.int64) - markers
    lengths = np.minimum(stored, _SAMPLED_STEPS)
    targets = offsets_of(lengths)
    out = np.zeros((targets[-1], *sequences.values.shape[1:]), sequences.values.dtype)
    sequences.copy(places, (stored - lengths) // 2, lengths, out, targets[:-1])
    return out


def _spread_over(size: int) -> Array:
    """The places of the sampled examples, from the first to the last."""
    count = min(size, _SAMPLED_EXAMPLES)
    return np.arange(count) * (size - 1) // max(count - 1, 1)


def _string_arrays(strings: pa.Array) -> list[Array]:
    if not len(strings):
        return []
    data, lengths = string_bytes(strings)
    return [lengths, data]
