"""tfseq turns an hparams dict into tf.data batches for sequence models."""

import importlib
from typing import TYPE_CHECKING, Any

from tfseq.builders.build import build
from tfseq.builders.multi_aligned import MultiAlignedData
from tfseq.builders.presets import MonoTextData, PairedTextData, ScalarData
from tfseq.builders.report import Report
from tfseq.corpus.embedding import Embedding
from tfseq.corpus.token_table import SpecialTokens, map_ids_to_strs
from tfseq.errors import DataError, HParamsError, MissingFileError
from tfseq.formats.word_vectors import load_glove, load_word2vec
from tfseq.formats.words import count_file_lines, make_vocab, read_words
from tfseq.hparams.container import HParams
from tfseq.pipeline.vocab import Vocab

if TYPE_CHECKING:
    from tfseq.pipeline.batch import Batch
    from tfseq.training.feedable import FeedableDataIterator, TrainTestFeedableDataIterator
    from tfseq.training.iterators import DataIterator, TrainTestDataIterator

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "DataError",
    "DataIterator",
    "Embedding",
    "FeedableDataIterator",
    "HParams",
    "HParamsError",
    "MissingFileError",
    "MonoTextData",
    "MultiAlignedData",
    "PairedTextData",
    "Report",
    "ScalarData",
    "SpecialTokens",
    "TrainTestDataIterator",
    "TrainTestFeedableDataIterator",
    "Vocab",
    "build",
    "count_file_lines",
    "load_glove",
    "load_word2vec",
    "make_vocab",
    "map_ids_to_strs",
    "read_words",
]

# These modules load TensorFlow, which takes seconds, so they wait until they are asked for.
_LAZY_MODULES = {
    "Batch": "pipeline.batch",
    "DataIterator": "training.iterators",
    "TrainTestDataIterator": "training.iterators",
    "FeedableDataIterator": "training.feedable",
    "TrainTestFeedableDataIterator": "training.feedable",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'tfseq' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfseq.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
