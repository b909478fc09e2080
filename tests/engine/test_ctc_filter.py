"""Keeping only the utterances whose transcript fits CTC."""

import itertools
import pickle

import numpy as np
import pytest
from helpers import ROOT, text

import tfseq
from tfseq.engine import ctc_filter

NO_MARKERS = {"bos_token": "", "eos_token": ""}


def built(frames, transcripts, options, markers=NO_MARKERS, **top):
    features = {"data_type": "array", "data_name": "x", "arrays": [np.zeros(n) for n in frames]}
    datasets = [text(transcripts, min_seq_length=0, **markers), features]
    hparams = {"datasets": datasets, "ctc_filter": options, "outputs": ["example_id"], **top}
    return tfseq.MultiAlignedData({"shuffle": False, **hparams})


def kept(data):
    return [int(each) for batch in data.batches() for each in batch["example_id"]]


def has_alignment(transcript, outputs):
    """Try every path, and collapse it as CTC does."""
    paths = itertools.product("ab-", repeat=outputs)
    collapsed = ("".join(label for label, _ in itertools.groupby(path)) for path in paths)
    return outputs > 0 and transcript in {each.replace("-", "") for each in collapsed}


def test_exactly_those_with_an_alignment_are_kept(monkeypatch):
    monkeypatch.setattr(ctc_filter, "_LABELS_AT_ONCE", 7)
    words = ["".join(word) for n in range(5) for word in itertools.product("ab", repeat=n)]
    cases = list(itertools.product(range(6), words))
    data = built([n for n, _ in cases], [" ".join(word) for _, word in cases], {})
    expected = [i for i, (n, word) in enumerate(cases) if has_alignment(word, n)]
    assert kept(data) == kept(pickle.loads(pickle.dumps(data))) == expected
    assert data.report().dropped == {"ctc_filter": len(cases) - len(expected)}


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        ({"subsampling": 4}, lambda n: len(range(0, n, 4))),
        ({"subsampling": 4, "window": 4}, lambda n: n // 4),
        ({"subsampling": 4, "window": 7}, lambda n: ((n - 1) // 2 - 1) // 2),
    ],
)
def test_subsampling(options, outputs):
    data = built(range(30), ["a a b"] * 30, options)
    assert kept(data) == [n for n in range(30) if outputs(n) >= 4]


def test_markers_are_labels_and_unknown_words_repeat():
    assert kept(built([3, 4], ["a b", "a b"], {}, markers={})) == [1]
    assert kept(built([3, 4], ["a y z", "a y z"], {})) == [1]


def test_labels_may_be_numbers():
    features = {"data_type": "array", "data_name": "x", "arrays": [np.zeros(2)] * 2}
    labels = {"data_type": "array", "data_name": "y", "arrays": [[1, 1], [1, 2]]}
    hparams = {"datasets": [labels, features], "outputs": ["example_id"]}
    assert kept(tfseq.MultiAlignedData(hparams | {"ctc_filter": {"labels": "y"}})) == [1]
    with pytest.raises(tfseq.HParamsError, match="text or of whole numbers"):
        tfseq.MultiAlignedData(hparams | {"ctc_filter": {}})


def spoken(labels, audio=None, **top):
    """A recording of 2400 samples, with so many labels."""
    files = str(ROOT / "hparams/sample/speech/utt1.wav")
    datasets = [
        {"data_type": "audio", "data_name": "speech", "files": files, **(audio or {})},
        text([" ".join("ab"[i % 2] for i in range(labels))], **NO_MARKERS),
    ]
    return tfseq.MultiAlignedData({"datasets": datasets, **top})


@pytest.mark.parametrize(("labels", "count"), [(5, 1), (6, 0)])
def test_frames_are_those_that_the_transformations_leave(labels, count):
    # 2400 samples make 28 frames, then 10 stacked ones, and then 5 outputs.
    steps = [{"type": "log_mel", "kwargs": {"num_bins": 20}}]
    steps.append({"type": "stack_frames", "kwargs": {"stride": 3}})
    data = spoken(labels, batch_transformations=steps, ctc_filter={"subsampling": 2})
    assert data.report().kept == count


@pytest.mark.parametrize(("labels", "count"), [(25, 1), (26, 0)])
def test_a_transcript_must_fit_at_the_fastest_speed(labels, count):
    # At 1.1 times the speed, 2400 samples are 2182, which make 25 frames and not 28.
    steps = [{"type": "log_mel", "kwargs": {"num_bins": 20}}]
    audio = {"speed_factors": [0.9, 1.0, 1.1]}
    data = spoken(labels, audio, batch_transformations=steps, ctc_filter={})
    assert [data.report(epoch).kept for epoch in range(4)] == [count] * 4


def test_evaluation_keeps_all_and_warns():
    with pytest.warns(UserWarning, match="Evaluation mode keeps them"):
        data = built([2, 2, 3], ["a b", "a a", "a a"], {}, training=False)
    assert kept(data) == [0, 1, 2]
    [warning] = data.report().warnings
    assert warning.startswith("1 utterance(s) have too few frames")
    assert "text.txt, line 2" in warning


@pytest.mark.parametrize(
    ("options", "top", "message"),
    [
        (4, {}, "must be a dict"),
        ({"subsampling": 0}, {}, "'ctc_filter.subsampling' must be"),
        ({"subsample": 2}, {}, "nearest valid key is 'ctc_filter.subsampling'"),
        ({"features": "y"}, {}, "'ctc_filter.features' must be one of"),
        ({"features": "x", "labels": "x"}, {}, "must be one of"),
        ({}, {"chunking": 2}, "cannot be combined with 'chunking'"),
    ],
)
def test_slips_are_refused(options, top, message):
    with pytest.raises(tfseq.HParamsError, match=message):
        built([2], ["a"], options, **top)
