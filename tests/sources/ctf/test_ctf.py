import gzip
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, damaged_copies, dense, flat, sequences, write

import tfseq
from tfseq.io import lines

STREAMS = {"a": {"dim": 2}, "s": {"dim": 5, "sparse": True}}
CLEAN = "7 |a 1 2 |s 4:1 0:2.5 |# one\n7 |a 3 4\n8 |s 1:1 |a 5 6\n"
READ = [
    (7, {"a": [[1, 2], [3, 4]], "s": [[2.5, 0, 0, 0, 1]]}),
    (8, {"a": [[5, 6]], "s": [[0, 1, 0, 0, 0]]}),
]


def sparse_rows(indices, values, dense_shape):
    return SimpleNamespace(indices=indices, values=values, dense_shape=dense_shape)


def read(content, streams=STREAMS, name="a.ctf", **options):
    found = tfseq.read_ctf(write(name, content), streams, **options)
    return [(s.id, {k: dense(v).tolist() for k, v in s.streams.items()}) for s in found]


def build(content, *others, top=None, **keys):
    dataset = {"data_type": "ctf", "files": write("a.ctf", content), "streams": STREAMS, **keys}
    return tfseq.MultiAlignedData({"datasets": [dataset, *others], "shuffle": False, **(top or {})})


def lists(data, name):
    return [own.tolist() for own in sequences(data, name)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace(" |", "|").replace(" ", " \t "),
        "|# a title\n\n" + CLEAN.replace("\n", " \n \n|# more\n"),
        " 007 |a +1 2. |other x y\n|s 0:2 4:1e0 0:.5\n7 |a 3 4\n8 |a 5 6\n8 |s 1:1\n",
    ],
)
def test_forms_of_one_file(content):
    assert read(content) == read(gzip.compress(content.encode()), name="a.ctf.gz") == READ
    data = build(content)
    for name in STREAMS:
        assert lists(data, name) == [streams[name] for _, streams in READ]


def test_dense_streams_are_inferred_and_sequences_know_their_place():
    content = "|# title\n3 |x 1 2 |# a pipe: |# |y 9 |# last\n3 |x nan -inf\n\n4 |y 1e39\n"
    first, second = tfseq.read_ctf(write("a.ctf", content))
    assert first[:3] == (3, 2, ["title", "a pipe: |", "last"])
    np.testing.assert_array_equal(first.streams["x"], [[1, 2], [np.nan, -np.inf]])
    assert (second[:3], second.streams["x"].shape) == ((4, 5, []), (0, 2))
    data = build(content, streams=None, data_name="in")
    assert lists(data, "in_y") == [[[9]], [[np.inf]]]
    assert data.metadata("in_x") == {"dtype": "float32", "shape": (2,), "dim": 2}


def test_without_ids_each_line_is_a_sequence():
    expected = [(None, {"a": [[1]]}), (None, {"a": [[2]]})]
    assert read("|a 1\n|# no sequence\n5 |a 2\n", None) == expected
    assert read("5 |a 1\n5 |a 2\n", ["a"], skip_sequence_ids=True) == expected


def test_files_follow_one_another_and_agree_on_ids():
    files = [write("1.ctf", "0 |a 1"), write("2.ctf", ""), write("3.ctf", "0 |a 2\n")]
    assert [s.streams["a"].tolist() for s in tfseq.read_ctf(files)] == [[[1]], [[2]]]
    with pytest.raises(tfseq.DataError, match=r"4.ctf, line 1: the file has no sequence ids"):
        list(tfseq.read_ctf([*files, write("4.ctf", "|a 3\n")]))


def test_one_hot_streams_come_as_ids_and_each_stream_has_its_options():
    streams = {
        "word": {"alias": "w", "dim": 9, "sparse": True, "as_ids": True, "pad_value": -1},
        "label": {"as_ids": True, "sequence": False},
        "x": {"stack_frames": [1, 0], "max_seq_length": None},
    }
    content = "0 |w 8:1 |label 0 0 1 |x .1\n|w 3:0 2:1 |x 2\n|w 1:1 |x 3\n1 |w 0:1 |label 1 0 0\n"
    data = build(content, streams=streams, max_seq_length=2, dtype="float64")
    assert flat(data.batches(), "word_values") == [[8, 2], [0, -1]]
    assert flat(data.batches(), "label_values") == [2, 0]
    assert lists(data, "x") == [[[0.1, 0.1], [0.1, 2], [2, 3]], []]
    assert data.report().cut == {"datasets[0].streams.word.max_seq_length": 1}


