"""The leading aggregator: it opens rounds, takes reports, and moves each round on to its chunk.

The server and the owner's commands work on the same files. One lock lets a single step run at a time, and
each step ends in one transaction, so anyone can carry on from wherever a killed process stopped.
"""

import fcntl
import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Protocol, Self

from pydantic import ValidationError

from chunks.store.clock import TRUST_HINT
from chunks.store.home import Home
from chunks.store.locks import flock
from federated import check, devices, messages, register, reports
from federated.design import Design, Wishes, design_round, sending
from federated.pairing import Pairing, PartnerLine, PartnerRefused, malformed_reply
from federated.publish import publish
from federated.register import Register, Round, State
from federated.schedule import due_round
from federated.search import Stage, next_stage
from federated.storage import Database, Folder, RoundClosed, Shares, public_key
from federated.totals import estimates, noisy_share, released_cells
from hushql.device import field
from hushql.device.config import STAGE_SHARES, PrefixSearch, RoundConfig, Search, Statistic
from hushql.device.sharing import Layout
from policy.errors import BadInput, BudgetExhausted, HushqlError, Refused

FOLDER = "federated"
REGISTER = "leader.sqlite"
_PAIRING = "partner.json"
_UNDER_WAY = "settled = 0 AND state IN ('asking', 'opening', 'open')"
_COUNTS = ("reports", "accepted", "rejected")


class Account(Protocol):
    def check(self, epsilon: Decimal) -> None: ...

    def charge(self, epsilon: Decimal, purpose: str) -> None: ...


