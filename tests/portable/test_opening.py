"""A portable corpus gives the batches and the report of its source files, without them."""

import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from corpora import assert_same_batches, counts_of, prepared
from helpers import ROOT, column, flat, of_lengths, text, write
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tfseq
from tfseq.builders.hparams_files import load_hparams

DATASET_KEYS = ("dataset", "source_dataset", "target_dataset", "datasets")
LINES = ["a b zebra", "c", "yak d e f g zebra", "h h", "a b c d e f g h", "é"]


def mono_hparams(lines=LINES, top=None, **keys):
    return {"type": "MonoTextData", "dataset": text(lines, **keys), "shuffle": False, **(top or {})}


def without_datasets(hparams):
    return {key: value for key, value in hparams.items() if key not in DATASET_KEYS}


def assert_alike(opened, hparams):
    """In training and in evaluation."""
    for mode in ({"shuffle": False}, {"training": False}):
        data, expected = tfseq.build(opened | mode), tfseq.build(hparams | mode)
        assert_same_batches(data, expected)
        assert counts_of(data) == counts_of(expected)
        for source in expected.route.sources:
            assert data.metadata(source.name) == expected.metadata(source.name)


def test_a_copy_opens_without_the_source_files():
    prepared(mono_hparams(max_seq_length=6, length_filter_mode="discard"), "made")
    shutil.move("made", "elsewhere")
    for name in ("text.txt", "text.vocab"):
        Path(name).unlink()
    write("sub/h.yaml", "corpus: ../elsewhere\nshuffle: false\nbatch_size: 2")
    data = tfseq.build("sub/h.yaml")
    assert column(data.batches(), "text_ids") == [
        [[1, 4, 5, 3, 2], [1, 6, 2, 0, 0]],
        [[1, 3, 7, 8, 9, 10, 3, 2], [1, 11, 11, 2, 0, 0, 0, 0]],
        [[1, 3, 2]],
    ]
    assert b" ".join(data.batches()[1]["text"][0]) == b"<BOS> yak d e f g zebra <EOS>"
    assert data.report().dropped_names == {"dataset.max_seq_length": ["text.txt, line 5"]}
    assert (data.dataset_size(), data.vocab.size) == (6, 12)
    assert data.encoder()(text="b gnu")["text_ids"].tolist() == [[1, 5, 3, 2]]


@pytest.mark.parametrize(("size", "dtype"), [(256, "uint8"), (257, "uint16"), (65_537, "int32")])
def test_shards_are_arrow_files_with_narrow_ids(size, dtype):
    rows = [[size - 1, 3], [7]]
    dataset = {"data_type": "token_ids", "values": rows, "vocab_size": size, "data_name": "x"}
    prepared({"type": "MultiAlignedData", "datasets": [dataset]}, "corpus", shards=1)
    ids = pa.ipc.open_file("corpus/shard-000000.arrow").read_all()["values:x"]
    assert (ids.to_pylist(), str(ids.type.value_type)) == (rows, dtype)
    data = tfseq.build({"corpus": "corpus", "shuffle": False, "batch_size": 1})
    assert flat(data.batches(), "x_text_ids") == rows


@pytest.mark.parametrize(
    "name",
    [
        *("chat", "csv_classification", "htk_frames", "frame_classifier", "scalars"),
        *("sentence_pairs", "tagging", "translation"),
    ],
)
def test_ready_hparams(name):
    shutil.copytree(ROOT / "hparams", "hparams")
    hparams = load_hparams(f"hparams/{name}.yaml", False)
    hparams["batch_transformations"] = []
    tfseq.build(hparams)  # which writes any classes
    assert_alike(without_datasets(hparams) | {"corpus": prepared(hparams, "corpus")}, hparams)


