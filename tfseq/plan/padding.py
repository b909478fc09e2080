"""The hparam `pad_side`: rows whose padding comes before their steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfseq.corpus.arrays import ArraySource
from tfseq.corpus.columns import Source
from tfseq.errors import HParamsError
from tfseq.plan.interfaces import POOL_KEY, Handling, PlanRequest
from tfseq.plan.segments import Plan, Segments, Shapes


def read_left_padded(request: PlanRequest, sources: Sequence[Source]) -> tuple[str, ...]:
    """Return the datasets that are padded on the left, by their own wish or an aligned one's."""
    askers = [source for source in sources if source.pads_left]
    if not askers:
        return ()
    conflicts = [f"'{key}'" for key in ("chunk_context", POOL_KEY) if request.hparams.is_set(key)]
    if request.batching_type.handling is not Handling.KEEPS_APART:
        conflicts.append(request.batching_name)
    if conflicts:
        raise HParamsError(
            f"Hparam '{askers[0].hparam_path('pad_side')}' cannot be 'left' with {conflicts[0]}, "
            "which decides itself where in a row the steps stand"
        )
    leads = {_lead_of(source) for source in askers}
    return tuple(source.name for source in sources if _lead_of(source) in leads)


def _lead_of(source: Source) -> str:
    """The dataset whose steps this one follows, or else its own name."""
    if isinstance(source, ArraySource) and source.repeat_over is not None:
        return source.repeat_over
    return source.name if source.aligned_with is None else source.aligned_with


@dataclass(eq=False, repr=False)
class LeftPaddedPlan(Plan):
    """Moves the segments of the datasets `names` to the ends of their rows."""

    plan: Plan  # each of its segments has a row to itself
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.plan)

    def _shapes(self) -> Shapes:
        return self.plan.shapes

    def outline(self, first: int, stop: int) -> Shapes:
        return self.plan.outline(first, stop)

    def segments(self, first: int, stop: int) -> Segments:
        segments = self.plan.segments(first, stop)
        spans = dict(segments.spans)
        for name in self.names:
            widths = segments.shapes.widths[name][segments.batch]
            spans[name] = replace(spans[name], offset=widths - spans[name].length)
        return replace(segments, spans=spans)
