"""Windows of shards, and corpora on an S3 mock on loopback. Nothing here may reach another host."""

import os
import threading
from itertools import pairwise
from pathlib import Path

import boto3
import pytest
from corpora import assert_same_batches, prepared
from helpers import column, flat, of_lengths, result, text
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import tfseq
from tfseq.store import shard_cache

SHARDS, EACH = 8, 10
BATCHINGS = [
    {"batch_size": 3, "bucket_boundaries": [4, 10]},
    {"batching": {"type": "tokens", "max_tokens": 30}},
    {"batch_size": 2, "batching": {"type": "packed", "length": 12}},
    {"batch_size": 2, "batching": {"type": "packed", "length": 7, "split": True}},
]


def hparams():
    lines = of_lengths(1 + number % 9 for number in range(SHARDS * EACH))
    return {"type": "MonoTextData", "dataset": text(lines)}


def opened(corpus, **keys):
    keys = {"seed": 1, "outputs": ["example_id", "text_ids"], "shard_window": 2, **keys}
    return tfseq.build({"corpus": corpus, **keys})


def examples_of(batch):
    return [example for example in batch["example_id"].ravel().tolist() if example >= 0]


@pytest.mark.parametrize("keys", BATCHINGS)
def test_an_epoch_goes_window_by_window(keys):
    data = opened(prepared(hparams(), "corpus", SHARDS), **keys)
    orders = []
    for epoch in range(3):
        batches = list(map(examples_of, data.batches(epoch)))
        assert len(batches) == data.num_batches(epoch) <= data.route.most_batches()
        orders.append([example for batch in batches for example in batch])
        assert set(orders[-1]) == set(range(SHARDS * EACH))
        windows = [{example // EACH % 4 for example in batch} for batch in batches]
        assert all(len(window) == 1 for window in windows)
        assert sum(one != other for one, other in pairwise(windows)) == 3
        assert list(map(examples_of, data.batches(epoch, start=5))) == batches[5:]
    assert len({tuple(order) for order in orders}) == 3
    assert len({order[0] // EACH % 4 for order in orders}) > 1


def test_evaluation_keeps_to_windows_in_file_order():
    data = opened(prepared(hparams(), "corpus", SHARDS), training=False, batch_size=15)
    assert flat(data.batches()) == list(range(80))
    assert [len(batch) for batch in column(data.batches())] == [15, 5] * 4


def test_windows_are_not_for_mixing_examples():
    member = {"corpus": prepared(hparams(), "corpus", SHARDS), "shard_window": 2}
    with pytest.raises(tfseq.HParamsError, match="shard_window"):
        tfseq.MixedData({"builders": [member, member], "mix": "examples"})


@pytest.fixture(scope="module")
def bucket():
    """A client, and the URL of a folder with `{}` for its name."""
    server = make_server("127.0.0.1", 0, DomainDispatcherApplication(create_backend_app), True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{server.server_port}"
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "SECRET"}
        client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{address}", **keys)
        client.create_bucket(Bucket="portable")
        query = f"?region=us-east-1&scheme=http&endpoint_override={address}"
        yield client, "s3://made-up:SECRET@portable/{}" + query
    server.shutdown()


def cached_bytes():
    return sum(path.stat().st_size for path in Path("cache").rglob("shard-*"))


def wait_for_fetches():
    for thread in threading.enumerate():
        if thread.name == "tfseq-fetch":
            thread.join()


def test_shards_are_fetched_ahead_into_a_bounded_cache(bucket, monkeypatch, capsys):
    url = prepared(hparams(), bucket[1].format("whole"), shards=5)
    local = opened(prepared(hparams(), "corpus", shards=5), shard_window=1, batch_size=8)
    room = 3 * max(path.stat().st_size for path in Path("corpus").glob("*.arrow"))
    fetched, download = [], shard_cache._download

    def watched(listed, path):
        if path.name.startswith("shard-"):
            fetched.append(int(path.name[6:12]))
            assert cached_bytes() <= room
        download(listed, path)

    monkeypatch.setattr(shard_cache, "_download", watched)
    keys = {"shard_window": 1, "batch_size": 8, "cache_dir": "cache"}
    with pytest.raises(tfseq.HParamsError, match="'shard_cache_bytes' must be at least"):
        opened(url, **keys, shard_cache_bytes=room // 2)
    data = opened(url, **keys, shard_cache_bytes=room)
    assert (data.num_batches(), fetched) == (10, [])

    order = [examples_of(batch)[0] // 16 for batch in local.batches()][::2]
    batches = data.batches()
    for step in range(8):
        assert batches[step]["text_ids"].tolist() == local.batches()[step]["text_ids"].tolist()
        wait_for_fetches()
        assert sorted(fetched) == sorted(order[: step // 2 + 2])
    assert data.route.fingerprint == local.route.fingerprint

    [entry] = result(capsys, "cache", "clear", "--cache-dir", "cache")["entries"]
    assert (entry["state"], cached_bytes()) == ("cleared", 0)
    monkeypatch.setattr(shard_cache, "_download", download)
    assert_same_batches(data, local)
    wait_for_fetches()


def test_a_position_knows_the_window_that_a_remote_corpus_has_by_default(bucket, monkeypatch):
    monkeypatch.setattr("tfseq.builders.stored_corpus._REMOTE_WINDOW", 1)
    url, local = (prepared(hparams(), at, shards=2) for at in (bucket[1].format("two"), "corpus"))

    def fingerprint(corpus, window):
        return opened(corpus, shard_window=window).route.fingerprint

    assert fingerprint(url, None) == fingerprint(local, 1) != fingerprint(local, None)
    assert fingerprint(url, 2) == fingerprint(local, None)


def test_a_damaged_or_missing_remote_shard_is_named(bucket, capsys):
    client, url = bucket[0], prepared(hparams(), bucket[1].format("harmed"), shards=2)
    assert result(capsys, "verify", url)["shards"] == 2
    local = prepared(hparams(), "corpus", shards=2)
    assert_same_batches(opened(url, shard_window=None), opened(local, shard_window=None))
    place = {"Bucket": "portable", "Key": "harmed/shard-000001.arrow"}
    content = client.get_object(**place)["Body"].read()
    client.put_object(**place, Body=content.replace(b"\4\5\6", b"\5\5\6", 1))
    data = opened(url, shard_window=1, cache_dir="cache")
    with pytest.raises(tfseq.DataError, match=r"shard-000001\.arrow.*SHA-256") as error:
        list(data.batches())
    assert "SECRET" not in str(error.value)
    client.delete_object(**place)
    with pytest.raises(FileNotFoundError, match=r"shard-000001\.arrow.*is missing"):
        list(data.batches())
    wait_for_fetches()
    assert not list(Path("cache").rglob("shard-000001*"))
