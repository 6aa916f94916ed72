"""People across time and within a chunk, from sealed data to answers."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from policy.calendar import chunks_between, next_chunk
from policy.errors import BadInput, Refused
from tests.support.datasets import HUGE, make_dataset
from tests.support.resting import MONTHS, QUIET, USUAL, plain
from tests.support.spending import seeded

MONTH = "DATE_TRUNC('month', day)"
EACH = "(SELECT pid, COUNT(*) AS n, SUM(y) AS spent FROM visits GROUP BY pid)"
ROLLUPS = {
    "people": "sql: 'SELECT COUNT(DISTINCT pid) FROM visits'",
    "by_visits": f"sql: 'SELECT BAND(n), SUM(n), SUM(spent), MEDIAN(spent) FROM {EACH} GROUP BY ALL'",
    "by_spend": f"sql: 'SELECT BAND(spent), COUNT(*) FROM {EACH} GROUP BY ALL'",
}
COHORTS = """SELECT MONTH(first), MONTH(day), COUNT(DISTINCT pid)
    FROM visits JOIN (SELECT pid, MIN(day) AS first FROM visits GROUP BY 1) USING (pid) GROUP BY ALL"""
ACTIVE = f"SELECT n, COUNT(*) FROM (SELECT pid, COUNT(DISTINCT {MONTH}) n FROM visits GROUP BY 1) GROUP BY 1"
BOTH = """SELECT COUNT(*) FROM (SELECT pid FROM visits WHERE YEAR(day) = 2023
    INTERSECT SELECT pid FROM visits WHERE YEAR(day) = 2024)"""
IN_DECEMBER = "(SELECT pid, COUNT(*) AS k, SUM(y) AS s FROM visits WHERE MONTH(day) = 12 GROUP BY 1)"
BY_MONTH = f"(SELECT pid, {MONTH} AS m, COUNT(pid) AS k, SUM(y) AS s FROM visits GROUP BY 1, 2)"


def visits(people, seed=0):
    rng = np.random.default_rng(seed)
    pids = np.repeat(np.arange(people), np.minimum(rng.geometric(0.3, people), 10))
    days, amounts = rng.integers(152, size=len(pids)).tolist(), rng.integers(1, 30, len(pids)).tolist()
    first = date(2023, 11, 1)
    return [
        {"pid": p, "day": first + timedelta(d), "y": y}
        for p, d, y in zip(pids.tolist(), days, amounts, strict=True)
    ]


ROWS = visits(400)


def make_visits(folder, rows, rollups, *, seal=QUIET, time=MONTHS):
    """Under fixed keys, so that the same people collide in every run."""
    listed = "".join(f"  {name}: {{{body}}}\n" for name, body in rollups.items())
    data = make_dataset(
        folder,
        f"budget: {{epsilon: 1.0e+12, delta: 0.9}}\nquery: {{epsilon: {HUGE}, delta: 1.0e-9}}\nseal: {seal}\n"
        f"tables:\n  visits: {{unit: pid, {time}}}\nrollups:\n{listed}",
    )
    for key in (data.path / "keys").iterdir():
        key.write_bytes(key.name.encode().ljust(16))
    data.ingest(visits=pa.Table.from_pylist(rows))
    return data


def compared(data, rows, sql, **fields):
    """The error as a share of the exact totals, and for each of those whether its interval holds it."""
    answer, exact = data.ask(sql, **fields), {tuple(row[:-1]): row[-1] for row in plain(rows, sql)}
    found = {
        tuple(row[:-1]): (row[-1], ends[-1])
        for row, ends in zip(answer["rows"], answer["intervals"], strict=True)
    }
    error = sum(abs(float(found.get(key, [0])[0]) - float(exact.get(key, 0))) for key in {*found, *exact})
    return error / float(sum(exact.values())), [
        found[k][1][0] <= value <= found[k][1][1] for k, value in exact.items()
    ]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run of three months, one of a month, and a month of open rows."""
    with make_visits(tmp_path_factory.mktemp("mixed"), ROWS, ROLLUPS, seal=QUIET) as data:
        data.seal(date(2024, 2, 1))
        data.seal(date(2024, 3, 1))
        yield data


