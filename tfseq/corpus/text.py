"""The column of a text dataset, and the fields that hold a value for each of its tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.corpus.columns import Column, ReadSequences, Sequences
from tfseq.io.in_place import FileWatch, RangeReader

# The field that says of each token whether a model is to learn it. The gather shifts it by one
# step, as it does the ids for `label_ids`.
LABEL_WEIGHTS = "label_weights"


@dataclass(frozen=True)
class TokenField:
    """Describes a value that each token of a text has beside its id, such as its word's number.

    Attributes:
        stored_as: The dtype in the cache and in a block. The narrowest that fits is the fastest.
        dtype: The dtype in a batch.
        pad: The value where a row has no token.
        opening: The value of each marker before the text.
        closing: The value of each marker after it.
        is_default: True if batches have this key when the `outputs` hparam is not set.
    """

    stored_as: str
    dtype: str
    pad: int = 0
    opening: int = 0
    closing: int = 0
    is_default: bool = True


@dataclass(frozen=True, eq=False)
class FieldValues:
    """A field's values. They lie as the text's ids do: `values[i]` belongs to `ids.values[i]`.

    So a field needs no offsets or lengths, and follows whatever cuts or reorders the ids.
    """

    field: TokenField
    values: Array
    reader: RangeReader | None = None  # if the ids are `ReadSequences`; it numbers them alike

    def along(self, ids: Sequences) -> Sequences:
        """The values as sequences, with markers wherever `ids` has them."""
        first = None if ids.first is None else self.field.opening
        last = None if ids.last is None else self.field.closing
        if isinstance(ids, ReadSequences):
            assert self.reader is not None
            ids = replace(ids, reader=self.reader)
        return replace(ids, values=self.values, pad=self.field.pad, first=first, last=last)


@dataclass(frozen=True, eq=False)
class Utterances:
    """Where a line holds several utterances: which of the sequences make up each example."""

    firsts: Array  # each example's first sequence
    counts: Array  # and how many it has
    filler: int  # the code that makes an example's utterances equally long, in the key `text`
    filled_lengths: Array  # how long it makes them, for each example


@dataclass(frozen=True, kw_only=True, eq=False)
class TextColumn(Column):
    """The same sequences twice: as the vocabulary's ids, and as codes.

    A code is a place in `words`, the text's own dictionary. Unlike ids, codes tell unknown words
    apart, which the batch key `text` needs.
    """

    ids: Sequences
    codes: Sequences
    words: pa.LargeBinaryArray
    unknown_id: int | None
    utterances: Utterances | None
    fields: Mapping[str, FieldValues] = field(default_factory=dict)  # by their batch keys' suffixes
    watch: FileWatch | None = None  # of the files in which the ids stay

    def check_files(self) -> None:
        if self.watch is not None:
            self.watch.check()

    @property
    def field_sequences(self) -> dict[str, Sequences]:
        """Each field as sequences that have a step for each step of `ids`."""
        return {suffix: values.along(self.ids) for suffix, values in self.fields.items()}

    def subclass_fields_at(self, places: Array) -> dict[str, Any]:
        old = self.utterances
        if old is None:
            return {"codes": self.codes.taken(places), "ids": self.ids.taken(places)}
        filled_lengths = old.filled_lengths[places]
        new = Utterances(old.firsts[places], old.counts[places], old.filler, filled_lengths)
        return {"utterances": new}

    def without_unlabelled(self, hparam_path: str) -> "TextColumn":
        """The column, now rejecting the examples in which no token has a label weight.

        They count under the limit that has cut them, or else under `hparam_path`.
        """
        is_unlabelled = ~self._has_label()
        rejected = dict(self.rejected)
        for reason, is_cut in self.cut.items():
            rejected[reason] = rejected.get(reason, np.False_) | (is_cut & is_unlabelled)
        rejected[hparam_path] = rejected.get(hparam_path, np.False_) | is_unlabelled
        return replace(self, rejected=rejected)

    def _has_label(self) -> Array:
        """Which examples have a label. Markers do not count: an end alone teaches nothing."""
        opening, closing = self.source.opening, self.source.closing
        weights, offsets = self.fields[LABEL_WEIGHTS].values, self.ids.offsets[: self.size]
        # Step 0 is never a label. Of the markers, all but the outermost are stored.
        first_step = max(len(opening), 1)
        last_step = self.ids.lengths - 1 - (len(closing) or self.ids.last is not None)
        origins = offsets - (self.ids.first is not None)
        filled = np.flatnonzero(last_step >= first_step)
        firsts, lasts = origins[filled] + first_step, (origins + last_step)[filled]
        # `reduceat` copies no token. Its even results are those of the ranges up to `lasts`.
        maxima = np.maximum.reduceat(weights, np.column_stack([firsts, lasts]).ravel())[::2]
        has_label = np.zeros(self.size, bool)
        has_label[filled] = (maxima > 0) | (weights[lasts] > 0)
        return has_label
