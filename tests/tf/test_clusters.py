"""Distribution strategies and the tf.data service. Clusters are real processes on localhost."""

import contextlib
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, column, mono, of_lengths, write

import tfseq

keras = tf.keras
SECONDS = 240
# TensorFlow's servers listen on every interface, so they get a network that has no other.
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]


def run_cluster(script, *arguments):
    """A script's output. All that it starts gets SIGKILL: a hung worker ignores SIGTERM."""
    try:
        has_network = subprocess.run([*OWN_NETWORK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        has_network = False
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    with open("cluster.out", "w+") as out, open("cluster.err", "w+") as errors:
        process = subprocess.Popen(
            OWN_NETWORK + command if has_network else command,
            env=environment | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""},
            stdout=out,
            stderr=errors,
            start_new_session=True,
        )
        try:
            code = process.wait(SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        out.seek(0)
        errors.seek(0)
        assert code == 0, errors.read()
        return out.read()


def results(output):
    found = re.findall(r"(\d+) test examples, loss: ([\d.]+), accuracy: ([\d.]+)%", output)
    return [tuple(map(float, each)) for each in found]


@pytest.mark.keras3
@pytest.mark.program
def test_two_workers_equal_one_and_one_takes_over_from_two(monkeypatch, capsys):
    launcher = """
        import json, os, socket, subprocess, sys
        probes = [socket.create_server(("localhost", 0)) for _ in range(2)]
        cluster = {"worker": [f"localhost:{probe.getsockname()[1]}" for probe in probes]}
        del probes
        configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
        workers = [
            subprocess.Popen([sys.executable, *sys.argv[1:]], env=os.environ | {"TF_CONFIG": text})
            for text in map(json.dumps, configs)
        ]
        sys.exit(any(worker.wait() for worker in workers))
    """
    script = ROOT / "examples/multi_worker.py"
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.delenv("TF_CONFIG", raising=False)

    def alone(folder, steps):
        importlib.import_module(script.stem).train_and_test(folder, steps)
        return capsys.readouterr().out

    first, second = results(run_cluster(launcher, script, "two", "--steps=20"))
    [expected] = results(alone("one", 20))
    assert first == second == pytest.approx(expected, abs=1e-5)
    assert expected[0] == 200

    taken_over = alone("two", 50)
    assert "Starting at step 20" in taken_over
    [unbroken] = results(alone("unbroken", 50))
    assert results(taken_over)[0] == pytest.approx(unbroken, abs=1e-5)
    assert unbroken[1] < expected[1]
    assert unbroken[2] > 90


@pytest.mark.keras3
@pytest.mark.program
def test_a_service_with_two_workers_gives_each_pair_once():
    count, words = 5000, [f"w{i}" for i in range(5000)]
    side = {"vocab_file": write("vocab.txt", words), "bos_token": "", "eos_token": ""}

    def split(name, cuts):  # the two sides' files end at different lines
        return [
            write(f"{name}{i}.txt", part) for i, part in enumerate(np.split(np.array(words), cuts))
        ]

    hparams = {
        "source_dataset": side | {"files": split("source", [1500, 3000])},
        "target_dataset": side | {"files": split("target", [700, 4100])},
        "outputs": ["example_id", "source_text_ids", "target_text_ids"],
        "route": "streamed",
    }
    client = """
        import json, subprocess, sys
        WORKER = '''if True:
            import tensorflow as tf
            service = tf.data.experimental.service
            config = service.WorkerConfig(input(), worker_address="localhost:%port%")
            server = service.WorkerServer(config)
            print(flush=True)
            server.join()
        '''
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [subprocess.Popen([sys.executable, "-c", WORKER], **pipes) for _ in range(2)]

        import numpy as np, tensorflow as tf, tfseq
        service = tf.data.experimental.service
        dispatcher = service.DispatchServer()
        for worker in workers:
            print(dispatcher.target.removeprefix("grpc://"), file=worker.stdin, flush=True)
            assert worker.stdout.readline()
        data = tfseq.PairedTextData(json.loads(sys.argv[1]))
        by_hand = data.epoch(0).apply(service.distribute("distributed_epoch", dispatcher.target))
        for dataset in (data.for_service(dispatcher.target, parts=4), by_hand):
            rows, keys = [], data.list_items()
            for batch in dataset:
                rows += np.column_stack([batch[key] for key in keys]).tolist()
            print(json.dumps(rows))
    """
    in_parts, by_hand = map(json.loads, run_cluster(client, json.dumps(hparams)).splitlines())
    assert sorted(in_parts) == sorted(by_hand) == [[i, i + 4, i + 4] for i in range(count)]


def test_what_a_service_cannot_run_is_refused():
    packed = {"files": write("text.gz", b""), "vocab_file": write("vocab.txt", "a")}
    for data, parts, message in [
        (mono(["a"]), 2, "Set the hparam 'route' to 'streamed'"),
        (mono(["a"], route="streamed"), 0, "parts must be"),
        (mono(["a"], route="streamed", max_dataset_size=1), 2, "'max_dataset_size'"),
        (tfseq.MonoTextData({"dataset": packed, "route": "streamed"}), 2, r"text\.gz.*unpack"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.for_service(None, parts)


def test_mirrored_fit_with_a_token_budget_equals_one_device_and_resumes():
    budget = {"type": "tokens", "max_tokens": 50, "rows_multiple": 2}
    data = mono(of_lengths(i % 9 for i in range(41)), batching=budget, shuffle=True, seed=0)
    assert len({len(batch) for batch in column(data.epoch(0), "length")}) > 2

    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.optimizer.iterations.numpy() == data.num_batches() + 3:
                raise InterruptedError

    def fit(strategy, folder, *callbacks):
        with strategy.scope():
            model = keras.Sequential([keras.Input((None,), dtype="int64")])
            model.add(keras.layers.Embedding(12, 12, embeddings_initializer="zeros"))
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(keras.optimizers.SGD(1.0, momentum=0.5), loss, jit_compile=False)
        train = data.for_keras("input_ids", "label_ids", "label_weights")
        resume = tfseq.ResumeCallback(train, folder, save_freq=1)
        model.fit(train, epochs=3, callbacks=[resume, *callbacks], verbose=0)
        assert model.optimizer.iterations.numpy() == 3 * data.num_batches()
        return model.get_weights()[0]

    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with pytest.raises(InterruptedError):
        fit(mirrored, "run", Crash())
    expected = fit(tf.distribute.get_strategy(), None)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(fit(mirrored, "run"), expected, atol=1e-5)
