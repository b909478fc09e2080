import re
from pathlib import Path

import pytest
from helpers import batches, damaged_copies, flat, write
from htk_files import archive, build, counting, lattice_bytes, mlf

import tfseq

TIMES = [0, 2, 5, 5]
EDGES = [
    (0, 1, -1.5, -2, [(0, 2)], 0),
    (0, 2, -3, -4, [(1, 1), (0, 3)], 1),
    (1, 2, -5, 6, [(1, 3)], 1),
    (2, 3, 0, -7, [], 0),
]
UNITS = [[0, 0, 2], [1, 1, 1], [1, 0, 3], [1, 2, 1], [2, 1, 3], [2, 2, 0]]
SPELLED_OUT = [(*edge[:4], [u[1:] for u in UNITS if u[0] == i], 0) for i, edge in enumerate(EDGES)]
RECORD = lattice_bytes(TIMES, EDGES, pause=2)


def lattices(records, name="a", symbols=("A", "B", "sp", "A2 A")):
    lines, offset = [], 0
    for key, record in records.items():
        lines.append(f"{key}={'' if offset else f'{name}.lats'}[{offset}]")
        offset += len(record)
    write(f"{name}.lats", b"".join(records.values()))
    write(f"{name}.lats.symlist", list(symbols))
    return {"data_type": "lattice", "files": write(f"{name}.toc", lines)}


def line_of(frames):
    """Edges of one frame, whose LM score is the length."""
    edges = [(i, i + 1, 0, frames, [(0, 1)], 0) for i in range(frames)]
    return lattice_bytes(range(frames + 1), edges)


def reference(**keys):
    return mlf(
        {"u": ["0 2 a 0 A", "2 5 b 0 B"], "v": ["0 1 b 0 sp"]},
        states="ab",
        tying_file=write("tying", ["sp T b", "B T b", "A2 T a", "A T a"]),
        transitions_file=write("moves", ["T 1 1 0 .5 .5"]),
        **keys,
    )


@pytest.mark.parametrize(
    ("record", "acoustic"),
    [
        (RECORD, [-1.5, -3, -5, 0]),
        (lattice_bytes(TIMES, EDGES, has_acoustic=False, pause=2), [0] * 4),
        (lattice_bytes(TIMES, SPELLED_OUT, version=1), [-1.5, -3, -5, 0]),
    ],
    ids=["v2", "v2 without acoustic scores", "v1"],
)
def test_a_batch_carries_lattices_and_references(record, acoustic):
    data = build(reference(one_hot=True), lattices({"v": line_of(1), "u": record}))
    [batch] = batches(data.batches())
    assert {key: value for key, value in batch.items() if not key.startswith("y_")} == {
        "node_times": [TIMES, [0, 1, 0, 0]],
        "edges": [[[0, 1], [0, 2], [1, 2], [2, 3]], [[0, 1], *[[0, 0]] * 3]],
        "scores": [
            [*map(list, zip(acoustic, [-2, -4, 6, -7], strict=True))],
            [[0, 1], *[[0, 0]] * 3],
        ],
        "units": [UNITS, [[0, 0, 1], *[[0, 0, 0]] * 5]],
        "unit_hmms": [[1, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0]],
        "reference_ids": [[0, 0, 1, 1, 1], [1, 0, 0, 0, 0]],
        "phone_boundaries": [[2, 0, 1, 0, 0], [1, 0, 0, 0, 0]],
        "num_nodes": [4, 2],
        "num_edges": [4, 1],
        "num_units": [6, 1],
        "num_frames": [5, 1],
        "lm_weight": [14, 14],
        "word_penalty": [-0.5, -0.5],
        "slot": [0, 1],
        "begin": [0, 0],
    }
    assert data.metadata()["hmm_set"]["units"]["A"] == 1


