"""Statistics for `normalize_features`: computed from the training split, or read from Kaldi's."""

import pickle
import shutil
from pathlib import Path

import kaldi_native_io as kaldi
import numpy as np
import pytest
import soundfile
from helpers import flat, sequences, write

import tfseq

RNG = np.random.default_rng(0)
TRAIN = {f"{s}-{n}": RNG.normal(ord(s), 2, (n, 3)).astype("f4") for s in "ab" for n in (4, 9, 20)}
DEV = {key: RNG.normal(90, 3, (5, 3)).astype("f4") for key in ("b-1", "c-1")}


def frames_of(speaker="", utterances=TRAIN):
    return np.vstack([x for key, x in utterances.items() if key.startswith(speaker)]).astype("f8")


def normalized(x, frames):
    return (x - frames.mean(0)) / frames.std(0)


def kaldi_matrix(frames):
    return np.array([[*frames.sum(0), len(frames)], [*np.square(frames).sum(0), 0]])


def write_folder(name, utterances):
    Path(name).mkdir(exist_ok=True)
    with kaldi.FloatMatrixWriter(f"ark,scp:{name}/feats.ark,{name}/feats.scp") as writer:
        for key, x in utterances.items():
            writer.write(key, x)
    write(f"{name}/utt2spk", [f"{key} {key[0]}" for key in utterances])
    with kaldi.DoubleMatrixWriter(f"ark,scp:{name}/cmvn.ark,{name}/cmvn.scp") as writer:
        for speaker in sorted({key[0] for key in utterances}):
            writer.write(speaker, kaldi_matrix(frames_of(speaker, utterances)))


@pytest.fixture(autouse=True)
def _folders(_private_folders):
    write_folder("train", TRAIN)
    write_folder("dev", DEV)


def hparams(folder="train", before=(), top=None, **kwargs):
    speakers = {"data_type": "label", "keyed": True, "classes": ["c", "b", "a"]}
    return {
        "type": "MultiAlignedData",
        "datasets": [
            {"data_type": "kaldi", "files": f"{folder}/feats.scp", "base_dir": "."},
            {"data_name": "speaker", "files": f"{folder}/utt2spk", **speakers},
        ],
        "batch_transformations": [*before, {"type": "normalize_features", "kwargs": kwargs}],
        "shuffle": False,
        **(top or {}),
    }


def statistics_of(data):
    return data.metadata()["statistics"]


def assert_rows(data, wanted):
    np.testing.assert_allclose(np.vstack(sequences(data)), np.vstack(wanted), atol=1e-4)


def test_global_statistics_come_from_the_kept_examples_of_train():
    given = hparams("{split}", top={"splits": ["train", "dev"]}, statistics="global")
    given["split_overrides"] = {"train": {"max_dataset_size": 4}}
    frames = np.vstack(list(TRAIN.values())[:4])
    dev = tfseq.build_splits(given)["dev"]
    assert_rows(dev, [normalized(x, frames) for x in DEV.values()])
    copy = pickle.loads(pickle.dumps(dev))
    np.testing.assert_allclose(statistics_of(copy)["mean"], frames.mean(0), rtol=1e-6)


def test_a_fraction_leaves_the_other_splits_out_of_the_statistics():
    top = {"splits": {"train": 0.5, "val": 0.5}, "outputs": ["example_key"], "cache_dir": "cache"}
    tfseq.build(hparams(top={"cache_dir": "cache"}, statistics="global"))
    splits = tfseq.build_splits(hparams(top=top, statistics="global"))
    keys = flat(splits["train"].batches(), "example_key")
    assert 0 < len(keys) < len(TRAIN)
    for data in splits.values():
        wanted = np.vstack([TRAIN[key] for key in keys]).std(0)
        np.testing.assert_allclose(statistics_of(data)["std"], wanted, rtol=1e-5)


