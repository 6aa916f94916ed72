"""The catalog: what a dataset holds, in SQLite. One transaction on it is what makes a change happen.

It holds no id and no row count. Only `Contents.facts` goes on to planning, and everything in that follows
from the policy, the files' schemas, the owner's commands, the clock and privately chosen bounds.
"""

import hashlib
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from pydantic_core import SchemaSerializer, SchemaValidator

from chunks.store.choices import Choices
from chunks.store.digests import UNKNOWN, UNLESS_DAMAGED, digest_of
from chunks.store.durable import Database, Signature, create_database, means_damage, replace_file, signature
from chunks.store.published_runs import Publication
from chunks.store.schema import schema_of
from chunks.store.witness import CATALOG_COPY
from policy.errors import BadInput, Damaged
from policy.model import Policy
from policy.types import TEXT
from rewriter.facts import Facts, Run, TableFacts

FORMAT = 4
"""Older formats lack only fields that have defaults, so they open as they are. A save raises them."""


UNRECORDED = 0
"""Stands for all the batches that an earlier hushql took, which gave them no ids."""


@dataclass(frozen=True)
class Period:
    """The public days that a batch covers, both ends included."""

    first: date
    last: date

    def __str__(self) -> str:
        return f"{self.first} to {self.last}"

    def within(self, other: "Period") -> bool:
        return other.first <= self.first and self.last <= other.last

    def meets(self, other: "Period") -> bool:
        return self.first <= other.last and other.first <= self.last

    def without(self, other: "Period") -> list["Period"]:
        if not self.meets(other):
            return [self]
        day = timedelta(days=1)
        before = [Period(self.first, other.first - day)] if self.first < other.first else []
        return before + ([Period(other.last + day, self.last)] if other.last < self.last else [])


ALWAYS = Period(date.min, date.max)
"""What a batch covers of a table without time."""


@dataclass(frozen=True)
class SeenFile:
    digest: str
    name: str
    """Kept only where the owner may be asked to send the file again."""
    period: Period | None
    """None for a table without time."""
    batch: int = UNRECORDED
    replaced: tuple[Period, ...] = ()
    """The parts of its period that later batches have taken over."""

    @property
    def held(self) -> list[Period]:
        """The days of which HOME holds its rows, open or sealed."""
        days = [self.period or ALWAYS]
        for gap in self.replaced:
            days = [part for each in days for part in each.without(gap)]
        return days


@dataclass(frozen=True)
class Batch:
    """One ingest command. Its files are those that name it."""

    id: int
    when: datetime
    stated: bool
    """Whether the command gave both ends of its period."""
    replaced: tuple[str, ...] = ()
    """The tables in which it took the place of earlier rows."""


@dataclass
class StoredTable:
    facts: TableFacts
    seen: list[SeenFile] = field(default_factory=list)
    files: dict[str, date | None] = field(default_factory=dict)
    """Parquet files relative to HOME, each with its chunk (None if public)."""
    added: list[str] = field(default_factory=list)
    """The columns that came after its first batch. A file may lack them."""
    units: dict[str, str] = field(default_factory=dict)
    """The currency or unit that stood beside a column's numbers."""


@dataclass(frozen=True)
class StoredRun:
    run: Run
    file: str
    batches: frozenset[int] = frozenset({UNRECORDED})
    """Those whose periods may have given it rows."""
    published: Mapping[str, Publication] = field(default_factory=dict)
    """By rollup."""

    @property
    def files(self) -> list[str]:
        return [self.file, *(each.file for each in self.published.values())]


