"""Joining by key, and reading in place under every batching."""

import os

import numpy as np
import pytest
from helpers import batches, flat, write
from htk_files import archive, build, counting, feature_bytes, frames_of, rows

import tfseq
from tfseq.io import in_place

FOUR = {"a": 1, "b": 2, "c": 3, "d": 4}


def without(*keys):
    return {key: n for key, n in FOUR.items() if key not in keys}


def test_the_first_dataset_that_allows_no_extra_keys_gives_the_order():
    labels = counting({"spare": 9, **dict(reversed(FOUR.items()))})
    numbers = {"data_type": "int", "data_name": "n", "files": write("n.txt", [1, 2, 3, 4])}
    second = archive({"c": 3, "a": 1, "d": 4, "b": 2}, "z")
    outputs = ["example_key", "y_length", "n", "z_values"]
    data = build(labels, numbers, archive(FOUR), second, outputs=outputs)
    [batch] = batches(data.batches())
    assert batch["example_key"] == list("abcd")
    assert batch["y_length"] == batch["n"] == [1, 2, 3, 4]
    assert [row[0][0] for row in batch["z_values"]] == [200, 400, 100, 300]
    assert data.report().unused_keys == {"y": 1}


@pytest.mark.parametrize(
    ("other", "key", "why", "kept"),
    [
        (without("a"), "a", r"is missing from 'datasets\[1\]' \(z.scp\)", "bcd"),
        ({"e": 1, **FOUR}, "e", r"is in 'datasets\[1\]' .* missing from 'datasets\[0\]'", "abcd"),
        (FOUR | {"c": 4}, "c", r"has 3 frames in .*x.scp.* but 4 in .*z.scp", "abd"),
    ],
)
def test_a_mismatch_is_an_error_or_is_skipped_and_reported(other, key, why, kept):
    datasets = archive(FOUR), archive(other, "z")
    with pytest.raises(tfseq.DataError, match=f"1 of .* do not match: '{key}' {why}.*'skip'"):
        build(*datasets)
    data = build(*datasets, on_mismatch="skip", outputs=["example_key"])
    assert flat(data.batches(), "example_key") == list(kept)
    report = data.report()
    assert (report.examples, report.kept) == (len(kept) + 1, len(kept))
    assert (report.dropped, list(report.skipped)) == ({"on_mismatch": 1}, [key])
    assert f"skipped {key}: {report.skipped[key]}" in str(report)


def test_half_may_be_lost_and_an_utterance_counts_once():
    datasets = archive(FOUR), counting(without("a") | {"b": 9}), counting(without("a", "b"), "z")
    assert build(*datasets, on_mismatch="skip").report().dropped == {"on_mismatch": 2}
    with pytest.raises(tfseq.DataError, match=r"3 of 4 .* Over half"):
        build(*datasets, counting(without("d"), "w"), on_mismatch="skip")


@pytest.mark.parametrize(("labels", "first"), [({"A": 1}, "'A'"), ({}, "none")])
def test_no_common_key_shows_both_spellings(labels, first):
    with pytest.raises(tfseq.DataError, match=f"no key in common: .* 'a' and {first}"):
        build(archive(FOUR), counting(labels), on_mismatch="skip")


def test_frames_are_compared_before_truncation_and_only_where_aligned():
    features, labels = {**archive({"a": 3}), "max_seq_length": 2}, counting({"a": 2})
    with pytest.raises(tfseq.DataError, match="has 3 frames"):
        build(features, labels)
    assert rows(build(features, {**labels, "frame_aligned": False}), "y") == [[0, 0]]


def test_filters_and_speaker_vectors_follow_the_keys():
    labels = counting(dict(reversed(FOUR.items())), max_seq_length=3, length_filter_mode="discard")
    speakers = {**archive(dict.fromkeys("dcb", 1), "s"), "repeat_over": "x"}
    data = build(archive(FOUR), labels, speakers, on_mismatch="skip")
    assert rows(data, "s") == [[[300, -300]] * 2, [[200, -200]] * 3]
    assert data.report().dropped == {"on_mismatch": 1, "datasets[1].max_seq_length": 1}


