"""`shuffle_chunks`, and the warning where a shuffle needs it."""

import pickle
import warnings

import pytest
from helpers import column, flat, framed

import tfseq

CHUNKS = {"chunking": "11:10", "min_chunk_size": 1}
SPLIT = {"batching": {"type": "packed", "length": 10, "split": True}}
BOTH = pytest.mark.parametrize("cutting", [CHUNKS, SPLIT], ids=["chunks", "split"])
FIRSTS = list(range(1000, 1400, 10))


def firsts(data, epoch=0):
    return [row[0] for row in flat(data.batches(epoch), "values")]


@BOTH
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [{}, {"seq_ordering": "random"}])
def test_one_stream_comes_in_a_new_order_every_epoch(cutting, order):
    data = framed([400], batch_size=4, shuffle_chunks=True, **cutting, **order)
    first, second = firsts(data, 0), firsts(data, 1)
    assert sorted(first) == sorted(second) == FIRSTS
    assert FIRSTS != first != second


@BOTH
def test_a_short_batch_drops_other_steps_every_epoch(cutting):
    top = {"batch_size": 7, "allow_smaller_final_batch": False, "shuffle_chunks": True}
    data = framed([400], **top, **cutting)
    assert [len(firsts(data, epoch)) for epoch in range(2)] == [35, 35]
    assert {step for epoch in range(6) for step in firsts(data, epoch)} == set(FIRSTS)
    assert data.report().cut == {"allow_smaller_final_batch": 1}


def test_filler_rows_stay_at_the_end():
    data = framed([95], batch_size=4, shuffle_chunks=True, **SPLIT)
    assert column(data.batches(), "length")[-1][2:] == [0, 0]


def test_epochs_divide_the_chunks_of_one_stream():
    data = framed([400], shuffle_chunks=True, partition_epoch=4, **CHUNKS)
    parts = [firsts(data, epoch) for epoch in range(4)]
    assert [len(part) for part in parts] == [10] * 4
    assert sorted(step for part in parts for step in part) == FIRSTS


@BOTH
def test_a_shuffle_of_long_examples_warns_once_and_keeps_its_order(cutting):
    with pytest.warns(UserWarning, match="as many as 40 .*'shuffle_chunks'") as given:
        data = framed([400], batch_size=4, **cutting)
    assert len(given) == len(data.report().warnings) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert firsts(pickle.loads(pickle.dumps(data))) == FIRSTS
        data.route.reseed(5)
        data.route.in_file_order()


@BOTH
@pytest.mark.filterwarnings("error")
def test_no_warning_where_the_order_is_meant_or_batches_mix_examples(cutting):
    for lengths, top in [
        ([400], {"shuffle": False}),
        ([400], {"seq_ordering": "random"}),
        ([60] * 20 + [400], {}),
    ]:
        assert framed(lengths, batch_size=8, **cutting, **top).report().warnings == []


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ({}, "needs 'chunking'"),
        ({"batching": {"type": "bptt", "length": 4}}, "needs 'chunking'"),
        ({**CHUNKS, "shuffle": False}, "needs 'shuffle'"),
        ({**SPLIT, "seq_ordering": "sorted"}, "needs 'shuffle'"),
        ({**CHUNKS, "batching": {"type": "espnet_sorted"}}, "espnet_sorted"),
        ({**CHUNKS, "shuffle_frames_of_nseqs": 2}, "shuffle_frames_of_nseqs"),
        ({**SPLIT, "shuffle_buffer_size": 2}, "shuffle_buffer_size"),
    ],
)
def test_it_is_refused_where_it_has_no_meaning(top, message):
    with pytest.raises(tfseq.HParamsError, match=message) as error:
        framed([40], shuffle_chunks=True, **top)
    assert "'shuffle_chunks'" in str(error.value)
