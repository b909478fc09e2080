"""`aligned_with`, and the warnings of datasets that drift apart."""

import numpy as np
import pytest
from helpers import batches, flat, text, write

import tfseq

ROWS = [[1, 2, 3, 4], [5, 6]]
PACKED = {"type": "packed", "length": 6}
BARE = {"bos_token": "", "eos_token": ""}


def array(name, rows=ROWS, **keys):
    return {"data_type": "array", "data_name": name, "arrays": [np.array(r) for r in rows], **keys}


def words(name, lines=("a b c a", "b c"), **keys):
    """The ids of a, b and c are 4, 5 and 6."""
    return text(["a"]) | {"files": write(f"{name}.txt", list(lines)), "data_name": name, **keys}


def build(*datasets, **top):
    return tfseq.MultiAlignedData({"datasets": list(datasets), "shuffle": False, **top})


@pytest.mark.parametrize("owner", [0, 1])
def test_either_limit_cuts_both_in_a_packed_row(owner):
    datasets = [array("x"), array("y", aligned_with="x")]
    datasets[owner]["max_seq_length"] = 3
    data = build(*datasets, batching=PACKED, batch_size=1)
    [batch] = batches(data.batches())
    assert batch["x_values"] == batch["y_values"] == [[1, 2, 3, 5, 6, 0]]
    assert data.report().cut == {f"datasets[{owner}].max_seq_length": 1}


def test_a_pad_value_stands_opposite_a_marker():
    weights = array("w", [[0.5, 1, 2, 3], [4.0, 5]], aligned_with="x", pad_value=-1)
    tags = words("t", aligned_with="x", max_seq_length=3, pad_to_max_seq_length=True, **BARE)
    speaker = array("s", [7, 8], repeat_over="w")
    [batch] = batches(build(words("x"), tags, weights, speaker).batches())
    assert batch["x_text_ids"] == [[1, 4, 5, 6, 2], [1, 5, 6, 2, 0]]
    assert batch["t_text_ids"] == [[0, 4, 5, 6, 0], [0, 5, 6, 0, 0]]
    assert batch["t_text"][1] == ["", "b", "c", "", ""]
    assert batch["w_values"] == [[-1, 0.5, 1, 2, -1], [-1, 4, 5, -1, -1]]
    assert batch["s_values"] == [[7] * 5, [8, 8, 8, 8, 0]]
    assert batch["x_length"] == batch["t_length"] == batch["w_length"] == [5, 4]


@pytest.mark.parametrize(
    "top",
    [
        {"chunking": "3:2"},
        {"batching": {"type": "packed", "length": 9}},
        {"batching": {"type": "packed", "length": 4, "split": True}},
        {"batching": {"type": "bptt", "length": 2}},
        {"batching": {"type": "frames"}},
    ],
)
def test_steps_stay_opposite_each_other(top):
    ids = array("y", [[4, 5, 6, 4], [5, 6]], aligned_with="x", max_seq_length=3)
    data = build(words("x"), ids, batch_size=2, outputs=["x_text_ids", "y_values"], **top)
    seen = set()
    for batch in data.batches():
        tokens = batch["x_text_ids"]
        np.testing.assert_array_equal(batch["y_values"], np.where(tokens > 3, tokens, 0))
        seen.update(tokens.ravel().tolist())
    assert seen >= {1, 2, 4, 5, 6}


def test_steps_are_compared_before_the_cut():
    datasets = words("x", max_seq_length=1), words("t", ["a b c a", "b c a"], aligned_with="x")
    with pytest.raises(tfseq.DataError, match=r"t.txt, line 2 has 3 steps .* but 2 in .*'skip'"):
        build(*datasets)
    data = build(*datasets, on_mismatch="skip")
    assert flat(data.batches(), "t_text_ids") == [[1, 4, 2]]
    report = data.report()
    assert (report.dropped, list(report.skipped)) == ({"on_mismatch": 1}, ["t.txt, line 2"])


def test_a_mismatch_is_named_by_its_key_and_counted_with_missing_keys():
    x = words("x", ["u a b", "v a", "w c", "y a", "z b"], keyed=True)
    t = words("t", ["z a", "v a a", "u c c", "y b", "w a", "more a"], keyed=True, aligned_with="x")
    data = build(x, t, on_mismatch="skip", batch_size=1)
    assert flat(data.batches(), "t_text_ids") == [[1, 6, 6, 2], [1, 4, 2], [1, 5, 2], [1, 4, 2]]
    report = data.report()
    assert (report.dropped, set(report.skipped)) == ({"on_mismatch": 2}, {"v", "more"})


