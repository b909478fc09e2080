import csv
import gzip
import io
import json
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import damaged_copies, flat, write

import tfseq
from tfseq.io import files, lines

TABLE = {
    "id": ["u1", "u2", "u3", "u4"],
    "text": ['say "hé", then\nstop', "", "NA", "2020-01-01"],
    "stars": [5, -1, 2_000_000_000, 0],
    "score": [0.1, 2.0, -1e-7, 3.5],
}


def save(name, table=TABLE, **dialect):
    rows, suffix = list(zip(*table.values(), strict=True)), name.split(".")[1].lower()
    sink = pa.BufferOutputStream()
    if suffix in ("csv", "tsv"):
        out = io.StringIO()
        dialect = {"delimiter": "," if suffix == "csv" else "\t", **dialect}
        csv.writer(out, **dialect).writerows([list(table), *rows])
        sink.write(out.getvalue().encode())
    elif suffix == "jsonl":
        sink.write("\n".join(json.dumps(dict(zip(table, r, strict=True))) for r in rows).encode())
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pa.table(table), sink, row_group_size=3)
    else:
        new = pa.ipc.new_file if suffix == "feather" else pa.ipc.new_stream
        with new(sink, pa.table(table).schema) as writer:
            writer.write_table(pa.table(table), max_chunksize=3)
    content = sink.getvalue().to_pybytes()
    return write(name, gzip.compress(content) if name.endswith(".gz") else content)


def build(path, numbers=(), top=None, **keys):
    own = [{"column": "text", "tokenizer": "bytes"}]
    for name in numbers:
        own.append({"column": name, "data_name": name, "data_type": name_type(name)})
    datasets = [{"files": path, **dataset, **keys} for dataset in own]
    hparams = {"datasets": datasets, "shuffle": False, "batch_size": 1000, **(top or {})}
    return tfseq.MultiAlignedData(hparams)


def name_type(name):
    return "float" if name == "score" else "int"


def texts(data):
    return data.vocab(0).decode(flat(data.batches(), "text_ids"))


NAMES = ["t.csv", "t.tsv", "t.jsonl", "t.parquet", "t.arrow", "t.feather"]


@pytest.mark.parametrize("name", [*NAMES, "t.CSV.gz", "t.parquet.gz"])
def test_every_format(name):
    keys = {"quoting": True} if name == "t.tsv" else {}
    top = {"cache_dir": "cache", "outputs": ["text_ids", "stars", "score", "example_key"]}
    for _ in range(2):
        path = name if Path(name).exists() else save(name)
        data = build(path, ["stars", "score"], top, key_column="id", **keys)
        assert texts(data) == TABLE["text"]
    [batch] = data.batches()
    assert batch["stars"].tolist() == TABLE["stars"]
    assert (batch["score"] == np.float32(TABLE["score"])).all()
    assert batch["example_key"].tolist() == [b"u1", b"u2", b"u3", b"u4"]


