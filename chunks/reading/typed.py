"""Rows that come with their types: Parquet, and tables that DuckDB can reach."""

import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from chunks.reading.limits import MAX_LINE, MAX_PARQUET_RATIO, mib
from chunks.reading.packing import BLOCK
from chunks.reading.source import Job, OpenFile, Scan, clean_name, path_sql
from chunks.store.duck import Connection, one_row
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType

_CHECKED_ROWS = 4096
_INSTANTS = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS")
_NEAREST = {
    **dict.fromkeys(
        ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"], INTEGER
    ),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], TIMESTAMP),
    **dict.fromkeys(_INSTANTS, TIMESTAMP),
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


class TypedSource(OpenFile):
    def __init__(self, job: Job, db: Connection, table: str) -> None:
        super().__init__(job)
        job.row_word = "row"
        self.db, self.table = db, table
        described = db.execute(f"DESCRIBE FROM {table}").fetchall()
        job.check_width(len(described))
        self.names = [clean_name(column[0]) for column in described]
        self.native: list[str] = [column[1] for column in described]
        self.instants = {at for at, kind in enumerate(self.native) if kind in _INSTANTS}

    def check_cells(self, wanted: Collection[int], ids: Collection[int]) -> None:
        for at in (at for at in ids if self.native[at : at + 1] == ["FLOAT"]):
            if one_row(self.db, f"SELECT bool_or(abs(#{at + 1}) >= 2 ** 24) FROM {self.table}")[0]:
                problem = "the ids are 32-bit floats, so those above 16,777,216 have been rounded"
                raise self.job.error(
                    problem, "Export them again, as integers or text.", column=self.names[at]
                )

    def direct_scan(self) -> Scan:
        cells = ", ".join(f"{_plain(f'#{at + 1}', kind)} AS c{at}" for at, kind in enumerate(self.native))
        return Scan(f"SELECT {cells}, NULL::BIGINT AS line, false AS blank FROM {self.table}", first_line=1)


class ParquetSource(TypedSource):
    def __init__(self, job: Job, db: Connection, path: Path) -> None:
        super().__init__(job, db, f"read_parquet({path_sql(path, job)}, hive_partitioning=false)")
        self.path = path
        with self._file() as file:
            self.schema = file.schema_arrow
            old_times = {column.path for column in file.schema if column.physical_type == "INT96"}
        # DuckDB would rename the second of X and x.
        self.names = [clean_name(name) for name in self.schema.names]
        self.instants = {
            *self.instants,
            *(at for at, name in enumerate(self.schema.names) if name in old_times),
        }
        # A run of equal values takes no room in the file, so each row of the longest column counts too.
        pages, values = one_row(
            db,
            "SELECT sum(size), max(count) FROM (SELECT sum(total_uncompressed_size) AS size, "
            f"sum(num_values) AS count FROM parquet_metadata({path_sql(path, job)}) GROUP BY column_id)",
        )
        job.check_unpacked((pages or 0) + 8 * (values or 0), MAX_PARQUET_RATIO)

    @contextmanager
    def _file(self) -> Iterator[pq.ParquetFile]:
        with open(self.path, "rb") as file:
            try:
                yield pq.ParquetFile(
                    file, page_checksum_verification=True, buffer_size=BLOCK, pre_buffer=False
                )
            except (pa.ArrowException, OSError) as error:
                raise self.job.damaged(error) from None

    def check_cells(self, wanted: Collection[int], ids: Collection[int]) -> None:
        super().check_cells(wanted, ids)
        for at in wanted:
            if pa.types.is_decimal(kind := self.schema.types[at]) and kind.precision > 38:
                problem = f"a decimal({kind.precision},{kind.scale}) would be rounded: the limit is 38 digits"
                raise self.job.error(
                    problem, "Export it with fewer, or list it under `ignore`.", column=self.names[at]
                )
        self._check_texts([at for at in wanted if nearest_type(self.native[at]) == TEXT])
        with self._file() as file:  # DuckDB doesn't look at checksums
            deque(file.iter_batches(_CHECKED_ROWS, columns=[self.schema.names[at] for at in wanted]), 0)

    def _check_texts(self, texts: list[int]) -> None:
        if not texts:
            return
        sizes = ", ".join(f"max(strlen(c{at})), sum(strlen(c{at}))" for at in texts)
        found = [size or 0 for size in one_row(self.db, f"SELECT {sizes} FROM ({self.direct_scan().sql})")]
        longest, at = max(zip(found[::2], texts, strict=True))
        if longest > MAX_LINE:
            hint = "Shorten it, or list the column under `ignore`."
            raise self.job.error(f"a cell is over the limit of {mib(MAX_LINE)}", hint, column=self.names[at])
        self.job.check_unpacked(sum(found[1::2]), MAX_PARQUET_RATIO)


def _plain(cell: str, native: str) -> str:
    """The cell as its `nearest_type`."""
    if native in _INSTANTS:  # UTC, whatever the session's zone
        cell = f"{cell}::TIMESTAMPTZ"
        return f"CASE WHEN isfinite({cell}) THEN make_timestamp(epoch_us({cell})) ELSE {cell}::TIMESTAMP END"
    if native == "FLOAT":  # 0.1 stays 0.1
        return f"{cell}::VARCHAR::DOUBLE"
    if native == "BLOB":  # old writers store text this way
        return f"coalesce(try(decode({cell})), {cell}::VARCHAR)"
    return f"{cell}::{nearest_type(native).sql}"
