"""Parquet, the one format that declares its types."""

import re
from pathlib import Path

from chunks.reading.source import Job, OpenFile, Scan, clean_name, path_sql
from chunks.store.duck import Connection
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType

_NEAREST = {
    **dict.fromkeys(
        ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"], INTEGER
    ),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], TIMESTAMP),
    **dict.fromkeys(["TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"], TIMESTAMP),
    "UBIGINT": SqlType("decimal", 20, 0),
    "FLOAT": DOUBLE,
    "DOUBLE": DOUBLE,
    "BOOLEAN": BOOLEAN,
    "DATE": DATE,
}


def nearest_type(native: str) -> SqlType:
    if decimal := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", native):
        return SqlType("decimal", int(decimal[1]), int(decimal[2]))
    return _NEAREST.get(native, TEXT)


class ParquetSource(OpenFile):
    def __init__(self, job: Job, path: Path, db: Connection) -> None:
        super().__init__(job)
        job.row_word = "row"
        self.table = f"read_parquet({path_sql(path, job)}, hive_partitioning=false)"
        described = db.execute(f"DESCRIBE FROM {self.table}").fetchall()
        self.names = [clean_name(column[0]) for column in described]
        self.native: list[str] = [column[1] for column in described]

    def direct_scan(self) -> Scan:
        cells = ", ".join(f"{_plain(f'#{at + 1}', kind)} AS c{at}" for at, kind in enumerate(self.native))
        return Scan(f"SELECT {cells}, NULL::BIGINT AS line, false AS blank FROM {self.table}", first_line=1)


def _plain(cell: str, native: str) -> str:
    """The cell as its `nearest_type`."""
    if native in ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"):  # UTC, whatever the session's zone
        cell = f"{cell}::TIMESTAMPTZ"
        return f"CASE WHEN isfinite({cell}) THEN make_timestamp(epoch_us({cell})) ELSE {cell}::TIMESTAMP END"
    if native == "FLOAT":  # 0.1 stays 0.1
        return f"{cell}::VARCHAR::DOUBLE"
    if native == "BLOB":  # old writers store text this way
        return f"coalesce(try(decode({cell})), {cell}::VARCHAR)"
    return f"{cell}::{nearest_type(native).sql}"
