"""Writing a file so that a failure leaves no part of it behind."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfseq.errors import DataError, printable
from tfseq.io.files import File, is_url


@contextmanager
def replacing(file: File) -> Iterator[Any]:
    """An Arrow stream. A local file takes its name, or the old one's place, once it is whole."""
    if is_url(file.path) or (os.path.exists(file.path) and not os.path.isfile(file.path)):
        with file.create() as out:
            yield out
        return
    path = os.path.realpath(file.path)
    unfinished = Path(f"{path}.{uuid.uuid4().hex}.unfinished")
    try:
        with replace(file, path=str(unfinished)).create() as out:
            yield out
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def write_whole(file: File, content: bytes) -> None:
    """Save a small file that other processes may be reading, and make its folder."""
    try:
        if not is_url(file.path):
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as out:
            out.write(content)
    except OSError as error:
        raise DataError(f"{file}: cannot be written: {printable(error)}") from error
