"""Corpora in the layouts in which they are published."""

import gzip
import io
import json
import pickle
import shutil
import tarfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import damaged_copies, flat, sequences, write

import tfseq

RATE = 8000
WORDS = ["a", "b", "c"]
LOSSY = [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("OGG", "OPUS")]


def noise(*shape):
    """Samples that 16 bits hold exactly."""
    return np.random.default_rng(shape).integers(-20000, 20000, shape) / 2**15


TAKES = [noise(800), noise(1200), noise(2320)]


def encoded(samples, kind=("WAV", "PCM_16"), rate=RATE):
    out = io.BytesIO()
    soundfile.write(out, (samples * 2**15).astype(np.int16), rate, kind[1], format=kind[0])
    return out.getvalue()


def takes():
    return [write(f"c/{word}.wav", encoded(take)) for word, take in zip(WORDS, TAKES, strict=True)]


def json_lines(name, rows):
    return write(name, [json.dumps(row) for row in rows])


def tar(name, members):
    with tarfile.open(name, "w:gz" if name.endswith(".gz") else "w") as archive:
        for member, content in members:
            info = tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return name


def hparams(audio, words=None, **top):
    datasets, outputs = [{"data_type": "audio", **audio}], ["values", "length", "example_key"]
    if words:
        datasets.append({"data_type": "label", "data_name": "word", "classes": WORDS, **words})
        outputs.append("word")
    fixed = {"type": "MultiAlignedData", "shuffle": False, "outputs": outputs}
    return {**fixed, "datasets": datasets, **top}


def build(audio, words=None, **top):
    return tfseq.build(hparams(audio, words, **top))


def assert_holds(data, wanted, keys=None, words=None):
    assert [a.tolist() for a in sequences(data)] == [a.tolist() for a in wanted]
    assert keys is None or flat(data.batches(), "example_key") == keys
    assert words is None or flat(data.batches(), "word") == words


NEMO = {"files": "c/m.json", "column": "path", "duration_column": "duration"}


def nemo(durations=(0.1, 0.15, 0.29)):
    takes()
    rows = zip(WORDS, durations, strict=True)
    json_lines("c/m.json", [{"path": f"{w}.wav", "duration": d, "text": w} for w, d in rows])


def test_a_manifest_of_whole_recordings():
    nemo()
    data = build(NEMO, {"files": "c/m.json", "column": "text"})
    assert_holds(data, TAKES, ["a.wav", "b.wav", "c.wav"], [0, 1, 2])
    assert_holds(pickle.loads(pickle.dumps(data)), TAKES)


def test_a_manifest_of_parts():
    long = noise(8000)
    write("long.wav", encoded(long))
    times = [{"offset": 0.5, "duration": 0.25}, {"duration": 0.1}, {"offset": 0.9, "duration": 0}]
    file = json_lines("m.jsonl", [{"path": "long.wav", **each} for each in times])
    data = build(NEMO | {"files": file, "offset_column": "offset"})
    keys = ["long.wav@0.5", "long.wav", "long.wav@0.9"]
    assert_holds(data, [long[4000:6000], long[:800], long[7200:]], keys)


def test_durations_save_opening_and_a_wrong_one_is_caught():
    nemo()
    write("c/b.wav", "not opened yet")
    data = build(NEMO)
    assert data.report().datasets[""].tokens == 4320
    write("c/b.wav", encoded(noise(4000)))
    with pytest.raises(tfseq.DataError, match=r"m.json, line 2: .* as 0.15 s, but .* gives 0.5 s"):
        sequences(data)
    nemo([100, 150, 290])
    with pytest.raises(tfseq.DataError, match=r"line 1: .*Durations are in seconds"):
        build(NEMO)


def test_a_rounded_duration_is_the_length():
    nemo([0.1, 0.2, 0.28])
    data = build(NEMO)
    with pytest.warns(
        UserWarning, match=r"line 2: .* 0.2 s, but .*b.wav .*0.15 s.* zeros"
    ) as given:
        assert_holds(data, [TAKES[0], np.pad(TAKES[1], (0, 400)), TAKES[2][:2240]])
    assert len(given) == 1


def test_a_duration_that_is_off_is_in_the_report_if_the_recording_was_opened():
    nemo([0.1001, 0.14, 0.28])  # the first is off by less than a sample
    with pytest.warns(UserWarning, match=r"line 2: .*b.wav gives 0.15 s, so it is cut") as given:
        data = build(NEMO | {"on_error": "skip"})
    assert data.report().warnings == [str(each.message) for each in given]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(sequences(data)[2]) == 2240


