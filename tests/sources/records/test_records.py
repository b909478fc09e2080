import collections
import gzip
import os
import pickle
import random
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, batches, column, example, flat, text, write, write_records

import tfseq

pytestmark = pytest.mark.tensorflow  # TensorFlow parses the records

ID = {"id": ["int64"]}
BOTH_ROUTES = pytest.mark.parametrize("route", ["planned", "streamed"])


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def errors(tf):
    """What a bad record raises on either route."""
    return ValueError, tf.errors.InvalidArgumentError


def records(files, types=ID, dataset=None, **top):
    dataset = {"files": files, "feature_original_types": types, **(dataset or {})}
    return tfseq.TFRecordData({"dataset": dataset, "shuffle": False, **top})


def record_data(files, types, **top):
    return tfseq.RecordData(
        {"dataset": {"files": files, "feature_types": types}, "shuffle": False, **top}
    )


def ids_file(ids, name="a.tfrecord", compression=""):
    return write_records(name, [example(id=i) for i in ids], compression)


def test_known_length_and_global_shuffle_over_files():
    files = [ids_file(range(500)), ids_file([], "b"), ids_file(range(500, 1000), "c")]
    data = records(files, shuffle=True, seed=0, batch_size=100)
    order = flat(data.batches(), "id")
    assert (len(data.dataset), data.dataset_size(), data.feature_names) == (10, 1000, ["id"])
    assert sorted(order) == list(range(1000))
    assert 400 < np.mean(order[:100]) < 600


@BOTH_ROUTES
def test_compression(route):
    files = [ids_file([1], "a.gz", "GZIP"), ids_file([2], "b.zz", "ZLIB"), ids_file([3], "c")]
    assert flat(records(files, route=route).dataset, "id") == [1, 2, 3]


@BOTH_ROUTES
def test_shapes_padding_filtering_and_buckets(route, tf):
    rows = [
        example(m=[i] * 4, p=[0.5] * (2 * n), v=[0] * (4 - n))
        for i, n in enumerate([1, 4, 0, 3, 2])
    ]
    types = {
        "m": [tf.int64, "FixedLenFeature", (2, 2)],
        "p": [np.float32, "FixedLenSequenceFeature", 2],
        "v": [int, "VarLenFeature"],
    }
    dataset = {"length_feature": "p", "max_seq_length": 3}
    data = records(write_records("r", rows), types, dataset, bucket_boundaries=[2], route=route)
    half, zero = [0.5, 0.5], [0, 0]
    assert batches(data.dataset) == [
        {"m": [[[0, 0]] * 2, [[2, 2]] * 2], "p": [[half], [zero]], "v": [[0] * 3, [0] * 4]},
        {
            "m": [[[3, 3]] * 2, [[4, 4]] * 2],
            "p": [[half] * 3, [half, half, zero]],
            "v": [[0], [0] * 2],
        },
    ]
    assert data.report().dropped == {"dataset.max_seq_length": 1}
    assert data.report().shapes["p"] == (None, None, 2)


