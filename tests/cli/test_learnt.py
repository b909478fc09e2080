import json

import pytest
from helpers import result, write


def peek(capsys, hparams):
    [batch] = result(capsys, "peek", write("hparams.json", json.dumps(hparams)))["batches"]
    return batch


@pytest.mark.parametrize("ids", ["text_ids", "label_ids"])
def test_ready_labels_in_a_packed_row(capsys, ids):
    values = [([5, 6, 7, 8], [-100, 6, -100, 8]), ([9, 3, 4], [9, 3, 4])]
    dataset = {"data_type": "token_ids", "values": values, "labels_column": "y", "vocab_size": 10}
    hparams = {"type": "MultiAlignedData", "datasets": [dataset], "shuffle": False}
    hparams |= {"batching": {"type": "packed", "length": 8}, "outputs": [ids, "label_weights"]}
    assert peek(capsys, hparams)["label_weights"]["learnt"][0] == ["6", "8", "3 4"]


@pytest.mark.tensorflow
def test_masked_tokens(capsys):
    hparams = {"type": "MonoTextData", "dataset": {"values": ["soup"], "tokenizer": "bytes"}}
    hparams["batch_transformations"] = [{"type": "masked_lm", "kwargs": {"rate": 1}}]
    assert peek(capsys, hparams)["mlm_weights"]["learnt"] == [["soup"]]
