"""Text datasets."""

from __future__ import annotations

import warnings
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of, run_maxima
from tfseq.corpus.columns import Column, Kind, Sequences, Source
from tfseq.corpus.embedding import Embedding
from tfseq.corpus.encoding import encode_text, stored_words
from tfseq.corpus.store import Store
from tfseq.corpus.token_table import TokenTable
from tfseq.errors import printable
from tfseq.formats.lines import read_line_blocks
from tfseq.formats.text import Splitting


@dataclass(frozen=True, kw_only=True, eq=False)
class TextSource(Source):
    """Lines of tokens. The limits do not count markers; `fixed_width` does."""

    vocab: TokenTable
    embedding: Embedding | None
    max_line_bytes: int
    splitting: Splitting
    adds_bos: bool
    adds_eos: bool
    truncate_at: int | None
    discard_over: int | None
    fixed_width: int | None
    max_utterances: int | None

    @property
    def markers(self) -> int:
        """How many markers frame each sequence."""
        return self.adds_bos + self.adds_eos

    @property
    def is_nested(self) -> bool:
        """Whether a line holds several utterances."""
        return self.splitting.utterance_delimiter is not None

    def load(self, store: Store) -> TextColumn:
        arrays = store.load(
            self.files,
            ["text", *astuple(self.splitting), self.max_line_bytes],
            lambda: encode_text(
                read_line_blocks(self.files, self.max_line_bytes), self.splitting, store.threads
            ),
        )
        return _text_column(self, arrays)


@dataclass(frozen=True, eq=False)
class Utterances:
    """Which sequences make up each example."""

    firsts: Array
    counts: Array
    filler: int  # the code that evens out one example's utterances
    filled_lengths: Array  # how far it fills them


@dataclass(frozen=True, kw_only=True, eq=False)
class TextColumn(Column):
    """Sequences of codes. `words` spells each code and `ids` gives its vocabulary id."""

    source: TextSource
    codes: Sequences
    words: Any
    ids: Array
    utterances: Utterances | None


def _text_column(source: TextSource, arrays: dict[str, Array]) -> TextColumn:
    vocab, words, stored_lengths = source.vocab, stored_words(arrays), arrays["lengths"]
    ids = vocab.ids_of_words(words)
    if len(ids) and (ids == vocab.unk_token_id).all():
        warnings.warn(
            f"No token of {source} is in {printable(vocab.filename)}. A vocabulary file holds one "
            "token a line and nothing else; check also the dataset's delimiter.",
            stacklevel=2,
        )
    # Codes past the corpus's own words stand for what a batch adds to them.
    added = {"pad": "", "bos": vocab.bos_token, "eos": vocab.eos_token, "filler": vocab.pad_token}
    added_ids = [vocab.pad_token_id, vocab.bos_token_id, vocab.eos_token_id, vocab.pad_token_id]
    code = {role: len(words) + place for place, role in enumerate(added)}
    added_words = pa.array([word.encode() for word in added.values()], words.type)

    limit = source.truncate_at
    kept_lengths = (
        stored_lengths if limit is None else np.minimum(stored_lengths, min(limit, 2**30))
    )
    codes = Sequences(
        arrays["codes"],
        offsets_of(stored_lengths),
        kept_lengths + np.int32(source.markers),
        pad=code["pad"],
        first=code["bos"] if source.adds_bos else None,
        last=code["eos"] if source.adds_eos else None,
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
    rejected = {}
    if limit is not None:
        cut[source.reason("max_seq_length")] = longest > limit
    if source.discard_over is not None:
        rejected[source.reason("max_seq_length")] = lengths > source.discard_over + source.markers
    return TextColumn(
        source=source,
        kind=Kind.NESTED if source.is_nested else Kind.SEQUENCE,
        size=len(lengths),
        lengths=lengths,
        fixed_width=fixed_width,
        rejected=rejected,
        cut=cut,
        codes=codes,
        words=pa.concat_arrays([words, added_words]),
        ids=np.append(ids, added_ids).astype(np.min_scalar_type(vocab.size)),  # stays in the cache
        utterances=utterances,
    )
