"""The HParams class, and the rules by which values are merged with their defaults."""

from __future__ import annotations

import difflib
import json
import numbers
import os
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from tfseq.errors import HParamsError, printable, quoted

# Among defaults, this key lists the keys whose values are taken as they are, of any type.
UNCHECKED = "@no_typecheck"


class HParams:
    """Hyperparameters with their defaults filled in, read as attributes or as items.

    A value is converted to its default's type if nothing is lost, and is refused otherwise. Dicts
    are merged key by key, and become `HParams` themselves. Any value is taken for `type`, for a key
    whose default is None, and for the keys that the defaults list under "@no_typecheck". `kwargs`
    takes any keys, and keeps its defaults only while the `type` beside it is the default one.

    Args:
        hparams: The values that differ from the defaults, or None.
        default_hparams: Every key with its default. If None, `hparams` is taken as it is.
        allow_new_hparam: If true, `hparams` may have keys that the defaults lack.

    Raises:
        HParamsError: A key is unknown, or a value does not fit the type of its default.

    Example:
        >>> hparams = tfseq.HParams({"size": "3"}, {"size": 1, "cell": {"units": 8}})
        >>> hparams.size, hparams.cell.units, hparams["cell"].todict()
        (3, 8, {'units': 8})
    """

    _values: dict[str, Any]

    def __init__(
        self,
        hparams: HParamsLike | None,
        default_hparams: HParamsLike | None,
        allow_new_hparam: bool = False,
    ) -> None:
        if default_hparams is None:
            if hparams is None:
                raise HParamsError("hparams and default_hparams cannot both be None")
            values = _as_dict(hparams, "hparams")
        else:
            values = merge(hparams, default_hparams, allow_new=allow_new_hparam)
        # A plain assignment would go through `__setattr__`, which sets hparams.
        self.__dict__["_values"] = {key: _wrapped(value) for key, value in values.items()}

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling look attributes up before `_values` exists.
        values = self.__dict__.get("_values", {})
        if name not in values:
            raise AttributeError(unknown_key_message(name, values))
        return values[name]

    def __getitem__(self, name: str) -> Any:
        return self.__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._values:
            raise HParamsError(f"{unknown_key_message(name, self._values)} add_hparam adds a key.")
        self._values[name] = _wrapped(value)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._values.items())

    def __len__(self) -> int:
        return len(self._values)

    def __str__(self) -> str:
        return json.dumps(self.todict(), sort_keys=True, indent=2, default=str)

    def __repr__(self) -> str:
        return f"HParams({self.todict()!r})"

    def get(self, name: str, default: Any = None) -> Any:
        """Look up a key that may be missing.

        Args:
            name: The key.
            default: What to return if there is no such key.

        Returns:
            The key's value, or `default`.
        """
        return self._values.get(name, default)

    def keys(self) -> KeysView[str]:
        """Return the names of the hparams."""
        return self._values.keys()

    def items(self) -> ItemsView[str, Any]:
        """Return the (name, value) pairs. Iterating over the object gives these too."""
        return self._values.items()

    def add_hparam(self, name: str, value: Any) -> None:
        """Add a key. To change one that exists, assign to its attribute.

        Args:
            name: The new key.
            value: Its value. A dict becomes `HParams`.

        Raises:
            HParamsError: The key exists already.
        """
        if name in self._values:
            raise HParamsError(f"Hparam {quoted(name)} already exists")
        self._values[name] = _wrapped(value)

    def todict(self) -> dict[str, Any]:
        """Return a deep copy as plain dicts. Callables and other objects are shared, not copied."""
        return _copied(self)


HParamsLike: TypeAlias = Mapping[str, Any] | HParams


def merge(
    hparams: HParamsLike | None, defaults: HParamsLike, path: str = "", allow_new: bool = False
) -> dict[str, Any]:
    """Return a new dict of `hparams` laid over `defaults`, by the rules that `HParams` describes.

    `path` says where this dict sits among all hparams, so that errors can name keys in full.
    """
    values = {} if hparams is None else _as_dict(hparams, path or "hparams")
    merged = _as_dict(defaults, "default_hparams")
    if "kwargs" in merged and "type" not in merged:
        raise HParamsError(f"The defaults have '{join(path, 'kwargs')}' but no 'type' beside it")
    unchecked = {"type", *merged.get(UNCHECKED, ())}
    if "kwargs" in merged and values.get("type", merged["type"]) != merged["type"]:
        merged["kwargs"] = {}  # The default arguments were meant for the default type.
    for key, value in values.items():
        may_be_new = allow_new or (key == "kwargs" and "type" in merged)
        if key not in merged and not may_be_new:
            raise HParamsError(unknown_key_message(key, merged, path))
        default = merged.get(key)
        if default is None or key in unchecked:
            merged[key] = value
        elif isinstance(default, dict):
            merged[key] = merge(value, default, join(path, key), allow_new or key == "kwargs")
        else:
            merged[key] = _converted(value, default, join(path, key))
    return merged


def join(path: str, key: object) -> str:
    """Return the full path of `key` in the dict at `path`, such as "dataset.files"."""
    return printable(f"{path}.{key}" if path else key)


def unknown_key_message(key: object, valid: Iterable[str], path: str = "") -> str:
    """Return a message that names an unknown key in full, and suggests the nearest valid one."""
    names = [str(name) for name in valid if name != UNCHECKED]
    nearest = difflib.get_close_matches(str(key)[:100].lower(), names, n=1, cutoff=0)
    hint = f" The nearest valid key is '{join(path, nearest[0])}'." if nearest else ""
    return f"Unknown hparam '{join(path, key)}'.{hint}"


def _as_dict(value: object, path: str) -> dict[str, Any]:
    """Return a deep copy of a value that must be a dict or `HParams`."""
    if not isinstance(value, Mapping | HParams):
        raise HParamsError(f"'{path}' must be a dict, not {quoted(value)}")
    return _copied(value)


def _copied(value: Any) -> Any:
    """Copy dicts, lists, tuples and sets at every depth, and share all other objects."""
    if isinstance(value, Mapping | HParams):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_copied(item) for item in value)
    return value


def _wrapped(value: object) -> object:
    """Turn a dict into `HParams`, so that its keys can be read as attributes too."""
    return HParams(value, None) if isinstance(value, Mapping) else value


def _converted(value: Any, default: Any, path: str) -> Any:
    """Return the value in the type of its default. A string hparam also takes None or a path."""
    wanted = type(default)
    if isinstance(value, wanted) or (callable(value) and callable(default)):
        return value
    if wanted is str and value is None:
        return None
    if wanted is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    with suppress(TypeError, ValueError, OverflowError):
        if _converts_losslessly(value, wanted):
            return wanted(value)
    raise HParamsError(f"Hparam '{path}' must be of type {wanted.__name__}, not {quoted(value)}")


def _converts_losslessly(value: Any, wanted: type) -> bool:
    """Return False if `wanted(value)` would change the meaning, as `bool("False")` does."""
    is_number = isinstance(value, numbers.Real | np.bool_)
    if wanted is str:
        return is_number and not isinstance(value, bool | np.bool_)
    if wanted is bool:
        return is_number and value in (0, 1)
    if wanted in (int, float):
        return isinstance(value, str) or (is_number and bool(wanted(value) == value))
    if wanted in (list, tuple, set):
        return not isinstance(value, str | bytes | Mapping)
    return True
