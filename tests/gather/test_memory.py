"""Large blocks take over the memory of earlier ones, but never of one that is still held."""

import numpy as np
import pytest

import tfseq

EXAMPLES, STEPS, DIM = 160, 1024, 256  # a mebibyte each, and so ten large blocks


def large_examples():
    """Example `i` holds `i + 1` everywhere. The odd ones are a step shorter."""
    arrays = [np.full((STEPS - i % 2, DIM), i + 1, np.float32) for i in range(EXAMPLES)]
    dataset = {"data_type": "array", "arrays": arrays}
    outputs = ["values", "example_id"]
    return tfseq.MultiAlignedData({"datasets": [dataset], "batch_size": 2, "outputs": outputs})


@pytest.mark.parametrize(
    "batches_of",
    [
        pytest.param(lambda data: data.batches(), id="numpy"),
        pytest.param(lambda data: data.dataset, id="tensors", marks=pytest.mark.tensorflow),
    ],
)
def test_batches_that_are_kept_stay_as_they_were(batches_of):
    kept = []
    for step, batch in enumerate(batches_of(large_examples())):
        if step % 25 == 0:  # the blocks in between are let go
            kept.append((int(batch["example_id"][1]), batch["values"][1:]))

    assert len(kept) == 4
    for example, view in kept:
        np.testing.assert_array_equal(np.asarray(view)[0, :-1], example + 1)


def test_padding_shows_nothing_of_an_earlier_block():
    for batch in large_examples().batches():
        for example, values in zip(batch["example_id"], batch["values"], strict=True):
            assert not values[STEPS - example % 2 :].any()