@pytest.mark.parametrize(
    ("delimiter", "tokens"), [(" ", ["a", "b", "c"]), ("\\", ["a b", "c"]), ("", [*"a b c"])]
)
def test_a_line_break_in_a_cell_separates_words(delimiter, tokens):
    own = {"values": ["a b\r\nc", "a"], "vocab_file": write("v", ["a"]), "delimiter": delimiter}
    data = tfseq.MonoTextData({"dataset": own, "shuffle": False, "batch_size": 1})
    assert [row[1:-1] for row in flat(data.batches(), "text")] == [tokens, ["a"]]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_it_agrees_with_pythons_csv_across_blocks(quoting, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 200)
    rng = np.random.default_rng(0)
    cells = ["".join(rng.choice([*'a",\n é'], rng.integers(9))) for _ in range(600)]
    table = {"other": cells[:300], "stars": list(range(300)), "text": cells[300:]}
    data = build(save("t.csv", table, quoting=quoting), ["stars"])
    assert (texts(data), flat(data.batches(), "stars")) == (table["text"], table["stars"])


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("t.csv", '\ufeff\r\n Text ,STARS\r\n5" a,1\r\n,\r\n \r\n"b", 2', {}),
        ("t.csv", ';\n"text";stars\n5" a;1\nb;2', {}),
        ("t.csv", 'text\tstars\n5" a\t1\nb\t2', {}),
        ("t.csv", 'text,stars\r5" a,1\rb,2\r', {}),
        (
            "t.csv",
            'Title "x\n\ntext;stars\n5" a;1\nb;2\n',
            {"skip_lines": 1, "column_delimiter": ";"},
        ),
        ("t.txt", '1\t5" a\n2\tb\n', {"file_format": "tsv", "column_names": ["stars", "text"]}),
        ("t.jsonl", '\n{"text": "5\\" a", "stars": 1}\n\n{"stars": "2", "text": "b"}', {}),
        ("t.json", '{"text": "5\\" a", "stars": 1, "x": [{}]}\n{"stars": 2.0, "text": "b"}', {}),
    ],
)
def test_files_as_people_save_them(name, content, keys):
    data = build(write(name, content), ["stars"], **keys)
    assert (texts(data), flat(data.batches(), "stars")) == (['5" a', "b"], [1, 2])


def test_only_the_header_decides_on_another_delimiter():
    assert texts(build(write("t.csv", "text\na;b\n"))) == ["a;b"]
    assert texts(build(write("t.csv", "x;text\n1,5;a, b\n"))) == ["a, b"]


