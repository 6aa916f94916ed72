from datetime import date, datetime
from decimal import Decimal

import pytest

from gateway.answering.quotes.request import MAX_SQL_LENGTH, QueryRequest
from gateway.answering.results.json_values import json_value
from policy.errors import Refused, TooLarge
from policy.model import QueryDefaults

DEFAULTS = QueryDefaults(max_epsilon=Decimal(10))


def limits(**fields):
    return QueryRequest(**{"sql": "SELECT 1"} | fields).privacy_limits(DEFAULTS)


def test_numbers_are_taken_as_written_and_nulls_as_defaults():
    assert limits(epsilon=0.1, delta=0) == (Decimal("0.1"), 0)
    assert limits(epsilon=None, mechanism=None) == (1, Decimal("1e-6"))


def test_parameters_keep_their_types():
    given = [1, True, 1.0, "1", None, Decimal("1.50"), date(2020, 1, 1)]
    assert repr(QueryRequest(sql="SELECT 1", params=given).params) == repr(given)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *[({"epsilon": bad}, "epsilon") for bad in (0, -1, 1e-5, 11, "1e999999", "x", True, "0." + "1" * 99)],
        *[({"epsilon": float(bad)}, "epsilon") for bad in ("nan", "inf")],
        *[({"delta": bad}, "delta") for bad in (-1e-9, 1, "1e-9999", float("nan"))],
        *[({"params": [bad]}, "Parameter 1") for bad in ([1], {}, float("inf"), "\ud800", "\0", 10**400)],
        ({"params": "ab"}, "params"),
        ({"mechanism": "none"}, "mechanism"),
        ({"seed": 1}, "no field 'seed'"),
        ({"sql": " "}, "empty"),
        ({"sql": None}, "sql"),
        ({"sql": "SELECT '\ud800'"}, "(?i)unicode"),
    ],
)
def test_bad_fields_are_refused_by_name(fields, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        limits(**fields)
    assert refusal.value.hint


@pytest.mark.parametrize(
    "fields", [{"sql": "x" * (MAX_SQL_LENGTH + 1)}, {"params": ["x" * MAX_SQL_LENGTH] * 2}]
)
def test_oversized_requests_are_too_large(fields):
    with pytest.raises(TooLarge):
        limits(**fields)


def test_values_become_plain_json():
    given = [Decimal("2.00"), Decimal("0.1"), -0.0, float("nan"), date(2020, 1, 2), datetime(2020, 1, 2, 3)]
    assert repr([json_value(v) for v in given]) == "[2, 0.1, 0.0, None, '2020-01-02', '2020-01-02T03:00:00']"
