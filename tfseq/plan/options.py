"""From the top-level hparams to plan steps."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfseq.corpus.columns import Kind, Source
from tfseq.hparams.section import Section, is_integer, read_by_dataset
from tfseq.plan.batching import batching_section, read_batching
from tfseq.plan.batching.frames import Frames
from tfseq.plan.chunking import Chunking, Context, reference_key
from tfseq.plan.interfaces import Ordering, refuse_uncuttable
from tfseq.plan.order.seq_ordering import FORMS, SeqOrdering
from tfseq.plan.order.shuffling import read_shuffling
from tfseq.plan.order.windowing import WindowedShuffling
from tfseq.plan.planner import PlanOptions
from tfseq.plan.schedule import Schedule
from tfseq.plan.selection import read_selection

_TEXAR_SHUFFLES = ("shuffle_buffer_size", "shard_and_shuffle")

_POOLS = "shuffle_frames_of_nseqs"


def read_plan_options(
    top: Section, sources: Sequence[Source], bucket_by: Sequence[str]
) -> PlanOptions:
    """Every step, checked before any file is read."""
    measured = [source.name for source in sources if source.has_lengths]
    batching, own = read_batching(top, sources, bucket_by), batching_section(top)
    is_off = top["chunking"] in (None, 0, {}) or re.fullmatch(r"0(:\d+)?", str(top["chunking"]))
    cutters = [] if is_off else ["chunking"]
    for key in cutters + [key for key in ("chunk_context", _POOLS) if top.is_set(key)]:
        cut = [s for s in sources if s.has_lengths or s.kind is Kind.BUNDLE or key == _POOLS]
        refuse_uncuttable(cut, f"'{key}'")
        if not measured:
            raise top.error(key, "needs a dataset whose examples have lengths")
    if is_off and top.is_set("min_chunk_size"):
        raise top.error("min_chunk_size", "needs 'chunking'")
    ordering = _ordering(top, own, ("data",) if "data" in measured else tuple(bucket_by))
    chunking = None if is_off else _chunking(top, measured)
    if pooled := top.integer(_POOLS, 0):
        top.refuse_set(["chunk_context"], f"'{_POOLS}'")
        if not ordering.is_permutation:
            raise top.error(_POOLS, "cannot be combined with 'seq_ordering' 'random_sample'")
        if chunking and len({(chunking.sizes[n], chunking.steps[n]) for n in measured}) > 1:
            raise top.error(_POOLS, "cannot be combined with 'chunking' that differs by dataset")
    return PlanOptions(
        read_seed(top),
        read_selection(top, measured),
        ordering,
        batching,
        chunking,
        _context(top, measured),
        _schedule(top, own, ordering, cuts_frames=isinstance(batching, Frames)),
        pooled,
    )


def _ordering(top: Section, batching: Section, by: tuple[str, ...]) -> Ordering:
    if batching.values.get("randomization_window") is not None:
        name = batching.name("randomization_window")
        top.refuse_set((*_TEXAR_SHUFFLES, "shuffle", "seq_ordering"), name)
        return WindowedShuffling(
            batching.integer("randomization_window", 1), batching["type"] != "frames"
        )
    if (text := top.optional_text("seq_ordering")) is None:
        return _shuffling(top, batching)
    top.refuse_set(_TEXAR_SHUFFLES, "'seq_ordering'")
    if (ordering := SeqOrdering.parse(text, by)) is None:
        raise top.must_be("seq_ordering", FORMS)
    if ordering.needs_lengths and not by:
        raise top.error("seq_ordering", "needs a dataset whose examples have lengths")
    return ordering


def _shuffling(top: Section, batching: Section) -> Ordering:
    name = f"'batching.type' '{batching['type']}'"
    if batching["type"] in ("examples", "slots", "bptt") or batching.values.get("split"):
        return read_shuffling(top)
    if batching["type"] not in ("tokens", "packed"):
        top.refuse_set(_TEXAR_SHUFFLES, f"{name}, which mixes globally")
    top.refuse_set(["shard_and_shuffle"], f"{name}, whose windows come in random order anyway")
    if top.is_set("shuffle_buffer_size"):
        top.refuse_set(
            ("partition_epoch", "repeat_epoch", _POOLS), f"'shuffle_buffer_size' and {name}"
        )
    return replace(read_shuffling(top), closed_windows=True)


def _schedule(top: Section, batching: Section, ordering: Ordering, cuts_frames: bool) -> Schedule:
    parts, repeats = (top.optional_integer(k, 0) or 1 for k in ("partition_epoch", "repeat_epoch"))
    if parts > 1 and repeats > 1:
        raise top.error("partition_epoch", "cannot be combined with 'repeat_epoch'")
    if batching.values.get("epoch_size") is None:
        return Schedule(parts, repeats)
    top.refuse_set(("partition_epoch", "repeat_epoch"), batching.name("epoch_size"))
    if not ordering.is_permutation:
        raise batching.error("epoch_size", "cannot be combined with 'seq_ordering' 'random_sample'")
    return Schedule(frames=batching.integer("epoch_size", 1), whole_sweeps=cuts_frames)


def _chunking(top: Section, names: Sequence[str]) -> Chunking:
    given: Any = top["chunking"]
    if isinstance(given, str) and re.fullmatch(r"[0-9]+(:[0-9]+)?", given):
        given = [int(part) for part in given.split(":")]
    size, step, *surplus = (
        [*given, None] if isinstance(given, list | tuple) and given else [given, None]
    )
    step = size if step is None or (is_integer(step, 0) and step == 0) else step
    are_dicts = isinstance(size, Mapping), isinstance(step, Mapping)
    if surplus[1:] or isinstance(size, str) or any(are_dicts) != all(are_dicts):
        raise top.must_be("chunking", 'like 10, "10:5", [10, 5], or one or two dicts by dataset')
    if all(are_dicts) and set(size or ()) != set(step or ()):
        raise top.error("chunking", "must name the same datasets in its sizes and its steps")
    sizes, steps = (
        read_by_dataset(Section({"chunking": value}), "chunking", names, least, ignores_others=True)
        for value, least in ((size, 1), (step, 0))
    )
    if not any(steps.values()):
        raise top.error("chunking", "needs a step above 0")
    if isinstance(top["min_chunk_size"], Mapping):
        least = read_by_dataset(top, "min_chunk_size", names, 0, ignores_others=True)
        return Chunking(sizes, steps, least)
    return Chunking(sizes, steps, top.optional_integer("min_chunk_size", 0) or 0)


def _context(top: Section, names: Sequence[str]) -> Context:
    def by_dataset(value: Any) -> dict[str, int]:
        value = (
            value if isinstance(value, Mapping) else {reference_key(dict.fromkeys(names)): value}
        )
        section = Section({"chunk_context": value})
        return read_by_dataset(section, "chunk_context", names, 0, complete=False) if value else {}

    given = top["chunk_context"]
    if given is None:
        return {}
    if isinstance(given, list | tuple) and len(given) == 2:
        left, right = map(by_dataset, given)
        return {name: (left.get(name, 0), right.get(name, 0)) for name in left | right}
    return {name: (max(width - 1, 0) // 2, width // 2) for name, width in by_dataset(given).items()}


def read_seed(top: Section) -> int:
    """The seed, or a fresh one that lasts as long as the builder."""
    seed = top.optional_integer("seed", -(2**63))
    return secrets.randbits(64) if seed is None else seed % 2**64
