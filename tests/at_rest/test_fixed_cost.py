"""Work that a repeated query must not do again, and noise that it need not draw."""

from datetime import date
from unittest.mock import patch

import pytest

from chunks.querying.engine import QuerySession
from chunks.sealing import rest_noise
from mechanisms import noise
from tests.support.resting import make_visits, only, plain

ROWS = [
    {"pid": n, "day": date(2023, 11 + n % 2, 5), "shop": "abc"[n % 3], "price": 1.0 + n % 7}
    for n in range(600)
]
ROLLUPS = {"shops": 'sql: "SELECT shop, COUNT(*), AVG(price) FROM visits GROUP BY ALL"'}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("fixed"), "shop: {type: text, values: [a, b, c]}"
    with make_visits(folder, ROWS, ROLLUPS, columns=columns) as made:
        with patch.object(rest_noise, "_bands", return_value=4):
            made.seal(date(2024, 4, 1))
        yield made


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shop, SUM(price) / SUM(SUM(price)) OVER () FROM visits GROUP BY 1 ORDER BY 1",
        "SELECT shop, COUNT(*) FROM visits GROUP BY ROLLUP (shop) ORDER BY 1",
        "SELECT MONTH(day), AVG(price) FROM visits WHERE day < DATE '2024-01-01' GROUP BY 1 ORDER BY 1",
    ],
)
def test_a_repeated_query_has_duckdb_plan_nothing(data, sql):
    data.ask(sql, fresh=True)
    with patch.object(QuerySession, "_cursor", side_effect=AssertionError):
        rows = data.ask(sql, fresh=True)["rows"]
    assert dict(rows) == pytest.approx(dict(plain(ROWS, sql)), rel=1e-3)


def test_bands_that_no_run_stores_get_no_noise(data):
    with patch.object(noise, "_draw", wraps=noise._draw) as draw:
        value, low, high = only(data.ask("SELECT SUM(price) FROM visits", fresh=True))
    assert [call.args[2] for call in draw.call_args_list] == [4]
    assert [value, low, high] == pytest.approx([sum(row["price"] for row in ROWS)] * 3, rel=1e-3)
