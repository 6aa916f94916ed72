"""Runs are read by their stored layouts, so a change to the planner never changes what they say."""

import shutil
from dataclasses import astuple, replace
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.store.migration import released_layout
from chunks.upkeep.export import export_rollup
from policy.errors import Refused
from rewriter import rollup_shape
from tests.support.datasets import SampleDataset, make_dataset
from tests.support.planners import renaming_planner

POLICY = """
tables:
  t:
    unit: pid
    time: {{column: day, chunk: month, from: 2024-01-01, to: 2024-02-29}}
    columns: {{pid: integer, a: {{values: [p, q]}}, b: {{values: [p, q]}}, x: integer, y: double}}
rollups:
  r: {{sql: "{sql}", noise: {noise}}}
"""
SQL = "SELECT a, b, COUNT(*), SUM(x), SUM(y), MEDIAN(x), COUNT(DISTINCT pid) FROM t GROUP BY a, b"
BY_A = "SELECT a, SUM(x), SUM(y), COUNT(y), MEDIAN(x), COUNT(DISTINCT pid) FROM t GROUP BY a ORDER BY a"


def month(number):
    """Everyone has b = q. Those with a = p have x = 3, and the others x = 7 and no y."""
    rows = [("p", 3, 100.0), ("p", 3, 100.0), ("q", 7, None)] * 100
    columns = dict(zip("axy", zip(*rows, strict=True), strict=True))
    return pa.table({"pid": range(300), "day": [date(2024, number, 1)] * 300, "b": ["q"] * 300, **columns})


def truth(months):
    rows = [[600 * months, 20_000 * months, 200 * months, 3, 200], [700 * months, 0, 0, 7, 100]]
    return [pytest.approx(row, abs=0.6, rel=0.1) for row in rows]


def by_a(data):
    return [[value or 0 for value in row[1:]] for row in data.rows(BY_A, fresh=True)]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    for noise in ("query", "seal"):
        with make_dataset(folder / noise, POLICY.format(sql=SQL, noise=noise)) as data:
            data.ingest(date(2024, 1, 1), date(2024, 1, 31), t=month(1))
    return folder


@pytest.fixture(params=["query", "seal"])
def home(request, homes, tmp_path):
    return shutil.copytree(homes / request.param / "home", tmp_path / "home")


def test_a_planner_with_other_names_reads_old_runs_and_adds_to_them(home):
    with renaming_planner(), SampleDataset.open(home) as data:
        assert by_a(data) == truth(1)
        data.ingest(date(2024, 2, 1), date(2024, 2, 29), t=month(2))
        assert by_a(data) == truth(2)
        old, new = (stored.run.layouts["r"] for stored in data.home.contents().runs)
        assert old.keys() == new.keys() and [name for name in old if old[name] == new[name]] == ["n"]
    with SampleDataset.open(home) as data:
        assert by_a(data) == truth(2)


@pytest.mark.parametrize("home", ["seal"], indirect=True)
def test_an_export_does_not_depend_on_the_planner(home, tmp_path):
    with SampleDataset.open(home) as data:
        export_rollup(data.home, "r", tmp_path / "before")
    with renaming_planner(), SampleDataset.open(home) as data:
        export_rollup(data.home, "r", tmp_path / "after")
    before, after = (pq.read_table(tmp_path / name) for name in ("before", "after"))
    assert after.equals(before) and after.schema.metadata == before.schema.metadata


def test_a_measure_that_a_planner_stores_otherwise_is_refused_and_the_others_are_read(home, monkeypatch):
    monkeypatch.setattr("rewriter.measures._BITS", {"double": 8, "integer": 10})
    with SampleDataset.open(home) as data:
        with pytest.raises(Refused, match=r"can't match|does not keep"):
            data.ask("SELECT MEDIAN(x) FROM t")
        assert data.rows("SELECT SUM(x) FROM t") == [[pytest.approx(1300, abs=1)]]


def test_a_dimension_that_a_planner_cannot_match_is_refused(home, monkeypatch):
    column = rollup_shape.dimension_column
    monkeypatch.setattr(rollup_shape, "dimension_column", lambda key: replace(column(key), type="BLOB"))
    with SampleDataset.open(home) as data, pytest.raises(Refused, match="can't match"):
        data.ask("SELECT a, COUNT(*) FROM t GROUP BY a")


def test_the_file_has_the_layout_of_the_catalog(home):
    with SampleDataset.open(home) as data:
        [stored] = data.home.contents().runs
    with duckdb.connect(home / stored.file, read_only=True) as db:
        found, columns = db.sql("FROM layout").fetchall(), db.sql("FROM cells_r").columns
    assert found == [("r", name, *astuple(column)) for name, column in stored.run.layouts["r"].items()]
    described = {name.removesuffix("_size").removesuffix("_variance") for name in columns if name[0] != "_"}
    assert described == {row[1] for row in found}


PINNED_SQL = (
    "SELECT UPPER(a), x // 10, COUNT(b), SUM(x * (1 - y)), AVG(y), STDDEV(x), REGR_SLOPE(y, x), MAX(day), "
    "COUNT(DISTINCT pid), SUM(CASE WHEN b = 'p' THEN x END) FROM t GROUP BY 1, 2"
)
PINNED = {
    "d0": ("dimension", 'upper("t.a")', "VARCHAR", 0),
    "d1": ("dimension", '"t.x" // CAST(10 AS BIGINT)', "BIGINT", 0),
    "n": ("count", "TRUE", "", 0),
    "a0_0": ("count", '"t.b" IS NOT NULL', "", 0),
    "a1_0": ("count", '"t.x" IS NOT NULL AND "t.y" IS NOT NULL', "", 0),
    "a1_1": ("sum", '"t.x" + -1 * "t.x" * "t.y"', "", 0),
    "a2_0": ("count", '"t.y" IS NOT NULL', "", 0),
    "a2_1": ("sum", '"t.y"', "", 0),
    "a3_0": ("count", '"t.x" IS NOT NULL', "", 0),
    "a3_1": ("sum", '"t.x"', "", 0),
    "a3_2": ("sum", '"t.x" * "t.x"', "", 0),
    "a4_1": ("sum", '"t.y" + 0 * "t.x"', "", 0),
    "a4_2": ("sum", '"t.x" + 0 * "t.y"', "", 0),
    "a4_3": ("sum", '"t.x" * "t.y"', "", 0),
    "a4_4": ("sum", '"t.x" * "t.x" + 0 * "t.y"', "", 0),
    "a5_0": ("histogram", '"t.day"', "DATE", 16),
    "a6_0": ("distinct", "person", "BIGINT", 0),
    "a7_0": (
        "count",
        '(CASE WHEN ("t.b" = \'p\') THEN "t.x" ELSE CAST(NULL AS BIGINT) END) IS NOT NULL',
        "",
        0,
    ),
    "a7_1": ("sum", '(CASE WHEN ("t.b" = \'p\') THEN "t.x" ELSE CAST(NULL AS BIGINT) END)', "", 0),
}


def test_meanings_and_the_names_of_0_1_0_stay_as_they_are_stored(tmp_path):
    """If this fails, runs on owners' disks no longer match: migrate their layouts before changing it."""
    policy = POLICY.format(sql=PINNED_SQL, noise="query")
    with renaming_planner(), make_dataset(tmp_path, policy) as data, data.home.reading() as snapshot:
        layout = released_layout(rollup_shape.shape_of("r", snapshot.facts))
    assert {name: astuple(column) for name, column in layout.items()} == PINNED
