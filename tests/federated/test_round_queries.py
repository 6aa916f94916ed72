"""From a rollup's SQL, through the devices, to the answers that analysts get."""

import random
import statistics
from datetime import date
from decimal import Decimal

import duckdb
import pytest

from chunks.store.catalog import Contents
from federated.design import Wishes, design_round
from hushql.device.forms import evaluate
from policy.errors import HushqlError, Refused
from policy.load import parse_policy
from tests.support.rounds import EXACT, POLICY, aggregators

JANUARY, FEBRUARY = date(2024, 1, 15), date(2024, 2, 1)


@pytest.fixture
def both(tmp_path):
    with aggregators(tmp_path) as running:
        yield running


def usage(count, day, seed):
    dice = random.Random(seed)
    return [
        {
            "day": day,
            "os": dice.choice(["linux", "mac"]),
            "minutes": dice.randrange(600),
            "heat": dice.uniform(-20, 45),
        }
        for _ in range(count)
    ]


def test_rounds_are_queried_alone_and_together_for_nothing(both):
    january, february = usage(60, JANUARY, 1), usage(40, FEBRUARY, 2)
    undeclared = {"day": JANUARY, "os": "plan9", "minutes": None}
    both.collect("by_os", [[row, *february] for row in [*january, undeclared]], day=JANUARY, epsilon=EXACT)
    both.collect("by_os", [[row] for row in february], day=FEBRUARY, epsilon=EXACT)
    both.collect("spread", [[row] for row in january], day=JANUARY, epsilon=EXACT)

    answer = both.data.ask(
        "SELECT os, COUNT(*), SUM(minutes), AVG(heat), VAR_POP(heat) FROM usage GROUP BY 1 ORDER BY 1"
    )
    assert answer["cost"]["epsilon"] == 0
    for os, count, minutes, mean, variance in answer["rows"]:
        own = [row for row in january + february if row["os"] == os]
        assert (count, minutes) == (len(own), sum(row["minutes"] for row in own))
        assert mean == pytest.approx(statistics.mean(row["heat"] for row in own), abs=0.01)
        assert variance == pytest.approx(statistics.pvariance(row["heat"] for row in own), rel=0.001)
    assert len(answer["rows"]) == 2
    assert both.data.rows("SELECT COUNT(*) FROM usage WHERE day < '2024-02-01'") == [[61]]

    median = both.data.ask("SELECT MEDIAN(heat) FROM usage WHERE day < '2024-02-01'")
    heats = sorted(row["heat"] for row in january)
    assert heats[29] - 0.65 <= median["rows"][0][0] <= heats[30] + 0.65
    with pytest.raises(Refused, match="no round for the chunk of 2024-02-01"):
        both.data.ask("SELECT MEDIAN(heat) FROM usage")
    with pytest.raises(Refused):
        both.data.ask("SELECT COUNT(*) FROM usage WHERE minutes > 5")


def test_a_round_without_noise_is_a_secret_rollup_that_queries_pay_for(both):
    three = [{"button": "a", "push": -0.5}, {"button": "b", "push": 2.25}, {"button": "b", "push": 99}]
    both.collect("pushes", [three] * 10 + [[{"button": "a"}] * 50], noise="none")
    assert both.data.spent()["epsilon"] == 0
    answer = both.data.ask("SELECT button, COUNT(*), SUM(push) FROM taps GROUP BY 1 ORDER BY 1")
    assert answer["rows"] == [
        ["a", 13, pytest.approx(-5, abs=0.01)],
        ["b", 20, pytest.approx(52.5, abs=0.01)],
    ]
    assert answer["cost"]["epsilon"] > 0
    [run] = both.data.home.contents().runs
    assert sorted(bound.run for bound in run.run.bounds["pushes"].values()) == [3, 3, 9]


def test_an_unlisted_key_is_not_null_in_a_round_without_noise(tmp_path):
    rollup = '  both: {sql: "SELECT button, push > 0, COUNT(*) FROM taps GROUP BY 1, 2"}\n'
    with aggregators(tmp_path, POLICY[: POLICY.index("  by_os")] + rollup) as both:
        buttons = ["a"] * 3 + ["c"] * 7 + [None] * 4
        both.collect("both", [[{"button": button, "push": 1}] for button in buttons], noise="none")
        for test, count in {"TRUE": 14, "button IS NULL": 4, "button <> 'a'": 7, "push > 0": 14}.items():
            assert both.data.rows(f"SELECT COUNT(*) FROM taps WHERE {test}") == [[count]], test


