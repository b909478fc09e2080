"""ESPnet's `SortedBatchSampler`, for programs that load the examples themselves."""

from __future__ import annotations

from collections.abc import Iterator

from tfseq.hparams.section import Section
from tfseq.io.files import File, PathLike
from tfseq.io.lists import read_shapes
from tfseq.plan.batching.espnet import DIRECTIONS, Sampler


class SortedBatchSampler:
    r"""Batches the ids in a shape file by length, as ESPnet's class of this name does.

    Iterating gives a tuple of ids for each batch, and `len` counts the batches.

    Args:
        batch_size: The ids in a batch. The remainder is spread over the batches, so one can have
            up to `2 * batch_size - 1`.
        shape_file: A file of lines such as `utt1 412,80`, whose first number is the length.
        sort_in_batch: The order of lengths within a batch: "ascending" or "descending".
        sort_batch: The order of the batches: "ascending" or "descending".
        drop_last: Drop the remainder instead of spreading it.

    Raises:
        HParamsError: `batch_size` is not positive, or an order is unknown.
        MissingFileError: The shape file does not exist.
        DataError: The shape file is empty, has a bad line, or repeats an id.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("speech_shape").write_text("a 3,80\nb 9,80\nc 1,80\nd 5,80\n")
        >>> list(tfseq.SortedBatchSampler(2, "speech_shape"))
        [('a', 'c'), ('b', 'd')]
    """

    def __init__(
        self,
        batch_size: int,
        shape_file: PathLike,
        sort_in_batch: str = "descending",
        sort_batch: str = "ascending",
        drop_last: bool = False,
    ) -> None:
        orders = Section({"sort_in_batch": sort_in_batch, "sort_batch": sort_batch})
        inner, outer = (orders.choice(key, DIRECTIONS) for key in orders.values)
        size = Section({"batch_size": batch_size}).integer("batch_size", 1)
        sampler = Sampler("sorted", size, drop_last, inner, outer)
        table = read_shapes(File.named(shape_file))
        members, bounds, played = sampler.batches(table.lengths[:, None], table.step_sizes[:, None])
        ids = [table.ids[member] for member in members.tolist()]
        self._batches = [tuple(ids[bounds[i] : bounds[i + 1]]) for i in played.tolist()]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return iter(self._batches)
