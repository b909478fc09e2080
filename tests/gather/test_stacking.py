"""`stack_frames` against windows that NumPy cuts from padded copies."""

import numpy as np
import pytest

import tfseq
from tests.helpers import flat, framed

LENGTHS = (1, 40, 2, 7, 0, 23, 5)
LEFT, RIGHT, PAD = 3, 2, -7
BATCHINGS = {
    "padded": {"batch_size": 3},
    "chunks": {"batch_size": 5, "chunking": "4:3", "shuffle_chunks": True},
    "frames": {"batch_size": 9, "batching": {"type": "frames"}},
    "near frames": {"batch_size": 9, "batching": {"type": "frames", "randomization_window": 12}},
}


def stacked(frame_shape, edge, batching, in_files):
    """A builder, and the window of each step of each example."""
    rng = np.random.default_rng(0)
    parts = [rng.integers(1, 30_000, (n, *frame_shape), np.int16) for n in LENGTHS]
    source = {"arrays": parts}
    if in_files:
        source = {"files": [f"{number}.npy" for number in range(len(parts))]}
        for name, part in zip(source["files"], parts, strict=True):
            np.save(name, part)
    dataset = {"stack_frames": [LEFT, RIGHT], "edge": edge, "pad_value": PAD, **source}
    outputs = ["values", "example_id", "start", "length"]
    hparams = {"datasets": [{"data_type": "array", **dataset}], "outputs": outputs, "seed": 0}

    def window(part, time):
        frames = []
        for wanted in range(time - LEFT, time + RIGHT + 1):
            nearest = min(max(wanted, 0), len(part) - 1)
            frames.append(part[nearest] * (edge == "repeat" or nearest == wanted))
        return np.concatenate([np.atleast_1d(frame) for frame in frames]).tolist()

    windows = [[window(part, time) for time in range(len(part))] for part in parts]
    return tfseq.MultiAlignedData(hparams | BATCHINGS[batching]), windows


def checked_steps(batches, windows, has_time_axis):
    """Check each row's windows and padding, and return which steps there were."""
    steps = set()
    for batch in batches:
        assert batch["values"].dtype == np.int16
        rows = batch["values"] if has_time_axis else batch["values"][:, None]
        places = zip(batch["example_id"], batch["start"], batch["length"], strict=True)
        for row, (example, start, length) in zip(rows, places, strict=True):
            assert row[:length].tolist() == windows[example][start : start + length]
            assert (row[length:] == PAD).all()
            steps |= {(example, start + step) for step in range(length)}
    return steps


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize("edge", ["repeat", "zero"])
@pytest.mark.parametrize(("frame_shape", "in_files"), [((), False), ((3,), True), ((2, 2), False)])
def test_every_step_has_its_neighbours_in_each_share(frame_shape, in_files, edge, batching):
    data, windows = stacked(frame_shape, edge, batching, in_files)
    for workers in (1, 4):
        shares = [batch for i in range(workers) for batch in data.batches(1, shard=(i, workers))]
        assert len(checked_steps(shares, windows, "frames" not in batching)) == sum(LENGTHS)


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    ("frame_shape", "batching", "shape"),
    [
        ((), "padded", [None, None, 6]),
        ((3,), "near frames", [None, 18]),
        ((2, 2), "chunks", [None, None, 12, 2]),
    ],
)
def test_the_graph_joins_the_same_windows(frame_shape, batching, shape):
    data, windows = stacked(frame_shape, "zero", batching, in_files=True)
    dataset = data.epoch(0)
    assert set(dataset.element_spec) == {"values", "example_id", "start", "length"}
    assert dataset.element_spec["values"].shape.as_list() == shape
    steps = checked_steps(dataset.as_numpy_iterator(), windows, "frames" not in batching)
    assert len(steps) == sum(LENGTHS)


@pytest.mark.parametrize("window", [100, 9000])
def test_a_batch_read_alone_has_the_frames_that_it_has_in_a_block(window):
    batching = {"type": "frames", "randomization_window": window}
    data = framed([900] * 30, {"stack_frames": [1, 0]}, batching=batching, batch_size=700)
    rows = flat(data.batches(0), "values")
    assert flat((data.batches(0)[step] for step in range(39)), "values") == rows
    expected = [[max(v - 1, i), v] for i in range(1000, 31_000, 1000) for v in range(i, i + 900)]
    assert sorted(rows) == expected


@pytest.mark.tensorflow
@pytest.mark.parametrize("more", [{}, {"batch_transformations": [lambda batch, seeds: batch]}])
def test_wide_frames_keep_their_labels_through_many_blocks_and_pieces(more):
    # Batches take about 1 MB, so a piece has a few of them. Every value is its frame's number.
    numbers = np.arange(3000, dtype=np.float32).reshape(10, 300)
    datasets = [
        {
            "data_name": "wide",
            "arrays": list(numbers[..., None].repeat(401, 2)),
            "stack_frames": [5, 5],
        },
        {"data_name": "narrow", "arrays": list(numbers), "stack_frames": [0, 1]},
        {"data_name": "label", "arrays": list(numbers)},
    ]
    hparams = {
        "datasets": [{"data_type": "array", **dataset} for dataset in datasets],
        "batching": {"type": "frames", "randomization_window": 700},
        "batch_size": 61,
        "seed": 0,
    }
    data = tfseq.MultiAlignedData(hparams | more)
    for batches in (data.epoch(0).as_numpy_iterator(), data.batches(0)):
        labels = []
        for batch in batches:
            label = batch["label_values"][:, None]
            first = label // 300 * 300
            window = np.clip(label + np.arange(-5, 6), first, first + 299)
            assert np.array_equal(batch["wide_values"], window.repeat(401, 1))
            assert np.array_equal(batch["narrow_values"], window[:, 5:7])
            labels += label[:, 0].tolist()
        assert sorted(labels) == list(range(3000))
