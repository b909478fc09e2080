"""Input functions for `tf.estimator`, and for `distribute_datasets_from_function`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfseq.builders.base import Builder
from tfseq.builders.build import build
from tfseq.builders.hparams_files import load_hparams
from tfseq.compat.named_datasets import missing_split, splits
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.container import HParamsLike
from tfseq.io.files import PathLike
from tfseq.tf.datasets import datasets_of
from tfseq.tf.graph import no_autograph
from tfseq.tf.keras_view import KerasView

_SPLIT_OF_MODE = {"train": "train", "eval": "val", "infer": "test"}


def make_input_fn(
    hparams: HParamsLike | PathLike, x: Any = None, y: Any = None, allow_code: bool = False
) -> Callable[..., Any]:
    """An input function for what `tfseq.build` takes.

    >>> estimator.train(make_input_fn(hparams, x={"ids": "text_ids"}, y="label"))

    It gives whole batches, or `x` or `(x, y)` as `for_keras` arranges them. To predict, examples
    come once and in file order. `params["batch_size"]` replaces the hparam. With an
    `input_context` that size is global, and each replica gets its slice of every batch.
    """
    loaded = load_hparams(hparams, allow_code)
    view = None if x is None and y is None else KerasView(x, y, None)
    if view is not None:
        loaded["outputs"] = view.keys
    builders: dict[Any, Builder] = {}

    def input_fn(
        mode: str | None = None, params: Mapping[str, Any] | None = None, input_context: Any = None
    ) -> Any:
        if isinstance(mode, tf.distribute.InputContext):  # as tf.distribute passes it
            mode, input_context = None, mode
        size = params["batch_size"] if params is not None and "batch_size" in params else None
        if size is not None and loaded.get("bucket_batch_sizes"):
            raise HParamsError("params['batch_size'] cannot be combined with 'bucket_batch_sizes'")
        if size not in builders:
            builders[size] = build(loaded if size is None else loaded | {"batch_size": size})
        dataset = _for_replicas(builders[size], input_context, in_file_order=mode == "infer")
        return dataset if view is None else dataset.map(no_autograph(view.arrange))

    return input_fn


def make_train_test_input_fn(
    train: HParamsLike | PathLike | None = None,
    val: HParamsLike | PathLike | None = None,
    test: HParamsLike | PathLike | None = None,
    x: Any = None,
    y: Any = None,
    allow_code: bool = False,
) -> Callable[..., Any]:
    """Like `make_input_fn`, reading `train` to train, `val` to evaluate and `test` to predict.

    Predicting asks for `x` alone, so `test` needs no labels.
    """
    input_fns = {
        name: make_input_fn(hparams, x, None if name == "test" else y, allow_code)
        for name, hparams in splits(train, val, test).items()
    }

    def input_fn(
        mode: str, params: Mapping[str, Any] | None = None, input_context: Any = None
    ) -> Any:
        if mode not in _SPLIT_OF_MODE:
            raise ValueError(f"mode must be one of {list(_SPLIT_OF_MODE)}, not {quoted(mode)}")
        if _SPLIT_OF_MODE[mode] not in input_fns:
            raise missing_split(_SPLIT_OF_MODE[mode])
        return input_fns[_SPLIT_OF_MODE[mode]](mode, params, input_context)

    return input_fn


def _for_replicas(data: Builder, context: Any, in_file_order: bool) -> Any:
    """One pipeline feeds its replicas in turn."""
    context = context or tf.distribute.InputContext()
    pipelines = context.num_input_pipelines
    local = max(context.num_replicas_in_sync // pipelines, 1)
    first = context.input_pipeline_id * local
    shards = [(first + replica, pipelines * local) for replica in range(local)]
    datasets = datasets_of(data.route)
    if in_file_order:
        shares = [datasets.in_file_order(shard) for shard in shards]
    else:
        shares = [datasets.passes(data.route.checked_shard(shard)) for shard in shards]
    if local == 1:
        return shares[0]
    return tf.data.Dataset.choose_from_datasets(shares, tf.data.Dataset.range(local).repeat())
