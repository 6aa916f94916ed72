"""Reads, checks and stamps a table's files in DuckDB, which can name the line of a bad row."""

from collections.abc import Mapping

import pyarrow as pa

from chunks.ingest.arrival import FILE, Arrival, Check, ColumnSql
from chunks.ingest.erased import erased_ids
from chunks.ingest.inputs import DatabaseRows, Input, LocalFile
from chunks.ingest.people import person_sql, row_person_sql
from chunks.reading import Progress, read_file
from chunks.reading.source import line_name
from chunks.store.duck import one_row
from policy.errors import BadInput
from policy.model import Reference
from policy.types import SqlType, quote_name
from rewriter.plan import CHUNK, PERSON, SUBJECT

LINE, ROW = "_line", "_line_row"


class Staged(Arrival[LocalFile | DatabaseRows]):
    """The rows are in the table `name`, with `FILE` and `LINE`. Conditions call that table `s`."""

    _stamped = ""
    """A subquery of the rows with their subject and chunk. Public rows have none."""

    @property
    def name(self) -> str:
        return self.relation("staged")

    def read(self, known: Mapping[str, SqlType] | None, progress: Progress | None) -> None:
        db, report = self.work.db, self.work.report
        for index, file in enumerate(self.inputs):
            into = self.relation("next") if index else self.name
            read = read_file(
                db,
                file.path,
                into,
                self.expected(known),
                public=self.spec.public,
                scratch=self.work.scratch,
                skip_bad_rows=self.skip_bad_rows,
                progress=progress,
            )
            file.check_unchanged()
            self.units |= read.units
            known = self.columns = known or read.columns
            for name in known.keys() - read.columns.keys():
                db.execute(f"ALTER TABLE {into} ADD COLUMN {quote_name(name)} {known[name].sql}")
            if index:
                db.execute(f"INSERT INTO {self.name} BY NAME SELECT *, {index} AS {FILE} FROM {into}")
                db.execute(f"DROP TABLE {into}")
            else:
                self._check_names(file)
                db.execute(f"ALTER TABLE {self.name} ADD COLUMN {FILE} INTEGER DEFAULT 0")
            if not self.support:
                if not (file.holds_other_time and self.periods[index]):  # Those are counted once picked.
                    self.report_read(read.rows, file.name)
                report.warnings.extend(read.warnings)

    def column(self, name: str) -> str:
        return f"s.{quote_name(name)}"

    def reject(self, check: Check) -> None:
        bad = f"FROM {self.name} s WHERE {check.fails}"
        count, first = one_row(self.work.db, f"SELECT count(*), min((s.{FILE}, s.{LINE})) {bad}")
        if count:
            place = f"{self.inputs[first[0]].name}, {line_name(first[1])}"
            self.stop_or_leave_out(check, count, place, ", the first here" if count > 1 else "")
            if check.leave == "with children":
                kept = self.left_out.setdefault(check.problem, self.relation(f"left_{len(self.left_out)}"))
                self.work.db.execute(f"CREATE TABLE IF NOT EXISTS {kept} AS FROM {self.name} LIMIT 0")
                self.work.db.execute(f"INSERT INTO {kept} {bad}")
            self.work.db.execute(f"DELETE {bad}")

    def erased_through(self, stones: pa.Table) -> str:
        db, marked, text = self.work.db, self.relation("marked"), self.id_text(str(self.unit_column))
        found = erased_ids(
            db, self.work.home.key("person"), stones, f"(SELECT {text} AS id FROM {self.name} s)"
        )
        db.execute(f"CREATE TABLE {marked} AS {found}")
        return f"(SELECT m.through FROM {marked} m WHERE m.id = {text})"

    def stamp_from_id(self, unit: str | None, chunk: str) -> None:
        key, rows, numbers = self.work.home.key("person"), f"{self.name} s", []
        has_own = self.work.policy.has_rows_as_people(self.table)
        if unit:
            people, column = self.relation("people"), self.column(unit)
            self.work.db.execute(
                f"CREATE TABLE {people} AS SELECT {column} AS id, "
                f"{person_sql(key, self.id_text(unit))} AS {PERSON} "
                f"FROM (SELECT DISTINCT {column} FROM {rows}) s"
            )
            rows += f" {'LEFT' * has_own} JOIN {people} p ON {column} = p.id"
            numbers.append(f"p.{PERSON}")
        if has_own:  # By its key if it has one, so that late children find the same person.
            self.work.db.execute(f"ALTER TABLE {self.name} ADD COLUMN {ROW} UUID DEFAULT uuid()")
            name = self.id_text(next(iter(self.referenced_keys), ROW))
            numbers.append(row_person_sql(key, self.table, name))
        person = f"coalesce({', '.join(numbers)})"
        self._stamped = f"(SELECT s.*, {person} AS {PERSON}, {chunk} AS {CHUNK} FROM {rows})"

    def stamp_from_parent(self, unit: Reference, key: ColumnSql) -> str:
        parents, self._via = self.relation("parents"), key(unit.via)
        self.work.db.execute(
            f"CREATE TABLE {parents} AS SELECT DISTINCT {key(unit.key)} AS id, {PERSON}, {CHUNK} "
            f"FROM {self.work.rows(unit.parent, support=True)} s WHERE {key(unit.key)} IS NOT NULL"
        )
        joined = f"{self.name} s JOIN {parents} p ON {self._via} = p.id"
        self._stamped = f"(SELECT s.*, p.{PERSON}, p.{CHUNK} FROM {joined})"
        return f"NOT EXISTS (FROM {parents} p WHERE p.id = {self._via})"

    def parent_meets(self, condition: str) -> str:
        found = f"SELECT id FROM {self.relation('parents')} WHERE {condition}"
        (count,) = one_row(self.work.db, f"SELECT count(*) FROM ({found})")
        return f"{self._via} IN ({found})" if count else "false"  # This saves a scan of the rows.

    def make_view(self, name: str, condition: str) -> None:
        columns = ", ".join(map(self.column, [*self.columns, *([PERSON, CHUNK] if self._stamped else [])]))
        rows = f"SELECT {columns} FROM {self._stamped or self.name} s WHERE {condition}"
        self.work.db.execute(f"CREATE VIEW {name} AS {rows}")

    def check_unique(self, key: str, hint: str) -> None:
        db, column, repeats = self.work.db, quote_name(key), self.relation("repeats")
        db.execute(
            f"CREATE OR REPLACE TABLE {repeats} AS "
            f"SELECT {column} AS id, count(*) AS copies, min({PERSON}) = max({PERSON}) AS one_person "
            f"FROM {self.work.rows(self.table, support=True)} WHERE {column} IS NOT NULL "
            "GROUP BY 1 HAVING count(*) > 1"
        )
        if not one_row(db, f"SELECT count(*) FROM {repeats}")[0]:
            return
        # The first row of a key is sound if the key is new and all its rows are one person's.
        db.execute(
            f"CREATE OR REPLACE TABLE {repeats} AS SELECT s.{FILE}, s.{LINE} "
            f"FROM {self._stamped} s JOIN {repeats} r ON s.{column} = r.id "
            f"QUALIFY NOT (r.one_person AND count(*) OVER (PARTITION BY r.id) = r.copies "
            f"AND row_number() OVER (PARTITION BY r.id ORDER BY s.{FILE}, s.{LINE}) = 1)"
        )
        repeated = f"EXISTS (FROM {repeats} r WHERE r.{FILE} = s.{FILE} AND r.{LINE} = s.{LINE})"
        self.reject(Check(repeated, key, "with a key that another row has too", hint))

    def check_one_owner(self, key: str, hint: str) -> None:
        column, shared = quote_name(key), self.relation("shared")
        self.work.db.execute(
            f"CREATE OR REPLACE TABLE {shared} AS SELECT {column} AS id "
            f"FROM {self.work.rows(self.table, support=True)} WHERE {column} IS NOT NULL "
            f"GROUP BY 1 HAVING min({PERSON}) < max({PERSON}) OR min({CHUNK}) < max({CHUNK})"
        )
        problem = "with a key that another row has too, of another person or chunk"
        self.reject(Check(f"s.{column} IN (FROM {shared})", key, problem, hint))

    def _check_names(self, file: Input) -> None:
        for column in self.columns:
            if column.lower() in (PERSON, CHUNK, SUBJECT, FILE):
                raise BadInput(
                    f"{file.name}: hushql uses the column name {column} itself.",
                    "Rename the column, or list it under `ignore` in the policy.",
                )
