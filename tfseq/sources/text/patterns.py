r"""The regular expressions of `split_pattern`.

They are matched by RE2, which Arrow and TensorFlow both have, and which never backtracks. But its
`\w`, `\d` and `\s` know only ASCII, and would cut "Übung" after the "Ü". So they are spelt out.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tfseq.errors import printable
from tfseq.hparams.section import Section

# As in Unicode's own definition, words hold combining marks and the two zero-width joiners.
_WORD = r"\p{L}\p{M}\p{N}\p{Pc}\x{200C}\x{200D}"
_DIGIT = r"\p{Nd}"
_SPACE = r"\p{Z}\t-\r\x1C-\x1F\x{85}"

_OUTSIDE_BRACKETS = {
    r"\w": f"[{_WORD}]",
    r"\W": f"[^{_WORD}]",
    r"\d": _DIGIT,
    r"\D": r"\P{Nd}",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
}
# Brackets do not nest, so here an opposite is a list of the other categories.
_INSIDE_BRACKETS = _OUTSIDE_BRACKETS | {
    r"\w": _WORD,
    r"\W": r"\p{Z}\p{S}\p{C}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}",
    r"\s": _SPACE,
    r"\S": r"\p{L}\p{M}\p{N}\p{P}\p{S}\p{Cf}\p{Co}",
}
# These have no form that knows Unicode.
_REFUSED_ESCAPES = (r"\b", r"\B", r"\C")

_ESCAPE = re.compile(r"\\.", re.DOTALL)
_QUOTED_TEXT = r"\\Q.*?(?:\\E|$)"
_BRACKETS = r"\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*\]?"
_PART = re.compile(f"{_QUOTED_TEXT}|{_ESCAPE.pattern}|{_BRACKETS}", re.DOTALL)

# Both Arrow and TensorFlow read this as "the match, between blanks".
BETWEEN_BLANKS = r" \0 "


def read_split_pattern(dataset: Section) -> str | None:
    """Check the hparam `split_pattern`, and return it as RE2 must be given it."""
    given = dataset.optional_text("split_pattern")
    if given is None:
        return None
    given = given.replace("\b", r"\b")  # JSON and Python's plain strings make a backspace of it.
    try:
        pattern = _PART.sub(_for_unicode, given)
        matches_nothing = pc.match_substring_regex(pa.array([""]), pattern)[0].as_py()
    except ValueError as error:
        cause = printable(str(error).removeprefix("Invalid regular expression: "))[:200]
        problem = f"is no regular expression that RE2 can match here: {cause}"
        raise dataset.error("split_pattern", problem) from error
    if matches_nothing:
        raise dataset.must_be("split_pattern", "a pattern that needs at least one character")
    return pattern


def _for_unicode(part: re.Match[str]) -> str:
    """Spell out the classes in an escape or in a pair of brackets."""
    text = part[0]
    if text in _REFUSED_ESCAPES:
        raise ValueError(rf"its {text} knows only ASCII; \w+ matches a whole word without it")
    if text.startswith("["):
        return _ESCAPE.sub(lambda escape: _INSIDE_BRACKETS.get(escape[0], escape[0]), text)
    return _OUTSIDE_BRACKETS.get(text, text)
