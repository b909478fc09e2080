"""The saved position of one builder, as plain data."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tfseq.engine.base import Engine, Position
from tfseq.engine.fingerprint import Fingerprint
from tfseq.engine.route import Route
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import is_integer
from tfseq.plan.planner import PLAN_VERSION

FORMAT_VERSION = 1


def resumable(route: Route, subject: str) -> Engine:
    """The route, if it has positions."""
    if not isinstance(route, Engine):
        raise HParamsError(
            f"{subject} cannot be resumed: it is on the streamed route, which finds a batch only "
            "by reading all before it. Use 'batch_transformations' in place of functions that see "
            "single examples, or replay with data.epoch(n, start)."
        )
    return route


@dataclass(frozen=True)
class State:
    """A position, with what it takes to find the same batches there."""

    seed: int
    position: Position
    shortcut: list[list[int]]

    @classmethod
    def of(cls, route: Engine, position: Position) -> State:
        """The route's state at `position`."""
        return cls(route.seed, position, route.shortcut_to(position))

    def todict(self, route: Engine) -> dict[str, Any]:
        """The state with the route's fingerprint."""
        return {
            "plan": PLAN_VERSION,
            "seed": self.seed,
            **self.position._asdict(),
            "shortcut": copy.deepcopy(self.shortcut),
            "fingerprint": asdict(route.fingerprint),
        }

    @classmethod
    def checked(cls, saved: Any, route: Engine, subject: str) -> State:
        """What `todict` gave, unless it was for other batches than the route's."""
        if (plan := field(saved, "plan", int)) != PLAN_VERSION:
            raise DataError(
                f"{subject} has plan version {plan}, and this tfseq has {PLAN_VERSION}, which "
                "orders batches differently. Finish the run with the release that began it."
            )
        position = Position(*(field(saved, key, int) for key in Position._fields))
        seed, shortcut = field(saved, "seed", int), field(saved, "shortcut", list)
        is_table = all(
            isinstance(row, list) and all(is_integer(n, 0) for n in row) for row in shortcut
        )
        if not (is_table and seed < 2**64 and position.first_epoch <= position.epoch < 2**62):
            raise DataError(f"{subject} is damaged: a number is out of range")
        fingerprint = _fingerprint(field(saved, "fingerprint", Mapping))
        hparams = list(route.fingerprint.hparam_changes(fingerprint))
        if route.has_own_seed and seed != route.seed:
            hparams.append(f"hparam 'seed' was {seed} and is now {route.seed}")
        if hparams:  # which explain what differs in the data, too
            raise HParamsError(f"{subject} is for other hparams: {'; '.join(hparams)}")
        if data := list(route.fingerprint.data_changes(fingerprint)):
            raise DataError(f"{subject} is for other data: {'; '.join(data)}")
        return cls(seed, position, shortcut)

    def apply(self, route: Engine) -> None:
        """Make the route give the batches that it gave then."""
        route.reseed(self.seed)
        route.take_shortcut(self.position, self.shortcut)


def check_format(saved: Any) -> None:
    """Refuse what a later release wrote."""
    if (version := field(saved, "format", int)) != FORMAT_VERSION:
        raise DataError(
            f"The saved position has format {version}, but this tfseq reads {FORMAT_VERSION}"
        )


def field(saved: Any, key: str, kind: Any) -> Any:
    """An entry of a saved dict. Numbers are never negative."""
    if not isinstance(saved, Mapping) or key not in saved:
        raise DataError(f"This is no saved position, or a damaged one: it has no {quoted(key)}")
    if not isinstance(saved[key], kind) or (kind is int and saved[key] < 0):
        raise DataError(f"The saved position is damaged: its {quoted(key)} is {quoted(saved[key])}")
    return saved[key]


def _fingerprint(saved: Mapping[str, Any]) -> Fingerprint:
    data = field(saved, "data", Mapping)
    sums = {name: field(data, name, Mapping) for name in data}
    return Fingerprint(field(saved, "hparams", Mapping), sums)
