"""URLs: telling them from paths, finding their file system, and expanding globs in them."""

import fnmatch
import glob
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.fs

from tfseq.errors import printable

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_QUERY = re.compile(r"\?[\w.-]+=")  # any other "?" is a wildcard
_UNESCAPED = "/=+,@:;&$!'()"  # a URL's path may hold these, and TensorFlow decodes no escapes


def is_url(path: str) -> bool:
    """Return True if `path` starts with a scheme such as s3://."""
    return _SCHEME.match(path) is not None


def split_query(url: str) -> tuple[str, str]:
    """Cut a URL before its "?key=value" options, which may be absent."""
    match = _QUERY.search(url)
    cut = match.start() if match else len(url)
    return url[:cut], url[cut:]


def locate_url(url: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """Return the file system that holds `url`, and the path within it."""
    try:
        return pyarrow.fs.FileSystem.from_uri(url)
    except pa.ArrowInvalid as error:  # its text may hold the whole URL, credentials and all
        raise ValueError(printable(error)) from None


def has_wildcards(url: str) -> bool:
    """Return True if the URL's path looks like a glob. The web has no folders to list."""
    _, pattern, _ = _split_pattern(url)
    return bool(pattern) and not url.startswith(("http://", "https://"))


def expand_url(url: str) -> list[str]:
    """Return the URLs of the files that a glob matches, each with the glob's query.

    As with local paths, a file that has this very name is the only match.
    """
    folder_url, pattern, query = _split_pattern(url)
    file_system, folder = locate_url(f"{folder_url}/{query}")
    folder = folder.rstrip("/") + "/"
    if file_system.get_file_info(folder + "/".join(pattern)).is_file:
        names = ["/".join(pattern)]
    else:
        is_deep = len(pattern) > 1 or "**" in pattern
        selector = pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=is_deep)
        files = [info.path for info in file_system.get_file_info(selector) if info.is_file]
        names = [path.removeprefix(folder) for path in files]
        names = sorted(name for name in names if _matches(name.split("/"), pattern))
    return [f"{folder_url}/{quote(name, _UNESCAPED)}{query}" for name in names]


def _split_pattern(url: str) -> tuple[str, list[str], str]:
    """Return the URL up to the first name with a wildcard, the names from there, and the query."""
    address, query = split_query(url)
    parts = address.split("/")
    first = 3  # the scheme, an empty part and the host come before the path
    while first < len(parts) and glob.escape(parts[first]) == parts[first]:
        first += 1
    return "/".join(parts[:first]), [unquote(part) for part in parts[first:]], query


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match a path's names as `glob` does: "**" spans folders, and wildcards skip hidden names."""
    if not names or not pattern:
        return not names and not pattern
    is_hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return _matches(names, rest) or (not is_hidden and _matches(names[1:], pattern))
    is_match = not is_hidden and fnmatch.fnmatchcase(names[0], pattern[0])
    return is_match and _matches(names[1:], pattern[1:])
