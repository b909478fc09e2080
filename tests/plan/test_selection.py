import pytest
from helpers import flat, framed, of_lengths, text, write

import tfseq


@pytest.mark.parametrize(
    "route", ["planned", pytest.param("streamed", marks=pytest.mark.tensorflow)]
)
def test_minimum_length_and_ratio(route):
    data = tfseq.PairedTextData(
        {
            "source_dataset": text(of_lengths([0, 1, 10, 11, 3, 2]), name="s", min_seq_length=1),
            "target_dataset": text(of_lengths([0, 0, 8, 8, 7, 4]), name="t"),
            "length_ratio": {"min": 0.5, "max": 1.1},  # with markers: 1, 1.1, 1.2, 0.44 and 0.5
            "outputs": ["example_id"],
            "shuffle": False,
            "route": route,
        }
    )
    assert flat(data.dataset if route == "streamed" else data.batches()) == [1, 2, 5]
    assert data.report().dropped == {"source_dataset.min_seq_length": 1, "length_ratio": 2}


def test_a_ratio_keeps_ctc_targets_feasible():
    lengths = {"labels": [2, 3, 0], "audio": [4, 5, 0]}
    data = framed(
        lengths, length_ratio={"of": "audio", "to": "labels", "min": 2}, outputs=["example_id"]
    )
    assert sorted(flat(data.batches())) == [0, 2]


def test_the_sorted_sampler_alone():
    sampler = tfseq.SortedBatchSampler(2, write("s", "\ufeffa 3,80\r\nb\t9,80\r\nc 1,80\r\nd 5,80"))
    assert (len(sampler), list(sampler)) == (2, [("a", "c"), ("b", "d")])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a 1", "a 2"], "line 2: the id 'a' repeats line 1"),
        (["a 1", "", "b 1"], "line 2: '' is not like"),
        (["a 412 80"], "line 1: .* is not like"),
        (["a 1.5"], "line 1"),
        (["a 1,"], "line 1"),
    ],
)
def test_bad_shape_files(lines, message):
    with pytest.raises(ValueError, match=f"s, {message}"):
        tfseq.SortedBatchSampler(2, write("s", lines))
