import numpy as np
import pytest
import soundfile
import tensorflow as tf
from helpers import flat, sequences, write

import tfseq

RNG = np.random.default_rng(0)
WAVES = [RNG.uniform(-0.5, 0.5, n).astype("f4") for n in (1000, 199, 200, 279, 280, 2500)]
FEATURES = [RNG.normal(3, 2, (n, 12)).astype("f4") for n in (50, 1, 0, 7, 120)]


def step(name, **kwargs):
    return {"type": name, "kwargs": kwargs}


@pytest.fixture(autouse=True)
def _autograph_does_not_warn(monkeypatch):
    """It warns of syntax that it cannot convert, such as `:=`."""
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")


def build(arrays, *transformations, dataset=None, **top):
    datasets = [{"data_type": "array", "arrays": arrays, **(dataset or {})}]
    hparams = {"datasets": datasets, "batch_transformations": transformations}
    return tfseq.MultiAlignedData(hparams | {"shuffle": False, "seed": 0} | top)


def numpy_log_mel(wave, rate, bins, window, hop, size, low, high):
    def mel(hertz):
        return 2595 * np.log10(1 + hertz / 700)

    edges, mels = np.linspace(mel(low), mel(high), bins + 2), mel(np.arange(size) * rate / size)
    filters = [np.interp(mels, edges[i : i + 3], [0, 1, 0]) for i in range(bins)]
    hann = np.sin(np.pi * np.arange(window) / window) ** 2
    frames = [wave[i : i + window] * hann for i in range(0, len(wave) - window + 1, hop)]
    power = np.abs(np.fft.fft(np.reshape(frames, (-1, window)), size)) ** 2
    return np.log(np.maximum(power @ np.transpose(filters), 1e-10))


@pytest.mark.parametrize("batch_size", [1, 6])
def test_log_mel_by_name_knows_the_sample_rate(batch_size):
    for number, wave in enumerate(WAVES):
        soundfile.write(f"{number}.wav", wave, 8000, "FLOAT")
    hparams = f"""
        type: MultiAlignedData
        datasets: [{{data_type: audio, data_name: x, files: "*.wav", pad_value: .nan}}]
        batch_transformations: [{{type: log_mel, kwargs: {{num_bins: 23}}}}]
        outputs: [x_values, x_length, x_mask, x_positions]
        batch_size: {batch_size}
        shuffle: false
    """
    data = tfseq.build(write("h.yaml", hparams))
    assert data.report().dropped_names == {"datasets[0].min_seq_length": ["1"]}
    for found, wave in zip(sequences(data, "x"), [WAVES[0], *WAVES[2:]], strict=True):
        wanted = numpy_log_mel(wave, 8000, 23, 200, 80, 256, 20, 4000)
        np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert data.dataset.element_spec["x_values"].shape.as_list() == [None, None, 23]
    for batch in data.batches():
        steps = np.arange(batch["x_length"].max())
        assert np.array_equal(batch["x_mask"], steps < batch["x_length"][:, None])
        assert np.array_equal(batch["x_positions"], steps * batch["x_mask"])
        assert not batch["x_values"][~batch["x_mask"]].any()
    with pytest.raises(tfseq.HParamsError, match="is not the dataset's 8000 Hz"):
        tfseq.build(write("h.yaml", hparams.replace("num_bins", "sample_rate")))


@pytest.mark.parametrize(("least", "frames"), [(0, [0, 1, 2]), (100, [1, 2]), (250, [2])])
def test_only_a_min_seq_length_of_0_keeps_clips_with_no_frame(least, frames):
    entry = step("log_mel", sample_rate=8000, num_bins=20)
    data = build([WAVES[1], WAVES[2], WAVES[4]], entry, dataset={"min_seq_length": least})
    assert flat(data.batches(), "length") == frames


