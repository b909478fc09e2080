"""Reading from an S3 mock on loopback. Nothing here may reach another host."""

import gzip
import importlib.util
import json
import os
from pathlib import Path

import boto3
import pytest
from helpers import example, flat, mono, run_python, text, write_records
from moto.server import ThreadedMotoServer

import tfseq

pytestmark = pytest.mark.tensorflow  # for the records and the streamed route

HAS_IO = importlib.util.find_spec("tensorflow_io") is not None
READ = """
    import json, os, sys, tfseq
    route, query = sys.argv[1:]
    def url(name):
        return f"s3://corpus/{name}{query}"
    data = tfseq.MultiAlignedData({"route": route, "shuffle": False, "datasets": [
        {"files": url("a.txt"), "vocab_file": "text.vocab"},
        {"files": url("n.gz"), "data_type": "int"},
        {"files": url("r"), "data_type": "tf_record", "data_name": "r",
         "feature_original_types": {"id": ["int64"]}},
    ]})
    [batch] = data.dataset
    try:
        tfseq.ScalarData({"route": route, "dataset": {"files": url("gone")}})
    except FileNotFoundError:
        values = [batch[key].numpy().tolist() for key in ("text_ids", "data", "r_id")]
        print(json.dumps([values, "tensorflow_io" in sys.modules]), flush=True)
    if route == "streamed":
        os._exit(0)  # tensorflow-io aborts at the exit of any program that has used its S3 client
"""
EXPECTED = [[[1, 4, 2], [1, 5, 2]], [7, 8], [1, 2]]


@pytest.fixture
def endpoint(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    address = f"127.0.0.1:{server.get_host_and_port()[1]}"
    for name in [n for n in os.environ if n.startswith("AWS_") or n.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": f"http://{address}",
        "S3_ENDPOINT": f"http://{address}",  # tensorflow-io's name for it
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    client = boto3.client("s3", endpoint_url=f"http://{address}")
    client.create_bucket(Bucket="corpus")
    records = Path(write_records("r", [example(id=1), example(id=2)])).read_bytes()
    for key, body in {"a.txt": b"a\nb\n", "n.gz": gzip.compress(b"7\n8\n"), "r": records}.items():
        client.put_object(Bucket="corpus", Key=key, Body=body)
    text([])
    yield address
    server.stop()


def test_the_planned_route_needs_no_tensorflow_io(endpoint):
    query = f"?region=us-east-1&scheme=http&endpoint_override={endpoint}"
    assert json.loads(run_python(READ, "planned", query)) == [EXPECTED, False]


def test_globs_and_credentials(endpoint, caplog, monkeypatch):
    monkeypatch.setattr("tfseq.store.progress._QUIET_SECONDS", 0)
    query = f"?region=us-east-1&scheme=http&endpoint_override={endpoint}"
    client = boto3.client("s3", endpoint_url=f"http://{endpoint}")
    hparams = b"type: MonoTextData\nshuffle: false\ndataset: {files: 'p/?.txt*', vocab_file: a.txt}"
    objects = {"h.yaml": hparams, "p/1.txt": b"b\n", "p/2.txt": b"a \0\n", "p/3.txt.gz": b""}
    for key, body in objects.items():
        client.put_object(Bucket="corpus", Key=key, Body=body)
    folder = "s3://made-up:SECRET@corpus"
    monkeypatch.setattr("tfseq.store.cache.LARGE_BYTES", 0)
    with caplog.at_level("INFO", "tfseq"), pytest.warns(UserWarning, match=r"\*@corpus") as caught:
        data = tfseq.build(f"{folder}/h.yaml{query}")
    assert flat(data.batches(), "text_ids") == [[1, 5, 2, 0], [1, 4, 3, 2]]
    assert len(caught) == 2  # the NUL byte and the empty shard
    with pytest.raises(tfseq.DataError, match="line 1") as error:
        tfseq.ScalarData({"dataset": {"files": f"{folder}/a.txt{query}"}})
    logged = [record.getMessage() for record in caplog.records if record.name == "tfseq"]
    entries = [path.read_bytes() for path in Path("user-cache").rglob("*.tfseq")]
    assert logged
    assert entries
    assert "SECRET" not in f"{logged} {entries} {data.report()} {error.value}"


@pytest.mark.skipif(not HAS_IO, reason="needs the io extra")
@pytest.mark.usefixtures("endpoint")
def test_the_streamed_route_reads_through_tensorflow_io():
    assert json.loads(run_python(READ, "streamed", "")) == [EXPECTED, True]


@pytest.mark.skipif(HAS_IO, reason="needs the io extra to be absent")
@pytest.mark.usefixtures("endpoint")
def test_the_streamed_route_asks_for_the_extra():
    with pytest.raises(ValueError, match="'io' extra"):
        mono([], {"files": "s3://corpus/a.txt"}, route="streamed")