@BOTH_ROUTES
def test_shards_take_whole_rows_and_sparse_batches_work_everywhere(route):
    file = write_records("r", [example(v=[i] * i) for i in range(7)])
    meta = {
        "data_type": "tf_record",
        "data_name": "m",
        "files": file,
        "num_shards": 2,
        "shard_id": 0,
    }
    meta["feature_original_types"] = {"v": ["int64", "VarLenFeature"]}
    top = {"shuffle": False, "batch_size": 3, "allow_smaller_final_batch": False, "route": route}
    data = tfseq.MultiAlignedData(
        {"datasets": [meta, text("abcdefg".replace("", "\n")[1:])], **top}
    )
    [batch] = tfseq.DataIterator(data)
    assert flat([batch], "m_v") == [[], [2, 2], [4] * 4]
    assert (len(batch), [row[1] for row in batch.as_str()]) == (3, ["a", "c", "e"])
    [share] = batches(data.epoch(0, shard=(1, 2)))
    assert (share["m_v"][0], share["example_weight"]) == ([4] * 4, [1, 0])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("tf.image.ResizeMethod.NEAREST_NEIGHBOR", [0, 0, 0, 0, 255, 255, 255, 255]),
        ("bilinear", [0, 0, 0, 127, 255, 255, 255, 255]),
        ("BICUBIC", [0, 0, 0, 127, 255, 255, 255, 255]),  # the overshoot is clipped, not wrapped
    ],
)
def test_resizing(method, expected, tf):
    png = tf.io.encode_png(np.array([[[0], [0], [255], [255]]], np.uint8)).numpy()
    options = {
        "image_feature_name": "i",
        "resize_height": 1,
        "resize_width": 8,
        "resize_method": method,
    }
    data = records(
        write_records("r", [example(i=png)]), {"i": ["string"]}, {"image_options": options}
    )
    assert np.ravel(flat(data.batches(), "i")).tolist() == expected


def test_jpeg_and_what_is_no_image(tf):
    jpeg = tf.io.encode_jpeg(np.full((8, 6, 3), 128, np.uint8)).numpy()
    images = {"image_options": {"image_feature_name": "i"}}
    data = records(write_records("r", [example(i=jpeg)]), {"i": ["string"]}, images)
    assert flat(data.batches(), "i") == [[[[128] * 3] * 6] * 8]
    with pytest.raises(ValueError, match="r, record 2: Feature 'i' is no PNG or JPEG"):
        records(write_records("r", [example(i=jpeg), example(i=b"")]), {"i": ["string"]}, images)


def damaged(how):
    """Five records of equal size, of which the third is damaged."""
    content = bytearray(Path(ids_file(range(1, 6))).read_bytes())
    start = len(content) // 5 * 2
    if how == "cut":
        del content[start + 15 :]
    else:
        content[start + {"size": 1, "payload": 15}[how]] ^= 0xFF
    return write("a.tfrecord", bytes(content))


@BOTH_ROUTES
@pytest.mark.parametrize("how", ["size", "payload", "cut"])
def test_damage_is_an_error_with_file_and_number(how, route, errors):
    with pytest.raises(errors, match=r"a\.tfrecord, record 3: it is corrupt or cut"):
        list(records([ids_file([9], "first"), damaged(how)], route=route).dataset)


