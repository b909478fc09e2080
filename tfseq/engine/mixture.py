"""The engine of a mixture. Each member goes through its own epochs, at the pace of its share."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.engine.base import Engine, Position
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.fingerprint import Fingerprint, changed_hparams
from tfseq.engine.report import NAMES_BY_DEFAULT, Report, mixed_report
from tfseq.engine.route import OUTPUTS_HPARAM
from tfseq.errors import DataError, HParamsError, printable
from tfseq.gather.outputs import Output
from tfseq.hparams.section import Section
from tfseq.plan.histogram_planner import HistogramPlanner
from tfseq.plan.mixing import Timeline, Turns, TurnsInOrder, quotas_of
from tfseq.plan.options import read_seed
from tfseq.plan.randomness import Draws, EpochContext, Purpose
from tfseq.warning_log import warn

BUILDER_ID = "builder_id"  # the batch key that a mixture adds
# The hparams that say how examples become batches. A mixture hands them to its members.
BATCHING_KEYS = (
    "batch_size",
    "allow_smaller_final_batch",
    "batching",
    "bucket_boundaries",
    "bucket_batch_sizes",
    "length_by",
    "chunking",
    "min_chunk_size",
    "chunk_context",
    "span_corruption",
    "batch_transformations",
)
_MOST_ROUNDING = 1.5  # a share that is rounded up by a larger factor gets a warning


@dataclass(frozen=True)
class Shares:
    """The hparams that say how an epoch is shared among the members."""

    weights: Sequence[float] | None = None
    temperature: float = 1.0
    batches_per_epoch: int | None = None

    @classmethod
    def read(cls, hparams: Section) -> Shares:
        """Read and check a mixture's top-level keys."""
        weights = hparams["weights"]
        members = members_in_use = len(hparams["builders"])
        if weights is not None:
            hparams.refuse_with("weights", ["temperature"])
            is_list = isinstance(weights, list | tuple) and len(weights) == members
            if not (is_list and all(map(_is_weight, weights)) and any(weights)):
                wanted = f"a list of {members} numbers of at least 0, not all 0"
                raise hparams.must_be("weights", wanted)
            members_in_use = sum(weight > 0 for weight in weights)
        temperature = hparams.optional_number("temperature")
        if temperature == 0:
            raise hparams.must_be("temperature", "above 0")
        batches = hparams.optional_integer("batches_per_epoch", members_in_use)
        return cls(weights, temperature or 1.0, batches)

    def quotas(self, sizes: Sequence[int]) -> Array:
        """Each member's batches in an epoch of the mixture, given those in an epoch of its own."""
        if 0 in sizes:
            raise DataError(f"'builders[{sizes.index(0)}]' has no batch; its report() says why")
        return quotas_of(self._weights(sizes), self.batches_per_epoch or sum(sizes))

    def asked(self, sizes: Sequence[int]) -> list[float]:
        """Each member's share of an epoch, before it is rounded to whole batches."""
        return [float(share) for share in self.exact(sizes)]

    def exact(self, sizes: Sequence[int]) -> list[Fraction]:
        """The shares as fractions. Without weights or a temperature, they are as the sizes."""
        is_by_size = not self.weights and self.temperature == 1
        given = sizes if is_by_size else self._weights(sizes)
        weights = [Fraction(str(float(each))) for each in given]  # so that 0.1 is just a tenth
        return [weight / sum(weights) for weight in weights]

    def _weights(self, sizes: Sequence[int]) -> Sequence[float]:
        if self.weights:
            return self.weights
        # A low temperature must not round a small member's weight to 0, which would leave it out.
        powers = [(size / max(sizes)) ** (1 / self.temperature) for size in sizes]
        return [max(power, sys.float_info.min) for power in powers]


