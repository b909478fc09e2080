"""Making a vocabulary from text datasets: their commonest words, or a SentencePiece model."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.builders.vocab_corpora import (
    BUILDER_KEYS,
    VocabCorpus,
    load_for_vocab,
    refuse_conversations,
    vocab_corpora,
)
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import HParams, HParamsLike, merge
from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.io.writing import write_whole
from tfseq.sources.pairs import is_pair, pair_columns
from tfseq.sources.pairs.source import joined_pairs
from tfseq.sources.tables import origin_fields
from tfseq.sources.tables.origins import Origin
from tfseq.sources.tags import tags_defaults, tags_origin_fields
from tfseq.sources.tags.source import joined_words
from tfseq.sources.text import (
    TextSources,
    aligned_text_defaults,
    lists_special_tokens,
    read_splitting,
    special_spellings,
    target_defaults,
)
from tfseq.sources.text.composed import JoinedText
from tfseq.sources.text.encoding import stored_words
from tfseq.sources.text.sentencepiece_training import train_sentencepiece
from tfseq.sources.text.source import load_codes
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.tokenizer_loading import is_missing_model
from tfseq.sources.text.tokenizers import strings_to_encode
from tfseq.sources.text.vocab_files import can_be_listed, write_vocabulary
from tfseq.store.cache import Store, read_store
from tfseq.tf.vocab import Vocab
from tfseq.warning_log import warn

_CODES_PER_COUNT = 1 << 22
_WORDS_PER_BATCH = 1 << 16


def build_vocab(
    dataset: HParamsLike | Sequence[HParamsLike] | PathLike,
    max_size: int | None = None,
    min_count: int = 1,
    reserved: Sequence[str] = (),
    cache_dir: PathLike | bool | None = None,
    *,
    trainer_options: Mapping[str, object] | None = None,
    allow_code: bool = False,
) -> Vocab:
    """Count the words of a text dataset as it splits them, and write its `vocab_file`.

    The `reserved` tokens come first. Words follow by falling count, with ties in string order.
    If the dataset's `tokenizer` is a file *.model that does not exist yet, a SentencePiece model
    is trained and written there.

    Args:
        dataset: The hparams of a text dataset. A list of datasets gives one vocabulary for all,
            which is written to the first one's file. A builder's hparams, or their file, give
            each vocabulary that they name; with `splits`, from train alone.
        max_size: The most ids that the vocabulary may have, special and reserved ones included.
            For SentencePiece it is 8,000 by default.
        min_count: Words that occur less often are left out.
        reserved: Tokens to list whether or not they occur, such as a mask token.
        cache_dir: As in a builder's hparams. A builder with the same `cache_dir` does not have to
            prepare the text again.
        trainer_options: For SentencePiece's trainer, such as `{"model_type": "bpe"}`.
        allow_code: Whether to import the functions that a file of hparams names.

    Returns:
        The vocabulary, as a builder of the first dataset would read it.

    Raises:
        HParamsError: A key or argument is bad, or a dataset has a `tokenizer` that exists.
        DataError: A dataset's file cannot be read, or the vocabulary file cannot be written.

    Example:
        >>> dataset = {"files": "hparams/sample/sentences.en", "vocab_file": "vocab.txt"}
        >>> vocab = tfseq.build_vocab(dataset, min_count=2, reserved=["<MASK>"])
        >>> list(vocab.token_to_id_map_py)
        ['<PAD>', '<BOS>', '<EOS>', '<UNK>', '<MASK>', 'is', 'the']
    """
    groups: list[list[VocabCorpus]]
    if isinstance(dataset, str | os.PathLike) or (
        isinstance(dataset, Mapping | HParams) and any(key in dataset for key in BUILDER_KEYS)
    ):
        hparams = load_for_vocab(dataset, allow_code)
        groups = list(vocab_corpora(hparams).values())
        cache_dir = hparams.get("cache_dir") if cache_dir is None else cache_dir
    else:
        groups = [_given_corpora(dataset)]
    options = VocabOptions(max_size, min_count, reserved, cache_dir, trainer_options or {})
    vocabs = [write_vocab(corpora, options) for corpora in groups]
    return vocabs[0]


@dataclass(frozen=True)
class VocabOptions:
    """The arguments of `build_vocab` of these names, not yet checked."""

    max_size: int | None
    min_count: int
    reserved: Sequence[str]
    cache_dir: PathLike | bool | None
    trainer_options: Mapping[str, object]


def write_vocab(corpora: Sequence[VocabCorpus], options: VocabOptions) -> Vocab:
    """Write the first dataset's `tokenizer` or `vocab_file`, made from all, and read it."""
    return VocabWriter(corpora, options).write()