@dataclass(frozen=True)
class ModelRun:
    """What one seal kept of one model."""

    model: str
    fingerprint: str
    chunks: frozenset[date]
    """The run's whole public period, whether or not a chunk held rows."""
    file: str
    noise_std: float | None = None
    """With `noise: seal`, the standard deviation of the noise in each entry of each chunk's matrix."""
    incomplete: frozenset[date] = frozenset()
    """Those of its chunks that had an earlier batch sealed without this model."""
    rest_std: float | None = None
    """Without `noise: seal`, the standard deviation of the noise at rest in each entry."""
    batches: frozenset[int] = frozenset({UNRECORDED})
    has_amounts: bool = False
    """Under a log link, its matrices hold the target itself. Earlier ones hold only its logarithm."""

    @property
    def is_bare(self) -> bool:
        """An earlier hushql stored it without noise or screening, so it may give rows away."""
        return self.noise_std is None and self.rest_std is None


@dataclass(frozen=True)
class SketchRun:
    """What one seal kept of one of the policy's `sketches`: a single flipped sketch of all its chunks."""

    sketch: str
    table: str
    counts: str
    """Its column and its filter."""
    chunks: frozenset[date]
    file: str = ""
    batches: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Receipt:
    """What one seal erased of one table, and what it kept."""

    when: datetime
    table: str
    chunks: tuple[date, ...]
    rollups: tuple[str, ...]
    models: tuple[str, ...] = ()


@dataclass(frozen=True)
class Removal:
    """What a replacement or an undo took out of a private table. It follows from public periods."""

    when: datetime
    table: str
    batches: tuple[int, ...]
    chunks: tuple[date, ...]
    replaced: bool


@dataclass(frozen=True)
class Seal:
    when: datetime
    epsilon: Decimal
    delta: Decimal
    receipts: tuple[Receipt, ...]
    capped: tuple[Decimal, Decimal] | None = None
    """The epsilon and delta of that which `seal.lifetime_epsilon` caps. An earlier hushql knew no cap."""


@dataclass(frozen=True)
class IdStyle:
    """How all-digit ids have been written so far, in digits. 0 stands for none seen."""

    shortest: int = 0
    zero_padded: int = 0


@dataclass(frozen=True)
class Erasure:
    """The tombstone of an erased person."""

    mark: int
    """A keyed hash of their id."""
    when: datetime
    through: date
    """Later batches leave out their rows up to this day."""
    in_doubt: bool = field(default=False, compare=False)
    """The clock was doubted, so it may have been made later than `when`."""


@dataclass(frozen=True)
class Change:
    """A command that may have changed rows. What was measured of its period before then has expired."""

    table: str | None = None
    """None stands for all."""
    period: Period = ALWAYS
    """The first days of the chunks. It is the command's, and never follows from the rows."""
    version: int = 0

    def covers(self, other: "Change") -> bool:
        return self.table in (None, other.table) and other.period.within(self.period)


