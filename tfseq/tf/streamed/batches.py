"""From single examples to padded batches."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.plan.batching.examples import Buckets
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import inline_map, no_autograph
from tfseq.tf.streamed.examples import ID_KEY, ragged_keys
from tfseq.tf.streamed.inputs import StreamedInput

_FROM_LENGTHS = ("mask", "input_ids", "label_ids", "label_weights")


def extra_keys(
    streams: Sequence[StreamedInput], example_keys: Collection[str]
) -> dict[str, set[str]]:
    """The keys that a batch can derive, each with the example keys that it needs."""
    extras = {"example_id": {ID_KEY}, "example_weight": {ID_KEY}}
    for source in (stream.source for stream in streams if isinstance(stream.source, TextSource)):
        needs = {source.key("text_ids"), source.key("length")}
        if needs <= set(example_keys):
            extras |= {source.key(suffix): needs for suffix in _FROM_LENGTHS}
    return {key: needs for key, needs in extras.items() if key not in example_keys}


def batches_of(
    examples: Any,
    streams: Sequence[StreamedInput],
    buckets: Buckets,
    keys: Sequence[str],
    shard: tuple[int, int],
) -> Any:
    """Dicts of `keys`, from a dataset of (tensors, bucket)."""
    specs = examples.element_spec[0]
    sparse = {k: spec for k, spec in specs.items() if isinstance(spec, tf.SparseTensorSpec)}
    if sparse:  # padded_batch takes only dense tensors
        examples = inline_map(
            examples,
            lambda e, bucket: (e | {k: tf.io.serialize_sparse(e[k]) for k in sparse}, bucket),
        )
    shapes = {key: spec.shape for key, spec in examples.element_spec[0].items()}
    for stream in streams:
        for key, width in ((stream.source.key(k), w) for k, w in stream.fixed_widths.items()):
            if key in shapes:
                shapes[key] = shapes[key][:-1].concatenate([width])

    def padded(window: Any, size: Any) -> Any:
        return window.padded_batch(size, (shapes, ()), drop_remainder=not buckets.keeps_rests)

    if buckets.boundaries:
        sizes = tf.constant(buckets.sizes, tf.int64)
        batches = examples.group_by_window(
            no_autograph(lambda _, bucket: bucket),
            no_autograph(lambda bucket, window: padded(window, sizes[bucket])),
            window_size_func=no_autograph(lambda bucket: sizes[bucket]),
        )
    else:
        batches = padded(examples, buckets.sizes[0])
    rows = buckets.fixed_rows and -(-buckets.fixed_rows // shard[1])

    def finish(batch: dict[str, Any], _: Any) -> dict[str, Any]:
        if shard[1] > 1:
            batch = _share_of(batch, sparse, *shard)
        for tensor in batch.values():
            tensor.set_shape(tf.TensorShape([rows]).concatenate(tensor.shape[1:]))
        for key, spec in sparse.items():
            tensor = tf.io.deserialize_many_sparse(batch[key], spec.dtype, spec.shape.rank + 1)
            tensor.set_shape([None] * (spec.shape.rank + 1))
            is_ragged = key in ragged_keys(streams)
            batch[key] = tf.RaggedTensor.from_sparse(tensor) if is_ragged else tensor
        return {key: batch[key] if key in batch else _derived(key, batch) for key in keys}

    return batches.map(no_autograph(finish))


def _share_of(
    batch: Mapping[str, Any], serialised: Collection[str], worker: int, workers: int
) -> dict[str, Any]:
    """The worker's slice of the rows, with filler rows where the batch has too few."""
    total = tf.size(batch[ID_KEY])
    count = -(-total // workers)
    rows = worker * count + tf.range(count)

    def share(key: str, tensor: Any) -> Any:
        filler = tensor[:1] if key in serialised else tf.zeros_like(tensor[:1])
        filled = tf.concat([tensor, filler - 1 if key == ID_KEY else filler], 0)
        return tf.gather(filled, tf.minimum(rows, total))

    return {key: share(key, tensor) for key, tensor in batch.items()}


def _derived(key: str, batch: Mapping[str, Any]) -> Any:
    if key == "example_id":
        return batch[ID_KEY]
    if key == "example_weight":
        return tf.cast(batch[ID_KEY] >= 0, tf.float32)
    [suffix] = [suffix for suffix in _FROM_LENGTHS if key.endswith(suffix)]
    ids, length = (batch[key.removesuffix(suffix) + name] for name in ("text_ids", "length"))
    is_used = tf.sequence_mask(length - int(suffix != "mask"), tf.shape(ids)[-1])
    is_used.set_shape(ids.shape)
    if suffix.endswith("ids"):
        if suffix == "label_ids":
            ids = tf.concat([ids[..., 1:], ids[..., :1]], axis=-1)
        return tf.ensure_shape(ids * tf.cast(is_used, ids.dtype), is_used.shape)
    return is_used if suffix == "mask" else tf.cast(is_used, tf.float32)
