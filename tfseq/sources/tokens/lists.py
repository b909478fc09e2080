"""Token ids that come as lists, perhaps with a second list that says which are labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, expand_runs, offsets_of
from tfseq.corpus.text import LABEL_WEIGHTS, TextColumn, TokenField
from tfseq.errors import DataError
from tfseq.sources.tables.cells import Cells, Examples, list_items
from tfseq.sources.tables.origins import Arrays
from tfseq.sources.tables.preprocess import IS_DROPPED
from tfseq.sources.text.source import TextSource
from tfseq.sources.tokens.documents import first_outside, pieces_of, split_after
from tfseq.store.cache import Store
from tfseq.warning_log import warn

LABELS_KEY = "labels_column"
MASK_KEY = "mask_column"

_NO_LABEL = -100  # as PyTorch's losses and Hugging Face have it


@dataclass(frozen=True, kw_only=True, eq=False)
class IdSource(TextSource):
    """A dataset whose examples are lists of ids."""

    holds_ids: ClassVar[bool] = True

    split_at: int | None  # The id that ends a document.
    weights_key: str | None = None  # The hparam that names the second column, if there is one.

    @property
    def label_warning(self) -> str | None:
        return None  # Ready ids have their markers.

    @property
    def token_fields(self) -> Mapping[str, TokenField]:
        if self.weights_key is None:
            return {}
        return {LABEL_WEIGHTS: TokenField("uint8", "float32", closing=1)}

    @property
    def recipe(self) -> list[object]:
        return ["token ids", self.vocab.size, self.weights_key]

    def load(self, store: Store) -> TextColumn:
        return self.load_encoded(self.origin.open(store))

    def encode(self, block: Examples) -> Arrays:
        assert isinstance(block, Cells)
        columns = block.columns
        if block.is_null is not None:  # A row that is left out may still have one of its lists.
            columns = tuple(pc.if_else(block.is_null, None, lists) for lists in columns)
        items, lengths = list_items(columns[0])
        ids = np.asarray(items)
        if (place := first_outside(ids, self.vocab.size)) is not None:
            raise _error_at(block, lengths, place, self.no_id(int(ids[place])))
        arrays = {"ids": ids, "lengths": lengths}
        if self.weights_key is not None:
            arrays[LABEL_WEIGHTS] = self._weights(block, columns[1], ids, lengths)
        return arrays

    def no_id(self, number: int) -> str:
        """Return what errors say of a number that is outside the vocabulary."""
        return f"{number} is no id of a vocabulary of size {self.vocab.size}"

    def warn_if_unsplit(self, end_places: Array) -> None:
        """Warn if `split_at_id` was found nowhere."""
        if not len(end_places):
            warn(
                f"The id {self.split_at} is nowhere in {self}, so nothing is split. Check "
                f"'{self.hparam_path('split_at_id')}'."
            )

    def _weights(self, block: Cells, lists: pa.Array, ids: Array, lengths: Array) -> Array:
        """Return for each id whether the second column makes it a label."""
        hparam = f"'{self.hparam_path(str(self.weights_key))}'"
        items, counts = list_items(lists)
        if (counts != lengths).any():
            row = int((counts != lengths).argmax())
            raise block.error(row, f"there are {lengths[row]} ids, but {hparam} has {counts[row]}")
        values = np.asarray(items)
        if self.weights_key == MASK_KEY:
            is_label = values == 1
            is_wrong = ~is_label & (values != 0) & (values != _NO_LABEL)
            wanted = "1 for a label and 0 for none"
        else:
            is_label = values != _NO_LABEL
            is_wrong = is_label & (values != ids)
            wanted = (
                f"the id itself or {_NO_LABEL}, unshifted. A mask goes in '{MASK_KEY}', and a "
                "target text in a dataset of its own"
            )
        if is_wrong.any():
            place = int(is_wrong.argmax())
            found = f"{hparam} has {values[place]} for the id {ids[place]}"
            raise _error_at(block, lengths, place, f"{found}, but must have {wanted}")
        return is_label

    def column_of(self, arrays: Arrays, words: pa.Array | None = None) -> TextColumn:
        return super().column_of(arrays if self.split_at is None else self._split(arrays), words)

    def _split(self, arrays: Arrays) -> Arrays:
        """Return the arrays with an example for each document, which keeps its row's place."""
        found = [np.flatnonzero(ids == self.split_at) + at for at, ids in pieces_of(arrays["ids"])]
        end_places = np.concatenate([np.zeros(0, np.int64), *found])
        self.warn_if_unsplit(end_places)
        lengths, rows = split_after(arrays["lengths"], end_places)
        split = {"lengths": lengths.astype(np.int32)}
        for mask in ("is_null", IS_DROPPED):
            if len(arrays.get(mask, ())):
                split[mask] = arrays[mask][rows]
        if self.files:
            run, place = expand_runs(arrays["run_counts"])
            split["run_counts"] = np.ones(len(rows), np.int64)
            split["run_files"] = arrays["run_files"][run[rows]]
            split["run_numbers"] = (arrays["run_numbers"][run] + place)[rows]
        return arrays | split


def _error_at(block: Cells, lengths: Array, place: int, problem: str) -> DataError:
    """Return the error for the row that holds the block's id number `place`."""
    return block.error(int(np.searchsorted(offsets_of(lengths), place, "right")) - 1, problem)
