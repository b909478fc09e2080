import codecs
import gzip
import random
import warnings
import zlib
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import (
    batches,
    column,
    example,
    flat,
    mono,
    numbered,
    of_lengths,
    text,
    write,
    write_records,
)

import tfseq

STREAMED = {"route": "streamed"}
PIECES = ["a", "b", "é", "猫", " ", " ", " ", "\t", "::", "|||", "|", "<EOS>", "\r", "\u2028", "\0"]


def random_dataset(rng, name, count):
    if name != "x" and rng.random() < 0.3:
        values = [rng.choice(["-3", " 7 ", "+12"]) for _ in range(count)]
        data_type = rng.choice(["int", "float"])
        return {"files": write(f"{name}.txt", values), "data_type": data_type, "data_name": name}
    lines = [
        "".join(rng.choices(PIECES, k=rng.randrange(14))) + rng.choice(["\n", "\r\n"])
        for _ in range(count)
    ]
    cut, is_packed, files = rng.randrange(count + 1), rng.random() < 0.3, []
    for index, part in enumerate((lines[:cut], lines[cut:])):
        content = rng.choice([b"", codecs.BOM_UTF8]) + "".join(part).encode()
        if part and len(part[-1]) > 2 and rng.random() < 0.5:
            content = content[:-1]
        files.append(
            write(
                f"{name}{index}" + ".gz" * is_packed,
                gzip.compress(content) if is_packed else content,
            )
        )
    limit = rng.choice([None, 1, 4, 9])
    return {
        "files": files,
        "vocab_file": write("vocab", ["a", "é", "b", ":"]),
        "data_name": name,
        "delimiter": rng.choice([" ", " ", "", None, "::"]),
        "bos_token": rng.choice(["", "<s>"]),
        "eos_token": rng.choice(["", "<EOS>"]),
        "max_seq_length": limit,
        "length_filter_mode": rng.choice(["truncate", "discard"]),
        "pad_to_max_seq_length": bool(limit) and rng.random() < 0.4,
        "variable_utterance": rng.random() < 0.3,
        "max_utterance_cnt": rng.randrange(3),
    }


@pytest.mark.filterwarnings("ignore:No token of", "ignore:.*holds a NUL")
@pytest.mark.parametrize("seed", range(16))
def test_both_routes_agree(seed):
    rng = random.Random(seed)
    count, boundaries = rng.randrange(40), sorted(rng.sample(range(9), rng.randrange(3)))
    extras = [
        "x_mask",
        "x_input_ids",
        "x_label_ids",
        "x_label_weights",
        "example_id",
        "example_weight",
    ]
    hparams = {
        "datasets": [random_dataset(rng, name, count) for name in "xy"[: rng.randint(1, 2)]],
        "shuffle": False,
        "bucket_boundaries": boundaries,
        "bucket_batch_sizes": [rng.randint(1, 6) for _ in range(len(boundaries) + 1)],
        "allow_smaller_final_batch": rng.random() < 0.7,
        "num_epochs": rng.randint(1, 3),
        "max_dataset_size": rng.choice([-1, -1, 9]),
        "outputs": rng.choice([None, None, extras]),
    }
    planned, streamed = (tfseq.MultiAlignedData(hparams | route) for route in ({}, STREAMED))
    assert streamed.list_items() == planned.list_items()
    assert batches(streamed.dataset) == batches(planned.dataset)
    if seed % 4 == 0:
        assert batches(streamed.epoch(0, 0, (1, 2))) == batches(planned.batches(0, 0, (1, 2)))
    if seed % 4 == 1:
        reports = [data.report() for data in (planned, streamed)]
        for field in ("examples", "kept", "dropped", "cut", "batches", "datasets"):
            assert getattr(reports[0], field) == getattr(reports[1], field), field


def test_lines_stay_whole_and_aligned_across_chunks():
    lines = [f"{i} {'é' * (i % 300)}" for i in range(4000)]
    datasets = [
        text("\r\n".join(lines), ["0"]),
        {"data_type": "int", "files": write("n", range(4000))},
    ]
    data = tfseq.MultiAlignedData({"datasets": datasets, "seed": 0, "batch_size": 500, **STREAMED})
    rows = [pair for b in batches(data.dataset) for pair in zip(b["data"], b["text"], strict=True)]
    assert [" ".join(row[1:3]).removesuffix("<EOS>") for _, row in sorted(rows)] == lines
    assert (data.dataset_size(), data.num_batches()) == (4000, 8)