@BOTH_ROUTES
def test_a_cut_gzip_file_is_an_error(route, errors):
    whole = Path(ids_file(range(3000), "a.gz", "GZIP")).read_bytes()
    with pytest.raises(errors, match=r"a\.gz, record \d+: it is corrupt or cut"):
        list(records(write("a.gz", whole[: len(whole) // 2]), route=route).dataset)


@pytest.mark.parametrize(
    ("how", "kept"), [("size", [1, 2, 4, 5]), ("payload", [1, 2, 4, 5]), ("cut", [1, 2])]
)
def test_skipping_keeps_count_report_and_alignment_true(how, kept):
    meta = {"data_type": "tf_record", "files": damaged(how), "feature_original_types": ID}
    numbers = {"data_type": "int", "files": write("n.txt", range(1, len(kept) + 2))}
    datasets = [meta | {"skip_corrupt_records": True}, numbers]
    data = tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, "batch_size": 1})
    assert flat(data.batches(), "id") == flat(data.batches(), "data") == kept
    assert data.num_batches() == data.report().kept == len(kept)
    assert data.report().dropped == {"datasets[0].skip_corrupt_records": 1}


@pytest.mark.parametrize("bad", [{"other": 1}, {"id": 1.5}, {"id": [1, 2]}, b"\xff\xff"])
def test_a_record_that_does_not_parse_is_found_before_the_first_batch(bad):
    bad = bad if isinstance(bad, bytes) else example(**bad)
    file = write_records("r", [example(id=i) for i in range(6)] + [bad, example(id=7)])
    with pytest.raises(ValueError, match="r, record 7: "):
        records(file)
    assert flat(records(file, ID, {"skip_corrupt_records": True}).batches(), "id") == [*range(6), 7]


def test_the_streamed_route_names_a_record_that_lacks_a_feature(errors):
    file = write_records("r", [example(id=1), example(other=1)])
    with pytest.raises(errors, match="r, record 2"):
        list(records(file, route="streamed").dataset)


def test_other_files_are_not_taken_for_one_corrupt_record():
    with pytest.raises(ValueError, match="no TFRecord file"):
        records(write("r", zlib.compress(b"x" * 99)), ID, {"skip_corrupt_records": True})


def test_mutated_files_give_an_error_or_true_records():
    whole, rng = Path(ids_file(range(100, 108))).read_bytes(), random.Random(0)
    for _ in range(40):
        content = bytearray(whole[: rng.choice([len(whole), rng.randrange(40, len(whole))])])
        content[rng.randrange(40, len(content) + 1) - 1] ^= rng.randrange(1, 256)
        with pytest.raises(ValueError, match=r"m, record \d"):
            records(write("m", bytes(content)))
        report = records("m", ID, {"skip_corrupt_records": True}).report()
        assert report.examples > report.kept >= len(content) // (len(whole) // 8) - 1


def test_the_index_is_kept_and_follows_the_file():
    assert flat(records(ids_file([1, 2]), cache_dir="cache").batches(), "id") == [1, 2]
    before = {path: path.stat().st_mtime_ns for path in Path("cache").glob("*.tfseq")}
    assert flat(records("a.tfrecord", cache_dir="cache").batches(), "id") == [1, 2]
    assert before == {path: path.stat().st_mtime_ns for path in Path("cache").glob("*.tfseq")}
    assert flat(records(ids_file([3000, 4]), cache_dir="cache").batches(), "id") == [3000, 4]


TYPES = {
    "grid": ("int16", "stacked_tensor", (2, 2)),
    "exact": ("float64", "stacked_tensor"),
    "frames": ("float32", "padded_tensor", 2),
    "words": ("str", "list"),
    "any": (None, "list"),
    "raw": ("bytes",),
    "flag": ("bool",),
}
EXAMPLES = [
    {
        "grid": np.asfortranarray([[1, 2], [3, 4]], ">i2"),
        "exact": np.float64(0.1),
        "frames": np.array([[0.5, 1.5]], np.float32),
        "words": np.array(["é", "b"]),
        "any": [],
        "raw": b"a\0",
        "flag": True,
    },
    collections.OrderedDict(
        grid=[[5, 6], [7, 8]], exact=1e300, frames=[], words=[], any=(2.5,), raw=b"", flag=0
    ),
]
BATCH = {
    "any": [[], [2.5]],
    "exact": [0.1, 1e300],
    "flag": [True, False],
    "frames": [[[0.5, 1.5]], [[0, 0]]],
    "grid": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
    "raw": ["a\0", ""],
    "words": [["é", "b"], []],
}


@pytest.mark.parametrize(("name", "compression"), [("w.tfrecord", ""), ("w.gz", "GZIP")])
def test_the_writer_round_trips_and_tensorflow_reads_its_files(name, compression, tf):
    with tfseq.RecordData.writer(name, TYPES) as writer:
        for each in EXAMPLES:
            writer.write(each)
    data = record_data(
        name, TYPES, lazy_strategy="all", cache_strategy="none", num_parallel_calls=0
    )
    assert batches(data.dataset) == [BATCH]
    assert data.dataset.element_spec["grid"].dtype == tf.int16
    first = next(iter(tf.data.TFRecordDataset(name, compression))).numpy()
    assert tf.train.Example.FromString(first).features.feature["grid"].int64_list.value == [
        1,
        2,
        3,
        4,
    ]


@BOTH_ROUTES
def test_a_file_of_the_first_writer_still_opens(route):
    types = TYPES | {"any": ("float32", "list")}
    assert batches(
        record_data(ROOT / "tests/fixtures/written-1.tfrecord", types, route=route).dataset
    ) == [BATCH]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": [1, 2, 3, 4]}, r"'grid' has shape \(4,\)"),
        ({"frames": [[1, 2, 3]]}, "'frames' has shape"),
        ({"grid": [[1, 2], [3, 40_000]]}, "does not fit int16"),
        ({"frames": [[1e50, 0]]}, "does not fit float32"),
        ({"raw": None}, "'raw' must hold strings"),
        ({"new": 1}, "does not list"),
    ],
)
def test_the_writer_refuses_what_does_not_fit(change, message):
    with tfseq.RecordData.writer("w", TYPES) as writer, pytest.raises(ValueError, match=message):
        writer.write(EXAMPLES[0] | change)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles(protocol):
    content = pickle.dumps(EXAMPLES[0], protocol) + pickle.dumps(EXAMPLES[1:], protocol)
    files = [write("p.pkl", content), write("p.pkl.gz", gzip.compress(content))]
    assert batches(record_data(files, TYPES, batch_size=2).batches()) == [BATCH] * 2


