"""A year of rounds that nobody attends to, on a simulated clock.

    python -m benchmarks.round_years [--phones 1000] [--weeks 52] [--months 12]

Weekly totals: real devices send encrypted reports to the real leader and partner, all in one process. The
dataset, the partner and each device have epsilon 5 a month, and a round costs 1.

Frequent strings: each month, a search at epsilon 1 among 50,000 phones that check in once a day. Each has
one of 2,000 made-up app names, with chances of rank ** -1.1. Reports are added up without encryption.

Exits with 1 if a round is missed or declined, under 90% of the intervals hold, or the searches take over 7
days or find fewer than 18 of the top 20 names on average.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.simulated_rounds import opened_totals
from federated.partner import Terms
from gateway.doors.rounds.accounts import RoundAccount
from gateway.doors.rounds.leading import DeviceDoor
from gateway.doors.rounds.partner_service import PartnerDoor
from gateway.ledger import Ledger
from hushql.device import Device, client, field
from hushql.device.config import TICKETS
from policy.model import Budget
from tests.support.rounds import Aggregators, aggregators

POLICY = """
budget: {{epsilon: 5, delta: 1.0e-5, renew: month}}
tables:
  usage:
    unit: device
    time: {{column: day, chunk: {every}, from: 2024-01-01}}
    columns: {{minutes: {{type: integer, min: 0, max: 600}}, app: text}}
rollups:
  asked: {{noise: seal, sql: "{sql}"}}
rounds:
  asked: {{every: {every}, epsilon: 1, min_batch: {least}}}
"""
START = date(2024, 1, 1)
VENDORS = [
    "google.android",
    "google.android.apps",
    "samsung.android",
    "android",
    "microsoft.office",
    "amazon",
]
PRODUCTS = [
    "youtube",
    "gm",
    "maps",
    "photos",
    "music",
    "messenger",
    "camera",
    "wallet",
    "calendar",
    "browser",
]

dice = np.random.default_rng()


class Year:
    """The server's own loop, run once a simulated day."""

    def __init__(self, both: Aggregators, resources: ExitStack) -> None:
        self.both, self.leader, self.today = both, both.leader, START
        both.data.home.clock = self.now
        both.data.home.time.trust()
        self._door = DeviceDoor(both.data, None, resources)
        self._door._loaded = both.leader

    def now(self) -> datetime:
        return datetime(self.today.year, self.today.month, self.today.day, tzinfo=UTC)

    def next_day(self) -> None:
        self.today += timedelta(days=1)
        self.both.data.home.time.record()
        while not self._door.move_rounds_on():
            pass


@contextmanager
def year_of(folder: Path, least: int, **policy: str) -> Iterator[Year]:
    folder.mkdir()
    with aggregators(folder, POLICY.format(least=least, **policy)) as both, ExitStack() as resources:
        year = Year(both, resources)
        ledger = Ledger(folder / "partner.ledger", Budget(epsilon=Decimal(5), renew="month"), clock=year.now)
        account = RoundAccount(resources.enter_context(ledger), "the partner's")
        both.line.door = PartnerDoor(both.partner, Terms(account.charge, least))
        with patch.object(client, "_today", lambda: year.today):
            yield year


def contribute(year: Year, number: int, state: Path, rows: list[dict]) -> list[str]:
    class DirectLink:
        def __init__(self, *_: object, **__: object) -> None:
            self.get = lambda _: {"rounds": list(map(json.loads, year.leader.offers()))}
            self.close = lambda: None

        def upload(self, path: str, report: bytes) -> None:
            assert year.leader.admit(path.split("/")[-2], [(number, report)]) == [None]

    terms = {"epsilon": 5, "renew": "month", "tables": {"usage": ["day", "minutes"]}, "pad_seconds": 0}
    with (
        patch.object(client, "Link", DirectLink),
        Device("", "", partner_key=year.both.partner.public_key, state=state, **terms) as device,
    ):
        return [outcome.status for outcome in device.contribute({"usage": rows})]


