"""From aligned streams to single examples: decoded in blocks, then transformed one by one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from tfseq.tf.streamed.decoders import Uneven, as_sparse
from tfseq.tf.streamed.inputs import StreamedInput, TextInput

_BLOCK_EXAMPLES = 1024

ID_KEY = "@example_id"


class Example(NamedTuple):
    """An example with what decides its fate. The dicts of flags are by reason."""

    tensors: dict[str, Any]
    is_kept: Any
    bucket: Any
    rejected: dict[str, Any]
    cut: dict[str, Any]


@dataclass(frozen=True)
class Bucketing:
    """An example's length is what `length_fn` says, or else its longest in the datasets `by`."""

    boundaries: Sequence[int]
    by: Sequence[str]
    length_fn: Function | None


def examples_of(
    streams: Sequence[StreamedInput],
    bucketing: Bucketing,
    ratio: LengthRatio | None,
    threads: int,
    is_wanted: Callable[[str], bool],
    explains: bool = False,
    shares: int = 1,
) -> Any:
    """A dataset of `Example`, whose flags by reason are there only if it `explains`.

    With several `shares`, the blocks come share by share rather than in file order.
    """
    specs = [stream.spec() if stream.source.transformations else None for stream in streams]
    runs_user_code = bucketing.length_fn is not None or any(specs)
    measured = {*bucketing.by, *((ratio.of, ratio.to) if ratio else ())}

    def finish(position: Any, parts: Sequence[dict[str, Any]]) -> Example:
        examples, lengths, rejected = [], {}, {}
        cut: dict[str, Any] = {}
        for stream, spec, part in zip(streams, specs, parts, strict=True):
            source = stream.source
            cut |= {source.hparam_path(k[1:]): part.pop(k) for k in list(part) if k.startswith("@")}
            example = _transformed(stream.decoder._finish(part), source, spec)
            is_limited = source.discard_under is not None or source.discard_over is not None
            if is_limited or source.name in measured:
                lengths[source.name] = stream.length(example)
            if stream.shard:
                rejected[source.hparam_path("num_shards")] = tf.not_equal(
                    position % stream.shard[1], stream.shard[0]
                )
            rejected |= source.rejected_by_length(lengths.get(source.name))
            examples.append(example)
        if ratio:
            sides = (tf.cast(lengths[name], tf.float64) for name in (ratio.of, ratio.to))
            rejected["length_ratio"] = ratio.rejects(*sides)
        tensors = merged_under([stream.prefix for stream in streams], examples)
        bucket = _bucket(tensors, lengths, bucketing)
        for key in ragged_keys(streams) & set(tensors):
            tensors[key] = as_sparse(tensors[key])  # padding would lose their lengths
        tensors = {k: v for k, v in (tensors | {ID_KEY: position}).items() if is_wanted(k)}
        is_kept = ~tf.reduce_any(list(rejected.values())) if rejected else tf.constant(True)
        return Example(tensors, is_kept, bucket, *((rejected, cut) if explains else ({}, {})))

    def decode(positions: Any, blocks: Any) -> Any:
        parts = []
        for stream, block in zip(streams, blocks, strict=True):
            part = stream.decoder._decode_block(block)
            # Strings are the costliest thing to hand on one example at a time.
            is_used = runs_user_code or is_wanted(stream.source.key("text"))
            if isinstance(stream, TextInput) and not is_used:
                del part["text"]
            parts.append({k: v for k, v in part.items() if explains or not k.startswith("@")})
        return positions, tuple(parts)

    # A tf.data service deals out the elements of each source on its own, which would part the
    # datasets of an example. So there is one source, and each of its elements reads them all.
    undecoded = tf.data.Dataset.range(shares).flat_map(
        no_autograph(lambda share: _aligned_blocks(streams).shard(shares, share))
    )
    blocks = ordered_map(undecoded, decode, threads, inline=False).prefetch(2)
    if runs_user_code or any(stream.is_slow_to_finish for stream in streams):
        singles = blocks.flat_map(no_autograph(lambda *block: _one_by_one(block, lambda *e: e)))
        return ordered_map(singles, finish, threads, inline=False)
    return blocks.flat_map(no_autograph(lambda *block: _one_by_one(block, finish)))


def ragged_keys(streams: Sequence[StreamedInput]) -> set[str]:
    """The keys that a batch holds as ragged tensors."""
    return {stream.source.key(key) for stream in streams for key in stream.ragged_keys}


