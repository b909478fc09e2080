"""A text dataset's batch keys, made by TensorFlow's own ops so that a SavedModel can hold them.

This follows `sources/text/splitting.py` and `gather/text.py` step by step. Tests compare the two.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.errors import HParamsError, printable, quoted
from tfseq.sources.text.patterns import BETWEEN_BLANKS
from tfseq.sources.text.source import TextSource
from tfseq.sources.text.splitting import WHITESPACE, Splitting
from tfseq.sources.text.vocab import TokenTable
from tfseq.tf.graph import eagerly

_ANY_WHITESPACE = "[" + "".join(rf"\x{{{ord(char):X}}}" for char in WHITESPACE) + "]"
_FIRST_BYTE_ID = 4
_HASHES = 2**63 - 1


class _Dictionary(NamedTuple):
    """A vocabulary as plain arrays. A lookup table would have to be tracked by the saved model."""

    tokens: Array  # the bytes of each id's token
    hashes: Array  # those of the tokens, in rising order
    ids: Array  # the id that belongs to each of `hashes`


_DICTIONARIES: WeakKeyDictionary[TokenTable, _Dictionary] = WeakKeyDictionary()


def checked_texts(texts: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Return each as a vector. Running the graph fails unless they are UTF-8 and equally many."""
    vectors: dict[str, tf.Tensor] = {}
    for name, given in texts.items():
        tensor = tf.convert_to_tensor(given, dtype_hint=tf.string)
        if tensor.dtype != tf.string or (tensor.shape.rank or 0) > 1:
            raise ValueError(
                f"{quoted(name)} must be one string or a vector of them, not {tensor.dtype.name} "
                f"of the shape {tensor.shape}"
            )
        vector = tf.reshape(tensor, [-1])
        valid = tf.strings.unicode_transcode(vector, "UTF-8", "UTF-8", errors="ignore")
        count = tf.size(next(iter(vectors.values()), vector))
        checks = [
            _require(tf.equal(valid, vector), f"A text of {quoted(name)} is not valid UTF-8"),
            _require(tf.equal(tf.size(vector), count), "Each dataset needs as many texts"),
        ]
        with tf.control_dependencies(checks):
            vectors[name] = tf.identity(vector)
    return vectors


def example_keys(texts: tf.Tensor, shares_rows: bool) -> dict[str, tf.Tensor]:
    """Return the keys that belong to no dataset."""
    ids = _per_example(tf.range(tf.size(texts, tf.int64)), shares_rows)
    return {"example_id": ids, "example_weight": tf.ones_like(ids, tf.float32)}


def text_keys(
    source: TextSource, texts: tf.Tensor, pads_left: bool, shares_rows: bool
) -> dict[str, tf.Tensor]:
    """Return every batch key of a vector of texts. The source has words or bytes as tokens."""
    ids, tokens = _encoded(source, texts)
    lengths = tf.cast(ids.row_lengths(), tf.int32)
    width = source.fixed_width
    if width is None:
        width = tf.maximum(tf.reduce_max(lengths), 0)  # the maximum of no rows is negative
    # For each place in the batch, the step of its text. At padding, it lies outside the text.
    offsets = width - lengths if pads_left else tf.zeros_like(lengths)
    step = tf.range(width) - offsets[:, None]
    mask = (step >= 0) & (step < lengths[:, None])
    has_next = mask & (step < lengths[:, None] - 1)
    place = tf.cast(ids.row_starts(), tf.int32)[:, None] + step

    def filled(values: tf.Tensor, places: tf.Tensor, is_step: tf.Tensor, pad: object) -> tf.Tensor:
        padded = tf.concat([values, [pad]], 0)
        return tf.gather(padded, tf.where(is_step, places, tf.size(values)))

    pad_id = source.vocab.pad_token_id
    by_suffix = {
        "text": filled(tokens.values, place, mask, ""),
        "text_ids": filled(ids.values, place, mask, pad_id),
        "length": lengths,
        "start": _per_example(tf.zeros_like(lengths), shares_rows),
        "mask": mask,
        "reset": mask & tf.equal(step, 0),
        "segment_ids": tf.cast(mask, tf.int32),
        "positions": tf.where(mask, step, 0),
        "input_ids": filled(ids.values, place, has_next, pad_id),
        "label_ids": filled(ids.values, place + 1, has_next, pad_id),
        "label_weights": tf.cast(has_next, tf.float32),
    }
    return {source.key(suffix): tensor for suffix, tensor in by_suffix.items()}


