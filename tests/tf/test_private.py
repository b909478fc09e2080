"""Each private name of TensorFlow and Keras is taken away in turn."""

import re
import runpy
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import tensorflow as tf
from helpers import ROOT, column, flat, numbered, run_python

import tfseq
from tfseq.tf import private

keras = tf.keras
MAP_MODULE = "tensorflow.python.data.ops.map_op"
VERSIONS = rf"TensorFlow {re.escape(tf.__version__)} with Keras \d"
IN_FILE_ORDER = [[0, 1, 2, 3], [4, 5]]


def six(**hparams):
    return numbered(6, batch_size=4, shuffle=False, **hparams)


@pytest.mark.parametrize(
    "module",
    [None, SimpleNamespace(), SimpleNamespace(_MapDataset=lambda dataset, function: None)],
    ids=["no module", "no class", "no argument"],
)
def test_batches_come_without_the_map_class(module, monkeypatch):
    tf.data.Dataset.range(1).map(lambda x: x)  # TensorFlow imports the real module for itself
    monkeypatch.setitem(sys.modules, MAP_MODULE, module)
    dataset = six().epoch(0)
    assert (column(dataset), len(dataset)) == (IN_FILE_ORDER, 2)


def test_without_eager_mode_only_a_graph_of_tensorflow_1_is_refused(monkeypatch):
    monkeypatch.delattr(tf.__internal__.eager_context, "eager_mode")

    @tf.function(autograph=False)
    def traced():
        with private.eagerly():
            return int(tf.add(1, 2).numpy())

    assert traced() == 3
    assert flat(six(batch_transformations=["word_dropout"]).batches()) == list(range(6))
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match=VERSIONS), private.eagerly():
        pass


def test_a_declared_length_is_asked_each_time_and_cuts_nothing():
    lengths = [5, 2]
    dataset = private.declare_length(tf.data.Dataset.range(3), lengths.pop)
    assert (len(dataset), len(dataset)) == (2, 5)
    assert [int(number) for number in dataset] == [0, 1, 2]


def test_batches_reach_a_device_if_no_length_can_be_declared(monkeypatch):
    method = tf.data.Dataset.cardinality
    monkeypatch.setattr(tf.data.Dataset, "cardinality", property(method.__get__))
    with pytest.warns(UserWarning, match=f"{VERSIONS}.*state this dataset's length"):
        dataset = six(device="/cpu:1").epoch(0)
    assert column(dataset) == IN_FILE_ORDER


def test_steps_after_for_keras_are_not_told_by_their_class_names(request):
    train = six().for_keras("example_id", "length")
    mapped, shuffled = train.map(lambda *parts: parts), train.shuffle(2)
    for step, name in [(type(mapped), "Renamed"), (type(shuffled), "_MapDataset")]:
        request.addfinalizer(partial(setattr, step, "__name__", step.__name__))
        step.__name__ = name
    tfseq.ResumeCallback(mapped.apply(tf.data.experimental.prefetch_to_device("/cpu:1")))
    with pytest.raises(ValueError, match="would move its batches"):
        tfseq.ResumeCallback(shuffled)


@pytest.mark.parametrize("name", ["_inputs", "_deterministic"])
def test_steps_that_cannot_be_inspected_are_refused(name, monkeypatch):
    train = six().for_keras("example_id", "length")
    mapped = train.map(lambda *parts: parts, num_parallel_calls=2)
    lookup = type(mapped).__getattribute__

    def hiding(dataset, attribute):
        if dataset is mapped and attribute == name:
            raise AttributeError(name)
        return lookup(dataset, attribute)

    monkeypatch.setattr(type(mapped), "__getattribute__", hiding)
    tfseq.ResumeCallback(train)
    with pytest.raises(RuntimeError, match=f"{VERSIONS}.*Dataset.{name}"):
        tfseq.ResumeCallback(mapped)


