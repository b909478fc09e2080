"""The largest value of each numeric hparam. Every read of a `Section` looks its key up here.

Where a value is only too large together with others, `plan/sizes.py` bounds their product.
"""

import sys
from collections.abc import Mapping

# For keys where a huge value does no harm, and often stands for "all".
INT64 = 2**63 - 1

# The most steps that a batch is padded to, and the most examples that repeating gives an epoch.
MOST_PLANNED = 500_000_000

# For keys that take fractions. Where less makes sense, the code that reads the key says so.
FINITE = sys.float_info.max

_INT32 = 2**31 - 1

LIMITS: dict[str, float] = {
    # The top level
    "batch_size": INT64,
    "bucket_batch_sizes": INT64,
    "bucket_boundaries": INT64,
    "chunk_context": MOST_PLANNED,
    "chunking": INT64,
    "max_dataset_size": INT64,
    "min_chunk_size": INT64,
    "num_epochs": INT64,
    "num_parallel_calls": 65_536,
    "partition_epoch": INT64,
    "prefetch_buffer_size": INT64,
    "repeat_epoch": MOST_PLANNED,
    "seed": INT64,
    "shard_cache_bytes": INT64,
    "shard_window": INT64,
    "shuffle_buffer_size": INT64,
    "shuffle_frames_of_nseqs": INT64,
    # `length_ratio`
    "max": FINITE,
    "min": FINITE,
    # `ctc_filter`
    "subsampling": _INT32,
    "window": _INT32,
    # Batchings
    "batch_bins": INT64,
    "epoch_size": 10**15,
    "fold_lengths": INT64,
    "length": INT64,
    "length_multiple": MOST_PLANNED,
    "max_rows": INT64,
    "max_tokens": INT64,
    "min_batch_size": INT64,
    "num_shapes": INT64,
    "randomization_window": INT64,
    "rows_multiple": MOST_PLANNED,
    "slots_per_epoch": MOST_PLANNED,
    # Mixtures
    "batches_per_epoch": MOST_PLANNED,
    "temperature": FINITE,
    # Datasets and embeddings
    "channels": 65_535,
    "crop_length": _INT32,
    "crop_seconds": FINITE,
    "dim": 65_536,
    "frame_period": INT64,
    "frame_tolerance": INT64,
    "header_bytes": INT64,
    "max_errors": INT64,
    "max_inflated_bytes": INT64,
    "max_line_bytes": INT64,
    "max_seconds": FINITE,
    "max_seq_length": INT64,
    "max_utterance_cnt": INT64,
    "min_seconds": FINITE,
    "min_seq_length": INT64,
    "num_classes": _INT32,
    "num_shards": INT64,
    "resize_height": 16_384,
    "resize_width": 16_384,
    "sample_rate": _INT32,
    "shard_id": INT64,
    "skip_lines": INT64,
    "special_ids": _INT32,
    "split_at_id": _INT32,
    "stack_frames": MOST_PLANNED,
    "step_ms": FINITE,
    "vocab_size": 1 << 22,
    "window_overlap": INT64,
    # Transformations
    "delta_order": 8,
    "delta_window": 100,
    "frequency_masks": 10_000,
    "max_frequency_width": INT64,
    "max_time_warp": INT64,
    "max_time_width": INT64,
    "num_bins": 65_536,
    "num_ceps": 65_536,
    "num_frames": 10_000,
    "stride": 10_000,
    "time_masks": 10_000,
}

_MOST_STREAM_DIM = _INT32  # a stream may be sparse, and then a huge `dim` takes no memory
_MOST_ONE_HOT_CLASSES = 10_000_000  # each step holds a number for every class


def limit_of(key: str, path: str, values: Mapping[str, object]) -> float:
    """Return the largest value of `key` among the `values` of the dict at `path`."""
    if key == "dim" and "streams" in path.split("."):
        return _MOST_STREAM_DIM
    if key == "num_classes" and values.get("one_hot"):
        return _MOST_ONE_HOT_CLASSES
    return LIMITS.get(key, FINITE)
