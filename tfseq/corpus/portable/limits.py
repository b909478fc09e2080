"""A dataset's length limits, as functions of its examples' facts.

Shards hold every example, cut only as far as the preparation's hparams did. So the limits with
which a corpus is opened, and those of evaluation mode, are worked out as examples are asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfseq.arrays import Array
from tfseq.corpus.columns import Source
from tfseq.corpus.portable.layout import CUT, REJECTED, STEPS, ColumnLayout, column_name

Facts = Callable[[str], Array]  # by its name, a fact of some examples
Rule = Callable[[Facts], Array]


@dataclass(frozen=True)
class Limits:
    """What the hparams make of one dataset's stored examples.

    Attributes:
        source: The dataset, with the limits that hold now.
        layout: How it was stored.
        group: Itself, and the datasets that are aligned with it. All are cut at the lowest limit.
        reasons: The hparams that could reject its examples at preparation, in their order.
        cut_reasons: Those that could cut them.
        flags: The facts that the corpus has.
    """

    source: Source
    layout: ColumnLayout
    group: Sequence[Source]
    reasons: Sequence[str]
    cut_reasons: Sequence[str]
    flags: Collection[str]

    @property
    def cuts_at(self) -> int | None:
        """The limit that cuts stored examples further, if there is one."""
        limits = [each.truncate_at for each in self.group if self._cuts_further(each)]
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def has_gaps(self) -> bool:
        """True if truncation takes steps from elsewhere than the end of what is stored."""
        return self.cuts_at is not None and (self._cuts_left or len(self.source.closing) > 1)

    @property
    def fixed_width(self) -> int | None:
        """The steps to which every batch is padded."""
        for each in self.group:
            if each.fixed_width is not None:
                return each.fixed_width - _markers_of(each) + self._markers
        return None

    def lengths(self, facts: Facts) -> Array:
        """The steps that each example takes up in a batch."""
        steps, limit = self._steps(facts), self.cuts_at
        return (steps if limit is None else np.minimum(steps, limit)) + self._markers

    def gaps(self, facts: Facts) -> tuple[Array, Array]:
        """Where among its stored steps each example loses some, and how many."""
        assert self.cuts_at is not None
        steps = self._steps(facts)
        kept = np.minimum(steps, self.cuts_at)
        inner_opening = len(self.source.opening[1:])
        return inner_opening + (np.zeros_like(kept) if self._cuts_left else kept), steps - kept

    def rejected(self) -> dict[str, Rule]:
        """A rule for each reason to drop examples, in the order in which the reasons count."""
        source = self.source
        longest = source.hparam_path("max_seq_length")
        # Evaluation mode has lifted the limits, and keeps the texts that have no label.
        is_lifted = source.discard_over is None and source.drops_unlabelled is None
        unlabelled = [source.hparam_path(self.layout.unlabelled)] if self.layout.unlabelled else []
        lifted = [longest, *unlabelled] if is_lifted else []
        by_length = source.rejected_by_length(np.zeros(0)) if self._has_steps else {}
        late = [*by_length, longest, *unlabelled]
        reasons = [reason for reason in self.reasons if reason not in late] + late
        rules: dict[str, Rule] = {}
        for reason in reasons:
            flag = column_name(REJECTED, reason)
            parts: list[Rule] = []
            if flag in self.flags and reason not in lifted:
                parts.append(partial(_fact, flag))
            if reason in by_length:
                parts.append(partial(self._breaks, reason))
            if parts:
                rules[reason] = partial(_any_of, parts)
        return rules

    def cut(self) -> dict[str, Rule]:
        """A rule for each reason why examples are shorter than in the source files."""
        parts: dict[str, list[Rule]] = {}
        for reason in self.cut_reasons:
            if (flag := column_name(CUT, reason)) in self.flags:
                parts[reason] = [partial(_fact, flag)]
        for each in filter(self._cuts_further, self.group):
            rule = partial(self._exceeds, each.truncate_at or 0)
            parts.setdefault(each.hparam_path("max_seq_length"), []).append(rule)
        return {reason: partial(_any_of, rules) for reason, rules in parts.items()}

    @property
    def _has_steps(self) -> bool:
        return self.layout.kind in ("text", "steps")

    @property
    def _cuts_left(self) -> bool:
        return any(each.truncates_left for each in self.group)

    @property
    def _inner_markers(self) -> int:
        """The markers that are stored: all but the outermost."""
        return len(self.source.opening[1:]) + len(self.source.closing[1:])

    @property
    def _markers(self) -> int:
        return self.layout.markers + self._inner_markers

    def _cuts_further(self, source: Source) -> bool:
        stored = self.layout.truncated_at
        return source.truncate_at is not None and (stored is None or source.truncate_at < stored)

    def _steps(self, facts: Facts) -> Array:
        """Each example's stored steps, without any marker."""
        steps = facts(column_name(STEPS, self.source.name))
        return steps.astype(self.layout.length_dtype, copy=False) - self._inner_markers

    def _exceeds(self, limit: int, facts: Facts) -> Array:
        return self._steps(facts) > limit

    def _breaks(self, reason: str, facts: Facts) -> Array:
        if len(self.group) > 1:  # aligned datasets are judged before they are cut
            lengths = self._steps(facts) + _markers_of(self.source)
        else:
            lengths = self.lengths(facts)
        return self.source.rejected_by_length(lengths)[reason]


def _markers_of(source: Source) -> int:
    return len(source.opening) + len(source.closing)


def _fact(name: str, facts: Facts) -> Array:
    return facts(name)


def _any_of(rules: Sequence[Rule], facts: Facts) -> Array:
    return np.logical_or.reduce([rule(facts) for rule in rules])
