"""HOME: the folder that holds one dataset. docs/developers/formats.md describes its layout.

Opening one imports neither the planner nor DuckDB, so that commands which need no more start quickly.
"""

import fcntl
import hmac
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

from chunks.store import recovery, witness
from chunks.store.catalog import Batch, Catalog, Change, Contents, ModelRun, StaleCatalog, witnessed_contents
from chunks.store.clock import Reading, Timekeeper, patience_under
from chunks.store.digests import UNKNOWN, Digests, damage_to
from chunks.store.durable import Signature, move, signature, sync, write_file
from chunks.store.locks import Locks, flock
from chunks.store.migration import add_layouts, is_whole
from chunks.store.published_runs import Publication
from chunks.store.retention import check_parents_outlast_children
from chunks.store.traces import newest_trace
from policy.calendar import wall_time
from policy.errors import BadInput, Refused
from policy.load import parse_policy
from policy.model import Policy
from rewriter.facts import Facts

Clock = Callable[[], datetime]

CATALOG = "catalog.sqlite"
LEDGER = "ledger.sqlite"
POLICY = "policy.yaml"
KEYS = ("person", "sketch", "pick")
KEY_BYTES = 16


def _days(policy: Policy, time: Reading) -> tuple[date, dict[str, date]]:
    """`Facts.today` and `Facts.current_dates`."""
    return policy.day_at(time.now), {zone: wall_time(time.latest, zone).date() for zone in policy.zones}


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Snapshot:
    facts: Facts
    row_files: Mapping[str, tuple[Path, ...]]
    """Each table's files of open rows, if any. Which files exist is private."""
    run_files: Mapping[int, Path]
    model_runs: tuple[ModelRun, ...] = ()
    union_files: Mapping[str, Path] = field(default_factory=dict)
    days: tuple[date, dict[str, date]] | None = None
    """The day on which it was taken, as believed and at the latest."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """What each file must hold to be used."""
    table_digests: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The same by table, for its rows, runs and unions."""
    published: Mapping[str, Mapping[int, Publication]] = field(default_factory=dict)
    """By rollup and run."""
    changes: tuple[Change, ...] = ()
    batches: tuple[Batch, ...] = ()
    erasures: int = 0


_snapshots_held: dict[tuple[int, Path], Snapshot] = {}
"""The snapshot that each thread holds of each HOME, so that a nested read sees what the outer one does."""


