"""The hparam `speed_factors`."""

import numbers

from tfseq.errors import import_extra
from tfseq.hparams.section import Section

_SLOWEST, _FASTEST = 0.5, 2.0
_MOST_SPEEDS = 64  # the plan holds a length for each speed of each example


def read_speed_factors(dataset: Section) -> tuple[float, ...]:
    """Return an audio dataset's `speed_factors`, or () if it has none."""
    factors = dataset["speed_factors"]
    if factors is None:
        return ()
    is_list = isinstance(factors, list | tuple) and 1 <= len(factors) <= _MOST_SPEEDS
    if not (is_list and all(map(_is_speed, factors))):
        wanted = f"a list of 1 to {_MOST_SPEEDS} numbers from {_SLOWEST} to {_FASTEST}"
        raise dataset.must_be("speed_factors", wanted)
    dataset.refuse_with("speed_factors", ["stack_frames", "repeat_over"])
    if not dataset["sequence"]:
        raise dataset.error("speed_factors", f"cannot be combined with {dataset.name('sequence')}")
    import_extra("soxr", "audio")  # so that a missing library does not wait for a batch
    return tuple(map(float, factors))


def _is_speed(value: object) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and _SLOWEST <= value <= _FASTEST  # type: ignore[operator]
