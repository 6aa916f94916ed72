"""The rows that one command can see: those stored, those of its batch, and those sent again as support."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from chunks.bounding.row_engine import DuckRows, RowEngine
from chunks.store.catalog import Change, Contents, Erasure, Period, SeenFile
from chunks.store.clock import Reading
from chunks.store.duck import BATCH_MEMORY, Connection, connect, parquet_scan
from chunks.store.home import Home
from chunks.store.report import Report
from chunks.store.retention import watermark_of
from policy.model import Policy
from policy.types import quote_name, quote_value
from rewriter.plan import BATCH, CHUNK, PERSON

_NAMES_SHOWN = 20


@dataclass
class Workspace:
    home: Home
    policy: Policy
    contents: Contents
    """Changed in place, and committed at the end."""
    db: Connection
    scratch: Path
    time: Reading
    report: Report = field(default_factory=Report)
    batch: int | None = None
    """The id of this command's batch."""
    changes: list[Change] = field(default_factory=list)
    """Where this command adds or removes rows. A seal does neither."""
    new: dict[str, str] = field(default_factory=dict)
    """By table, a view of the batch's rows."""
    batch_chunks: dict[str, frozenset[date]] = field(default_factory=dict)
    """By private table of the batch, the chunks of its public period."""
    support: dict[str, str] = field(default_factory=dict)
    """By table, a view of erased rows that were sent again."""
    unsent: dict[str, list[SeenFile]] = field(default_factory=dict)
    """By table, the earlier files that may have had rows erased and that this command did not bring."""

    engine: RowEngine = field(init=False)
    """Runs the SQL that reads `rows`."""

    def __post_init__(self) -> None:
        self.engine = DuckRows(self.db)
        for name in self.contents.tables:
            self.note_unsent(name)

    def note_change(self, table: str, chunks: Collection[date]) -> None:
        self.changes.append(Change(table, Period(min(chunks), max(chunks))))

    def note_unsent(self, table: str) -> None:
        stored = self.contents.tables[table]
        self.unsent[table] = [seen for seen in stored.seen if seen.held[0].first < stored.facts.watermark]

    @property
    def today(self) -> date:
        """Where a time range without an end ends."""
        return max(self.policy.day_at(self.time.now), self.contents.reached)

    def undated_erasures(self) -> list[Erasure]:
        """Those made during the present doubt of the clock. They may be as late as it shows."""
        time = self.time
        doubtful = [each for each in self.contents.erasures if each.in_doubt and time.doubted]
        # The recorded time stands still during a doubt, unless a server counts it on past a jump.
        return [each for each in doubtful if time.jumped or each.when >= time.now]

    def watermark(self, table: str) -> date:
        return watermark_of(self.policy, self.contents, table)

    def rows(self, table: str, *, support: bool = False) -> str:
        """A subquery of the table's stored and new rows. The table has had a batch, perhaps this one."""
        views = [self.new.get(table), self.support.get(table) if support else None]
        parts = [self.stored(table), *(view for view in views if view)]
        return "(" + " UNION ALL BY NAME ".join(f"SELECT * FROM {part}" for part in parts) + ")"

    def stored(self, table: str, chunks: Collection[date] | None = None) -> str:
        """A subquery of the rows in HOME. Their BATCH is NULL if an earlier hushql took them."""
        stored = self.contents.tables[table]
        return self.rows_in(
            table, [name for name, chunk in stored.files.items() if chunks is None or chunk in chunks]
        )

    def rows_in(self, table: str, files: Collection[str]) -> str:
        types = {column: kind.sql for column, kind in self.contents.tables[table].facts.columns.items()}
        if not self.policy.tables[table].public:
            types |= {PERSON: "BIGINT", CHUNK: "DATE"}
        nulls = ", ".join(f"CAST(NULL AS {kind}) AS {quote_name(column)}" for column, kind in types.items())
        scan = f"UNION ALL BY NAME FROM {parquet_scan(self.home.files(files), by_name=True)}" if files else ""
        return f"(SELECT {nulls}, CAST(NULL AS BIGINT) AS {BATCH} WHERE FALSE {scan})"

    def engine_for(self, table: str) -> RowEngine:
        return DuckRows(self.db) if self.policy.tables[table].public else self.engine

    def rewrite(self, table: str, chunk: date | None, select: str = "*", where: str = "TRUE") -> None:
        """Writes an open chunk, or a public table, anew from its own rows."""
        stored = self.contents.tables[table]
        old = [name for name, held in stored.files.items() if held == chunk]
        rows = f"SELECT {select} FROM {self.rows_in(table, old)} WHERE {where}"
        stored.files = {name: held for name, held in stored.files.items() if held != chunk}
        self.write_rows(table, chunk, f"{rows} ORDER BY {PERSON}" if chunk else rows)

    def write_rows(self, table: str, chunk: date | None, rows_sql: str) -> None:
        written = self.scratch / "rows.parquet"
        copy = f"COPY ({rows_sql}) TO {quote_value(str(written))} (FORMAT parquet, USE_TMP_FILE false)"
        if self.db.execute(copy).fetchall() != [(0,)]:
            folder = f"{'public' if chunk is None else 'open'}/{table}"
            self.contents.tables[table].files[self.home.adopt(written, folder)] = chunk

    def ask_for_files(self, tables: Iterable[str], during: Period | None = None) -> str | None:
        """The hint that names the files which would bring back the tables' erased rows, if there are any."""
        names = [
            f"{table}={seen.name}"
            for table in tables
            for seen in self.unsent.get(table, [])
            if not during or any(map(during.meets, seen.held))
        ]
        if not names:
            return None
        shown = " ".join(names[:_NAMES_SHOWN])
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        return (
            f"Send again, unchanged and in the same ingest command: {shown}{more}. "
            "A file sent again serves the join and is not counted twice."
        )


@contextmanager
def open_workspace(home: Home) -> Iterator[Workspace]:
    with home.writing() as contents, home.scratch() as scratch, connect(scratch, BATCH_MEMORY) as db:
        yield Workspace(home, home.policy, contents, db, scratch, home.time.read())
