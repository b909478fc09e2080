"""What an epoch holds, and what it leaves out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from tfseq.engine.hours import SECONDS_PER_HOUR
from tfseq.errors import printable
from tfseq.hparams.container import join

_MOST_LISTED = 10
_LEAST_HOURS = 0.1  # a shorter duration is printed in seconds
NAMES_BY_DEFAULT = 3  # for each reason

# How a mixture's report takes the fields of its members': added up, or each under its path.
_SUMMED = ("examples", "kept", "in_other_epochs", "oversized", "dropped_frames", "sampled_batches")
_BY_PATH = (
    "dropped",
    "dropped_names",
    "cut",
    "cut_names",
    "datasets",
    "skipped",
    "unused_keys",
    "converted",
    "hours_dropped",
)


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
    """One epoch in numbers. Print it, read its fields, or call `todict`.

    `kept`, `in_other_epochs` and the counts in `dropped` add up to `examples`. A reason is the
    full path of the hparam behind it.

    Attributes:
        route: "planned" or "streamed".
        route_reason: Why the builder takes that route.
        epoch: The epoch, counted from 0.
        examples: The examples in the files.
        kept: The examples that the epoch's batches hold, whole or in part.
        dropped: The examples that were left out, by reason.
        cut: The kept examples that lost some steps, by reason.
        batches: The number of batches.
        shapes: The shape of each batch key, with None for a size that varies.
        distinct_shapes: How many different shapes the batches have.
        datasets: The tokens, padding and unknown tokens of each dataset, by `data_name`.
        in_other_epochs: The examples that are left to other epochs.
        oversized: The kept examples over the token budget, each of which is alone in a batch.
        dropped_frames: The frames in short batches that were left out.
        skipped: What was passed over as faulty: a key or a file's line, and why.
        unused_keys: The keys that `allow_extra_keys` let a dataset leave unused, by `data_name`.
        dropped_names: The first dropped examples of each reason, by key or by file and line.
        cut_names: The same for the cut ones.
        converted: The recordings whose sample rate or channels are converted, by reason.
        warnings: Every warning that the builder has given so far.
        hours_kept: How long the kept examples last, after any length limit has cut them and before
            any augmentation. It is None unless some dataset's steps have a duration.
        hours_dropped: How long the dropped ones last, by reason.
        sampled_batches: 0 if every batch was read. For a large portable corpus, only so many are.
            Its padding and unknown tokens are then estimates, and `distinct_shapes` is theirs.

    Example:
        >>> report = tfseq.build("hparams/translation.yaml").report()
        >>> report.kept, report.dropped
        (4, {})
    """

    route: str
    route_reason: str
    epoch: int
    examples: int
    kept: int
    dropped: dict[str, int]
    cut: dict[str, int]
    batches: int
    shapes: dict[str, tuple[int | None, ...]]
    distinct_shapes: int
    datasets: dict[str, StepCounts]
    in_other_epochs: int = 0
    oversized: int = 0
    dropped_frames: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    unused_keys: dict[str, int] = field(default_factory=dict)
    dropped_names: dict[str, list[str]] = field(default_factory=dict)
    cut_names: dict[str, list[str]] = field(default_factory=dict)
    converted: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    hours_kept: float | None = None
    hours_dropped: dict[str, float] = field(default_factory=dict)
    sampled_batches: int = 0

    @property
    def padding(self) -> float:
        """The share of all datasets' steps that are padding."""
        return self._total().padding

    @property
    def unknown_rate(self) -> float:
        """The share of all tokens, markers aside, that the vocabularies lack."""
        return self._total().unknown_rate

    def todict(self) -> dict[str, Any]:
        """Return the fields and rates as plain data, ready for JSON."""
        fields: dict[str, Any] = asdict(self) | _rates(self._total())
        for name, counts in self.datasets.items():
            fields["datasets"][name] |= _rates(counts)
        return fields

    def __str__(self) -> str:
        notes = {
            "left to other epochs": self.in_other_epochs,
            "over the budget, each alone in a batch": self.oversized,
            "frames dropped by allow_smaller_final_batch": self.dropped_frames,
        }
        sampled = f"Shapes, padding and unknown tokens are of {self.sampled_batches:,} batches"
        lines = [
            f"Route: {self.route} ({self.route_reason})",
            f"Examples: {self.examples:,} read, {self.kept:,} kept{_lasting(self.hours_kept)}",
            *_reason_lines("dropped", self.dropped, self.dropped_names, self.hours_dropped),
            *_reason_lines("cut", self.cut, self.cut_names, {}),
            *_reason_lines("converted", self.converted, {}, {}),
            *(f"  {count:,} {what}" for what, count in notes.items() if count),
            *(f"  skipped {at}: {why}" for at, why in islice(self.skipped.items(), _MOST_LISTED)),
            *(["  and more, which `skipped` lists"] if len(self.skipped) > _MOST_LISTED else []),
            *(
                f"  {count:,} keys of {name} are not used"
                for name, count in self.unused_keys.items()
            ),
            f"Epoch {self.epoch}: {self.batches:,} batches, {self.distinct_shapes:,} shapes",
            *(f"  {key}: {list(shape)}" for key, shape in self.shapes.items()),
            *(f"{name or 'Dataset'}: {counts}" for name, counts in self.datasets.items()),
            *([sampled] if self.sampled_batches else []),
            *(f"Warning: {message}" for message in self.warnings),
        ]
        return "\n".join(map(printable, lines))

    def _total(self) -> StepCounts:
        parts = [asdict(counts).values() for counts in self.datasets.values()]
        return StepCounts(*map(sum, zip(*parts, strict=True)))


