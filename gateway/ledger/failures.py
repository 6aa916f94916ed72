"""Requests that were charged and not answered, and the wait that follows too many of them.

Privacy: whether a request fails after its charge may depend on a person's rows, and no noise hides that. So
an analyst gets only a few such failures a day. Their charges stop as soon as the last one is recorded, and
only requests that were running by then can add to it. A charge counts as failed unless it is marked answered,
so killing the process or filling the disk hides nothing. The mark is made once all that the charge paid for
is released, after any delay, so its moment shows no more than the reply's does.
"""

import fcntl
import math
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from chunks.store.locks import flock, is_free
from gateway.ledger.analysts import stamp
from gateway.ledger.database import Database, LedgerUnavailable
from gateway.operations.rates import MustWait
from policy.errors import outcome_of

_DAY = timedelta(hours=24)
_COUNTING = "time > ? AND NOT lifted"
_CHARGED = "The request had been charged."


@dataclass(frozen=True)
class _Request:
    allowed: int
    ending: ExitStack


_request: ContextVar[_Request | None] = ContextVar("request", default=None)


@contextmanager
def one_request(failures_per_day: int) -> Iterator[None]:
    """A charge made inside the block keeps to the limit, and is a failure unless the block ends well."""
    with ExitStack() as ending:
        ending.callback(_request.reset, _request.set(_Request(failures_per_day, ending)))
        yield


def was_charged(error: BaseException) -> bool:
    """Whether the error ended a request after its charge."""
    return _CHARGED in getattr(error, "__notes__", ())