@pytest.mark.parametrize(("bins", "fft_size"), [(80, 512), (128, 1024)])
def test_log_mel_takes_a_larger_fft_only_if_a_filter_would_be_empty(bins, fft_size):
    batch = {"values": tf.constant(WAVES[0][None]), "length": tf.constant([1000])}
    [found] = tfseq.log_mel(batch, None, 16000, bins)["values"]
    wanted = numpy_log_mel(WAVES[0], 16000, bins, 400, 160, fft_size, 20, 8000)
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_reset_and_segment_ids_count_frames_after_log_mel():
    def own_step(batch, seeds):
        return tfseq.normalize_features(batch, seeds)

    steps = [step("log_mel", sample_rate=8000, num_bins=20), own_step]
    [batch] = build([WAVES[2], WAVES[4]], *steps, outputs=["reset", "segment_ids"]).batches()
    assert batch["reset"].tolist() == [[True, False], [True, False]]
    assert batch["segment_ids"].tolist() == [[1, 0], [1, 1]]
    with pytest.raises(ValueError, match="rows are shared"):
        build(FEATURES, own_step, batching={"type": "slots"}).epoch(0)


def test_log_mel_called_directly_with_options_in_float64():
    waves = np.stack([WAVES[0], np.zeros(1000)])
    batch = {"values": tf.constant(waves), "length": tf.constant([1000, 1000])}
    options = {"num_bins": 10, "window_ms": 25, "step_ms": 5, "low_hz": 100, "high_hz": 7000}
    found = tfseq.log_mel(batch, None, 22050, **options)["values"]
    wanted = [numpy_log_mel(wave, 22050, 10, 551, 110, 1024, 100, 7000) for wave in waves]
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("variance", [True, False])
@pytest.mark.parametrize("arrays", [FEATURES, WAVES], ids=["features", "waves"])
def test_normalize_features(arrays, variance):
    data = build(arrays, step("normalize_features", variance=variance), dataset={"pad_value": 99})
    for found, x in zip(sequences(data), arrays, strict=True):
        if len(x):
            wanted = (x - x.mean(0)) / (np.maximum(x.std(0), 1e-5) if variance else 1)
            np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert np.all(np.array(flat(data.batches(), "values")[3][-1]) == 99)


@pytest.mark.parametrize("batching", ["examples", "frames", "slots"])
def test_a_corpuss_statistics_suit_every_batching(batching):
    mean, std = np.arange(12), np.arange(1, 13)
    top = {"batching": {"type": batching}, "batch_size": 3}
    found = build(FEATURES, step("normalize_features", mean=mean, std=list(std)), **top)
    wanted = build([(x - mean) / std for x in FEATURES], **top)
    for batch, expected in zip(found.batches(), wanted.batches(), strict=True):
        np.testing.assert_allclose(batch["values"], expected["values"], atol=1e-5)


def test_a_corpuss_statistics_reach_all_of_a_frame_with_two_axes():
    frames, mean = RNG.normal(size=(5, 3, 2)).astype("f4"), [10, 20]
    data = build([frames], step("normalize_features", mean=mean), batching={"type": "frames"})
    np.testing.assert_allclose(flat(data.batches(), "values"), frames - mean, atol=1e-5)
    assert "mask" not in data.list_items()


def test_spec_augment_draws_one_band_and_one_run_evenly():
    options = {"frequency_masks": 1, "max_frequency_width": 3, "time_masks": 1, "max_time_width": 4}
    arrays = [np.ones((n, 6), "f4") for n in (10, 30) * 1500]
    data = build(arrays, step("spec_augment", **options), dataset={"pad_value": 7}, batch_size=3000)
    [values] = [batch["values"] for batch in data.batches()]
    assert (values[::2, 10:] == 7).all()
    for is_zero, longest in ((values[::2, :10] == 0, 2), (values[1::2] == 0, 4)):
        in_band, in_run = is_zero.all(axis=1), is_zero.all(axis=2)
        assert np.array_equal(is_zero, in_band[:, None, :] | in_run[:, :, None])
        for masks, widest in ((in_band, 3), (in_run, longest)):
            size, widths = masks.shape[1], range(1, widest + 1)
            assert np.abs(np.diff(masks.astype(int), prepend=0, append=0)).sum(1).max() == 2
            shares = np.bincount(masks.sum(1)) / len(masks)
            np.testing.assert_allclose(shares, [1 / (widest + 1)] * (widest + 1), atol=0.04)
            covers = [
                np.convolve(np.ones(size - w + 1), np.ones(w)) / (size - w + 1) for w in widths
            ]
            np.testing.assert_allclose(masks.mean(0), sum(covers) / (widest + 1), atol=0.04)


