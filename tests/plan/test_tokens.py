import itertools
import random

import numpy as np
import pytest
from helpers import batches, column, example, framed, mono, write_records

import tfseq


def budgeted(lengths, top=None, **options):
    outputs = ["example_id", *(f"{key}_values" for key in lengths)]
    return framed(lengths, batching={"type": "tokens", **options}, outputs=outputs, **top or {})


@pytest.mark.parametrize("seed", range(30))
def test_budgets_hold(seed):
    rng = random.Random(seed)
    lengths = {key: [int(rng.lognormvariate(3, 1)) for _ in range(150)] for key in "xy"}
    limits = rng.choice([{"x": 200, "y": 200}, {"x": 400, "y": 90}, {"y": 300}])
    options = {
        "max_rows": rng.choice([None, 9]),
        "rows_multiple": rng.choice([1, 4]),
        "length_multiple": rng.choice([1, 8]),
        "num_shapes": rng.choice([None, None, 2, 5]),
        "oversized": rng.choice(["alone", "drop"]),
    }
    in_order = not options["num_shapes"] and rng.random() < 0.4
    data = budgeted(
        lengths, {"seq_ordering": "random"} if in_order else {}, max_tokens=limits, **options
    )
    multiple = options["length_multiple"]
    over = {
        i
        for k, most in limits.items()
        for i, n in enumerate(lengths[k])
        if -(-n // multiple) * multiple * options["rows_multiple"] > most
    }
    seen, shapes = [], set()
    for batch in data.batches(seed):
        ids, widths = batch["example_id"], {k: batch[f"{k}_values"].shape[1] for k in "xy"}
        seen += ids[ids >= 0].tolist()
        shapes.add((len(ids), *widths.values()))
        assert len(ids) <= (options["max_rows"] or 999)
        assert all(width % multiple == 0 for width in widths.values())
        assert len(ids) % options["rows_multiple"] == 0
        if set(ids) & over:
            assert len(ids) == options["rows_multiple"]
            continue
        assert all(len(ids) * widths[key] <= most for key, most in limits.items())
    drops = options["oversized"] == "drop"
    assert sorted(seen) == [i for i in range(150) if not (drops and i in over)]
    assert len(shapes) <= (options["num_shapes"] or 999)
    report = data.report(seed)
    assert (report.oversized, sum(report.dropped.values())) == (
        (0, len(over)) if drops else (len(over), 0)
    )
    assert in_order or len({data.report(epoch).batches for epoch in range(6)}) == 1


def test_members_change_even_where_all_lengths_differ():
    data = budgeted({"x": range(1, 62)}, max_tokens=200)
    epochs = [column(data.batches(n)) for n in range(4)]
    assert len({len(epoch) for epoch in epochs}) == 1
    assert len({frozenset(map(frozenset, epoch)) for epoch in epochs}) > 1


def test_grouping_pads_little():
    rng = np.random.default_rng(0)
    x = rng.integers(5, 60, 5000)
    data = budgeted({"x": x, "y": x + rng.integers(-3, 4, 5000)}, max_tokens=400)
    assert data.report().padding < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_no_other_widths_pad_less(seed):
    rng = random.Random(seed)
    lengths = [rng.randrange(1, 15) for _ in range(80)]

    def padded(widths):
        bounds = zip((0, *widths), widths, strict=False)
        counts = [(sum(low < n <= high for n in lengths), 50 // high, high) for low, high in bounds]
        return sum(-(-count // rows) * rows * width for count, rows, width in counts)

    *lower, top = sorted(set(lengths))
    best = min(padded((*c, top)) for k in range(3) for c in itertools.combinations(lower, k))
    assert (
        budgeted({"x": lengths}, max_tokens=50, num_shapes=3).report().datasets["x"].padded == best
    )


@pytest.mark.tensorflow
def test_one_shape_is_static_and_brings_weights():
    data = framed([2, 3, 5], batching={"type": "tokens", "max_tokens": 10, "num_shapes": 1})
    assert data.dataset.element_spec["values"].shape == [2, 5]
    assert sorted(column(data.dataset, "example_weight")) == [[1, 0], [1, 1]]


def test_texars_buckets_can_be_padded():
    hparams = {"bucket_boundaries": [4], "bucket_batch_sizes": [3, 2], "shuffle": False}
    data = framed([1, 9, 3, 4, 5], batching={"pad_buckets": True}, **hparams)
    found = [(np.shape(b["values"]), b["example_weight"]) for b in batches(data.batches())]
    assert found == [((2, 9), [1, 1]), ((3, 3), [1, 1, 0]), ((2, 9), [1, 0])]


def test_oversized_examples_can_be_an_error():
    with pytest.raises(ValueError, match=r"'batching.max_tokens'.*example 1 .*\{'x': 11\}"):
        budgeted({"x": [2, 11]}, max_tokens=10, oversized="error")


def test_utterances_count_against_the_budget():
    batching = {"type": "tokens", "max_tokens": 24}
    data = mono(["a|||a b|||a", "a", "b|||c"] * 3, {"variable_utterance": True}, batching=batching)
    assert max(np.size(ids) for ids in column(data.batches(), "text_ids")) == 24


@pytest.mark.tensorflow
def test_records_get_few_shapes_too():
    file = write_records("r", [example(v=[1] * n) for n in range(1, 13)])
    dataset = {"files": file, "feature_original_types": {"v": ["int64", "FixedLenSequenceFeature"]}}
    data = tfseq.TFRecordData(
        {"dataset": dataset, "batching": {"type": "tokens", "max_tokens": 24, "num_shapes": 2}}
    )
    found = batches(data.dataset)
    assert len({np.shape(batch["v"]) for batch in found}) == 2
    assert sum(np.sum(batch["v"], 1) @ batch["example_weight"] for batch in found) == 78
