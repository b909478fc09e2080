import os
import struct
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from helpers import ROOT, damaged_copies, flat, sequences, write

import tfseq

FORMATS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAVEX", "PCM_24"),
    ("RF64", "PCM_16"),
    ("FLAC", "PCM_16"),
    ("NIST", "PCM_16"),
    ("AIFF", "PCM_16"),
    ("AU", "PCM_16"),
    ("W64", "PCM_16"),
    ("CAF", "PCM_16"),
]


def noise(*shape):
    """Samples that 16 bits hold exactly."""
    return np.random.default_rng(shape).integers(-20000, 20000, shape) / 2**15


def saved(name, samples, rate=8000, kind=("WAV", "PCM_16")):
    exact = samples if kind[1] == "FLOAT" else (samples * 2**15).astype(np.int16)
    soundfile.write(name, exact, rate, format=kind[0], subtype=kind[1])
    return name


def build(files, top=None, **dataset):
    datasets = [{"data_type": "audio", "files": files, **dataset}]
    outputs = ["values", "length", "example_key"]
    hparams = {"datasets": datasets, "shuffle": False, "outputs": outputs}
    return tfseq.MultiAlignedData(hparams | (top or {}))


def assert_equal(found, wanted):
    assert [a.tolist() for a in found] == [a.tolist() for a in wanted]


def test_every_format_through_a_glob_whole_and_in_chunks():
    wanted = [noise(5000 + number, 2) for number in range(len(FORMATS))]
    for number, kind in enumerate(FORMATS):
        saved(f"u{number:02}.{kind[0]}", wanted[number], kind=kind)
    data = build("u*")
    assert_equal(sequences(data), wanted)
    assert flat(data.batches(), "example_key") == [f"u{n:02}" for n in range(len(FORMATS))]
    assert data.metadata() == {
        "dtype": "float32",
        "shape": (2,),
        "sample_rate": 8000,
        "channels": 2,
    }
    chunks = sequences(build("u*", {"chunking": 999}, dtype="float64"))
    assert chunks[0].dtype == np.float64
    assert_equal([np.concatenate(chunks)], [np.concatenate(wanted)])


def test_a_list_of_files_from_the_standard_librarys_writer():
    Path("my takes").mkdir()
    for name, samples in (("a", [-(2**15), 0, 2**14]), ("b", [])):
        with wave.open(f"my takes/{name}.wav", "wb") as out:
            out.setparams((1, 2, 16000, 0, "NONE", ""))
            out.writeframes(np.array(samples, "<i2").tobytes())
    listed = write("wav.scp", "\ufeffy\tb.wav \r\n\r\nx  a.wav")
    assert [a.tolist() for a in sequences(build(listed, base_dir="my takes"))] == [[], [-1, 0, 0.5]]


def test_stored_files_stay_readable():
    assert_equal(sequences(build(ROOT / "tests/fixtures/audio/*")), [np.arange(-8, 8) / 8] * 2)


def test_segments():
    long, stereo = noise(16000), noise(8000, 2)
    recordings = [f"r {saved('r.flac', long, kind=FORMATS[5])}", f"s {saved('s.wav', stereo)}"]
    listed = write("wav.scp", [*recordings, f"idle {write('idle.wav', 'never opened')}"])
    segments = write("segments", ["b r 1.5 -1", "a r 0.1 0.35", "c r 1.9 2.4", "d s 0 0.5 1"])
    data = build(listed, segments_file=segments)
    assert_equal(sequences(data), [long[12000:], long[800:2800], long[15200:], stereo[:4000, 1]])
    assert flat(data.batches(), "example_key") == ["b", "a", "c", "d"]
    assert data.report().skipped == {"idle": "is a recording with no line in segments"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a r 0.5 1.6", "does not fit the 1 s of r.wav"),
        ("a r 1 1.1", "does not fit"),
        ("a r 0.5 0.5", "cannot run from 0.5 s to 0.5 s"),
        ("a r nan 1", "cannot run from"),
        ("a r 0,5 1", "is not like"),
        ("a r 0", "is not like"),
        ("a", "is not like"),
        ("a r 0 1 1", "has no channel 1"),
        ("a q 0 1", "has no 'q'"),
    ],
)
def test_bad_segments(line, message):
    with pytest.raises(tfseq.DataError, match=f"segments, line 1: .*{message}"):
        build(saved("r.wav", noise(8000)), segments_file=write("segments", [line]))


