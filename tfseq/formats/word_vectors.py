"""Pretrained word vectors: word2vec's binary format and GloVe's text format."""

import io
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tfseq.arrays import Array
from tfseq.errors import DataError, bad_line, printable, quoted
from tfseq.formats.files import File, PathLike
from tfseq.formats.lines import read_lines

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