def _aligned_blocks(streams: Sequence[StreamedInput]) -> Any:
    """Elements of (the examples' positions, a block of each stream)."""

    def size_of(block: Any) -> Any:
        return tf.size(tf.nest.flatten(block)[0], tf.int64)

    def evened(stream: StreamedInput) -> Any:
        blocks = stream.blocks().filter(no_autograph(lambda *block: size_of(block) > 0))
        # With an empty block at each end, the zip cannot stop before a difference shows.
        end = tf.nest.map_structure(lambda spec: tf.zeros(0, spec.dtype), blocks.element_spec)
        return blocks.rebatch(_BLOCK_EXAMPLES).concatenate(tf.data.Dataset.from_tensors(end))

    def checked(number: Any, blocks: Any) -> Any:
        first, sizes = number * _BLOCK_EXAMPLES, tf.stack([size_of(block) for block in blocks])
        names = tf.constant([str(stream.source) for stream in streams])
        message = tf.strings.join(
            [
                "Aligned datasets differ in length:",
                names[tf.argmin(sizes)],
                "ends after",
                tf.strings.as_string(first + tf.reduce_min(sizes)),
                "examples, but",
                names[tf.argmax(sizes)],
                "has more",
            ],
            " ",
        )
        check = tf.raw_ops.Assert(
            condition=tf.reduce_all(tf.equal(sizes, sizes[0])), data=[message]
        )
        with tf.control_dependencies([check]):
            return first + tf.range(tf.identity(sizes[0])), blocks

    blocks = tf.data.Dataset.zip(tuple(map(evened, streams))).enumerate().map(no_autograph(checked))
    return blocks.take_while(no_autograph(lambda positions, _: tf.size(positions) > 0))


def _one_by_one(block: Any, finish: Callable[..., Any]) -> Any:
    positions, parts = block

    def sliceable(value: Any) -> Any:
        if not isinstance(value, Uneven):
            return value
        sizes = tf.reduce_prod(value.shapes, axis=1, keepdims=True)
        shapes = () if value.shapes.shape[1] == 1 else (value.shapes,)
        return tf.cumsum(sizes, exclusive=True), sizes, *shapes

    def whole(value: Any, row: Any) -> Any:
        if not isinstance(value, Uneven):
            return row
        values = tf.slice(value.values, *row[:2])
        return tf.reshape(values, row[2]) if row[2:] else values

    def example(position: Any, rows: Any) -> Any:
        pairs = zip(parts, rows, strict=True)
        return finish(position, tuple({k: whole(p[k], row[k]) for k in p} for p, row in pairs))

    table = tuple({key: sliceable(value) for key, value in part.items()} for part in parts)
    return inline_map(tf.data.Dataset.from_tensor_slices((positions, table)), example)


def _transformed(example: dict[str, Any], source: Any, spec: Any) -> dict[str, Any]:
    for index, function in enumerate(source.transformations):
        hparam = f"{source.hparam_path('other_transformations')}[{index}]"
        example = apply_user_function(function, hparam, example, spec)
    return example


def _bucket(tensors: dict[str, Any], lengths: Mapping[str, Any], bucketing: Bucketing) -> Any:
    if not bucketing.boundaries:
        return tf.constant(0, tf.int64)
    if bucketing.length_fn is None:
        length = tf.reduce_max([lengths[name] for name in bucketing.by])
    else:
        length = tf.convert_to_tensor(call_user_function(bucketing.length_fn, dict(tensors)))
        if not (length.dtype.is_integer and length.shape.is_compatible_with(())):
            raise HParamsError(f"Hparam 'bucket_length_fn' must return an int scalar, not {length}")
    is_past = tf.cast(length, tf.int64) >= tf.constant(bucketing.boundaries, tf.int64)
    return tf.reduce_sum(tf.cast(is_past, tf.int64))


def merged_under(
    prefixes: Sequence[str | None], parts: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """One dict of all parts' entries, each key as `<prefix>_<key>`."""
    merged = {}
    for prefix, part in zip(prefixes, parts, strict=True):
        for key, value in part.items():
            name = "_".join(filter(None, (prefix, key)))
            if name in merged:
                raise HParamsError(f"The key {quoted(name)} occurs twice; change a name or prefix")
            merged[name] = value
    return merged
