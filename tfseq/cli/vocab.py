"""Count the words of a corpus, and write a vocabulary file.

Given an hparams file, it writes the vocab_file of each text dataset, split as that dataset is.
With --output, it reads the text or table files that it is given.
"""

import argparse

from tfseq.builders.hparams_files import load_hparams
from tfseq.builders.vocab_building import build_vocab
from tfseq.cli import common
from tfseq.cli.common import Json
from tfseq.errors import HParamsError

EXAMPLES = [
    "tfseq vocab train.yaml --max-size 32000",
    "tfseq vocab train.en train.de --output vocab.txt --min-count 2",
    "tfseq vocab reviews.csv --column text --lowercase --output vocab.txt",
]

_HPARAMS_SUFFIXES = (".yaml", ".yml", ".json")

# The flags that stand for the dataset hparams of the same names.
_DATASET_FLAGS = (
    "column",
    "delimiter",
    "split_pattern",
    "lowercase",
    "unicode_normalization",
    "keyed",
)

# The hparams that say how text is split. A dataset may take them over from another.
_SPLITTING = (
    "delimiter",
    "utterance_delimiter",
    "lowercase",
    "unicode_normalization",
    "split_pattern",
)

# Prefixes of the hparams that are not copied from a dataset: they are shared, or play no part.
_NOT_COPIED = (*_SPLITTING, "processing_share", "other_transformations", "embedding_init")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="HPARAMS | FILE")
    parser.add_argument("--max-size", type=common.count, help="ids, the special ones included")
    parser.add_argument("--min-count", type=common.count, default=1)
    parser.add_argument(
        "--reserve", action="append", default=[], metavar="TOKEN", help="list it first; repeatable"
    )
    common.add_force(parser)
    files = parser.add_argument_group("for files, as the hparams of these names")
    files.add_argument("--output", metavar="VOCAB_FILE")
    files.add_argument("--column")
    files.add_argument("--delimiter")
    files.add_argument("--split-pattern", metavar="REGEX")
    files.add_argument("--lowercase", action="store_true", default=None)
    files.add_argument("--unicode-normalization", metavar="FORM")
    files.add_argument("--keyed", action="store_true", default=None)


def run(arguments: argparse.Namespace) -> Json:
    inputs, flags = arguments.inputs, vars(arguments)
    options = {key: flags[key] for key in _DATASET_FLAGS if flags[key] is not None}
    hparams: Json = {}
    if arguments.output:
        by_vocab_file = {arguments.output: [{"files": inputs, **options}]}
    elif options or len(inputs) > 1 or not inputs[0].lower().endswith(_HPARAMS_SUFFIXES):
        raise ValueError("Give one YAML or JSON file of hparams alone, or files with --output")
    else:
        # Nothing is imported, since the hparams that name functions are among `_NOT_COPIED`.
        hparams = load_hparams(inputs[0], allow_code=True)
        by_vocab_file = _datasets_by_vocab_file(hparams)
    for path in by_vocab_file:
        common.refuse_existing(path, arguments)
    settings = arguments.max_size, arguments.min_count, arguments.reserve, hparams.get("cache_dir")
    sizes = {}
    for path, datasets in by_vocab_file.items():
        vocab = build_vocab([dataset | {"vocab_file": path} for dataset in datasets], *settings)
        sizes[path] = vocab.size
    return {"sizes": sizes}


def show(result: Json) -> None:
    common.print_table("Written", ("vocabulary", "ids"), result["sizes"].items())


def _datasets_by_vocab_file(hparams: Json) -> dict[str, list[Json]]:
    """The text datasets that need each vocabulary, with what they share filled in."""
    entries = hparams.get("datasets")
    if not isinstance(entries, list):
        entries = [hparams.get(key) for key in ("dataset", "source_dataset", "target_dataset")]
    datasets = [entry for entry in entries if isinstance(entry, dict)]

    by_vocab_file: dict[str, list[Json]] = {}
    for dataset in datasets:
        if path := _owner_of("vocab", dataset, datasets).get("vocab_file"):
            processing = _owner_of("processing", dataset, datasets)
            copied = {key: dataset[key] for key in dataset if not str(key).startswith(_NOT_COPIED)}
            splitting = {key: processing[key] for key in _SPLITTING if key in processing}
            by_vocab_file.setdefault(str(path), []).append(copied | splitting)
    if not by_vocab_file:
        raise HParamsError("No dataset in the hparams names a 'vocab_file' to write")
    return by_vocab_file


def _owner_of(what: str, dataset: Json, datasets: list[Json]) -> Json:
    """The dataset whose "vocab" or "processing" `dataset` shares, or else `dataset` itself."""
    for _ in datasets:  # no chain of links is longer, so this also ends a circle
        # A pair's target shares with the source by a flag. Other datasets give an index.
        index = 0 if dataset.get(f"{what}_share") else dataset.get(f"{what}_share_with", -1)
        if index in range(len(datasets)):
            dataset = datasets[index]
    return dataset