class Failures:
    """A `caller` is an analyst's name. The owner's is empty: their failures are kept, and stop nothing."""

    def __init__(self, database: Database, locks: Path, clock: Callable[[], datetime]) -> None:
        self._database = database
        self._locks = locks
        self._clock = clock
        self._held: set[str] = set()
        """The locks of this process's own requests, which it need not try."""

    def begin(self, db: sqlite3.Connection, entry: int, caller: str, now: datetime) -> None:
        """Call in the transaction of a charge, which must be undone if this raises."""
        request = _request.get()
        if request is None:
            return
        self._record_deaths(db)
        if until := self._waits_until(db, caller, request.allowed, now):
            raise self._refusal(caller, until)
        lock = f"charged-{secrets.token_hex(8)}"
        try:
            # The system frees the lock if the process dies, which is how others can tell.
            request.ending.enter_context(flock(f"{self._locks}/{lock}", fcntl.LOCK_EX, create=True))
        except OSError as error:
            raise LedgerUnavailable(
                f"The ledger can't be used: {error.strerror}.", "The owner should check the disk."
            ) from error
        self._held.add(lock)
        request.ending.callback(self._remove, lock)
        request.ending.push(lambda _, error, __: self._end(lock, error))
        db.execute("INSERT INTO running VALUES (?, ?, ?, ?)", (entry, caller, stamp(now), lock))

    def answered(self, entry: int) -> None:
        """Inside `together`, the mark shares a transaction with the answer. Else `one_request` makes it."""
        self._database.keep(lambda db: db.execute("DELETE FROM running WHERE entry = ?", (entry,)))

    def standing(self, caller: str, failures_per_day: int) -> dict[str, Any]:
        """How many failures count against the caller, and until when their paid requests are refused."""
        with self._reading() as db:
            (count,) = db.execute(
                f"SELECT count(*) FROM failures WHERE caller = ? AND {_COUNTING}",
                (caller, stamp(self._clock() - _DAY)),
            ).fetchone()
            until = self._waits_until(db, caller, failures_per_day, self._clock())
        return {"failures": count, "waits_until": until and stamp(until)}

    def refusal(self, caller: str, failures_per_day: int) -> MustWait | None:
        """What a charge would raise now."""
        with self._reading() as db:
            until = self._waits_until(db, caller, failures_per_day, self._clock())
        return self._refusal(caller, until) if until else None

    def recent(self) -> list[dict[str, Any]]:
        """Everyone's of the last 24 hours that were not lifted, oldest first. `id` is the charge's."""
        with self._reading() as db:
            rows = db.execute(
                f"SELECT entry, time, NULLIF(caller, ''), cause FROM failures WHERE {_COUNTING} ORDER BY 1",
                (stamp(self._clock() - _DAY),),
            ).fetchall()
        return [dict(zip(("id", "time", "analyst", "cause"), row, strict=True)) for row in rows]

    def totals(self) -> dict[str, int]:
        """How many each caller ever had."""
        with self._reading() as db:
            return dict(db.execute("SELECT caller, count(*) FROM failures GROUP BY caller"))

    def lift(self, db: sqlite3.Connection, caller: str) -> int:
        """Stop counting the caller's failures so far, and return how many were counting."""
        self._record_deaths(db)
        return db.execute(
            f"UPDATE failures SET lifted = 1 WHERE caller = ? AND {_COUNTING}",
            (caller, stamp(self._clock() - _DAY)),
        ).rowcount

    def _end(self, lock: str, error: BaseException | None) -> None:
        if error is not None:
            error.add_note(_CHARGED)
        # If this can't be written, the charge is found with its lock free, as after a death.
        with suppress(LedgerUnavailable):
            if error is None and not self._database.read("SELECT 1 FROM running WHERE lock = ?", lock):
                return
            with self._database.writing(durable=error is not None) as db:
                if error is not None:
                    cause = outcome_of(error) if isinstance(error, Exception) else "interrupted"
                    db.execute(
                        "INSERT INTO failures SELECT entry, caller, ?, ?, 0 FROM running WHERE lock = ?",
                        (stamp(self._clock()), cause, lock),
                    )
                db.execute("DELETE FROM running WHERE lock = ?", (lock,))

    def _remove(self, lock: str) -> None:
        self._held.discard(lock)
        with suppress(FileNotFoundError):
            os.unlink(f"{self._locks}/{lock}")

    def _waits_until(
        self, db: sqlite3.Connection, caller: str, allowed: int, now: datetime
    ) -> datetime | None:
        row = db.execute(
            f"SELECT time FROM failures WHERE caller = ? AND {_COUNTING} ORDER BY time DESC LIMIT 1 OFFSET ?",
            (caller, stamp(now - _DAY), allowed - 1),
        ).fetchone()
        return datetime.fromisoformat(row[0]) + _DAY if row and caller else None

    def _refusal(self, caller: str, until: datetime) -> MustWait:
        seconds = max(1, math.ceil((until - self._clock()).total_seconds()))
        hours, minutes = divmod(math.ceil(seconds / 60), 60)
        return MustWait(
            "Too many of your requests failed after their charge in the last 24 hours "
            "(`limits.failures_per_day`), so those that spend budget are refused.",
            f"Try again in {hours} h {minutes} min, at {until:%Y-%m-%d %H:%M:%S} UTC, or ask the owner to "
            f"run `hushql analyst lift HOME {caller}`. Stored answers and public tables still work.",
            seconds,
        )

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """A view in which the deaths so far are recorded. It waits for a writer only to record one."""
        with self._database.reading() as db:
            if self._database.read_only or not self._abandoned(db):
                yield db
                return
        with self._database.writing() as db:
            self._record_deaths(db)
            yield db

    def _record_deaths(self, db: sqlite3.Connection) -> None:
        """A death tells one bit, so it is one failure for a caller, however many requests it ends."""
        abandoned = self._abandoned(db)
        for caller, (entry, time) in {caller: (entry, time) for entry, caller, time, _ in abandoned}.items():
            db.execute("INSERT INTO failures VALUES (?, ?, ?, 'died', 0)", (entry, caller, time))
        for *_, lock in abandoned:
            db.execute("DELETE FROM running WHERE lock = ?", (lock,))
            self._remove(lock)

    def _abandoned(self, db: sqlite3.Connection) -> list[tuple[int, str, str, str]]:
        rows = db.execute("SELECT entry, caller, time, lock FROM running ORDER BY entry").fetchall()
        return [
            row for row in rows if row[3] not in self._held and is_free(self._locks / row[3], fcntl.LOCK_SH)
        ]
