"""Lists and several columns of a row, as the sources of token ids, chats and audio ask for them."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import tfseq
from tfseq.hparams.section import Section
from tfseq.sources.tables import origin_defaults, origin_fields
from tfseq.sources.tables.shapes import Shape, Wanted

CHAT = [{"role": "user", "content": "é\nb", "weight": 0.5}]
ROWS = [
    {"ids": [1, 2], "words": ["a", "b c"], "chat": CHAT, "offset": 1.5},
    {"ids": None, "words": ["d"], "chat": CHAT, "offset": 2.5},
    {"ids": [-100], "words": [], "chat": [], "offset": None},
]
WANTED = [
    Wanted("ids", Shape.INTS),
    Wanted("words", Shape.TEXTS),
    Wanted("chat", Shape.ANY),
    Wanted("offset", is_optional=True),
]


def saved(form, rows):
    if form == "values":
        return {"values": rows}
    path = Path(f"t.{form}")
    if form == "json":
        path.write_text(json.dumps(rows, indent=1))
    elif form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif form == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    else:
        pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path)
    return {"files": str(path)}


def blocks(dataset, wanted):
    section = Section(origin_defaults() | dataset, "dataset")
    return list(origin_fields(section, wanted=wanted)["origin"].blocks())


@pytest.mark.parametrize("count", [2, 4])  # Arrow parses the first two in JSON Lines
@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "arrow", "values"])
def test_every_format_gives_the_same_cells(form, count):
    (cells,) = blocks(saved(form, ROWS) | {"on_null": "skip"}, WANTED[:count])
    pairs = zip(WANTED, cells.columns, strict=False)
    expected = [[[1, 2], [], [-100]], [["a", "b c"], ["d"], []], [CHAT, CHAT, []]]
    expected.append(["1.5", "2.5", None])
    assert [wanted.shape.to_python(values) for wanted, values in pairs] == expected[:count]
    assert cells.is_null.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("form", "place"),
    [("jsonl", "line 2"), ("json", "element 2"), ("parquet", "row 2"), ("values", "index 1")],
)
@pytest.mark.parametrize(("cell", "problem"), [([3, None], "holds None in"), (None, "no value")])
def test_a_bad_list_is_named(form, place, cell, problem):
    with pytest.raises(tfseq.DataError, match=f"{place}: .*{problem}"):
        blocks(saved(form, [{"ids": [1]}, {"ids": cell}]), WANTED[:1])


@pytest.mark.parametrize("cell", [[1.5], ["1"], "1 2", [[1]], [2**63]])
def test_only_whole_numbers_are_ids(cell):
    with pytest.raises(tfseq.DataError, match="line 2: 'ids' holds"):
        blocks(saved("jsonl", [{"ids": [1]}, {"ids": cell}]), WANTED[:1])


def test_a_pair_comes_from_csv_and_from_tuples():
    Path("t.csv").write_text('b,a\n1,"x,y"\n2,z\n')
    for dataset in ({"files": "t.csv"}, {"values": [("x,y", 1), ("z", 2)]}):
        (cells,) = blocks(dataset, [Wanted("a"), Wanted("b")])
        assert [values.to_pylist() for values in cells.columns] == [["x,y", "z"], ["1", "2"]]
    with pytest.raises(tfseq.HParamsError, match="index 1: 'z' is not a tuple or a dict of 2"):
        blocks({"values": [("x", 1), "z"]}, [Wanted("a"), Wanted("b")])


@pytest.mark.parametrize("chunk", [1, 7, 50])
def test_an_array_is_the_same_wherever_its_chunks_end(chunk, monkeypatch):
    monkeypatch.setattr("tfseq.sources.tables.json_files._BLOCK_SIZE", chunk)
    rows = [{"text": 'é\\"]},😀' * n} for n in range(6)]
    content = json.dumps(rows, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    Path("t.json").write_bytes(content.encode("utf-8-sig"))
    found = blocks({"files": "t.json"}, [Wanted("text")])
    assert [{"text": text} for cells in found for text in cells.values.to_pylist()] == rows
