"""The DuckDB databases that answer queries on one version of a dataset, each filled on first use."""

import glob
import threading
from contextlib import ExitStack, closing, suppress
from datetime import date
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from chunks.querying import sketch_functions
from chunks.querying.coded_keys import Dictionaries
from chunks.querying.hot_rows import HotTable, count_in, only_adds_rows, size_in_memory, with_twins
from chunks.querying.recent import Recent
from chunks.querying.rest_files import RestFiles
from chunks.querying.sealed_part import UnpackedCells
from chunks.querying.statements import Statements
from chunks.store.cell_format import read_as_planned
from chunks.store.duck import Connection, connect, one_row, parquet_scan
from chunks.store.home import Home, Snapshot
from chunks.store.publications import PublishedCells, published_as_planned
from policy.types import DATE, INTEGER, TEXT, SqlType, quote_name, quote_value
from rewriter.plan import (
    BATCH,
    CELL,
    CHUNK,
    PERSON,
    RUN,
    cells_table,
    grid_table,
    has_twin,
    noisy_table,
    rows_table,
)

_MEMORY_SHARE = {"public": 0.2, "private": 0.6, "simple": 0.05}
"""Each database's share of DuckDB's default memory limit. The rest is for clipping, in numpy."""
_HOT_SHARE = 0.5
"""The share of a database's memory limit that tables kept in memory may take."""
_NUMBERS_KEPT = 16_000_000
_FEW_CELLS_BYTES = _PUBLIC_BYTES_KEPT = 32 << 20
_BLIND_OPTIMIZERS = {
    "expression_rewriter", "in_clause", "unused_columns", "column_lifetime", "common_subexpressions",
    "common_aggregate", "duplicate_groups",
}  # fmt: skip
"""The optimizers allowed on private rows. Others would use statistics, or undo `rewriter.arrange`."""
_BYTES = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "PiB": 2**50}


class _Instance:
    """A DuckDB in memory. The private databases of several versions share one, and its `hot` tables."""

    def __init__(self) -> None:
        self.db: Connection | None = None
        self.scratch = Path()
        self.hot: dict[str, HotTable] = {}
        self.hot_room = 0.0
        self.users = 0
        self.lock, self.loading = threading.Lock(), threading.Lock()
        self.cleanup = ExitStack()


