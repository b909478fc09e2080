import json

import pytest
from helpers import mono, text, write

import tfseq


def test_every_example_is_accounted_for():
    source = ["a x", "a b c d", "a", "x", "a b c d", "b", "c", "d"]
    target = ["a", "a", "a b c", "a b", "a b c", "a b c", "a", "a"]
    data = tfseq.PairedTextData(
        {
            "source_dataset": text(
                source, name="s", max_seq_length=3, length_filter_mode="discard"
            ),
            "target_dataset": text(target, name="t", max_seq_length=2),
            "max_dataset_size": 5,
            "batch_size": 2,
            "allow_smaller_final_batch": False,
            "shuffle": False,
        }
    )
    report = data.report()
    assert (report.route, report.examples, report.kept, report.batches) == ("planned", 8, 4, 2)
    assert report.dropped == {
        "source_dataset.max_seq_length": 2,
        "max_dataset_size": 1,
        "allow_smaller_final_batch": 1,
    }
    assert report.cut == {"target_dataset.max_seq_length": 2}
    # The sources are [a x EOS] [a EOS] and [x EOS] [b EOS].
    counts = report.datasets["source"]
    assert (counts.tokens, counts.padded, counts.unknown) == (9, 10, 2)
    assert (counts.unknown_rate, counts.padding) == pytest.approx((2 / 5, 1 / 10))
    assert (report.unknown_rate, report.padding) == pytest.approx((2 / 12, 2 / 26))
    assert (report.shapes["target_text_ids"], report.distinct_shapes) == ((2, None), 2)
    assert json.loads(json.dumps(report.todict()))["datasets"]["source"]["unknown_rate"] == 0.4
    assert "2 dropped by source_dataset.max_seq_length" in str(report)


def test_lost_utterances_count_as_cut():
    dataset = {"variable_utterance": True, "max_utterance_cnt": 2, "max_seq_length": 2}
    report = mono(["a|||b|||a b c", "a b c", "a"], dataset).report()
    assert report.cut == {"dataset.max_utterance_cnt": 1, "dataset.max_seq_length": 1}
    assert (report.datasets[""].tokens, report.datasets[""].padded) == (13, 24)


def test_an_empty_corpus():
    report = mono([]).report()
    assert (report.kept, report.batches, report.padding, report.unknown_rate) == (0, 0, 0, 0)


def test_dropped_and_cut_examples_are_named_by_key():
    lines = [f"utt{i} " + "a " * i for i in range(1, 8)]
    data = mono(lines, {"keyed": True, "min_seq_length": 2, "max_seq_length": 2})
    report = data.report()
    assert report.dropped_names == {"dataset.min_seq_length": ["utt1"]}
    assert report.cut_names == {"dataset.max_seq_length": ["utt3", "utt4", "utt5"]}
    assert "5 cut by dataset.max_seq_length\n      utt3\n" in str(report)
    assert "utt5\n      and more" in str(report)
    everything = data.report(max_names=None)
    assert everything.cut_names["dataset.max_seq_length"] == [f"utt{i}" for i in range(3, 8)]
    assert "and more" not in str(everything)


@pytest.mark.parametrize(
    "route", ["planned", pytest.param("streamed", marks=pytest.mark.tensorflow)]
)
def test_examples_are_named_by_the_file_and_line_of_the_dataset_at_fault(route):
    sources = [write("s1", ["a", "a a a", "a"]), write("s2", ["a", "a", "a", "a"])]
    targets = [write("t1", ["a", "a", "a"]), write("t2", ["a b c", "a", "a", "a"])]
    data = tfseq.PairedTextData(
        {
            "source_dataset": text(
                [], files=sources, max_seq_length=2, length_filter_mode="discard"
            ),
            "target_dataset": text([], files=targets, max_seq_length=2),
            "max_dataset_size": 5,
            "batch_size": 2,
            "allow_smaller_final_batch": False,
            "shuffle": False,
            "route": route,
        }
    )
    report = data.report()
    assert report.dropped_names == {
        "source_dataset.max_seq_length": ["s1, line 2"],
        "max_dataset_size": ["s2, line 4"],
        "allow_smaller_final_batch": ["s2, line 3"],
    }
    assert report.cut_names == {"target_dataset.max_seq_length": ["t2, line 1"]}
