import bz2
import codecs
import gzip
import random
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import flat, mono, text, write

import tfseq

BARE = {"bos_token": "", "eos_token": ""}


def tokens_of(content, **dataset):
    return [[t for t in row if t] for row in flat(mono(content, BARE | dataset).batches(), "text")]


@pytest.mark.parametrize(
    "content",
    [b"a b\n\nc\n", b"a b\r\n\r\nc\r\n", b"a b\n\nc", codecs.BOM_UTF8 + b"a b\r\n\nc\r"],
)
def test_ways_of_saving_give_the_same_examples(content):
    assert tokens_of(content) == [["a", "b"], [], ["c"]]


@pytest.mark.parametrize("inner", ["\u2028", "\u0085", "\r", "\x0b", "\t", "\u00a0", "\ufeff"])
def test_other_breaks_and_spaces_stay_inside_a_token(inner):
    assert tokens_of(f"a{inner}b c\nd\n") == [[f"a{inner}b", "c"], ["d"]]


@pytest.mark.parametrize("content", [b"", codecs.BOM_UTF8])
def test_an_empty_file_has_no_examples(content):
    data = mono(content, shuffle=True, num_epochs=-1)
    assert (data.dataset_size(), data.num_batches(), list(data.batches())) == (0, 0, [])


@pytest.mark.parametrize("delimiter", [" ", "\t", "::", "·", "", None, "aa"])
def test_splitting_agrees_with_python(delimiter):
    rng = random.Random(1)
    alphabet = ["a", "b", " ", " ", "\t", ":", "::", "·", "©", "猫", "\u3000", "\x1c", "😀"]
    lines = ["".join(rng.choices(alphabet, k=rng.randrange(12))) for _ in range(300)]
    split = list if delimiter == "" else lambda line: line.split(delimiter)
    expected = [[piece for piece in split(line) if piece] for line in lines]
    assert tokens_of(lines, delimiter=delimiter) == expected


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("t.gz", gzip.compress),
        ("T.GZ", lambda data: gzip.compress(data[:3]) + gzip.compress(data[3:])),
        ("t.zz", zlib.compress),
        ("t.bz2", bz2.compress),
        ("t.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_the_suffix_tells_the_compression(name, compress):
    assert tokens_of("", files=write(name, compress(b"a b\nc\n"))) == [["a", "b"], ["c"]]


def test_a_given_compression_wins_over_the_suffix():
    assert tokens_of(gzip.compress(b"a\n"), compression_type="gzip") == [["a"]]
    assert tokens_of("", files=write("plain.gz", "a\n"), compression_type="") == [["a"]]


def test_paths_and_globs():
    for name, word in [("p/2.txt", "b"), ("p/1.txt", "a"), ("odd[1].txt", "c")]:
        write(name, codecs.BOM_UTF8 + word.encode())
    files = [Path("odd[1].txt"), "p/*.txt"]
    assert tokens_of("", files=files) == [["c"], ["a"], ["b"]]


@pytest.mark.filterwarnings("ignore:.*holds a NUL")
def test_words_alike_in_their_first_bytes_stay_apart():
    words = [stem + end for n in range(20) for stem in ["a" * n] for end in ("b", "\0", "\0\0")]
    rng = random.Random(0)
    lines = [" ".join(rng.choices(words, k=50)) for _ in range(12_000)]
    data = mono(lines, BARE | {"vocab": words[::3]}, batch_size=4000, outputs=["text"])
    assert [" ".join(row) for row in flat(data.batches(), "text")] == lines


def test_words_and_line_numbers_hold_across_blocks():
    lines = [f"w{i % 70_001} {'x' * 200}é" for i in range(130_000)]
    data = mono(lines, BARE | {"vocab": ["w0"]}, batch_size=10_000, outputs=["text"])
    assert [" ".join(row) for row in flat(data.batches(), "text")] == lines
    with pytest.raises(ValueError, match="line 130001: invalid UTF-8"):
        mono(Path("text.txt").read_bytes() + b"\xff\n")


@pytest.mark.parametrize(
    ("content", "dataset", "message"),
    [
        (b"a\nb\nc \xe9 d\n", {}, r"text\.txt, line 3: invalid UTF-8"),
        (b"a\n\xc3", {}, r"text\.txt, line 2: invalid UTF-8"),
        ("a\n".encode("utf-16"), {}, r"line 1: .*save the file as UTF-8"),
        (gzip.compress(b"a\n", mtime=0), {}, "compression_type"),
        (b"a b\n", {"compression_type": "GZIP"}, r"text\.txt, line 1: .*not valid GZIP"),
        (b"abc\r\nabcd\n", {"max_line_bytes": 3}, r"line 2: .*longer than 3 .*max_line_bytes"),
    ],
)
def test_bad_text_is_refused_with_its_place(content, dataset, message):
    with pytest.raises(ValueError, match=message):
        mono(content, dataset)


def test_an_endless_line_is_refused_before_it_is_all_read():
    # The damage at the end would be the error if reading went that far.
    content = gzip.compress(b"a\n" + b"x" * (100 << 20), 1)[:-20]
    with pytest.raises(ValueError, match="line 2: the line is longer than 16777216"):
        mono(content, {"compression_type": "GZIP"})


@pytest.mark.parametrize("lost", [1, 9, 2000])
def test_a_truncated_gzip_file_is_refused(lost):
    whole = gzip.compress("".join(f"a {i}\n" for i in range(20_000)).encode())
    with pytest.raises(ValueError, match=r"cut\.gz, line 1\d{4}: the file is cut short"):
        mono("", {"files": write("cut.gz", whole[:-lost])})


@pytest.mark.parametrize("key", ["files", "vocab_file"])
def test_a_missing_file_is_named(key):
    with pytest.raises(FileNotFoundError, match=r"gone\.txt: no such file"):
        tfseq.MonoTextData({"dataset": text(["a"]) | {key: "gone.txt"}})


def test_a_pattern_without_matches_and_a_folder_are_refused():
    with pytest.raises(FileNotFoundError, match=r"\*\.de: no file matches"):
        mono("", {"files": "*.de"})
    Path("folder").mkdir()
    with pytest.raises(ValueError, match="folder: cannot be opened"):
        mono("", {"files": "folder"})


def test_escape_codes_in_names_stay_text():
    with pytest.raises(FileNotFoundError) as caught:
        mono("", {"files": "\x1bc.txt"})
    assert "\x1b" not in str(caught.value)
    assert "\x1b" not in str(mono(["a"], {"data_name": "\x1b[31m"}).report())


@pytest.mark.parametrize(
    "route", ["planned", pytest.param("streamed", marks=pytest.mark.tensorflow)]
)
@pytest.mark.parametrize("content", ["a\rb\r", "a\rb\rc"])
def test_a_file_whose_lines_all_end_in_cr_is_not_taken_for_one_line(route, content):
    def batches_of(content):
        data = mono(content, route=route)
        return data.batches() if route == "planned" else data.dataset

    with pytest.raises(Exception, match=r"text.txt, line 1: the file has CRs but no line feed"):
        list(batches_of(content))
    assert len(flat(batches_of(f"c {content}\n"), "length")) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        ("a é\n\n", "ends in a blank line", {"min_seq_length": 1}),
        ("a e\u0301\n", "'unicode_normalization' to 'NFC'", {"unicode_normalization": "NFC"}),
        ("a a\u00a0é\n", "'delimiter' of None", {"delimiter": None}),
    ],
)
def test_a_likely_slip_gets_a_warning_that_names_its_cure(content, message, cure):
    with pytest.warns(UserWarning, match=rf"text\.txt.*{message}"):
        mono(content, {"vocab": "aé"})
    report = mono(content, {"vocab": "aé", **cure}).report()
    assert (report.kept, report.unknown_rate) == (1, 0)
