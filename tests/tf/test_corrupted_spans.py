"""`span_corruption` at the TensorFlow edge."""

import pytest

import tfseq

HPARAMS = {
    "dataset": {"values": ["the soup is cold today"] * 4, "tokenizer": "bytes"},
    "span_corruption": {"noise_density": 0.4, "sentinel_ids": [261, 270]},
    "batch_size": 2,
}


def test_a_saved_position_brings_back_the_spans_without_a_seed():
    first, later = (tfseq.DataIterator(tfseq.MonoTextData(HPARAMS)) for _ in range(2))
    first.get_next()
    later.load_state_dict(first.state_dict())
    expected, found = (each.get_next()["target_text_ids"].numpy() for each in (first, later))
    assert found.tolist() == expected.tolist()


def test_predict_is_refused():
    with pytest.raises(tfseq.HParamsError, match="hides parts of each text"):
        tfseq.MonoTextData(HPARAMS).predict(lambda ids: ids, "text_ids")
