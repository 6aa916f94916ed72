"""Parquet, JSON Lines and xlsx, and the layouts of public data sets."""

import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from chunks.reading import sample_file
from policy.types import INTEGER, TEXT
from tests.support import made_up


def test_one_id_in_every_format(reader):
    files = [
        lambda: "id\n17\n",
        lambda: '{"id": 17.0}\n',
        lambda: reader.xlsx([["id"], [17.0]]),
        *(lambda id=id: reader.parquet(id=[id]) for id in (17, 17.0, Decimal("17.00"), " 17")),
    ]
    for file in files:
        assert [str(row[0]) for row in reader.read(file(), id_columns=["id"])] == ["17"]
    assert "rounded" in reader.refusal(reader.parquet(id=[2.0**53]), id_columns=["id"])
    assert "rounded" in reader.refusal(reader.xlsx([["id"], [1234567890123450000]]), id_columns=["id"])


def test_parquet_types_map_to_the_nearest(reader):
    cases = {
        "small": (pa.array([1], pa.int8()), 1),
        "huge": (pa.array([2**64 - 1], pa.uint64()), Decimal(2**64 - 1)),
        "single": (pa.array([0.1], pa.float32()), 0.1),
        "nan": ([float("nan")], None),
        "zoned": ([datetime(2020, 1, 1, 2, tzinfo=UTC)], datetime(2020, 1, 1, 2)),
        "nanos": (pa.array([10**9], pa.timestamp("ns", "Asia/Tokyo")), datetime(1970, 1, 1, 0, 0, 1)),
        "clock": ([time(1, 2)], "01:02:00"),
        "nested": ([[1, 2]], "[1, 2]"),
        "blob": (["é".encode()], "é"),
        "binary": ([b"\xff"], "\\xFF"),
        "uuid": (pa.array([bytes(16)], pa.uuid()), str(uuid.UUID(int=0))),
        "nothing": (pa.nulls(1), None),
        "blank": ([" "], None),
    }
    path = reader.parquet(**{name: case[0] for name, case in cases.items()})
    assert reader.read(path) == [tuple(case[1] for case in cases.values())]
    assert sample_file(path, scratch=reader.folder).types == reader.report.columns


def test_parquet_is_converted_exactly(reader):
    path = reader.parquet(a=[19970102], b=[datetime(1997, 1, 2, 23)], c=[12.125], d=["1,5"], e=[3])
    columns = 'a: date, b: date, c: "decimal(6,3)", d: double, e: "decimal(4,2)"'
    assert reader.read(path, columns) == [(date(1997, 1, 2), date(1997, 1, 2), Decimal("12.125"), 1.5, 3)]
    assert "row 2, column n: '1.5'" in reader.refusal(reader.parquet(n=[1.0, 1.5]), "n: integer")
    assert "row 1, column day" in reader.refusal(reader.parquet(day=pa.array([10**7], pa.date32())))


def test_json_lines(reader):
    content = '{"a": 12.500, "b": 1.10}\n\n{"A ": null, "b": true, "c": {"x": [1.0, "y"]}}\n'
    assert reader.read(content, "a: double, c: text") == [
        (12.5, "1.10", None),
        (None, "true", '{"x":[1.0,"y"]}'),
    ]
    assert reader.lines == [1, 3]
    assert reader.read('{"a": 12.125, "b": 1}\n', public=True) == [(12.125, 1)]


@pytest.mark.parametrize(
    "line", ['{"a": 1', "[1]", '{"a": 1, "a": 2}', '{"a": "\\ud800"}', '{"a": "\\u0000"}']
)
def test_bad_json_lines(reader, line):
    content = f'{{"a": 1}}\n{line}\n'
    assert "line 2: not valid JSON Lines" in reader.refusal(content)
    assert reader.read(content, skip_bad_rows=True) == [("1",)]
    assert reader.report.skipped == 1


def test_xlsx(reader):
    def pad_the_id(sheet):
        sheet["A4"].number_format = "00000"
        sheet.parent.create_sheet("Notes").append(["Made by", "us"])

    rows = [["Sales"], [], ["ID", "day", "x"], [17, datetime(1997, 1, 2), 12.125], [], ["a", "19970103"]]
    read = reader.read(reader.xlsx(rows, pad_the_id), "id: text, day: date, x: double")
    assert read == [("00017", date(1997, 1, 2), 12.125), ("a", date(1997, 1, 3), None)]
    assert reader.lines == [4, 6]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda sheet: sheet.merge_cells("B2:B3"), "row 2: cells are merged"),
        (lambda sheet: sheet.append(["c", "=B2+B3"]), "row 4: the formula in B4 has no stored result"),
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "repeats the rows of another"),
    ],
)
def test_xlsx_cells_that_would_be_lost(reader, change, cause):
    assert cause in reader.refusal(reader.xlsx([["id", "n"], ["a", 1], ["b", 2]], change), "n: integer")


def test_the_layouts_of_public_data_sets(reader):
    rows = reader.read(made_up.purchases(reader.folder, 60), 'date: date, dollar_value: "decimal(10,2)"')
    assert (len(rows), rows[0]) == (110, ("00001", date(1997, 11, 2), "2", Decimal("23.54")))
    assert sum(row[3] for row in rows) == 330 * Decimal("11.77")
    rows = reader.read(made_up.subscribers(100).to_csv(index=False), "TotalCharges: double")
    assert (len(rows), sum(row[-2] is None for row in rows)) == (100, 2)
    assert {row[-1] for row in rows} == {"Yes", "No"}
    assert reader.read(made_up.census(10).to_csv(index=False), "income: integer")[0][-1] == 100_000
    assert (reader.report.columns["income"], reader.report.columns["age"]) == (INTEGER, TEXT)
    claims = made_up.claims(reader.folder, 50)["claims"]
    rows = reader.read(claims, "CLM_ADMSN_DT: date")
    assert len(rows) == len(claims.read_text().splitlines()) - 1
    assert {(row[1].year, row[1].day, row[-1]) for row in rows} == {(2009, 12, None)}