def duration_text(hours: float) -> str:
    """Return a duration for people: in hours or, where that would round too much away, seconds."""
    return f"{hours:,.2f} h" if hours >= _LEAST_HOURS else f"{hours * SECONDS_PER_HOUR:.1f} s"


def _lasting(hours: float | None) -> str:
    return "" if hours is None else f" ({duration_text(hours)})"


def _reason_lines(
    verb: str, counts: dict[str, int], names: dict[str, list[str]], hours: Mapping[str, float]
) -> Iterator[str]:
    for reason, count in counts.items():
        yield f"  {count:,} {verb} by {reason}{_lasting(hours.get(reason))}"
        listed = names.get(reason, [])
        yield from (f"      {name}" for name in listed)
        if 0 < len(listed) < count:
            yield "      and more, which report(max_names=None) lists"


def _rates(counts: StepCounts) -> dict[str, float]:
    return {"padding": counts.padding, "unknown_rate": counts.unknown_rate}


@dataclass(frozen=True, kw_only=True)
class MixedReport(Report):
    """Examples and tokens are those of one pass over each builder.

    `builders` has each one's "batches" in the epoch, their "share", the share that the hparams
    have "asked" for, and the "passes" they make. If `unit` is "examples" or "tokens", the shares
    are of those, and each one's count stands under that key.
    """

    builders: list[dict[str, Any]]
    unit: str = "batches"

    def __str__(self) -> str:
        lines = [super().__str__()]
        for index, member in enumerate(self.builders):
            share, asked = f"{member['share']:.1%}", f"{member['asked']:.1%}"
            rounding = "" if share == asked else f" ({asked} was asked for)"
            lines.append(
                f"builders[{index}]: {member[self.unit]:,} {self.unit}, {share} of the "
                f"epoch{rounding}, {member['passes']:.2f} passes"
            )
        return "\n".join(lines)


def mixed_report(
    epoch: int,
    reports: Sequence[Report],
    quotas: Sequence[int],
    asked_shares: Sequence[float],
    keys: Sequence[str] | None,
) -> MixedReport:
    """Add up the members' `reports`, each of the epoch in which this `epoch` finds the member."""
    fields: dict[str, Any] = {
        name: sum(getattr(report, name) for report in reports) for name in _SUMMED
    }
    for name in _BY_PATH:
        fields[name] = {
            join(f"builders[{index}]", key).removesuffix("."): value
            for index, report in enumerate(reports)
            for key, value in getattr(report, name).items()
        }
    hours = [report.hours_kept for report in reports if report.hours_kept is not None]
    fields["hours_kept"] = sum(hours) if hours else None
    shapes = {
        key: tuple(
            sizes[0] if len(set(sizes)) == 1 else None
            for sizes in zip(*(report.shapes[key] for report in reports), strict=False)
        )
        for key in keys or reports[0].shapes
        if all(key in report.shapes for report in reports)
    }
    builders = [
        {
            "batches": quota,
            "share": quota / sum(quotas),
            "asked": asked,
            "passes": quota / max(report.batches, 1),
        }
        for quota, asked, report in zip(quotas, asked_shares, reports, strict=True)
    ]
    return MixedReport(
        route="planned",
        route_reason="a mixture; examples and tokens are of one pass over each builder",
        epoch=epoch,
        batches=sum(quotas),
        shapes=shapes,
        distinct_shapes=sum(report.distinct_shapes for report in reports),
        builders=builders,
        **fields,
    )
