"""Datasets that read lines, numbers and records through TensorFlow's file systems.

They check what they read as the planned route does, and an error names the file and the line or
record. Only compressed text needs Python; all else runs in the graph, and so on a tf.data service.
Python also checks that compressed records were read to their end, and warns of numbers that are
not finite, except on such a service.
"""

import codecs
import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfseq.arrays import Array
from tfseq.errors import DataError, MissingFileError, printable
from tfseq.io.files import File, absolute_path, is_url
from tfseq.io.lines import LONE_RETURNS, NOT_UTF8, read_chunks, too_long_message, warn_of_nul
from tfseq.sources.records.tfrecord import DAMAGED
from tfseq.sources.scalars import numbers
from tfseq.tf.graph import call_python, eagerly, exiting, holding_exit, no_autograph

_CHUNK_BYTES = 256 << 10
_SAMPLE_BYTES = 4 << 10
_RECORDS_AT_ONCE = 256
_FRAME_BYTES = 16  # around each record: its length and two checksums
_MOST_LINE_BYTES = 2**30  # keeps the limit within the int32 that string lengths have
_VALID_UTF8 = r"[\x00-\x{D7FF}\x{E000}-\x{10FFFF}]*"
_NON_FINITE = r"(?i)\s*[+-]?(nan|inf|infinity)\s*"
_SEVERAL_RETURNS = r"(?s).*\r.*\r.*"

_Dataset = tf.data.Dataset
_Tensors = tuple[tf.Tensor, ...]

# By `id`, the text files of living builders that were sampled. A builder makes many datasets.
_sampled: weakref.WeakValueDictionary[int, File] = weakref.WeakValueDictionary()


def read_lines(files: Sequence[File], max_line_bytes: int) -> tf.data.Dataset:
    """Return a dataset of (some lines, their file's name, the number of the first of them)."""
    too_long = too_long_message(max_line_bytes)
    for file in files:
        if id(file) not in _sampled:
            _sampled[id(file)] = file
            _sample_for_nul(TensorFlowFile(file.path, file.compression))

    def split(state: _Tensors, element: _Tensors) -> tuple[_Tensors, _Tensors]:
        # `rest` is the unfinished line that the last chunk ended in, and `number` is its number.
        rest, number, at_start = state
        chunk, name = element
        has_bom = at_start & tf.equal(tf.strings.substr(chunk, 0, 3), codecs.BOM_UTF8)
        data = rest + tf.strings.substr(chunk, tf.where(has_bom, 3, 0), -1)
        at_end = tf.equal(chunk, b"")
        data += tf.where(at_end & tf.not_equal(data, b""), b"\n", b"")  # end a file's last line
        pieces = tf.raw_ops.StringSplitV2(input=[data], sep="\n").values
        lines = tf.strings.regex_replace(pieces[:-1], r"\r\z", "")
        rest = pieces[-1]

        # The unfinished line is measured too, less one byte that may be the CR of its CRLF.
        sizes = tf.concat([tf.strings.length(lines), [tf.strings.length(rest) - 1]], 0)
        # A file whose lines end in CR alone looks like a single line.
        only_line = tf.where(at_end & tf.equal(number, 1), data, b"")
        has_lone_returns = tf.strings.regex_full_match([only_line], _SEVERAL_RETURNS)
        checks = [
            _refuse(has_lone_returns, name, number, LONE_RETURNS),
            _refuse(sizes > min(max_line_bytes, _MOST_LINE_BYTES), name, number, too_long),
            _refuse(~tf.strings.regex_full_match(lines, _VALID_UTF8), name, number, NOT_UTF8),
        ]
        next_number = tf.where(at_end, np.int64(1), number + tf.size(lines, tf.int64))
        with tf.control_dependencies(checks):
            return (rest, next_number, at_end), (tf.identity(lines), name, number)

    return _chunks(files).scan((b"", np.int64(1), True), no_autograph(split))