@pytest.mark.parametrize("sql", [COHORTS, ACTIVE, BOTH])
def test_without_noise_only_collisions_are_left(mixed, sql):
    error, held = compared(mixed, ROWS, sql)
    assert error < 0.1 and all(held)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT LEAST(k, 3), COUNT(*) FROM {IN_DECEMBER} GROUP BY 1",
        f"SELECT s >= 20, COUNT(DISTINCT pid) FROM {IN_DECEMBER} GROUP BY 1",
        f"SELECT MONTH(m), AVG(k) FROM {BY_MONTH} GROUP BY 1",
        f"SELECT QUARTER(m), SUM(s) FROM {BY_MONTH} WHERE k > 1 GROUP BY 1",
    ],
)
def test_a_persons_totals_in_a_chunk(mixed, sql):
    assert compared(mixed, ROWS, sql)[0] < 0.002


def test_a_band_of_totals_that_is_cut_is_inside_the_interval(mixed):
    assert compared(mixed, ROWS, f"SELECT COUNT(*) FROM {IN_DECEMBER} WHERE s > 36")[1] == [True]


def test_the_rollup_in_a_refusal_serves_the_query(mixed, tmp_path):
    sql = (
        "SELECT AVG(top) FROM (SELECT pid, MAX(y) top FROM visits WHERE y > 3 AND MONTH(day) = 1 GROUP BY 1)"
    )
    with pytest.raises(Refused) as refusal:
        mixed.ask(sql)
    with make_visits(tmp_path, ROWS, {"r": f"sql: '{refusal.value.hint.split('the rollup: ')[1]}'"}) as data:
        data.seal(date(2024, 4, 1))
        assert compared(data, ROWS, sql)[0] < 0.002


def test_a_person_counts_once_in_a_chunk_whatever_bound_is_drawn(tmp_path):
    with make_visits(tmp_path, ROWS, {"r": ROLLUPS["by_spend"]}, seal="{epsilon: 0.01}") as data:
        data.seal(date(2024, 4, 1))
        [stored] = data.home.contents().runs
        assert stored.run.bounds["r"]["n"].chunk == 1


def test_sketches_that_are_mostly_flips_are_refused_for_free(tmp_path):
    with make_visits(tmp_path, ROWS, {"r": ROLLUPS["people"]}, seal="{rest_rho: 0.6}") as data:
        data.seal(date(2024, 4, 1))
        with pytest.raises(Refused, match="noisy sketches"):
            data.ask(ACTIVE)
        assert not data.spent()["epsilon"]


def test_people_whom_no_pattern_allows_have_no_mean(mixed):
    ends = f"SELECT MIN({MONTH}) AS first, MAX({MONTH}) AS last FROM visits GROUP BY pid"
    assert mixed.ask(f"SELECT AVG(MONTH(first)) FROM ({ends}) WHERE first > last")["rows"] == [[None]]


def test_a_dry_run_names_the_sketches(mixed):
    assert "Sketches of the people of 2 periods" in "\n".join(mixed.ask(BOTH, dry_run=True)["explain"])


@pytest.mark.thorough
def test_a_month_in_two_parts_keeps_its_people_but_not_their_totals(tmp_path):
    with make_visits(tmp_path, ROWS[::2], ROLLUPS, time=MONTHS.replace("forever", "0d")) as data:
        data.ingest(date(2023, 11, 1), date(2024, 3, 31), visits=ROWS[1::2])
        assert compared(data, ROWS, BOTH)[0] < 0.05
        with pytest.raises(Refused, match="sealed in 2 parts"):
            data.ask(f"SELECT AVG(k) FROM {IN_DECEMBER}")


@pytest.mark.parametrize(
    "source",
    [
        "(SELECT y, COUNT(*) AS n FROM visits GROUP BY y)",
        "(SELECT y AS n FROM visits)",
        "(SELECT pid, COUNT(*) AS n FROM visits GROUP BY pid LIMIT 5)",
    ],
)
def test_a_rollup_reads_no_other_subquery(tmp_path, source):
    with pytest.raises(BadInput, match="In the rollup r"):
        make_visits(tmp_path, ROWS, {"r": f"sql: 'SELECT SUM(n) FROM {source}'"})


@pytest.mark.thorough
@pytest.mark.parametrize("people", [20_000, 80_000])
def test_flipped_sketches_at_epsilon_one(tmp_path, people):
    rows, held = visits(people), []
    with seeded(), make_visits(tmp_path, rows, {"people": ROLLUPS["people"]}, seal=USUAL) as data:
        for month in chunks_between(date(2023, 11, 1), date(2024, 3, 1), "month"):
            data.seal(next_chunk(month, "month"))
        for sql in (COHORTS, ACTIVE, BOTH):
            error, own = compared(data, rows, sql, epsilon=1, delta=1e-6)
            assert error < 0.1
            held += own
    assert np.mean(held) >= 0.9
