"""The source of tagged words: a text source whose tokens know their word and its tag."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.columns import Column
from tfseq.corpus.text import TextColumn, TokenField
from tfseq.errors import DataError, printable, quoted
from tfseq.io.files import File
from tfseq.sources.scalars.labels import ClassSource, numbers_first, read_classes, write_classes
from tfseq.sources.tables.cells import Cells, Examples, list_items, string_bytes, strings_of
from tfseq.sources.tables.origins import Arrays
from tfseq.sources.tags.windows import Windows
from tfseq.sources.text.composed import ComposedText
from tfseq.sources.text.tokenizers import ByteTokenizer, Tokenizer
from tfseq.store.cache import Entries, Store
from tfseq.warning_log import warn

TAG_IDS = "tag_ids"
TAG_WEIGHTS = "tag_weights"
WORD_IDS = "word_ids"

_NO_WORD = -1
_LOSES_WORDS = "loses_words"  # the stored mask of the examples in which a word gives no token

# Raise it when the same words and tags come to give other arrays.
_RULES_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class TagSource(ComposedText, ClassSource):
    """A dataset whose examples are lists of words, with a tag for each."""

    columns: tuple[str, ...]
    tags_all_subwords: bool
    windows: Windows | None
    class_names: tuple[str, ...] = ()  # `load` settles them before anything is encoded
    has_tags: bool = True  # False where an encoder is given words alone

    @property
    def token_fields(self) -> Mapping[str, TokenField]:
        stored_as = np.min_scalar_type(len(self.class_names)).name
        fields = {TAG_IDS: TokenField(stored_as, "int32")} if self.has_tags else {}
        return fields | {
            TAG_WEIGHTS: TokenField("uint8", "float32"),
            WORD_IDS: TokenField("int32", "int32", _NO_WORD, _NO_WORD, _NO_WORD),
        }

    @property
    def recipe(self) -> list[object]:
        windows = self.windows and [astuple(self.windows), self.opening, self.closing]
        own = [self.class_names, self.tags_all_subwords, windows]
        return ["tags", _RULES_VERSION, *own, *super().recipe]

    def load(self, store: Store) -> TextColumn:
        entries = self.origin.open(store)
        column = replace(self, class_names=self._classes(entries)).load_encoded(entries)
        if (loses_words := column.cut[self.hparam_path("tokenizer")]).any():
            first = np.flatnonzero(loses_words)[:1]
            where = column.locations.names(first)[0] if column.locations else f"index {first[0]}"
            warn(
                f"In {int(loses_words.sum())} examples of {self}, the first at {printable(where)}, "
                "the tokenizer makes no token of a word, so that word's tag is neither learnt nor "
                "predicted. 'preprocess' can replace such words."
            )
        return column

    def column_of(self, arrays: Arrays, words: pa.Array | None = None) -> TextColumn:
        column = super().column_of(arrays, words)
        cut = {**column.cut, self.hparam_path("tokenizer"): arrays[_LOSES_WORDS]}
        return replace(column, cut=cut, metadata={"class_names": list(self.class_names)})

    def encode(self, block: Examples) -> Arrays:
        cells = Cells.of(block)
        words, word_counts = list_items(cells.values)
        ids, token_counts = self._tokens(words, word_counts, cells)
        example_of_word, word_numbers = expand_runs(word_counts)
        word, subword = expand_runs(token_counts)  # these have an entry for each token
        lengths = np.diff(offsets_of(token_counts)[offsets_of(word_counts)])

        weights = np.ones(len(ids), bool) if self.tags_all_subwords else subword == 0
        fields = {TAG_WEIGHTS: weights, WORD_IDS: word_numbers[word]}
        if self.has_tags:
            tags = self._tag_ids(cells, word_counts)[word]
            fields[TAG_IDS] = np.where(subword == 0, tags, self._continuations[tags])

        if self.windows:
            laid = self.windows.lay_out(lengths, self.markers)
            ids, lengths = (
                laid.spread(ids[laid.tokens], [*self.closing, *self.opening]),
                laid.lengths,
            )
            fields = {name: values[laid.tokens] for name, values in fields.items()}
            fields[TAG_WEIGHTS] &= laid.is_chosen
            for name, field in self.token_fields.items():
                fields[name] = laid.spread(fields[name], [field.closing] * self.markers)
        if self.has_tags:
            fields[TAG_IDS] = np.where(fields[TAG_WEIGHTS], fields[TAG_IDS], 0)
        lost_words = np.bincount(example_of_word[token_counts == 0], minlength=len(cells))
        return {"ids": ids, "lengths": lengths, _LOSES_WORDS: lost_words > 0, **fields}

    def save_classes(
        self, column: Column, is_train: Array, name_examples: Callable[[Array], list[str]]
    ) -> None:
        if not (self.lacks_classes and self.class_names):
            return
        assert isinstance(self.classes, File)
        assert isinstance(column, TextColumn)
        ids, fields = column.ids, column.fields
        example, step = expand_runs(ids.lengths - self.adds_bos - self.adds_eos)
        places = ids.offsets[example] + step
        is_tagged = fields[TAG_WEIGHTS].values[places] > 0
        example, tags = example[is_tagged], fields[TAG_IDS].values[places[is_tagged]]
        is_unseen = ~np.isin(tags, tags[is_train[example]])
        if is_unseen.any():
            first = np.flatnonzero(is_unseen)[:1]
            raise DataError(
                f"{printable(name_examples(example[first])[0])}: no example of train has the tag "
                f"{quoted(self.class_names[tags[first[0]]])}. List all classes in "
                f"'{self.hparam_path('classes')}': {quoted(list(self.class_names), 2000)}"
            )
        write_classes(self.classes, self.class_names)

    @property
    def _dtypes(self) -> dict[str, str]:
        return super()._dtypes | {_LOSES_WORDS: "bool"}

    def _classes(self, entries: Entries) -> tuple[str, ...]:
        """Return the listed or saved classes. Without either, read the files for theirs."""
        if not isinstance(self.classes, File):
            return tuple(self.classes)
        if not self.lacks_classes:
            return tuple(read_classes(self.classes))

        def distinct_tags(block: Examples) -> Arrays:
            tags = pc.utf8_trim_whitespace(Cells.of(block).others[0].flatten())
            return dict(zip(("bytes", "sizes"), string_bytes(pc.unique(tags)), strict=True))

        empty: Arrays = {"bytes": np.zeros(0, np.uint8), "sizes": np.zeros(0, np.int64)}
        arrays = self.origin.load_each(entries, ["tag names"], distinct_tags, empty)
        found = set(strings_of(arrays["bytes"], arrays["sizes"]).to_pylist()) - {""}
        return tuple(sorted(found, key=numbers_first))

    def aligned(self, column: Column, others: Mapping[str, Column]) -> Column:
        # Only now is it sure that the files are sound. Classes of faulty ones must not stay.
        if self.saves_classes and self.lacks_classes and self.class_names:
            assert isinstance(self.classes, File)
            write_classes(self.classes, self.class_names)
        return column

    def _tokens(self, words: pa.Array, word_counts: Array, cells: Cells) -> tuple[Array, Array]:
        """Return the ids of all words end to end, and the number of them for each word."""
        encoded = words.dictionary_encode()
        distinct = [self.splitting.normalised(word) for word in encoded.dictionary.to_pylist()]
        tokenizer = self.vocab.tokenizer
        if tokenizer is None:
            words = pa.array(distinct, pa.large_string()).take(encoded.indices)
            return self.ids_of_words(words, word_counts, cells), np.ones(len(words), np.int64)
        try:
            if isinstance(tokenizer, ByteTokenizer):  # there a blank in front would get the tag
                distinct = [word and f"{word} " for word in distinct]
            elif self._needs_blanks:
                special = self._special_tokens
                distinct = [w if w[:1] in ("", " ") or w in special else f" {w}" for w in distinct]
            ids, counts = tokenizer.encode(pa.array(distinct, pa.large_string()))
        except Exception as error:  # the tokenizers library raises nothing more specific
            raise cells.error(0, f"the tokenizer fails here or soon after: {error!r}") from error
        ids_of_word = pa.LargeListArray.from_arrays(offsets_of(counts), ids)
        flat, counts = list_items(ids_of_word.take(encoded.indices))
        return np.asarray(flat), counts

    @cached_property
    def _special_tokens(self) -> set[str]:
        return set(self.vocab.special_tokens)

    @cached_property
    def _needs_blanks(self) -> bool:
        assert self.vocab.tokenizer is not None
        return _keeps_blanks(self.vocab.tokenizer)

    @cached_property
    def _id_of_tag(self) -> dict[str, int]:
        """A tag may also be the number of its class, as in Hugging Face's data sets."""
        names = self.class_names
        by_name = {name: number for number, name in enumerate(names)}
        if isinstance(self.classes, File) or any(name.isdigit() for name in names):
            return by_name
        return {str(number): number for number in range(len(names))} | by_name

    @cached_property
    def _continuations(self) -> Array:
        """For each class, that of a word's later subwords. They begin no entity."""
        id_of = self._id_of_tag
        later = [
            id_of.get(f"I-{name[2:]}", number) if name.startswith("B-") else number
            for number, name in enumerate(self.class_names)
        ]
        return np.array(later, np.int64)

    def _tag_ids(self, cells: Cells, word_counts: Array) -> Array:
        """Return the id of each word's tag."""
        tags, tag_counts = list_items(cells.others[0])
        if (differs := tag_counts != word_counts).any():
            index = int(differs.argmax())
            problem = f"has {word_counts[index]} words but {tag_counts[index]} tags"
            raise cells.error(index, f"{problem}; each word needs one")
        encoded = pc.utf8_trim_whitespace(tags).dictionary_encode()
        ids = np.array(
            [self._id_of_tag.get(tag, -1) for tag in encoded.dictionary.to_pylist()], int
        )
        ids = ids[np.asarray(encoded.indices)]
        if (is_unknown := ids < 0).any():
            place = int(is_unknown.argmax())
            where = f"'{self.hparam_path('classes')}'"
            raise cells.error(
                int(np.searchsorted(offsets_of(word_counts), place, "right")) - 1,
                f"the tag {quoted(tags[place].as_py())} of "
                f"{quoted(cells.values.flatten()[place].as_py())} is not among those of "
                f"{self.classes if isinstance(self.classes, File) else where}: "
                f"{quoted(list(self.class_names), 200)}",
            )
        return ids


def joined_words(cells: Cells, separator: pa.Scalar) -> pa.Array:
    """Return each example's words as one string, without their tags."""
    return pc.binary_join(cells.values, separator)


def _keeps_blanks(tokenizer: Tokenizer) -> bool:
    """True if a word within a text gives other tokens than it does alone, as in GPT-2."""
    pieces = (piece for i, piece in enumerate(tokenizer.pieces) if i not in tokenizer.special_ids)
    word = next((piece for piece in pieces if piece.isascii() and piece.isalpha()), "a")
    ids, counts = tokenizer.encode(pa.array([word, f"{word} {word}"], pa.large_string()))
    alone, within = ids[: counts[0]].tolist(), ids[counts[0] :].tolist()
    return within != alone + alone
