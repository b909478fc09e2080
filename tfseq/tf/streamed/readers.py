"""Files through TensorFlow's file systems."""

import codecs
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfseq.errors import DataError, MissingFileError, printable
from tfseq.io.files import File, is_url
from tfseq.io.lines import LONE_RETURNS, NOT_UTF8, read_chunks, too_long_message
from tfseq.sources.records.tfrecord import DAMAGED
from tfseq.sources.scalars import numbers
from tfseq.tf.graph import exiting, holding_exit, no_autograph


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


_CHUNK_BYTES = 256 << 10

_RECORDS_AT_ONCE = 256

_VALID_UTF8 = r"[\x00-\x{D7FF}\x{E000}-\x{10FFFF}]*"

_RETURNS = r"(?s).*\r.*\r.*"

_Dataset = tf.data.Dataset


def read_lines(files: Sequence[File], max_line_bytes: int) -> Any:
    """Elements of (lines, their file's name, the first one's number)."""

    def split(state: Any, element: Any) -> Any:
        (rest, number, at_start), (chunk, name) = state, element
        has_mark = at_start & tf.equal(tf.strings.substr(chunk, 0, 3), codecs.BOM_UTF8)
        data = rest + tf.strings.substr(chunk, 3 * tf.cast(has_mark, tf.int32), -1)
        at_end = tf.equal(chunk, b"")
        data += tf.where(at_end & tf.not_equal(data, b""), b"\n", b"")
        pieces = tf.raw_ops.StringSplitV2(input=[data], sep="\n").values
        lines, rest = tf.strings.regex_replace(pieces[:-1], r"\r\z", ""), pieces[-1]
        sizes = tf.concat([tf.strings.length(lines), [tf.strings.length(rest) - 1]], 0)
        only_line = tf.where(at_end & tf.equal(number, 1), data, b"")
        checks = [
            _refuse(tf.strings.regex_full_match([only_line], _RETURNS), name, number, LONE_RETURNS),
            _refuse(
                sizes > min(max_line_bytes, 2**30), name, number, too_long_message(max_line_bytes)
            ),
            _refuse(~tf.strings.regex_full_match(lines, _VALID_UTF8), name, number, NOT_UTF8),
        ]
        following = tf.where(at_end, np.int64(1), number + tf.size(lines, tf.int64))
        with tf.control_dependencies(checks):
            return (rest, following, at_end), (tf.identity(lines), name, number)

    return _chunks(files).scan((b"", np.int64(1), True), no_autograph(split))


def parse_numbers(dtype: str, lines: Any, name: Any, number: Any) -> Any:
    """The numbers on an element of `read_lines`."""
    texts = tf.strings.strip(lines)
    is_number = tf.strings.regex_full_match(texts, numbers.PATTERNS[dtype])
    problem = f"the value is not {numbers.WANTED[dtype]}"
    with tf.control_dependencies([_refuse(~is_number, name, number, problem)]):
        exact = tf.strings.to_number(tf.identity(texts), tf.float64)
    values = tf.cast(exact, dtype)
    if dtype == "int32":
        overflows = tf.not_equal(tf.cast(values, tf.float64), exact)
    else:
        overflows = tf.math.is_inf(values) & ~tf.strings.regex_full_match(texts, "(?i).*inf.*")
    problem = f"the value does not fit {dtype}"
    with tf.control_dependencies([_refuse(overflows, name, number, problem)]):
        return tf.identity(values)


def read_records(files: Sequence[File]) -> Any:
    """Elements of (records, a label for each that says where it is)."""

    def records_of(path: Any, compression: Any, name: Any) -> Any:
        # TensorFlow's error names no file. So it is swallowed, but it uses a number up, and the
        # end marker's number then shows where reading stopped.
        records = tf.data.TFRecordDataset(path, compression).map(no_autograph(lambda r: (r, True)))
        marked = records.concatenate(_Dataset.from_tensors((b"", False)))
        blocks = marked.enumerate(1).ignore_errors().batch(_RECORDS_AT_ONCE)

        def checked(first: Any, block: Any) -> Any:
            counted, (payloads, is_record) = block
            expected = first + tf.range(tf.size(counted, tf.int64))
            check = _refuse(
                tf.not_equal(counted, expected), name, first, f"it {DAMAGED}", unit="record"
            )
            labels = name + ", record " + tf.strings.as_string(expected)
            with tf.control_dependencies([check]):
                return expected[-1] + 1, (tf.identity(payloads)[is_record], labels[is_record])

        return blocks.scan(np.int64(1), no_autograph(checked))

    table = zip(*((file.path, file.compression, str(file)) for file in files), strict=True)
    return _Dataset.from_tensor_slices(tuple(map(list, table))).flat_map(no_autograph(records_of))


def _refuse(is_bad: Any, name: Any, first: Any, problem: str, unit: str = "line") -> Any:
    index = tf.argmax(tf.concat([tf.cast(is_bad, tf.int32), [0]], 0))
    message = name + f", {unit} " + tf.strings.as_string(first + index) + f": {problem}"
    return tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[message])


def _chunks(files: Sequence[File]) -> Any:
    """Elements of (bytes, their file's name). Empty bytes end each file."""
    own_files = [TensorFlowFile(file.path, file.compression) for file in files]
    if any(file.compression for file in files):
        return _Dataset.from_generator(
            lambda: _inflated(own_files), output_signature=(tf.TensorSpec((), tf.string),) * 2
        )

    def chunks_of(path: Any, size: Any, name: Any) -> Any:
        tail = size % _CHUNK_BYTES
        whole = tf.data.FixedLengthRecordDataset(path, _CHUNK_BYTES, footer_bytes=tail)
        last = tf.data.FixedLengthRecordDataset(path, tf.maximum(tail, 1), header_bytes=size - tail)
        chunks = whole.concatenate(last).concatenate(_Dataset.from_tensors(b""))
        return _Dataset.zip((chunks, _Dataset.from_tensors(name).repeat()))

    sizes = np.array([file.size() for file in own_files], np.int64)
    table = ([file.path for file in files], sizes, [str(file) for file in files])
    return _Dataset.from_tensor_slices(table).flat_map(no_autograph(chunks_of))


def _inflated(files: Sequence[File]) -> Iterator[tuple[Any, str]]:
    for file in files:
        chunks, chunk = read_chunks(file, _CHUNK_BYTES), None
        while chunk != b"" and not exiting.is_set():
            with holding_exit():
                chunk = next(chunks, b"")
            yield np.array(chunk, object), str(file)  # as `bytes`, trailing zeros would be lost
