"""Files through TensorFlow's file systems."""

import importlib
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfseq.errors import DataError, MissingFileError, printable
from tfseq.formats.files import File, is_url


class TensorFlowFile(File):
    """A file that Python opens the way the graph's readers do."""

    def size(self) -> int:
        """Its stored bytes."""
        if is_url(self.path):
            self._load_file_system()
        try:
            stat = tf.io.gfile.stat(self.path)
        except tf.errors.NotFoundError:
            raise MissingFileError(f"{self}: no such file") from None
        except tf.errors.OpError as error:
            raise DataError(f"{self}: cannot be opened: {printable(error.message)}") from error
        if stat.is_directory:
            raise DataError(f"{self}: cannot be opened: it is a folder")
        return int(stat.length)

    def _stored_bytes(self) -> Any:
        self.size()  # for its errors
        return pa.PythonFile(_Closable(self.path, "rb"), "r")

    def _load_file_system(self) -> None:
        scheme = self.path.partition("://")[0]
        if scheme not in tf.io.gfile.get_registered_schemes():
            try:
                importlib.import_module("tensorflow_io")  # which registers its file systems
            except ImportError as error:
                raise DataError(
                    f"{self}: the streamed route reads {scheme}:// through tensorflow-io. Install "
                    "tfseq's 'io' extra, or use the planned route, which needs none."
                ) from error


class _Closable(tf.io.gfile.GFile):
    closed = False  # Arrow asks
