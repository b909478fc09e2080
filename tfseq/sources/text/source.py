"""The source of a text dataset, which loads the text into a column of ids and codes.

A source that makes ids in another way, or has a further value for each token, is a subclass:

    @dataclass(frozen=True, kw_only=True, eq=False)
    class Answers(TextSource):
        @property
        def token_fields(self):
            return {LABEL_WEIGHTS: TokenField("uint8", "float32", closing=1)}

        @property
        def recipe(self):
            return ["answers", *super().recipe]

        def encode(self, block):
            return {"ids": ..., "lengths": ..., LABEL_WEIGHTS: ...}

It then has all of text's batch keys, and one for each field. Fields are cached and mapped with the
ids, and are cut, chunked, packed and padded with them. If the source is made with
`drops_unlabelled="train_on"`, examples without a label are dropped and counted under that hparam.
A field that needs another dataset can be added to the column's `fields` in `Source.aligned`.
"""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of, run_maxima
from tfseq.corpus.columns import Column, Kind, Sequences
from tfseq.corpus.text import FieldValues, TextColumn, TokenField, Utterances
from tfseq.errors import printable, quoted
from tfseq.hparams.section import Section
from tfseq.io.files import absolute_path
from tfseq.sources.tables.cells import Examples
from tfseq.sources.tables.origins import Arrays, Origin, StringSource
from tfseq.sources.text.embedding import Embedding
from tfseq.sources.text.encoding import WordCoder, look_up_ids, stored_words
from tfseq.sources.text.inner_markers import between_markers, parts_of
from tfseq.sources.text.splitting import Splitting
from tfseq.sources.text.tokenizers import encode_subwords
from tfseq.sources.text.vocab import TokenTable
from tfseq.store.cache import Entries, Store
from tfseq.store.cache_file import Pieces
from tfseq.warning_log import warn

# The codes after those of a column's own words stand for what a batch adds to the text. Padding is
# spelt "". The filler evens out the utterances of one example, and is spelt as the pad token.
_ADDED_WORDS = ("pad", "bos", "eos", "filler")

