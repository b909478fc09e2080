"""Batches recorded from Texar 0.2.4."""

import bisect
import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import CONFORMANCE, batches

import tfseq

CASES = sorted(path.parent for path in CONFORMANCE.glob("texar/*/case.json"))


@pytest.mark.parametrize("route", ["planned", "streamed"])
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(folder, route, monkeypatch):
    monkeypatch.chdir(folder)
    case = json.loads((folder / "case.json").read_bytes())
    data = getattr(tfseq, case["builder"])(case["hparams"] | {"route": route})
    specs = data.dataset.element_spec
    found = batches(data.dataset)

    assert {key: spec.dtype.name for key, spec in specs.items()} == case["dtypes"]
    assert sorted(data.list_items()) == sorted(case["dtypes"])
    sparse = {key for key, spec in specs.items() if isinstance(spec, tf.SparseTensorSpec)}
    assert sparse == set(case.get("sparse", ()))
    if case["compare"] == "batches":
        assert_same_batches(found, case)
    else:
        assert examples_of(found) == examples_of(case["expected"])
        assert_buckets_hold(found, data)
    if "embeddings" in case:
        for matrix, expected in zip(embeddings_of(data), case["embeddings"], strict=True):
            assert (matrix is None) == (expected is None)
            if expected is not None:
                np.testing.assert_allclose(matrix, expected, rtol=1e-6)


def assert_same_batches(found, case):
    for batch, expected in zip(found, case["expected"], strict=True):
        for key, dtype in case["dtypes"].items():
            if dtype.startswith("float"):
                for row, expected_row in zip(batch[key], expected[key], strict=True):
                    assert np.shape(row) == np.shape(expected_row)
                    np.testing.assert_allclose(row, expected_row, rtol=1e-6)
            else:
                assert batch[key] == expected[key], key


def examples_of(all_batches):
    examples = []
    for batch in all_batches:
        for values in zip(*batch.values(), strict=True):
            row = dict(zip(batch, values, strict=True))
            for key in [key for key in row if key.endswith("text_ids")]:
                prefix = key.removesuffix("text_ids")
                length, count = row[prefix + "length"], row.get(prefix + "utterance_cnt")
                for name in (key, prefix + "text"):
                    if count is None:
                        row[name] = row[name][:length]
                    else:
                        row[name] = [u[:n] for u, n in zip(row[name], length[:count], strict=False)]
                        row[prefix + "length"] = length[:count]
            examples.append(json.dumps(row, sort_keys=True))
    return sorted(examples)


def assert_buckets_hold(found, data):
    hparams = data.hparams
    boundaries = hparams.bucket_boundaries
    sizes = hparams.bucket_batch_sizes or [hparams.batch_size] * (len(boundaries) + 1)
    keys = [key for key in data.list_items() if key.endswith("length")]
    if isinstance(data, tfseq.MultiAlignedData):
        keys = [next(filter(None, map(data.length_name, range(len(hparams.datasets)))))]
    for batch in found:
        lengths = [max(map(np.max, row)) for row in zip(*map(batch.get, keys), strict=True)]
        [bucket] = {bisect.bisect_right(boundaries, length) for length in lengths}
        assert len(lengths) <= sizes[bucket]
        assert len(lengths) == sizes[bucket] or hparams.allow_smaller_final_batch


def embeddings_of(data):
    if isinstance(data, tfseq.MonoTextData):
        return [data.embedding_init_value]
    if isinstance(data, tfseq.PairedTextData):
        return data.embedding_init_value()
    embeddings = map(data.embedding_init_value, range(len(data.hparams.datasets)))
    return [embedding and embedding.word_vecs for embedding in embeddings]
