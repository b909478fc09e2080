"""HParams: given values merged over their defaults."""

from __future__ import annotations

import difflib
import json
import numbers
import os
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping
from typing import Any, TypeAlias

import numpy as np

from tfseq.errors import HParamsError, printable, quoted

UNCHECKED = "@no_typecheck"


class HParams:
    """Hyperparameters with defaults, read as attributes or items.

    >>> h = HParams({"size": "3"}, {"size": 1, "cell": {"units": 8}})
    >>> h.size, h.cell.units
    (3, 8)

    A value is converted to its default's type where nothing is lost, and refused otherwise.
    A key that the defaults lack is refused unless `allow_new_hparam` is set. With
    `default_hparams=None` the values are taken as they are.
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
        self.__dict__["_values"] = {key: _nested(value) for key, value in values.items()}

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
        self._values[name] = _nested(value)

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
        """The value of `name`, or `default` if there is no such key."""
        return self._values.get(name, default)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._values.keys()

    def items(self) -> ItemsView[str, Any]:
        """The (name, value) pairs."""
        return self._values.items()

    def add_hparam(self, name: str, value: Any) -> None:
        """Add a key that is not there yet."""
        if name in self._values:
            raise HParamsError(f"Hparam {quoted(name)} already exists")
        self._values[name] = _nested(value)

    def todict(self) -> dict[str, Any]:
        """A deep copy as plain dicts. Callables and other objects are shared, not copied."""
        return {key: _copied(value) for key, value in self._values.items()}


HParamsLike: TypeAlias = Mapping[str, Any] | HParams


def merge(
    given: HParamsLike | None, defaults: HParamsLike, path: str = "", allow_new: bool = False
) -> dict[str, Any]:
    """Lay `given` over `defaults`. `path` says where they sit in the whole, for errors."""
    values = {} if given is None else _as_dict(given, path or "hparams")
    merged = _as_dict(defaults, "default_hparams")
    if "kwargs" in merged and "type" not in merged:
        raise HParamsError(f"The defaults have '{join(path, 'kwargs')}' but no 'type' beside it")
    unchecked = {"type", *merged.get(UNCHECKED, ())}
    if "kwargs" in merged and values.get("type", merged["type"]) != merged["type"]:
        merged["kwargs"] = {}
    for key, value in values.items():
        if key not in merged:
            if not (allow_new or (key == "kwargs" and "type" in merged)):
                raise HParamsError(unknown_key_message(key, merged, path))
            merged[key] = value
        elif merged[key] is None or key in unchecked:
            merged[key] = value
        elif isinstance(merged[key], dict):
            merged[key] = merge(value, merged[key], join(path, key), allow_new or key == "kwargs")
        else:
            merged[key] = _converted(value, merged[key], join(path, key))
    return merged


def join(path: str, key: object) -> str:
    """The full path of `key` inside the section at `path`."""
    return printable(f"{path}.{key}" if path else key)


def unknown_key_message(key: object, valid: Iterable[str], path: str = "") -> str:
    """Name an unknown key by its full path, with the nearest valid one."""
    names = [str(name) for name in valid if name != UNCHECKED]
    nearest = difflib.get_close_matches(str(key)[:100].lower(), names, n=1, cutoff=0)
    hint = f" The nearest valid key is '{join(path, nearest[0])}'." if nearest else ""
    return f"Unknown hparam '{join(path, key)}'.{hint}"


def _as_dict(value: object, path: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | HParams):
        raise HParamsError(f"'{path}' must be a dict, not {quoted(value)}")
    return {key: _copied(item) for key, item in value.items()}


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping | HParams):
        return {key: _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(_copied(item) for item in value)
    return value


def _nested(value: Any) -> Any:
    return HParams(value, None) if isinstance(value, Mapping) else value


def _converted(value: Any, default: Any, path: str) -> Any:
    wanted = type(default)
    if isinstance(value, wanted) or (callable(value) and callable(default)):
        return value
    if wanted is str and value is None:
        return None
    if wanted is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    try:
        if _converts_losslessly(value, wanted):
            return wanted(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise HParamsError(f"Hparam '{path}' must be of type {wanted.__name__}, not {quoted(value)}")


def _converts_losslessly(value: Any, wanted: type) -> bool:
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
