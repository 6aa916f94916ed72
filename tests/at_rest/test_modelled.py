"""`approximate`: breakdowns that are fitted to the rollups of their parts."""

import random
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from gateway.answering.quotes import accuracy
from gateway.answering.results import estimating
from policy.errors import Refused
from tests.support.resting import make_visits, plain

_random = random.Random(11)


def _row(pid):
    """A chain, which pairs describe fully. `odd` is the parity of two others, which no pair shows."""
    plan = _random.choice("xyz")
    net = _random.choices("df", [1, 1 + 2 * (plan == "x")])[0]
    pay, web = _random.choices("cmt", [1, 1, 1 + 3 * (net == "f")])[0], _random.random() < 0.5
    day = date(2024, _random.choice([1, 2, 3]), 5)
    fee = (20.0 + 30 * (net == "f")) * (1 + (plan == "z"))
    row = {"pid": pid, "day": day, "plan": plan, "net": net, "pay": pay, "web": web}
    return row | {"odd": web != (plan == "x"), "fee": fee, "age": pid % 90}


ROWS = [_row(pid) for pid in range(6000)]
PAIRS = ["plan, net", "net, pay", "plan, pay", "plan, web", "plan, odd", "web, odd", "BAND(age), net"]
ROLLUPS = {
    f"r{n}": f"sql: 'SELECT {keys}, COUNT(*){', SUM(fee), MEDIAN(fee)' * (n == 0)} FROM visits GROUP BY ALL'"
    for n, keys in enumerate(PAIRS)
}
THREE = "SELECT plan, net, pay, COUNT(*) FROM visits GROUP BY ALL"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("modelled"), ROWS, ROLLUPS) as made:
        made.seal(date(2024, 3, 1))
        yield made


def cells(data, sql):
    answer, exact = data.ask(sql, approximate=True), {tuple(row[:-1]): row[-1] for row in plain(ROWS, sql)}
    rows = zip(answer["rows"], answer["intervals"], strict=True)
    found = {tuple(row[:-1]): (row[-1], *ends[-1]) for row, ends in rows if row[-1] is not None}
    assert answer["modelled"]
    return [(value, *found[key]) for key, value in exact.items()]


@pytest.mark.parametrize(
    "sql",
    [
        THREE,
        "SELECT plan, COUNT(*) FROM visits WHERE net = 'f' AND pay IN ('c', 't') GROUP BY 1",
        "SELECT COUNT(*) FROM visits WHERE plan = 'x' OR (net = 'd' AND pay = 'c')",
        "SELECT plan, pay, SUM(fee) FROM visits WHERE net = 'f' GROUP BY ALL",
        "SELECT plan, pay, AVG(CASE WHEN net = 'f' THEN 1.0 ELSE 0 END) FROM visits GROUP BY ALL",
        "SELECT plan, pay, AVG((net = 'f')::INT) FROM visits GROUP BY ALL",
        "SELECT MONTH(day), plan, net, COUNT(*) FILTER (WHERE pay = 't') FROM visits GROUP BY ALL",
        "SELECT age < 33, plan, COUNT(*) FROM visits WHERE net = 'f' GROUP BY ALL",
        "SELECT SUM(n) FROM (SELECT plan, net, pay, COUNT(*) AS n FROM visits GROUP BY ALL)",
    ],
)
def test_pairs_give_a_chain(data, sql):
    found = cells(data, sql)
    assert sum(abs(value - exact) for exact, value, *_ in found) <= 0.06 * sum(cell[0] for cell in found)
    assert all(low - 0.01 <= exact <= high + 0.01 for exact, _, low, high in found)


def test_an_empty_group_whose_count_falls_far_below_zero_changes_no_other(data, monkeypatch):
    def unlucky(total, group, placed):
        value = np.where(np.abs(total.value) < 0.5, -3 * total.noise, total.value)
        return margin(replace(total, value=value), group, placed)

    usual, margin = cells(data, THREE), estimating._Margin
    monkeypatch.setattr(estimating, "_Margin", unlucky)
    data.ledger.forget_answers()
    assert [each[1] for each in cells(data, THREE)] == pytest.approx([each[1] for each in usual], abs=2)


def test_rows_with_pooled_values_are_in_no_cell(tmp_path):
    rows = [{"pid": n, "k": "xyz"[n % 3], "c": "US" if n % 2 else f"rare{n}"} for n in range(1800)]
    rollups = {name: f"sql: 'SELECT {name}, COUNT(*) FROM visits GROUP BY 1'" for name in "kc"}
    with make_visits(tmp_path, rows, rollups, time="") as made:
        answer = made.ask("SELECT k, c, COUNT(*) FROM visits GROUP BY ALL", approximate=True)
    assert answer["rows"] == [[k, "US", 300] for k in "xyz"]
    assert all(low <= 300 <= high for *_, (low, high) in answer["intervals"])


def test_an_error_that_the_limits_rule_out_is_not_chased(data, monkeypatch):
    monkeypatch.setattr(accuracy, "_FIRST_STEP", 100)  # So that the second step surely gains nothing.
    sealed = THREE.replace("GROUP", "WHERE day < '2024-03-01' GROUP")
    answer = data.ask(sealed, approximate=True, fresh=True, error=0.001, epsilon=10_000)
    assert answer["cost"]["epsilon"] < 600 and "can't be reached" in answer["notes"][-1]


def test_the_interval_holds_where_the_model_is_wrong(data):
    found = cells(data, "SELECT plan, web, odd, COUNT(*) FROM visits GROUP BY ALL")
    assert max(abs(value / exact - 1) for exact, value, *_ in found) > 0.2
    assert all(low <= exact <= high for exact, _, low, high in found)


def test_the_limits_are_those_of_the_pairs(data):
    [(_, _, low, high)] = cells(
        data, "SELECT COUNT(*) FROM visits WHERE plan = 'x' AND net = 'f' AND pay = 't'"
    )
    tests = ("plan = 'x' AND net = 'f'", "net = 'f' AND pay = 't'", "plan = 'x' AND pay = 't'", "plan = 'x'")
    [[xf, ft, xt, x]] = plain(ROWS, f"SELECT {', '.join(f'count_if({each})' for each in tests)} FROM visits")
    assert high == min(xf, ft, xt)
    assert low >= xf + xt - x > 0


def test_the_answer_says_what_it_is_modelled_from(data):
    answer = data.ask(THREE, approximate=True)
    assert sorted((each["rollup"], *each["columns"]) for each in answer["modelled"]) == [
        ("r0", "plan", "net"),
        ("r1", "net", "pay"),
        ("r2", "plan", "pay"),
    ]
    assert any("modelled" in note and "rollup r1" in note for note in answer["notes"])
    assert data.ask(THREE, approximate=True, dry_run=True)["modelled"] == answer["modelled"]


def test_what_a_rollup_covers_is_measured(data):
    assert "modelled" not in data.ask("SELECT plan, net, COUNT(*) FROM visits GROUP BY ALL", approximate=True)


def test_the_hint_names_the_option_only_where_it_helps(data):
    with pytest.raises(Refused) as refused:
        data.ask(THREE)
    assert "`approximate`" in refused.value.hint
    for sql in (THREE.replace("COUNT(*)", "MEDIAN(fee)"), THREE.replace("pay", "fee")):
        for approximate in (False, True):
            with pytest.raises(Refused) as refused:
                data.ask(sql, approximate=approximate)
            assert "approximate" not in refused.value.hint
