"""The errors that tfseq raises for bad input, and helpers for writing their messages."""

import importlib
from types import ModuleType


class HParamsError(ValueError):
    """An hparam is unknown, has a bad value or contradicts another. The message names the key.

    Example:
        >>> try:
        ...     tfseq.HParams({"sise": 3}, {"size": 1})
        ... except tfseq.HParamsError as error:
        ...     print(error)
        Unknown hparam 'sise'. The nearest valid key is 'size'.
    """


class DataError(ValueError):
    r"""A file cannot be read as what it is said to be. The message names the file and the place.

    Example:
        >>> with open("vocab.txt", "w") as file:
        ...     _ = file.write("soup\nsoup\n")
        >>> try:
        ...     tfseq.Vocab("vocab.txt")
        ... except tfseq.DataError as error:
        ...     print(error)
        vocab.txt, line 2: the entry 'soup' repeats line 1
    """


class MissingFileError(FileNotFoundError, DataError):
    """A path or pattern names no file. It is both a `FileNotFoundError` and a `DataError`.

    Example:
        >>> try:
        ...     tfseq.count_file_lines("missing.txt")
        ... except tfseq.MissingFileError as error:
        ...     print("missing.txt" in str(error))
        True
    """


def printable(text: object) -> str:
    """Spell out control characters, so that users' text cannot drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def quoted(value: object, limit: int = 60) -> str:
    """Show a value in a message: its `repr`, made printable and cut after `limit` characters."""
    # A string is cut first, so that a huge one is not escaped as a whole.
    text = printable(repr(value[: limit + 1] if isinstance(value, str | bytes) else value))
    return text if len(text) <= limit else text[:limit] + "..."


def bad_line(path: str, line: int, problem: str) -> DataError:
    """Return the error for a problem on a line of a file. Lines count from 1."""
    return DataError(f"{printable(path)}, line {line}: {problem}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which of tfseq's extras brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}; install tfseq's '{extra}' extra") from error
