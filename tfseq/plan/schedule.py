"""How sweeps over the data become epochs: whole, in parts, repeated, or so many frames each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.errors import HParamsError
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.plan.interfaces import SCHEDULE_KEYS, Ordering, PlanRequest
from tfseq.plan.segments import Items

# Each sweep of an epoch is ordered on its own, which takes time even if it is tiny.
_MOST_SWEEPS = 100_000


@dataclass(frozen=True)
class Schedule:
    """How much of which sweeps an epoch holds.

    Attributes:
        parts: A sweep is cut into this many epochs.
        repeats: An epoch goes through its sweep this many times, in the same order.
        frames: The sweeps are laid end to end and cut every so many frames. An example belongs to
            the epoch that holds its first frame.
        whole_sweeps: With `frames`, an epoch gets all of every sweep that it touches, since the
            batching cuts the epoch out itself, frame by frame.
    """

    parts: int = 1
    repeats: int = 1
    frames: int | None = None
    whole_sweeps: bool = False

    @property
    def is_whole(self) -> bool:
        """True if every epoch holds a whole sweep."""
        return self.parts == 1 and self.frames is None

    def check_size(self, items: Items) -> None:
        """Refuse an epoch that goes over these items so often that it cannot be planned."""
        if not len(items):
            return
        key, sweeps, most = "repeat_epoch", self.repeats, max(MOST_PLANNED // len(items), 1)
        if self.frames is not None:
            key, most = "batching.epoch_size", min(most, _MOST_SWEEPS)
            sweeps = self.frames // max(int(items.longest().sum(dtype=np.int64)), 1)
        if sweeps > most:
            raise HParamsError(
                f"Hparam '{key}' is too large: an epoch would go over the data {sweeps:,} times, "
                f"and the limit for {len(items):,} examples is {most:,}"
            )

    def examples_of(self, epoch: int, sweep: Callable[[int], Array], examples: Items) -> Array:
        """Return the epoch's indices into `examples`. `sweep(number)` gives a sweep's order."""
        if self.frames is not None and len(examples):
            return self._by_frames(epoch * self.frames, self.frames, sweep, examples.longest())
        whole = sweep(epoch // self.parts)
        first, stop = self.part_of(epoch, len(whole))
        order = whole[first:stop]
        return order if self.repeats == 1 else np.tile(order, self.repeats)

    def part_of(self, epoch: int, examples: int) -> tuple[int, int]:
        """Return where the epoch starts and stops in its sweep, which has so many examples."""
        part = epoch % self.parts
        size, spare = divmod(examples, self.parts)  # the first `spare` parts have one more
        return part * size + min(part, spare), (part + 1) * size + min(part + 1, spare)

    def most(self, examples: Items) -> tuple[int, int]:
        """Return upper bounds on an epoch's examples, and on how often it holds any one."""
        if self.frames is None:
            return -(-len(examples) // self.parts) * self.repeats, self.repeats
        lengths = np.sort(examples.longest())
        sweeps = self.frames // max(int(lengths.sum()), 1) + 2
        fitting = np.searchsorted(np.cumsum(np.repeat(lengths, sweeps)), self.frames, "right")
        return int(fitting) + 1, sweeps

    def _by_frames(
        self, first: int, count: int, sweep: Callable[[int], Array], lengths: Array
    ) -> Array:
        """Return the examples that start within `count` frames from the frame `first` on."""
        total = max(int(lengths.sum()), 1)
        pieces = []
        for number in range(first // total, (first + count - 1) // total + 1):
            order = sweep(number)
            # Empty examples at a sweep's end stay in that sweep.
            starts = number * total + np.minimum(offsets_of(lengths[order])[:-1], total - 1)
            is_inside = (starts >= first) & (starts < first + count)
            pieces.append(order if self.whole_sweeps else order[is_inside])
        return np.concatenate(pieces)


def read_schedule(request: PlanRequest, ordering: Ordering) -> Schedule:
    """Read `partition_epoch`, `repeat_epoch` and `batching.epoch_size`. Only one may be set."""
    hparams, batching = request.hparams, request.batching
    parts = hparams.optional_integer("partition_epoch", 0) or 1
    repeats = hparams.optional_integer("repeat_epoch", 0) or 1
    if parts > 1 and repeats > 1:
        raise hparams.error("partition_epoch", "cannot be combined with 'repeat_epoch'")
    if batching.values.get("epoch_size") is None:
        return Schedule(parts, repeats)
    hparams.refuse_set(SCHEDULE_KEYS, batching.name("epoch_size"))
    if not ordering.is_permutation:
        raise batching.error("epoch_size", "cannot be combined with 'seq_ordering' 'random_sample'")
    frames = batching.integer("epoch_size", 1)
    return Schedule(frames=frames, whole_sweeps=request.batching_type.rows_are_frames)
