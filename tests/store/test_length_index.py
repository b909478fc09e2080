"""The histogram and the ids by class, which finishing a portable corpus writes."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tfseq
from tfseq.store.length_index import CLASSES_FILE, IDS_FILE, SHARDS_FILE, LengthIndex, write_index


def shards_of(sizes):
    rng = np.random.default_rng(0)
    return [
        {
            "a": rng.integers(0, 4, size).astype(np.uint16) * 256,
            "b": rng.integers(0, 5, size) << 33,
            "flag": rng.random(size) < 0.2,
        }
        for size in sizes
    ]


@pytest.mark.parametrize("sizes", [[0], [1], [300, 0, 7, 90, 500]])
def test_each_class_lists_its_examples_in_rising_order(sizes):
    shards, expected, found = shards_of(sizes), defaultdict(list), {}
    rows = [row for shard in shards for row in zip(*shard.values(), strict=True)]
    for example, row in enumerate(rows):
        expected[row].append(example)
    assert write_index(".", lambda: shards) == [CLASSES_FILE, IDS_FILE, SHARDS_FILE]
    index = LengthIndex.open(".", sum(sizes))
    for facts, *rest in index.classes(at_once=7):
        for *row, count, first, start in zip(*facts.values(), *rest, strict=True):
            found[tuple(row)] = index.ids[start : start + count].tolist()
            assert found[tuple(row)][0] == first
    assert found == expected


@pytest.mark.parametrize("name", [CLASSES_FILE, IDS_FILE])
def test_a_cut_or_missing_file_is_named(name):
    write_index(".", lambda: shards_of([50]))
    for kept in (-9, 20, 0):
        Path(name).write_bytes(Path(name).read_bytes()[:kept])
        with pytest.raises(tfseq.DataError, match=f"{name} is damaged"):
            LengthIndex.open(".", 50)
    Path(name).unlink()
    with pytest.raises(tfseq.DataError, match=f"{name}.* missing"):
        LengthIndex.open(".", 50)
