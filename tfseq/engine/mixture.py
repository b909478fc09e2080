"""Reading a mixture's hparams, and checking that its members fit together."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import numpy as np

from tfseq.arrays import Array
from tfseq.engine.fingerprint import Fingerprint, changed_hparams
from tfseq.engine.planned import PlannedRoute
from tfseq.engine.report import Report, mixed_report
from tfseq.engine.route import (
    BUILDER_ID,
    ENDLESS,
    Position,
    ResumableRoute,
    Route,
    check_device_takes,
    check_start,
    read_output_keys,
    read_tuning,
)
from tfseq.errors import DataError, HParamsError, printable
from tfseq.gather.outputs import Output
from tfseq.hparams.section import Section, read_limit
from tfseq.plan.mixing import Timeline, quotas_of, turns_of
from tfseq.plan.options import read_seed
from tfseq.plan.randomness import Draws, EpochContext, Purpose
from tfseq.plan.sharding import WHOLE, Shard

if TYPE_CHECKING:
    from tfseq.tf.keras_view import KerasView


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


_PREFETCH = 8  # the members prefetch too


class MixedRoute(ResumableRoute):
    """Every epoch has the same number of batches of each member."""

    def __init__(self, top: Section, members: Sequence[PlannedRoute], shares: Shares) -> None:
        super().__init__(read_limit(top, "num_epochs"), top["seed"] is not None)
        self._top, self._shares, self._tuning = (
            top,
            shares,
            read_tuning(Section({**top.values, "num_parallel_calls": None})),
        )
        self._members, self._keys = [own.copy() for own in members], read_output_keys(top)
        self._items = common_keys(members, self._keys, self._tuning.device, "Hparam 'outputs'")
        self.is_random = top["shuffle"] or any(m.is_random and not m.has_own_seed for m in members)
        self._known_sizes: list[int] | None = None
        self.reseed(read_seed(top))

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        self._seed = seed
        seeds = Draws(seed, 0, Purpose.ORDER).raw(len(self._members)).tolist()
        for member, own in zip(self._members, seeds, strict=True):
            member.reseed(member.seed if member.has_own_seed else own)
        self._timelines = [Timeline(own.num_batches, own.steady_count) for own in self._members]

    @cached_property
    def fingerprint(self) -> Fingerprint:
        parts = [Fingerprint(changed_hparams(self._top.values, MIXED_DEFAULTS), {})]
        for index, member in enumerate(self._members):
            seed = Fingerprint({"seed": member.seed} if member.has_own_seed else {}, {})
            parts.append((member.fingerprint | seed).under(f"builders[{index}]"))
        return reduce(or_, parts)

    def shortcut_to(self, position: Position) -> list[list[int]]:
        places = zip(self._sizes(), self._timelines, self._taken(position), strict=True)
        return [[size, *timeline.locate(taken)] for size, timeline, taken in places]

    def take_shortcut(self, position: Position, shortcut: list[list[int]]) -> None:
        if [len(row) for row in shortcut] != [3] * len(self._members):
            raise DataError("The saved position is damaged: its 'shortcut' does not fit a mixture")
        self._known_sizes = [row[0] for row in shortcut]
        for line, taken, row in zip(self._timelines, self._taken(position), shortcut, strict=True):
            line.known[taken] = row[1], row[2]

    def dataset(self, shard: Shard = WHOLE, in_file_order: bool = False) -> Any:
        if in_file_order:
            return self._placed(self._in_file_order(shard, self._keys))
        begin, start = partial(self.begin_pass, shard), Position.start_of(0)
        length = ENDLESS if self.epochs is None else self.epochs * self.num_batches(0)
        return self._placed(self._batches(begin, self.epochs, start, shard, self._keys, length))

    def passes_from(self, begin: Callable[[], Position], shard: Shard) -> Any:
        return self._placed(self._batches(begin, self.epochs, begin(), shard, self._keys))

    def batches_in_pass(self, epoch: int, first_epoch: int) -> int:
        return self.num_batches(epoch)

    def epoch(self, n: int, start: int, shard: Shard) -> Any:
        check_start(start, n, count := self.num_batches(n))
        at = Position(n, n, start)
        return self._placed(self._batches(lambda: at, 1, at, shard, self._keys, count - start))

    def num_batches(self, epoch: int) -> int:
        return int(self._quotas.sum())

    def for_keras(self, view: KerasView, in_file_order: bool) -> Any:
        from tfseq.tf.keras_view import NEXT_EPOCH

        common_keys(self._members, view.keys, self._tuning.device, "for_keras")
        keys, begin = [*view.keys, NEXT_EPOCH.key], partial(view.begin, lambda epoch: epoch)
        if in_file_order:
            batches = self._in_file_order(WHOLE, keys)
            return view.dataset(batches, int(batches.cardinality()), True, self._tuning.device)
        batches = self._batches(begin, 1, Position.start_of(0), WHOLE, keys)
        return view.dataset(batches, self.num_batches(0), True, self._tuning.device)

    def predict(
        self, model: Callable[[Any], Any], view: KerasView, steps_of: str | None
    ) -> list[Any]:
        return [each for own in self._members for each in own.predict(model, view, steps_of)]

    def report(self, epoch: int) -> Report:
        starts = self._schedule(Position.start_of(epoch))[1]
        reports = [m.report(int(at[1])) for m, at in zip(self._members, starts, strict=True)]
        return mixed_report(epoch, reports, self._quotas.tolist(), self._items)

    def list_items(self) -> list[str]:
        return list(self._items or self.epoch(0, 0, WHOLE).element_spec)

    def dataset_size(self) -> int:
        return sum(member.dataset_size() for member in self._members)

    def with_strategy(self, strategy: Any) -> Route:
        raise HParamsError("A batching_strategy cannot batch a mixture; set each one's 'batching'")

    def _sizes(self) -> list[int]:
        """Each member's batches in a pass. A seed that may yet change must have no say in them."""
        if self._known_sizes is None:
            measured = [member.copy() for member in self._members]
            for member in (m for m in measured if not (m.has_own_seed or m.steady_count())):
                member.reseed(0)
            self._known_sizes = [member.num_batches(0) for member in measured]
        return self._known_sizes

    @cached_property
    def _quotas(self) -> Array:
        return self._shares.quotas(self._sizes())

    def _turns(self, epoch: int) -> Array:
        return turns_of(self._quotas, EpochContext(self._seed, epoch, self._top["shuffle"]))

    def _taken(self, at: Position) -> list[int]:
        """How many batches each member has given before a position."""
        counts = np.bincount(self._turns(at.epoch)[: at.step], minlength=len(self._members))
        return (at.epoch * self._quotas + counts).tolist()

    def _schedule(self, at: Position) -> tuple[Array, Array]:
        places = map(Timeline.locate, self._timelines, self._taken(at))
        starts = np.array([Position(epoch, epoch, step) for epoch, step in places], np.int64)
        return self._turns(at.epoch)[at.step :], starts

    def _batches(
        self,
        begin: Callable[[], Position],
        epochs: int | None,
        typical: Position,
        shard: Shard,
        keys: list[str] | None,
        length: int | None = None,
    ) -> Any:
        from tfseq.tf.mixing import mixed_dataset

        members = [
            partial(member.endless_batches, int(start[1]), shard, _of_members(keys))
            for member, start in zip(self._members, self._schedule(typical)[1], strict=True)
        ]
        return self._prefetched(mixed_dataset(begin, epochs, self._schedule, members, keys), length)

    def _in_file_order(self, shard: Shard, keys: list[str] | None) -> Any:
        """One member after another, each once."""
        from tfseq.tf.mixing import mixed_dataset

        ordered = [member.in_file_order() for member in self._members]
        turns = np.repeat(np.arange(len(ordered)), [own.num_batches(0) for own in ordered])
        members = [partial(own.endless_batches, 0, shard, _of_members(keys)) for own in ordered]
        starts, at = np.zeros((len(ordered), 3), np.int64), Position.start_of(0)
        batches = mixed_dataset(lambda: at, 1, lambda _: (turns, starts), members, keys)
        return self._prefetched(batches, len(turns))

    def _prefetched(self, batches: Any, length: int | None) -> Any:
        from tfseq.tf.blocks import prefetched

        size = self._tuning.prefetch
        return prefetched(batches, length, _PREFETCH if size is None else size)

    def _placed(self, batches: Any) -> Any:
        from tfseq.tf.graph import onto_device

        return onto_device(batches, self._tuning.device)


def _of_members(keys: list[str] | None) -> list[str] | None:
    return [key for key in keys or () if key != BUILDER_ID and not key.startswith("@")] or None