class VocabWriter:
    """Checks the arguments of `write_vocab`. Its `texts` may then be counted elsewhere."""

    def __init__(self, corpora: Sequence[VocabCorpus], options: VocabOptions) -> None:
        datasets = [_read_dataset(corpus.hparams) for corpus in corpora]
        first, reserved = datasets[0], options.reserved
        key = "vocab_file" if first["tokenizer"] is None else "tokenizer"
        if first[key] in ("", None):
            raise first.error("vocab_file", "is required: build_vocab writes it")
        if key == "tokenizer" and first["vocab_file"]:
            raise first.error("vocab_file", f"cannot be combined with {first.name('tokenizer')}")
        if key == "vocab_file" and first["vocab_has_ids"]:
            first.refuse_with("vocab_has_ids", ["vocab_has_counts"])
        if isinstance(reserved, str) or not all(each and can_be_listed(each) for each in reserved):
            raise HParamsError(f"reserved must be a list of tokens, not {quoted(reserved)}")
        self._first, self._options = first, options
        self._special = [token for token in special_spellings(first).values() if token]
        self._listed_first = list(dict.fromkeys([*self._special, *reserved]))
        arguments = Section(vars(options))
        self._max_size = arguments.optional_integer("max_size", len(self._listed_first))
        self._min_count = arguments.integer("min_count", 1)
        self._output = File.named(first[key])
        self.store = read_store(arguments)
        self.lists_words = key == "vocab_file"
        self.texts = [
            VocabText.of(dataset, corpus.is_counted, key, self._output)
            for dataset, corpus in zip(datasets, corpora, strict=True)
        ]

    def write(self, word_counts: Iterable[pa.Table] | None = None) -> Vocab:
        """Write the file, and read it. `word_counts` are those of all texts or all their parts."""
        if not self.lists_words:
            self._train_model()
        elif word_counts is None:
            self._list_words(text.word_counts(self.store) for text in self.texts)
        else:
            self._list_words(word_counts)
        return TextSources([self._first], Vocab).vocab(0)

    def _train_model(self) -> None:
        if self._min_count != 1:
            warn(f"'min_count' does not apply to {self._output}, which is a SentencePiece model.")
        strings = (string for text in self.texts for string in text.strings(self.store))
        spellings = special_spellings(self._first)
        reserved = [token for token in self._listed_first if token not in self._special]
        options = self._options.trainer_options
        model = train_sentencepiece(strings, self._max_size, spellings, reserved, options)
        write_whole(self._output, model)

    def _list_words(self, word_counts: Iterable[pa.Table]) -> None:
        first = self._first
        if self._options.trainer_options:
            warn(f"The trainer options do not apply to {self._output}, which is a list of words.")
        counts = dict.fromkeys(self._listed_first, 0)
        _add_commonest(counts, _totals(word_counts, self._min_count), self._max_size)
        if not lists_special_tokens(first):
            counts = {word: count for word, count in counts.items() if word not in self._special}
        if first["vocab_has_ids"]:
            counts = {word: i for i, word in enumerate(counts)}
        with_numbers = bool(first["vocab_has_ids"] or first["vocab_has_counts"])
        write_vocabulary(self._output, counts, with_numbers=with_numbers)


