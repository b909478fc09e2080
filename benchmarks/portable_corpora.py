"""Large portable corpora of token ids, with the lengths of the benchmarks' parallel corpus."""

import math
import os
import struct
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.corpus import VOCAB_SIZE, pair_lengths
from tfseq.builders.portable.finishing import finish_corpus
from tfseq.builders.portable.writing import Preparation, write_shard
from tfseq.corpus.join import Corpus
from tfseq.store.length_index import records_of
from tfseq.store.manifest import MANIFEST

# Split packing needs equal lengths, so it gets the sources alone.
KINDS = {"pairs": ("source", "target"), "sources": ("source",)}
LONGEST = 250


def write_corpora(folder, shards, shard_pairs):
    """Write a corpus of each kind into `folder`, unless they are there."""
    if all((folder / kind / MANIFEST).exists() for kind in KINDS):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        records = list(pool.map(partial(_write_shards, folder, shard_pairs), range(shards)))
    with tempfile.TemporaryDirectory(dir=folder) as inputs:
        _write_inputs(Path(inputs), 1, seed=0)
        for kind, own in zip(KINDS, zip(*records, strict=True), strict=True):
            finish_corpus(_preparation(Path(inputs), kind), str(folder / kind), own)
    os.sync()


def evict(folder):
    """Drop a folder's files from the page cache. No process may have them mapped."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_classes(path, kind, pairs):
    """Write the classes that the index of so many pairs might have, and none of its examples."""
    counts = _drawn_histogram(pairs)
    counts = counts if len(KINDS[kind]) == 2 else counts.sum(axis=1)
    lengths = np.add(np.nonzero(counts), 1)
    facts = [*(f"steps:{side}" for side in KINDS[kind]), "split"]
    table = np.column_stack([*lengths, np.zeros_like(lengths[0])])
    np.save(path, records_of(dict.fromkeys(facts, "<i8"), table, counts[counts > 0]))


def _drawn_histogram(pairs):
    """The counts by [source length - 1, target length - 1] that so many pairs might have."""
    below = np.vectorize(lambda deviations: math.erfc(-deviations / math.sqrt(2)) / 2)
    lengths = np.arange(1, LONGEST + 1)
    of_source = np.diff(below((np.log(lengths[1:]) - 3.15) / 0.55), prepend=0, append=1)
    of_target = np.diff(below((lengths[1:] / lengths[:, None] - 1.05) / 0.15), prepend=0, append=1)
    return np.random.default_rng(0).poisson(pairs * of_source[:, None] * of_target)


def _write_shards(folder, pairs, number):
    with tempfile.TemporaryDirectory(dir=folder) as inputs:
        _write_inputs(Path(inputs), pairs, seed=number)
        records = []
        for kind in KINDS:
            preparation = _preparation(Path(inputs), kind)
            corpus = Corpus(preparation.sources, preparation.store, skips_mismatches=False)
            records.append(write_shard(preparation, corpus, str(folder / kind), number))
    return records


def _write_inputs(folder, pairs, seed):
    """Megatron's files. Their ids repeat, since no speed depends on the values."""
    ids = np.random.default_rng(seed).integers(1, VOCAB_SIZE, 1 << 20, np.uint16)
    for side, lengths in zip(KINDS["pairs"], pair_lengths(pairs, seed), strict=True):
        ends = np.cumsum(lengths, dtype=np.int64)
        np.resize(ids, ends[-1]).tofile(folder / f"{side}.bin")
        header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, pairs, pairs + 1)
        tables = (lengths, 2 * (ends - lengths), np.arange(pairs + 1))
        (folder / f"{side}.idx").write_bytes(b"".join([header, *map(np.ndarray.tobytes, tables)]))


def _preparation(inputs, kind):
    common = {"data_type": "token_ids", "vocab_size": VOCAB_SIZE}
    datasets = [
        common | {"data_name": side, "files": str(inputs / f"{side}.bin")} for side in KINDS[kind]
    ]
    return Preparation({"type": "MultiAlignedData", "datasets": datasets, "cache_dir": False})
