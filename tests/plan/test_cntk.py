import random

import numpy as np
import pytest
from helpers import batches, column, flat, framed

import tfseq


def pictures(lengths, rows=2, epoch=0, **options):
    data = framed(lengths, batching=options, shuffle=False, **{"batch_size": rows} if rows else {})
    return [
        " / ".join("".join(".ABCDEFGH"[value // 1000] for value in row) for row in batch)
        for batch in column(data.batches(epoch), "values")
    ]


def test_whole_utterances():
    assert pictures([6, 2, 3, 5, 4], type="slots") == ["AAAAAA / BBCCC.", "EEEE. / DDDDD"]
    assert pictures([4, 1, 3, 2], type="slots") == ["AAAA / BCCC", ".. / DD"]
    assert pictures([2, 1, 3, 2], type="slots", length=5) == ["AACCC / BDD.."]


def test_truncated():
    assert pictures([6, 3, 2, 5], type="bptt", length=4) == [
        "AAAA / BBBC",
        "AADD / C...",
        "DDD. / ....",
    ]
    assert pictures([1, 4, 1, 1, 1], type="bptt", length=4) == ["ACDE / BBBB"]


def test_slots_per_epoch():
    found = [
        pictures([2] * 2, None, n, type="bptt", length=2, slots_per_epoch=[1, 2]) for n in range(3)
    ]
    assert found == [["AA", "BB"], ["AA / BB"], ["AA / BB"]]


@pytest.mark.tensorflow
def test_a_stateful_rnn_gives_what_it_gives_on_whole_sequences():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    sequences = [rng.normal(size=(n, 3)).astype(np.float32) for n in rng.integers(1, 20, 12)]
    rnn = tf.keras.layers.GRU(4, return_sequences=True)
    expected = [rnn(sequence[None])[0] for sequence in sequences]
    hparams = {"batching": {"type": "bptt", "length": 5}, "batch_size": 3, "seed": 0}
    outputs = ["values", "reset", "mask", "example_id", "segment_ids"]
    data = tfseq.MultiAlignedData(
        {"datasets": [{"data_type": "array", "arrays": sequences}], "outputs": outputs, **hparams}
    )
    state, found = tf.zeros((3, 4)), [[] for _ in sequences]
    for batch in data.batches(0):
        for t in range(5):
            state, _ = rnn.cell(
                tf.constant(batch["values"][:, t]), [state * ~batch["reset"][:, t, None]]
            )
            for row in np.flatnonzero(batch["mask"][:, t]):
                found[batch["example_id"][row, batch["segment_ids"][row, t] - 1]].append(state[row])
    for own, whole in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, whole, atol=1e-5)


def test_frames_carry_their_context_and_their_utterances_vector():
    datasets = [
        {"data_name": "x", "arrays": [[[2], [3], [4]], [[9]]], "stack_frames": [2, 1]},
        {"data_name": "label", "arrays": [[0, 1, 2], [3]]},
        {"data_name": "speaker", "arrays": [[5, 5], [6, 6]], "repeat_over": "x"},
    ]
    datasets = [{"data_type": "array", **dataset} for dataset in datasets]
    [batch] = batches(
        tfseq.MultiAlignedData({"datasets": datasets, "batching": {"type": "frames"}}).batches()
    )
    assert sorted(
        zip(batch["label_values"], batch["x_values"], batch["speaker_values"], strict=True)
    ) == [
        (0, [2, 2, 2, 3], [5, 5]),
        (1, [2, 2, 3, 4], [5, 5]),
        (2, [2, 3, 4, 4], [5, 5]),
        (3, [9, 9, 9, 9], [6, 6]),
    ]


def test_frames_are_mixed_across_the_corpus_in_a_pinned_order():
    data = framed([100] * 20, batching={"type": "frames"}, batch_size=100)
    assert all(len({v // 1000 for v in batch}) > 15 for batch in column(data.batches(0), "values"))
    pinned = [2002, 1000, 1002, 1001, 2003, 2000, 2001]
    assert flat(framed([3, 4], batching={"type": "frames"}).batches(2), "values") == pinned


@pytest.mark.tensorflow
def test_full_minibatches():
    hparams = {"batching": {"type": "frames"}, "batch_size": 4, "allow_smaller_final_batch": False}
    data = framed([5, 6], **hparams)
    assert (data.dataset.element_spec["values"].shape, data.num_batches()) == ([4], 2)
    assert data.report().dropped_frames == 3
    assert len(flat(framed([3], **hparams).dataset, "values")) == 3, "a whole corpus is kept"


@pytest.mark.tensorflow
def test_an_epoch_of_so_many_frames_runs_through_the_sweeps():
    sweeps = framed([4, 6], batching={"type": "frames"}, num_epochs=3)
    data = framed([4, 6], batching={"type": "frames", "epoch_size": 6}, batch_size=5, num_epochs=5)
    assert [len(batch) for batch in column(data.batches(1), "values")] == [4, 2]
    assert flat(data.dataset, "values") == flat(sweeps.dataset, "values")


def test_full_minibatches_lengthen_a_given_epoch():
    hparams = {"batch_size": 4, "allow_smaller_final_batch": False}
    data = framed([10], batching={"type": "frames", "epoch_size": 20}, **hparams)
    assert (len(flat(data.batches(0), "values")), data.report().dropped_frames) == (20, 4)


def test_an_utterance_belongs_to_the_epoch_of_its_first_frame():
    found = [pictures([4, 1, 5], 1, n, type="slots", epoch_size=6) for n in range(3)]
    assert found == [["AAAA", "B", "CCCCC"], ["AAAA"], ["B", "CCCCC"]]


@pytest.mark.parametrize("batching", [{"type": "frames"}, {"type": "bptt", "length": 10}])
def test_the_window_bounds_what_is_in_use_at_a_time(batching):
    lengths = [random.Random(i).randrange(5, 15) for i in range(400)]
    data = framed(lengths, batching=batching | {"randomization_window": 400}, batch_size=4)
    stream = [
        value // 1000 - 1
        for row in flat(data.batches(0), "values")
        for value in np.ravel(row)
        if value
    ]
    last = {example: place for place, example in enumerate(stream)}
    assert all(last[example] - place < 800 for place, example in enumerate(stream))
    assert len({example // 5 for example in stream[:380]}) < 25, (
        "blocks of neighbours stay together"
    )
    assert max(stream[:380]) > 200