@dataclass(frozen=True)
class VocabText:
    """The examples of one dataset from which a vocabulary is made."""

    origin: Origin
    splitting: Splitting
    is_counted: Array | None

    @classmethod
    def of(cls, dataset: Section, is_counted: Array | None, key: str, output: File) -> "VocabText":
        """Read a dataset's hparams. `output` is the file to write, which the hparam `key` names."""
        splitting = read_splitting(dataset, dataset)
        origin: Origin
        if dataset["data_type"] == "tags":
            separator = " " if key == "tokenizer" else "\t"  # a listed word may hold a blank
            splitting = replace(splitting, delimiter=separator)
            origin = JoinedText.of(tags_origin_fields(dataset)["origin"], joined_words, separator)
        elif is_pair(dataset):
            parts = origin_fields(dataset, wanted=pair_columns(dataset))["origin"]
            separator = " " if splitting.delimiter is None else splitting.delimiter
            origin = JoinedText.of(parts, joined_pairs, separator)
        else:
            origin = origin_fields(dataset)["origin"]
        if os.path.realpath(output.path) in (os.path.realpath(file.path) for file in origin.files):
            raise dataset.error(key, "is one of the dataset's 'files', and would overwrite it")
        return cls(origin, splitting, is_counted)

    def strings(self, store: Store) -> Iterator[str]:
        """Yield the texts as a tokenizer would get them."""
        start = 0
        for block in self.origin.preprocessed_blocks(store.threads):
            strings, utterances = strings_to_encode(block, self.splitting)
            if self.is_counted is not None:
                is_counted = self.is_counted[start : start + len(block)]
                strings = strings.filter(self._by_sequence(is_counted, utterances))
            start += len(block)
            yield from strings.to_pylist()

    def word_counts(self, store: Store) -> pa.Table:
        """Return a table of each distinct `word` and its `count`."""
        arrays = load_codes(self.origin, self.origin.open(store), self.splitting, store.threads)
        words = stored_words(arrays).view(pa.large_string())
        bounds = offsets_of(arrays["lengths"])
        is_counted = self.is_counted
        if is_counted is not None:
            is_counted = self._by_sequence(is_counted, arrays["utterances"])
        counts: Array = np.zeros(len(words), np.int64)
        # `bincount` copies its input to int64, so it is given some sequences at a time.
        firsts = np.searchsorted(bounds, np.arange(0, bounds[-1], _CODES_PER_COUNT)).tolist()
        for first, stop in pairwise([*firsts, len(bounds) - 1]):
            codes = arrays["codes"][bounds[first] : bounds[stop]]
            if is_counted is not None:
                codes = codes[np.repeat(is_counted[first:stop], arrays["lengths"][first:stop])]
            counts += np.bincount(codes, minlength=len(words))
        return pa.table({"word": words, "count": counts})

    def _by_sequence(self, by_example: Array, utterances: Array) -> Array:
        is_nested = self.splitting.utterance_delimiter is not None
        return np.repeat(by_example, utterances) if is_nested else by_example


def _given_corpora(given: HParamsLike | Sequence[HParamsLike]) -> list[VocabCorpus]:
    """Take one dataset or a list of them. No tokenizer that exists may be replaced."""
    datasets = [given] if isinstance(given, Mapping | HParams) else given
    if not datasets:
        raise HParamsError(f"build_vocab takes a text dataset's hparams, not {quoted(given)}")
    for dataset in map(_read_dataset, datasets):
        if dataset["tokenizer"] is not None and not is_missing_model(dataset["tokenizer"]):
            problem = "brings its own vocabulary, so there is none to build"
            advice = "To train a SentencePiece model, name a file *.model that does not exist yet."
            raise dataset.error("tokenizer", f"{problem}. {advice}")
    return [VocabCorpus(dataset) for dataset in datasets]


def _read_dataset(hparams: HParamsLike) -> Section:
    """Check a dataset and fill in its defaults. It may be that of any text builder."""
    defaults = target_defaults() | aligned_text_defaults()
    if isinstance(hparams, Mapping | HParams) and hparams.get("data_type") == "tags":
        values = defaults | merge(hparams, tags_defaults(), "dataset")
    else:
        values = merge(hparams, defaults, "dataset")
    # All of these datasets get one vocabulary, whichever they say they share.
    dataset = Section(values | {"vocab_share": False, "vocab_share_with": None}, "dataset")
    dataset.choice("data_type", ["text", "tags"])
    refuse_conversations(dataset)
    for key in ("processing_share", "processing_share_with"):
        if dataset[key] is not defaults[key]:
            raise dataset.error(key, "is not known to build_vocab; give the shared keys instead")
    return dataset


def _totals(word_counts: Iterable[pa.Table], min_count: int) -> pa.Table:
    """Return each `word` of all tables with its total `count`, the commonest first."""
    tables: list[pa.Table] = []
    for table in word_counts:
        tables.append(table)
        # The first holds the sums so far. Adding up whenever the rows double bounds the memory.
        if sum(map(len, tables)) > 2 * len(tables[0]):
            tables = [_added_up(tables)]
    totals = _added_up(tables)
    totals = totals.filter(pc.greater_equal(totals["count"], min_count))
    return totals.sort_by([("count", "descending"), ("word", "ascending")])


def _added_up(tables: Sequence[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tables).group_by("word").aggregate([("count", "sum")])
    return pa.table({"word": sums["word"], "count": sums["count_sum"]})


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
        yield from zip(batch["word"].to_pylist(), batch["count"].to_pylist(), strict=True)
