"""Texar's helpers that chain and combine the functions that a pipeline maps and filters with."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfseq.hparams.section import Function
from tfseq.tf.streamed.decoders import Tensors
from tfseq.tf.streamed.examples import merge_with_prefixes

Predicate = Callable[[Tensors], tf.Tensor]


def make_chained_transformation(
    fns: Sequence[Function], *args: object, **kwargs: object
) -> Function:
    """Make one function that applies several in turn.

    Args:
        fns: The functions. Each is called as `fn(data, *args, **kwargs)`, on the result of the
            one before it.
        *args: Further arguments for every function.
        **kwargs: Keyword arguments for every function.

    Returns:
        A function of one argument, for `Dataset.map`.

    Example:
        >>> chain = [tfseq.TextDataDecoder(), lambda example: example["length"]]
        >>> int(tfseq.make_chained_transformation(chain)("the soup is good"))
        4
    """

    def chained(data: object) -> object:
        for fn in fns:
            data = fn(data, *args, **kwargs)
        return data

    return chained


def make_combined_transformation(
    fns: Sequence[Function | Sequence[Function]],
    name_prefix: Sequence[str | None] | None = None,
    *args: object,
    **kwargs: object,
) -> Function:
    """Make one function that turns the parts of a zipped example into a single dict.

    Args:
        fns: For each part, a function or a list of functions to chain. It must give a dict.
        name_prefix: For each part, a prefix that makes its keys `<prefix>_<key>`, or None.
        *args: Further arguments for every function.
        **kwargs: Keyword arguments for every function.

    Returns:
        A function for `Dataset.map`. It raises `HParamsError` if two parts give the same key.

    Raises:
        ValueError: `name_prefix` is no list of the same length as `fns`.

    Example:
        >>> words = tfseq.TextDataDecoder()
        >>> decode = tfseq.make_combined_transformation([words, words], ["source", "target"])
        >>> pairs = tf.data.Dataset.from_tensor_slices((["guten Tag"], ["hello"]))
        >>> sorted(pairs.map(decode).element_spec)
        ['source_length', 'source_text', 'target_length', 'target_text']
    """
    prefixes = [None] * len(fns) if name_prefix is None else name_prefix
    if isinstance(prefixes, str) or len(prefixes) != len(fns):
        raise ValueError(f"name_prefix must be a list of {len(fns)}, one for each entry of fns")
    fn_lists = [entry if isinstance(entry, Sequence) else [entry] for entry in fns]
    chains = [make_chained_transformation(fn_list, *args, **kwargs) for fn_list in fn_lists]

    def combined(*parts: object) -> Tensors:
        # `Dataset.map` passes the parts one by one, but a chain passes them as one tuple.
        if len(parts) == 1 and isinstance(parts[0], tuple | list):
            parts = tuple(parts[0])
        if len(parts) != len(chains):
            raise ValueError(f"The example has {len(parts)} parts, but fns has {len(chains)}")
        results = [chain(part) for chain, part in zip(chains, parts, strict=True)]
        return merge_with_prefixes(prefixes, results)

    return combined


def make_length_filter(length_name: str, max_length: int) -> Predicate:
    """Make a predicate that keeps the examples that are short enough.

    Args:
        length_name: The key of the length. If it holds several, as for utterances, all count.
        max_length: The greatest length to keep.

    Returns:
        A function for `Dataset.filter`.

    Example:
        >>> examples = tf.data.Dataset.from_tensor_slices({"length": [2, 9, 5]})
        >>> [int(e["length"]) for e in examples.filter(tfseq.make_length_filter("length", 5))]
        [2, 5]
    """
    return lambda example: tf.reduce_all(example[length_name] <= max_length)


def make_combined_filter(fns: Sequence[Predicate | None]) -> Predicate:
    """Make a predicate that keeps an example only if all of several keep it.

    Args:
        fns: The predicates. An entry that is None keeps everything.

    Returns:
        A function for `Dataset.filter`.

    Example:
        >>> filters = [tfseq.make_length_filter("source", 5), tfseq.make_length_filter("target", 5)]
        >>> bool(tfseq.make_combined_filter(filters)({"source": 3, "target": 8}))
        False
    """
    return lambda example: tf.reduce_all([True, *(fn(example) for fn in fns if fn is not None)])
