"""Text datasets."""

from __future__ import annotations

import hashlib
import os
import warnings
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of, run_maxima
from tfseq.corpus.columns import Column, Kind, Sequences, Source
from tfseq.corpus.embedding import Embedding
from tfseq.corpus.encoding import encode_text, look_up_ids, stored_words
from tfseq.corpus.origins import Origin
from tfseq.corpus.store import Store
from tfseq.corpus.token_table import TokenTable
from tfseq.errors import printable
from tfseq.formats.text import Splitting


@dataclass(frozen=True, kw_only=True, eq=False)
class TextSource(Source):
    """Lines of tokens. `truncate_at` does not count markers."""

    vocab: TokenTable
    embedding: Embedding | None
    origin: Origin
    max_line_bytes: int
    splitting: Splitting
    adds_bos: bool
    adds_eos: bool
    truncate_at: int | None
    max_utterances: int | None

    @property
    def markers(self) -> int:
        """How many markers frame each sequence."""
        return self.adds_bos + self.adds_eos

    @property
    def is_nested(self) -> bool:
        """Whether a line holds several utterances."""
        return self.splitting.utterance_delimiter is not None

    @property
    def kind(self) -> Kind:
        return Kind.NESTED if self.is_nested else Kind.SEQUENCE

    def load(self, store: Store) -> TextColumn:
        entries = store.open(self.files)
        recipe = ["text", *astuple(self.splitting)]
        encode: Any = partial(encode_text, self.splitting, store.threads)
        arrays, keys = self.origin.load(entries, recipe, encode)
        recipe += self.origin.recipe
        # Ids have an entry of their own, so that a new vocabulary does not reread the text.
        id_of_code = self._id_of_code(stored_words(arrays))
        ids = entries.load(
            [recipe, os.path.abspath(self.vocab.filename), self.vocab.special_tokens],
            lambda: look_up_ids(arrays["codes"], id_of_code),
            version=hashlib.sha256(id_of_code.data).hexdigest(),
        )
        return replace(_text_column(self, arrays | ids), keys=keys)

    def _id_of_code(self, words: Any) -> Array:
        ids = self.vocab.ids_of_words(words)
        if len(ids) and (ids == self.vocab.unk_token_id).all():
            warnings.warn(
                f"No token of {self} is in {printable(self.vocab.filename)}. A vocabulary file "
                "holds one token a line and nothing else; check also the dataset's delimiter.",
                stacklevel=2,
            )
        return ids.astype(np.uint16 if self.vocab.size <= 1 << 16 else np.int32)


@dataclass(frozen=True, eq=False)
class Utterances:
    """Which sequences make up each example."""

    firsts: Array
    counts: Array
    filler: int  # the code that evens out one example's utterances
    filled_lengths: Array  # how far it fills them


@dataclass(frozen=True, kw_only=True, eq=False)
class TextColumn(Column):
    """The same sequences twice: as vocabulary ids, and as codes that `words` spells."""

    source: TextSource
    codes: Sequences
    words: Any
    ids: Sequences
    utterances: Utterances | None

    def own_fields_at(self, places: Array) -> dict[str, Any]:
        if (own := self.utterances) is None:
            return {"codes": self.codes.taken(places), "ids": self.ids.taken(places)}
        firsts, counts, filled = (a[places] for a in (own.firsts, own.counts, own.filled_lengths))
        return {"utterances": Utterances(firsts, counts, own.filler, filled)}


def _text_column(source: TextSource, arrays: dict[str, Array]) -> TextColumn:
    vocab, words, stored_lengths = source.vocab, stored_words(arrays), arrays["lengths"]
    # Codes past the corpus's own words stand for what a batch adds to them.
    added = {"pad": "", "bos": vocab.bos_token, "eos": vocab.eos_token, "filler": vocab.pad_token}
    code = {role: len(words) + place for place, role in enumerate(added)}
    added_words = pa.array([word.encode() for word in added.values()], words.type)

    limit = source.truncate_at
    kept_lengths = stored_lengths if limit is None else np.minimum(stored_lengths, limit)
    codes = Sequences(
        arrays["codes"],
        offsets_of(stored_lengths),
        kept_lengths + np.int32(source.markers),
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
            cut[source.reason("max_utterance_cnt")] = counts > source.max_utterances
            counts = np.minimum(counts, min(source.max_utterances, 2**30))
        is_kept = np.arange(len(lengths)) < np.repeat(bounds[:-1] + counts, np.diff(bounds))
        longest = run_maxima(stored_lengths * is_kept, bounds)
        filled = lengths = run_maxima(lengths * is_kept, bounds)
        if limit is not None:
            fixed_width = fixed_width or limit + source.markers
            filled = np.broadcast_to(limit + source.markers, lengths.shape)
        utterances = Utterances(bounds[:-1], counts, code["filler"], filled)
    if limit is not None:
        cut[source.reason("max_seq_length")] = longest > limit
    return TextColumn(
        source=source,
        size=len(lengths),
        lengths=lengths,
        depths=utterances.counts if utterances else None,
        fixed_width=fixed_width,
        rejected=source.rejected_by_length(lengths),
        cut=cut,
        codes=codes,
        words=pa.concat_arrays([words, added_words]),
        ids=ids,
        utterances=utterances,
    )
