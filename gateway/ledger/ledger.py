"""Charges, budgets, stored answers and history. A `caller` is an analyst's name, or None for the owner."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import hushql
from chunks.store.catalog import Erasure
from chunks.store.clock import Reading, Timekeeper
from chunks.store.home import Home
from gateway.ledger import analysts, shelf
from gateway.ledger.accounting import Amount, Totals
from gateway.ledger.analysts import Analyst, Number, stamp
from gateway.ledger.database import Database, LedgerUnavailable
from gateway.ledger.failures import Failures
from gateway.ledger.measurements import SHELVES, Measurements
from mechanisms.cost import Cost
from policy.calendar import chunk_of, next_chunk
from policy.errors import BadInput, BudgetExhausted, Refused
from policy.model import Budget

if TYPE_CHECKING:
    from gateway.ledger.blanking import Blanker

# Neither can be an analyst's name.
_DATASET = "*"
_OWNER = ""

QUERY_LOG_BYTES = 2**20
"""For each caller, so that nobody can fill the disk or push out the queries of others."""
_FAR_LESS = Decimal("0.75")


@dataclass(frozen=True)
class _Account:
    name: str
    limit: Amount
    period: date
    totals: Totals

    @property
    def spent(self) -> Amount:
        return self.totals.spent(self.limit)

    @property
    def remaining(self) -> Amount:
        return self.limit.less(self.spent)


class Receipt(NamedTuple):
    entry: int
    remaining: dict[str, Decimal] | None
    """What the charge left, as in `Ledger.budget`. None if it cost nothing."""


class Ledger:
    def __init__(
        self,
        path: Path | str,
        budget: Budget,
        *,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        time: Timekeeper | None = None,
    ) -> None:
        """Give the ledger of a HOME its `time`. Without that, `clock` is believed."""
        self.path = Path(path)
        self._budget = budget
        self._limit = Amount(budget.epsilon, budget.delta)
        self._rule = (budget.accounting, budget.renew or "never")
        self._clock, self._time = clock, time
        self._database = Database(self.path)
        self.failures = Failures(self._database, self.path.with_name("locks"), lambda: self._read().now)
        self.together = self._database.together
        self.measurements = Measurements(self._database, budget.share)
        with self._database.reading() as db:
            self._check_rule(db)

    @classmethod
    def of(cls, home: Home) -> Self:
        """Under the budget that its policy has now."""
        return cls(home.ledger_path, home.policy.budget, time=home.time)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def charge(self, caller: str | None, cost: Cost, *, sql: str) -> Receipt:
        """Charge the dataset and the analyst together. On return the charge is on disk."""
        paid = bool(cost.epsilon or cost.delta)
        with self._database.writing(durable=paid) as db:
            time = self._time.record() if self._time else self._read()
            changes = self._admit(db, caller, cost, time)
            if changes and not self._check_rule(db):
                db.execute("INSERT INTO rule VALUES (?, ?)", self._rule)
            for account, after in changes:
                sums = map(str, (after.epsilon, after.delta, after.rho, after.rho_delta))
                db.execute(
                    "INSERT OR REPLACE INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (account.name, account.period.isoformat(), *sums, after.pure, after.zcdp),
                )
            parts = map(str, (cost.epsilon, cost.delta, cost.rho, cost.rho_delta))
            entry = db.execute(
                "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                (stamp(time.now), caller or _OWNER, *parts, sql.encode(errors="replace").decode()),
            ).lastrowid
            assert entry is not None
            if paid:
                self.failures.begin(db, entry, caller or _OWNER, time.now)
        charged = [replace(account, totals=after) for account, after in changes]
        return Receipt(entry, _balance(charged)["remaining"] if charged else None)

    def check(self, caller: str | None, cost: Cost) -> None:
        """Raise what `charge` would raise, and spend nothing."""
        with self._database.reading() as db:
            self._admit(db, caller, cost, self._read())

    def is_no_dearer(self, cost: Cost, other: Cost) -> bool:
        """Whether `cost` surely fits wherever `other` does, and leaves as much. It reads nothing."""
        return (
            self._budget.accounting == "basic" and cost.epsilon <= other.epsilon and cost.delta <= other.delta
        )

    def leaves_far_less(self, caller: str | None, cost: Cost, other: Cost) -> bool:
        """Whether the caller or the dataset would have far less epsilon left after `cost` than `other`.

        It raises what `check` would of `cost`.
        """
        with self._database.reading() as db:
            changes = self._admit(db, caller, cost, self._read())

        def left(account: _Account, after: Totals) -> Decimal:
            return account.limit.less(after.spent(account.limit)).epsilon

        return any(
            left(each, after)
            < _FAR_LESS * left(each, each.totals.plus(other, each.limit, self._budget.accounting))
            for each, after in changes
        )

    def budget(self, caller: str | None) -> dict[str, dict[str, Decimal]]:
        """The owner's is the dataset's. What remains of an analyst's is capped by the dataset's."""
        with self._database.reading() as db:
            return _balance(self._accounts(db, self._analyst(db, caller)))

    def record(self, caller: str | None, key: str, answer: dict[str, Any]) -> None:
        """Keep a JSON-ready answer for the caller."""
        with suppress(LedgerUnavailable):  # a full disk must not withhold an answer that was paid for
            shelf.put(self._database, f"answers/{caller or _OWNER}", _of_this_release(key), answer)

    def stored(self, caller: str | None, key: str) -> dict[str, Any] | None:
        return shelf.get(self._database, f"answers/{caller or _OWNER}", _of_this_release(key))

    def note_saving(self, caller: str | None, epsilon: Decimal) -> None:
        """Counts an answer that reuse made free or cheaper, with the epsilon that this spared."""
        sql = (
            "INSERT INTO savings VALUES (?, 1, ?) ON CONFLICT (caller) "
            "DO UPDATE SET answers = answers + 1, epsilon = epsilon + excluded.epsilon"
        )
        with suppress(LedgerUnavailable):
            self._database.keep(lambda db: db.execute(sql, (caller or _OWNER, float(epsilon))))

    def savings(self, caller: str | None) -> dict[str, float]:
        """What reuse has saved so far, across renewals. The owner's is everyone's."""
        with self._database.reading() as db:
            answers, epsilon = db.execute(
                "SELECT total(answers), total(epsilon) FROM savings WHERE caller = coalesce(?, caller)",
                (caller,),
            ).fetchone()
        return {"answers": int(answers), "epsilon": float(f"{epsilon:.10g}")}

    def record_reply(self, caller: str, key: str, reply: dict[str, Any]) -> None:
        """Keep the reply to a request with an idempotency key. These never push out stored answers."""
        shelf.put(self._database, f"replies/{caller}", key, reply)

    def stored_reply(self, caller: str, key: str) -> dict[str, Any] | None:
        return shelf.get(self._database, f"replies/{caller}", key)

    def forget_reply(self, caller: str, key: str) -> None:
        shelf.drop(self._database, f"replies/{caller}", key)

    def forget_answers(self) -> None:
        with self._database.writing() as db:
            shelf.clear(db, "answers/")
            shelf.clear(db, SHELVES)

    def erase(self, erasures: Iterable[Erasure], blanker: "Blanker") -> int:
        """Takes an id out of the file, and returns how many entries held it.

        Privacy: nothing that analysts can read depends on the id. All stored answers and replies go, and
        their histories show an outline of every entry so far, made before any id is blanked in it.
        """
        # The texts are worked on outside the two writes, so that charges don't wait for that.
        with self._database.reading() as db:
            new = db.execute("SELECT id, sql FROM entries WHERE id NOT IN (SELECT entry FROM outlines)")
            outlines = [(entry, blanker.vocabulary.outline(sql)) for entry, sql in new]
        stones = [(each.mark, each.when.isoformat(), each.through.isoformat()) for each in erasures]
        with self._database.writing() as db:
            db.executemany("INSERT OR IGNORE INTO erasures VALUES (?, ?, ?)", stones)
            db.executemany("INSERT OR IGNORE INTO outlines VALUES (?, ?)", outlines)
            shelf.clear(db, "answers/")
            shelf.weed(db, SHELVES, lambda measured: measured["is_open"] or measured["has_literals"])
            shelf.overwrite(db, "replies/", {"release": None})
        with self._database.reading() as db:
            hidden = db.execute("SELECT id, sql FROM entries JOIN outlines ON entry = id")
            found = [(entry,) for entry, sql in hidden if blanker.blank(sql) != sql]
        with self._database.writing() as db:
            db.create_function("blank", 1, blanker.blank)  # Another erasure may have changed the text since.
            db.executemany("UPDATE entries SET sql = blank(sql) WHERE id = ?", found)
            shelf.weed(
                db, "queries/", lambda fields: blanker.names(f"{fields['sql']} {fields.get('params')}")
            )
        self._database.scrub()
        return len(found)

    def erasures(self) -> list[Erasure]:
        """A copy of the catalog's tombstones, for a restore when only the ledger is left."""
        return [
            Erasure(mark, datetime.fromisoformat(time), date.fromisoformat(through))
            for mark, time, through in self._database.rows("SELECT mark, time, through FROM erasures")
        ]

    def log_query(self, caller: str | None, fields: dict[str, Any]) -> None:
        """Keep, for `hushql advise`, a query that no entry describes in full, such as a refused one."""
        with suppress(LedgerUnavailable):
            shelf.put(self._database, f"queries/{caller or _OWNER}", repr(fields), fields, QUERY_LOG_BYTES)

    def leave_request(self, caller: str, fields: dict[str, Any]) -> None:
        """Keep a query that an analyst asks the owner to make answerable."""
        wanted = fields | {"requested_by": caller}
        shelf.put(self._database, f"queries/{caller}/wanted", repr(fields), wanted, QUERY_LOG_BYTES)

    def note_options(self, caller: str | None, entry: int, options: dict[str, Any]) -> None:
        with suppress(LedgerUnavailable):
            shelf.put(self._database, f"options/{caller or _OWNER}", str(entry), options, QUERY_LOG_BYTES)

    def recent_queries(self, limit: int, requests: int | None = None) -> list[dict[str, Any]]:
        """The latest requested, logged and charged queries, as fields of a request. Callers take turns."""
        logged = shelf.newest(self._database, "queries/*/wanted", requests or limit)
        logged += shelf.newest(self._database, "queries/*", limit, but="queries/*/wanted")
        charged = self._database.read(
            "SELECT sql FROM (SELECT sql, max(id) AS last, "
            "row_number() OVER (PARTITION BY caller ORDER BY max(id) DESC) AS turn "
            "FROM entries GROUP BY caller, sql) GROUP BY sql ORDER BY min(turn), max(last) DESC LIMIT ?",
            limit,
        )
        in_full = {fields["sql"] for fields in logged}
        return logged + [{"sql": sql} for (sql,) in charged if sql not in in_full]

    def latest_sql(self, charges: int) -> list[str]:
        """Of everyone's last charges, newest first.

        Privacy: none is older than an erasure. A blanked one can't be prepared, and its speed would tell.
        """
        since = "id > (SELECT coalesce(max(entry), 0) FROM outlines)"
        rows = self._database.read(f"SELECT sql FROM entries WHERE {since} ORDER BY id DESC LIMIT ?", charges)
        return [sql for (sql,) in rows]

    def history(self, caller: str | None, limit: int = 100) -> list[dict[str, Any]]:
        """The caller's own entries, newest first and JSON-ready."""
        with self._database.reading() as db:
            rows = db.execute(
                "SELECT id, time, epsilon, delta, coalesce(outline, sql) FROM entries "
                "LEFT JOIN outlines ON entry = id WHERE caller = ? ORDER BY id DESC LIMIT ?",
                (caller or _OWNER, max(limit, 0)),
            ).fetchall()
        return [
            {
                "id": entry,
                "time": time,
                "sql": sql,
                "cost": {"epsilon": float(epsilon), "delta": float(delta)},
                "options": shelf.get(self._database, f"options/{caller or _OWNER}", str(entry)) or {},
            }
            for entry, time, epsilon, delta, sql in rows
        ]

    def export(self) -> Iterator[dict[str, Any]]:
        """Who asked what at what cost, oldest first. Costs are exact decimal text."""
        names = ("id", "time", "analyst", "epsilon", "delta", "rho", "rho_delta", "sql")
        last = 0
        while True:
            with self._database.reading() as db:
                rows = db.execute(
                    "SELECT id, time, caller, epsilon, delta, rho, rho_delta, sql FROM entries "
                    "WHERE id > ? ORDER BY id LIMIT 500",
                    (last,),
                ).fetchall()
            if not rows:
                return
            for last, time, caller, *rest in rows:
                yield dict(zip(names, (last, time, caller or None, *rest), strict=True))

    def add_analyst(
        self,
        name: str,
        epsilon: Number,
        delta: Number | None = None,
        *,
        expires: datetime | None = None,
        max_cost: Number | None = None,
        error: Number | None = None,
    ) -> str:
        """Return a new token. A revoked or expired name may return, with its spending and its failures."""
        limit = analysts.limit_from(epsilon, delta, self._limit)
        defaults = analysts.defaults_from(max_cost, error)
        with self._database.writing() as db:
            token = analysts.add(db, name, limit, expires, self._read())
            analysts.set_defaults(db, name, defaults)
        return token

    def defaults(self, name: str) -> dict[str, Any]:
        """An analyst's `max_cost` and `error` for requests that give none. Each may be None."""
        with self._database.reading() as db:
            return analysts.defaults_of(db, name)._asdict()

    def analysts(self) -> list[dict[str, Any]]:
        """Everyone who was ever added, by name. Amounts are Decimals."""
        with self._database.reading() as db:
            dataset = self._account(db, _DATASET, self._limit)
            return [
                {
                    "name": analyst.name,
                    "status": analyst.status(self._read().latest),
                    "added": analyst.added,
                    "expires": analyst.expires,
                    "budget": analyst.limit._asdict(),
                    "defaults": analysts.defaults_of(db, analyst.name)._asdict(),
                    **_balance([self._account(db, analyst.name, analyst.limit), dataset]),
                }
                for analyst in analysts.everyone(db)
            ]

    def revoke(self, name: str) -> None:
        with self._database.writing() as db:
            analysts.revoke(db, name, self._read().now)

    def lift(self, name: str) -> int:
        """End an analyst's wait: their failures so far stop counting. Returns how many those were."""
        with self._database.writing() as db:
            analysts.require_known(db, name)
            return self.failures.lift(db, name)

    def authenticate(self, token: str) -> str:
        with self._database.reading() as db:
            return analysts.require_active(analysts.holding(db, token), self._read().latest).name

    def scram_verifier(self, name: str) -> str:
        """What checks an active analyst's token as a SCRAM-SHA-256 password."""
        with self._database.reading() as db:
            return analysts.require_active(analysts.named(db, name), self._read().latest).scram

    def _read(self) -> Reading:
        if self._time:
            return self._time.read()
        now = self._clock().astimezone(UTC)
        return Reading(now, now)

    def _check_rule(self, db: sqlite3.Connection) -> bool:
        """Whether a charge has fixed the rule. Totals kept under one rule mean nothing under another."""
        fixed = db.execute("SELECT accounting, renew FROM rule").fetchone()
        if fixed and fixed != self._rule:
            raise BadInput(
                "The budget's `accounting` and `renew` can't change once some of it is spent.",
                f"Set them back in the policy: accounting was {fixed[0]}, and renewal {fixed[1]}.",
            )
        return fixed is not None

    def _analyst(self, db: sqlite3.Connection, caller: str | None) -> Analyst | None:
        if caller is None:
            return None
        return analysts.named(db, caller) or analysts.require_active(None, self._read().latest)

    def _accounts(self, db: sqlite3.Connection, analyst: Analyst | None) -> list[_Account]:
        """The analyst's own account first, if it is not the owner who asks, and the dataset's last."""
        dataset = self._account(db, _DATASET, self._limit)
        return [self._account(db, analyst.name, analyst.limit), dataset] if analyst else [dataset]

    def _account(self, db: sqlite3.Connection, name: str, limit: Amount) -> _Account:
        period = begun = date.min
        if renew := self._budget.renew:
            time = self._read()
            period, begun = chunk_of(time.now.date(), renew), chunk_of(time.earliest.date(), renew)
        row = db.execute(
            "SELECT period, epsilon, delta, rho, rho_delta, pure, zcdp FROM totals WHERE account = ?", (name,)
        ).fetchone()
        # A later period renews only if the clock shows it and is believed.
        if row is None or date.fromisoformat(row[0]) < begun:
            return _Account(name, limit, period, Totals())
        epsilon, delta, rho, rho_delta = map(Decimal, row[1:5])
        totals = Totals(epsilon, delta, rho, rho_delta, pure=bool(row[5]), zcdp=bool(row[6]))
        return _Account(name, limit, date.fromisoformat(row[0]), totals)

    def _admit(
        self, db: sqlite3.Connection, caller: str | None, cost: Cost, time: Reading
    ) -> list[tuple[_Account, Totals]]:
        """The accounts that the cost changes, each with its new totals."""
        if not all(n.is_finite() and n >= 0 for n in (cost.epsilon, cost.delta, cost.rho, cost.rho_delta)):
            raise Refused("A cost must be finite and not negative.")
        if analyst := self._analyst(db, caller):
            analysts.require_active(analyst, time.latest)
        if not (cost.epsilon or cost.delta):
            return []
        changes = [
            (account, account.totals.plus(cost, account.limit, self._budget.accounting))
            for account in self._accounts(db, analyst)
        ]
        for account, after in changes:
            if not after.fits(account.limit):
                raise self._exhausted(account, after, cost)
        return changes

    def _exhausted(self, account: _Account, after: Totals, cost: Cost) -> BudgetExhausted:
        whose = "the dataset's budget" if account.name == _DATASET else "your budget"
        message = (
            f"This query costs {Amount(cost.epsilon, cost.delta)}; {whose} has {account.remaining} left."
        )
        needed = after.spent(account.limit)
        if needed.epsilon <= account.limit.epsilon:
            hint = "Lower the query's delta, or avoid delta with public group keys and the laplace mechanism."
        elif account.remaining.epsilon:
            hint = "Lower the query's epsilon."
        else:
            hint = "Stored answers and public tables are still free."
        if after.zcdp:
            message += f" Under zCDP it would bring the total spent to {needed}."
        if account.name != _DATASET:
            hint += " The dataset's owner can raise your budget."
        if renew := self._budget.renew:
            hint += f" It renews on {next_chunk(account.period, renew)} (UTC)."
            if self._read().doubted:
                hint += " Renewal waits until the owner corrects the clock, "
                hint += "or runs `hushql seal HOME --trust-clock`."
        return BudgetExhausted(message, hint)


def _of_this_release(key: str) -> str:
    """So an upgrade expires stored answers, which it may correct, even while an older server stores more."""
    return f"{hushql.__version__}/{key}"


def _balance(accounts: list[_Account]) -> dict[str, dict[str, Decimal]]:
    own, dataset = accounts[0], accounts[-1]
    return {"spent": own.spent._asdict(), "remaining": own.remaining.capped(dataset.remaining)._asdict()}
