"""Where a `fit` keeps its state: in variables, in callbacks, and in torch's random generators."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfseq.arrays import Array
from tfseq.tf.private import CALLBACK_STATE, is_keras_2, layers_of, set_direction

# A callback's attributes by name, and under `_SEEKS_MINIMUM` which way its metric improves.
Numbers: TypeAlias = dict[str, float | None]

_SEEKS_MINIMUM = "seeks_minimum"
_NOISE_ATTRIBUTES = ("rate", "dropout", "recurrent_dropout", "stddev")


def arrays_of(model: tf.keras.Model, with_metrics: bool) -> dict[str, list[Array]]:
    """Copy all that the next step depends on, by owner. Metrics matter only within an epoch."""
    by_owner = variables_of(model)
    if not with_metrics:
        del by_owner["metrics"]
    arrays = {owner: [variable.numpy() for variable in by_owner[owner]] for owner in by_owner}
    return arrays | {"torch": _torch_generators()}


def variables_of(model: tf.keras.Model) -> dict[str, list[tf.Variable]]:
    """The variables by their owner."""
    of_metrics = [variable for metric in model.metrics for variable in metric.variables]
    metric_ids = set(map(id, of_metrics))
    # Unlike `weights`, `variables` holds the state of dropout.
    of_model = [variable for variable in model.variables if id(variable) not in metric_ids]
    of_optimizers = []
    for optimizer in optimizers_of(model):
        variables = optimizer.variables  # a method in Keras 2's legacy optimizers
        of_optimizers.extend(variables() if callable(variables) else variables)
    by_owner = {
        "model": of_model,
        "optimizer": of_optimizers,
        "metrics": of_metrics,
        "recurrent layers": _carried_states(model),
    }
    if is_keras_2():  # its optimizers do not count the rate among their variables
        rates = [getattr(optimizer, "learning_rate", None) for optimizer in optimizers_of(model)]
        by_owner["learning rates"] = [rate for rate in rates if isinstance(rate, tf.Variable)]
    return by_owner


def optimizers_of(model: tf.keras.Model) -> list[tf.keras.optimizers.Optimizer]:
    """Each optimizer once. A model with a `train_step` of its own may hold several."""
    candidates = [model.optimizer, *vars(model).values()]
    by_id = {id(value): value for value in candidates if hasattr(value, "apply_gradients")}
    return list(by_id.values())


def as_type_of(variable: tf.Variable, value: Array) -> Array:
    """A saved value with its type back, since .npy has no name for bfloat16."""
    if value.dtype.kind == "V":
        return value.view(tf.as_dtype(variable.dtype).as_numpy_dtype)
    return value


def missing_state(model: tf.keras.Model, saved_owners: Container[str]) -> Iterator[str]:
    """Describe what the model's next steps depend on, and a backup of these owners lacks."""
    if "recurrent layers" not in saved_owners and _carried_states(model):
        yield "the state of stateful recurrent layers, which an earlier tfseq did not save"
    if any(map(_is_noisy, layers_of(model))):
        if is_keras_2():
            yield "the random state of dropout, which Keras 3 lets it save and Keras 2 does not"
        elif tf.keras.backend.backend() == "torch" and "torch" not in saved_owners:
            yield "torch's random state, which an earlier tfseq did not save"


def set_torch_generators(states: Sequence[Array]) -> None:
    """Restore what `arrays_of` gave for "torch"."""
    if states and tf.keras.backend.backend() == "torch":
        import torch

        of_cpu, *of_gpus = map(torch.tensor, states)
        torch.set_rng_state(of_cpu)
        torch.cuda.set_rng_state_all(of_gpus[: torch.cuda.device_count()])


def callbacks_with_state(
    callbacks: Iterable[tf.keras.callbacks.Callback],
) -> dict[str, tf.keras.callbacks.Callback]:
    """Those of Keras's callbacks that remember earlier epochs, by a name that outlasts the run."""
    by_name: dict[str, tf.keras.callbacks.Callback] = {}
    for callback in callbacks:
        kind = _kind_of(callback)
        if kind is None or not getattr(callback, "save_best_only", True):
            continue
        name = kind
        if hasattr(callback, "monitor"):  # the name also stands in the archive, so it is plain
            name += " on " + re.sub(r"\W", "_", callback.monitor)
        while name in by_name:
            name += " again"
        by_name[name] = callback
    return by_name


def state_of_callback(callback: tf.keras.callbacks.Callback) -> tuple[Numbers, list[Array]]:
    """The numbers of one of `callbacks_with_state`, and the best weights if it keeps them."""
    numbers: Numbers = {}
    for attribute in _state_attributes(callback):
        value = getattr(callback, attribute)
        numbers[attribute] = value if value is None or isinstance(value, int) else float(value)
    if getattr(callback, "monitor_op", None) is not None:
        numbers[_SEEKS_MINIMUM] = bool(callback.monitor_op(0.0, float("inf")))
    return numbers, getattr(callback, "best_weights", None) or []


def restore_callback(
    callback: tf.keras.callbacks.Callback, numbers: Numbers, best_weights: Sequence[Array]
) -> None:
    """Give a callback what `state_of_callback` took from its like."""
    if _SEEKS_MINIMUM in numbers:
        set_direction(callback, "min" if numbers[_SEEKS_MINIMUM] else "max")
    for attribute in _state_attributes(callback):
        if numbers.get(attribute) is not None:
            setattr(callback, attribute, numbers[attribute])
    if best_weights:
        pairs = zip(callback.model.weights, best_weights, strict=True)
        callback.best_weights = [as_type_of(variable, value) for variable, value in pairs]
    if _kind_of(callback) == "EarlyStopping" and callback.wait < callback.patience:
        callback.stopped_epoch = 0  # with more patience than it had, the run goes on


def has_stopped_early(callback: tf.keras.callbacks.Callback) -> bool:
    """True for an `EarlyStopping` that has ended the run."""
    return _kind_of(callback) == "EarlyStopping" and callback.stopped_epoch > 0


def _carried_states(model: tf.keras.Model) -> list[tf.Variable]:
    """What layers with `stateful=True` carry from batch to batch. `variables` leaves it out."""
    stateful = [layer for layer in layers_of(model) if getattr(layer, "stateful", False)]
    states = tf.nest.flatten([getattr(layer, "states", None) for layer in stateful])
    return [state for state in states if hasattr(state, "assign")]


def _is_noisy(layer: tf.keras.layers.Layer) -> bool:
    amounts = [getattr(layer, attribute, None) for attribute in _NOISE_ATTRIBUTES]
    return any(isinstance(amount, float) and amount > 0 for amount in amounts)


def _torch_generators() -> list[Array]:
    """On torch, dropout without a seed draws from torch's generators and not from a variable."""
    if tf.keras.backend.backend() != "torch":
        return []
    import torch

    uses_gpus = torch.cuda.is_initialized()  # type: ignore[no-untyped-call, unused-ignore]
    of_gpus = torch.cuda.get_rng_state_all() if uses_gpus else []
    return [state.numpy() for state in (torch.get_rng_state(), *of_gpus)]


def _kind_of(callback: tf.keras.callbacks.Callback) -> str | None:
    """The key of `CALLBACK_STATE` that names the callback's class or a base of it."""
    for kind in CALLBACK_STATE:
        if isinstance(callback, getattr(tf.keras.callbacks, kind, ())):
            return kind
    return None


def _state_attributes(callback: tf.keras.callbacks.Callback) -> list[str]:
    kind = _kind_of(callback)
    assert kind is not None
    return [attribute for attribute in CALLBACK_STATE[kind] if hasattr(callback, attribute)]
