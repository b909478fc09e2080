"""Making a vocabulary file from a corpus."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.sources.tables import origin_fields
from tfseq.sources.text import (
    TextSources,
    aligned_text_defaults,
    read_splitting,
    special_spellings,
    target_defaults,
)
from tfseq.sources.text.encoding import stored_words
from tfseq.sources.text.source import load_codes
from tfseq.sources.text.vocab_files import can_be_listed, write_vocabulary
from tfseq.store.cache import Store, read_store
from tfseq.tf.vocab import Vocab

_COUNTED_AT_ONCE = 1 << 22


def build_vocab(
    dataset: HParamsLike | Sequence[HParamsLike],
    max_size: int | None = None,
    min_count: int = 1,
    reserved: Sequence[str] = (),
    cache_dir: PathLike | bool | None = None,
) -> Vocab:
    """Count the words of a text dataset as it splits them, and write its `vocab_file`.

    >>> dataset = {"files": "train.csv", "column": "review", "vocab_file": "vocab.txt"}
    >>> build_vocab(dataset, max_size=20_000, min_count=2).size
    20000

    The `reserved` tokens come first, then words by falling count, ties in string order.
    `max_size` counts all ids, special ones too. A list of datasets gives one vocabulary, in the
    first one's file. The text is prepared only once for this and for a builder of one `cache_dir`.
    """
    datasets = _sections([dataset] if isinstance(dataset, Mapping | HParams) else dataset)
    first, special = datasets[0], [t for t in special_spellings(datasets[0]).values() if t]
    if (path := first["vocab_file"]) in ("", None):
        raise first.error("vocab_file", "is required: build_vocab writes it")
    if isinstance(reserved, str) or not all(t and can_be_listed(t) for t in reserved):
        raise HParamsError(f"reserved must be a list of tokens, not {quoted(reserved)}")
    fixed = list(dict.fromkeys([*special, *reserved]))
    limits = Section({"max_size": max_size, "min_count": min_count, "cache_dir": cache_dir})
    size, least = limits.optional_integer("max_size", len(fixed)), limits.integer("min_count", 1)
    store = read_store(limits)

    totals = pa.concat_tables([_counts(own, store, File.named(path)) for own in datasets])
    totals = totals.group_by("word").aggregate([("count", "sum")])
    totals = totals.filter(pc.greater_equal(totals["count_sum"], least))
    totals = totals.sort_by([("count_sum", "descending"), ("word", "ascending")])
    counts = _commonest(totals, dict.fromkeys(fixed, 0), size)
    if not first["vocab_has_special_tokens"]:
        counts = {word: count for word, count in counts.items() if word not in special}
    write_vocabulary(File.named(path), counts, bool(first["vocab_has_counts"]))
    return TextSources([first], Vocab).vocab(0)


def _sections(datasets: Sequence[HParamsLike]) -> list[Section]:
    if isinstance(datasets, str) or not datasets:
        raise HParamsError(f"build_vocab takes a text dataset's hparams, not {quoted(datasets)}")
    every_key = target_defaults() | aligned_text_defaults()
    sections = []
    for given in datasets:
        values = merge(given, every_key, "dataset")
        own = Section(values | {"vocab_share": False, "vocab_share_with": None}, "dataset")
        own.choice("data_type", ["text"])
        if own["tokenizer"] is not None:
            raise own.error("tokenizer", "brings its own vocabulary, so there is none to build")
        for key, unset in (("processing_share", False), ("processing_share_with", None)):
            if own[key] is not unset:
                raise own.error(key, "is not known to build_vocab; give the shared keys instead")
        sections.append(own)
    return sections


def _counts(dataset: Section, store: Store, target: File) -> Any:
    origin = origin_fields(dataset)["origin"]
    if os.path.realpath(target.path) in (os.path.realpath(file.path) for file in origin.files):
        raise dataset.error("vocab_file", "is one of the dataset's 'files', and would overwrite it")
    splitting = read_splitting(dataset, dataset["variable_utterance"])
    arrays = load_codes(origin, origin.open(store), splitting, store.threads)
    words, codes = stored_words(arrays).view(pa.large_string()), arrays["codes"]
    counts: Array = np.zeros(len(words), np.int64)
    for piece in np.array_split(codes, len(codes) // _COUNTED_AT_ONCE + 1):
        counts += np.bincount(piece, minlength=len(words))
    return pa.table({"word": words, "count": counts})


def _commonest(totals: Any, counts: dict[str, int], size: int | None) -> dict[str, int]:
    """`counts`, filled up to `size` from the top of a table of words and their counts."""
    unlisted = []
    batches = totals.select(["word", "count_sum"]).to_batches(1 << 16)
    for word, count in (row for b in batches for row in zip(*b.to_pydict().values(), strict=True)):
        if len(counts) == size:
            break
        if can_be_listed(word):
            counts.setdefault(word, count)
        else:
            unlisted.append(word)
    if unlisted:
        warnings.warn(
            f"{len(unlisted)} words such as {quoted(unlisted[0])} begin or end in whitespace, so "
            "a vocabulary file cannot list them. A 'delimiter' of None splits at any whitespace.",
            stacklevel=3,
        )
    return counts
