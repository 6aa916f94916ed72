from datetime import date

import pytest

import hushql
from gateway.answering.quotes.request import MAX_PARAMS, QueryRequest
from gateway.doors.http.app import create_app
from policy.errors import Refused, TooLarge
from tests.support.serving import make_visits, serving_app


def test_a_list_becomes_an_array_of_its_items():
    sql = "SELECT '$1?', $2 /* ANY($1) */, a = ANY(CAST($1 AS INT[])), b <> ALL ($3), $2::text"
    request = QueryRequest(sql=sql, params=[[1, 2], "x", []], dialect="postgres")
    assert request.sql == (
        "SELECT '$1?', ?  /* ANY($1) */, a = ANY(CAST(ARRAY[?, ?] AS INT[])), b <> ALL (ARRAY[]), ? ::text"
    )
    assert request.params == ["x", 1, 2, "x"]


@pytest.mark.parametrize(
    ("sql", "params", "error"),
    [
        ("a = ANY(?)", [[[1]]], Refused),
        ("a = ANY(?)", [[1], 2], Refused),
        ("a = ANY($1) OR b = $1", [[1]], Refused),
        ("a = ANY($1) OR b = ANY($1)", [[1] * (MAX_PARAMS - 1)], TooLarge),
    ],
)
def test_other_uses_of_a_list_are_refused(sql, params, error):
    with pytest.raises(error):
        QueryRequest(sql=f"SELECT {sql}", params=params)


def test_the_python_client_sends_lists(tmp_path):
    sql = "SELECT name FROM offers WHERE day = ANY(?) AND name <> ALL(?)"
    with (
        make_visits(tmp_path) as data,
        serving_app(create_app(data)) as url,
        hushql.connect(url, data.ledger.add_analyst("a", 1)) as db,
    ):
        assert db.query(sql, [(date(2024, 1, 31), date(2024, 2, 29)), ["a"]]).rows == [["b'c"]]
