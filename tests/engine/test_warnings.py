"""A warning is given once, names the user's line, and stands in the report."""

import pickle
import shutil
import warnings

import pytest
from helpers import ROOT, mono, text

import tfseq

BLANK_END = "ends in a blank line"


def test_a_warning_names_the_users_line_and_stands_in_the_report():
    with pytest.warns(UserWarning, match=BLANK_END) as caught:
        data = tfseq.MonoTextData({"dataset": text(["a", ""])})
    assert [warning.filename for warning in caught] == [__file__]
    report = data.report()
    assert report.warnings == report.todict()["warnings"] == [str(caught[0].message)]
    assert f"Warning: {caught[0].message}" in str(report)


def test_a_mixture_reports_its_builders_warnings_and_repeats_none():
    entry = {"type": "MonoTextData", "dataset": text(["b", ""], name="other")}
    with pytest.warns(UserWarning, match=BLANK_END) as caught:
        data = tfseq.MixedData({"builders": [mono(["a", ""]), entry]})
    assert len(caught) == 2
    assert sorted(data.report().warnings) == sorted(str(warning.message) for warning in caught)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(pickle.loads(pickle.dumps(data)).report().warnings) == 2


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.name, marks=[pytest.mark.tensorflow] if "records" in path.name else [])
        for path in sorted(ROOT.glob("hparams/*.yaml"))
    ],
)
def test_the_ready_hparams_give_no_warning(name):
    shutil.copytree(ROOT / "hparams", "hparams")
    assert tfseq.build(f"hparams/{name}").report().warnings == []


@pytest.mark.tensorflow
def test_the_streamed_route_warns_of_labels_without_an_opening_marker_once():
    sides = {"source_dataset": text(["a"]), "target_dataset": text(["a"], bos_token="")}
    data = tfseq.PairedTextData(sides | {"route": "streamed"})
    with pytest.warns(UserWarning, match="no opening marker") as caught:
        [data.for_keras("source_text_ids", "target_label_ids") for _ in range(2)]
    assert len([each for each in caught if "no opening marker" in str(each.message)]) == 1
    assert any("no opening marker" in message for message in data.report().warnings)


def test_a_warning_that_is_an_error_does_not_hide_the_real_one():
    sides = {"source_dataset": text(["a", ""]), "target_dataset": text(["a"], name="target")}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(tfseq.DataError, match="differ in length"):
            tfseq.PairedTextData(sides)
