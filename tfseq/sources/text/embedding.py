"""Pretrained word vectors: word2vec's binary format and GloVe's text format."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, printable, quoted
from tfseq.hparams.container import UNCHECKED, HParams, HParamsLike, merge
from tfseq.hparams.section import Function, Section, resolve_function
from tfseq.io.files import File, PathLike
from tfseq.io.lines import read_lines

_MAX_WORD_BYTES = 4096


def load_word2vec(filename: PathLike, vocab: Mapping[str, int], word_vecs: Array) -> Array:
    """Overwrite the rows of `word_vecs` whose tokens are in a binary word2vec file."""
    file, dim = File.named(filename), word_vecs.shape[1]
    rows = {token.encode(): row for token, row in vocab.items()}
    with file.open() as stream:
        try:
            reader = io.BufferedReader(stream, 1 << 16)
            count = _read_header(file, reader, dim)
            for number in range(1, count + 1):
                word, vector = _read_word(reader), reader.read(4 * dim)
                if word is None or len(vector) < 4 * dim:
                    raise DataError(f"{file}, word {number} of {count}: {_NOT_WORD2VEC}")
                if word in rows:
                    word_vecs[rows[word]] = np.frombuffer(vector, "<f4")
            if reader.read(_MAX_WORD_BYTES).strip():
                raise DataError(f"{file}, after word {count} of {count}: {_NOT_WORD2VEC}")
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{file}: cut short or damaged ({printable(error)})") from error
    return word_vecs


def load_glove(filename: PathLike, vocab: Mapping[str, int], word_vecs: Array) -> Array:
    """Overwrite the rows of `word_vecs` whose tokens are in a text file of words and numbers.

    A first line of `count dim`, as fastText and word2vec's text format have, is passed over.
    """
    file, dim = File.named(filename), word_vecs.shape[1]
    is_first = True
    for number, line in read_lines(file):
        # Words may hold other whitespace, such as a no-break space.
        word, _, rest = line.replace("\t", " ").strip(" ").partition(" ")
        if not word or (number == 1 and dim > 1 and word.isdigit() and rest == str(dim)):
            continue
        if word not in vocab and not is_first:
            continue
        fields, is_first = rest.split(), False
        # Some published files have words with spaces, such as ". . .", which are not `word`.
        if len(fields) > dim and not _is_number(fields[0]) and number > 1:
            continue
        if len(fields) != dim:
            raise bad_line(file.path, number, _width_message(len(fields), dim))
        if bad := [field for field in fields if not _is_number(field)]:
            raise bad_line(file.path, number, f"{quoted(bad[0])} is not a number")
        if word in vocab:
            word_vecs[vocab[word]] = [float(field) for field in fields]
    return word_vecs


_NOT_WORD2VEC = "cut short, or not binary word2vec (read_fn 'load_glove' reads text files)"


def _width_message(found: int, dim: int) -> str:
    return f"the vectors have {found} numbers, but dim is {dim}"


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _read_header(file: File, reader: BinaryIO, dim: int) -> int:
    fields = reader.readline(100).split()
    if len(fields) != 2 or not all(field.isdigit() for field in fields):
        raise bad_line(file.path, 1, f"no 'count dim' header: {_NOT_WORD2VEC}")
    if int(fields[1]) != dim:
        raise bad_line(file.path, 1, _width_message(int(fields[1]), dim))
    return int(fields[0])


def _read_word(reader: BinaryIO) -> bytes | None:
    word = b""
    while len(word) <= _MAX_WORD_BYTES and (byte := reader.read(1)):
        if byte == b" ":
            return word.lstrip(b"\n")
        word += byte
    return None


READERS: dict[str, Function] = {"load_word2vec": load_word2vec, "load_glove": load_glove}

# A file may name these without `allow_code`. The rest of NumPy can read and write files.
HARMLESS_INITIALISERS = frozenset(
    prefix + name
    for module, names in (
        ("numpy.random.", ("uniform", "normal", "standard_normal", "random")),
        ("numpy.", ("zeros", "ones", "full")),
    )
    for name in names
    for prefix in ("", module)
)


class Embedding:
    """A matrix with a row for each token: initial values, then the vectors found in a file.

    >>> Embedding(vocab.token_to_id_map_py, {"file": "glove.txt", "read_fn": "load_glove"})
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
        """Every key with its default."""
        return {
            "file": "",
            "dim": 50,
            "read_fn": "load_word2vec",
            "init_fn": {"type": "numpy.random.uniform", "kwargs": {"low": -0.1, "high": 0.1}},
            UNCHECKED: ["read_fn", "init_fn"],
        }


def _initial_values(hparams: Section, shape: tuple[int, int]) -> Array:
    init = hparams.child("init_fn", {"type": None, "kwargs": {}})
    name, kwargs = init["type"], init["kwargs"]
    if "size" in kwargs or "shape" in kwargs:
        raise init.error("kwargs", "must not hold 'size' or 'shape', which the vocabulary decides")
    if isinstance(name, str) and "." not in name:
        name = f"numpy.random.{name}" if hasattr(np.random, name) else f"numpy.{name}"
    function = resolve_function(name, init.name("type"))
    failures = []
    for keyword in ("size", "shape"):
        try:
            return np.asarray(function(**{keyword: shape}, **kwargs))
        except TypeError as error:
            failures.append(f"with {keyword}=, {printable(error)}")
    raise hparams.error("init_fn", "cannot be called: " + "; ".join(failures))
