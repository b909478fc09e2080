"""Every hparam with its default."""

from collections.abc import Mapping
from typing import Any

from tfseq.hparams.container import UNCHECKED
from tfseq.hparams.section import Section
from tfseq.sources.dataset_keys import Defaults


def top_level_defaults(name: str) -> Defaults:
    """The keys of every builder."""
    return {
        "name": name,
        "corpus": None,
        "shard_window": None,
        "shard_cache_bytes": None,
        "training": True,
        "splits": None,
        "split": None,
        "split_by": None,
        "stratify_by": None,
        "split_overrides": None,
        "batch_size": 64,
        "num_epochs": 1,
        "allow_smaller_final_batch": True,
        "shuffle": True,
        "shuffle_buffer_size": None,
        "shard_and_shuffle": False,
        "seed": None,
        "max_dataset_size": -1,
        "length_ratio": None,
        "ctc_filter": None,
        "on_mismatch": "error",
        "batching": {"type": "examples"},
        "seq_ordering": None,
        "partition_epoch": 1,
        "repeat_epoch": 1,
        "chunking": None,
        "min_chunk_size": 0,
        "shuffle_chunks": False,
        "chunk_context": None,
        "shuffle_frames_of_nseqs": 0,
        "span_corruption": None,
        "outputs": None,
        "batch_transformations": [],
        "route": "auto",
        "cache_dir": None,
        "device": None,
        "num_parallel_calls": None,
        "prefetch_buffer_size": None,
        # texar-pytorch's. None of them changes a batch, so they are taken and left unused.
        "lazy_strategy": "none",
        "cache_strategy": "processed",
        "parallelize_processing": True,
        "max_batch_size": None,
        "local_bsz_bounds": None,
        "gradient_accumulation": False,
        UNCHECKED: ["batching", "min_chunk_size", "partition_epoch", "repeat_epoch"],
    }


def bucket_defaults() -> Defaults:
    """The top-level keys of builders whose examples have lengths."""
    return {
        "bucket_boundaries": [],
        "bucket_batch_sizes": None,
        "bucket_length_fn": None,
        "length_by": None,
    }


def top_level_section(values: Mapping[str, Any]) -> Section:
    """A builder's merged hparams, able to tell which top-level keys are set."""
    return Section(values, defaults=top_level_defaults("") | bucket_defaults())
