"""Write a vocabulary of a corpus's commonest words, or train a SentencePiece model on it.

Given an hparams file, it writes the vocab_file of each text dataset, split as that dataset is, and
trains each tokenizer *.model that does not exist yet. With splits, it reads train alone.
With --output, it reads the text or table files that it is given. Words can be counted on several
processes or machines, as by tfseq prepare.
"""

import argparse
import os
import tempfile

from tfseq.builders.hparams_files import anchor_paths
from tfseq.builders.vocab_building import VocabOptions, write_vocab
from tfseq.builders.vocab_corpora import VocabCorpus, load_for_vocab, vocab_corpora, vocab_needs
from tfseq.cli import common, running
from tfseq.cli.common import Json
from tfseq.preparing.vocab import VocabJob
from tfseq.preparing.work import Folder
from tfseq.sources.text.tokenizer_loading import SENTENCEPIECE_SUFFIXES

EXAMPLES = [
    "tfseq vocab train.yaml --max-size 32000",
    "tfseq vocab train.en train.de --output vocab.txt --min-count 2",
    "tfseq vocab reviews.csv --column text --lowercase --output vocab.txt",
    "tfseq vocab train.en train.de --output subwords.model --trainer-option model_type=bpe",
    "tfseq vocab train.yaml --work-dir counts --shard 0/8",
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
    spread = running.add_arguments(parser, "to count on several processes or machines")
    spread.add_argument("--work-dir", metavar="DIR", help="where all workers keep their counts")


def name_and_value(text: str) -> tuple[str, str]:
    """Parse NAME=VALUE. argparse's error shows this function's name."""
    name, value = text.split("=", 1)
    return name, value


def run(arguments: argparse.Namespace) -> Json:
    inputs, flags = arguments.inputs, vars(arguments)
    keys = {key: flags[key] for key in _DATASET_FLAGS if flags[key] is not None}
    if output := arguments.output:
        key = "tokenizer" if output.endswith(SENTENCEPIECE_SUFFIXES) else "vocab_file"
        hparams: Json = {"type": "MonoTextData", "dataset": {"files": inputs, key: output, **keys}}
        outputs = [output]
    elif keys or len(inputs) > 1 or not inputs[0].lower().endswith(_HPARAMS_SUFFIXES):
        raise ValueError("Give one YAML or JSON file of hparams alone, or files with --output")
    else:
        hparams = load_for_vocab(inputs[0], arguments.allow_code)
        outputs = [path for path, _, _ in vocab_needs(hparams)]
    for path in outputs:
        common.refuse_existing(path, arguments)
    options = VocabOptions(
        max_size=arguments.max_size,
        min_count=arguments.min_count,
        reserved=arguments.reserve,
        cache_dir=hparams.get("cache_dir"),
        trainer_options=dict(arguments.trainer_option),
    )
    if running.given_flags(arguments) or arguments.work_dir is not None:
        return _count_in_slices(hparams, options, arguments)
    corpora = {output: [VocabCorpus(hparams["dataset"])]} if output else vocab_corpora(hparams)
    return {"sizes": {path: write_vocab(each, options).size for path, each in corpora.items()}}


def _count_in_slices(hparams: Json, options: VocabOptions, arguments: argparse.Namespace) -> Json:
    is_spread = arguments.shard or arguments.finish or arguments.beam is not None
    if is_spread and not arguments.work_dir:
        raise ValueError("--shard, --finish and --beam need a --work-dir that all workers reach")
    anchor_paths(hparams, os.getcwd())
    with tempfile.TemporaryDirectory() as temporary:
        folder = Folder.named(arguments.work_dir or temporary)
        job = VocabJob(hparams, options, folder, running.shard_bytes(arguments))
        return running.run(job, arguments)


def show(result: Json) -> None:
    if "sizes" in result:
        common.print_table("Written", ("vocabulary", "ids"), result["sizes"].items())
    else:
        print(f"Slices counted: {result['made']:,}. Once all shares have ended, run --finish.")