def test_two_columns_of_recordings_pair_by_row():
    takes()
    file = write("c/m.csv", ["noisy,clean", "a.wav,b.wav", "a.wav,c.wav"])
    both = hparams({"files": file, "column": "noisy"}, outputs=None)
    both["datasets"].append(both["datasets"][0] | {"column": "clean", "data_name": "clean"})
    assert flat(tfseq.build(both).batches(), "clean_length") == [1200, 2320]


def test_a_key_column_joins_by_key():
    takes()
    table = write("t.tsv", ["id\tpath\tsentence", 'y\tb.wav\t"open', "x\ta.wav\tshut"])
    audio = {"files": table, "column": "path", "key_column": "id", "quoting": False}
    words = {"files": write("text", ["x a", "y b"]), "keyed": True}
    assert_holds(build(audio | {"base_dir": "c"}, words), TAKES[1::-1], ["y", "x"], [1, 0])


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (["a.wav,x"], {}, "line 2: 'd' is 'x', not seconds"),
        (["a.wav,-1"], {}, "line 2: 'd' is '-1'"),
        (["a.wav,1e300"], {"offset_column": "d"}, "line 2: the segment does not fit"),
        (["a.wav,0.1", "b.wav,1e300"], {}, "line 3: .* over 2147483647 samples"),
        (["a.wav,0.1", "gone.wav,1"], {}, "line 3: no such file: 'c/gone.wav'"),
        ([",0.1"], {}, "line 2: has no recording"),
        (["file:///a.wav,1"], {}, "line 2: .* must be local"),
        (["a.wav,0.1"] * 2, {"key_column": "p"}, "line 3: the key 'a.wav' repeats .* line 2"),
        ([], {}, "holds no utterance"),
        ([], {"column": None}, r"column' is required"),
        (["a.wav,0.1"], {"column": "q"}, "has no column 'q'"),
        ([], {"duration_file": "utt2dur"}, "needs .*key_column"),
        ([], {"files": "c/a.wav", "column": None}, "duration_column' is for a table"),
    ],
)
def test_bad_manifests(rows, keys, message):
    takes()
    file = write("c/m.csv", ["p,d", *rows])
    with pytest.raises(ValueError, match=message):
        build({"files": file, "column": "p", "duration_column": "d"} | keys)


def cut(name="u", channel=0, source=None, recording=None, **fields):
    sources = [
        {"type": "file", "channels": [0], "source": "c/a.wav"} | (source or {}),
        {"type": "file", "channels": [1, 2], "source": "two.wav"},
    ]
    return {
        "id": name,
        "start": 0.025,
        "duration": 0.05,
        "channel": channel,
        "supervisions": [{"text": WORDS[channel % 3]}],
        "recording": {"sources": sources} | (recording or {}),
        "type": "MonoCut",
    } | fields


def test_lhotses_cuts():
    takes()
    write("two.wav", encoded(noise(800, 2)))
    lines = Path(json_lines("cuts", [cut("u"), cut("v", 2)])).read_bytes()
    file = write("lists/cuts.jsonl.gz", gzip.compress(lines))
    audio = {"files": file, "column": "recording.sources"}
    data = build(audio, {"files": file, "column": "supervisions.0.text"})
    assert_holds(data, [TAKES[0][200:600], noise(800, 2)[200:600, 1]], ["u", "v"], [0, 2])
    with pytest.warns(UserWarning, match="line 1: the cut has several supervisions"):
        build(audio | {"files": json_lines("several.jsonl", [cut(supervisions=[{}, {}])])})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "u", "tracks": [], "type": "MixedCut"}, "is a 'MixedCut'"),
        (cut(recording={"transforms": [{"name": "Speed"}]}), "has 'transforms'"),
        (cut(source={"type": "command"}), "of the type 'command'"),
        (cut(start=None), "lacks its start"),
        (cut(channel=5), "no source has the cut's channel 5"),
        (cut(source={"source": 3}), "not one of Lhotse's cuts"),
        (cut(recording={"sources": [{}]}), "it lacks 'channels'"),
    ],
)
def test_cuts_that_are_more_than_a_clip(row, message):
    with pytest.raises(tfseq.DataError, match=f"cuts.jsonl, line 1: .*{message}"):
        build({"files": json_lines("cuts.jsonl", [row]), "column": "recording.sources"})


