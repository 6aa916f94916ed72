"""The partner aggregator. It trusts the leader with nothing: it approves, counts and adds noise by itself."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from federated import check, messages
from federated.storage import Database, Folder, RoundClosed, Shares, public_key
from federated.totals import noisy_share
from hushql.device import field
from hushql.device.config import RoundConfig
from hushql.device.field import Elements
from hushql.device.sharing import ID_BYTES, SEED_BYTES, Layout, decrypt
from policy.errors import BadInput, Refused

REGISTER = "partner.sqlite"
TOKEN_FILE = "leader-token"
GRACE_SECONDS = 7 * 86_400
"""How long after its deadline a round waits for a leader that is down."""

_IN_A_NEW_HOME = {"shares", "private-key", "lost+found"}
_ROUNDS = """CREATE TABLE rounds (id TEXT PRIMARY KEY, config TEXT NOT NULL, deadline INTEGER NOT NULL,
    state TEXT NOT NULL, search TEXT, stage INTEGER, check_key BLOB, release BLOB, accepted INTEGER,
    UNIQUE (search, stage))"""
_REPORTS = (
    "CREATE TABLE reports (id BLOB PRIMARY KEY, seed BLOB, answer BLOB NOT NULL, accepted) WITHOUT ROWID"
)


@dataclass(frozen=True)
class Terms:
    """What the partner's operator agrees to."""

    charge: Callable[[Decimal, str], object]
    """Records an epsilon and what it is for, durably, or raises."""
    min_batch: int = 1000
    allow_exact: bool = False