def test_quotes_as_plain_characters():
    assert texts(build(write("t.tsv", 'text\n"a\n"b" c\n'), quoting=False)) == ['"a', '"b" c']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "text;stars;a|b\na;1;2",
            "no column 'text', only: 'text;stars;a.b'. Set 'column_delimiter'",
        ),
        ("t.csv", "\n", "is empty, without even a header"),
        ("t.csv", "a,1\nb,2", "Set 'skip_lines' .* or 'column_names'"),
        ("t.csv", "text,text,stars", "has 2 columns named 'text'"),
        ("t.csv", 'text,stars\n"a\nb",1\n\nc,d,2', "line 5: the row has 3 cells, but there are 2"),
        ("t.csv", 'stars,text\n1,a\n2,"b\n3,c', "line 3: a quote in this row is never closed"),
        ("t.csv", 'stars,text\n1,"a\n2,"b" c', "line 3: text follows a cell's closing quote"),
        ("t.csv", 'stars,text\n1, "a"', "line 2: a space comes between"),
        ("t.csv", "text,stars\na,1\ntext,stars", "line 3: the row repeats the columns' names"),
        ("t.csv", 'text,stars\n"a\n",1\nb,"1,5"', "line 4: '1,5' is not a whole number"),
        ("t.csv", "text,stars\na, ", "line 2: the row's 'stars' has no value. Set 'on_null'"),
        ("t.csv", b"text,stars\n\xe9,1", "line 2: invalid UTF-8"),
        ("t.tsv", 'text\tstars\n"a"\t1', "line 2: a cell starts with a quote. Set 'quoting'"),
        ("t.jsonl", '{"text": "a", "stars": 1}\n\n{"stars": 2}', "line 3: the row's 'text' has no"),
        ("t.jsonl", '{"text": "a", "stars": 1}\n{"text": "a"', "line 2: invalid JSON"),
        ("t.jsonl", '{"text": "a", "stars": 1}\n{}{}', "line 2: invalid JSON"),
        ("t.jsonl", '{"text": "a", "stars": 1}\nnull', "line 2: 'null' is no object"),
        ("t.jsonl", '{"text": "a", "stars": 1}\n{"text": "\\udc00"}', "line 2: .* surrogate"),
        ("t.jsonl", '{"text": ["a"], "stars": 1}', "line 1: 'text' holds a list"),
        ("t.jsonl", '{"txt": "a", "stars": 1}', "no column 'text', only: 'txt', 'stars'"),
        ("t.jsonl", '{"a":' * 100_000, "line 1: invalid JSON"),
        ("t.jsonl", '[\n{"text": "a"}\n]', "line 1: .* set 'file_format' to 'json'"),
        ("t.json", '[{"text": "a", "stars": 1},\n]', "line 2, element 1: .* no comma after"),
        ("t.json", '[{"text": "a", "stars": 1}', "element 1: the file is cut short"),
        ("t.json", '[{"text": "a", "stars": 1},\n\n{"text" 1}]', "line 3, element 2: invalid JSON"),
        ("t.json", '[{"text": "a", "stars": 1}]\n[]', "line 2: more follows the array's end"),
        ("t.json", '["a"]', "element 1: .* is no object"),
        ("t.json", '// notes\n[{"text": "a"}]', "line 1: .* no comments"),
        ("t.json", '{\n"data": [{"text": "a"}]\n}', "line 1: .* no object around it"),
        ("t.parquet", "text,stars", "no Parquet file"),
        ("t.arrow", "", "no Arrow file"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_errors_name_the_place_and_the_cause(name, content, message):
    with pytest.raises(tfseq.DataError, match=f"^{name}.*{message}"):
        build(write(name, content), ["stars"])


def test_an_open_quote_is_given_up_at_the_limit():
    with pytest.raises(tfseq.DataError, match=r"line 2: a quote is not closed, or .* 20 bytes"):
        build(write("t.csv", 'text\n"' + "a\n" * 50), max_line_bytes=20)


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet", "t.arrow"])
def test_nulls_and_nested_columns(name):
    table = {"o": [{"en": "a"}, None, {"en": "c"}, {"en": "d"}], "stars": [1, 2, None, 4]}
    path, stars = save(name, table), {"data_type": "int", "column": "stars", "on_null": "skip"}

    def with_text(**keys):
        own = {"files": path, "column": "o.en", "tokenizer": "bytes", **keys}
        return tfseq.MultiAlignedData(
            {"datasets": [own, {"files": path, **stars}], "shuffle": False}
        )

    with pytest.raises(tfseq.DataError, match=r"(line|row) 2: the row's 'o\.en' has no value"):
        with_text()
    assert texts(with_text(on_null="empty")) == ["a", "", "d"]
    data = with_text(on_null="skip")
    assert (texts(data), flat(data.batches(), "data")) == (["a", "d"], [1, 4])
    assert data.report().dropped == {"datasets[0].on_null": 1, "datasets[1].on_null": 1}


def test_column_types():
    assert (
        texts(build(save("t.arrow", {"text": pa.array(["a", "a"]).dictionary_encode()})))
        == ["a"] * 2
    )
    for values, message in [([[1]], "holds 'list<"), ([b"\xff"], "holds bytes that are not UTF-8")]:
        with pytest.raises(tfseq.DataError, match=f"the column 'text' {message}"):
            build(save("t.parquet", {"text": values}))


@pytest.mark.parametrize("name", NAMES)
def test_damaged_files_give_data_errors(name):
    outcomes = []
    for content in damaged_copies(Path(save(name)).read_bytes(), seed=0, count=60):
        with suppress(tfseq.DataError):
            outcomes.append(
                build(write(f"{len(content)}{name}", content), ["stars"]).dataset_size()
            )
    assert len(outcomes) < 60
    assert max(outcomes, default=0) <= 5


def test_keys_join_tables_and_may_not_repeat():
    first, second = save("a.parquet"), write("b.csv", "id,n\nu4,4\nu2,2")
    own = {"files": first, "column": "text", "tokenizer": "bytes", "allow_extra_keys": True}
    datasets = [own, {"files": second, "column": "n", "data_type": "int"}]
    hparams = {"datasets": [d | {"key_column": "id"} for d in datasets], "shuffle": False}
    assert texts(tfseq.MultiAlignedData(hparams)) == ["2020-01-01", ""]
    with pytest.raises(
        tfseq.DataError, match=r"c\.parquet, row 1: the key 'u1' repeats row 1 of a"
    ):
        build([first, save("c.parquet")], key_column="id")
    with pytest.raises(tfseq.DataError, match="line 2: 'id' holds no key"):
        build(write("t.csv", "id,text\n,a"), key_column="id")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_is_read_once(threads, monkeypatch):
    readings, chunks = [], files.File.chunks
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(files.File, "chunks", lambda *given: readings.append(1) or chunks(*given))
    path, top = save("t.csv"), {"num_parallel_calls": threads, "cache_dir": "cache"}
    sides = [{"files": path, "column": name, "tokenizer": "bytes"} for name in ("id", "text")]
    pairs = tfseq.PairedTextData({"source_dataset": sides[0], "target_dataset": sides[1], **top})
    assert (pairs.dataset_size(), len(readings)) == (4, 1)
    for _ in range(2):  # with the text kept, and then with all kept
        data = build(path, ["stars", "score"], top)
        assert (flat(data.batches(), "stars"), len(readings)) == (TABLE["stars"], 2)


def test_a_failed_reading_leaves_no_dataset_half_kept(monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 8)
    path, top = write("t.csv", "text,b\n" + "a,b\n" * 9 + "a,b,c"), {"cache_dir": "cache"}
    sides = [{"files": path, "column": name, "tokenizer": "bytes"} for name in ("b", "text")]
    with pytest.raises(tfseq.DataError, match="line 11"):
        tfseq.PairedTextData({"source_dataset": sides[0], "target_dataset": sides[1], **top})
    assert not list(Path("cache").glob("*.tfseq"))


@pytest.mark.parametrize("container", [list, tuple, np.array, pa.array])
def test_python_lists(container):
    for given in (["a\nb", "é"], ["other", ""]):
        datasets = [
            {"values": container(given), "tokenizer": "bytes"},
            {"values": container([2e9, -3.0]), "data_type": "int"},
        ]
        data = tfseq.MultiAlignedData({"datasets": datasets, "shuffle": False, "cache_dir": "c"})
        assert (texts(data), flat(data.batches(), "data")) == (given, [2 * 10**9, -3])


def test_build_vocab_takes_a_column():
    own = {"files": save("t.csv"), "column": "text", "vocab_file": "v", "lowercase": True}
    tfseq.build_vocab(own)
    assert Path("v").read_text("utf-8").split() == [
        '"hé",',
        "2020-01-01",
        "na",
        "say",
        "stop",
        "then",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"files": "t.csv"}, "column' is required, .* or set 'file_format' to 'lines'"),
        ({"files": "t.txt", "column": "a"}, "file_format' must be one of 'csv'"),
        ({"files": "t.txt", "quoting": False}, "quoting' needs 'dataset.column'"),
        ({"files": "t.txt", "on_null": "skip"}, "on_null' needs 'column' or 'values'"),
        ({"files": "t.txt", "allow_extra_keys": True}, "needs 'keyed' or 'key_column'"),
        ({"files": "t.csv", "column": "a", "keyed": True}, "keyed' cannot be combined"),
        ({"files": "t.csv", "column": "a", "column_delimiter": "\\t"}, "one ASCII character"),
        ({"files": "t.arrow", "column": "a", "skip_lines": 1}, "only to CSV and TSV"),
        ({"files": "t.txt", "values": ["a"]}, "files' cannot be combined with 'dataset.values'"),
        ({"values": "abc"}, "values' must be a list"),
        ({"values": ["a", 1]}, "all texts or all numbers"),
        ({"values": [["a"]]}, "values' holds 'list<"),
        ({"values": ["a", float("nan")]}, "values', index 1: the item has no value"),
    ],
)
def test_bad_hparams(keys, message):
    with pytest.raises(ValueError, match=message):
        tfseq.MonoTextData({"dataset": {"tokenizer": "bytes", **keys}})


