"""Input functions for `tf.estimator`, and for `distribute_datasets_from_function`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfseq.builders.base import Builder, rebuilt
from tfseq.builders.build import build
from tfseq.builders.hparams_files import load_hparams
from tfseq.builders.splits import read_split, with_changes
from tfseq.compat.named_datasets import check_has_split, given_splits
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import HParamsLike
from tfseq.io.files import PathLike
from tfseq.tf.datasets import datasets_of
from tfseq.tf.graph import no_autograph
from tfseq.tf.keras_view import KerasView, Keys

# The keys are the values of `tf.estimator.ModeKeys`.
_SPLIT_OF_MODE = {"train": "train", "eval": "val", "infer": "test"}


def make_input_fn(
    hparams: HParamsLike | PathLike | Builder,
    x: Keys | None = None,
    y: Keys | None = None,
    allow_code: bool = False,
) -> Callable[..., tf.data.Dataset]:
    """Make an input function, which builds its dataset in the graph that calls it.

    Args:
        hparams: What `tfseq.build` takes: hparams with a `type`, or the path of a file of them.
            Or a builder, such as one from `build_splits`.
        x: The features: a batch key, or a tuple or dict of them. Without `x` and `y`, the
            dataset gives whole batches.
        y: The labels, in the same form.
        allow_code: Whether a file of hparams may name Python functions.

    Returns:
        A function `input_fn(mode=None, params=None, input_context=None)`. In the mode "infer",
        examples come once and in file order. `params["batch_size"]` replaces the hparam. With an
        `input_context` that size is global, and each replica gets its slice of every batch.

    Raises:
        HParamsError: The hparams cannot be loaded. The data is not read until the first call.

    Example:
        >>> input_fn = tfseq.make_input_fn(
        ...     "hparams/classification.yaml", x={"ids": "sentence_text_ids"}, y="label"
        ... )
        >>> [len(labels) for features, labels in input_fn(params={"batch_size": 3})]
        [3, 1]
    """
    given = hparams if isinstance(hparams, Builder) else load_hparams(hparams, allow_code)
    if x is None and y is not None:
        raise ValueError("make_input_fn needs x when it is given y")
    view = None if x is None else KerasView(x, y, None)
    outputs: dict[str, Any] = {} if view is None else {"outputs": view.keys}
    # There is one builder for each batch size. It is kept, so that calls go on to later epochs.
    builders: dict[int | None, Builder] = {}

    def input_fn(
        mode: str | None = None,
        params: Mapping[str, Any] | None = None,
        input_context: tf.distribute.InputContext | None = None,
    ) -> tf.data.Dataset:
        if isinstance(mode, tf.distribute.InputContext):  # tf.distribute passes nothing else
            return input_fn(None, params, mode)
        size = params["batch_size"] if params is not None and "batch_size" in params else None
        if size not in builders:
            changes = outputs if size is None else outputs | {"batch_size": size}
            builders[size] = _builder_with(given, changes)
        context = input_context or tf.distribute.InputContext()
        dataset = _for_replicas(builders[size], context, in_file_order=mode == "infer")
        return dataset if view is None else dataset.map(no_autograph(view.arrange))

    return input_fn


def make_train_test_input_fn(
    train: HParamsLike | PathLike | Builder | None = None,
    val: HParamsLike | PathLike | Builder | None = None,
    test: HParamsLike | PathLike | Builder | None = None,
    x: Keys | None = None,
    y: Keys | None = None,
    allow_code: bool = False,
) -> Callable[..., tf.data.Dataset]:
    """Make an input function like that of `make_input_fn`, which picks its data by the mode.

    Args:
        train: The hparams or the builder for the mode "train". Of hparams with `splits`, each
            argument takes the split of its own name, unless `split` names another.
        val: Those for the mode "eval".
        test: Those for the mode "infer". That gives `x` alone, so it needs no labels.
        x: The features: a batch key, or a tuple or dict of them.
        y: The labels, in the same form.
        allow_code: Whether a file of hparams may name Python functions.

    Returns:
        A function `input_fn(mode, params=None, input_context=None)`. It raises `ValueError` for
        a mode that has no data.

    Raises:
        ValueError: None of `train`, `val` and `test` is given.
        HParamsError: The hparams cannot be loaded.

    Example:
        >>> path = "hparams/classification.yaml"
        >>> input_fn = tfseq.make_train_test_input_fn(val=path, x="sentence_text_ids", y="label")
        >>> [len(labels) for features, labels in input_fn("eval")]
        [4]
    """
    input_fns = {
        name: make_input_fn(_as_split(hparams, name, allow_code), x, None if name == "test" else y)
        for name, hparams in given_splits(train, val, test).items()
    }

    def input_fn(
        mode: str,
        params: Mapping[str, Any] | None = None,
        input_context: tf.distribute.InputContext | None = None,
    ) -> tf.data.Dataset:
        if mode not in _SPLIT_OF_MODE:
            raise ValueError(f"mode must be one of {list(_SPLIT_OF_MODE)}, not {quoted(mode)}")
        check_has_split(input_fns, _SPLIT_OF_MODE[mode])
        return input_fns[_SPLIT_OF_MODE[mode]](mode, params, input_context)

    return input_fn


def _as_split(
    given: HParamsLike | PathLike | Builder, name: str, allow_code: bool
) -> dict[str, Any] | Builder:
    """What an argument of `make_train_test_input_fn` stands for."""
    if isinstance(given, Builder):
        return given
    hparams = load_hparams(given, allow_code)
    if hparams.get("splits") is not None and hparams.get("split") is None:
        hparams["split"] = name
    return hparams


def _builder_with(given: dict[str, Any] | Builder, changes: dict[str, Any]) -> Builder:
    """The builder, or that of the hparams, with some top-level keys changed."""
    if isinstance(given, Builder):
        own = given.route.hparams.values
    else:
        own = split.hparams if (split := read_split(given)) else given
    if "batch_size" in changes and own.get("bucket_batch_sizes"):
        raise HParamsError("params['batch_size'] cannot be combined with 'bucket_batch_sizes'")
    if isinstance(given, Builder):
        return rebuilt(given, changes) if changes else given
    return build(with_changes(given, changes))


def _for_replicas(
    data: Builder, context: tf.distribute.InputContext, in_file_order: bool
) -> tf.data.Dataset:
    """The dataset of one input pipeline, which gives its replicas their shares in turn."""
    replicas = max(context.num_replicas_in_sync // context.num_input_pipelines, 1)
    first = context.input_pipeline_id * replicas
    shards = [(first + i, context.num_input_pipelines * replicas) for i in range(replicas)]
    datasets = datasets_of(data.route)
    if in_file_order:
        shares = [datasets.in_file_order(shard) for shard in shards]
    else:
        shares = [datasets.passes(data.route.checked_shard(shard)) for shard in shards]
    if replicas == 1:
        return shares[0]
    return tf.data.Dataset.choose_from_datasets(shares, tf.data.Dataset.range(replicas).repeat())