@pytest.mark.parametrize("cache_dir", [False, "cache"])
@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_hugging_faces_columns(suffix, cache_dir):
    takes()
    cells = [{"bytes": encoded(take, ("FLAC", "PCM_16")), "path": "x.flac"} for take in TAKES[:2]]
    table = pa.table({"audio": [*cells, {"bytes": None, "path": "c.wav"}], "text": WORDS})
    for number, part in enumerate([table[:1], table[1:]]):
        if suffix == "parquet":
            pq.write_table(part, f"c/{number}.parquet")
        else:
            with pa.ipc.new_stream(f"c/{number}.arrow", part.schema) as writer:
                writer.write_table(part)
    files = {"files": f"c/*.{suffix}"}
    for _ in range(2):
        data = build(files | {"column": "audio"}, files | {"column": "text"}, cache_dir=cache_dir)
        assert_holds(data, TAKES, words=[0, 1, 2])
    keys = flat(data.batches(), "example_key")
    assert [key.split("#")[0] for key in keys] == ["x.flac", "x.flac", "c.wav"]
    assert len(set(keys)) == 3
    assert_holds(build(files | {"column": "audio", "key_column": "text"}), TAKES, WORDS)


def test_parts_of_a_plain_column_of_bytes():
    table = pa.table({"wav": [encoded(take) for take in TAKES], "from": [0.05, 0.1, None]})
    pq.write_table(table, "a.parquet")
    data = build({"files": "a.parquet", "column": "wav", "offset_column": "from"})
    assert_holds(data, [TAKES[0][400:], TAKES[1][800:], TAKES[2]])


def test_a_column_of_bytes_is_not_held_in_memory():
    pq.write_table(pa.table({"audio": [encoded(noise(50_000))] * 200}), "a.parquet")  # 20 MB
    tracemalloc.start()
    data = build({"files": "a.parquet", "column": "audio"}, cache_dir="cache")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 << 20
    assert data.report().datasets[""].tokens == 200 * 50_000


def samples_of(*numbers):
    for number in numbers:
        key = f"./v1.0/{number}"
        yield f"{key}.JSON", json.dumps({"said": [{"word": WORDS[number]}]}).encode()
        yield f"{key}.flac", encoded(TAKES[number], ("FLAC", "PCM_16"))
        yield f"{key}.txt", f"{WORDS[number]}\r\n".encode()


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
@pytest.mark.parametrize("column", ["txt", "json.said.0.word"])
def test_tar_shards(suffix, column):
    extras = [("README", b"x"), ("._0.flac", b"x"), ("__meta__/a.json", b"{}")]
    files = [tar(f"0.{suffix}", [*extras, *samples_of(0, 1)]), tar(f"1.{suffix}", samples_of(2))]
    data = build({"files": files}, {"files": files, "column": column}, cache_dir="cache")
    assert_holds(data, TAKES, ["v1.0/0", "v1.0/1", "v1.0/2"], [0, 1, 2])
    words = {"files": files[::-1], "column": column, "key_column": "__key__"}
    assert_holds(build({"files": files}, words), TAKES, words=[0, 1, 2])


def test_a_sample_with_two_recordings():
    file = tar("a.tar", [("u.noisy.wav", encoded(TAKES[0])), ("u.clean.wav", encoded(TAKES[1]))])
    assert_holds(build({"files": file, "column": "clean.wav"}), [TAKES[1]])
    with pytest.raises(tfseq.DataError, match=r"set 'column' to one of 'noisy.wav', 'clean.wav'"):
        build({"files": file})


@pytest.mark.parametrize(
    ("members", "column", "message"),
    [
        ([("u.txt", b"a")], "txt", "sample 'u': has no recording"),
        ([("v1.0/0.cls", b"a"), ("v1.0/0.cls", b"a")], "txt", "do not follow each other"),
        ([("v1.0/1.txt", b"a")], "txt", "has the member 'v1.0/1.txt' twice"),
        ([("v1.0/1.cls", b"\xff")], "cls", "member 'v1.0/1.cls': is not UTF-8"),
        ([("v1.0/1.cls", b"a")], "cls", "sample 1: .* has no value"),
        ([("v1.0/1.x.json", b"{")], "x.json.a", "invalid JSON"),
        ([], "text", "has no column 'text', only: '__key__', 'json', 'flac', 'txt'"),
    ],
)
def test_bad_tars(members, column, message):
    file = tar("a.tar", [*samples_of(0, 1), *members])
    with pytest.raises(tfseq.DataError, match=f"a.tar.*{message}"):
        build({"files": file}, {"files": file, "column": column})


def test_a_tar_that_is_cut_between_members_is_an_error():
    content = Path(tar("a.tar", samples_of(0, 1))).read_bytes()
    with tarfile.open("a.tar") as archive:
        second = archive.getmembers()[3]
    for size in (second.offset, second.offset + 100, second.offset_data + 5):
        with pytest.raises(tfseq.DataError, match=r"b.tar.*cut short"):
            build({"files": write("b.tar", content[:size])})


