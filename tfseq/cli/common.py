"""What several subcommands share: the hparams argument, and tables that show text as it is."""

import argparse
import os
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfseq.builders.build import build
from tfseq.errors import printable

_PIPE_WIDTH = 200


def add_hparams(parser: argparse.ArgumentParser) -> None:
    """The arguments that `built` reads."""
    parser.add_argument("hparams", metavar="HPARAMS", help="a YAML or JSON file")
    parser.add_argument(
        "--allow-code", action="store_true", help="import the functions that the file names"
    )


def built(arguments: argparse.Namespace) -> Any:
    """The builder that the file describes."""
    return build(arguments.hparams, arguments.allow_code)


def add_force(parser: argparse.ArgumentParser) -> None:
    """The argument that `refuse_existing` reads."""
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def refuse_existing(path: str, arguments: argparse.Namespace) -> None:
    """A file is replaced only on request."""
    if os.path.isfile(os.path.expanduser(path)) and not arguments.force:
        raise FileExistsError(f"{path} exists; --force replaces it")


def count(text: str) -> int:
    """An argument that is a whole number of at least 0."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Nothing, if there are no rows. Integers get separators, and floats are shares."""
    cells = list(rows)
    if not cells:
        return
    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False)
    for name, column in zip(header, zip(*cells, strict=True), strict=True):
        is_number = all(isinstance(cell, int | float | None) for cell in column)
        table.add_column(_text(name), justify="right" if is_number else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(_text, row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(Text(printable(title), "bold"), table, "")


def _text(cell: Any) -> Text:
    if isinstance(cell, int | float):
        return Text(f"{cell:,}" if isinstance(cell, int) else f"{cell:.1%}")
    return Text("" if cell is None else printable(cell))
