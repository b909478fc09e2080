"""A portable corpus is planned from its histogram. Its source files say what has to come out."""

import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from corpora import prepared
from helpers import plain, write

import tfseq
from tfseq.engine import counting
from tfseq.gather import block
from tfseq.plan import histogram, mixing
from tfseq.plan.batching import drawn_lanes

SIZE = 600
_rng = np.random.default_rng(0)
SOURCE = _rng.lognormal(3.3, 0.8, SIZE).clip(1, 200).astype(int)
TARGET = (SOURCE * _rng.uniform(0.7, 1.3, SIZE)).clip(1, 200).astype(int)

BUCKETS = {"bucket_boundaries": [20, 67, 150], "bucket_batch_sizes": [16, 8, 5, 4]}
TOKENS = {"type": "tokens", "max_tokens": 400}
PACKED = {"type": "packed", "length": 131, "oversized": "drop"}
SPLIT = {"type": "packed", "length": 50, "split": True}
NO_REST = {"allow_smaller_final_batch": False}
CASES = {
    "plain": {"batch_size": 32, **NO_REST},
    "buckets": {**BUCKETS, "length_ratio": {"max": 1.2}},
    "padded buckets": {**BUCKETS, **NO_REST, "batching": {"pad_buckets": True}},
    "tokens": {"batching": TOKENS | {"max_tokens": 133}},
    "multiples": {"batching": TOKENS | {"rows_multiple": 3, "oversized": "drop"}},
    "few shapes": {"batching": TOKENS | {"num_shapes": 3}},
    "packed": {"batching": PACKED, "batch_size": 7, **NO_REST},
}
SPLIT_CASES = {
    "split": {"batching": SPLIT},
    "overlap": {"batching": SPLIT | {"overlap": True}, **NO_REST},
    "shuffled rows": {"batching": SPLIT, "shuffle_chunks": True, **NO_REST},
}


def arrays(name, lengths):
    """Step t of example i holds 1000 * i + t + 1."""
    values = [1000 * i + 1 + np.arange(n) for i, n in enumerate(lengths)]
    return {"data_type": "array", "data_name": name, "arrays": values}


PAIRS = {
    "type": "MultiAlignedData",
    "datasets": [arrays("a", SOURCE), arrays("b", TARGET) | {"max_seq_length": 171}],
}
SINGLE = {"type": "MultiAlignedData", "datasets": [arrays("a", SOURCE)]}
KEYS = {"seed": 1, "outputs": ["example_id", "a_values"]}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpora")
    divided = SINGLE | {"splits": {"train": 0.8, "val": 0.2}}
    given = {"pairs": PAIRS, "single": SINGLE, "divided": divided}
    return {name: prepared(hparams, root / name) for name, hparams in given.items()}


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    """So that a small corpus has several of whatever a large one is cut into."""
    monkeypatch.setattr(block, "LISTED_BATCHES", 50)
    monkeypatch.setattr(drawn_lanes, "_PART_EXAMPLES", 1)
    monkeypatch.setattr(mixing, "_ROUND_TURNS", 10)


def opened(folder, **top):
    data = tfseq.build({"corpus": folder, **KEYS, **top})
    assert not data.route.corpus.is_loaded
    return data


def member(folder):
    return {"type": "MultiAlignedData", "corpus": folder}


def ids_of(batches):
    return [i for batch in batches for i in batch["example_id"].ravel().tolist() if i >= 0]


def steps_of(batches):
    steps = np.concatenate([batch["a_values"].ravel() for batch in batches])
    return steps[steps > 0]


def rows_of(batches):
    return [batch["a_values"].tolist() for batch in batches]


def check_resume_and_workers(data, whole):
    start = max(len(whole) - 4, 1)
    assert rows_of(data.batches(start=start)) == rows_of(whole[start:])
    shares = [rows_of(data.batches(start=start, shard=(worker, 3))) for worker in range(3)]
    for rows, *parts in zip(rows_of(whole[start:]), *shares, strict=True):
        assert [row for part in parts for row in part][: len(rows)] == rows


