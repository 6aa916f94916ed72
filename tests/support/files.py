"""Writing small files and reading them back as an ingest would."""

from dataclasses import dataclass, field, fields
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from chunks.reading import Expected, read_file
from policy.errors import BadInput
from policy.load import parse_policy


@dataclass
class Reader:
    folder: Path
    db: duckdb.DuckDBPyConnection
    report: object = None
    lines: list = field(default_factory=list)

    def read(self, content, columns="", *, name="t.csv", **options):
        """The rows, without `_line`. `columns` goes inside a policy's `columns: {...}`; `id` is an id."""
        path = content if isinstance(content, Path) else self.folder / name
        if path is not content:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        policy = parse_policy(
            f"budget: {{epsilon: 1}}\ntables: {{t: {{public: true, columns: {{{columns}}}}}}}"
        )
        declared = policy.tables["t"].columns
        told = {each.name: options.pop(each.name) for each in fields(Expected) if each.name in options}
        expected = Expected(declared, **{"id_columns": {"id"} & set(declared)} | told)
        scratch = self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        self.db.execute("DROP TABLE IF EXISTS t")
        try:
            self.report = read_file(self.db, path, '"t"', expected, scratch=scratch, **options)
        finally:
            assert not list(scratch.iterdir())
        rows = self.db.execute("FROM t ORDER BY _line").fetchall()
        self.lines = [row[-1] for row in rows]
        assert self.report.rows == len(rows)
        types = [column[1] for column in self.db.execute("DESCRIBE t").fetchall()]
        assert types == [*(kind.sql for kind in self.report.columns.values()), "BIGINT"]
        return [row[:-1] for row in rows]

    def refusal(self, content, columns="", **options):
        with pytest.raises(BadInput) as caught:
            self.read(content, columns, **options)
        assert not self.db.execute("SHOW TABLES").fetchall()
        return f"{caught.value.message} {caught.value.hint}"

    @property
    def warnings(self):
        return "\n".join(self.report.warnings)

    def parquet(self, **columns):
        pq.write_table(pa.table(columns), self.folder / "t.parquet")
        return self.folder / "t.parquet"

    def xlsx(self, rows, change=lambda sheet: None):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        change(book.active)
        book.save(self.folder / "t.xlsx")
        return self.folder / "t.xlsx"
