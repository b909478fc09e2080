"""Show an epoch's first batches, with ids decoded."""

import argparse
import math
from typing import Any

import numpy as np

from tfseq.cli import common
from tfseq.sources.text.source import TextSource

EXAMPLES = ["tfseq peek train.yaml", "tfseq peek train.yaml --batches 3 --rows 1 --epoch 5"]

_IDS = ("text_ids", "input_ids", "label_ids", "mlm_labels")

_SHOWN_NUMBERS = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("--batches", type=common.count, default=1, help="default 1")
    parser.add_argument("--rows", type=common.count, default=4, help="of each batch; default 4")
    parser.add_argument("--epoch", type=common.count, default=0, help="counted from 0")


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    data = common.built(arguments)
    texts = [source for source in data.route.sources if isinstance(source, TextSource)]
    vocabs = {text.key(suffix): text.vocab for text in texts for suffix in _IDS}
    batches = []
    for batch in data.epoch(arguments.epoch).take(arguments.batches):
        batches.append({key: _described(own, arguments.rows) for key, own in batch.items()})
        for key in batch.keys() & vocabs.keys():
            batches[-1][key]["decoded"] = vocabs[key].decode(batches[-1][key]["rows"])
    return {"batches": batches}


def show(result: dict[str, Any]) -> None:
    for number, batch in enumerate(result["batches"]):
        lines = []
        for key, own in batch.items():
            rows = [*map(_brief, own["rows"]), *own.get("decoded", ())]
            rows = rows if len(own["shape"]) > 1 else [" ".join(rows)]
            heads = [(key, f"{own['dtype']}{own['shape']}")] + [("", "")] * len(rows)
            lines += [(*head, row) for head, row in zip(heads, rows or [""], strict=False)]
        common.print_table(f"Batch {number}", ("key", "type", "first rows"), lines)
    if not result["batches"]:
        print("No batch; `tfseq inspect` says what became of the examples.")


def _described(tensor: Any, rows: int) -> dict[str, Any]:
    """A sparse row is a list of entries, each its indices and then its value."""
    import tensorflow as tf

    if isinstance(tensor, tf.SparseTensor):
        shape = tensor.dense_shape.numpy().tolist()
        first: Any = [[] for _ in range(min(rows, shape[0]))]
        for (row, *place), value in zip(
            *map(_listed, (tensor.indices, tensor.values)), strict=True
        ):
            if row < rows:
                first[row].append([*place, value])
    else:
        shape = tensor.shape.as_list()
        first = _listed(tensor[:rows] if shape else tensor[None])
    return {"dtype": tensor.dtype.name, "shape": shape, "rows": first}


def _listed(value: Any) -> Any:
    """Nested lists of what JSON can hold."""
    if hasattr(value, "numpy"):
        value = value.to_list() if hasattr(value, "to_list") else np.asarray(value).tolist()
    if isinstance(value, list):
        return [_listed(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _brief(row: Any) -> str:
    if isinstance(row, float):
        return f"{row:.4g}"
    if not isinstance(row, list):
        return str(int(row) if isinstance(row, bool) else row)
    if row and isinstance(row[0], list):
        return " ".join([f"[{_brief(step)}]" for step in row[:2]] + ["..."] * (len(row) > 2))
    most = len(row) if row and isinstance(row[0], str) else _SHOWN_NUMBERS
    return " ".join([*map(_brief, row[:most]), *["..."] * (len(row) > most)]).rstrip()
