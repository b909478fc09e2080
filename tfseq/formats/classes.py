"""The file that maps class names to ids: JSON, in which a name's id is its place in `classes`."""

import json
from collections.abc import Sequence
from typing import Any

from tfseq.errors import DataError, printable, quoted
from tfseq.formats.files import File
from tfseq.formats.replacing import write_whole

FORMAT, VERSION = "tfseq classes", 1


def read_classes(file: File) -> list[str]:
    """The names by id."""
    content = b"".join(file.chunks())
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _not_classes(file, printable(error)) from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise _not_classes(file, f"its 'format' is not '{FORMAT}'")
    if saved.get("version") != VERSION:
        found = quoted(saved.get("version"))
        raise DataError(f"{file}: has version {found}, and this tfseq reads version {VERSION}")
    if not are_class_names(saved.get("classes")):
        raise _not_classes(file, "its 'classes' are not a list of different names")
    return saved["classes"]


def write_classes(file: File, names: Sequence[str]) -> None:
    """Save names by id."""
    saved = {"format": FORMAT, "version": VERSION, "classes": names}
    write_whole(file, (json.dumps(saved, indent=2, ensure_ascii=False) + "\n").encode())


def are_class_names(names: Any) -> bool:
    """Whether this is a list of strings, none of them blank or given twice."""
    is_list = isinstance(names, list) and all(isinstance(n, str) and n.strip() for n in names)
    return is_list and 0 < len(set(names)) == len(names)


def _not_classes(file: File, cause: str) -> DataError:
    return DataError(
        f"{file}: is no 'classes_file' as tfseq writes it ({cause}); names of your own go in "
        "the hparam 'classes'"
    )