def test_orders():
    data = numbered(50, seed=0, **STREAMED)
    passes, epochs = (
        [flat(data.dataset) for _ in range(2)],
        [flat(data.epoch(n)) for n in (1, 1, 2)],
    )
    assert passes[0] != passes[1]
    assert epochs[0] == epochs[1] != epochs[2]
    assert all(sorted(order) == list(range(50)) for order in passes + epochs)
    assert flat(numbered(50, seed=0, **STREAMED).dataset) == passes[0]


def shorten(example, spec):
    if example["length"] > 4:
        example["length"] = 3
    return example | {"size": spec.vocab.size, "markers": spec.decoder.added_length}


def test_transformations_see_unprefixed_keys_and_decide_discarding(monkeypatch):
    write(
        "my_functions.py",
        "def double(example, spec): return {**example, 'size': example['size'] * 2}",
    )
    monkeypatch.syspath_prepend(".")
    dataset = {
        "data_name": "x",
        "other_transformations": [shorten, "my_functions.double"],
        "max_seq_length": 1,
        "length_filter_mode": "discard",
    }
    data = mono(["a", "a b", "a b c"], dataset)
    [batch] = batches(data.dataset)
    assert (batch["x_length"], batch["x_size"], batch["x_markers"]) == ([3, 3], [24, 24], [2, 2])
    assert batch["x_text_ids"] == [[1, 4, 2, 0, 0], [1, 4, 5, 6, 2]]
    report = data.report()
    assert (report.route, report.dropped) == ("streamed", {"dataset.max_seq_length": 1})
    assert "dataset.other_transformations" in report.route_reason


def test_a_scalars_key_in_transformations():
    def square(example, spec):
        return example | {
            "square": example[spec.decoder.data_tensor_name] ** 2,
            "key": spec.decoder.data_tensor_name,
        }

    dataset = {
        "files": write("n", [3]),
        "data_name": "n",
        "data_type": "int",
        "other_transformations": [square],
    }
    assert batches(tfseq.ScalarData({"dataset": dataset}).dataset) == [
        {"n": [3], "square": [9], "key": ["n"]}
    ]
    multi = tfseq.MultiAlignedData({"datasets": [dataset]})
    assert batches(multi.dataset) == [{"n": [3], "n_square": [9], "n_key": [""]}]


def test_bucket_length_fn_sees_prefixed_keys():
    hparams = {
        "bucket_boundaries": [1],
        "bucket_length_fn": lambda example: example["x_length"] % 2,
    }
    data = mono(of_lengths([1, 2, 3, 4]), {"data_name": "x"}, outputs=["example_id"], **hparams)
    assert column(data.dataset) == [[1, 3], [0, 2]]


def test_the_graph_calls_no_python_and_the_first_batch_needs_no_pass():
    data = mono(b"a b c d e f g h\n" * 400_000 + b"\xff", shuffle=True, **STREAMED)
    assert b"PyFunc" not in data.dataset._as_serialized_graph().numpy()
    assert len(next(iter(data.dataset))["length"]) == 64


