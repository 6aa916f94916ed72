import base64
import hashlib
import hmac
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from decimal import Decimal as D

import pytest

from gateway.ledger import Ledger, LedgerUnavailable, shelf
from mechanisms.cost import Cost
from policy.errors import BadInput, BudgetExhausted, Unauthorized
from policy.model import Budget


class Clock:
    now = datetime(2030, 1, 31, 23, tzinfo=UTC)

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_ledger(tmp_path, clock):
    def opened(epsilon, delta=0, **rule):
        budget = Budget(epsilon=Decimal(str(epsilon)), delta=Decimal(str(delta)), **rule)
        return Ledger(tmp_path / "ledger.sqlite", budget, clock=clock)

    return opened


def spend(ledger, caller, epsilon, delta="0", sql="q"):
    return ledger.charge(caller, Cost(D(epsilon), D(delta)), sql=sql).entry


@pytest.mark.parametrize("accounting", ["basic", "zcdp"])
@pytest.mark.parametrize(("total", "steps"), [("1", ["0.1", "0.9"]), ("0.3", ["0.1"] * 3), ("1", ["1"])])
def test_a_budget_is_spent_exactly_and_stays_spent(open_ledger, accounting, total, steps):
    budget = {"epsilon": total, "delta": "1e-6", "accounting": accounting}
    with open_ledger(**budget) as ledger:
        for epsilon in steps:
            spend(ledger, None, epsilon)
    ledger = open_ledger(**budget)
    for epsilon in ("0.0001", "1e-200"):
        with pytest.raises(BudgetExhausted):
            spend(ledger, None, epsilon)
    assert ledger.budget(None)["spent"] == {"epsilon": D(total), "delta": 0}
    assert ledger.budget(None)["remaining"]["epsilon"] == 0
    assert len(ledger.history(None)) == len(steps)
    spend(ledger, None, "0")


def test_the_analyst_and_the_dataset_are_charged_together_or_not_at_all(open_ledger):
    ledger = open_ledger(epsilon=10, delta="1e-4")
    ledger.add_analyst("a", 4)
    assert ledger.budget("a")["remaining"] == {"epsilon": 4, "delta": D("4e-5")}
    with pytest.raises(BudgetExhausted, match="your budget"):
        spend(ledger, "a", "1", "5e-5")
    spend(ledger, "a", "1")
    spend(ledger, None, "8")
    with pytest.raises(BudgetExhausted, match="dataset's budget"):
        spend(ledger, "a", "2")
    ledger.check("a", Cost(D(1), D(0)))
    assert ledger.budget("a") == {
        "spent": {"epsilon": 1, "delta": 0},
        "remaining": {"epsilon": 1, "delta": D("4e-5")},
    }
    assert ledger.budget(None)["spent"]["epsilon"] == 9


def test_racing_ledgers_never_overspend(open_ledger):
    def race(ledger):
        try:
            return spend(ledger, None, "0.1")
        except BudgetExhausted:
            return None

    with ThreadPoolExecutor(16) as pool:
        ledgers = list(pool.map(lambda _: open_ledger(epsilon=2), range(4)))
        entries = set(pool.map(race, ledgers * 16)) - {None}
    assert len(entries) == 20
    assert ledgers[0].budget(None)["spent"]["epsilon"] == 2


def test_a_budget_renews_by_the_calendar_and_not_when_the_clock_goes_back(open_ledger, clock):
    ledger = open_ledger(epsilon=1, renew="month")
    ledger.add_analyst("a", 1)
    spend(ledger, "a", "1")
    with pytest.raises(BudgetExhausted) as refusal:
        spend(ledger, "a", "1")
    assert "2030-02-01" in refusal.value.hint
    clock.now += timedelta(hours=1)
    spend(ledger, "a", "0.5")
    clock.now -= timedelta(days=40)
    spend(ledger, "a", "0.5")
    clock.now += timedelta(days=41)
    assert ledger.budget("a")["remaining"]["epsilon"] == 0


@pytest.mark.parametrize("change", [{"accounting": "zcdp"}, {"renew": "day"}])
def test_the_first_charge_fixes_the_rule(open_ledger, change):
    early = open_ledger(epsilon=2, **change)
    spend(open_ledger(epsilon=2), None, "1")
    with pytest.raises(BadInput, match="can't change"):
        open_ledger(epsilon=2, **change)
    with pytest.raises(BadInput, match="can't change"):
        spend(early, None, "1")


