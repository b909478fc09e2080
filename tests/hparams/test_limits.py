"""Huge numbers are refused by name before they cost anything, or else they work."""

import numpy as np
import pytest
from helpers import column, flat, framed, write

import tfseq
from tfseq.hparams.limits import LIMITS
from tfseq.plan.batching import BATCHINGS
from tfseq.sources import DATA_TYPES

LENGTHS = [3, 9, 5, 7]
HUGE = pytest.mark.parametrize("huge", [10**9, 10**18])


def batching(kind, **options):
    return {"batching": {"type": kind, **options}}


def too_large(n):
    """The key that the error names, the top-level hparams, and the dataset's."""
    budget = min(3 * n, 10**18)
    return [
        ("repeat_epoch", {"repeat_epoch": n}, {}),
        ("chunk_context", {"chunk_context": n}, {}),
        ("chunk_context", {"chunk_context": [0, {"": n}]}, {}),
        ("batching.rows_multiple", batching("examples", rows_multiple=n), {}),
        ("batching.rows_multiple", batching("tokens", max_tokens=20, rows_multiple=n), {}),
        ("batching.length_multiple", batching("tokens", max_tokens=budget, length_multiple=n), {}),
        ("batching.max_tokens", batching("tokens", max_tokens=budget, num_shapes=1), {}),
        ("batching.length", batching("packed", length=n), {}),
        ("batching.length", batching("packed", length=n, split=True), {}),
        ("batching.length", batching("bptt", length=n), {}),
        ("batching.epoch_size", batching("frames", epoch_size=n), {}),
        ("batching.epoch_size", batching("slots", epoch_size=n), {}),
        ("batching.slots_per_epoch", batching("slots", slots_per_epoch=[2, n]), {}),
        ("batch_size", {"batch_size": n, **batching("packed", length=10)}, {}),
        ("batch_size", {"batch_size": n, **batching("examples", pad_buckets=True)}, {}),
        ("datasets.0..stack_frames", {}, {"stack_frames": [n, 0]}),
        ("datasets.0..max_seq_length", {}, {"max_seq_length": n, "pad_to_max_seq_length": True}),
    ]


@pytest.mark.parametrize("huge", [4 * 10**8, 10**9, 10**18, 10**30])
def test_a_value_or_a_product_that_is_too_large_is_refused(huge):
    for key, top, dataset in too_large(huge):
        with pytest.raises(tfseq.HParamsError, match=f"Hparam .*'{key}.*(at most|below 2|large)"):
            framed(LENGTHS, dataset, **top)


@HUGE
def test_values_that_stand_for_all_work(huge):
    top = dict.fromkeys(["batch_size", "shuffle_buffer_size", "max_dataset_size"], huge)
    for more in ({}, {"chunking": huge}, {"chunking": 10, "min_chunk_size": huge}):
        data = framed(LENGTHS, {"max_seq_length": huge}, **top, **more)
        assert sorted(*column(data.batches(), "length")) == [3, 5, 7, 9]
    for hparams in (batching("tokens", max_tokens=huge), batching("slots", length=huge)):
        assert framed(LENGTHS, **hparams).report().datasets[""].tokens == 24


@pytest.mark.tensorflow
def test_a_pass_may_have_more_batches_than_int64_counts():
    data = framed(LENGTHS * 3, batch_size=1, num_epochs=10**18, shuffle=False)
    assert flat(data.dataset.take(14), "length") == (LENGTHS * 4)[:14]


def test_a_huge_step_leaves_the_first_chunk_of_each_example():
    data = framed(LENGTHS, chunking="4:99999999999", shuffle=False)
    assert flat(data.batches(), "length") == [3, 4, 4, 4]
    assert data.report().cut == {"chunking": 3}


def test_a_dataset_may_be_named_like_a_key():
    data = framed({"dim": LENGTHS}, **batching("tokens", max_tokens={"dim": 10**6}))
    assert data.num_batches() == 1


@HUGE
def test_keys_outside_the_plan_have_limits(huge):
    labels = write("a.mlf", ["#!MLF!#", '"u.lab"', "0 200000 s 1", "."])
    one_hot = {"data_type": "mlf", "files": labels, "one_hot": True, "num_classes": huge}
    for key, make in {
        "dim": lambda: tfseq.Embedding({"a": 0}, {"dim": huge}),
        "num_classes": lambda: tfseq.MultiAlignedData({"datasets": [one_hot]}),
        "num_parallel_calls": lambda: framed(LENGTHS, num_parallel_calls=huge),
        "batches_per_epoch": lambda: tfseq.MixedData(
            {"builders": [framed(LENGTHS)], "batches_per_epoch": huge}
        ),
    }.items():
        with pytest.raises(tfseq.HParamsError, match=f"{key}' must be at most"):
            make()


def test_a_fraction_may_be_any_finite_number():
    pair = {"a": LENGTHS, "b": LENGTHS}
    for bound in (1e300, np.float32(2)):
        assert framed(pair, length_ratio={"max": bound}).report().kept == 4
    with pytest.raises(tfseq.HParamsError, match=r"'length_ratio\.max' must be at most"):
        framed(pair, length_ratio={"max": 10**400})


def test_every_key_whose_default_is_a_whole_number_has_a_limit():
    tables = [tfseq.MultiAlignedData.default_hparams(), tfseq.MixedData.default_hparams()]
    tables += [entry.defaults for entry in BATCHINGS.values()]
    tables += [entry.defaults() for entry in DATA_TYPES.values()]
    keys = {key for table in tables for key, value in table.items() if type(value) is int}
    assert keys - set(LIMITS) == {"pad_value"}  # it must fit the data's dtype
