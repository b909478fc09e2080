"""Features are compared with those of kaldi-native-fbank and of transformers."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from helpers import ROOT, flat, sequences, write

import tfseq

RNG = np.random.default_rng(0)


def sound(samples):
    """A chirp in noise, off centre, as a 16-bit file would hold it."""
    chirp = 0.2 * np.sin(np.arange(samples) ** 2 / 9000)
    return (np.round((chirp + RNG.normal(0.01, 0.02, samples)) * 32768) / 32768).astype("f4")


WAVES = [sound(4000), sound(400), np.zeros(700, "f4"), sound(1359), sound(1360)]
FEATURES = [RNG.normal(3, 2, (n, 3)).astype("f4") for n in (11, 1, 0, 6, 2)]


def step(name, **kwargs):
    return {"type": name, "kwargs": kwargs}


def build(arrays, *transformations, dataset=None, **top):
    datasets = [{"data_type": "array", "arrays": arrays, "pad_value": np.nan, **(dataset or {})}]
    hparams = {"datasets": datasets, "batch_transformations": transformations}
    return tfseq.MultiAlignedData(hparams | {"shuffle": False} | top)


def kaldi_features(name, wave, sample_rate, num_bins, **given):
    knf = pytest.importorskip("kaldi_native_fbank")
    options = knf.MfccOptions() if name == "mfcc" else knf.FbankOptions()
    frames, mels = options.frame_opts, options.mel_opts
    frames.dither, frames.samp_freq, mels.num_bins = 0, sample_rate, num_bins
    places = {
        "window_ms": (frames, "frame_length_ms"),
        "step_ms": (frames, "frame_shift_ms"),
        "snip_edges": (frames, "snip_edges"),
        "low_hz": (mels, "low_freq"),
        "high_hz": (mels, "high_freq"),
        "lifter": (options, "cepstral_lifter"),
    }
    for key, value in given.items():
        setattr(*places.get(key, (options, key)), value)
    computer = (knf.OnlineMfcc if name == "mfcc" else knf.OnlineFbank)(options)
    computer.accept_waveform(sample_rate, (wave * 32768).tolist())
    computer.input_finished()
    return np.array([computer.get_frame(n) for n in range(computer.num_frames_ready)])


@pytest.mark.parametrize(
    ("name", "rate", "bins", "options"),
    [
        ("log_mel", 16000, 80, {}),
        ("log_mel", 16000, 40, {"snip_edges": False, "high_hz": -400, "use_energy": True}),
        ("log_mel", 11025, 23, {"window_ms": 20, "step_ms": 7, "low_hz": 64}),
        ("mfcc", 8000, 23, {}),
        ("mfcc", 16000, 40, {"num_ceps": 40, "use_energy": False, "lifter": 0}),
    ],
)
def test_kaldis_features(name, rate, bins, options):
    waves = WAVES if options.get("snip_edges", True) else [*WAVES, sound(80), sound(250)]
    wanted = [kaldi_features(name, wave, rate, bins, **options) for wave in waves]
    preset = {"preset": "kaldi"} if name == "log_mel" else {}
    data = build(waves, step(name, sample_rate=rate, num_bins=bins, **preset, **options))
    for found, expected in zip(sequences(data), wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bins", [80, 128])
def test_whispers_features(bins):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(bins)
    waves = [*WAVES[:4], sound(1), sound(480_000 if bins == 80 else 479_700)]
    wanted = extractor(waves, sampling_rate=16000, return_attention_mask=True, return_tensors="np")
    entry = step("log_mel", sample_rate=16000, preset="whisper", num_bins=bins)
    [batch] = build(waves, entry, outputs=["values", "mask"]).batches()
    found = batch["values"].transpose(0, 2, 1)
    np.testing.assert_allclose(found, wanted["input_features"], atol=1e-4, rtol=0)
    assert np.array_equal(batch["mask"], wanted["attention_mask"])


def test_whisper_refuses_more_than_30_seconds():
    waves = [WAVES[0], np.zeros(480_001, "f4")]
    entry = step("log_mel", sample_rate=16000, preset="whisper")
    with pytest.raises(tfseq.DataError, match=r"1 example.*480000 samples.*max_seq_length"):
        build(waves, entry)
    assert build(waves, entry, dataset={"max_seq_length": 480_000}).report().kept == 2
    assert build(waves, entry, chunking=480_000).num_batches() == 1
    batch = {"values": tf.constant(waves[1][None]), "length": tf.constant([480_001])}
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 480000 samples"):
        tfseq.log_mel(batch, None, 16000, preset="whisper")


@pytest.mark.parametrize(
    "steps",
    [
        [step("log_mel", sample_rate=16000, num_bins=23)],
        [step("log_mel", sample_rate=16000, preset="whisper")],
        [
            step("mfcc", sample_rate=16000, snip_edges=False),
            "add_deltas",
            step("stack_frames", left=2, right=1, stride=3),
        ],
    ],
    ids=["plain", "whisper", "kaldi"],
)
def test_no_bit_depends_on_the_batch_and_the_rules_give_the_lengths(steps):
    data = build([*WAVES, *WAVES[:2]], *steps, batch_size=6)
    found = sequences(data)
    assert np.array_equal(found[0], found[5])
    assert np.array_equal(found[1], found[6])  # the second has no padding, and no other row
    lengths = np.array([len(wave) for wave in WAVES])
    for each in data.route.transformations:
        lengths = each.length_rule(lengths) if each.length_rule else lengths
    assert [len(row) for row in found[:5]] == lengths.tolist()


def test_the_default_values_are_those_of_the_first_release():
    wave, _ = soundfile.read(ROOT / "hparams/sample/speech/utt1.wav", dtype="float32")
    # That release's operations, on this machine, since the last bit depends on the processor.
    mels = np.log1p(np.fft.rfftfreq(512, 1 / 16000) / 700)
    edges = np.linspace(np.log1p(20 / 700), np.log1p(8000 / 700), 82)
    filters = np.maximum(1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
    frames = tf.signal.frame(wave[None], 400, 160) * np.hanning(401)[:-1]
    spectra = tf.signal.rfft(frames, [512])
    power = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
    wanted = tf.math.log(tf.maximum(tf.tensordot(power, filters.astype("f4"), 1), 1e-10))
    assert np.array_equal(sequences(build([wave], step("log_mel", sample_rate=16000))), wanted)


def at(frames, time):
    return frames[min(max(time, 0), len(frames) - 1)]


def test_deltas_are_kaldis():
    first = np.array([0, 0, -2, -1, 0, 1, 2, 0, 0]) / 10
    second = np.array([4, 4, 1, -4, -10, -4, 1, 4, 4]) / 100
    data = build(FEATURES, "add_deltas", batch_size=1)
    assert data.dataset.element_spec["values"].shape[2] == 9
    for found, x in zip(sequences(data), FEATURES, strict=True):
        around = [[at(x, t + offset) for offset in range(-4, 5)] for t in range(len(x))]
        around = np.reshape(around, (-1, 9, 3))
        np.testing.assert_allclose(
            found, np.hstack([x, first @ around, second @ around]), atol=1e-5
        )


@pytest.mark.parametrize(("left", "right", "stride", "rows"), [(2, 1, 3, 1), (0, 0, 2, 5)])
def test_stacking_and_subsampling(left, right, stride, rows):
    entry = step("stack_frames", left=left, right=right, stride=stride)
    data = build(FEATURES, entry, batch_size=rows)
    for found, x in zip(sequences(data), FEATURES, strict=True):
        offsets = range(-left, right + 1)
        wanted = [[at(x, t + offset) for offset in offsets] for t in range(0, len(x), stride)]
        assert np.array_equal(found, np.reshape(wanted, (-1, 3 * len(offsets))))


def test_all_are_named_in_a_file_and_a_clip_without_a_frame_is_dropped():
    for name, wave in {"a": WAVES[0], "b": WAVES[0][:399], "c": WAVES[1]}.items():
        soundfile.write(f"{name}.wav", wave, 16000)
    hparams = """
        type: MultiAlignedData
        datasets: [{data_type: audio, data_name: x, files: "*.wav"}]
        batch_transformations:
          [mfcc, add_deltas, {type: stack_frames, kwargs: {right: 1, stride: 2}}]
        shuffle: false
    """
    data = tfseq.build(write("h.yaml", hparams))
    assert data.report().dropped_names == {"datasets[0].min_seq_length": ["b"]}
    assert flat(data.batches(), "x_length") == [12, 1]
    outputs = data.predict(lambda x: x, "x_values", steps_of="x")
    assert [None if each is None else each.shape for each in outputs] == [(12, 78), None, (1, 78)]
    data.encoder().save("encoder")
    encoded = tfseq.load_encoder("encoder")(x=["a.wav"])
    assert np.array_equal(encoded["x_values"][0], outputs[0])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("log_mel", {"preset": "Kaldi"}, "one of 'kaldi', 'whisper'"),
        ("log_mel", {"snip_edges": False}, "needs the preset 'kaldi'"),
        ("log_mel", {"preset": "kaldi", "use_energy": "no"}, "true or false"),
        ("log_mel", {"preset": "kaldi", "num_bins": 128}, "a bin is empty"),
        ("log_mel", {"preset": "whisper", "num_bins": 40}, "80 or 128"),
        ("log_mel", {"preset": "whisper", "step_ms": 20}, "is fixed by the preset"),
        ("log_mel", {"preset": "whisper", "sample_rate": 8000}, "needs 16000 Hz"),
        ("mfcc", {"num_ceps": 24}, "at most 23"),
        ("add_deltas", {"delta_order": 9}, "at most 8"),
        ("stack_frames", {"stride": 0}, "at least 1"),
        ("stack_frames", {"left": 10**9}, "at most 10,000"),
    ],
)
def test_bad_options_are_refused_when_the_builder_is_made(name, options, message):
    rate = {"sample_rate": 16000} if name in ("log_mel", "mfcc") else {}
    with pytest.raises(tfseq.HParamsError, match=message):
        build(WAVES, step(name, **rate | options))
