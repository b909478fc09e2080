"""Reading values from merged hparams, with checks.

Each reader returns a key's value, or raises an `HParamsError` that names the key in full.
Numbers are held to the upper limits in `limits.py`.
"""

from __future__ import annotations

import math
import numbers
import os
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import join, merge
from tfseq.hparams.limits import INT64, limit_of

# A function that the user names or gives in the hparams.
Function = Callable[..., Any]


@dataclass(frozen=True)
class Section:
    """One dict of hparams, with its place among all hparams, so that errors give full paths."""

    values: Mapping[str, Any]
    path: str = ""  # Such as "datasets[0]". It is "" at the top level.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Only the top level has them.

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def name(self, key: str) -> str:
        """Return the key's full path, quoted for a message."""
        return f"'{join(self.path, key)}'"

    def error(self, key: str, problem: str) -> HParamsError:
        """Return an error that reads "Hparam '<full path>' <problem>"."""
        return HParamsError(f"Hparam {self.name(key)} {problem}")

    def must_be(self, key: str, wanted: str) -> HParamsError:
        """Return an error that says what the key takes and what it was given."""
        return self.error(key, f"must be {wanted}, not {quoted(self[key])}")

    def is_set(self, key: str) -> bool:
        """Return True if the key is there and differs from its entry in `defaults`."""
        return key in self.values and bool(self[key] != self.defaults[key])

    def refuse_set(self, keys: Iterable[str], other: str) -> None:
        """Refuse any of `keys` that `is_set`. `other` is the phrase for what they conflict with."""
        for key in keys:
            if self.is_set(key):
                raise self.error(key, f"cannot be combined with {other}")

    def refuse_with(self, key: str, others: Collection[str]) -> None:
        """Refuse any of `others` that is neither None nor False, since it conflicts with `key`."""
        for other in others:
            if self[other] is not None and self[other] is not False:
                raise self.error(other, f"cannot be combined with {self.name(key)}")

    def child(self, key: str, defaults: Mapping[str, Any] | None = None) -> Section:
        """Return the dict under `key` as a section, laid over `defaults` if there are any."""
        path = join(self.path, key)
        return Section(self[key] if defaults is None else merge(self[key], defaults, path), path)

    def limit(self, key: str) -> float:
        """Return the largest value that a numeric key takes."""
        return limit_of(key, self.path, self.values)

    def integer(self, key: str, minimum: int, maximum: float | None = None) -> int:
        """Read a whole number from `minimum` to `maximum`, which is by default the key's limit."""
        self._refuse_above(key, self[key], min(maximum or self.limit(key), INT64))
        if not is_integer(self[key], minimum):
            raise self.must_be(key, f"a whole number of at least {minimum}")
        return int(self[key])

    def optional_integer(self, key: str, minimum: int) -> int | None:
        """Read None or a whole number of at least `minimum`."""
        return None if self[key] is None else self.integer(key, minimum)

    def integers(self, key: str, minimum: int) -> list[int]:
        """Read a list of whole numbers of at least `minimum`."""
        values = self[key]
        is_list = isinstance(values, list | tuple)
        for value in values if is_list else ():
            self._refuse_above(key, value, min(self.limit(key), INT64))
        if not is_list or not all(is_integer(value, minimum) for value in values):
            raise self.must_be(key, f"a list of whole numbers of at least {minimum}")
        return [int(value) for value in values]

    def optional_number(self, key: str) -> float | None:
        """Read None or a finite number of at least 0."""
        value = self[key]
        if value is None:
            return None
        self._refuse_above(key, value, self.limit(key))
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise self.must_be(key, "a number of at least 0")
        return float(value)

    def optional_text(self, key: str) -> str | None:
        """Read None or a string."""
        if not isinstance(self[key], str | None):
            raise self.must_be(key, "a string")
        return self[key]

    def optional_path(self, key: str) -> str | None:
        """Read None or a path. A leading "~" is expanded."""
        if self[key] is not None and not _is_path(self[key]):
            raise self.must_be(key, "a path")
        return None if self[key] is None else os.path.expanduser(self[key])

    def choice(self, key: str, choices: Collection[str]) -> str:
        """Read a string that is one of `choices`."""
        if not isinstance(self[key], str) or self[key] not in choices:
            raise self.must_be(key, "one of " + ", ".join(map(repr, choices)))
        return self[key]

    def paths(self, key: str) -> list[str]:
        """Read a path or a non-empty list of paths, as a list."""
        entries = self[key] if isinstance(self[key], list | tuple) else [self[key]]
        if not entries or not all(_is_path(entry) for entry in entries):
            raise self.must_be(key, "a path or a list of paths")
        return [os.fspath(entry) for entry in entries]

    def _refuse_above(self, key: str, value: object, limit: float) -> None:
        """Refuse a finite number that is too large. Other faults are left to the caller."""
        if isinstance(value, np.generic):  # NumPy would round the limit to the value's dtype
            value = value.item()
        if isinstance(value, int | float) and limit < value < math.inf:
            wanted = "a whole number below 2**63" if limit == INT64 else f"at most {limit:,}"
            raise self.must_be(key, wanted)


def is_integer(value: Any, minimum: int) -> bool:
    """Return True for a whole number of at least `minimum` that fits int64. A bool is not one."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_whole and bool(minimum <= value < 2**63)


def resolve_function(
    value: object, hparam: str, ready: Mapping[str, Function] | None = None
) -> Function:
    """Return the function that an hparam's value stands for.

    The value is a callable, a name in `ready`, or a dotted name to import. `hparam` is the key's
    quoted path, for errors.
    """
    found = value
    if isinstance(value, str):
        if ready and value in ready:
            return ready[value]
        try:
            found = pkgutil.resolve_name(value)
        except (ImportError, AttributeError, ValueError) as error:
            known = f" The ready ones are {', '.join(ready)}." if ready else ""
            raise HParamsError(
                f"Hparam {hparam} names no function: {quoted(value)} ({printable(error)}).{known}"
            ) from error
    if not callable(found):
        raise HParamsError(f"Hparam {hparam} must be a function or its name, not {quoted(value)}")
    return found


def read_limit(hparams: Section, key: str) -> int | None:
    """Read a count for which -1 means no limit. That is returned as None."""
    count = hparams.integer(key, -1)
    return None if count == -1 else count


def read_by_dataset(
    section: Section,
    key: str,
    names: Sequence[str],
    minimum: int,
    complete: bool = True,
    ignores_others: bool = False,
) -> dict[str, int]:
    """Read a whole number for each of the datasets `names`: one for all, or a dict by name.

    A dict must hold all of the names if `complete`, and otherwise at least one. It may hold
    further names only if `ignores_others`.
    """
    if not isinstance(section[key], Mapping):
        return dict.fromkeys(names, section.integer(key, minimum))
    by_name = section.child(key)
    present = [name for name in names if name in by_name.values]
    has_too_few = not present or (complete and len(present) < len(names))
    has_others = any(name not in names for name in by_name.values)
    if has_too_few or (has_others and not ignores_others):
        which = "each" if complete else "any"
        wanted = f"a number, or a dict with one for {which} of {printable(names)}"
        raise section.must_be(key, wanted)
    return {name: by_name.integer(name, minimum, section.limit(key)) for name in present}


def optional_switch(dataset: Section, key: str) -> bool | None:
    """Read True, False or None. None leaves the choice to what the file holds."""
    if not isinstance(dataset[key], bool | None):
        raise dataset.must_be(key, "true, false or None")
    return dataset[key]


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and bool(value)
