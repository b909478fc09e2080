import re
from pathlib import Path

import numpy as np
import pytest
from helpers import batches, damaged_copies, flat, sequences, write
from htk_files import archive, build, counting, mlf, rows

import tfseq

ALIGNED = {
    "u": ["0 2 a -1 A -2 one", "2 3 b -1", "3 3 a -1 B -2 two", "3 5 b -1", "5 5 c -1 C"],
    "v": ["0 1 c", "1 2 a -1 A2 -2 two"],
}
ARPA = ["\\data\\", "ngram 1=2", "", "\\1-grams:", "-1\ttwo\t-0.5", "-2 one", "\\end\\"]


def with_tables():
    return mlf(
        ALIGNED,
        states="abc",
        tying_file=write("tying", ["C T1 c", "A T2 a b", "A2 T2 a b", "B T2 b a"]),
        transitions_file=write("moves", ["T1 1 1 0 .5 .5", "T2 2 1 0 0 0 1 0 0 0 1"]),
        unigram_file=write("lm", ARPA),
    )


@pytest.mark.parametrize(
    ("lines", "period", "keys"),
    [
        (["0 1 a", "1 3 b"], 100_000, {}),
        (["0 100000 a", "100000 100000 c", "100000 140000 c", "140000 3e5 b"], 100_000, {}),
        (["0 50000 a", "50000 349999 b"], 100_000, {}),
        (["0 300000 a", "300000 900000 b"], 300_000, {}),
        (["0 25000 a", "25000 75000 b"], 25_000, {}),
        (["0 100000 a", "100000 300000 b"], 0, {}),
        (["0 10 a", "10 30 b"], 100_000, {"frame_period": 10}),
        (["0 1 a", "1 3 b"], 2, {"time_unit": "frames"}),
        (["0 1 c", "1 2 c", "2 9 a", "9 30 b"], 10, {"time_unit": "100ns"}),
    ],
)
def test_times_become_frames(lines, period, keys):
    data = build(mlf({"u": lines}, states="abc", **keys), archive({"u": 3}, period=period))
    assert rows(data, "y") == [[0, 1, 1]]


def test_each_file_has_its_own_unit_and_a_list_names_them():
    mlf({"u": ["0 2 s 7"]}, "all/1")
    mlf({"v": ["0 100000 s 70000"]}, "all/2")
    listing = write("all/list", ["1.mlf", ".../2.mlf"])
    data = build({"data_type": "mlf", "list_file": listing, "base_dir": "all"})
    assert rows(data, "") == [[7, 7], [70000]]
    assert data.metadata()["num_classes"] == 70001


def test_features_of_two_periods_need_a_choice():
    datasets = archive({"u": 1}), archive({"u": 1}, "z", period=5)
    with pytest.raises(tfseq.HParamsError, match=r"frame_period' must be given.*\[5, 100000\]"):
        build(*datasets, counting({"u": 1}))


def test_kept_labels_follow_the_period_and_the_state_list():
    labels = mlf({"u": ["0 200000 a"]}, states="ab")
    assert rows(build(labels, cache_dir="cache"), "y") == [[0, 0]]
    assert rows(build({**labels, "frame_period": 200_000}, cache_dir="cache"), "y") == [[0]]
    write("y.list", ["b", "", "a"])
    assert rows(build(labels, cache_dir="cache"), "y") == [[1, 1]]


def test_a_star_stands_for_any_folders():
    names = ["*/u", "*/q/u", "r/u", "*/unused", "v"]
    labels = mlf({name: [f"0 1 s {number}"] for number, name in enumerate(names)})
    keys = ["u", "p/u", "/o/p/u", "p/q/u", "r/u", "p/r/u", "v", "p/v", "pu"]
    data = build(archive(dict.fromkeys(keys, 1)), labels, on_mismatch="skip")
    assert rows(data, "y") == [[0], [0], [0], [1], [2], [0], [4]]
    assert (list(data.report().skipped), data.report().unused_keys) == (["p/v", "pu"], {"y": 1})


def test_files_as_people_save_and_join_them():
    content = '\ufeff#!MLF!#\r\n\r\n "*\\a b.rec" \r\n0\t 2  s 1 \r\n. \r\n\ufeff#!MLF!#\nc.lab\n.'
    dataset = {"data_type": "mlf", "files": write("a.mlf", content)}
    [batch] = batches(build(dataset, outputs=["example_key", "values", "length"]).batches())
    assert batch == {"example_key": ["a b", "c"], "values": [[1, 1], [0, 0]], "length": [2, 0]}


