"""Warnings of datasets that are allowed together, but probably drift apart."""

from collections.abc import Iterable, Sequence
from itertools import combinations, permutations

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.aligned_steps import has_steps, steps_of
from tfseq.corpus.arrays import ArrayColumn
from tfseq.corpus.columns import Column, Source
from tfseq.corpus.locations import Locations
from tfseq.corpus.text import TextColumn
from tfseq.corpus.tolerance import cuts_by_limits
from tfseq.warning_log import warn


def warn_of_doubtful_order(columns: Sequence[Column], lead: Column | None) -> None:
    """Warn where pairing by position looks wrong. `lead` gives its order to columns with keys."""
    by_position = [column for column in columns if column.keys is None]
    if lead is not None:
        for column in by_position:
            # As many files on both sides are taken to be partners, sorted in the same way.
            if lead.source.is_globbed and len(column.source.files) != len(lead.source.files):
                warn(
                    f"{column.source} has no keys, so it is paired by position with {lead.source}, "
                    "whose pattern sorts files by name: 'a10' comes before 'a2'. Give it keys with "
                    "'key_column' or 'keyed', or list the files in their order without a pattern."
                )
        by_position.insert(0, lead)
    for first, second in combinations(by_position, 2):
        if difference := unequal_files(first, second):
            warn(unequal_files_warning(first.source, second.source, difference))
            return


def unequal_files_warning(first: Source, second: Source, difference: str) -> str:
    """The warning for what `first_unequal_pair` has found."""
    return (
        f"'{first.hparam}' and '{second.hparam}' are paired by position, but {difference}. Check "
        "the files and their order. If the examples do belong together, join the files of one "
        "dataset into one."
    )


def unequal_files(first: Column, second: Column) -> str | None:
    """If two columns have several files each, and as many, describe the first unequal pair."""
    if first.locations is None or second.locations is None:
        return None
    return first_unequal_pair(first.locations, second.locations)


def first_unequal_pair(first: Locations, second: Locations) -> str | None:
    """As `unequal_files`, for datasets of which only the examples in each file are counted."""
    files, other_files = first.files, second.files
    if len(files) != len(other_files) or len(files) < 2:
        return None
    counts, other_counts = first.counts_by_file(), second.counts_by_file()
    if np.array_equal(counts, other_counts):
        return None
    place = int(np.argmax(counts != other_counts))
    return (
        f"{files[place]} has {counts[place]} examples and "
        f"{other_files[place]} has {other_counts[place]}"
    )


def warn_of_cut_recordings(columns: Iterable[Column]) -> None:
    """Warn if samples or frames are truncated beside a text, which keeps the words that are cut."""
    for sound, text in permutations(_undeclared(columns), 2):
        if not (isinstance(sound, ArrayColumn) and isinstance(text, TextColumn)):
            continue
        if sound.source.cuts_instead_of_dropping:  # 'discard' is set, and evaluation overrides it
            continue
        count = np.count_nonzero(is_cut(sound))
        if count and sound.sequences.values.dtype.kind == "f" and not seem_aligned(sound, text):
            warn(
                f"'{next(iter(sound.cut))}' cuts {count} examples short, but not the words that go "
                f"with them in {text.source}. Set 'length_filter_mode' to 'discard' beside it. If "
                "the text is no transcript, set its 'aligned_with' to false."
            )


def warn_of_packed_drift(columns: Iterable[Column]) -> None:
    """For batchings that join examples in a row: warn if equal datasets take up unequal room."""
    for first, second in combinations(_undeclared(columns), 2):
        if np.any(first.lengths != second.lengths) and seem_aligned(first, second):
            warn(
                f"{first.source} and {second.source} seem to have equal lengths, but are cut or "
                "marked differently, so their steps drift apart in a packed row. Set "
                f"'{second.source.hparam_path('aligned_with')}' to {first.name!r} to keep them "
                "opposite each other, or to false if that is not needed."
            )


def _undeclared(columns: Iterable[Column]) -> list[Column]:
    """The columns of steps whose `aligned_with` is not set."""
    return [
        column
        for column in columns
        if has_steps(column.source)
        and column.source.aligned_with is None
        and not column.source.is_unaligned
    ]


def seem_aligned(first: Column, second: Column) -> bool:
    """True if the columns differ in their steps only where the shorter one was truncated."""
    steps, other_steps = steps_of(first), steps_of(second)
    is_explained = np.where(steps < other_steps, is_cut(first), is_cut(second))
    return bool(np.all((steps == other_steps) | is_explained))


def is_cut(column: Column) -> Array:
    """A mask of the examples that a limit truncates."""
    return np.logical_or.reduce([np.zeros(column.size, bool), *cuts_by_limits(column).values()])
