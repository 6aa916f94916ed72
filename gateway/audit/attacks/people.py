"""Attacks on answers about people across time, and about each person's totals in a chunk."""

from collections.abc import Callable
from datetime import date

from gateway.audit.attacks.totals import asking
from gateway.audit.games import Crowd, Pair
from gateway.audit.lab import Specimen
from gateway.audit.scene import Event, Scene, month

_MONTH = "DATE_TRUNC('month', day)"
_COHORTS = f"""
    SELECT COUNT(DISTINCT person), first, {_MONTH}
    FROM events JOIN (SELECT person, MIN({_MONTH}) AS first FROM events GROUP BY 1) USING (person)
    GROUP BY ALL"""
_ALWAYS_ACTIVE = (
    f"SELECT COUNT(*) FROM (SELECT person FROM events GROUP BY 1 HAVING COUNT(DISTINCT {_MONTH}) = 4)"
)
_LAPSED = (
    "SELECT COUNT(*) FROM (SELECT person FROM events EXCEPT SELECT person FROM events WHERE MONTH(day) > 1)"
)
_PEOPLE = Scene(
    "SELECT COUNT(DISTINCT person) FROM events",
    {"COUNT(DISTINCT person)": 1},
    last_day=date(2020, 4, 30),
    open_from=month(3),
    monthly=True,
)
_EVERY_MONTH = [Event(day=month(number)) for number in range(4)]
_BYSTANDERS = [[Event(day=month(number % 4))] for number in range(40)] + [_EVERY_MONTH] * 1000

_EACH = "FROM (SELECT person, slot, SUM(amount) AS spent FROM events GROUP BY ALL)"
_SPENT = f"SELECT slot, SUM(spent) {_EACH} GROUP BY slot"
_BIG_SPENDERS = f"SELECT slot, COUNT(*) {_EACH} WHERE spent > 100 GROUP BY slot"
_TOTALS = Scene(
    f"SELECT slot, spent > 100, SUM(spent) {_EACH} GROUP BY ALL", {"SUM(spent)": 1}, declares_slots=True
)


def _added_up(sql: str) -> Callable[[Specimen], float]:
    return lambda specimen: sum(row[0] for row in specimen.ask(sql, epsilon=0.25, fresh=True)["rows"])


_GAMES = (
    Pair("cohorts", _PEOPLE, _EVERY_MONTH, _added_up(_COHORTS), _BYSTANDERS, 60, ("sealed",)),
    Pair("active months", _PEOPLE, _EVERY_MONTH, _added_up(_ALWAYS_ACTIVE), _BYSTANDERS, 60, ("sealed",)),
    Pair("lapsed", _PEOPLE, [Event()], _added_up(_LAPSED), _BYSTANDERS, 60, ("exact",)),
    Crowd("a person's total in a chunk", _TOTALS, [Event(amount=1e6)] * 5, asking(_SPENT), slots=1000,
          stores=("sealed", "exact")),
    Crowd("people by their total", _TOTALS, [Event(amount=60)] * 5, asking(_BIG_SPENDERS), slots=1000,
          stores=("sealed",)),
)  # fmt: skip
ATTACKS = [attack for game in _GAMES for attack in game.attacks()]