def small_files(lengths):
    """Every other one is compressed, and every third little-endian."""
    for number, (key, n) in enumerate(lengths.items(), 1):
        frames, scales = frames_of(number, n), [[2, 1], [4, 0]] if number % 2 else None
        stored = frames if scales is None else frames * scales[0] - scales[1]
        write(f"x/{key}.mfc", feature_bytes(stored, "><"[number % 3 == 0], scales=scales))
    return {"data_type": "htk", "data_name": "x", "files": "x/*.mfc"}


@pytest.mark.parametrize(("storage", "edge"), [(archive, "repeat"), (small_files, "zero")])
@pytest.mark.parametrize(
    "top",
    [
        {"bucket_boundaries": [20]},
        {"chunking": "7:7"},
        {"shuffle_frames_of_nseqs": 3},
        {"batching": {"type": "tokens", "max_tokens": 150}, "batch_size": 64},
        {"batching": {"type": "packed", "length": 70}},
        {"batching": {"type": "packed", "length": 9, "split": True}},
        {"batching": {"type": "frames"}, "batch_size": 50},
        {"batching": {"type": "slots", "length": 70}},
        {"batching": {"type": "bptt", "length": 6}},
        {"batching": {"type": "bptt", "length": 1}, "batch_size": 12},
        {"batching": {"type": "espnet_sorted"}},
    ],
    ids=str,
)
def test_workers_get_every_frame_once_with_its_window_and_label(top, storage, edge, monkeypatch):
    monkeypatch.setattr(in_place, "_MOST_MAPPED_FILES", 8)
    rng = np.random.default_rng(0)
    lengths = {f"u{i:02}": int(n) for i, n in enumerate([5, 1, 2, *rng.integers(3, 60, 13)])}
    labels = counting({key: lengths[key] for key in rng.permutation(list(lengths)[1:])})
    features = {**storage(lengths), "stack_frames": [2, 1], "edge": edge}
    options = {"batch_size": 4, "outputs": ["x_values", "y_values", "x_mask"], **top}
    data = build(features, labels, on_mismatch="skip", shuffle=True, seed=1, **options)
    found = []
    for batch in (b for i in range(2) for b in data.batches(1, shard=(i, 2))):
        x, y, mask = batch["x_values"], batch["y_values"], batch["x_mask"]
        assert not x[~mask].any()
        found += np.column_stack([x[mask], y[mask]]).tolist()
    expected = []
    for number, n in list(enumerate(lengths.values(), 1))[1:]:
        mode = "edge" if edge == "repeat" else "constant"
        padded = np.pad(frames_of(number, n), [(2, 1), (0, 0)], mode)
        expected += [[*padded[t : t + 4].ravel().tolist(), t // 2] for t in range(n)]
    assert sorted(found) == sorted(expected)


def test_chunks_overhang_their_utterance_without_reading_its_neighbours():
    lengths = {"a": 2, "b": 3}
    data = build(archive(lengths), counting(lengths, pad_value=-1), chunking="2:2", chunk_context=3)
    [batch] = batches(data.batches())
    assert [[x for x, _ in row] for row in batch["x_values"]] == [
        [0, 100, 101, 0],
        [0, 200, 201, 202],
        [201, 202, 0, 0],
    ]
    assert batch["y_values"] == [[0, 0], [0, 0], [1, -1]]


@pytest.mark.parametrize("most_mapped", [0, 8])
def test_a_file_that_shrinks_after_the_build_is_named(most_mapped, monkeypatch):
    monkeypatch.setattr(in_place, "_MOST_MAPPED_FILES", most_mapped)
    data = build(archive(FOUR))
    os.truncate("x.htk", 20)
    with pytest.raises(Exception, match=r"x\.htk: has become shorter"):
        rows(data)