def test_speakers_are_matched_by_name_and_a_new_one_gets_the_global_statistics():
    given = hparams("{split}", top={"splits": ["train", "dev"]}, statistics="speaker")
    given["split_overrides"] = {"dev": {"datasets": {"speaker": {"classes": ["b", "c"]}}}}
    with pytest.warns(UserWarning, match=r"no frame of 1 speaker\(s\), such as 'c'"):
        train, dev = tfseq.build_splits(given).values()
    assert_rows(train, [normalized(x, frames_of(key[0])) for key, x in TRAIN.items()])
    assert_rows(dev, [normalized(DEV["b-1"], frames_of("b")), normalized(DEV["c-1"], frames_of())])


def test_numbered_speakers_in_batches_of_frames_without_variance():
    write("train/utt2spk", [f"{key} {1000 * ord(key[0])}" for key in TRAIN])
    top = {"batching": {"type": "frames"}}
    given = hparams(top=top, statistics="speaker", speaker_name="who", variance=False)
    given["datasets"][1] |= {"data_type": "int", "data_name": "who", "classes": None}
    wanted = np.vstack([x - frames_of(key[0]).mean(0) for key, x in TRAIN.items()])
    np.testing.assert_allclose(flat(tfseq.build(given).batches(), "values"), wanted, atol=1e-4)


def test_statistics_are_of_the_features_without_augmentation_and_follow_a_changed_recording():
    def built(*later):
        steps = [{"type": "log_mel", "kwargs": {"num_bins": 8}}, *later]
        datasets = [{"data_type": "audio", "files": "wav.scp"}]
        given = {"datasets": datasets, "batch_transformations": steps, "cache_dir": "cache"}
        return tfseq.MultiAlignedData(given)

    write("wav.scp", ["a a.wav", "b b.wav"])
    soundfile.write("a.wav", RNG.uniform(-0.5, 0.5, 900), 8000)
    wave = RNG.uniform(-0.1, 0.1, 2000)
    for _ in range(2):
        wave[:500] *= 3  # far from the middle, which the fingerprint samples
        soundfile.write("b.wav", wave, 8000)
        entry = {"type": "normalize_features", "kwargs": {"statistics": "global"}}
        wanted = np.vstack(sequences(built())).mean(0)
        found = statistics_of(built("spec_augment", entry))["mean"]
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_statistics_are_computed_once_whatever_the_batching():
    def entries():
        return {path: path.stat().st_mtime_ns for path in Path("cache").glob("*.tfseq")}

    first = tfseq.build(hparams(top={"cache_dir": "cache"}, statistics="global"))
    before = entries()
    top = {"cache_dir": "cache", "shuffle": True, "batching": {"type": "packed", "length": 32}}
    second = tfseq.build(hparams(top=top, statistics="global"))
    assert len(before) == 3  # the archive's index, the speakers, and the sums
    assert entries() == before
    assert np.array_equal(statistics_of(first)["std"], statistics_of(second)["std"])
    write_folder("train", {key: x + 1 for key, x in TRAIN.items()})
    third = tfseq.build(hparams(top=top, statistics="global"))
    np.testing.assert_allclose(statistics_of(third)["mean"], frames_of().mean(0) + 1)


def test_the_padding_in_a_chunks_context_is_not_counted():
    step = {"type": "normalize_features", "kwargs": {"statistics": "global"}}
    dataset = {"data_type": "array", "arrays": list(TRAIN.values())}
    chunks = {"chunking": 5, "chunk_context": [2, 2], "batch_transformations": [step]}
    data = tfseq.MultiAlignedData({"datasets": [dataset], **chunks})
    np.testing.assert_allclose(data.metadata()["statistics"]["mean"], frames_of().mean(0))


def test_what_a_users_function_makes_is_not_cached():
    for factor in (2, 3):

        def scale(batch, seeds, factor=factor):
            return batch | {"values": batch["values"] * factor}

        data = tfseq.build(hparams(before=[scale], top={"cache_dir": "c"}, statistics="global"))
        np.testing.assert_allclose(statistics_of(data)["mean"], frames_of().mean(0) * factor, 1e-6)


def test_an_evaluation_builder_that_computes_its_own_statistics_warns():
    with pytest.warns(UserWarning, match="computed from this builder's own data"):
        tfseq.build(hparams("dev", top={"training": False}, statistics="global"))


