"""`add_noise` and `add_reverb`, and what a mixture of examples makes of its members' files."""

import pickle

import numpy as np
import pytest
import soundfile
from helpers import sequences, text, write

import tfseq

RNG = np.random.default_rng(0)
WAVES = [RNG.normal(0, 0.1, 300 + 20 * i).astype("f4") for i in range(24)]


def wav(name, samples, rate=8000):
    soundfile.write(name, samples, rate, "FLOAT")
    return name


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    files = [str(wav(folder / f"{i}.wav", wave)) for i, wave in enumerate(WAVES)]
    return {"data_type": "audio", "files": files}


def step(name, files, **kwargs):
    return {"type": name, "kwargs": {"files": files, **kwargs}}


def hparams(dataset, *steps, **top):
    fixed = {"type": "MultiAlignedData", "shuffle": False, "seed": 1}
    return fixed | {"datasets": [dataset], "batch_transformations": list(steps), **top}


def added(data):
    return [row - wave for row, wave in zip(sequences(data), WAVES, strict=True)]


def snr(wave, noise):
    return 10 * np.log10(np.sum(wave**2) / np.sum(noise**2))


def test_noise_is_a_range_or_a_loop_of_a_recording_at_a_drawn_ratio(speech):
    ramp, loop = np.linspace(1, 2, 5000), np.tile([-1.0, -2, -3], 5)
    files = [wav("ramp.wav", np.column_stack([ramp, -ramp])), wav("loop.wav", loop)]
    data = tfseq.build(hparams(speech, step("add_noise", files, snr_db=[-5, 10])))
    noises = added(data)
    ratios = list(map(snr, WAVES, noises))
    assert -5 <= min(ratios) < -2
    assert 7 < max(ratios) <= 10
    starts = []
    for noise in noises:
        if noise[0] > 0:
            slope, first = np.polyfit(np.arange(len(noise)), noise, 1)
            starts.append(round(first / slope) - 4999)
            expected = ramp[starts[-1] :][: len(noise)]
        else:
            expected = np.resize(np.roll(loop, noise[:3].argmax()), len(noise))
        np.testing.assert_allclose(noise / noise[0], expected / expected[0], rtol=1e-4)
    assert 5 < len(set(starts)) < 19
    assert not data.batches()[0]["values"][0, len(WAVES[0]) :].any()


def test_noise_is_resampled_and_entries_draw_independently(speech):
    tone = wav("tone.wav", np.sin(2 * np.pi * 1000 * np.arange(48000) / 16000), 16000)
    entries = [step("add_noise", f, probability=0.5) for f in (tone, wav("dc.wav", np.ones(9)))]
    kinds = set()
    for noise in added(tfseq.build(hparams(speech, *entries))):
        spectrum = np.abs(np.fft.rfft(noise[:160]))  # 50 Hz a bin
        kinds.add(tuple(np.flatnonzero(spectrum > 0.1)))
    assert kinds == {(), (0,), (20,), (0, 20)}


def test_reverb_is_a_convolution_that_keeps_timing_and_power(speech):
    response = RNG.normal(0, 0.05, 500).astype("f4")
    response[30] = 1
    data = tfseq.build(hparams(speech, step("add_reverb", wav("room.wav", response))))
    for row, wave in zip(sequences(data), WAVES, strict=True):
        expected = np.convolve(wave, response)[30:][: len(wave)]
        expected *= np.linalg.norm(wave) / np.linalg.norm(expected)
        np.testing.assert_allclose(row, expected, atol=1e-6)


def test_epochs_differ_but_a_resume_and_shards_give_the_same(speech):
    files = [wav(f"{i}.wav", RNG.normal(0, 0.1, 900)) for i in range(3)]
    steps = [step("add_reverb", files), step("add_noise", files)]
    data = tfseq.build(hparams(speech | {"speed_factors": [0.9, 1.1]}, *steps, batch_size=12))
    first, second = (data.batches(epoch)[1]["values"] for epoch in range(2))
    assert not np.isclose(first[:, :9], second[:, :9]).all(axis=1).any()
    other = pickle.loads(pickle.dumps(data))
    shares = [next(iter(other.epoch(1, start=1, shard=(i, 2))))["values"] for i in range(2)]
    np.testing.assert_array_equal(np.concatenate(shares), second)


def test_a_position_does_not_open_with_other_noises(speech):
    def build(name, length):
        noise = step("add_noise", wav(name, np.ones(length)))
        return tfseq.DataIterator(tfseq.build(hparams(speech, noise)))

    state = build("a.wav", 9).state_dict()
    build("moved.wav", 9).load_state_dict(state)
    with pytest.raises(ValueError, match="has other recordings"):
        build("a.wav", 8).load_state_dict(state)


