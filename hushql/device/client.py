"""A device: it decides which rounds it can afford, and answers each of them once."""

import math
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Literal, Self

from pydantic import ValidationError

from hushql.device.config import TICKETS, PrefixSearch, RoundConfig, Search, describe_fault
from hushql.device.encoding import Blocks, Tally
from hushql.device.forms import Row
from hushql.device.link import ROUNDS, Link
from hushql.device.sharing import Layout
from hushql.device.state import Entry, State
from hushql.errors import InterfaceError, OperationalError, Refused

_READING_SHARE = 0.8
"""Of `pad_seconds`. The rest absorbs the step that was under way at the deadline."""
_CUT_SHORT = "Time ran out before all rows were read. Raise pad_seconds, or pass fewer rows."

Period = Literal["day", "week", "month", "quarter", "year"]
_PERIOD_STARTS: dict[Period | None, Callable[[date], date]] = {
    None: lambda _: date.min,
    "day": lambda day: day,
    "week": lambda day: day - timedelta(days=day.weekday()),
    "month": lambda day: day.replace(day=1),
    "quarter": lambda day: date(day.year, day.month - (day.month - 1) % 3, 1),
    "year": lambda day: date(day.year, 1, 1),
}


@dataclass(frozen=True)
class Outcome:
    round: str
    status: Literal["sent", "done", "waiting", "declined", "refused"]
    """done: answered before. waiting: for another stage of a search. declined: by us.
    refused: by the leader."""
    reason: str = ""


