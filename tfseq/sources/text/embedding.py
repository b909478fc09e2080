"""Embedding matrices, and pretrained vectors in word2vec's binary and GloVe's text format."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, printable, quoted
from tfseq.hparams.container import UNCHECKED, HParams, HParamsLike, merge
from tfseq.hparams.section import Function, Section, resolve_function
from tfseq.io.files import File, PathLike
from tfseq.io.lines import MAX_LINE_BYTES

# An hparams file may name these without `allow_code`. The rest of NumPy can read and write files.
HARMLESS_INITIALISERS = frozenset(
    {"uniform", "normal", "standard_normal", "random", "zeros", "ones", "full"}
    | {f"numpy.random.{name}" for name in ("uniform", "normal", "standard_normal", "random")}
    | {f"numpy.{name}" for name in ("zeros", "ones", "full")}
)

_MAX_WORD_BYTES = 4096
_NOT_WORD2VEC = "cut short, or not binary word2vec (read_fn 'load_glove' reads text files)"
_WRONG_WIDTH = "the vectors have {found} numbers, but dim is {dim}"


class Embedding:
    """A matrix with a row for each token: initial values, then the vectors found in a file.

    Args:
        vocab: Each token's row, such as a vocabulary's `token_to_id_map_py`.
        hparams: The keys that differ from `default_hparams()`. `init_fn` fills a matrix that is
            `dim` wide. If there is a `file`, `read_fn` then overwrites the rows of its tokens.

    Attributes:
        word_vecs: The matrix, a NumPy array of shape `(len(vocab), dim)`.
        vector_size: The `dim` hparam.
        hparams: The hparams, with defaults filled in.

    Raises:
        HParamsError: A key is unknown or has a bad value.
        DataError: The file is missing or damaged, or its vectors are not `dim` wide.

    Example:
        >>> vocab = tfseq.Vocab("hparams/sample/vocab.en")
        >>> tfseq.Embedding(vocab.token_to_id_map_py, {"dim": 8}).word_vecs.shape
        (19, 8)
    """

    def __init__(
        self, vocab: Mapping[str, int], hparams: HParamsLike | Section | None = None
    ) -> None:
        if not isinstance(hparams, Section):
            hparams = Section(merge(hparams, self.default_hparams()))
        self.hparams = HParams(hparams.values, None)
        self.vector_size = hparams.integer("dim", 1)
        self.word_vecs = _initial_values(hparams, (len(vocab), self.vector_size))
        if hparams["file"]:
            read = resolve_function(hparams["read_fn"], hparams.name("read_fn"), READERS)
            self.word_vecs = read(hparams["file"], vocab, self.word_vecs)

    @staticmethod
    def default_hparams() -> dict[str, Any]:
        """Return a new dict of every key with its default."""
        return {
            "file": "",
            "dim": 50,
            "read_fn": "load_word2vec",
            "init_fn": {"type": "numpy.random.uniform", "kwargs": {"low": -0.1, "high": 0.1}},
            UNCHECKED: ["read_fn", "init_fn"],
        }


def load_word2vec(filename: PathLike, vocab: Mapping[str, int], word_vecs: Array) -> Array:
    r"""Overwrite the rows of a matrix with the vectors in a binary word2vec file.

    The file begins with a line of `count dim`. Each word follows with a space and `dim`
    little-endian float32 numbers.

    Args:
        filename: The file.
        vocab: Each token's row. Other words in the file are passed over.
        word_vecs: The matrix, which is changed in place.

    Returns:
        `word_vecs`. The rows of tokens that are not in the file keep their values.

    Raises:
        DataError: The file is missing or damaged, or its vectors are not as wide as the matrix.

    Example:
        >>> with open("vectors.bin", "wb") as file:
        ...     _ = file.write(b"1 2\nsoup " + np.array([1, 2], "<f4").tobytes())
        >>> tfseq.load_word2vec("vectors.bin", {"the": 0, "soup": 1}, np.zeros((2, 2))).tolist()
        [[0.0, 0.0], [1.0, 2.0]]
    """
    file = File.named(filename)
    dim = word_vecs.shape[1]
    row_of_word = {token.encode(): row for token, row in vocab.items()}
    with file.open() as stream:
        try:
            reader = io.BufferedReader(stream, 1 << 16)
            count = _read_header(file, reader, dim)
            for number in range(1, count + 1):
                word = _read_word(reader)
                vector = reader.read(4 * dim)
                if word is None or len(vector) < 4 * dim:
                    raise DataError(f"{file}, word {number} of {count}: {_NOT_WORD2VEC}")
                if word in row_of_word:
                    word_vecs[row_of_word[word]] = np.frombuffer(vector, "<f4")
            if reader.read(_MAX_WORD_BYTES).strip():
                raise DataError(f"{file}, after word {count} of {count}: {_NOT_WORD2VEC}")
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{file}: cut short or damaged ({printable(error)})") from error
    return word_vecs


def load_glove(filename: PathLike, vocab: Mapping[str, int], word_vecs: Array) -> Array:
    r"""Overwrite the rows of a matrix with the vectors in a text file.

    Each line holds a word and its numbers. A first line of `count dim`, as fastText and word2vec's
    text format have, is passed over. So is a word that is not UTF-8.

    Args:
        filename: The file.
        vocab: Each token's row. Other words in the file are passed over.
        word_vecs: The matrix, which is changed in place.

    Returns:
        `word_vecs`. The rows of tokens that are not in the file keep their values.

    Raises:
        DataError: The file is missing, or a vector is not as many numbers as the matrix is wide.

    Example:
        >>> with open("vectors.txt", "w") as file:
        ...     _ = file.write("soup 1 2\ntrain 3 4\n")
        >>> tfseq.load_glove("vectors.txt", {"the": 0, "soup": 1}, np.zeros((2, 2))).tolist()
        [[0.0, 0.0], [1.0, 2.0]]
    """
    file = File.named(filename)
    dim = word_vecs.shape[1]
    is_first_vector = True
    for number, line in _lines_of_vectors(file):
        # Only spaces and tabs end a word, which may hold other whitespace such as a no-break space.
        word, _, rest = line.replace("\t", " ").strip(" ").partition(" ")
        is_header = number == 1 and dim > 1 and word.isdigit() and rest == str(dim)
        # The first vector is checked even if it is not needed, so that a wrong `dim` is noticed.
        if not word or is_header or (word not in vocab and not is_first_vector):
            continue
        is_first_vector = False
        fields = rest.split()
        # Some published files have words with spaces, such as ". . .", which are not `word`.
        if len(fields) > dim and not _is_number(fields[0]) and number > 1:
            continue
        if len(fields) != dim:
            raise bad_line(file.path, number, _WRONG_WIDTH.format(found=len(fields), dim=dim))
        for field in fields:
            if not _is_number(field):
                raise bad_line(file.path, number, f"{quoted(field)} is not a number")
        if word in vocab:
            word_vecs[vocab[word]] = [float(field) for field in fields]
    return word_vecs


# The names that `read_fn` takes without a module.
READERS: dict[str, Function] = {"load_word2vec": load_word2vec, "load_glove": load_glove}


def _initial_values(hparams: Section, shape: tuple[int, int]) -> Array:
    """Call `init_fn` for a matrix of this shape. A bare name is looked up in NumPy."""
    init_fn = hparams.child("init_fn", {"type": None, "kwargs": {}})
    name, kwargs = init_fn["type"], init_fn["kwargs"]
    if "size" in kwargs or "shape" in kwargs:
        problem = "must not hold 'size' or 'shape', which the vocabulary decides"
        raise init_fn.error("kwargs", problem)
    if isinstance(name, str) and "." not in name:
        name = f"numpy.random.{name}" if hasattr(np.random, name) else f"numpy.{name}"
    function = resolve_function(name, init_fn.name("type"))
    failures = []
    # NumPy's random functions call the argument `size`, and the others call it `shape`.
    for keyword in ("size", "shape"):
        try:
            return np.asarray(function(**{keyword: shape}, **kwargs))
        except TypeError as error:
            failures.append(f"with {keyword}=, {printable(error)}")
    raise hparams.error("init_fn", "cannot be called: " + "; ".join(failures))


def _lines_of_vectors(file: File) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text. Bytes that are not UTF-8 stay, and match no token."""
    with file.open() as stream:
        try:
            buffered = io.BufferedReader(stream, 1 << 16)
            text = io.TextIOWrapper(buffered, "utf-8-sig", "surrogateescape", newline="\n")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    problem = f"the line is longer than {MAX_LINE_BYTES} characters"
                    raise bad_line(file.path, number, problem)
                yield number, line.rstrip("\r\n")
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{file}: cut short or damaged ({printable(error)})") from error


def _read_header(file: File, reader: BinaryIO, dim: int) -> int:
    """Check the first line of a word2vec file, and return the number of words that it states."""
    fields = reader.readline(100).split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        raise bad_line(file.path, 1, f"no 'count dim' header: {_NOT_WORD2VEC}")
    if int(fields[1]) != dim:
        raise bad_line(file.path, 1, _WRONG_WIDTH.format(found=int(fields[1]), dim=dim))
    return int(fields[0])


def _read_word(reader: BinaryIO) -> bytes | None:
    """Read up to the next space. Return None if the file ends first or the word is too long."""
    word = b""
    while len(word) <= _MAX_WORD_BYTES and (byte := reader.read(1)):
        if byte == b" ":
            return word.lstrip(b"\n")  # Some writers put a line feed after each vector.
        word += byte
    return None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