def test_ids_are_keys_for_the_join():
    other = {"data_type": "ctf", "files": write("b.ctf", "8 |b 80\n007 |b 70\n")}
    data = build(CLEAN, other, top={"outputs": ["example_key", "b_values"]})
    assert flat(data.batches(), "example_key") == ["7", "8"]
    assert flat(data.batches(), "b_values") == [[[70]], [[80]]]


@pytest.mark.parametrize(
    ("line", "streams", "message"),
    [
        ("1 |a 1 2 3", STREAMS, "'a' has 3 values, but its dim is 2"),
        ("1 |a 1,5", STREAMS, "'a' holds '1,5', which is not a number"),
        ("1 |a 1\x1b", STREAMS, r"'a' holds '1\\x1b'"),
        ("1 |a 1:1", STREAMS, "'a' holds '1:1', which is sparse"),
        ("1 |a 1 |a 2", STREAMS, "'a' is on the line twice"),
        ("1 |s 5:1", STREAMS, "'s' holds '5:1', which has an index that is not below the dim"),
        (f"1 |s {'9' * 400}:1", STREAMS, "'s' holds .* not below the dim"),
        *((f"1 |s {w}", STREAMS, "'s' .* not index:value") for w in ("1", "1:", ":1", "-1:1")),
        ("1 | a 1", STREAMS, "a stream's name, or #, must follow a pipe at once"),
        ("x1 |a 1", STREAMS, "'x1' is not a sequence id"),
        ("1", STREAMS, "'1' has no pipe"),
        *((f"1 |a {w}", {"a": {"as_ids": True}}, "'a' is not one-hot") for w in ("1 1", "0 2")),
        ("1 |a 1", None, "'a' has 1 values, but 2 at first"),
        ("1 |s 1:1", None, "'s' is sparse, so it needs 'sparse' and a 'dim'"),
        ("1 |b", None, "'b' has no value"),
        ("1 |b 1", {"b": {"dim": 2**31 - 1}}, "'b' is far too short for its dim"),
    ],
)
def test_a_fault_names_its_line(line, streams, message):
    for reader in (read, build):
        with pytest.raises(tfseq.DataError, match=f"a.ctf, line 2: {message}"):
            reader(f"0 |a 0 1\n{line}\n", streams=streams)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"streams": {"s": {"sparse": True}}},
            r"streams.s.sparse' needs 'datasets\[0\].streams.s.dim",
        ),
        ({"streams": {"a": {"dim": 2**31}}}, "dim' must be at most"),
        ({"streams": {"a": {"dims": 2}}}, "nearest valid key is .*streams.a.dim'"),
        ({"streams": {"a": {"files": "b"}}}, "Unknown hparam"),
        ({"streams": {"a": None, "b": {"alias": "a"}}}, "alias' repeats"),
        ({"streams": ["a b"]}, "must have no blank"),
        ({"streams": "a"}, "must be a list of names"),
        ({"streams": ["typo"]}, "no line has the stream 'typo'"),
        ({"streams": {"typo": {"dim": 1}}}, "no line has the stream 'typo'"),
        ({"dtype": "int32"}, "dtype' must be one of"),
        ({"stack_frames": [1, 1]}, "is sparse"),
    ],
)
def test_bad_declarations(keys, message):
    with pytest.raises(ValueError, match=message):
        build(CLEAN, **keys)


def test_a_stream_that_starts_too_late_to_be_inferred_is_not_lost():
    with pytest.raises(tfseq.DataError, match="line 7: 'b' is not among the streams at the start"):
        build(f"|a 1 |# {'x' * 2**20}\n" * 6 + "|b 1\n", streams=None)


