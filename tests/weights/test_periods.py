"""Each chunk is weighted by the fit for its own time."""

from datetime import date

import pyarrow as pa
import pytest

from policy.errors import Refused
from tests.support.cli import hushql
from tests.support.datasets import make_dataset

POLICY = """
tables:
  users:
    unit: id
    keep_rows: KEEP
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-06-30}
    columns: {day: date, plan: text, lost: boolean}
  census: {public: true}
rollups:
  cells: {sql: "SELECT plan, lost, COUNT(*) FROM users GROUP BY ALL", noise: NOISE, bounds: {COUNT(*): 1}}
weights:
  everyone: {table: users, features: [plan], population: census}
"""
TREND = "SELECT month(day) AS m, AVG(lost::INT) FROM users WHERE day < '2024-03-01' GROUP BY 1 ORDER BY 1"
LOST = {"free": 5, "paid": 1, "gold": 0}
"""Of every ten."""
MONTHS = {
    1: {"free": (1200, 300), "paid": (1200, 600)},
    2: {"free": (1800, 900), "paid": (400, 100), "gold": (200, 100)},
    3: {"free": (1000, 500), "paid": (1000, 500)},
}
"""Everyone, and those who opted in."""
RATES = [[1, pytest.approx(0.3, abs=0.002)], [2, pytest.approx(940 / 2400, abs=0.002)]]


def start(folder, keep="0d", noise="rest"):
    return make_dataset(folder, POLICY.replace("KEEP", keep).replace("NOISE", noise))


def send(data, month):
    rows = [
        {"id": f"{plan}{n}", "day": date(2024, month, 9), "plan": plan, "lost": n % 10 < LOST[plan]}
        for plan, (_, opted) in MONTHS[month].items()
        for n in range(opted)
    ]
    data.ingest(date(2024, month, 1), date(2024, month, 28), users=pa.Table.from_pylist(rows))


def census(month, **more):
    return [{"plan": plan, "people": people, **more} for plan, (people, _) in MONTHS[month].items()]


def fit(data, *flags):
    return hushql("weights", "fit", data.path, "everyone", *flags)


@pytest.mark.parametrize(
    ("keep", "noise"),
    [
        ("0d", "rest"),
        *(pytest.param(*each, marks=pytest.mark.thorough) for each in [("forever", "rest"), ("0d", "seal")]),
    ],
)
def test_a_replaced_population_leaves_the_earlier_month_its_own_fit(tmp_path, keep, noise):
    with start(tmp_path, keep, noise) as data:
        for month in (1, 2):
            send(data, month)
            data.ingest(replace=True, census=census(month))
            if month == 2:
                spent = data.spent()
                with pytest.raises(Refused, match="covers the month of 2024-02-01") as refusal:
                    data.ask(TREND, weights="everyone")
                assert "--from 2024-02-01 --to 2024-02-29" in refusal.value.hint
                assert fit(data).status == 2 and data.spent() == spent
            assert fit(data, *["--period", "2024-02"] * (month == 2)).status == 0
        answer = data.ask(TREND, weights="everyone")
        assert answer["rows"] == RATES and "versions 1, 2" in answer["notes"][0]
        assert data.rows("SELECT COUNT(*) FROM users", weights="everyone") == [[pytest.approx(4800, abs=10)]]
        january = "SELECT AVG(lost::INT) FROM users WHERE day < '2024-02-01'"
        assert data.ask(january, weights="everyone")["weights"]["version"] == 1
        with pytest.raises(Refused, match="No fit"):
            data.ask(TREND, weights="everyone@1")
        spent = data.spent()
        assert "One population can't stand for" in fit(data).err and data.spent() == spent


def test_a_new_population_takes_over_fitted_time_only_if_told_to(tmp_path):
    with start(tmp_path, "forever") as data:
        send(data, 1), data.ingest(census=census(1))
        assert fit(data).status == 0
        send(data, 3)
        assert fit(data).status == 0  # The population is as it was.
        data.ingest(
            date(2024, 4, 1),
            date(2024, 4, 30),
            users=[{"id": "a", "day": date(2024, 4, 9), "plan": "free", "lost": True}],
        )
        data.ingest(replace=True, census=census(3))
        spent = data.spent()
        assert "census has changed since the fit for 2024-01-01" in fit(data).err and data.spent() == spent
        assert fit(data, "--from", "2024-01-01").status == 0


def test_sealed_months_are_not_counted_together(tmp_path):
    with start(tmp_path) as data:
        send(data, 1), send(data, 2), data.ingest(census=census(2))
        assert "can't be counted once" in fit(data).err and not data.spent()["epsilon"]


@pytest.mark.thorough
@pytest.mark.parametrize(("column", "spelled"), [("period", "2024-0{}"), ("as_of", "2024-0{}-15")])
def test_a_population_with_periods_is_fitted_for_each(tmp_path, column, spelled):
    with start(tmp_path) as data:
        for month in (1, 2):
            send(data, month)
            data.ingest(census=census(month, **{column: spelled.format(month)}))
        found = fit(data, "--epsilon", 1000, "--format", "json").json
        assert (found["from"], found["to"], found["epsilon"]) == ("2024-02-01", "2024-02-29", 500)
        assert data.spent()["epsilon"] == 1000 and len(found["earlier"]) == 1
        send(data, 3)
        assert "has none for 2024-03-01" in fit(data).err
        assert "no period that holds 2024-03-01" in fit(data, "--period", "2024-03").err
        assert data.spent()["epsilon"] == 1000 and data.rows(TREND, weights="everyone") == RATES
        data.ingest(census=census(3, **{column: spelled.format(3)}))
        found = fit(data, "--format", "json").json
        assert (found["version"], found["population"], found["earlier"]) == (3, 2000, [])


@pytest.mark.parametrize(
    ("periods", "cause"),
    [(["2024-01", "2024-Q1"], "share a chunk"), (["soon"], "'soon'"), (["2024-01"] * 2, "For 2024-01: ")],
)
def test_periods_that_make_no_sense_are_refused(tmp_path, periods, cause):
    with start(tmp_path) as data:
        send(data, 1)
        data.ingest(census=[row for period in periods for row in census(1, period=period)])
        assert cause in fit(data).err and not data.spent()["epsilon"]