def test_evaluation_has_noise_only_if_asked_and_the_encoder_never(speech):
    clean = tfseq.build(hparams(speech, step("add_noise", "absent.wav"), training=False))
    assert not np.concatenate(added(clean)).any()
    noise = step("add_noise", wav("n.wav", RNG.normal(0, 0.1, 900)), snr_db=3)
    noisy = hparams(speech, noise | {"training_only": False}, training=False)
    small, large = (tfseq.build(noisy | {"batch_size": size}) for size in (5, 24))
    noises = added(small)
    np.testing.assert_allclose(list(map(snr, WAVES, noises)), 3, atol=1e-4)
    np.testing.assert_array_equal(np.concatenate(noises), np.concatenate(added(large)))
    np.testing.assert_array_equal(small.encoder()(text=WAVES[0])["values"][0], WAVES[0])


def test_each_member_of_a_mixture_of_examples_has_its_own_noises(speech):
    files = [wav("up.wav", np.ones(9)), wav("down.wav", -np.ones(9))]
    members = [hparams(speech, step("add_noise", file, snr_db=-40)) for file in files]
    [batch] = tfseq.MixedData({"builders": members, "mix": "examples"}).batches()
    assert np.sign(batch["values"][:, 0]).tolist() == (1 - 2 * batch["builder_id"]).tolist()


def test_each_member_of_a_mixture_of_examples_has_its_own_statistics():
    corpora = [[RNG.normal(mean, 2, (n, 3)) for n in (4, 7, 9)] for mean in (0, 50)]
    normalize = {"type": "normalize_features", "kwargs": {"statistics": "global"}}
    members = [hparams({"data_type": "array", "arrays": own}, normalize) for own in corpora]
    mixed = {"builders": members, "mix": "examples"}
    data = tfseq.MixedData(mixed | {"outputs": ["values", "mask", "builder_id", "example_id"]})
    [batch] = data.batches()
    for row, mask, example in zip(batch["values"], batch["mask"], batch["example_id"], strict=True):
        own = corpora[example // 3]
        expected = (own[example % 3] - np.vstack(own).mean(0)) / np.vstack(own).std(0)
        np.testing.assert_allclose(row[mask], expected, atol=1e-5)
    assert "statistics" not in data.route.metadata("")
    with pytest.raises(tfseq.HParamsError, match=r"different statistics.*share their rows"):
        tfseq.MixedData(mixed | {"batching": {"type": "packed", "length": 20}})


@pytest.mark.parametrize("name", ["normalize_features", "add_deltas", "spec_augment"])
def test_features_that_follow_a_left_padded_text_are_refused(name):
    words = text(["a b", "a"], data_name="words", pad_side="left")
    arrays = [np.ones((2, 3)), np.ones((1, 3))]
    features = {"data_type": "array", "arrays": arrays, "aligned_with": "words"}
    with pytest.raises(tfseq.HParamsError, match=r"padding on the right.*pad_side"):
        tfseq.MultiAlignedData({"datasets": [words, features], "batch_transformations": [name]})


def test_slips_are_refused_when_the_builder_is_made(speech):
    noise = wav("n.wav", np.ones(9))
    for steps, message in [
        ([step("add_noise", noise, snr_db=[20, 5])], r"kwargs.snr_db.*lowest, highest"),
        ([step("add_noise", noise, snr_db="10")], "snr_db"),
        ([step("add_reverb", noise, probability=50)], "probability.*from 0 to 1"),
        (["add_noise"], "missing a required argument: 'files'"),
        (["mfcc", step("add_noise", noise)], r"must come before 'batch_transformations\[0\]'"),
        ([step("add_noise", [noise, wav("empty.wav", np.ones(0))])], "'empty' of .* no samples"),
        ([step("add_noise", write("text.wav", "no audio"))], "text.wav"),
    ]:
        with pytest.raises((tfseq.HParamsError, tfseq.DataError), match=message):
            tfseq.build(hparams(speech, *steps))
    features = {"data_type": "array", "arrays": [np.ones((5, 3))]}
    with pytest.raises(tfseq.HParamsError, match="needs waveforms"):
        tfseq.build(hparams(features, step("add_noise", noise, sample_rate=8000)))


def test_a_clip_needs_a_frame_at_its_fastest_and_must_fit_whisper_at_its_slowest(speech):
    data = tfseq.build(hparams(speech | {"speed_factors": [1, 2]}, "mfcc"))
    assert data.report().dropped == {"datasets[0].min_seq_length": 5}  # below 2 x 200 samples
    slowed = speech | {
        "files": wav("long.wav", np.zeros(29 * 16000), 16000),
        "speed_factors": [0.9],
    }
    whisper = {"type": "log_mel", "kwargs": {"preset": "whisper"}}
    with pytest.raises(tfseq.DataError, match="max_seconds"):
        tfseq.build(hparams(slowed, whisper))
    assert tfseq.build(hparams(slowed | {"max_seconds": 30}, whisper)).report().kept == 1


def test_a_silent_response_is_named(speech):
    data = tfseq.build(hparams(speech, step("add_reverb", wav("mute.wav", np.zeros(9)))))
    with pytest.raises(tfseq.DataError, match=r"'mute' of .* is silent"):
        data.batches()[0]
