"""Checked reads from one dict of merged hparams."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import join, merge


@dataclass(frozen=True)
class Section:
    """A dict of hparams that knows its place in the whole, so that errors give full paths."""

    values: Mapping[str, Any]
    path: str = ""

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
