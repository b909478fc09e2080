"""Chaining and combining the functions that a tf.data pipeline maps and filters with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.hparams.section import Function
from tfseq.tf.streamed.examples import merged_under


def make_chained_transformation(fns: Sequence[Function], *args: Any, **kwargs: Any) -> Function:
    """One function that applies `fns` in turn, each as `fn(data, *args, **kwargs)`.

    >>> lines.map(make_chained_transformation([TextDataDecoder(), reverse]))
    """

    def chained(data: Any) -> Any:
        for fn in fns:
            data = fn(data, *args, **kwargs)
        return data

    return chained


def make_combined_transformation(
    fns: Sequence[Function | Sequence[Function]],
    name_prefix: Sequence[str | None] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Function:
    """One function for a zipped example, which merges the dicts that `fns` make of its parts.

    The i-th function, or list of functions, takes the i-th part, and its keys get the i-th prefix.

    >>> decode = make_combined_transformation([decode_de, decode_en], ["source", "target"])
    >>> tf.data.Dataset.zip((german, english)).map(decode)
    """
    prefixes = [None] * len(fns) if name_prefix is None else name_prefix
    if isinstance(prefixes, str) or len(prefixes) != len(fns):
        raise ValueError(f"name_prefix must be a list of {len(fns)}, one for each entry of fns")
    chains = [
        make_chained_transformation(own if isinstance(own, Sequence) else [own], *args, **kwargs)
        for own in fns
    ]

    def combined(*parts: Any) -> dict[str, Any]:
        # `Dataset.map` unpacks a tuple; a chain passes it whole.
        if len(parts) == 1 and isinstance(parts[0], tuple | list):
            parts = tuple(parts[0])
        if len(parts) != len(chains):
            raise ValueError(f"The example has {len(parts)} parts, but fns has {len(chains)}")
        results = [chain(part) for chain, part in zip(chains, parts, strict=True)]
        return merged_under(prefixes, results)

    return combined


def make_length_filter(length_name: str, max_length: int) -> Callable[[Mapping[str, Any]], Any]:
    """A predicate that keeps examples whose `length_name` is nowhere above `max_length`."""
    return lambda example: tf.reduce_all(example[length_name] <= max_length)


def make_combined_filter(fns: Sequence[Function | None]) -> Function:
    """A predicate that keeps what all of `fns` keep. None keeps everything."""
    return lambda example: tf.reduce_all([True, *(fn(example) for fn in fns if fn is not None)])
