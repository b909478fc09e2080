import itertools
import random

import numpy as np
import pytest
from helpers import column, flat, framed

LENGTHS = [random.Random(i).randrange(1, 40) for i in range(50)]


def ordered(seq_ordering, **top):
    return framed(LENGTHS, seq_ordering=seq_ordering, outputs=["example_id"], **top)


def in_bins(order, count):
    bounds = [i * len(order) // count for i in range(count + 1)]
    return [[LENGTHS[i] for i in order[a:b]] for a, b in itertools.pairwise(bounds)]


@pytest.mark.parametrize(
    "kind", ["random", "laplace:3", "sort_bin_shuffle:5", "sort_bin_shuffle_x2:.10", "laplace:99"]
)
def test_a_draw_is_a_permutation_that_lasts_k_passes(kind):
    data = ordered(f"{kind}:2")
    orders = [flat(data.batches(n)) for n in range(3)]
    assert sorted(orders[0]) == sorted(orders[2]) == list(range(50))
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize(("kind", "count"), [("laplace", 2), ("laplace:4", 4), ("laplace:.9", 5)])
def test_laplace_rises_and_falls(kind, count):
    for number, lengths in enumerate(in_bins(flat(ordered(kind).batches(0)), count)):
        assert lengths == sorted(lengths, reverse=number % 2 == 1)
        assert max(lengths) - min(lengths) > 15, "a bin takes examples of any length"


def test_sort_bin_shuffle_plays_runs_of_the_sorted_list():
    plain, mixed = (
        in_bins(flat(ordered(f"sort_bin_shuffle{x}:5").batches(0)), 5) for x in ("", "_x2")
    )
    runs = np.reshape(sorted(LENGTHS), (5, 10)).tolist()
    assert plain != sorted(plain) == runs == sorted(map(sorted, mixed))
    assert sorted(mixed) != runs


def test_sampling_repeats_and_reports_the_rest():
    data = ordered("random_sample")
    order = flat(data.batches(0))
    assert (
        len(order)
        == 50
        > len(set(order))
        == data.report().kept
        == 50 - data.report().in_other_epochs
    )


@pytest.mark.parametrize(("every", "order"), [(2, [0, 2, 1, 3, 4]), (9, [0, 1, 2, 3, 4])])
def test_every_n_loses_nothing(every, order):
    data = framed([1] * 5, seq_ordering=f"default_every_n:{every}", outputs=["example_id"])
    assert flat(data.batches()) == order


@pytest.mark.tensorflow
def test_parts_join_to_the_whole_pass_and_repeats_keep_the_order():
    whole, parts = (
        ordered("random"),
        ordered("random", partition_epoch=3, num_epochs=3, batch_size=10),
    )
    assert [len(batch) for batch in column(parts.dataset)] == [10, 7, 10, 7, 10, 6]
    assert flat(parts.dataset) == flat(whole.batches(1))
    assert (parts.report().kept, parts.report().in_other_epochs) == (17, 33)
    assert flat(ordered("random", repeat_epoch=2).batches(1)) == flat(whole.batches(1)) * 2


@pytest.mark.keras3
@pytest.mark.tensorflow
def test_keras_passes_over_empty_parts():
    data = framed([1, 1], partition_epoch=3, shuffle=False)
    view = data.for_keras({"example_id": "example_id"}, "length")
    assert [flat(x for x, _ in view) for _ in range(4)] == [[0], [1], [0], [1]]


def test_lost_frames_show_in_the_report():
    report = framed([0, 4, 5, 8], chunking=4, min_chunk_size=1).report()
    assert (report.dropped, report.cut) == ({"chunking": 1}, {"chunking": 1})
    assert framed([2, 3, 6], chunking="2:4").report().cut == {"chunking": 2}


def test_frames_are_traded_within_groups_of_the_ordered_examples():
    lengths = [29, 24, 26, 31, 28]  # so long that no row stays unmixed by chance
    data = framed(
        lengths, seq_ordering="reverse", shuffle_frames_of_nseqs=2, outputs=["values", "example_id"]
    )
    rows = [
        [value // 1000 - 1 for value in row if value] for row in flat(data.batches(0), "values")
    ]
    assert list(map(len, rows)) == lengths[::-1]
    assert list(map(set, rows)) == [{3, 4}, {3, 4}, {1, 2}, {1, 2}, {0}]
    assert [[i for i in row if i >= 0] for row in flat(data.batches(0))] == rows