# So many unknown words are searched for a spelling that the vocabulary would know.
_SAMPLED_WORDS = 2000
# So many sequences are searched for markers of their own.
_SAMPLED_SEQUENCES = 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class TextSource(StringSource):
    """A dataset whose examples are sequences of tokens, or several such utterances each."""

    vocab: TokenTable
    embedding: Embedding | None
    splitting: Splitting
    opening: tuple[int, ...]  # The ids of the markers before each sequence.
    closing: tuple[int, ...]  # The ids of the markers after it.
    processing: Section  # The hparams that chose the markers, which may be another dataset's.
    is_alone: bool  # True if it is the only dataset, as a language model's text is.
    refuses_unknown: bool  # True if an unknown word is an error.
    truncate_at: int | None  # The most tokens in a sequence. Markers do not count.
    max_utterances: int | None

    @property
    def adds_bos(self) -> bool:
        """True if a marker opens each sequence."""
        return bool(self.opening)

    @property
    def adds_eos(self) -> bool:
        """True if a marker closes each sequence."""
        return bool(self.closing)

    @property
    def markers(self) -> int:
        """The number of markers around each sequence."""
        return len(self.opening) + len(self.closing)

    @property
    def is_nested(self) -> bool:
        """True if a line holds several utterances."""
        return self.splitting.utterance_delimiter is not None

    @property
    def kind(self) -> Kind:
        return Kind.NESTED if self.is_nested else Kind.SEQUENCE

    @cached_property
    def label_warning(self) -> str | None:
        """The warning for those who ask for `label_ids`, if these lack each text's first token."""
        if self.opening:
            return None
        # A language model may do without: by choice, or like GPT-2, which has no markers at all.
        tokenizer = self.vocab.tokenizer
        has_no_markers = tokenizer is not None and not (tokenizer.opening or tokenizer.closing)
        if self.is_alone and (has_no_markers or not self.processing["bos_token"]):
            return None
        return (
            f"{self} has no opening marker, so the first token of each text is never in "
            f"{quoted(self.key('label_ids'))}. Set {self.processing.name('bos_token')} to "
            f"{marker_choices(self.vocab)}, from which decoding starts. If the model shifts its "
            f"labels itself, give it {quoted(self.key('text_ids'))}."
        )

    @cached_property
    def end_warning(self) -> str | None:
        """The warning for where texts need an end, if the tokenizer leaves out the one wanted."""
        if self.closing or not self.processing["eos_token"]:
            return None
        return (
            f"The tokenizer of {self} adds no closing marker, so a model cannot learn where a text "
            f"ends. Set {self.processing.name('eos_token')} to {marker_choices(self.vocab)}, or "
            "to '' for none."
        )

    @property
    def token_fields(self) -> Mapping[str, TokenField]:
        """What `encode` gives for each token beside its id, by the suffix of the batch key."""
        return {}

    @property
    def recipe(self) -> list[object]:
        """What `encode` depends on besides the origin, as JSON. It names the cache entry."""
        assert self.vocab.tokenizer is not None
        version = self.vocab.tokenizer.version
        return ["subwords", version, self.id_dtype.__name__, *self.splitting.recipe]

    @property
    def id_dtype(self) -> type[np.uint16 | np.int32]:
        """The dtype of stored ids. It leaves room for the added words, since ids may be codes."""
        return np.uint16 if self.vocab.size + len(_ADDED_WORDS) <= 1 << 16 else np.int32

    def encode(self, block: Examples) -> Arrays:
        """Turn a block into flat arrays, of any integer dtype. Several threads may call this.

        They are `ids` and each of the `token_fields`, without markers and uncut, and the `lengths`
        of the examples. A source that truncates by a rule of its own does so here. It then adds
        `uncut_lengths` for the report, and `truncate_at` to its `recipe`.
        """
        assert self.vocab.tokenizer is not None
        return encode_subwords(self.vocab.tokenizer, self.splitting, self.id_dtype, block)

    def column_of_block(self, block: Examples) -> TextColumn:
        """Encode one block without the store, as an encoder does."""
        arrays = self._narrowed(self.encode(block))
        if self._has_inner_markers:
            pieces = list(self._with_inner_markers(arrays))
            for name in ("ids", *self.token_fields):
                arrays[name] = np.concatenate([piece for key, piece in pieces if key == name])
        return self.column_of(arrays | {"codes": arrays["ids"], "is_null": np.zeros(0, bool)})

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        if self.drops_unlabelled is None:
            return column
        assert isinstance(column, TextColumn)  # Only now is it sure where each example is cut.
        return column.without_unlabelled(self.hparam_path(self.drops_unlabelled))

    def load_encoded(self, entries: Entries) -> TextColumn:
        """Load what `encode` gives. The ids serve as codes too, with the vocabulary as words."""
        dtypes = self._dtypes
        empty = {name: np.zeros(0, dtype) for name, dtype in dtypes.items()}
        arrays = self.origin.load_each(
            entries, self.recipe, lambda block: self._narrowed(self.encode(block)), empty
        )
        if self.refuses_unknown and self.vocab.unk_token_id is not None:
            self._refuse_first(arrays, arrays["ids"] == self.vocab.unk_token_id, "some of the text")
        self._warn_of_doubled_markers(arrays)
        if self._has_inner_markers:
            markers = (self.opening[1:], self.closing[:-1])
            recipe: list[object] = [self.recipe, self.origin.recipe, markers, self.truncate_at]
            if self.truncates_left:
                recipe.append("left")
            whole = arrays
            arrays = whole | entries.load(recipe, lambda: self._with_inner_markers(whole))
        return self.column_of(arrays | {"codes": arrays["ids"]})

    def load(self, store: Store) -> TextColumn:
        entries = self.origin.open(store)
        if self.vocab.tokenizer:
            return self.load_encoded(entries)
        arrays = load_codes(self.origin, entries, self.splitting, store.threads)
        words = stored_words(arrays)
        arrays = arrays | self._load_ids(entries, arrays, words)
        self._warn_of_doubled_markers(arrays)
        return self.column_of(arrays, words)

    def _load_ids(self, entries: Entries, arrays: Arrays, words: pa.Array) -> Arrays:
        """Load `ids`. They are stored apart, so that a new vocabulary does not reread the text."""
        codes = arrays["codes"]
        id_of_code = self.vocab.ids_of_words(words)
        if self.refuses_unknown:
            is_unknown = id_of_code == self.vocab.token_to_id_map_py.unknown
            if is_unknown.any():
                code = int(is_unknown.argmax())  # Codes are in order of first appearance.
                self._refuse_first(arrays, codes == code, quoted(words[code].as_py().decode()))
        _warn_of_unknown_words(str(self), words, id_of_code, self.vocab)
        id_of_code = id_of_code.astype(self.id_dtype)
        vocab_path = absolute_path(self.vocab.filename)
        recipe = [self.splitting.recipe, self.origin.recipe, vocab_path, self.vocab.special_tokens]
        version = hashlib.sha256(id_of_code.data).hexdigest()
        return entries.load(recipe, lambda: look_up_ids(codes, id_of_code), version=version)

    @property
    def _dtypes(self) -> dict[str, str]:
        """The dtype in which each array that `encode` may give is stored."""
        fields = {name: field.stored_as for name, field in self.token_fields.items()}
        counts = dict.fromkeys(("lengths", "utterances", "uncut_lengths"), "int32")
        return {"ids": self.id_dtype.__name__} | fields | counts

    def _narrowed(self, arrays: Arrays) -> Arrays:
        dtypes = self._dtypes
        return {name: array.astype(dtypes[name], copy=False) for name, array in arrays.items()}

    @property
    def _has_inner_markers(self) -> bool:
        return len(self.opening) > 1 or len(self.closing) > 1

    def _with_inner_markers(self, arrays: Arrays) -> Pieces:
        """Yield the ids and the fields, truncated, and with all markers but the outermost."""
        before, after = self.opening[1:], self.closing[:-1]
        markers = {"ids": (before, after)}
        for name, field in self.token_fields.items():
            markers[name] = ((field.opening,) * len(before), (field.closing,) * len(after))
        kept = self._truncated(arrays["lengths"])
        bounds = offsets_of(arrays["lengths"])
        starts = bounds[1:] - kept if self.truncates_left else bounds[:-1]
        for part in parts_of(kept):
            for name, sides in markers.items():
                yield name, between_markers(arrays[name], starts[part], kept[part], *sides)

    def _refuse_first(self, arrays: Arrays, is_unknown: Array, what: str) -> None:
        """Raise an error at the line of the first token that `is_unknown`, if there is one."""
        if not is_unknown.any():
            return
        example = np.searchsorted(offsets_of(arrays["lengths"]), is_unknown.argmax(), "right") - 1
        if self.is_nested:  # So far it is the number of an utterance.
            example = np.searchsorted(offsets_of(arrays["utterances"]), example, "right") - 1
        problem = (
            f"{what} is not in {printable(self.vocab.filename)}, and 'unk_token' is ''. Add it "
            "there, or set 'unk_token' to the token that stands for unknown words."
        )
        raise self.origin.error(arrays, int(example), problem)

    def _warn_of_doubled_markers(self, arrays: Arrays) -> None:
        """Warn if the first texts already hold the markers that are put around them."""
        lengths = arrays["lengths"][:_SAMPLED_SEQUENCES]
        bounds = offsets_of(lengths)
        sides = (
            ("bos_token", "start", self.opening[:1], bounds[:-1]),
            ("eos_token", "end", self.closing[-1:], bounds[1:] - 1),
        )
        for key, verb, marker, places in sides:
            if marker and (arrays["ids"][places[lengths > 0]] == marker[0]).any():
                token = self.vocab.words()[marker[0]].as_py().decode()
                warn(
                    f"Texts of {self} already {verb} with {quoted(token)}, and get it a second "
                    f"time. Remove it from them, or set {self.processing.name(key)} to ''."
                )

    def column_of(self, arrays: Arrays, words: pa.Array | None = None) -> TextColumn:
        """Make the column from the loaded arrays. `words` spells their `codes`, unless ids do."""
        if (
            self.origin.ends_in_plain_line
            and self.discard_under is None
            and self.preprocess is None
        ):
            _warn_of_blank_end(str(self), arrays["utterances" if self.is_nested else "lengths"])
        vocab = self.vocab
        words = self._words_of_ids if words is None else self._with_added_words(words)
        first_added = len(words) - len(_ADDED_WORDS)
        code_of = {role: code for code, role in enumerate(_ADDED_WORDS, first_added)}
        codes = replace(
            self._stored(arrays["codes"], arrays["lengths"]),
            pad=code_of["pad"],
            first=code_of["bos"] if self.adds_bos else None,
            last=code_of["eos"] if self.adds_eos else None,
        )
        ids = replace(
            codes,
            values=arrays["ids"],
            pad=vocab.pad_token_id,
            first=vocab.bos_token_id if self.adds_bos else None,
            last=vocab.eos_token_id if self.adds_eos else None,
        )

        lengths = codes.lengths  # These are truncated, and count the markers.
        token_counts = arrays["lengths"]  # These are as in the file.
        if len(arrays.get("uncut_lengths", ())):
            token_counts = arrays["uncut_lengths"]
        fixed_width = self.fixed_width
        utterances = None
        cut: Arrays = {}
        if self.is_nested:
            # An example is as long as the longest of the utterances that it keeps.
            counts = arrays["utterances"]
            bounds = offsets_of(counts)
            if self.max_utterances is not None:
                cut[self.hparam_path("max_utterance_cnt")] = counts > self.max_utterances
                counts = np.minimum(counts, min(self.max_utterances, 2**30))  # It must fit int32.
            is_kept = np.arange(len(lengths)) < np.repeat(bounds[:-1] + counts, np.diff(bounds))
            token_counts = run_maxima(np.where(is_kept, token_counts, 0), bounds)
            lengths = run_maxima(np.where(is_kept, lengths, 0), bounds)
            filled_lengths = lengths
            if self.truncate_at is not None:  # Then all utterances are filled up to the limit.
                fixed_width = fixed_width or self.truncate_at + self.markers
                filled_lengths = np.broadcast_to(self.truncate_at + self.markers, lengths.shape)
            utterances = Utterances(bounds[:-1], counts, code_of["filler"], filled_lengths)
        if self.truncate_at is not None:
            cut[self.hparam_path("max_seq_length")] = token_counts > self.truncate_at

        return TextColumn(
            source=self,
            size=len(lengths),
            lengths=lengths,
            depths=utterances.counts if utterances else None,
            fixed_width=fixed_width,
            keys=self.origin.keys(arrays),
            locations=self.origin.locations(arrays),
            rejected=self.nulls(arrays) | self.rejected_by_length(lengths),
            cut=cut,
            unknown_id=vocab.unk_token_id,
            codes=codes,
            words=words,
            ids=ids,
            utterances=utterances,
            fields={name: FieldValues(f, arrays[name]) for name, f in self.token_fields.items()},
        )

    # An encoder makes a column at every call, so what all columns share is made once.
    @cached_property
    def _words_of_ids(self) -> pa.Array:
        return self._with_added_words(self.vocab.words())

    @cached_property
    def _added_words(self) -> pa.Array:
        spellings = ("", self.vocab.bos_token, self.vocab.eos_token, self.vocab.pad_token)
        return pa.array([(word or "").encode() for word in spellings], pa.large_binary())

    def _with_added_words(self, words: pa.Array) -> pa.Array:
        return pa.concat_arrays([words, self._added_words])

    def _truncated(self, lengths: Array) -> Array:
        return lengths if self.truncate_at is None else np.minimum(lengths, self.truncate_at)

    def _stored(self, values: Array, lengths: Array) -> Sequences:
        """Return the sequences in `values`, with these lengths before truncation."""
        kept = self._truncated(lengths)
        marked = kept + np.int32(self.markers)
        if self._has_inner_markers:  # They are stored truncated.
            return Sequences(values, offsets_of(marked - (self.adds_bos + self.adds_eos)), marked)
        sequences = Sequences(values, offsets_of(lengths), marked)
        return sequences.starting_later(lengths - kept) if self.truncates_left else sequences


