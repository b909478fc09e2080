"""Every private or undocumented name of TensorFlow and Keras that tfseq uses.

Any release may drop one of them. So each has a public fallback, or else an error that names the
versions and is raised only by the feature that needs the name. Importing tfseq and reading
batches need none of them.
"""

from __future__ import annotations

import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import tensorflow as tf

from tfseq.engine.base import Position
from tfseq.warning_log import warn

_TYPE_SPEC_PROTOCOL = ("_component_specs", "_serialize", "_to_components", "_from_components")

# The attributes in which Keras's own callbacks carry numbers from one epoch to the next.
CALLBACK_STATE = {
    "EarlyStopping": ("best", "best_epoch", "stopped_epoch", "wait"),
    "ModelCheckpoint": ("best",),
    "ReduceLROnPlateau": ("best", "cooldown_counter", "wait"),
    "SwapEMAWeights": ("_ema_weights_in_model",),
}


def keras_version() -> str:
    """The version of `tf.keras`. Keras 2 does not export its own, and is just "2"."""
    return tf.keras.version() if hasattr(tf.keras, "version") else "2"


def is_keras_before(*release: int) -> bool:
    """True if `tf.keras` is older than `release`, such as 3, 7."""
    return tuple(map(int, re.findall(r"\d+", keras_version()))) < release


def is_keras_2() -> bool:
    """True on TensorFlow 2.15, and on a later one with tf_keras and TF_USE_LEGACY_KERAS=1."""
    return is_keras_before(3)


def map_in_calling_thread(
    dataset: tf.data.Dataset, function: Callable[..., object]
) -> tf.data.Dataset:
    """`dataset.map`, without handing the function's ops to the thread pool.

    The MapDataset op has an attribute for this, which `Dataset.map` does not pass on. The fallback
    gives the same elements more slowly.
    """
    try:
        from tensorflow.python.data.ops.map_op import _MapDataset
    except ImportError:
        return dataset.map(function)
    if "use_inter_op_parallelism" not in inspect.signature(_MapDataset).parameters:
        return dataset.map(function)
    return _MapDataset(dataset, function, use_inter_op_parallelism=False)


@contextmanager
def eagerly() -> Iterator[None]:
    """Run ops at once, for results that are needed now though the caller may be building a graph.

    The fallback can leave a `tf.function`, but not a graph of TensorFlow 1.
    """
    try:
        eager_mode = tf.__internal__.eager_context.eager_mode
    except AttributeError:
        eager_mode = tf.init_scope
    with eager_mode():
        if not tf.executing_eagerly():
            raise RuntimeError(_lacks("eager_mode", "read data while a tf.Graph is being built"))
        yield


def declare_length(
    dataset: tf.data.Dataset, length_fn: Callable[[], int | tf.Tensor]
) -> tf.data.Dataset:
    """Make `len(dataset)` and Keras see `length_fn()` batches, and return the same dataset.

    The length is only stated. An op that declared it would cut a longer pass or fail on a shorter
    one, and could not run on a GPU. The fallback leaves the length unknown, with a warning.
    """
    try:
        dataset.cardinality = lambda: tf.convert_to_tensor(length_fn(), tf.int64)
    except AttributeError:
        message = _lacks("writable Dataset.cardinality", "state this dataset's length")
        warn(message)
    return dataset


def input_in_same_order(
    dataset: tf.data.Dataset, options: tf.data.Options
) -> tf.data.Dataset | None:
    """The input of the dataset's last step, if that step hands on each element once and in order.

    Args:
        dataset: Any dataset.
        options: Those of the whole pipeline. They decide the order of a parallel map that does not
            state its own.
    """
    # The classes of the steps are private, so they are taken from examples.
    example = tf.data.Dataset.range(1)
    unchanged = tf.autograph.experimental.do_not_convert(lambda element: element)
    ordered_steps = [
        example.map(unchanged),
        example.prefetch(1),
        example.with_options(tf.data.Options()),
        example.apply(tf.data.experimental.assert_cardinality(1)),
    ]
    purpose = "resume a dataset with steps after for_keras; pass for_keras's own dataset"
    if type(dataset) not in map(type, ordered_steps):
        if type(dataset) is type(example.map(unchanged, num_parallel_calls=2)):
            if not hasattr(dataset, "_deterministic"):
                raise RuntimeError(_lacks("Dataset._deterministic", purpose))
            order = dataset._deterministic
            if order == "false" or (order == "default" and options.deterministic is False):
                return None
        elif type(dataset) is not type(tf.data.experimental.copy_to_device("/cpu:0")(example)):
            return None
    if not hasattr(dataset, "_inputs"):
        raise RuntimeError(_lacks("Dataset._inputs", purpose))
    [source] = dataset._inputs()
    return source


def strategy_of(model: tf.keras.Model) -> tf.distribute.Strategy:
    """The strategy under which the model was made. The fallback is the current one."""
    return getattr(model, "distribute_strategy", None) or tf.distribute.get_strategy()


def layers_of(model: tf.keras.Model) -> list[tf.keras.layers.Layer]:
    """The model's layers at any depth. `model.layers` does not look inside a layer."""
    if not hasattr(model, "_flatten_layers"):
        raise RuntimeError(_lacks("Layer._flatten_layers", "save the state of recurrent layers"))
    return list(model._flatten_layers())


