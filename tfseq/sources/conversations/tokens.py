"""Tokenising a template's text, and finding the tokens of its spans.

A text is tokenised whole, as at inference, since tokens may reach across a span's ends. Not every
tokenizer tells where its tokens stand. So the text before a place is tokenised again, and compared.
Special tokens cut a text into independent parts, so that need only go back to the last of them.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array, offsets_of
from tfseq.sources.conversations.answers import Span
from tfseq.sources.text.tokenizers import Tokenizer

_LONGEST_REMEMBERED = 200  # characters; the headers of answers are short, and always the same


class ChatTokens:
    """A tokenizer that finds the special tokens which a template spells out."""

    def __init__(self, tokenizer: Tokenizer, marker_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._marker_ids = marker_ids
        # The unknown token also stands where the text does not spell it.
        special = {*tokenizer.special_ids, *marker_ids} - {tokenizer.roles.get("unk")}
        self._id_of_special = {tokenizer.pieces[i]: i for i in special if tokenizer.pieces[i]}
        self._is_special = np.zeros(len(tokenizer.pieces), bool)
        self._is_special[list(self._id_of_special.values())] = True
        longest_first = sorted(self._id_of_special, key=len, reverse=True)
        self.special_token = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._encode_short = lru_cache(256)(self._encode_one)

    def __reduce__(self) -> tuple[object, ...]:
        return ChatTokens, (self._tokenizer, self._marker_ids)

    def encode(self, texts: Sequence[str]) -> list[Array]:
        """Return the ids of each text."""
        if self._tokenizer.handles_markers:
            return self._encode_plain(texts)
        # In each of these lists, plain texts and special tokens take turns.
        split_texts = [self.special_token.split(text) for text in texts]
        plain = iter(self._encode_plain([part for parts in split_texts for part in parts[::2]]))
        rows = []
        for parts in split_texts:
            pieces = [next(plain)]
            for special in parts[1::2]:
                pieces += [np.array([self._id_of_special[special]]), next(plain)]
            rows.append(np.concatenate(pieces))
        return rows

    def weights(self, text: str, ids: Array, spans: Sequence[Span]) -> Array:
        """Return 1 for each token that has a character in one of the spans, and else 0."""
        weights = np.zeros(len(ids), np.uint8)
        starts, ends, tokens = self._anchors(text, ids) if spans else ([], [], [])

        def locate(place: int) -> tuple[int, bool]:
            anchor = bisect_right(ends, place) - 1
            first = tokens[anchor]
            if ends[anchor] == place:
                return first + (anchor > 0), False
            count, is_inside = self._tokens_in(text[starts[anchor] : place], ids[first:])
            return first + count, is_inside

        for start, stop in spans:
            if start < stop:
                last, is_inside = locate(stop)
                weights[locate(start)[0] : last + is_inside] = 1
        return weights

    def _anchors(self, text: str, ids: Array) -> tuple[list[int], list[int], list[int]]:
        """Return where the text's beginning and each special token start, end, and are in `ids`."""
        matches = list(self.special_token.finditer(text))
        tokens = np.flatnonzero(self._is_special[ids])
        if [self._id_of_special[match[0]] for match in matches] != ids[tokens].tolist():
            return [0], [0], [0]  # the tokenizer finds them by rules of its own
        starts, ends = [match.start() for match in matches], [match.end() for match in matches]
        return [0, *starts], [0, *ends], [0, *tokens.tolist()]

    def _tokens_in(self, head: str, ids: Array) -> tuple[int, bool]:
        """Count the first `ids` that lie wholly in `head`, and say if the next is partly in it."""
        is_short = len(head) <= _LONGEST_REMEMBERED
        own = self._encode_short(head) if is_short else self._encode_one(head)
        shared = min(len(own), len(ids))
        differences = np.flatnonzero(own[:shared] != ids[:shared])
        count = int(differences[0]) if len(differences) else shared
        if count == len(own):
            return count, False
        # The text that follows has changed how the end is split, so go on by the tokens' text.
        # Decoding starts a token early, since decoders trim the first one.
        first, decode = max(count - 1, 0), self._tokenizer.decode
        rest = decode(own[first:].tolist())
        while count < len(ids):
            longer = decode(ids[first : count + 1].tolist())
            if longer == rest:
                return count + 1, False
            if not rest.startswith(longer.rstrip("\ufffd")):  # a token may end within a character
                break
            count += 1
        return count, True

    def _encode_one(self, text: str) -> Array:
        return self.encode([text])[0]

    def _encode_plain(self, texts: Sequence[str]) -> list[Array]:
        if not texts:
            return []
        ids, lengths = self._tokenizer.encode(pa.array(texts, pa.large_string()))
        return np.split(ids, offsets_of(lengths)[1:-1])
