"""Hashes of all that a task's result depends on, so that a rerun never takes a stale one.

They are the same on every machine. Data files count by their path, size and time.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.corpus.columns import Source
from tfseq.corpus.join import Corpus
from tfseq.errors import printable, without_credentials
from tfseq.io.files import File
from tfseq.sources.tables.origins import StringSource
from tfseq.sources.text.source import TextSource
from tfseq.store.function_digest import UndecidableError, function_digest
from tfseq.warning_log import warn

# Raise it when the same input comes to give other slices or other results.
_VERSION = 1

_SINGLE_DATASETS = ("dataset", "source_dataset", "target_dataset")
_DIVIDING_KEYS = ("splits", "split_by", "stratify_by", "on_mismatch")


def digest(*values: object) -> str:
    """Return a hash of JSON-like values, among which may be functions and arrays."""
    text = json.dumps([_VERSION, *values], default=_stand_in)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def file_state(file: File) -> tuple[str, int, int]:
    """Return a file's path, size and time. Unlike its inode, these are alike on all hosts."""
    stamp = file.stamp()
    return without_credentials(file.path), stamp.size, stamp.modified_ns


def hparams_identity(hparams: Mapping[str, Any], sources: Sequence[Source]) -> str:
    """Hash what decides a corpus's examples besides their files. Batching plays no part."""
    datasets = [hparams[key] for key in _SINGLE_DATASETS if key in hparams]
    datasets += hparams.get("datasets", ())
    described = [dict(_described(dataset)) for dataset in datasets]
    texts = [source for source in sources if isinstance(source, TextSource)]
    tokenizers = [text.recipe for text in texts if text.vocab.tokenizer]
    return digest(described, tokenizers, division_identity(hparams, sources))


def division_identity(hparams: Mapping[str, Any], sources: Sequence[Source]) -> str:
    """Hash what decides which examples there are, and in which split, without any vocabulary."""
    strings = [source for source in sources if isinstance(source, StringSource)]
    origins = [(source.name, source.origin.recipe, source.preprocess) for source in strings]
    return digest(origins, [hparams.get(key) for key in _DIVIDING_KEYS])


def loaded_identity(corpus: Corpus) -> str:
    """Hash the state of the files that only loading shows, such as the recordings of a list."""
    state = hashlib.sha256()
    for column in corpus.columns.values():
        if column.lengths is not None:
            state.update(column.lengths.astype(np.int64).tobytes())
        if watch := getattr(column, "watch", None):
            state.update(digest(sorted(watch.stamps().items())).encode())
    return state.hexdigest()


def _described(dataset: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield a dataset's hparams in order. A file such as `vocab_file` counts by its content."""
    for key, value in sorted(dataset.items()):
        if key in ("files", "classes_file"):  # the first have states, and the second may be new
            continue
        if key.endswith("_file") and value:
            content = hashlib.sha256()
            for chunk in File.named(value).chunks():
                content.update(chunk)
            yield key, content.hexdigest()
        else:
            yield key, value


def _stand_in(value: object) -> object:
    """Return JSON that stands for another value."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    try:
        return function_digest(value)
    except UndecidableError as error:
        name = getattr(value, "__qualname__", type(value).__qualname__)
        warn(
            f"A change to {printable(name)} would go unnoticed, since {error}. After one, delete "
            "the folder in which its results are kept."
        )
        return name