def test_tokens_are_private_and_can_be_revoked(open_ledger, tmp_path):
    ledger = open_ledger(epsilon=10)
    token = ledger.add_analyst("a", 1)
    assert ledger.authenticate(token) == "a"
    for file in filter(lambda each: each.is_file(), tmp_path.rglob("*")):
        assert token.encode() not in file.read_bytes()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    spend(ledger, "a", "1")
    with pytest.raises(BadInput, match="already"):
        ledger.add_analyst("a", 1)
    ledger.revoke("a")
    with pytest.raises(Unauthorized, match="revoked"):
        spend(ledger, "a", "0")
    assert ledger.authenticate(ledger.add_analyst("a", "1.5")) == "a"
    assert ledger.analysts()[0]["remaining"]["epsilon"] == D("0.5")
    for wrong in (token, "", "\ud800"):
        with pytest.raises(Unauthorized):
            ledger.authenticate(wrong)
    with pytest.raises(BadInput, match="no analyst"):
        ledger.revoke("b")


def test_a_token_expires(open_ledger, clock):
    ledger = open_ledger(epsilon=1)
    token = ledger.add_analyst("a", 1, expires=clock.now + timedelta(hours=1))
    assert ledger.authenticate(token) == "a"
    clock.now += timedelta(hours=1)
    with pytest.raises(Unauthorized, match="expired"):
        ledger.authenticate(token)
    with pytest.raises(Unauthorized, match="expired"):
        ledger.scram_verifier("a")


def test_the_scram_verifier_matches_the_token(open_ledger):
    ledger = open_ledger(epsilon=1)
    token = ledger.add_analyst("a", 1)
    method, iterations, *rest = ledger.scram_verifier("a").replace("$", ":").split(":")
    salt, stored_key, server_key = map(base64.b64decode, rest)
    salted = hashlib.pbkdf2_hmac("sha256", token.encode(), salt, int(iterations))
    assert method == "SCRAM-SHA-256"
    assert stored_key == hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    assert server_key == hmac.digest(salted, b"Server Key", "sha256")


@pytest.mark.parametrize(
    "given",
    [
        ("", 1),
        ("*", 1),
        ("a\n", 1),
        ("a", 0),
        ("a", "nan"),
        ("a", "x"),
        ("a", "1e999"),
        ("a", 1, 1),
        ("a", 1, -1),
    ],
)
def test_a_bad_analyst_is_refused(open_ledger, given):
    ledger = open_ledger(epsilon=1)
    with pytest.raises(BadInput):
        ledger.add_analyst(*given)
    assert ledger.analysts() == []


def test_stored_answers_are_the_callers_own_and_bounded(open_ledger, monkeypatch):
    monkeypatch.setattr(shelf, "SHELF_BYTES", 3000)
    ledger = open_ledger(epsilon=1)
    ledger.add_analyst("a", 1)
    ledger.record(None, "k", {"rows": [1]})
    for key in "vwxxxyz":
        ledger.record("a", key, {"rows": key * 700})
    ledger.record("a", "huge", {"rows": "h" * 3000})
    assert [key for key in ("k", *"vwxyz", "huge") if ledger.stored("a", key)] == ["x", "y", "z"]
    assert ledger.stored(None, "k") == {"rows": [1]}


def test_history_is_the_callers_own_and_the_export_is_everyones(open_ledger):
    ledger = open_ledger(epsilon=9)
    ledger.add_analyst("a", 5)
    for caller, sql in [("a", "one"), (None, "two"), ("a", "three")]:
        spend(ledger, caller, "0.1", sql=sql)
    assert [entry["sql"] for entry in ledger.history("a")] == ["three", "one"]
    assert [entry["cost"] for entry in ledger.history("a", 1)] == [{"epsilon": 0.1, "delta": 0}]
    exported = [(entry["analyst"], entry["sql"], entry["epsilon"]) for entry in ledger.export()]
    assert exported == [("a", "one", "0.1"), (None, "two", "0.1"), ("a", "three", "0.1")]


def test_a_newer_or_damaged_ledger_is_refused_and_left_alone(open_ledger, tmp_path):
    path = tmp_path / "ledger.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="format 99"):
        open_ledger(epsilon=1)
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(LedgerUnavailable):
        open_ledger(epsilon=1)
    assert path.read_bytes() == b"damaged" * 100
