"""Which dataset's length the buckets and the orderings follow."""

import json

import numpy as np
import pytest
from helpers import ROOT, column, flat, of_lengths, text

import tfseq

FRAMES, WORDS = [10, 500, 20, 400], [4, 3, 2, 1]


def speech(**top):
    """The transcripts come first, and grow shorter whatever the frames do."""
    features = {"data_type": "array", "arrays": [np.ones((n, 2)) for n in FRAMES]}
    datasets = [text(of_lengths(WORDS), data_name="words"), features | {"data_name": "frames"}]
    usual = {"datasets": datasets, "shuffle": False, "outputs": ["example_id"], "seed": 0}
    return tfseq.MultiAlignedData(usual | top)


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"bucket_boundaries": [100]}, [[0, 2], [1, 3]]),
        ({"bucket_boundaries": [5], "length_by": "words"}, [[2, 3], [0, 1]]),
        ({"seq_ordering": "sorted"}, [[0, 2, 3, 1]]),
        ({"seq_ordering": "laplace:1"}, [[0, 2, 3, 1]]),
        ({"seq_ordering": "sorted", "length_by": "words"}, [[3, 2, 1, 0]]),
    ],
)
def test_frames_win_over_text_unless_length_by_chooses(top, expected):
    assert column(speech(**top).batches()) == expected


def test_length_by_picks_one_side_of_a_pair():
    sides = {
        "source_dataset": text(of_lengths([1, 3, 2]), name="source"),
        "target_dataset": text(of_lengths([9, 7, 8]), name="target"),
    }
    top = {"seq_ordering": "sorted", "outputs": ["example_id"]}
    assert flat(tfseq.PairedTextData(sides | top).batches()) == [1, 2, 0]
    assert flat(tfseq.PairedTextData(sides | top | {"length_by": "source"}).batches()) == [0, 2, 1]


def test_length_by_must_name_a_dataset_with_lengths():
    with pytest.raises(tfseq.HParamsError, match="'length_by' must be one of 'words', 'frames'"):
        speech(length_by="frame")


@pytest.mark.tensorflow
def test_a_position_from_when_the_text_decided_opens_with_length_by():
    state = json.loads((ROOT / "tests/fixtures/position-1-by-text.json").read_text())
    top = {"seq_ordering": "sorted", "batch_size": 1}
    with pytest.raises(tfseq.HParamsError, match=r"'length_by'.*set it to the first text dataset"):
        tfseq.DataIterator(speech(**top)).load_state_dict(state)
    iterator = tfseq.DataIterator(speech(**top, length_by="words"))
    iterator.load_state_dict(state)
    assert flat(iterator) == [2, 1, 0]
