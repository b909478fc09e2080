"""What several subcommands share: some arguments, and tables that show users' text as it is."""

import argparse
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfseq.arrays import Array
from tfseq.builders.base import Builder
from tfseq.builders.build import build, build_splits
from tfseq.builders.hparams_files import load_hparams, naming_file
from tfseq.builders.stored_corpus import manifest_of, with_prepared_splits
from tfseq.engine.base import Engine
from tfseq.engine.reading import SparseArray
from tfseq.errors import printable
from tfseq.sources.records import RecordSource

if TYPE_CHECKING:
    import tensorflow as tf

# One key of a batch, whether NumPy or TensorFlow made it.
BatchValue: TypeAlias = "Array | SparseArray | tf.Tensor | tf.SparseTensor | tf.RaggedTensor"

# A JSON object, such as a subcommand's result or some hparams.
Json: TypeAlias = dict[str, Any]

_PIPE_WIDTH = 200  # of a table that is not printed to a terminal


def add_hparams(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `builder_of` reads."""
    parser.add_argument("hparams", metavar="HPARAMS", help="a YAML or JSON file")
    parser.add_argument("--split", metavar="NAME", help="one of the file's splits")
    parser.add_argument(
        "--allow-code", action="store_true", help="import the functions that the file names"
    )


def builder_of(arguments: argparse.Namespace) -> Builder:
    """The builder that the hparams file describes. Of several splits, by default train's."""
    hparams = hparams_of(arguments)
    with naming_file(arguments.hparams):
        return build(hparams)


def splits_of(arguments: argparse.Namespace) -> dict[str, Builder]:
    """The builders of all the file's splits. It is empty if there are none, or one is chosen."""
    hparams = hparams_of(arguments)
    if hparams.get("splits") is None or hparams.get("split") is not None:
        return {}
    with naming_file(arguments.hparams):
        return build_splits(hparams)


def hparams_of(arguments: argparse.Namespace) -> Json:
    """The file's hparams, with the split that `--split` chooses."""
    hparams = load_hparams(arguments.hparams, arguments.allow_code)
    if manifest := manifest_of(hparams):
        hparams = with_prepared_splits(hparams, manifest)
    if arguments.split is None:
        return hparams
    if hparams.get("splits") is None:
        raise ValueError(f"--split needs the hparam 'splits', which {arguments.hparams} lacks")
    return hparams | {"split": arguments.split}


def needs_tensorflow(data: Builder) -> bool:
    """True if TensorFlow makes the batches: they are streamed, transformed or hold records."""
    if not isinstance(data.route, Engine) or data.route.known_keys() is None:
        return True
    return any(isinstance(source, RecordSource) for source in data.route.sources)


def as_sparse_array(value: BatchValue) -> SparseArray | None:
    """A sparse array or tensor with NumPy parts, or None if the value is not sparse."""
    if isinstance(value, np.ndarray) or not hasattr(value, "dense_shape"):
        return None
    return SparseArray(*map(np.asarray, (value.indices, value.values, value.dense_shape)))


def add_force(parser: argparse.ArgumentParser) -> None:
    """Add the argument that `refuse_existing` reads."""
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def refuse_existing(path: str, arguments: argparse.Namespace) -> None:
    """Raise an error if the file exists, unless the user has asked to replace it."""
    if os.path.isfile(os.path.expanduser(path)) and not arguments.force:
        raise FileExistsError(f"{path} exists; --force replaces it")


def count(text: str) -> int:
    """Parse a whole number of at least 0. argparse's error shows this function's name."""
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table, unless it has no rows. Floats are shown as percentages."""
    rows = list(rows)
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_header=any(header), show_edge=False)
    for index, name in enumerate(header):
        is_numeric = all(isinstance(row[index], int | float | None) for row in rows)
        table.add_column(_cell(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console()
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    console.print(Text(printable(title), "bold"), table, "")


def _cell(value: object) -> Text:
    """Rich would read markup and emoji codes in a plain string, but not in a `Text`."""
    if isinstance(value, int | float):
        return Text(f"{value:,}" if isinstance(value, int) else f"{value:.1%}")
    return Text("" if value is None else printable(value))
