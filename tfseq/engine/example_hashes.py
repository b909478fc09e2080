"""A 64-bit hash of each example, which depends neither on its place nor on how it is encoded.

These hashes decide which split an example is in. Any change to their values moves examples from
test to train, and makes saved positions useless.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import Column, Sequences, ValueColumn
from tfseq.corpus.join import Corpus
from tfseq.corpus.records import RecordColumn
from tfseq.corpus.text import TextColumn
from tfseq.errors import HParamsError
from tfseq.plan.randomness import mixed
from tfseq.sources.tables.cells import Cells, Examples, list_items
from tfseq.sources.tables.origins import Arrays, Origin, StringSource
from tfseq.sources.tags.source import TagSource, joined_words
from tfseq.sources.text.composed import JoinedText
from tfseq.store.cache import Store

_STRINGS_AT_ONCE = 1 << 16
_NUMBERS_AT_ONCE = 1 << 22
_RECORDS_AT_ONCE = 256

# A sequence of numbers is known by its length and about so many numbers from its middle, since
# hashing whole recordings would take as long as an epoch, and since they often begin alike.
_SAMPLED_NUMBERS = 1024


def hash_strings(strings: pa.Array) -> Array:
    """Hash each string's bytes, by two different CRCs."""
    as_bytes = strings.cast(pa.large_binary())

    def hash_part(part: slice) -> Array:
        return _hash_bytes(as_bytes[part].to_numpy(zero_copy_only=False))

    return _in_parts(hash_part, len(strings), _STRINGS_AT_ONCE)


def hash_content(corpus: Corpus, store: Store) -> Array:
    """Hash what each example gives a model to read, so that a label plays no part in it."""
    return _combined(hash_dataset(corpus, name, store) for name in content_datasets(corpus))


def content_datasets(corpus: Corpus) -> list[str]:
    """The first dataset that is more than a value an example, or else all of them."""
    columns = corpus.join.columns
    inputs = [column.name for column in columns if not isinstance(column, ValueColumn)]
    return inputs[:1] or [column.name for column in columns]


def hash_dataset(corpus: Corpus, name: str, store: Store) -> Array:
    """Hash each example of one dataset, as it stands in the files."""
    # Unlike `corpus.columns`, these have not been fitted to the steps of other datasets.
    [column] = [column for column in corpus.join.columns if column.name == name]
    source = column.source
    if isinstance(column, ValueColumn):
        return _hash_values(column)
    if isinstance(source, TagSource):  # as a label plays no part, nor do the tags
        hashes, keys = hash_origin(JoinedText.of(source.origin.raw, joined_words, "\t"), store)
    elif isinstance(source, StringSource) and not source.holds_ids:
        hashes, keys = hash_origin(source.origin.raw, store)
    else:
        if any(is_cut.any() for is_cut in column.cut.values()):
            column = replace(source, truncate_at=None).load(store)
        hashes, keys = _hash_column(column), column.keys
    if keys is None or keys.equals(corpus.join.keys):
        return hashes
    # An example that this dataset lacks is a mismatch, which is dropped in whichever split.
    return hashes[np.asarray(pc.index_in(corpus.join.keys, value_set=keys).fill_null(0))]


def hash_origin(origin: Origin, store: Store) -> tuple[Array, pa.Array | None]:
    """Return the hashes of the values without their outer whitespace, and the values' keys."""

    def hash_block(block: Examples) -> Arrays:
        columns = block.columns if isinstance(block, Cells) else [block.strings()]
        return {"hashes": _combined(map(_hash_cells, columns))}

    empty = {"hashes": np.zeros(0, np.uint64)}
    arrays = origin.load_each(origin.open(store), ["hashes"], hash_block, empty)
    return arrays["hashes"], origin.keys(arrays)


def _hash_cells(cells: pa.Array) -> Array:
    """Hash strings, or lists of strings or of whole numbers."""
    if not isinstance(cells, pa.LargeListArray):
        return hash_strings(pc.utf8_trim_whitespace(cells.fill_null("")))
    items, sizes = list_items(cells)
    is_numbers = pa.types.is_integer(items.type)
    numbers = np.asarray(items) if is_numbers else _hash_cells(items).view(np.int64)
    return _hash_runs(numbers, offsets_of(sizes))


