"""What a saved position is a position in: the data, and the hparams that shape its batches."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfseq.builders.batchings import BATCHINGS, batching_section
from tfseq.builders.sources import DATA_TYPES
from tfseq.corpus.aligned import Corpus
from tfseq.corpus.checksums import checksum, column_checksums
from tfseq.errors import printable, quoted
from tfseq.hparams.container import UNCHECKED, join
from tfseq.hparams.paths import is_path_key
from tfseq.hparams.section import Section
from tfseq.plan.espnet import Sampler
from tfseq.plan.planner import Planner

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


def planned_fingerprint(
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
    if isinstance(sampler := planner.steps.batching, Sampler) and sampler.shapes:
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
