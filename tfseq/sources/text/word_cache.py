"""Tokenising a corpus word by word, so that the library sees each distinct word only once.

Many tokenizers never let a token reach from one word into the next. A text's ids are then those of
its words, end to end, and looking a word up is several times quicker than tokenising it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.sources.tables.cells import string_bytes

# These bound the cache at about 40 MB. Common words come early, so it simply stops growing.
_MOST_WORDS = 1 << 18
_LONGEST_WORD = 32

_SPACE = ord(" ")
# True for each byte in which some whitespace character ends. The last such character is U+3000.
_MAY_END_WHITESPACE = np.zeros(256, bool)
_MAY_END_WHITESPACE[[char.encode()[-1] for char in map(chr, range(0x3001)) if char.isspace()]] = (
    True
)

_VISIBLE_ASCII = re.compile("[!-~]+")

# Returns the ids of some texts end to end, as int32, and the count for each text.
Encode = Callable[[list[str]], tuple[Array, Array]]


def keeps_words_apart(spec: Mapping[str, Any], added_tokens: Sequence[Mapping[str, Any]]) -> bool:
    """Return True if a tokenizer.json is sure to give the same ids word by word.

    A word begins with a space that follows something other than whitespace. GPT-2's pattern and
    BERT's splitting both start afresh there, unless an added token holds or swallows the space.
    """
    splitter, normalizer = spec.get("pre_tokenizer") or {}, spec.get("normalizer") or {}
    kinds = splitter.get("type"), normalizer.get("type")
    is_like_gpt2 = kinds == ("ByteLevel", None) and splitter.get("use_regex", True)
    is_like_bert = kinds == ("BertPreTokenizer", "BertNormalizer")
    stay_in_word = all(
        _VISIBLE_ASCII.fullmatch(token["content"]) and not token.get("rstrip")
        for token in added_tokens
    )
    return (is_like_gpt2 or is_like_bert) and stay_in_word


class WordCache:
    """Remembers the ids of words. Several threads may use it; at worst, both tokenise a word."""

    def __init__(self) -> None:
        self._ids_of_word: dict[str, bytes] = {}

    def encode(self, strings: pa.Array, encode_words: Encode) -> tuple[Array, Array]:
        """Return the strings' ids end to end, and the count for each string."""
        words, first_words = _words_of(strings)
        coded = words.dictionary_encode()
        ids_of_code = self._ids(coded.dictionary.to_pylist(), encode_words)
        id_bytes, sizes = string_bytes(ids_of_code.take(coded.indices))
        return id_bytes.view(np.int32), np.diff(offsets_of(sizes)[first_words]) // 4

    def _ids(self, words: list[str], encode_words: Encode) -> pa.Array:
        """Return the bytes of each word's ids."""
        found = list(map(self._ids_of_word.get, words))
        missed = [place for place, ids in enumerate(found) if ids is None]
        new_ids, counts = encode_words([words[place] for place in missed])
        id_bytes, bounds = new_ids.tobytes(), (4 * offsets_of(counts)).tolist()
        has_room = len(self._ids_of_word) < _MOST_WORDS
        for place, start, stop in zip(missed, bounds, bounds[1:], strict=False):
            found[place] = ids = id_bytes[start:stop]
            if has_room and len(words[place]) <= _LONGEST_WORD:
                self._ids_of_word[words[place]] = ids
        return pa.array(found, pa.large_binary())


def _words_of(strings: pa.Array) -> tuple[pa.Array, Array]:
    """Cut strings into words without a copy. Also return the offsets of each string's words."""
    text, sizes = string_bytes(strings)
    string_bounds = offsets_of(sizes)
    is_bound = np.zeros(len(text) + 1, bool)
    spaces = np.flatnonzero(text[1:] == _SPACE) + 1
    is_bound[spaces] = ~_MAY_END_WHITESPACE[text[spaces - 1]]
    is_bound[string_bounds] = True
    bounds = np.flatnonzero(is_bound)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    words = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
    return words, np.searchsorted(bounds, string_bounds)