def weekly_totals(folder: Path, phones: int, weeks: int) -> bool:
    """Each phone checks in on one day of the week. Those with more rows have more minutes in each."""
    sql, statuses, truths = "SELECT COUNT(*), AVG(minutes) FROM usage", Counter(), []
    with year_of(folder, phones // 2, every="week", sql=sql) as year:
        for _ in range(7):
            year.next_day()
        for week in range(weeks):
            sizes, day = dice.integers(1, 7, phones), START + timedelta(weeks=week)
            minutes = [dice.integers(0, 70 * size, size).tolist() for size in sizes]
            truths.append((sizes.sum(), sum(map(sum, minutes)) / sizes.sum()))
            for weekday in range(7):
                for phone in range(weekday, phones, 7):
                    rows = [{"day": day, "minutes": each} for each in minutes[phone]]
                    statuses.update(contribute(year, phone, folder / f"{phone}.state", rows))
                year.next_day()
        done = sum(each.state == "done" for each in year.leader.register.latest())
        answer = year.both.data.ask(
            "SELECT date_trunc('week', day), COUNT(*), AVG(minutes) FROM usage "
            f"WHERE day < '{START + timedelta(weeks=weeks)}' GROUP BY 1 ORDER BY 1"
        )
    values, ends = (np.array([row[1:] for row in answer[part]], float) for part in ("rows", "intervals"))
    held = ((ends[..., 0] <= truths) & (truths <= ends[..., 1])).mean(axis=0)
    print(f"Weekly totals of {phones:,} phones: {done} of {weeks} rounds done; devices: {dict(statuses)}")
    for name, errors, share in zip(("COUNT(*)", "AVG(minutes)"), (values / truths - 1).T, held, strict=True):
        found = f"median error {np.median(abs(errors)):.1%}, mean signed error {errors.mean():+.1%}"
        print(f"  {name}: {found}, intervals hold {share:.0%}", flush=True)
    return done == weeks and statuses == {"sent": phones * weeks} and held.mean() >= 0.9


def app_names(count: int) -> list[str]:
    def part(known: list[str]) -> str:
        letters = dice.integers(97, 123, dice.integers(4, 11), dtype=np.uint8).tobytes().decode()
        return str(dice.choice(known)) if dice.random() < 0.5 else letters

    return list(dict.fromkeys(f"com.{part(VENDORS)}.{part(PRODUCTS)}" for _ in range(3 * count)))[:count]


def monthly_searches(folder: Path, months: int) -> bool:
    found, days, false, held, lengths = [], [], 0, [], []
    with year_of(folder, 1000, every="month", sql="SELECT app, COUNT(*) FROM usage GROUP BY app") as year:
        for _ in range(months):
            while not year.leader.offers():
                year.next_day()
            names, chances, opened = app_names(2000), np.arange(1, 2001) ** -1.1, year.today
            apps, tickets = (
                dice.choice(2000, 50_000, p=chances / chances.sum()),
                dice.integers(TICKETS, size=50_000),
            )
            while (current := year.leader.register.find("asked")).state == "open":
                called = np.array([current.config.search.calls(ticket) for ticket in range(TICKETS)])[tickets]
                day = current.recipe.day
                kinds = (
                    ([{"day": day, "app": names[n]}], k) for n, k in Counter(apps[called].tolist()).items()
                )
                totals = field.to_bytes(opened_totals(current.config, kinds))
                year.leader.register.update(current.id, state="released", opened=totals)
                year.today = datetime.fromtimestamp(current.config.deadline, UTC).date() - timedelta(days=1)
                year.next_day()
            answer = year.both.data.ask(f"SELECT app, COUNT(*) FROM usage WHERE day >= '{day}' GROUP BY 1")
            ends = {row[0]: both[1] for row, both in zip(answer["rows"], answer["intervals"], strict=True)}
            top = {names[n]: count for n, count in Counter(apps.tolist()).most_common(20)}
            found.append(len(top.keys() & ends.keys()))
            days.append((year.today - opened).days)
            false += len(ends.keys() - set(names))
            held += [ends[name][0] <= top[name] <= ends[name][1] for name in top.keys() & ends.keys()]
            lengths += map(len, top)
    print(
        f"Searches of 50,000 phones: of the top 20 names (mean {np.mean(lengths):.0f} bytes), found {found}"
    )
    print(
        f"  in at most {max(days)} days; {false} false names; intervals hold {np.mean(held):.0%}", flush=True
    )
    return np.mean(found) >= 18 and max(days) <= 7 and np.mean(held) >= 0.9


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("phones", 1000), ("weeks", 52), ("months", 12)):
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [not asked.months or monthly_searches(Path(folder, "searches"), asked.months)]
        met.append(not asked.weeks or weekly_totals(Path(folder, "totals"), asked.phones, asked.weeks))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
