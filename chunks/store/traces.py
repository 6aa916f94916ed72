"""The times that HOME's catalog and ledger hold. They stand in for a missing record of the clock."""

import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

from chunks.store.catalog import Contents
from chunks.store.clock import YEARLY_PATIENCE
from chunks.store.durable import Database
from policy.model import Policy

_LEDGER_TIMES = (
    "SELECT max(time) FROM entries UNION SELECT max(added) FROM analysts "
    "UNION SELECT max(revoked) FROM analysts"
)


def stamps(contents: Contents, ledger: Path) -> list[datetime]:
    """When seals, erasures, and the ledger's last changes were made."""
    found = [each.when for each in contents.seals] + [each.when for each in contents.erasures]
    with suppress(sqlite3.Error, ValueError, TypeError), closing(Database(ledger)) as db:
        found += [datetime.fromisoformat(text) for (text,) in db.rows(_LEDGER_TIMES) if text]
    return [each.astimezone(UTC) for each in found]


def newest_trace(policy: Policy, contents: Contents, ledger: Path, shown: datetime) -> datetime:
    """A time that HOME is known to have lived to. `shown` is the clock's."""
    found = stamps(contents, ledger)
    if not found:  # Copying changes a file's date, so it is the last resort.
        with suppress(OSError):
            found = [datetime.fromtimestamp((ledger.parent / "keys").stat().st_mtime, UTC)]
    # Where the range ends today, no batch's period went past the day of its ingest.
    ends = [
        datetime.combine(seen.period.last, time(), ZoneInfo(span.zone)).astimezone(UTC)
        for name, table in contents.tables.items()
        for seen in table.seen
        if seen.period and (span := policy.time_of(name)) and span.last is None
    ]
    # A far end is left from a `to` that the policy once had.
    limit = max([shown, *found]) + YEARLY_PATIENCE
    return max([*found, *(end for end in ends if end <= limit)], default=shown)
