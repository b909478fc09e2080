"""The hparam `corpus`: a portable corpus in place of a builder's datasets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfseq.builders.splits import PLACEHOLDER, Split
from tfseq.builders.stored_datasets import (
    UNSAVED_KEYS,
    USAGE_KEYS,
    restored_sources,
    stored_datasets,
)
from tfseq.corpus.aligned_steps import step_groups
from tfseq.corpus.columns import Source
from tfseq.corpus.portable import PortableCorpus
from tfseq.engine.splits import TRAIN
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import UNCHECKED, HParams, HParamsLike, merge
from tfseq.hparams.section import Section
from tfseq.io.files import is_url
from tfseq.plan.batching import batching_section
from tfseq.plan.interfaces import BUFFER_KEYS, POOL_KEY, SCHEDULE_KEYS
from tfseq.sources.pairs.source import PairSource
from tfseq.store.cache import default_folder, read_store
from tfseq.store.manifest import Json, Manifest, blaming_manifest, full_path
from tfseq.store.shard_cache import ShardCache
from tfseq.store.shards import Shards
from tfseq.warning_log import warn

_REMOTE_WINDOW = 8
_WINDOWS_CACHED = 3  # the one that is read, the next one, and the last for a reader that lags
_CACHE_BYTES = 16 << 30

# These hparams, and the other batchings, put the examples into an order of their own.
_UNWINDOWED_KEYS = ("seq_ordering", *BUFFER_KEYS, *SCHEDULE_KEYS, POOL_KEY)
_WINDOWED_BATCHINGS = ("examples", "tokens", "packed")


def manifest_of(hparams: HParamsLike | None) -> Manifest | None:
    """Read the manifest that the hparams name, unless they name none or one for each split."""
    if not isinstance(hparams, Mapping | HParams) or hparams.get("corpus") is None:
        return None
    folder = Section({"corpus": hparams.get("corpus")}).optional_path("corpus") or ""
    return None if PLACEHOLDER in folder else Manifest.read(folder)


def prepared_type(hparams: Mapping[str, Any]) -> str | None:
    """Return the `type` that the hparams' corpus was prepared for, if they name one."""
    folder = Section({"corpus": hparams.get("corpus")}).optional_path("corpus")
    if folder is None:
        return None
    return Manifest.read(folder.replace(PLACEHOLDER, str(hparams.get("split") or TRAIN))).type


def with_prepared_splits(hparams: HParamsLike, manifest: Manifest) -> dict[str, Any]:
    """Return the hparams with the corpus's fractions, so that val is never trained on by a slip."""
    values = HParams(hparams, None).todict()
    with blaming_manifest(manifest.folder):
        prepared = {
            key: manifest.splits[key]
            for key in ("splits", "split_by", "stratify_by")
            if manifest.splits
        }
        if manifest.type == "MultiAlignedData":  # `split_overrides` needs entries to change
            prepared["datasets"] = [{"data_name": entry["name"]} for entry in manifest.datasets]
    return values | {key: value for key, value in prepared.items() if values.get(key) is None}


