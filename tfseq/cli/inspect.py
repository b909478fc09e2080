"""Show what an epoch holds and leaves out, and which batchings would pad less.

A file with splits gets all of them side by side, and then train in detail. --split shows just one.
"""

import argparse
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.defaults import bucket_defaults, top_level_defaults, top_level_section
from tfseq.cli import common
from tfseq.cli.common import Json, print_table
from tfseq.cli.plot import plot
from tfseq.cli.splits import compare_splits, show_splits
from tfseq.corpus.portable import PortableCorpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.counting import count_epoch
from tfseq.engine.report import NAMES_BY_DEFAULT, duration_text
from tfseq.engine.splits import TRAIN
from tfseq.errors import DataError, HParamsError
from tfseq.plan.options import read_plan_options
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner
from tfseq.sources.text.source import TextSource
from tfseq.tf.transformations import read_batch_transformations
from tfseq.warning_log import collecting

EXAMPLES = [
    "tfseq inspect train.yaml",
    "tfseq inspect task.yaml --split val --plot lengths.png",
    "tfseq inspect train.yaml --json | jq .report.dropped",
]

_PERCENTILES = {"min": 0} | {f"{share}%": share for share in (5, 25, 50, 75, 95, 99)} | {"max": 100}

_MOST_LISTED = 10  # of the unknown words, and of the skipped examples

_TOKENS_AT_ONCE = 1 << 22  # bounds the memory needed to count unknown words

# With the keys for buckets, these are the hparams that a suggestion takes the place of.
_BATCHING_KEYS = ("batching", "batch_size", "allow_smaller_final_batch")

_SUGGESTED_BUCKETS = 8
_SUGGESTED_SHAPES = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("--epoch", type=common.count, default=0, help="counted from 0")
    parser.add_argument(
        "--all-names", action="store_true", help="name every dropped, cut or skipped example"
    )
    parser.add_argument(
        "--plot",
        metavar="IMAGE",
        nargs="?",
        const="inspect.png",
        help="draw the lengths and the first batch's layout (default: inspect.png)",
    )


def run(arguments: argparse.Namespace) -> Json:
    splits = common.splits_of(arguments)
    data = splits[TRAIN] if splits else common.builder_of(arguments)
    report = data.report(arguments.epoch, None if arguments.all_names else NAMES_BY_DEFAULT)
    result: Json = {"report": report.todict(), "plot": arguments.plot}
    result |= {"all_names": arguments.all_names, "splits": compare_splits(splits, arguments.epoch)}
    result |= {"lengths": {}, "seconds": {}, "unknown_words": {}, "suggestions": []}
    lengths_by_name = {}
    engine = data.route
    if isinstance(engine, CorpusEngine):  # a mixture or a streamed builder has only its report
        engine = engine.loaded()
        planner = engine.planner
        # Span corruption gives each side its markers, and its length, only in the items.
        kept = planner.items if planner.options.corruption else planner.examples
        for name, lengths in kept.lengths.items():
            if len(lengths):
                lengths_by_name[name] = lengths
                result["lengths"][name] = _percentiles(lengths)
                if (column := engine.corpus.columns.get(name)) and (
                    rate := column.steps_per_second
                ):
                    steps = result["lengths"][name]
                    result["seconds"][name] = {key: n / rate for key, n in steps.items()}
        for column in engine.corpus.columns.values():
            # A tokenizer does not say which text its unknown token stands for.
            if isinstance(column, TextColumn) and not _has_tokenizer(column):
                is_stored = isinstance(engine.corpus, PortableCorpus)
                count = _count_unknown_in_shards if is_stored else _count_unknown_words
                counts = count(column, engine.corpus.is_member)
                result["unknown_words"][column.name] = _commonest_words(column, counts)
        with collecting(passes_on=False):  # these would be about hparams that the file lacks
            result["suggestions"] = list(_suggestions(engine))
    if arguments.plot is not None:
        if not (isinstance(engine, CorpusEngine) and lengths_by_name):
            raise ValueError(
                "--plot needs one corpus on the planned route, with kept examples that have lengths"
            )
        plot(arguments.plot, lengths_by_name, engine.planner.plan(arguments.epoch))
    return result