@pytest.mark.parametrize("name", ["a.tar", "a.parquet", "a.mp3", "a.ogg"])
def test_damaged_files_give_a_clear_error_or_the_planned_samples(name):
    tar("a.tar", samples_of(0))
    pq.write_table(pa.table({"audio": [encoded(noise(50))]}), "a.parquet")
    write("a.mp3", encoded(TAKES[2], LOSSY[0]))
    write("a.ogg", encoded(TAKES[2], LOSSY[1]))
    errors = []
    for number, copy in enumerate(damaged_copies(Path(name).read_bytes(), seed=0, count=30)):
        column = {"column": "audio"} if name == "a.parquet" else {}
        try:
            data = build({"files": write(f"{number}{name}", copy), **column})
            assert sum(map(len, sequences(data))) == data.report().datasets[""].tokens
        except tfseq.DataError as error:
            errors.append(str(error))
    assert errors
    assert all(name in error for error in errors)


def test_recordings_in_a_kaldi_archive():
    flac = encoded(TAKES[1], ("FLAC", "PCM_16"))
    first = b"a " + encoded(TAKES[0])
    write("wav.ark", first + b"b AUDIO\2" + len(flac).to_bytes(2, "little") + flac + b"c more")
    file = write("wav.scp", [f"b wav.ark:{len(first) + 2}", "a wav.ark:2"])
    assert_holds(build({"files": file}), TAKES[1::-1], ["b", "a"])
    with pytest.raises(tfseq.DataError, match="at 3: no recording starts there"):
        build({"files": write("wav.scp", ["a wav.ark:3"])})


def test_utt2dur():
    audio = {"files": takes(), "duration_file": write("utt2dur", ["c 0.29", "a 0.1", "b 0.15"])}
    assert_holds(build(audio), TAKES)
    segments = {"segments_file": write("segments", ["a c 0 0.1", "b c 0 0.29"])}
    with pytest.raises(tfseq.DataError, match=r"utt2dur, line 3: the duration is given as 0.15 s"):
        sequences(build(audio | segments))
    for lines, message in [(["a 0.1"], "lacks the key 'b'"), (["a 0,1"], "line 1: '0,1' is not")]:
        with pytest.raises(tfseq.DataError, match=message):
            build(audio | {"duration_file": write("utt2dur", lines)})


def test_a_rate_that_is_guessed_beside_durations_is_warned_of():
    nemo()
    with pytest.warns(UserWarning, match="converted to 8000 Hz, only because the first"):
        build(NEMO | {"convert": True})
    assert not build(NEMO | {"convert": True, "sample_rate": RATE}).report().warnings


def test_a_folder_for_each_class():
    for name, take in zip(["a/x/1", "b/x/1", "c/y/2"], TAKES, strict=True):
        write(f"{name}.wav", encoded(take))
    files = {"files": "*/*/*.wav"}
    labels = files | {"file_format": "paths"}
    data = build(files, labels | {"column": "outer_folder"})
    assert_holds(data, TAKES, ["a/x/1", "b/x/1", "c/y/2"], [0, 1, 2])
    assert_holds(build(files, labels | {"classes": ["y", "x"]}), TAKES, words=[1, 1, 0])
    names = labels | {"column": "name", "classes": ["1", "2"]}
    assert_holds(build(files, names), TAKES, words=[0, 0, 1])


@pytest.mark.parametrize("kind", LOSSY)
def test_lossy_recordings_have_their_decoded_lengths_in_any_range(kind):
    files = [write(f"{n}.x", encoded(noise(n) / 2, kind, 16000)) for n in (1, 1153, 90_001)]
    wanted = [soundfile.read(file, dtype="float32")[0] for file in files]
    data = build({"files": files})
    assert data.report().datasets[""].tokens == sum(map(len, wanted))
    for found, samples in zip(sequences(data), wanted, strict=True):
        np.testing.assert_allclose(found, samples, atol=1e-6)
    chunks = sequences(build({"files": files[2]}, chunking=22_000))
    np.testing.assert_allclose(np.concatenate(chunks), wanted[2], atol=1e-4)
    with pytest.raises(tfseq.DataError, match="cut short"):
        build({"files": write("cut.x", Path(files[2]).read_bytes()[:-700])})


