"""The table of batchings: each one's options, and what it can be combined with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfseq.corpus.columns import Kind as Kind
from tfseq.corpus.columns import Source
from tfseq.errors import HParamsError, bad_line, quoted
from tfseq.hparams.section import Section, read_by_dataset
from tfseq.io.files import find_files
from tfseq.io.lists import ShapeTable, read_shapes
from tfseq.plan.batching.espnet import DIRECTIONS, Sampler
from tfseq.plan.batching.examples import read_buckets
from tfseq.plan.batching.frames import Frames
from tfseq.plan.batching.lanes import Lanes
from tfseq.plan.batching.packed import Packing
from tfseq.plan.batching.slots import SlotCounts, Slots
from tfseq.plan.batching.tokens import TokenBudget
from tfseq.plan.interfaces import (
    BUCKET_KEYS,
    CHUNK_KEYS,
    CUTTABLE,
    POOL_KEY,
    REST_KEY,
    BatchingOptions,
    BatchingType,
    Given,
    refuse_uncuttable,
)


def _examples(given: Given) -> BatchingOptions:
    return replace(read_buckets(given.top, given.bucket_by), pads=given.own["pad_buckets"])


def _tokens(given: Given) -> BatchingOptions:
    own, keeps_order = given.own, given.top["seq_ordering"] is not None
    budget = TokenBudget(
        limits=read_by_dataset(own, "max_tokens", given.measured, minimum=1, complete=False),
        max_rows=own.optional_integer("max_rows", 1),
        rows_multiple=own.integer("rows_multiple", 1),
        length_multiple=own.integer("length_multiple", 1),
        num_shapes=own.optional_integer("num_shapes", 1),
        oversized=own.choice("oversized", ("alone", "drop", "error")),
        keeps_order=keeps_order,
    )
    if keeps_order and budget.num_shapes:
        raise own.error("num_shapes", "cannot be combined with 'seq_ordering'")
    if budget.max_rows is not None and budget.max_rows < budget.rows_multiple:
        raise own.must_be("max_rows", f"at least {own.name('rows_multiple')}")
    return budget


def _packed(given: Given) -> BatchingOptions:
    own = given.own
    oversized = own.choice("oversized", ("error", "drop"))
    if own["split"]:
        given.top.refuse_set(CHUNK_KEYS, own.name("split"))
        return Lanes(SlotCounts((given.rows,)), own.integer("length", 1), False, given.keeps_rest)
    given.top.refuse_set(["seq_ordering"], f"{own.name('type')} 'packed' without 'split'")
    lengths = read_by_dataset(own, "length", given.measured, minimum=1)
    return Packing(given.rows, lengths, given.keeps_rest, oversized)


def _frames(given: Given) -> BatchingOptions:
    sizes = (given.own.optional_integer(key, 1) for key in ("epoch_size", "randomization_window"))
    return Frames(given.rows, given.keeps_rest, *sizes)


def _slot_counts(given: Given) -> SlotCounts:
    if given.own["slots_per_epoch"] is None:
        return SlotCounts((given.rows,))
    given.top.refuse_set(["batch_size"], given.own.name("slots_per_epoch"))
    if not (counts := given.own.integers("slots_per_epoch", 1)):
        raise given.own.must_be("slots_per_epoch", "a non-empty list")
    return SlotCounts(tuple(counts))


def _slots(given: Given) -> BatchingOptions:
    return Slots(_slot_counts(given), given.own.optional_integer("length", 1) or 0)


def _bptt(given: Given) -> BatchingOptions:
    return Lanes(_slot_counts(given), given.own.integer("length", 1), is_bptt=True)


def _espnet(kind: str, given: Given) -> BatchingOptions:
    own = given.own
    options: dict[str, Any] = {k: own.choice(k, DIRECTIONS) for k in _SORTS if k in own.values}
    if "min_batch_size" in own.values:
        options["min_batch_size"] = own.integer("min_batch_size", 1)
    options["padding"] = own.values.get("padding", True)
    shapes = _shape_tables(given, kind)
    inputs = len(shapes or given.measured)
    if not inputs and kind != "unsorted":
        raise own.error("type", f"needs {own.name('shape_files')} or a dataset that has lengths")
    if kind == "folded":
        options["fold_lengths"] = own.integers("fold_lengths", 1)
        if len(options["fold_lengths"]) != inputs:
            raise own.must_be(
                "fold_lengths", f"{inputs} numbers, one for each shape file or dataset"
            )
    size = own.integer("batch_bins", 1) if "batch_bins" in own.values else given.rows
    return Sampler(kind, size, not given.keeps_rest, shapes=shapes, **options)


def _shape_tables(given: Given, kind: str) -> list[ShapeTable]:
    if given.own["shape_files"] is None:
        return []
    given.top.refuse_set(CHUNK_KEYS, given.own.name("shape_files"))
    files = find_files(given.own.paths("shape_files"))
    first, *others = map(read_shapes, files[: 1 if kind.endswith("sorted") else None])
    for table in (first, *others) if kind == "numel" and given.own["padding"] else ():
        if table.first_odd_line:
            problem = (
                f"with {given.own.name('padding')}, all axes but the first must be as on line 1"
            )
            raise bad_line(table.file.path, table.first_odd_line, problem)
    return [first, *(table.in_order_of(first) for table in others)]


_CNTK = {"epoch_size": None, "randomization_window": None}

_IN_SLOTS = _CNTK | {"length": None, "slots_per_epoch": None}

_SORTS = {"sort_in_batch": "descending", "sort_batch": "ascending"}

_BINS = _SORTS | {"batch_bins": None, "min_batch_size": 1, "padding": True}

_ESPNET: dict[str, dict[str, Any]] = {
    "unsorted": {},
    "sorted": _SORTS,
    "folded": _SORTS | {"fold_lengths": None, "min_batch_size": 1},
    "length": _BINS,
    "numel": _BINS,
}


BATCHINGS = {
    "examples": BatchingType(_examples, {"pad_buckets": False}, needs_lengths=False),
    "tokens": BatchingType(
        _tokens,
        {
            "max_tokens": None,
            "max_rows": None,
            "rows_multiple": 1,
            "length_multiple": 1,
            "num_shapes": None,
            "oversized": "alone",
        },
        (*BUCKET_KEYS, "batch_size", REST_KEY),
    ),
    "packed": BatchingType(
        _packed,
        {"length": None, "split": False, "oversized": "error"},
        (*BUCKET_KEYS, POOL_KEY),
        CUTTABLE,
    ),
    "frames": BatchingType(_frames, _CNTK, (*BUCKET_KEYS, *CHUNK_KEYS, POOL_KEY), CUTTABLE),
    "slots": BatchingType(
        _slots, _IN_SLOTS, (*BUCKET_KEYS, *CHUNK_KEYS, POOL_KEY, REST_KEY), CUTTABLE
    ),
    "bptt": BatchingType(
        _bptt, _IN_SLOTS, (*BUCKET_KEYS, *CHUNK_KEYS, POOL_KEY, REST_KEY), CUTTABLE
    ),
    **{
        f"espnet_{kind}": BatchingType(
            partial(_espnet, kind),
            own | {"shape_files": None},
            (*BUCKET_KEYS, "seq_ordering", *["batch_size"] * ("batch_bins" in own)),
            needs_lengths=False,
        )
        for kind, own in _ESPNET.items()
    },
}


def batching_section(top: Section) -> Section:
    """The `batching` dict, laid over the defaults of its type."""
    if not isinstance(top["batching"], Mapping):
        raise top.must_be("batching", "a dict such as {'type': 'tokens', 'max_tokens': 4096}")
    given = Section({"type": "examples", **top["batching"]}, "batching")
    name = given.choice("type", BATCHINGS)
    for key in given.values:
        owners = [other for other, entry in BATCHINGS.items() if key in entry.defaults]
        if owners and name not in owners:
            wanted = " or ".join(map(quoted, owners))
            raise given.error(key, f"needs 'batching.type' to be {wanted}, not '{name}'")
    return top.child("batching", {"type": name, **BATCHINGS[name].defaults})


def read_batching(
    top: Section, sources: Sequence[Source], bucket_by: Sequence[str]
) -> BatchingOptions:
    """The batching step."""
    own = batching_section(top)
    entry, name = BATCHINGS[own["type"]], f"{own.name('type')} '{own['type']}'"
    top.refuse_set(entry.refuses, name)
    if entry.kinds == CUTTABLE:
        only_joins = own["type"] in ("packed", "slots") and not own.values.get("split")
        refuse_uncuttable(sources, name, only_joins)
    measured = [source.name for source in sources if source.has_lengths]
    if entry.needs_lengths and not measured:
        raise HParamsError(f"Hparam {name} needs a dataset whose examples have lengths")
    return entry.read(Given(top, own, measured, bucket_by))
