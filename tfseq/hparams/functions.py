"""Hparams that name a function."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from tfseq.errors import HParamsError, printable, quoted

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
