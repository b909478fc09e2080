"""Alignments that are a few frames too short or too long."""

import numpy as np
import pytest
from helpers import sequences, write
from htk_files import lattice_bytes

import tfseq

FRAMES = {"a": 6, "b": 6, "c": 6, "d": 6, "e": 6}


def built(aligned, labels=None, features=None, more=(), **top):
    """Frame t of an utterance holds t, and so does its label."""
    frames = {key: np.arange(count)[:, None] for key, count in FRAMES.items()}
    tfseq.write_htk("all.htk", frames, scp_file="all.scp")
    lines = [" ".join([key, *map(str, range(n))]) for key, n in zip(FRAMES, aligned, strict=True)]
    alignment = {"files": write("ali.txt", lines[::-1]), "file_format": "text_int"}
    datasets = [
        {"data_type": "htk", "data_name": "x", "files": "all.scp", **(features or {})},
        {"data_type": "kaldi", "data_name": "y", "frame_tolerance": 2, **alignment}
        | (labels or {}),
        *more,
    ]
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **top})


def steps(data, name):
    return [row.ravel().tolist() for row in sequences(data, name)]


@pytest.mark.parametrize("labels", [{}, {"aligned_with": "x"}])
@pytest.mark.parametrize("training", [True, False])
def test_both_end_with_the_shorter_and_are_counted(labels, training):
    data = built([6, 4, 8, 5, 6], labels, training=training)
    assert steps(data, "x") == steps(data, "y") == [list(range(n)) for n in (6, 4, 6, 5, 6)]
    report = data.report()
    assert report.cut_names == {"datasets[1].frame_tolerance": ["b", "c", "d"]}
    assert (report.kept, report.warnings) == (5, [])


def test_a_larger_difference_does_not_match():
    with pytest.raises(tfseq.DataError, match=r"'b' has 6 frames in .* but 3 in .*frame_tolerance"):
        built([6, 3, 9, 5, 6])
    report = built([6, 3, 9, 5, 6], on_mismatch="skip").report()
    assert report.dropped_names == {"on_mismatch": ["b", "c"]}
    assert report.cut == {"datasets[1].frame_tolerance": 1}


def test_frames_are_batched_with_their_labels():
    data = built([6, 4, 8, 5, 6], batching={"type": "frames"}, shuffle=True, seed=0)
    [batch] = data.batches()
    assert len(batch["y_values"]) == 27
    assert batch["x_values"].ravel().tolist() == batch["y_values"].tolist()


def test_length_limits_judge_the_frames_that_are_left():
    report = built([6, 4, 8, 5, 6], features={"min_seq_length": 5}).report()
    assert report.dropped_names == {"datasets[0].min_seq_length": ["b"]}
    discarding = {"max_seq_length": 6, "length_filter_mode": "discard"}
    assert built([6, 4, 8, 5, 6], discarding).report().dropped == {}


def test_evaluation_cuts_the_labels_with_the_features():
    discarding = {"max_seq_length": 3, "length_filter_mode": "discard"}
    data = built([5] * 5, features=discarding, training=False)
    assert steps(data, "x") == steps(data, "y") == [[0, 1, 2]] * 5


def test_an_mlf_takes_a_tolerance_too():
    entries = [f'"*/{key}.lab"\n0 {300_000 if key == "e" else 600_000} s 1\n.' for key in FRAMES]
    mlf = {"data_type": "mlf", "data_name": "z", "files": write("a.mlf", ["#!MLF!#", *entries])}
    data = built([6, 4, 8, 5, 6], more=[mlf | {"frame_tolerance": 3}])
    for name in "xyz":
        assert list(map(len, steps(data, name))) == [6, 4, 6, 5, 3]


def test_an_alignment_may_be_longer_than_a_lattice_but_not_shorter():
    write("a.lats", lattice_bytes([0, 6], [(0, 1, 0, 0, [(0, 6)], 0)]))
    write("a.lats.symlist", ["A"])
    toc = write("a.toc", [f"{key}=a.lats[0]" for key in FRAMES])
    data = built([6, 4, 8, 6, 6], more=[{"data_type": "lattice", "files": toc}], on_mismatch="skip")
    assert data.report().dropped_names == {"on_mismatch": ["b"]}
    assert data.report().cut_names == {"datasets[1].frame_tolerance": ["c"]}


@pytest.mark.parametrize(
    ("labels", "features", "message"),
    [
        ({"frame_aligned": False}, {}, "is only for sequences that are frame-aligned"),
        ({}, {"frame_aligned": False}, "set 'frame_aligned' on the features"),
        ({"frame_tolerance": -1}, {}, "at least 0"),
    ],
)
def test_a_tolerance_that_cannot_act_is_refused(labels, features, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        built([6] * 5, labels, features)
