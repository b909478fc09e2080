"""`speed_factors` and crops, which each epoch draws in the plan."""

import pickle

import numpy as np
import pytest
import soundfile
from helpers import column, flat, framed, sequences, text, write

import tfseq

RATE, PITCH = 8000, 400
LENGTHS = [990 + 99 * (i % 7) for i in range(16)]
SPEEDS = [0.9, 1.0, 1.1]
KEYS = ["example_id", "values", "length", "start"]


def tone(times):
    return 0.5 * np.sin(2 * np.pi * PITCH * times / RATE)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    for i, length in enumerate(LENGTHS):
        soundfile.write(folder / f"{i:02}.wav", tone(np.arange(length)), RATE, "FLOAT")
    return {
        "data_type": "audio",
        "files": sorted(map(str, folder.iterdir())),
        "speed_factors": SPEEDS,
    }


def build(*datasets, **top):
    return tfseq.MultiAlignedData({"datasets": list(datasets), "seed": 3, "outputs": KEYS, **top})


def lengths_of(data, epoch=0):
    """By example."""
    batches = list(data.batches(epoch))
    return np.array(flat(batches, "length"))[np.argsort(flat(batches))]


def test_each_epoch_plays_each_utterance_once_at_a_drawn_speed(tones):
    data = build(tones, batch_size=5)
    drawn = [np.round(LENGTHS / lengths_of(data, epoch), 2) for epoch in range(3)]
    assert set(np.ravel(drawn)) == set(SPEEDS)
    assert not np.array_equal(drawn[0], drawn[1])
    for i, row in zip(flat(data.batches()), sequences(data), strict=True):
        assert len(row) == round(LENGTHS[i] / drawn[0][i])
        expected = tone(np.arange(len(row)) * drawn[0][i])  # the pitch changes with the tempo
        np.testing.assert_allclose(row[150:-150], expected[150:-150], atol=1e-3)
    report = data.report()
    assert (report.kept, report.cut, report.dropped) == (16, {}, {})
    assert report.datasets[""].tokens == lengths_of(data).sum()


def silences(lengths):
    """A dataset with these lengths, of which only the first recording is ever opened."""
    soundfile.write("a.wav", np.zeros(lengths[0]), RATE)
    write("b.wav", "never opened")
    rows = [f"{'b' if i else 'a'}.wav,{length / RATE}" for i, length in enumerate(lengths)]
    manifest = {"files": write("m.csv", ["p,d", *rows]), "column": "p", "duration_column": "d"}
    return {"data_type": "audio", "speed_factors": SPEEDS, **manifest}


@pytest.mark.parametrize(
    "top",
    [
        {"batching": {"type": "tokens", "max_tokens": 100_000}},
        {"batching": {"type": "tokens", "max_tokens": 100_000, "num_shapes": 3}},
        {"bucket_boundaries": [3000, 6000], "bucket_batch_sizes": [40, 20, 10]},
    ],
)
def test_the_bound_on_an_epochs_batches_is_close(top):
    data = build(silences(np.random.default_rng(0).integers(1000, 9000, 1000)), **top)
    counts = [data.num_batches(epoch) for epoch in range(20)]
    assert max(counts) <= data.route.most_batches() <= 1.25 * min(counts)


def test_the_bound_allows_for_a_short_batch_in_each_window(monkeypatch):
    monkeypatch.setattr("tfseq.plan.order.shuffling._LEAST_WINDOW", 1)
    batching = {"type": "tokens", "max_tokens": 100_000}
    data = build(silences([1000] * 100), batching=batching, shuffle_buffer_size=10)
    assert 10 == data.num_batches() <= data.route.most_batches()


@pytest.mark.parametrize(
    ("options", "top"),
    [
        ({}, {}),
        ({"oversized": "error"}, {"shuffle_buffer_size": 5}),
        ({"num_shapes": 2}, {}),
        ({}, {"seq_ordering": "sorted"}),
    ],
)
@pytest.mark.parametrize("budget", [1600, 4400])  # the longest has 1584 samples, and 1760 at 0.9
def test_budgets_hold_and_a_resume_and_shards_give_the_same(tones, budget, options, top):
    batching = {"type": "tokens", "max_tokens": budget, **options}
    data = build(tones, batching=batching, **top)
    whole = list(data.batches(1))
    assert len(whole) == data.num_batches(1) <= data.route.most_batches()
    assert max(batch["values"].size for batch in whole) <= budget
    assert sorted(i for i in flat(whole) if i >= 0) == list(range(16))
    other = pickle.loads(pickle.dumps(data))
    shares = [list(other.batches(1, start=3, shard=(worker, 2))) for worker in range(2)]
    for batch, *parts in zip(whole[3:], *shares, strict=True):
        joined = np.concatenate([part["values"] for part in parts])
        np.testing.assert_array_equal(joined[: len(batch["values"])], batch["values"])


def test_buckets_go_by_the_drawn_length(tones):
    data = build(tones, bucket_boundaries=[1200], batch_size=4)
    for lengths in column(data.batches(), "length"):
        assert max(lengths) < 1200 or min(lengths) >= 1200


def test_a_speed_that_would_break_a_limit_is_not_used(tones):
    limits = {"min_seq_length": 990, "max_seq_length": 1584, "length_filter_mode": "discard"}
    for factor in (0.9, 1.1):
        changed = np.round(np.divide(LENGTHS, factor))
        expected = np.where((changed < 990) | (changed > 1584), LENGTHS, changed)
        data = build(tones | limits | {"speed_factors": [factor]})
        assert lengths_of(data).tolist() == expected.tolist()