def _encoded(source: TextSource, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Return each text's ids and tokens, truncated and between the markers."""
    dictionary = _dictionary_of(source.vocab)
    spellings = tf.constant(dictionary.tokens, tf.string)
    texts = tf.strings.join([source.splitting.prefix, texts])
    if source.vocab.tokenizer is None:
        tokens = _words(texts, source.splitting)
        ids = tokens.with_values(_ids_of_words(tokens.values, source, dictionary, spellings))
    else:
        ids = _byte_ids(_in_case(texts, source.splitting))
        tokens = ids.with_values(tf.gather(spellings, ids.values))

    def between_markers(rows: tf.RaggedTensor, marker_of_id: tf.Tensor) -> tf.RaggedTensor:
        opening, closing = (
            tf.tile(tf.gather(marker_of_id, tf.constant([side], tf.int32)), [tf.size(texts), 1])
            for side in (source.opening, source.closing)
        )
        return tf.concat([opening, _truncated(rows, source), closing], 1)

    all_ids = tf.range(source.vocab.size, dtype=tf.int64)
    return between_markers(ids, all_ids), between_markers(tokens, spellings)


def _words(texts: tf.Tensor, splitting: Splitting) -> tf.RaggedTensor:
    """Split texts into words, or into characters."""
    delimiter = splitting.normalised(splitting.delimiter or " ")
    texts = tf.strings.regex_replace(texts, r"\r?\n", delimiter.replace("\\", "\\\\"))
    texts = _in_case(texts, splitting)
    if splitting.delimiter == "":
        return tf.strings.unicode_split(texts, "UTF-8")
    if splitting.delimiter is None:
        texts = tf.strings.regex_replace(texts, _ANY_WHITESPACE, " ")
    words = tf.strings.split(texts, delimiter)
    if splitting.pattern:
        spaced = tf.strings.regex_replace(words, splitting.pattern, BETWEEN_BLANKS)
        words = tf.strings.split(spaced, " ").merge_dims(1, 2)
    return tf.ragged.boolean_mask(words, tf.not_equal(words, ""))


def _in_case(texts: tf.Tensor, splitting: Splitting) -> tf.Tensor:
    if not splitting.lowercase:
        return texts
    # `lower` ends a text at a NUL, and so does the `separator` of a join.
    parts = tf.strings.lower(tf.strings.split(texts, "\0"), "utf-8")
    joined = tf.strings.reduce_join(tf.strings.join([parts, "\0"]), axis=1)
    return tf.strings.regex_replace(joined, r"\x00\z", "", replace_global=False)


def _byte_ids(texts: tf.Tensor) -> tf.RaggedTensor:
    data = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
    lengths = tf.cast(tf.strings.length(texts), tf.int64)
    ids = tf.cast(data, tf.int64) + _FIRST_BYTE_ID
    return tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)


def _ids_of_words(
    words: tf.Tensor, source: TextSource, dictionary: _Dictionary, spellings: tf.Tensor
) -> tf.Tensor:
    """Find each word by its hash, and then compare it with the token that was found."""
    places = tf.searchsorted(dictionary.hashes, tf.strings.to_hash_bucket_fast(words, _HASHES))
    ids = tf.gather(dictionary.ids, tf.minimum(places, len(dictionary.ids) - 1))
    unknown = tf.constant(source.vocab.token_to_id_map_py.unknown, tf.int64)
    ids = tf.where(tf.equal(tf.gather(spellings, ids), words), ids, unknown)
    if not source.refuses_unknown:
        return ids
    problem = f"A word of {source} is not in the vocabulary, and 'unk_token' is ''"
    with tf.control_dependencies([_require(tf.not_equal(ids, unknown), problem)]):
        return tf.identity(ids)


def _dictionary_of(vocab: TokenTable) -> _Dictionary:
    if vocab not in _DICTIONARIES:
        tokens = np.array(vocab.words().to_pylist(), object)
        with eagerly():
            hashes = tf.strings.to_hash_bucket_fast(tokens, _HASHES).numpy()
        distinct, ids = np.unique(hashes, return_index=True)
        if len(distinct) < len(set(tokens)):  # among a million words, the odds are 1 in 10**7
            problem = "two tokens have the same hash, so in_graph cannot tell them apart"
            raise HParamsError(f"{printable(vocab.filename)}: {problem}")
        _DICTIONARIES[vocab] = _Dictionary(tokens, distinct, ids.astype(np.int64))
    return _DICTIONARIES[vocab]


def _truncated(rows: tf.RaggedTensor, source: TextSource) -> tf.RaggedTensor:
    limit = source.truncate_at
    if limit is None:
        return rows
    return rows[:, -limit:] if source.truncates_left and limit > 0 else rows[:, :limit]


def _per_example(values: tf.Tensor, shares_rows: bool) -> tf.Tensor:
    return values[:, None] if shares_rows else values


def _require(conditions: tf.Tensor, problem: str) -> tf.Operation | None:
    return tf.debugging.Assert(tf.reduce_all(conditions), [problem])