@pytest.mark.tensorflow
def test_a_table_reaches_tensorflow():
    top = {"outputs": ["text_ids", "stars", "score", "example_key"]}
    data = build(save("t.csv"), ["stars", "score"], top, key_column="id")
    [batch] = data.epoch(0).as_numpy_iterator()
    assert data.vocab(0).decode(batch["text_ids"].tolist()) == TABLE["text"]
    assert batch["stars"].tolist() == TABLE["stars"]
    assert (batch["score"] == np.float32(TABLE["score"])).all()
    assert batch["example_key"].tolist() == [b"u1", b"u2", b"u3", b"u4"]


@pytest.mark.tensorflow
def test_tables_need_the_planned_route():
    with pytest.raises(tfseq.HParamsError, match="column' needs the planned route"):
        build(save("t.csv"), top={"route": "streamed"})


def test_a_table_can_be_read_as_lines():
    assert texts(build(write("t.csv", "a,b"), column=None, file_format="lines")) == ["a,b"]


@pytest.mark.parametrize(
    ("name", "content", "keys", "place"),
    [
        ("t.csv", 'Title\n\ny,text\na,"1\n2"\n\n,\na,3\nb,4\na,5', {"skip_lines": 1}, "line 9"),
        ("t.csv", "y\ra\r\rb\r", {}, "line 4"),
        ("t.jsonl", '{"y": "a"}\n\n{"y": "a"}\n{"y": "b"}', {}, "line 4"),
        ("t.txt", "u a\n\nv a\nw b", {"column": None, "keyed": True}, "line 4"),
        ("t.txt", "a\n" * 20 + "b", {"column": None}, "line 21"),
        ("t.parquet", None, {}, "row 5"),
    ],
)
def test_loaded_examples_know_their_places(name, content, keys, place, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 16)
    path = write(name, content) if content else save(name, {"y": [*"aaaab"]})
    own = {"files": path, "column": "y", "data_type": "label", "classes": ["a"], **keys}
    for _ in range(2):
        with pytest.raises(tfseq.DataError, match=f"^{name}, {place}: the label 'b'"):
            tfseq.ScalarData({"dataset": own, "cache_dir": "cache"})
        monkeypatch.setattr(files.File, "chunks", None)  # the cache alone must know the place


