import gc
import signal

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from helpers import (
    batches,
    command,
    example,
    finish,
    flat,
    mono,
    numbered,
    run_python,
    start_python,
    text,
    write,
    write_records,
)

import tfseq


@pytest.mark.parametrize(
    "tuning",
    [
        {"prefetch_buffer_size": 0, "num_parallel_calls": 0},
        {"prefetch_buffer_size": 3, "num_parallel_calls": 3},
        {"prefetch_buffer_size": tf.data.AUTOTUNE, "num_parallel_calls": tf.data.AUTOTUNE},
    ],
)
def test_tuning_changes_no_batch(tuning):
    hparams = {"batch_size": 2, "seed": 0, "num_epochs": 2}
    assert flat(numbered(1500, **hparams, **tuning).dataset) == flat(
        numbered(1500, **hparams).dataset
    )


def test_static_shapes():
    dataset = {"max_seq_length": 3, "pad_to_max_seq_length": True}
    fixed = mono(["a"], dataset, batch_size=8, allow_smaller_final_batch=False)
    assert fixed.dataset.element_spec["text_ids"].shape == [8, 5]
    assert mono(["a"]).dataset.element_spec["text"].shape.as_list() == [None, None]


def test_an_iterator_outlives_its_builder_and_dataset():
    iterator = iter(numbered(3000, batch_size=1, shuffle=False, prefetch_buffer_size=0).epoch(0))
    gc.collect()
    assert flat(iterator) == list(range(3000))


def test_a_dataset_can_be_read_inside_a_function():
    data = mono(["a b", "c"], batch_size=1)

    @tf.function
    def total():
        return data.dataset.reduce(0, lambda n, batch: n + tf.size(batch["text"]))

    assert total() == total() == 7


def test_an_iterator_can_be_passed_to_a_function_or_captured_by_one():
    iterator = iter(numbered(3, batch_size=1, shuffle=False).epoch(0))
    assert isinstance(iterator, tf.data.Iterator)
    passed, captured = tf.function(lambda it: next(it)), tf.function(lambda: iterator.get_next())
    assert flat([passed(iterator), captured(), next(iterator)]) == [0, 1, 2]


def test_damage_is_a_data_error_that_leads_with_its_cause():
    soundfile.write("a.wav", np.zeros(500), 8000)
    data = tfseq.MultiAlignedData({"datasets": [{"data_type": "audio", "files": "a.wav"}]})
    write("a.wav", "no longer a recording")
    with pytest.raises(tfseq.DataError, match=r"a\.wav") as in_numpy:
        list(data.batches())
    readings = [
        lambda: list(data.epoch(0)),
        lambda: iter(data.dataset).get_next(),
        lambda: list(data.dataset.as_numpy_iterator()),
        lambda: list(data.for_keras("values")),
        lambda: tfseq.DataIterator(data).get_next(),
        lambda: data.predict(lambda x: x, "values"),
    ]
    for read in readings:
        with pytest.raises(tfseq.DataError) as caught:
            read()
        assert isinstance(caught.value, tf.errors.InvalidArgumentError)
        assert str(caught.value) == str(in_numpy.value)


def test_damage_on_the_streamed_route_is_a_data_error(capsys):
    write("n.txt", ["1", "x"])
    file = write("h.yaml", "{type: ScalarData, dataset: {files: n.txt}, route: streamed}")
    code, _, err = command(capsys, "peek", file)
    assert code == 1
    assert err.startswith("tfseq: error: ")
    assert "n.txt, line 2" in err.split(": ")[2]

    name = write_records("a.tfrecord", [example(id=1), example(id=1.5)])
    dataset = {"files": name, "feature_original_types": {"id": ["int64", "FixedLenFeature"]}}
    records = tfseq.TFRecordData({"dataset": dataset, "route": "streamed"})
    with pytest.raises(tfseq.DataError, match=r"^(?!.*Iterator::).*Key: id"):
        list(records.dataset)


def test_an_error_that_is_not_about_the_data_stays_as_it_is():
    def reshaped(batch, seeds):
        return {"text_ids": tf.reshape(batch["text_ids"], [7])}

    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(mono(["a"], batch_transformations=[reshaped]).dataset)
    assert not isinstance(caught.value, tfseq.DataError)


def test_batches_arrive_on_the_device():
    data = numbered(10, batch_size=4, seed=0, device="/cpu:1")
    assert batches(data.epoch(0)) == batches(numbered(10, batch_size=4, seed=0).batches())
    for dataset in (data.dataset, data.epoch(0), data.for_keras("text_ids", "length")):
        assert len(dataset) == 3
        devices = {tensor.backing_device for b in dataset for tensor in tf.nest.flatten(b)}
        assert [device[-5:] for device in devices] == ["CPU:1"]
    passes = data.for_keras({"example_id": "example_id"}, "length")
    for n in range(2):
        assert flat(x for x, _ in passes) == flat(data.batches(n))


def test_the_device_refuses_strings():
    with pytest.raises(ValueError, match=r"'device' cannot take the string outputs \['text'\]"):
        mono(["a"], device="/cpu:1")


def test_building_and_reporting_do_not_load_tensorflow():
    script = f"""
        import sys, tfseq
        data = tfseq.build({{"type": "MonoTextData", "dataset": {text(["a b"])}}})
        print(data.report().kept, data.num_batches(), data.vocab.size, "tensorflow" in sys.modules)
    """
    assert run_python(script) == "1 1 12 False\n"


FIT = """
    import sys, time, tensorflow as tf, tfseq
    dataset = {"files": "text.txt", "vocab_file": "text.vocab"}
    data = tfseq.MonoTextData({"dataset": dataset, "batch_size": 256})

    class Ending(tf.keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            held.append(iter(data.dataset))
            next(held[0])  # its threads are now busy filling their buffers
            print("running", flush=True)
            # The signal is awaited here. Inside `TensorShape.__len__`, TensorFlow would swallow it
            # and then overrun a buffer of its own, whatever the dataset.
            while sys.argv[1] == "interrupt":
                time.sleep(0.001)
            self.model.stop_training = True
            if sys.argv[1] == "raise":
                raise RuntimeError("on purpose")

    held = []
    model = tf.keras.Sequential([tf.keras.layers.Embedding(12, 12)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(data.for_keras("input_ids", "label_ids"), epochs=999, callbacks=[Ending()], verbose=0)
"""


@pytest.mark.parametrize(("ending", "code"), [("stop", 0), ("raise", 1), ("interrupt", -2)])
@pytest.mark.program
def test_the_process_exits_with_half_read_iterators(ending, code):
    text("a b c d e f g h a b c d e f g h\n" * 250_000)
    # A background job inherits an ignored SIGINT.
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = start_python(f"\n    {restore}{FIT}", ending)
    assert process.stdout.readline() == "running\n"
    if ending == "interrupt":
        process.send_signal(signal.SIGINT)
    found, _, errors = finish(process, timeout=60)
    assert found == code, errors