def test_a_skipped_null_is_no_mismatch():
    tags = text(["a"]) | {"files": [], "values": [None, "a b"], "on_null": "skip"}
    data = build(array("x"), tags | {"aligned_with": "x"})
    assert data.report().dropped == {"datasets[1].on_null": 1}


def test_streams_of_one_file():
    path = write("a.ctf", ["0 |x 1 |y 2:1", "0 |x 2 |y 0:1", "1 |x 3 |y 1:1"])
    streams = {"x": {"max_seq_length": 1}, "y": {"sparse": True, "dim": 3, "as_ids": True}}
    data = build({"data_type": "ctf", "files": path, "streams": streams, "aligned_with": "x"})
    assert flat(data.batches(), "y_values") == [[2], [1]]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"aligned_with": "y"}, r"datasets\[1\].aligned_with.*'x'"),
        ({}, {"aligned_with": 0}, "the name of another dataset"),
        ({"aligned_with": "y"}, {}, "aligned with another dataset itself"),
        ({"variable_utterance": True}, {}, "needs another dataset"),
        ({}, {"sequence": False}, "is only for"),
        ({}, {"stack_frames": [1, 1]}, "stack_frames.*a marker has no neighbours"),
        (
            {"max_seq_length": 2, "pad_to_max_seq_length": True},
            {"max_seq_length": 3, "pad_to_max_seq_length": True},
            "padded to different lengths",
        ),
    ],
)
def test_what_cannot_work_is_refused(first, second, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build(words("x", **first), array("y", aligned_with="x") | second)


def test_unlike_chunks_are_refused():
    corpus = build(array("x"), array("y", aligned_with="x")).route.corpus
    with pytest.raises(tfseq.HParamsError, match="'chunking' cannot be combined"):
        corpus.check_chunks({"x": 2, "y": 3}, {"x": 2, "y": 2})


@pytest.mark.tensorflow
def test_the_streamed_route_refuses_it():
    with pytest.raises(tfseq.HParamsError, match="aligned_with' needs the planned route"):
        build(words("x"), words("t", aligned_with="x"), route="streamed")


@pytest.mark.filterwarnings("error")
def test_packed_datasets_of_equal_lengths_that_drift():
    def check(*datasets):
        build(*datasets).route.corpus.check_shared_rows()

    for first in (array("x", max_seq_length=3), words("x")):
        with pytest.warns(UserWarning, match=r"drift apart.*datasets\[1\].aligned_with' to 'x'"):
            check(first, array("y"))
        check(first, array("y", aligned_with="x"))
        check(first, array("y", aligned_with=False))
        check(first, array("y", [[1, 2, 3, 4], [5]]))


@pytest.mark.filterwarnings("error")
def test_files_that_are_split_differently():
    def parts(name, *counts):
        files = [write(f"{name}{i}.txt", ["a"] * count) for i, count in enumerate(counts)]
        return words(name) | {"files": files}

    with pytest.warns(UserWarning, match="s1.txt has 3 examples and t1.txt has 2"):
        build(parts("s", 1, 3, 2), parts("t", 1, 2, 3))
    with pytest.raises(tfseq.DataError, match=r"no partner; s0.txt has 3 examples and t0.txt"):
        build(parts("s", 3, 2), parts("t", 2, 2))
    build(parts("s", 3, 2), parts("t", 3, 2), parts("u", 5))


@pytest.mark.filterwarnings("error")
def test_recordings_beside_a_transcript():
    soundfile = pytest.importorskip("soundfile")
    files = ["c_2.wav", "c_10.wav"]
    for name in files:
        soundfile.write(name, np.zeros(80), 8000)
    audio = {"data_type": "audio", "data_name": "sound", "files": files}
    with pytest.warns(UserWarning, match="paired by position .* 'key_column'"):
        build(audio | {"files": "c_*.wav"}, words("x"))
    build(audio | {"files": "c_*.wav"}, words("x", ["c_2 a", "c_10 b"], keyed=True))
    with pytest.warns(UserWarning, match="cuts 2 examples short.*'discard'"):
        build(audio | {"max_seq_length": 50}, words("x"))
    build(audio | {"max_seq_length": 50}, words("x", aligned_with=False))
    build(audio | {"max_seq_length": 80}, words("x"))
