"""Reading the top-level hparams."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tfseq.corpus.store import Store
from tfseq.errors import printable
from tfseq.hparams.section import Section
from tfseq.pipeline.run import Tuning
from tfseq.plan.examples import Buckets
from tfseq.plan.selection import LengthRatio, Selection
from tfseq.plan.shuffling import Shuffling

_AUTOTUNE = -1


def read_seed(top: Section) -> int:
    """The seed, or a fresh one that lasts as long as the builder."""
    seed = top.optional_integer("seed", -(2**63))
    return secrets.randbits(64) if seed is None else seed % 2**64


def read_limit(top: Section, key: str) -> int | None:
    """A count for which -1 means no limit."""
    count = top.integer(key, -1)
    return None if count == -1 else count


def read_selection(top: Section, measured: Sequence[str]) -> Selection:
    """Which examples take part. `measured` names the datasets that have lengths."""
    ratio = None
    if top["length_ratio"] is not None:
        if len(measured) < 2:
            raise top.error("length_ratio", "needs two datasets whose examples have lengths")
        own = top.child("length_ratio", dict.fromkeys(("of", "to", "min", "max")))
        own = replace(
            own,
            values={
                **own.values,
                **{k: n for k, n in zip(("of", "to"), measured, strict=False) if own[k] is None},
            },
        )
        low, high = (own.optional_number(key) for key in ("min", "max"))
        if (low is None and high is None) or (high is not None and (low or 0) > high):
            raise top.must_be("length_ratio", "a dict with a 'min', a 'max', or both in order")
        of = own.choice("of", measured)
        ratio = LengthRatio(of, own.choice("to", [n for n in measured if n != of]), low, high)
    return Selection(read_limit(top, "max_dataset_size"), ratio)


def read_by_dataset(
    section: Section,
    key: str,
    names: Sequence[str],
    minimum: int,
    complete: bool = True,
    ignores_others: bool = False,
) -> dict[str, int]:
    """One number for all of `names`, or a dict by name, which has to be `complete` if so asked."""
    if not isinstance(section[key], Mapping):
        return dict.fromkeys(names, section.integer(key, minimum))
    own = section.child(key)
    others = [name for name in own.values if name not in names and not ignores_others]
    missing = [name for name in names if name not in own.values]
    if others or (missing and complete) or len(missing) == len(names):
        which = "each" if complete else "any"
        raise section.must_be(
            key, f"a number, or a dict with one for {which} of {printable(names)}"
        )
    return {name: own.integer(name, minimum) for name in names if name not in missing}


def read_shuffling(top: Section) -> Shuffling:
    """Texar's order."""
    buffer_size, by_blocks = (
        top.optional_integer("shuffle_buffer_size", 1),
        top["shard_and_shuffle"],
    )
    if by_blocks and buffer_size is None:
        raise top.error("shard_and_shuffle", "needs 'shuffle_buffer_size'")
    return Shuffling(top["shuffle"] or by_blocks, buffer_size, by_blocks)


def read_buckets(top: Section, by: Sequence[str]) -> Buckets:
    """Texar's batching. `by` names the datasets whose length picks an example's bucket."""
    boundaries = top.integers("bucket_boundaries", 0) if "bucket_boundaries" in top.values else []
    if any(low >= high for low, high in pairwise(boundaries)):
        raise top.must_be("bucket_boundaries", "in rising order")
    if boundaries and not by and top["bucket_length_fn"] is None:
        raise top.error("bucket_boundaries", "needs a dataset whose examples have lengths")
    sizes = [top.integer("batch_size", 1)] * (len(boundaries) + 1)
    if top.values.get("bucket_batch_sizes") is not None:
        sizes = top.integers("bucket_batch_sizes", 1)
        if len(sizes) != len(boundaries) + 1:
            wanted = f"{len(boundaries) + 1} sizes, one more than 'bucket_boundaries' has entries"
            raise top.must_be("bucket_batch_sizes", wanted)
    return Buckets(tuple(sizes), top["allow_smaller_final_batch"], tuple(boundaries), tuple(by))


def read_tuning(top: Section) -> Tuning:
    """Threads, prefetching and the device. tf.data's AUTOTUNE counts as None."""
    prefetch, threads = (
        None if top[key] == _AUTOTUNE else top.optional_integer(key, 0)
        for key in ("prefetch_buffer_size", "num_parallel_calls")
    )
    return Tuning(
        prefetch, None if threads is None else max(threads, 1), top.optional_text("device")
    )


def read_store(top: Section, tuning: Tuning) -> Store:
    """Where prepared columns are kept."""
    folder = top["cache_dir"]
    if isinstance(folder, str | os.PathLike) and folder:
        folder = Path(folder).expanduser()
    elif folder is not None and folder is not False:
        raise top.must_be("cache_dir", "a path, None or False")
    return Store(folder, tuning.threads or os.cpu_count() or 1)


def read_output_keys(top: Section) -> list[str] | None:
    """The batch keys asked for, or None for the default ones."""
    keys = top["outputs"]
    if keys is None:
        return None
    if not (isinstance(keys, list | tuple) and keys and all(isinstance(k, str) for k in keys)):
        raise top.must_be("outputs", "a non-empty list of batch keys")
    return list(dict.fromkeys(keys))