class Database:
    """One DuckDB database, whose tables are loaded when SQL first names them.

    A public one holds public tables and noisy cells. A private one: public tables, open rows and exact cells.

    The rewriter's allow-list is the first wall. As a second, a database can open no file but the ones that
    its tables are made of, or a server's private one none outside their folders, and can't be told otherwise.

    A `simple` one has no rows and no optimiser. DuckDB would otherwise plan a prepared statement again at
    each run, and on a few cells that takes longer than the run. It suits only SQL without joins.
    """

    def __init__(
        self,
        home: Home,
        snapshot: Snapshot,
        *,
        private: bool,
        keep_hot: bool = False,
        simple: bool = False,
        rest: RestFiles | None = None,
        earlier: "Database | None" = None,
    ) -> None:
        """`earlier` must still be open. If it can, this one goes on with its tables in memory."""
        self.statements = Statements(self.cursor)
        self.on_disk: dict[str, dict[Path, date | None]] = {}
        """For each private table that is read from several files, the chunk in each."""
        self._simple = simple
        self._rest = rest
        self._home = home
        self._snapshot = snapshot
        self._private = private
        self._keep_hot = keep_hot
        self._loading = threading.Lock()
        self._instance: _Instance = (
            earlier._instance if earlier and earlier._lasts_until(snapshot) else _Instance()
        )
        with self._instance.lock:
            self._instance.users += 1
        self._schema = f"version_{snapshot.facts.version}" if private and keep_hot else None
        """Where it keeps what is its own, if it may share the instance."""
        self._opened = self._closed = False
        facts = snapshot.facts
        tables = {} if simple else facts.policy.tables
        self._tables = [name for name, table in tables.items() if private or table.public]
        self._missing = {rows_table(table): partial(self._add_rows, table) for table in self._tables}
        if not private:
            self._missing[sketch_functions.PREFIX] = partial(self._add_sketch_functions)
        for rollup in {rollup for run in facts.runs for rollup in run.rest if rest}:
            self._missing[grid_table(rollup)] = partial(self._add_grid, rollup)
        for rollup in {rollup for run in facts.runs for rollup in (run.exact if private else run.noisy)}:
            name = cells_table(rollup) if private else noisy_table(rollup)
            self._missing[name] = partial(self._add_cells, rollup, name)

    def cursor(self) -> Connection:
        instance = self._instance
        with instance.lock:
            instance.db = instance.db or self._open()
            cursor = instance.db.cursor()
            if self._schema and not self._opened:
                cursor.execute(f"CREATE SCHEMA {self._schema}")
            self._opened = True
        return cursor.execute(f"USE {self._schema}") if self._schema else cursor

    def provide(self, sql: str) -> None:
        """Creates the relations that `sql` mentions. A mention inside a literal only loads one early."""
        for relation in list(self._missing):
            if relation in sql:
                with self._loading, closing(self.cursor()) as db:
                    if relation in self._missing:
                        self._missing[relation](db)
                        del self._missing[relation]

    def leave_out(self, table: str, chunks: frozenset[date], db: Connection) -> None:
        """Makes `db`, and no other connection, read an `on_disk` table without these chunks' files."""
        files = [path for path, chunk in self.on_disk[table].items() if chunk not in chunks]
        rows = with_twins(self._rows_in(table, files), self._plain_twins(table))
        db.execute(f"CREATE OR REPLACE TEMP VIEW {rows_table(table)} AS {rows}")

    def close(self) -> None:
        instance = self._instance
        with instance.lock, ExitStack() as cleanup:
            if self._closed:
                return
            self._closed, instance.users = True, instance.users - 1
            if not instance.users:
                cleanup.push(instance.cleanup)
            self.statements.close()
            if instance.users and instance.db and self._opened:
                with suppress(duckdb.Error):  # A broken instance ends with its last user.
                    instance.db.execute(f"DROP SCHEMA {self._schema} CASCADE")

    def _lasts_until(self, later: Snapshot) -> bool:
        hot = list(self._instance.hot.values())
        replaced = (each.outgrown or self._is_public_and_changed(each.name, later) for each in hot)
        return bool(hot and self._schema) and only_adds_rows(self._snapshot, later) and not any(replaced)

    def _is_public_and_changed(self, table: str, later: Snapshot) -> bool:
        return (
            later.facts.policy.tables[table].public
            and later.row_files[table] != self._snapshot.row_files[table]
        )

    def _open(self) -> Connection:
        instance = self._instance
        instance.scratch = instance.cleanup.enter_context(self._home.scratch())
        allowed = self._snapshot.facts.policy.limits.memory
        db = instance.cleanup.enter_context(closing(connect(instance.scratch, allowed)))
        (limit,) = one_row(db, "SELECT current_setting('memory_limit')")
        size, unit = limit.split()
        kind = "simple" if self._simple else "private" if self._private else "public"
        memory = float(size) * _BYTES[unit] * _MEMORY_SHARE[kind]
        instance.hot_room = memory * _HOT_SHARE
        files = [path for table in self._tables for path in self._snapshot.row_files.get(table, ())]
        settings = {
            "memory_limit": f"'{int(memory)}B'",
            "preserve_insertion_order": str(not self._private),
            "enable_optimizer": str(not self._simple),
            "parquet_metadata_cache": "true",
            "allowed_paths": _path_list(files),
            "enable_external_access": "false",
            "lock_configuration": "true",
        }
        if self._schema:  # Later versions have files that can't be named yet.
            folders = [self._home.path / kind for kind in ("open", "public")]
            settings = {"allowed_directories": _path_list(folders)} | settings
        if self._private:
            known = {name for (name,) in db.execute("FROM duckdb_optimizers()").fetchall()}
            settings = {"disabled_optimizers": quote_value(",".join(known - _BLIND_OPTIMIZERS))} | settings
        if self._simple:  # Waking another thread would take longer than the work.
            settings = {"threads": "1"} | settings
        # GLOBAL, so that they hold for every cursor.
        db.execute("; ".join(f"SET GLOBAL {name} = {value}" for name, value in settings.items()))
        return db

    def _columns(self, table: str) -> dict[str, SqlType]:
        facts = self._snapshot.facts
        columns = dict(facts.tables[table].columns) if table in facts.tables else {}
        return columns if facts.policy.tables[table].public else columns | {PERSON: INTEGER, CHUNK: DATE}

    def _rows_in(self, table: str, files: list[Path], after_batch: int | None = None) -> str:
        listed = ", ".join(
            f"CAST({quote_name(name) if files else 'NULL'} AS {column.sql}) AS {quote_name(name)}"
            for name, column in self._columns(table).items()
        )
        if files and after_batch is not None:  # The files of an earlier hushql lack that column.
            rows = f"SELECT CAST(NULL AS BIGINT) AS {BATCH} WHERE FALSE UNION ALL BY NAME FROM"
            scan = parquet_scan(files, by_name=True)
            return f"SELECT {listed} FROM ({rows} {scan}) WHERE {BATCH} > {after_batch}"
        return f"SELECT {listed} FROM {parquet_scan(files)}" if files else f"SELECT {listed} LIMIT 0"

    def _plain_twins(self, table: str) -> dict[str, str]:
        columns = self._columns(table)
        texts = [name for name, type in columns.items() if type == TEXT and PERSON in columns]
        return {name: quote_name(name) for name in texts if has_twin(name, columns)}

    def _add_rows(self, table: str, db: Connection) -> None:
        if not (columns := self._columns(table)):
            return
        files, texts, rows = list(self._snapshot.row_files.get(table, ())), self._plain_twins(table), None
        if files and self._keep_hot:
            with self._instance.loading, suppress(duckdb.OutOfMemoryException):
                rows = self._hot_rows(table, files, db)
        if rows:
            texts = {
                name: text for name, text in texts.items() if name not in self._instance.hot[table].coded
            }
        elif len(files) > 1 and PERSON in columns:
            self.on_disk[table] = _chunks_in(files, db)
        db.execute(
            f"CREATE VIEW {rows_table(table)} AS {with_twins(rows or self._rows_in(table, files), texts)}"
        )

    def _hot_rows(self, table: str, files: list[Path], db: Connection) -> str | None:
        """The SQL of the table's rows in memory, if they fit."""
        instance, snapshot, columns = self._instance, self._snapshot, self._columns(table)
        hot, count = instance.hot.get(table), count_in(files, db)
        size = size_in_memory(count, len(columns), files)
        if size - (hot.size if hot else 0) > instance.hot_room or (
            hot and hot.version > snapshot.facts.version
        ):
            if hot:
                hot.outgrown = True
            return None
        if hot is None:
            rows, texts = self._rows_in(table, files), list(self._plain_twins(table))
            hot = HotTable.load(db, table, rows, texts, order=PERSON in columns, of=snapshot, size=size)
            instance.hot[table] = hot
            instance.hot_room -= size
        periods = [c.period for c in snapshot.changes if c.version > hot.version and c.table in (None, table)]
        rows, held = hot.rows, hot.count
        if periods and PERSON in columns:
            # All files of the batches' periods, as it is private which of them gained rows.
            changed = [
                path
                for path, chunk in _chunks_in(files, db).items()
                if chunk is None or any(period.first <= chunk <= period.last for period in periods)
            ]
            rows, held = hot.with_added(db, self._rows_in(table, changed, after_batch=hot.batch))
        if held != count or (periods and PERSON not in columns):
            hot.outgrown = True
            return None
        return rows

    def _add_sketch_functions(self, _: Connection) -> None:
        """Defines the sketch functions on the main connection: a cursor's would vanish when it closes."""
        with self._instance.lock:
            assert self._instance.db
            sketch_functions.add_sketch_functions(self._instance.db)

    def _add_cells(self, rollup: str, name: str, db: Connection) -> None:
        """Loads a rollup's cells through another database, so this one needs no access to their files."""
        parts = []
        with closing(connect(self._instance.scratch)) as reader:
            for run in self._snapshot.facts.runs:
                if rollup in (run.exact if self._private else run.noisy):
                    file = self._snapshot.run_files[run.id]
                    cells = read_as_planned(reader, file, rollup, run, self._snapshot.facts)
                    run_id = pa.repeat(pa.scalar(run.id, pa.int64()), len(cells))
                    parts.append(cells.append_column(RUN, run_id))
        cells = pa.concat_tables(parts, promote_options="permissive")
        if not self._private:
            cells = cells.append_column(CELL, pa.array(range(len(cells)), pa.int64()))
        db.register("all_runs", cells)
        db.execute(f"CREATE TABLE {name} AS FROM all_runs")

    def _add_grid(self, rollup: str, db: Connection) -> None:
        assert self._rest
        db.register("all_runs", self._rest.grid(rollup))
        db.execute(f"CREATE TABLE {grid_table(rollup)} AS FROM all_runs")