def set_direction(callback: tf.keras.callbacks.Callback, mode: str) -> None:
    """Settle now whether a callback seeks the "min" or the "max" of its metric.

    Keras 3 does so at the end of the first epoch, and some releases then forget the best value.
    """
    if callback.monitor_op is None and hasattr(callback, "_set_monitor_op"):
        if callback.mode == "auto":  # the metric that would tell may not be built yet
            callback.mode = mode
        callback._set_monitor_op()


def callbacks_of_fit() -> list[tf.keras.callbacks.Callback]:
    """The very list of callbacks that Keras is going through, for one of them to call."""
    for _, variables in _callers():
        if isinstance(variables.get("self"), tf.keras.callbacks.CallbackList):
            return variables["self"].callbacks
    raise RuntimeError(_lacks("CallbackList around this call", "save the other callbacks' state"))


def variable_of_fit(name: str) -> Any:
    """An argument or local variable of the `fit` that is running. The fallback is None."""
    for function, variables in _callers():
        if function == "fit" and name in variables:
            return variables[name]
    return None


def count_as_seen(skipped_steps: int) -> None:
    """Let Keras 3 end a resumed epoch as it ends a whole one. Call this in the first step.

    After a whole epoch it opens the dataset once more, which draws a number from torch's generator.
    The fallback suits releases before 3.7, which do not.
    """
    epoch_iterator = variable_of_fit("epoch_iterator")
    if hasattr(epoch_iterator, "_steps_seen"):
        epoch_iterator._steps_seen += skipped_steps


def _callers() -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The name and the variables of each running function, from the inside out."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_code.co_name, frame.f_locals


class FitStart:
    """Makes the `fit` that is beginning start at a saved position. Keras has no public way.

    Keras 3 reads the epoch from `model._initial_epoch`, and counts its steps from 0 in any case.
    Keras 2 asks `model._training_state` for both the epoch and the step.

    Args:
        model: The model, during `on_train_begin`.
        resumed: Where to start. None leaves it to `fit`, and needs no private name.
        announce: Keras 2 calls this with the first position, before it opens the dataset.
    """

    def __init__(
        self, model: tf.keras.Model, resumed: Position | None, announce: Callable[[Position], None]
    ) -> None:
        self._model = model
        self._resumed = resumed
        self._announce = announce
        self.counts_skipped_steps = False  # True if Keras's batch numbers include them
        if hasattr(model, "_initial_epoch"):
            model._initial_epoch = resumed.epoch if resumed else None
        elif hasattr(model, "_training_state"):
            model._training_state = self
            self.counts_skipped_steps = True
        elif resumed:
            raise RuntimeError(_lacks("Model._initial_epoch or _training_state", "resume fit"))

    def maybe_load_initial_counters_from_ckpt(
        self, steps_per_epoch: int | None, initial_epoch: int, mode: str
    ) -> tuple[int, int]:
        """Answer Keras 2 with the first epoch and step."""
        position = self._resumed or Position.start_of(initial_epoch)
        self._announce(position)
        return position.epoch, position.step

    def release(self) -> None:
        """Let a later `fit` start where its own arguments say."""
        if self.counts_skipped_steps:
            self._model._training_state = None
        elif hasattr(self._model, "_initial_epoch"):
            self._model._initial_epoch = None


class _NotComposite:
    """The fallback for `CompositeTensor`. Without its error, each batch would be traced anew."""

    def __tf_tracing_type__(self, context: object) -> NoReturn:
        purpose = "pass a Batch to a tf.function; pass dict(batch)"
        raise RuntimeError(_lacks("CompositeTensor that tfseq knows", purpose))


def _composite_base() -> type:
    try:
        base = tf.__internal__.CompositeTensor
    except AttributeError:
        return _NotComposite
    if hasattr(base, "_type_spec") and all(hasattr(tf.TypeSpec, n) for n in _TYPE_SPEC_PROTOCOL):
        return base
    return _NotComposite


class Composite(_composite_base()):  # type: ignore[misc]
    """The base of a class that a `tf.function` takes apart into tensors and puts together again."""

    @abstractmethod
    def _spec(self) -> DictSpec:
        """The spec of this value."""

    @property
    def _type_spec(self) -> DictSpec:
        return self._spec()


class DictSpec(tf.TypeSpec):
    """The spec of a `Composite` that has `items()` and is made as `value_type(tensors, specs)`."""

    def __init__(self, specs: Mapping[str, tf.TypeSpec]) -> None:
        self._specs = dict(specs)

    @property
    def _component_specs(self) -> dict[str, tf.TypeSpec]:
        return self._specs

    def _serialize(self) -> tuple[dict[str, tf.TypeSpec]]:
        return (self._specs,)

    def _to_components(self, value: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return dict(value.items())

    def _from_components(self, components: Mapping[str, tf.Tensor]) -> Composite:
        return self.value_type(components, self._specs)


def _lacks(name: str, purpose: str) -> str:
    return (
        f"TensorFlow {tf.__version__} with Keras {keras_version()} has no {name}, which tfseq "
        f"needs to {purpose}. TensorFlow 2.15 with Keras 2, and 2.22 with Keras 3.16, have it."
    )
