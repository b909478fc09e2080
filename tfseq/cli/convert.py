"""Write the kept examples as TFRecord, CTF or an array set.

They come whole and in file order, and text becomes ids. Filters and truncation apply; batching,
chunking and batch_transformations do not. It prints the dataset that reads the new file back.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from tfseq.arrays import Array
from tfseq.builders.base import Builder
from tfseq.builders.build import build
from tfseq.builders.splits import read_split
from tfseq.cli import common
from tfseq.cli.common import BatchValue, Json
from tfseq.cli.exports import EXAMPLE_KEY, EXPORTS, Example, Field, Fields
from tfseq.corpus.columns import Kind
from tfseq.engine.corpus import CorpusEngine
from tfseq.engine.reading import BlockFiller, CorpusReader, SparseArray
from tfseq.errors import DataError
from tfseq.gather.arrays import SparseOutput
from tfseq.io.files import File
from tfseq.plan.sharding import WHOLE
from tfseq.sources.text.source import TextSource

EXAMPLES = [
    "tfseq convert train.yaml train.tfrecord",
    "tfseq convert task.yaml val.ctf.gz --split val",
    "tfseq convert train.yaml train.bin --to array_set",
]

_FORMATS = {"tfrecord": "tfrecord", "tfrecords": "tfrecord", "ctf": "ctf", "msgpack": "array_set"}

# The top-level hparams that say which examples there are, and not how they are batched.
_DATASET_HPARAMS = ("type", "dataset", "datasets", "source_dataset", "target_dataset")
_CORPUS_HPARAMS = ("on_mismatch", "length_ratio", "max_dataset_size", "cache_dir", "route")
_PORTABLE_HPARAMS = ("corpus", "shard_window", "shard_cache_bytes")
_SPLIT_HPARAMS = ("name", "training", "splits", "split", "split_by", "stratify_by")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_hparams(parser)
    parser.add_argument("output", metavar="OUTPUT")
    parser.add_argument("--to", choices=EXPORTS, help="default: by .tfrecord, .ctf or .msgpack")
    common.add_force(parser)


def run(arguments: argparse.Namespace) -> Json:
    file = File.named(arguments.output)
    suffix = file.path.lower().split(".")[-2 if file.compression else -1]
    file_format = arguments.to or _FORMATS.get(suffix)
    if file_format is None:
        raise ValueError(f"The name {file} tells no format; give --to")
    common.refuse_existing(file.path, arguments)
    hparams = common.hparams_of(arguments)
    if hparams.get("type") == "MixedData":
        raise ValueError("A mixture is no one corpus; convert each of its parts")
    common.builder_of(arguments)  # this reports errors in the hparams that are left out below
    if split := read_split(hparams):
        hparams = split.hparams
    keys = _DATASET_HPARAMS + _CORPUS_HPARAMS + _PORTABLE_HPARAMS + _SPLIT_HPARAMS
    kept = {key: hparams[key] for key in keys if key in hparams}
    data = build(kept | {"batch_size": 1, "shuffle": False})
    fields, examples = _read_examples(data)
    report = data.report()
    try:
        dataset = EXPORTS[file_format](file, fields, examples)
    except (DataError, BrokenPipeError):  # an input is missing, or the output's reader has left
        raise
    except OSError as error:
        raise DataError(f"{file}: cannot be written: {error.strerror or error}") from error
    counts = {"examples": report.kept, "dropped": report.dropped, "cut": report.cut}
    return counts | {"dataset": dataset | {"files": file.path}}


def show(result: Json) -> None:
    rows = [("written", result["examples"])]
    for fate in ("dropped", "cut"):
        rows += [(f"{fate} by {reason}", count) for reason, count in result[fate].items()]
    common.print_table("Examples", ("", ""), rows)
    print(f"This entry of MultiAlignedData's datasets reads them:\n{json.dumps(result['dataset'])}")


def _read_examples(data: Builder) -> tuple[Fields, Iterator[Example]]:
    """The fields to write, and the examples of a builder whose batches have one row."""
    keys = data.list_items()
    if isinstance(data.route, CorpusEngine) and data.route.corpus.join.keys is not None:
        keys.append(EXAMPLE_KEY)
    texts = [source for source in data.route.sources if isinstance(source, TextSource)]
    token_keys = [text.key("text") for text in texts]
    fields, batches = _read_batches(data, [key for key in keys if key not in token_keys])
    for text in texts:
        key = text.key("text_ids")
        fields[key] = replace(fields[key], classes=text.vocab.size)

    # Even a batch of one row is padded if its width is fixed, so sequences are cut to their
    # lengths. The lengths then need not be written.
    length_keys = {}
    left_keys = set()
    route = data.route
    left_padded = route.planner.options.left_padded if isinstance(route, CorpusEngine) else ()
    for source in data.route.sources:
        key = source.key("text_ids" if isinstance(source, TextSource) else "values")
        if key in fields and source.kind is Kind.SEQUENCE:
            length_keys[key] = source.key("length")
            fields[key] = replace(fields[key], shape=(None, *fields[key].shape[1:]))
            del fields[length_keys[key]]
            if source.name in left_padded:
                left_keys.add(key)

    def example_of(batch: Mapping[str, BatchValue]) -> Example:
        lengths = {key: int(np.asarray(batch[name])[0]) for key, name in length_keys.items()}
        return {key: _only_row(batch[key], lengths.get(key), key in left_keys) for key in fields}

    return fields, map(example_of, batches)


def _read_batches(
    data: Builder, keys: list[str]
) -> tuple[Fields, Iterable[Mapping[str, BatchValue]]]:
    """What one row of each key looks like, and the batches of these keys in file order."""
    if common.needs_tensorflow(data):
        import tensorflow as tf

        dataset = data.for_keras({key: key for key in keys}, in_file_order=True)
        fields = {}
        for key, spec in dataset.element_spec.items():
            is_sparse = isinstance(spec, tf.SparseTensorSpec)
            fields[key] = Field(spec.dtype.name, tuple(spec.shape[1:]), is_sparse)
        return fields, dataset

    # `data.batches` gives only the keys of the `outputs` hparam, and tells no static shapes.
    assert isinstance(data.route, CorpusEngine)
    if not data.num_batches():
        raise ValueError(f"There is no batch to give.\n{data.report()}")
    outputs = data.route.outputs(keys)
    fields = {
        output.key: Field(output.dtype, output.full_shape[1:], isinstance(output, SparseOutput))
        for output in outputs
    }
    reader = CorpusReader(data.route, WHOLE, BlockFiller.with_numpy(outputs))
    return fields, chain.from_iterable(reader.blocks(epoch=0, start=0))


def _only_row(value: BatchValue, length: int | None, pads_left: bool) -> Array | SparseArray:
    """The row of a batch of one, cut to `length` steps if that is given."""
    if sparse := common.as_sparse_array(value):
        shape = sparse.dense_shape[1:].copy()
        indices = sparse.indices[:, 1:].copy()
        if length is not None:
            indices[:, 0] -= shape[0] - length if pads_left else 0
            shape[0] = length
        return SparseArray(indices, sparse.values, shape)
    assert not isinstance(value, SparseArray)
    row = (value if isinstance(value, np.ndarray) else value.numpy())[0]
    if length is None:
        return row
    return row[len(row) - length :] if pads_left else row[:length]
