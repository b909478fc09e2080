"""The engine of `mix: examples`: one plan over the examples of all members."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tfseq.arrays import Array, offsets_of
from tfseq.corpus.portable import PortableCorpus
from tfseq.engine.concatenation import Concatenation
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.fingerprint import Fingerprint, changed_hparams
from tfseq.engine.mixture import BATCHING_KEYS, BUILDER_ID, Shares, mixture_fingerprint
from tfseq.engine.report import MixedReport, Report
from tfseq.errors import DataError, HParamsError, quoted
from tfseq.gather.block import Block, Stacked
from tfseq.gather.outputs import Output, segment_shape
from tfseq.hparams.limits import MOST_PLANNED
from tfseq.hparams.section import Section
from tfseq.plan.batching import batching_section
from tfseq.plan.histogram import Histogram, joined_histogram
from tfseq.plan.histogram_planner import HistogramPlanner, shuffles_globally, takes_whole_examples
from tfseq.plan.interfaces import BUFFER_KEYS, CNTK_DEFAULTS, POOL_KEY, SCHEDULE_KEYS, Ordering
from tfseq.plan.options import read_seed
from tfseq.plan.order.blending import Blending, Stream
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner, PlanOptions
from tfseq.plan.segments import Layout
from tfseq.plan.selection import Selection, all_examples

# The batchings that take examples in any order, and any of them more than once.
_BATCHINGS = ("examples", "tokens", "packed", "slots", "bptt")
_ORDER_KEYS = ("seq_ordering", *BUFFER_KEYS, *SCHEDULE_KEYS, POOL_KEY)
_WHY = "'mix' 'examples', which orders the examples itself"


class ExampleMixture(CorpusEngine):
    """Batches the examples of all members together, in the way in which each would batch its own.

    Args:
        hparams: The mixture's hparams, merged with `defaults`.
        defaults: Its default hparams.
        members: The engines of its builders.
        shares: How the members share an epoch.
    """

    corpus: Concatenation

    def __init__(
        self,
        hparams: Section,
        defaults: Mapping[str, Any],
        members: Sequence[CorpusEngine],
        shares: Shares,
    ) -> None:
        _check_members(members)
        self.members = members
        self._own_hparams = hparams
        self._unit = hparams.choice("weigh_by", ("examples", "tokens"))
        first = members[0]
        self._shares = shares
        by_class = _class_planners(members) if hparams["training"] and hparams["shuffle"] else []
        if not by_class:
            members = [member.loaded() for member in members]
        corpus = Concatenation(members)
        self._streams = self._streams_of(by_class or [member.planner for member in members])
        ordering: Ordering = Shuffling(False)
        if hparams["training"]:
            ordering = Blending(self._streams, hparams["shuffle"])
        options = replace(
            first.planner.options, seed=read_seed(hparams), selection=Selection(), ordering=ordering
        )
        if by_class:
            histogram = joined_histogram(
                [each.histogram for each in by_class], all_examples(corpus)
            )
            planner: Planner = HistogramPlanner(corpus, options, histogram)
        else:
            planner = Planner(corpus, options)
        own_values = {key: hparams[key] for key in hparams.values if key not in BATCHING_KEYS}
        if hparams["outputs"] is None and first.delivery.keys:
            own_values["outputs"] = [*first.delivery.keys, BUILDER_ID]
        super().__init__(
            replace(first.hparams, values={**first.hparams.values, **own_values}),
            defaults,
            corpus,
            planner,
            first.transformations,
            first.bucket_by,
        )

    def available(self, layout: Layout) -> dict[str, Output]:
        def owners(block: Block) -> Stacked:
            owner = self.corpus.owners(block.segments.example)
            return block.per_segment(owner.astype(np.int32), -1)

        builder_id = Output(BUILDER_ID, "int32", segment_shape(layout), owners, is_default=True)
        return super().available(layout) | {BUILDER_ID: builder_id}

    def count(self, epoch: int, max_names: int | None) -> Report:
        report = super().count(epoch, max_names)
        given = [stream.total for stream in self._streams]
        if isinstance(self.planner, HistogramPlanner):
            bounds = offsets_of(np.array([len(stream.costs) for stream in self._streams]))
            counts_by_stream = np.split(self.planner.draw(epoch).counts, bounds[1:-1])
            pairs = zip(self._streams, counts_by_stream, strict=True)
            given = [int(stream.costs @ counts) for stream, counts in pairs]
        elif isinstance(blending := self.planner.options.ordering, Blending):
            parts = zip(self._streams, blending.parts(self.seed, epoch), strict=True)
            given = [int(stream.costs[part].sum()) for stream, part in parts]
        epoch_size = sum(stream.per_epoch for stream in self._streams)
        builders = [
            {
                self._unit: amount,
                "share": amount / max(sum(given), 1),
                "asked": float(stream.per_epoch / epoch_size),
                "passes": amount / stream.total,
            }
            for stream, amount in zip(self._streams, given, strict=True)
        ]
        counts = {field.name: getattr(report, field.name) for field in fields(report)}
        counts["route_reason"] = "a mixture of examples"
        return MixedReport(**counts, builders=builders, unit=self._unit)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        whole = mixture_fingerprint(self._own_hparams, self._defaults, self.members)
        return whole | Fingerprint(changed_hparams(self._added_hparams, {}), {})

    def _with_options(self, options: PlanOptions) -> CorpusEngine:
        if self.corpus.is_loaded:
            return super()._with_options(options)
        other = self.copy()
        other.corpus = self.corpus.loaded()
        other._streams = self._streams_of([member.planner for member in other.corpus.engines])
        if isinstance(options.ordering, Blending):
            options = replace(options, ordering=replace(options.ordering, streams=other._streams))
        return other._with_options(options)

    def _streams_of(self, planners: Sequence[Planner]) -> list[Stream]:
        """A stream for each member, of the examples or the classes that its planner has."""
        if self._unit == "tokens" and not self.members[0].bucket_by:
            raise self._own_hparams.error("weigh_by", "needs a dataset whose examples have lengths")
        by = self.members[0].bucket_by if self._unit == "tokens" else None
        costs = [_costs(planner, by) for planner in planners]
        sizes = [planner.examples.total(own) for planner, own in zip(planners, costs, strict=True)]
        if 0 in sizes:
            raise DataError(f"'builders[{sizes.index(0)}]' has no batch; its report() says why")
        epoch_size = self._own_hparams.optional_integer("epoch_size", 1) or sum(sizes)
        shares = self._shares.exact(sizes)
        streams = [
            Stream(
                own,
                share * epoch_size,
                shuffles=member.hparams["shuffle"],
                seed=member.seed if member.has_own_seed else None,
                counts=planner.examples.counts,
            )
            for member, planner, own, share in zip(
                self.members, planners, costs, shares, strict=True
            )
        ]
        in_an_epoch = sum(Fraction(s.size, s.total) * s.per_epoch for s in streams)
        is_listed = streams[0].counts is None
        if is_listed and in_an_epoch > max(MOST_PLANNED, sum(map(len, costs))):
            problem = f"is too large: an epoch may hold {MOST_PLANNED:,} examples"
            raise self._own_hparams.error("epoch_size", problem)
        return streams


def _check_members(members: Sequence[CorpusEngine]) -> None:
    """Refuse members that order their examples in some special way, or that batch differently."""
    for index, member in enumerate(members):
        if isinstance(member.corpus, PortableCorpus) and member.corpus.window is not None:
            raise HParamsError(
                f"With 'mix' 'examples', 'builders[{index}]' cannot be shuffled by windows; set "
                "its 'shard_window' to its number of shards, or mix 'batches'"
            )
        batching = batching_section(member.hparams)
        try:
            member.hparams.refuse_set(_ORDER_KEYS, _WHY)
            replace(batching, defaults=CNTK_DEFAULTS).refuse_set(CNTK_DEFAULTS, _WHY)
            if member.planner.options.orders_chunks:
                member.hparams.refuse_set(["shuffle_chunks"], _WHY)
            if batching["type"] not in _BATCHINGS:
                raise batching.must_be("type", f"one of {list(_BATCHINGS)} with 'mix' 'examples'")
        except HParamsError as error:
            raise HParamsError(f"builders[{index}]: {error}") from None

    if len({member.planner.options.corruption for member in members}) > 1:
        raise HParamsError(
            "With 'mix' 'examples', the builders must agree in 'span_corruption', and then in "
            "their markers and sentinels too. Mix their 'batches' instead."
        )
    first, *others = map(_batching_values, members)
    for index, other in enumerate(others, 1):
        for key, expected in first.items():
            if other[key] != expected:
                raise HParamsError(
                    f"With 'mix' 'examples', the builders share their batches, but '{key}' is "
                    f"{quoted(expected)} in 'builders[0]' and {quoted(other[key])} in "
                    f"'builders[{index}]'. Set it on the mixture."
                )


def _batching_values(member: CorpusEngine) -> dict[str, object]:
    """The member's hparams that all must share, in a form that can be compared."""
    values = {**member.hparams.values, "batching": batching_section(member.hparams).values}
    shared = {key: values.get(key) for key in (*BATCHING_KEYS, "shuffle_chunks")}
    return changed_hparams(shared, {}) | {"length_by": member.bucket_by}


