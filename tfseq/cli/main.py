"""Parsing the command line, running a subcommand, and reporting its result or its error."""

import argparse
import json
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import NoReturn

from absl import flags
from absl.flags import argparse_flags
from absl.logging import converter

import tfseq
from tfseq.cli import cache, convert, init, inspect, peek, prepare, verify, vocab
from tfseq.errors import printable

_COMMANDS: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (init, inspect, peek, vocab, prepare, verify, convert, cache)
}

# Exit codes. The last two are those that a shell gives for SIGINT and SIGPIPE.
_FAILED = 1
_MISUSED = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141

_LOG = logging.getLogger("tfseq")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code. Wrong arguments raise `SystemExit`."""
    arguments = _parse(sys.argv[1:] if argv is None else list(argv))
    # TensorFlow's greetings would bury a one-line error.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    _LOG.setLevel(converter.absl_to_standard(arguments.verbosity))  # type: ignore[no-untyped-call]
    if _LOG.isEnabledFor(logging.INFO):  # Python prints the higher levels without a handler
        logging.basicConfig(format="%(message)s")
    if getattr(arguments, "allow_code", False) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # unlike `python -m`, an installed command does not look here
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            result = arguments.command.run(arguments)
        if arguments.json:
            print(json.dumps(result, indent=2, allow_nan=False), flush=True)
        else:
            arguments.command.show(result)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes the output at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            raise
        is_expected = isinstance(error, ValueError | OSError | ImportError)
        _print_line("error", error if is_expected else f"{type(error).__name__}: {error}")
        return _FAILED
    return 0


class _Parser(argparse_flags.ArgumentParser):
    """A parser whose errors are one line long."""

    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"{self.prog}: error: {printable(message)} (see --help)\n")


def _parse(argv: list[str]) -> argparse.Namespace:
    # absl's global flags would keep their values from one call of `main` to the next, and would
    # include those of the calling program.
    absl_flags = flags.FlagValues()  # type: ignore[no-untyped-call]
    # A terminal shows progress bars, so by default it gets no lines about progress.
    verbosity = flags.DEFINE_integer(
        "verbosity",
        converter.ABSL_WARNING if sys.stderr.isatty() else converter.ABSL_INFO,
        "0 logs progress, -1 only warnings, -2 only errors (default: 0, or -1 on a terminal)",
        short_name="v",
        flag_values=absl_flags,
        module_name=sys.argv[0],  # absl lists only the main module's flags in --help
    )
    parser = _make_parser(absl_flags)
    try:
        expanded = absl_flags.read_flags_from_files(argv)
        arguments = parser.parse_args(argv if expanded == argv else _command_first(expanded))
    except flags.Error as error:
        parser.error(str(error).removeprefix("ERROR:: "))
    except ValueError as error:
        parser.error(f"--flagfile needs a text file with one flag on each line: {error}")
    arguments.verbosity = verbosity.value
    return arguments


def _command_first(argv: list[str]) -> list[str]:
    """Move the subcommand to the front, so that it gets the flags of a flagfile before it."""
    for index, word in enumerate(argv):
        if word in _COMMANDS:
            return [word, *argv[:index], *argv[index + 1 :]]
    return argv


def _make_parser(absl_flags: flags.FlagValues) -> argparse.ArgumentParser:
    new_parser = partial(
        _Parser,
        inherited_absl_flags=absl_flags,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # a flag that is added later would take an abbreviation away
    )
    parser = new_parser(
        prog="tfseq",
        description="Look into, prepare and convert the data that an hparams file describes.",
        epilog="examples:\n  tfseq inspect train.yaml\n  tfseq vocab --help",
    )
    parser.add_argument("--version", action="version", version=tfseq.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(
            name,
            help=str(command.__doc__).splitlines()[0],
            description=command.__doc__,
            epilog="\n  ".join(["examples:", *command.EXAMPLES]),
            **new_parser.keywords,
        )
        command.add_arguments(subparser)
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        subparser.add_argument("--traceback", action="store_true", help="show where an error arose")
        subparser.set_defaults(command=command)
    for each in (parser, *commands.choices.values()):
        # This is for the help alone: absl replaces the flag by the file's lines before parsing.
        each.add_argument("--flagfile", metavar="FILE", help="read more flags, one on each line")
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if _LOG.isEnabledFor(logging.WARNING):
        _print_line("warning", message)


def _print_line(kind: str, message: object) -> None:
    print(f"tfseq: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