def test_each_splits_cmvn_scp_from_an_hparams_file(monkeypatch):
    options = {"statistics": "speaker", "cmvn_file": "{split}/cmvn.scp", "base_dir": "."}
    given = hparams("{split}", top={"splits": ["train", "dev"]}, **options)
    path = Path(write("h.yaml", str(given))).resolve()
    monkeypatch.chdir("train")
    assert_rows(tfseq.build_splits(path)["dev"], [normalized(x, x) for x in DEV.values()])


@pytest.mark.parametrize("form", ["archive", "binary", "text", "text with a BOM"])
def test_global_statistics_from_kaldis_files(form):
    options = {"cmvn_file": "global.cmvn"}
    if form == "archive":
        options = {"cmvn_file": "train/cmvn.ark", "statistics": "global"}
    kaldi.DoubleMatrix(kaldi_matrix(frames_of())).write("global.cmvn", form == "binary")
    if "BOM" in form:
        write("global.cmvn", "\ufeff" + Path("global.cmvn").read_text().replace("\n", "\r\n"))
    found = statistics_of(tfseq.build(hparams("dev", **options)))
    np.testing.assert_allclose(found["mean"], frames_of().mean(0), rtol=1e-5)
    tolerance = 1e-2 if "text" in form else 1e-9  # Kaldi writes text with few digits
    np.testing.assert_allclose(found["std"], frames_of().std(0), rtol=tolerance)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no statistics"),
        ("a [ 1 2 3 4 ]", r"'a' has the shape \[4\]"),
        ("[\n1 2 3\n1 2 0 ]", "is for 2 features, but .* gets 3"),
        ("a [\n1 2 3 0\n1 2 3 0 ]", "a count of frames above 0"),
        ("a [\n1 2 3 4\n1 2 3 0 ]\nb [\n1 4\n1 0 ]", "'b' is for 1 features"),
        ("a [\n1 2 3 4\n1 2 3 0 ]\n" * 2, "'a' occurs twice"),
        ("a [\n1 2 3 4\n1 2 3 0 ]", r"no statistics for 1 speaker\(s\), such as 'b'"),
    ],
)
def test_a_bad_cmvn_file(content, message):
    with pytest.raises(tfseq.DataError, match=f"bad.ark.*{message}"):
        tfseq.build(hparams(statistics="speaker", cmvn_file=write("bad.ark", content)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": "train"}, "one of 'global', 'speaker'"),
        ({"statistics": "speaker", "speaker_name": "who"}, "none is named 'who'"),
        ({"speaker_name": "who"}, "needs 'statistics' to be 'speaker'"),
        ({"statistics": "speaker", "top": {"batching": {"type": "slots"}}}, "rows are shared"),
        ({"cmvn_file": "train/cmvn.scp"}, "must say how to use the 2 entries"),
        ({"cmvn_file": "train/cmvn.scp", "mean": [0, 0, 0]}, "cannot be combined"),
        ({"base_dir": "."}, "needs 'cmvn_file'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        tfseq.build(hparams(**options))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.full((2, 3), np.inf), "example 0 .* not finite"),
        (np.ones((0, 3)), "has no frame"),
        (np.ones(5), "put 'log_mel' or 'mfcc' first"),
    ],
)
def test_data_that_has_no_statistics(array, message):
    given = hparams(statistics="global") | {"datasets": [{"data_type": "array", "arrays": [array]}]}
    with pytest.raises((tfseq.DataError, tfseq.HParamsError), match=message):
        tfseq.build(given)


def test_a_saved_encoder_keeps_the_statistics():
    given = hparams(statistics="speaker", cmvn_file="train/cmvn.ark")
    given["datasets"][0]["data_name"] = "x"
    tfseq.build(given).encoder().save("encoder")
    shutil.rmtree("train")
    encoder, x = tfseq.load_encoder("encoder"), DEV["b-1"]
    found = encoder(x=[x, x], speaker=["b", "c"])["x_values"]
    wanted = [normalized(x, frames_of("b")), normalized(x, frames_of())]
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    np.testing.assert_allclose(encoder(x=[x])["x_values"], wanted[1:], atol=1e-4)
