"""tfseq turns an hparams dict into tf.data batches for sequence models."""

import importlib
from typing import TYPE_CHECKING

from tfseq.builders.base import Builder
from tfseq.builders.build import build, build_splits
from tfseq.builders.mixed import MixedData
from tfseq.builders.multi_aligned import MultiAlignedData
from tfseq.builders.presets import MonoTextData, PairedTextData, ScalarData
from tfseq.builders.records import RecordData, TFRecordData
from tfseq.builders.vocab_building import build_vocab
from tfseq.compat.espnet import SortedBatchSampler
from tfseq.encoder.encoder import Encoder, load_encoder
from tfseq.engine.report import Report
from tfseq.errors import DataError, HParamsError, MissingFileError
from tfseq.hparams.container import HParams
from tfseq.plan.batching.strategy import BatchingStrategy, TokenCountBatchingStrategy
from tfseq.sources.array_sets.array_set import ArraySet
from tfseq.sources.ctf.reader import read_ctf
from tfseq.sources.ctf.writer import write_ctf
from tfseq.sources.htk.feature_files import write_htk
from tfseq.sources.text.embedding import Embedding, load_glove, load_word2vec
from tfseq.sources.text.vocab import SpecialTokens, map_ids_to_strs
from tfseq.sources.text.vocab_files import count_file_lines, make_vocab, read_words
from tfseq.tf.transformations.acoustics import add_noise, add_reverb
from tfseq.tf.transformations.frames import add_deltas, stack_frames
from tfseq.tf.transformations.mel import log_mel, mfcc
from tfseq.tf.transformations.normalizing import normalize_features
from tfseq.tf.transformations.speech import spec_augment
from tfseq.tf.transformations.text import masked_lm, word_dropout
from tfseq.tf.vocab import Vocab

if TYPE_CHECKING:
    from tfseq.compat.composition import (
        make_chained_transformation,
        make_combined_filter,
        make_combined_transformation,
        make_length_filter,
    )
    from tfseq.compat.estimator import make_input_fn, make_train_test_input_fn
    from tfseq.compat.iterators import (
        DataIterator,
        FeedableDataIterator,
        TrainTestDataIterator,
        TrainTestFeedableDataIterator,
    )
    from tfseq.compat.queue import dataset_from_queue
    from tfseq.tf.batch import Batch
    from tfseq.tf.keras_resume import ResumeCallback
    from tfseq.tf.streamed.decoders import (
        ScalarDataDecoder,
        TextDataDecoder,
        TFRecordDataDecoder,
        VarUttTextDataDecoder,
    )

__version__ = "0.1.0"

__all__ = [
    "ArraySet",
    "Batch",
    "BatchingStrategy",
    "Builder",
    "DataError",
    "DataIterator",
    "Embedding",
    "Encoder",
    "FeedableDataIterator",
    "HParams",
    "HParamsError",
    "MissingFileError",
    "MixedData",
    "MonoTextData",
    "MultiAlignedData",
    "PairedTextData",
    "RecordData",
    "Report",
    "ResumeCallback",
    "ScalarData",
    "ScalarDataDecoder",
    "SortedBatchSampler",
    "SpecialTokens",
    "TFRecordData",
    "TFRecordDataDecoder",
    "TextDataDecoder",
    "TokenCountBatchingStrategy",
    "TrainTestDataIterator",
    "TrainTestFeedableDataIterator",
    "VarUttTextDataDecoder",
    "Vocab",
    "add_deltas",
    "add_noise",
    "add_reverb",
    "build",
    "build_splits",
    "build_vocab",
    "count_file_lines",
    "dataset_from_queue",
    "load_encoder",
    "load_glove",
    "load_word2vec",
    "log_mel",
    "make_chained_transformation",
    "make_combined_filter",
    "make_combined_transformation",
    "make_input_fn",
    "make_length_filter",
    "make_train_test_input_fn",
    "make_vocab",
    "map_ids_to_strs",
    "masked_lm",
    "mfcc",
    "normalize_features",
    "read_ctf",
    "read_words",
    "spec_augment",
    "stack_frames",
    "word_dropout",
    "write_ctf",
    "write_htk",
]

# These modules load TensorFlow, which takes seconds, so they wait until they are asked for.
_LAZY_MODULES = (
    "tfseq.tf.batch",
    "tfseq.tf.streamed.decoders",
    "tfseq.compat.composition",
    "tfseq.compat.queue",
    "tfseq.compat.estimator",
    "tfseq.compat.iterators",
    "tfseq.tf.keras_resume",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for module in map(importlib.import_module, _LAZY_MODULES):
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'tfseq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