def parse_numbers(line_blocks: tf.data.Dataset, dtype: str) -> tf.data.Dataset:
    """Turn each element of `read_lines` into a vector of the numbers on its lines."""

    def parse(lines: tf.Tensor, name: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        texts = tf.strings.strip(lines)
        is_number = tf.strings.regex_full_match(texts, numbers.PATTERNS[dtype])
        problem = f"the value is not {numbers.WANTED[dtype]}"
        with tf.control_dependencies([_refuse(~is_number, name, number, problem)]):
            # TensorFlow 2.15 knows infinity only by its short name.
            spelled = tf.strings.regex_replace(tf.identity(texts), "(?i)infinity", "inf")
            exact = tf.strings.to_number(spelled, tf.float64)
        values = tf.cast(exact, dtype)
        if dtype == "int32":
            overflows = tf.not_equal(tf.cast(values, tf.float64), exact)
        else:
            overflows = tf.math.is_inf(values) & ~tf.strings.regex_full_match(texts, "(?i).*inf.*")
        problem = f"the value does not fit {dtype}"
        with tf.control_dependencies([_refuse(overflows, name, number, problem)]):
            return tf.identity(values)

    return line_blocks.map(no_autograph(parse))


def noticing_non_finite(
    line_blocks: tf.data.Dataset, notice: Callable[[str], None]
) -> tf.data.Dataset:
    """Pass on the blocks of `read_lines`. Call `notice` with the place of the first NaN or inf."""

    def find(was_found: tf.Tensor, block: _Tensors) -> tuple[tf.Tensor, tuple[_Tensors, tf.Tensor]]:
        lines, name, number = block
        is_non_finite = tf.strings.regex_full_match(lines, _NON_FINITE)
        first = tf.where(is_non_finite & ~was_found)[:1, 0]  # one index, or none
        places = name + ", line " + tf.strings.as_string(number + first)
        return was_found | tf.reduce_any(is_non_finite), (block, places)

    def tell(place: bytes) -> list[bool]:
        notice(place.decode())
        return [True]

    def tell_python(place: tf.Tensor) -> tf.Tensor:
        return call_python(tell, [place], [tf.TensorSpec((), tf.bool)], stateful=False)[0]

    def after_telling(block: _Tensors, places: tf.Tensor) -> tf.data.Dataset:
        # On the workers of a tf.data service the call fails, and nobody is told.
        told = _Dataset.from_tensor_slices(places).map(no_autograph(tell_python)).ignore_errors()
        return (
            told.concatenate(_Dataset.from_tensors(True)).take(1).map(no_autograph(lambda _: block))
        )

    return line_blocks.scan(False, no_autograph(find)).flat_map(no_autograph(after_telling))


def first_lines(files: Sequence[File]) -> list[str]:
    """Return the lines at the start of the first file, unchecked. The last may be cut short."""
    head = TensorFlowFile(files[0].path, files[0].compression).head(_SAMPLE_BYTES)
    return [line.removesuffix("\r") for line in head.decode("utf-8-sig", "replace").split("\n")]


def first_records(files: Sequence[File], count: int) -> list[bytes]:
    """Return up to `count` records, or none if there is damage among them, which reading names."""
    records: list[bytes] = []
    with eagerly():
        for file in files:
            wanted = count - len(records)
            if not wanted:
                break
            path = TensorFlowFile(file.path).resolved_path
            dataset = tf.data.TFRecordDataset(path, file.compression)
            try:
                records += dataset.take(wanted).as_numpy_iterator()
            except tf.errors.OpError:
                return []
    return records


def read_records(listed: Sequence[File]) -> tf.data.Dataset:
    """Return a dataset of (some records, a label for each that says where it is)."""
    files = [TensorFlowFile(file.path, file.compression) for file in listed]
    paths = [file.resolved_path for file in files]
    table = (paths, [file.compression for file in files], [str(file) for file in files])
    blocks = _Dataset.from_tensor_slices(table).enumerate().flat_map(no_autograph(_records_in_file))
    if any(file.compression for file in files):
        return _checking_ends(blocks, files)
    return blocks.map(no_autograph(lambda records, _: records))


class TensorFlowFile(File):
    """A file that Python opens through the same file system as the graph's readers."""

    @property
    def resolved_path(self) -> str:
        """The path to give TensorFlow, which would drop "link/.." without following the link."""
        local = self.path.removeprefix("file://")
        return absolute_path(local) if ".." in local and not is_url(local) else self.path

    def size(self) -> int:
        """Return the number of stored bytes, or raise an error that says why there is no file."""
        if is_url(self.path):
            self._load_file_system()
        try:
            stat = tf.io.gfile.stat(self.resolved_path)
        except tf.errors.NotFoundError:
            raise MissingFileError(f"{self}: no such file") from None
        except tf.errors.OpError as error:
            raise DataError(f"{self}: cannot be opened: {printable(error.message)}") from None
        if stat.is_directory:
            raise DataError(f"{self}: cannot be opened: it is a folder")
        return int(stat.length)

    def tail(self, size: int) -> bytes:
        """Return the last `size` stored bytes, or all if there are fewer."""
        start = max(self.size() - size, 0)
        with self._stored_bytes() as stored:
            stored.seek(start)
            return bytes(stored.read(size))

    def _stored_bytes(self) -> pa.NativeFile:
        self.size()  # raises if the file cannot be opened
        return pa.PythonFile(_GFileForArrow(self.resolved_path, "rb"), "r")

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


class _GFileForArrow(tf.io.gfile.GFile):
    closed = False  # Arrow reads this attribute, which GFile lacks

    def read(self, n: int = -1) -> bytes:
        try:
            return bytes(super().read(n))
        except tf.errors.OpError as error:
            raise OSError(printable(error.message)) from None


def _sample_for_nul(file: TensorFlowFile) -> None:
    """The graph cannot warn, so look now where UTF-16 and a zeroed tail would show."""
    if b"\0" in file.head(_SAMPLE_BYTES):
        warn_of_nul(file, "near its start")
    elif not file.compression and b"\0" in file.tail(_SAMPLE_BYTES):
        warn_of_nul(file, "near its end")


def _records_in_file(index: tf.Tensor, file: _Tensors) -> tf.data.Dataset:
    """A dataset of ((records, labels), (`index`, the bytes read so far, whether that is all))."""
    path, compression, name = file
    # TensorFlow's error for a damaged record names no file, so we ignore it and raise our own.
    # An ignored error still uses up a number of `enumerate`, so a gap in the numbers shows where
    # it was. An end marker behind the records makes sure that a number follows the gap.
    records = tf.data.TFRecordDataset(path, compression).map(no_autograph(lambda r: (r, True)))
    with_end_marker = records.concatenate(_Dataset.from_tensors((b"", False)))
    blocks = with_end_marker.enumerate(1).ignore_errors().batch(_RECORDS_AT_ONCE)

    def check(state: _Tensors, block: _Tensors) -> tuple[_Tensors, tuple[_Tensors, _Tensors]]:
        first, size = state
        found, (payloads, is_record) = block
        expected = first + tf.range(tf.size(found, tf.int64))
        no_gap = _refuse(tf.not_equal(found, expected), name, first, f"it {DAMAGED}", "record")
        labels = name + ", record " + tf.strings.as_string(expected)
        with tf.control_dependencies([no_gap]):
            payloads = tf.identity(payloads)[is_record]
        size += tf.reduce_sum(tf.cast(tf.strings.length(payloads), tf.int64) + _FRAME_BYTES)
        progress = (index, size, ~is_record[-1])
        return (expected[-1] + 1, size), ((payloads, labels[is_record]), progress)

    return blocks.scan((np.int64(1), np.int64(0)), no_autograph(check))


def _checking_ends(blocks: tf.data.Dataset, files: Sequence[TensorFlowFile]) -> tf.data.Dataset:
    """Pass on the records of `_records_in_file`, and fail at a file that was not read whole.

    TensorFlow takes compression that is cut short, or the end of a first ZLIB stream, for the end
    of the file.
    """

    @cache
    def problem_of(index: int, size: int) -> bytes:
        return _unread_problem(files[index], size).encode()

    def ask_python(index: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        def answer(index: np.int64, size: np.int64) -> list[bytes]:
            return [problem_of(int(index), int(size))]

        return call_python(answer, [index, size], [tf.TensorSpec((), tf.string)], stateful=False)[0]

    def checked(records: _Tensors, progress: _Tensors) -> tf.data.Dataset:
        def unless(problem: tf.Tensor) -> _Tensors:
            is_whole = tf.raw_ops.Assert(condition=tf.equal(problem, b""), data=[problem])
            with tf.control_dependencies([is_whole]):
                return tuple(tf.identity(part) for part in records)

        index, size, is_last = progress
        questions = _Dataset.from_tensors((index, size)).take(tf.cast(is_last, tf.int64))
        # On the workers of a tf.data service the call fails, and there is no answer.
        answers = questions.map(no_autograph(ask_python)).ignore_errors()
        return answers.concatenate(_Dataset.from_tensors(b"")).take(1).map(no_autograph(unless))

    return blocks.flat_map(no_autograph(checked))


def _unread_problem(file: TensorFlowFile, size_read: int) -> str:
    """Say what is wrong if a file holds more than the bytes that TensorFlow read, or return ""."""
    if not file.compression:
        return ""
    try:
        # A gzip file ends in the size of its last stream, which spares most files a second reading.
        gzip_end = (size_read % 2**32).to_bytes(4, "little")
        if file.compression == "GZIP" and size_read and file.tail(4) == gzip_end:
            return ""
        size = 0
        for chunk in file.chunks():
            size += len(chunk)
            if exiting.is_set():
                return ""
    except (DataError, OSError) as error:
        return str(error)
    if size == size_read:
        return ""
    return (
        f"{file}: TensorFlow read only {size_read} of its {size} bytes. Either its last record is "
        "cut short, or it is several ZLIB files joined: list those apart, or use the planned route."
    )


def _refuse(
    is_bad: tf.Tensor, name: tf.Tensor, first: tf.Tensor, problem: str, unit: str = "line"
) -> tf.Operation:
    """An op that fails if any flag is set, and names that line. The flags start at line `first`."""
    index = tf.argmax(tf.concat([tf.cast(is_bad, tf.int32), [0]], 0))  # argmax needs an element
    message = name + f", {unit} " + tf.strings.as_string(first + index) + f": {problem}"
    return tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[message])


def _chunks(listed: Sequence[File]) -> tf.data.Dataset:
    """A dataset of (some bytes, their file's name). An empty chunk marks the end of each file."""
    files = [TensorFlowFile(file.path, file.compression) for file in listed]
    if any(file.compression for file in files):
        signature = (tf.TensorSpec((), tf.string), tf.TensorSpec((), tf.string))
        return _Dataset.from_generator(lambda: _unpacked_chunks(files), output_signature=signature)
    sizes = np.array([file.size() for file in files], np.int64)
    table = ([file.resolved_path for file in files], sizes, [str(file) for file in files])
    return _Dataset.from_tensor_slices(table).flat_map(no_autograph(_chunks_of_plain_file))


def _chunks_of_plain_file(path: tf.Tensor, size: tf.Tensor, name: tf.Tensor) -> tf.data.Dataset:
    # The reader gives only records of one size, so the shorter last chunk needs its own reader.
    tail = size % _CHUNK_BYTES
    whole = tf.data.FixedLengthRecordDataset(path, _CHUNK_BYTES, footer_bytes=tail)
    last = tf.data.FixedLengthRecordDataset(path, tf.maximum(tail, 1), header_bytes=size - tail)
    chunks = whole.concatenate(last).concatenate(_Dataset.from_tensors(b""))
    return _Dataset.zip((chunks, _Dataset.from_tensors(name).repeat()))


def _unpacked_chunks(files: Sequence[File]) -> Iterator[tuple[Array, str]]:
    for file in files:
        chunks = read_chunks(file, _CHUNK_BYTES)
        chunk = None
        while chunk != b"" and not exiting.is_set():
            with holding_exit():
                chunk = next(chunks, b"")
            yield np.array(chunk, object), str(file)  # as `bytes`, trailing zeros would be lost