def _chunks_in(files: list[Path], db: Connection) -> dict[Path, date | None]:
    """The chunk in each file, read from its footer. None where that doesn't tell."""
    listed = ", ".join(quote_value(glob.escape(str(path))) for path in files)
    footers = f"parquet_metadata([{listed}]) WHERE path_in_schema = '{CHUNK}'"
    found = dict(db.execute(f"SELECT file_name, TRY_CAST(stats_min_value AS DATE) FROM {footers}").fetchall())
    return {path: found.get(str(path)) for path in files}


def _path_list(paths: list[Path]) -> str:
    """The SQL list for `allowed_paths`. DuckDB checks each path both escaped and as it is."""
    spellings = {spelling for path in paths for spelling in (str(path), glob.escape(str(path)))}
    return f"[{', '.join(map(quote_value, spellings))}]"


def _load_published(home: Home, snapshot: Snapshot, rollup: str) -> dict[int, PublishedCells]:
    facts, found = snapshot.facts, snapshot.published.get(rollup, {})
    with home.scratch() as scratch, closing(connect(scratch)) as db:
        return {
            run.id: published_as_planned(db, home.path, found[run.id], rollup, run, facts)
            for run in facts.runs
            if run.id in found
        }


class Databases:
    """Everything in memory that comes from one version's data, so that closing it forgets erased rows."""

    def __init__(
        self,
        home: Home,
        snapshot: Snapshot,
        keep_hot: bool,
        earlier: RestFiles | None = None,
        before: "Databases | None" = None,
    ) -> None:
        """`before` are those of an earlier version, which are still open."""
        self.rest = rest = RestFiles(home, snapshot, earlier)
        self.version = snapshot.facts.version
        self.scan_memory = snapshot.facts.policy.limits.scan_memory
        self.public = Database(home, snapshot, private=False, keep_hot=keep_hot, rest=rest)
        self.new_private = partial(Database, home, snapshot, private=True)
        self.private: Database = self.new_private(
            keep_hot=keep_hot, earlier=before.private if before and not before.broken else None
        )
        self.simple_public = Database(home, snapshot, private=False, simple=True)
        self.simple_private = Database(home, snapshot, private=True, simple=True)
        self._run_files = snapshot.run_files.values()
        self.unpacked = UnpackedCells()
        self.dictionaries = Dictionaries()
        self.at_rest = rest.of
        self.sources: Recent[Any] = Recent(_NUMBERS_KEPT)
        self.public_rows: Recent[pa.Table] = Recent(_PUBLIC_BYTES_KEPT)
        self.published = cache(partial(_load_published, home, snapshot))
        self.finds_rows: dict[str, bool] = {}
        self.sessions = 0
        self.broken: bool = False
        self.retired = threading.Event()

    @cached_property
    def has_few_cells(self) -> bool:
        return sum(path.stat().st_size for path in self._run_files if path.exists()) <= _FEW_CELLS_BYTES

    def close(self) -> None:
        with closing(self.private), closing(self.simple_private), closing(self.simple_public):
            self.public.close()
