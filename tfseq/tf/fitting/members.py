"""In a mixture of examples, each row gets the statistics and recordings of its own builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfseq.engine.example_mixture import ExampleMixture
from tfseq.engine.mixture import BUILDER_ID
from tfseq.errors import HParamsError, quoted
from tfseq.hparams.section import Function
from tfseq.tf.transformations.acoustics import Effect
from tfseq.tf.transformations.normalizing import normalize_features
from tfseq.tf.transformations.rows import batch_key

if TYPE_CHECKING:
    import tensorflow as tf


def fit_to_members(mixture: ExampleMixture) -> None:
    """Replace the first member's transformations wherever the members have fitted them unalike.

    The mixture has checked that their hparams are the same, apart from paths.
    """
    fitted = []
    for entries in zip(*(member.transformations for member in mixture.members), strict=True):
        first, functions = entries[0], [each.function for each in entries]
        name = _dataset_of_unlike(functions)
        if name is None:
            fitted.append(first)
            continue
        if mixture.planner.layout.shares_rows:
            raise HParamsError(
                f"With 'mix' 'examples', the builders have different statistics for "
                f"'{first.hparam}', but share their rows. Give all the same 'mean' and 'std' or "
                "'cmvn_file', or batch by 'examples' or 'tokens'."
            )
        fitted.append(replace(first, function=partial(_by_member, functions, name)))
        column = mixture.corpus.columns[name]
        metadata = {key: value for key, value in column.metadata.items() if key != "statistics"}
        mixture.corpus.columns[name] = replace(column, metadata=metadata)
    mixture.transformations = fitted


def _dataset_of_unlike(functions: Sequence[Function]) -> str | None:
    """The dataset that the functions change, or None if the first can stand for all."""
    first, *others = functions
    if isinstance(first, Effect):  # each has its own files
        return first.data_name if others else None
    if not (isinstance(first, partial) and first.func is normalize_features):
        return None
    keywords = [each.keywords for each in others if isinstance(each, partial)]
    are_alike = all(
        key in other and np.array_equal(value, other[key])
        for other in keywords
        for key, value in first.keywords.items()
    )
    return None if are_alike else str(first.keywords["data_name"])


def _by_member(
    functions: Sequence[Function], name: str, batch: Mapping[str, tf.Tensor], seeds: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Run each member's function, to which the rows of all others look empty."""
    import tensorflow as tf

    if BUILDER_ID not in batch:
        raise HParamsError(f"The builders' own statistics need the batch key {quoted(BUILDER_ID)}")
    values, length, mask = (batch_key(name, suffix) for suffix in ("values", "length", "mask"))
    result = dict(batch)
    for member, function in enumerate(functions):
        is_own = tf.equal(batch[BUILDER_ID], member)
        own = {**result, length: tf.where(is_own, batch[length], 0)}
        if mask in batch:
            own[mask] = batch[mask] & is_own[:, None]
        result[values] = function(own, seeds)[values]
    return result