class Mixture(Engine):
    """Takes each batch whole from one member. Every epoch has as many batches of each.

    Args:
        hparams: The mixture's hparams, merged with `defaults`.
        defaults: Its default hparams.
        members: The engines of its builders. It works on copies, since it sets their seeds.
        shares: How the members share an epoch.
    """

    def __init__(
        self,
        hparams: Section,
        defaults: Mapping[str, Any],
        members: Sequence[CorpusEngine],
        shares: Shares,
    ) -> None:
        super().__init__(hparams, [source for member in members for source in member.sources])
        self.members = [member.copy() for member in members]
        draws_seeds = any(member.is_random and not member.has_own_seed for member in members)
        self.is_random = hparams["shuffle"] or draws_seeds
        self._defaults = defaults
        self._shares = shares
        self._known_sizes: list[int] | None = None
        self._keys = self.common_keys(self.delivery.keys, OUTPUTS_HPARAM)
        self.reseed(read_seed(hparams))

    def turns(self, epoch: int) -> Turns:
        """For each batch of an epoch, the index of the member that gives it."""
        context = EpochContext(self._seed, epoch, self.hparams["shuffle"])
        is_vast = any(isinstance(member.planner, HistogramPlanner) for member in self.members)
        return Turns(self._quotas, context, in_rounds=is_vast)

    def member_positions(self, position: Position) -> list[Position]:
        """Where each member stands in its own epochs when the mixture stands at `position`."""
        return [
            Position.start_of(*timeline.locate(taken))
            for timeline, taken in zip(self._timelines, self._taken(position), strict=True)
        ]

    def common_keys(self, keys: list[str] | None, asker: str) -> list[str] | None:
        """Check that the members agree on `keys`, or on their defaults, and return the mixture's.

        The result is None where only tracing the members' transformations can tell.
        """
        known = self._outputs_by_member(member_keys(keys), asker)
        if not known:
            return keys
        first_index, first = next(iter(known.items()))
        advice = "'outputs' picks the keys to mix."
        if keys == [BUILDER_ID]:  # its rows are counted from another key
            advice = f"Beside '{BUILDER_ID}', name a key that all have, such as 'example_id'."
        for index, other in known.items():
            for key in first | other:
                expected, found = _describe(first.get(key)), _describe(other.get(key))
                if found != expected:
                    raise HParamsError(
                        f"The batch key '{printable(key)}' is {expected} in "
                        f"'builders[{first_index}]', but {found} in 'builders[{index}]'. {advice}"
                    )
        self.delivery.check_device_takes([key for key in first if first[key].dtype == "string"])
        return keys or [*first, BUILDER_ID]

    def report(self, epoch: int, max_names: int | None = NAMES_BY_DEFAULT) -> Report:
        warnings = [text for engine in (*self.members, self) for text in engine.warnings]
        return replace(self.count(epoch, max_names), warnings=list(dict.fromkeys(warnings)))

    def warn_of_rounded_shares(self) -> None:
        """Every member gets a whole batch an epoch, which can be far more than its weight says."""
        quotas = self._quotas  # these come first, since they refuse members without a batch
        asked_shares = self._shares.asked(self._sizes())
        for index, (quota, asked) in enumerate(zip(quotas, asked_shares, strict=True)):
            share = quota / self.num_batches(0)
            if quota == 1 and share > _MOST_ROUNDING * asked:
                warn(
                    f"'builders[{index}]' should give {asked:.2%} of the batches, but gives "
                    f"{share:.2%}: one in every epoch. Raise 'batches_per_epoch'."
                )

    def known_keys(self) -> list[str] | None:
        return self._keys

    def num_batches(self, epoch: int) -> int:
        return int(self._quotas.sum())

    def dataset_size(self) -> int:
        return sum(member.dataset_size() for member in self.members)

    def metadata(self, name: str) -> dict[str, Any]:
        owners = [member for member in self.members if name in member.corpus.columns]
        return owners[0].metadata(name)

    def count(self, epoch: int, max_names: int | None) -> Report:
        starts = self.member_positions(Position.start_of(epoch))
        reports = [
            member.count(start.epoch, max_names)
            for member, start in zip(self.members, starts, strict=True)
        ]
        return mixed_report(
            epoch, reports, self._quotas.tolist(), self._shares.asked(self._sizes()), self._keys
        )

    def in_file_order(self) -> Mixture:
        members = [member.in_file_order() for member in self.members]
        return MembersInTurn(self.hparams, self._defaults, members, self._shares, self._seed)

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        self._seed = seed
        drawn_seeds = Draws(seed, 0, Purpose.ORDER).raw(len(self.members)).tolist()
        for member, drawn_seed in zip(self.members, drawn_seeds, strict=True):
            if not member.has_own_seed:
                member.reseed(drawn_seed)
        self._timelines = self._new_timelines()

    def copy(self) -> Mixture:
        other = super().copy()
        other.members = [member.copy() for member in self.members]
        other._timelines = other._new_timelines()
        for new, old in zip(other._timelines, self._timelines, strict=True):
            new.known = old.known  # true of both until one gets another seed, and new timelines
        return other

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return mixture_fingerprint(self.hparams, self._defaults, self.members)

    def shortcut_to(self, position: Position) -> list[list[int]]:
        starts = zip(self._sizes(), self.member_positions(position), strict=True)
        return [[size, start.epoch, start.step] for size, start in starts]

    def take_shortcut(self, position: Position, shortcut: list[list[int]]) -> None:
        if len(shortcut) != len(self.members) or any(len(row) != 3 for row in shortcut):
            raise DataError("The saved position is damaged: its 'shortcut' does not fit a mixture")
        self._known_sizes = [size for size, _, _ in shortcut]
        members = zip(self._timelines, self._taken(position), shortcut, strict=True)
        for timeline, taken, (_, epoch, step) in members:
            timeline.known[taken] = epoch, step

    def _new_timelines(self) -> list[Timeline]:
        return [Timeline(member.num_batches, member.steady_count) for member in self.members]

    def _outputs_by_member(
        self, keys: list[str] | None, asker: str
    ) -> dict[int, dict[str, Output]]:
        """The outputs by key, of each member that has no transformation to change them."""
        known = {}
        for index, member in enumerate(self.members):
            if member.transformations:
                continue
            try:
                known[index] = {output.key: output for output in member.outputs(keys, asker=asker)}
            except HParamsError as error:
                raise HParamsError(f"builders[{index}]: {error}") from None
        return known

    def _sizes(self) -> list[int]:
        """The number of batches in an epoch of each member."""
        if self._known_sizes is None:
            self._known_sizes = [_size_under_any_seed(member) for member in self.members]
        return self._known_sizes

    @cached_property
    def _quotas(self) -> Array:
        return self._shares.quotas(self._sizes())

    def _taken(self, position: Position) -> list[int]:
        """How many batches each member has given before a position."""
        in_this_epoch = self.turns(position.epoch).taken(position.step)
        return (position.epoch * self._quotas + in_this_epoch).tolist()


