"""Options that several batchings share."""

import pytest
from helpers import column, flat, framed

import tfseq

LENGTHS = [1, 9, 2, 3, 8, 1, 2, 7]
BUCKETS = {"bucket_boundaries": [5], "batch_size": 6, "shuffle": False}


def test_rows_multiple_adds_filler_to_the_same_batches():
    data = framed(LENGTHS, batching={"rows_multiple": 2}, **BUCKETS)
    assert column(data.batches(), "length") == [[1, 2, 3, 1, 2, 0], [9, 8, 7, 0]]
    assert column(data.batches(), "example_weight") == [[1, 1, 1, 1, 1, 0], [1, 1, 1, 0]]


@pytest.mark.parametrize("pads", [False, True])
def test_full_batches_are_rounded_up_too(pads):
    batching = {"rows_multiple": 4, "pad_buckets": pads}
    data = framed(LENGTHS, batching=batching, batch_size=3, allow_smaller_final_batch=False)
    assert column(data.batches(), "example_weight") == [[1, 1, 1, 0]] * 2
    assert data.report().shapes["length"] == (4,)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("batching", "kept"),
    [
        ({"rows_multiple": 3}, range(8)),
        ({"type": "tokens", "max_tokens": 15, "rows_multiple": 2}, range(8)),
        (
            {"type": "tokens", "max_tokens": 15, "rows_multiple": 2, "oversized": "drop"},
            [0, 2, 3, 5, 6, 7],
        ),
        ({"type": "packed", "length": 7, "oversized": "drop"}, [0, 2, 3, 5, 6, 7]),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_file_order_has_the_kept_examples_and_no_filler(batching, kept):
    data = framed(LENGTHS, batching=batching)
    assert flat(data.for_keras({"example_id": "example_id"})) == list(kept)
    assert data.report().kept == len(kept)


def test_espnet_unsorted_takes_the_sort_keys_and_ignores_them():
    batching = {"type": "espnet_unsorted", "sort_in_batch": "ascending", "sort_batch": "descending"}
    data = framed(LENGTHS, batching=batching, batch_size=4, shuffle=False)
    assert column(data.batches(), "length") == [LENGTHS[:4], LENGTHS[4:]]
    with pytest.raises(tfseq.HParamsError, match=r"'batching\.sort_batch' must be one of"):
        framed(LENGTHS, batching=batching | {"sort_batch": "up"})
