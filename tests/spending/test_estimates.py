"""Bands, days and modelled answers, on data with and without one heavy subject."""

from datetime import date

import pyarrow as pa
import pytest

from tests.spending.test_at_rest import AT_REST, POLICY, Pair, rows

ROLLUPS = """
rollups:
  by_band: {sql: "SELECT BAND(y), COUNT(*), SUM(y) FROM t GROUP BY ALL"}
  by_g_band: {sql: "SELECT g, BAND(y), COUNT(*) FROM t GROUP BY ALL", bounds_from: by_band}
  by_g_k: {sql: "SELECT g, k, SUM(y) FROM t GROUP BY ALL", bounds_from: by_band}
  by_day: {sql: "SELECT day, COUNT(*) FROM t GROUP BY ALL", bounds_from: by_band}
"""
QUERIES = {
    "on the edges": f"SELECT y > 0, SUM(y) FROM t WHERE {AT_REST} GROUP BY 1",
    "cut": "SELECT y // 70, COUNT(*) FROM t GROUP BY 1",
    "cut, with public keys": "SELECT g, COUNT(*) FILTER (y < 13) FROM t GROUP BY 1",
    "days": f"SELECT DAYOFWEEK(day), COUNT(*) FROM t WHERE {AT_REST} GROUP BY 1",
    "modelled": "SELECT g, k, SUM(y) FROM t WHERE y >= 20 GROUP BY ALL",
    "modelled and cut": f"SELECT k, g, COUNT(*) FROM t WHERE y > 13 AND {AT_REST} GROUP BY ALL",
}


def batch(*months, sealing):
    """Person -2 has large values too, so that both HOMEs select among the same ranges."""

    def work(data, heavy):
        day = date(2024, months[0], 1)
        large = pa.Table.from_pylist(
            [{"pid": -2, "day": day, "g": "a", "k": 0, "y": y} for y in (600, 1500, 2500)]
        )
        own = pa.concat_tables([rows(months, months if heavy else ()), large])
        data.ingest(date(2024, months[0], 1), date(2024, months[-1], 28), t=own)
        data.seal(date(2024, sealing, 1))

    return work


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two runs at rest, and open rows."""
    with Pair(tmp_path_factory.mktemp("estimates"), POLICY + ROLLUPS) as made:
        made.store(batch(1, sealing=2))
        assert made.moved > 0.5
        made.store(batch(2, 3, sealing=3))
        yield made


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize("name", QUERIES)
def test_it_spends_its_charge_and_nobody_moves_more_than_stated(pair, name, mechanism):
    assert pair.ask(QUERIES[name], mechanism=mechanism, approximate=True) > 0.05
