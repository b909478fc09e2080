import json
import pickle
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import batches, column, flat, text, write

import tfseq

END = 2
RNG = np.random.default_rng(0)
DOCUMENTS = [[*RNG.integers(4, 12, n).tolist(), END] for n in RNG.integers(1, 20, 40)]
STREAM = [token for document in DOCUMENTS for token in document]
KEYS = ["text_ids", "input_ids", "label_ids", "label_weights", "mask", "length", "positions"]
BATCHINGS = [
    {},
    {"chunking": "5:3", "shuffle_chunks": True},
    {"batching": {"type": "tokens", "max_tokens": 60}, "batch_size": 64},
    {"batching": {"type": "packed", "length": 24}},
    {"batching": {"type": "packed", "length": 7, "split": True}, "shuffle_chunks": True},
    {"batching": {"type": "bptt", "length": 6}},
]


def hparams(dataset, **top):
    dataset = {"data_type": "token_ids", "vocab_size": 12, **dataset}
    return {"type": "MultiAlignedData", "datasets": [dataset], "shuffle": False, **top}


def build(dataset, **top):
    return tfseq.build(hparams(dataset, **top))


def rows(data):
    pairs = zip(flat(data.batches(), "text_ids"), flat(data.batches(), "length"), strict=True)
    return [ids[:length] for ids, length in pairs]


def megatron(documents, name="m", dtype="<u2", code=8, sentence=4):
    """Write as Megatron's IndexedDatasetBuilder does, with several sentences in a document."""
    parts = [[d[i : i + sentence] for i in range(0, len(d), sentence)] for d in documents]
    lengths = np.array([len(part) for each in parts for part in each], "<i4")
    pointers = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    bounds = np.cumsum([0, *map(len, parts)])
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(bounds))
    arrays = (lengths, pointers.astype("<i8"), bounds.astype("<i8"))
    write(f"{name}.idx", header + b"".join(array.tobytes() for array in arrays))
    return write(f"{name}.bin", np.concatenate(documents).astype(dtype).tobytes())


def raw(ids, name="r.bin", dtype="uint16", header=b""):
    return {"files": write(name, header + np.array(ids, dtype).tobytes()), "dtype": dtype}


def npy(array, name="a.npy"):
    np.save(name, array)
    return name


def jsonl(**columns):
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return write("t.jsonl", map(json.dumps, records))


def parquet():
    pq.write_table(pa.table({"ids": pa.array(DOCUMENTS, pa.list_(pa.int32()))}), "t.parquet")
    return {"files": "t.parquet", "column": "ids"}


def arrow():
    table = pa.table({"input_ids": DOCUMENTS})
    with pa.ipc.new_stream("t.arrow", table.schema) as writer:
        writer.write_table(table)
    return {"files": "t.arrow"}


def two_megatron_pairs():
    megatron(DOCUMENTS[:9], "m0", "<i4", 4)
    megatron(DOCUMENTS[9:], "m1", "<i4", 4)
    return {"files": "m*"}


def raw_shards():
    parts = (DOCUMENTS[:5], [], DOCUMENTS[5:])
    for number, part in enumerate(parts):
        raw([token for each in part for token in each], f"{number}.bin", "uint32", b"abc")
    return {"files": "*.bin", "dtype": "uint32", "header_bytes": 3, "split_at_id": END}


