"""Results recorded from RETURNN and ESPnet."""

import json

import numpy as np
import pytest
from helpers import CONFORMANCE, batches, column, flat, write

import tfseq


def cases(name):
    path = CONFORMANCE / "returnn_espnet" / f"{name}.json"
    found = json.loads(path.read_bytes()) if path.exists() else []
    return pytest.mark.parametrize("case", found, ids=[case["id"] for case in found])


def check(case, compute):
    if case.get("error"):
        with pytest.raises((tfseq.HParamsError, tfseq.DataError)):
            compute()
    else:
        assert compute() == case["expected"]


def build(arrays, options=None, **hparams):
    datasets = [
        {"data_type": "array", "data_name": key, "arrays": own, **(options or {}).get(key, {})}
        for key, own in arrays.items()
    ]
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **hparams})


def ranges(lengths, **hparams):
    """For each batch, each row as [example, starts, ends]."""
    keys = list(lengths[0])
    arrays = {key: [np.zeros(example[key]) for example in lengths] for key in keys}
    outputs = ["example_id", *(f"{key}_{part}" for key in keys for part in ("start", "length"))]
    return [
        [
            [
                example,
                {key: batch[f"{key}_start"][row] for key in keys},
                {key: batch[f"{key}_start"][row] + batch[f"{key}_length"][row] for key in keys},
            ]
            for row, example in enumerate(batch["example_id"])
        ]
        for batch in batches(build(arrays, outputs=outputs, **hparams).batches(0))
    ]


@cases("chunking")
def test_chunking(case):
    hparams = {key: case[key] for key in ("chunking", "min_chunk_size")}
    check(case, lambda: [row for batch in ranges(case["lengths"], **hparams) for row in batch])


@cases("windows")
def test_windows(case):
    def compute():
        arrays = {
            key: [np.array(sequence[key], dtype) for sequence in case["sequences"]]
            for key, dtype in (("data", np.float32), ("classes", np.int32))
        }
        data = build(
            arrays,
            {"data": {"stack_frames": [case["window"] // 2] * 2, "edge": "zero"}},
            chunking=case["chunking"],
            min_chunk_size=case["min_chunk_size"],
            chunk_context=case["context_window"],
            outputs=[
                "example_id",
                *(f"{key}_{part}" for key in arrays for part in ("values", "length")),
            ],
        )
        return [
            {"seq_index": example}
            | {key: batch[f"{key}_values"][row][: batch[f"{key}_length"][row]] for key in arrays}
            for batch in batches(data.batches(0))
            for row, example in enumerate(batch["example_id"])
        ]

    check(case, compute)


@cases("ordering")
def test_ordering(case):
    arrays = {"data": [np.zeros(length) for length in case["lengths"]]}
    hparams = {key: case[key] for key in ("seq_ordering", "partition_epoch", "repeat_epoch")}
    hparams |= {"shuffle": True, "outputs": ["example_id"]}
    check(case, lambda: flat(build(arrays, **hparams).batches(case["epoch"] - 1)))


@cases("batching")
def test_batching(case):
    max_rows = case["max_seqs"] if case["max_seqs"] > 0 else None
    hparams = {
        "batching": {"type": "tokens", "max_tokens": case["batch_size"], "max_rows": max_rows},
        "seq_ordering": "default",
        "chunking": case["chunking"],
        "chunk_context": case["context_window"],
    }
    check(case, lambda: ranges(case["lengths"], **hparams))


@cases("samplers")
def test_samplers(case):
    files = [
        write(
            f"shape{number}",
            [f"{key} {','.join(map(str, shape))}" for key, shape in shapes.items()],
        )
        for number, shapes in enumerate(case["shapes"])
    ]
    ids, params = list(case["shapes"][0]) if files else [], dict(case["params"])
    top = {"allow_smaller_final_batch": not params.pop("drop_last", False), "shuffle": False}
    top |= {"batch_size": params.pop("batch_size")} if "batch_size" in params else {}
    top["batching"] = {"type": f"espnet_{case['type']}", "shape_files": files, **params}

    def compute():
        data = tfseq.ScalarData({"dataset": {"files": write("rows", range(len(ids)))}, **top})
        return [[ids[row] for row in batch] for batch in column(data.batches(0), "data")]

    check(case, compute)
    if case["type"] == "sorted" and files:
        sampler = tfseq.SortedBatchSampler
        check(case, lambda: list(map(list, sampler(shape_file=files[0], **case["params"]))))
