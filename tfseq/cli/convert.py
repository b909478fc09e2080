"""Write the kept examples as TFRecord, CTF or an array set.

They come whole and in file order, and text becomes ids. Filters and truncation apply; batching,
chunking and batch_transformations do not. It prints the dataset that reads the new file back.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from tfseq.builders.build import build
from tfseq.builders.hparams_files import load_hparams
from tfseq.cli import common
from tfseq.cli.exports import EXPORTS, KEY, Field, Sparse
from tfseq.corpus.columns import Kind
from tfseq.engine.corpus import CorpusEngine
from tfseq.io.files import File
from tfseq.sources.text.source import TextSource

EXAMPLES = [
    "tfseq convert train.yaml train.tfrecord",
    "tfseq convert train.yaml train.ctf.gz",
    "tfseq convert train.yaml train.bin --to array_set",
]

_SUFFIXES = {"tfrecord": "tfrecord", "tfrecords": "tfrecord", "ctf": "ctf", "msgpack": "array_set"}

_OF_THE_CORPUS = (
    *("type", "dataset", "datasets", "source_dataset", "target_dataset"),
    *("on_mismatch", "length_ratio", "max_dataset_size", "cache_dir", "route"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("output", metavar="OUTPUT")
    parser.add_argument("--to", choices=EXPORTS, help="default: by .tfrecord, .ctf or .msgpack")
    common.add_force(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    file = File.named(arguments.output)
    suffix = file.path.lower().split(".")[-2 if file.compression else -1]
    if (kind := arguments.to or _SUFFIXES.get(suffix)) is None:
        raise ValueError(f"The name {file} tells no format; give --to")
    common.refuse_existing(file.path, arguments)
    hparams = load_hparams(arguments.hparams, arguments.allow_code)
    if hparams.get("type") == "MixedData":
        raise ValueError("A mixture is no one corpus; convert each of its parts")
    common.built(arguments)  # for errors in the keys that are left out now
    own = {key: value for key, value in hparams.items() if key in _OF_THE_CORPUS}
    data = build(own | {"batch_size": 1, "shuffle": False})
    fields, examples = _examples(data)
    report, dataset = data.report(), EXPORTS[kind](file, fields, examples)
    counts = {"examples": report.kept, "dropped": report.dropped, "cut": report.cut}
    return counts | {"dataset": {**dataset, "files": file.path}}


def show(result: dict[str, Any]) -> None:
    rows = [(f"{how} by {why}", n) for how in ("dropped", "cut") for why, n in result[how].items()]
    common.print_table("Examples", ("", ""), [("written", result["examples"]), *rows])
    print(f"This entry of MultiAlignedData's datasets reads them:\n{json.dumps(result['dataset'])}")


def _examples(data: Any) -> tuple[dict[str, Field], Iterator[dict[str, Any]]]:
    """Batches of one row have no padding, unless a width is fixed."""
    import tensorflow as tf

    keys, classes, lengths = data.list_items(), {}, {}
    for source in data.route.sources:
        is_text = isinstance(source, TextSource)
        steps = source.key("text_ids" if is_text else "values")
        if is_text:
            classes[steps], keys = source.vocab.size, [k for k in keys if k != source.key("text")]
        if steps in keys and source.kind is Kind.SEQUENCE:
            lengths[steps] = source.key("length")
    if isinstance(data.route, CorpusEngine) and data.route.corpus.join.keys is not None:
        keys.append(KEY)
    rows = data.for_keras({key: key for key in keys})
    fields = {
        key: Field(
            spec.dtype.name,
            (None, *spec.shape[2:]) if key in lengths else tuple(spec.shape[1:]),
            isinstance(spec, tf.SparseTensorSpec),
            classes.get(key),
        )
        for key, spec in rows.element_spec.items()
        if key not in lengths.values()
    }

    def example(batch: dict[str, Any]) -> dict[str, Any]:
        sizes = {key: int(batch[length].numpy()[0]) for key, length in lengths.items()}
        return {key: _only_row(batch[key], sizes.get(key)) for key in keys if key in fields}

    return fields, map(example, rows)


def _only_row(tensor: Any, steps: int | None) -> Any:
    if hasattr(tensor, "dense_shape"):
        shape = tensor.dense_shape.numpy()[1:]
        shape[0] = shape[0] if steps is None else steps
        return Sparse(tensor.indices.numpy()[:, 1:], tensor.values.numpy(), shape)
    row = tensor.numpy()[0]
    return row if steps is None else row[:steps]
