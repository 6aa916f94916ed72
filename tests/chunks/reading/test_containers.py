"""Archives, partitioned folders, JSON in its other shapes, workbooks of every kind, and unsound Parquet."""

import json
import struct
import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

from chunks.reading import digest, expand, sample_file
from chunks.reading.source import line_name
from chunks.reading.table_names import match_sources, series_name
from policy.errors import BadInput

ROWS = [{"id": "a", "n": 1.5}, {"id": "b", "n": None}]


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_an_archive_is_a_folder(reader):
    files = {
        "x/orders_jan.csv": "id\na\n",
        "x/people.csv": "id\nb\n",
        "__MACOSX/x/._a": "\0",
        "README.txt": "",
    }
    path = zipped(reader.folder / "export.zip", files)
    orders, people = expand(str(path))
    assert match_sources([str(path)], ["orders", "people"]) == [
        ("orders", str(orders)),
        ("people", str(people)),
    ]
    assert expand(str(people)) == [people]
    assert reader.read(people) == [("b",)]
    (reader.folder / "plain.csv").write_text("id\nb\n")
    assert digest(people) == digest(reader.folder / "plain.csv")
    assert expand(str(reader.xlsx([["a"]]))) == [reader.folder / "t.xlsx"]


def test_only_notes_are_passed_over(tmp_path):
    data = ["desktop.csv", "license.csv", "thumbs/a.csv"]
    notes = ["desktop.ini", "LICENSE", "Thumbs.db", "readme.html", "about.md"]
    path = zipped(tmp_path / "a.zip", dict.fromkeys(data + notes, "a"))
    assert expand(str(path)) == [path / name for name in data]


def test_unsound_archives(tmp_path):
    path = zipped(tmp_path / "a.zip", {"a.csv": "".join(f"{n}\n" for n in range(999))})
    data = path.read_bytes()
    path.write_bytes(data[:200] + b"\0" * 9 + data[209:])
    with pytest.raises(BadInput, match=r"can't be read|damaged"):
        sample_file(*expand(str(path)), scratch=tmp_path)
    with pytest.raises(BadInput, match="holds no data file"):
        expand(str(path / "b.csv"))
    for name in ("/x/a.csv", "../x/a.csv", ".\\x\\a.csv"):
        assert expand(str(zipped(path, {name: "a\n1"}))) == [path / "x" / "a.csv"]
        assert sample_file(path / "x" / "a.csv", scratch=tmp_path).rows == [("1",)]


def test_zstd_that_is_cut_short(reader):
    packed = pa.compress("".join(f"{n},x\n" for n in range(9999)).encode(), "zstd", asbytes=True)
    assert "cut short" in reader.refusal(packed[:-20])


@pytest.mark.parametrize(
    "content", ["id\na\n", "id\r\na\n\n", '{"id": "a"}', pa.table({"id": ["a"]})], ids=range(4)
)
def test_partitioned_folders_add_columns(reader, content):
    paths = []
    for city in ("S%C3%A3o%20Paulo", "__HIVE_DEFAULT_PARTITION__"):
        paths.append(reader.folder / "orders" / "month=01" / "id=other" / f"city={city}" / "part-0.data")
        paths[-1].parent.mkdir(parents=True)
        paths[-1].write_text(content) if isinstance(content, str) else pq.write_table(content, paths[-1])
    assert [reader.read(path, "month: integer") for path in paths] == [
        [("a", 1, "São Paulo")],
        [("a", 1, None)],
    ]
    assert digest(paths[0]) != digest(paths[1])
    assert series_name(paths[0]) == "orders"


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps({"count": 2, "orders": ROWS}),
        json.dumps({"orders": ROWS}, indent=1).encode("utf-16"),
    ],
    ids=range(5),
)
def test_json_documents(reader, content):
    assert reader.read(content, "id: text, n: double") == [("a", 1.5), ("b", None)]


def test_a_json_array_may_be_longer_than_a_line(reader, monkeypatch):
    monkeypatch.setattr("chunks.reading.json_objects.MAX_LINE", 50)
    assert len(reader.read(json.dumps(ROWS * 100))) == 200
    for cut in (1, 5):
        assert "cut short" in reader.refusal(json.dumps(ROWS * 100)[:-cut])


