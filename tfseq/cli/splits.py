"""The part of `inspect` that sets the splits side by side, and finds what they share with train."""

from collections.abc import Mapping

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.base import Builder
from tfseq.builders.mixed import MixedData
from tfseq.cli.common import Json, print_table
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.report import duration_text
from tfseq.engine.splits import TRAIN, hash_for_comparison
from tfseq.errors import HParamsError
from tfseq.store.cache import read_store


def compare_splits(splits: Mapping[str, Builder], epoch: int) -> Json:
    """For each split, its report and the number of its examples that train has too.

    That number is None for train itself, and where examples cannot be compared.
    """
    if not splits:
        return {}
    of_train = _hashes(splits[TRAIN])
    compared = {}
    for name, data in splits.items():
        hashes = None if name == TRAIN else _hashes(data)
        shared = None
        if hashes is not None and of_train is not None:
            shared = int(np.count_nonzero(np.isin(hashes, of_train)))
        compared[name] = {"report": data.report(epoch).todict(), "also_in_train": shared}
    return compared


def show_splits(compared: Json) -> None:
    """Print the result of `compare_splits`, with a column for each split."""
    total = sum(split["report"]["examples"] for split in compared.values())
    columns = [_figures(split, total) for split in compared.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [(label, *(column.get(label) for column in columns)) for label in labels]
    print_table("Splits", ("", *compared), rows)


def _figures(split: Json, total: int) -> Json:
    report = split["report"]
    figures = {
        "examples": report["examples"],
        "share": report["examples"] / max(total, 1),
        "also in train": split["also_in_train"],
        "kept": report["kept"],
        "dropped": sum(report["dropped"].values()),
        "cut": sum(report["cut"].values()),
        "batches": report["batches"],
    }
    if report["hours_kept"] is not None:
        figures["duration kept"] = duration_text(report["hours_kept"])
        figures["duration dropped"] = duration_text(sum(report["hours_dropped"].values()))
    for name, counts in report["datasets"].items():
        figures[f"{name} steps".strip()] = counts["tokens"]
        if counts["unknown_rate"] is not None:
            figures[f"{name} unknown".strip()] = counts["unknown_rate"]
        figures[f"{name} padding".strip()] = counts["padding"]
    return figures


def _hashes(data: Builder) -> Array | None:
    """A hash of each example. The streamed route has none, since it keeps no examples."""
    builders = data.builders if isinstance(data, MixedData) else [data]
    engines = [each.route for each in builders if isinstance(each.route, CorpusEngine)]
    if not engines:
        return None
    try:
        hashes = [hash_for_comparison(each.corpus, read_store(each.hparams)) for each in engines]
    except HParamsError:  # such as lattices without keys
        return None
    return np.concatenate(hashes)
