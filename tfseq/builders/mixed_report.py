"""A mixture's report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfseq.builders.report import Report
from tfseq.hparams.container import join

_SUMMED = ("examples", "kept", "in_other_epochs", "oversized", "dropped_frames")
_BY_PATH = ("dropped", "cut", "datasets", "skipped", "unused_keys")


@dataclass(frozen=True, kw_only=True)
class MixedReport(Report):
    """Examples and tokens are those of one pass over each builder.

    `builders` has each one's "batches" in the epoch, their "share", and the "passes" they make.
    """

    builders: list[dict[str, Any]]

    def __str__(self) -> str:
        lines = [
            f"builders[{index}]: {own['batches']:,} batches, {own['share']:.1%} of the epoch, "
            f"{own['passes']:.2f} passes"
            for index, own in enumerate(self.builders)
        ]
        return "\n".join([super().__str__(), *lines])


def mixed_report(
    epoch: int, reports: Sequence[Report], quotas: Sequence[int], keys: Sequence[str] | None
) -> MixedReport:
    """`reports` are of the passes in which the epoch finds its members."""
    fields: dict[str, Any] = {name: sum(getattr(own, name) for own in reports) for name in _SUMMED}
    for name in _BY_PATH:
        fields[name] = {
            join(f"builders[{index}]", key).removesuffix("."): value
            for index, own in enumerate(reports)
            for key, value in getattr(own, name).items()
        }
    shapes = {
        key: tuple(
            sizes[0] if len(set(sizes)) == 1 else None
            for sizes in zip(*(own.shapes[key] for own in reports), strict=False)
        )
        for key in keys or reports[0].shapes
        if all(key in own.shapes for own in reports)
    }
    builders = [
        {"batches": quota, "share": quota / sum(quotas), "passes": quota / max(own.batches, 1)}
        for quota, own in zip(quotas, reports, strict=True)
    ]
    return MixedReport(
        route="planned",
        route_reason="a mixture; examples and tokens are of one pass over each builder",
        epoch=epoch,
        batches=sum(quotas),
        shapes=shapes,
        distinct_shapes=sum(own.distinct_shapes for own in reports),
        builders=builders,
        **fields,
    )
