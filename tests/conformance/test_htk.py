"""CNTK's cases for HTK features, MLF labels and lattices."""

import numpy as np
import pytest
from helpers import flat, sequences
from summaries import assert_summary, cases

import tfseq


@pytest.fixture(autouse=True)
def _in_the_folder(_private_folders, folder, monkeypatch):
    monkeypatch.chdir(folder)


def build(datasets, **top):
    return tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, **top})


def check(case, make):
    if case.get("error"):
        with pytest.raises(tfseq.DataError):
            make()
        return None
    data = make()
    assert data.report().kept == case["num_sequences"]
    return data


@cases("htk_file")
def test_feature_file(folder, case):
    if data := check(case, lambda: build([{"data_type": "htk", "files": case["inputs"]["file"]}])):
        assert data.metadata()["header"] == case["header"]
        assert_summary(sequences(data), case["streams"]["features"])


@cases("htk")
def test_features_and_labels(folder, case):
    features = case["inputs"]["features"]
    datasets = [
        {
            "data_type": "htk",
            "data_name": name,
            "files": own["scp"],
            "dim": own["dim"],
            "base_dir": own.get("prefix"),
            "stack_frames": own.get("context"),
            "repeat_over": next(iter(features)) if own.get("expand_to_utterance") else None,
        }
        for name, own in features.items()
    ] + [
        {
            "data_type": "mlf",
            "data_name": name,
            "files": own["mlf"],
            "num_classes": own["dim"],
            "state_list_file": own.get("state_list"),
        }
        for name, own in case["inputs"].get("labels", {}).items()
    ]
    if data := check(case, lambda: build(datasets, on_mismatch="skip")):
        for name, summary in case["streams"].items():
            assert_summary(sequences(data, name), summary)


@cases("lattice")
def test_lattices(folder, case):
    inputs = case["inputs"]
    labels = {
        "data_type": "mlf",
        "data_name": "y",
        "files": inputs["mlf"],
        "state_list_file": inputs["state_list"],
        "tying_file": inputs["tying"],
        "transitions_file": inputs["transp"],
    }
    features = {"data_type": "htk", "data_name": "x", "files": inputs["scp"], "dim": inputs["dim"]}
    datasets = [features, labels, {"data_type": "lattice", "files": inputs["toc"]}]
    if not (data := check(case, lambda: build(datasets))):
        return
    assert flat(build(datasets, outputs=["example_key"]).batches(), "example_key") == case["keys"]

    def part(key, count):
        rows = zip(flat(data.batches(), key), flat(data.batches(), count), strict=True)
        return [np.array(row[:length]) for row, length in rows]

    edges = list(
        map(np.hstack, zip(*(part(k, "num_edges") for k in ("edges", "scores")), strict=True))
    )
    times, units = part("node_times", "num_nodes"), part("units", "num_units")
    for name, found in (("node_times", times), ("edges", edges), ("units", units)):
        assert_summary(found, case["streams"][name])
    if "cntk_path_scores" in case:
        each = zip(
            times, edges, units, part("unit_hmms", "num_units"), sequences(data, "x"), strict=True
        )
        scores = [path_score(data.metadata()["hmm_set"], *own) for own in each]
        np.testing.assert_allclose(scores, case["cntk_path_scores"], atol=2e-3)


def path_score(hmm_set, times, edges, units, hmms, likelihoods):
    """The log-sum over all paths, which takes the HMM indices and matrices to be right."""
    reached = np.append(0, np.full(len(times) - 1, -np.inf))
    for number, (start, end, _, score) in enumerate(edges):
        time, is_own = times[int(start)], units[:, 0] == number
        for frames, hmm in zip(units[is_own, 2], hmms[is_own], strict=True):
            model = hmm_set["hmms"][hmm]
            moves = hmm_set["transitions"][model["transitions"]]
            best = moves[0]
            for frame in likelihoods[time : time + frames]:
                best = ((best[:-1] + frame[model["states"]])[:, None] + moves[1:]).max(axis=0)
            score, time = score + best[-1], time + frames
        reached[int(end)] = np.logaddexp(reached[int(end)], reached[int(start)] + score)
    return reached[-1]
