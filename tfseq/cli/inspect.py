"""Show what an epoch holds and leaves out, and which batchings would pad less."""

import argparse
import json
from typing import Any

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.planned_route import PlannedRoute
from tfseq.cli import common
from tfseq.cli.plot import plot
from tfseq.cli.suggestions import suggestions
from tfseq.corpus.text import TextColumn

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
    if isinstance(route := data._route, PlannedRoute):
        corpus, planner = route._corpus, route._planner
        lengths = {name: own for name, own in planner.examples.lengths.items() if len(own)}
        texts = [column for column in corpus.columns.values() if isinstance(column, TextColumn)]
        result["lengths"] = {name: _percentiles(own) for name, own in lengths.items()}
        result["unknown_words"] = {column.name: _unknown_words(column) for column in texts}
        result["suggestions"] = list(suggestions(corpus, planner, data._bucket_by()))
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
        counts += np.bincount(codes[ids == column.source.vocab.unk_token_id], minlength=len(counts))
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(counts))]
    return {column.words[code].as_py().decode(): int(counts[code]) for code in commonest}