def test_what_is_stretched_past_a_truncation_is_cut_and_counted(tones):
    limits = {"speed_factors": [0.9], "max_seq_length": 1300, "pad_to_max_seq_length": True}
    data = build(tones | limits)
    stretched = np.round(np.divide(LENGTHS, 0.9))
    assert lengths_of(data).tolist() == np.minimum(stretched, 1300).tolist()
    assert data.report().cut == {"datasets[0].max_seq_length": (stretched > 1300).sum()}


def test_a_crop_is_taken_from_the_changed_speed_and_aligned_audio_follows(tones):
    target = tones | {"data_name": "clean", "speed_factors": None, "aligned_with": "noisy"}
    noisy = tones | {"data_name": "noisy"}
    whole = sequences(build(noisy, shuffle=False, outputs=None), "noisy")
    keys = ["noisy_values", "noisy_start", "clean_values"]
    data = build(noisy | {"crop_seconds": 0.1}, target, shuffle=False, outputs=keys)
    [batch] = data.batches()
    expected = [row[start:][:800] for row, start in zip(whole, batch["noisy_start"], strict=True)]
    np.testing.assert_array_equal(batch["noisy_values"], expected)
    np.testing.assert_array_equal(batch["clean_values"], expected)
    assert data.report().cut == {"datasets[0].crop_seconds": 16}


def test_crops_start_anywhere_and_short_examples_stay_whole():
    data = framed([6, 3], {"crop_length": 4}, shuffle=False)
    epochs = [data.batches(epoch)[0]["values"].tolist() for epoch in range(20)]
    assert {tuple(long) for long, _ in epochs} == {
        tuple(range(first, first + 4)) for first in (1000, 1001, 1002)
    }
    assert {tuple(short) for _, short in epochs} == {(2000, 2001, 2002, 0)}
    assert data.report().cut == {"datasets[0].crop_length": 1}


def test_frame_labels_and_repeated_values_get_the_crop_of_their_features():
    steps = write("steps.txt", [f"u{n} " + " ".join(map(str, range(n))) for n in (9, 30, 20)])
    kaldi = {"data_type": "kaldi", "files": steps, "file_format": "text_int", "frame_aligned": True}
    voices = {"data_type": "array", "arrays": [[1.0], [2.0], [3.0]], "repeat_over": "x"}
    features = kaldi | {"data_name": "x", "step_ms": 10, "crop_seconds": 0.05}
    data = build(features, kaldi | {"data_name": "y"}, voices, shuffle=False, outputs=None)
    [batch] = data.batches()
    assert batch["x_values"][:, 0].any()
    assert batch["y_values"].tolist() == batch["x_values"].tolist()
    assert batch["values"][..., 0].tolist() == [[1] * 5, [2] * 5, [3] * 5]


def test_evaluation_and_the_encoder_change_nothing(tones):
    varied = tones | {"crop_length": 500}
    assert lengths_of(build(varied, training=False)).tolist() == LENGTHS
    assert build(varied).encoder(["length"])(text=[tone(np.arange(900))])["length"] == [900]


def test_a_mixture_of_batches_draws_and_one_of_examples_is_refused(tones):
    member = {"type": "MultiAlignedData", "datasets": [tones | {"speed_factors": [2]}]}
    mixed = {"builders": [member, member], "seed": 1}
    assert max(flat(tfseq.MixedData(mixed).batches(), "length")) == max(LENGTHS) / 2
    with pytest.raises(tfseq.HParamsError, match=r"builders\[0\].datasets\[0\].speed_factors"):
        tfseq.MixedData(mixed | {"mix": "examples"})


def test_other_datasets_must_still_fit(tones):
    speech, words = tones | {"data_name": "speech"}, text(["a b"] * 16)
    labels = {"data_type": "array", "arrays": [np.zeros(n, int) for n in LENGTHS]}
    cropped = speech | {"crop_length": 100}
    for datasets in [(speech, words), (cropped, words | {"aligned_with": False})]:
        assert flat(build(*datasets, outputs=None).batches(), "length") == [4] * 16
    for datasets, message in [
        ((cropped, words), "no longer fit.*aligned_with"),
        ((speech, labels), "no longer fit.*aligned_with"),
        ((speech, labels | {"aligned_with": "speech"}), "cannot be resampled"),
        ((speech, tones | {"speed_factors": [1.2]}), "one speed and one crop"),
    ]:
        with pytest.raises(tfseq.HParamsError, match=message):
            build(*datasets, outputs=None)


@pytest.mark.parametrize(
    ("dataset", "top", "message"),
    [
        *(
            ({"speed_factors": bad}, {}, "numbers from 0.5 to 2")
            for bad in (1.1, [], [90, 110], ["0.9"], [True], [float("nan")])
        ),
        ({"stack_frames": [1, 1]}, {}, "stack_frames.*speed_factors"),
        ({"crop_seconds": 0}, {}, "crop_seconds.*one step"),
        ({"crop_seconds": 1, "crop_length": 5}, {}, "crop_length.*crop_seconds"),
        ({"crop_length": 5, "max_seq_length": 5}, {}, "truncates first"),
        ({}, {"chunking": 100}, "speed_factors.*chunking"),
        ({}, {"batching": {"type": "packed", "length": 4000}}, "speed_factors.*packed"),
    ],
)
def test_refusals(tones, dataset, top, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build(tones | dataset, **top)
