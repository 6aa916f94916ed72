"""A plan's events, counted over the people's true periods, must give exactly what DuckDB gives."""

import re
from collections import Counter
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from policy.errors import Refused, TooLarge
from policy.load import parse_policy
from rewriter.advice import after_full_seal
from rewriter.planner import plan_query
from rewriter.rollups import policy_facts

POLICY = """
budget: {epsilon: 1}
tables:
  t:
    unit: pid
    time: {column: day, chunk: CHUNK, from: 2023-10-01, to: LAST}
    columns: {pid: integer, day: TYPE, y: integer}
rollups:
  people: {sql: SELECT COUNT(DISTINCT pid) FROM t}
"""


def statements(name):
    lines = (Path(__file__).parent / name).read_text().splitlines()
    return [
        re.sub(r"\bm\b", "DATE_TRUNC('month', day)", line.replace("%m", "%M")).replace("%M", "%m")
        for line in lines
        if line.startswith("S")
    ]


@cache
def facts(type="date", chunk="month", last="2024-04-30"):
    policy = parse_policy(POLICY.replace("TYPE", type).replace("CHUNK", chunk).replace("LAST", last))
    return after_full_seal(policy_facts(policy), policy.rollups)


@cache
def database(type):
    rng = np.random.default_rng(0)
    moments = [datetime(2023, 10, 1) + timedelta(hours=int(n)) for n in rng.integers(213 * 24, size=2500)]
    days = [each.date() if type == "date" else each for each in moments]
    t = pa.table({"pid": (rng.random(2500) ** 2 * 600).astype(int), "day": days, "y": [1] * 2500})
    db = duckdb.connect()
    db.from_arrow(t).create("t")
    return db, list(zip(t["pid"].to_pylist(), (each.date() for each in moments), strict=True))


def plain(key):
    return tuple(each.date() if isinstance(each, datetime) else each for each in key)


def check(sql, type, chunk):
    (release,), (db, rows) = plan_query(sql, (), facts(type, chunk)).releases, database(type)
    presence, own = release.presence, Counter()
    touched = {day for (day,) in db.execute(f"SELECT k0 FROM ({presence.base.domain.sql})").fetchall()}
    key = re.search(r"date_trunc\('(\w+)'", presence.base.domain.sql + presence.base.sealed.cells_sql)[1]
    starts = dict(db.execute(f"SELECT DISTINCT day::DATE, date_trunc('{key}', day)::DATE FROM t").fetchall())
    for person, day in rows:
        own[person] |= 1 << presence.periods.index(starts[day]) if starts[day] in touched else 0

    def total(event):
        def holds(term, periods):
            counted = sum(bool(periods & each) for each in presence.counted)
            return not periods & term if term >= 0 else counted == -term

        return sum(
            factor * holds(term, periods) for term, factor in event.items() for periods in own.values()
        )

    keys = db.execute(presence.keys_sql).fetchall() if presence.keys_sql else [()]
    totals = [map(total, presence.totals[each.measures[0]]) for each in release.statistics]
    found = {plain(key): values for key, *values in zip(keys, *totals, strict=True)}
    width = len(release.keys)
    exact = {plain(row[:width]): list(row[width:]) for row in db.execute(sql).fetchall()}
    assert {k: v for k, v in found.items() if any(v)} == {k: v for k, v in exact.items() if any(v)} != {}


@pytest.mark.parametrize("sql", statements("answered.sql"))
def test_events_count_what_sql_counts(sql):
    check(sql, "date", "month")


@pytest.mark.thorough
@pytest.mark.parametrize("sql", statements("answered.sql"))
def test_with_timestamps_in_daily_chunks(sql):
    check(sql, "timestamp", "day")


@pytest.mark.parametrize("line", statements("refused.sql"))
def test_what_periods_do_not_tell_is_refused(line):
    sql, reason = line.split("; -- ! ")
    with pytest.raises(Refused) as refusal:
        plan_query(sql, (), facts())
    assert reason in f"{refusal.value.message} {refusal.value.hint}"


def test_the_longest_periods_that_serve_are_read():
    sql = "SELECT COUNT(*) FROM (SELECT pid FROM t GROUP BY 1 HAVING MAX(day) < DATE '2024-01-01')"
    (release,) = plan_query(sql, (), facts(chunk="day")).releases
    assert release.presence.periods == (date(2023, 1, 1), date(2024, 1, 1))


def test_too_many_periods_are_refused():
    with pytest.raises(TooLarge, match="too many patterns"):
        plan_query(statements("answered.sql")[1], (), facts(last="2030-12-31"))
