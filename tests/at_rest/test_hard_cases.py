"""Rollups at rest on policies and data that are easy to get wrong."""

import sys
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from chunks.ingest.command import ingest
from chunks.querying.at_rest import Stack
from chunks.sealing.command import seal
from chunks.upkeep.blur import blur
from chunks.upkeep.policy_change import apply_policy
from policy.errors import Refused
from tests.support.datasets import make_dataset


def policy(*rollups, first="2024-01-01", seal="epsilon: 100"):
    """A rollup is its SQL, or that and its `noise`."""
    specs = [(each, "rest") if isinstance(each, str) else each for each in rollups]
    return f"""
budget: {{epsilon: 1000000, delta: 0.9}}
query: {{epsilon: 1000, delta: 1.0e-6}}
seal: {{{seal}, rest_rho: 1000000}}
tables:
  t:
    unit: pid
    keep_rows: forever
    time: {{column: day, chunk: month, from: {first}, to: 2024-02-29}}
    columns: {{g: {{values: [a, b]}}}}
  names: {{public: true}}
rollups:
""" + "".join(f'  r{n}: {{sql: "{sql}", noise: {noise}}}\n' for n, (sql, noise) in enumerate(specs))


def people(days, **columns):
    """One row each."""
    return pa.table({"pid": np.arange(len(days)), "day": days, "g": ["a"] * len(days)} | columns)


JANUARY, FEBRUARY, MARCH = (date(2024, month, 1) for month in (1, 2, 3))


def test_a_dimension_made_of_time_admits_the_rows_of_pooled_years(tmp_path):
    mondays = [JANUARY] * 300 + [date.fromisocalendar(2012 + n % 10, 2, 1) for n in range(100)]
    text = policy("SELECT dayofweek(day), COUNT(*) FROM t GROUP BY 1", first="2012-01-01", seal="epsilon: 1")
    with make_dataset(tmp_path, text, t=people(mondays)) as data:
        data.seal(MARCH)
        found = data.ask("SELECT COUNT(*) FROM t WHERE dayofweek(day) = 1")
    assert found["intervals"][0][0][1] > 380
    assert any("pooled" in note for note in found["notes"])


@pytest.mark.parametrize(("days", "ends"), [(2, [MARCH]), (3, [FEBRUARY, MARCH])])
def test_a_filter_may_leave_a_chunk_without_cells(tmp_path, days, ends):
    """The sketch of all people is flipped for one bit a person, so a chunk must have only one."""
    listed = ", ".join(f"DATE '2024-02-0{day + 1}'" for day in range(days))
    rows = f"FROM t WHERE day IN ({listed})"
    with make_dataset(tmp_path, policy(f"SELECT day, COUNT(DISTINCT pid) {rows} GROUP BY 1")) as data:
        data.ingest(t=people([FEBRUARY] * 300))
        for end in ends:
            data.seal(end)
        assert data.rows(f"SELECT COUNT(DISTINCT pid) {rows}") == [[pytest.approx(300, abs=40)]]
        with data.home.reading() as snapshot:
            [united] = {each.united for each in snapshot.facts.runs[-1].rest["r0"].measures.values()} - {None}
    assert united != 0  # That level has a total for each day.


def test_a_rollup_keeps_the_keys_that_an_earlier_one_joins_away(tmp_path):
    text = policy(
        "SELECT k, COUNT(*) FROM t JOIN names USING (n) GROUP BY 1", "SELECT k, SUM(n) FROM t GROUP BY 1"
    )
    k = np.arange(300) % 3
    with make_dataset(
        tmp_path, text, t=people([JANUARY] * 300, k=k, n=k), names=pa.table({"n": [0]})
    ) as data:
        data.seal(MARCH)
        assert [row[0] for row in data.rows("SELECT k, SUM(n) FROM t GROUP BY 1 ORDER BY 1")][:3] == [0, 1, 2]


def test_blur_keeps_the_keys_that_a_newer_rollup_never_saw(tmp_path):
    old, new = "SELECT k, SUM(k) FROM t GROUP BY 1", "SELECT k, g, COUNT(*) FROM t GROUP BY ALL"
    both = policy((new, "query"), (old, "query"))
    only_old = "\n".join(line for line in both.splitlines() if "r0:" not in line)
    rows = people([JANUARY, FEBRUARY] * 150, k=[1, 2] * 150)
    with make_dataset(tmp_path, only_old, t=rows) as data:
        data.seal(FEBRUARY)
        apply_policy(data.home, both)
        data.seal(MARCH)
        apply_policy(data.home, policy(new, old))
        blur(data.home)
        assert [row[0] for row in data.rows(f"{old} ORDER BY 1")][:2] == [1, 2]


def test_a_long_run_without_delta_lists_every_year(tmp_path):
    text = policy("SELECT COUNT(*) FROM t", first="2012-01-01", seal="epsilon: 100, delta: 0")
    with make_dataset(tmp_path, text, t=people([date(2013, 1, 1)] * 300)) as data:
        data.seal(MARCH)
        assert data.rows("SELECT COUNT(*) FROM t WHERE year(day) = 2013") == [[pytest.approx(300, abs=40)]]