def test_time_warp_moves_one_frame_and_stretches_both_sides():
    ramps = [np.arange(n, dtype="f4")[:, None] for n in (0, 1, 8, *[9, 20] * 60)]
    data = build(ramps, step("spec_augment", frequency_masks=0, time_masks=0, max_time_warp=3))
    shifts = set()
    for found in (x[:, 0] for x in sequences(data)):
        time, last = np.arange(len(found)), len(found) - 1
        if last < 8:
            assert np.array_equal(found, time)
            continue
        [shift] = {
            shift
            for origin in range(4, last - 3)
            for shift in range(-3, 4)
            if np.allclose(found, np.interp(time, [0, origin + shift, last], [0, origin, last]))
        }
        shifts.add(shift)
    assert shifts == set(range(-3, 4))


def test_a_row_depends_on_its_seed_but_not_on_its_padding_or_batch():
    steps = [
        step("log_mel", sample_rate=8000, num_bins=20),
        "tfseq.normalize_features",
        step("spec_augment", max_frequency_width=5, max_time_warp=2),
    ]
    data = build(WAVES, *steps, batch_size=6)
    wide = {"max_seq_length": 4000, "pad_to_max_seq_length": True, "pad_value": np.nan}
    padded = build(WAVES, *steps, dataset=wide, batch_size=6)
    assert padded.dataset.element_spec["values"].shape[1:] == [48, 20]
    whole = np.concatenate(sequences(data))
    np.testing.assert_allclose(np.concatenate(sequences(padded)), whole, atol=1e-4)
    [share], [later] = data.batches(shard=(0, 2)), data.batches(1)
    np.testing.assert_allclose(share["values"][0, :11], whole[:11], atol=1e-4)
    assert not np.allclose(later["values"][0, :11], whole[:11], atol=0.1)


@pytest.mark.parametrize(
    "batching",
    [
        {"type": "frames"},
        {"type": "slots"},
        *({"type": t, "length": 200} for t in ("packed", "bptt")),
    ],
    ids=lambda batching: batching["type"],
)
def test_shared_rows_are_refused(batching):
    for entry in (step("log_mel", sample_rate=8000), "normalize_features", "spec_augment"):
        with pytest.raises(ValueError, match=r"rows are shared|'batching.type' is 'frames'"):
            build(FEATURES, entry, batching=batching)


@pytest.mark.parametrize(
    ("arrays", "entry", "message"),
    [
        (WAVES, "log_mel", "missing a required argument: 'sample_rate'"),
        (WAVES, step("log_mel", sample_rate=8000, num_bins=200), "a bin is empty"),
        (WAVES, step("log_mel", sample_rate=8000, high_hz=4001), "high_hz <= 4000"),
        (WAVES, step("log_mel", sample_rate=8000, step_ms=0.01), "'log_mel.step_ms' must be"),
        (FEATURES, step("log_mel", sample_rate=8000), "needs one channel of samples"),
        (WAVES, "spec_augment", r"needs features, as \[rows, frames, features\]"),
        (FEATURES, step("spec_augment", time_masks=-1), "time_masks' must be"),
        (FEATURES, step("spec_augment", max_time_fraction=2), "from 0 to 1"),
        (FEATURES, step("spec_augment", data_name="y"), "there is no 'y'"),
        (FEATURES, step("normalize_features", mean=[0]), "12 finite numbers"),
        (FEATURES, step("normalize_features", mean=[0] * 12, std=[0] * 12), "above 0"),
        (FEATURES, step("normalize_features", std=[1] * 12), "needs 'mean'"),
        ([[1, 2]], "normalize_features", "needs dense float32 or float64"),
    ],
)
def test_bad_entries(arrays, entry, message):
    with pytest.raises(ValueError, match=message):
        build(arrays, entry).epoch(0)


def test_predict_cuts_outputs_to_the_frames_of_log_mel():
    waves = [WAVES[i] for i in (0, 2, 4, 5)]
    data = build(waves, step("log_mel", sample_rate=8000, num_bins=20), batch_size=3)
    for found, wave in zip(data.predict(lambda x: x, "values", steps_of=""), waves, strict=True):
        expected = numpy_log_mel(wave, 8000, 20, 200, 80, 256, 20, 4000)
        np.testing.assert_allclose(found, expected, atol=1e-2)
    with pytest.raises(ValueError, match="it should begin with"):
        data.predict(lambda x: x[:, ::2], "values", steps_of="")
