import gzip
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.reading import expand, sample_file
from chunks.reading.limits import MAX_COLUMNS, MAX_DEPTH, MAX_FILE_COLUMNS, MAX_LINE, MAX_ROW
from policy.errors import BadInput

SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def small_unpacking(monkeypatch):
    monkeypatch.setattr("chunks.reading.source.ANY_FILE_UNPACKS_TO", 2**20)


def with_rows(reader, markup):
    """A workbook with the columns a and b, one row, and then this markup."""
    path = reader.xlsx([["a", "b"], [1, 2]])
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    parts[SHEET] = parts[SHEET].replace(b"</sheetData>", markup.encode() + b"</sheetData>")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        for name, data in parts.items():
            book.writestr(name, data)
    return path


def text_row(text):
    return f'<row r="3"><c r="A3" t="inlineStr"><is><t>{text}</t></is></c></row>'


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
@pytest.mark.parametrize("start", [b"a,b\n1,2\n3,", b"a,b\r1,2\r3,", b'{"a":1}\n{"a":2}\n{"a":"'])
def test_a_vast_line(reader, start, pack):
    said = reader.refusal(pack(start + b"x" * MAX_LINE))
    assert "line 3: the line is longer than the limit of 8 MiB" in said


def test_short_lines_add_up_to_no_long_one(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"a,b\r" + (b"1," + b"x" * 99_999 + b"\r") * 100)
    assert sample_file(tmp_path / "t.csv", scratch=tmp_path, rows=1).names == ["a", "b"]


def test_a_long_cell_counts_in_bytes_and_only_if_it_is_read(reader):
    line = json.dumps({"a": 1, "b": "é" * (MAX_ROW // 2)}, ensure_ascii=False)
    assert "line 1: the row's cells are over the limit of 2 MiB" in reader.refusal(line)
    assert reader.read(line, ignore=["b"]) == [("1",)]
    assert len(reader.read(json.dumps({"b": "x" * (MAX_ROW - 20)}))[0][0]) == MAX_ROW - 20


def test_the_unpacked_size(reader, small_unpacking):
    assert "unpacks to more than the limit" in reader.refusal(gzip.compress(b"a,b\n" + b"1,2\n" * 2**19))
    assert "unpacks to more than the limit" in reader.refusal(with_rows(reader, "<row/>" * 2**20))
    ordinary = "a,b\n" + "".join(f"{n},{'x' * 100}\n" for n in range(12_000))
    assert len(reader.read(gzip.compress(ordinary.encode()))) == 12_000


@pytest.mark.parametrize("depth", [MAX_DEPTH, 900, 100_000])
def test_deep_json(reader, depth):
    said = reader.refusal('{"a":1}\n{"a":' + "[" * depth + "]" * depth + "}", skip_bad_rows=True)
    assert "line 2: values are nested deeper than the limit of 100" in said


def test_json_at_the_deepest(reader):
    value = "[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)
    assert reader.read(f'{{"a":{value},"b":[[],[]]}}') == [(value, "[[],[]]")]


def test_ever_new_keys(reader):
    said = reader.refusal("".join(f'{{"k{n}":1}}\n' for n in range(3000)))
    assert "line 2001" in said and "limit of 2,000" in said


def test_many_columns(reader):
    names = [f"k{n}" for n in range(MAX_COLUMNS + 1)]
    wide = ",".join(names) + "\n" + ",".join("1" * len(names))
    assert "the limit is 2,000" in reader.refusal(wide)
    assert reader.read(wide, ignore=names[1:]) == [("1",)]
    assert "limit of 16,384" in reader.refusal("a," * MAX_FILE_COLUMNS + "b\n")


def test_a_blank_cell_in_a_sheets_last_column_adds_no_columns(reader, monkeypatch):
    monkeypatch.setattr("chunks.reading.source.MAX_FILE_COLUMNS", 2)
    path = with_rows(reader, '<row r="3"><c r="B3"><v>4</v></c><c r="XFD3" s="0"/></row>')
    assert reader.read(path) == [("1", "2"), (None, "4")]


@pytest.mark.parametrize(
    ("markup", "problem"),
    [
        ('<row r="2000000000"><c><v>1</v></c></row>', "row 2000000000: is beyond the limit of 1,048,576"),
        ('<row r="2"><c><v>1</v></c></row>', "row 2: is out of order"),
        ('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>', "spans more cells than the limit"),
        (text_row("x" * MAX_ROW), "row 3: the row's cells are over the limit of 2 MiB"),
    ],
    ids=["far", "again", "vast", "long"],
)
def test_odd_rows_of_a_sheet(reader, markup, problem):
    assert problem in reader.refusal(with_rows(reader, markup))


def test_the_last_row_of_a_sheet(reader):
    assert reader.read(with_rows(reader, '<row r="1048576"><c><v>3</v></c></row>'))[-1] == ("3", None)
    assert reader.lines == [2, 2**20]


def test_a_vast_cell_in_parquet(reader):
    path = reader.parquet(a=[1], b=["x" * (MAX_LINE + 1)])
    assert "column b: a cell is over the limit of 8 MiB" in reader.refusal(path)
    assert reader.read(path, ignore=["b"]) == [(1,)]


@pytest.mark.parametrize(("value", "rows"), [(True, 10**6), ("x" * 10_000, 2000)], ids=["rows", "texts"])
def test_parquet_that_repeats_one_value(reader, small_unpacking, value, rows):
    path = reader.folder / "t.parquet"
    pq.write_table(pa.table({"a": pa.repeat(value, rows)}), path, compression="zstd", write_statistics=False)
    assert "unpacks to more than the limit" in reader.refusal(path)


def test_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr("chunks.reading.paths.MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(BadInput, match="more files than the limit of 2"):
        expand(str(tmp_path))
