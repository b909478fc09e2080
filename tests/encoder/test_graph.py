import json

import numpy as np
import pytest
from encoders import EVERY_KEY, GRAPH_CASES, LINES, aligned, assert_same, of_texts
from helpers import mono, run_python

import tfseq

pytestmark = pytest.mark.tensorflow


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_every_key_is_that_of_training(case):
    texts = [*LINES, "the\ncat\r\nsat", "A\0 CAT"]
    data = of_texts(texts, GRAPH_CASES[case], outputs=EVERY_KEY)
    [batch] = data.batches()
    assert_same(data.encoder().in_graph(text=texts), batch)


def test_one_text_and_none():
    encoder = mono(["a"]).encoder()
    assert_same(encoder.in_graph(text="a z"), encoder(text="a z"))
    assert encoder.in_graph(text=np.zeros(0, object))["text_ids"].shape == (0, 0)


@pytest.mark.program
def test_a_saved_model_takes_strings_in_a_process_without_tfseq(tf):
    words = of_texts(dataset=GRAPH_CASES["pattern"]).encoder()
    raw = of_texts(dataset={"tokenizer": "bytes"}).encoder()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(text):
        return {
            "words": words.in_graph(text=text)["text_ids"],
            "bytes": raw.in_graph(text=text)["text_ids"],
        }

    tf.saved_model.save(tf.Module(), "model", signatures=serve)
    script = """
        import json, sys
        sys.modules["tfseq"] = sys.modules["keras"] = None
        import tensorflow as tf
        found = tf.saved_model.load("model").signatures["serving_default"](tf.constant(["Cat,é"]))
        print(json.dumps({key: value.numpy().tolist() for key, value in found.items()}))
    """
    assert json.loads(run_python(script)) == {
        "words": [[1, 11, 12, 5, 9, 3, 2]],
        "bytes": [[1, 71, 101, 120, 48, 199, 173, 2]],
    }


def test_bad_texts_fail_when_the_graph_runs(tf):
    encoder = mono(["a"], {"unk_token": ""}).encoder()
    encode = tf.function(lambda text: encoder.in_graph(text=text)["text_ids"], autograph=False)
    for text, message in ((b"\xff", "not valid UTF-8"), ("a z", "not in the vocabulary")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            encode(tf.constant([text]))
    with pytest.raises(ValueError, match="one string or a vector"):
        encoder.in_graph(text=[["a"]])


@pytest.mark.parametrize(
    "keys",
    [{"unicode_normalization": "NFC"}, {"variable_utterance": True}, {"preprocess": str.lower}],
)
def test_what_the_graph_cannot_follow_is_refused(keys):
    with pytest.raises(tfseq.HParamsError, match=f"cannot follow the '{next(iter(keys))}'"):
        mono(["a"], keys).encoder().in_graph(text="a")


def test_only_texts_are_taken():
    encoder = aligned({"data_type": "label", "values": ["x"], "classes": ["x"]}).encoder()
    with pytest.raises(tfseq.HParamsError, match="takes only texts"):
        encoder.in_graph(data="x")
