"""A table's times are what the clocks of its zone showed."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from chunks.upkeep.policy_change import apply_policy
from policy.errors import BadInput, Refused
from policy.load import parse_policy
from tests.support.datasets import AMPLE_BUDGET, make_dataset

MONTHS = "SELECT month(at), COUNT(*) FROM {} GROUP BY 1 ORDER BY 1"
INSTANTS = ["2024-01-31T22:59:59Z", "2024-01-31T23:00:00Z", "2024-03-31T21:59:59Z", "2024-03-31T22:00:00Z"]


def policy(keep="forever", end=", to: 2024-04-30", **zones):
    time = "{column: at, chunk: month, from: 2024-01-01" + end + ", zone: %s}"
    table = "  %s: {unit: who, keep_rows: " + keep + ", columns: {at: timestamp}, time: " + time + "}\n"
    rollups = (f"  {name}_all: {{sql: SELECT COUNT(*) FROM {name}}}\n" for name in zones)
    tables = (table % each for each in zones.items())
    return "".join([AMPLE_BUDGET, "tables:\n", *tables, "rollups:\n", *rollups])


def rows(*times):
    return [{"who": f"p{n}", "at": at} for n, at in enumerate(times)]


def count(data, where, table="berlin", **more):
    return round(data.rows(f"SELECT COUNT(*) FROM {table} WHERE {where}", **more)[0][0])


def set_clock(data, text):
    data.home.time._clock = data.home.clock = lambda: datetime.fromisoformat(text)
    data.home.time.trust()


@pytest.mark.parametrize("keep", ["forever", "0d"])
def test_each_shop_ends_its_month_at_its_own_midnight(tmp_path, keep):
    typed = pa.table({"who": list("abcd"), "at": [datetime.fromisoformat(each) for each in INSTANTS]})
    zones = policy(keep, berlin="Europe/Berlin", typed="europe/berlin", chicago="America/Chicago")
    with make_dataset(tmp_path, zones, berlin=rows(*INSTANTS), typed=typed, chicago=rows(*INSTANTS)) as data:
        for table, expected in (("berlin", [1, 1, 1, 1]), ("typed", [1, 1, 1, 1]), ("chicago", [2, 0, 2, 0])):
            assert [round(n) for _, n in data.rows(MONTHS.format(table))] == expected


def test_times_without_an_offset_are_local_in_files_and_in_sql(tmp_path):
    times = rows("2024-01-31 23:30:00", "2024-01-31T23:30:00Z")
    zones = policy(berlin="Europe/Berlin", tokyo="Asia/Tokyo")
    with make_dataset(tmp_path, zones, berlin=times, tokyo=times) as data:
        assert count(data, "at = TIMESTAMP '2024-01-31 23:30:00'") == 1
        assert count(data, "at = TIMESTAMP '2024-02-01 00:30:00'") == 1
        assert count(data, "at >= TIMESTAMPTZ '2024-01-31 23:00:00Z'") == 1
        assert count(data, "at >= ?", params=[datetime(2024, 1, 31, 23, tzinfo=UTC)]) == 1
        assert count(data, "at > TIMESTAMPTZ '2024-01-31 15:00:00Z'", "tokyo") == 1
        with pytest.raises(Refused, match="different zones"):
            count(data, "berlin.at < CURRENT_DATE", "berlin JOIN tokyo USING (who)")


def test_today_and_retention_follow_the_zone(tmp_path):
    zones = policy("1d", end="", tokyo="Asia/Tokyo", chicago="America/Chicago")
    with make_dataset(tmp_path, zones) as data:
        set_clock(data, "2024-01-31T16:00Z")
        data.ingest(tokyo=rows("2024-01-31T15:30Z", "2024-01-05"), chicago=rows("2024-01-31T15:30Z"))
        assert count(data, "CURRENT_DATE = DATE '2024-02-01'", "tokyo") == 2
        assert count(data, "CURRENT_DATE = DATE '2024-01-31'", "chicago") == 1
        for now, sealed in (
            ("2024-02-01T14:59Z", []),
            ("2024-02-01T15:00Z", ["tokyo"]),
            ("2024-02-02T05:59Z", []),
            ("2024-02-02T06:00Z", ["chicago"]),
        ):
            set_clock(data, now)
            assert [(each.table, each.chunks) for each in data.seal().receipts] == [
                (table, (date(2024, 1, 1),)) for table in sealed
            ]


def test_the_zone_is_fixed_once_times_are_stored(tmp_path):
    def with_list(zone):
        people = "tables:\n  people: {unit: who, keep_rows: forever, columns: {at: timestamp}}\n"
        return policy(berlin=zone).replace("tables:\n", people)

    with make_dataset(tmp_path, with_list("UTC")) as data:
        apply_policy(data.home, with_list("Europe/Berlin"))
        data.ingest(people=rows(INSTANTS[1]))
        assert count(data, "month(at) = 2", "people") == 1
        with pytest.raises(Refused, match="people: the time `zone` is fixed at Europe/Berlin"):
            apply_policy(data.home, with_list("Europe/Paris"))


@pytest.mark.parametrize("zone", ["Berlin", "EST", "+01:00", "localtime", "../UTC"])
def test_a_zone_is_named_by_its_place(zone):
    with pytest.raises(BadInput, match="is not a time zone"):
        parse_policy(policy(berlin=f"'{zone}'"))