class Leader:
    """Runs the rounds of one HOME. It is safe to share among threads."""

    def __init__(self, home: Home, connect: Callable[[Pairing], PartnerLine] = PartnerLine) -> None:
        self._home, self._connect = home, connect
        self._folder = Folder(home.path / FOLDER)
        self._key = self._folder.private_key(is_new=not (self._folder.path / REGISTER).exists())
        self._database = Database(self._folder.path / REGISTER, [*register.TABLES, devices.TABLE])
        self._line: PartnerLine | None = None
        self._report_bytes: dict[str, int] = {}
        self.register, self.devices = Register(self._database), devices.Devices(self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line:
            self._line.close()
        self._folder.close()
        self._database.close()

    def pair(self, pairing: Pairing) -> None:
        with closing(self._connect(pairing)) as line:
            hello = line.ask("hello", messages.Message(), messages.Hello)
        if hello.public_key != pairing.public_key:
            raise Refused(
                f"The partner at {pairing.url} has another key.",
                "Check the URL and the key with its operator.",
            )
        with self._turn():
            if any(each.config.partner_key != pairing.public_key for each in self.register.where(_UNDER_WAY)):
                raise Refused("Rounds are under way with another partner.", "Close or cancel them first.")
            self._folder.write(_PAIRING, pairing.model_dump_json().encode())

    def open_round(self, wishes: Wishes, account: Account) -> Round:
        with self._home.reading() as snapshot:
            design = design_round(wishes, snapshot.facts)
        with self._turn():
            for other in self.register.of_chunk(wishes.rollup, design.recipe.day):
                if other.state != "failed" and not wishes.add:
                    raise Refused(
                        f"The round {other.series} collects {wishes.rollup} for this chunk already.",
                        "Pass --add if other devices will answer this one: queries add the two up.",
                    )
            config, check_key = self._config(design), secrets.token_bytes(check.KEY_BYTES)
            self._start(config, check_key, wishes.rollup, account)
            self.register.add(config, design.recipe, check_key, "open")
        return self.register.find(config.id)

    def open_due(self, rollup: str, account: Account) -> Round | None:
        """Opens the round that the schedule calls for, unless its chunk has had one, even a failed one."""
        wishes = due_round(rollup, self._home.policy, self._home.time.read().now)
        with self._turn():
            found = self.register.of_chunk(rollup, wishes.day) if wishes else []
            if not wishes or any(each.state != "asking" for each in found):
                return None
            if not found:
                with self._home.reading() as snapshot:
                    design = design_round(wishes, snapshot.facts)
                config = self._config(design)
                # Its time starts to run only once it can be paid for and the partner is up.
                account.check(config.cost)
                self._partner().tell("hello", messages.Message())
                # Stored first, so that asking again after a lost reply does not charge the partner again.
                self.register.add(config, design.recipe, secrets.token_bytes(check.KEY_BYTES), "asking")
            [current] = self.register.of_chunk(rollup, wishes.day)
            try:
                self._start(current.config, current.check_key, rollup, account)
            except (BudgetExhausted, PartnerRefused):  # The next try is free, and starts afresh.
                self._database.write("DELETE FROM rounds WHERE id = ?", current.id)
                raise
            self.register.update(current.id, state="open")
        return self.register.find(current.id)

    def overdue(self) -> list[Wishes]:
        """The rounds that the schedules call for, and that have not been opened."""
        policy, now = self._home.policy, self._home.time.read().now
        due = filter(None, (due_round(name, policy, now) for name in policy.rounds))
        return [wishes for wishes in due if not self.register.of_chunk(wishes.rollup, wishes.day)]

    def _start(self, config: RoundConfig, check_key: bytes, rollup: str, account: Account) -> None:
        account.check(config.cost)
        self._partner().tell("open", messages.Open(config=config, check_key=check_key))
        self._folder.create_shares(Layout(config), reports.TABLES)
        # Last, as a schedule tries again after a failure, and would pay each time.
        account.charge(config.cost, f"-- round {config.id} of {rollup}")

    def offers(self) -> list[str]:
        """The configs of the rounds that take reports, as JSON."""
        rounds = self.register.where("settled = 0 AND state = 'open'")
        return [each.config_text for each in rounds if self._now() < each.config.deadline]

    def report_bytes(self, round_id: str) -> int:
        if round_id not in self._report_bytes:
            if not (found := self.register.where("id = ?", round_id)):
                raise RoundClosed
            self._report_bytes[round_id] = found[0].layout.report_bytes
        return self._report_bytes[round_id]

    def admit(self, round_id: str, uploads: Sequence[reports.Upload]) -> list[HushqlError | None]:
        found = self.register.where("id = ? AND state = 'open'", round_id)
        if not found:
            return [RoundClosed() for _ in uploads]
        store = self._folder.shares(round_id)
        if self._now() >= found[0].config.deadline:
            store.write("UPDATE tally SET closed = 1")
        return reports.admit(found[0].layout, store, self._key, uploads)

    def status(self, current: Round) -> dict[str, Any]:
        """A round's state and counts of reports. The counts are exact, so it is for the owner only."""
        config, recipe, state = current.config, current.recipe, str(current.state)
        counts = {name: getattr(current, name) for name in _COUNTS}
        if state == "open":
            with suppress(HushqlError):  # Another process may just have closed it.
                store = self._folder.shares(current.id)
                counts = _counts(store)
                state = "closing" if store.value("SELECT closed FROM tally") else state
        return {
            "round": current.series,
            "rollup": recipe.name,
            "period": recipe.day and recipe.day.isoformat(),
            "state": state,
            "stage": config.search and f"{config.search.stage + 1} of {_stages(config.search)}",
            "noise": config.noise,
            "epsilon": float(config.cost),
            **counts,
            "min_batch": config.min_batch,
            "deadline": datetime.fromtimestamp(config.deadline, UTC).isoformat(),
            "report_bytes": current.layout.report_bytes,
            "hash": config.digest.hex(),
            "note": current.note,
        }

    def close_round(self, round_id: str) -> None:
        """Closes a round before its deadline. It stays open if it is still too small."""
        self.finish(round_id)
        with self._turn():
            for current in self.register.where("id = ? AND state = 'open'", round_id):
                store, least = self._folder.shares(round_id), current.config.min_batch
                if (accepted := _counts(store)["accepted"]) < least:
                    raise Refused(
                        f"The round has {accepted} accepted reports, and its minimum batch is {least}.",
                        "It stays open. Wait for more, or give it up with `hushql round cancel`.",
                    )
                store.write("UPDATE tally SET closed = 1")
        self.finish(round_id)
        for following in self.register.where("state = 'opening'"):
            self.finish(following.id)

    def cancel(self, round_id: str) -> None:
        with self._turn():
            [current] = self.register.where("id = ?", round_id)
            if current.state in ("done", "failed"):
                raise Refused(f"The round has ended: it is {current.state}.")
            self._end(current, "failed", note="The owner cancelled it.")
        with suppress(HushqlError):  # The server tells the partner once it can.
            self.finish(round_id)

    def finish(self, round_id: str) -> None:
        """Take every step that is due."""
        while self.step(round_id):
            pass

    def unsettled(self) -> list[str]:
        """The rounds that may need a step. Deletes any shares that a killed process left behind."""
        if self._folder.rounds_with_shares():
            with self._turn():
                needed = {each.id for each in self.register.where(_UNDER_WAY)}
                for round_id in self._folder.rounds_with_shares() - needed:
                    self._folder.delete_shares(round_id)
        return [row[0] for row in self._database.rows("SELECT id FROM rounds WHERE settled = 0")]

    def step(self, round_id: str) -> bool:
        """Moves a round on by one step, and returns whether another is due at once."""
        with self._turn():
            [current] = self.register.where("id = ?", round_id)
            if current.settled:
                return False
            try:
                return self._step(current)
            except PartnerRefused as refusal:
                if current.state not in ("opening", "open"):
                    raise
                self._end(current, "failed", note=refusal.message)
                return True

    def _step(self, current: Round) -> bool:
        if isinstance(current.config.search, PrefixSearch) and current.state not in ("done", "failed"):
            self._end(current, "failed", note="An earlier hushql began this search. Open it again.")
            return True
        if current.state == "asking":
            if is_over := self._now() >= current.config.deadline:
                self._end(current, "failed", note="The partner did not agree before its deadline.")
            return is_over
        if current.state == "open" and self._folder.has_shares(current.id):
            return self._collect(current)
        if current.state == "open":
            self._end(current, "failed", note="Its shares are gone, as they are after a restore.")
        elif current.state == "opening":
            self._partner().tell("open", messages.Open(config=current.config, check_key=current.check_key))
            self._folder.create_shares(current.layout, reports.TABLES)
            self.register.update(current.id, state="open")
        elif current.state == "released":
            self._use_totals(current)
        else:
            self._database.scrub()
            self._folder.delete_shares(current.id)
            with suppress(PartnerRefused):
                self._partner().tell("forget", messages.About(round=current.id))
            self.register.update(current.id, settled=1)
        return True

    def _collect(self, current: Round) -> bool:
        config, store = current.config, self._folder.shares(current.id)
        closed, count = store.rows("SELECT closed, reports FROM tally")[0]
        if not closed and (self._now() >= config.deadline or count >= config.max_reports):
            closed = store.write("UPDATE tally SET closed = 1")
        more = reports.check_batch(current.layout, store, current.check_key, self._partner())
        if more or not closed:
            return more
        accepted, digest = store.batch()
        if accepted < config.min_batch:
            self._end(current, "failed", note=f"It ended under its minimum batch of {config.min_batch}.")
            return True
        call = messages.Close(round=config.id, count=accepted, digest=digest)
        theirs = self._partner().ask("release", call, messages.Release).total
        if not field.is_valid(theirs, released_cells(config)):
            raise malformed_reply()
        opened = field.add(field.from_bytes(theirs), noisy_share(config, store.total()))
        self._end(current, "released", opened=field.to_bytes(opened))
        return True

    def _use_totals(self, current: Round) -> None:
        config, recipe = current.config, current.recipe
        if not isinstance(config.search, Search) or config.search.is_final:
            publish(self._home, recipe, config, current.totals)
            self.register.update(current.id, state="done", opened=None)
            return
        stages = [
            Stage.of(search, estimates(each.config, each.totals)[0])
            for each in self.register.where("series = ?", current.series)
            if isinstance(search := each.config.search, Search)
        ]
        search = next_stage(stages)
        changes = {"id": secrets.token_hex(16), "search": search, "deadline": self._now() + recipe.seconds}
        if search.is_final:
            changes |= sending(config.epsilon, [Statistic(kind="count")], search.cells, recipe.rows)
        following = RoundConfig.model_validate(config.model_dump() | changes)
        with self._database.writing():
            self.register.add(following, recipe, secrets.token_bytes(check.KEY_BYTES), "opening")
            self.register.update(current.id, state="done")
            if search.is_final:
                self.register.forget_totals(current.series)

    def _end(self, current: Round, state: State, note: str = "", opened: bytes | None = None) -> None:
        counts = {}
        if current.state == "open":
            with suppress(HushqlError):  # A round whose file is lost can still be cancelled.
                store = self._folder.shares(current.id)
                store.write("UPDATE tally SET closed = 1")  # For a server that has the file open.
                counts = _counts(store)
        self.register.update(current.id, state=state, note=note, opened=opened, check_key=None, **counts)
        if state == "failed":
            self.register.forget_totals(current.series)
        self._folder.delete_shares(current.id)

    def _config(self, design: Design) -> RoundConfig:
        if (time := self._home.time.record()).doubted:
            raise Refused(f"{time.doubt} So a round can have no sure deadline.", TRUST_HINT)
        keys = public_key(self._key), self._partner().pairing.public_key
        return design.config(secrets.token_hex(16), self._now(), *keys)

    def _partner(self) -> PartnerLine:
        try:
            pairing = Pairing.model_validate_json((self._folder.path / _PAIRING).read_bytes())
        except (FileNotFoundError, ValidationError):
            raise BadInput(
                "This dataset has no partner aggregator.", "Name one with `hushql round pair`."
            ) from None
        if self._line is None or self._line.pairing != pairing:
            if self._line:
                self._line.close()
            self._line = self._connect(pairing)
        return self._line

    def _turn(self) -> AbstractContextManager[bool]:
        return flock(self._folder.path / "shares", fcntl.LOCK_EX)

    def _now(self) -> int:
        return int(self._home.time.read().now.timestamp())


def _stages(search: Search | PrefixSearch) -> int:
    return len(STAGE_SHARES) if isinstance(search, Search) else 2 * search.length + 1


def _counts(store: Shares) -> dict[str, int]:
    return dict(zip(_COUNTS, store.rows(f"SELECT {', '.join(_COUNTS)} FROM tally")[0], strict=True))