@pytest.mark.parametrize(
    ("name", "is_merged"),
    [(name, False) for name in CASES] + [(name, True) for name in ("buckets", "tokens", "packed")],
)
def test_an_epoch_has_what_the_source_files_give(folders, name, is_merged, monkeypatch):
    top = CASES[name]
    if is_merged:
        monkeypatch.setattr(histogram, "MOST_EXACT_CLASSES", 100)
        monkeypatch.setattr(histogram, "MOST_READ_CLASSES", 100)
        monkeypatch.setattr(histogram, "_CLASSES_AT_ONCE", 200)
        monkeypatch.setattr(histogram, "STEPS_FOR_ONE_ADDED", 50)
    data, source = opened(folders["pairs"], **top), tfseq.build(PAIRS | KEYS | top)
    whole, report, expected = list(data.batches()), data.report(0, None), source.report(0, None)
    ids = ids_of(whole)
    assert len(whole) == data.num_batches() == report.batches
    assert len(set(ids)) == len(ids) == report.kept
    assert sorted(steps_of(whole)) == [
        1000 * i + 1 + t for i in sorted(ids) for t in range(SOURCE[i])
    ]
    named = [int(name.split()[1]) for names in report.dropped_names.values() for name in names]
    assert sorted(ids + named) == list(range(SIZE))
    assert report.datasets["a"].tokens == SOURCE[ids].sum()
    assert report.datasets["a"].padded == sum(batch["a_values"].size for batch in whole)
    for each in (report, expected):
        each.dropped_names.pop("allow_smaller_final_batch", None)
    assert (report.dropped_names, report.oversized) == (expected.dropped_names, expected.oversized)
    assert abs(report.batches - expected.batches) <= is_merged * (1 + expected.batches // 50)
    if top.get("batching", {}).get("type") == "tokens" and not report.oversized:
        assert max(batch["a_values"].size for batch in whole) <= 400
    if not is_merged:
        assert ids_of(data.batches(1)) != ids
        assert abs(np.corrcoef(ids, range(len(ids)))[0, 1]) < 0.2
        check_resume_and_workers(data, whole)


@pytest.mark.parametrize("top", SPLIT_CASES.values(), ids=SPLIT_CASES)
def test_split_packing_gives_each_step_once(folders, top):
    top = top | {"batch_size": 9}
    data, source = opened(folders["single"], **top), tfseq.build(SINGLE | KEYS | top)
    whole, report = list(data.batches()), data.report()
    assert len(whole) == data.num_batches() == source.num_batches()
    steps = steps_of(whole)
    assert len(steps) == source.report().datasets["a"].tokens
    if "overlap" in top["batching"]:
        rows = steps.reshape(-1, 50)
        assert (rows[1:, 0] == rows[:-1, -1]).all()
        steps = np.append(rows[0, 0], rows[:, 1:])
    assert len(np.unique(steps)) == len(steps)
    delivered = np.bincount(steps // 1000, minlength=SIZE)
    rest = "allow_smaller_final_batch"
    assert report.dropped.get(rest, 0) == SIZE - report.kept == np.sum(delivered == 0)
    assert report.cut.get(rest, 0) == np.sum((delivered > 0) & (delivered < SOURCE))
    if "shuffle_chunks" not in top:  # an example goes on in the next row, and lengths are mixed
        is_first = steps % 1000 == 1
        assert (is_first[1:] | (np.diff(steps) == 1)).all()
        lengths = SOURCE[steps[is_first] // 1000]
        assert abs(np.corrcoef(lengths[1:], lengths[:-1])[0, 1]) < 0.15
    assert rows_of(data.batches(1)) != rows_of(whole)
    check_resume_and_workers(data, whole)


@pytest.mark.parametrize("name", ["padded buckets", "packed"])
def test_windows_of_shards_are_counted_from_their_own_histograms(folders, name):
    data = opened(folders["pairs"], shard_window=2, **CASES[name])
    whole, report = list(data.batches()), data.report(0, None)
    assert len(whole) == data.num_batches(5) == data.route.loaded().num_batches(0)
    named = [int(name.split()[1]) for names in report.dropped_names.values() for name in names]
    assert sorted(ids_of(whole) + named) == list(range(SIZE))
    assert report.kept == len(ids_of(whole))
    check_resume_and_workers(data, whole)


def test_mixed_examples_keep_their_keys_and_values():
    def keyed(name, count):
        lines = [f"{name}{i} {' '.join([str(i)] * (i + 1))}" for i in range(count)]
        ids = {"data_type": "kaldi", "data_name": "a", "files": write(f"{name}.ark", lines)}
        number = {"data_type": "int", "data_name": "n", "values": list(range(count))}
        return {"type": "MultiAlignedData", "datasets": [ids, number]}

    members = [{"corpus": prepared(keyed("x", 9), "x")}, keyed("y", 5)]
    data = tfseq.MixedData(
        {"builders": members, "mix": "examples", "outputs": ["example_key", "a_length", "n"]}
    )
    [batch] = data.batches()
    assert not data.route.corpus.is_loaded
    expected = [(f"{name}{i}", i + 1, i) for name, n in (("x", 9), ("y", 5)) for i in range(n)]
    assert sorted(zip(*map(plain, batch.values()), strict=True)) == expected


def test_the_parts_of_a_sweep_have_each_example_once(folders):
    data = opened(folders["single"], partition_epoch=7, batching=TOKENS)
    parts = [ids_of(data.batches(epoch)) for epoch in range(8)]
    assert list(map(len, parts)) == [86] * 5 + [85] * 2 + [86]
    assert sorted(i for part in parts[:7] for i in part) == list(range(SIZE))
    assert set(parts[7]) != set(parts[0])
    assert data.report(5).in_other_epochs == SIZE - 85


def test_splits_have_their_examples_without_loading_the_corpus(folders):
    expected = tfseq.build_splits(SINGLE | KEYS | {"splits": {"train": 0.8, "val": 0.2}})
    train, val = (opened(folders["divided"], split=name) for name in ("train", "val"))
    assert sorted(ids_of(train.batches())) == sorted(ids_of(expected["train"].batches()))
    assert rows_of(val.batches()) == rows_of(expected["val"].batches())
    assert val.report() == expected["val"].report()


def test_a_large_report_samples_only_the_padding(folders, monkeypatch):
    data = opened(folders["pairs"], **CASES["padded buckets"])
    exact = data.report()
    monkeypatch.setattr(counting, "_SAMPLED_SEGMENTS", 1)
    sampled = data.report()
    assert (exact.sampled_batches, sampled.sampled_batches) == (0, 50)
    assert "are of 50 batches" in str(sampled)
    assert (sampled.kept, sampled.dropped) == (exact.kept, exact.dropped)
    assert sampled.datasets["b"].tokens == exact.datasets["b"].tokens
    assert sampled.padding == pytest.approx(exact.padding, abs=0.02)


def test_a_mixture_of_batches_takes_its_turns_in_rounds(folders):
    members = [member(folders["single"]), SINGLE]
    top = {"weights": [3, 1], "batches_per_epoch": 80, "batch_size": 10, "seed": 0}
    data = tfseq.MixedData(
        {"builders": members, "outputs": ["builder_id", *KEYS["outputs"]], **top}
    )
    whole = list(data.batches())
    turns = [int(batch["builder_id"][0]) for batch in whole]
    assert Counter(turns) == {0: 60, 1: 20}
    assert turns != [int(batch["builder_id"][0]) for batch in data.batches(1)]
    first = [batch for batch, turn in zip(whole, turns, strict=True) if turn == 0]
    assert sorted(ids_of(first)) == list(range(SIZE))
    assert rows_of([data.batches()[step] for step in (37, 79, 0)]) == rows_of(
        [whole[step] for step in (37, 79, 0)]
    )
    assert rows_of(data.batches(start=33)) == rows_of(whole[33:])


def test_a_mixture_in_which_no_member_fills_a_batch_is_refused(folders):
    hparams = {"builders": [member(folders["single"]), SINGLE], "batch_size": SIZE + 1, **NO_REST}
    with pytest.raises(tfseq.DataError, match=r"'builders\[0\]' has no batch"):
        tfseq.MixedData(hparams)


@pytest.mark.parametrize("top", [{"batch_size": 50}, {"batching": SPLIT}])
def test_a_mixture_of_examples_goes_evenly_through_each_member(folders, top):
    small = {"type": "MultiAlignedData", "datasets": [arrays("a", [3, 9, 4, 0, 30])]}
    small["datasets"][0]["min_seq_length"] = 1
    hparams = {"builders": [member(folders["single"]), small], "mix": "examples", **KEYS, **top}
    data = tfseq.MixedData(hparams | {"weights": [24, 1], "epoch_size": 250})
    assert not data.route.corpus.is_loaded
    taken = Counter()
    for epoch in range(5):
        whole = list(data.batches(epoch))
        ids = np.concatenate([batch["example_id"].ravel() for batch in whole])
        starts = np.concatenate([batch["a_values"].ravel() for batch in whole]) % 1000 == 1
        assert starts.sum() == 250
        taken.update(steps // 1000 for steps in steps_of(whole).tolist() if steps % 1000 == 1)
        report = data.report(epoch)
        assert (report.batches, report.kept) == (len(whole), len(set(ids[ids >= 0])))
        assert [member["examples"] for member in report.builders] == [240, 10]
    assert {taken[i] for i in range(SIZE) if i not in (0, 1, 2, 4)} == {2}
    assert {taken[i] - 2 for i in (0, 1, 2, 4)} == {12, 13}
    check_resume_and_workers(data, list(data.batches()))


@pytest.mark.parametrize(
    "top", [BUCKETS, {"batching": TOKENS}, {"batching": PACKED}, {"batching": SPLIT}]
)
def test_a_vast_epoch_is_counted_and_resumed_in_little_memory(folders, top):
    copies = 100_000_000
    hparams = {"builders": [member(folders["single"])], "mix": "examples", **KEYS, **top}
    tracemalloc.start()
    data = tfseq.MixedData(hparams | {"epoch_size": SIZE * copies})
    count = data.num_batches()
    last = list(islice(data.batches(start=count - 2), 5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(last) == 2
    assert peak < 30e6
    if top is BUCKETS:
        sizes = np.bincount(np.digitize(SOURCE, top["bucket_boundaries"])) * copies
        assert count == np.ceil(sizes / top["bucket_batch_sizes"]).sum()
