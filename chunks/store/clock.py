"""How far to believe the system's clock, going by the newest time that HOME has recorded.

Privacy: the record follows the clock, the owner's commands and the arrival of requests, and never a row.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from chunks.store.durable import sync
from chunks.store.locks import read_whole
from policy.calendar import Grain
from policy.model import Policy

RECORD = "locks/clock"
PATIENCE = timedelta(days=100)
YEARLY_PATIENCE = timedelta(days=400)
JUMP = timedelta(hours=1)
TRUST_HINT = "If the clock is right, run `hushql seal HOME --trust-clock`. If not, correct it."


def steady_seconds() -> float:
    """A count that nobody can set. On Linux it runs on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def patience_under(policy: Policy) -> timedelta:
    """How long a HOME may lie unused. One where everything goes by the year may be used once a year."""
    grains = {table.time.chunk for table in policy.tables.values() if table.time and not table.public}
    yearly = grains == {"year"} and policy.budget.renew in (None, "year")
    return YEARLY_PATIENCE if yearly else PATIENCE


@dataclass(frozen=True)
class Reading:
    """One look at the clock, in UTC."""

    shown: datetime
    now: datetime
    """The time to write down: what the clock shows, unless that is doubted or before the recorded time."""
    jumped: bool = False

    @property
    def doubted(self) -> bool:
        return self.shown > self.now

    @property
    def earliest(self) -> datetime:
        """The time to go by in handing something out."""
        return min(self.shown, self.now)

    @property
    def latest(self) -> datetime:
        """The time to go by in refusing something."""
        return max(self.shown, self.now)

    def holds_back(self, grain: Grain) -> bool:
        """Whether chunks of this grain must wait to be sealed by the clock."""
        return self.doubted and (self.jumped or grain != "year" or self.shown - self.now > YEARLY_PATIENCE)

    @property
    def doubt(self) -> str:
        """Why the clock is doubted. It names the doubted time, so it must not be stored."""
        shown, now = (f"{each:%Y-%m-%d %H:%M} UTC" for each in (self.shown, self.now))
        if self.jumped:
            return f"The clock jumped under a running server: it shows {shown}, and HOME has recorded {now}."
        days = (self.shown - self.now).days
        return f"The clock shows {shown}, {days:,} days past the newest time that HOME has recorded, {now}."


@dataclass(frozen=True)
class Record:
    time: datetime
    leeway: timedelta = timedelta(0)
    """Half the length of a jump, if there was one. A clock back within this of `time` was corrected."""

    def encode(self) -> bytes:
        """Always as long, so that it can be written in place, even on a full disk."""
        text = f"{self.time.isoformat()} {self.leeway // timedelta(seconds=1)}".ljust(54).encode()
        return b"%s %08x\n" % (text, zlib.crc32(text))

    @classmethod
    def decode(cls, data: bytes) -> "Record | None":
        """None if it is damaged."""
        with suppress(ValueError, OverflowError):
            when, seconds, _ = data.decode().split()
            if data[54:] == b" %08x\n" % zlib.crc32(data[:54]):
                return cls(datetime.fromisoformat(when), timedelta(seconds=int(seconds)))
        return None

    @classmethod
    def of(cls, home: Path) -> "Record | None":
        with suppress(OSError):
            return cls.decode(read_whole(f"{home}/{RECORD}", 64))
        return None


class Timekeeper:
    """Reads the clock against HOME's record. Threads may share it, and processes share the record."""

    def __init__(
        self,
        home: Path,
        clock: Callable[[], datetime],
        patience: Callable[[], timedelta],
        traces: Callable[[], datetime],
    ) -> None:
        """`traces` gives the newest time in HOME's other files, for when there is no sound record."""
        self._home, self._clock, self._patience, self._traces = home, clock, patience, traces
        self._mutex = threading.Lock()
        self._steady: Callable[[], float] | None = None
        self._origin: datetime | None = None  # When the steady count was 0, by the clock as it was believed.
        self._last_recorded = datetime.min.replace(tzinfo=UTC)
        self.rehearsing = False

    def watch(self, steady: Callable[[], float] = steady_seconds) -> None:
        """From now on, also doubt a clock that gets ahead of `steady`. Call `record` often."""
        self._steady = steady
        self.record()

    def read(self) -> Reading:
        """Changes nothing in HOME."""
        with self._mutex:
            return self._judge(Record.of(self._home))[0]

    def record(self) -> Reading:
        """Reads the clock, and records as much as is believed. A read-only HOME goes without."""
        with suppress(OSError):
            return self._update(self._judge)
        return self.read()

    def trust(self) -> Reading:
        """Takes the owner's word that the clock is right, be it ahead of the record or behind it."""
        return self.reset(Record(self._clock().astimezone(UTC)))

    def reset(self, record: Record) -> Reading:
        return self._update(lambda _: (Reading(record.time, record.time), record), durable=True)

    def _update(
        self, judge: Callable[[Record | None], tuple[Reading, Record]], *, durable: bool = False
    ) -> Reading:
        if self.rehearsing:
            return judge(Record.of(self._home))[0]
        flags = os.O_RDWR | os.O_CREAT
        with self._mutex, open(os.open(f"{self._home}/{RECORD}", flags, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            before = Record.decode(file.read(64))
            reading, after = judge(before)
            if after != before:
                os.pwrite(file.fileno(), after.encode(), 0)
            # A power cut may take the last seconds off the record, but not the news of a jump.
            if durable or before is None or (after.leeway and not before.leeway):
                sync(self._home / RECORD)
        return reading

    def _judge(self, record: Record | None) -> tuple[Reading, Record]:
        """The reading, and the record that follows from it."""
        record = record or Record(self._traces())
        if record.time < self._last_recorded:  # The owner has vouched for an earlier time.
            self._origin = None
        self._last_recorded = record.time
        shown = self._clock().astimezone(UTC)
        elapsed = timedelta(seconds=self._steady() if self._steady else 0)
        if self._origin and shown - (expected := max(record.time, self._origin + elapsed)) > JUMP:
            return Reading(shown, expected, jumped=True), Record(expected, (shown - expected) / 2)
        gap = shown - record.time
        if (record.leeway and gap > record.leeway) or (gap > PATIENCE and gap > self._patience()):
            return Reading(shown, record.time, jumped=bool(record.leeway)), record
        now = max(shown, record.time)
        if self._steady:
            self._origin = max(now - elapsed, self._origin or now - elapsed)
        return Reading(shown, now), Record(now)