def show(result: Json) -> None:
    # The report's warnings are not repeated: each went to standard error when it arose.
    show_splits(result["splits"])
    _show_examples(result["report"], "Examples of train" if result["splits"] else "Examples")
    _show_names(result["report"], result["all_names"])
    _show_batches(result["report"])
    _show_builders(result["report"])
    lengths = [(name, *values.values()) for name, values in result["lengths"].items()]
    print_table("Lengths of kept examples, with markers", ("dataset", *_PERCENTILES), lengths)
    seconds = [
        (name, *(f"{value:,.2f}" for value in values.values()))
        for name, values in result["seconds"].items()
    ]
    print_table("The same in seconds", ("dataset", *_PERCENTILES), seconds)
    for name, words in result["unknown_words"].items():
        title = f"Commonest unknown words of {name}" if name else "Commonest unknown words"
        print_table(title, ("word", "count"), words.items())
    suggestions = [
        (each["padding"], each["batches"], each["shapes"], json.dumps(each["hparams"]))
        for each in result["suggestions"]
    ]
    print_table("Suggested batchings", ("padding", "batches", "shapes", "hparams"), suggestions)
    if result["plot"]:
        print_table("Plot", [""], [[result["plot"]]])


def _show_examples(report: Json, title: str) -> None:
    rows = [("read", report["examples"]), ("kept", report["kept"])]
    for fate in ("dropped", "cut"):
        rows += [(f"{fate} by {reason}", count) for reason, count in report[fate].items()]
    notes = {
        "left to other epochs": report["in_other_epochs"],
        "over the budget, each alone in a batch": report["oversized"],
        "frames dropped in short batches": report["dropped_frames"],
        **{f"keys of {name} not used": count for name, count in report["unused_keys"].items()},
    }
    rows += [(note, count) for note, count in notes.items() if count]
    if report["hours_kept"] is None:
        print_table(title, ("", ""), rows)
        return
    hours = {f"dropped by {reason}": each for reason, each in report["hours_dropped"].items()}
    hours["kept"] = report["hours_kept"]
    durations = {label: duration_text(each) for label, each in hours.items()}
    print_table(title, ("", "", ""), [(label, n, durations.get(label)) for label, n in rows])


def _show_names(report: Json, shows_all: bool) -> None:
    for fate in ("dropped", "cut"):
        by_reason = report[f"{fate}_names"]
        named = [(name, reason) for reason, names in by_reason.items() for name in names]
        hint = _hint_of_more(len(named), sum(report[fate].get(reason, 0) for reason in by_reason))
        print_table(f"{fate.capitalize()}{hint}", ("example", "by"), named)
    skipped = list(report["skipped"].items())
    shown = skipped if shows_all else skipped[:_MOST_LISTED]
    print_table(f"Skipped{_hint_of_more(len(shown), len(skipped))}", ("where", "why"), shown)


def _hint_of_more(shown: int, total: int) -> str:
    return f" (--all-names lists all {total:,})" if shown < total else ""


def _show_batches(report: Json) -> None:
    print_table(
        f"Epoch {report['epoch']}: {report['batches']:,} batches, {report['distinct_shapes']:,} "
        f"shapes, {report['route']} route ({report['route_reason']})",
        ("key", "shape"),
        [(key, list(shape)) for key, shape in report["shapes"].items()],
    )
    steps = [
        (name, counts["tokens"], counts["unknown_rate"], counts["padding"])
        for name, counts in report["datasets"].items()
    ]
    print_table("Steps", ("dataset", "steps", "unknown", "padding"), steps)


def _show_builders(report: Json) -> None:
    """Print what each builder of a mixture gives to the epoch."""
    unit = report.get("unit", "")
    rows = [
        (f"builders[{index}]", each[unit], each["share"], each["asked"], f"{each['passes']:.2f}")
        for index, each in enumerate(report.get("builders", ()))
    ]
    print_table("Mixture", ("builder", unit, "share", "asked", "passes"), rows)


def _percentiles(lengths: Array) -> dict[str, int]:
    values = np.percentile(lengths, list(_PERCENTILES.values()), method="nearest")
    return dict(zip(_PERCENTILES, map(int, values), strict=True))


def _has_tokenizer(column: TextColumn) -> bool:
    return isinstance(column.source, TextSource) and column.source.vocab.tokenizer is not None


