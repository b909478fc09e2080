"""ESPnet's batch samplers. Members never change; a shuffle only reorders the batches."""

from __future__ import annotations

from collections.abc import Iterator

from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.io.lists import read_shapes
from tfseq.plan.batching.espnet import DIRECTIONS, Sampler


class SortedBatchSampler:
    """Tuples of the ids in a shape file, sorted by length, as ESPnet's class of this name gives.

    >>> for ids in SortedBatchSampler(20, "speech_shape"):
    ...     load(ids)

    The remainder is spread, so a batch can have up to `2 * batch_size - 1` ids.
    """

    def __init__(
        self,
        batch_size: int,
        shape_file: PathLike,
        sort_in_batch: str = "descending",
        sort_batch: str = "ascending",
        drop_last: bool = False,
    ) -> None:
        given = Section(
            {"batch_size": batch_size, "sort_in_batch": sort_in_batch, "sort_batch": sort_batch}
        )
        inner, outer = (given.choice(key, DIRECTIONS) for key in ("sort_in_batch", "sort_batch"))
        sampler = Sampler("sorted", given.integer("batch_size", 1), drop_last, inner, outer)
        table = read_shapes(File.named(shape_file))
        members, bounds, played = sampler.batches(table.lengths[:, None], table.step_sizes[:, None])
        ids = [table.ids[member] for member in members.tolist()]
        self._batches = [tuple(ids[bounds[i] : bounds[i + 1]]) for i in played.tolist()]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return iter(self._batches)
