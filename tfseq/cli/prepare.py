"""Read and check the files now, so that training starts at once.

Datasets of 8 MB and more are kept in the user's cache folder; with the hparam cache_dir, all are
kept there. An interrupted run goes on where it stopped. Without --split, all splits are prepared.
"""

import argparse
import time

from tfseq.builders.base import Builder
from tfseq.cli import common

EXAMPLES = ["tfseq prepare train.yaml", "tfseq prepare task.yaml --split val"]

_SIZES = ("examples", "batches")

add_arguments = common.add_hparams


def run(arguments: argparse.Namespace) -> common.Json:
    began = time.monotonic()
    splits = {name: _sizes(data) for name, data in common.splits_of(arguments).items()}
    if splits:
        result = {key: sum(sizes[key] for sizes in splits.values()) for key in _SIZES}
    else:
        result = _sizes(common.builder_of(arguments))
    return result | {"splits": splits, "seconds": round(time.monotonic() - began, 1)}


def show(result: common.Json) -> None:
    rows = [(name, *sizes.values()) for name, sizes in result["splits"].items()]
    common.print_table("Splits", ("split", *_SIZES), rows)
    print("{examples:,} examples in {batches:,} batches, ready after {seconds} s".format(**result))


def _sizes(data: Builder) -> common.Json:
    return {"examples": data.dataset_size(), "batches": data.num_batches()}