def load_codes(origin: Origin, entries: Entries, splitting: Splitting, threads: int) -> Arrays:
    """Return the arrays that a `WordCoder` makes of a text, from the store if it has them."""
    coder = WordCoder(splitting, threads)
    return origin.load_blocks(entries, ["text", *splitting.recipe], coder.encode, coder.begin)


def marker_choices(vocab: TokenTable) -> str:
    """Return a phrase for messages, which names some tokens that could serve as a marker."""
    tokens = [token for token in vocab.special_tokens if token != vocab.unk_token]
    if vocab.tokenizer is None or not tokens:
        return f"a token such as {quoted(vocab.bos_token)}" if vocab.bos_token else "a listed token"
    return "a token such as " + " or ".join(map(quoted, tokens[:2]))


def _warn_of_unknown_words(dataset: str, words: pa.Array, ids: Array, vocab: TokenTable) -> None:
    """Warn if words seem to be unknown through a slip in the hparams or the vocabulary file.

    `words` are the dataset's distinct words as bytes, and `ids` are their ids.
    """
    unknown = np.flatnonzero(ids == vocab.unk_token_id)
    if len(ids) and len(unknown) == len(ids):
        message = (
            f"No token of {dataset} is in {printable(vocab.filename)}. A vocabulary file "
            "holds one token a line and nothing else; check also the dataset's delimiter."
        )
        warn(message)
        return
    known = vocab.token_to_id_map_py
    for word in map(bytes.decode, words.take(unknown[:_SAMPLED_WORDS]).to_pylist()):
        forms = [form for form in ("NFC", "NFD") if unicodedata.normalize(form, word) in known]
        if forms and word not in known:
            advice = f"Set 'unicode_normalization' to '{forms[0]}'"
        elif len(parts := word.split()) > 1 and all(part in known for part in parts):
            advice = "A 'delimiter' of None splits at any whitespace"
        else:
            continue
        message = f"{quoted(word)} in {dataset} is unknown only by how it is written. {advice}."
        warn(message)
        return


def _warn_of_blank_end(dataset: str, line_lengths: Array) -> None:
    """Warn if the last line has no tokens, which is seldom meant as an example."""
    if len(line_lengths) and line_lengths[-1] == 0:
        message = (
            f"{dataset} ends in a blank line, which is an example without tokens. Remove it, or "
            "set 'min_seq_length': 1 drops all such examples, and 0 keeps them."
        )
        warn(message)
