import gzip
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
