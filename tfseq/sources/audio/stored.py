"""Where the bytes of a recording lie: in a file of their own, or in a range of another file."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass, field

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, quoted
from tfseq.io.files import File

_KALDIIO_MARK = b"AUDIO"  # kaldiio puts this and a size before audio that is not plain WAV


@dataclass(frozen=True, slots=True)
class StoredAudio:
    """An encoded recording.

    Attributes:
        file: The file that holds it, or that it was copied from.
        offset: Its first byte, or None if it is the whole file.
        size: Its number of bytes, or None if its own header says that, as in Kaldi's archives.
        part: What messages call the range, such as "row 3".
        copy: If given, these bytes are read in place of the file's. They are usually in the cache.
        listed_at: The line of the list that names the file, if there is one.
    """

    file: File
    offset: int | None = None
    size: int | None = None
    part: str = ""
    copy: Array | None = field(default=None, compare=False)
    listed_at: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}, {self.part}" if self.part else str(self.file)

    def check_exists(self) -> None:
        """Raise an error if a list names a file that is not there."""
        if self.listed_at and not os.path.isfile(self.file.path):
            problem = f"no such file: {quoted(self.file.path, 300)}"
            raise MissingFileError(f"{self.listed_at}: {problem} ('base_dir' is where paths start)")

    def content(self) -> memoryview:
        """Return the bytes. They are mapped, and so read only where they are used."""
        if self.copy is not None:
            return self.copy.data
        content = self.file.mapped().data[self.offset :]
        if self.offset is None or self.size is not None:
            return content[: self.size]
        return self._archived(content)

    def _archived(self, content: memoryview) -> memoryview:
        """Return the recording with which `content`, the rest of a Kaldi archive, begins."""
        if bytes(content[:4]) == b"RIFF":
            return content[: 8 + int.from_bytes(content[4:8], "little")]
        mark = len(_KALDIIO_MARK)
        if bytes(content[:mark]) == _KALDIIO_MARK and len(content) > mark:
            start = mark + 1 + content[mark]  # one byte says how many bytes the size takes
            return content[start : start + int.from_bytes(content[mark + 1 : start], "little")]
        raise DataError(f"{self}: no recording starts there; check that the list fits the archive")


class BytesReader(io.RawIOBase):
    """Lets libsndfile read a range of memory. Unlike `io.BytesIO`, it does not copy all of it."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: len(self._content)}
        self._position = min(max(origins[whence] + offset, 0), 2**62)
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        piece = self._content[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