@pytest.mark.parametrize("cache_dir", [None, "cache"])
def test_max_errors_passes_over_faults_and_lists_them(cache_dir):
    content = "0 |a 1 |s 0:1\n0 |a x |s 9:1\nnonsense\n1 |a 2 |s 1\n2 |a 3 |s 2:1\n"
    for _ in range(2):
        data = build(content, max_errors=4, top={"cache_dir": cache_dir})
    skipped = data.report().skipped
    assert list(skipped) == [f"a.ctf, line {n}" for n in (2, 3, 4)]
    assert "'x'" in skipped["a.ctf, line 2"]
    assert "'9:1'" in skipped["a.ctf, line 2"]
    assert skipped["a.ctf, line 4"].endswith("its sequence is left out")
    assert lists(data, "a") == [[[1, 0]], [[3, 0]]]
    with pytest.warns(UserWarning, match="a.ctf, line") as caught:
        assert [own_id for own_id, _ in read(content, max_errors=4)] == [0, 2]
    assert len(caught) == 4
    with pytest.raises(tfseq.DataError, match=r"line 4: .*max_errors, 3, is used up"):
        build(content, max_errors=3)


def test_all_streams_share_one_entry_of_the_store():
    hparams = build(CLEAN, top={"cache_dir": "cache"}).hparams
    [entry] = Path("cache").glob("*.tfseq")
    made = entry.stat().st_mtime_ns
    assert lists(tfseq.MultiAlignedData(hparams), "s") == [streams["s"] for _, streams in READ]
    assert entry.stat().st_mtime_ns == made


@pytest.mark.tensorflow
def test_sparse_tensors_are_written_and_come_back():
    import tensorflow as tf

    steps = [[0, 0, 0, 0, 0.5], [2, 0, 0, 0, 0]]
    tfseq.write_ctf("b.ctf", [{"s": tf.sparse.from_dense(steps)}])
    streams = {"s": STREAMS["s"]}
    [found] = tfseq.read_ctf("b.ctf", streams)
    assert tf.sparse.to_dense(tf.SparseTensor(*found.streams["s"])).numpy().tolist() == steps
    [batch] = build("", files="b.ctf", streams=streams).dataset
    assert tf.sparse.to_dense(batch["s_values"]).numpy().tolist() == [steps]


def test_the_written_text():
    cells = sparse_rows([[1, 4], [1, 0]], [0.5, 2.0], [2, 5])
    first = {"w": [3, 1, 0], "x": np.float32([[[0.1], [1]]]), "s": cells, "#": ["a|b", "c"]}
    tfseq.write_ctf("a.ctf", iter([first, {"w": []}, {"n": [True, 2**40]}]), ["w"], ids=[5, 9, 5])
    assert Path("a.ctf").read_text().split("\n") == [
        "5\t|w 3:1\t|x 0.1 1\t|s\t|# a|#b",
        "5\t|w 1:1\t|s 4:0.5 0:2\t|# c",
        "5\t|w 0:1",
        "9\t|#",
        "5\t|n 1",
        "5\t|n 1099511627776",
        "",
    ]


