"""Text datasets."""

from __future__ import annotations

import hashlib
import os
import unicodedata
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of, run_maxima
from tfseq.corpus.columns import Kind, Sequences
from tfseq.corpus.text import TextColumn, Utterances
from tfseq.errors import printable, quoted
from tfseq.sources.tables.origins import Arrays, Lines, Origin, WrittenSource
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.encoding import TextEncoder, look_up_ids, stored_words
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.tokenizers import Tokenizer, encode_subwords, framed
from tfseq.sources.text.vocab import TokenTable
from tfseq.store.cache import Entries, Store

# Codes past a column's own words stand for what a batch adds to them.
_ADDED = ("pad", "bos", "eos", "filler")


@dataclass(frozen=True, kw_only=True, eq=False)
class TextSource(WrittenSource):
    """Texts of tokens. `truncate_at` does not count markers."""

    vocab: TokenTable
    embedding: Embedding | None
    splitting: Splitting
    opening: tuple[int, ...]  # the ids of the markers that frame each sequence
    closing: tuple[int, ...]
    truncate_at: int | None
    max_utterances: int | None

    @property
    def adds_bos(self) -> bool:
        """Whether a marker opens each sequence."""
        return bool(self.opening)

    @property
    def adds_eos(self) -> bool:
        """Whether a marker closes each sequence."""
        return bool(self.closing)

    @property
    def markers(self) -> int:
        """How many markers frame each sequence."""
        return len(self.opening) + len(self.closing)

    @property
    def is_nested(self) -> bool:
        """Whether a line holds several utterances."""
        return self.splitting.utterance_delimiter is not None

    @property
    def kind(self) -> Kind:
        return Kind.NESTED if self.is_nested else Kind.SEQUENCE

    def load(self, store: Store) -> TextColumn:
        entries = self.origin.open(store)
        if self.vocab.tokenizer:
            return _text_column(
                self, self._subwords(entries, self.vocab.tokenizer), self.vocab.words()
            )
        arrays = load_codes(self.origin, entries, self.splitting, store.threads)
        # Ids have an entry of their own, so that a new vocabulary does not reread the text.
        words, vocab = stored_words(arrays), self.vocab
        id_of_code = self._id_of_code(words)
        ids = entries.load(
            [
                self.splitting.recipe,
                self.origin.recipe,
                os.path.abspath(vocab.filename),
                vocab.special_tokens,
            ],
            lambda: look_up_ids(arrays["codes"], id_of_code),
            version=hashlib.sha256(id_of_code.data).hexdigest(),
        )
        return _text_column(self, arrays | ids, words)

    def kept(self, lengths: Array) -> Array:
        """How many of so many tokens truncation leaves."""
        return lengths if self.truncate_at is None else np.minimum(lengths, self.truncate_at)

    @property
    def _id_dtype(self) -> Any:
        return np.uint16 if self.vocab.size + len(_ADDED) <= 1 << 16 else np.int32

    def _id_of_code(self, words: Any) -> Array:
        ids = self.vocab.ids_of_words(words)
        warn_of_unknown_words(str(self), words, ids, self.vocab)
        return ids.astype(self._id_dtype)

    def _subwords(self, entries: Entries, tokenizer: Tokenizer) -> Arrays:
        dtype, counts = self._id_dtype, np.zeros(0, np.int32)
        recipe = ["subwords", tokenizer.version, dtype.__name__, *self.splitting.recipe]
        encode = partial(encode_subwords, tokenizer, self.splitting, dtype)
        empty = {"ids": np.zeros(0, dtype), "lengths": counts, "utterances": counts}
        arrays = self.origin.load_each(entries, recipe, encode, empty)
        # The gather adds one marker a side. Further ones are stored, so truncation comes first.
        inner, ids, lengths = (
            (self.opening[1:], self.closing[:-1]),
            arrays["ids"],
            arrays["lengths"],
        )
        if any(inner):
            kept = self.kept(lengths)
            arrays = (
                arrays
                | {"stored": kept + sum(map(len, inner))}
                | entries.load(
                    [recipe, self.origin.recipe, inner, self.truncate_at],
                    lambda: [("ids", framed(ids, lengths, kept, *inner))],
                )
            )
        return arrays | {"codes": arrays["ids"]}


