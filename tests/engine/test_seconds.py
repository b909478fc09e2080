"""Seconds in budgets, in the report and in `inspect`."""

import json

import numpy as np
import pytest
from helpers import ROOT, command, result, text, write

import tfseq

FRAMES = {"a": 10, "b": 20, "c": 29, "d": 50, "e": 400}
SPEECH = ROOT / "hparams/sample/speech"


def htk(period=100_000, **keys):
    features = {key: np.zeros((count, 2)) for key, count in FRAMES.items()}
    tfseq.write_htk("all.htk", features, scp_file="all.scp", frame_period=period)
    return {"data_type": "htk", "data_name": "speech", "files": "all.scp", **keys}


def built(*datasets, **top):
    return tfseq.MultiAlignedData({"datasets": list(datasets), "seed": 0, **top})


def rows(data):
    return [batch["speech_length"].tolist() for batch in data.batches()]


@pytest.mark.parametrize(
    ("period", "seconds", "steps"), [(100_000, 0.58, 58), (300_000, 3, 100), (50_000, 0.29, 58)]
)
@pytest.mark.parametrize("more", [{}, {"num_shapes": 3}, {"oversized": "drop"}])
def test_a_budget_in_seconds_gives_the_batches_of_that_in_steps(period, seconds, steps, more):
    features = htk(period)
    timed = built(features, batching={"type": "tokens", "max_seconds": seconds, **more})
    counted = built(features, batching={"type": "tokens", "max_tokens": steps, **more})
    assert rows(timed) == rows(counted)


def test_a_budget_of_audio_counts_padding():
    audio = {"data_type": "audio", "data_name": "speech", "files": str(SPEECH / "*.wav")}
    data = built(audio, batching={"type": "tokens", "max_seconds": 0.7}, shuffle=False)
    assert rows(data) == [[2400, 2800], [3200]]
    data = built(audio, batching={"type": "tokens", "max_seconds": 0.69}, shuffle=False)
    assert rows(data) == [[2400], [2800], [3200]]


@pytest.mark.parametrize(
    ("max_tokens", "sizes"), [(None, [5]), (8, [2, 2, 1]), ({"speech": 90}, [3, 1, 1])]
)
def test_a_plain_max_tokens_beside_seconds_is_for_the_text(max_tokens, sizes):
    batching = {"type": "tokens", "max_seconds": 100, "max_tokens": max_tokens}
    data = built(htk(), text(["a b"] * 5), batching=batching, shuffle=False)
    assert [len(each) for each in rows(data)] == sizes


@pytest.mark.parametrize("seconds", [0, -1, True, "10", float("nan"), {"speech": 1}])
def test_a_budget_must_be_a_positive_number(seconds):
    with pytest.raises(tfseq.HParamsError, match=r"'batching\.max_seconds' must be a number"):
        built(htk(), batching={"type": "tokens", "max_seconds": seconds})


def test_errors_name_the_budget_in_seconds():
    batching = {"type": "tokens", "max_seconds": 1, "oversized": "error"}
    with pytest.raises(tfseq.HParamsError, match="needs a dataset whose steps have a duration"):
        built(text(["a"]), batching=batching)
    with pytest.raises(tfseq.DataError, match=r"'batching\.max_seconds' is too small for 1 "):
        built(htk(), batching=batching)


def test_the_report_has_the_hours_kept_and_dropped():
    report = built(htk(min_seconds=0.15, max_seconds=0.5)).report()
    assert report.hours_kept == pytest.approx(0.99 / 3600)
    dropped = {"datasets[0].min_seconds": 0.1 / 3600, "datasets[0].max_seconds": 4 / 3600}
    assert report.hours_dropped == pytest.approx(dropped)
    assert "3 kept (1.0 s)\n" in str(report)
    assert "1 dropped by datasets[0].max_seconds (4.0 s)" in str(report)
    assert "5 kept (14.14 h)" in str(built(htk(period=10**9)).report())


def test_text_has_no_hours():
    report = built(text(["a", "a b"]), max_dataset_size=1).report()
    assert (report.hours_kept, report.hours_dropped) == (None, {})


def test_an_utterance_without_features_lasts_no_time():
    words = text([f"{key} a" for key in "abcdef"], keyed=True)
    report = built(words, htk(), on_mismatch="skip").report()
    assert report.dropped == {"on_mismatch": 1}
    assert report.hours_dropped == {"on_mismatch": 0}


def test_a_mixture_adds_up_the_hours():
    members = [{"type": "MultiAlignedData", "datasets": [htk(max_seconds=n)]} for n in (0.1, 0.2)]
    report = tfseq.MixedData({"builders": members, "seed": 0}).report()
    assert report.hours_kept == pytest.approx(0.4 / 3600)
    assert sum(report.hours_dropped.values()) == pytest.approx((4.99 + 4.79) / 3600)


def test_inspect_shows_seconds_and_suggests_a_budget_in_them(capsys):
    hparams = {"type": "MultiAlignedData", "datasets": [htk(max_seconds=1)]}
    path = write("task.json", json.dumps(hparams))
    found = result(capsys, "inspect", path)
    seconds = found["seconds"]["speech"]
    assert (seconds["min"], seconds["max"]) == (0.1, 0.5)
    suggested = [each["hparams"].get("batching") for each in found["suggestions"]]
    assert {"type": "tokens", "max_seconds": 2} in suggested
    lines = [line.split() for line in command(capsys, "inspect", path)[1].splitlines()]
    assert ["kept", "4", "1.1", "s"] in lines
    assert ["dropped", "by", "datasets[0].max_seconds", "1", "4.0", "s"] in lines
