"""Write a vocabulary of a corpus's commonest words, or train a SentencePiece model on it.

Given an hparams file, it writes the vocab_file of each text dataset, split as that dataset is, and
trains each tokenizer *.model that does not exist yet. With splits, it reads train alone.
With --output, it reads the text or table files that it is given.
"""

import argparse

from tfseq.builders.vocab_building import VocabOptions, write_vocab
from tfseq.builders.vocab_corpora import VocabCorpus, load_for_vocab, vocab_corpora
from tfseq.cli import common
from tfseq.cli.common import Json
from tfseq.sources.text.tokenizer_loading import SENTENCEPIECE_SUFFIXES

EXAMPLES = [
    "tfseq vocab train.yaml --max-size 32000",
    "tfseq vocab train.en train.de --output vocab.txt --min-count 2",
    "tfseq vocab reviews.csv --column text --lowercase --output vocab.txt",
    "tfseq vocab train.en train.de --output subwords.model --trainer-option model_type=bpe",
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="HPARAMS | FILE")
    parser.add_argument("--max-size", type=common.count, help="ids, the special ones included")
    parser.add_argument("--min-count", type=common.count, default=1)
    parser.add_argument(
        "--reserve", action="append", default=[], metavar="TOKEN", help="list it first; repeatable"
    )
    parser.add_argument(
        "--trainer-option",
        action="append",
        default=[],
        type=name_and_value,
        metavar="NAME=VALUE",
        help="for SentencePiece's trainer; repeatable",
    )
    parser.add_argument(
        "--allow-code", action="store_true", help="import the functions that the file names"
    )
    common.add_force(parser)
    files = parser.add_argument_group("for files, as the hparams of these names")
    files.add_argument("--output", metavar="VOCAB_FILE", help="*.model is a SentencePiece model")
    files.add_argument("--column")
    files.add_argument("--delimiter")
    files.add_argument("--split-pattern", metavar="REGEX")
    files.add_argument("--lowercase", action="store_true", default=None)
    files.add_argument("--unicode-normalization", metavar="FORM")
    files.add_argument("--keyed", action="store_true", default=None)


def name_and_value(text: str) -> tuple[str, str]:
    """Parse NAME=VALUE. argparse's error shows this function's name."""
    name, value = text.split("=", 1)
    return name, value


def run(arguments: argparse.Namespace) -> Json:
    inputs, flags = arguments.inputs, vars(arguments)
    keys = {key: flags[key] for key in _DATASET_FLAGS if flags[key] is not None}
    hparams: Json = {}
    if output := arguments.output:
        key = "tokenizer" if output.endswith(SENTENCEPIECE_SUFFIXES) else "vocab_file"
        corpora = {output: [VocabCorpus({"files": inputs, key: output, **keys})]}
    elif keys or len(inputs) > 1 or not inputs[0].lower().endswith(_HPARAMS_SUFFIXES):
        raise ValueError("Give one YAML or JSON file of hparams alone, or files with --output")
    else:
        hparams = load_for_vocab(inputs[0], arguments.allow_code)
        corpora = vocab_corpora(hparams)
    for path in corpora:
        common.refuse_existing(path, arguments)
    options = VocabOptions(
        max_size=arguments.max_size,
        min_count=arguments.min_count,
        reserved=arguments.reserve,
        cache_dir=hparams.get("cache_dir"),
        trainer_options=dict(arguments.trainer_option),
    )
    return {"sizes": {path: write_vocab(each, options).size for path, each in corpora.items()}}


def show(result: Json) -> None:
    common.print_table("Written", ("vocabulary", "ids"), result["sizes"].items())