def test_places_in_several_files_and_in_a_list():
    paths = [write("a.csv", "y\na"), write("b.csv", "y"), write("c.csv", "y\n\n\na\nb")]
    own = {"data_type": "label", "classes": ["a"]}
    with pytest.raises(tfseq.DataError, match=r"^c\.csv, line 5: the label 'b'"):
        tfseq.ScalarData({"dataset": own | {"files": paths, "column": "y"}})
    with pytest.raises(tfseq.DataError, match="values', index 1: the label 'b'"):
        tfseq.ScalarData({"dataset": own | {"values": ["a", "b"]}})


NAN = float("nan")


@pytest.mark.parametrize(
    ("name", "column", "others"),
    [
        ("t.jsonl", ["nan", NAN, "b"], ["nan", "b"]),
        ("t.jsonl", [1.5, NAN, 2.5], ["1.5", "2.5"]),
        ("t.parquet", [1.5, -NAN, 2.5], ["1.5", "2.5"]),
        ("t.arrow", pa.array([1.5, NAN, 2.5]).dictionary_encode(), ["1.5", "2.5"]),
    ],
)
def test_nan_is_neither_a_text_nor_a_class(name, column, others):
    path = save(name, {"text": column})
    with pytest.raises(tfseq.DataError, match="2: the row's 'text' has no value"):
        build(path)
    assert texts(build(path, on_null="empty")) == [others[0], "", others[1]]
    own = {"files": path, "column": "text", "data_type": "label", "classes_file": "c.json"}
    data = tfseq.ScalarData({"dataset": own | {"on_null": "skip"}})
    assert data.metadata("data")["class_names"] == sorted(others)
    assert data.report().dropped == {"dataset.on_null": 1}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_nan_among_numbers_is_skipped_as_a_null(name):
    path = save(name, {"text": [*"abc"], "score": [0.5, NAN, 2], "stars": [1, 2, NAN]})
    data = build(path, ["score", "stars"], on_null="skip")
    assert texts(data) == ["a"]
    assert data.report().dropped == {"datasets[1].on_null": 1, "datasets[2].on_null": 1}
    with pytest.warns(UserWarning, match="the value is nan; in all, 1 of 3"):
        assert texts(build(path, ["score"])) == ["a", "b", "c"]


