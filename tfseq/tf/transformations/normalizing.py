"""Ready transformations that give features mean 0 and variance 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.arrays import Array
from tfseq.hparams.section import Section
from tfseq.io.files import PathLike
from tfseq.tf.transformations.rows import Rows, batch_key

if TYPE_CHECKING:
    import tensorflow as tf

VARIANCE_FLOOR = 1e-10


def normalize_features(
    batch: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
    variance: bool = True,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    data_name: str = "",
    *,
    statistics: str | None = None,
    speaker_name: str = "speaker",
    speakers: Sequence[int] | None = None,
    cmvn_file: PathLike | None = None,
    base_dir: PathLike | None = None,
) -> dict[str, tf.Tensor]:
    """Give each feature mean 0 and variance 1, over each row's own steps or by given statistics.

    Named in `batch_transformations` with `statistics` or a `cmvn_file`, it is given its `mean` and
    `std` by the builder.

    Args:
        batch: The tensors by key.
        seeds: Not used; every transformation is given its rows' seeds.
        variance: If false, only the mean is removed.
        mean: A corpus's mean for each feature, to use in place of each row's. With it, rows may be
            shared or be single frames.
        std: The corpus's standard deviation for each feature. It needs `mean` and `variance`.
        data_name: The dataset to change. In `batch_transformations` it defaults to the first one
            of audio, or else of features.
        statistics: "global" for those of the whole training split, or "speaker" for those of each
            speaker in it.
        speaker_name: The dataset of labels or integers that says who speaks.
        speakers: With "speaker", their ids in rising order. `mean` and `std` then have a row for
            each, and a last one for all others and for a batch that does not say who speaks.
        cmvn_file: Kaldi's `cmvn.scp` or `cmvn.ark`, to read the statistics and not compute them.
        base_dir: Where the relative paths in a `cmvn.scp` start.

    Returns:
        The batch with new `values`. Padding stays as it is.

    Raises:
        HParamsError: An option is bad, the values are no dense floats, or rows are shared and
            there is no `mean`.

    Example:
        >>> batch = {"values": tf.constant([[2.0, 6.0, 0.0]]), "length": tf.constant([2])}
        >>> tfseq.normalize_features(batch, None)["values"].numpy().tolist()
        [[-1.0, 1.0, 0.0]]
    """
    import tensorflow as tf

    arguments = {
        "variance": variance,
        "mean": mean,
        "std": std,
        "statistics": statistics,
        "speaker_name": speaker_name,
        "speakers": speakers,
        "cmvn_file": cmvn_file,
        "base_dir": base_dir,
    }
    options = Section(arguments, "normalize_features")
    check_normalizing(options)
    if lacks_statistics(arguments):
        key = "statistics" if cmvn_file is None else "cmvn_file"
        raise options.error(key, "needs a builder; name the function in 'batch_transformations'")
    rows = Rows(batch, data_name, "normalize_features")
    if mean is not None:
        return _by_given_statistics(batch, rows, options)
    rows.require_utterances("a time axis", ranks=range(2, 9))
    # In float64, the order of summing, which varies with the padding, does not show.
    values = tf.cast(rows.values, tf.float64)
    is_step = rows.is_step()
    count = tf.reduce_sum(tf.cast(is_step, tf.float64), 1, keepdims=True)

    def average(terms: tf.Tensor) -> tf.Tensor:
        total = tf.reduce_sum(tf.where(is_step, terms, tf.zeros_like(terms)), 1, keepdims=True)
        return total / tf.maximum(count, 1)

    values -= average(values)
    if variance:
        values /= tf.sqrt(tf.maximum(average(tf.square(values)), VARIANCE_FLOOR))
    return rows.with_values(tf.cast(values, rows.values.dtype))


def normalize_frames(
    batch: Mapping[str, tf.Tensor], seeds: tf.Tensor, data_name: str, **options: Any
) -> dict[str, tf.Tensor]:
    """`normalize_features` where rows are frames, whose shape alone does not always say so."""
    is_frame = batch[batch_key(data_name, "length")] > 0
    masked = {**batch, batch_key(data_name, "mask"): is_frame}
    result = normalize_features(masked, seeds, data_name=data_name, **options)
    return {key: result[key] for key in batch}


def check_normalizing(options: Section) -> None:
    """Refuse options of `normalize_features` that are bad or contradict each other."""
    if not isinstance(options["variance"], bool):
        raise options.must_be("variance", "true or false")
    if options["std"] is not None and (options["mean"] is None or not options["variance"]):
        raise options.error("std", "needs 'mean' and 'variance'")
    if options["statistics"] is not None:
        options.choice("statistics", ("global", "speaker"))
    if options.optional_path("cmvn_file") is not None:
        options.refuse_with("cmvn_file", ["mean"])
    elif options["base_dir"] is not None:
        raise options.error("base_dir", "needs 'cmvn_file'")
    if not isinstance(options["speaker_name"], str):
        raise options.must_be("speaker_name", "a dataset's name")
    is_by_speaker = options["statistics"] == "speaker"
    if not is_by_speaker and options["speaker_name"] != "speaker":
        raise options.error("speaker_name", "needs 'statistics' to be 'speaker'")
    if (options["speakers"] is not None) != (is_by_speaker and options["mean"] is not None):
        raise options.error("speakers", "goes with both a 'mean' and 'statistics: speaker'")


def lacks_statistics(arguments: Mapping[str, object]) -> bool:
    """Return True if these arguments leave it to the builder to compute or read the `mean`."""
    is_asked = arguments.get("statistics") is not None or arguments.get("cmvn_file") is not None
    return is_asked and arguments.get("mean") is None


def _by_given_statistics(
    batch: Mapping[str, tf.Tensor], rows: Rows, options: Section
) -> dict[str, tf.Tensor]:
    import tensorflow as tf

    def for_rows(key: str) -> tf.Tensor | Array:
        numbers = _statistic(options, key, rows.values, positive=key == "std")
        if options["speakers"] is None:
            return numbers
        by_row = tf.gather(numbers, _speaker_places(batch, rows, options))
        new_axes = [None] * (rows.values.shape.rank - 2)
        return by_row[(slice(None), *new_axes)]

    values = rows.values - for_rows("mean")
    if options["std"] is not None:
        values /= for_rows("std")
    # Features without a time axis are single frames.
    is_frame = rows.length[:, None] > 0 if values.shape.rank == 2 else None
    return rows.with_values(values, is_frame)


def _speaker_places(batch: Mapping[str, tf.Tensor], rows: Rows, options: Section) -> tf.Tensor:
    """For each row, its speaker's place among `speakers`, or else the place after them."""
    import tensorflow as tf

    known = np.asarray(options["speakers"])
    if known.ndim != 1 or known.dtype.kind not in "iu" or (known[1:] <= known[:-1]).any():
        raise options.must_be("speakers", "whole numbers in rising order")
    ids = batch.get(options["speaker_name"])
    if ids is None or not len(known):
        return tf.fill(tf.shape(rows.length), len(known))
    if ids.shape.rank != 1 or not ids.dtype.is_integer:
        raise options.must_be("speaker_name", "a batch key with one id for each row")
    ids, table = tf.cast(ids, tf.int64), tf.constant(known, tf.int64)
    places = tf.minimum(tf.searchsorted(table, ids), len(known) - 1)
    return tf.where(tf.equal(tf.gather(table, places), ids), places, len(known))


def _statistic(options: Section, key: str, features: tf.Tensor, positive: bool) -> Array:
    """Check that the option `key` has a number for each feature, and return it in their dtype."""
    count = features.shape[-1]
    wanted = f"{count} finite numbers{' above 0' if positive else ''}, one for each feature"
    shape: tuple[int, ...] = (count,)
    if options["speakers"] is not None:
        shape = (np.size(options["speakers"]) + 1, count)
        wanted = f"{shape[0]} rows of {wanted}"
    try:
        values = np.array(options[key], features.dtype.as_numpy_dtype)
    except (TypeError, ValueError):
        raise options.must_be(key, wanted) from None
    lower_bound = 0 if positive else -np.inf
    if values.shape != shape or not (np.isfinite(values) & (values > lower_bound)).all():
        raise options.must_be(key, wanted)
    return values