def _count_unknown_words(column: TextColumn, is_member: Array) -> Array:
    """By its code, how often each word that the vocabulary lacks occurs in the members."""
    counts = np.zeros(len(column.words), np.int64)
    firsts = np.arange(column.size) if column.utterances is None else column.utterances.firsts
    starts = column.ids.offsets[firsts]
    examples = np.lexsort((column.ids.lengths[firsts], starts))  # as they are stored
    starts, is_member = starts[examples], is_member[examples]
    for first in range(0, len(column.ids.values), _TOKENS_AT_ONCE):
        part = slice(first, first + _TOKENS_AT_ONCE)
        unknown = first + np.flatnonzero(column.ids.values[part] == column.unknown_id)
        own = unknown[is_member[np.searchsorted(starts, unknown, "right") - 1]]
        counts += np.bincount(column.codes.values[own], minlength=len(counts))
    return counts


def _count_unknown_in_shards(column: TextColumn, is_member: Array) -> Array:
    """The same for a text that can only be read by range."""
    counts = np.zeros(len(column.words), np.int64)
    members, ids = np.flatnonzero(is_member), column.ids
    steps = ids.lengths[members] - (ids.first is not None) - (ids.last is not None)
    bounds = np.flatnonzero(np.diff(np.cumsum(steps) // _TOKENS_AT_ONCE)) + 1
    for examples, lengths in zip(np.split(members, bounds), np.split(steps, bounds), strict=True):
        ranges = (examples, np.zeros_like(examples), lengths)
        (values, _), (codes, _) = ids.ranges(*ranges), column.codes.ranges(*ranges)
        counts += np.bincount(codes[values == column.unknown_id], minlength=len(counts))
    return counts


def _commonest_words(column: TextColumn, counts: Array) -> dict[str, int]:
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(counts))]
    return {column.words[code].as_py().decode(): int(counts[code]) for code in commonest}


def _suggestions(engine: CorpusEngine) -> Iterator[Json]:
    """Other batchings, each with the padding and the counts that a shuffled epoch of it has."""
    corpus, planner, bucket_by = engine.corpus, engine.planner, list(engine.bucket_by)
    if not (bucket_by and len(planner.items) and len(planner.plan(0))):
        return
    if not planner.layout.has_time_axis:  # batches of frames have no padding to save
        return
    if planner.options.corruption:  # there the batching also says what is corrupted as one
        return
    defaults = top_level_defaults("")
    unbatched = {**engine.hparams.values, **bucket_defaults()}
    unbatched |= {key: defaults[key] for key in _BATCHING_KEYS}
    for hparams in _candidates(planner, bucket_by, corpus.columns[bucket_by[0]].steps_per_second):
        if not hparams.keys() <= engine.hparams.values.keys():  # this builder has no buckets
            continue
        section = top_level_section(unbatched | hparams)
        with suppress(HParamsError, DataError):  # the corpus or another hparam rules it out
            read_batch_transformations(section, engine.sources)
            batching = read_plan_options(section, engine.sources, bucket_by).batching
            batching = batching.for_corpus(corpus)
            options = planner.options.for_evaluation(Shuffling(True), batching)
            report = count_epoch(corpus, Planner(corpus, replace(options, seed=0)), [], "", 0)
            counts = {"batches": report.batches, "shapes": report.distinct_shapes}
            yield {"hparams": hparams, "padding": report.padding, **counts}


def _candidates(planner: Planner, bucket_by: list[str], rate: float | None) -> Iterator[Json]:
    """The hparams of batchings whose batches have about the present size.

    With a `rate`, the steps in a second, budgets are in seconds.
    """
    lengths = planner.items.longest()
    batch_count = len(planner.plan(0)) * planner.schedule.parts
    rows = -(-len(planner.items) // batch_count)
    width = _next_power_of_two(int(lengths.max()))
    budget = max(_next_power_of_two(int(lengths.sum()) // batch_count), width)
    shares = np.arange(1, _SUGGESTED_BUCKETS) / _SUGGESTED_BUCKETS
    boundaries = np.unique(np.quantile(planner.items.longest(bucket_by), shares).astype(int) + 1)
    yield {"batch_size": rows, "bucket_boundaries": boundaries.tolist()}
    tokens: Json = {"type": "tokens", "max_tokens": budget}
    if rate:
        tokens = {"type": "tokens", "max_seconds": math.ceil(budget / rate)}
    yield {"batching": tokens}
    yield {"batching": tokens | {"num_shapes": _SUGGESTED_SHAPES}}
    if not (planner.chunks or planner.options.context):
        yield {"batch_size": budget // width, "batching": {"type": "packed", "length": width}}


def _next_power_of_two(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()
