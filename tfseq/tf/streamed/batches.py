"""From single examples to padded batches, with the keys that a batch derives from others."""

import math
from collections.abc import Collection, Sequence

import tensorflow as tf

from tfseq.corpus.columns import Source
from tfseq.plan.batching.examples import Buckets
from tfseq.plan.sharding import Shard
from tfseq.sources.text.source import TextSource
from tfseq.tf.graph import inline_map, no_autograph
from tfseq.tf.streamed.decoders import Tensors
from tfseq.tf.streamed.examples import ID_KEY
from tfseq.tf.streamed.inputs import StreamedInput, ragged_batch_keys

# The keys of a text that follow from its ids and lengths.
_DERIVED_TEXT_KEYS = ("mask", "input_ids", "label_ids", "label_weights")


def make_batches(
    examples: tf.data.Dataset,
    inputs: Sequence[StreamedInput],
    buckets: Buckets,
    keys: Sequence[str],
    shard: Shard,
) -> tf.data.Dataset:
    """Turn a dataset of (example, bucket) into a worker's share of batches with these `keys`."""
    specs, _ = examples.element_spec
    # `padded_batch` takes only dense tensors, so sparse ones pass through it serialised.
    sparse = {key: spec for key, spec in specs.items() if isinstance(spec, tf.SparseTensorSpec)}
    _, workers = shard
    fixed_rows = math.ceil(buckets.fixed_rows / workers) if buckets.fixed_rows else None

    def serialise(example: Tensors, bucket: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        return example | {key: tf.io.serialize_sparse(example[key]) for key in sparse}, bucket

    def finish(batch: Tensors, _: tf.Tensor) -> Tensors:
        if workers > 1:
            batch = _share_of(batch, sparse, shard)
        for tensor in batch.values():
            tensor.set_shape(tf.TensorShape([fixed_rows]).concatenate(tensor.shape[1:]))
        for key, spec in sparse.items():
            tensor = tf.io.deserialize_many_sparse(batch[key], spec.dtype, spec.shape.rank + 1)
            tensor.set_shape([None] * (spec.shape.rank + 1))
            is_ragged = key in ragged_batch_keys(inputs)
            batch[key] = tf.RaggedTensor.from_sparse(tensor) if is_ragged else tensor
        return {key: batch[key] if key in batch else _derive(key, batch) for key in keys}

    if sparse:
        examples = inline_map(examples, serialise)
    return _padded_batches(examples, inputs, buckets).map(no_autograph(finish))


def derivable_keys(sources: Sequence[Source], example_keys: Collection[str]) -> dict[str, set[str]]:
    """Return the keys that only a batch has, each with the example keys that it is made from."""
    derivable = {"example_id": {ID_KEY}, "example_weight": {ID_KEY}}
    for source in sources:
        needs = {source.key("text_ids"), source.key("length")}
        if isinstance(source, TextSource) and needs.issubset(example_keys):
            derivable |= {source.key(suffix): needs for suffix in _DERIVED_TEXT_KEYS}
    return {key: needs for key, needs in derivable.items() if key not in example_keys}


def _padded_batches(
    examples: tf.data.Dataset, inputs: Sequence[StreamedInput], buckets: Buckets
) -> tf.data.Dataset:
    """Batch each bucket's examples, padded to the longest of them or to a text's fixed width."""
    shapes = {key: spec.shape for key, spec in examples.element_spec[0].items()}
    for source in (input_.source for input_ in inputs):
        if isinstance(source, TextSource) and source.fixed_width is not None:
            for key in {source.key("text"), source.key("text_ids")} & set(shapes):
                shapes[key] = shapes[key][:-1].concatenate([source.fixed_width])

    def padded(window: tf.data.Dataset, size: tf.Tensor | int) -> tf.data.Dataset:
        return window.padded_batch(size, (shapes, ()), drop_remainder=not buckets.keeps_rests)

    if not buckets.boundaries:
        return padded(examples, buckets.sizes[0])
    sizes = tf.constant(buckets.sizes, tf.int64)
    return examples.group_by_window(
        no_autograph(lambda _, bucket: bucket),
        no_autograph(lambda bucket, window: padded(window, sizes[bucket])),
        window_size_func=no_autograph(lambda bucket: sizes[bucket]),
    )


def _share_of(batch: Tensors, serialised_keys: Collection[str], shard: Shard) -> Tensors:
    """A worker's slice of the rows. Where there are too few, filler rows with the id -1 follow."""
    worker, workers = shard
    total = tf.size(batch[ID_KEY])
    count = (total + workers - 1) // workers
    rows = tf.minimum(worker * count + tf.range(count), total)  # row `total` is the filler
    share = {}
    for key, tensor in batch.items():
        # Zeros are no valid serialised tensor, so there the first row stands in.
        filler = tensor[:1] if key in serialised_keys else tf.zeros_like(tensor[:1])
        if key == ID_KEY:
            filler -= 1
        share[key] = tf.gather(tf.concat([tensor, filler], 0), rows)
    return share


def _derive(key: str, batch: Tensors) -> tf.Tensor:
    """Compute one of the `derivable_keys`."""
    if key == "example_id":
        return batch[ID_KEY]
    if key == "example_weight":
        return tf.cast(batch[ID_KEY] >= 0, tf.float32)
    [suffix] = [suffix for suffix in _DERIVED_TEXT_KEYS if key.endswith(suffix)]
    prefix = key.removesuffix(suffix)
    ids, length = batch[prefix + "text_ids"], batch[prefix + "length"]
    # Inputs lack a text's last token and labels its first, so both are one shorter than the mask.
    is_used = tf.sequence_mask(length if suffix == "mask" else length - 1, tf.shape(ids)[-1])
    is_used.set_shape(ids.shape)
    if suffix == "mask":
        return is_used
    if suffix == "label_weights":
        return tf.cast(is_used, tf.float32)
    if suffix == "label_ids":
        ids = tf.concat([ids[..., 1:], ids[..., :1]], axis=-1)
    return tf.ensure_shape(ids * tf.cast(is_used, ids.dtype), is_used.shape)
