from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketches
from sketches.bitmap import Shape
from sketches.presto import presto_bytes
from tests.support.cli import hushql

BUILD = "build a.csv --column id --epsilon 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("Id,person\n" + "".join(f"{n},{n // 10}\n" for n in range(5000)))


def sketch(line, status=0):
    result = hushql("sketch", *line.split())
    assert result.status == status, result.err
    return result


def assert_near(found, truth):
    assert abs(found["estimate"] - truth) < 7 * found["standard_error"] < 2000
    assert found["interval"][0] <= found["estimate"] <= found["interval"][1]


def test_two_parties_count_their_union_and_overlap():
    pq.write_table(pa.table({"customer": range(3000, 8000)}), "b.parquet")
    sketch("key --out shared.key")
    assert Path("shared.key").stat().st_mode & 0o077 == 0
    sketch(f"{BUILD} --key shared.key --out a")
    sketch("build b.parquet --column customer --epsilon 4 --key shared.key --out b")
    sketch("merge a b --out both")
    assert_near(sketch("estimate a b --format json").json, 8000)
    assert_near(sketch("estimate both --format json").json, 8000)
    assert_near(sketch("overlap a b --format json").json, 2000)
    assert "95% interval" in sketch("overlap a b").out
    assert "same noise is in a and both" in sketch("estimate a both", 2).err


@pytest.mark.parametrize(
    ("cells", "column", "kind"),
    [
        (["17", " 18 ", "19.0"], pa.array([17, 18, 19, None], pa.int32()), "id"),
        (["17", "18"], pa.array([17.0, 18.0]), "id"),
        (["17", "18"], pa.array([Decimal("17.00"), Decimal("18.00")]), "id"),
        ([str(2**64 - 1), "1"], pa.array([2**64 - 1, 1], pa.uint64()), "id"),
        (["17", "x", "é"], pa.array(["17", "x ", "e\u0301"]), "id"),
        (["0A000000-0000-0000-0000-000000000000"], pa.array([b"\n" + bytes(15)], pa.uuid()), "id"),
        (["017"], pa.array([17]), "integer"),
        (["17"], pa.array([17]), "text"),
        (["1.50"], pa.array([1.5]), "double"),
        (["2024-01-31"], pa.array([date(2024, 1, 31)]), "date"),
        (["2024-01-31T10:00:00"], pa.array([datetime(2024, 1, 31, 10)]), "timestamp"),
    ],
)
def test_csv_and_parquet_set_the_same_bits(cells, column, kind):
    Path("v.csv").write_text("v\n" + "\n".join(cells) + "\n")
    pq.write_table(pa.table({"v": column}), "v.parquet")
    built = []
    for file in ("v.csv", "v.parquet"):
        sketch(f"build {file} --column v --epsilon 100 --hash xxh64 --type {kind} --out s")
        built.append(sketches.from_bytes(Path("s").read_bytes()))
    assert built[0].scheme == built[1].scheme and built[0].bitmap == built[1].bitmap
    assert built[0].bits.sum() == len(cells)


@pytest.mark.parametrize("value", [1.5, 2.0**60, date(2024, 1, 31), True, b"\xff\x02"])
def test_ids_that_csv_could_spell_differently_are_refused(value):
    pq.write_table(pa.table({"v": [value]}), "v.parquet")
    sketch("build v.parquet --column v --epsilon 1 --hash xxh64 --out s", 2)


def test_a_unit_caps_the_values():
    sketch("build a.csv --column id --epsilon 12 --unit person --cap 3 --hash xxh64 --out a")
    result = sketch("estimate a --format json")
    assert_near(result.json, 1500)
    assert "capped" in result.err


def test_presto_export_and_import():
    sketch(f"{BUILD} --hash xxh64 --out a")
    sketch("export a --out bare")
    sketch("import bare --type integer --out back")
    assert sketch("estimate bare --format json").json == sketch("estimate back --format json").json
    assert "sketch import" in sketch("estimate a bare", 2).err
    assert "same noise" in sketch("estimate a back", 2).err
    Path("exact").write_bytes(presto_bytes(Shape(12, 24), 0, b"\1"))
    assert "--epsilon" in sketch("import exact --type text --out flipped", 2).err
    sketch("import exact --type text --epsilon 2 --out flipped")
    assert sketches.from_bytes(Path("flipped").read_bytes()).epsilon == pytest.approx(2)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"{BUILD} --out s", "either --key"),
        (f"{BUILD} --hash xxh64 --key short --out s", "either --key"),
        (f"{BUILD} --key short --out s", "too short"),
        (f"{BUILD} --key a.csv --out s", "too large for a key"),
        (f"{BUILD} --key missing --out s", "Can't read"),
        (f"{BUILD} --hash xxh64 --out a.csv", "not a sketch"),
        (f"{BUILD} --hash xxh64 --out no/s", "no folder"),
        (f"{BUILD} --hash xxh64 --out s --cap 2", "needs --unit"),
        (f"{BUILD} --hash xxh64 --out s --unit person --cap 0", "A cap is"),
        (f"{BUILD} --hash xxh64 --out s --unit persn", "Did you mean person"),
        (f"{BUILD} --hash xxh64 --out s --buckets 1000", "power of two"),
        (f"{BUILD} --hash xxh64 --out s --buckets 4194304", "too large"),
        ("key --out short", "never replaced"),
        ("estimate a.csv", "a.csv: This is not a sketch"),
        ("merge short --out short", "also an input"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(line, reason):
    Path("short").write_text("secret")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert reason in sketch(line, 2).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
