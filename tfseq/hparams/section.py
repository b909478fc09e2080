"""Checked reads from one dict of merged hparams."""

from __future__ import annotations

import math
import numbers
import os
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.container import join, merge


@dataclass(frozen=True)
class Section:
    """A dict of hparams that knows its place in the whole, so that errors give full paths."""

    values: Mapping[str, Any]
    path: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)  # only the top level has them

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def name(self, key: str) -> str:
        """The key's full path, quoted for a message."""
        return f"'{join(self.path, key)}'"

    def error(self, key: str, problem: str) -> HParamsError:
        """An error that reads "Hparam '<full path>' <problem>"."""
        return HParamsError(f"Hparam {self.name(key)} {problem}")

    def must_be(self, key: str, wanted: str) -> HParamsError:
        """An error that says what the key takes and what it was given."""
        return self.error(key, f"must be {wanted}, not {quoted(self[key])}")

    def is_set(self, key: str) -> bool:
        """True if the key is there and differs from its entry in `defaults`."""
        return key in self.values and bool(self[key] != self.defaults[key])

    def refuse_set(self, keys: Iterable[str], other: str) -> None:
        """Raise an error if any of `keys` is set, since none goes with what `other` names."""
        for key in keys:
            if self.is_set(key):
                raise self.error(key, f"cannot be combined with {other}")

    def refuse_with(self, key: str, others: Collection[str]) -> None:
        """None of `others` may be given beside `key`."""
        for other in others:
            if self[other] is not None and self[other] is not False:
                raise self.error(other, f"cannot be combined with {self.name(key)}")

    def child(self, key: str, defaults: Mapping[str, Any] | None = None) -> Section:
        """The dict under `key`, laid over `defaults` if there are any."""
        path = join(self.path, key)
        return Section(self[key] if defaults is None else merge(self[key], defaults, path), path)

    def integer(self, key: str, minimum: int) -> int:
        """A whole number of at least `minimum`."""
        if not is_integer(self[key], minimum):
            is_huge = isinstance(self[key], numbers.Integral) and self[key] >= 2**63
            bound = "below 2**63" if is_huge else f"of at least {minimum}"
            raise self.must_be(key, f"a whole number {bound}")
        return int(self[key])

    def optional_integer(self, key: str, minimum: int) -> int | None:
        """None, or a whole number of at least `minimum`."""
        return None if self[key] is None else self.integer(key, minimum)

    def integers(self, key: str, minimum: int) -> list[int]:
        """A list of whole numbers of at least `minimum`."""
        values = self[key]
        if not isinstance(values, list | tuple) or not all(is_integer(v, minimum) for v in values):
            raise self.must_be(key, f"a list of whole numbers of at least {minimum}")
        return [int(value) for value in values]

    def optional_number(self, key: str) -> float | None:
        """None, or a finite number of at least 0."""
        value = self[key]
        if value is not None and not (
            isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        ):
            raise self.must_be(key, "a number of at least 0")
        return None if value is None else float(value)

    def optional_text(self, key: str) -> str | None:
        """None, or a string."""
        value = self[key]
        if value is not None and not isinstance(value, str):
            raise self.must_be(key, "a string")
        return value

    def optional_path(self, key: str) -> str | None:
        """None, or a path."""
        if self[key] is not None and not (isinstance(self[key], str | os.PathLike) and self[key]):
            raise self.must_be(key, "a path")
        return None if self[key] is None else os.path.expanduser(self[key])

    def choice(self, key: str, choices: Collection[str]) -> str:
        """One of `choices`."""
        value = self[key]
        if not isinstance(value, str) or value not in choices:
            raise self.must_be(key, "one of " + ", ".join(map(repr, choices)))
        return value

    def paths(self, key: str) -> list[str]:
        """A path or a non-empty list of them."""
        entries = self[key] if isinstance(self[key], list | tuple) else [self[key]]
        if not entries or not all(isinstance(e, str | os.PathLike) and e for e in entries):
            raise self.must_be(key, "a path or a list of paths")
        return [os.fspath(entry) for entry in entries]


def is_integer(value: Any, minimum: int) -> bool:
    """Whether `value` is a whole number, not a bool, from `minimum` up to what 64 bits hold."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    return is_whole and bool(minimum <= value < 2**63)


Function = Callable[..., Any]


def resolve_function(
    value: object, hparam: str, ready: Mapping[str, Function] | None = None
) -> Function:
    """A callable as it is, a name from `ready`, or what a dotted name imports."""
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


def read_limit(top: Section, key: str) -> int | None:
    """A count for which -1 means no limit."""
    count = top.integer(key, -1)
    return None if count == -1 else count


def read_by_dataset(
    section: Section,
    key: str,
    names: Sequence[str],
    minimum: int,
    complete: bool = True,
    ignores_others: bool = False,
) -> dict[str, int]:
    """One number for all of `names`, or a dict by name, which has to be `complete` if so asked."""
    if not isinstance(section[key], Mapping):
        return dict.fromkeys(names, section.integer(key, minimum))
    own = section.child(key)
    others = [name for name in own.values if name not in names and not ignores_others]
    missing = [name for name in names if name not in own.values]
    if others or (missing and complete) or len(missing) == len(names):
        which = "each" if complete else "any"
        raise section.must_be(
            key, f"a number, or a dict with one for {which} of {printable(names)}"
        )
    return {name: own.integer(name, minimum) for name in names if name not in missing}


def optional_switch(dataset: Section, key: str) -> bool | None:
    """True, False, or None where it is left to the file."""
    if not isinstance(dataset[key], bool | None):
        raise dataset.must_be(key, "true, false or None")
    return dataset[key]
