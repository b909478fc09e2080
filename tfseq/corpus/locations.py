"""Where a column's examples stand in its files, so that the report and errors can name them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.io.files import File


@dataclass(frozen=True, eq=False)
class Locations:
    """Runs of examples that follow each other in one file, such as lines 2 to 900 of a table.

    A run takes three numbers however long it is, so a file of plain lines needs just one.
    """

    files: Sequence[File]
    unit: str  # what the numbers count, such as "line"; "" if each file is one example
    counts: Array  # the examples in each run
    file_of_run: Array  # an index into `files`
    first_numbers: Array  # the number of each run's first example in its file, counted from 1

    @classmethod
    def by_file(cls, files: Sequence[File], unit: str, counts: Array) -> Locations:
        """For files that hold nothing but their examples: `counts[i]` of them in `files[i]`."""
        return cls(files, unit, counts, np.arange(len(files)), np.ones(len(files), np.int64))

    @classmethod
    def by_number(
        cls, files: Sequence[File], unit: str, file_of: Array, numbers: Array
    ) -> Locations:
        """For examples with gaps between them, given each one's file and its number there."""
        starts_run = (np.diff(file_of, prepend=-1) != 0) | (np.diff(numbers, prepend=0) != 1)
        firsts = np.flatnonzero(starts_run)
        counts = np.diff(firsts, append=len(numbers))
        return cls(files, unit, counts, file_of[firsts], numbers[firsts])

    def names(self, examples: Array) -> list[str]:
        """A name such as "train.txt, line 12" for each of these examples."""
        starts = offsets_of(self.counts)
        runs = np.searchsorted(starts, examples, "right") - 1
        numbers = self.first_numbers[runs] + examples - starts[runs]
        files = [self.files[index] for index in self.file_of_run[runs].tolist()]
        if not self.unit:
            return [str(file) for file in files]
        return [f"{file}, {self.unit} {n}" for file, n in zip(files, numbers.tolist(), strict=True)]

    def counts_by_file(self) -> Array:
        """The number of examples in each file."""
        return np.bincount(self.file_of_run, self.counts, len(self.files)).astype(np.int64)