@pytest.mark.parametrize("cache_dir", [False, "cache"])
def test_skipping_names_each_bad_recording(cache_dir):
    takes()
    flac = bytearray(encoded(noise(20_000), ("FLAC", "PCM_16")))
    flac[10_000:10_100] = bytes(100)
    bad = {"blank": b"", "silent": encoded(np.zeros(0)), "cut": encoded(TAKES[0])[:-9]}
    for name, content in {**bad, "holed": bytes(flac)}.items():
        write(f"c/{name}", content)
    rows = ["blank,,a", "b.wav,0.15,b", "silent,,a", "cut,,a", "holed,,a", "gone,1,a", "a.wav,9,a"]
    table = {"files": write("c/m.csv", ["path,duration,text", *rows, ",,a", "c.wav,,c"])}
    audio = NEMO | table | {"on_error": "skip", "min_seconds": 0.01}
    for _ in range(2):
        data = build(audio, table | {"column": "text"}, cache_dir=cache_dir)
        assert_holds(data, TAKES[1:], ["b.wav", "c.wav"], [1, 2])
        assert data.report().dropped == {"datasets[0].on_error": 7}
        causes = {"blank": "is empty", "silent": "no samples", "cut": "cut short"}
        causes |= {"holed": "damaged", "gone": "no such file", "a.wav": "given as 9 s"}
        for key, cause in causes.items():
            assert cause in data.report().skipped[key]
    with pytest.raises(tfseq.DataError, match=r"No recording .* can be read.* no such file"):
        build(audio | {"base_dir": "elsewhere"})
    with pytest.raises(tfseq.DataError, match="set 'convert'"):
        build(audio | {"sample_rate": 16000})


def test_limits_in_seconds():
    files = {"files": takes()}
    assert_holds(build(files | {"min_seconds": 0.1, "max_seconds": 0.29}), TAKES)
    audio = files | {"min_seconds": 0.11, "max_seconds": 0.2}
    data = build(audio)
    assert_holds(data, [TAKES[1]])
    names = {"datasets[0].min_seconds": 1, "datasets[0].max_seconds": 1}
    assert data.report().dropped == names
    data = build(audio, training=False)
    assert_holds(data, [*TAKES[:2], TAKES[2][:1600]])
    assert (data.report().dropped, data.report().cut) == ({}, {"datasets[0].max_seconds": 1})
    padded = audio | {"pad_to_max_seq_length": True, "sample_rate": 16000, "convert": True}
    assert next(iter(build(padded).batches()))["values"].shape == (1, 3200)
    assert_holds(build(files | {"max_seconds": 1e300}), TAKES)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_seconds": 1, "max_seq_length": 5}, "cannot be combined with .*max_seconds"),
        ({"max_seconds": 1, "min_seconds": 2}, "min_seconds' must be no longer than"),
        ({"max_seconds": 0}, "above 0"),
        ({"min_seconds": "1s"}, "must be a number"),
        ({"on_error": "ignore"}, "on_error"),
    ],
)
def test_bad_limits(keys, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build({"files": takes(), **keys})


def test_kaldis_features_in_seconds():
    file = write("feats.ark", ["a [\n1\n2 ]", "b [\n1\n2\n3\n4 ]"])
    features = {"data_type": "kaldi", "files": file, "max_seconds": 0.03}
    assert flat(build(features | {"step_ms": 10}).batches(), "example_key") == ["a"]
    with pytest.raises(tfseq.HParamsError, match=r"needs .*step_ms"):
        build(features)


@pytest.mark.parametrize("split_by", [None, "word"])
def test_splits_stay_when_a_corpus_is_moved_and_reordered(split_by):
    write("c/long.wav", encoded(noise(8000)))
    rows = [{"path": "long.wav", "at": n / 50, "text": str(n % 10)} for n in range(40)]

    def split(file):
        audio = {"files": file, "column": "path", "offset_column": "at"}
        words = {"files": file, "column": "text", "classes": list("0123456789")}
        top = {"splits": {"train": 0.5, "val": 0.5}, "split_by": split_by}
        val = tfseq.build_splits(hparams(audio, words, **top))["val"].batches()
        return dict(zip(flat(val, "example_key"), flat(val, "word"), strict=True))

    before = split(json_lines("c/m.json", rows))
    shutil.move("c", "moved")
    assert split(json_lines("moved/m.json", rows[::-1])) == before
    assert 0 < len(before) < 40
    assert (len(before) == 4 * len(set(before.values()))) == (split_by is not None)


@pytest.mark.tensorflow
def test_predictions_are_named_by_the_paths_of_a_manifest():
    nemo()
    found = build(NEMO).predict(lambda length: length, "length", by_key=True)
    assert found == {"a.wav": 800, "b.wav": 1200, "c.wav": 2320}
