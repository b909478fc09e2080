"""Small pieces of tf.data that both routes use."""

import atexit
import inspect
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset

from tfseq.errors import HParamsError, printable

# AutoGraph would spend a second rewriting functions that have no control flow to rewrite.
no_autograph = tf.autograph.experimental.do_not_convert

# For results that are needed now, though the caller may be building a graph.
eagerly = tf.__internal__.eager_context.eager_mode


def inline_map(dataset: Any, function: Callable[..., Any]) -> Any:
    """`dataset.map` with the function's ops run in the calling thread.

    Handing tiny ops to the thread pool takes longer than running them. The MapDataset op has an
    attribute for this, which `Dataset.map` does not pass on. It cannot run `tf.cond`.
    """
    return _MapDataset(dataset, no_autograph(function), use_inter_op_parallelism=False)


def ordered_map(
    dataset: Any, function: Callable[..., Any], threads: int, inline: bool = True
) -> Any:
    """`dataset.map` on so many threads, keeping the order."""
    if threads == 1:
        return inline_map(dataset, function) if inline else dataset.map(no_autograph(function))
    return dataset.map(no_autograph(function), num_parallel_calls=threads, deterministic=True)


def call_user_function(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call with AutoGraph on, as tf.data would, so that `if` and `for` work on tensors."""
    return tf.autograph.to_graph(_call)(function, arguments)


def _call(function: Callable[..., Any], arguments: Any) -> Any:
    return function(*arguments)


def apply_user_function(
    function: Callable[..., Any], hparam: str, tensors: dict[str, Any], second: Any
) -> dict[str, Any]:
    """Run a transformation, which takes and returns a dict of tensors."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(tensors, second)
    except TypeError as error:
        problem = f"is called with two arguments, which it cannot take: {printable(error)}"
        raise HParamsError(f"Hparam '{hparam}' {problem}") from None
    result = call_user_function(function, tensors, second)
    if not isinstance(result, Mapping):
        raise HParamsError(f"Hparam '{hparam}' must return a dict, not a {type(result).__name__}")
    return {k: v if tf.is_tensor(v) else tf.convert_to_tensor(v) for k, v in result.items()}


def call_python(
    function: Callable[..., Any], arguments: Sequence[Any], specs: Sequence[Any], stateful: bool
) -> list[Any]:
    """Call `function` from the graph. It returns a NumPy value for each spec."""

    def guarded(*values: Any) -> Any:
        with holding_exit():
            results = function(*values)
        return results[0] if len(specs) == 1 else results

    dtypes = [spec.dtype for spec in specs]
    results = tf.nest.flatten(tf.numpy_function(guarded, arguments, dtypes, stateful=stateful))
    for result, spec in zip(results, specs, strict=True):
        result.set_shape(spec.shape)
    return list(results)


def without_lookahead(dataset: Any) -> Any:
    """Stop TensorFlow from adding threads or reading ahead on its own.

    The autotuner and graph rewrites cost more than they find here, and an iterator that is made but
    never read must not begin an epoch.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_warm_start = False
    return dataset.with_options(options)


def onto_device(dataset: Any, device: str | None) -> Any:
    """Prefetch onto `device`, if there is one. This has to be the last step."""
    if device is None:
        return dataset
    kind = tf.DeviceSpec.from_string(device).device_type
    if kind and not tf.config.list_logical_devices(kind):
        warnings.warn(f"Hparam 'device': TensorFlow sees no {printable(kind)}", stacklevel=2)
    moved = dataset.apply(tf.data.experimental.prefetch_to_device(device, buffer_size=2))
    # The copy forgets the length, and no op can state it again on a GPU.
    moved.cardinality = dataset.cardinality
    return moved


_QUIET_SECONDS = 0.2

_activity = threading.Condition()

_running = 0

exiting = threading.Event()


@contextmanager
def holding_exit() -> Iterator[None]:
    """Wraps each call that TensorFlow makes into tfseq."""
    global _running
    with _activity:
        _running += 1
    try:
        yield
    finally:
        with _activity:
            _running -= 1
            _activity.notify_all()


@atexit.register
def _wait_until_quiet() -> None:
    exiting.set()
    with _activity:
        while _activity.wait(_QUIET_SECONDS) or _running:
            pass


def is_eager() -> bool:
    """True unless ops are going into a graph or a `tf.function`."""
    return tf.executing_eagerly()


_LOADED_BY_PROCESS = os.getpid()


def refuse_forked_process() -> None:
    """TensorFlow's threads do not survive a fork, and its next op would wait for them for ever."""
    if os.getpid() != _LOADED_BY_PROCESS:
        raise RuntimeError(
            "Records and batch_transformations need TensorFlow, which cannot run in a forked "
            "process. Start workers with 'spawn': DataLoader(..., multiprocessing_context='spawn')."
        )
