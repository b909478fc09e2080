"""The errors that tfseq raises for bad input."""

import importlib
from typing import Any


class HParamsError(ValueError):
    """An hparam is unknown, has a bad value or contradicts another."""


class DataError(ValueError):
    """A file cannot be read as what it is said to be."""


class MissingFileError(FileNotFoundError, DataError):
    """A path or pattern names no file."""


def printable(text: object) -> str:
    """Spell out control characters, so that users' text cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def quoted(value: object, limit: int = 60) -> str:
    """Show a value in a message: escaped, and shortened if it is long."""
    text = printable(repr(value[: limit + 1] if isinstance(value, str | bytes) else value))
    return text if len(text) <= limit else text[:limit] + "..."


def bad_line(path: str, line: int, problem: str) -> DataError:
    """The error for a problem on a line, counted from 1."""
    return DataError(f"{printable(path)}, line {line}: {problem}")


def import_extra(module: str, extra: str) -> Any:
    """A library that one of tfseq's extras brings."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}; install tfseq's '{extra}' extra") from error