def _combined(parts: Iterable[Array]) -> Array:
    """One hash for each example, from those of its parts."""
    hashes, *others = parts
    for other in others:
        hashes = mixed(hashes) ^ other
    return hashes


def _hash_values(column: ValueColumn) -> Array:
    if class_names := column.metadata.get("class_names"):  # ids change when a class is added
        hashes = hash_strings(pa.array(class_names, pa.large_string()))[column.values]
    else:

        def hash_part(part: slice) -> Array:
            values = column.values[part]
            return _hash_runs(values, np.arange(len(values) + 1))

        hashes = _in_parts(
            hash_part, column.size, _NUMBERS_AT_ONCE // (column.values[:1].size or 1)
        )
    for is_rejected in column.rejected.values():
        hashes[is_rejected] = 0  # a null is stored as 0, but must not count as one of that class
    return hashes


def _hash_column(column: Column) -> Array:
    if isinstance(column, RecordColumn):
        examples = np.arange(column.size)
        is_intact = column.records.sizes >= 0

        def hash_part(part: slice) -> Array:
            return _hash_bytes(column.records.read(intact[part]))

        intact = examples[is_intact]
        hashes = mixed(examples.astype(np.uint64))  # a damaged record has only its place
        hashes[intact] = _in_parts(hash_part, len(intact), _RECORDS_AT_ONCE)
        return hashes
    if isinstance(column, TextColumn) and column.utterances is None:
        return _hash_sequences(column.ids)
    if isinstance(column, ArrayColumn):
        if column.sparse is None:
            return _hash_sequences(column.sequences)
        bounds = column.sparse.bounds
        step_hashes = mixed(_hash_runs(column.sparse.indices, bounds))
        step_hashes ^= _hash_runs(column.sparse.values, bounds)
        return _hash_sequences(column.sequences, step_hashes.view(np.int64))
    raise HParamsError(
        f"The examples of {column.source} cannot be compared by their content, so they cannot "
        "decide the splits. Name another dataset in 'split_by'."
    )


def _hash_sequences(sequences: Sequences, step_values: Array | None = None) -> Array:
    """Hash each sequence without its markers. With `step_values`, its steps are places in those."""
    markers = (sequences.first is not None) + (sequences.last is not None)
    lengths = sequences.lengths.astype(np.int64) - markers
    step_shape = sequences.values.shape[1:]
    step_size = max(int(np.prod(step_shape)), 1)
    sampled = np.minimum(lengths, max(_SAMPLED_NUMBERS // step_size, 1))
    starts = (lengths - sampled) // 2
    examples = np.arange(len(lengths))

    def hash_part(part: slice) -> Array:
        bounds = offsets_of(sampled[part])
        steps = np.zeros((bounds[-1], *step_shape), sequences.values.dtype)
        sequences.copy(examples[part], starts[part], sampled[part], steps, bounds[:-1])
        return _hash_runs(steps if step_values is None else step_values[steps], bounds)

    at_once = _NUMBERS_AT_ONCE // max(_SAMPLED_NUMBERS, step_size)
    return mixed(_in_parts(hash_part, len(lengths), at_once) ^ lengths.view(np.uint64))


def _hash_runs(steps: Array, bounds: Array) -> Array:
    """Hash `steps[bounds[i] : bounds[i + 1]]` for each `i`, whatever the width of their dtype."""
    numbers = np.ascontiguousarray(steps, "<f8" if steps.dtype.kind == "f" else "<i8")
    offsets = bounds.astype(np.int64) * numbers[:1].nbytes
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(numbers.reshape(-1))]
    return hash_strings(pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers))


def _hash_bytes(values: Array | Sequence[bytes]) -> Array:
    high = np.fromiter(map(zlib.crc32, values), np.uint64, len(values))
    low = np.fromiter(map(google_crc32c.value, values), np.uint64, len(values))
    return mixed(high << np.uint64(32) | low)  # the CRCs of like strings are alike


def _in_parts(hash_part: Callable[[slice], Array], count: int, at_once: int) -> Array:
    """Hash `count` things, so many at once, which bounds the memory that it takes."""
    hashes = np.zeros(count, np.uint64)
    for first, stop in pairwise([*range(0, count, max(at_once, 1)), count]):
        hashes[first:stop] = hash_part(slice(first, stop))
    return hashes
