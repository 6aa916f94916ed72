"""One table's files of a batch, read into DuckDB, and the rule for rows that fail a check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from chunks.reading import Progress, read_file
from chunks.store.catalog import Period
from chunks.store.duck import Connection, one_row
from chunks.store.report import Report, counted
from policy.errors import BadInput
from policy.model import Policy, Reference
from policy.types import SqlType, quote_name
from rewriter.plan import CHUNK, PERSON, SUBJECT

FILE = "_file"
LINE = "_line"


@dataclass(frozen=True)
class SourceFile:
    path: Path
    digest: str
    period: Period | None
    stat: tuple[int, int]
    """Its size and time of change when the digest was taken."""


def stat_of(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns


def referenced_keys(policy: Policy, table: str) -> list[str]:
    units = (child.unit for child in policy.tables.values())
    return sorted({unit.key for unit in units if isinstance(unit, Reference) and unit.parent == table})


def unit_column(policy: Policy, table: str) -> str | None:
    unit = policy.tables[table].unit
    return unit.via if isinstance(unit, Reference) else unit


class Staged:
    """A DuckDB table, `name`, with the files' columns, `FILE` and `LINE`.

    Support files were counted in an earlier batch and only serve joins now. Any bad rows in them were left
    out and reported then, so they are left out again in silence.
    """

    def __init__(
        self,
        db: Connection,
        table: str,
        files: Sequence[SourceFile],
        report: Report,
        *,
        support: bool,
        skip_bad_rows: bool,
    ) -> None:
        self.db = db
        self.table = table
        self.files = files
        self.support = support
        self.skip_bad_rows = skip_bad_rows or support
        self.name = self.relation("staged")
        self.columns: Mapping[str, SqlType] = {}
        self._report = report

    def relation(self, purpose: str) -> str:
        return quote_name(f"{purpose}_{'support' if self.support else 'new'}_{self.table}")

    def read(
        self, policy: Policy, known: Mapping[str, SqlType] | None, scratch: Path, progress: Progress | None
    ) -> None:
        table = policy.tables[self.table]
        unit = unit_column(policy, self.table)
        ids = [*([unit] if unit else []), *referenced_keys(policy, self.table)]
        for index, file in enumerate(self.files):
            into = self.relation("next") if index else self.name
            read = read_file(
                self.db,
                file.path,
                into,
                declared=table.columns,
                known=known,
                id_columns=ids,
                required=[*ids, *([table.time.column] if table.time else [])],
                ignore=table.ignore,
                public=table.public,
                scratch=scratch,
                skip_bad_rows=self.skip_bad_rows,
                progress=progress,
            )
            if stat_of(file.path) != file.stat:
                raise BadInput(f"{file.path} changed while it was read.", "Ingest it once it is complete.")
            known = self.columns = read.columns
            if index:
                self.db.execute(f"INSERT INTO {self.name} BY NAME SELECT *, {index} AS {FILE} FROM {into}")
                self.db.execute(f"DROP TABLE {into}")
            else:
                self._check_names(file.path)
                self.db.execute(f"ALTER TABLE {self.name} ADD COLUMN {FILE} INTEGER DEFAULT 0")
            if not self.support:
                self._report.events.append(f"{self.table}: read {counted(read.rows, 'row')} from {file.path}")
                self._report.rows_read[self.table] = self._report.rows_read.get(self.table, 0) + read.rows
                self._report.rows_left_out += read.skipped
                self._report.warnings.extend(read.warnings)

    def select_list(self, alias: str) -> str:
        return ", ".join(f"{alias}.{quote_name(column)}" for column in self.columns)

    def reject(self, condition: str, column: str, problem: str, hint: str, may_skip: bool = True) -> None:
        """Stop at the rows `s` that meet the condition, or leave them out. `problem` follows "3 rows"."""
        count, place = one_row(
            self.db, f"SELECT count(*), min((s.{FILE}, s.{LINE})) FROM {self.name} s WHERE {condition}"
        )
        if not count:
            return
        where = f"{self.files[place[0]].path}, line {place[1]}, column {column}"
        what = f"{counted(count, 'row')} of {self.table} {problem}{', the first here' if count > 1 else ''}."
        if not may_skip:
            raise BadInput(f"{where}: {what}", hint)
        if not self.skip_bad_rows:
            raise BadInput(f"{where}: {what}", f"{hint} Or pass --skip-bad-rows to leave such rows out.")
        self.db.execute(f"DELETE FROM {self.name} s WHERE {condition}")
        if not self.support:
            self._report.rows_left_out += count
            self._report.warnings.append(f"{where}: left out {what}")

    def _check_names(self, path: Path) -> None:
        for column in self.columns:
            if column.lower() in (PERSON, CHUNK, SUBJECT, FILE):
                raise BadInput(
                    f"{path}: hushql uses the column name {column} itself.",
                    "Rename the column, or list it under `ignore` in the policy.",
                )
