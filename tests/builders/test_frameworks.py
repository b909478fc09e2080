"""`data.batches` in JAX and PyTorch. Each runs in a process that has not loaded TensorFlow."""

import json
import shutil
from importlib.util import find_spec

import pytest
from helpers import ROOT, column, run_python, write

import tfseq

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
@pytest.mark.program
def test_a_jax_loop_learns_the_next_token():
    write("text.txt", ["a b c d"[: 2 * (i % 4) + 1] for i in range(64)])
    write("vocab.txt", list("abcd"))
    script = """
        import sys, jax, jax.numpy as jnp, tfseq
        data = tfseq.MonoTextData({
            "dataset": {"files": "text.txt", "vocab_file": "vocab.txt"},
            "batching": {"type": "tokens", "max_tokens": 64, "num_shapes": 1},
            "outputs": ["input_ids", "label_ids", "label_weights"],
            "seed": 1,
        })

        def loss(table, batch):
            scores = jax.nn.log_softmax(table[batch["input_ids"]])
            right = jnp.take_along_axis(scores, batch["label_ids"][..., None], -1)[..., 0]
            return -jnp.average(right, weights=batch["label_weights"])

        step = jax.jit(lambda table, batch: table - 5 * jax.grad(loss)(table, batch))
        table = jnp.zeros((data.vocab.size, data.vocab.size))
        for epoch in range(10):
            for batch in data.batches(epoch):
                table = step(table, batch)
        print(table.argmax(-1)[jnp.array([1, 4, 7])].tolist(), "tensorflow" in sys.modules)
    """
    assert run_python(script) == "[4, 5, 2] False\n"


LOADER = """
    import json, sys, torch, tfseq
    data = tfseq.build(sys.argv[1])
    loader = torch.utils.data.DataLoader(
        data.batches(1), batch_size=None, num_workers=2, multiprocessing_context=sys.argv[2]
    )
    ids = [batch["text_ids"] for batch in loader]
    assert all(each.dtype == torch.int64 for each in ids) and len(loader) == len(ids)
    print(json.dumps([[each.tolist() for each in ids], "tensorflow" in sys.modules]))
"""


@needs_torch
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.program
def test_two_workers_of_a_data_loader_give_the_epoch_in_order(start_method):
    shutil.copytree(ROOT / "hparams/sample", "sample")
    dataset = {"files": "sample/sentences.en", "vocab_file": "sample/vocab.en"}
    hparams = {"type": "MonoTextData", "dataset": dataset, "batch_size": 1, "seed": 3}
    write("data.json", json.dumps(hparams))
    expected = column(tfseq.build(hparams).batches(1), "text_ids")
    assert json.loads(run_python(LOADER, "data.json", start_method)) == [expected, False]


@pytest.mark.program
def test_a_forked_worker_that_needs_tensorflow_gets_an_error_and_does_not_hang():
    script = """
        import os, sys, tfseq
        batches = tfseq.build(sys.argv[1]).batches()
        if not os.fork():
            try:
                batches[0]
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "multiprocessing_context='spawn'" in run_python(script, ROOT / "hparams/records.yaml")
