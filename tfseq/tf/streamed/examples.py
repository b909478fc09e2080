"""From aligned inputs to single examples: decoded in blocks, then transformed one by one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Function
from tfseq.plan.selection import LengthRatio
from tfseq.tf.graph import (
    apply_user_function,
    call_user_function,
    inline_map,
    no_autograph,
    ordered_map,
)
from tfseq.tf.streamed.decoders import Block, Flags, Tensors, Uneven, as_sparse
from tfseq.tf.streamed.inputs import StreamedInput, TextInput, ragged_batch_keys, raw_block_size

ID_KEY = "@example_id"  # holds an example's position in the files; it is never a batch key
_BLOCK_EXAMPLES = 1024


class Example(NamedTuple):
    """An example, with what decides where it goes. The flags are filled only for a report."""

    tensors: Tensors
    is_kept: tf.Tensor
    bucket: tf.Tensor
    rejected: Flags
    cut: Flags


@dataclass(frozen=True)
class ExampleOptions:
    """The top-level hparams that bear on single examples."""

    boundaries: Sequence[int]
    length_fn: Function | None  # gives the length that decides an example's bucket
    bucket_by: Sequence[str]  # without `length_fn`, the longest of these datasets decides
    ratio: LengthRatio | None
    threads: int


class ExampleReader:
    """Makes the dataset of all examples, with the rejected ones still among them.

    Args:
        inputs: The aligned datasets.
        options: How to measure examples.
        keys: The keys that examples need to have, or None for all.
        explains: Whether examples carry the flags that say why they were rejected or cut.
    """

    def __init__(
        self,
        inputs: Sequence[StreamedInput],
        options: ExampleOptions,
        keys: Collection[str] | None = None,
        explains: bool = False,
    ) -> None:
        self._inputs = inputs
        self._options = options
        self._keys = keys
        self._explains = explains
        self._specs = [i.data_spec() if i.source.transformations else None for i in inputs]
        self._runs_user_code = options.length_fn is not None or any(self._specs)

    def dataset(self, parts: int = 1) -> tf.data.Dataset:
        """Return a dataset of `Example`: in file order, or else in `parts` one after another."""
        # A tf.data service deals out the elements of each source on its own, which would separate
        # the aligned datasets. So the part numbers are the only source, and each reads them all.
        raw_blocks = tf.data.Dataset.range(parts).flat_map(
            no_autograph(lambda part: _aligned_blocks(self._inputs).shard(parts, part))
        )
        threads = self._options.threads
        blocks = ordered_map(raw_blocks, self._decode, threads, inline=False).prefetch(2)
        if self._runs_user_code or any(input_.is_slow_to_finish for input_ in self._inputs):
            # An inline map has no threads and cannot run `tf.cond`, so finish in a separate map.
            unfinished = _one_by_one(blocks, lambda *example: example)
            return ordered_map(unfinished, self._finish, threads, inline=False)
        return _one_by_one(blocks, self._finish)

    def _is_wanted(self, key: str) -> bool:
        return self._keys is None or key in self._keys

    def _decode(
        self, ids: tf.Tensor, raw_blocks: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tuple[Block, ...], Flags]:
        blocks = []
        cut: Flags = {}
        for input_, raw_block in zip(self._inputs, raw_blocks, strict=True):
            block, flags = input_.decode(raw_block)
            # Strings are the costliest thing to hand on one example at a time.
            needs_text = self._runs_user_code or self._is_wanted(input_.source.key("text"))
            if isinstance(input_, TextInput) and not needs_text:
                del block["text"]
            blocks.append(block)
            cut |= {input_.source.hparam_path(key): is_cut for key, is_cut in flags.items()}
        return ids, tuple(blocks), cut if self._explains else {}

    def _finish(self, example_id: tf.Tensor, decoded: Sequence[Tensors], cut: Flags) -> Example:
        """Transform and measure each input's side of an example, and merge the sides."""
        ratio = self._options.ratio
        ratio_sides = (ratio.of, ratio.to) if ratio else ()
        sides = []
        lengths = {}
        rejected = {}
        for input_, spec, side in zip(self._inputs, self._specs, decoded, strict=True):
            source = input_.source
            side = input_.finish(side)
            for index, function in enumerate(source.transformations):
                hparam = f"{source.hparam_path('other_transformations')}[{index}]"
                side = apply_user_function(function, hparam, side, spec)
            sides.append(side)
            # Measure only where needed, since a transformation may have removed the length.
            is_limited = source.discard_under is not None or source.discard_over is not None
            if is_limited or source.name in (*self._options.bucket_by, *ratio_sides):
                lengths[source.name] = input_.length(side)
            if input_.shard:
                shard, count = input_.shard
                rejected[source.hparam_path("num_shards")] = tf.not_equal(example_id % count, shard)
            rejected |= source.rejected_by_length(lengths.get(source.name))
        if ratio:
            compared = [tf.cast(lengths[name], tf.float64) for name in ratio_sides]
            rejected["length_ratio"] = ratio.rejects(*compared)

        tensors = merge_with_prefixes([input_.prefix for input_ in self._inputs], sides)
        bucket = _bucket(tensors, lengths, self._options)
        for key in ragged_batch_keys(self._inputs) & set(tensors):
            tensors[key] = as_sparse(tensors[key])  # padding would lose their lengths
        tensors[ID_KEY] = example_id
        wanted = {key: value for key, value in tensors.items() if self._is_wanted(key)}
        is_kept = ~tf.reduce_any(list(rejected.values())) if rejected else tf.constant(True)
        return Example(wanted, is_kept, bucket, rejected if self._explains else {}, cut)


