import errno
import gzip
import lzma
import os

import pytest

from tfseq.io.files import File
from tfseq.io.writing import replacing, replacing_path


@pytest.mark.parametrize("durable", [False, True])
def test_a_file_is_replaced_only_once_it_is_whole(tmp_path, monkeypatch, durable):
    path = tmp_path / "resume.npz"
    path.write_text("old")
    content_at_sync = []
    monkeypatch.setattr(os, "fsync", lambda _: content_at_sync.append(path.read_text()))
    with replacing_path(path, durable) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert content_at_sync == (["old"] if durable else [])
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    path = tmp_path / "resume.npz"
    path.write_text("old")

    def write_half():
        with replacing_path(path) as temporary:
            temporary.write_text("ne")
            raise failure

    with pytest.raises(failure):
        write_half()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    path = tmp_path / "resume.npz"
    never_finished = replacing_path(path)
    never_finished.__enter__().write_text("half of a long file")
    with replacing_path(path) as temporary:
        temporary.write_text("new")
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_two_streams_to_one_file_do_not_mix(tmp_path):
    path = tmp_path / "vocab.txt.gz"
    with replacing(File.named(path)) as first:
        first.write(b"first")
        with replacing(File.named(path)) as second:
            second.write(b"the second")
        assert gzip.decompress(path.read_bytes()) == b"the second"
    assert gzip.decompress(path.read_bytes()) == b"first"
    assert list(tmp_path.iterdir()) == [path]


def write_to(path, content=b"new"):
    with replacing(File.named(path)) as out:
        out.write(content)


def test_xz_is_written(tmp_path):
    write_to(tmp_path / "a.xz")
    assert lzma.decompress((tmp_path / "a.xz").read_bytes()) == b"new"


def test_a_failed_write_names_its_file_and_keeps_its_class(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone/a\.ctf: cannot be written: No such file"):
        write_to(tmp_path / "gone/a.ctf")
    full = OSError(errno.ENOSPC, "full")
    with (
        pytest.raises(OSError, match=r"^\S*inner: cannot be written: No space") as caught,
        replacing(File.named(tmp_path / "outer")),
        replacing_path(tmp_path / "inner"),
    ):
        raise full
    assert caught.value.errno == errno.ENOSPC


def test_a_failed_read_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(OSError, match=r"^\[Errno 2.*input"), replacing_path(tmp_path / "out"):
        (tmp_path / "input").read_bytes()
