"""`predict` with what real models return: strings, dicts, and outputs of their own length."""

import numpy as np
import pytest
import tensorflow as tf
from helpers import mono, plain, text

import tfseq

LINES = ["a b c", "d", "e f", "g h a b", "c"]


@pytest.fixture
def data():
    return mono(LINES, {"bos_token": "", "eos_token": ""}, batch_size=2)


def test_a_list_has_an_entry_for_each_row(data):
    def shout(ids):
        return [sentence.upper() for sentence in data.vocab.decode(ids)]

    assert data.predict(shout, "text_ids") == [line.upper() for line in LINES]

    def generate(length):
        return [{"ids": [7] * (2 * n), "score": -n} for n in length.numpy().tolist()]

    assert data.predict(generate, "length")[:2] == [
        {"ids": [7] * 6, "score": -3},
        {"ids": [7] * 2, "score": -1},
    ]


def test_strings_go_in_and_come_out(data):
    upper = data.predict(tf.strings.upper, "text", steps_of="")
    assert [b" ".join(words).decode() for words in upper] == [line.upper() for line in LINES]


def test_a_dict_may_hold_steps_ragged_rows_and_one_value_a_row(data):
    def model(x):
        return {
            "steps": x["ids"] + 1,
            "ragged": tf.ragged.range(x["length"] + 1),
            "score": x["length"] * 10,
            "text": data.vocab.decode(x["ids"]),
        }

    results = data.predict(model, {"ids": "text_ids", "length": "length"}, steps_of="")
    third = {key: plain(value) for key, value in results[2].items()}
    assert third == {"steps": [9, 10], "ragged": [0, 1, 2], "score": 20, "text": "e f"}


def test_the_model_may_give_the_lengths_itself(data):
    def subsample(x):
        ids, length = x
        return {"frames": ids[:, ::2], "lengths": (length + 1) // 2}

    results = data.predict(subsample, ("text_ids", "length"), output_length="lengths")
    assert [each["frames"].tolist() for each in results] == [[4, 6], [7], [8], [10, 4], [6]]
    with pytest.raises(ValueError, match="'n', but the model returns no dict with it"):
        data.predict(subsample, ("text_ids", "length"), output_length="n")
    with pytest.raises(ValueError, match="'frames' must hold a length for each row"):
        data.predict(subsample, ("text_ids", "length"), output_length="frames")


def test_a_list_of_the_wrong_length_is_refused(data):
    with pytest.raises(ValueError, match=r"has shape \[3\]; it should begin with \[2\]"):
        data.predict(lambda ids: ["a", "b", "c"], "text_ids")


def test_results_by_key(data):
    limit = {"max_seq_length": 2, "length_filter_mode": "discard"}
    keyed = text(["u2 a b", "u3 a b c", "u1 c"], keyed=True, **limit)
    results = tfseq.MonoTextData({"dataset": keyed}).predict(np.asarray, "length", by_key=True)
    assert list(results.items()) == [("u2", 4), ("u3", None), ("u1", 3)]
    with pytest.raises(tfseq.HParamsError, match="by_key needs a dataset with keys"):
        data.predict(np.asarray, "length", by_key=True)
    twice = tfseq.MixedData({"builders": [{"type": "MonoTextData", "dataset": keyed}] * 2})
    with pytest.raises(tfseq.DataError, match="'u2' is repeated"):
        twice.predict(np.asarray, "length", by_key=True)


def test_a_list_of_generated_arrays_gets_advice(data):
    with pytest.raises(ValueError, match=r"number of rows.*\.tolist\(\)"):
        data.predict(lambda lengths: [np.arange(5 + n) for n in lengths.numpy()], "length")


@pytest.mark.parametrize("mix", ["batches", "examples"])
def test_a_model_of_a_mixture_can_take_builder_id(mix):
    builders = [mono(["a b c", "d"]), mono(["e f"])]
    mixture = tfseq.MixedData({"builders": builders, "mix": mix})
    assert mixture.predict(lambda builder_id: builder_id, "builder_id") == [0, 0, 1]
    both = mixture.predict(lambda x: 100 * x[0] + x[1], ("builder_id", "length"))
    assert both == [5, 3, 104]
