"""Read and check the files now, so that training starts at once.

Datasets of 8 MB and more are kept in the user's cache folder; with the hparam cache_dir, all are
kept there. With --output, it writes a portable corpus instead, which the hparam corpus opens
anywhere. An interrupted run goes on where it stopped. Without --split, all splits are prepared.
"""

import argparse
import time

from tfseq.builders.base import Builder
from tfseq.builders.hparams_files import naming_file
from tfseq.cli import common, running
from tfseq.preparing.corpus import CorpusJob
from tfseq.preparing.work import Folder

EXAMPLES = [
    "tfseq prepare train.yaml",
    "tfseq prepare task.yaml --split val",
    "tfseq prepare train.yaml --output corpus",
    "tfseq prepare train.yaml --output corpus --shard 0/8",
    "tfseq prepare train.yaml --output corpus --finish",
]

_SIZES = ("examples", "batches")
_CORPUS_KEYS = ("folder", "examples", "shards", "bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("--output", metavar="DIR", help="the folder or URL of a portable corpus")
    parser.add_argument(
        "--force", action="store_true", help="replace a corpus of other files or hparams"
    )
    running.add_arguments(parser, "with --output")


def run(arguments: argparse.Namespace) -> common.Json:
    began = time.monotonic()
    result = _fill_cache(arguments) if arguments.output is None else _write_corpus(arguments)
    return result | {"seconds": round(time.monotonic() - began, 1)}


def show(result: common.Json) -> None:
    if "splits" in result:
        rows = [(name, *sizes.values()) for name, sizes in result["splits"].items()]
        common.print_table("Splits", ("split", *_SIZES), rows)
        line = "{examples:,} examples in {batches:,} batches, ready after {seconds} s"
    elif result["finished"]:
        corpora = [[corpus[key] for key in _CORPUS_KEYS] for corpus in result["corpora"]]
        common.print_table("Prepared", _CORPUS_KEYS, corpora)
        line = "Ready after {seconds} s"
    else:
        line = "Shards made: {made:,}, in {seconds} s. Once all shares have ended, run --finish."
    print(line.format(**result))


def _write_corpus(arguments: argparse.Namespace) -> common.Json:
    if not arguments.output:
        raise ValueError("--output is empty; give the folder to write")
    hparams = common.hparams_of(arguments)
    output, shard_bytes = Folder.named(arguments.output), running.shard_bytes(arguments)
    with naming_file(arguments.hparams):
        return running.run(CorpusJob(hparams, output, shard_bytes, arguments.force), arguments)


def _fill_cache(arguments: argparse.Namespace) -> common.Json:
    if flags := running.given_flags(arguments) + ["--force"] * arguments.force:
        raise ValueError(f"{flags[0]} needs --output")
    splits = {name: _sizes(data) for name, data in common.splits_of(arguments).items()}
    if splits:
        result = {key: sum(sizes[key] for sizes in splits.values()) for key in _SIZES}
    else:
        result = _sizes(common.builder_of(arguments))
    return result | {"splits": splits}


def _sizes(data: Builder) -> common.Json:
    return {"examples": data.dataset_size(), "batches": data.num_batches()}
