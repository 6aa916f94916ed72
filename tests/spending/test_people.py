"""People across time and within a chunk, on data with and without one heavy subject."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest

from chunks.querying.presence import Layer, Positions
from chunks.store.rest_cells import pack_flipped
from sketches.bitmap import STORED
from tests.spending.test_at_rest import POLICY, Pair, batch, rows

ROLLUPS = """
rollups:
  people: {sql: SELECT COUNT(DISTINCT pid) FROM t, noise: NOISE}
  each:
    sql: SELECT n > 3, SUM(s), MEDIAN(s) FROM (SELECT pid, COUNT(*) n, SUM(y) s FROM t GROUP BY 1) GROUP BY 1
    noise: NOISE
"""
MONTH = "DATE_TRUNC('month', day)"
ACROSS = {
    "cohorts": f"""SELECT c, {MONTH}, COUNT(DISTINCT pid)
        FROM t JOIN (SELECT pid, MIN({MONTH}) c FROM t GROUP BY 1) USING (pid) GROUP BY ALL""",
    "months": f"SELECT n, COUNT(*) FROM (SELECT pid, COUNT(DISTINCT {MONTH}) n FROM t GROUP BY 1) GROUP BY 1",
    "a sum": "SELECT SUM(1000 * MONTH(l) - 2500) FROM (SELECT pid, MAX(day) l FROM t GROUP BY 1)",
}
WITHIN = f"""SELECT n > 3, COUNT(*), SUM(s), MEDIAN(s)
    FROM (SELECT pid, {MONTH}, COUNT(*) n, SUM(y) s FROM t GROUP BY 1, 2) GROUP BY 1"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run of two months at rest, with the default flips; an exact run; and open rows."""
    with Pair(tmp_path_factory.mktemp("mixed"), POLICY + ROLLUPS, rho=2.5) as pair:
        pair.store(batch(1, 2, sealing=3), chunks=2)
        assert pair.moved > 0.5
        pair.set_noise("query")
        pair.each(batch(3, 4, sealing=4))
        yield pair


@pytest.mark.parametrize(
    ("name", "mechanism"), [("cohorts", "gaussian"), ("months", "laplace"), ("a sum", "laplace")]
)
def test_across_time(mixed, name, mechanism):
    assert mixed.ask(ACROSS[name], mechanism=mechanism) > 0.1


def test_within_a_chunk(mixed):
    assert mixed.ask(WITHIN, mechanism="laplace") > 0.1


@pytest.mark.thorough
def test_a_person_in_one_chunk(tmp_path):
    with Pair(tmp_path, POLICY + ROLLUPS, protect="person_per_chunk", rho=2.5) as pair:
        pair.each(lambda data, heavy: data.ingest(t=rows((1, 2, 3), [2, 3] if not heavy else [1, 2, 3])))
        pair.store(lambda data, _: data.seal(date(2024, 3, 1)))
        assert pair.ask(ACROSS["cohorts"]) > 0.1
        assert pair.ask(WITHIN) > 0.1


@pytest.mark.parametrize("norm", [1, 2])
def test_a_position_is_replaced_and_not_removed(norm):
    """Whatever the statistic, and however the position's bits change. The stated bound is reached."""
    gathered = SimpleNamespace(sketch_bits=lambda *_: lambda _: np.zeros(0, np.int64))
    session = SimpleNamespace(gather=lambda *_: gathered)
    base = SimpleNamespace(keys=[SimpleNamespace(name="k0")], measures=[None])
    presence, found = SimpleNamespace(base=base, periods=(date(2024, 1, 1),)), []
    for bit in (False, True):
        bits = np.zeros(STORED.bits, bool)
        bits[5] = bit
        positions = Positions(session, presence, [Layer(1, ((0.1, pack_flipped(bits)),))])
        weights = np.eye(STORED.precision)[0] * 7
        found.append(positions.totals(lambda empty: np.vstack([empty, -empty]) * 1e9, weights, (3, 1), norm))
    ((one, unit),), ((other, _),) = (each._exact for each in found)
    assert 0.999 < np.linalg.norm(one - other, norm) * unit / found[0].sensitivity <= 1
