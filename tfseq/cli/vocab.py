"""Count the words of a corpus, and write a vocabulary file.

Given an hparams file, it writes the vocab_file of each text dataset, split as that dataset is.
With --output, it reads the text or table files that it is given.
"""

import argparse
from typing import Any

from tfseq.builders.hparams_files import load_hparams
from tfseq.builders.vocab_building import build_vocab
from tfseq.cli import common
from tfseq.errors import HParamsError

EXAMPLES = [
    "tfseq vocab train.yaml --max-size 32000",
    "tfseq vocab train.en train.de --output vocab.txt --min-count 2",
    "tfseq vocab reviews.csv --column text --lowercase --output vocab.txt",
]

_OF_FILES = ("column", "delimiter", "lowercase", "unicode_normalization", "keyed")

_SPLITTING = ("delimiter", "utterance_delimiter", "lowercase", "unicode_normalization")

_NOT_ITS_OWN = (*_SPLITTING, "processing_share", "other_transformations", "embedding_init")

_HPARAMS = (".yaml", ".yml", ".json")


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
    files.add_argument("--lowercase", action="store_true", default=None)
    files.add_argument("--unicode-normalization", metavar="FORM")
    files.add_argument("--keyed", action="store_true", default=None)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {key: value for key in _OF_FILES if (value := getattr(arguments, key)) is not None}
    hparams: dict[str, Any] = {}
    if arguments.output:
        groups = {arguments.output: [{"files": arguments.inputs, **given}]}
    elif given or arguments.inputs[1:] or not arguments.inputs[0].lower().endswith(_HPARAMS):
        raise ValueError("Give one YAML or JSON file of hparams alone, or files with --output")
    else:
        # The keys that name functions are left out below, so nothing is imported.
        hparams = load_hparams(arguments.inputs[0], allow_code=True)
        groups = _by_vocab_file(hparams)
    for path in groups:
        common.refuse_existing(path, arguments)
    limits = arguments.max_size, arguments.min_count, arguments.reserve, hparams.get("cache_dir")
    return {
        "sizes": {
            path: build_vocab([own | {"vocab_file": path} for own in datasets], *limits).size
            for path, datasets in groups.items()
        }
    }


def show(result: dict[str, Any]) -> None:
    common.print_table("Written", ("vocabulary", "ids"), result["sizes"].items())


def _by_vocab_file(hparams: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The text datasets that need each vocabulary, with what they share filled in."""
    named = [hparams.get(key) for key in ("dataset", "source_dataset", "target_dataset")]
    listed = hparams.get("datasets")
    datasets = [
        own for own in (listed if isinstance(listed, list) else named) if isinstance(own, dict)
    ]

    def shared(own: dict[str, Any], what: str) -> dict[str, Any]:
        for _ in datasets:
            link: Any = 0 if own.get(f"{what}_share") else own.get(f"{what}_share_with")
            own = datasets[link] if link in range(len(datasets)) else own
        return own

    groups: dict[str, list[dict[str, Any]]] = {}
    for own in datasets:
        if path := shared(own, "vocab").get("vocab_file"):
            splitting = {k: v for k, v in shared(own, "processing").items() if k in _SPLITTING}
            rest = {k: v for k, v in own.items() if not str(k).startswith(_NOT_ITS_OWN)}
            groups.setdefault(str(path), []).append(rest | splitting)
    if not groups:
        raise HParamsError("No dataset in the hparams names a 'vocab_file' to write")
    return groups
