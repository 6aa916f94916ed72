"""Rounds that recur, and the budgets that renew for them."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest

from gateway.doors.rounds.accounts import RoundAccount
from hushql.device import Device, client
from hushql.errors import InterfaceError
from policy.errors import BudgetExhausted, Unavailable
from tests.support.cli import hushql
from tests.support.rounds import aggregators, config_of

POLICY = """
budget: {epsilon: 2000000, renew: month}
tables:
  usage: {unit: device, time: {column: day, chunk: week, from: 2024-01-01}}
rollups:
  rows: {noise: seal, sql: SELECT COUNT(*) FROM usage}
rounds:
  rows: {every: week, epsilon: 1000000, min_batch: 2}
"""
WEEKLY = "SELECT date_trunc('week', day), COUNT(*) FROM usage WHERE day < '2024-02-05' GROUP BY 1 ORDER BY 1"


def go_to(both, day):
    """Does what a server would on that day."""
    both.data.home.clock = lambda: datetime(day.year, day.month, day.day, tzinfo=UTC)
    both.data.home.time.trust()
    for round_id in both.leader.unsettled():
        both.leader.finish(round_id)
    return both.leader.open_due("rows", RoundAccount(both.data.ledger, "the dataset's"))


def test_each_week_gets_one_round_as_far_as_the_budget_goes(tmp_path):
    with aggregators(tmp_path, POLICY) as both:
        assert go_to(both, date(2024, 1, 7)) is None
        first = go_to(both, date(2024, 1, 8))
        both.report(first, [[{"day": "2024-01-07"}, {"day": "2024-01-08"}]] * 3)
        assert go_to(both, date(2024, 1, 9)) is None
        assert go_to(both, date(2024, 1, 15)).recipe.day == date(2024, 1, 8)  # Nobody answers this one.
        with pytest.raises(BudgetExhausted):
            go_to(both, date(2024, 1, 22))
        late = go_to(both, date(2024, 2, 1))
        both.report(late, [[{"day": "2024-01-23"}] * 2] * 4)
        go_to(both, date(2024, 2, 8))
        listed = [(str(each.recipe.day), each.state) for each in both.leader.register.latest()]
        assert listed == [
            ("2024-01-01", "done"),
            ("2024-01-08", "failed"),
            ("2024-01-22", "done"),
            ("2024-01-29", "open"),
        ]
        answer = both.data.ask(WEEKLY)
        assert [count for _, count in answer["rows"] if count] == [3, 8] and len(both.partner_charges) == 4
        assert any("2024-01-08" in note for note in answer["notes"])


def test_a_lost_reply_to_a_scheduled_opening_costs_nothing_more(tmp_path):
    with aggregators(tmp_path, POLICY) as both:
        both.line.lose_reply_to = "open"
        with pytest.raises(Unavailable):
            go_to(both, date(2024, 1, 8))
        assert both.leader.offers() == [] and go_to(both, date(2024, 1, 9)).state == "open"
        assert both.partner_charges == [both.data.spent()["epsilon"]] == [10**6]


def test_an_opening_that_keeps_failing_is_paid_for_once(tmp_path, monkeypatch):
    with aggregators(tmp_path, POLICY) as both:
        with monkeypatch.context() as broken:
            broken.setattr(both.leader._folder, "create_shares", Mock(side_effect=PermissionError))
            with pytest.raises(PermissionError):
                go_to(both, date(2024, 1, 8))
        assert go_to(both, date(2024, 1, 9)).state == "open"
        assert both.partner_charges == [both.data.spent()["epsilon"]] == [10**6]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("every: week", "every: month", "fills one chunk"),
        ("COUNT(*)", "COUNT(DISTINCT day)", "cannot collect"),
        ("epsilon: 2000000", "epsilon: 2", "more than the whole budget"),
        ("noise: seal", "noise: rest", "needs `noise: seal`"),
        ("min_batch: 2", "duration: soon", "not a duration"),
        ("  rows: {every", "  rose: {every", "no rollup rose"),
    ],
)
def test_a_schedule_that_could_not_run_is_refused(tmp_path, old, new, cause):
    (tmp_path / "good.yaml").write_text(POLICY)
    (tmp_path / "bad.yaml").write_text(POLICY.replace(old, new))
    assert cause in hushql("init", tmp_path / "home", "--policy", tmp_path / "bad.yaml").err
    assert hushql("init", tmp_path / "home", "--policy", tmp_path / "good.yaml").status == 0
    assert cause in hushql("policy", "apply", tmp_path / "home", tmp_path / "bad.yaml").err


TERMS = {"partner_key": "2" * 64, "epsilon": 5, "tables": {"t": ["x"]}, "pad_seconds": 0}


def answer(monkeypatch, device, day):
    """To a round that costs 1."""
    monkeypatch.setattr(client, "_today", lambda: day)
    device._link.get = lambda _: {"rounds": [config_of(id=f"{day.toordinal():032}").model_dump(mode="json")]}
    device._link.upload = lambda *_: {}
    return device.contribute({})[0].status


@pytest.mark.parametrize(
    ("renew", "sent"), [(None, 5), ("year", 5), ("quarter", 20), ("month", 52), ("week", 52)]
)
def test_a_device_renews_its_budget_only_as_its_app_says(tmp_path, monkeypatch, renew, sent):
    with Device("http://127.0.0.1", "t", state=tmp_path / "state", renew=renew, **TERMS) as device:
        weeks = (date(2024, 1, 1) + timedelta(weeks=n) for n in range(52))
        assert [answer(monkeypatch, device, day) for day in weeks].count("sent") == sent
        assert answer(monkeypatch, device, date(2024, 1, 2)) == "declined" and device.spent == Decimal(sent)
    with pytest.raises(InterfaceError, match="renew"):
        Device("http://127.0.0.1", "t", state=tmp_path / "state", renew="weekly", **TERMS)


def test_a_clock_that_is_set_back_finds_no_budget_in_past_months(tmp_path, monkeypatch):
    days = [date(2024, 12, 1), *(date(2024, month, day) for month in range(1, 13) for day in range(2, 6))]
    with Device("http://127.0.0.1", "t", state=tmp_path / "state", renew="month", **TERMS) as device:
        assert [answer(monkeypatch, device, day) for day in days].count("sent") == 5
        assert answer(monkeypatch, device, date(2025, 1, 1)) == "sent"
