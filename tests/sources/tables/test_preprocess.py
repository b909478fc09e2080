"""The hparam `preprocess`. What makes its cache entries is tested in tests/store."""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import write

import tfseq
from tfseq.store import processes

WORDS = ["a", "b", "c", "d"]


def text(name, lines, **keys):
    return {"files": write(name, list(lines)), "vocab_file": write("vocab", WORDS), **keys}


def build(*datasets, **hparams):
    options = {"shuffle": False, "batch_size": 1000, "num_parallel_calls": 2}
    return tfseq.MultiAlignedData({"datasets": list(datasets), **options, **hparams})


def values(data, key):
    return [row for batch in data.batches() for row in batch[key].tolist()]


def texts(data, name=""):
    rows = values(data, f"{name}_text_ids".lstrip("_"))
    return [" ".join(WORDS[id - 4] for id in row if id >= 4) for row in rows]


def numbers(count, function, **hparams):
    dataset = {"data_type": "int", "files": write("n", list(map(str, range(count))))}
    return build(dataset | {"preprocess": function}, **hparams)


@pytest.fixture
def in_workers(monkeypatch):
    """All calls go to other processes, however quick they are."""
    monkeypatch.setattr(processes, "_SECONDS_ALONE", -1)


@pytest.mark.parametrize("cache_dir", [False, "cache"])
def test_drops_are_counted_and_keep_datasets_aligned(cache_dir):
    source = text("s", ["A", "#b", "C", "D"], data_name="s")
    source["preprocess"] = lambda line: None if line[0] == "#" else line.lower()
    stars = {"data_type": "label", "files": write("l", ["5", "5", "3", "1"])}
    stars |= {"classes": ["bad", "good"], "preprocess": {"1": "bad", "5": "good"}.get}
    for _ in range(2):
        data = build(source, stars, text("t", "dcba", data_name="t"), cache_dir=cache_dir)
        assert (texts(data, "s"), texts(data, "t")) == (["a", "d"], ["d", "a"])
        assert values(data, "data") == [1, 0]
        report = data.report(max_names=5)
        assert report.dropped == {"datasets[0].preprocess": 1, "datasets[1].preprocess": 1}
        assert list(report.dropped_names.values()) == [["s, line 2"], ["l, line 3"]]


def test_nulls_are_handled_first_and_keys_stay():
    rows = [{"id": "x", "t": "A"}, {"id": "y", "t": None}, {"id": "z", "t": ""}]
    rows.append({"id": "w", "t": "B"})
    table = text("t.jsonl", map(json.dumps, rows), column="t", key_column="id", on_null="skip")
    keyed = {"data_type": "int", "files": write("k", ["w 4", "z 3", "y 2", "x 1"]), "keyed": True}
    data = build(table | {"preprocess": lambda t: t.lower() or None}, keyed)
    assert (texts(data), values(data, "data")) == (["a", "b"], [1, 4])
    assert data.report().dropped == {"datasets[0].on_null": 1, "datasets[0].preprocess": 1}


@pytest.mark.parametrize(
    ("data_type", "function", "expected"),
    [
        ("int", lambda cell: float(cell) > 2, [0, 1]),
        ("int", lambda cell: np.float32(cell) * 2, [3, 8]),
        ("float", lambda cell: float(cell) / 2, [0.75, 2]),
        ("float", lambda cell: cell.replace("5", "25"), [1.25, 4]),
    ],
)
def test_scalars_come_as_strings_and_may_go_as_numbers(data_type, function, expected):
    data = build({"data_type": data_type, "values": [1.5, 4], "preprocess": function})
    assert values(data, "data") == expected


@pytest.mark.parametrize(
    ("keys", "result", "problem"),
    [
        ({}, True, "is True, not a string or None"),
        ({}, ["a"], r"is \['a'\], not a string"),
        ({}, "\udc00", "holds half of a surrogate pair"),
        ({"data_type": "label", "classes": ["1"]}, " ", "has no value"),
    ],
)
def test_a_bad_result_is_named(keys, result, problem):
    function = {"1": "1", "2": None, "3": result}.get
    dataset = ({"files": write("f", [1, 2, 3])} | keys) if keys else text("f", "123")
    message = rf"^f, line 3: the result of 'datasets\[0\].preprocess' {problem}"
    with pytest.raises(tfseq.DataError, match=message):
        build(dataset | {"preprocess": function})


def test_lists_come_as_lists_and_several_columns_as_a_dict():
    rows = [{"ids": [5, 6], "labels": [-100, 6]}, {"ids": [7], "labels": [7]}]
    dataset = {"data_type": "token_ids", "files": write("t.json", json.dumps(rows))}
    dataset |= {"column": "ids", "vocab_size": 10}
    assert values(build(dataset | {"preprocess": lambda ids: ids[:0:-1] or None}), "text_ids") == [
        [6]
    ]
    dataset["labels_column"] = "labels"
    data = build(dataset | {"preprocess": lambda row: ([1, *row["ids"]], [-100, *row["labels"]])})
    assert values(data, "text_ids") == [[1, 5, 6], [1, 7, 0]]
    with pytest.raises(tfseq.DataError, match=r"element 1: 'labels' in the result .* has no value"):
        build(dataset | {"preprocess": lambda row: {"ids": row["ids"]}})


