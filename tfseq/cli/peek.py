"""Show an epoch's first batches, with ids decoded."""

import argparse
import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from tfseq.cli import common
from tfseq.cli.common import BatchValue, Json
from tfseq.cli.learnt import add_learnt, spelt
from tfseq.corpus.columns import Source
from tfseq.engine.reading import SparseArray
from tfseq.sources.text.source import TextSource
from tfseq.sources.text.vocab import TokenTable

EXAMPLES = ["tfseq peek train.yaml", "tfseq peek train.yaml --batches 3 --rows 1 --epoch 5"]

# The batch keys of a text dataset that hold ids of its vocabulary.
_ID_SUFFIXES = ("text_ids", "input_ids", "label_ids", "mlm_labels")

# How much of a row the table shows. --json gives all of it.
_SHOWN_NUMBERS = 24
_SHOWN_VECTORS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("--batches", type=common.count, default=1, help="default 1")
    parser.add_argument("--rows", type=common.count, default=4, help="of each batch; default 4")
    parser.add_argument("--epoch", type=common.count, default=0, help="counted from 0")


def run(arguments: argparse.Namespace) -> Json:
    data = common.builder_of(arguments)
    texts = _texts_by_prefix(data.route.sources)
    vocabs = {prefix + suffix: texts[prefix].vocab for prefix in texts for suffix in _ID_SUFFIXES}
    read_epoch = data.epoch if common.needs_tensorflow(data) else data.batches
    batches = []
    for batch in islice(read_epoch(arguments.epoch), arguments.batches):
        # Sparse arrays come last, as they do in the batches of `data.epoch`.
        items = sorted(batch.items(), key=lambda item: isinstance(item[1], SparseArray))
        described = {key: _describe(value, arguments.rows) for key, value in items}
        for key in batch.keys() & vocabs.keys():
            described[key]["decoded"] = _decoded(described[key]["rows"], vocabs[key])
        for prefix, text in texts.items():
            add_learnt(text, prefix, described)
        batches.append(described)
    return {"batches": batches}


def show(result: Json) -> None:
    for number, batch in enumerate(result["batches"]):
        lines = []
        for key, value in batch.items():
            rows = [*map(_abridged, value["rows"]), *value.get("decoded", ())]
            rows += ["learnt: " + " | ".join(runs) for runs in value.get("learnt", ())]
            if len(value["shape"]) <= 1 or not rows:  # single values share a line
                rows = [" ".join(rows)]
            lines.append((key, f"{value['dtype']}{value['shape']}", rows[0]))
            lines += [("", "", row) for row in rows[1:]]
        common.print_table(f"Batch {number}", ("key", "type", "first rows"), lines)
    if not result["batches"]:
        print("No batch; `tfseq inspect` says what became of the examples.")


def _decoded(rows: list[Any], vocab: TokenTable) -> list[Any] | str:
    """As `vocab.decode`, but a row may hold sentinels that the vocabulary lacks."""
    ids = (token for row in rows if isinstance(row, list) for token in row)
    if any(isinstance(token, int) and token >= vocab.size for token in ids):
        return [spelt(row, vocab, vocab.decode) for row in rows]
    return vocab.decode(rows)


def _texts_by_prefix(sources: Sequence[Source]) -> dict[str, TextSource]:
    """The texts, by what their batch keys start with."""
    texts = {source.key(""): source for source in sources if isinstance(source, TextSource)}
    if texts and "target" not in [source.name for source in sources]:
        texts["target_"] = next(iter(texts.values()))  # span corruption makes it of that text
    return texts


def _describe(value: BatchValue, row_count: int) -> Json:
    """The dtype, shape and first rows. A sparse row lists entries of indices and then a value."""
    if sparse := common.as_sparse_array(value):
        dtype, shape = sparse.values.dtype.name, sparse.dense_shape.tolist()
        rows: list[list[object]] = [[] for _ in range(min(row_count, shape[0]))]
        entries = zip(sparse.indices.tolist(), sparse.values.tolist(), strict=True)
        for (row, *place), entry in entries:
            if row < row_count:
                rows[row].append([*place, entry])
    else:
        assert not isinstance(value, SparseArray)
        dtype, shape = value.dtype.name, list(value.shape)
        first = value[:row_count] if shape else value[None]
        rows = first.to_list() if hasattr(first, "to_list") else np.asarray(first).tolist()
    # NumPy holds strings as objects.
    return {"dtype": "string" if dtype == "object" else dtype, "shape": shape, "rows": _json(rows)}


def _json(value: object) -> object:
    """Nested lists, with strings in place of what JSON lacks: bytes, NaN and infinity."""
    if isinstance(value, list):
        return [_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _abridged(row: object) -> str:
    """A row on one line. Tokens are all shown, but numbers and vectors only at the start."""
    if isinstance(row, float):
        return f"{row:.4g}"
    if not isinstance(row, list):
        return str(int(row) if isinstance(row, bool) else row)
    if row and isinstance(row[0], list):
        shown = [f"[{_abridged(vector)}]" for vector in row[:_SHOWN_VECTORS]]
    else:
        is_text = row and isinstance(row[0], str)
        shown = [_abridged(item) for item in (row if is_text else row[:_SHOWN_NUMBERS])]
    if len(shown) < len(row):
        shown.append("...")
    return " ".join(shown).rstrip()
