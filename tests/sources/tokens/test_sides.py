import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import batches, command, flat, mono, numbered, text, write

import tfseq

STEP_KEYS = ["text", "text_ids", "input_ids", "label_ids", "label_weights", "mask", "reset"]
STEP_KEYS += ["positions", "segment_ids"]


@pytest.mark.parametrize(
    ("dataset", "top"),
    [
        ({}, {}),
        ({"max_seq_length": 6, "pad_to_max_seq_length": True}, {}),
        ({}, {"bucket_boundaries": [4, 8]}),
        ({}, {"chunking": "4:3", "shuffle_chunks": True}),
        ({}, {"batching": {"type": "tokens", "max_tokens": 40}, "batch_size": 64}),
    ],
)
def test_left_padding_moves_every_key_to_the_end_of_its_row(dataset, top):
    top = {"batch_size": 5, "seed": 1, "outputs": [*STEP_KEYS, "length"], **top}
    right, left = (numbered(23, dataset | {"pad_side": side}, **top) for side in ("right", "left"))
    for shard in ((0, 1), (1, 2)):
        expected = batches(right.batches(shard=shard))
        for batch in expected:
            for key in STEP_KEYS:
                pairs = zip(batch[key], batch["length"], strict=True)
                batch[key] = [row[length:] + row[:length] for row, length in pairs]
        assert batches(left.batches(shard=shard)) == expected


def test_left_truncation_keeps_the_last_tokens_and_the_markers():
    data = mono(["a b c x", "a", ""], {"max_seq_length": 2, "truncate_side": "left"})
    assert flat(data.batches(), "text_ids") == [[1, 6, 3, 2], [1, 4, 2, 0], [1, 2, 0, 0]]
    assert flat(data.batches(), "text")[0] == ["<BOS>", "c", "x", "<EOS>"]
    assert data.report().cut == {"dataset.max_seq_length": 1}


def test_left_truncation_keeps_several_markers_on_a_side():
    pytest.importorskip("tokenizers")
    vocab = {token: number for number, token in enumerate("PXYZabc")}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    single = [{"SpecialToken": {"id": token, "type_id": 0}} for token in "XYZ"]
    single.insert(2, {"Sequence": {"id": "A", "type_id": 0}})
    spec = {
        "version": "1.0",
        "added_tokens": [{"id": vocab[t], "content": t, "special": True, **flags} for t in "PXYZ"],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "P"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {t: {"id": t, "ids": [vocab[t]], "tokens": [t]} for t in "XYZ"},
        },
    }
    dataset = {"values": ["a b c", "b a"], "tokenizer": write("t.json", json.dumps(spec))}
    dataset |= {"max_seq_length": 2, "truncate_side": "left"}
    data = tfseq.MonoTextData({"dataset": dataset, "shuffle": False})
    assert flat(data.batches(), "text_ids") == [[1, 2, 5, 6, 3], [1, 2, 5, 4, 3]]


def test_aligned_datasets_follow_both_sides():
    for name, values in (("0.npy", [10, 11, 12]), ("1.npy", [20])):
        np.save(name, values)
    sides = {"pad_side": "left", "truncate_side": "left", "max_seq_length": 2}
    tags = {"data_type": "array", "files": "*.npy", "data_name": "tag", "aligned_with": "word"}
    datasets = [text(["a b c", "d"], data_name="word", **sides), tags | {"pad_value": -1}]
    [batch] = batches(tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False}).batches())
    assert batch["word_text_ids"] == [[1, 5, 6, 2], [0, 1, 7, 2]]
    assert batch["tag_values"] == [[-1, 11, 12, -1], [-1, -1, 20, -1]]


@pytest.mark.parametrize(
    ("dataset", "top"),
    [
        ({"pad_side": "left"}, {"batching": {"type": "packed", "length": 9}}),
        ({"pad_side": "left"}, {"batching": {"type": "bptt", "length": 9}}),
        ({"pad_side": "left"}, {"batching": {"type": "slots"}}),
        ({"pad_side": "left"}, {"batching": {"type": "frames"}}),
        ({"pad_side": "left"}, {"chunking": 2, "chunk_context": 3}),
        pytest.param({"pad_side": "left"}, {"route": "streamed"}, marks=pytest.mark.tensorflow),
        ({"pad_side": "left", "variable_utterance": True}, {}),
        ({"pad_side": "Left"}, {}),
        pytest.param(
            {"truncate_side": "left"}, {"route": "streamed"}, marks=pytest.mark.tensorflow
        ),
        ({"truncate_side": "left", "prefix": "a "}, {}),
    ],
)
def test_a_side_is_refused_where_it_cannot_work(dataset, top):
    with pytest.raises(tfseq.HParamsError, match=f"dataset.{next(iter(dataset))}"):
        mono(["a b"], dataset, **top)


def test_convert_writes_left_padded_texts_without_their_padding(capsys):
    dataset = text(["a", "b c"], max_seq_length=3, pad_to_max_seq_length=True, pad_side="left")
    write("h.json", json.dumps({"type": "MonoTextData", "dataset": dataset}))
    code, _, error = command(capsys, "convert", "h.json", "out.ctf")
    assert code == 0, error
    ids = re.findall(r"text_ids (\d+)", Path("out.ctf").read_text())
    assert ids == ["1", "4", "2", "1", "5", "6", "2"]