FORMATS = {
    "values": lambda: {"values": DOCUMENTS},
    "jsonl": lambda: {"files": jsonl(input_ids=DOCUMENTS)},
    "joined rows": lambda: {"files": jsonl(input_ids=[STREAM]), "split_at_id": END},
    "parquet": parquet,
    "arrow": arrow,
    "megatron": lambda: {"files": megatron(DOCUMENTS)},
    "index": lambda: {"files": megatron(DOCUMENTS).replace(".bin", ".idx"), "split_at_id": END},
    "pairs": two_megatron_pairs,
    "raw": lambda: raw(STREAM) | {"split_at_id": END},
    "shards": raw_shards,
    "npy": lambda: {"files": npy(np.array(STREAM, ">i8")), "split_at_id": END},
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_documents_and_the_same_splits(name):
    dataset = FORMATS[name]()
    for _ in range(2):  # The second time, the cache is used.
        assert rows(build(dataset, cache_dir="cache", batch_size=7)) == DOCUMENTS
    shares = {"splits": {"train": 0.7, "val": 0.3}}
    splits = tfseq.build_splits(hparams(dataset, **shares))
    reversed_splits = tfseq.build_splits(hparams({"values": DOCUMENTS[::-1]}, **shares))
    assert sorted(rows(splits["val"]) + rows(splits["train"])) == sorted(DOCUMENTS)
    assert sorted(rows(splits["val"])) == sorted(rows(reversed_splits["val"])) != []


@pytest.mark.parametrize("top", BATCHINGS, ids=str)
@pytest.mark.parametrize("name", ["jsonl", "shards"])
def test_the_batches_are_those_of_the_same_text(name, top):
    top = {"batch_size": 4, "outputs": KEYS, "shuffle": True, "seed": 3, **top}
    cut = {"max_seq_length": 12, "truncate_side": "left"}
    words = text([" ".join("abcdefgh"[i - 4] for i in each[:-1]) for each in DOCUMENTS])
    words |= {"eos_token": "<EOS>", **cut, "max_seq_length": 11}
    expected = tfseq.MultiAlignedData({"datasets": [words], **top})
    data = build(FORMATS[name]() | {"bos_token": 1, "pad_token": 0, **cut}, **top)
    assert batches(data.batches(1)) == batches(expected.batches(1))
    assert batches(data.batches(1, 2, (1, 2))) == batches(expected.batches(1, 2, (1, 2)))
    assert data.report().cut == expected.report().cut != {}


def test_a_matrix_has_an_example_in_each_row_and_a_tokenizer_spells_them():
    files = npy(np.array([list(b"ab"), list(b"cd")], np.uint8) + 4)
    data = build({"files": files, "vocab_size": None, "tokenizer": "bytes", "eos_token": "<EOS>"})
    assert flat(data.batches(), "text") == [["a", "b", "<EOS>"], ["c", "d", "<EOS>"]]
    assert data.vocab(0).decode(flat(data.batches(), "text_ids")) == ["ab", "cd"]


def test_the_last_document_needs_no_end_and_a_missing_end_id_is_warned_of():
    assert rows(build(raw([5, END, END, 6, 7]) | {"split_at_id": END})) == [[5, 2], [2], [6, 7]]
    with pytest.warns(UserWarning, match="id 2 is nowhere in"):
        assert rows(build(raw([5, 6]) | {"split_at_id": END})) == [[5, 6]]


@pytest.mark.parametrize("top", BATCHINGS, ids=str)
@pytest.mark.parametrize("key", ["labels_column", "mask_column"])
def test_exactly_the_labelled_ids_have_weights(key, top):
    masks = [[int(token % 2 == 0) for token in each] for each in DOCUMENTS]
    labels = [[-100 if token % 2 else token for token in each] for each in DOCUMENTS]
    files = jsonl(input_ids=DOCUMENTS, second=masks if key == "mask_column" else labels)
    top = {"batch_size": 4, "outputs": ["label_ids", "label_weights"], **top}
    top |= {"shuffle": True, "seed": 0}
    weighted = build({"files": files, key: "second"}, cache_dir="cache", **top).batches()
    for batch, plain in zip(weighted, build({"files": files}, **top).batches(), strict=True):
        expected = plain["label_weights"] * (plain["label_ids"] % 2 == 0)
        assert batch["label_weights"].dtype == np.float32
        assert batch["label_weights"].tolist() == expected.tolist()


def test_examples_without_a_label_are_dropped_and_counted_unless_evaluating():
    masks = [[0, 0, 0, 1], [0, 0, 1, 0], [1, 0], [], None, [0, 1]]
    ids = [[4, 5, 6, 7], [4, 5, 6, 8], [4, 5], [], [9], [4, 9]]
    dataset = {"files": jsonl(input_ids=ids, mask=masks), "mask_column": "mask"}
    dataset |= {"max_seq_length": 3, "on_null": "skip"}
    data = build(dataset)
    assert flat(data.batches(), "label_weights") == [[0, 1, 0], [1, 0, 0]]
    reasons = {"on_null": 1, "max_seq_length": 1, "mask_column": 2}
    assert data.report().dropped == {f"datasets[0].{key}": n for key, n in reasons.items()}
    assert rows(build(dataset | {"truncate_side": "left"})) == [[5, 6, 7], [5, 6, 8], [4, 9]]
    assert build(dataset, training=False).report().kept == 5


def test_the_fingerprint_of_saved_positions_covers_the_labels():
    def fingerprint(mask):
        files = jsonl(input_ids=[[4, 5, 6]], mask=[mask])
        return build({"files": files, "mask_column": "mask"}).route.fingerprint

    assert list(fingerprint([0, 1, 1]).data_changes(fingerprint([0, 0, 1])))


@pytest.mark.parametrize("length", [2, 5, 9, len(STREAM), len(STREAM) + 3])
@pytest.mark.parametrize("shuffles", [False, True])
def test_overlapping_rows_have_each_pair_of_neighbours_once(length, shuffles):
    batching = {"type": "packed", "length": length, "split": True, "overlap": True}
    top = {"batching": batching, "batch_size": 3, "outputs": [*KEYS, "start"]}
    data = build(raw(STREAM), **top, shuffle=shuffles, shuffle_chunks=shuffles, seed=0)
    starts = [start for [start] in flat(data.batches(), "start")]
    filled = [(start, row) for start, row in zip(starts, rows(data), strict=True) if row]
    firsts = range(0, len(STREAM) - 1, length - 1)
    assert sorted(filled) == [(first, STREAM[first : first + length]) for first in firsts]
    weights = np.concatenate(column(data.batches(), "label_weights"))
    assert weights.sum() == len(STREAM) - 1
    assert not weights[:, -1].any()
    assert (data.report().kept, data.report().cut) == (1, {})


def test_mixtures_and_pickles_read_in_place():
    members = [hparams(FORMATS[name](), batch_size=5) for name in ("megatron", "parquet")]
    mixed = tfseq.MixedData({"builders": members, "seed": 0})
    assert sorted(rows(pickle.loads(pickle.dumps(mixed)))) == sorted(DOCUMENTS * 2)


def test_memory_does_not_grow_with_a_file_of_billions_of_ids():
    with Path("big.bin").open("wb") as file:  # It is sparse, and takes no room.
        file.seek(2**32)
        file.write(np.arange(4, 12, dtype="<u2").tobytes())
    batching = {"type": "packed", "length": 2**16, "split": True}
    tracemalloc.start()
    top = {"batching": batching, "batch_size": 1, "outputs": ["text_ids", "start"]}
    data = build({"files": "big.bin", "dtype": "uint16"}, **top)
    [last] = data.batches(start=2**15)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert last["text_ids"][0, :9].tolist() == [*range(4, 12), 0]
    assert last["start"].tolist() == [[2**31]]
    assert peak < 30 << 20


def test_a_wrong_id_and_a_changed_file_are_noticed_while_reading():
    data = build(raw([4] * 20_000 + [65_540], dtype="int32"))
    with pytest.raises(tfseq.DataError, match=r"r\.bin, byte 80000: 65540 is no id"):
        list(data.batches())
    raw([4])
    with pytest.raises(tfseq.DataError, match="has become shorter"):
        list(data.batches())


def damaged(suffix, change):
    megatron(DOCUMENTS)
    write(f"m{suffix}", change(Path(f"m{suffix}").read_bytes()))
    return {"files": "m.bin"}


def labelled(labels, key="labels_column"):
    return {"files": jsonl(input_ids=[[4, 5], [6, 7]], labels=labels), key: "labels"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"files": jsonl(input_ids=[[4], [5, 12]])}, "line 2: 12 is no id"),
        (lambda: {"values": [[4], [-1]]}, "index 1: -1 is no id"),
        (lambda: labelled([[-100, 5], [7]]), "line 2: there are 2 ids, but .* has 1"),
        (lambda: labelled([[5, -100], [7, -100]]), "line 1: .* 5 for the id 4.* unshifted"),
        (lambda: labelled([[0, 1], [0, 7]], "mask_column"), "line 2: .* 1 for a label"),
        (lambda: raw(STREAM) | {"dtype": "uint64"}, "'dtype'"),
        (lambda: raw([4, 5, 6, 7]) | {"dtype": "uint32"}, "byte 0: 327684 is no id.*'dtype'"),
        (lambda: {"files": raw(STREAM)["files"]}, r"has no .*r\.idx beside it.* set 'dtype'"),
        (lambda: {"files": raw(STREAM, "r.npy")["files"]}, "set 'file_format' to 'raw'"),
        (lambda: {"files": npy([4]), "file_format": "raw", "dtype": "uint8"}, "NumPy's header"),
        (lambda: {"files": npy([4.0])}, r"holds float64\[1\]"),
        (lambda: {"files": npy(np.ones((3, 2), int).T)}, "Fortran"),
        (lambda: {"files": [npy(np.int8([4])), npy(np.int16([4]), "b.npy")]}, "holds int16, but"),
        (lambda: raw(STREAM, "r.bin.gz"), "local and not compressed"),
        (lambda: damaged(".bin", lambda b: b[:-2]), r"m\.idx describes"),
        (lambda: damaged(".idx", lambda b: b[:-8]), "cut short"),
        (lambda: damaged(".idx", lambda b: b[1:]), "no index of Megatron's"),
        (lambda: damaged(".idx", lambda b: b[:17] + b"\7" + b[18:]), "dtype code 7"),
        (lambda: damaged(".idx", lambda b: b[:34] + b"\77" + b[35:]), "sequences do not follow"),
        (lambda: damaged(".idx", lambda b: b[:-1] + b"\1"), "documents do not follow"),
    ],
)
def test_bad_files(make, message):
    with pytest.raises(tfseq.DataError, match=message):
        build(make())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vocab_size": None}, "vocab_size' is required"),
        ({"tokenizer": "bytes"}, "vocab_size' cannot be combined"),
        ({"split_at_id": 12}, "split_at_id' must be below"),
        ({"eos_token": 12}, "eos_token' must be an id below"),
        ({"special_ids": [12]}, "special_ids' must be"),
        ({"labels_column": "labels"}, "labels_column' is for lists"),
        ({"dtype": "float32"}, "dtype' must be"),
        ({"file_format": "npy"}, "dtype' is only for raw files"),
        ({"file_format": "jsonl", "dtype": None, "labels_column": "a", "mask_column": "b"}, "comb"),
    ],
)
def test_bad_hparams(keys, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        build(raw(STREAM) | keys)


def test_overlap_needs_split():
    with pytest.raises(tfseq.HParamsError, match=r"overlap' needs 'batching\.split'"):
        build(raw(STREAM), batching={"type": "packed", "length": 9, "overlap": True})


@pytest.mark.parametrize("name", ["jsonl", "raw"])
def test_the_encoder_gives_the_arrays_of_training(name):
    keys = {"bos_token": 1, "max_seq_length": 9, "pad_side": "left", "truncate_side": "left"}
    data = build(FORMATS[name]() | keys, outputs=KEYS)
    data.encoder().save("encoder")
    for encoder in (data.encoder(), tfseq.load_encoder("encoder")):
        assert batches([encoder(text=DOCUMENTS)]) == batches(data.batches())
        assert encoder(text=np.array([4, 5]))["text_ids"].tolist() == [[1, 4, 5]]
        with pytest.raises(tfseq.DataError, match="index 1: 12 is no id"):
            encoder(text=[[4], [12]])


@pytest.mark.tensorflow
def test_masked_lm_spares_the_special_ids():
    masking = {"type": "masked_lm", "kwargs": {"mask_token": 3, "rate": 1}}
    dataset = FORMATS["raw"]() | {"special_ids": [0, 1, 3]}
    [batch] = build(dataset, batch_transformations=[masking]).batches()
    assert (batch["mlm_weights"] == (batch["mlm_labels"] > 3)).all()
    assert 0.7 < (batch["text_ids"] == 3).sum() / batch["mlm_weights"].sum() < 0.9


def without_fives(ids):
    return None if ids[0] == 9 else [token for token in ids if token != 5]


def test_preprocess_changes_lists_before_they_are_split_and_serves_the_encoder():
    files = jsonl(input_ids=[[4, 5, END, 6], [9, END, 4], [7, END, 8, 8, 8]])
    keys = {"split_at_id": END, "max_seq_length": 2, "preprocess": without_fives}
    data = build({"files": files, **keys})
    assert rows(data) == [[4, END], [6], [7, END], [8, 8]]
    assert data.report().dropped == {"datasets[0].preprocess": 1}
    assert data.report(max_names=5).cut_names == {"datasets[0].max_seq_length": ["t.jsonl, line 3"]}
    assert data.encoder()(text=[5, END, 4])["text_ids"].tolist() == [[END, 4]]


def test_mixing_by_example_keeps_each_sources_weights():
    masked = {"values": [{"input_ids": [9, 10, 11], "mask": [0, 0, 1]}] * 4, "mask_column": "mask"}
    members = [hparams(masked), hparams(raw([4, 5, END] * 4) | {"split_at_id": END})]
    for member in members:
        member["datasets"][0]["pad_token"] = 0
    top = {"batching": {"type": "packed", "length": 6}, "outputs": ["label_ids", "label_weights"]}
    [batch] = tfseq.MixedData({"builders": members, "mix": "examples", "seed": 0, **top}).batches()
    assert sorted(batch["label_ids"][batch["label_weights"] == 1]) == sorted([11, 5, END] * 4)


@pytest.mark.tensorflow
def test_tensors_equal_the_arrays():
    dataset = labelled([[-100, 5], [6, 7]]) | {"eos_token": END}
    for data in (build(dataset), build(FORMATS["shards"]())):
        assert batches(data.epoch(0)) == batches(data.batches())
    assert build(dataset).epoch(0).element_spec["label_weights"].dtype.name == "float32"


def test_the_report_sees_a_cut_although_rows_overlap():
    batching = {"type": "packed", "length": 3, "split": True, "overlap": True}
    data = build(raw([4] * 23), batching=batching, batch_size=2, allow_smaller_final_batch=False)
    assert data.report().cut == {"allow_smaller_final_batch": 1}
