"""Look at some data, and write a commented hparams file for it.

It knows plain and parallel text, tables of texts, labels, pairs, token ids, tagged words or
conversations, CoNLL, and speech corpora. Files or folders that are named train, dev, val or test
become splits. Only the start of the files is read. Where that does not tell, it says what to pass.
"""

import argparse
import os
import shlex

from tfseq.cli import common
from tfseq.cli.common import Json
from tfseq.cli.init.draft import SETTINGS, TASKS, Request
from tfseq.cli.init.layouts import draft_of
from tfseq.cli.init.yaml_text import as_yaml
from tfseq.errors import HParamsError, printable, quoted
from tfseq.hparams.files import parse_hparams
from tfseq.io.files import File, is_url
from tfseq.io.writing import write_whole
from tfseq.sources.text.tokenizer_loading import names_hub_model

EXAMPLES = [
    "tfseq init train.en train.de --output translation.yaml",
    "tfseq init train.csv test.csv --column review --label stars",
    "tfseq init chats.jsonl --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct",
    "tfseq init data/train data/dev",
    "tfseq init messages.tsv --set 'column_names=[label, text]'",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="FILE", help="a file, a folder or a glob")
    parser.add_argument("--output", default="hparams.yaml", help="default: %(default)s")
    parser.add_argument(
        "--tokenizer",
        default="bytes",
        help="a hub name, a folder, a file, or a *.model yet to be trained (default: bytes)",
    )
    common.add_force(parser)
    unclear = parser.add_argument_group("where the files do not tell")
    unclear.add_argument("--task", choices=TASKS)
    unclear.add_argument(
        "--column", action="append", default=[], metavar="NAME", help="a column of text; repeatable"
    )
    unclear.add_argument("--label", metavar="NAME", help="the column of classes or scores")
    unclear.add_argument(
        "--set",
        action="append",
        default=[],
        type=setting,
        metavar="HPARAM=VALUE",
        help=f"one of {', '.join(SETTINGS)}; repeatable",
    )


def setting(text: str) -> tuple[str, object]:
    """Parse HPARAM=VALUE, where a number, a switch or a list is written as in YAML."""
    key, _, value = text.partition("=")
    if key not in SETTINGS or not value:
        problem = f"{quoted(text)} is not HPARAM=VALUE with one of {', '.join(SETTINGS)}"
        raise argparse.ArgumentTypeError(problem)
    if key in ("column_delimiter", "base_dir"):  # YAML would take "|" for its own
        return key, "\t" if value == r"\t" else value
    try:
        return key, parse_hparams(f"{key}: {value}".encode(), key)[key]
    except HParamsError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(arguments: argparse.Namespace) -> Json:
    output = os.path.expanduser(arguments.output)
    if is_url(output) or not output.lower().endswith((".yaml", ".yml")):
        raise ValueError("--output must be a local file whose name ends in .yaml")
    common.refuse_existing(output, arguments)
    request = Request(
        output=output,
        tokenizer=arguments.tokenizer,
        task=arguments.task,
        columns=tuple(arguments.column),
        label=arguments.label,
        settings=dict(arguments.set),
    )
    _check_tokenizer(request)
    draft = draft_of(arguments.inputs, request)
    write_whole(File(output), as_yaml(draft, output).encode())

    commands = ["vocab", "inspect", "peek"] if request.trains_tokenizer else ["inspect", "peek"]
    argument = shlex.quote(os.path.join(os.curdir, output) if output.startswith("-") else output)
    return {
        "output": output,
        "task": draft.task,
        "found": draft.found,
        "notes": draft.notes,
        "next": [f"tfseq {command} {argument}" for command in commands],
    }


def _check_tokenizer(request: Request) -> None:
    """Refuse a path that leads nowhere. A hub name is not looked up."""
    name, path = request.tokenizer, os.path.expanduser(request.tokenizer)
    is_name = name == "bytes" or is_url(name) or names_hub_model(name, path)
    if not (is_name or request.trains_tokenizer or os.path.exists(path)):
        raise ValueError(f"--tokenizer {quoted(name, 300)} is no file, folder or owner/model")


def show(result: Json) -> None:
    lines = [f"Wrote {result['output']} for {result['found']}.", *result["notes"], "Next:"]
    lines += [f"  {command}" for command in result["next"]]
    print(*map(printable, lines), sep="\n")