class Partner:
    """Serves the leader's calls, from any thread. A repeated call has no further effect."""

    def __init__(self, home: Path, clock: Callable[[], float] = time.time) -> None:
        is_new = not (home / REGISTER).exists()
        if is_new and home.exists() and {each.name for each in home.iterdir()} - _IN_A_NEW_HOME:
            raise BadInput(f"{home} is not empty, and is not a partner's HOME.", "Choose a new folder.")
        self._folder = Folder(home)
        self._key = self._folder.private_key(is_new)
        self._register = Database(home / REGISTER, [_ROUNDS])
        self._clock, self._mutex = clock, threading.RLock()
        self._layouts: dict[str, Layout] = {}
        self.public_key = public_key(self._key)
        self.token = self._folder.secret(TOKEN_FILE, f"hqp_{secrets.token_urlsafe(32)}\n".encode()).strip()
        if len(self.token) < 32:
            raise BadInput(
                f"{home / TOKEN_FILE} is damaged.", "Delete it to get a new token, and pair again."
            )

    def close(self) -> None:
        self._folder.close()
        self._register.close()

    def rounds(self) -> list[dict[str, Any]]:
        listed = []
        for text, state, accepted in self._register.rows("SELECT config, state, accepted FROM rounds"):
            config = RoundConfig.model_validate_json(text)
            terms = {"table": config.table, "noise": config.noise, "epsilon": float(config.cost)}
            listed.append({"round": config.id, **terms, "state": state, "accepted": accepted})
        return listed

    def open_round(self, call: messages.Open, terms: Terms) -> None:
        config, search = call.config, call.config.search
        with self._mutex:
            if known := self._register.rows("SELECT config, check_key FROM rounds WHERE id = ?", config.id):
                if known[0] != (config.text, call.check_key):
                    raise Refused("The partner has had a round with this id.", "Open a new round.")
                return
            self._approve(config, terms)
            if not self._continues_search(config):
                terms.charge(config.cost, f"round {config.id} on {config.table}")
            self._folder.create_shares(Layout(config), [_REPORTS])
            self._register.write(
                "INSERT INTO rounds VALUES (?, ?, ?, 'open', ?, ?, ?, NULL, NULL)",
                *(config.id, config.text, config.deadline, search and search.id, search and search.stage),
                call.check_key,
            )

    def check(self, call: messages.Check) -> messages.Answers:
        with self._mutex:
            layout, check_key, store = self._open(call.round, len(call.reports))
            answers: dict[bytes, bytes] = {}
            fresh: dict[bytes, tuple[bytes, bytes]] = {}
            with store.writing() as db:
                room = layout.config.max_reports - store.value("SELECT reports FROM tally")
                for report_id, sealed, sketch in call.reports:
                    if len(report_id) != ID_BYTES or not field.is_valid(sketch, 3 * layout.blocks):
                        raise Refused("A report to check is malformed.")
                    known = db.execute("SELECT answer FROM reports WHERE id = ?", (report_id,)).fetchone()
                    if known:
                        answers[report_id] = known[0]  # A second answer would give the report away.
                    elif report_id not in answers and room > 0:
                        room -= 1
                        answers[report_id] = b""
                        seed = decrypt(sealed, self._key, b"P", layout.config.digest + report_id)
                        if seed is not None and len(seed) == SEED_BYTES:
                            fresh[report_id] = seed, sketch
                        else:
                            db.execute("INSERT INTO reports VALUES (?, NULL, x'', 0)", (report_id,))
                answers |= _answers(layout, check_key, fresh)
                rows = [(report_id, seed, answers[report_id]) for report_id, (seed, _) in fresh.items()]
                db.executemany("INSERT INTO reports VALUES (?, ?, ?, NULL)", rows)
                db.execute("UPDATE tally SET reports = ?", (layout.config.max_reports - room,))
        return messages.Answers(answers=[answers.get(report[0], b"") for report in call.reports])

    def decide(self, call: messages.Decide) -> None:
        with self._mutex:
            layout, _, store = self._open(call.round, len(call.reports))
            pending = "SELECT seed, answer FROM reports WHERE id = ? AND accepted IS NULL"
            with store.writing() as db:
                proofs = dict(call.reports)
                found = {i: row for i in proofs if (row := db.execute(pending, (i,)).fetchone())}
                if not all(field.is_valid(proofs[report_id], layout.blocks) for report_id in found):
                    raise Refused("A proof is malformed.")
                own = check.stack([answer for _, answer in found.values()], 4, layout.blocks)[:, 3]
                passed = check.accepted(check.stack([proofs[i] for i in found], layout.blocks), own)
                store.count_in(layout, _shares(layout, {i: seed for i, (seed, _) in found.items()}), passed)
                verdicts = zip(passed.tolist(), found, strict=True)
                db.executemany("UPDATE reports SET accepted = ?, seed = NULL WHERE id = ?", verdicts)

    def release(self, call: messages.Close) -> messages.Release:
        with self._mutex:
            # Fresh noise on a retry could be averaged away.
            stored = self._register.value("SELECT release FROM rounds WHERE id = ?", call.round)
            if stored is None:
                layout, _, store = self._open(call.round)
                count, digest = store.batch()
                if (count, digest) != (call.count, call.digest):
                    self._end(call.round, "failed")
                    raise Refused("The two aggregators accepted different reports.", "Open a new round.")
                if count < layout.config.min_batch:
                    raise Refused(f"The partner has {count} reports, which is under the minimum batch.")
                stored = field.to_bytes(noisy_share(layout.config, store.total()))
                self._end(call.round, "closed", stored, count)
            self._folder.delete_shares(call.round)
        return messages.Release(total=stored)

    def forget(self, call: messages.About) -> None:
        """Deletes a round's shares, release and key. Its id stays in the register for good."""
        with self._mutex:
            erase = "release = NULL, check_key = NULL, state = iif(state = 'open', 'failed', state)"
            self._register.write(f"UPDATE rounds SET {erase} WHERE id = ?", call.round)
            self._register.scrub()
            self._layouts.pop(call.round, None)
            self._folder.delete_shares(call.round)

    def tidy(self) -> None:
        """Delete what a crash or a vanished leader left behind."""
        with self._mutex:
            expired = "SELECT id FROM rounds WHERE deadline < ? AND (state = 'open' OR release IS NOT NULL)"
            for (round_id,) in self._register.rows(expired, self._clock() - GRACE_SECONDS):
                self.forget(messages.About(round=round_id))
            still_open = {row[0] for row in self._register.rows("SELECT id FROM rounds WHERE state = 'open'")}
            for round_id in self._folder.rounds_with_shares() - still_open:
                self._folder.delete_shares(round_id)

    def _approve(self, config: RoundConfig, terms: Terms) -> None:
        if config.partner_key != self.public_key:
            raise Refused("The round names another key than the partner's.", "Pair with the partner again.")
        if config.noise == "none" and not terms.allow_exact:
            raise Refused("The partner does not allow rounds without noise.", "It needs --allow-exact.")
        if config.min_batch < terms.min_batch:
            raise Refused(f"The partner requires a minimum batch of {terms.min_batch}.", "Raise --min-batch.")

    def _continues_search(self, config: RoundConfig) -> bool:
        """Whether this is a later stage of a search. The first paid for all of a device's turns."""
        if config.search is None:
            return False
        stages = dict(
            self._register.rows("SELECT stage, config FROM rounds WHERE search = ?", config.search.id)
        )
        first = RoundConfig.model_validate_json(stages[min(stages)]) if stages else config
        same = (first.epsilon, first.cost) == (config.epsilon, config.cost)
        if config.search.stage <= max(stages, default=-1) or not same:
            raise Refused("A search's stages must come in order, once each, and at one epsilon.")
        return bool(stages)

    def _open(self, round_id: str, reports: int = 0) -> tuple[Layout, bytes, Shares]:
        found = self._register.rows(
            "SELECT config, check_key FROM rounds WHERE id = ? AND state = 'open'", round_id
        )
        if not found:
            raise RoundClosed
        if round_id not in self._layouts:
            self._layouts[round_id] = Layout(RoundConfig.model_validate_json(found[0][0]))
        if reports > messages.batch_size(self._layouts[round_id].report_bytes):
            raise Refused("The call holds too many reports.")
        return self._layouts[round_id], found[0][1], self._folder.shares(round_id)

    def _end(self, round_id: str, state: str, release: bytes | None = None, count: int | None = None) -> None:
        update = "UPDATE rounds SET state = ?, release = ?, accepted = ?, check_key = NULL WHERE id = ?"
        self._register.write(update, state, release, count, round_id)
        self._folder.delete_shares(round_id)


def _shares(layout: Layout, seeds: dict[bytes, bytes]) -> Elements:
    digest = layout.config.digest
    return field.expand(b"share", (seed + digest + i for i, seed in seeds.items()), layout.length)


def _answers(layout: Layout, check_key: bytes, fresh: dict[bytes, tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    shares = _shares(layout, {report_id: seed for report_id, (seed, _) in fresh.items()})
    own = check.sketch(layout, check_key, list(fresh), shares)
    z = field.add(own, check.stack([sketch for _, sketch in fresh.values()], 3, layout.blocks))
    answers = np.concatenate(
        (own, check.partner_proof(layout, check_key, list(fresh), shares, z)[:, None]), axis=1
    )
    return {report_id: field.to_bytes(answer) for report_id, answer in zip(fresh, answers, strict=True)}
