"""The rounds with which every job begins: from the files of aligned datasets to slices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfseq.corpus.columns import Source
from tfseq.corpus.drift import first_unequal_pair, unequal_files_warning
from tfseq.corpus.join import unequal_sizes_error
from tfseq.engine.example_hashes import hash_strings
from tfseq.errors import DataError
from tfseq.io.files import File
from tfseq.preparing.identity import digest, file_state
from tfseq.preparing.slices import DatasetMap, Slice, can_be_cut, cut_sources, even_ranges
from tfseq.preparing.surveys import Piece, Stretch, pieces_of
from tfseq.preparing.work import Folder, Round, Travelling
from tfseq.sources.tables.cells import Cells
from tfseq.sources.tables.origins import Lines, StringSource, TableColumn
from tfseq.store.cache import Store
from tfseq.warning_log import warn

# A slice is read once, so nothing of it is cached. Other processes fill the other cores.
SLICE_STORE = Store(folder=False, threads=1)

# By default there are so many slices, as long as their size stays within these bounds.
_USUAL_SLICES = 64
_LEAST_SLICE_BYTES = 8 << 20
_MOST_SLICE_BYTES = 256 << 20

# Some files can only be read from their start. By default so many slices do that, if they do not
# get too large for it. Beyond the second number it is worth a warning.
_USUAL_READINGS = 8
_MANY_READINGS = 16


def default_slice_bytes(total_bytes: int, run_share: float = 0) -> int:
    """Return the size of slices for so much input. It must not depend on the number of workers.

    `run_share` is the largest part of the input that can only be read from its start.
    """
    share = max(1 / _USUAL_SLICES, run_share / _USUAL_READINGS)
    return min(max(int(total_bytes * share), _LEAST_SLICE_BYTES), _MOST_SLICE_BYTES)


class Slicer(Travelling):
    """Finds the slices of some aligned datasets, if they can be cut.

    Args:
        get_sources: Returns the datasets. Unlike them, it can be pickled.
        folder: Where the results of its rounds are kept.
        slice_bytes: About how much input a slice has, or None for the default.
        skips_mismatches: True if the hparam `on_mismatch` is "skip".
    """

    def __init__(
        self,
        get_sources: Callable[[], Sequence[Source]],
        folder: Folder,
        slice_bytes: int | None,
        skips_mismatches: bool,
    ) -> None:
        self._get_sources = get_sources
        self._folder = folder
        self._slice_bytes = slice_bytes
        sources = get_sources()
        files = dict.fromkeys(file for source in sources for file in source.files)
        self._states = {file.path: file_state(file) for file in files}
        self._is_small = sum(size for _, size, _ in self._states.values()) < _LEAST_SLICE_BYTES
        is_cut = can_be_cut(sources, skips_mismatches)
        self._is_keyed = is_cut and any(origin.is_keyed for origin in self._origins)
        self._pieces = self._find_pieces() if is_cut else []
        self.identity = digest([self._states[file.path] for s in sources for file in s.files])

    def rounds(self) -> list[Round[Any]]:
        """Return the rounds that `slices` needs."""
        surveys = Round(
            "surveys", self._all_pieces, self._is_surveyed, self._survey, is_quick=self._is_small
        )
        keys = Round("checks of keys", self._slices_by_position, self._has_keys, self._hash_keys)
        return [surveys, keys] if self._is_keyed else [surveys] if self._pieces else []

    @cached_property
    def slices(self) -> list[Slice] | None:
        """The slices, or None if only loading the datasets whole can show which examples match."""
        if not self._pieces or (self._is_keyed and not self._are_keys_in_step()):
            return None
        self._refuse_unequal_sizes()
        return self._slices_by_position()

    def warn_of_input(self) -> None:
        """Give the warnings that no single slice can."""
        if self.slices is None:
            return
        if not self._is_keyed:
            for (one, first), (other, second) in combinations(self._sources_and_maps(), 2):
                if difference := first_unequal_pair(first.locations, second.locations):
                    warn(unequal_files_warning(one, other, difference))
                    break
        for each in self._maps:
            file, size = each.longest_run()
            readings = len(self.slices) * size // max(each.bytes, 1)
            if readings >= _MANY_READINGS and size > _MOST_SLICE_BYTES:
                warn(
                    f"{file}: cannot be entered in the middle, so about {readings} tasks each read "
                    "it from its start. Divide it into smaller files, or use lines that are not "
                    "compressed, or Parquet with smaller row groups."
                )

    def sources_of(self, part: Slice) -> list[Source]:
        """Return the datasets, reading only this slice."""
        assert part.cuts is not None
        return cut_sources(self._get_sources(), part.cuts)

    def refuse_changes(self, part: Slice) -> None:
        """Raise `DataError` if a file of the slice is no longer as it was when the job began."""
        self._refuse_changes(file for cut in part.cuts or () for file in cut.files)

    @property
    def _origins(self) -> list[Lines | TableColumn]:
        sources = cast(Sequence[StringSource], self._get_sources())
        return [cast(Lines | TableColumn, source.origin) for source in sources]

    def _find_pieces(self) -> list[list[list[Piece]]]:
        """Return the pieces by dataset and by file."""
        sizes = {path: size for path, (_, size, _) in self._states.items()}
        piece_size = self._slice_bytes or default_slice_bytes(sum(sizes.values()))
        shared: dict[object, list[list[Piece]]] = {}  # columns of the same tables share surveys
        pieces = []
        for origin in self._origins:
            key = (origin.files, origin.table_format if isinstance(origin, TableColumn) else origin)
            if key not in shared:
                shared[key] = [
                    pieces_of(origin, f, sizes[f.path], piece_size) for f in origin.files
                ]
            pieces.append(shared[key])
        return pieces

    def _all_pieces(self) -> list[Piece]:
        by_file = (of_file for of_dataset in self._pieces for of_file in of_dataset)
        return list(dict.fromkeys(piece for of_file in by_file for piece in of_file))

    def _survey_name(self, piece: Piece) -> str:
        file, table_format = piece.file, astuple(piece.table_format)
        state = (self._states[file.path], file.compression)
        return f"survey-{digest(state, table_format, piece.columns, repr(piece.byte_range))}.arrow"

    def _is_surveyed(self, piece: Piece) -> bool:
        return self._folder.has(self._survey_name(piece))

    def _survey(self, piece: Piece) -> None:
        columns = np.array(piece.survey(), np.int64).reshape(-1, len(Stretch._fields)).T
        self._refuse_changes([piece.file])
        self._folder.write_table(self._survey_name(piece), pa.table([*columns], Stretch._fields))

    def _refuse_changes(self, files: Iterable[File]) -> None:
        for file in files:
            if file_state(file) != self._states[file.path]:
                raise DataError(f"{file}: changed while it was being read")

    @cached_property
    def _maps(self) -> list[DatasetMap]:
        pieces = self._all_pieces()
        tables = self._folder.read_tables([self._survey_name(piece) for piece in pieces])
        surveyed = {
            piece: [Stretch(**row) for row in table.to_pylist()]
            for piece, table in zip(pieces, tables, strict=True)
        }
        return [
            DatasetMap(
                files=[of_file[0].file for of_file in by_file],
                stretches=[
                    [s for piece in of_file for s in surveyed[piece]] for of_file in by_file
                ],
                has_headers=by_file[0][0].has_header,
            )
            for by_file in self._pieces
        ]

    def _sources_and_maps(self) -> list[tuple[Source, DatasetMap]]:
        return list(zip(self._get_sources(), self._maps, strict=True))

    def _refuse_unequal_sizes(self) -> None:
        (source, first), *others = self._sources_and_maps()
        for other_source, other in others:
            if other.size != first.size:
                difference = first_unequal_pair(first.locations, other.locations)
                raise unequal_sizes_error(source, first.size, other_source, other.size, difference)

    def _slices_by_position(self) -> list[Slice]:
        """Return slices of equal bytes in all datasets together, if their sizes agree."""
        if len({each.size for each in self._maps}) > 1:
            return []
        # Columns of the same tables are counted once.
        distinct = {tuple(each.locations.files): each for each in self._maps}.values()
        places = np.unique(np.concatenate([each.examples_before for each in distinct]))
        bytes_before = np.sum(
            [np.interp(places, each.examples_before, each.bytes_before) for each in distinct],
            axis=0,
        )
        run_share = max(each.longest_run()[1] / max(each.bytes, 1) for each in distinct)
        slice_bytes = self._slice_bytes or default_slice_bytes(int(bytes_before[-1]), run_share)
        return [
            Slice(number, examples, tuple(each.cut(examples) for each in self._maps))
            for number, examples in enumerate(even_ranges(places, bytes_before, slice_bytes))
        ]

    def _keys_name(self, part: Slice) -> str:
        recipes = [origin.recipe for origin in self._origins]
        return f"keys-{digest(self.identity, recipes, repr(part.examples))}.arrow"

    def _has_keys(self, part: Slice) -> bool:
        return self._folder.has(self._keys_name(part))

    def _hash_keys(self, part: Slice) -> None:
        """Store a hash of each example's key, or null where the datasets have different keys."""
        all_keys = []
        for source in cast(list[StringSource], self.sources_of(part)):
            if source.origin.is_keyed:
                keys = [Cells.of(block).keys for block in source.origin.blocks()]
                all_keys.append(pa.chunked_array(keys, pa.large_string()).combine_chunks())
            source.origin.finish()
        differs = np.zeros(len(part.examples), bool)
        for other in all_keys[1:]:
            differs |= np.asarray(pc.not_equal(all_keys[0], other))
        hashes = pa.array(hash_strings(all_keys[0]), mask=differs)
        self.refuse_changes(part)
        self._folder.write_table(self._keys_name(part), pa.table({"hash": hashes}))

    def _are_keys_in_step(self) -> bool:
        """True if all datasets have the same keys in the same order, and none repeats."""
        names = [self._keys_name(part) for part in self._slices_by_position()]
        if not names:
            return False
        hashes = pa.concat_tables(self._folder.read_tables(names))["hash"]
        return not hashes.null_count and bool(np.diff(np.sort(hashes.to_numpy())).all())