def test_a_scheduled_seal_goes_on_however_many_keys_it_selects(tmp_path, monkeypatch):
    monkeypatch.setattr("chunks.sealing.grid.MAX_CELLS", 60)
    n = np.arange(1000)
    rows = people([JANUARY] * 1000, j=n % 10, k=n // 100)
    with make_dataset(tmp_path, policy("SELECT j, k, COUNT(*) FROM t GROUP BY ALL"), t=rows) as data:
        with pytest.raises(Refused, match="over 60 cells"):
            data.seal(FEBRUARY)
        seal(data.home, before=FEBRUARY, by_hand=False)
        sql = "SELECT COUNT(*) FROM t WHERE day < DATE '2024-02-01'"
        assert data.rows(sql) == [[pytest.approx(1000, abs=40)]]
        assert data.ask(f"{sql} AND k = 9")["intervals"][0][0][1] > 90


def test_a_scheduled_seal_goes_on_however_many_keys_it_reuses(tmp_path, monkeypatch):
    monkeypatch.setattr("chunks.sealing.grid.MAX_CELLS", 20)
    rows = people([date(2023, 12, 1), JANUARY, FEBRUARY] * 300, k=np.arange(900) // 90)
    text = policy("SELECT k, COUNT(*) FROM t GROUP BY 1", first="2023-12-01")
    with make_dataset(tmp_path, text, t=rows) as data:
        data.seal(JANUARY)
        known = data.home.contents().choices.rollups["r0"].keys
        seal(data.home, before=MARCH, by_hand=False)
        sql = "SELECT COUNT(*) FROM t"
        assert data.rows(sql) == [[pytest.approx(900, abs=40)]]
        assert data.ask(f"{sql} WHERE k = 9")["intervals"][0][0][1] > 80
        assert data.home.contents().choices.rollups["r0"].keys == known


def test_a_quantile_over_runs_with_other_bins_claims_no_more_than_they_show(tmp_path):
    n = np.arange(6000)
    y = np.where(n % 31 == 0, 2020.0, n % 3000 * np.where(n < 3000, 10.0, 1))
    rows = people([JANUARY] * 3000 + [FEBRUARY] * 3000, g=np.where(n % 31 == 0, "b", "a"), y=y)
    text = policy("SELECT g, MEDIAN(y) FROM t GROUP BY 1", seal="epsilon: 1000")
    with make_dataset(tmp_path, text, t=rows) as data:
        data.seal(FEBRUARY)
        data.seal(MARCH)
        found = data.ask("SELECT month(day), MEDIAN(y) FROM t WHERE g = 'b' GROUP BY 1", epsilon=1000)
    assert [low <= 2020 <= high for _, (low, high) in found["intervals"]] == [True, True]


def test_small_and_huge_cells_are_added_in_one_way_and_exactly():
    """An analyst picks how often a cell repeats, so a slower way past some total would tell its value."""

    def lines_run(value):
        stack = Stack([(np.zeros(1000, np.int64), np.tile([value, -value], (1000, 1)))])
        lines, tracing = [], sys.gettrace()

        def trace(frame, *_):
            if frame.f_code is Stack.added.__code__:
                lines.append(frame.f_lineno)
                return trace

        sys.settrace(trace)
        try:
            added = stack.added()
        finally:
            sys.settrace(tracing)
        assert added.tolist() == [[1000 * value], [-1000 * value]]
        return lines

    assert lines_run(3) == lines_run(2**62 + 3) != []


def test_blur_asks_for_a_public_table_that_has_lost_a_value(tmp_path):
    sql, rows = (
        "SELECT name, COUNT(*) FROM t JOIN names USING (n) GROUP BY 1",
        people([JANUARY] * 9, n=[0] * 9),
    )
    with make_dataset(tmp_path, policy((sql, "query")), t=rows, names=[{"n": 0, "name": "old"}]) as data:
        data.seal(MARCH)
        (tmp_path / "new.csv").write_text("n,name\n0,new\n")
        ingest(data.home, [("names", str(tmp_path / "new.csv"))], replace=True)
        apply_policy(data.home, policy(sql))
        with pytest.raises(Refused, match="no longer"):
            blur(data.home)
        data.ingest(names=[{"n": 0, "name": "old"}])
        assert blur(data.home).changed


def test_a_run_that_gets_its_noise_in_two_steps_costs_no_more(tmp_path):
    first, second = (f"SELECT {key}, COUNT(DISTINCT pid) FROM t GROUP BY 1" for key in ("g", "g = 'a'"))
    with make_dataset(tmp_path, policy(first, (second, "query")), t=people([JANUARY] * 300)) as data:
        data.seal(MARCH)
        apply_policy(data.home, policy(first, second))
        blur(data.home)
        with data.home.reading() as snapshot:
            [run], rho = snapshot.facts.runs, float(data.home.policy.seal.rest_rho)
    assert sum(each.rho for each in run.rest.values()) == pytest.approx(rho)
    assert sum(each.flip_epsilon for each in run.rest.values()) == pytest.approx(2 * rho)


def test_a_group_of_rare_values_may_hold_the_whole_pool(tmp_path):
    k = np.append(np.arange(800) % 8, np.arange(100, 300))
    rows, names = people([JANUARY] * 1000, k=k), pa.table({"k": range(300), "n": np.minimum(range(300), 7)})
    with make_dataset(tmp_path, policy("SELECT k, COUNT(*) FROM t GROUP BY 1"), t=rows, names=names) as data:
        data.seal(MARCH)
        for sql in ("SELECT least(k, 7), COUNT(*) FROM t", "SELECT n, COUNT(*) FROM t JOIN names USING (k)"):
            found = data.ask(f"{sql} GROUP BY 1 ORDER BY 1")
            assert found["rows"][7][0] == 7
            assert found["intervals"][7][1][1] > 280