class Payload:
    def __reduce__(self):
        return os.mkdir, ("made",)


def nested(depth, copies):
    value = [1]
    for _ in range(depth):
        value = [value] * copies
    return value


BAD_PICKLES = {
    "code": (pickle.dumps({"id": Payload()}), "only plain containers"),
    "cut": (pickle.dumps({"id": 2})[:-3], "unreadable pickle"),
    "no dict": (pickle.dumps(7), "must be a dict"),
    "missing": (pickle.dumps({"other": 1}), "'id' is missing"),
    "memo": (b"\x80\x04}r\xff\xff\xff\x7f.", "memo index"),
    "deep": (pickle.dumps({"id": nested(40, 1)}), "more than 32 deep"),
    "laughs": (pickle.dumps({"id": nested(30, 2)}), "16777216 values"),
}


@pytest.mark.parametrize("name", BAD_PICKLES)
def test_bad_pickles(name):
    content, message = BAD_PICKLES[name]
    with pytest.raises(ValueError, match=f"p, record 2: .*{message}"):
        record_data(write("p", pickle.dumps({"id": 1}) + content), ID)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("dataset", "named"),
    [
        ({"feature_original_types": {}}, "feature_original_types"),
        ({"feature_original_types": {"id": ["complex"]}}, "feature_original_types.id.dtype"),
        ({"feature_original_types": {"id": ["int", "Fixed"]}}, "feature_original_types.id.method"),
        ({"feature_convert_types": {"di": "int"}}, "feature_convert_types.di"),
        ({"image_options": {"image_feature_name": "id"}}, "image_options.image_feature_name"),
        ({"image_options": [{"resize_hight": 1}]}, "image_options[0].resize_height"),
        ({"num_shards": 2, "shard_id": 2}, "shard_id"),
        ({"max_seq_length": 2}, "max_seq_length"),
        ({"length_feature": "id"}, "length_feature"),
    ],
)
def test_bad_hparams(dataset, named):
    with pytest.raises(ValueError, match=re.escape(f"'dataset.{named}'")):
        records(ids_file([1]), ID, dataset)


def test_a_strategy_sees_records_as_dicts():
    file = write_records("r", [example(v=[1] * n) for n in (3, 1, 2, 2)])
    data = record_data(file, {"v": ("int64", "padded_tensor")})
    strategy = tfseq.TokenCountBatchingStrategy(4, length_fn=lambda record: len(record["v"]))
    assert column(tfseq.DataIterator(data, strategy), "v") == [[[1] * 3, [1, 0, 0]], [[1, 1]] * 2]