@dataclass
class Contents:
    policy_text: str
    version: int = 0
    id_style: IdStyle = field(default_factory=IdStyle)
    tables: dict[str, StoredTable] = field(default_factory=dict)
    """The tables that have had a batch."""
    batches: list[Batch] = field(default_factory=list)
    """Those of which something is still held, oldest first."""
    removals: list[Removal] = field(default_factory=list)
    last_batch: int = 0
    last_run: int = 0
    """The highest ids given so far. None is given twice."""
    runs: list[StoredRun] = field(default_factory=list)
    seals: list[Seal] = field(default_factory=list)
    choices: Choices = field(default_factory=Choices)
    model_runs: list[ModelRun] = field(default_factory=list)
    sketch_runs: list[SketchRun] = field(default_factory=list)
    unions: dict[str, str] = field(default_factory=dict)
    """By rollup, the file of its `rest_cells.Union`s."""
    erasures: list[Erasure] = field(default_factory=list)
    returned: set[int] = field(default_factory=set)
    """The marks of erased people whose rows the tables without time take again."""
    reached: date = date.min
    """The last day that a batch has covered of a time range without an end."""
    weights: list[str] = field(default_factory=list)
    """The files of fits and drift checks, oldest first."""
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of `files`, and of the keys from the first commit on."""
    retired: list[str] = field(default_factory=list)
    """The files that the last change gave up."""
    owed: dict[str, list[int]] = field(default_factory=dict)
    """By open file, the hashes of the people who were erased while it was damaged."""
    changes: list[Change] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    """A random token for each save, which tells an earlier catalog and a foreign one from a later one."""

    def __post_init__(self) -> None:
        self.last_run = max([self.last_run, *(each.run.id for each in self.runs)])

    def files(self) -> set[str]:
        sealed = {file for run in self.runs for file in run.files}
        sealed |= {run.file for run in self.model_runs} | {*self.unions.values()}
        sealed |= {run.file for run in self.sketch_runs}
        return sealed.union(self.weights, *(table.files for table in self.tables.values()))

    def files_of(self, table: str) -> list[str]:
        """The table's rows, runs and unions."""
        runs = [each for each in self.runs if each.run.table == table]
        unions = {self.unions[name] for each in runs for name in each.run.rest if name in self.unions}
        rows = self.tables[table].files if table in self.tables else ()
        return [*rows, *(file for each in runs for file in each.files), *unions]

    def publications(self) -> dict[str, dict[int, Publication]]:
        """By rollup and run."""
        found: dict[str, dict[int, Publication]] = {}
        for stored in self.runs:
            for rollup, publication in stored.published.items():
                found.setdefault(rollup, {})[stored.run.id] = publication
        return found

    def expected(self, names: Iterable[str]) -> dict[str, str]:
        """The digests that these files must have to be used. One that is owed an erasure can't have it."""
        return {
            name: "" if name in self.owed else self.digests[name] for name in names if name in self.digests
        }

    def facts(self, policy: Policy, today: date) -> Facts:
        tables = {
            name: self.tables[name].facts if name in self.tables else _declared_facts(policy, name)
            for name in policy.tables
        }
        runs = tuple(stored.run for stored in self.runs)
        return Facts(policy, tables, runs, max(today, self.reached), self.version)


def _declared_facts(policy: Policy, name: str) -> TableFacts:
    table = policy.tables[name]
    columns = {column: declared.type for column, declared in table.columns.items()}
    if table.unit is not None:
        columns.setdefault(table.unit if isinstance(table.unit, str) else table.unit.via, TEXT)
    return TableFacts(columns)


_SCHEMA = schema_of(Contents)
_READER = SchemaValidator(_SCHEMA)
_DIGEST = b',"digest":"'


class StaleCatalog(Damaged):
    """The catalog is intact, but its witness has seen a later or another one."""

    def __init__(self, contents: Contents, witnessed: Contents) -> None:
        is_earlier = set(contents.history) < set(witnessed.history)
        what = "an older copy was put in its place" if is_earlier else "it is another dataset's"
        super().__init__(f"catalog.sqlite is damaged: {what}.")
        self.earlier = contents if is_earlier else None


