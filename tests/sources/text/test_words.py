import gzip

import pytest
from helpers import write

import tfseq


def test_read_words():
    path = write("w.txt", "\ufeffa  b\r\nc\td\ne")
    assert tfseq.read_words(path) == ["a", "b", "c", "d", "e"]
    assert tfseq.read_words(path, " <n> ") == ["a", "b", "<n>", "c", "d", "<n>", "e"]
    assert tfseq.read_words(path, "<n>") == ["a", "b<n>c", "d<n>e"]


def test_make_vocab():
    files = [write("1.txt", "c b b\n"), write("2.txt.gz", gzip.compress(b"a c c d\n"))]
    assert tfseq.make_vocab(files) == ("c", "b", "a", "d")
    assert tfseq.make_vocab(files, 2, return_count=True) == (("c", "b"), (3, 2))
    as_dicts = tfseq.make_vocab(files, 2, return_type="dict", return_count=True)
    assert as_dicts == ({"c": 0, "b": 1}, {"c": 3, "b": 2})
    assert tfseq.make_vocab(write("empty.txt", "")) == ()
    with pytest.raises(ValueError, match="return_type"):
        tfseq.make_vocab(files, return_type="set")


def test_count_file_lines():
    files = [write("1.txt", "a\n\nb"), write("2.gz", gzip.compress(b"x\n" * 2000))]
    assert (tfseq.count_file_lines(files[0]), tfseq.count_file_lines(files)) == (3, 2003)