class StoredCorpus:
    """A builder's portable corpus, with the datasets that its manifest and the hparams describe.

    Args:
        hparams: The builder's hparams, merged with their defaults.
        given: The same without the defaults.
        builder_types: The names of the builder's class and of its base classes.
        manifest: What `manifest_of` gave before the split's own hparams were known.
    """

    def __init__(
        self,
        hparams: Section,
        given: HParamsLike,
        builder_types: Sequence[str],
        manifest: Manifest | None,
    ) -> None:
        self._hparams = hparams
        folder = full_path(hparams.optional_path("corpus") or "")
        if manifest is None or manifest.folder != folder:
            manifest = Manifest.read(folder)
        if manifest.type not in builder_types:
            problem = f"was prepared for a {printable(manifest.type)}, and needs that 'type'"
            raise hparams.error("corpus", problem)
        with blaming_manifest(manifest.folder):
            self._window = _window(hparams, manifest)
            self._shards = Shards(manifest, _cache(hparams, manifest, self._window))
            self._shards.check_present()
            stored = stored_datasets(self._shards)
        self._given = dict(_given_datasets(manifest, HParams(given, None).todict()))
        self._datasets = [
            _with_given_keys(dataset, self._given[index]) if index in self._given else dataset
            for index, dataset in enumerate(stored)
        ]
        with blaming_manifest(manifest.folder):
            is_prefix = manifest.type != "ScalarData"
            self.sources = restored_sources(self._datasets, self._shards, is_prefix)
            for message in manifest.warnings:
                warn(f"When the corpus was prepared: {printable(message)}")

    @property
    def dataset_hparams(self) -> dict[str, Any]:
        """What stands for the datasets in `Builder.hparams`: the keys that may be set."""
        by_key: dict[str, Any] = {}
        for index, (dataset, source) in enumerate(zip(self._datasets, self.sources, strict=True)):
            own = {key: dataset[key] for key in USAGE_KEYS if key in dataset.values}
            own = {**self._given.get(index, Section({})).values, **own}
            if dataset.path in self._hparams.values:
                by_key[dataset.path] = own
            else:
                named = {"data_name": source.name, "data_type": dataset["data_type"]}
                by_key.setdefault("datasets", []).append(own | named)
        return by_key

    def corpus(self, sources: Sequence[Source], split: Split | None) -> PortableCorpus:
        """Return the corpus. `sources` are its own, perhaps with other limits."""
        manifest = self._shards.manifest
        with blaming_manifest(manifest.folder):
            self._check_splits(split.fractions if split else {})
            _check_limits(sources, manifest.datasets)
            name = split.name if split and split.fractions else None
            return PortableCorpus(self._shards, sources, name, self._window, self._datasets)

    def _check_splits(self, fractions: Mapping[str, float]) -> None:
        prepared = self._shards.manifest.splits
        given = {"splits": dict(fractions) or None}
        given |= {
            key: self._hparams[key] if fractions else None for key in ("split_by", "stratify_by")
        }
        for key, value in given.items():
            if value != prepared.get(key):
                raise self._hparams.error(
                    key,
                    f"was {quoted(prepared.get(key))} when the corpus was prepared, which decided "
                    "each example's split. Leave it out, or prepare the corpus again.",
                )


def _check_limits(sources: Sequence[Source], entries: Sequence[Json]) -> None:
    """Refuse length limits that would need more than the shards have."""
    group_of = {
        each.name: group.sources for group in step_groups(sources) for each in group.sources
    }
    for source, entry in zip(sources, entries, strict=True):
        group, stored = group_of.get(source.name, [source]), entry["layout"]["truncated_at"]
        hparam = f"Hparam '{source.hparam_path('max_seq_length')}'"
        if source.window != entry["layout"]["window"]:
            raise HParamsError(
                f"{hparam} and its 'length_filter_mode' must stay as they were when the corpus "
                "was prepared, since windows are laid out then"
            )
        if stored is not None and not any(_keeps_at_most(each, stored) for each in group):
            raise HParamsError(
                f"{hparam} cannot be raised or lifted, since the corpus was truncated when it was "
                "prepared. It may truncate at that length or less, or discard at less."
            )
        limits = [each.truncate_at for each in group if each.truncate_at is not None]
        if not limits or min(limits) >= min(
            entry["most_steps"], math.inf if stored is None else stored
        ):
            continue
        if isinstance(source, PairSource):
            asker = "Evaluation mode" if source.cuts_instead_of_dropping else hparam
            raise HParamsError(
                f"{asker} would have to cut the pairs of {source}, which only the preparation "
                "can. Prepare the corpus with this 'max_seq_length', and let it truncate."
            )
        if source.drops_unlabelled is not None:
            raise HParamsError(
                f"{hparam} cannot truncate further than when the corpus was prepared, since that "
                f"may leave {source} without labels. Set 'length_filter_mode' to 'discard', or "
                "prepare the corpus again."
            )