@pytest.mark.parametrize("first", ["1.5", "7", '"a"'])
@pytest.mark.parametrize(
    "number", ["12345678901234567", "10000000000", "9" * 30, "0.12345678901234567891", "1e400"]
)
def test_json_numbers_keep_their_digits(first, number):
    path = write("t.jsonl", [f'{{"text": {value}}}' for value in (first, number, "2.0")])
    assert texts(build(path)) == [first.strip('"'), number, "2"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        ("id,text\n1,\n2, \n", "is empty in all 2 rows", {"on_null": "empty"}),
        ("id,text\n1, a\n2, b\n", "starts with a blank in all 2 rows", {"skip_blanks": False}),
    ],
)
def test_a_column_that_is_odd_throughout(content, message, cure):
    path = write("t.csv", content)
    for _ in range(2):
        with pytest.warns(UserWarning, match=rf"t\.csv: the column 'text' {message}"):
            build(path, top={"cache_dir": "cache"})
    assert not build(path, **cure).report().warnings
    assert not build(write("t.csv", content + "3,c")).report().warnings


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("\ufeffsep=;\r\nid,x;text\r\n1;a, b\r\n", {}),
        ('"sep=:"\nid:text\n1:a, b', {}),
        ("sep=;\n1;a, b", {"column_names": ["id", "text"]}),
        ("sep=;\nid;text\n1;a, b", {"skip_lines": 1}),
        ("sep=;\nid|text\n1|a, b", {"column_delimiter": "|"}),
        ("id; text\n1;  a, b", {"quoting": False}),
        ('"i, d", text\n"1, 2", "a, b"', {}),
        ('id,text\n1, "a, b"', {"skip_blanks": True}),
    ],
)
def test_sep_lines_and_blanks_after_delimiters(content, keys):
    assert texts(build(write("t.csv", content), **keys)) == ["a, b"]


def test_skipped_blanks_agree_with_pythons_csv(monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 50)
    rng = np.random.default_rng(0)
    cells = ["".join(rng.choice([*'a",\n '], rng.integers(9))) for _ in range(200)]
    in_quotes = ['"' + cell.replace('"', '""') + '"' for cell in cells]
    rows = [f'{in_quotes[i]}, 5" x,  {in_quotes[i + 1]}\n' for i in range(0, 200, 2)]
    content = "".join(["a, b, text\n", *rows])
    expected = [row["text"] for row in csv.DictReader(io.StringIO(content), skipinitialspace=True)]
    assert texts(build(write("t.csv", content))) == expected == cells[1::2]
    assert texts(build(write("t.csv", "id, text\n1, a"), skip_blanks=False)) == [" a"]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.feather"])
def test_columnar_files_at_a_url(name):
    assert texts(build(Path(save(name)).resolve().as_uri())) == TABLE["text"]


def test_only_the_wanted_columns_of_a_remote_parquet_file_are_fetched(monkeypatch):
    sizes = []

    class Counting(io.FileIO):
        def read(self, size=-1):
            sizes.append(len(content := super().read(size)))
            return content

    @contextmanager
    def open_counting(_):
        with Counting("t.parquet") as stream:
            yield pa.PythonFile(stream, "r")

    sound = [np.random.default_rng(seed).bytes(500_000) for seed in range(4)]
    path = Path(save("t.parquet", TABLE | {"sound": sound}))
    monkeypatch.setattr(files.File, "open_seekable", open_counting)
    assert texts(build(path.resolve().as_uri())) == TABLE["text"]
    assert 0 < sum(sizes) < 200_000
