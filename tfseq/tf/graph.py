"""Small pieces of tf.data that both routes use: maps, calls into Python, options and devices.

This module also lets the process exit. Python would hang if it shut down while one of
TensorFlow's threads was inside a call into tfseq, so an exit hook waits for those calls.
"""

import atexit
import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import tensorflow as tf

from tfseq.errors import DataError, HParamsError, printable
from tfseq.tf.private import declare_length, map_in_calling_thread
from tfseq.tf.private import eagerly as eagerly
from tfseq.tf.python_loops import for_python_loops
from tfseq.warning_log import warn

# AutoGraph would spend a second rewriting functions that have no control flow to rewrite.
no_autograph = tf.autograph.experimental.do_not_convert

# Set once the process has begun to exit. Readers then end their datasets.
exiting = threading.Event()

_QUIET_SECONDS = 0.2  # the process exits once no call has ended for this long
_LOADED_BY_PROCESS = os.getpid()
_Result = TypeVar("_Result")

_call_ended = threading.Condition()
_running_calls = 0


def inline_map(dataset: tf.data.Dataset, function: Callable[..., object]) -> tf.data.Dataset:
    """`dataset.map`, with the function's ops run in the calling thread. It cannot run `tf.cond`.

    Handing tiny ops to the thread pool takes longer than running them.
    """
    return map_in_calling_thread(dataset, no_autograph(function))


def ordered_map(
    dataset: tf.data.Dataset, function: Callable[..., object], threads: int, inline: bool = True
) -> tf.data.Dataset:
    """`dataset.map` on so many threads, keeping the order. `inline` matters only for one thread."""
    if threads == 1:
        return inline_map(dataset, function) if inline else dataset.map(no_autograph(function))
    return dataset.map(no_autograph(function), num_parallel_calls=threads, deterministic=True)


def call_user_function(function: Callable[..., _Result], *arguments: object) -> _Result:
    """Call with AutoGraph on, as tf.data would, so that `if` and `for` work on tensors."""
    return tf.autograph.to_graph(_call)(function, arguments)


def apply_user_function(
    function: Callable[..., object], hparam: str, tensors: dict[str, tf.Tensor], second: object
) -> dict[str, tf.Tensor]:
    """Run the transformation that `hparam` names, which takes and returns a dict of tensors.

    Its `second` argument is a batch's seeds, or an example's data spec.
    """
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
    function: Callable[..., Sequence[object]],
    arguments: Sequence[tf.Tensor],
    specs: Sequence[tf.TensorSpec],
    stateful: bool,
) -> list[tf.Tensor]:
    """Call `function` from the graph. It takes NumPy values, and returns one for each spec."""

    def guarded(*values: object) -> object:
        with holding_exit():
            try:
                results = function(*values)
            except DataError as error:  # `read_errors` knows it by its name, which a subclass lacks
                raise DataError(str(error)) from error
        return results[0] if len(specs) == 1 else results

    dtypes = [spec.dtype for spec in specs]
    results = tf.nest.flatten(tf.numpy_function(guarded, arguments, dtypes, stateful=stateful))
    for result, spec in zip(results, specs, strict=True):
        result.set_shape(spec.shape)
    return results


def without_lookahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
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


def onto_device(dataset: tf.data.Dataset, device: str | None) -> tf.data.Dataset:
    """The last step of each dataset that users get: prefetch onto `device`, if there is one.

    A Python loop over the result gets the iterator of `python_loops`.
    """
    if device is None:
        return for_python_loops(dataset)
    kind = tf.DeviceSpec.from_string(device).device_type
    if kind and not tf.config.list_logical_devices(kind):
        warn(f"Hparam 'device': TensorFlow sees no {printable(kind)}")
    moved = dataset.apply(tf.data.experimental.prefetch_to_device(device, buffer_size=2))
    moved = declare_length(moved, dataset.cardinality)  # the copy forgets the length
    return for_python_loops(moved)


def is_eager() -> bool:
    """True unless ops are going into a graph or a `tf.function`."""
    return tf.executing_eagerly()


def refuse_forked_process() -> None:
    """TensorFlow's threads do not survive a fork, and its next op would wait for them for ever."""
    if os.getpid() != _LOADED_BY_PROCESS:
        raise RuntimeError(
            "Records and batch_transformations need TensorFlow, which cannot run in a forked "
            "process. Start workers with 'spawn': DataLoader(..., multiprocessing_context='spawn')."
        )


@contextmanager
def holding_exit() -> Iterator[None]:
    """Keep the process from exiting. Wrap each call that TensorFlow makes into tfseq in this."""
    global _running_calls
    with _call_ended:
        _running_calls += 1
    try:
        yield
    finally:
        with _call_ended:
            _running_calls -= 1
            _call_ended.notify_all()


@atexit.register
def _wait_until_quiet() -> None:
    exiting.set()
    with _call_ended:
        while _call_ended.wait(_QUIET_SECONDS) or _running_calls:
            pass


def _call(function: Callable[..., _Result], arguments: Sequence[object]) -> _Result:
    """AutoGraph converts this plain function, and through it any kind of callable."""
    return function(*arguments)
