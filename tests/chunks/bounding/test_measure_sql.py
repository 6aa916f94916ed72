import itertools

import duckdb
import pytest

from chunks.bounding import measure_sql
from policy.types import DOUBLE, INTEGER, SqlType
from rewriter.plan import Measure


@pytest.fixture(scope="module")
def db():
    with duckdb.connect() as db:
        yield db


def total(db, sql_type, values):
    measure = Measure("x", "sum", sql_type)
    rows = f"SELECT {measure_sql.value_of(measure)} v FROM (SELECT CAST(unnest(?) AS {sql_type.sql}) AS x)"
    sql = f"SELECT {measure_sql.total_of(measure, 'v')} FROM ({rows})"
    return db.execute(sql, [[str(value) for value in values]]).fetchone()[0]


def test_doubles_add_up_the_same_in_any_order(db):
    assert {total(db, DOUBLE, order) for order in itertools.permutations([1e20, -1e20, 1.0])} == {1.0}


@pytest.mark.parametrize(
    ("sql_type", "values", "expected"),
    [
        (INTEGER, [2**63 - 1] * 4 + [1], 4 * (2**63 - 1) + 1),
        (DOUBLE, [1.7e308, 1.7e308, -1e300], 2.0**82),
        (DOUBLE, ["nan", "inf", "-inf", 0.5], 0.5),
        (DOUBLE, [], 0),
        (SqlType("integer", 38), [10**38 - 1] * 3, 3 * 10**27),
        (SqlType("decimal", 38, 2), ["9" * 36, "9" * 36], 2 * 10**25),
        (SqlType("decimal", 38, 9), ["9" * 29, "9" * 29], 2.0**83),
        (SqlType("decimal", 27, 0), ["9" * 27, "-" + "9" * 26 + "8"], 1),
    ],
)
def test_no_value_makes_a_sum_fail(db, sql_type, values, expected):
    assert total(db, sql_type, values) == expected
