"""The ledger's SQLite file: its tables, their migrations, and its errors."""

import fcntl
import secrets
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from chunks.store import durable, witness
from chunks.store.digests import UNLESS_DAMAGED
from chunks.store.home import CATALOG
from chunks.store.locks import flock
from gateway.ledger import sums
from policy.errors import BadInput, Damaged, HushqlError

# Amounts are decimal text, because SQLite's numbers are binary floats.
_FORMAT_1 = (
    "CREATE TABLE rule (accounting TEXT NOT NULL, renew TEXT NOT NULL)",
    """CREATE TABLE analysts (name TEXT PRIMARY KEY, epsilon TEXT NOT NULL, delta TEXT NOT NULL,
        token_hash BLOB NOT NULL UNIQUE, scram TEXT NOT NULL, added TEXT NOT NULL, expires TEXT,
        revoked TEXT)""",
    """CREATE TABLE totals (account TEXT PRIMARY KEY, period TEXT NOT NULL, epsilon TEXT NOT NULL,
        delta TEXT NOT NULL, rho TEXT NOT NULL, rho_delta TEXT NOT NULL, pure INTEGER NOT NULL,
        zcdp INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE entries (id INTEGER PRIMARY KEY, time TEXT NOT NULL, caller TEXT NOT NULL,
        epsilon TEXT NOT NULL, delta TEXT NOT NULL, rho TEXT NOT NULL, rho_delta TEXT NOT NULL,
        sql TEXT NOT NULL)""",
    "CREATE INDEX entries_by_caller ON entries (caller)",
    "CREATE TABLE shelves (shelf TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID",
    """CREATE TABLE shelved (id INTEGER PRIMARY KEY, shelf TEXT NOT NULL, key BLOB NOT NULL,
        size INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (shelf, key))""",
    "CREATE INDEX shelved_by_age ON shelved (shelf)",
)
_FORMAT_2 = (
    """CREATE TABLE running (entry INTEGER PRIMARY KEY, caller TEXT NOT NULL, time TEXT NOT NULL,
        lock TEXT NOT NULL)""",
    """CREATE TABLE failures (entry INTEGER PRIMARY KEY, caller TEXT NOT NULL, time TEXT NOT NULL,
        cause TEXT NOT NULL, lifted INTEGER NOT NULL)""",
    "CREATE INDEX failures_by_caller ON failures (caller, time)",
)
_FORMAT_3 = (
    "CREATE TABLE erasures (mark INTEGER, time TEXT, through TEXT, PRIMARY KEY (mark, time, through))",
    "CREATE TABLE outlines (entry INTEGER PRIMARY KEY, outline TEXT NOT NULL)",
    "CREATE TABLE defaults (name TEXT PRIMARY KEY, max_cost TEXT, error TEXT)",
    "CREATE TABLE savings (caller TEXT PRIMARY KEY, answers INTEGER NOT NULL, epsilon REAL NOT NULL)",
)
_FORMATS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
"""What each format adds to the one before."""
FORMAT_VERSION = len(_FORMATS)


Write = Callable[[sqlite3.Connection], object]
_pending: ContextVar[tuple["Database", list[Write]] | None] = ContextVar("pending", default=None)


class LedgerUnavailable(HushqlError):
    code = "unavailable"
    http_status = 503


class LedgerDamaged(Damaged, LedgerUnavailable):
    def __init__(self, what: str) -> None:
        super().__init__(f"The ledger can't be used, as it is damaged: {what}.")


