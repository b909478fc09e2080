"""Writing a file so that a failure leaves no part of it behind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfseq.formats.files import File, is_url


@contextmanager
def replacing(file: File) -> Iterator[Any]:
    """An Arrow stream. A local file takes its name, or the old one's place, once it is whole."""
    if is_url(file.path) or (os.path.exists(file.path) and not os.path.isfile(file.path)):
        with file.create() as out:
            yield out
        return
    path = os.path.realpath(file.path)
    unfinished = Path(f"{path}.{os.getpid()}.unfinished")
    try:
        with replace(file, path=str(unfinished)).create() as out:
            yield out
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
