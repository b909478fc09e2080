"""The sums from which features' means and deviations follow, and Kaldi's files of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfseq.arrays import Array
from tfseq.errors import DataError, quoted
from tfseq.io.files import File
from tfseq.io.in_place import FileWatch, MappedFiles
from tfseq.sources.kaldi.archives import Archive
from tfseq.sources.kaldi.lists import read_pointers
from tfseq.tf.transformations.normalizing import VARIANCE_FLOOR

# `compute-cmvn-stats` writes global statistics as one matrix without a key, in binary or as text.
# An editor may have put a byte-order mark before it.
_BARE_MATRIX = re.compile(rb"(\xef\xbb\xbf)?(\x00B|\s*\[)")


@dataclass(frozen=True, eq=False)
class Moments:
    """For each of some speakers, the number of frames, and each feature's sum and sum of squares.

    `counts` is [speakers, 1], and `sums` and `squares` are [speakers, features].
    """

    speakers: list[str]
    counts: Array
    sums: Array
    squares: Array

    def pooled(self) -> Moments:
        """The moments of all speakers together, as those of one."""
        parts = (self.counts, self.sums, self.squares)
        return Moments([""], *(part.sum(axis=0, keepdims=True) for part in parts))

    @property
    def means(self) -> Array:
        """Each speaker's mean of each feature."""
        return self.sums / self.counts

    @property
    def stds(self) -> Array:
        """Each speaker's standard deviation of each feature."""
        variances = self.squares / self.counts - np.square(self.means)
        return np.sqrt(np.maximum(variances, VARIANCE_FLOOR))


def read_cmvn(file: File, base_dir: str | None) -> Moments:
    """Read what `compute-cmvn-stats` wrote: an scp file, an archive or a single matrix.

    A matrix has two rows: the sums and then the count, and the sums of squares and then a 0.
    """
    matrices: dict[str, Array] = {}
    for key, matrix in _matrices(file, base_dir):
        place = f"{file}: {quoted(key) if key else 'the matrix'}"
        if key in matrices:
            raise DataError(f"{place} occurs twice")
        if matrix.ndim != 2 or len(matrix) != 2 or matrix.shape[1] < 2:
            raise DataError(
                f"{place} has the shape {list(matrix.shape)}, but Kaldi's statistics have "
                "[2, features + 1]"
            )
        first = next(iter(matrices.values()), matrix)
        if matrix.shape != first.shape:
            sizes = matrix.shape[1] - 1, first.shape[1] - 1
            raise DataError(f"{place} is for {sizes[0]} features, but the first is for {sizes[1]}")
        if not np.isfinite(matrix).all() or matrix[0, -1] <= 0:
            raise DataError(f"{place} needs finite sums, and a count of frames above 0")
        matrices[key] = matrix
    if not matrices:
        raise DataError(f"{file} holds no statistics")
    table = np.array(list(matrices.values()), np.float64)
    return Moments(list(matrices), table[:, 0, -1:], table[:, 0, :-1], table[:, 1, :-1])


def _matrices(file: File, base_dir: str | None) -> Iterator[tuple[str, Array]]:
    mappings = MappedFiles(FileWatch())
    if "scp" in os.path.basename(file.path).lower().split(".")[1:]:
        archive = None
        for pointer in read_pointers([file], base_dir):
            try:
                if archive is None or archive.file != pointer.file:
                    archive = Archive(pointer.file, "float64", mappings)
                tensor, _ = archive.object_at(pointer.offset)
            except DataError as error:
                raise pointer.entry.error(str(error)) from None
            yield pointer.entry.key, archive.values(pointer.part_of(tensor))
        return
    archive = Archive(file, "float64", mappings)
    if match := _BARE_MATRIX.match(file.head(64)):
        tensor, _ = archive.object_at(match.start(2))
        yield "", archive.values(tensor)
    else:
        for key, _, tensor in archive:
            yield key, archive.values(tensor)
