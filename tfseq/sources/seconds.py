"""The length limits and the crop of a dataset whose steps have a duration, in seconds."""

import math
from collections.abc import Callable
from dataclasses import replace

from tfseq.hparams.limits import INT64
from tfseq.hparams.section import Section
from tfseq.sources.dataset_keys import Defaults, Fields, length_fields, length_limit

# Keeps a length that is exactly at a limit such as 0.29 s, which a float can only come near.
_MARGIN_STEPS = 1e-6

_IN_SECONDS = {
    "min_seq_length": "min_seconds",
    "max_seq_length": "max_seconds",
    "crop_length": "crop_seconds",
}


def seconds_defaults() -> Defaults:
    """Return the hparams that limit lengths in seconds."""
    return dict.fromkeys(_IN_SECONDS.values())


def without_padding_to_seconds(dataset: Section) -> Section:
    """Return the hparams for `array_fields`, which can pad only to a `max_seq_length`."""
    if dataset["max_seconds"] is None:
        return dataset
    return replace(dataset, values={**dataset.values, "pad_to_max_seq_length": False})


def seconds_fields(dataset: Section, steps_per_second: Callable[[], float]) -> Fields:
    """Return the length limits of an `ArraySource` in steps, if any is given in seconds.

    Only then is `steps_per_second` called, which may have to open a file.
    """
    shortest = dataset.optional_number("min_seconds")
    longest = dataset.optional_number("max_seconds")
    renamed = {key: name for key, name in _IN_SECONDS.items() if dataset[name] is not None}
    if not renamed:
        return {}
    for key, name in renamed.items():
        dataset.refuse_with(name, [key, "repeat_over"])
        if not dataset["sequence"]:
            raise dataset.error(name, f"cannot be combined with {dataset.name('sequence')}")
    if longest == 0:
        raise dataset.must_be("max_seconds", "a number above 0")

    rate = steps_per_second()
    in_steps = dict(dataset.values)
    if longest is not None:
        in_steps["max_seq_length"] = math.floor(min(longest * rate + _MARGIN_STEPS, INT64))
        in_steps["length_filter_mode"] = "discard"
    if shortest is not None:
        in_steps["min_seq_length"] = math.ceil(min(shortest * rate - _MARGIN_STEPS, INT64))
    if (crop := dataset.optional_number("crop_seconds")) is not None:
        in_steps["crop_length"] = round(min(crop * rate, dataset.limit("crop_length")))
        if not in_steps["crop_length"]:
            raise dataset.must_be("crop_seconds", "at least as long as one step")
    limits = replace(dataset, values=in_steps)
    least = limits.optional_integer("min_seq_length", 0)
    most = limits.optional_integer("max_seq_length", 0)
    if least is not None and most is not None and least > most:
        low, high = (renamed.get(key, key) for key in ("min_seq_length", "max_seq_length"))
        raise dataset.must_be(low, f"no longer than {dataset.name(high)}")
    others = {"crop_length": in_steps["crop_length"], "renamed_hparams": renamed}
    return length_fields(limits, length_limit(limits, "truncate")) | others
