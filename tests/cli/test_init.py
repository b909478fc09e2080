"""`tfseq init`. What it writes is built, and the batches are compared with the files."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import yaml
from helpers import ROOT, command, result, write

import tfseq

SAMPLE = ROOT / "hparams" / "sample"
TEXTS = ["the soup is good", "a cold room", "no tea today", "what a fine view"]
GERMAN = ["die Suppe ist gut", "ein kaltes Zimmer", "heute kein Tee", "was für ein Blick"]
LABELS = ["pos", "neg", "neg", "pos"]
WORDS = [text.split() for text in TEXTS]
TAGS = [["O"] * (len(words) - 1) + ["B-X"] for words in WORDS]
CONLL = "".join(
    "".join(f"{word}\t{tag}\n" for word, tag in zip(words, tags, strict=True)) + "\n"
    for words, tags in zip(WORDS, TAGS, strict=True)
)


def table(name, **columns):
    """Write a table in the format that its suffix names."""
    rows = pa.table(columns).to_pylist()
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pa.table(columns), name)
    elif name.endswith((".csv", ".tsv")):
        delimiter = "," if name.endswith(".csv") else "\t"
        write(name, [delimiter.join(map(str, row)) for row in [columns, *map(dict.values, rows)]])
    else:
        write(name, json.dumps(rows) if name.endswith(".json") else map(json.dumps, rows))
    return name


def in_order(path="hparams.yaml", split=None):
    """Build a written file without shuffling, and with a row for each example."""
    hparams = yaml.safe_load(Path(path).read_text("utf-8"))
    tfseq.build(path)
    hparams.pop("batching")
    hparams.pop("outputs", None)
    hparams |= {"shuffle": False} | ({"split": split} if split else {})
    return tfseq.build(write(f"{path}.json", json.dumps(hparams)))


def texts(data, key="text_ids"):
    """Byte b has the id b + 4."""
    return [bytes((row[row > 3] - 4).tolist()).decode() for row in data.batches()[0][key]]


def labels(data):
    return [data.metadata("label")["class_names"][id_] for id_ in data.batches()[0]["label"]]


@pytest.fixture
def init(capsys):
    return lambda *arguments: result(capsys, "init", *arguments)


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        code, out, err = command(capsys, "init", *arguments)
        assert (code, out) == (1, "")
        assert not os.path.exists("hparams.yaml")
        return err

    return run


def test_parallel_text_with_splits(init):
    for split, part in (("train", slice(3)), ("dev", slice(3, 4))):
        write(f"data/{split}.en", TEXTS[part])
        write(f"data/{split}.de", GERMAN[part])
    assert (
        init("data/train.en", "data/train.de", "data/dev.de", "data/dev.en")["task"]
        == "translation"
    )
    assert texts(in_order(), "source_text_ids") == TEXTS[:3]
    assert texts(in_order(split="dev"), "target_text_ids") == GERMAN[3:]


def test_two_splits_of_equal_length_are_no_translation(init):
    assert init(write("test.txt", GERMAN), write("train.txt", TEXTS))["task"] == "language_model"
    assert texts(in_order()) == TEXTS


def test_numbered_parts_are_one_text(init):
    init(*[write(f"part{number}.txt", [text]) for number, text in enumerate(TEXTS)])
    assert '"part*.txt"' in Path("hparams.yaml").read_text()
    assert texts(in_order()) == TEXTS


def test_a_file_of_labels_may_come_first(init):
    init(write("labels.txt", LABELS), write("texts.txt", TEXTS))
    assert (texts(in_order()), labels(in_order())) == (TEXTS, LABELS)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "parquet", "txt"])
def test_classification_by_the_values(init, suffix):
    init(table(f"a.{suffix}", id=[1, 2, 3, 4], Urteil=LABELS, Satz=TEXTS))
    assert (texts(in_order()), labels(in_order())) == (TEXTS, LABELS)


def test_pairs_with_scores_and_gaps(init):
    init(table("a.jsonl", sentence1=TEXTS, sentence2=GERMAN, score=[0.5, None, 2.0, 4.25]))
    data = in_order()
    assert data.batches()[0]["label"].tolist() == [0.5, 2.0, 4.25]
    assert texts(data)[1] == TEXTS[2] + GERMAN[2]
    assert data.report().dropped == {"datasets[1].on_null": 1}


def test_hugging_faces_shards_of_translations(init):
    pairs = [{"de": de, "en": en} for de, en in zip(GERMAN, TEXTS, strict=True)]
    table("data/train-00000-of-00002.parquet", translation=pairs[:2])
    table("data/train-00001-of-00002.parquet", translation=pairs[2:3])
    table("data/test-00000-of-00001.parquet", translation=pairs[3:])
    init("data", "--column", "translation.en", "--column", "translation.de")
    assert texts(in_order(), "source_text_ids") == TEXTS[:3]
    assert texts(in_order(split="test"), "target_text_ids") == GERMAN[3:]


@pytest.mark.parametrize(
    ("cell", "text"), [('"a ""b"" c"', 'a "b" c'), ('"Stop" he said', '"Stop" he said')]
)
def test_quotes_in_tsv(init, cell, text):
    [note] = init(table("a.tsv", text=[cell, *TEXTS[1:]], label=LABELS))["notes"]
    assert "'quoting'" in note
    assert texts(in_order())[0] == text


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "a.parquet"])
def test_tagged_words(init, name):
    init(table(name, tokens=WORDS, ner_tags=TAGS) if "parquet" in name else write(name, CONLL))
    batch = in_order().batches()[0]
    assert batch["tag_ids"][0][batch["tag_weights"][0] == 1].tolist() == [1, 1, 1, 0]


def test_token_ids(init, refusal):
    name = table("a.jsonl", input_ids=[[5, 6, 7]], labels=[[-100, -100, 7]])
    assert "--set vocab_size=N" in refusal(name)
    init(name, "--set", "vocab_size=8")
    assert in_order().batches()[0]["label_weights"].tolist() == [[0, 1, 0]]

    np.array([300, 2, 9], np.uint16).tofile("a.bin")
    init("a.bin", "--set", "vocab_size=301", "--set", "dtype=uint16", "--force")
    assert in_order().batches()[0]["text_ids"].tolist() == [[300, 2, 9]]


@pytest.mark.parametrize(
    "columns",
    [
        {"chat": [[{"from": "human", "value": "Tea?"}, {"from": "gpt", "value": "No."}]]},
        {"instruction": ["Tea?"], "input": [""], "output": ["No."]},
    ],
)
def test_conversations(init, columns):
    init(table("a.json", **columns))
    assert texts(in_order()) == ["user: Tea?assistant: No."]
    assert in_order().batches()[0]["label_weights"].sum() == len("No.") + 1


@pytest.mark.parametrize(
    ("inputs", "seconds"),
    [
        *((name, 1.05) for name in ("speech", "speech/nemo.json", "librispeech", "common_voice")),
        ("speech/train-00000.parquet", 1.05),
        ("speech/shard-000000.tar", 1.05),
        ("speech/*.wav speech/text", 1.05),
        ("speech/train speech/test", 0.65),
        ("speech/cuts.jsonl", 0.6),
    ],
)
def test_speech(init, inputs, seconds):
    init(*(SAMPLE / name for name in inputs.split()), "--output", "elsewhere/a.yaml")
    rate = yaml.safe_load(Path("elsewhere/a.yaml").read_text())["datasets"][0]["sample_rate"]
    data = in_order("elsewhere/a.yaml")
    assert data.batches()[0]["speech_length"].sum() / rate == pytest.approx(seconds)
    first_text = (SAMPLE / "speech/text").read_text().splitlines()[0].split(maxsplit=1)[1]
    assert texts(data)[0].lower() == first_text


def test_kaldis_features_and_segments(init):
    import kaldi_native_io

    write("data/all/text", ["a yes"])
    with kaldi_native_io.FloatMatrixWriter("ark,scp:a.ark,data/all/feats.scp") as writer:
        writer.write("a", np.ones((7, 3), np.float32))
    init("data/all")
    assert in_order().batches()[0]["speech_values"].shape == (1, 7, 3)

    write("data/all/wav.scp", [f"long {SAMPLE}/speech/utt1.wav"])
    write("data/all/segments", ["a long 0.1 0.2"])
    init("data/all", "--force")
    assert in_order().batches()[0]["speech_values"].shape == (1, 800)


def test_each_split_has_its_own_recordings(init):
    for split, take in (("train", "utt1"), ("test", "utt2")):
        write(f"{split}/lists/text", ["a yes"])
        write(f"{split}/lists/wav.scp", ["a a.wav"])
        shutil.copy(SAMPLE / f"speech/{take}.wav", f"{split}/a.wav")
    init("train/lists", "test/lists")
    assert in_order(split="test").batches()[0]["speech_length"].tolist() == [2800]


def test_no_file_of_a_split_is_missed(refusal):
    for name in ("data/train/1.txt", "data/test/1.txt", "data/test/2.txt"):
        write(name, TEXTS)
    assert "2.txt: train has no such file" in refusal("data")


def test_a_folder_for_each_class(init):
    for name in ("train/take.wav", "car/take.WAV"):
        write(f"sounds [1]/{name}", (SAMPLE / "speech/utt1.wav").read_bytes())
    init("sounds [1]")
    assert labels(in_order()) == ["car", "train"]


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"a.en": TEXTS, "a.de": GERMAN[:3]}, "have 4 and 3 lines"),
        ({"a1.txt": TEXTS, "a2.txt": GERMAN}, "--task translation or --task language_model"),
        ({"a.en": TEXTS, "a.de": GERMAN, "a.fr": TEXTS}, "Pass a source and its target"),
        ({"a.txt": ["a b\tc d", "e\tf"]}, "--set file_format=tsv"),
        ({"a.csv": ["a b,x", "c d,x", "e f,x"]}, "column_names"),
        ({"a.csv": ["My reviews,", "text,label", "a b,x"]}, "'skip_lines'"),
        ({"a.csv": ["My reviews", "text,label", "a b,x"]}, "'skip_lines'"),
        ({"a.csv": ["text,label", ",x"]}, "'text' is empty"),
        ({"a.csv": ["first,second", "a b,c d", "e f,g h"]}, "--task translation"),
        ({"a.csv": ["text,mood,shop", "a b,x,y", "c d,x,y"]}, "--label NAME"),
        ({"train.csv": ["text,label", "a b,x"], "test.csv": ["text", "c d"]}, "Leave test out"),
        ({"dev.txt": TEXTS, "test.txt": GERMAN}, "seem to be splits"),
        ({"a.jsonl": ['{"audio": "gone.wav", "text": "a"}']}, "--set base_dir="),
        ({"wav.scp": ["a sox a.sph -t wav - |"]}, "never runs"),
        ({"a.txt": []}, "is empty"),
    ],
)
def test_it_says_what_to_pass(refusal, files, advice):
    assert advice in refusal(*(write(name, lines) for name, lines in files.items()))


@pytest.mark.parametrize("flag", ["--label=x", "--column=x", "--task=chat", "--set=skip_lines=1"])
def test_a_flag_without_effect_is_refused(refusal, flag):
    assert "does not fit these files" in refusal(write("a.txt", TEXTS), flag)


def test_set_reads_a_table_without_a_header(init):
    write("a.txt", ["My reviews", *map("|".join, zip(LABELS, TEXTS, strict=True))])
    settings = [
        "file_format=csv",
        "column_delimiter=|",
        "column_names=[label, text]",
        "skip_lines=1",
    ]
    init("a.txt", *(f"--set={setting}" for setting in settings))
    assert (texts(in_order()), labels(in_order())) == (TEXTS, LABELS)


def test_nothing_is_replaced_unasked(capsys):
    write("hparams.yaml", "mine")
    code, _, err = command(capsys, "init", write("a.txt", TEXTS))
    assert (code, Path("hparams.yaml").read_text()) == (1, "mine")
    assert "--force" in err


def test_only_the_start_is_read(init):
    write("a.txt", b"some words on a line\n" * 300_000 + b"\xff not UTF-8\n")
    assert init("a.txt")["task"] == "language_model"


def test_paths_hold_through_a_link_and_after_a_move(init):
    os.makedirs("project/deep/configs")
    os.symlink("deep/configs", "project/link")
    init(write("project/~a.txt", TEXTS), "--output", "project/link/a.yaml")
    os.rename("project", "moved")
    assert texts(in_order("moved/link/a.yaml")) == TEXTS


def test_users_text_stays_text(capsys):
    name = 'no: "x"\nseed: 5 # \\ \x1b[31m\u2028\x85'
    code, out, _ = command(capsys, "init", table("a: #b.jsonl", **{name: TEXTS, "null": LABELS}))
    written = Path("hparams.yaml").read_text("utf-8")
    assert code == 0
    assert (out + written).replace("\n", "").isprintable()
    assert [dataset["column"] for dataset in yaml.safe_load(written)["datasets"]] == [name, "null"]
    assert texts(in_order()) == TEXTS


def test_the_next_commands_run(init, capsys):
    name = table("a.csv", text=TEXTS, label=LABELS)
    lines = init(name, "--tokenizer", "new.model", "--output", "my configs/a.yaml")["next"]
    assert [line.split()[1] for line in lines] == ["vocab", "inspect", "peek"]
    for line in lines:
        code, out, err = command(capsys, *shlex.split(line)[1:])
        assert code == 0, err
    assert os.path.exists("new.model")
    assert TEXTS[0] in out
