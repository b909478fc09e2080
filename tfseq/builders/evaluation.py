"""Evaluation mode: what `training: false` makes of the other hparams.

It rewrites hparams and sources before anything is planned, so both routes and every batching follow
it without knowing of it. `make_route` leaves out the transformations for training only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from tfseq.corpus.aligned_steps import has_steps
from tfseq.corpus.columns import Kind, Source
from tfseq.corpus.drift import is_cut, seem_aligned
from tfseq.corpus.join import Corpus
from tfseq.hparams.section import Section, read_by_dataset
from tfseq.plan.batching import batching_section
from tfseq.plan.chunking import asks_for_chunks
from tfseq.plan.order.seq_ordering import RANDOM_KINDS
from tfseq.sources.text.source import TextSource

# The top-level hparams that could shuffle, repeat or drop examples, with values that do not.
_STEADY = {
    "num_epochs": 1,
    "allow_smaller_final_batch": True,
    "shuffle": False,
    "shuffle_buffer_size": None,
    "shard_and_shuffle": False,
    "shuffle_chunks": False,
    "shuffle_frames_of_nseqs": 0,
    "partition_epoch": 1,
    "repeat_epoch": 1,
    "length_ratio": None,
}


def for_evaluation(hparams: Section, sources: Sequence[Source]) -> tuple[Section, Sequence[Source]]:
    """Return hparams and sources that give every example once, and in a steady order."""
    batching = batching_section(hparams)
    steady: dict[str, Any] = {**_STEADY, "batching": _steady_batching(hparams, batching)}
    if (hparams.optional_text("seq_ordering") or "").startswith(RANDOM_KINDS):
        steady["seq_ordering"] = None
    if hparams["seed"] is None:
        steady["seed"] = 0  # objectives draw their masks from it

    row_lengths = _lengths_that_drop(hparams, batching, sources)
    has_lattices = any(source.kind is Kind.BUNDLE for source in sources)
    kept = [
        _keeping_all(source, row_lengths.get(source.name), can_cut=not has_lattices)
        for source in sources
    ]
    return replace(hparams, values={**hparams.values, **steady}), kept


def cut_alike(corpus: Corpus) -> list[Source] | None:
    """Return the sources to read again, if a cut has parted datasets that go step by step.

    In training, a limit on the features discards an utterance with its frame labels. Here it cuts
    the features, so the labels need the same limit. Only their lengths show that they are such.
    """
    sources = {name: column.source for name, column in corpus.columns.items()}
    with_steps = [column for column in corpus.columns.values() if has_steps(column.source)]
    is_changed = False
    for cut, other in permutations(with_steps, 2):
        limit, follower = cut.source.truncate_at, sources[other.name]
        if not cut.source.cuts_instead_of_dropping or limit is None or follower.is_unaligned:
            continue
        is_longer = follower.truncate_at is None or follower.truncate_at > limit
        is_parted = np.any(is_cut(cut) & ~is_cut(other))
        if is_longer and is_parted and seem_aligned(cut, other):
            sources[other.name] = replace(
                follower, truncate_at=limit, cuts_instead_of_dropping=True
            )
            is_changed = True
    return list(sources.values()) if is_changed else None


def _steady_batching(hparams: Section, batching: Section) -> dict[str, Any]:
    """The `batching` hparam, with one whole sweep in each epoch and nothing oversized dropped."""
    steady = dict(hparams["batching"])
    steady.pop("epoch_size", None)
    steady.pop("randomization_window", None)
    if batching.values.get("slots_per_epoch"):
        steady["slots_per_epoch"] = batching.integers("slots_per_epoch", 1)[-1:]
    if batching["type"] == "tokens" and batching["oversized"] == "drop":
        steady["oversized"] = "alone"
    return steady


def _lengths_that_drop(
    hparams: Section, batching: Section, sources: Sequence[Source]
) -> Mapping[str, int]:
    """By dataset, the length of a packed row, if a longer example would be dropped."""
    is_packed_whole = batching["type"] == "packed" and not batching["split"]
    if not is_packed_whole or batching["oversized"] != "drop" or asks_for_chunks(hparams):
        return {}
    measured = [source.name for source in sources if source.has_lengths]
    return read_by_dataset(batching, "length", measured, minimum=1)


def _keeping_all(source: Source, row_length: int | None, can_cut: bool) -> Source:
    """The source with limits that drop nothing. What cannot be cut is kept whole."""
    limits = [limit for limit in (source.discard_over, row_length) if limit is not None]
    least = _least_length(source)
    source = replace(source, discard_over=None, discard_under=least, drops_unlabelled=None)
    if not limits or not can_cut or source.kind is Kind.OPAQUE:
        return source
    steps = max(min(limits) - len(source.opening) - len(source.closing), 0)
    if source.truncate_at is not None and source.truncate_at <= steps:
        return source
    return replace(source, truncate_at=steps, cuts_instead_of_dropping=True)


def _least_length(source: Source) -> int | None:
    """A `discard_under` that keeps short examples."""
    if not source.discard_under:
        return source.discard_under
    # For text, 0 says that blank lines are expected. For audio, it would also keep the clips that
    # are too short to have a frame.
    return 0 if isinstance(source, TextSource) else None
