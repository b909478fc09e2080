r"""A `split_pattern` that is quick to compile, for a few short texts.

Arrow compiles a pattern at every call, and a Unicode class such as `\p{L}` takes RE2 milliseconds.
Only the characters of the texts at hand matter, so each such class is cut down to those.
"""

import re
from collections.abc import Set

import pyarrow as pa
import pyarrow.compute as pc

from tfseq.sources.text.patterns import _PART as PART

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

    def for_characters(self, characters: Set[str]) -> str:
        """Return a pattern with the same matches in any text that has no other characters."""
        if _IGNORES_CASE.search(self._pattern):
            return self._pattern
        return _CLASS_OR_OTHER_PART.sub(lambda part: self._cut(part[0], characters), self._pattern)

    def _cut(self, part: str, characters: Set[str]) -> str:
        if part.startswith(r"\Q") or not _UNICODE_CLASS.search(part):
            return part
        is_member = self._is_member.setdefault(part, {})
        if unseen := [character for character in characters if character not in is_member]:
            answers = pc.match_substring_regex(pa.array(unseen), part).to_pylist()
            is_member.update(zip(unseen, answers, strict=True))
        members = "".join(rf"\x{{{ord(each):X}}}" for each in characters if is_member[each])
        return f"[{members}]" if members else _NO_CHARACTER