def test_a_dropped_example_need_not_fit_the_dataset_that_it_is_aligned_with():
    words = text("w", ["a b", "c"], data_name="w", preprocess={"c": "c"}.get)
    data = build(words, text("t", ["d d", "a"], data_name="t", aligned_with="w"))
    assert (texts(data, "t"), data.report().dropped) == (["a"], {"datasets[0].preprocess": 1})


def test_the_vocabulary_is_counted_after_it():
    dataset = {"files": write("f", ["X x", "y"]), "vocab_file": "v"}
    tfseq.build_vocab(dataset | {"preprocess": lambda line: line.lower() if " " in line else None})
    assert Path("v").read_text().split() == ["x"]


def test_shared_processing_shares_it_unless_the_target_has_its_own():
    hparams = {"source_dataset": text("s", "A", preprocess="builtins:str.lower")}
    for own, expected in [(None, "b"), (lambda line: "c", "c")]:
        target = text("t", "B", processing_share=True, preprocess=own)
        assert texts(tfseq.PairedTextData(hparams | {"target_dataset": target}), "target") == [
            expected
        ]


@pytest.mark.tensorflow
def test_a_saved_position_notices_other_results():
    def iterator(function):
        return tfseq.DataIterator(build(text("f", "abc", preprocess=function)))

    state = iterator(lambda line: line).state_dict()
    iterator(lambda line: line + "").load_state_dict(state)
    for function in (lambda line: line.replace("b", "d"), lambda t: None if t == "b" else t):
        with pytest.raises(ValueError, match="has other"):
            iterator(function).load_state_dict(state)


def test_it_is_refused_where_it_cannot_work():
    with pytest.raises(tfseq.HParamsError, match=r"datasets\[0\].preprocess"):
        build({"data_type": "array", "arrays": [np.zeros(1)], "preprocess": abs})
    with pytest.raises(tfseq.HParamsError, match="preprocess' must be a function"):
        build(text("f", "a", preprocess=3))
    np.save("ids.npy", np.arange(3))
    with pytest.raises(tfseq.HParamsError, match=r"preprocess' .* not for binary files"):
        build({"data_type": "token_ids", "files": "ids.npy", "vocab_size": 3, "preprocess": abs})


@pytest.mark.tensorflow
def test_it_is_refused_on_the_streamed_route():
    with pytest.raises(tfseq.HParamsError, match=r"datasets\[0\].preprocess.*streamed"):
        build(text("f", "a", preprocess=str.lower), route="streamed")


@pytest.mark.filterwarnings("error")
def test_workers_run_a_notebooks_function_in_order(in_workers, monkeypatch, capfd):
    monkeypatch.setattr("tfseq.io.lines._BLOCK_BYTES", 100)
    notebook = {"__name__": "__main__", "parent": os.getpid()}
    source = """
import functools, os
@functools.lru_cache
def tripled(number): return 3 * number
def make(skipped):
    def function(line):
        assert os.getpid() != parent
        if int(line) == skipped:
            return print("skipped")
        return tripled(int(line))
    return function
"""
    exec(source, notebook)
    data = numbers(300, notebook["make"](7))
    assert values(data, "data") == [3 * n for n in range(300) if n != 7]
    assert capfd.readouterr().err == "skipped\n"


@pytest.mark.filterwarnings("error")
def test_workers_see_a_module_as_it_is_in_memory(in_workers, monkeypatch, tmp_path):
    write("edited_rules.py", ["STEP = 1", "def shift(line): return int(line) + STEP"])
    monkeypatch.syspath_prepend(tmp_path)
    import edited_rules

    edited_rules.STEP = 10
    write("edited_rules.py", ["def shift(line): return -1"])
    assert values(numbers(3, "edited_rules.shift"), "data") == [10, 11, 12]


@pytest.mark.parametrize("cores", [1, 2])
def test_an_exception_names_the_first_line_and_keeps_its_traceback(in_workers, cores):
    message = r"^n, line 21: 'datasets\[0\].preprocess' raised ZeroDivisionError \(.*\) for '20'$"
    with pytest.raises(tfseq.DataError, match=message) as raised:
        numbers(40, lambda n: 1 // (int(n) < 20), num_parallel_calls=cores)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert raised.value.__cause__.__traceback__.tb_next.tb_frame.f_code.co_name == "<lambda>"


def test_a_worker_that_dies_is_an_error_and_the_others_are_ended(in_workers):
    def function(line):
        return os._exit(3) if line == "0" else time.sleep(60)

    with pytest.raises(tfseq.DataError, match=r"^n, line 1: .* ended its process \(status 3\)"):
        numbers(9, function)


def test_what_cannot_be_sent_runs_here_with_a_warning(in_workers):
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="runs on one core.*lock"):
        assert values(numbers(3, lambda n: lock.locked() + int(n)), "data") == [0, 1, 2]


def test_what_fails_only_in_workers_runs_here_with_a_warning(in_workers):
    parent = os.getpid()
    with pytest.warns(UserWarning, match="runs on one core.*KeyError"):
        assert values(numbers(9, lambda n: {parent: n}[os.getpid()]), "data") == list(range(9))


@pytest.mark.tensorflow
@pytest.mark.filterwarnings("error:.*preprocess")
def test_workers_run_beside_a_busy_tensorflow(in_workers):
    batches = iter(numbers(9, None, batch_size=1).dataset)
    next(batches)
    assert values(numbers(3, lambda n: -int(n)), "data") == [0, -1, -2]
