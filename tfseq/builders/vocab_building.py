"""Counting the words of text datasets, and writing a vocabulary file of the commonest."""

import os
from collections.abc import Iterator, Mapping, Sequence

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
    lists_special_tokens,
    read_splitting,
    special_spellings,
    target_defaults,
)
from tfseq.sources.text.encoding import stored_words
from tfseq.sources.text.source import load_codes
from tfseq.sources.text.vocab_files import can_be_listed, write_vocabulary
from tfseq.store.cache import Store, read_store
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import warn

_CODES_PER_COUNT = 1 << 22
_WORDS_PER_BATCH = 1 << 16


def build_vocab(
    dataset: HParamsLike | Sequence[HParamsLike],
    max_size: int | None = None,
    min_count: int = 1,
    reserved: Sequence[str] = (),
    cache_dir: PathLike | bool | None = None,
) -> Vocab:
    """Count the words of a text dataset as it splits them, and write its `vocab_file`.

    The `reserved` tokens come first. Words follow by falling count, with ties in string order.

    Args:
        dataset: The hparams of a text dataset. A list of datasets gives one vocabulary for all,
            which is written to the first one's `vocab_file`.
        max_size: The most ids that the vocabulary may have, special and reserved ones included.
        min_count: Words that occur less often are left out.
        reserved: Tokens to list whether or not they occur, such as a mask token.
        cache_dir: As in a builder's hparams. A builder with the same `cache_dir` does not have to
            prepare the text again.

    Returns:
        The vocabulary, as a builder of the first dataset would read it.

    Raises:
        HParamsError: A key or argument is bad, or a dataset has a `tokenizer`.
        DataError: A dataset's file cannot be read, or the vocabulary file cannot be written.

    Example:
        >>> dataset = {"files": "hparams/sample/sentences.en", "vocab_file": "vocab.txt"}
        >>> vocab = tfseq.build_vocab(dataset, min_count=2, reserved=["<MASK>"])
        >>> list(vocab.token_to_id_map_py)
        ['<PAD>', '<BOS>', '<EOS>', '<UNK>', '<MASK>', 'is', 'the']
    """
    datasets = _read_datasets([dataset] if isinstance(dataset, Mapping | HParams) else dataset)
    first = datasets[0]
    special = [token for token in special_spellings(first).values() if token]
    if first["vocab_file"] in ("", None):
        raise first.error("vocab_file", "is required: build_vocab writes it")
    if isinstance(reserved, str) or not all(token and can_be_listed(token) for token in reserved):
        raise HParamsError(f"reserved must be a list of tokens, not {quoted(reserved)}")
    if first["vocab_has_ids"]:
        first.refuse_with("vocab_has_ids", ["vocab_has_counts"])
    counts = dict.fromkeys([*special, *reserved], 0)
    arguments = Section({"max_size": max_size, "min_count": min_count, "cache_dir": cache_dir})
    max_size = arguments.optional_integer("max_size", len(counts))
    min_count = arguments.integer("min_count", 1)
    store = read_store(arguments)
    vocab_file = File.named(first["vocab_file"])

    totals = pa.concat_tables([_count_words(each, store, vocab_file) for each in datasets])
    totals = totals.group_by("word").aggregate([("count", "sum")])
    totals = totals.filter(pc.greater_equal(totals["count_sum"], min_count))
    totals = totals.sort_by([("count_sum", "descending"), ("word", "ascending")])
    _add_commonest(counts, totals, max_size)
    if not lists_special_tokens(first):
        counts = {word: count for word, count in counts.items() if word not in special}
    if first["vocab_has_ids"]:
        write_vocabulary(vocab_file, {word: i for i, word in enumerate(counts)}, with_numbers=True)
    else:
        write_vocabulary(vocab_file, counts, with_numbers=bool(first["vocab_has_counts"]))
    return TextSources([first], Vocab).vocab(0)


def _read_datasets(datasets: Sequence[HParamsLike]) -> list[Section]:
    """Check the datasets and fill in their defaults. They may be those of any text builder."""
    if isinstance(datasets, str) or not datasets:
        raise HParamsError(f"build_vocab takes a text dataset's hparams, not {quoted(datasets)}")
    defaults = target_defaults() | aligned_text_defaults()
    sections = []
    for hparams in datasets:
        values = merge(hparams, defaults, "dataset")
        # All of these datasets get one vocabulary, whichever they say they share.
        dataset = Section(values | {"vocab_share": False, "vocab_share_with": None}, "dataset")
        dataset.choice("data_type", ["text"])
        if dataset["tokenizer"] is not None:
            raise dataset.error("tokenizer", "brings its own vocabulary, so there is none to build")
        for key in ("processing_share", "processing_share_with"):
            if dataset[key] is not defaults[key]:
                problem = "is not known to build_vocab; give the shared keys instead"
                raise dataset.error(key, problem)
        sections.append(dataset)
    return sections


def _count_words(dataset: Section, store: Store, vocab_file: File) -> pa.Table:
    """Return a table of each distinct `word` of the dataset and its `count`."""
    origin = origin_fields(dataset)["origin"]
    if os.path.realpath(vocab_file.path) in (os.path.realpath(file.path) for file in origin.files):
        raise dataset.error("vocab_file", "is one of the dataset's 'files', and would overwrite it")
    splitting = read_splitting(dataset, dataset)
    arrays = load_codes(origin, origin.open(store), splitting, store.threads)
    words = stored_words(arrays).view(pa.large_string())
    counts: Array = np.zeros(len(words), np.int64)
    # `bincount` copies its input to int64, so it is given a piece at a time.
    for codes in np.array_split(arrays["codes"], len(arrays["codes"]) // _CODES_PER_COUNT + 1):
        counts += np.bincount(codes, minlength=len(words))
    return pa.table({"word": words, "count": counts})


def _add_commonest(counts: dict[str, int], totals: pa.Table, max_size: int | None) -> None:
    """Add words from the top of `totals` to `counts`, until it has `max_size` entries."""
    unlisted = []
    for word, count in _words_and_counts(totals):
        if len(counts) == max_size:
            break
        if can_be_listed(word):
            counts.setdefault(word, count)
        else:
            unlisted.append(word)
    if unlisted:
        message = (
            f"{len(unlisted)} words such as {quoted(unlisted[0])} begin or end in whitespace, so "
            "a vocabulary file cannot list them. A 'delimiter' of None splits at any whitespace."
        )
        warn(message)


def _words_and_counts(totals: pa.Table) -> Iterator[tuple[str, int]]:
    """Yield the rows a batch at a time, so that unused ones never become Python objects."""
    for batch in totals.to_batches(_WORDS_PER_BATCH):
        yield from zip(batch["word"].to_pylist(), batch["count_sum"].to_pylist(), strict=True)