@pytest.mark.parametrize(
    ("content", "dataset", "message"),
    [
        (b"a\n" * 200_000 + b"\xed\xa0\x80", {}, r"text\.txt, line 200001: invalid UTF-8"),
        (b"abc\r\nabcd\n", {"max_line_bytes": 3}, "line 2: the line is longer than 3"),
        (
            gzip.compress(b"a\n")[:-3],
            {"compression_type": "GZIP"},
            r"text\.txt, line \d: .* cut short",
        ),
    ],
    ids=["utf8", "long", "gzip"],
)
def test_bad_text(content, dataset, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        mono(content, dataset, **STREAMED).dataset_size()


@pytest.mark.parametrize(
    ("value", "problem"), [("1.0", "is not a whole"), ("3000000000", "does not fit")]
)
def test_bad_numbers(value, problem):
    data = tfseq.ScalarData(
        {"dataset": {"files": [write("m", [1]), write("n", [1, value])]}, **STREAMED}
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"n, line 2: the value {problem}"):
        list(data.dataset)


@pytest.mark.parametrize("name", ["r.gz", "r.zz"])
def test_compressed_records_are_read_whole_or_refused(name):
    records = Path(write_records("r", [example(id=n) for n in range(300)])).read_bytes()
    packer = zlib.compressobj(wbits=31 if name == "r.gz" else 15)
    # The cut falls between two records, where TensorFlow sees nothing wrong.
    cut = packer.compress(records) + packer.flush(zlib.Z_FULL_FLUSH)
    whole = cut + packer.flush()

    def ids(content):
        dataset = {"files": ["r", write(name, content)], "feature_types": {"id": ["int64"]}}
        data = tfseq.RecordData({"dataset": dataset, "shuffle": False, **STREAMED})
        return flat(data.dataset, "id")

    assert ids(whole) == [*range(300)] * 2
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name}: the file is cut short"):
        ids(cut)
    if name == "r.gz":
        assert ids(whole * 2) == [*range(300)] * 3
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"r\.zz: .* ZLIB files joined"):
            ids(whole * 2)


@pytest.mark.parametrize(("short", "long"), [(2, 3), (1024, 1025)])
def test_unequal_files(short, long):
    datasets = [
        {"files": write(f"n{n}", range(n)), "data_type": "int", "data_name": f"n{n}"}
        for n in (long, short)
    ]
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=rf"\(n{short}\) ends after {short} .*\(n{long}\)"
    ):
        list(tfseq.MultiAlignedData({"datasets": datasets, **STREAMED}).dataset)


@pytest.mark.parametrize(
    ("dataset", "top", "message"),
    [
        (
            {"other_transformations": [shorten]},
            {"route": "planned"},
            "'route'.*other_transformations",
        ),
        (
            {"other_transformations": [shorten]},
            {"batch_transformations": ["word_dropout"]},
            "'batch_transformations'.*other_transformations",
        ),
        (
            {},
            {"shard_and_shuffle": True, "shuffle_buffer_size": 1, **STREAMED},
            "needs the planned route",
        ),
        (
            {"other_transformations": ["no.such"]},
            {},
            r"other_transformations\[0\]' names no function",
        ),
        ({"other_transformations": [lambda e, s: None]}, {}, r"\[0\]' must return a dict"),
        ({}, {"bucket_boundaries": [1], "bucket_length_fn": lambda e: e["text_ids"]}, "int scalar"),
        ({"files": "gone"}, STREAMED, "gone: no such file"),
        ({}, {"outputs": ["txt"], **STREAMED}, "nearest is 'text'"),
    ],
)
def test_early_errors(dataset, top, message):
    with pytest.raises(ValueError, match=message):
        mono(["a"], dataset, **top)


@pytest.mark.keras3
def test_fit_cuts_no_epoch_though_they_differ_in_length():
    longest, seen = tf.Variable(0), []

    def lengthen(example, _):
        return example | {
            "length": tf.where(example["length"] - 2 <= longest, example["length"], 99)
        }

    class Model(tf.keras.Model):
        def call(self, x):
            return x

        def train_step(self, data):
            tf.numpy_function(lambda ids: seen[-1].extend(ids), [data[0]], [])
            return {"loss": tf.constant(0.0)}

    def begin(epoch, _):
        longest.assign([1, 8, 3][epoch])
        seen.append([])

    dataset = {
        "other_transformations": [lengthen],
        "max_seq_length": 9,
        "length_filter_mode": "discard",
    }
    model = Model()
    model.compile(loss="mse", jit_compile=False)
    callbacks = [tf.keras.callbacks.LambdaCallback(on_epoch_begin=begin)]
    training = numbered(18, dataset, batch_size=1).for_keras("example_id", "length")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*ran out of data")
        model.fit(training, epochs=3, callbacks=callbacks, verbose=0)
    assert list(map(sorted, seen)) == [[i for i in range(18) if i % 9 <= n] for n in (1, 8, 3)]


