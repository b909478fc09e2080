"""Every hparam with its default."""

from typing import Any

from tfseq.corpus.embedding import Embedding
from tfseq.corpus.token_table import SpecialTokens
from tfseq.formats.lines import MAX_LINE_BYTES
from tfseq.hparams.container import UNCHECKED

Defaults = dict[str, Any]


def top_level(name: str) -> Defaults:
    """The keys of every builder."""
    return {
        "name": name,
        "batch_size": 64,
        "num_epochs": 1,
        "allow_smaller_final_batch": True,
        "shuffle": True,
        "shuffle_buffer_size": None,
        "shard_and_shuffle": False,
        "seed": None,
        "max_dataset_size": -1,
        "length_ratio": None,
        "on_mismatch": "error",
        "batching": {"type": "examples"},
        "seq_ordering": None,
        "partition_epoch": 1,
        "repeat_epoch": 1,
        "chunking": None,
        "min_chunk_size": 0,
        "chunk_context": None,
        "shuffle_frames_of_nseqs": 0,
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


def buckets() -> Defaults:
    """The top-level keys of builders whose examples have lengths."""
    return {"bucket_boundaries": [], "bucket_batch_sizes": None, "bucket_length_fn": None}


def any_dataset() -> Defaults:
    """The keys of every dataset."""
    return {
        "files": [],
        "compression_type": None,
        "data_name": None,
        "other_transformations": [],
        UNCHECKED: ["files"],
    }


def written_dataset() -> Defaults:
    """The keys of text, scalar and label datasets, which say where the examples are."""
    return any_dataset() | {
        "max_line_bytes": MAX_LINE_BYTES,
        "keyed": False,
        "values": None,
        "column": None,
        "key_column": None,
        "file_format": None,
        "column_delimiter": None,
        "column_names": None,
        "quoting": None,
        "skip_lines": None,
        "on_null": "error",
        "allow_extra_keys": False,
    }


def text_dataset() -> Defaults:
    """A dataset of lines of tokens."""
    return written_dataset() | {
        "vocab_file": "",
        "vocab_has_special_tokens": False,
        "vocab_has_counts": None,
        "tokenizer": None,
        "lowercase": False,
        "unicode_normalization": None,
        "embedding_init": Embedding.default_hparams(),
        "delimiter": " ",
        "max_seq_length": None,
        "min_seq_length": None,
        "length_filter_mode": "truncate",
        "pad_to_max_seq_length": False,
        "bos_token": SpecialTokens.BOS,
        "eos_token": SpecialTokens.EOS,
        "pad_token": SpecialTokens.PAD,
        "unk_token": SpecialTokens.UNK,
        "variable_utterance": False,
        "utterance_delimiter": "|||",
        "max_utterance_cnt": 5,
    }


def source_dataset() -> Defaults:
    """The first side of paired text."""
    return text_dataset() | {"bos_token": None, "data_name": "source"}


def target_dataset() -> Defaults:
    """The second side of paired text."""
    return text_dataset() | {
        "data_name": "target",
        "vocab_share": False,
        "embedding_init_share": False,
        "processing_share": False,
    }


def aligned_text_dataset() -> Defaults:
    """A text dataset among `datasets`."""
    return text_dataset() | {
        "data_type": "text",
        "vocab_share_with": None,
        "embedding_init_share_with": None,
        "processing_share_with": None,
    }


def scalar_dataset() -> Defaults:
    """A dataset of one number or class name an example."""
    own = {"data_type": "int", "classes": None, "classes_file": None, "lowercase": False}
    return written_dataset() | own


def tfrecord_dataset() -> Defaults:
    """A dataset of `tf.train.Example`."""
    by_feature: Defaults = {
        "feature_original_types": {},
        "feature_convert_types": {},
        "image_options": {},
    }
    return (
        any_dataset()
        | by_feature
        | {
            "num_shards": None,
            "shard_id": None,
            "length_feature": None,
            "max_seq_length": None,
            "min_seq_length": None,
            "skip_corrupt_records": False,
            UNCHECKED: ["files", *by_feature],
        }
    )


def record_dataset() -> Defaults:
    """A dataset of `tf.train.Example` or of texar-pytorch's pickles."""
    return tfrecord_dataset() | {"feature_types": None}


def stream_dataset() -> Defaults:
    """The keys of every dataset of sequences of numbers."""
    return any_dataset() | {
        "sequence": True,
        "repeat_over": None,
        "pad_value": 0,
        "stack_frames": None,
        "edge": "repeat",
        "max_seq_length": None,
        "min_seq_length": None,
        "length_filter_mode": "truncate",
        "pad_to_max_seq_length": False,
        UNCHECKED: ["files", "pad_value"],
    }


def keyed_stream_dataset() -> Defaults:
    """The keys of such a dataset whose examples have names."""
    return stream_dataset() | {"allow_extra_keys": False, "frame_aligned": None}


def array_dataset() -> Defaults:
    """A dataset of NumPy arrays."""
    own = {"arrays": None, "lengths": None, "stacked": False, "shape_file": None}
    return stream_dataset() | own
