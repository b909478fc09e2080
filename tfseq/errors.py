"""The errors that tfseq raises for bad input, and helpers for writing their messages."""

import importlib
import re
from types import ModuleType

_LONGEST_SECRET = 4096

# What stands before a URL's host. A password may hold a "/", but "host:80/" is not one.
_USER_INFO = re.compile(rf"://(?:[^\s/]*|[^\s/:]*:(?!\d+/)[^\s@]{{0,{_LONGEST_SECRET}}})@")
_QUERY_OPTION = re.compile(r"""([?&][\w.-]+=)[^&\s'"]*[^&\s'":,]""")
_SECRET_OPTION = re.compile("auth|code|cred|key|pass|pwd|sas|secret|sig|token", re.IGNORECASE)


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


def without_credentials(text: str) -> str:
    """Put *** for the user info and the secret query options of each URL in `text`."""
    if "://" not in text:
        return text

    def masked(option: re.Match[str]) -> str:
        return f"{option[1]}***" if _SECRET_OPTION.search(option[1]) else option[0]

    return _QUERY_OPTION.sub(masked, _USER_INFO.sub("://***@", text))


def printable(text: object) -> str:
    """Make users' text safe to show: no control character drives a terminal, no secret shows."""
    shown = without_credentials(str(text))
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in shown)


def quoted(value: object, limit: int = 60) -> str:
    """Show a value in a message: its `repr`, made printable and cut after `limit` characters."""
    # A string is cut first, so that a huge one is not escaped as a whole. Enough is left to
    # recognise credentials that begin within the limit.
    if isinstance(value, str):
        value = without_credentials(value[: limit + _LONGEST_SECRET])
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