@pytest.mark.parametrize(
    ("people", "columns"), [(1, ["id", "n"]), (19, ["id", "n"]), (20, ["fee", "id", "n"])]
)
def test_few_peoples_keys_are_no_columns(reader, people, columns):
    rows = [{"fee": 1, "id": f"x{n % people}", "n": 1} for n in range(200)]
    content = "\n".join(map(json.dumps, rows + [{"id": n, "n": 1} for n in range(100)]))
    reader.read(content, "id: text")
    assert list(reader.report.columns) == columns
    assert ("left out 'fee'" in reader.warnings) == (people < 20)
    assert sample_file(reader.folder / "t.csv", scratch=reader.folder, expected=["id"]).names == columns
    assert len(reader.read(content, "id: text, fee: integer")[0]) == 3


def test_one_persons_many_parent_rows_make_no_column(reader):
    rows = [{"id": n, "n": 1} | ({"fee": 1} if n < 30 else {}) for n in range(100)]
    reader.read("\n".join(map(json.dumps, rows)), "id: text", has_parent=True)
    assert list(reader.report.columns) == ["id", "n"]


def workbook(reader, **sheets):
    """Cells are values, or (value, number format), or (formula, None, result)."""
    with xlsxwriter.Workbook(reader.folder / "t.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for at, cell in enumerate(cells):
                    value, style, *result = cell if isinstance(cell, tuple) else (cell, None)
                    sheet.write(row, at, value, style and book.add_format({"num_format": style}), *result)
    return reader.folder / "t.xlsx"


JANUARY = [["id", "n", "a", "b"], ["a", 1], ["b", 2], ["Total", 3]]


def test_a_sheet_for_each_month(reader):
    february = [["February"], ["N", "ID", "a", "b"], [4, "a"], [4, "Total"]]
    path = workbook(reader, Notes=[["Made by", "us"]], Jan=JANUARY, Feb=february)
    assert [row[:2] for row in reader.read(path, "id: text, n: integer")] == [("a", 1), ("b", 2), ("a", 4)]
    assert line_name(reader.lines[-1]) == "sheet 3, row 3"


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ([["id", "n", "a", "b"], ["c", "x"]], "sheet 2, row 2, column n"),
        ([["id", "nr", "a", "b"], ["c", 1]], "has nearly the header"),
        ([["id", "n", "c"], ["c", 1]], "any of the sheets"),
        ([*JANUARY[:3], *[[n, 1] for n in range(9)]], "repeats the rows"),
    ],
)
def test_sheets_that_do_not_add_up(reader, other, cause):
    assert cause in reader.refusal(workbook(reader, Jan=JANUARY, Other=other), "id: text, n: integer")


def test_formulas_and_errors(reader):
    path = workbook(reader, S=[["id", "n", "m"], ["a", ("=1+1", None, 2), "=B2*10"]])
    assert "the formula in C2 has no stored result" in reader.refusal(path)
    assert reader.read(path, ignore=["m"]) == [("a", "2")]
    path = workbook(
        reader, S=[["id", "n"], [("=NA()", None, "#N/A"), 1], ["a\rb", ("=1/0", None, "#DIV/0!")]]
    )
    assert reader.read(path, "id: text") == [(None, "1"), ("a\rb", "#DIV/0!")]
    assert "row 3, column n: '#DIV/0!'" in reader.refusal(path, "n: integer")


def test_strict_xlsx_with_an_east_asian_date(reader):
    with zipfile.ZipFile(workbook(reader, S=[["id", "day"], [(17, "0000"), (45295, 31)]])) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    for part in (b"spreadsheetml/2006/main", b"officeDocument/2006/relationships"):
        old, new = (
            b"schemas.openxmlformats.org/" + part,
            b"purl.oclc.org/ooxml/" + part.replace(b"2006/", b""),
        )
        parts = {name: data.replace(old, new) for name, data in parts.items()}
    assert reader.read(zipped(reader.folder / "t.xlsx", parts), "day: date") == [("0017", date(2024, 1, 4))]


def test_xls(reader):
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    for at, (name, value) in enumerate({"id": 17, "n": 1.125, "day": datetime(2024, 1, 4)}.items(), 1):
        sheet.write(1, at, name)
        sheet.write(2, at, value, xlwt.easyxf(num_format_str="D-MMM-YY" if name == "day" else "General"))
    book.save(reader.folder / "t.xls")
    assert reader.read(reader.folder / "t.xls", "n: double, day: date") == [("17", 1.125, date(2024, 1, 4))]
    assert reader.lines == [3]


