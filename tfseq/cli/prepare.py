"""Read and check the files now, so that training starts at once.

Datasets of 8 MB and more are kept in the user's cache folder; with the hparam cache_dir, all are
kept there. An interrupted run goes on where it stopped.
"""

import argparse
import time

from tfseq.cli import common

EXAMPLES = ["tfseq prepare train.yaml"]

add_arguments = common.add_hparams


def run(arguments: argparse.Namespace) -> common.Json:
    began = time.monotonic()
    data = common.builder_of(arguments)
    sizes = {"examples": data.dataset_size(), "batches": data.num_batches()}
    return sizes | {"seconds": round(time.monotonic() - began, 1)}


def show(result: common.Json) -> None:
    print("{examples:,} examples in {batches:,} batches, ready after {seconds} s".format(**result))
