"""Saving a builder's position as plain data, and checking a saved one before it is restored."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from types import UnionType
from typing import Any

from tfseq.engine.base import Engine, Position
from tfseq.engine.fingerprint import Fingerprint
from tfseq.engine.route import Route
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.hparams.section import is_integer
from tfseq.plan.planner import PLAN_VERSION

FORMAT_VERSION = 1  # of an iterator's `state_dict`, and of `resume.npz`


@dataclass(frozen=True)
class State:
    """A position, with what it takes to find the same batches there in another process."""

    seed: int
    position: Position
    shortcut: list[list[int]]  # see `Engine.shortcut_to`

    @classmethod
    def of(cls, engine: Engine, position: Position) -> State:
        """The engine's state at `position`."""
        return cls(engine.seed, position, engine.shortcut_to(position))

    def todict(self, engine: Engine) -> dict[str, Any]:
        """The state and the engine's fingerprint, ready for JSON."""
        return {
            "plan": PLAN_VERSION,
            "seed": self.seed,
            **self.position._asdict(),
            "shortcut": copy.deepcopy(self.shortcut),
            "fingerprint": asdict(engine.fingerprint),
        }

    @classmethod
    def checked(cls, saved: object, engine: Engine, subject: str) -> State:
        """Read what `todict` gave, and refuse it if it was for other batches than the engine's.

        Errors begin with `subject`.
        """
        plan_version = field(saved, "plan", int)
        if plan_version != PLAN_VERSION:
            raise DataError(
                f"{subject} has plan version {plan_version}, and this tfseq has {PLAN_VERSION}, "
                "which orders batches differently. Finish the run with the release that began it."
            )
        position = Position(*(field(saved, key, int) for key in Position._fields))
        state = cls(field(saved, "seed", int), position, field(saved, "shortcut", list))
        if not state._is_in_range():
            raise DataError(f"{subject} is damaged: a number is out of range")

        fingerprint = _read_fingerprint(field(saved, "fingerprint", Mapping))
        # Changed hparams are named first, since they may be why the data differs too.
        changes = list(engine.fingerprint.hparam_changes(fingerprint))
        if engine.has_own_seed and state.seed != engine.seed:
            changes.append(f"hparam 'seed' was {state.seed} and is now {engine.seed}")
        if changes:
            raise HParamsError(f"{subject} is for other hparams: {'; '.join(changes)}")
        changes = list(engine.fingerprint.data_changes(fingerprint))
        if changes:
            raise DataError(f"{subject} is for other data: {'; '.join(changes)}")
        return state

    def apply(self, engine: Engine) -> None:
        """Make the engine give the batches that it gave when this state was saved."""
        engine.reseed(self.seed)
        engine.take_shortcut(self.position, self.shortcut)

    def _is_in_range(self) -> bool:
        for row in self.shortcut:
            if not (isinstance(row, list) and all(is_integer(number, 0) for number in row)):
                return False
        return self.seed < 2**64 and self.position.first_epoch <= self.position.epoch < 2**62


def resumable(route: Route, subject: str) -> Engine:
    """The route as an engine. The streamed route, which has no positions, is an error."""
    if not isinstance(route, Engine):
        raise HParamsError(
            f"{subject} cannot be resumed: it is on the streamed route, which finds a batch only "
            "by reading all before it. Use 'batch_transformations' in place of functions that see "
            "single examples, or replay with data.epoch(n, start)."
        )
    return route


def check_format(saved: object) -> None:
    """Refuse what a later release wrote."""
    version = field(saved, "format", int)
    if version != FORMAT_VERSION:
        raise DataError(
            f"The saved position has format {version}, but this tfseq reads {FORMAT_VERSION}"
        )


def field(saved: object, key: str, kind: type | UnionType) -> Any:
    """An entry of a saved dict, which must be of type `kind`, and not negative if an int."""
    if not isinstance(saved, Mapping) or key not in saved:
        raise DataError(f"This is no saved position, or a damaged one: it has no {quoted(key)}")
    if not isinstance(saved[key], kind) or (kind is int and saved[key] < 0):
        raise DataError(f"The saved position is damaged: its {quoted(key)} is {quoted(saved[key])}")
    return saved[key]


def _read_fingerprint(saved: Mapping[str, Any]) -> Fingerprint:
    data = field(saved, "data", Mapping)
    checksums = {name: field(data, name, Mapping) for name in data}
    return Fingerprint(field(saved, "hparams", Mapping), checksums)