def sequence_example(tf, label, **lists):
    message = tf.train.SequenceExample()
    message.context.feature["id"].int64_list.value.append(label)
    for name, steps in lists.items():
        for step in steps:
            stored = message.feature_lists.feature_list[name].feature.add()
            (stored.float_list if isinstance(step[0], float) else stored.int64_list).value.extend(
                step
            )
    return message.SerializeToString()


def raw_records(tf, payloads):
    with tf.io.TFRecordWriter("s.tfrecord") as writer:
        for payload in payloads:
            writer.write(payload)
    return "s.tfrecord"


@BOTH_ROUTES
def test_sequence_examples(route, tf):
    plain = tf.train.Example()
    plain.features.feature["id"].int64_list.value.append(2)
    plain.features.feature["w"].int64_list.value.extend([8, 9])
    payloads = [
        sequence_example(tf, 0, w=[[5], [6], [7]], f=[[0.5, 1.0], [2.0, 3.0]]),
        sequence_example(tf, 1),
        plain.SerializeToString(),
        sequence_example(tf, 3, w=[[4]], f=[[4.0, 5.0]]),
    ]
    padded = "FixedLenSequenceFeature"
    types = ID | {"w": ["int64", padded], "f": ["float32", padded, [2]]}
    [batch] = batches(records(raw_records(tf, payloads), types, route=route).dataset)
    assert batch["id"] == [0, 1, 2, 3]
    assert batch["w"] == [[5, 6, 7], [0, 0, 0], [8, 9, 0], [4, 0, 0]]
    assert batch["f"] == [[[0.5, 1], [2, 3]], [[0, 0]] * 2, [[0, 0]] * 2, [[4, 5], [0, 0]]]


def test_a_feature_list_gives_its_dtype_and_its_steps_must_fit(tf):
    path = raw_records(tf, [sequence_example(tf, 0, f=[[0.5]], w=[[1, 2], [3, 4]])])
    [batch] = record_data(path, {"f": (None, "list")}).dataset
    assert batch["f"].to_list() == [[0.5]]
    with pytest.raises(
        tfseq.DataError, match=r"record 1: .*list w has a step that does not hold 1"
    ):
        records(path, {"w": ["int64", "FixedLenSequenceFeature"]})


def test_a_feature_that_no_record_has():
    path = write_records("a", [example(id=0), example(id=1, tokens=[3])])
    with pytest.raises(tfseq.DataError, match=r"has the feature 'tokns'.*\['tokens'\]"):
        records(path, ID | {"tokns": ["int64", "VarLenFeature"]})
    types = ID | {name: ["int64", "VarLenFeature"] for name in ("tokens", "more")}
    with pytest.warns(UserWarning, match="'more', so it is always empty"):
        records(path, types)


def test_a_file_rewritten_between_epochs():
    data = records(ids_file(range(4)))
    assert flat(data.batches(), "id") == [0, 1, 2, 3]
    ids_file(range(300, 310))
    with pytest.raises(tfseq.DataError, match=r"a.tfrecord: has changed since it was indexed"):
        list(data.batches(epoch=1))


def test_skipped_records_are_named():
    files = [ids_file([0]), write_records("b", [example(id=1), example(other=2)])]
    report = records(files, dataset={"skip_corrupt_records": True}).report()
    assert report.dropped_names == {"dataset.skip_corrupt_records": ["b, record 2"]}


def test_a_writer_that_fails_leaves_the_old_file():
    writer = tfseq.RecordData.writer("a.tfrecord", ID)
    writer.write({"id": 1})
    del writer  # never closed
    with pytest.raises(ValueError, match="is missing"):  # noqa: PT012, SIM117
        with tfseq.RecordData.writer("a.tfrecord", ID) as writer:
            writer.write({"id": 2})
            writer.write({})
    assert list(Path().glob("a.tfrecord*")) == [Path("a.tfrecord")]
    assert flat(records("a.tfrecord").batches(), "id") == [1]
