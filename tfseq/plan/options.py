"""Reading the top-level hparams into the options of every plan step.

Each step reads its own hparams. This module calls them in turn, and refuses the combinations of
steps and datasets that cannot work.
"""

import secrets
from collections.abc import Sequence

from tfseq.corpus.columns import Kind, Source
from tfseq.errors import HParamsError
from tfseq.hparams.section import Section
from tfseq.plan.batching import batching_section, batching_type
from tfseq.plan.chunk_shuffling import read_long_example_check, read_shuffle_chunks
from tfseq.plan.chunking import asks_for_chunks, read_chunking, read_context
from tfseq.plan.corruption import batching_request, read_corruption
from tfseq.plan.frame_pools import read_pool_size
from tfseq.plan.interfaces import POOL_KEY, BatchingOptions, Handling, PlanRequest
from tfseq.plan.order import read_ordering
from tfseq.plan.padding import read_left_padded
from tfseq.plan.planner import PlanOptions
from tfseq.plan.schedule import read_schedule
from tfseq.plan.selection import read_selection
from tfseq.plan.sizes import read_size_limit
from tfseq.plan.variation import read_variation

# The kinds of column that can be neither cut nor joined, each with the hparam that makes it so.
_CAUSES = {Kind.NESTED: "variable_utterance", Kind.OPAQUE: "feature_original_types"}


def read_plan_options(
    hparams: Section, sources: Sequence[Source], bucket_by: Sequence[str]
) -> PlanOptions:
    """Return the options of every step. They are checked before any data file is read."""
    measured = [source.name for source in sources if source.has_lengths]
    section = batching_section(hparams)
    request = PlanRequest(hparams, section, batching_type(section), measured, bucket_by)
    corruption = read_corruption(request, sources)
    batching = _read_batching(batching_request(request, corruption), sources)
    _check_cutting_steps(request, sources)
    ordering = read_ordering(request)
    chunking = read_chunking(hparams, measured)
    return PlanOptions(
        pooled_examples=read_pool_size(hparams, ordering, chunking),
        seed=read_seed(hparams),
        selection=read_selection(hparams, measured),
        ordering=ordering,
        batching=batching,
        chunking=chunking,
        context=read_context(hparams, measured),
        schedule=read_schedule(request, ordering),
        orders_chunks=read_shuffle_chunks(request, ordering),
        long_example_check=read_long_example_check(request, ordering),
        left_padded=read_left_padded(request, sources),
        size_limit=read_size_limit(request, sources),
        variation=read_variation(request, sources),
        corruption=corruption,
    )


def read_seed(hparams: Section) -> int:
    """Return the `seed`, or without one a fresh seed, which lasts as long as the builder."""
    seed = hparams.optional_integer("seed", -(2**63))
    return secrets.randbits(64) if seed is None else seed % 2**64


def _read_batching(request: PlanRequest, sources: Sequence[Source]) -> BatchingOptions:
    """Refuse what the batching's entry rules out, then let it read its hparams."""
    entry, name = request.batching_type, request.batching_name
    request.hparams.refuse_set(entry.refuses, name)
    if entry.handling is not Handling.KEEPS_APART:
        _refuse_unfit(sources, name, entry.handling)
    if entry.needs_lengths and not request.measured:
        raise HParamsError(f"Hparam {name} needs a dataset whose examples have lengths")
    return entry.read(request)


def _check_cutting_steps(request: PlanRequest, sources: Sequence[Source]) -> None:
    """Check that the datasets suit chunking, context and frame pools, where those are set."""
    hparams = request.hparams
    # Chunks repeat a dataset that has no steps, whereas pools mix the examples of every dataset.
    with_steps = [source for source in sources if source.has_lengths or source.kind is Kind.BUNDLE]
    for key in ("chunking", "chunk_context", POOL_KEY):
        is_on = asks_for_chunks(hparams) if key == "chunking" else hparams.is_set(key)
        if is_on:
            _refuse_unfit(sources if key == POOL_KEY else with_steps, f"'{key}'", Handling.CUTS)
            if not request.measured:
                raise hparams.error(key, "needs a dataset whose examples have lengths")
    if not asks_for_chunks(hparams) and hparams.is_set("min_chunk_size"):
        raise hparams.error("min_chunk_size", "needs 'chunking'")


def _refuse_unfit(sources: Sequence[Source], step: str, handling: Handling) -> None:
    """Raise an error for the first dataset whose examples `step` cannot cut or join."""
    for source in sources:
        if source.kind is Kind.BUNDLE and handling is Handling.CUTS:
            cause, why = "data_type", f"it cannot cut {source.kind.value}"
        elif source.kind in _CAUSES:
            cause, why = _CAUSES[source.kind], f"it cannot cut or join {source.kind.value}"
        elif source.fixed_width is not None and not (source.window and step == "'chunking'"):
            cause, why = "pad_to_max_seq_length", "it sets the widths itself"
        else:
            continue
        raise HParamsError(
            f"Hparam '{source.hparam_path(cause)}' cannot be combined with {step}: {why}"
        )