def test_archives_with_different_symlists_share_ids():
    first = lattices({"u": line_of(1)}, "d/a", ["A", "B"])
    lattices({"v": line_of(1)}, "d/b", ["B", "C"])
    toc = write("all.toc", "\ufeffu=a.lats[0]\r\n\r\nv=.\\b.lats[0]")
    for _ in range(2):
        data = build({**first, "files": toc, "base_dir": "d"}, cache_dir="cache")
        assert flat(data.batches(), "units") == [[[0, 0, 1]], [[0, 1, 1]]]
        assert data.metadata()["unit_names"] == ["A", "B", "C"]


@pytest.mark.parametrize(
    "top",
    [
        {"batch_size": 3},
        {"batching": {"type": "tokens", "max_tokens": 20}},
        {"batching": {"type": "slots", "length": 12}, "batch_size": 3},
        {"batching": {"type": "packed", "length": 12}, "batch_size": 3},
    ],
)
def test_slot_and_begin_find_each_lattices_frames(top):
    lengths = {f"u{n}": n for n in range(1, 11)}
    graphs = lattices({key: line_of(n) for key, n in reversed(lengths.items())})
    data = build(archive(lengths), counting(lengths), graphs, shuffle=True, seed=0, **top)
    seen = []
    for batch in (b for i in range(2) for b in data.batches(0, shard=(i, 2))):
        for place in zip(*(batch["slot"] >= 0).nonzero(), strict=True):
            slot, begin, n = (batch[key][place] for key in ("slot", "begin", "num_frames"))
            frames = batch["x_values"][slot, begin : begin + n, 0]
            assert frames.tolist() == [100 * n + t for t in range(n)]
            assert batch["reference_ids"][place][:n].tolist() == [t // 2 for t in range(n)]
            assert batch["scores"][place][:, 1].sum() == n * n
            seen.append(n)
    assert sorted(seen) == list(range(1, 11))


def test_lattices_of_other_lengths_are_found_up_front():
    features = archive({"a": 1, "b": 2, "c": 3, "d": 4})
    graphs = lattices({"a": line_of(1), "b": line_of(3), "d": line_of(4)})
    data = build(features, graphs, on_mismatch="skip")
    assert flat(data.batches(), "num_frames") == [1, 4]
    assert re.match("has 2 frames in .* but 3 in", data.report().skipped["b"])


@pytest.mark.parametrize(
    ("own", "top"),
    [
        ({}, {"batching": {"type": "frames"}}),
        ({}, {"batching": {"type": "bptt", "length": 2}}),
        ({}, {"chunking": "2:2"}),
        ({}, {"shuffle_frames_of_nseqs": 2}),
        ({"max_seq_length": 4}, {}),
    ],
)
def test_lattices_are_never_cut(own, top):
    with pytest.raises(tfseq.HParamsError, match="cut"):
        build({**archive({"u": 5}), **own}, lattices({"u": RECORD}), **top)


def test_the_reference_has_to_be_clear():
    graphs = lattices({"u": RECORD})
    datasets = [archive({"u": 5}), reference(), counting({"u": 5}, "z")]
    with pytest.raises(tfseq.HParamsError, match=r"reference' must name one of .*'y', 'z'"):
        build(*datasets, graphs)
    data = build(*datasets, {**graphs, "reference": "z"})
    assert flat(data.batches(), "reference_ids") == [[0, 0, 1, 1, 2]]


def with_edge(*edge):
    return lattice_bytes(TIMES, [edge, *EDGES[1:]], pause=2)


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (RECORD[:-1], "runs past the end"),
        (RECORD.replace(b"LAT \2", b"LAT \3"), "unknown version 3"),
        (RECORD.replace(b"EDGS", b"EDGE"), "b'EDGE' for b'EDGS' at offset"),
        (RECORD.replace(b"NODS\4\0\0\0", b"NODS\xff\xff\xff\x7f"), "runs past the end"),
        (RECORD[:8] + b"\5" + RECORD[9:], "other counts"),
        (RECORD[:32] + b"\6" + RECORD[33:], "has 6 frames"),
        (lattice_bytes([0, 6, 5, 5], EDGES), "time order"),
        (with_edge(0, 9, 0, 0, [(0, 2)], 0), "wrong nodes"),
        (with_edge(1, 2, 0, 0, [(0, 3)], 0), "out of order"),
        (with_edge(0, 1, 0, 0, [(0, 1)], 0), "do not add up"),
        (with_edge(0, 1, 0, 0, [(0, 3)], 1), "do not add up"),
        (with_edge(0, 1, 0, 0, [(3, 2)], 0), "beyond the 3 in its symlist"),
        (lattice_bytes([0, 0], [(0, 1, 0, 0, [], 0)] * 2, version=1), "without units"),
        (
            lattice_bytes([0, 0], [(0, 1, 0, 0, [], 0)] * 5000 + [(0, 1, 0, 0, [(0, 0)], 0)]),
            "limit of 16777216 units",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_record_is_named(record, problem):
    where = f"^a.toc, line 2: a.lats, offset {len(RECORD)}: "
    with pytest.raises(tfseq.DataError, match=f"{where}.*{problem}"):
        build(lattices({"v": RECORD, "u": record}))


@pytest.mark.parametrize(
    ("name", "lines", "problem"),
    [
        ("a.toc", ["u=[0]"], "a.toc, line 1: the first line"),
        ("a.toc", ["u=a.lats"], "a.toc, line 1: .* not 'key=archive"),
        ("a.toc", ["u=b.lats[0]"], "a.toc, line 1: b.lats: no such file"),
        ("a.toc", ["u=a.lats[0]", "u=[0]"], "a.toc, line 2: .* repeats"),
        ("a.lats.symlist", ["A", "B", "C"], "symlist, line 3: the unit 'C' is not in the tying"),
        ("a.lats.symlist", ["A", "B", "sp", "A2 B"], "symlist, line 4: .* different HMMs"),
        ("a.lats.symlist", ["A", "", "B", "sp"], "symlist, line 3: .* blank line"),
    ],
)
def test_a_bad_list_is_named(name, lines, problem):
    datasets = archive({"u": 5}), reference(), lattices({"u": RECORD})
    write(name, lines)
    with pytest.raises(tfseq.DataError, match=problem):
        build(*datasets)


@pytest.mark.parametrize("name", ["a.lats", "a.toc", "a.lats.symlist"])
@pytest.mark.parametrize("version", [1, 2])
def test_damage_gives_an_error_or_a_result(name, version):
    record = RECORD if version == 2 else lattice_bytes(TIMES, SPELLED_OUT, version=1)
    graphs, errors = lattices({"u": record, "v": record}), []
    for content in damaged_copies(Path(name).read_bytes(), seed=version):
        write(name, content)
        try:
            assert build(graphs).report().kept in (1, 2)
        except tfseq.DataError as error:
            errors.append(str(error))
    assert len(errors) > 30
    assert all(re.match(r"a\.(toc|lats\.symlist)(, line \d+)?: ", error) for error in errors)


def test_more_archives_than_may_stay_mapped(monkeypatch):
    monkeypatch.setattr("tfseq.io.in_place._MOST_MAPPED_FILES", 1)
    datasets = [lattices({f"u{frames}": line_of(frames)}, f"a{frames}") for frames in (1, 2, 3)]
    data = build({"data_type": "lattice", "files": [dataset["files"] for dataset in datasets]})
    assert flat(data.batches(), "node_times") == [[0, 1, 0, 0], [0, 1, 2, 0], [0, 1, 2, 3]]


@pytest.mark.tensorflow
def test_tensorflow_gets_the_same_features_labels_and_lattices():
    features = archive({"u": 5, "v": 1})
    data = build(features, reference(one_hot=True), lattices({"v": line_of(1), "u": RECORD}))
    assert flat(data.epoch(0), "num_frames") == [5, 1]
    assert batches(data.epoch(0)) == batches(data.batches())


def test_an_archive_that_is_rewritten_between_epochs():
    data = build(lattices({"u": line_of(3)}))
    assert flat(data.batches(), "num_frames") == [3]
    lattices({"u": line_of(4)})
    with pytest.raises(tfseq.DataError, match=r"a\.lats: has changed"):
        list(data.batches(1))
