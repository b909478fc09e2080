import gc
import signal

import pytest
import tensorflow as tf
from helpers import batches, finish, flat, mono, numbered, run_python, start_python, text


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
            if batch == 0:
                print("running", flush=True)
            if sys.argv[1] != "interrupt":
                held.append(iter(data.dataset))
                next(held[0])  # its threads are now busy filling their buffers
                self.model.stop_training = True
            if sys.argv[1] == "raise":
                raise RuntimeError("on purpose")

    held = []
    model = tf.keras.Sequential([tf.keras.layers.Embedding(12, 12)])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(data.for_keras("input_ids", "label_ids"), epochs=999, callbacks=[Ending()], verbose=0)
"""


@pytest.mark.parametrize(("ending", "code"), [("stop", 0), ("raise", 1), ("interrupt", -2)])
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
