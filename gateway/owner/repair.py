"""`hushql repair`: explains the ways on from damage, and takes the one that the owner picks."""

import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from chunks.store import durable, recovery, witness
from chunks.store.home import CATALOG, LEDGER, Home
from chunks.upkeep.repair import can_discard, mend, rebuild_catalog
from gateway.ledger import Ledger, shelf
from gateway.ledger.accounting import Amount, delta_share
from gateway.ledger.database import Database
from gateway.owner.check import STORED_ANSWERS, Findings, damage_to_ledger
from mechanisms.cost import Cost
from policy.errors import BadInput, Damaged

ACCEPTED_LOSS = "-- spent before the ledger was lost, as the owner stated"


@dataclass(frozen=True)
class Choice:
    """Each one also mends what can be mended without loss."""

    backup: Path | None = None
    discard: Sequence[str] = ()
    spent: Decimal | None = None
    spent_delta: Decimal | None = None
    trust_ledger: bool = False


def explain(path: Path, found: Findings) -> list[str]:
    command = f"hushql repair {shlex.quote(str(path))}"
    lines = [] if found else ["Nothing is damaged."]
    for name, finding in found.items():
        lines += [finding, *(f"  {way}" for way in _ways_on(path, name, command))]
    return lines


def repair(path: Path, choice: Choice) -> list[str]:
    lines = []
    try:
        home = Home.open(path)
    except Damaged:
        lines += rebuild_catalog(path.resolve())
        home = Home.open(path)
    lines += mend(home, choice.backup, [_inside(home, name) for name in choice.discard])
    with home.writing():  # So that two repairs can't both replace the ledger.
        ledger = damage_to_ledger(home.ledger_path)
        if choice.spent is not None or choice.trust_ledger:
            if LEDGER not in ledger:
                raise BadInput("The ledger is sound, so it stays as it is.")
            lines += (
                _trust_ledger(home)
                if choice.spent is None
                else _accept_loss(home, choice.spent, choice.spent_delta)
            )
        elif STORED_ANSWERS in ledger:
            with closing(Database(home.ledger_path)) as database, database.writing() as db:
                shelf.weed(db, "", lambda _: False)
            lines.append("Dropped the damaged stored answers.")
    return lines


def _inside(home: Home, name: str) -> str:
    """A file's name in HOME, given that or a path to it."""
    path = Path(name).resolve()
    return path.relative_to(home.path).as_posix() if path.is_relative_to(home.path) else name


def _ways_on(path: Path, name: str, command: str) -> Iterator[str]:
    restore = f"hushql restore BACKUP NEW_HOME --ledger-from {shlex.quote(str(path))}"
    if name == CATALOG:
        yield f"{command} --mend: rebuild it from its copy in HOME. Nothing is lost."
        yield f"{restore}: if that copy is damaged too."
    elif name == STORED_ANSWERS:
        yield f"{command} --mend: drop it. Asking again costs epsilon."
    elif name == LEDGER:
        yield "Put the latest ledger back, if you have it. An older one would hand budget back."
        if not witness.last_mark(path):
            yield f"{command} --trust-ledger: go on with it, if you know that it is the latest."
        yield (
            f"{command} --spent EPSILON: start a new ledger with this much spent. State no less than was. "
            "Analysts need new tokens, and the log is lost."
        )
    elif name.startswith("federated/"):
        yield f"{restore}: rounds and batches since the backup are lost."
    else:
        yield f"{command} --mend: put it back, if it lies elsewhere in HOME. Nothing is lost."
        yield f"{command} --from BACKUP: take it from a backup, and repeat later erasures on it."
        if name.startswith("public/"):
            yield f"hushql ingest HOME {name.split('/')[1]}=FILE --replace: load the table again."
        elif can_discard(name):
            yield f"{command} --discard {shlex.quote(name)}: {_loss_of(name)}"


def _loss_of(name: str) -> str:
    if name.startswith("open/"):
        return "give it up. Answers then say that its time is missing, which shows that it held a row."
    if name.startswith("sealed/"):
        return (
            "give it up for good. Answers that need it then say that its time is missing, or are refused. "
            "Published cells can be bought again."
        )
    return "give it up, and fit again." if name.startswith("weights/") else "make a new key. Nothing is lost."


def _trust_ledger(home: Home) -> list[str]:
    if witness.last_mark(home.path) or not (home.ledger_path.is_file() and home.ledger_path.stat().st_size):
        raise BadInput("The ledger is known to be lost, damaged or out of date.", "Use --spent instead.")
    with home.scratch() as scratch:
        try:
            durable.copy_database(home.ledger_path, scratch / LEDGER)
        except sqlite3.Error as error:
            raise BadInput(f"{LEDGER} is damaged too.", "Use --spent instead.") from error
        if damage := damage_to_ledger(scratch / LEDGER).get(LEDGER):
            raise BadInput(damage, "Use --spent instead.")
    witness.start_marks(home.path, witness.UNMARKED)
    Database(home.ledger_path).close()
    return ["The ledger is in use again, as it stands."]


def _accept_loss(home: Home, epsilon: Decimal, delta: Decimal | None) -> list[str]:
    """No analyst is carried over, as the lost part may have revoked them."""
    budget = home.policy.budget
    limit = Amount(budget.epsilon, budget.delta)
    spent = Amount(epsilon, delta_share(epsilon, limit) if delta is None else delta)
    # It may be more than the budget, which the owner may raise later.
    ample = replace(budget, epsilon=max(limit.epsilon, epsilon), delta=max(limit.delta, spent.delta))
    with home.scratch() as scratch:
        with Ledger(scratch / LEDGER, ample, time=home.time) as ledger:
            ledger.charge(None, Cost(*spent), sql=ACCEPTED_LOSS)
        mark = witness.last_mark(scratch)
        assert mark
        witness.start_marks(home.path, mark)  # First, so that no other ledger passes meanwhile.
        recovery.replace_database(home.path, LEDGER, scratch / LEDGER)
    return [f"Started a new ledger with {spent} spent. Add each analyst again, with what they have left."]
