"""Beam with real worker processes. Its runner listens on every interface, so it gets no network."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import ROOT, write
from prepared import content, prepare

OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
WORKERS = "--runner=FnApiRunner --direct_running_mode=multi_processing --direct_num_workers=2"
SHARD_BYTES = 256


def run_without_network(script, *arguments):
    """The output of a script that must succeed. No process that it starts outlives it."""
    if importlib.util.find_spec("apache_beam") is None:
        pytest.skip("apache-beam is not installed")
    try:
        subprocess.run([*OWN_NETWORK, "true"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("no network namespace can be made, and Beam listens on every interface")
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with open("beam.out", "w") as out, open("beam.err", "w") as errors:
        process = subprocess.Popen(
            [*OWN_NETWORK, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
            env=environment | {"PYTHONPATH": str(ROOT)},
            stdout=out,
            stderr=errors,
            start_new_session=True,
        )
    try:
        code = process.wait(240)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert code == 0, Path("beam.err").read_text()
    return Path("beam.out").read_text()


@pytest.fixture
def hparams():
    write("a.txt", "".join(f"{'a ' * (n % 7)}{n % 3}\n" for n in range(90)))
    write("vocab.txt", "a\n0\n1\n2\n")
    return {"type": "MonoTextData", "dataset": {"files": "a.txt", "vocab_file": "vocab.txt"}}


@pytest.mark.keras3  # it is slow, and once is enough
@pytest.mark.program
def test_the_transform_makes_the_missing_shards_on_worker_processes(hparams):
    size = ("--shard-mb", SHARD_BYTES / 2**20)
    prepare(hparams, *size, output="whole")
    prepare(hparams, *size, "--shard", "1/4")
    made_before = Path("out/shard-000001.arrow").stat()
    script = """
        import json, os, sys
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from tfseq.beam import PrepareCorpus

        def note(summary):
            with open("summary.json", "w") as file:
                json.dump(summary | {"process": os.getpid()}, file)

        preparing = PrepareCorpus("task.json", "out", shard_bytes=int(sys.argv[1]))
        with beam.Pipeline(options=PipelineOptions(sys.argv[2:])) as pipeline:
            pipeline | beam.Create(["an", "earlier", "step"]) | preparing | beam.Map(note)
        print(os.getpid())
    """
    launcher = run_without_network(script, SHARD_BYTES, *WORKERS.split())
    summary = json.loads(Path("summary.json").read_text())
    assert summary["process"] != int(launcher.split()[-1])
    assert summary["corpora"][0]["examples"] == 90
    assert content("out") == content("whole")
    assert Path("out/shard-000001.arrow").stat().st_ino == made_before.st_ino


@pytest.mark.program
def test_the_commands_pass_their_last_flags_to_beam(hparams):
    size = ("--shard-mb", SHARD_BYTES / 2**20)
    prepare(hparams, *size, output="whole")
    Path("vocab.txt").unlink()
    script = """
        import sys
        from tfseq.cli.main import main

        assert main(["vocab", "task.json", "--work-dir", "counts", *sys.argv[1:]]) == 0
        assert main(["prepare", "task.json", "--output", "out", *sys.argv[1:]]) == 0
    """
    run_without_network(script, *size, "--beam", "--runner=FnApiRunner")
    assert Path("vocab.txt").read_text() == "a\n0\n1\n2\n"
    assert content("out") == content("whole")
