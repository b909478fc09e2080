"""Conversations beside other texts, with `mix: examples`."""

import numpy as np
import pytest

import tfseq

pytest.importorskip("jinja2")

CHAT = {"values": [("ab", "cd")], "column": ["prompt", "completion"], "chat_template": False}
OUTPUTS = ["label_ids", "label_weights"]


def mixed(*datasets, **more):
    members = [
        {"type": "MultiAlignedData", "datasets": [{"tokenizer": "bytes", **dataset}]}
        for dataset in datasets
    ]
    return tfseq.MixedData({"builders": members, "mix": "examples", "outputs": OUTPUTS, **more})


def test_plain_text_and_ids_are_learnt_whole():
    ids = {"data_type": "token_ids", "values": [[ord(letter) + 4 for letter in "xyz"]]}
    data = mixed(CHAT, {"values": ["mno"]}, ids, batching={"type": "packed", "length": 20})
    [batch] = data.batches()
    assert set(np.unique(batch["label_weights"])) == {0, 1}
    learnt = batch["label_ids"][batch["label_weights"] == 1]
    # Two of the texts have an end marker, id 2. The ids have no opening marker before the x.
    assert sorted(learnt) == [2, 2, *(ord(letter) + 4 for letter in "cdmnoyz")]
