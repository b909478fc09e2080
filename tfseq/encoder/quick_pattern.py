r"""A `split_pattern` that is quick to compile, for a few short texts.

Arrow compiles a pattern at every call, and a Unicode class such as `\p{L}` takes RE2 milliseconds.
Only the characters of the texts at hand matter, so each such class is cut down to those.
"""

import re
from collections.abc import Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.arrays import Array, offsets_of
from tfseq.sources.text.patterns import _PART as PART
from tfseq.sources.text.patterns import BETWEEN_BLANKS

_UNICODE_CLASS = re.compile(r"\\[pP](?:\{[^}]*\}|.)")
_CLASS_OR_OTHER_PART = re.compile(f"{_UNICODE_CLASS.pattern}|{PART.pattern}", re.DOTALL)
# With this flag, a class also matches the other case of each member, which need not be at hand.
_IGNORES_CASE = re.compile(r"\(\?[a-zA-Z-]*i")
_NO_CHARACTER = r"[^\x00-\x{10FFFF}]"


class QuickPattern:
    """Remembers which of the characters seen so far belong to each class of an RE2 pattern."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._is_member: dict[str, dict[str, bool]] = {}  # by class, and then by character

    def cut(self, words: pa.Array, lengths: Array) -> tuple[pa.Array, Array]:
        """Cut words before and after each match, and return the parts and the texts' new lengths.

        For a few words, Python does the rest sooner than the dozen Arrow calls that a corpus needs.
        """
        strings = words.view(pa.large_string())
        pattern = self._for_characters(set("".join(strings.to_pylist())))
        spaced = pc.replace_substring_regex(strings, pattern, BETWEEN_BLANKS).to_pylist()
        parts_of_word = [word.split() for word in spaced]  # A word has no whitespace of its own.
        bounds = offsets_of(np.array([len(parts) for parts in parts_of_word], np.int64))
        parts = pa.array([part.encode() for parts in parts_of_word for part in parts], words.type)
        return parts, np.diff(bounds[offsets_of(lengths)]).astype(np.int32)

    def _for_characters(self, characters: Set[str]) -> str:
        """Return a pattern with the same matches in any text that has no other characters."""
        if _IGNORES_CASE.search(self._pattern):
            return self._pattern
        return _CLASS_OR_OTHER_PART.sub(
            lambda part: self._narrowed(part[0], characters), self._pattern
        )

    def _narrowed(self, part: str, characters: Set[str]) -> str:
        if part.startswith(r"\Q") or not _UNICODE_CLASS.search(part):
            return part
        is_member = self._is_member.setdefault(part, {})
        if unseen := [character for character in characters if character not in is_member]:
            answers = pc.match_substring_regex(pa.array(unseen), part).to_pylist()
            is_member.update(zip(unseen, answers, strict=True))
        members = "".join([rf"\x{{{ord(each):X}}}" for each in characters if is_member[each]])
        return f"[{members}]" if members else _NO_CHARACTER
