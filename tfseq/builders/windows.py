"""The hparams under which the planner gives a row to each window of a long text."""

from collections.abc import Sequence
from dataclasses import replace

from tfseq.corpus.columns import Source
from tfseq.errors import HParamsError
from tfseq.hparams.section import Section
from tfseq.plan.batching import batching_section, batching_type
from tfseq.plan.interfaces import POOL_KEY


def with_windows(hparams: Section, sources: Sequence[Source]) -> Section:
    """Return the hparams with the `chunking` that parts stored windows, if there are any."""
    windowed = next((source for source in sources if source.window), None)
    if windowed is None:
        return hparams
    cause = f"the windows of '{windowed.hparam}' (its 'length_filter_mode' may be 'truncate')"
    hparams.refuse_set(["chunking", "chunk_context", "min_chunk_size", POOL_KEY], cause)
    batching = batching_section(hparams)
    if "chunking" in batching_type(batching).refuses:
        raise batching.error("type", f"cannot be combined with {cause}")
    if batching.values.get("split"):
        raise batching.error("split", f"cannot be combined with {cause}")
    for source in sources:
        if source.has_lengths and source.window != windowed.window:
            raise HParamsError(
                f"Hparam '{source.hparam}' cannot be combined with {cause}: it is not cut into "
                "windows of the same size"
            )
    return replace(hparams, values={**hparams.values, "chunking": windowed.window})