def two_marker_tokenizer():
    """It puts two markers on each side of a text."""
    tokens = ["<unk>", "<pad>", "<s>", "</s>", "<x>", *"abcdefgh"]
    tokenizer = Tokenizer(models.WordLevel({t: i for i, t in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(tokens[:5])
    markers = [("<s>", 2), ("</s>", 3), ("<x>", 4)]
    tokenizer.post_processor = processors.TemplateProcessing("<s> <x> $A <x> </s>", None, markers)
    tokenizer.save("tokenizer.json")
    return {"tokenizer": "tokenizer.json", "vocab_file": ""}


def random_case(rng):
    """Return hparams, and limits for their first dataset that the corpus can take as well."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    lengths = [3, *rng.integers(1, 12, rng.integers(4, 30))]
    lines = [" ".join(rng.choice([*"abcdefgh", "yak", f"w{n}"], n)) for n in lengths]
    first = text(lines, data_name="x", truncate_side=pick("left", "right"))
    first |= pick({}, {"bos_token": ""}, {"eos_token": ""}, two_marker_tokenizer())
    steps = [rng.normal(size=(n, 2)).astype(np.float32) for n in lengths]
    frames = {"data_type": "array", "arrays": steps, "data_name": "y", "pad_value": -1}
    others = [
        [],
        [frames],
        [{"data_type": "int", "values": [pick(1, 2, None) for _ in lines], "on_null": "skip"}],
        [frames | {"arrays": [each[0] for each in steps], "sequence": False}],
        [frames | {"arrays": [each[0] for each in steps], "repeat_over": "x"}],
    ]
    if "tokenizer" not in first:
        others += [[frames | {"aligned_with": "x"}]] * 2
    first |= pick({}, {"max_seq_length": 9}, {"max_seq_length": 6, "length_filter_mode": "discard"})
    limits = pick(
        {},
        {"max_seq_length": 4, "length_filter_mode": "truncate"},
        {"max_seq_length": 8, "length_filter_mode": "discard"},
    )
    limits |= pick({}, {"min_seq_length": 3})
    top = pick(
        {"bucket_boundaries": [6]},
        {"batching": {"type": "tokens", "max_tokens": 40}},
        {"chunking": 3},
        {"batching": {"type": "packed", "length": 16}},
    )
    if "bucket_boundaries" in top and "max_seq_length" in limits:
        limits |= pick({"pad_to_max_seq_length": True}, {"pad_side": "left"})
    datasets = [first, *pick(*others)]
    if "chunking" in top and datasets[-1] is frames:  # its chunks would not match the text's
        top = {}
    return {"type": "MultiAlignedData", "datasets": datasets, **top}, limits


@pytest.mark.parametrize("seed", range(14))
def test_random_datasets_and_limits(seed):
    rng = np.random.default_rng(seed)
    hparams, limits = random_case(rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folder = prepared(hparams, "corpus", shards=int(rng.integers(1, 8)))
        opened = without_datasets(hparams) | {"corpus": folder}
        hparams["datasets"][0] |= limits
        assert_alike(opened | {"datasets": [{"data_name": "x", **limits}]}, hparams)


def test_keys_and_what_did_not_match():
    keys = [f"utt{number}" for number in range(20)]
    words = text([f"{key} a b" for key in keys], keyed=True)
    lines = [f"{key} 1" for key in [*keys[:3], "stray", *keys[4:17], *keys[18:]]]
    numbers = {"files": write("n.txt", lines), "data_type": "int", "keyed": True}
    hparams = {"type": "MultiAlignedData", "datasets": [words, numbers], "on_mismatch": "skip"}
    hparams |= {"outputs": ["example_key", "data"], "splits": {"train": 0.6, "val": 0.4}}
    opened = {"corpus": prepared(hparams, "corpus"), "outputs": hparams["outputs"]}
    skipped = {}
    for split in ({"split": "train"}, {"split": "val"}):
        assert_alike(opened | split, hparams | split)
        data = tfseq.build(opened | split | {"seed": 1})
        assert sorted(flat(data.batches(), "example_key")) == sorted(
            flat(tfseq.build(hparams | split).batches(), "example_key")
        )
        assert not skipped.keys() & data.report().skipped.keys()
        skipped |= data.report().skipped
    assert sorted(skipped) == ["stray", "utt17", "utt3"]


def clips(*subtypes):
    rng = np.random.default_rng(0)
    for number, subtype in enumerate(subtypes):
        soundfile.write(f"{number}.wav", rng.uniform(-1, 1, 800 * (number + 1)), 8000, subtype)
    return {"data_type": "audio", "files": "*.wav", "data_name": "audio"}


def test_clips_take_16_bits_where_that_is_exact():
    hparams = {"type": "MultiAlignedData", "datasets": [clips("PCM_16", "FLOAT", "PCM_16")]}
    opened = {"corpus": prepared(hparams, "corpus")}
    names = [pa.ipc.open_file(f"corpus/shard-00000{n}.arrow").schema.names for n in (0, 1)]
    assert ["pcm16:audio" in each for each in names] == [True, False]
    assert_alike(opened, hparams)
    limit = {"data_name": "audio", "max_seconds": 0.25}
    hparams["datasets"][0] |= limit
    assert_alike(opened | {"datasets": [limit]}, hparams)


@pytest.mark.parametrize("keys", [{"speed_factors": [0.9, 1.1]}, {"crop_seconds": 0.15}])
def test_speeds_and_crops_are_drawn_as_from_the_files(keys):
    hparams = {"type": "MultiAlignedData", "datasets": [clips(*["PCM_16"] * 3) | keys], "seed": 1}
    opened = {"corpus": prepared(hparams, "corpus"), "seed": 1}
    assert_alike(opened, hparams)
    for epoch in range(3):
        data, expected = (tfseq.build(each).batches(epoch) for each in (opened, hparams))
        assert flat(data, "audio_values") == flat(expected, "audio_values")


@pytest.mark.tensorflow
def test_statistics_are_inside_and_tensorflow_reads_keys(monkeypatch):
    arrays = [np.full((2, 3), value, np.float32) for value in (1, 3, 5)]
    normalize = {"type": "normalize_features", "kwargs": {"statistics": "global"}}
    rest = {"batch_transformations": [normalize], "outputs": ["values", "example_key"], "seed": 1}
    names = {"files": write("n", ["u 1", "v 2", "w 3"]), "data_type": "int", "keyed": True}
    datasets = [{"data_type": "array", "arrays": arrays}, names]
    prepared({"type": "MultiAlignedData", "datasets": datasets, **rest}, "corpus")
    with monkeypatch.context() as patched:
        patched.delattr("tfseq.tf.fitting.measuring.Features._sum")
        data = tfseq.build({"corpus": "corpus", **rest})
    assert data.metadata()["statistics"]["mean"].tolist() == [3, 3, 3]
    [batch] = data.epoch(0)
    signs = np.sign(batch["values"].numpy()[:, 0, 0])
    assert dict(zip(batch["example_key"].numpy(), signs, strict=True)) == {
        b"u": -1,
        b"v": 0,
        b"w": 1,
    }
    fewer = tfseq.build({"corpus": "corpus", "max_dataset_size": 2, **rest})
    assert fewer.metadata()["statistics"]["mean"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("keys", [{}, {"split_by": "stars"}, {"stratify_by": "stars"}])
def test_splits_are_those_of_the_source_files(keys):
    words = text([f"a {number % 70}" for number in range(100)])
    stars = {"data_type": "int", "data_name": "stars", "values": list(range(20)) * 5}
    hparams = {"type": "MultiAlignedData", "datasets": [words, stars], **keys}
    hparams["splits"] = {"val": 0.2, "train": 0.5, "test": 0.3}
    rest = {"outputs": ["example_id"], "seed": 1}
    splits = tfseq.build_splits({"corpus": prepared(hparams, "corpus", shards=4), **rest})
    assert list(splits) == ["val", "train", "test"]
    for name, expected in tfseq.build_splits(hparams | rest).items():
        assert sorted(flat(splits[name].batches())) == sorted(flat(expected.batches()))
        assert splits[name].dataset_size() == expected.dataset_size()
    assert tfseq.build({"corpus": "corpus"}).dataset_size() == splits["train"].dataset_size()
    with pytest.raises(tfseq.HParamsError, match=r"'splits' was .* when the corpus was prepared"):
        tfseq.build({"corpus": "corpus", "splits": {"train": 0.9, "val": 0.1}})


def test_splits_with_files_of_their_own():
    for name, lines in {"train": ["a", "b"], "val": ["c"]}.items():
        dataset = text(lines, name=name) | {"files": "{split}.txt", "vocab_file": "train.vocab"}
        hparams = {"type": "MonoTextData", "dataset": dataset, "splits": ["train", "val"]}
        prepared(hparams | {"split": name}, f"out/{name}")
    splits = tfseq.build_splits({"corpus": "out/{split}", "splits": ["train", "val"]})
    assert [data.dataset_size() for data in splits.values()] == [2, 1]
    with pytest.raises(tfseq.HParamsError, match="same data as train"):
        tfseq.build_splits({"corpus": "out/train", "splits": ["train", "val"]})


def test_fractions_beside_a_split_of_its_own_and_overrides_by_name():
    for name, lengths in {"main": range(1, 30), "test": [5]}.items():
        datasets = [text(of_lengths(lengths), data_name="x")]
        splits = {"splits": {"train": 0.5, "val": 0.5}, "split_by": "x"} if name == "main" else {}
        prepared({"type": "MultiAlignedData", "datasets": datasets, **splits}, name, shards=1)
    overrides = {"test": {"corpus": "test"}, "val": {"datasets": {"x": {"max_seq_length": 1}}}}
    shares = {"train": 0.5, "val": 0.5, "test": None}
    splits = tfseq.build_splits({"corpus": "main", "splits": shares, "split_overrides": overrides})
    assert flat(splits["test"].batches(), "x_length") == [7]
    assert set(flat(splits["val"].batches(), "x_length")) == {3}


def test_pickles_and_own_hparams_build_the_same():
    prepared(mono_hparams(), "corpus")
    data = tfseq.build({"corpus": "corpus", "dataset": {"max_seq_length": 2}, "batch_size": 2})
    pickled = pickle.dumps(data)
    assert_same_batches(pickle.loads(pickled), data)
    seeded = tfseq.build({"corpus": "corpus", "dataset": {"max_seq_length": 2}, "seed": 1})
    assert_same_batches(tfseq.MonoTextData(seeded.hparams), seeded)
    prepared(mono_hparams([*LINES[:-1], "b"]), "corpus")
    with pytest.raises(tfseq.DataError, match="'corpus' has other shards"):
        pickle.loads(pickled)


def test_a_fingerprint_holds_for_a_copy_and_tells_splits_and_limits_apart():
    prepared(mono_hparams(of_lengths(range(1, 30)), {"splits": {"train": 0.5, "val": 0.5}}), "a")
    shutil.copytree("a", "b")
    saved = tfseq.build({"corpus": "a"}).route.fingerprint
    assert tfseq.build({"corpus": "b"}).route.fingerprint == saved
    assert tfseq.build({"corpus": "b", "split": "val"}).route.fingerprint.data != saved.data
    shorter = tfseq.build({"corpus": "b", "dataset": {"max_seq_length": 3}}).route.fingerprint
    assert list(shorter.hparam_changes(saved))


@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_mixtures(mix):
    other = mono_hparams(["gnu a"], {"shuffle": True}, name="other")
    members = [{"corpus": prepared(mono_hparams(), "corpus")}, other]
    data = tfseq.MixedData({"builders": members, "mix": mix, "seed": 1, "batch_size": 1})
    rows = [b" ".join(row[1:-1]).decode() for batch in data.batches() for row in batch["text"]]
    assert sorted(rows) == sorted([*LINES, "gnu a"])


def test_the_encoder_needs_the_preprocess_again():
    prepared(mono_hparams(["A B"], preprocess=str.lower), "corpus")
    with pytest.raises(tfseq.HParamsError, match=r"'dataset\.preprocess' must be given"):
        tfseq.build({"corpus": "corpus"}).encoder()
    encoder = tfseq.build({"corpus": "corpus", "dataset": {"preprocess": str.lower}}).encoder()
    encoder.save("encoder")
    encoder = tfseq.load_encoder("encoder", preprocess=str.lower)
    assert encoder(text="C")["text_ids"].tolist() == [[1, 6, 2]]


def test_embeddings_are_read_when_the_corpus_is_opened():
    init = {"file": write("glove.txt", ["b 0.5 1.5"]), "dim": 2, "read_fn": "load_glove"}
    opened = {"corpus": prepared(mono_hparams(), "corpus"), "dataset": {"embedding_init": init}}
    assert tfseq.build(opened).embedding_init_value[5].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dataset": {"files": "text.txt"}}, "'dataset.files' cannot be set beside 'corpus'"),
        ({"dataset": {"lowercase": True}}, "'dataset.lowercase' cannot be set beside 'corpus'"),
        ({"dataset": {"max_seq_length": 5}}, "cannot be raised or lifted"),
        ({"dataset": {"length_filter_mode": "discard"}}, "cannot be raised or lifted"),
        ({"type": "ScalarData"}, "prepared for a MonoTextData"),
        ({"route": "streamed"}, "needs the planned route"),
        ({"splits": {"train": 0.5, "val": 0.5}}, "'splits' was None when"),
        ({"shard_window": 2, "seq_ordering": "sorted"}, "set 'shard_window' to 3"),
        ({"shard_window": 2, "batching": {"type": "bptt", "length": 3}}, "'bptt' cannot be"),
    ],
)
def test_what_a_corpus_cannot_give(keys, message):
    prepared(mono_hparams(max_seq_length=4), "corpus")
    with pytest.raises(tfseq.HParamsError, match=message):
        tfseq.build({"corpus": "corpus", **keys})


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [
        ("chat", {"dataset": {"max_seq_length": 5}}, "without labels"),
        ("sentence_pairs", {"datasets": [{"max_seq_length": 5}]}, "cut the pairs"),
        ("tagging", {"datasets": [{"max_seq_length": 100}]}, "windows are laid out"),
    ],
)
def test_cuts_that_only_the_preparation_can_make(name, limit, message):
    folder = prepared(ROOT / f"hparams/{name}.yaml", "corpus")
    with pytest.raises(tfseq.HParamsError, match=message):
        tfseq.build({"corpus": folder, **limit})


def test_other_kinds_are_refused():
    with pytest.raises(tfseq.HParamsError, match="cannot hold utterances"):
        prepared(mono_hparams(variable_utterance=True), "corpus")
    with pytest.raises(tfseq.HParamsError, match="other_transformations"):
        prepared(mono_hparams(other_transformations=[abs]), "corpus")
    streams = {"x": {"dim": 5, "sparse": True}}
    sparse = {"data_type": "ctf", "files": write("a.ctf", ["0 |x 3:1"]), "streams": streams}
    with pytest.raises(tfseq.HParamsError, match="cannot hold sparse data"):
        prepared({"type": "MultiAlignedData", "datasets": [sparse]}, "corpus")
    assert not Path("corpus").exists()
