"""Saving small files that other processes may be reading."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from tfseq.errors import DataError, printable
from tfseq.formats.files import File, is_url


def write_whole(file: File, content: bytes) -> None:
    """A reader finds the old file or the new one, and never a part."""
    is_local = not is_url(file.path)
    draft = replace(file, path=f"{file.path}.{uuid.uuid4().hex}") if is_local else file
    try:
        if is_local:
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
        with draft.create() as out:
            out.write(content)
        if is_local:
            os.replace(draft.path, file.path)
    except OSError as error:
        if is_local and os.path.exists(draft.path):
            os.remove(draft.path)
        raise DataError(f"{file}: cannot be written: {printable(error)}") from error