def test_entries_span_the_blocks_of_a_large_file():
    rng = np.random.default_rng(0)
    lengths = {f"u{i}": n for i, n in enumerate([*rng.integers(1, 900, 50), 260_001, 3])}
    found = sequences(build(counting(lengths), batch_size=8), "y")
    assert Path("y.mlf").stat().st_size > 2 << 20
    for own, length in zip(found, lengths.values(), strict=True):
        np.testing.assert_array_equal(own, np.arange(length) // 2)


def test_a_huge_end_time_allocates_nothing():
    labels = mlf({"u": [f"0 {2 * 10**14} s 1"]})
    assert rows(build({**labels, "max_seq_length": 2}), "y") == [[1, 1]]
    with pytest.raises(tfseq.DataError, match=r"has 3 frames in .* but 2000000000 in"):
        build(archive({"u": 3}), labels)


def test_one_hot_needs_no_table():
    labels = mlf({"u": ["0 1 s 999999", "1 2 s 0"]}, one_hot=True, num_classes=10**6)
    [found] = sequences(build({**labels, "dtype": "float64"}), "y")
    assert (found.dtype, found.shape) == (np.float64, (2, 10**6))
    assert (np.argwhere(found).tolist(), found.sum()) == ([[0, 999999], [1, 0]], 2)


def test_one_hot_and_targets_beside_ids():
    entries = {"u": ["0 1 b", "1 2 a"], "v": ["0 1 c"]}
    data = build(
        mlf(entries, "hot", "abc", one_hot=True, pad_value=-1),
        mlf(entries, "y", "abc", targets_file=write("map", ["a 01", "b\t11", "c 00"])),
        outputs=["hot_values", "y_values", "y_class_ids"],
    )
    assert batches(data.batches())[0] == {
        "hot_values": [[[0, 1, 0], [1, 0, 0]], [[0, 0, 1], [-1, -1, -1]]],
        "y_values": [[[1, 1], [0, 1]], [[0, 0], [0, 0]]],
        "y_class_ids": [[1, 0], [2, 0]],
    }


def test_boundaries_and_the_hmm_set():
    data = build(with_tables(), outputs=["y_values", "y_phone_boundaries", "y_word_boundaries"])
    assert batches(data.batches())[0] == {
        "y_values": [[0, 0, 1, 1, 1], [2, 0, 0, 0, 0]],
        "y_phone_boundaries": [[2, 0, 0, 3, 0], [0, 2, 0, 0, 0]],
        "y_word_boundaries": [[2, 0, 0, 1, 0], [0, 1, 0, 0, 0]],
    }
    assert data.report().skipped == {"y.mlf": "2 segments that cover no frame"}
    metadata = data.metadata("y")
    assert (metadata["class_names"], metadata["words"]) == (["a", "b", "c"], ["two", "one"])
    assert metadata["hmm_set"]["units"] == {"C": 0, "A": 1, "A2": 1, "B": 2}
    assert metadata["hmm_set"]["hmms"][2] == {"transitions": "T2", "states": [1, 0]}
    expected = [[0, -1e30], np.log([0.5, 0.5])]
    np.testing.assert_allclose(metadata["hmm_set"]["transitions"]["T1"], expected, rtol=1e-6)


def test_boundaries_without_an_hmm_set_are_ones():
    top = {"outputs": ["y_phone_boundaries"], "batching": {"type": "frames"}}
    data = build(mlf(ALIGNED, states="abc"), **top)
    assert flat(data.batches(), "y_phone_boundaries") == [1, 0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("body", "line", "problem"),
    [
        ("0 1 s 0", 3, "ends inside an entry"),
        ('0 1 s 0;"v.lab";0 1 s 0;.', 4, "neither a segment"),
        ("sil;.", 3, "neither a segment"),
        ("0 x s 0;.", 3, "neither a segment"),
        ("0 nan s 0;.", 3, "neither a segment"),
        ("-1 1 s 0;.", 3, "neither a segment"),
        ("0 0.25 s 0;.", 3, "neither frames nor 100 ns"),
        ("1 2 s 0;.", 3, "gap or overlaps"),
        ("0 2 s 0;1 3 s 0;.", 4, "gap or overlaps"),
        ("0 2 s 0;2 1 s 0;.", 4, "ends before it starts"),
        ("0 1e30 s 0;.", 3, "limit of 2147483647 frames"),
        ("0 1 s;.", 3, "without a 'state_list_file'"),
        ("0 1 s 0.5;.", 3, "start end name id"),
        ("0 1 s 5;.", 3, r"not below 'num_classes' \(5\)"),
        (".;.", 4, "where an entry's name should"),
        (".;0 1 s 0;.", 4, "where an entry's name should"),
        ('.;"*/v.lab" -> folder', 4, "where an entry's name should"),
        ('.;"*/u.rec";.', 4, "'u' repeats line 2"),
    ],
)
def test_a_bad_line_is_named(body, line, problem):
    files = write("a.mlf", ["#!MLF!#", '"u.lab"', *body.split(";")])
    with pytest.raises(tfseq.DataError, match=f"^a.mlf, line {line}: .*{problem}"):
        build({"data_type": "mlf", "files": files, "num_classes": 5})


@pytest.mark.parametrize(
    ("name", "lines", "problem"),
    [
        ("y.mlf", [], "y.mlf: the file is empty"),
        ("y.mlf", ['"u.lab"', "."], "line 1: .* begins with #!MLF!#"),
        ("y.mlf", ["#!MLF!#", "u", "0 1 d", "."], "line 3: .* not in the state list"),
        ("y.mlf", ["#!MLF!#", "u", "0 1 a 0 D", "."], "line 3: .* the tying file lacks"),
        ("y.mlf", ["#!MLF!#", "u", "0 1 a 0 A 0 six", "."], "line 3: .* the unigram lacks"),
        ("y.mlf", ["#!MLF!#", "u", "0 1 a", "."], "line 2: 'u' has no word"),
        ("y.list", ["a", "b", "a"], "y.list, line 3: .* repeats line 1"),
        ("y.list", ["a 0"], "y.list, line 1: .* one name a line"),
        ("map", ["a 1", "c 1", "b 1"], "map, line 2: 'c' is not name 2"),
        ("map", ["a 1", "b 10"], "map, line 2: .* 2 digits"),
        ("map", ["a 121"], "map, line 1: .* not a run of 0 and 1"),
        ("map", ["a 1"], "1 targets for 3 states"),
        ("tying", ["A T9 a"], "tying, line 1: the matrix 'T9'"),
        ("tying", ["A T2 a"], "tying, line 1: 'T2' has 2 states"),
        ("tying", ["A T1 d"], "tying, line 1: the state 'd'"),
        ("tying", ["A T1 a", "A T1 b"], "tying, line 2: .* repeats"),
        ("moves", ["T1 999999999 1 0"], "moves, line 1: wanted"),
        ("moves", ["T1 -2 1 0"], "moves, line 1: wanted"),
        ("moves", ["T1 1 1 0 2 0"], "moves, line 1: .* from 0 to 1"),
        ("lm", ["one", "two"], "lm: no line"),
        ("lm", ARPA[:-1], "lm, line 6: the file ends"),
        ("lm", ARPA[:5] + ARPA[6:], "lm, line 6: 1 words .* says 2"),
    ],
)
def test_a_file_that_does_not_fit_the_others_is_named(name, lines, problem):
    labels = {**with_tables(), "targets_file": write("map", ["a 0", "b 1", "c 1"])}
    write(name, lines)
    with pytest.raises(tfseq.DataError, match=problem):
        build(labels)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"one_hot": True}, "one_hot' needs"),
        ({"targets_file": "t"}, "targets_file' needs"),
        ({"targets_file": "t", "one_hot": True, "state_list_file": "s"}, "cannot be combined"),
        ({"tying_file": "t", "state_list_file": "s"}, "needs .*transitions_file"),
        ({"list_file": "l"}, "list_file' cannot be combined"),
        ({"time_unit": "s"}, "time_unit' must be one of"),
    ],
)
def test_bad_hparams(keys, problem):
    with pytest.raises(tfseq.HParamsError, match=problem):
        build(counting({"u": 1}, **keys))


@pytest.mark.parametrize("name", ["y.mlf", "y.list", "tying", "moves", "lm"])
def test_damage_gives_an_error_or_a_result(name):
    labels, errors = with_tables(), []
    for content in damaged_copies(Path(name).read_bytes(), seed=2):
        write(name, content)
        try:
            assert build(labels).report().kept <= 2
        except tfseq.DataError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all(re.match(r"(y\.mlf|y\.list|tying|moves|lm)(, line \d+)?: ", e) for e in errors)