def merge_with_prefixes(prefixes: Sequence[str | None], sides: Sequence[Tensors]) -> Tensors:
    """Merge dicts into one, with each key as `<prefix>_<key>`. Either half may be empty."""
    merged = {}
    for prefix, side in zip(prefixes, sides, strict=True):
        for key, value in side.items():
            name = "_".join(half for half in (prefix, key) if half)
            if name in merged:
                raise HParamsError(f"The key {quoted(name)} occurs twice; change a name or prefix")
            merged[name] = value
    return merged


def _aligned_blocks(inputs: Sequence[StreamedInput]) -> tf.data.Dataset:
    """A dataset of (the ids of some examples, each input's raw block of those examples)."""

    def even_blocks(input_: StreamedInput) -> tf.data.Dataset:
        blocks = input_.raw_blocks().filter(no_autograph(lambda *block: raw_block_size(block) > 0))
        # A zip stops silently at the shortest input. An empty last block makes that one show.
        end = tf.nest.map_structure(lambda spec: tf.zeros(0, spec.dtype), blocks.element_spec)
        return blocks.rebatch(_BLOCK_EXAMPLES).concatenate(tf.data.Dataset.from_tensors(end))

    def with_ids(number: tf.Tensor, blocks: Sequence[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        first_id = number * _BLOCK_EXAMPLES
        sizes = tf.stack([raw_block_size(block) for block in blocks])
        names = tf.constant([str(input_.source) for input_ in inputs])
        count = tf.strings.as_string(first_id + tf.reduce_min(sizes))
        message = "Aligned datasets differ in length: " + names[tf.argmin(sizes)]
        message += (
            " ends after " + count + " examples, but " + names[tf.argmax(sizes)] + " has more"
        )
        are_equal = tf.reduce_all(tf.equal(sizes, sizes[0]))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=are_equal, data=[message])]):
            return first_id + tf.range(tf.identity(sizes[0])), blocks

    zipped = tf.data.Dataset.zip(tuple(even_blocks(input_) for input_ in inputs))
    blocks = zipped.enumerate().map(no_autograph(with_ids))
    return blocks.take_while(no_autograph(lambda ids, _: tf.size(ids) > 0))


def _one_by_one(decoded_blocks: tf.data.Dataset, finish: Callable[..., object]) -> tf.data.Dataset:
    """Cut decoded blocks into examples, and map `finish(id, sides, cut)` over those inline."""

    def examples_in(ids: tf.Tensor, blocks: Sequence[Block], cut: Flags) -> tf.data.Dataset:
        def example(example_id: tf.Tensor, rows: Sequence[Tensors], is_cut: Flags) -> object:
            sides = tuple(
                {key: _value_at(block[key], row[key]) for key in block}
                for block, row in zip(blocks, rows, strict=True)
            )
            return finish(example_id, sides, is_cut)

        tables = tuple({key: _as_rows(block[key]) for key in block} for block in blocks)
        return inline_map(tf.data.Dataset.from_tensor_slices((ids, tables, cut)), example)

    return decoded_blocks.flat_map(no_autograph(examples_in))


def _as_rows(value: tf.Tensor | Uneven) -> tf.Tensor | tuple[tf.Tensor, ...]:
    """Something with a row for each example. A row of an `Uneven` says where the values lie."""
    if not isinstance(value, Uneven):
        return value
    sizes = tf.reduce_prod(value.shapes, axis=1, keepdims=True)
    starts = tf.cumsum(sizes, exclusive=True)
    are_vectors = value.shapes.shape[1] == 1  # which need no reshaping
    return (starts, sizes) if are_vectors else (starts, sizes, value.shapes)


def _value_at(value: tf.Tensor | Uneven, row: tf.Tensor | tuple[tf.Tensor, ...]) -> tf.Tensor:
    """One example's value, from its row of `_as_rows(value)`."""
    if not isinstance(value, Uneven):
        return row
    start, size, *shape = row
    flat = tf.slice(value.values, start, size)
    return tf.reshape(flat, shape[0]) if shape else flat


def _bucket(
    example: Tensors, lengths: Mapping[str, tf.Tensor], options: ExampleOptions
) -> tf.Tensor:
    """The number of an example's bucket, which is how many boundaries its length reaches."""
    if not options.boundaries:
        return tf.constant(0, tf.int64)
    if options.length_fn is None:
        length = tf.reduce_max([lengths[name] for name in options.bucket_by])
    else:
        length = tf.convert_to_tensor(call_user_function(options.length_fn, dict(example)))
        if not (length.dtype.is_integer and length.shape.is_compatible_with(())):
            raise HParamsError(f"Hparam 'bucket_length_fn' must return an int scalar, not {length}")
    is_reached = tf.cast(length, tf.int64) >= tf.constant(options.boundaries, tf.int64)
    return tf.reduce_sum(tf.cast(is_reached, tf.int64))
