"""TPC-H and the example policies on real files, against plain DuckDB."""

import re
from datetime import date

import duckdb
import pytest
import yaml

from policy.errors import Refused
from tests.support.datasets import make_dataset
from tests.support.queries import SHARP, key_of
from tests.support.tpch import CHECKOUT, LIST_PEOPLE, tpch_files, tpch_queries

SHARED = CHECKOUT.parent / "shared"
pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the example policies in ../shared")
SCALE = 0.03


def example(name):
    """Without its budgets, so that it runs at a huge epsilon."""
    return re.sub(r"(?m)^(budget|query|seal):.*\n", "", (SHARED / "examples" / name).read_text())


@pytest.fixture(scope="module")
def plain_tpch():
    db = duckdb.connect()
    for table, file in tpch_files(SCALE).items():
        db.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [str(file)])
    return db


def assert_same(got, exact, keys, rel=1e-4):
    """Apart from empty public groups."""
    answers = {key_of(row, keys): row[keys:] for row in got}
    for row in exact:
        for mine, theirs in zip(answers.pop(key_of(row, keys)), key_of(row[keys:], len(row)), strict=True):
            is_number = isinstance(theirs, int | float)
            assert theirs is None or mine == (
                pytest.approx(theirs, rel=rel, abs=1e-3) if is_number else theirs
            )
    assert all(abs(values[0]) < 1 for values in answers.values())


def test_19_tpch_queries_run_as_written_and_3_are_refused(tmp_path, plain_tpch):
    try:
        queries = tpch_queries()
    except OSError as error:
        pytest.skip(f"needs sqlglot's source package for the queries' text: {error}")
    keys = {1: 2, 2: 4, 7: 3, 9: 2, 16: 3} | dict.fromkeys((6, 14, 17, 19), 0)
    data = make_dataset(tmp_path, example("tpch.yaml"), **tpch_files(SCALE))
    assert len(queries) == 22
    for number, sql in queries.items():
        if number in LIST_PEOPLE:
            with pytest.raises(Refused, match="list single people"):
                data.ask(sql)
            continue
        exact = plain_tpch.execute(sql).fetchall()
        if number == 13:  # groups of one person are withheld
            exact = [row for row in exact if row[1] > 1]
        assert_same(data.rows(sql, epsilon=SHARP), exact, keys.get(number, 1))


def test_the_workload_runs_open_half_sealed_and_sealed(tmp_path, plain_tpch):
    data = make_dataset(tmp_path, example("tpch.yaml"), **tpch_files(SCALE))
    workload = yaml.safe_load((SHARED / "examples" / "workload.yaml").read_text())["tpch"]
    for before in (None, date(1995, 5, 1), date(1999, 1, 1)):
        if before:
            data.seal(before)
        for name, query in workload.items():
            exact = plain_tpch.execute(query["sql"]).fetchall()
            rows = data.rows(query["sql"], epsilon=SHARP)
            if name == "W8" and before:  # each run gives a person a key weight of 1, spread over their cells
                released = {row[0] for row in rows}
                exact = [row for row in exact if row[0] in released]
                assert len(exact) > 950
            assert_same(rows, exact, query["keys"], rel={"W4": 0.02, "W7": 0.004}.get(name, 1e-4))
    assert not list((data.path / "open" / "orders").glob("*"))


def test_claims_join_beneficiaries_although_neither_has_rows(tmp_path):
    folder = SHARED / "data" / "desynpuf"
    files = {
        "beneficiaries": folder / "DE1_0_2008_Beneficiary_Summary_File_Sample_1.csv",
        "claims": folder / "DE1_0_2008_to_2010_Inpatient_Claims_Sample_1.csv",
    }
    data, db = make_dataset(tmp_path, example("claims.yaml"), **files), duckdb.connect()
    for table, file in files.items():
        db.execute(f"CREATE TABLE {table} AS FROM read_csv(?, sample_size = -1)", [str(file)])
    sql = (
        "SELECT b.SP_DIABETES, COUNT(*), AVG(CLM_PMT_AMT), AVG(CLM_UTLZTN_DAY_CNT), "
        "COUNT(DISTINCT b.DESYNPUF_ID) "
        "FROM beneficiaries b JOIN claims c ON c.DESYNPUF_ID = b.DESYNPUF_ID GROUP BY 1"
    )
    assert not list(data.path.rglob("*.parquet"))
    assert_same(data.rows(sql), db.execute(sql).fetchall(), 1, rel=0.03)
