"""What models are given by `for_keras` and `predict`: filler, augmentation and lengths."""

import warnings
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from helpers import flat, framed, mono, plain, text, write

import tfseq

keras = tf.keras
LINES = ["a b", "c", "d e f"]
ONE_SHAPE = {"batching": {"type": "tokens", "max_tokens": 50, "num_shapes": 1}}


def labelled(**top):
    labels = {"data_type": "int", "files": write("labels.txt", [1, 1, 1]), "data_name": "label"}
    return {"datasets": [text(LINES), labels], "shuffle": False, **top}


def fill_to(rows):
    return {"batch_size": rows, "batching": {"pad_buckets": True}}


@pytest.fixture
def _no_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "for_keras")
        yield


@pytest.mark.any_backend
@pytest.mark.usefixtures("_no_warning")
def test_filler_makes_no_nan_and_its_weight_gives_the_true_accuracy():
    data = tfseq.MultiAlignedData(labelled(**ONE_SHAPE))
    assert flat(data.batches(), "example_weight") == [1] * 3 + [0] * 7
    always_0 = keras.initializers.Constant([1.0, 0.0])
    model = keras.Sequential(
        [
            keras.layers.Embedding(12, 2, mask_zero=True),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(2, kernel_initializer="zeros", bias_initializer=always_0),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    model.compile("sgd", loss, weighted_metrics=["accuracy"], jit_compile=False)
    found = model.evaluate(data.for_keras("text_ids", "label", "example_weight"), verbose=0)
    assert found == pytest.approx([3 * np.log(1 + np.e), 0])


@pytest.mark.usefixtures("_no_warning")
def test_filler_repeats_examples_but_never_their_weights():
    masking = {"type": "masked_lm", "kwargs": {"rate": 1, "mask_token": "h"}}
    data = mono(LINES, batch_transformations=[masking], seed=0, **fill_to(5))
    keys = ["text_ids", "mlm_weights", "label_weights", "example_id"]
    [(x, y, weights)] = data.for_keras({key: key for key in keys}, "mlm_labels", "mask")
    assert plain(y) == [[1, 4, 5, 2, 0], [1, 6, 2, 0, 0], [1, 7, 8, 9, 2], *plain(y)[:2]]
    assert plain(x["text_ids"])[3:] == plain(x["text_ids"])[:2]
    assert np.sum(x["mlm_weights"], 1).tolist() == [2, 1, 3, 0, 0]
    assert np.sum(x["label_weights"], 1).tolist() == [3, 2, 4, 0, 0]
    assert np.sum(weights, 1).tolist() == [4, 3, 5, 0, 0]
    assert plain(x["example_id"]) == [0, 1, 2, -1, -1]


def test_filler_without_a_weight_warns_also_in_a_mixture():
    member = {"type": "MultiAlignedData", **labelled(**fill_to(4))}
    data = tfseq.MixedData({"builders": [member]})
    with pytest.warns(UserWarning, match="for_keras is asked for no weight.*'example_weight'"):
        [(lengths, labels)] = data.for_keras("length", "label")
    assert (plain(lengths), plain(labels)) == ([4, 3, 5, 4], [1] * 4)
    assert len(data.report().warnings) == 1


def test_filler_stays_padding_where_only_that_keeps_it_out_of_the_loss():
    with pytest.warns(UserWarning, match="no weight"):
        [(inputs, labels)] = mono(LINES, **fill_to(4)).for_keras("input_ids", "label_ids")
    assert plain(inputs)[3] == plain(labels)[3] == [0] * 5


@pytest.mark.usefixtures("_no_warning")
@pytest.mark.parametrize(
    ("route", "message"), [("planned", "1 examples"), ("streamed", "any example")]
)
def test_x_alone_warns_of_rows_that_it_leaves_out(route, message):
    data = mono(LINES, {"max_seq_length": 2, "length_filter_mode": "discard"}, route=route)
    data.for_keras("length", in_file_order=True)
    data.for_keras(("length", "example_id"))
    mono(LINES, route=route).for_keras("length")
    with pytest.warns(UserWarning, match=rf"for_keras\(x\) leaves out {message}"):
        assert plain(next(iter(data.for_keras("length")))) == [4, 3]


@pytest.mark.parametrize(
    "entry", [{"type": "word_dropout", "kwargs": {"rate": 1}}, partial(tfseq.word_dropout, rate=1)]
)
def test_word_dropout_is_for_training_only(entry):
    hparams = {"type": "MonoTextData", "dataset": text(["a b"]), "batch_transformations": [entry]}
    data, clean = tfseq.build(hparams), [[1, 4, 5, 2]]
    assert plain(data.predict(lambda ids: ids, "text_ids")) == clean
    assert plain(list(data.for_keras("text_ids"))) == [clean]
    assert plain(list(tfseq.make_input_fn(hparams, "text_ids")("infer"))) == [clean]
    assert plain(list(data.for_keras("text_ids", in_file_order=False))) == [[[1, 3, 3, 2]]]


def test_spec_augment_is_for_training_only_and_other_steps_stay():
    steps = ["spec_augment", lambda batch, seeds: batch | {"values": batch["values"] * 2}]
    member = {"type": "MultiAlignedData", "seed": 0, "batch_transformations": steps}
    member["datasets"] = [{"data_type": "array", "arrays": [np.ones((50, 30), "f4")]}]
    data = tfseq.MixedData({"builders": [member]})
    assert np.unique(data.predict(lambda x: x, "values", steps_of="")).tolist() == [2]
    assert np.unique(list(data.for_keras("values"))).tolist() == [2]
    assert np.unique(flat(data.batches(), "values")).tolist() == [0, 2]


@pytest.mark.any_backend
@pytest.mark.parametrize("batch_size", [4, 3])
def test_predict_with_a_keras_model_that_strides(batch_size):
    arrays = [np.arange(n, dtype="f4")[:, None] for n in (40, 64, 100, 31)]
    dataset = {"data_type": "array", "arrays": arrays}
    data = tfseq.MultiAlignedData({"datasets": [dataset], **fill_to(batch_size)})
    model = keras.Sequential([keras.layers.Conv1D(1, 1, strides=4, kernel_initializer="ones")])
    for call in (model, model.predict_on_batch):
        found = data.predict(call, "values", output_length=lambda n: np.ceil(n / 4))
        assert [len(outputs) for outputs in found] == [10, 16, 25, 8]
        assert plain(found) == [array[::4].tolist() for array in arrays]
    with pytest.raises(ValueError, match="output_length must say how"):
        data.predict(model, "values", steps_of="")


@pytest.mark.parametrize(
    ("lengths", "top", "rule", "message"),
    [
        ([3, 4], {}, lambda n: n / 2, r"whole number for each length, but made \[1.5, 2.0\]"),
        ([3, 4], {}, lambda n: 2, "whole number for each length"),
        ([3, 4], {}, lambda n: n + 1, r"should begin with \[2, 5\]"),
        ([3, 4], {"chunking": 2}, abs, "one whole example"),
        ([3, 4], {"batching": {"type": "packed", "length": 8}}, abs, "one whole example"),
        ({"": [3], "y": [4]}, {}, abs, "needs steps_of"),
    ],
)
def test_a_length_rule_that_cannot_hold(lengths, top, rule, message):
    with pytest.raises(ValueError, match=message):
        framed(lengths, **top).predict(lambda x: x, "values", output_length=rule)
