"""Ranges are copied in different ways, by how long they are and how many share their length."""

import numpy as np
import pytest

import tfseq

COMMON, RARE, LONG = [1, 7, 12] * 80, list(range(2, 70)), [1023, 1024, 1025, 3000]
LENGTH = 1500


@pytest.fixture
def documents():
    rng = np.random.default_rng(0)
    lengths = rng.permutation(COMMON + RARE + LONG)
    return [np.append(rng.integers(2, 999, length - 1), 1) for length in lengths]


def batches_of(documents, folder, dtype, **hparams):
    for number, part in enumerate((documents[:100], documents[100:])):
        np.save(folder / f"{number}.npy", np.concatenate(part).astype(dtype))
    ids = {"data_type": "token_ids", "files": folder / "*.npy", "vocab_size": 999, "split_at_id": 1}
    return tfseq.MultiAlignedData({"datasets": [ids], "seed": 0, **hparams}).batches()


@pytest.mark.parametrize("dtype", ["uint16", "int64"])
def test_padded_rows_hold_their_documents(documents, tmp_path, dtype):
    outputs = ["text_ids", "mask", "positions", "example_id"]
    [batch] = batches_of(documents, tmp_path, dtype, batch_size=len(documents), outputs=outputs)

    assert sorted(batch["example_id"]) == list(range(len(documents)))
    for ids, mask, positions, example in zip(*(batch[key] for key in outputs), strict=True):
        length = len(documents[example])
        np.testing.assert_array_equal(ids[:length], documents[example])
        np.testing.assert_array_equal(mask, np.arange(len(mask)) < length)
        np.testing.assert_array_equal(positions, np.arange(len(mask)) * mask)


def test_split_rows_hold_the_documents_end_to_end(documents, tmp_path):
    batching = {"type": "packed", "length": LENGTH, "split": True}
    outputs = ["text_ids", "segment_ids", "positions", "example_id"]
    [batch] = batches_of(
        documents, tmp_path, "uint16", batching=batching, batch_size=8, outputs=outputs
    )

    order = [example for example in dict.fromkeys(batch["example_id"].flat) if example >= 0]
    line = np.concatenate([documents[example] for example in order])
    assert sorted(order) == list(range(len(documents)))
    np.testing.assert_array_equal(batch["text_ids"].ravel()[: len(line)], line)
    expected = np.zeros((2, 8 * LENGTH), int)
    for step in range(len(line)):
        if step % LENGTH == 0:
            segment, position = 1, 0
        elif line[step - 1] == 1:
            segment, position = segment + 1, 0
        expected[:, step] = segment, position
        position += 1
    np.testing.assert_array_equal(batch["segment_ids"].ravel(), expected[0])
    np.testing.assert_array_equal(batch["positions"].ravel(), expected[1])