def test_local_noise_is_undone_on_average(both):
    both.collect("buttons", [[{"button": "a"}]] * 600 + [[]] * 200, noise="local", epsilon=Decimal(2))
    answer = both.data.ask("SELECT SUM(1) FROM taps WHERE button = 'a'")
    [[count]], [[(low, high)]] = answer["rows"], answer["intervals"]
    assert 60 < high - low < 130 and abs(count - 600) < 130


def designed(sql, **wishes):
    policy = parse_policy(f"{POLICY}  tried:\n    noise: seal\n    sql: >\n      {sql}\n")
    return design_round(
        Wishes("tried", **{"day": JANUARY} | wishes), Contents("").facts(policy, date.today())
    )


@pytest.mark.parametrize(
    "test",
    [
        "minutes % 7 = 3 OR heat / (minutes + 1) > 0.1",
        "minutes // 60 IN (1, 2) AND NOT os = 'mac'",
        "ROUND(heat, 1) BETWEEN -3.5 AND 20 AND CAST(heat AS INTEGER) <> 3",
        "LEAST(FLOOR(heat * 2), 19) = 19",
        "CASE WHEN os IS NULL THEN 1 WHEN minutes > 300 THEN 2 END IS NOT DISTINCT FROM NULL",
        "LOWER(word) LIKE 'a%b%' OR LENGTH(COALESCE(word, '')) = 0",
        "EXTRACT(dow FROM day) = 1 OR SQRT(heat + 20) > 4",
        "os NOT IN ('mac', NULL) OR ABS(minutes - 300) * 0.1 < 7.3",
    ],
)
def test_a_device_filters_as_sql_does(test):
    dice = random.Random(3)
    rows = [
        {name: None if name != "day" and dice.random() < 0.15 else value for name, value in row.items()}
        for row in (
            row | {"word": dice.choice(["Ab", "ba", "axxbc", ""]), "day": date(2024, 1, dice.randint(1, 31))}
            for row in usage(300, JANUARY, 4)
        )
    ]
    where = designed(f"SELECT COUNT(*) FROM usage WHERE {test}").fields["where"]
    columns = ", ".join(f"unnest(?) AS {name}" for name in rows[0])
    values = [[row[name] for row in rows] for name in rows[0]]
    expected = duckdb.execute(f"SELECT ({test}) IS TRUE FROM (SELECT {columns})", values).fetchall()
    assert [(evaluate(where, row) is True,) for row in rows] == expected


@pytest.mark.parametrize(
    ("sql", "column", "values"),
    [
        ("CAST(heat AS INTEGER)", "heat", [0.5, 1.5, 2.5, -2.5, 2.6]),
        *(
            (f"{function}(word)", "word", ["Straße", "İz", "ΟΔΟΣ", "ﬁᾳ", "\xa0a\t\u2003"])
            for function in ("LOWER", "UPPER", "TRIM")
        ),
    ],
)
def test_a_device_converts_as_sql_does(sql, column, values):
    for value in values:
        [(wanted,)] = duckdb.execute(f"SELECT {sql} FROM (SELECT ? AS {column})", [value]).fetchall()
        literal = f"'{wanted}'" if isinstance(wanted, str) else wanted
        where = designed(f"SELECT COUNT(*) FROM usage WHERE {sql} = {literal}").fields["where"]
        assert evaluate(where, {column: value, "day": JANUARY}), value


def test_equal_statistics_are_paid_for_once():
    fields = designed(
        "SELECT COUNT(*), AVG(minutes), STDDEV(minutes) FROM usage WHERE minutes IS NOT NULL"
    ).fields
    assert sorted(each["kind"] for each in fields["statistics"]) == ["count", "squares", "sum", "tier"]
    assert sum(each["epsilon"] for each in fields["statistics"]) == 1


@pytest.mark.parametrize(
    ("sql", "wishes", "cause"),
    [
        ("SELECT SUM(LENGTH(word)) FROM usage", {}, "public range"),
        ("SELECT COUNT(DISTINCT word) FROM usage", {}, "cannot collect"),
        ("SELECT heat, COUNT(*) FROM usage GROUP BY 1", {}, "not public"),
        ("SELECT COUNT(*) FROM usage WHERE regexp_matches(word, 'a+')", {}, "cannot compute"),
        ("SELECT COUNT(*) FROM usage", {"day": None}, "covers one month"),
        ("SELECT COUNT(*) FROM usage", {"noise": "none"}, "does not fit"),
    ],
)
def test_what_a_round_cannot_do_is_refused(sql, wishes, cause):
    with pytest.raises(HushqlError, match=cause):
        designed(sql, **wishes)