class Catalog:
    """Loads and saves a dataset's `Contents`, and keeps a copy as its witness. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._database, self._copy = Database(path), path.parent / CATALOG_COPY
        self.read_only = self._database.read_only
        self._verified: Signature | None = None
        with self._read_errors():
            found = self._database.migrate()
        if found > FORMAT:
            raise BadInput(
                f"{path} is in format {found}, and this hushql reads up to format {FORMAT}.",
                f"Upgrade hushql. Nothing was changed. {UNLESS_DAMAGED}",
            )

    @staticmethod
    def create(path: Path, contents: Contents) -> None:
        """Writes a new catalog as one file, which may then be renamed."""
        create_database(path)
        with closing(Database(path)) as database:
            database.write("CREATE TABLE catalog (version INTEGER NOT NULL, contents TEXT NOT NULL)")
            database.write("INSERT INTO catalog VALUES (?, ?)", contents.version, _next_document(contents))
            database.write(f"PRAGMA user_version = {FORMAT}")
            database.rows("PRAGMA journal_mode = WAL")  # Last, so that nothing is left in a side file.

    def close(self) -> None:
        self._database.close()

    def version(self) -> int:
        if not self._verified or signature(self._database.path) != self._verified:
            return self.load().version
        with self._read_errors(self._verified):
            ((version,),) = self._database.read("SELECT version FROM catalog")
            return int(version)

    def load(self) -> Contents:
        now, copy = signature(self._database.path), _bytes_of(self._copy)  # First, or it could be ahead.
        version, document = self._row()
        with self._read_errors():
            contents = _parse(document)
            if version != contents.version or (now != self._verified and not self._database.is_sound()):
                raise ValueError
        witnessed = None if copy == document else witnessed_contents(self._copy.parent.parent, copy)
        if witnessed and not _follows(contents, witnessed):
            raise StaleCatalog(contents, witnessed)
        self._verified = now
        return contents

    def save(self, contents: Contents) -> None:
        with self._database.writing() as db:
            db.execute(
                "UPDATE catalog SET version = ?, contents = ?", (contents.version, _next_document(contents))
            )
            db.execute(f"PRAGMA user_version = {FORMAT}")
        self.update_copy()

    def update_copy(self) -> None:
        """Call as the one writer, after `load` or `save`. If the disk is full, a later call will do it."""
        with suppress(OSError):
            replace_file(self._copy, self._row()[1])

    def is_copied(self) -> bool:
        return _bytes_of(self._copy) == self._row()[1]

    def _row(self) -> tuple[int, bytes]:
        with self._read_errors():
            ((version, document),) = self._database.rows(
                "SELECT version, CAST(contents AS BLOB) FROM catalog"
            )
            return version, document or b""

    @contextmanager
    def _read_errors(self, found: Signature | None = None) -> Iterator[None]:
        path = self._database.path
        try:
            if (
                not (found := found or signature(path)) or not found[1]
            ):  # SQLite would drop an empty file's WAL.
                raise Damaged(f"Cannot read {path.name}: it is missing or damaged.")
            yield
        except (sqlite3.Error, ValueError, TypeError) as error:
            if isinstance(error, sqlite3.Error) and not means_damage(error):
                raise BadInput(
                    f"Cannot read {path.name}: {error}.",
                    "Check the disk's free space and the folder's permissions.",
                ) from error
            raise Damaged(f"Cannot read {path.name}: it is damaged.") from error


def witnessed_contents(home: Path, copy: bytes | None = None) -> Contents | None:
    """What the catalog's copy holds, unless it is damaged, or none of this HOME's keys is its own."""
    try:
        contents = _parse(_bytes_of(home / CATALOG_COPY) if copy is None else copy)
    except ValueError:
        return None
    keys = [
        digest_of(home / name) == own for name, own in contents.digests.items() if name.startswith("keys/")
    ]
    return contents if contents.history and any(keys or [True]) else None


def _follows(contents: Contents, witnessed: Contents) -> bool:
    """An earlier hushql kept no history, and a wrong catalog of its may have been the first to be opened."""
    if contents.history:
        return witnessed.history[-1] in contents.history
    was_wrong = UNKNOWN in witnessed.digests.values()
    return (
        (contents.version > witnessed.version or (was_wrong and contents.version == witnessed.version))
        and not contents.files().isdisjoint(witnessed.files())
        and all(seal in contents.seals for seal in witnessed.seals)
        and not witnessed.erasures
    )


def _bytes_of(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _next_document(contents: Contents) -> str:
    contents.history.append(secrets.token_hex(6))
    return _signed(SchemaSerializer(_SCHEMA).to_json(contents)[:-1]).decode()


def _signed(body: bytes) -> bytes:
    """Closes a JSON object with one more field: the digest of all before it."""
    return b'%s%s%s"}' % (body, _DIGEST, hashlib.sha256(body).hexdigest().encode())


def _parse(document: bytes) -> Contents:
    """An earlier hushql wrote neither a history nor a digest."""
    contents: Contents = _READER.validate_json(document)
    signed = contents.history or document[-66 - len(_DIGEST) :].startswith(_DIGEST)
    if signed and _signed(document.rpartition(_DIGEST)[0]) != document:
        raise ValueError
    return contents
