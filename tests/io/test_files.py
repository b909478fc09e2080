"""Finding files, unpacking them, and naming them in messages."""

import bz2
import gzip
import lzma
import os
import re
import traceback
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import flat, write

import tfseq
from tfseq.errors import printable, quoted
from tfseq.io.files import find_files

ROUTES = ["planned", pytest.param("streamed", marks=pytest.mark.tensorflow)]
PACKERS = {
    "n.gz": gzip.compress,
    "n.zz": zlib.compress,
    "n.bz2": bz2.compress,
    "n.xz": lzma.compress,
    "n.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
# One raw block of "7\n", in a frame that asks for a window of 2 GB as `zstd --long=31` does.
LONG_ZSTD = b"\x28\xb5\x2f\xfd\x00\xa8\x11\x00\x007\n"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def numbers(files, route="planned", **dataset):
    hparams = {"dataset": {"files": files, **dataset}, "shuffle": False, "route": route}
    data = tfseq.ScalarData(hparams)
    return flat(data.batches() if route == "planned" else data.dataset, "data")


@pytest.mark.parametrize("route", ROUTES)
def test_dots_leave_the_folder_that_a_link_points_to(route):
    write("data/n.txt", [1])
    write("real/data/n.txt", [2])
    write("real/data/n.gz", gzip.compress(b"3\n"))
    write("real/conf/h.yaml", "{type: ScalarData, dataset: {files: ../data/n.txt}}")
    write("real/h.yaml", "{type: ScalarData, dataset: {files: data/n.txt}}")
    os.symlink("real/conf", "conf")
    assert numbers("conf/../data/n.txt", route) == [2]
    assert numbers(["conf/../data/n.txt", "conf/../data/*.gz"], route) == [2, 3]
    for path in ("conf/h.yaml", "conf/../h.yaml"):
        assert flat(tfseq.build(path).batches(), "data") == [2]


@pytest.mark.parametrize("name", PACKERS)
def test_joined_streams_are_all_read_and_each_must_be_whole(name):
    first = PACKERS[name]("".join(f"{n}\n" for n in range(30_000)).encode())
    second = PACKERS[name](b"-1\n")
    assert numbers(write(name, first + second)) == [*range(30_000), -1]
    for damaged in (first + second[:-1], first + b"?" + second[1:], bytes(100)):
        with pytest.raises(tfseq.DataError, match=rf"{name}, line \d+: the file is cut short"):
            numbers(write(name, damaged))


@pytest.mark.parametrize("route", ROUTES)
def test_padding_long_windows_and_xz(route):
    files = [
        write("padded.gz", gzip.compress(b"5\n") + bytes(40_000)),
        write("padded.xz", (lzma.compress(b"6\n") + bytes(8)) * 2),
        write("long.zst", LONG_ZSTD),
    ]
    assert numbers(files, route) == [5, 6, 6, 7]
    assert numbers(write("n", lzma.compress(b"8\n")), route, compression_type="xz") == [8]


@pytest.mark.parametrize("route", ROUTES)
def test_a_compressed_shard_without_bytes_is_named(route):
    write("1.gz", gzip.compress(b"1\n"))
    write("2.gz", b"")
    with pytest.warns(UserWarning, match=r"2\.gz: has 0 bytes"):
        assert numbers("*.gz", route) == [1]
    write("2.gz", gzip.compress(b""))
    assert numbers("*.gz", route) == [1]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("content", "line"), [(b"a\n" * 5000 + bytes(64), 5001), ("a\nb\n".encode("utf-16-le"), 1)]
)
def test_nul_bytes_in_text_get_one_warning(route, content, line, recwarn):
    dataset = {"files": write("t.txt", content), "vocab_file": write("v", ["a", "b"])}
    place = f"line {line}" if route == "planned" else "near its (start|end)"
    data = tfseq.MonoTextData({"dataset": dataset, "route": route})
    assert data.dataset_size() == content.count(b"\n") + 1
    [message] = [str(warning.message) for warning in recwarn if "NUL" in str(warning.message)]
    assert re.match(rf"t\.txt, {place}: holds a NUL", message)


def test_a_file_that_two_entries_match():
    write("p/1.txt", [1])
    write("p/2.txt", [2])
    with pytest.warns(UserWarning, match=r"2\.txt: is matched by both 'p/\*' and '\./p/2\.txt'"):
        assert numbers(["p/*", "./p/2.txt"]) == [1, 2, 2]
    assert numbers(["p/1.txt", "p/2.txt", "p/2.txt"]) == [1, 2, 2]


@pytest.mark.parametrize(
    "pattern", ["*", "?.txt", "[2-9].txt", "*/1.txt", "**", "**/*.txt", "d/**/1.*", ".*", "o[1]"]
)
def test_a_glob_in_a_url_matches_what_it_matches_locally(pattern):
    names = ["1.txt", "2.txt", "a b%.txt", ".hid", "d/1.txt", "d/e/1.txt", ".d/1.txt", "o[1]", "o1"]
    for number, name in enumerate(names):
        write(f"p/{name}", [number])
    assert numbers(f"{Path('p').absolute().as_uri()}/{pattern}") == numbers(f"p/{pattern}")


@pytest.mark.parametrize("route", ROUTES)
def test_a_glob_in_a_url(route):
    write("day=1/a.gz", gzip.compress(b"1\n"))
    write("day=2/a.gz", gzip.compress(b"2\n"))
    assert numbers(f"file://{os.getcwd()}/*/?.gz", route) == [1, 2]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        numbers(f"file://{os.getcwd()}/gone/*", route)


def test_a_query_is_no_wildcard_and_stays_with_each_match():
    write("1.gz", gzip.compress(b"1\n"))
    [file] = find_files(f"file://{os.getcwd()}/?.gz?use_mmap=false")
    assert (file.path, file.compression) == (f"file://{os.getcwd()}/1.gz?use_mmap=false", "GZIP")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://id:SECRET@bucket/a@b", "s3://***@bucket/a@b"),
        ("s3://id:SEC/RET@bucket/a", "s3://***@bucket/a"),
        ("s3://id:SEC@RET@bucket/a", "s3://***@bucket/a"),
        ("s3://b/a?region=x&X-Amz-Signature=SECRET", "s3://b/a?region=x&X-Amz-Signature=***"),
        ("hdfs://host:8020/a@b", "hdfs://host:8020/a@b"),
    ],
)
def test_credentials_are_masked(url, shown):
    assert printable(f"{url}: gone") == printable(f"{shown}: gone") == f"{shown}: gone"
    assert "SE" not in quoted(url, 12)


@pytest.mark.parametrize("url", ["file://id:SECRET@/a b", "file:///gone/*?token=SECRET"])
def test_no_traceback_shows_credentials(url):
    with pytest.raises(tfseq.DataError) as caught:
        numbers(url)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