class Device:
    """The leader is not trusted. Whether a round is answered, and at what size, never depends on the rows.

    - `partner_key`: the partner's public key, learned from the partner and not from the leader
    - `state`: a file that remembers what was spent
    - `epsilon`: the most that all rounds together may cost this device
    - `renew`: give it that much in each calendar period, in UTC. Nothing that a server sends can change this
    - `tables`: the columns that rounds may read, by table
    - `min_batch`: decline rounds that would be opened with fewer reports
    - `allow_exact`: also answer rounds without noise, whose exact totals the leader learns
    - `pad_seconds`: how long making a report takes, whatever the rows are. 0 lets the leader time the device
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        partner_key: str,
        state: str | os.PathLike[str],
        epsilon: float | Decimal,
        tables: Mapping[str, Collection[str]],
        renew: Period | None = None,
        min_batch: int = 1,
        allow_exact: bool = False,
        pad_seconds: float = 1,
        ca_file: str | None = None,
        retries: int = 3,
    ) -> None:
        self._partner_key = partner_key.strip().lower()
        if len(self._partner_key) != 64 or self._partner_key.strip("0123456789abcdef"):
            raise InterfaceError(
                "partner_key must be 64 hexadecimal digits.", "Ask the partner's operator for it."
            )
        if not 0 <= pad_seconds <= 3600:
            raise InterfaceError(f"pad_seconds must be from 0 to 3600, not {pad_seconds!r}.")
        if renew not in list(_PERIOD_STARTS):
            raise InterfaceError(f"renew must be day, week, month, quarter or year, not {renew!r}.")
        self._limit, self._pad_seconds, self._period_start = (
            _as_limit(epsilon),
            pad_seconds,
            _PERIOD_STARTS[renew],
        )
        self._tables = {table.lower(): {name.lower() for name in names} for table, names in tables.items()}
        self._min_batch, self._allow_exact = min_batch, allow_exact
        self._link = Link(url, token, retries=retries, ca_file=ca_file)
        self._state = State(state, _today())

    def close(self) -> None:
        self._link.close()
        self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def spent(self) -> Decimal:
        """With `renew`, in the present period."""
        with self._state.transaction():
            return self._state.spent(self._period_start(_today()))

    def contribute(self, rows: Mapping[str, Iterable[Row]]) -> list[Outcome]:
        """Answer every open round that this device accepts. A table that is left out has no rows.

        Call it on a schedule that does not depend on the data, also when there are no rows. After an
        `OperationalError`, the next call sends the same report again, and pays nothing more.
        """
        held = {table.lower(): list(some) for table, some in rows.items()}
        if unknown := held.keys() - self._tables.keys():
            raise InterfaceError(f"The table {min(unknown)} is not among this device's `tables`.")
        offers = self._link.get(ROUNDS).get("rounds")
        if not isinstance(offers, list):
            raise OperationalError("The server's list of rounds is malformed.", "Check the URL.")
        outcomes = []
        for offer in offers:
            try:
                config = RoundConfig.model_validate(offer)
            except ValidationError as error:
                outcomes.append(Outcome("", "declined", f"Its config is not valid: {describe_fault(error)}."))
            else:
                outcomes.append(self._answer(config, held.get(config.table.lower(), [])))
        return outcomes

    def _objection(self, config: RoundConfig) -> str | None:
        if config.partner_key != self._partner_key:
            return "It names another partner than the pinned one."
        offered = self._tables.get(config.table.lower())
        if offered is None or not config.columns <= offered:
            return "It reads a table or a column that this device does not offer."
        if isinstance(config.search, PrefixSearch):
            return "It is a search of an earlier version."
        if config.noise == "none" and not self._allow_exact:
            return "It has no noise."
        if config.min_batch < self._min_batch:
            return f"Its minimum batch is under {self._min_batch}."
        return None

    def _answer(self, config: RoundConfig, rows: list[Row]) -> Outcome:
        if objection := self._objection(config):
            return Outcome(config.id, "declined", objection)
        with self._state.transaction():  # The cost is on disk before the report leaves.
            prepared = self._prepare(config, rows)
        if isinstance(prepared, Outcome):
            return prepared
        entry, remark = prepared
        if entry.report is None or entry.digest != config.digest:
            return Outcome(config.id, "done")
        try:
            self._link.upload(f"{ROUNDS}/{config.id}/reports", entry.report)
            outcome = Outcome(config.id, "sent", remark)
        except Refused as refusal:  # No refund: the leader has the report, whatever it says.
            outcome = Outcome(config.id, "refused", refusal.message)
        with self._state.transaction():
            self._state.put(replace(entry, report=None))
        return outcome

    def _prepare(self, config: RoundConfig, rows: list[Row]) -> tuple[Entry, str] | Outcome:
        search, today = config.search, _today()
        entry_id = f"{search.id}/{search.stage}" if search else config.id
        if entry := self._state.get(entry_id):
            return entry, ""
        if isinstance(search, Search):
            drawn = self._state.get(f"{search.id}/") or Entry(
                f"{search.id}/", ticket=secrets.randbelow(TICKETS)
            )
            self._state.put(drawn)
            if not search.calls(drawn.ticket):
                return Outcome(config.id, "waiting", "This device reports in another stage.")
        left = self._limit - self._state.spent(self._period_start(today))
        if config.epsilon > left and config.epsilon:
            return Outcome(config.id, "declined", f"It costs epsilon {config.epsilon}, and {left} is left.")
        layout, (blocks, remark) = Layout(config), self._read(config, rows)
        try:
            report = layout.seal(layout.vector(blocks))
        except ValueError:
            return Outcome(config.id, "declined", "The leader's key is not valid.")
        day = self._state.day_to_charge(today)
        entry = Entry(entry_id, str(config.epsilon), digest=config.digest, report=report, day=day)
        self._state.put(entry)
        return entry, remark

    def _read(self, config: RoundConfig, rows: list[Row]) -> tuple[Blocks, str]:
        """The leader writes the expressions and sees when the report comes, so it could make them slow for
        just the rows that it looks for. Hence reading stops at a deadline, and then the device waits.
        """
        tally, remark = Tally(config), ""
        start = time.monotonic()
        try:
            tally.read(rows, start + (self._pad_seconds * _READING_SHARE or math.inf))
        except TimeoutError:
            remark = _CUT_SHORT
        blocks = tally.blocks()
        time.sleep(max(0, start + self._pad_seconds - time.monotonic()))
        return blocks, remark


def _today() -> date:
    return datetime.now(UTC).date()


def _as_limit(epsilon: float | Decimal) -> Decimal:
    try:
        if (limit := Decimal(str(epsilon))).is_finite() and limit >= 0:
            return limit
    except InvalidOperation:
        pass
    raise InterfaceError(f"epsilon must be a number that is not negative, not {epsilon!r}.")
