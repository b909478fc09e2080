"""Show what an epoch holds and leaves out, and which batchings would pad less."""

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.defaults import bucket_defaults, top_level_defaults, top_level_section
from tfseq.cli import common
from tfseq.cli.plot import plot
from tfseq.corpus.join import Corpus
from tfseq.corpus.text import TextColumn
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.counting import count_epoch
from tfseq.errors import DataError, HParamsError
from tfseq.plan.options import read_plan_options
from tfseq.plan.order.shuffling import Shuffling
from tfseq.plan.planner import Planner

EXAMPLES = [
    "tfseq inspect train.yaml",
    "tfseq inspect train.yaml --plot lengths.png",
    "tfseq inspect train.yaml --json | jq .report.dropped",
]

_PERCENTILES = {
    "min": 0,
    "5%": 5,
    "25%": 25,
    "50%": 50,
    "75%": 75,
    "95%": 95,
    "99%": 99,
    "max": 100,
}

_MOST_LISTED = 10

_TOKENS_AT_ONCE = 1 << 22


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("--epoch", type=common.count, default=0, help="counted from 0")
    parser.add_argument(
        "--plot",
        metavar="IMAGE",
        nargs="?",
        const="inspect.png",
        help="draw the lengths and the first batch's layout (default: inspect.png)",
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    data = common.built(arguments)
    result = {"report": data.report(arguments.epoch).todict(), "plot": arguments.plot}
    result |= {"lengths": {}, "unknown_words": {}, "suggestions": []}
    lengths = {}
    if isinstance(route := data.route, CorpusEngine):
        corpus, planner = route.corpus, route.planner
        lengths = {name: own for name, own in planner.examples.lengths.items() if len(own)}
        texts = [column for column in corpus.columns.values() if isinstance(column, TextColumn)]
        result["lengths"] = {name: _percentiles(own) for name, own in lengths.items()}
        result["unknown_words"] = {column.name: _unknown_words(column) for column in texts}
        result["suggestions"] = list(suggestions(corpus, planner, list(route.bucket_by)))
    if arguments.plot is not None:
        if not lengths:
            raise ValueError(
                "--plot needs one corpus on the planned route, with kept examples that have lengths"
            )
        plot(arguments.plot, lengths, planner.plan(arguments.epoch))
    return result


def show(result: dict[str, Any]) -> None:
    report, table = result["report"], common.print_table
    fates = {
        "read": report["examples"],
        "kept": report["kept"],
        **{f"dropped by {reason}": count for reason, count in report["dropped"].items()},
        **{f"cut by {reason}": count for reason, count in report["cut"].items()},
    }
    notes = {
        "left to other epochs": report["in_other_epochs"],
        "over the budget, each alone in a batch": report["oversized"],
        "frames dropped in short batches": report["dropped_frames"],
        **{f"keys of {name} not used": count for name, count in report["unused_keys"].items()},
    }
    table("Examples", ("", ""), [*fates.items(), *(note for note in notes.items() if note[1])])
    skipped = list(report["skipped"].items())
    title = (
        "Skipped"
        if len(skipped) <= _MOST_LISTED
        else f"Skipped (--json lists all {len(skipped):,})"
    )
    table(title, ("where", "why"), skipped[:_MOST_LISTED])
    table(
        f"Epoch {report['epoch']}: {report['batches']:,} batches, {report['distinct_shapes']:,} "
        f"shapes, {report['route']} route ({report['route_reason']})",
        ("key", "shape"),
        [(key, list(shape)) for key, shape in report["shapes"].items()],
    )
    table(
        "Steps",
        ("dataset", "steps", "unknown", "padding"),
        [(n, c["tokens"], c["unknown_rate"], c["padding"]) for n, c in report["datasets"].items()],
    )
    lengths = [(name, *own.values()) for name, own in result["lengths"].items()]
    table("Lengths of kept examples, with markers", ("dataset", *_PERCENTILES), lengths)
    for name, words in result["unknown_words"].items():
        table(f"Commonest unknown words{name and ' of '}{name}", ("word", "count"), words.items())
    table(
        "Suggested batchings",
        ("padding", "batches", "shapes", "hparams"),
        [
            (own["padding"], own["batches"], own["shapes"], json.dumps(own["hparams"]))
            for own in result["suggestions"]
        ],
    )
    table("Plot", [""], [[result["plot"]]] * bool(result["plot"]))


def _percentiles(lengths: Array) -> dict[str, int]:
    values = np.percentile(lengths, list(_PERCENTILES.values()), method="nearest")
    return dict(zip(_PERCENTILES, map(int, values), strict=True))


def _unknown_words(column: TextColumn) -> dict[str, int]:
    counts = np.zeros(len(column.words), np.int64)
    for first in range(0, len(column.ids.values), _TOKENS_AT_ONCE):
        codes, ids = (
            own.values[first : first + _TOKENS_AT_ONCE] for own in (column.codes, column.ids)
        )
        counts += np.bincount(codes[ids == column.unknown_id], minlength=len(counts))
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(counts))]
    return {column.words[code].as_py().decode(): int(counts[code]) for code in commonest}


_BUCKETS, _SHAPES = 8, 16


def suggestions(corpus: Corpus, planner: Planner, by: list[str]) -> Iterator[dict[str, Any]]:
    """Hparams for batches of about the present size. `by` names the datasets that pick a bucket."""
    if not (by and len(planner.items) and len(planner.plan(0)) and planner.layout.has_time_axis):
        return
    sources = [column.source for column in corpus.columns.values()]
    for hparams in _candidates(planner, by):
        top = top_level_section(top_level_defaults("") | bucket_defaults() | hparams)
        with suppress(HParamsError, DataError):  # such a batching does not take this corpus
            batching = read_plan_options(top, sources, by).batching
            steps = planner.options.for_evaluation(Shuffling(True), batching)
            report = count_epoch(corpus, Planner(corpus, replace(steps, seed=0)), [], "", 0)
            figures = {"batches": report.batches, "shapes": report.distinct_shapes}
            yield {"hparams": hparams, "padding": report.padding, **figures}


def _candidates(planner: Planner, by: list[str]) -> Iterator[dict[str, Any]]:
    items, batches = planner.items, len(planner.plan(0)) * planner.schedule.parts
    longest, rows = _power_of_two(items.longest().max()), -(-len(items) // batches)
    budget = max(_power_of_two(items.longest().sum() // batches), longest)
    shares = np.arange(1, _BUCKETS) / _BUCKETS
    boundaries = np.unique(np.quantile(items.longest(by), shares).astype(int) + 1)
    yield {"batch_size": rows, "bucket_boundaries": boundaries.tolist()}
    yield {"batching": {"type": "tokens", "max_tokens": budget}}
    yield {"batching": {"type": "tokens", "max_tokens": budget, "num_shapes": _SHAPES}}
    if not (planner.chunks or planner.options.context):
        yield {"batch_size": budget // longest, "batching": {"type": "packed", "length": longest}}


def _power_of_two(least: Any) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()