class Home:
    """An open dataset folder. Threads may share it, and any number of processes may open the same one."""

    def __init__(self, path: Path, clock: Clock) -> None:
        self.path = path
        self.ledger_path = path / LEDGER
        self.clock = clock
        self.time = Timekeeper(
            path,
            lambda: self.clock(),
            lambda: patience_under(self.policy),
            lambda: newest_trace(self.policy, self.contents(), self.ledger_path, self.clock()),
        )
        """Ask this for the time, since `clock` may be wrong."""
        self._locks = Locks(path / "locks")
        self._catalog = Catalog(path / CATALOG)
        self.read_only = self.time.rehearsing = self._catalog.read_only
        self.digests = Digests(path)
        self._latest: tuple[tuple[int, Signature | None], Contents] | None = None
        self._applied: tuple[int, Policy] | None = None
        _ = self.policy  # A damaged catalog shows now, and not at first use.
        self._snapshot: Snapshot | None = None

    @classmethod
    def create(cls, path: Path | str, policy_text: str, *, clock: Clock = utc_now) -> "Home":
        check_policy(parse_policy(policy_text))
        folder = Path(path).resolve()
        try:
            _lay_out(folder, policy_text)
        except (OSError, sqlite3.Error) as error:
            raise BadInput(
                f"Cannot create a dataset in {path}: {_cause(error)}.",
                "Choose a folder that you may write to.",
            ) from error
        home = cls(folder, clock)
        home.time.trust()
        return home

    @classmethod
    def open(cls, path: Path | str, *, clock: Clock = utc_now) -> "Home":
        folder = Path(path).resolve()
        try:
            if not ((folder / CATALOG).is_file() or (folder / witness.CATALOG_COPY).is_file()):
                raise BadInput(
                    f"{path} holds no hushql dataset.", "Create one with: hushql init HOME --policy FILE"
                )
            home = cls(folder, clock)
            if home.read_only:
                return home
            # A backup may have dropped the empty files and folders.
            home._locks.create(home._catalog.version())
            (folder / "tmp").mkdir(mode=0o700, exist_ok=True)
            with home._locks.writer(wait=not home.latest().history) as idle:
                if idle:  # Otherwise the writer at work has done it.
                    home._recover()
        except StaleCatalog as stale:
            with suppress(OSError), Locks(folder / "locks").writer(wait=False) as idle:
                for name in recovery.strays(folder, stale.earlier) if idle and stale.earlier else ():
                    recovery.set_aside(folder, name)
            raise
        except (OSError, sqlite3.Error) as error:
            raise BadInput(f"Cannot open {path}: {_cause(error)}.", "Check its permissions.") from error
        return home

    @property
    def policy(self) -> Policy:
        """The applied policy. Another process may apply a new one at any time outside `writing`."""
        applied = self._applied
        if applied is None or applied[0] != self._catalog.version():
            return self._policy_in(self.latest())
        return applied[1]

    def _policy_in(self, contents: Contents) -> Policy:
        applied = self._applied
        if applied is None or applied[0] != contents.version:
            applied = self._applied = (contents.version, parse_policy(contents.policy_text))
        return applied[1]

    def has_unapplied_edits(self) -> bool:
        """Whether the owner's copy means something other than the applied policy. Comments don't count."""
        try:
            return parse_policy((self.path / POLICY).read_text(encoding="utf-8-sig")) != self.policy
        except FileNotFoundError:
            return False
        except (BadInput, UnicodeDecodeError):
            return True

    def contents(self) -> Contents:
        """Loads a copy of the catalog. It is for the data's owner, and not for analysts."""
        return self._catalog.load()

    def latest(self) -> Contents:
        """`contents`, loaded only after a change. It is shared, so leave it as it is."""
        latest, copy = self._latest, signature(self.path / witness.CATALOG_COPY)
        if latest is None or latest[0] != (self._catalog.version(), copy):
            contents = self._catalog.load()
            latest = self._latest = (contents.version, copy), contents
        return latest[1]

    def damaged(self, names: Iterable[str]) -> list[str]:
        contents = self.latest()
        if not contents.history:  # It is read-only, and an earlier hushql wrote it.
            return [name for name in names if not is_whole(self.path / name, KEY_BYTES)]
        return self.digests.damaged(contents.expected(names))

    def files(self, names: Iterable[str]) -> list[Path]:
        """The paths of stored files, once they are known to be sound."""
        if damaged := self.damaged(names := list(names)):
            raise damage_to(damaged)
        return [self.path / name for name in names]

    def file(self, name: str) -> Path:
        return self.files([name])[0]

    def today(self) -> date:
        return self.policy.day_at(self.time.read().now)

    def key(self, name: str) -> bytes:
        """One of KEYS, or with `name/purpose` a key that is derived from it."""
        name, _, purpose = name.partition("/")
        with suppress(OSError):
            key = self.file(f"keys/{name}").read_bytes()
            if len(key) == KEY_BYTES:
                return hmac.digest(key, purpose.encode(), "sha256")[:KEY_BYTES] if purpose else key
        # A fresh key would silently make every known person a new one.
        raise damage_to([f"keys/{name}"])

    def seal_costs(self) -> list[tuple[datetime, Decimal, Decimal]]:
        return [(seal.when, seal.epsilon, seal.delta) for seal in self._catalog.load().seals]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder, wiped after use. Its lock tells recovery that its process is alive."""
        self._require_writable()
        folder = self.path / "tmp" / secrets.token_hex(8)
        with ExitStack() as held:
            with flock(folder.parent, fcntl.LOCK_SH):  # Keeps recovery out until the folder is locked.
                folder.mkdir(mode=0o700)
                held.enter_context(flock(folder, fcntl.LOCK_EX))
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """The dataset as it stands. Its files stay until the block ends."""
        reader = threading.get_ident(), self.path
        if reader in _snapshots_held:
            yield _snapshots_held[reader]
            return
        while True:
            snapshot, time = self._snapshot, self.time.read()
            current = snapshot and (self._catalog.version(), _days(snapshot.facts.policy, time))
            if snapshot is None or (snapshot.facts.version, snapshot.days) != current:
                snapshot = self._snapshot = self._take_snapshot(time)
            with nullcontext() if self.read_only else self._locks.reader(snapshot.facts.version):
                if self._catalog.version() != snapshot.facts.version:
                    continue  # A commit came in between, and may not have seen our lock.
                _snapshots_held[reader] = snapshot
                try:
                    yield snapshot
                finally:
                    del _snapshots_held[reader]
                return

    @contextmanager
    def writing(self) -> Iterator[Contents]:
        """Become the one writer. Changes to the yielded contents are lost unless they are committed."""
        import duckdb

        self._require_writable()
        try:
            with self._locks.writer():
                self._recover()
                try:
                    yield self._catalog.load()
                finally:
                    contents = self._tidy()
                    recovery.expire(self.path, contents, self._policy_in(contents))
        except (OSError, sqlite3.Error, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise Refused(
                f"Cannot update {self.path}: {_cause(error)}.",
                "Check free disk space, memory and permissions, then run the command again. "
                "It takes effect wholly or not at all.",
            ) from error

    @contextmanager
    def unchanging(self) -> Iterator[Contents]:
        """Keeps writers out, and needs no right to write."""
        with self._locks.writer() if (self.path / "locks" / "writer").exists() else nullcontext():
            yield self._catalog.load()

    def adopt(self, written: Path, folder: str, stem: str = "") -> str:
        """Move a finished file from scratch into a data folder, durably. Returns its name for the catalog."""
        name = f"{folder}/{stem or secrets.token_hex(8)}{written.suffix}"
        written.chmod(0o600)
        sync(written)
        recovery.note_uncommitted(self.path, name)
        move(written, self.path / name)
        return name

    def save(self, contents: Contents) -> None:
        """Saves the catalog inside `writing`, under the same version: for a change that alters no answer."""
        # Until the first commit nothing depends on the keys.
        names = contents.files().union(f"keys/{name}" for name in KEYS if contents.version)
        known, is_migrated = contents.digests, not contents.history
        contents.retired = sorted(known.keys() - names)
        contents.owed = {name: people for name, people in contents.owed.items() if name in names}
        contents.digests = {}
        for name in sorted(names):
            found = known.get(name) or self.digests.of(name)
            if name not in known and (is_migrated or name.startswith("keys/")):
                found = found if is_whole(self.path / name, KEY_BYTES) else UNKNOWN
            if not found:
                raise OSError(f"{name} can't be read")
            contents.digests[name] = found
        self._catalog.save(contents)
        self._latest = None

    def commit(self, contents: Contents, changes: Iterable[Change] | None = None) -> None:
        """Saves the catalog, inside `writing`. Returns once the readers of older versions are done.

        Without `changes`, anything may have changed.
        """
        if (threading.get_ident(), self.path) in _snapshots_held:
            raise RuntimeError("A thread cannot change a dataset while it holds a snapshot of it.")
        self.time.record()
        contents.version += 1
        for change in [Change()] if changes is None else changes:
            earlier = [each for each in contents.changes if not change.covers(each)]
            contents.changes = [*earlier, replace(change, version=contents.version)]
        self.save(contents)
        self._locks.wait_for_readers(before=contents.version)
        with suppress(OSError):  # It is committed by now, and a reader can make its own file.
            self._locks.create(contents.version)
        self._tidy()
        with suppress(OSError):
            self._locks.wait_for_followers(before=contents.version)

    def following(self, version: int) -> AbstractContextManager[object]:
        """Makes the next commit wait, for a few seconds at most, until the block ends."""
        return nullcontext() if self.read_only else self._locks.follower(version)

    def _require_writable(self) -> None:
        if self.read_only:
            raise Refused("Cannot update HOME or work in it: it is read-only.", "Check its permissions.")

    def _take_snapshot(self, time: Reading) -> Snapshot:
        contents = self._catalog.load()
        if self._snapshot and self._snapshot.facts.version != contents.version:
            self.digests.forget("open/")  # See `querying/soundness.py`.
        policy = self._policy_in(contents)
        today, current_dates = days = _days(policy, time)
        add_layouts(contents, policy, today)  # In case a writer kept `open` from storing them.
        row_files: dict[str, tuple[Path, ...]] = dict.fromkeys(policy.tables, ())
        for name, table in contents.tables.items():
            row_files[name] = tuple(self.path / file for file in table.files)
        run_files = {stored.run.id: self.path / stored.file for stored in contents.runs}
        unions = {rollup: self.path / file for rollup, file in contents.unions.items()}
        facts = replace(contents.facts(policy, today), current_dates=current_dates)
        return Snapshot(
            facts,
            row_files,
            run_files,
            tuple(contents.model_runs),
            unions,
            days,
            contents.expected(contents.digests),
            {table: contents.expected(contents.files_of(table)) for table in policy.tables},
            published=contents.publications(),
            changes=tuple(contents.changes),
            batches=tuple(contents.batches),
            erasures=len(contents.erasures),
        )

    def _recover(self) -> None:
        if not self.latest().history:  # An earlier hushql wrote it, and kept no digests.
            contents = self._catalog.load()
            for name in contents.files():  # Another catalog may have been opened first.
                held = self.path / recovery.QUARANTINE / name
                if held.exists() and not (self.path / name).exists():
                    move(held, self.path / name)
            fits = sorted(self.path.glob("weights/*/[0-9]*.json"))
            contents.weights = [file.relative_to(self.path).as_posix() for file in fits]
            if not witness.last_mark(self.path):
                had_ledger = fits or any(self.path.glob(f"{LEDGER}*"))  # A fit was paid for.
                witness.start_marks(self.path, witness.UNMARKED if had_ledger else witness.NO_LEDGER)
            self.save(contents)
        if not self._catalog.is_copied():
            if not witnessed_contents(self.path):  # It may be some other file, under the wrong name.
                recovery.set_aside(self.path, witness.CATALOG_COPY)
            self._catalog.update_copy()
        contents = self._tidy()
        if add_layouts(contents, self._policy_in(contents), self.today()):
            self.save(contents)
        with flock(self.path / "tmp", fcntl.LOCK_EX):
            for folder in (self.path / "tmp").iterdir():
                with suppress(FileNotFoundError), flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as abandoned:
                    if abandoned:
                        shutil.rmtree(folder, ignore_errors=True)

    def _tidy(self) -> Contents:
        contents = self._catalog.load()
        recovery.tidy(self.path, contents, partial(self._locks.wait_for_readers, before=contents.version))
        return contents


def check_policy(policy: Policy) -> None:
    from rewriter.models import check_models
    from rewriter.rollups import check_rollups
    from rewriter.shared_sketches import check_sketches

    check_rollups(policy)
    check_models(Contents("").facts(policy, date.today()))
    check_sketches(Contents("").facts(policy, date.today()))
    check_parents_outlast_children(policy)


def _lay_out(folder: Path, policy_text: str) -> None:
    """Makes a new dataset's folders, keys and catalog. The catalog comes last, so it marks a whole one."""
    with ExitStack() as undo:
        for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
            missing.mkdir()
            undo.callback(_remove_if_empty, missing)
        with flock(folder, fcntl.LOCK_EX), ExitStack() as undo_inside:
            check_vacant(folder, policy_text)
            for name in (*recovery.DATA_FOLDERS, "keys", "locks", "tmp", "witness"):
                (folder / name).mkdir(mode=0o700)
                undo_inside.callback(shutil.rmtree, folder / name, ignore_errors=True)
            Locks(folder / "locks").create(version=0)
            for name in KEYS:
                write_file(folder / "keys" / name, secrets.token_bytes(KEY_BYTES), exist_ok=False)
            sync(folder / "keys")
            witness.start_marks(folder, witness.NO_LEDGER)
            if not (folder / POLICY).exists():
                undo_inside.callback((folder / POLICY).unlink, missing_ok=True)
                write_file(folder / POLICY, policy_text.encode(), exist_ok=False)
            Catalog.create(folder / "tmp" / CATALOG, Contents(policy_text))
            (folder / POLICY).chmod(0o600)
            folder.chmod(0o700)
            (folder / "tmp" / CATALOG).rename(folder / CATALOG)
            undo_inside.pop_all()
        undo.pop_all()
    sync(folder)
    with Locks(folder / "locks").writer(), closing(Catalog(folder / CATALOG)) as catalog:
        catalog.update_copy()


def check_vacant(folder: Path, policy_text: str) -> None:
    """Refuses a folder that holds anything but this policy, since recovery moves files under HOME."""
    if (folder / CATALOG).exists():
        raise BadInput(f"{folder} already holds a dataset.", "Choose another folder for a new one.")
    for entry in folder.iterdir():
        is_this_policy = entry.name == POLICY and (
            entry.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            == policy_text.lstrip("\ufeff").splitlines()
        )
        if not is_this_policy and entry.name != "lost+found":
            raise BadInput(f"{folder} is not empty.", "Choose a new or empty folder for the dataset.")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).partition("\n")[0].rstrip(".")