def load_codes(origin: Origin, entries: Entries, splitting: Splitting, threads: int) -> Arrays:
    """What `TextEncoder` makes of a dataset."""
    encoder = TextEncoder(splitting, threads)
    return origin.load_blocks(entries, ["text", *splitting.recipe], encoder.encode, encoder.begin)


def _text_column(source: TextSource, arrays: Arrays, words: Any) -> TextColumn:
    vocab, stored_lengths, limit = source.vocab, arrays["lengths"], source.truncate_at
    is_plain = isinstance(source.origin, Lines) and not source.origin.is_keyed
    if is_plain and source.discard_under is None:
        warn_of_blank_end(str(source), arrays["utterances"] if source.is_nested else stored_lengths)
    code = {role: len(words) + place for place, role in enumerate(_ADDED)}
    added = ("", vocab.bos_token, vocab.eos_token, vocab.pad_token)
    added_words = pa.array([(word or "").encode() for word in added], words.type)
    codes = Sequences(
        arrays["codes"],
        offsets_of(arrays.get("stored", stored_lengths)),
        source.kept(stored_lengths) + np.int32(source.markers),
        pad=code["pad"],
        first=code["bos"] if source.adds_bos else None,
        last=code["eos"] if source.adds_eos else None,
    )
    ids = replace(
        codes,
        values=arrays["ids"],
        pad=vocab.pad_token_id,
        first=vocab.bos_token_id if source.adds_bos else None,
        last=vocab.eos_token_id if source.adds_eos else None,
    )
    lengths, longest, utterances, cut = codes.lengths, stored_lengths, None, {}
    fixed_width = source.fixed_width
    if source.is_nested:
        counts = arrays["utterances"]
        bounds = offsets_of(counts)
        if source.max_utterances is not None:
            cut[source.hparam_path("max_utterance_cnt")] = counts > source.max_utterances
            counts = np.minimum(counts, min(source.max_utterances, 2**30))
        is_kept = np.arange(len(lengths)) < np.repeat(bounds[:-1] + counts, np.diff(bounds))
        longest = run_maxima(stored_lengths * is_kept, bounds)
        filled = lengths = run_maxima(lengths * is_kept, bounds)
        if limit is not None:
            fixed_width = fixed_width or limit + source.markers
            filled = np.broadcast_to(limit + source.markers, lengths.shape)
        utterances = Utterances(bounds[:-1], counts, code["filler"], filled)
    if limit is not None:
        cut[source.hparam_path("max_seq_length")] = longest > limit
    return TextColumn(
        source=source,
        size=len(lengths),
        lengths=lengths,
        depths=utterances.counts if utterances else None,
        fixed_width=fixed_width,
        keys=source.origin.keys(arrays),
        rejected=source.nulls(arrays) | source.rejected_by_length(lengths),
        cut=cut,
        unknown_id=vocab.unk_token_id,
        codes=codes,
        words=pa.concat_arrays([words, added_words]),
        ids=ids,
        utterances=utterances,
    )


_SAMPLED_WORDS = 2000


def warn_of_unknown_words(subject: str, words: Any, ids: Array, vocab: TokenTable) -> None:
    """`words` is an Arrow array of a dataset's distinct words as bytes, and `ids` are theirs."""
    unknown, known = np.flatnonzero(ids == vocab.unk_token_id), vocab.token_to_id_map_py
    if len(ids) and len(unknown) == len(ids):
        _warn(
            f"No token of {subject} is in {printable(vocab.filename)}. A vocabulary file "
            "holds one token a line and nothing else; check also the dataset's delimiter."
        )
        return
    for word in (own.decode() for own in words.take(unknown[:_SAMPLED_WORDS]).to_pylist()):
        forms = [form for form in ("NFC", "NFD") if unicodedata.normalize(form, word) in known]
        if forms and word not in known:
            advice = f"Set 'unicode_normalization' to '{forms[0]}'"
        elif len(parts := word.split()) > 1 and all(part in known for part in parts):
            advice = "A 'delimiter' of None splits at any whitespace"
        else:
            continue
        _warn(f"{quoted(word)} in {subject} is unknown only by how it is written. {advice}.")
        return


def warn_of_blank_end(subject: str, lengths: Array) -> None:
    """`lengths` are the tokens on each line."""
    if len(lengths) and not lengths[-1]:
        _warn(
            f"{subject} ends in a blank line, which is an example without tokens. Remove it, or "
            "set 'min_seq_length': 1 drops all such examples, and 0 keeps them."
        )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
