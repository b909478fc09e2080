"""Reading a mixture's hparams, and checking that its members fit together."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfseq.arrays import Array
from tfseq.builders.planned_route import PlannedRoute
from tfseq.builders.route import check_device_takes
from tfseq.errors import DataError, HParamsError, printable
from tfseq.gather.outputs import Output
from tfseq.hparams.section import Section
from tfseq.pipeline.run import BUILDER_ID
from tfseq.plan.mixing import quotas_of

MIXED_DEFAULTS: dict[str, Any] = {
    "name": "mixed_data",
    "builders": [],
    "weights": None,
    "temperature": None,
    "batches_per_epoch": None,
    "num_epochs": 1,
    "shuffle": True,
    "seed": None,
    "outputs": None,
    "device": None,
    "prefetch_buffer_size": None,
}


@dataclass(frozen=True)
class Shares:
    """How an epoch's batches are shared among the members."""

    weights: Sequence[float] | None
    temperature: float
    total: int | None

    @classmethod
    def read(cls, top: Section) -> Shares:
        """From the hparams."""
        weights, count = top["weights"], len(top["builders"])
        if weights is not None:
            top.refuse_with("weights", ["temperature"])
            is_list = isinstance(weights, list | tuple) and len(weights) == count
            if not (is_list and all(map(_is_weight, weights)) and any(weights)):
                raise top.must_be("weights", f"a list of {count} numbers of at least 0, not all 0")
        if (temperature := top.optional_number("temperature")) == 0:
            raise top.must_be("temperature", "above 0")
        least = count if weights is None else sum(weight > 0 for weight in weights)
        return cls(weights, temperature or 1.0, top.optional_integer("batches_per_epoch", least))

    def quotas(self, sizes: Sequence[int]) -> Array:
        """Each member's batches in an epoch, given those in one pass over it."""
        for index in (index for index, size in enumerate(sizes) if not size):
            raise DataError(f"'builders[{index}]' has no batch; its report() says why")
        weights = self.weights or [(size / max(sizes)) ** (1 / self.temperature) for size in sizes]
        return quotas_of(weights, self.total or sum(sizes))


def _is_weight(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf


def common_keys(
    members: Sequence[PlannedRoute], keys: list[str] | None, device: str | None, asker: str
) -> list[str] | None:
    """The mixture's batch keys, or None where only the graph can tell. Members must agree."""
    own_keys = [key for key in keys or () if key != BUILDER_ID]
    found = []
    for index, member in enumerate(members):
        try:
            found.append(member.outputs(own_keys or None, asker))
        except HParamsError as error:
            raise HParamsError(f"builders[{index}]: {error}") from None
    known = {i: {o.key: o for o in outputs} for i, outputs in enumerate(found) if outputs}
    if not known:
        return keys
    lead, first = next(iter(known.items()))
    for index, other in known.items():
        for key in first | other:
            own, others = _kind(first.get(key)), _kind(other.get(key))
            if own != others:
                raise HParamsError(
                    f"The batch key '{printable(key)}' is {own} in 'builders[{lead}]', but "
                    f"{others} in 'builders[{index}]'. 'outputs' picks the keys to mix."
                )
    check_device_takes(device, [key for key in keys or first if _is_string(first.get(key))])
    return keys or [*first, BUILDER_ID]


def _is_string(output: Output | None) -> bool:
    return output is not None and output.dtype == "string"


def _kind(output: Output | None) -> str:
    if output is None:
        return "missing"
    axes = [*["?"] * (len(output.full_shape) - len(output.trailing)), *map(str, output.trailing)]
    return f"{output.dtype}[{', '.join(axes)}]"
