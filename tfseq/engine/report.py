"""What an epoch holds, and what it leaves out."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from tfseq.errors import printable
from tfseq.hparams.container import join

_MOST_LISTED = 10


@dataclass
class StepCounts:
    """One dataset's steps in an epoch. Markers count as tokens."""

    tokens: int = 0
    padded: int = 0  # tokens and padding together
    unknown: int = 0
    words: int = 0  # tokens of text, markers aside

    @property
    def padding(self) -> float:
        """The share of steps that are padding."""
        return 1 - self.tokens / self.padded if self.padded else 0.0

    @property
    def unknown_rate(self) -> float:
        """The share of tokens, markers aside, that the vocabulary lacks."""
        return self.unknown / max(self.words, 1)

    def __str__(self) -> str:
        what = f"tokens, {self.unknown_rate:.1%} unknown" if self.words else "steps"
        return f"{self.tokens:,} {what}, {self.padding:.1%} padding"


@dataclass(frozen=True)
class Report:
    """One epoch in numbers. `print` it, read its fields, or call `todict`.

    `kept`, `in_other_epochs` and the counts in `dropped` add up to `examples`. The examples in
    `cut` and `oversized` are among the kept ones. A reason is the full path of the hparam
    behind it.
    """

    route: str
    route_reason: str
    epoch: int
    examples: int
    kept: int
    dropped: dict[str, int]
    cut: dict[str, int]
    batches: int
    shapes: dict[str, tuple[int | None, ...]]  # None where batches differ
    distinct_shapes: int
    datasets: dict[str, StepCounts]  # by `data_name`
    in_other_epochs: int = 0
    oversized: int = 0  # examples over the token budget, each alone in a batch
    dropped_frames: int = 0  # in short batches of frames
    skipped: dict[str, str] = field(default_factory=dict)  # a key, or a file's line -> why
    unused_keys: dict[str, int] = field(default_factory=dict)  # under `allow_extra_keys`

    @property
    def padding(self) -> float:
        """The share of all datasets' steps that are padding."""
        return self._total().padding

    @property
    def unknown_rate(self) -> float:
        """The share of all tokens, markers aside, that the vocabularies lack."""
        return self._total().unknown_rate

    def todict(self) -> dict[str, Any]:
        """The fields and rates as plain data, ready for JSON."""
        fields: dict[str, Any] = asdict(self) | _rates(self._total())
        for name, counts in self.datasets.items():
            fields["datasets"][name] |= _rates(counts)
        return fields

    def __str__(self) -> str:
        notes = {
            "left to other epochs": self.in_other_epochs,
            "over batching.max_tokens, each alone in a batch": self.oversized,
            "frames dropped by allow_smaller_final_batch": self.dropped_frames,
        }
        lines = [
            f"Route: {self.route} ({self.route_reason})",
            f"Examples: {self.examples:,} read, {self.kept:,} kept",
            *(f"  {count:,} dropped by {reason}" for reason, count in self.dropped.items()),
            *(f"  {count:,} cut by {reason}" for reason, count in self.cut.items()),
            *(f"  {count:,} {what}" for what, count in notes.items() if count),
            *(f"  skipped {at}: {why}" for at, why in islice(self.skipped.items(), _MOST_LISTED)),
            *["  and more, which `skipped` lists"] * (len(self.skipped) > _MOST_LISTED),
            *(
                f"  {count:,} keys of {name} are not used"
                for name, count in self.unused_keys.items()
            ),
            f"Epoch {self.epoch}: {self.batches:,} batches, {self.distinct_shapes:,} shapes",
            *(f"  {key}: {list(shape)}" for key, shape in self.shapes.items()),
            *(f"{name or 'Dataset'}: {counts}" for name, counts in self.datasets.items()),
        ]
        return "\n".join(map(printable, lines))

    def _total(self) -> StepCounts:
        parts = [asdict(counts).values() for counts in self.datasets.values()]
        return StepCounts(*map(sum, zip(*parts, strict=True)))


def _rates(counts: StepCounts) -> dict[str, float]:
    return {"padding": counts.padding, "unknown_rate": counts.unknown_rate}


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
