"""A corpus that is prepared in slices has the examples that a builder reads from the files."""

import csv
import gzip
import io
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import write
from prepared import examples, prepare, refusal

import tfseq
import tfseq.io.lines

ROWS = 60
FEW_ROWS = ("--shard-mb", 500 / 2**20)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """Reading can begin at each block of lines, so small files need small blocks."""
    monkeypatch.setattr(tfseq.io.lines, "_BLOCK_BYTES", 50)


def texts(seed, count=ROWS):
    """Texts of unequal lengths, each of which ends in its number."""
    draw = random.Random(seed)
    return [" ".join([*draw.choices("aé字", k=draw.randrange(9)), str(n)]) for n in range(count)]


def as_lines(rows, end="\n"):
    return "".join(row + end for row in rows).encode()


def as_csv(rows, header=True, **dialect):
    out = io.StringIO()
    table = [(n, row.replace(" ", '\n"', 1)) for n, row in enumerate(rows)]
    csv.writer(out, **dialect).writerows([("n", "text")] * header + table)
    return out.getvalue().encode()


def as_jsonl(rows):
    return as_lines(json.dumps({"text": row}) + "\n \t" * (len(row) % 3) for row in rows)


def as_parquet(rows):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"text": rows}), out, row_group_size=7)
    return out.getvalue()


def saved(name, content, **keys):
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return {"files": name, **keys}


def in_files(rows, bounds, stem="part"):
    parts = [rows[start:stop] for start, stop in zip(bounds, [*bounds[1:], None], strict=True)]
    return {"files": [saved(f"{stem}{n}", as_lines(part))["files"] for n, part in enumerate(parts)]}


COLUMN = {"column": "text"}
FORMS = {
    "BOM, CRLF and no last line end": lambda rows: saved(
        "b", b"\xef\xbb\xbf" + as_lines(rows, "\r\n")[:-2]
    ),
    "several files, some empty": lambda rows: in_files(rows, [0, 0, 13, 14, 14, ROWS]),
    "gzip": lambda rows: saved("b.gz", as_lines(rows)),
    "JSON Lines with blank lines": lambda rows: saved("b.jsonl", as_jsonl(rows), **COLUMN),
    "JSON array": lambda rows: saved(
        "b.json", json.dumps([{"text": row} for row in rows], indent=1).encode(), **COLUMN
    ),
    "CSV with line feeds in cells, and CR CR LF": lambda rows: saved(
        "b.csv", as_csv(rows, lineterminator="\r\r\n"), **COLUMN
    ),
    "CSV with a sep line, gzip": lambda rows: saved(
        "b.csv.gz", b"sep=;\n\n" + as_csv(rows, delimiter=";"), **COLUMN
    ),
    "CSV with a title and no header": lambda rows: saved(
        "b.csv",
        b"Title\n" + as_csv(rows, False),
        skip_lines=1,
        column_names=["n", "text"],
        **COLUMN,
    ),
    "CSV whose later rows end in CR": lambda rows: saved(
        "b.csv", as_csv(rows[:30]) + as_csv(rows[30:], False).replace(b"\r\n", b"\r"), **COLUMN
    ),
    "Parquet": lambda rows: saved("b.parquet", as_parquet(rows), **COLUMN),
}


def pair(first, second, **top):
    sides = {"source_dataset": first, "target_dataset": second}
    return {"type": "PairedTextData", **top} | {
        name: {"tokenizer": "bytes", **side} for name, side in sides.items()
    }


def assert_same_as_from_files(hparams, least_shards=3, flags=FEW_ROWS):
    [corpus] = prepare(hparams, *flags)["corpora"]
    assert corpus["shards"] >= least_shards
    assert examples({"corpus": "out"}) == examples(hparams)


@pytest.mark.parametrize("form", FORMS)
def test_any_format_stays_aligned_with_plain_lines_and_keeps_its_line_numbers(form):
    limit = {"max_seq_length": 14, "length_filter_mode": "discard"}
    hparams = pair(saved("a", as_lines(texts(0))), FORMS[form](texts(1)) | limit)
    assert_same_as_from_files(hparams)
    kept = examples({"corpus": "out"})
    assert 10 < len(kept) < ROWS - 10
    for example in kept:
        assert digits(example["source_text"]) == digits(example["target_text"]) != []
    from_corpus, from_files = (tfseq.build(each) for each in ({"corpus": "out"}, hparams))
    assert dropped_names(from_corpus) == dropped_names(from_files)


def digits(tokens):
    return [token for token in tokens if token.isdigit()]


def dropped_names(data):
    [names] = data.report(max_names=ROWS).dropped_names.values()
    return [Path(name).name for name in names]


@pytest.mark.parametrize("shard_bytes", [16, 10**6])
def test_any_size_of_shard(shard_bytes):
    rows = ["", "a " * 50, *texts(0, 6), "", "b"]
    hparams = pair(saved("a", as_lines(rows)), in_files(rows[::-1], [0, 3]))
    assert_same_as_from_files(hparams, 1, ("--shard-mb", shard_bytes / 2**20))


def test_a_sparse_column_may_be_absent_where_a_slice_begins():
    rows = [{"text": "a", "other": "b"}] + [{"other": "b" * 20}] * 40 + [{"text": "c"}]
    dataset = saved("a.jsonl", as_lines(map(json.dumps, rows)), on_null="skip", **COLUMN)
    assert_same_as_from_files({"type": "MonoTextData", "dataset": dataset | {"tokenizer": "bytes"}})