class MembersInTurn(Mixture):
    """Every epoch is the first epoch of one member after another."""

    def __init__(
        self,
        hparams: Section,
        defaults: Mapping[str, Any],
        members: Sequence[CorpusEngine],
        shares: Shares,
        seed: int,
    ) -> None:
        super().__init__(hparams, defaults, members, shares)
        self.reseed(seed)

    def turns(self, epoch: int) -> Turns:
        return TurnsInOrder(self._quotas, EpochContext(self._seed, epoch, is_shuffled=False))

    def member_positions(self, position: Position) -> list[Position]:
        return super().member_positions(Position.start_of(0, position.step))

    @cached_property
    def _quotas(self) -> Array:
        return np.array([member.num_batches(0) for member in self.members])


def mixture_fingerprint(
    hparams: Section, defaults: Mapping[str, Any], members: Sequence[CorpusEngine]
) -> Fingerprint:
    """The fingerprint of a mixture's own hparams, with those of its members under their paths."""
    own = {key: value for key, value in hparams.values.items() if key not in BATCHING_KEYS}
    whole = Fingerprint(changed_hparams(own, defaults), {})
    for index, member in enumerate(members):
        seed = Fingerprint({"seed": member.seed} if member.has_own_seed else {}, {})
        whole |= (member.fingerprint | seed).under(f"builders[{index}]")
    return whole


def member_keys(keys: list[str] | None) -> list[str] | None:
    """The keys to ask of the members for a mixture's batches of `keys`."""
    return [key for key in keys or () if key != BUILDER_ID] or None


def _size_under_any_seed(member: CorpusEngine) -> int:
    """A restored position may bring another seed, so a drawn one must not decide the shares."""
    if not (member.has_own_seed or member.steady_count()):
        member = member.copy()
        member.reseed(0)
    return member.num_batches(0)


def _is_weight(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 <= value <= sys.float_info.max  # type: ignore[operator]


def _describe(output: Output | None) -> str:
    """An output's dtype and axes, such as `float32[?, ?, 80]`."""
    if output is None:
        return "missing"
    varying_axes = ["?"] * (len(output.full_shape) - len(output.trailing))
    return f"{output.dtype}[{', '.join([*varying_axes, *map(str, output.trailing)])}]"