def test_formulas_and_errors_in_xls(reader):
    book = xlwt.Workbook()
    book.add_sheet("Empty")
    sheet = book.add_sheet("S")
    for at, (name, value) in enumerate({"n": 2, "m": xlwt.Formula("A2*10")}.items()):
        sheet.write(0, at, name)
        sheet.write(1, at, value)
    sheet.write(2, 1, xlwt.Formula("A3*10"))
    sheet.row(2).set_cell_error(0, "#DIV/0!")
    book.save(path := reader.folder / "t.xls")
    assert "the formula in B2 has no stored result" in reader.refusal(path)
    assert reader.read(path, ignore=["m"]) == [("2",), ("#DIV/0!",)]
    saved, nothing = path.read_bytes(), b"\3\0\0\0\0\0\xff\xff\0"
    path.write_bytes(saved.replace(nothing, struct.pack("<dB", 0, 2)))  # 0, and a plea to recalculate
    assert "the formula in B2 has no stored result" in reader.refusal(path)
    path.write_bytes(saved.replace(nothing, struct.pack("<dB", 20, 2), 1))
    assert reader.read(path) == [("2", "20"), ("#DIV/0!", None)]


def test_xlsb(reader):
    """SheetJS wrote the file from these two rows, with merged names and an error: Python has no writer."""
    path, others = Path(__file__).with_name("from_sheetjs.xlsb"), ["name", "err"]
    assert reader.read(path, "id: text, n: double, day: date, pct: double, f: double", ignore=others) == [
        ("17", 1.125, date(2024, 1, 4), 0.05, 11.25),
        ("18", 2, date(2024, 1, 5), 0.1, 2),
    ]
    assert "row 2: cells are merged across rows" in reader.refusal(path)
    assert "row 2, column err: '#DIV/0!'" in reader.refusal(path, "err: integer", ignore=["name"])


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ('table:formula="of:=1" office:value-type="float" office:value="1.125">', None),
        ('table:formula="of:=1">', "the formula in A2 has no stored result"),
        ('table:number-rows-spanned="2" office:value-type="float" office:value="1">', "merged across rows"),
        (
            'office:value-type="string" office:string-value="" calc:value-type="error">'
            "<text:p>#REF!</text:p>",
            "row 2, column n: '#REF!'",
        ),
    ],
)
def test_ods(reader, cell, said):
    cells = (
        'office:value-type="string"><text:p>n</text:p>',
        cell,
        'office:value-type="float" office:value="2">',
    )
    rows = "".join(
        f"<table:table-row><table:table-cell {x}</table:table-cell></table:table-row>" for x in cells
    )
    spaces = " ".join(
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"'
        for x in ("table", "office", "text", "calc")
    )
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table {spaces} table:name="S">{rows}</table:table>',
    }
    path = zipped(reader.folder / "t.ods", parts)
    assert said in reader.refusal(path, "n: double") if said else reader.read(path) == [("1.125",), ("2",)]


def test_parquet_that_would_be_misread(reader):
    ids = pa.array([1, 2**24], pa.float32())
    assert "have been rounded" in reader.refusal(reader.parquet(id=ids), "id: text")
    assert reader.read(reader.parquet(id=ids[:1], n=ids[1:]), "id: text") == [("1", 2**24)]
    assert "'x' twice" in reader.refusal(reader.parquet(X=[1], x=[2]))
    path = reader.parquet(a=[1], wide=pa.array([Decimal(1)], pa.decimal256(76, 38)))
    assert "would be rounded" in reader.refusal(path)
    assert reader.read(path, ignore=["wide"]) == [(1,)]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"a": ["sound"]}), path, write_page_checksum=True, **plain)
    path.write_bytes(path.read_bytes().replace(b"sound", b"round"))
    assert "checksum" in reader.refusal(path)


def test_columns_that_share_their_steps_keep_their_own_values(reader):
    names = [f"q{n}" for n in range(300)]
    cells = ",".join(f"{n}.0" if n % 2 else str(n) for n in range(300))
    rows = reader.read(f"{','.join(names)}\n{cells}\n", ", ".join(f"{name}: integer" for name in names))
    assert rows == [tuple(range(300))]