def test_composing_a_pipeline_from_the_parts():
    vocab = tfseq.Vocab(write("v", ["a", "b"]))
    words = tfseq.TextDataDecoder(eos_token="<EOS>", token_to_id_map=vocab.token_to_id_map)
    turns = tfseq.VarUttTextDataDecoder(split_level="char", sentence_delimiter="#")
    double = tfseq.make_chained_transformation([lambda e, by: {"n": e["n"] * by}] * 2, 3)
    decode = tfseq.make_combined_transformation(
        [words, turns, [tfseq.ScalarDataDecoder(data_name="n"), double]], ["w", "t", None]
    )
    keep = tfseq.make_combined_filter(
        [tfseq.make_length_filter("w_length", 3), None, tfseq.make_length_filter("t_length", 2)]
    )
    lines = (["a x", "a a a", "a"], ["é#ab", "a", "abc"], ["1", "2", "3"])
    assert batches(tf.data.Dataset.from_tensor_slices(lines).map(decode).filter(keep)) == [
        {
            "w_text": ["a", "x", "<EOS>"],
            "w_text_ids": [4, 3, 2],
            "w_length": 3,
            "t_text": [["é", "<PAD>"], ["a", "b"]],
            "t_length": [1, 2],
            "t_utterance_cnt": 2,
            "n": 9,
        }
    ]
    assert words.decode("b", ["length"]) == [2]
    with pytest.raises(ValueError, match="'text' occurs twice"):
        tfseq.make_combined_transformation([words, words])(("a", "b"))


def test_the_record_decoder():
    decoder = tfseq.TFRecordDataDecoder(
        {"n": ["int64"], "v": ["float32", "VarLenFeature"]}, {"n": "str"}
    )
    decoded = decoder(example(n=5, v=[0.0, 1.5]))
    assert (decoded["n"], decoded["v"].values.numpy().tolist()) == ("5", [0, 1.5])


def test_the_first_number_that_is_not_finite_is_named_once():
    files = [write("a", [1, " -Infinity", "inf"]), write("b", ["NaN"])]
    dataset = {"files": files, "data_type": "float"}
    data = tfseq.ScalarData({"dataset": dataset, "num_epochs": 2, **STREAMED})
    with pytest.warns(UserWarning, match="^a, line 2: .*'dataset.on_non_finite'") as given:
        assert len(flat(data.dataset, "data")) == 8
    assert len(given) == 1
    meant = tfseq.ScalarData({"dataset": dataset | {"on_non_finite": "keep"}, **STREAMED})
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always", UserWarning)
        assert len(flat(meant.dataset, "data")) == 4
    assert not [warning for warning in given if warning.category is UserWarning]


def test_the_report_warns_of_files_that_are_split_differently():
    shards = [write_records(f"r{n}", [example(id=0)] * n) for n in (2, 3)]
    datasets = [
        {"data_type": "int", "files": [write("a", [1, 2, 3]), write("b", [4, 5])]},
        {"data_type": "record", "files": shards, "feature_types": {"id": ["int64"]}},
    ]
    data = tfseq.MultiAlignedData({"datasets": datasets, **STREAMED})
    with pytest.warns(UserWarning, match="a has 3 examples and r2 has 2"):
        assert len(data.report().warnings) == 1


def test_a_misspelt_feature_is_found_among_the_first_records():
    def build(count, name):
        records = [example(tokens=[1])] * count + [example(tokens=[1], rare=[2])]
        dataset = {"files": write_records("r", records), "feature_types": {name: ["int64", "list"]}}
        return tfseq.RecordData({"dataset": dataset, **STREAMED})

    with pytest.raises(tfseq.DataError, match=r"has the feature 'tokns'.*'tokens'"):
        build(2, "tokns")
    with pytest.warns(UserWarning, match="lack the feature 'tokns'.* but have 'tokens'"):
        build(300, "tokns")
    assert not build(300, "rare").report().warnings


@pytest.mark.parametrize(("line", "key"), [("<BOS> a", "bos_token"), ("a <EOS> ", "eos_token")])
def test_texts_that_hold_their_markers_already(line, key):
    with pytest.warns(UserWarning, match=f"a second time.*'dataset.{key}'") as given:
        mono(["", line], **STREAMED)
    assert len(given) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        mono([line], {key: ""}, **STREAMED)
