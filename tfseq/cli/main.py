"""Parsing the command line, running a subcommand, and reporting its result or its error."""

import argparse
import json
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import tfseq
from tfseq.cli import cache, convert, inspect, peek, prepare, vocab
from tfseq.errors import printable

_COMMANDS: Sequence[Any] = (inspect, peek, vocab, prepare, convert, cache)

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"{self.prog}: error: {printable(message)} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    # TensorFlow's greetings would bury a one-line error.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    if not sys.stderr.isatty():  # a terminal gets bars instead
        logging.basicConfig(format="%(message)s")
        logging.getLogger("tfseq").setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            result = arguments.command.run(arguments)
        if arguments.json:
            print(json.dumps(result, indent=2, allow_nan=False), flush=True)
        else:
            arguments.command.show(result)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            raise
        is_expected = isinstance(error, ValueError | OSError | ImportError)
        _complain("error", error if is_expected else f"{type(error).__name__}: {error}")
        return _FAILED
    return 0


def _complain(kind: str, message: object) -> None:
    print(f"tfseq: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,  # a later flag would take an abbreviation away
    }
    parser = _Parser(
        prog="tfseq",
        description="Look into, prepare and convert the data that an hparams file describes.",
        epilog="examples:\n  tfseq inspect train.yaml\n  tfseq vocab --help",
        **style,
    )
    parser.add_argument("--version", action="version", version=tfseq.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        summary = command.__doc__.splitlines()[0]
        own = commands.add_parser(
            command.__name__.rpartition(".")[2],
            help=summary,
            description=command.__doc__,
            epilog="\n  ".join(["examples:", *command.EXAMPLES]),
            **style,
        )
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
        own.add_argument("--traceback", action="store_true", help="show where an error arose")
        own.set_defaults(command=command)
    return parser