def _keeps_at_most(source: Source, steps: int) -> bool:
    """True if no example that was cut at so many steps would be longer now."""
    markers = len(source.opening) + len(source.closing)
    truncates = source.truncate_at is not None and source.truncate_at <= steps
    return truncates or (source.discard_over is not None and source.discard_over - markers < steps)


def _with_given_keys(stored: Section, given: Section) -> Section:
    """Lay what the hparams say of a dataset over what the manifest says."""
    usable = [key for key in (*USAGE_KEYS, *UNSAVED_KEYS) if key in stored.values]
    changes = {}
    for key, value in given.values.items():
        if key == "embedding_init_share":  # as a pair's target spells it
            changes["embedding_init_share_with"] = 0 if value else None
        elif key in usable:
            changes[key] = value
        elif key not in (UNCHECKED, "data_name") and not _is_same(value, stored, key):
            problem = "cannot be set beside 'corpus', which stands for the datasets"
            raise given.error(key, f"{problem}; only these can: {', '.join(usable)}")
    return replace(stored, values=merge(changes, stored.values, given.path))


def _is_same(value: object, stored: Section, key: str) -> bool:
    """True for a plain value that merely repeats the manifest's."""
    is_plain = isinstance(value, str | int | float | None)
    return is_plain and key in stored.values and bool(value == stored[key])


def _given_datasets(manifest: Manifest, given: dict[str, Any]) -> Iterator[tuple[int, Section]]:
    """Yield the dicts that the hparams have for datasets, each with its place in the manifest."""
    names = [entry["name"] for entry in manifest.datasets]
    for index, entry in enumerate(manifest.datasets):
        if isinstance(given.get(entry["hparam"]), dict):
            own = Section(given[entry["hparam"]], entry["hparam"])
            if own.values.get("data_name") not in (None, entry["name"]):
                raise own.must_be("data_name", f"{quoted(entry['name'])}, as in the corpus")
            yield index, own
    for place, values in enumerate(given.get("datasets") or ()):
        if not isinstance(values, dict):
            raise HParamsError(f"Hparam 'datasets[{place}]' must be a dict, not {quoted(values)}")
        own = Section({**values, "data_name": values.get("data_name") or ""}, f"datasets[{place}]")
        yield names.index(own.choice("data_name", names)), own


def _window(hparams: Section, manifest: Manifest) -> int | None:
    """The number of shards in a window, or None if the whole corpus is shuffled at once."""
    window = hparams.optional_integer("shard_window", 1)
    if window is None and is_url(manifest.folder):
        window = _REMOTE_WINDOW
    if window is None or window >= len(manifest.shards):
        return None
    cause = (
        f"windows of {window} shards; set 'shard_window' to {len(manifest.shards)} for one window"
    )
    hparams.refuse_set(_UNWINDOWED_KEYS, cause)
    batching = batching_section(hparams)
    if batching["type"] not in _WINDOWED_BATCHINGS:
        raise batching.error("type", f"{quoted(batching['type'])} cannot be combined with {cause}")
    return window


def _cache(hparams: Section, manifest: Manifest, window: int | None) -> ShardCache | None:
    most_bytes = hparams.optional_integer("shard_cache_bytes", 1)
    if not is_url(manifest.folder):
        return None
    window = window or len(manifest.shards)
    folder = read_store(hparams).folder
    if folder is False:
        raise hparams.error("cache_dir", "cannot be false with a remote 'corpus', which is fetched")
    sizes = sorted((shard.bytes for shard in manifest.shards), reverse=True)
    needed = sum(sizes[: _WINDOWS_CACHED * window])
    if most_bytes is not None and most_bytes < needed:
        wanted = f"at least {needed:,}, for {_WINDOWS_CACHED} windows of shards"
        raise hparams.must_be("shard_cache_bytes", f"{wanted} ('shard_window' is {window})")
    return ShardCache(manifest, folder or default_folder(), most_bytes or max(_CACHE_BYTES, needed))