@pytest.mark.parametrize(("own", "rate"), [(44100, 16000), (8000, 16000), (16000, 8000)])
def test_converting_the_rate_gives_the_same_samples_in_any_range(own, rate):
    originals = [noise(400_001), noise(101), noise(1)]
    files = [saved(f"{number}.wav", samples, own) for number, samples in enumerate(originals)]
    found = sequences(build(files, sample_rate=rate, convert=True))
    for samples, original in zip(found, originals, strict=True):
        np.testing.assert_allclose(samples, soxr.resample(original, own, rate), atol=1e-5)
    chunks = sequences(build(files[0], {"chunking": 50_000}, sample_rate=rate, convert=True))
    assert np.array_equal(np.concatenate(chunks), found[0])


def test_converting_channels():
    mono, stereo = noise(50), noise(60, 2)
    files = [saved("m.wav", mono), saved("s.wav", stereo)]
    with pytest.warns(UserWarning, match=r"of 2 channel.* m\.wav.*'datasets\[0\].channels'"):
        assert_equal(sequences(build(files, convert=True)), [mono, stereo.mean(axis=1)])
    doubled = np.column_stack([mono, mono])
    assert_equal(sequences(build(files, channels=2, convert=True)), [doubled, stereo])


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ({"files": ["a.wav", "fast.wav"]}, r"fast\.wav has 16000 Hz .* has 8000 Hz .* 'convert'"),
        ({"files": ["a.wav", "two.wav"]}, r"two\.wav has 8000 Hz and 2 channel"),
        ({"files": "a.wav", "sample_rate": 16000}, r"a\.wav has 8000 Hz"),
        ({"files": "two.wav", "channels": 3, "convert": True}, "cannot be converted"),
        ({"files": "a.wav", "sample_rate": 10**9, "convert": True}, "cannot be converted"),
        ({"files": "a.*"}, "would both have the key 'a'"),
        ({"files": "empty.wav"}, r"empty\.wav, offset 0: no valid header"),
        ({"files": "none.wav"}, "no such file"),
        ({"files": "piped.scp"}, r"line 2: 'touch ran \|' is a shell command"),
        ({"files": "gone.scp"}, r"line 1: no such file: 'gone\.wav'"),
        ({"files": "empty.scp"}, "holds no utterance"),
        ({"files": ["a.wav", "gone.scp"]}, "mixes scp files and recordings"),
        ({"files": "a.wav", "base_dir": "."}, "is for scp files"),
    ],
)
def test_bad_input(dataset, message):
    saved("a.wav", noise(9))
    saved("fast.wav", noise(9), 16000)
    saved("two.wav", noise(9, 2))
    saved("a.aiff", noise(9), kind=("AIFF", "PCM_16"))
    write("piped.scp", ["a a.wav", "b touch ran |"])
    write("gone.scp", ["a gone.wav"])
    write("empty.wav", "")
    write("empty.scp", "")
    with pytest.raises(ValueError, match=message):
        build(**dataset)
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_file_is_an_error_before_the_first_batch(kind):
    content = Path(saved("a.wav", noise(9000), kind=kind)).read_bytes()
    # libsndfile itself refuses a CAF file that has lost much.
    for size in (len(content) - 1, len(content) - 20 if kind[0] == "CAF" else len(content) // 2):
        with pytest.raises(tfseq.DataError, match=r"a\.wav.*cut short"):
            build(write("a.wav", content[:size]))


@pytest.mark.parametrize("size", [0, 2**32 - 2])
def test_a_header_that_was_never_finished(size):
    content = Path(saved("a.wav", noise(100))).read_bytes()
    with pytest.raises(tfseq.DataError, match=f"offset 44: .* promises {size} bytes .* are 200"):
        build(write("a.wav", content[:40] + struct.pack("<I", size) + content[44:]))


def test_other_chunks_are_passed_over():
    content, note = Path(saved("a.wav", noise(100))).read_bytes(), b"note\3\0\0\0abc\0"
    body = content[8:36] + note + content[36:] + note
    data = build(write("a.wav", b"RIFF" + struct.pack("<I", len(body)) + body))
    assert_equal(sequences(data), [noise(100)])


def test_with_a_shape_file_no_recording_is_opened():
    files, shapes = [write(name, "") for name in ("a.wav", "b.wav")], write("shape", ["b 7", "a 5"])
    data = build(files, shape_file=shapes, sample_rate=8000, channels=1)
    assert data.report().datasets[""].tokens == 12
    saved("a.wav", noise(5))
    saved("b.wav", noise(7))
    assert_equal(sequences(data), [noise(5), noise(7)])
    saved("b.wav", noise(8))
    with pytest.raises(Exception, match=r"b\.wav gives 8 samples, not 7"):
        sequences(data)


def test_cached_headers_follow_the_files():
    for length in (5, 6):
        saved("a.wav", noise(length))
        for _ in range(2):
            assert_equal(sequences(build("a.wav", {"cache_dir": "c"})), [noise(length)])


@pytest.mark.parametrize("kind", [FORMATS[0], *FORMATS[3:7]])
def test_damaged_files_give_a_clear_error_or_a_result(kind):
    errors, survivors = [], []
    content = Path(saved("a.wav", noise(300), kind=kind)).read_bytes()
    for number, copy in enumerate(damaged_copies(content, seed=0)):
        try:
            survivors.append(build(write(f"{number}a.wav", copy)))
        except tfseq.DataError as error:
            errors.append(str(error))
    assert len(errors) > 50
    assert all("a.wav" in error for error in errors)
    for data in survivors[:5]:
        assert sum(map(len, sequences(data))) == data.report().datasets[""].tokens


@pytest.mark.tensorflow
def test_tensorflow_gets_the_samples_and_keys():
    wanted = noise(100, 2)
    saved("u.wav", wanted)
    data = build("u.wav")
    assert flat(data.epoch(0), "values") == [wanted.tolist()]
    assert flat(data.epoch(0), "example_key") == ["u"]


def test_a_guessed_rate_is_warned_of_and_conversions_are_counted():
    files = [saved(f"{n}.wav", noise(80), rate) for n, rate in enumerate([8000, 16000, 16000])]
    wanted = r"2 utterance\(s\) of 16000 Hz .* to 8000 Hz.* 0\.wav.*'datasets\[0\].sample_rate'"
    with pytest.warns(UserWarning, match=wanted):
        data = build(files, convert=True)
    assert data.metadata()["converted"] == {"datasets[0] from 16000 to 8000 Hz": 2}
    data = build(files, convert=True, sample_rate=16000, channels=2)
    assert not data.report().warnings
    assert data.metadata()["converted"] == {
        "datasets[0] from 8000 to 16000 Hz": 1,
        "datasets[0] from 1 to 2 channel(s)": 3,
    }
    assert not build(files[1:], convert=True).report().warnings


@pytest.mark.parametrize(
    ("subtype", "size"),
    [("PCM_16", 0xFFFFFFFF), ("PCM_16", 0x7FFFF000), ("PCM_24", 0x7FFFEFFF), ("FLOAT", 2**31)],
)
def test_a_file_that_was_written_to_a_pipe(subtype, size):
    content = bytearray(Path(saved("a.wav", noise(100), kind=("WAV", subtype))).read_bytes())
    struct.pack_into("<I", content, 4, min(size + 36, 0xFFFFFFFF))
    struct.pack_into("<I", content, content.index(b"data") + 4, size)
    assert_equal(sequences(build(write("a.wav", bytes(content)))), [noise(100)])


def test_a_piped_file_that_outran_its_size_is_refused():
    header = Path(saved("a.wav", noise(1))).read_bytes()[:40]
    write("a.wav", header + struct.pack("<I", 0x7FFFF000))
    os.truncate("a.wav", 2**31 + 44)  # The zeros take no room on the disk.
    with pytest.raises(tfseq.DataError, match="never finished"):
        build("a.wav")


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "NMS_ADPCM_16"])
def test_codecs_that_cannot_seek(subtype):
    wanted, _ = soundfile.read(saved("a.wav", noise(140_000), kind=("WAV", subtype)), dtype="f4")
    assert_equal(sequences(build("a.wav")), [wanted])
    segments = write("segments", ["late a 1 1.5", "early a 0.25 0.5"])
    found = sequences(build("a.wav", segments_file=segments))
    assert_equal(found, [wanted[8000:12000], wanted[2000:4000]])
    [faster] = sequences(build("a.wav", sample_rate=16000, convert=True))
    np.testing.assert_allclose(faster, soxr.resample(wanted, 8000, 16000), atol=1e-5)


@pytest.mark.parametrize("kind", [FORMATS[0], FORMATS[5]])
def test_leading_id3_tags(kind):
    tag = b"ID3\3\0\0\0\0\2\1" + bytes(257)
    content = 2 * tag + Path(saved("a.wav", noise(9000), kind=kind)).read_bytes()
    assert_equal(sequences(build(write("a.wav", content))), [noise(9000)])
    with pytest.raises(tfseq.DataError, match="cut short"):
        build(write("a.wav", content[:-2]))


@pytest.mark.parametrize("has_shapes", [False, True])
def test_a_recording_that_is_rewritten_between_epochs(has_shapes):
    os.utime(saved("a.wav", noise(9)), (0, 0))
    data = build("a.wav", shape_file=write("shape", ["a 9"]) if has_shapes else None)
    assert_equal(sequences(data), [noise(9)])
    saved("a.wav", -noise(9))
    with pytest.raises(tfseq.DataError, match=r"a\.wav: has changed"):
        list(data.batches(1))