class Database(durable.Database):
    """Opens the ledger's file, and creates or migrates it if need be.

    Each write that waits for the disk leaves a random mark in the file, and then in its witness. A ledger
    without the witness's mark has lost a charge or a revocation, or is another's, and is not used.
    """

    # A checkpoint touches the file, so every connection is then made and verified anew.
    pragmas = ("journal_mode = WAL", "wal_autocheckpoint = 4000")
    busy_seconds = 30
    usable_after_close = True  # A query that is still running must be able to record how it ended.

    _fixed: witness.Mark | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._ready, self._folder = False, path.parent
        try:
            self._find_witness()
            if (mark := self._witnessed()) == witness.NO_LEDGER and not self.read_only:
                durable.create_database(path)
        except OSError as error:
            raise BadInput(f"Can't create the ledger {path}: {error.strerror}.") from error
        if (version := self.migrate(_FORMATS)) != FORMAT_VERSION:
            self.close()
            raise BadInput(
                f"The ledger {path} has format {version}; this hushql reads format {FORMAT_VERSION}.",
                f"Upgrade hushql. {UNLESS_DAMAGED}",
            )
        if mark <= witness.UNMARKED:
            with self._migration() as db:
                db.execute(
                    "CREATE TABLE IF NOT EXISTS marks (id INTEGER PRIMARY KEY, token INTEGER NOT NULL)"
                )
                sums.start(db)
        self._ready, self._signature = True, None  # Connections from here on are verified.
        if mark <= witness.UNMARKED and not self.read_only:
            with self.writing():
                pass

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        if not (durable and self._ready) or self.read_only:
            with super().writing(durable=durable) as db:
                yield db
            return
        with self._take_turn(durable) as db:
            self._require_mark(db)
            with witness.marking(self._folder) as record:
                with super().writing() as db:
                    yield db
                    token = secrets.randbits(63)
                    number = db.execute("INSERT INTO marks VALUES (NULL, ?)", (token,)).lastrowid
                record((number or 0, token))

    def keep(self, write: Write) -> None:
        """A write that a power cut may undo. Inside `together`, it waits for the block's end."""
        if (pending := _pending.get()) and pending[0] is self:
            pending[1].append(write)
        else:
            with self.writing(durable=False) as db:
                write(db)

    @contextmanager
    def together(self, *, rehearsing: bool = False) -> Iterator[None]:
        """One transaction for all that is kept inside. A full disk must not withhold what was paid for.

        A rehearsal keeps nothing.
        """
        writes: list[Write] = []
        before = _pending.set((self, writes))
        try:
            yield
        finally:
            _pending.reset(before)
            if writes and not rehearsing:
                with suppress(LedgerUnavailable), self.writing(durable=False) as db:
                    for write in writes:
                        write(db)

    def verify(self) -> None:
        """Reads the whole file, where opening it reads only what budgets and tokens rest on."""
        with self.reading() as db:
            if not (self.is_sound() and sums.hold(db, whole=True)):
                raise LedgerDamaged(f"{self.path.name} is not as it was written")

    def scrub(self) -> None:
        """Rewrites the file and empties its WAL, as both keep the bytes of what was deleted."""
        self.rows("VACUUM")
        if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise LedgerUnavailable("Another process keeps reading the ledger.", "Stop it, and try again.")

    def _find_witness(self) -> None:
        """A HOME has one from its start, or from when it was first opened for writing. Others get one now."""
        folder = self.path.parent
        first = witness.UNMARKED if self.path.exists() else witness.NO_LEDGER
        is_kept = (folder / witness.CHARGES).parent.exists()
        if self.read_only:  # Its copy in memory will not follow the witness.
            self._fixed = witness.last_mark(folder) if is_kept else first
        elif not (folder / CATALOG).exists():
            (own := (folder / witness.CHARGES).parent).mkdir(mode=0o700, exist_ok=True)
            with flock(own, fcntl.LOCK_EX):
                if not (folder / witness.CHARGES).exists():
                    witness.start_marks(folder, witness.NO_LEDGER)

    def _witnessed(self) -> witness.Mark:
        if not (mark := self._fixed or witness.last_mark(self._folder)):
            raise LedgerDamaged(f"{witness.CHARGES}, which vouches for {self.path.name}, can't be read")
        return mark

    def _require_mark(self, db: sqlite3.Connection) -> None:
        number, token = mark = self._witnessed()  # Read first, or it could be ahead.
        found = db.execute("SELECT token FROM marks WHERE id = ?", (number,)).fetchall()
        if mark > witness.UNMARKED and found != [(token,)]:
            raise LedgerDamaged(
                f"{self.path.name} lacks its latest changes, or it or {witness.CHARGES} is another dataset's"
            )

    def _open(self) -> sqlite3.Connection:
        is_new, found = self._witnessed() == witness.NO_LEDGER, durable.signature(self.path)
        if not (is_new or (found and found[1])):
            raise LedgerDamaged(f"{self.path.name} is missing or empty")
        with ExitStack() as undo:
            db = undo.enter_context(closing(super()._open()))
            if self._ready:
                self._require_mark(db)
                with db:
                    db.execute("BEGIN")
                    if not sums.hold(db, whole=False):
                        raise LedgerDamaged(f"{self.path.name} is not as it was written")
                sums.follow(db)
            undo.pop_all()
        return db

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:  # SQLite quotes a damaged schema in its error.
            raise LedgerDamaged(f"{self.path.name} is not as it was written") from error
        except (sqlite3.Error, OSError) as error:
            if isinstance(error, sqlite3.Error) and durable.means_damage(error):
                cause = error if hasattr(error, "sqlite_errorcode") else "bad text"  # Python's quotes a row.
                raise LedgerDamaged(f"{self.path.name} gives the error {str(cause)!r}") from error
            raise LedgerUnavailable(
                f"The ledger can't be used: {getattr(error, 'strerror', None) or error}.",
                f"The owner should check the disk, and the permissions of {self.path.name}.",
            ) from error
