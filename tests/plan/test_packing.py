import numpy as np
import pytest
from helpers import batches, framed, text, write

import tfseq


def packed(lengths, rows=2, top=None, **options):
    return framed(lengths, batching={"type": "packed", **options}, batch_size=rows, **top or {})


@pytest.mark.tensorflow
def test_a_batch():
    datasets = [
        text(["a b", "c", "d e f g"], bos_token=""),
        {"data_type": "int", "files": write("n", [7, 8, 9])},
    ]
    keys = ["text_ids", "segment_ids", "positions", "label_ids", "length", "data", "example_id"]
    hparams = {"batching": {"type": "packed", "length": 6}, "batch_size": 3, "shuffle": False}
    data = tfseq.MultiAlignedData({"datasets": datasets, "outputs": keys, **hparams})
    assert batches(data.dataset) == [
        {
            "text_ids": [[7, 8, 9, 10, 2, 0], [4, 5, 2, 6, 2, 0], [0] * 6],
            "segment_ids": [[1, 1, 1, 1, 1, 0], [1, 1, 1, 2, 2, 0], [0] * 6],
            "positions": [[0, 1, 2, 3, 4, 0], [0, 1, 2, 0, 1, 0], [0] * 6],
            "label_ids": [[8, 9, 10, 2, 0, 0], [5, 2, 0, 2, 0, 0], [0] * 6],
            "length": [5, 5, 0],
            "data": [[9, 0], [7, 8], [0, 0]],
            "example_id": [[2, -1], [0, 1], [-1, -1]],
        }
    ]
    assert data.dataset.element_spec["text_ids"].shape == [3, 6]


def test_aligned_datasets_share_segment_numbers_and_rows_are_well_filled():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 30, 1500)
    lengths = {"x": x, "y": 2 * x + rng.integers(4, size=1500), "z": rng.integers(3, size=1500)}
    data = packed(lengths, 8, length={"x": 64, "y": 135, "z": 9})
    for batch in data.batches(0):
        for key in "yz":
            for row, place in zip(*np.nonzero(batch[f"{key}_segment_ids"]), strict=True):
                partner = batch["x_values"][row][
                    batch["x_segment_ids"][row] == batch[f"{key}_segment_ids"][row, place]
                ]
                assert (
                    batch[f"{key}_values"][row, place]
                    == partner[0] + batch[f"{key}_positions"][row, place]
                )
    assert data.report().datasets["x"].padding < 0.06
    assert len({data.report(epoch).batches for epoch in range(4)}) == 1


def test_rows_get_new_members():
    data = packed([3, 5] * 20, top={"outputs": ["example_id"]}, length=8)
    rows = [
        {tuple(row) for batch in batches(data.batches(n)) for row in batch["example_id"]}
        for n in range(2)
    ]
    assert len(rows[0]) == 20
    assert len(rows[0] & rows[1]) < 5


def test_what_does_not_fit_is_an_error_or_counted():
    with pytest.raises(ValueError, match=r"'batching.length'.*example 1 .*'batching.oversized'"):
        packed([4, 5], length=4)
    report = packed(
        [4, 5, 4, 4], top={"allow_smaller_final_batch": False}, length=4, oversized="drop"
    ).report()
    assert report.dropped == {"batching.oversized": 1, "allow_smaller_final_batch": 1}


def test_concatenate_and_split():
    top = {"shuffle": False, "outputs": ["values", "segment_ids", "positions", "start", "reset"]}
    first, last = batches(packed([4, 1, 2], top=top, length=3, split=True).batches())
    assert first == {
        "values": [[1000, 1001, 1002], [1003, 2000, 3000]],
        "segment_ids": [[1, 1, 1], [1, 2, 3]],
        "positions": [[0, 1, 2], [0, 0, 0]],
        "start": [[0, 0, 0], [3, 0, 0]],
        "reset": [[True, False, False], [False, True, True]],
    }
    assert last["values"] == [[3001, 0, 0], [0, 0, 0]]
    report = packed(
        [4, 1, 2, 1], top=top | {"allow_smaller_final_batch": False}, length=3, split=True
    ).report()
    assert report.cut == report.dropped == {"allow_smaller_final_batch": 1}