def fit_without(names, epochs):
    """Fit a new model, of which the callback cannot see these attributes."""

    class Hiding:
        def __getattr__(self, name):
            if name in names:
                raise AttributeError(name)
            return getattr(model, name)

    class Resume(tfseq.ResumeCallback):
        def set_model(self, _):
            super().set_model(Hiding())

    model = keras.Sequential([keras.layers.Embedding(6, 1)])
    model.compile("adam", "mse")
    train = six().for_keras("example_id", "length")
    model.fit(train, epochs=epochs, callbacks=[Resume(train, "run")], verbose=0)
    return model


def test_only_resuming_needs_to_move_the_first_epoch():
    names = ["_initial_epoch", "_training_state"]
    assert fit_without(names, epochs=2).optimizer.iterations.numpy() == 4
    with pytest.raises(RuntimeError, match=f"{VERSIONS}.*_initial_epoch or _training_state"):
        fit_without(names, epochs=3)


def test_saving_needs_the_nested_layers_and_the_list_of_callbacks():
    with pytest.raises(RuntimeError, match=f"{VERSIONS}.*_flatten_layers"):
        fit_without(["_flatten_layers"], epochs=1)
    with pytest.raises(RuntimeError, match=f"{VERSIONS}.*CallbackList"):
        private.callbacks_of_fit()


def test_a_model_without_a_strategy_gets_the_current_one():
    strategy = tf.distribute.OneDeviceStrategy("/cpu:1")
    with strategy.scope():
        assert private.strategy_of(SimpleNamespace()) is strategy


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (tf.__internal__, "CompositeTensor"),
        (tf.__internal__.CompositeTensor, "_type_spec"),
        (tf.TypeSpec, "_component_specs"),
        (tf.TypeSpec, "_serialize"),
        (tf.TypeSpec, "_to_components"),
        (tf.TypeSpec, "_from_components"),
    ],
)
def test_a_batch_that_is_no_composite_is_refused_only_by_functions(owner, name, monkeypatch):
    # A base class is chosen at import, so both modules are run afresh.
    with monkeypatch.context() as patch:
        patch.delattr(owner, name)
        fresh = runpy.run_path(private.__file__)
        patch.setitem(sys.modules, private.__name__, SimpleNamespace(**fresh))
        batch_class = runpy.run_path(str(ROOT / "tfseq/tf/batch.py"))["Batch"]
    batch = batch_class({"ids": tf.constant([1, 2])})
    total = tf.function(lambda tensors: tf.reduce_sum(tensors["ids"]), autograph=False)
    assert (len(batch), batch.ids.numpy().tolist(), total(dict(batch))) == (2, [1, 2], 3)
    with pytest.raises((RuntimeError, TypeError), match=rf"{VERSIONS}.*pass dict\(batch\)"):
        total(batch)


@pytest.mark.program
def test_every_module_imports_and_an_iterator_reads_without_the_internal_names():
    six()  # writes the files
    script = f"""
        import importlib, pkgutil, sys
        import tensorflow as tf
        tf.keras.callbacks.Callback, tf.data.Dataset.range(1).map(lambda x: x)  # they load lazily
        del tf.__internal__.CompositeTensor, tf.__internal__.eager_context
        sys.modules["{MAP_MODULE}"] = None
        import tfseq.compat, tfseq.tf
        for package in (tfseq.tf, tfseq.compat):
            for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
                importlib.import_module(module.name)
        dataset = dict(files="text.txt", vocab_file="text.vocab")
        data = tfseq.MonoTextData(dict(dataset=dataset, batch_size=4, shuffle=False))
        print([batch.length.numpy().tolist() for batch in tfseq.DataIterator(data)])
    """
    assert run_python(script) == "[[2, 3, 4, 5], [6, 7]]\n"


def test_no_other_module_names_the_internals():
    internals = re.compile(r"tensorflow\.python|__internal__|keras\.src|\.cardinality = ")
    users = [p.name for p in ROOT.glob("tfseq/**/*.py") if internals.search(p.read_text("utf-8"))]
    assert users == ["private.py"]
