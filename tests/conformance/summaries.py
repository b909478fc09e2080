"""Finding the cases of the speech and array formats, and comparing a stream with its summary."""

import json

import numpy as np
import pytest
from helpers import CONFORMANCE


def cases(*formats):
    """Parametrise a test with the `folder` and `case` of every case of these formats."""
    found = [
        pytest.param(path.parent, case, id=f"{path.parent.name}-{case['name']}")
        for path in sorted(CONFORMANCE.rglob("expected.json"))
        for case in json.loads(path.read_bytes())["cases"]
        if case["format"] in formats
    ]
    return pytest.mark.parametrize(("folder", "case"), found)


def assert_summary(sequences, summary):
    """Each sequence is an array of [steps] or [steps, dim]."""
    assert [len(sequence) for sequence in sequences] == summary["lengths"]
    rows = [np.asarray(s, np.float64).reshape(len(s), summary["dim"]) for s in sequences]
    x = np.concatenate(rows)
    for key, found in (("sum", x.sum()), ("abs_sum", np.abs(x).sum())):
        assert abs(found - summary[key]) <= 1e-6 * summary["abs_sum"], key
    r, c = np.indices(x.shape)
    checksum = (np.arcsinh(x) * (1 + (31 * r + 17 * c) % 101)).sum()
    assert abs(checksum - summary["checksum"]) <= summary["checksum_tol"]
    cells = np.column_stack([r[x != 0], c[x != 0], x[x != 0]])
    pairs = [(cells[:5], summary["head"]), (cells[-5:], summary["tail"])]
    for found, expected in [*pairs, *zip(rows, summary.get("values", rows), strict=True)]:
        np.testing.assert_allclose(found.ravel(), np.ravel(expected), rtol=1e-5, atol=1e-5)