def _class_planners(members: Sequence[CorpusEngine]) -> list[HistogramPlanner]:
    """A planner by histogram for each member, if one has such a planner and all can have one."""
    planners = [member.planner for member in members]
    if not any(isinstance(planner, HistogramPlanner) for planner in planners):
        return []
    for options in (planner.options for planner in planners):
        if not (takes_whole_examples(options) and shuffles_globally(options.ordering)):
            return []
    return [
        each
        if isinstance(each, HistogramPlanner)
        else HistogramPlanner(
            each.corpus, each.options, Histogram.of_loaded(each.corpus, each.options.selection)
        )
        for each in planners
    ]


def _costs(planner: Planner, by: Sequence[str] | None) -> Array:
    """What each example counts towards its share: 1, or its tokens in the longest of `by`.

    One that the batching drops counts nothing. A histogram has a cost for each class.
    """
    is_batched = planner.is_batched()
    if isinstance(planner, HistogramPlanner):
        kept = planner.histogram.kept
        means = [np.rint(kept.steps[name] / kept.counts).astype(np.int64) for name in by or ()]
        return is_batched * np.maximum.reduce([np.ones(len(kept), np.int64), *means])
    item_costs = 1 if by is None else np.maximum(planner.items.longest(by), 1)
    costs = np.zeros(planner.corpus.size, np.int64)
    np.add.at(costs, planner.items.example, is_batched * item_costs)
    costs = costs[planner.examples.example]
    return np.minimum(costs, 1) if by is None else costs
