"""`bptt` with `align_starts`."""

import numpy as np
import pytest
from helpers import framed

OUTPUTS = ["values", "mask", "reset"]


def aligned(lengths, length, **top):
    batching = {"type": "bptt", "length": length, "align_starts": True}
    return framed(lengths, batching=batching, outputs=OUTPUTS, **top)


def test_the_rest_of_a_last_window_is_padding():
    data = aligned([4, 2, 3], 3, batch_size=2, shuffle=False)
    assert [batch["values"].tolist() for batch in data.batches()] == [
        [[1000, 1001, 1002], [2000, 2001, 0]],
        [[1003, 0, 0], [3000, 3001, 3002]],
    ]


@pytest.mark.parametrize("seed", range(10))
def test_every_utterance_runs_on_in_its_row_from_the_start_of_a_window(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 14, rng.integers(1, 40)).tolist()
    rows, length = rng.integers(1, 7, 2).tolist()
    data = aligned(lengths, length, batch_size=rows)
    found, open_in_row = [], {}
    for batch in data.batches(epoch=seed):
        assert not batch["reset"][:, 1:].any()
        for row in range(rows):
            if batch["reset"][row, 0]:
                found.append(open_in_row.setdefault(row, []))
            steps = batch["values"][row][batch["mask"][row]].tolist()
            if steps:
                open_in_row[row] += steps
            if steps and steps[-1] % 1000 == lengths[steps[-1] // 1000 - 1] - 1:
                del open_in_row[row]
            else:
                assert len(steps) in (0, length)
    expected = [[1000 * (i + 1) + t for t in range(n)] for i, n in enumerate(lengths) if n]
    assert sorted(found) == expected
    assert len(data.batches(epoch=seed)) <= data.route.most_batches()
