"""What the sources share that put a text together from several strings: pairs, and tagged words."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.text import TextColumn
from tfseq.errors import printable, quoted
from tfseq.sources.tables.cells import Cells, Examples, string_bytes
from tfseq.sources.tables.origins import Origin
from tfseq.sources.text.source import TextSource
from tfseq.store.cache import Entries, Store


@dataclass(frozen=True, kw_only=True, eq=False)
class ComposedText(TextSource):
    """A text source whose `encode` makes the ids, even where the vocabulary is a list of words."""

    @property
    def recipe(self) -> list[object]:
        if self.vocab.tokenizer:
            return super().recipe
        data, sizes = string_bytes(self.vocab.words())
        version = hashlib.sha256(data.tobytes() + sizes.tobytes()).hexdigest()
        unknown = (self.vocab.unk_token_id, self.refuses_unknown)
        return ["words", version, *unknown, *self.splitting.recipe]

    def load(self, store: Store) -> TextColumn:
        return self.load_encoded(self.origin.open(store))

    def ids_of_words(self, words: pa.Array, counts: Array, cells: Cells) -> Array:
        """Look up words in the vocabulary. `counts` says how many each of the cells has."""
        distinct = words.dictionary_encode()
        id_of = self.vocab.token_to_id_map_py
        ids = np.array([id_of[word] for word in distinct.dictionary.to_pylist()], np.int32)
        ids = ids[np.asarray(distinct.indices)]
        if self.refuses_unknown and (is_unknown := ids == id_of.unknown).any():
            place = int(is_unknown.argmax())
            raise cells.error(
                int(np.searchsorted(offsets_of(counts), place, "right")) - 1,
                f"{quoted(words[place].as_py())} is not in {printable(self.vocab.filename)}, and "
                "'unk_token' is ''. Add it there, or set 'unk_token' to the token that stands for "
                "unknown words.",
            )
        return ids


@dataclass(frozen=True, kw_only=True, eq=False)
class JoinedText(Origin):
    """Another origin with each example as one string, for counting words or comparing texts."""

    parts: Origin
    join: Callable[[Cells, pa.Scalar], pa.Array]
    separator: str

    @classmethod
    def of(
        cls, parts: Origin, join: Callable[[Cells, pa.Scalar], pa.Array], separator: str
    ) -> "JoinedText":
        """`join` makes the strings of a block, given the separator."""
        return cls(
            files=parts.files, is_keyed=parts.is_keyed, parts=parts, join=join, separator=separator
        )

    @property
    def recipe(self) -> list[object]:
        return [self.join.__name__, self.separator, *self.parts.recipe]

    @property
    def unit(self) -> str:
        return self.parts.unit

    def open(self, store: Store) -> Entries:
        return self.parts.open(store)

    def finish(self) -> None:
        self.parts.finish()

    def blocks(self) -> Iterator[Examples]:
        separator = pa.scalar(self.separator, pa.large_string())
        for cells in map(Cells.of, self.parts.preprocessed_blocks(processes=1)):
            yield replace(cells, values=self.join(cells, separator), others=())