def test_preprocess_and_columns_of_one_table():
    table = saved("a.csv", as_csv(texts(0)))
    text = table | {"tokenizer": "bytes", "preprocess": "string.capwords", **COLUMN}
    number = table | {"data_type": "int", "column": "n", "data_name": "n"}
    hparams = {"type": "MultiAlignedData", "datasets": [number, text]}
    assert_same_as_from_files(hparams, flags=(*FEW_ROWS, "--allow-code"))
    assert [example["n"] for example in examples({"corpus": "out"})] == list(range(ROWS))


def keyed(name, numbers):
    return saved(name, as_lines(f"utt{n} {name} {n}" + "\n" * (n % 2) for n in numbers), keyed=True)


@pytest.mark.parametrize("numbers", [range(ROWS), range(ROWS)[::-1], range(3, ROWS + 2)])
def test_datasets_with_keys_are_joined_by_them(numbers):
    hparams = pair(keyed("a", range(ROWS)), keyed("b", numbers), on_mismatch="skip")
    assert_same_as_from_files(hparams)
    for example in examples({"corpus": "out"}):
        assert digits(example["source_text"]) == digits(example["target_text"]) != []
    reports = [tfseq.build(each).report() for each in ({"corpus": "out"}, hparams)]
    assert reports[0].dropped == reports[1].dropped


def test_features_are_joined_with_their_text_and_changed_ones_are_prepared_again():
    for n in range(9):
        np.save(f"{n}.npy", np.full((n + 1, 4), n, np.float32))
    features = saved("feats.scp", as_lines(f"utt{n} {n}.npy" for n in range(9)), data_type="kaldi")
    text = keyed("text", range(9)[::-1]) | {"tokenizer": "bytes"}
    hparams = {"type": "MultiAlignedData", "datasets": [features | {"data_name": "x"}, text]}
    assert_same_as_from_files(hparams)
    np.save("4.npy", np.full((5, 4), -1, np.float32))
    assert "--force replaces it" in refusal(hparams, *FEW_ROWS)
    assert_same_as_from_files(hparams, flags=(*FEW_ROWS, "--force"))


def test_all_mismatches_may_lie_in_one_slice():
    words = saved("a", as_lines(["a b"] * ROWS), tokenizer="bytes", data_name="a")
    tags = saved("b", as_lines(["x"] * 25 + ["xyz"] * (ROWS - 25)), tokenizer="bytes")
    datasets = [words, tags | {"aligned_with": "a", "data_name": "b"}]
    assert_same_as_from_files(
        {"type": "MultiAlignedData", "datasets": datasets, "on_mismatch": "skip"}
    )
    assert len(examples({"corpus": "out"})) == ROWS - 25


def test_an_empty_file_makes_no_corpus():
    dataset = saved("a", b"", tokenizer="bytes")
    assert "has no example" in refusal({"type": "MonoTextData", "dataset": dataset})


def with_row(rows, index, row):
    return [*rows[:index], row, *rows[index + 1 :]]


FAULTS = {
    "bytes": (lambda: saved("b", as_lines(texts(1)).replace(b"47\n", b"\xff\n")), "b, line 48:"),
    "long line": (
        lambda: saved("b", as_lines(with_row(texts(1), 40, "a" * 900)), max_line_bytes=99),
        "b, line 41:",
    ),
    "JSON": (
        lambda: saved("b.jsonl", as_lines(with_row(['{"text": "a"}'] * ROWS, 50, "{")), **COLUMN),
        "b.jsonl, line 51:",
    ),
    "CSV": (
        lambda: (
            saved("b.csv", as_lines(["n,text", *with_row(['1,"a\nb"'] * ROWS, 50, "1,2,3")]))
            | COLUMN
        ),
        "b.csv, line 102:",
    ),
    "Parquet": (
        lambda: saved("b.parquet", as_parquet(with_row(texts(1), 50, None)), **COLUMN),
        "b.parquet, row 51:",
    ),
    "too few lines": (lambda: saved("b", as_lines(texts(1)[1:])), "line 60 has no partner"),
    "repeated key": (lambda: keyed("b", with_row(range(ROWS), 55, 2)), "'utt2' repeats line 4"),
    "cut gzip": (
        lambda: {"files": write("b.gz", gzip.compress(as_lines(texts(1)))[:-20])},
        "cut short",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_is_that_of_one_process(fault):
    dataset, expected = FAULTS[fault]
    hparams = pair(saved("a", as_lines(texts(0))), dataset())
    message = refusal(hparams, *FEW_ROWS)
    assert expected in message
    with pytest.raises(tfseq.DataError) as of_builder:
        tfseq.build("task.json")
    assert str(of_builder.value) in message
    assert not Path("out/corpus.json").exists()


@pytest.mark.parametrize(("bounds", "is_doubtful"), [([0, 25, 45], True), ([0, 25], False)])
def test_only_whole_files_decide_whether_they_pair_up(bounds, is_doubtful):
    hparams = pair(in_files(texts(0), [0, 20, 40], "a"), in_files(texts(1), bounds, "b"))
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        errors = prepare(hparams, "--shard-mb", 600 / 2**20)["errors"]
    assert errors.count("paired by position") == is_doubtful
    assert ("a0 has 20 examples" in errors) == is_doubtful


def test_a_blank_line_is_warned_of_only_at_the_very_end():
    rows = ["a" * 50, ""] * 12
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        for name, content in {"a": rows, "b": [*rows, "a"]}.items():
            dataset = saved(name, as_lines(content), tokenizer="bytes")
            hparams = {"type": "MonoTextData", "dataset": dataset}
            errors = prepare(hparams, "--shard-mb", 100 / 2**20, "--force")["errors"]
            assert errors.count("ends in a blank line") == (name == "a")