@pytest.mark.parametrize(("seed", "dtype"), [(0, "float32"), (1, "float32"), (2, "float64")])
def test_what_is_written_reads_back_exactly(seed, dtype, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 700)
    monkeypatch.setattr("tfseq.sources.ctf.writer._VALUES_AT_ONCE", 200)
    rng, written = np.random.default_rng(seed), []
    for number in range(40):
        steps, others, words = rng.integers(6, size=3)
        bits = np.frombuffer(rng.bytes(3 * steps * np.dtype(dtype).itemsize), dtype)
        sparse = (rng.normal(size=(others, 7)) * (rng.random((others, 7)) < 0.3)).astype(dtype)
        cells = sparse_rows(np.argwhere(sparse), sparse[sparse != 0], sparse.shape)
        own = {"x": bits.reshape(steps, 3), "s": cells}
        written.append(own | {"w": rng.integers(99, size=words), "#": [f"é|#{number}", "|"]})
    tfseq.write_ctf("a.ctf.gz", written, one_hot=["w"])
    streams = {"x": {}, "s": {"dim": 7, "sparse": True}}
    streams["w"] = {"dim": 99, "sparse": True, "as_ids": True}
    found = list(tfseq.read_ctf("a.ctf.gz", streams, dtype=dtype))
    assert [(s.id, s.comments) for s in found] == [(i, s["#"]) for i, s in enumerate(written)]
    data = build("", files="a.ctf.gz", streams=streams, dtype=dtype)
    for name in streams:
        for own, one, other in zip(written, found, sequences(data, name), strict=True):
            expected = dense(own[name])
            np.testing.assert_array_equal(dense(one.streams[name]), expected)
            np.testing.assert_array_equal(other, expected)


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ({"a": [[1, 2]]}, {}, "'a' is dense with 2 values a step, but was dense with 1"),
        ({"a b": [1]}, {}, "'a b' is no name"),
        ({"a": ["x"]}, {}, "'a' must hold numbers"),
        ({"a": [0.5]}, {"one_hot": ["a"]}, "'a' is in one_hot"),
        ({"s": sparse_rows([[0, 2]], [1], [1, 2])}, {}, "'s' has an index outside"),
        ({"#": "two\nlines"}, {}, "a comment must be a string of one line"),
        ([1], {}, "must be a dict"),
        ({}, {"ids": [4, 4]}, "it has the id 4 of the one before"),
        ({}, {"ids": [4]}, "its id must be a whole number"),
    ],
)
def test_a_failed_write_leaves_the_old_file(second, options, message):
    with pytest.raises(tfseq.DataError, match=f"Sequence 1 cannot be written as CTF: {message}"):
        tfseq.write_ctf(write("a.ctf", "old"), [{"a": [1]}, second], **options)
    assert (os.listdir(), Path("a.ctf").read_text()) == (["a.ctf"], "old")


@pytest.mark.filterwarnings("error", "ignore:a.ctf, line")
@pytest.mark.parametrize(
    ("clean", "streams", "max_errors"),
    [(CLEAN, STREAMS, 0), (CLEAN, STREAMS, 9), ("|a 1 2 |b 3 |# c\n|a 4 5 |b 6\n", None, 1)],
)
def test_damage_gives_an_error_or_both_readers_agree(clean, streams, max_errors):
    outcomes = []
    for content in damaged_copies(clean.encode() * 2, seed=max_errors, count=100):
        try:
            found = list(tfseq.read_ctf(write("a.ctf", content), streams, max_errors=max_errors))
        except tfseq.DataError as error:
            outcomes.append(str(error)[:5])
            continue
        report = build(content, streams=streams, max_errors=max_errors).report()
        assert report.examples == len(found)
        assert report.datasets["a"].tokens == sum(len(own.streams["a"]) for own in found)
        outcomes.append("read")
    assert set(outcomes) == {"read", "a.ctf"}


def test_a_file_written_in_version_1_opens():
    streams = {"w": {"dim": 4, "sparse": True, "as_ids": True}, "x": {}}
    [found] = tfseq.read_ctf(ROOT / "tests/fixtures/written-1.ctf", streams)
    assert (found.id, found.comments, found.streams["w"].tolist()) == (5, ["a|b"], [3, 1])
    np.testing.assert_array_equal(found.streams["x"], np.float32([[0.1, 1]]))


def test_dropped_sequences_are_named_by_file_and_line():
    files = [
        write("a.ctf", ["|x 1 |y 1", "|# note", "|y 2"]),
        write("b.ctf", ["|y 3", "|x 1 |y 4"]),
    ]
    dataset = {"data_type": "ctf", "files": files, "streams": {"x": {"min_seq_length": 1}, "y": {}}}
    [names] = tfseq.MultiAlignedData({"datasets": [dataset]}).report().dropped_names.values()
    assert names == ["a.ctf, line 3", "b.ctf, line 1"]


def test_control_codes_in_a_comment_are_spelt_out():
    tfseq.write_ctf("a.ctf", [{"x": [1], "#": "é\x1b[2J\tb\x9b"}])
    assert [each.comments for each in tfseq.read_ctf("a.ctf")] == [["é\\x1b[2J\tb\\x9b"]]
